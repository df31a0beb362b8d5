"""RePlay's SASRec, trained to convergence: its NDCG@10 on each user's last event, epoch by epoch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback, Trainer, seed_everything
from replay.data.nn import ParquetModule
from replay.nn.lightning import LightningModule
from timing import PEER_BATCH, K

from peers import QUIET_TRAINER
from peers.replay_sasrec import build, read
from sparrec.nn.softmax_loss import softmax_loss

EPOCHS, SCORED_EVERY, PATIENCE = 100, 5, 15
GROUPS, ROUND_TO = 4, 8  # a batch's rows go in groups of like length


class Unpadded(LightningModule):
    """RePlay's loss at a third of its cost, without padding and with sparrec's softmax. This step is never timed."""

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        items, present = batch["feature_tensors"]["item_id"], batch["padding_mask"]
        targets, asked = batch["positive_labels"][..., 0], batch["target_padding_mask"][..., 0]
        states, answers = [], []
        for rows in asked.sum(1).argsort().chunk(GROUPS):
            part = rows, slice(-ROUND_TO * (1 + int(asked[rows].sum(1).max()) // ROUND_TO), None)
            states.append(self.model.body({"item_id": items[part]}, present[part])[asked[part]])
            answers.append(targets[part][asked[part]])
        table = self.model.body.embedder.get_item_weights()
        return softmax_loss(torch.cat(states), table, torch.cat(answers)) / asked.sum()

    def on_train_batch_start(self, batch: dict[str, Any], _: int) -> None:
        if not self.global_step:
            self.model.body.eval()  # no dropout
            with torch.no_grad():
                torch.testing.assert_close(self.training_step(batch), self(batch)["loss"], rtol=1e-4, atol=0)
            self.model.body.train()


class Scores(Callback):
    def __init__(self, histories: list[list[int]], length: int, padding: int, folder: Path) -> None:
        self.histories, self.length, self.padding = histories, length, padding
        self.checkpoint, self.path = folder / "last.ckpt", folder / "scores.json"
        self.ndcg: dict[str, float] = json.loads(self.path.read_text()) if self.path.exists() else {}

    @property
    def converged(self) -> bool:
        epochs = [int(epoch) for epoch in self.ndcg]
        return bool(epochs) and epochs[-1] >= min(EPOCHS, int(max(self.ndcg, key=self.ndcg.__getitem__)) + PATIENCE)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if (epoch := trainer.current_epoch + 1) % SCORED_EVERY == 0:
            module.eval()
            firsts = range(0, len(self.histories), PEER_BATCH)
            gains = sum(self._gains(module.model, self.histories[first : first + PEER_BATCH]) for first in firsts)
            module.train()
            self.ndcg[str(epoch)] = gains / len(self.histories)
            trainer.save_checkpoint(self.checkpoint)
            self.path.write_text(json.dumps(self.ndcg))
            trainer.should_stop = self.converged

    @torch.no_grad()
    def _gains(self, network: Any, histories: list[list[int]]) -> float:
        items = torch.tensor([([self.padding] * self.length + history[:-1])[-self.length :] for history in histories])
        logits = network({"item_id": items}, items != self.padding)["logits"]
        for row, history in enumerate(histories):
            logits[row, history[:-1]] = -torch.inf
        found = logits.topk(K).indices == torch.tensor([history[-1:] for history in histories])
        return float((found.numpy() / np.log2(np.arange(K) + 2)).sum())


def curve(events: str, length: int, precision: str, kept: str) -> dict[str, Any]:
    """Resumes from the folder `kept`."""
    seed_everything(0)
    _, histories, ids = read(events)
    Path(kept).mkdir(parents=True, exist_ok=True)
    scores = Scores(histories["item_id"].tolist(), length, len(ids), Path(kept))
    if not scores.converged:
        model, transforms = build(len(ids), length)
        pd.DataFrame({"item_id": [history[:-1] for history in scores.histories]}).to_parquet("train.parquet")
        columns = {"item_id": {"shape": length + 1, "padding": len(ids)}}
        data = ParquetModule(PEER_BATCH, {"train": columns}, transforms, train_path="train.parquet")
        trainer = Trainer(**QUIET_TRAINER | {"max_epochs": EPOCHS}, precision=precision, callbacks=[scores])
        trainer.fit(Unpadded(model.model), datamodule=data, ckpt_path=scores.checkpoint if scores.ndcg else None)
    return {"ndcg": scores.ndcg}

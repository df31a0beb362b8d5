"""RePlay's SASRec."""

from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from lightning import Callback, Trainer
from replay.data import FeatureHint, FeatureType
from replay.data.nn import ParquetModule, TensorFeatureInfo, TensorSchema
from replay.nn.lightning import LightningModule
from replay.nn.lightning.callback import PandasTopItemsCallback
from replay.nn.lightning.postprocessor import SeenItemsFilter
from replay.nn.sequential import SasRec
from replay.nn.transform.template import make_default_sasrec_transforms
from timing import BLOCKS, DIM, HEADS, PEER_BATCH, K, Steps, questions, time_lists

from peers import QUIET_TRAINER


class Clock(Callback):
    steps = Steps()

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        trainer.should_stop = self.steps.enough()


def epoch(events: str, length: int) -> dict[str, Any]:
    _, histories, ids = read(events)
    model, transforms = build(len(ids), length)
    histories.to_parquet("train.parquet")
    columns = {"item_id": {"shape": length + 1, "padding": len(ids)}}
    data = ParquetModule(PEER_BATCH, {"train": columns}, transforms, train_path="train.parquet")
    Trainer(**QUIET_TRAINER, callbacks=[Clock()]).fit(model, datamodule=data)
    return Clock.steps.epoch(len(histories)) | {"version": version("replay-rec")}


def lists(events: str, length: int) -> dict[str, Any]:
    frame, histories, ids = read(events)
    model, transforms = build(len(ids), length)
    top = PandasTopItemsCallback(K, "user_id", "item_id", postprocessors=[SeenItemsFilter(len(ids))])
    trainer = Trainer(**QUIET_TRAINER, callbacks=[top])

    # RePlay answers for the users in a file, so set-up writes one for each question.
    alone, everyone = questions(frame)
    files = {}
    for number, users in enumerate([*alone, everyone]):
        rows, path = histories[histories["user_id"].isin(users)], f"{number}.parquet"
        rows.assign(seen_ids=rows["item_id"]).to_parquet(path)
        columns = {
            "user_id": {},
            "item_id": {"shape": length, "padding": len(ids)},
            "seen_ids": {"shape": int(rows["item_id"].map(len).max()), "padding": len(ids)},
        }
        files[tuple(users)] = ParquetModule(PEER_BATCH, {"predict": columns}, transforms, predict_path=path)

    def recommend(users: list[int]) -> pd.DataFrame:
        trainer.predict(model, datamodule=files[tuple(users)], return_predictions=False)
        answer = top.get_result()
        return answer.assign(item_id=ids[answer["item_id"].to_numpy(np.int64)])

    return time_lists(recommend, frame)


def read(events: str) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """The events, a row of item numbers for each user, and the id of each number."""
    frame = pd.read_parquet(events, columns=["user_id", "item_id"])
    ids, numbers = np.unique(frame["item_id"], return_inverse=True)
    return frame, frame.assign(item_id=numbers).groupby("user_id", as_index=False).agg(list), ids


def build(items: int, length: int) -> tuple[LightningModule, dict[str, Any]]:
    feature = TensorFeatureInfo(
        "item_id",
        FeatureType.CATEGORICAL,
        is_seq=True,
        feature_hint=FeatureHint.ITEM_ID,
        cardinality=items,
        padding_value=items,
        embedding_dim=DIM,
    )
    schema = TensorSchema([feature])
    network = SasRec.from_params(schema, DIM, num_heads=HEADS, num_blocks=BLOCKS, max_sequence_length=length)
    return LightningModule(network), make_default_sasrec_transforms(schema)

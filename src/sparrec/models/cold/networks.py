"""NFM, and a plain network on the same inputs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sparrec.data import EventLog, Queries
from sparrec.models.cold.base import ForNewItems
from sparrec.models.trained import NetworkSettings, OneNetwork
from sparrec.nn.pairs import Fans, NeuralFM, Perceptron
from sparrec.nn.tower import ItemFeatures
from sparrec.training.batches import Shuffled
from sparrec.training.phase import Batches

MIN_USERS = 16  # in a batch, as they are each other's negatives
MAX_LIKES = 2048  # that are judged in one batch
NUMBERS_AT_ONCE = 2**20


class PairSettings(NetworkSettings):
    negatives: int = Field(4, ge=1, le=100)
    """Users drawn at random against each like."""


class PairModel(ForNewItems[PairSettings], OneNetwork[PairSettings]):
    """Tells an item's fans from other users. A batch holds whole users, with about `batch_size` likes between them."""

    settings_type = PairSettings

    def adapt(self, log: EventLog) -> PairSettings:
        return self.requested.filled(batch_size=int(np.clip(len(log) // 50, 64, 8192)))

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        likes = self.likes()
        likes = likes[np.flatnonzero(np.diff(likes.indptr))]

        def batch(rows: np.ndarray, rng: np.random.Generator) -> Fans:
            part = likes[rows]
            liked, counts = part.indices.astype(np.int64), np.diff(part.indptr).astype(np.int64)
            owners, picks = np.repeat(np.arange(len(rows)), counts), rng.permutation(len(liked))[:MAX_LIKES]
            users = np.column_stack(
                [owners[picks], rng.integers(len(rows), size=(len(picks), self.settings.negatives))]
            )
            known = np.isin(users << 32 | liked[picks, None], owners << 32 | liked)
            return Fans(*map(torch.from_numpy, (liked, counts, liked[picks], users, known)))

        count = likes.shape[0]
        return partial(Shuffled, count, max(MIN_USERS, self.settings.batch_size * count // likes.nnz), batch)

    @torch.inference_mode()
    def pair_scores(self, queries: Queries, items: np.ndarray) -> Tensor:
        likes = self.likes(queries)
        liked, counts, rows = (
            torch.from_numpy(array).long().to(self.device) for array in (likes.indices, np.diff(likes.indptr), items)
        )
        users, targets = self.network.of_users(liked, counts), self.network.of_items(rows)
        step = max(1, NUMBERS_AT_ONCE // max(1, targets.numel()))
        return torch.cat([self.network.judge(some[:, None], targets) for some in users.split(step)])


class NFM(PairModel):
    """A neural factorisation machine (He and Chua 2017)."""

    name = "nfm"

    def build(self, features: ItemFeatures) -> nn.Module:
        return NeuralFM(features, self.settings.dim)


class AttributeDNN(PairModel):
    """A perceptron on a user's and an item's attributes."""

    name = "attribute-dnn"

    def build(self, features: ItemFeatures) -> nn.Module:
        return Perceptron(features, self.settings.dim)

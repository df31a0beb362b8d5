"""Cold-start networks that score a user and an item by attributes alone: NFM, and a plain one on the same inputs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import Queries
from sparrec.data.matrices import liked_matrix
from sparrec.models.neural import NetworkSettings, NeuralScorer
from sparrec.nn.lists import bag_sums
from sparrec.nn.tower import ItemFeatures, ItemTower
from sparrec.ranking import AudienceScorer
from sparrec.recommender import Recommender
from sparrec.scorer import Items, by_candidate_scores
from sparrec.training import Batches, Shuffled

MIN_USERS = 16  # in a batch, as they are each other's negatives
MAX_LIKES = 2048  # that are judged in one batch
NUMBERS_AT_ONCE = 2**20


class PairSettings(NetworkSettings):
    negatives: int = Field(4, ge=1, le=100)
    """Users drawn at random against each like."""


class Fans(NamedTuple):
    """Some users' likes, and items with a row of those users each: a fan, and then some drawn at random."""

    liked: Tensor  # user after user
    counts: Tensor  # of each user's likes
    items: Tensor
    users: Tensor
    likes: Tensor  # whether that user likes the row's item


class PairNetwork(nn.Module):
    """A user is the mean of their liked items' attribute vectors, and the logarithm of their number."""

    def __init__(self, features: ItemFeatures, dim: int) -> None:
        super().__init__()
        self.history, self.target = ItemTower(features, dim, ids=False), ItemTower(features, dim, ids=False)
        self.activity = nn.Linear(1, dim)
        for weights in (*self.history.parameters(), *self.target.parameters()):
            nn.init.normal_(weights, std=0.3)  # products of smaller vectors start too flat

    def forward(self, fans: Fans) -> dict[str, Tensor]:
        table, own = self.history(), fans.likes.float()[..., None]
        sums = functional.embedding(fans.users, bag_sums(table, fans.liked, fans.counts))
        # An item is left out of its own fans' profiles, as a new one is in nobody's.
        users = self._users(sums - own * table[fans.items, None], fans.counts[fans.users, None] - own)
        logits = self.logits(users, self.of_items(fans.items)[:, None])
        others = functional.softplus(logits[:, 1:]) * ~fans.likes[:, 1:]
        return {"loss": functional.softplus(-logits[:, 0]).mean() + others.mean()}

    def of_users(self, liked: Tensor, counts: Tensor) -> Tensor:
        return self._users(bag_sums(self.history(), liked, counts), counts[:, None].float())

    def of_items(self, items: Tensor) -> Tensor:
        return self.target(items)

    def logits(self, users: Tensor, items: Tensor) -> Tensor:
        """The logit of each pair, after broadcasting."""
        raise NotImplementedError

    def _users(self, sums: Tensor, counts: Tensor) -> Tensor:
        return sums / counts.clamp_min(1) + self.activity(counts.log1p() / 4)


class Perceptron(PairNetwork):
    """Two hidden layers. The first is the sum of a linear map of each side, which is one map of both side by side."""

    def __init__(self, features: ItemFeatures, dim: int) -> None:
        super().__init__(features, dim)
        self.layers = nn.Sequential(nn.ReLU(), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def logits(self, users: Tensor, items: Tensor) -> Tensor:
        return self.layers(users + items)[..., 0]


class NeuralFM(PairNetwork):
    """Linear terms, and a hidden layer on the sum of the products of every two fields' vectors.

    The fields are the user, each of the item's labels, and its vectors.
    """

    def __init__(self, features: ItemFeatures, dim: int) -> None:
        super().__init__(features, dim)
        self.of_user, self.of_item = nn.Linear(dim, 1), nn.Linear(dim, 1, bias=False)
        self.layers = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def of_items(self, items: Tensor) -> Tensor:
        """The sum of an item's fields, beside the sum of their products: ½((Σv)² − Σv²)."""
        tower = self.target
        sums = tower()
        squares = torch.zeros_like(sums) if tower.project is None else tower.project(tower.vectors).square()
        if tower.labels is not None:
            squares = squares + functional.embedding_bag(
                tower.tokens,
                tower.labels.weight.square(),
                tower.offsets[:-1],
                mode="sum",
                per_sample_weights=tower.weights.square(),
            )
        return functional.embedding(items, torch.cat([sums, (sums.square() - squares) / 2], 1))

    def logits(self, users: Tensor, items: Tensor) -> Tensor:
        sums, products = items.chunk(2, -1)
        return (self.of_user(users) + self.of_item(sums) + self.layers(users * sums + products))[..., 0]


class PairScorer(NeuralScorer[PairSettings]):
    """Tells an item's fans from other users. A batch holds whole users, with about `batch_size` likes between them."""

    top_n = needs_attributes = True

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        likes = self.data.likes()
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
    def score_candidates(self, queries: Queries, items: Items) -> Tensor:
        likes, items = liked_matrix(queries), np.arange(len(self.log.catalog))[items]
        liked, counts, rows = (
            torch.from_numpy(array).long().to(self.device) for array in (likes.indices, np.diff(likes.indptr), items)
        )
        users, targets = self.network.of_users(liked, counts), self.network.of_items(rows)
        step = max(1, NUMBERS_AT_ONCE // max(1, targets.numel()))
        return torch.cat([self.network.logits(some[:, None], targets) for some in users.split(step)])

    def audience_scorer(self) -> AudienceScorer:
        return by_candidate_scores(self)


class NFMScorer(PairScorer):
    def build(self, features: ItemFeatures) -> nn.Module:
        return NeuralFM(features, self.settings.dim)


class NFM(Recommender[PairSettings]):
    """A neural factorisation machine (He and Chua 2017)."""

    name = "nfm"
    scorer_type = NFMScorer


class AttributeDNNScorer(PairScorer):
    def build(self, features: ItemFeatures) -> nn.Module:
        return Perceptron(features, self.settings.dim)


class AttributeDNN(Recommender[PairSettings]):
    """A perceptron on a user's and an item's attributes."""

    name = "attribute-dnn"
    scorer_type = AttributeDNNScorer

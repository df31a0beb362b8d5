"""Networks that judge a user and an item by attributes alone: the item's, and those of what the user likes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparrec.nn.tower import ItemFeatures, ItemTower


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
        sums = functional.embedding(fans.users, _sums(table, fans.liked, fans.counts))
        # An item is left out of its own fans' profiles, as a new one is in nobody's.
        users = self._users(sums - own * table[fans.items, None], fans.counts[fans.users, None] - own)
        logits = self.judge(users, self.of_items(fans.items)[:, None])
        others = functional.softplus(logits[:, 1:]) * ~fans.likes[:, 1:]
        return {"loss": functional.softplus(-logits[:, 0]).mean() + others.mean()}

    def of_users(self, liked: Tensor, counts: Tensor) -> Tensor:
        return self._users(_sums(self.history(), liked, counts), counts[:, None].float())

    def of_items(self, items: Tensor) -> Tensor:
        return self.target(items)

    def judge(self, users: Tensor, items: Tensor) -> Tensor:
        """The logit of each pair, after broadcasting."""
        raise NotImplementedError

    def _users(self, sums: Tensor, counts: Tensor) -> Tensor:
        return sums / counts.clamp_min(1) + self.activity(counts.log1p() / 4)


class Perceptron(PairNetwork):
    """Two hidden layers. The first is the sum of a linear map of each side, which is one map of both side by side."""

    def __init__(self, features: ItemFeatures, dim: int) -> None:
        super().__init__(features, dim)
        self.layers = nn.Sequential(nn.ReLU(), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def judge(self, users: Tensor, items: Tensor) -> Tensor:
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

    def judge(self, users: Tensor, items: Tensor) -> Tensor:
        sums, products = items.chunk(2, -1)
        return (self.of_user(users) + self.of_item(sums) + self.layers(users * sums + products))[..., 0]


def _sums(table: Tensor, liked: Tensor, counts: Tensor) -> Tensor:
    return functional.embedding_bag(liked, table, counts.cumsum(0) - counts, mode="sum")

"""LARA's inputs and networks.

In order: the space that items and users share, which is the attributes' values and the common pairs of them; users as
profiles in it; the generator of the user who would like an item; and the discriminator of such pairs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sparrec.data import Attribute, Numbers, Vectors
from sparrec.models.attributes import DesignMatrix
from sparrec.nn.item_features import item_features

KNOTS = 8
PAIR_WEIGHT, LEAST_ITEMS = 0.7, 3  # of a pair
PAIRED_VALUES = 1000  # only the commonest values are paired
CONSTANT = 2.0  # every item has this value, so that a profile also says how active its user is


class Vocabulary(NamedTuple):
    values: np.ndarray  # those that are kept, among all the columns' values
    pairs: np.ndarray  # 2 × pairs: places in `values`


class AttributeSpace:
    """A row is the pairs, the constant, and then each attribute. Only the first `fitted_on` items shape it."""

    def __init__(self, columns: list[Attribute], count: int, fitted_on: int) -> None:
        parts = [encoded(column, count, fitted_on) for column in columns]
        self.fitted_on = fitted_on
        self.labels = sparse.hstack([part.labels for part in parts], format="csc", dtype=np.float32)
        self.vectors = np.hstack([part.vectors for part in parts])
        self.label_ends = np.cumsum([0] + [part.labels.shape[1] for part in parts])
        self.vector_widths = [part.vectors.shape[1] for part in parts]

    def vocabulary(self, most: int, pairs: int) -> Vocabulary:
        present = (self.labels[: self.fitted_on] > 0).astype(np.int64)
        counts = present.sum(axis=0)
        commonest = np.argsort(-counts, kind="stable")[:most]
        values, paired = np.sort(commonest), commonest[:PAIRED_VALUES]
        together = sparse.triu(present[:, paired].T @ present[:, paired], 1).tocoo()
        chosen = np.lexsort((together.col, together.row, -together.data))[: min(pairs, most - len(values))]
        chosen = chosen[together.data[chosen] >= LEAST_ITEMS]
        return Vocabulary(values, np.searchsorted(values, paired[np.stack(together.coords)[:, chosen]]))

    def design(self, vocabulary: Vocabulary) -> DesignMatrix:
        labels, (first, second) = self.labels[:, vocabulary.values], vocabulary.pairs
        constant = sparse.csc_array(np.full((len(self.vectors), 1), CONSTANT))
        blocks = [PAIR_WEIGHT * labels[:, first].multiply(labels[:, second]), constant, labels]
        return DesignMatrix(sparse.hstack(blocks, format="csr", dtype=np.float32), self.vectors)

    def widths(self, vocabulary: Vocabulary) -> list[int]:
        """Of the attributes, in the order of a row."""
        label_widths = np.diff(np.searchsorted(vocabulary.values, self.label_ends)).tolist()
        return [width for width in label_widths + self.vector_widths if width]


def encoded(column: Attribute, count: int, fitted_on: int) -> DesignMatrix:
    if isinstance(column, Numbers) and np.isfinite(column.values[:fitted_on]).any():
        return DesignMatrix(_between_knots(column.values, fitted_on), np.zeros((count, 0), dtype=np.float32))
    if isinstance(column, Vectors):
        return DesignMatrix(sparse.csr_array((count, 0)), item_features([column], count, fitted_on).vectors)
    return DesignMatrix.of(item_features([column], count, fitted_on))


def _between_knots(numbers: np.ndarray, fitted_on: int) -> sparse.csr_array:
    """A number is shared between the two nearest quantiles, so that 1989 is close to 1990."""
    knots = np.unique(np.quantile(numbers[:fitted_on][np.isfinite(numbers[:fitted_on])], np.linspace(0, 1, KNOTS)))
    places = np.interp(numbers, knots, np.arange(len(knots)))
    shares = (1 - np.abs(places[:, None] - np.arange(len(knots)))).clip(0)
    return sparse.csr_array(np.where(np.isfinite(numbers)[:, None], shares, 0))


@dataclass(frozen=True, eq=False)
class Profiles:
    """A profile is the sum of the liked items' rows of `basis` or, if `binary`, whether it has each value at all."""

    basis: DesignMatrix
    binary: bool

    def of(self, likes: sparse.csr_array) -> np.ndarray:
        summed = self.basis.summed(likes)
        if self.binary:
            summed = DesignMatrix(summed.labels > 0, summed.vectors / likes.sum(axis=1).clip(1)[:, None])
        return summed.dense()


def _layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, outputs)
    )


class UserGenerator(nn.Module):
    """u = G(g₁(a₁), …, gₖ(aₖ)). An item's row ends in its attributes, which have these `widths`."""

    def __init__(self, widths: list[int], outputs: int, dim: int, hidden: int, binary: bool, mirror: bool) -> None:
        """With `mirror`, it starts from the user who likes just what the item is, and learns a change to that."""
        super().__init__()
        self.widths, self.binary, self.mirror = widths, binary, mirror
        self.own = nn.ModuleList(nn.Linear(width, dim) for width in widths)
        self.merge = _layers(dim * len(widths), hidden, outputs)
        self.scale = 1.0 if binary else 1 / hidden  # a change must be slow beside profiles of length 1
        if not binary:
            for weights in self.merge[-1].parameters():
                nn.init.zeros_(weights)

    def forward(self, items: Tensor) -> Tensor:
        attributes = items[:, -sum(self.widths) :].split(self.widths, dim=1)
        parts = [generator(attribute).tanh() for generator, attribute in zip(self.own, attributes, strict=True)]
        user = self.scale * self.merge(torch.cat(parts, dim=1))
        return user.sigmoid() if self.binary else user + items if self.mirror else user


class PairDiscriminator(nn.Module):
    def __init__(self, item_width: int, user_width: int, hidden: int) -> None:
        super().__init__()
        self.item, self.user = nn.Linear(item_width, hidden), nn.Linear(user_width, hidden)
        self.judge = _layers(2 * hidden, hidden, 1)

    def forward(self, items: Tensor, users: Tensor) -> Tensor:
        """The logit that each of items × users × width is a true fan of its item."""
        item, user = self.item(items)[:, None], self.user(users)
        return self.judge(torch.cat([item + user, item * user], dim=2))[..., 0]

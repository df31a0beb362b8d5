"""Items grouped by USearch's k-means, so that a clump of like vectors can be tried whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

ITEMS_A_CELL, MOST_CELLS = 256, 4096
SAMPLED_A_CELL, ROUNDS = 16, 6
OVERSIZE = 4  # a cell of more than this many times the items wanted is passed over
_PLACED_AT_ONCE = 2**10


@dataclass(frozen=True, eq=False)
class Cells:
    centres: np.ndarray
    homes: np.ndarray  # each item's cell

    @classmethod
    def build(cls, vectors: np.ndarray, advance: Callable[[float], None]) -> Self:
        from usearch.index import kmeans

        count, homes = min(MOST_CELLS, len(vectors) // ITEMS_A_CELL), np.zeros(len(vectors), dtype=np.int16)
        if count < 2:
            return cls(vectors.mean(0, keepdims=True), homes)
        sample = vectors[np.random.default_rng(0).choice(len(vectors), SAMPLED_A_CELL * count, replace=False)]
        used, _, centres = kmeans(sample, count, dtype="f32", max_iterations=ROUNDS, seed=0)
        centres = centres[np.unique(used)]  # an empty cell has no mean
        halves = np.square(centres).sum(1) / 2
        for first in range(0, len(vectors), _PLACED_AT_ONCE):
            part = slice(first, first + _PLACED_AT_ONCE)
            homes[part] = (vectors[part] @ centres.T - halves).argmax(1)
            advance(first / len(vectors))
        return cls(centres, homes)

    def around(self, vector: np.ndarray, count: int) -> np.ndarray:
        """The items of the cells whose centres have the largest products, until there are `count`."""
        members, sizes = self._members
        order = np.argsort(-(self.centres @ vector))
        order = order[sizes[order] <= OVERSIZE * count]
        taken = order[: sizes[order].cumsum().searchsorted(count) + 1]
        return np.concatenate([np.zeros(0, dtype=np.int64), *(members[cell] for cell in taken)])

    @cached_property
    def _members(self) -> tuple[list[np.ndarray], np.ndarray]:
        sizes = np.bincount(self.homes, minlength=len(self.centres))
        return np.split(np.argsort(self.homes, kind="stable"), sizes.cumsum()[:-1]), sizes

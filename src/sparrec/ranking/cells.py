"""An inverted file (IVF): items grouped by k-means, so that a query need only try the most promising cells."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch.nn import functional

from sparrec.progress import Advance

ITEMS_A_CELL, MOST_CELLS = 128, 4096
SAMPLED_A_CELL, ROUNDS = 24, 6
HEAD_SHARE, MOST_IN_HEAD = 1 / 16, 4096
DEVIATIONS = 3  # an item's promise is its mean product with the queries, and this many standard deviations
FROM_CELLS = 8  # candidates for each unit of a search's effort
OVERSIZE = 4  # a cell of more than this many times the candidates wanted is passed over
LARGEST_CELL = 2048
_PLACED_AT_ONCE = 2**8


@dataclass(frozen=True, eq=False)
class Cells:
    centres: np.ndarray
    homes: np.ndarray  # each item's cell. Those of the head have the one after the last.
    # Popular items and long embeddings lead many lists, and a cell's mean would hide them. So all queries try these.
    head: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))

    @classmethod
    def build(cls, vectors: np.ndarray, queries: np.ndarray, advance: Advance) -> Self:
        """With a sample of the `queries`, items are alike if those score them alike, whatever a coordinate's scale."""
        points, in_head = vectors, np.zeros(len(vectors), dtype=bool)
        if len(queries):
            variances, axes = np.linalg.eigh(queries.T @ queries / len(queries))
            points, means = vectors @ (axes * variances.clip(0) ** 0.5), vectors @ queries.mean(0)
            deviations = (np.einsum("ij,ij->i", points, points) - means**2).clip(0) ** 0.5
            count = min(MOST_IN_HEAD, int(HEAD_SHARE * len(vectors)))
            in_head[np.argsort(-means - DEVIATIONS * deviations)[:count]] = True
        rest = np.flatnonzero(~in_head)
        groups = _groups(_clusters(points, rest, advance))
        cells = [rest[part] for group in groups for part in np.array_split(group, 1 + len(group) // LARGEST_CELL)]
        cells = [items for items in cells if len(items)]
        homes = np.full(len(vectors), len(cells), dtype=np.int32)
        for cell, items in enumerate(cells):
            homes[items] = cell
        return cls(np.stack([vectors[items].mean(0) for items in cells]), homes, np.flatnonzero(in_head))

    @classmethod
    def of_units(cls, units: np.ndarray, advance: Advance) -> Self:
        """For cosines. A loose cell's mean is short, which would put it behind tight cells that are further away."""
        cells = cls.build(units, units[:0], advance)
        return replace(cells, centres=functional.normalize(torch.from_numpy(cells.centres)).numpy())

    @property
    def covered(self) -> int:
        """The catalogue's length when it was built."""
        return len(self.homes)

    def nearest(self, queries: np.ndarray, effort: int) -> list[np.ndarray]:
        """For each query, in rising order, the items of the cells whose centres have the largest products with it."""
        members, sizes, fewest = self._members
        count = FROM_CELLS * effort
        products = torch.from_numpy(queries) @ torch.from_numpy(self.centres).T
        products.numpy()[:, oversize := sizes > OVERSIZE * count] = -np.inf
        order = products.topk(min(int(fewest.searchsorted(count)) + 1, int((~oversize).sum()))).indices.numpy()
        depths = (sizes[order].cumsum(1) < count).sum(1) + 1
        return [
            np.sort(np.concatenate([self.head[:0], *(members[cell] for cell in cells[:depth])]))
            for cells, depth in zip(order, depths, strict=True)
        ]

    def to_tree(self) -> dict[str, Any]:
        return {"centres": self.centres, "homes": self.homes, "head": self.head}

    @cached_property
    def _members(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Each cell's items, their number, and the fewest items that one cell, two cells and so on can hold."""
        members = _groups(self.homes, len(self.centres))[: len(self.centres)]
        sizes = np.array([len(items) for items in members])
        return members, sizes, np.sort(sizes).cumsum()


def _groups(labels: np.ndarray, least: int = 0) -> list[np.ndarray]:
    """The places of each label."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=least).cumsum()[:-1])


def _clusters(points: np.ndarray, rows: np.ndarray, advance: Advance) -> np.ndarray:
    """Each of these rows' cluster, by k-means on a sample. USearch's takes six times as long as matrix products."""
    count = min(MOST_CELLS, len(rows) // ITEMS_A_CELL)
    if count < 2:
        return np.zeros(len(rows), dtype=np.int64)
    sampled = np.random.default_rng(0).choice(rows, SAMPLED_A_CELL * count, replace=False)
    sample, work = torch.from_numpy(points[sampled]), ROUNDS * len(sampled) + len(rows)
    centres, middle = sample[:count] - sample.mean(0), sample.mean(0)  # far from 0, rounding would hide distances

    def nearest(rows: np.ndarray, done: int) -> np.ndarray:
        columns, bias, labels = centres.T.contiguous(), centres.square().sum(1) / -2, np.empty(len(rows), np.int64)
        scores = torch.empty(_PLACED_AT_ONCE, len(centres))
        for first in range(0, len(rows), _PLACED_AT_ONCE):
            advance(share := (done + first) / work, f"{share:.0%} of the way to {count:,} clusters")
            part = torch.from_numpy(points[rows[first : first + _PLACED_AT_ONCE]]) - middle
            torch.addmm(bias, part, columns, out=scores[: len(part)])
            labels[first : first + len(part)] = scores[: len(part)].numpy().argmax(1)
        return labels

    for turn in range(ROUNDS):
        labels = torch.from_numpy(nearest(sampled, turn * len(sampled)))
        sums, sizes = torch.zeros_like(centres).index_add_(0, labels, sample), labels.bincount(minlength=len(centres))
        centres = sums[sizes > 0] / sizes[sizes > 0, None] - middle
    return nearest(rows, ROUNDS * len(sampled))

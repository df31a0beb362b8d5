"""USearch's graph of near neighbours (HNSW), which finds the largest products with a vector without trying them all."""

import threading
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from sparrec.errors import InputError

LINKS, BUILDING_EFFORT = 32, 64
FROM_CELLS = 8  # items for each that the graph gives, at about the same cost
_ADDED_AT_ONCE = 2**13
_LINKING = 0.8  # of the time to build
ITEMS_A_CELL, MOST_CELLS = 256, 4096
SAMPLED_A_CELL, ROUNDS = 16, 6
OVERSIZE = 4  # a cell of more than this many times the items wanted is passed over
_PLACED_AT_ONCE = 2**10


@dataclass(frozen=True, eq=False)
class Cells:
    """Items grouped by USearch's k-means, so that a clump of like vectors can be tried whole."""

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


class Graph:
    """Read-only. It searches the very bytes that are saved, so it is never held twice.

    Rare items with the same attributes get nearly the same vector. In a clump of hundreds they link only to one
    another, and a walk may never get there. `Cells` find those; the graph finds the long vectors that cells miss.
    """

    def __init__(self, content: np.ndarray, cells: Cells) -> None:
        from usearch.index import Index

        self.content, self.cells = content, cells
        self.covered = len(cells.homes)  # the catalogue's length when it was built
        self._index: Any = Index.restore(content.data, view=True, enable_key_lookups=False)
        self._searching = threading.Lock()  # USearch does not promise that calls from several threads are safe

    def __reduce__(self) -> tuple[type[Self], tuple[np.ndarray, Cells]]:
        return type(self), (self.content, self.cells)

    @classmethod
    def build(cls, vectors: np.ndarray, advance: Callable[[float, str], None]) -> Self:
        from usearch.index import Index

        index = Index(
            ndim=vectors.shape[1],
            metric="ip",
            dtype="bf16",
            connectivity=LINKS,
            expansion_add=BUILDING_EFFORT,
            enable_key_lookups=False,
        )
        # Zeros point nowhere, and would only link to one another. A catalogue's own order makes poor links too.
        items = np.random.default_rng(0).permutation(np.flatnonzero(vectors.any(1)))
        for first in range(0, len(items), _ADDED_AT_ONCE):
            part = items[first : first + _ADDED_AT_ONCE]
            index.add(part, vectors[part], threads=torch.get_num_threads())
            advance(_LINKING * first / len(items), f"{first + len(part):,} of {len(items):,} items")
        cells = Cells.build(vectors, lambda share: advance(_LINKING + (1 - _LINKING) * share, "grouping them"))
        return cls(np.frombuffer(index.save(), dtype=np.uint8), cells)  # type: ignore[arg-type]

    def nearest(self, vector: np.ndarray, count: int) -> np.ndarray:
        """Different items, with most of the best `count` among them. A larger count makes the very best surer."""
        with self._searching:
            walked = self._index.search(vector, count, threads=1).keys.astype(np.int64)
        found = np.sort(np.concatenate([walked, self.cells.around(vector, FROM_CELLS * count)]))
        return found[np.diff(found, prepend=-1) > 0]  # `np.union1d` takes longer than the walk

    def to_tree(self) -> dict[str, Any]:
        return {"content": self.content, "cells": asdict(self.cells), "checksum": zlib.crc32(self.content.data)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        if zlib.crc32(tree["content"].data) != tree["checksum"]:  # native code would follow a broken link
            raise InputError("its index does not match its checksum")
        return cls(tree["content"], Cells(**tree["cells"]))

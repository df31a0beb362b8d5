"""USearch's graph of near neighbours (HNSW), which finds the largest products with a vector without trying them all."""

import threading
import zlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch

from sparrec.errors import InputError
from sparrec.ranking.cells import Cells

LINKS, BUILDING_EFFORT = 32, 64
FROM_CELLS = 8  # items for each that the graph gives, at about the same cost
_ADDED_AT_ONCE = 2**13
_LINKING = 0.8  # of the time to build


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

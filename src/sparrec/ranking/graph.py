"""USearch's graph of near neighbours (HNSW), which finds the largest products with a vector without trying them all."""

import threading
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from sparrec.errors import InputError

LINKS, BUILDING_EFFORT = 32, 64
_ADDED_AT_ONCE = 2**13


class Graph:
    """Read-only. It searches the very bytes that are saved, so it is never held twice."""

    def __init__(self, content: np.ndarray, covered: int) -> None:
        from usearch.index import Index

        self.content = content
        self.covered = covered  # the catalogue's length when it was built
        self._index: Any = Index.restore(content.data, view=True, enable_key_lookups=False)
        self._searching = threading.Lock()  # USearch does not promise that calls from several threads are safe

    def __reduce__(self) -> tuple[type[Self], tuple[np.ndarray, int]]:
        return type(self), (self.content, self.covered)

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
            advance(first / len(items), f"{first + len(part):,} of {len(items):,} items")
        return cls(np.frombuffer(index.save(), dtype=np.uint8), len(vectors))  # type: ignore[arg-type]

    def nearest(self, vector: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` items, best first. The more are asked for, the surer the first of them are."""
        with self._searching:
            return self._index.search(vector, count, threads=1).keys.astype(np.int64)

    def to_tree(self) -> dict[str, Any]:
        return {"content": self.content, "covered": self.covered, "checksum": zlib.crc32(self.content.data)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        if zlib.crc32(tree["content"].data) != tree["checksum"]:  # native code would follow a broken link
            raise InputError("its index does not match its checksum")
        return cls(tree["content"], tree["covered"])

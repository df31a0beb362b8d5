"""The index of files from release 0.1: USearch's graph of near neighbours (HNSW), beside cells with no head."""

import threading
import zlib
from typing import Any, Self

import numpy as np
import torch

from sparrec.errors import InputError
from sparrec.ranking.cells import Cells


class Graph:
    """Read-only. It searches the very bytes that are saved, so it is never held twice."""

    def __init__(self, content: np.ndarray, cells: Cells) -> None:
        from usearch.index import Index

        self.content, self.cells = content, cells
        self.covered, self.head = cells.covered, cells.head
        self._index: Any = Index.restore(content.data, view=True, enable_key_lookups=False)
        self._searching = threading.Lock()  # USearch does not promise that calls from several threads are safe

    def __reduce__(self) -> tuple[type[Self], tuple[np.ndarray, Cells]]:
        return type(self), (self.content, self.cells)

    def nearest(self, queries: np.ndarray, effort: int) -> list[np.ndarray]:
        """For each query, in rising order, what a walk on the graph and the cells find."""
        with self._searching:
            walks = self._index.search(queries, effort, threads=min(len(queries), torch.get_num_threads()))
        walks = [walks] if len(queries) == 1 else walks  # USearch gives a single query's matches bare
        found = (
            np.sort(np.concatenate([walks[row].keys.astype(np.int64), items]))
            for row, items in enumerate(self.cells.nearest(queries, effort))
        )
        return [items[np.diff(items, prepend=-1) > 0] for items in found]  # `np.union1d` takes longer than the walk

    def to_tree(self) -> dict[str, Any]:
        return {"content": self.content, "cells": self.cells.to_tree(), "checksum": zlib.crc32(self.content.data)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        if zlib.crc32(tree["content"].data) != tree["checksum"]:  # native code would follow a broken link
            raise InputError("its index does not match its checksum")
        return cls(tree["content"], Cells(**tree["cells"]))

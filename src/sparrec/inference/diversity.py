"""Varied lists: at most so many items for each value of a column."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparrec.data import Catalog
from sparrec.data.ragged import spans
from sparrec.inference.filters import check_count
from sparrec.inference.item_columns import Column
from sparrec.ranking import Ranked

Lists = Callable[[np.ndarray, int], Ranked]  # for some of the queries, in rising order, to this depth


@dataclass(frozen=True)
class Limits:
    columns: list[tuple[Column, int]]

    @classmethod
    def of(cls, catalog: Catalog, at_most: Mapping[str, int] | None) -> Self:
        for name, most in (at_most or {}).items():
            check_count(f"The most items for one {name}", most)
        return cls([(Column.named(catalog, name), most) for name, most in (at_most or {}).items()])

    def __bool__(self) -> bool:
        return bool(self.columns)

    def used_up(self, kept: np.ndarray, allowed: np.ndarray) -> bool:
        """Whether no allowed item fits beside these."""
        free = allowed.copy()
        free[kept] = False
        for column, most in self.columns:
            at = spans(column.offsets[kept], column.offsets[kept + 1])[1]
            codes, counts = np.unique(column.codes[at], return_counts=True)
            for code in codes[counts >= most]:
                free[column.items[column.starts[code] : column.starts[code + 1]]] = False
        return not free.any()

    def fitting(self, items: np.ndarray, k: int) -> np.ndarray:
        """The places of the first k items none of whose values is used up by the items kept before."""
        if not self.columns:
            return np.arange(min(k, len(items)))
        free, kept = np.ones(len(items), dtype=bool), list[int]()
        tallies = []
        for column, most in self.columns:
            places, at = spans(column.offsets[items], column.offsets[items + 1])
            tallies.append((column, most, places, column.codes[at], Counter[int]()))
        while len(kept) < k and free.any():
            kept.append(int(free.argmax()))
            item, free[kept[-1]] = items[kept[-1]], False
            for column, most, places, codes, used in tallies:
                for code in column.codes[column.offsets[item] : column.offsets[item + 1]].tolist():
                    used[code] += 1
                    if used[code] == most:
                        free[places[codes == code]] = False
        return np.array(kept, dtype=np.int64)

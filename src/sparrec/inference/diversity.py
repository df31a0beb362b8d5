"""Varied lists: at most so many items for each value of a column."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparrec.data import Catalog
from sparrec.data.ragged import spans
from sparrec.inference.filters import Column, check_count
from sparrec.ranking import EMPTY, Ranked

Lists = Callable[[np.ndarray, int], Ranked]  # for some of the queries, in rising order, to this depth

DEEPER = 16  # times as far down a ranking, at each look
PLACES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Limits:
    columns: list[tuple[Column, int]]

    @classmethod
    def of(cls, catalog: Catalog, at_most: Mapping[str, int] | None) -> Self:
        for name, most in (at_most or {}).items():
            check_count(f"The most items for one {name}", most)
        return cls([(Column.named(catalog, name), most) for name, most in (at_most or {}).items()])

    def top(self, lists: Lists, count: int, k: int, allowed: np.ndarray) -> Ranked:
        """Goes down each of `count` rankings until k items fit the limits, or the ranking ends."""
        if not self.columns:
            return lists(np.arange(count), k)
        ranked, short, depth = Ranked.empty(count, k), np.arange(count), k
        longest = max(k, int(np.count_nonzero(allowed)))
        while len(short):
            depth, again = min(depth * DEEPER, longest), []
            for rows in np.array_split(short, min(len(short), 1 + len(short) * depth // PLACES_AT_ONCE)):
                deep = lists(rows, depth)
                for row, items, scores in zip(rows, deep.items, deep.scores, strict=True):
                    kept = self._fitting(items[items != EMPTY], k)
                    ranked.items[row, : len(kept)], ranked.scores[row, : len(kept)] = items[kept], scores[kept]
                    if len(kept) < k and items[-1] != EMPTY and depth < longest:
                        again.append(row)
            short = np.array(again, dtype=np.int64)
        return ranked

    def _fitting(self, items: np.ndarray, k: int) -> list[int]:
        """The places of the first k items none of whose values is used up by the items kept before."""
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
        return kept

"""What queries have met, where many of them are starts of one long history. Each history is kept once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Prefixes:
    """Query i has the items `met[starts[i]:ends[i]]`. It reads like `Pairs`, which are listed only on demand."""

    met: np.ndarray  # each history's different items, in the order that they were first met
    keys: np.ndarray  # sorted: for each of those, the start of its history and its item
    places: np.ndarray  # of each key in `met`
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, histories: np.ndarray, items: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Self:
        """From each event's history, in rising order, and its item. Query i has the events `starts[i]:ends[i]`."""
        firsts = np.sort(np.unique(histories.astype(np.int64) << 32 | items, return_index=True)[1])
        keys = np.searchsorted(histories[firsts], histories[firsts]) << 32 | items[firsts]
        places = np.argsort(keys)
        return cls(items[firsts], keys[places], places, firsts.searchsorted(starts), firsts.searchsorted(ends))

    def __getitem__(self, queries: np.ndarray) -> Self:
        return replace(self, starts=self.starts[queries], ends=self.ends[queries])

    @cached_property
    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts)), self.ends - self.starts)

    @cached_property
    def items(self) -> np.ndarray:
        return self.met[np.arange(len(self.rows)) + (self.ends - np.cumsum(self.ends - self.starts))[self.rows]]

    def counts(self, queries: int) -> np.ndarray:
        return self.ends - self.starts

    def hold(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._places_of(self.starts[rows], items) < self.ends[rows]

    def unmet(self, order: np.ndarray, lists: np.ndarray) -> None:
        """Writes into each query's list the first items of `order` that it has not met. One pass serves a history."""
        k, by_history = lists.shape[1], np.argsort(self.starts, kind="stable")
        for queries in np.split(by_history, np.flatnonzero(np.diff(self.starts[by_history])) + 1):
            start, ends = self.starts[queries[0]], self.ends[queries]
            head = order[: k + ends.max() - start]
            places = self._places_of(start, head)
            head, places = head[places >= ends.min()], places[places >= ends.min()]
            for query, end in zip(queries, ends, strict=True):
                free = np.flatnonzero(places >= end)[:k]
                lists[query, : len(free)] = head[free]

    def _places_of(self, starts: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Past every end, for an item that its history lacks."""
        if not len(self.keys):
            return np.zeros(len(items), dtype=np.int64)
        keys = starts << 32 | items
        found = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[found] == keys, self.places[found], len(self.met))

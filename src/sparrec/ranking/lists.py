"""Ranked lists, and the masks that say what may be in them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparrec.ranking.prefixes import Prefixes

EMPTY = -1  # fills a list that has fewer than k candidates


@dataclass(frozen=True, eq=False)
class Pairs:
    """Some items for each query, as (query, item) pairs sorted by query."""

    rows: np.ndarray
    items: np.ndarray

    def __getitem__(self, queries: np.ndarray) -> Self:
        """The pairs of these queries, which are numbered anew in the order given."""
        starts, ends = np.searchsorted(self.rows, queries), np.searchsorted(self.rows, queries, side="right")
        rows = np.repeat(np.arange(len(queries)), ends - starts)
        return type(self)(rows, self.items[np.arange(len(rows)) + (ends - np.cumsum(ends - starts))[rows]])

    def counts(self, queries: int) -> np.ndarray:
        return np.bincount(self.rows, minlength=queries)

    def hold(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For each of these pairs, whether it is among them."""
        asked, own = rows.astype(np.int64) << 32 | items, np.sort(self.rows.astype(np.int64) << 32 | self.items)
        return own.searchsorted(asked, "right") > own.searchsorted(asked)  # many times faster than np.isin


Met = Pairs | Prefixes


@dataclass(frozen=True, eq=False)
class Mask:
    allowed: np.ndarray  # for each item, whether any query may get it
    hidden: Met | None = None  # what a query may not get
    candidates: Pairs | None = None  # if given, all that a query may get

    def __getitem__(self, queries: np.ndarray) -> Self:
        return type(self)(
            self.allowed, self.hidden and self.hidden[queries], self.candidates and self.candidates[queries]
        )

    @property
    def hides_histories(self) -> bool:
        """Whether it is plain, without listing them, that no query may get an item of its own history."""
        return isinstance(self.hidden, Prefixes)

    def apply(self, scores: np.ndarray) -> None:
        """Sets the scores (queries × items) of all that is ruled out to minus infinity, in place."""
        if self.candidates is not None:
            kept = scores[self.candidates.rows, self.candidates.items]
            scores.fill(-np.inf)
            scores[self.candidates.rows, self.candidates.items] = kept
        if self.hidden is not None:
            scores[self.hidden.rows, self.hidden.items] = -np.inf
        if not self.allowed.all():
            # Plus or minus infinity for each item: a masked write would branch, which costs ten times as much.
            np.minimum(scores, (self.allowed - np.float32(0.5)) * np.float32(np.inf), out=scores)

    def permits(self, pairs: Pairs) -> np.ndarray:
        """For each of these pairs, whether the mask lets it through."""
        permitted = self.allowed[pairs.items]
        if self.hidden is not None:
            permitted &= ~self.hidden.hold(pairs.rows, pairs.items)
        if self.candidates is not None:
            permitted &= self.candidates.hold(pairs.rows, pairs.items)
        return permitted


@dataclass(frozen=True, eq=False)
class Ranked:
    items: np.ndarray  # queries × k, best first
    scores: np.ndarray

    @classmethod
    def empty(cls, queries: int, k: int) -> Self:
        return cls(np.full((queries, k), EMPTY, dtype=np.int64), np.full((queries, k), -np.inf, dtype=np.float32))

    @property
    def pairs(self) -> Pairs:
        """The filled places, list after list."""
        rows, places = np.nonzero(self.items != EMPTY)
        return Pairs(rows, self.items[rows, places])

    def __setitem__(self, rows: np.ndarray, lists: "Ranked") -> None:
        self.items[rows], self.scores[rows] = lists.items, lists.scores

    def scores_of(self, items: np.ndarray | slice, count: int) -> np.ndarray:
        """Queries × `items`, of a catalogue of `count`. An item that is not in a list has minus infinity."""
        items = np.arange(count)[items]
        columns = np.full(count + 1, len(items))  # a spare one takes EMPTY
        columns[items] = np.arange(len(items))
        scores = np.full((len(self.items), len(items) + 1), -np.inf, dtype=np.float32)
        np.put_along_axis(scores, columns[self.items], self.scores, 1)
        return scores[:, :-1]

    def put(self, row: int, items: np.ndarray, scores: np.ndarray) -> None:
        """Fills one empty list with the best of these different items."""
        k = self.items.shape[1]
        best = np.argpartition(-scores, k)[:k] if len(items) > k else np.arange(len(items))
        best = best[np.argsort(-scores[best], kind="stable")]
        self.items[row, : len(best)], self.scores[row, : len(best)] = items[best], scores[best]


class Within:
    """Narrows masks to some items. A read-only mask that comes again, like that of no filter, costs nothing."""

    def __init__(self, items: np.ndarray) -> None:
        self._items = items
        self._last = (items, items)

    def __call__(self, allowed: np.ndarray) -> np.ndarray:
        if allowed.flags.writeable:
            return self._items & allowed
        if (last := self._last)[0] is not allowed:
            last = self._last = (allowed, self._items & allowed)
            last[1].flags.writeable = False
        return last[1]

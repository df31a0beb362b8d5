"""Lifts: how much more often an item, and its categories, were chosen in a segment than in all of them."""

import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sparrec.data.catalog import Catalog, Labels, Numbers
from sparrec.data.context import MISSING
from sparrec.data.log import EventLog
from sparrec.data.ragged import run_starts
from sparrec.data.segments import Categories, Segmentation

MOST_EVENTS, USER_BITS = 1_000_000, 20  # the newest are counted; enough to number their users
MOST_SEGMENTS = 8192  # the largest of a column
MOST_CELLS = 2**22  # segments × categories
MOST_CATEGORIES = 16  # of one item
MOST_REPEATS = 10  # of one item by one user, so that nobody's habit rules a segment
# Pseudo-counts. The larger they are, the more events it takes to move a lift away from 1.
ITEM_SMOOTHING, CATEGORY_SMOOTHING = 3.0, 10.0


def counted_events(log: EventLog) -> np.ndarray:
    """The events that lifts are counted on: those that have a value, or the newest of them."""
    events = np.flatnonzero(log.valued & (log.items < len(log.catalog)))
    if len(events) <= MOST_EVENTS:
        return events
    if log.times is None:
        return events[:: 1 + len(events) // MOST_EVENTS]
    return np.sort(events[np.argpartition(log.times[events], -MOST_EVENTS)[-MOST_EVENTS:]])


def item_categories(catalog: Catalog, fitted_on: int) -> np.ndarray:
    """Items × a few categories of any column, numbered across the columns and filled up with MISSING.

    Items past `fitted_on` were added later, and so do not move the bins of numbers.
    """
    parts, count = [np.full((len(catalog), 1), MISSING)], 0
    for column in catalog.columns:
        if isinstance(column, Labels | Numbers):
            categories = Categories(Numbers(column.values[:fitted_on]) if isinstance(column, Numbers) else column)
            codes = categories.of(column, len(catalog))
            parts.append(np.where(codes >= 0, codes + count, MISSING))
            count += len(categories.names)
    joined = np.hstack(parts).astype(np.int32)
    filled_first = np.take_along_axis(joined, np.argsort(joined < 0, axis=1, kind="stable"), 1)
    return filled_first[:, : np.clip((joined >= 0).sum(1).max(initial=0), 1, MOST_CATEGORIES)]


class Evidence(NamedTuple):
    """For pairs of a segment and an item. All is 0 where the segment is missing."""

    counts: np.ndarray
    expected: np.ndarray  # if the segment were like all others
    of_categories: np.ndarray  # the mean log-lift of the item's categories

    def log_lifts(self, smoothing: float = ITEM_SMOOTHING) -> np.ndarray:
        """An item's is that of its categories, until its own count says otherwise."""
        foreseen = self.expected * np.exp(self.of_categories)
        return self.of_categories + np.log1p((self.counts - foreseen) / (foreseen + smoothing))

    @property
    def surprise(self) -> np.ndarray:
        """The count's distance from the expected one, in a Poisson count's standard deviations."""
        return 2 * (np.sqrt(self.counts + 0.375) - np.sqrt(self.expected + 0.375))


class Counts(NamedTuple):
    rows: np.ndarray  # each segment's row, and MISSING for a rare one and in a spare last entry
    cells: np.ndarray  # rising, each `row << 32 | item`, and a spare last one that ends every search
    amounts: np.ndarray

    @classmethod
    def of(cls, log: EventLog, events: np.ndarray, by: Segmentation) -> Self:
        segments = by.of_events(log, events)
        rows = _commonest(np.bincount(segments[segments >= 0], minlength=len(by.phrases)), MOST_SEGMENTS)
        at, places = np.nonzero(rows[segments] >= 0)
        users, items = run_starts(log.owners[events]).cumsum()[at], log.items[events[at]]
        triples = np.sort((rows[segments[at, places]] * len(log.catalog) + items) << USER_BITS | users)
        firsts = np.flatnonzero(run_starts(triples))
        pairs, repeats = triples[firsts] >> USER_BITS, np.diff(firsts, append=len(triples)).clip(max=MOST_REPEATS)
        new = run_starts(pairs)
        amounts = np.bincount(new.cumsum() - 1, repeats, np.count_nonzero(new) + 1).astype(np.float32)
        owners, items = np.divmod(pairs[new], len(log.catalog))
        return cls(rows, np.append(owners << 32 | items, np.iinfo(np.int64).max), amounts)


class Lifts:
    """One column's. Each table has a last row or column of zeros, which MISSING picks."""

    def __init__(self, counts: Counts, categories: np.ndarray, smoothing: float = CATEGORY_SMOOTHING) -> None:
        self.counts, self.rows, self.items, self.smoothing = counts, counts.rows, len(categories), smoothing
        cells, height = counts.cells[:-1], int(counts.rows.max()) + 2
        table = sparse.csr_array((counts.amounts[:-1], (cells >> 32, cells & 0xFFFFFFFF)), (height, self.items))
        self.sizes = table.sum(1)
        self._shares = table.sum(0) / self.sizes.sum().clip(1)

        owners, places = np.nonzero(categories >= 0)
        size = int(categories.max(initial=0)) + 1
        kept = _commonest(np.bincount(categories[owners, places], self._shares[owners], size), MOST_CELLS // height)
        self._categories = kept.astype(np.int32)[categories]
        self._category_numbers = (self._categories >= 0).sum(1, dtype=np.float32).clip(1)
        owners, places = np.nonzero(self._categories >= 0)
        members = (np.ones(len(owners), np.float32), (owners, self._categories[owners, places]))
        self._category_counts = (table @ sparse.csr_array(members, (self.items, int(kept.max()) + 2))).toarray()

    def smoothed(self, smoothing: float) -> Self:
        other = copy.copy(self)
        other.smoothing = smoothing
        vars(other).pop("_category_lifts", None)
        return other

    def evidence(self, segments: np.ndarray, items: np.ndarray) -> Evidence:
        """For arrays that broadcast against each other."""
        rows, (_, cells, amounts) = self.rows[segments], self.counts
        at = cells.searchsorted(asked := rows << 32 | items)
        counts = np.where(cells[at] == asked, amounts[at], 0)
        return Evidence(counts, self.sizes[rows] * self._shares[items], self.of_categories(segments, items))

    def counted(self) -> Evidence:
        """For the cells that have a count, without regard to categories."""
        cells = self.counts.cells[:-1]
        expected = self.sizes[cells >> 32] * self._shares[cells & 0xFFFFFFFF]
        return Evidence(self.counts.amounts[:-1], expected, np.zeros_like(expected))

    def of_categories(self, segments: np.ndarray, items: np.ndarray) -> np.ndarray:
        lifts = self._category_lifts[self.rows[segments][..., None], self._categories.take(items, 0)]
        return np.einsum("...i->...", lifts) / self._category_numbers[items]

    def shares(self, segments: np.ndarray) -> np.ndarray:
        """For queries × a few segments, the weights that give a mean over those that are known."""
        known = self.rows[segments] >= 0
        return known / known.sum(1, keepdims=True, dtype=np.float32).clip(1)

    @cached_property
    def _category_lifts(self) -> np.ndarray:
        expected = np.outer(self.sizes, self._category_counts.sum(0) / self.sizes.sum().clip(1))
        return np.log1p((self._category_counts - expected) / (expected + self.smoothing))


def _commonest(counts: np.ndarray, most: int) -> np.ndarray:
    """New numbers for the `most` commonest, in their order. The others, and a last entry, are MISSING."""
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(most, int(np.count_nonzero(counts)))])
    numbers = np.full(len(counts) + 1, MISSING)
    numbers[kept] = np.arange(len(kept))
    return numbers

"""Impressions: the lists that visitors were shown, and how they reacted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparrec.data.log import EventLog
from sparrec.data.queries import NO_ITEM, Queries
from sparrec.data.ragged import run_starts

USUAL_SLOTS, MOST_SLOTS = 4, 20


@dataclass(frozen=True, eq=False)
class Impressions:
    """One entry for each item of each list, by list and slot. A click and a purchase on it are one entry."""

    events: np.ndarray  # its first row in the log
    lists: np.ndarray  # numbered from 0, rising along the log
    slots: np.ndarray  # from 0
    values: np.ndarray  # of the best reaction
    crowded: int = 0  # lists in which two items claim one position; theirs go by the order of the rows

    @classmethod
    def of(cls, log: EventLog) -> Self | None:
        """None if no event names a list or a position."""
        if (lists := lists_in(log)) is None:
            return None
        positions = np.full(len(log), -1) if log.positions is None else log.positions
        events = np.flatnonzero(lists >= 0)
        lists = lists[events]
        _, first, entry = np.unique(lists.astype(np.int64) << 32 | log.items[events], True, True)
        values, places = np.zeros(len(first), dtype=np.float32), np.full(len(first), -1)
        np.maximum.at(values, entry, log.values[events])
        np.maximum.at(places, entry, positions[events])
        events, lists = events[first], np.unique(lists[first], return_inverse=True)[1]
        order = np.lexsort((events, np.where(places < 0, np.inf, places), lists))
        events, lists, values, places = events[order], lists[order], values[order], places[order]

        crowded = np.bincount(lists, ~run_starts(lists) & ~run_starts(places) & (places >= 0)) > 0
        unplaced = crowded | (np.bincount(lists, places < 0) > 0)
        slots = np.searchsorted(np.unique(places[places >= 0]), places)  # 1, 2, 3 or 0, 10, 20 are the same slots
        in_order = np.arange(len(lists)) - np.searchsorted(lists, lists)
        return cls(events, lists, np.where(unplaced[lists], in_order, slots), values, int(crowded.sum()))

    @property
    def usual_slots(self) -> int:
        """Enough for 95% of the lists."""
        return min(MOST_SLOTS, int(np.quantile(self.slots[np.roll(run_starts(self.lists), -1)], 0.95)) + 1)

    @property
    def starts(self) -> np.ndarray:
        """The first row of each list in the log."""
        return np.minimum.reduceat(self.events, np.flatnonzero(run_starts(self.lists)))


@dataclass(frozen=True, eq=False)
class Shown:
    """Lists of one width, in the order of the log. A short list is filled up with NO_ITEM."""

    before: Queries  # each list's visitor, as the list appears
    items: np.ndarray  # lists × slots
    reactions: np.ndarray  # lists × slots: rows of `values`
    values: np.ndarray  # rising from 0, a skip
    steps: np.ndarray  # the number of earlier lists in the visit
    last: np.ndarray  # whether the visit ended with this list

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: np.ndarray) -> Self:
        parts = self.items[rows], self.reactions[rows], self.values, self.steps[rows], self.last[rows]
        return type(self)(self.before[rows], *parts)

    @classmethod
    def of(cls, log: EventLog, slots: int) -> Self:
        """The log's own lists, of which a long one counts as several, or else windows of `slots` events of a visit."""
        entries = Impressions.of(log)
        if entries is None:
            events = np.flatnonzero(_unreturned(log))
            visits = log.visits[events]
            places = np.arange(len(events)) - np.searchsorted(visits, visits)
            entries = Impressions(events, visits, places, log.values[events])
        opens = run_starts(entries.lists) | run_starts(entries.slots // slots)
        return cls._packed(log, replace(entries, lists=np.cumsum(opens) - 1, slots=entries.slots % slots), slots)

    @classmethod
    def assumed(cls, log: EventLog, slots: int, draw: Callable[[tuple[int, int]], np.ndarray]) -> Self:
        """For a log without skips: a list for each event, whose other items come from `draw` and count as skipped."""
        events = np.flatnonzero(_unreturned(log))
        rows = np.arange(len(events))
        shown = cls._packed(log, Impressions(events, rows, rows % slots, log.values[events]), slots)
        others = draw((len(events), slots))
        others[others == log.items[events, None]] = NO_ITEM
        return replace(shown, items=np.where(shown.items == NO_ITEM, others, shown.items))

    @classmethod
    def _packed(cls, log: EventLog, entries: Impressions, slots: int) -> Self:
        starts = entries.starts
        values = np.unique(np.array([0, *(max(0, kind.value) for kind in log.event_types)], dtype=np.float32))
        items = np.full((len(starts), slots), NO_ITEM, dtype=np.int64)
        reactions = np.zeros_like(items)
        items[entries.lists, entries.slots] = log.items[entries.events]
        reactions[entries.lists, entries.slots] = np.searchsorted(values, entries.values)
        order = np.argsort(starts, kind="stable")
        starts, visits = starts[order], log.visits[starts[order]]
        steps, last = np.arange(len(starts)) - np.searchsorted(visits, visits), np.roll(run_starts(visits), -1)
        return cls(Queries(log, log.owners[starts], starts), items[order], reactions[order], values, steps, last)


def lists_in(log: EventLog) -> np.ndarray | None:
    """Each event's list, or -1. None if no event names a list or a position."""
    if log.lists is not None and (log.lists >= 0).any():
        return _with_reactions(log, log.lists)
    if log.positions is not None and (log.positions >= 0).any():
        return _with_reactions(log, _lists_by_position(log, log.positions))
    return None


def _lists_by_position(log: EventLog, positions: np.ndarray) -> np.ndarray:
    """A list goes on while its positions rise. A row without one gets -1, as does a reaction to an earlier row."""
    events = np.flatnonzero(positions >= 0)

    def runs(events: np.ndarray) -> np.ndarray:
        return np.cumsum(run_starts(log.visits[events]) | (np.diff(positions[events], prepend=0) <= 0))

    if "click" not in log.report.columns:  # with that column, each row is a showing
        earlier = log.earlier[events]
        same_place = (earlier >= 0) & (log.visits[earlier] == log.visits[events])
        same_place &= positions[earlier] == positions[events]
        reacts, run = same_place & (log.values[events] > log.values[earlier]), runs(events)
        # Among skips, such a row is a second showing, unless it comes straight after the first.
        events = events[~(reacts & ((earlier == events - 1) | (np.bincount(run, ~reacts)[run] == 0)))]
    lists = np.full(len(log), -1)
    lists[events] = runs(events)
    return lists


def _with_reactions(log: EventLog, lists: np.ndarray) -> np.ndarray:
    """A click or purchase that names no list belongs to the latest that showed its item in the same visit."""
    loose = (lists < 0) & (log.values > 0)
    if not loose.any():
        return lists
    pairs = log.visits.astype(np.int64) << 32 | log.items
    order = np.argsort(pairs, kind="stable")
    sources = (lists[order] >= 0) | run_starts(pairs[order])
    latest = np.empty_like(order)
    latest[order] = order[np.maximum.accumulate(np.arange(len(order)) * sources)]
    return np.where(loose, lists[latest], lists)


def _unreturned(log: EventLog) -> np.ndarray:
    return np.array([kind.stage != "return" for kind in log.event_types])[log.kinds]

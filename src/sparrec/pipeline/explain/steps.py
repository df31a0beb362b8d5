"""What is explained: the events of some histories, and the items recommended after them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.context import MISSING
from sparrec.data.queries import NO_TIME, with_request
from sparrec.ranking import EMPTY

CITED_FROM = 200  # the latest events of a history


@dataclass(frozen=True, eq=False)
class Step:
    """One item after one history, which is `log[start:end]`."""

    log: EventLog
    start: int
    end: int
    stop: int  # the end of all that user's events
    item: int
    time: int  # NO_TIME without times
    disliked: frozenset[int]
    request: Queries  # of this step alone

    @property
    def happened(self) -> bool:
        """Whether it is the event at `end`, or else a recommendation."""
        return self.end < self.stop

    def citable(self, events: int = CITED_FROM) -> list[int]:
        """The other items of so many latest events, latest first, without those that the user disliked."""
        items = dict.fromkeys(self.log.items[max(self.start, self.end - events) : self.end][::-1].tolist())
        return [item for item in items if item != self.item and item not in self.disliked]

    @cached_property
    def earlier(self) -> np.ndarray:
        return np.array(self.citable(), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Steps:
    """By query: its events in order, and then its list."""

    like: EventLog  # the model's
    asked: Queries  # as the request gave them
    states: Queries  # the same without skips and returns
    rows: np.ndarray  # each step's query
    ends: np.ndarray  # of the history before it, in the log of `states`
    items: np.ndarray
    ranks: np.ndarray  # 0 for an event

    @classmethod
    def of_events(cls, like: EventLog, asked: Queries, states: Queries, rows: np.ndarray, events: np.ndarray) -> Self:
        return cls(like, asked, states, rows, events, states.log.items[events].astype(np.int64), np.zeros_like(events))

    def with_lists(self, lists: np.ndarray) -> Self:
        """A query without a history has nothing to explain its list by."""
        rows, places = np.nonzero((lists != EMPTY) & (self.states.ends > self.states.starts)[:, None])
        added = rows, self.states.ends[rows], lists[rows, places], places + 1
        own = self.rows, self.ends, self.items, self.ranks
        joined = type(self)(self.like, self.asked, self.states, *map(np.append, own, added))
        return joined[np.argsort(joined.rows, kind="stable")]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[at], ends=self.ends[at], items=self.items[at], ranks=self.ranks[at])

    @cached_property
    def before(self) -> Queries:
        """Each step as a request. An event is asked about at its own time, and in its own context."""
        before = replace(self.states[self.rows], ends=self.ends, in_cart=None)
        if self.like.context_columns:
            own = with_request(replace(before, context=None), self.like).context
            given = np.full(len(self.like.context_columns), MISSING) if before.context is None else before.context
            before = replace(before, context=np.where(self.ranks[:, None], given, MISSING if own is None else own))
        if (times := before.log.times) is None:
            return before
        named = NO_TIME if before.times is None else before.times
        return replace(before, times=np.where(self.ranks, named, times.take(self.ends, mode="clip")))

    def each(self) -> Iterator[Step]:
        """A list is made at its request's time, or else at the end of the model's log, but not before its history."""
        before, log = self.before, self.states.log
        times = np.full(len(self), NO_TIME)
        if log.times is not None and before.times is not None:
            lasts = log.times[np.maximum(self.ends - 1, before.starts)]
            times = np.maximum(lasts, np.where(before.times == NO_TIME, self.like.now, before.times))
        disliked = {row: self._disliked(row) for row in set(self.rows.tolist())}
        columns = self.rows, before.starts, self.ends, self.states.ends[self.rows], self.items, times
        for at, (row, start, end, stop, item, time) in enumerate(np.column_stack(columns).tolist()):
            yield Step(log, start, end, stop, item, time, disliked[row], before[at : at + 1])

    def _disliked(self, row: int) -> frozenset[int]:
        """The items that the user's last verdict went against: a low rating or a return, and no later purchase."""
        log = self.asked.log
        events = slice(log.offsets[self.asked.users[row]], self.asked.ends[row])
        verdicts = np.array([kind.stage in ("rating", "return", "purchase") for kind in log.event_types])
        against = np.array([kind.stage == "return" or not kind.value for kind in log.event_types])
        kinds = log.kinds[events]
        last = zip(log.items[events][verdicts[kinds]].tolist(), against[kinds[verdicts[kinds]]].tolist(), strict=True)
        return frozenset(item for item, poor in dict(last).items() if poor)

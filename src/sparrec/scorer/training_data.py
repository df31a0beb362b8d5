"""A scorer's events, and what follows from them whatever its method."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from sparrec.data import Catalog, EventLog, Queries, ReadOptions, ReadReport
from sparrec.data.log import REPEATS_MATTER_FROM
from sparrec.data.matrices import liked_matrix
from sparrec.data.ragged import looked_up, marks_before, row_blocks, tally
from sparrec.errors import unknown
from sparrec.ranking import FixedRanking
from sparrec.ranking.lists import Met, Pairs, Within
from sparrec.ranking.prefixes import Prefixes
from sparrec.scorer.segment_popularity import SegmentPopularity

SEEN_MODES = ("auto", "hide", "keep")
T = TypeVar("T")


class TrainingData:
    def __init__(self, log: EventLog, repeat_share: float | None = None, fitted_on: int | None = None) -> None:
        self.log = log
        self.fitted_on = len(log.catalog) if fitted_on is None else fitted_on  # later rows were added after training
        self.cache: dict[str, Any] | None = None  # what `cached` has made, from when the weights no longer change
        self.repeats_matter = (log.repeat_share if repeat_share is None else repeat_share) >= REPEATS_MATTER_FROM
        self.known = log.catalog.listed | (tally(log.items, len(log.catalog)) > 0)
        self.known_of = Within(self.known)
        self._own = self._narrow(log)
        self._last = (log, *self._own)

    @property
    def state(self) -> EventLog:
        """The events that methods learn from."""
        return self._own[0]

    @cached_property
    def counts(self) -> np.ndarray:
        return tally(self.state.items, len(self.known))

    @cached_property
    def fallback(self) -> FixedRanking:
        """For someone of whom nothing is known: the items with the most events, poor ratings aside."""
        counts = tally(self.log.items, len(self.known), self.log.valued)
        return FixedRanking(counts / max(1, counts.sum()))

    @cached_property
    def segment_popularity(self) -> SegmentPopularity:
        return SegmentPopularity(self.log, self.fitted_on)

    @cached_property
    def activity(self) -> np.ndarray:
        """Each user's number of events that have a value."""
        return np.diff(marks_before(self.log.valued)[self.log.offsets]).astype(np.float32)

    @cached_property
    def longest_pause(self) -> int:
        """Between two events of one user, but for the hundredth of the users who have the longest."""
        log, longest = self.log, []
        if log.times is None:
            return 0
        for first, end in row_blocks(log.offsets):
            offsets = log.offsets[first : end + 1]
            pauses = np.diff(log.times[offsets[0] : offsets[-1]], prepend=0, append=0)
            pauses[offsets - offsets[0]] = 0
            longest.append(np.maximum.reduceat(pauses, offsets[:-1] - offsets[0]))
        return int(np.quantile(np.concatenate(longest), 0.99, method="higher"))

    def cached(self, name: str, make: Callable[[], T]) -> T:
        """Something about the users that new items do not change. It is made once for all calls of `audience`."""
        cache = {} if self.cache is None else self.cache
        if name not in cache:
            cache[name] = make()
        return cache[name]

    def likes(self) -> sparse.csr_array:
        """Users × items, with 1 for each liked item."""
        return liked_matrix(Queries.whole(self.state))

    @property
    def warm_items(self) -> np.ndarray:
        """The items that have events. That nobody liked any other says nothing of it: it may be held out, or new."""
        return np.flatnonzero(self.counts)

    def with_catalog(self, catalog: Catalog) -> "TrainingData":
        """For a catalogue that starts with the same items. No event is read again."""
        wider, more = copy.copy(self), (0, len(catalog) - len(self.known))
        wider.log, known = self.log.with_catalog(catalog), catalog.listed | np.pad(self.known, more)
        wider.counts, wider.activity, wider.fallback = self.counts, self.activity, self.fallback
        if not np.array_equal(known, self.known):
            wider.counts, wider.known, wider.known_of = np.pad(self.counts, more), known, Within(known)
            wider.fallback = FixedRanking(np.pad(self.fallback.scores, more))
        wider._own = (wider.log if self.state is self.log else self.state.with_catalog(catalog), self._own[1])
        wider._last = (wider.log, *wider._own)
        return wider

    def with_reading(self, options: ReadOptions, report: ReadReport) -> "TrainingData":
        other = copy.copy(self)
        other.log = self.log.with_catalog(self.log.catalog)
        vars(other.log).update(options=options, report=report)
        return other

    def owners(self, items: np.ndarray, mode: str) -> Pairs | None:
        """The users to hide from each of these different items, as they have met it."""
        if not self._hides(mode) or (items >= self.fitted_on).all():
            return None
        places = np.full(len(self.known), -1, dtype=np.int32)
        places[items] = np.arange(len(items))
        rows = places[self.log.items]
        events = np.flatnonzero(rows >= 0)
        events = events[np.argsort(rows[events], kind="stable")]
        return Pairs(rows[events], self.log.owners[events])

    def knows(self, items: np.ndarray) -> np.ndarray:
        return (items < len(self.known)) & looked_up(self.known, items)

    def seen(self, queries: Queries, mode: str) -> Met | None:
        """The items to hide from each query. Those in its cart always are."""
        if not self._hides(mode):
            if queries.in_cart is None:
                return None
            rows, events = queries.carts()
            listed = queries.log.items[events] < len(self.known)
            return Pairs(rows[listed], queries.log.items[events[listed]])
        longest = queries.longest() if len(queries) > 1 else queries
        shared = len(longest) < len(queries)
        rows, events = (longest if shared else queries).events()
        items = queries.log.items[events]
        if queries.log.served is not None or queries.log not in (self.log, self.state):  # those have no unknown items
            listed = items < len(self.known)
            if queries.log.served is not None:
                listed &= ~queries.log.served[events]
            rows, events, items = rows[listed], events[listed], items[listed]
        if not shared:
            return Pairs(rows, items)
        return Prefixes.of(rows, items, events.searchsorted(queries.starts), events.searchsorted(queries.ends))

    def states(self, queries: Queries) -> Queries:
        """The same queries without skips, returns and unknown items."""
        if queries.log is self.log:
            state, positions = self._own
        else:
            last = self._last  # validation asks about one log again and again
            if last[0] is not queries.log:
                last = self._last = (queries.log, *self._narrow(queries.log))
            _, state, positions = last
        ends, in_cart = queries.ends, queries.in_cart
        if positions is not None:
            ends = positions[queries.ends].astype(int)
            in_cart = None if in_cart is None else ends - positions[queries.ends - in_cart]
        return Queries(state, queries.users, ends, queries.times, queries.context, queries.profiles, in_cart)

    def _hides(self, mode: str) -> bool:
        if mode not in SEEN_MODES:
            raise unknown("value of seen", mode, SEEN_MODES)
        return mode == "hide" or (mode == "auto" and not self.repeats_matter)

    def _narrow(self, log: EventLog) -> tuple[EventLog, np.ndarray | None]:
        """The state, and where each position of the log lies in it, unless that is the same."""
        keep = log.in_state & self.knows(log.items)
        state = log.select(keep)
        types = self.log.event_types
        if len(log.event_types) > len(types):
            # A type that the model never met stands in as the one nearest in value.
            usable = [row for row, kind in enumerate(types) if kind.in_state]
            nearest = [min(usable, key=lambda row: abs(types[row].value - new.value)) for new in log.event_types]
            nearest[: len(types)] = range(len(types))
            kinds = np.array(nearest, dtype=np.int16)[state.kinds]
            state = replace(state, event_types=types, kinds=kinds, own_values=state.values)
        return state, None if len(state) == len(log) else marks_before(keep)

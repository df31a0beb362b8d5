"""What every fitted model knows from its log, whatever its method."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.log import REPEATS_MATTER_FROM
from sparrec.data.ragged import offsets_of
from sparrec.errors import unknown
from sparrec.io.events import read_like
from sparrec.io.tables import Source
from sparrec.ranking.lists import Pairs
from sparrec.ranking.top import FixedRanking

SEEN_MODES = ("auto", "hide", "keep")


class Knowledge:
    def __init__(self, log: EventLog, repeat_share: float | None = None) -> None:
        self.log = log
        self.repeats_matter = (log.repeat_share if repeat_share is None else repeat_share) >= REPEATS_MATTER_FROM
        self.known = log.catalog.listed | (np.bincount(log.items, minlength=len(log.catalog)) > 0)
        self._own = self._narrow(log)
        self._last = (log, *self._own)

    @property
    def state(self) -> EventLog:
        """The events that methods learn from."""
        return self._own[0]

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.state.items, minlength=len(self.known))

    @cached_property
    def fallback(self) -> FixedRanking:
        """For someone of whom nothing is known: the items with the most events, poor ratings aside."""
        counts = np.bincount(self.log.items[self.log.values > 0], minlength=len(self.known))
        return FixedRanking(counts / max(1, counts.sum()))

    def read(self, events: Source | EventLog) -> EventLog:
        """Other events, numbered by this log's catalogue and event types."""
        return events.numbered_like(self.log) if isinstance(events, EventLog) else read_like(events, self.log)

    def knows(self, items: np.ndarray) -> np.ndarray:
        return (items < len(self.known)) & self.known.take(items, mode="clip")

    def seen(self, queries: Queries, mode: str) -> Pairs | None:
        """The items to hide from each query."""
        if mode not in SEEN_MODES:
            raise unknown("value of seen", mode, SEEN_MODES)
        if mode == "keep" or (mode == "auto" and self.repeats_matter):
            return None
        rows, events = queries.events()
        items = queries.log.items[events]
        listed = items < len(self.known)
        return Pairs(rows[listed], items[listed])

    def states(self, queries: Queries) -> Queries:
        """The same queries without skips, returns and unknown items."""
        if queries.log is self.log:
            state, positions = self._own
        else:
            last = self._last  # validation asks about one log again and again
            if last[0] is not queries.log:
                last = self._last = (queries.log, *self._narrow(queries.log))
            _, state, positions = last
        return Queries(state, queries.users, positions[queries.ends])

    def _narrow(self, log: EventLog) -> tuple[EventLog, np.ndarray]:
        keep = log.in_state & self.knows(log.items)
        state = log.select(keep)
        types = self.log.event_types
        if len(log.event_types) > len(types):
            # A type that the model never met stands in as the one nearest in value.
            usable = [row for row, kind in enumerate(types) if kind.in_state]
            nearest = [min(usable, key=lambda row: abs(types[row].value - new.value)) for new in log.event_types]
            nearest[: len(types)] = range(len(types))
            state = replace(state, event_types=types, kinds=np.array(nearest, dtype=np.int16)[state.kinds])
        return state, offsets_of(keep)

"""What is known of some visitors, as one `EventLog`: the model's own events, the store's newer ones, a request's.

The result equals what `read_like` makes of the same events. It is built from arrays, as a table would take longer to
read than the model takes to answer.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from sparrec.data import EventLog, EventType, Ids, Queries
from sparrec.data.ids import UNKNOWN
from sparrec.data.log import SECOND
from sparrec.data.ragged import offsets_of, run_starts, spans
from sparrec.io.event_names import RATING_WORDS, UNTYPED, type_like, word_of
from sparrec.io.event_types import Names, complete_names
from sparrec.io.rows import top_rating_like
from sparrec.io.sessionize import sessionize
from sparrec.store import Event, now

NEW_GROUPS = 2**31  # new orders and sessions are numbered from here, after the log's own


class Past(NamedTuple):
    row: int  # the user's in the model's log, or UNKNOWN
    events: list[Event]  # those that the model does not hold
    timed: bool


class Histories:
    def __init__(self, log: EventLog) -> None:
        self.log = log
        self._ignored_events = {word_of(name) for name in log.options.ignore_events}
        self._ignored_items = set(log.options.ignore_items)
        self._type_of = lru_cache(1024)(partial(_find_type, log, self._ignored_events))

    def understands(self, name: str | None) -> bool:
        return self.type_of(Event("", "", name)) is not None or word_of(name or "") in self._ignored_events

    def type_of(self, event: Event) -> EventType | None:
        """None for an event that the model ignores, or whose name it does not know."""
        return self._type_of(event.event, event.rating, event.order_id is not None, (event.quantity or 0) < 0)

    def past(self, user: str | None, stored: Sequence[Event] = (), told: Sequence[Event] = ()) -> Past:
        """`user` is None where the model's own events are not to be used."""
        row = UNKNOWN if user is None else int(self.log.users.find([user])[0])
        if not stored and not told:
            return Past(row, [], self.log.times is not None)
        sent = {event.event_id for event in stored} - {None}
        told = self._usable(event for event in told if event.event_id not in sent)
        stored = self._not_held(row, self._usable(stored))
        if row == UNKNOWN and not stored:  # as the library reads a history: gaps take their neighbour's time
            time = next((event.timestamp for event in told if event.timestamp is not None), None)
            for at, event in enumerate(told):
                time = time if event.timestamp is None else event.timestamp
                told[at] = event._replace(timestamp=time)
            return Past(row, told, time is not None)
        told = [event._replace(timestamp=now()) if event.timestamp is None else event for event in told]
        return Past(row, stored + told, self.log.times is not None)

    def queries(self, pasts: Sequence[Past]) -> Queries:
        """For pasts that are all timed, or all not."""
        if any(past.events for past in pasts):
            return Queries.whole(self.joined(pasts))
        rows = np.array([past.row for past in pasts])
        return Queries(self.log, rows.clip(0), self.log.offsets[rows + 1])  # a stranger's ends before it starts

    def joined(self, pasts: Sequence[Past]) -> EventLog:
        log, new = self.log, [event for past in pasts for event in past.events]
        rows = np.array([past.row for past in pasts])
        owners, held = spans(log.offsets[rows.clip(0)], log.offsets[rows + 1])
        users = np.append(owners, np.repeat(np.arange(len(pasts)), [len(past.events) for past in pasts]))

        def column(own: np.ndarray | None, values: Sequence[object] | np.ndarray, dtype: type) -> np.ndarray:
            before = np.full(len(held), np.nan if dtype is np.float32 else 0) if own is None else own[held]
            return np.append(before.astype(dtype), np.array(values, dtype=dtype))

        kinds = [self.type_of(event) for event in new]
        types = list(dict.fromkeys([*log.event_types, *filter(None, kinds)]))
        items = log.catalog.ids.find(event.item_id for event in new)
        # A return may quote the order that it undoes, but is a basket of its own.
        orders = [
            event.order_id and (event.order_id, kind and kind.stage == "return")
            for event, kind in zip(new, kinds, strict=True)
        ]
        placed = sessionize(
            users,
            column(log.times, [event.timestamp for event in new], np.int64) if pasts[0].timed else None,
            column(log.baskets, _numbered(orders), np.int64),
            column(log.visits, _numbered(event.session_id for event in new), np.int64),
            log.options.visit_gap,
        )
        # The model keeps no session ids, so only a pause can end a visit where its events meet new ones.
        opens = run_starts(placed.visits)
        seams = np.flatnonzero(run_starts(placed.rows < len(held)) & ~run_starts(users[placed.rows]))
        pauses = 0 if placed.times is None else placed.times[seams] - placed.times[seams - 1]
        opens[seams] = pauses > log.options.visit_gap * 60 * SECOND
        return EventLog(
            users=Ids([str(number) for number in range(len(pasts))]),
            catalog=log.catalog,
            event_types=types,
            offsets=offsets_of(np.bincount(users, minlength=len(pasts))),
            items=column(log.items, np.where(items < 0, len(log.catalog), items), np.int32)[placed.rows],
            kinds=column(log.kinds, [types.index(kind) for kind in kinds if kind], np.int16)[placed.rows],
            visits=np.cumsum(opens, dtype=np.int32) - 1,
            baskets=placed.baskets,
            times=placed.times,
            ratings=column(log.ratings, [event.rating for event in new], np.float32)[placed.rows],
            served=None if log.served is None else column(log.served, [False] * len(new), bool)[placed.rows],
            options=log.options,
        )

    def _usable(self, events: Iterable[Event]) -> list[Event]:
        return [event for event in events if event.item_id not in self._ignored_items and self.type_of(event)]

    def _not_held(self, row: int, events: list[Event]) -> list[Event]:
        """A retrained model holds an event if it has that item in that second. An order has its first row's time."""
        log = self.log
        if row == UNKNOWN or log.times is None or not events:
            return events
        own = np.arange(*log.offsets[row : row + 2])
        own = own[log.times[own] > (events[0].timestamp or 0) - SECOND]
        own = own if log.served is None else own[~log.served[own]]
        held = Counter(zip(log.items[own].tolist(), (log.times[own] // SECOND).tolist(), strict=True))
        new, orders = [], dict[str, int]()
        for event, item in zip(events, log.catalog.ids.find(e.item_id for e in events).tolist(), strict=True):
            second = (event.timestamp or 0) // SECOND
            opened = orders.setdefault(event.order_id, second) if event.order_id else second
            if match := next((key for key in ((item, second), (item, opened)) if held[key]), None):
                held[match] -= 1
            else:
                new.append(event)
        return new


def _find_type(
    log: EventLog, ignored: set[str], name: str | None, rating: float | None, ordered: bool, returned: bool
) -> EventType | None:
    written = UNTYPED if name is None else name.strip().lower()
    names, numbers = Names([written], np.zeros(1, dtype=np.int32)), {"quantity": np.array([-1 if returned else 1])}
    if rating is not None or word_of(written) in RATING_WORDS:
        numbers["rating"] = np.array([rating], dtype=float)
    complete_names(names, numbers, np.array([ordered]), log.options.liked, top_rating_like(log, log.options))
    completed = names.names[names.codes[0]]
    return None if {word_of(written), word_of(completed)} & ignored else type_like(completed, log.options.values, log)


def _numbered(groups: Iterable[object]) -> list[int]:
    numbers: dict[object, int] = {}
    return [-1 if group is None else numbers.setdefault(group, NEW_GROUPS + len(numbers)) for group in groups]

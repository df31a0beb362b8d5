"""What is known of some visitors, as one `EventLog`: the model's own events, the store's newer ones, a request's.

The result equals what `read_like` makes of the same events. It is built from arrays, as a table would take longer to
read than the model takes to answer.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from sparrec.data import EventLog, EventType, Ids, Queries
from sparrec.data.append import Arrays, append_arrays
from sparrec.data.carts import with_carts
from sparrec.data.clock import SECOND
from sparrec.data.ids import UNKNOWN
from sparrec.data.ragged import offsets_of, spans
from sparrec.inference.context import Context, in_contexts, read_context
from sparrec.io.assemble import event_arrays
from sparrec.io.event_names import RATING_WORDS, UNTYPED, type_like, word_of
from sparrec.io.event_types import Names, complete_names
from sparrec.io.rows import top_rating_like
from sparrec.server.user_attributes import UserAttributes, Values
from sparrec.store import Event, now


class UserHistory(NamedTuple):
    row: int  # the user's in the model's log, or UNKNOWN
    events: list[Event]  # those that the model does not hold
    timed: bool
    profile: int = UNKNOWN  # the user's row in the model's table of users
    attributes: Values | None = None  # those that stand in for that row's
    context: Context | None = None
    cart: tuple[int, ...] = ()  # rows of the catalogue, in rising order


class Histories:
    def __init__(self, log: EventLog) -> None:
        self.log, self.attributes = log, UserAttributes(log.user_table)
        self._ignored_events = {word_of(name) for name in log.options.ignore_events}
        self._ignored_items, self._ignored_users = set(log.options.ignore_items), set(log.options.ignore_users)
        self._type_of = lru_cache(1024)(partial(_find_type, log, self._ignored_events))

    def understands(self, name: str | None) -> bool:
        return self.type_of(Event("", "", name)) is not None or word_of(name or "") in self._ignored_events

    def type_of(self, event: Event) -> EventType | None:
        """None for an event that the model ignores, or whose name it does not know."""
        return self._type_of(event.event, self._rating(event), event.order_id is not None, (event.quantity or 0) < 0)

    def past(self, user: str | None, stored: Sequence[Event] = (), given: Sequence[Event] = ()) -> UserHistory:
        """`user` is None where the model's own events are not to be used."""
        row = UNKNOWN if user is None else int(self.log.users.find([user])[0])
        if not stored and not given:
            return UserHistory(row, [], self.log.times is not None)
        sent = {event.event_id for event in stored} - {None}
        given = self._usable(event for event in given if event.event_id not in sent)
        stored = self._not_held(row, self._usable(stored))
        if row == UNKNOWN and not stored:  # as the library reads a history: gaps take their neighbour's time
            time = next((event.timestamp for event in given if event.timestamp is not None), None)
            for at, event in enumerate(given):
                time = time if event.timestamp is None else event.timestamp
                given[at] = event._replace(timestamp=time)
            return UserHistory(row, given, time is not None)
        given = [event._replace(timestamp=now()) if event.timestamp is None else event for event in given]
        return UserHistory(row, stored + given, self.log.times is not None)

    def queries(self, pasts: Sequence[UserHistory]) -> Queries:
        """For pasts that are all timed, or all not."""
        if any(past.events or past.attributes for past in pasts):
            queries = replace(Queries.whole(log := self.joined(pasts)), profiles=log.profiles)
        else:
            rows = np.array([past.row for past in pasts])
            profiles = None if self.log.user_table is None else np.array([past.profile for past in pasts])
            ends = self.log.offsets[rows + 1]  # an unknown user's history is empty
            queries = Queries(self.log, rows.clip(0), ends, profiles=profiles)
        if any(past.context for past in pasts):
            queries = in_contexts(queries, [past.context or read_context(self.log, {}) for past in pasts])
        if not any(past.cart for past in pasts):
            return queries
        rows = np.arange(len(pasts)).repeat([len(past.cart) for past in pasts])
        return with_carts(queries, rows, np.array([item for past in pasts for item in past.cart]), self.log)

    def joined(self, pasts: Sequence[UserHistory]) -> EventLog:
        log, new = self.log, [event for past in pasts for event in past.events]
        users = np.arange(len(pasts)).repeat([len(past.events) for past in pasts])
        arrays, types = self._arrays(new, users, pasts[0].timed)
        rows = np.array([past.row for past in pasts])
        owners, held = spans(log.offsets[np.maximum(rows, 0)], log.offsets[rows + 1])
        if len(held):
            users = np.concatenate([owners, users])
            own = {name: array[held] for name in arrays if (array := getattr(log, name)) is not None}
            arrays = append_arrays(own, arrays, users, log.options.visit_gap)[0]
        ids, profiles = Ids([str(number) for number in range(len(pasts))]), np.array([past.profile for past in pasts])
        return EventLog(
            users=ids,
            user_table=self.attributes.table_of(ids, profiles, [past.attributes or {} for past in pasts]),
            catalog=log.catalog,
            event_types=types,
            offsets=offsets_of(np.bincount(users, minlength=len(pasts))),
            options=log.options,
            **arrays,
        )

    def _arrays(self, new: list[Event], users: np.ndarray, timed: bool) -> tuple[Arrays, list[EventType]]:
        """These events as a log holds them, and the model's event types followed by any that they add."""
        log = self.log
        kinds = [self.type_of(event) for event in new]
        types = list(dict.fromkeys([*log.event_types, *filter(None, kinds)]))
        items = log.catalog.ids.find(event.item_id for event in new)
        items[items < 0] = len(log.catalog)
        rows = np.array([types.index(kind) for kind in kinds if kind], np.int16)
        times = np.array([event.timestamp for event in new], np.int64) if timed else None
        numbers = {
            "order_id": _numbered(event.order_id for event in new),
            "session_id": _numbered(event.session_id for event in new),
            "rating": np.array([self._rating(event) for event in new], np.float32),
        }
        if log.served is not None:
            numbers["served"] = np.zeros(len(new), bool)
        return event_arrays(users, items, types, rows, times, numbers, log.options.visit_gap), types

    def _rating(self, event: Event) -> float | None:
        return None if event.rating in (self.log.options.unrated or ()) else event.rating

    def _usable(self, events: Iterable[Event]) -> list[Event]:
        wanted = (e for e in events if e.item_id not in self._ignored_items and e.user_id not in self._ignored_users)
        return [event for event in wanted if self.type_of(event)]

    def _not_held(self, row: int, events: list[Event]) -> list[Event]:
        """A retrained model holds an event if it has that item in that second. An order has its first row's time."""
        log = self.log
        if row == UNKNOWN or log.times is None or not events:
            return events
        first, end, since = log.offsets[row], log.offsets[row + 1], (events[0].timestamp or 0) - SECOND
        if first == end or log.times[end - 1] <= since:  # as is usual, all came after the model's last one
            return events
        own = first + np.flatnonzero(log.times[first:end] > since)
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


def _numbered(groups: Iterable[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([-1 if group is None else numbers.setdefault(group, len(numbers)) for group in groups], np.int64)

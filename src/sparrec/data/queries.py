"""What a model is asked: the histories to continue."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparrec.data.context import MISSING, renumbered
from sparrec.data.ids import Ids
from sparrec.data.log import EventLog
from sparrec.data.ragged import offsets_of, run_starts, spans

NO_ITEM = -1
NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True, eq=False)
class Queries:
    """Query i is the history of `users[i]` up to, and without, position `ends[i]` of the log."""

    log: EventLog
    users: np.ndarray
    ends: np.ndarray
    # What a request says beside the history, where it does.
    times: np.ndarray | None = None  # int64, NO_TIME where it names none
    context: np.ndarray | None = None  # queries × the model's context columns: a value's number, or -1
    profiles: np.ndarray | None = None  # rows of `log.user_table`, or -1
    in_cart: np.ndarray | None = None  # how many of each history's last events are the request's cart

    @classmethod
    def whole(cls, log: EventLog, users: np.ndarray | None = None) -> Self:
        users = np.arange(len(log.users)) if users is None else users
        return cls(log, users, log.offsets[users + 1])

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        parts = self.times, self.context, self.profiles, self.in_cart
        request = (None if part is None else part[rows] for part in parts)
        return type(self)(self.log, self.users[rows], self.ends[rows], *request)

    @property
    def starts(self) -> np.ndarray:
        return self.log.offsets[self.users]

    def events(self, latest: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The query and the log position of every event in these histories, or of the `latest` in each."""
        starts = self.starts if latest is None else np.maximum(self.starts, self.ends - latest)
        return spans(starts, self.ends)

    def carts(self) -> tuple[np.ndarray, np.ndarray]:
        """Like `events`, for those in the carts."""
        return spans(self.ends - (0 if self.in_cart is None else self.in_cart), self.ends)

    def before_carts(self) -> Self:
        return self if self.in_cart is None else replace(self, ends=self.ends - self.in_cart, in_cart=None)

    def longest(self) -> Self:
        """Each user's longest history among these. All the others are starts of it."""
        users, rows = np.unique(self.users, return_inverse=True)
        ends = np.zeros(len(users), dtype=np.int64)
        np.maximum.at(ends, rows, self.ends)
        return type(self)(self.log, users, ends)

    def last_meetings(self) -> tuple[np.ndarray, np.ndarray]:
        """Like `events`, for just the last event on each item, in no order. A user's history is read once."""
        longest = self.longest()
        owners, events = longest.events()
        pairs = owners << 32 | self.log.items[events]
        order = np.argsort(pairs, kind="stable")
        owners, events, again = owners[order], events[order], ~np.roll(run_starts(pairs[order]), -1)
        # An event is the last on its item in the queries that end after it and up to the next one.
        until, users = np.where(again, np.roll(events, -1), longest.ends[owners]), longest.users[owners]
        ends = self.ends + self.users  # or an empty history would end where that of the user before it does
        asked = np.argsort(ends)
        found, places = spans(*(ends[asked].searchsorted(bound + users, "right") for bound in (events, until)))
        return asked[places], events[found]

    def liked(self, length: int) -> np.ndarray:
        """Queries × length: each history's latest items with a value, newest last, after NO_ITEM where it has fewer."""
        items, counts = self.log.trail
        places = counts[self.ends][:, None] + np.arange(-length, 0)
        present = places >= counts[self.starts][:, None]
        states = np.full(places.shape, NO_ITEM, dtype=np.int64)
        states[present] = items[places[present]]
        return states


def with_request(queries: Queries, like: EventLog) -> Queries:
    """Held-out queries as requests to the model of `like`: with their users' attributes, and the next event's context.

    The event's time is not given, as the pause before it would tell what it is.
    """
    log = queries.log
    if queries.profiles is None and log.profiles is not None:
        queries = replace(queries, profiles=log.profiles[queries.users])
    if queries.context is None and log.context is not None:
        context = np.full((len(queries), len(log.context_columns)), MISSING, dtype=np.int32)
        asked = queries.ends < log.offsets[queries.users + 1]
        context[asked] = log.context[queries.ends[asked]]
        queries = replace(queries, context=renumbered(context, log.context_columns, like.context_columns))
    return queries


def synthetic_queries(log: EventLog, items: np.ndarray, lengths: np.ndarray, kind: int) -> Queries:
    """For people who are in no log. Each has one visit: so many of these items, as events of one `kind`."""
    return Queries.whole(
        EventLog(
            users=Ids([str(row) for row in range(len(lengths))]),
            catalog=log.catalog,
            event_types=log.event_types,
            offsets=offsets_of(lengths),
            items=items.astype(np.int32),
            kinds=np.full(len(items), kind, dtype=np.int16),
            visits=np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
            baskets=np.arange(len(items), dtype=np.int32),
        )
    )

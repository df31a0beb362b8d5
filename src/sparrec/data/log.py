"""An event log as flat arrays."""

import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sparrec.data.catalog import Catalog, Numbers
from sparrec.data.clock import SECOND as SECOND, present, short_life
from sparrec.data.context import ContextColumn, renumbered
from sparrec.data.event_types import EventType
from sparrec.data.ids import Ids
from sparrec.data.memmap import selected
from sparrec.data.ragged import marks_before, offsets_of, row_blocks, run_starts
from sparrec.data.reading import ReadOptions, ReadReport

REPEATS_MATTER_FROM = 0.02  # as a share of events
LARGEST_SALES = 0.01  # this share count as the next largest, so that no wholesale order rules a training step


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EventLog:
    """Events by user, oldest first. User u's events are at `offsets[u]:offsets[u + 1]` in each array."""

    users: Ids
    catalog: Catalog
    event_types: list[EventType]
    offsets: np.ndarray  # int64

    items: np.ndarray  # int32 rows of the catalogue; past its end for items that it does not have
    kinds: np.ndarray  # int16 rows of `event_types`
    visits: np.ndarray  # int32, one number for each visit, rising along the log
    baskets: np.ndarray  # int32, likewise for each order; any other event is a basket of one
    times: np.ndarray | None = None  # int64
    ratings: np.ndarray | None = None  # float32, NaN where missing, as are the next three
    quantities: np.ndarray | None = None
    prices: np.ndarray | None = None
    propensities: np.ndarray | None = None
    lists: np.ndarray | None = None  # int32, one number for each shown list, -1 where missing
    positions: np.ndarray | None = None  # int32, -1 where missing
    served: np.ndarray | None = None  # bool, for the rows of lists that the server recorded, which are never "seen"
    own_values: np.ndarray | None = None  # float32, where `kinds` has stand-ins for types that a model never met
    context: np.ndarray | None = None  # int32, events × `context_columns`: a value's number, or -1

    context_columns: tuple[ContextColumn, ...] = ()
    user_table: Catalog | None = None  # users' attributes, in rows of its own: it may name users who have no events
    erased: frozenset[str] = frozenset()  # fingerprints of the users whom its store has erased
    options: ReadOptions = field(default_factory=ReadOptions)
    report: ReadReport = field(default_factory=ReadReport)

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"EventLog({len(self):,} events, {len(self.users):,} users, {len(self.catalog):,} items)"

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that hold an entry for each event, without those that this log lacks."""
        arrays = {column.name: getattr(self, column.name) for column in fields(self) if column.name != "offsets"}
        return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def owners(self) -> np.ndarray:
        """The user of each event."""
        return np.repeat(np.arange(len(self.users), dtype=np.int32), self.lengths)

    @cached_property
    def profiles(self) -> np.ndarray | None:
        """Each user's row of `user_table`, or -1."""
        return None if self.user_table is None else self.user_table.ids.find(self.users.keys)

    @cached_property
    def now(self) -> int:
        """The time of the newest event that is not dated far beyond the rest. 0 without times."""
        return 0 if self.times is None or not len(self) else present(self.times)

    @cached_property
    def short_life(self) -> float | None:
        """Where items come and go as news does, their median age at an event."""
        return None if self.times is None else short_life(self.times, self.items)

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([kind.value for kind in self.event_types], dtype=np.float32)[self.kinds]

    @property
    def valued(self) -> np.ndarray:
        """`values > 0`, in a quarter of the memory."""
        return np.array([kind.value > 0 for kind in self.event_types], dtype=bool)[self.kinds]

    @cached_property
    def revenues(self) -> np.ndarray | None:
        """Price times quantity for each purchase, and NaN for other events. None if no purchase has a price.

        The items' `price` column stands in where an event has no price of its own.
        """
        columns = [column for name, column in self.catalog.attributes.items() if name.lower() == "price"]
        if self.prices is None and not columns:
            return None
        prices = np.full(len(self), np.nan) if self.prices is None else self.prices.astype(np.float64)
        for column in columns:
            if isinstance(column, Numbers):
                listed = np.append(column.values, np.nan).take(self.items, mode="clip")
                prices = np.where(np.isnan(prices), listed, prices)
        amounts = prices if self.quantities is None else prices * np.nan_to_num(self.quantities, nan=1)
        bought = np.array([kind.stage == "purchase" for kind in self.event_types], dtype=bool)[self.kinds]
        amounts = np.where(bought & (amounts >= 0), amounts, np.nan)
        return amounts if (amounts > 0).any() else None

    @cached_property
    def priced_values(self) -> np.ndarray:
        """`values`, with each priced purchase's in proportion to its revenue. An average one keeps its value."""
        if self.revenues is None:
            return self.values
        amounts = np.minimum(self.revenues, np.quantile(self.revenues[self.revenues > 0], 1 - LARGEST_SALES))
        return (self.values * np.nan_to_num(amounts / np.nanmean(amounts), nan=1)).astype(np.float32)

    @cached_property
    def in_state(self) -> np.ndarray:
        return np.array([kind.in_state for kind in self.event_types], dtype=bool)[self.kinds]

    @cached_property
    def trail(self) -> tuple[np.ndarray, np.ndarray]:
        """The items of the events that have a value, and how many of them lie before each position.

        An item that is clicked and then bought counts once.
        """
        liked = self.values > 0
        events = np.flatnonzero(liked)
        liked[events] = run_starts(self.items[events]) | run_starts(self.owners[events])
        return self.items[liked], offsets_of(liked)

    @cached_property
    def has_skips(self) -> bool:
        """Whether it records what was shown in vain."""
        return bool(np.array([kind.stage == "skip" for kind in self.event_types], dtype=bool)[self.kinds].any())

    @cached_property
    def earlier(self) -> np.ndarray:
        """For each event, the position of the same user's last event on that item, or -1."""
        later, before = _repeats(self.owners, self.items)
        earlier = np.full(len(self), -1, dtype=np.int64)
        earlier[later] = before
        return earlier

    @cached_property
    def repeat_share(self) -> float:
        """The share of events on an item that the user had met in an earlier basket, skips and returns aside."""
        repeats, lengths = 0, self.lengths
        for first, end in row_blocks(self.offsets):
            block = slice(self.offsets[first], self.offsets[end])
            kept = self.in_state[block]
            owners, baskets = np.repeat(np.arange(first, end), lengths[first:end])[kept], self.baskets[block][kept]
            later, before = _repeats(owners, self.items[block][kept])
            repeats += int(np.count_nonzero(baskets[later] != baskets[before]))
        return repeats / max(1, int(np.count_nonzero(self.in_state)))

    def numbered_like(self, other: "EventLog") -> Self:
        """With the other log's catalogue and event types. What that lacks is numbered after its own.

        It takes the other's context columns too and, unless it has its own, the table of users.
        """
        if self.catalog is other.catalog:
            return self
        rows = other.catalog.ids.find(self.catalog.ids.keys)
        rows = np.where(rows >= 0, rows, len(other.catalog) + np.arange(len(rows))).astype(np.int32)
        types = list(other.event_types)
        kinds = []
        for kind in self.event_types:
            same = [row for row, known in enumerate(types) if known.name == kind.name]
            alike = [row for row, known in enumerate(types) if (known.stage, known.value) == (kind.stage, kind.value)]
            kinds.append([*same, *alike, len(types)][0])
            types += [kind] * (kinds[-1] == len(types))
        return replace(
            self.with_context_columns(other.context_columns),
            catalog=other.catalog,
            event_types=types,
            items=rows[self.items],
            kinds=np.array(kinds, dtype=np.int16)[self.kinds],
            user_table=self.user_table or other.user_table,
        )

    def with_context_columns(self, columns: tuple[ContextColumn, ...]) -> Self:
        """With its context numbered by these. A value that they lack is missing."""
        return replace(self, context=renumbered(self.context, self.context_columns, columns), context_columns=columns)

    def with_catalog(self, catalog: Catalog) -> Self:
        """With a catalogue that starts with the same items. What was worked out from the events is kept."""
        log = copy.copy(self)
        vars(log)["catalog"] = catalog
        return log

    def of_own_items(self) -> Self:
        """With a catalogue of just the items that have events. All of them count as listed."""
        rows, items = np.unique(self.items, return_inverse=True)
        catalog = replace(self.catalog[rows], listed=np.ones(len(rows), dtype=bool))
        return replace(self, catalog=catalog, items=items.astype(np.int32))

    def in_order(self, rows: np.ndarray) -> Self:
        """With the catalogue's rows in this order."""
        return replace(self, catalog=self.catalog[rows], items=np.argsort(rows).astype(np.int32)[self.items])

    def with_lines_at(self, order: np.ndarray) -> Self:
        """With the events in this order, which moves them only within their baskets. Times keep rising."""
        moved: dict[str, Any] = {name: array[order] for name, array in self.arrays.items() if name != "times"}
        return replace(self, **moved)

    def of_users(self, keep: np.ndarray) -> Self:
        """With only the users marked in `keep`, numbered anew."""
        log = self.select(keep[self.owners])
        users = replace(self.users, keys=[self.users.keys[user] for user in np.flatnonzero(keep)])
        return replace(log, users=users, offsets=offsets_of(log.lengths[keep]))

    def unserved(self) -> Self:
        """Without the lists that the server recorded, or the users who have nothing else."""
        if self.served is None:
            return self
        log = replace(self.select(~self.served), served=None, lists=None, positions=None, propensities=None)
        return log.of_users(log.lengths > 0)

    def select(self, keep: np.ndarray) -> Self:
        """The events marked in `keep`. Users and items keep their numbers, even if nothing is left of them."""
        if keep.all():
            return self
        kept: dict[str, Any] = {name: selected(array, keep) for name, array in self.arrays.items()}
        return replace(self, offsets=marks_before(keep)[self.offsets].astype(np.int64), **kept)


def _repeats(owners: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each event on an item that its user has met, and that user's last event on it before."""
    pairs = owners.astype(np.int64) << 32 | items
    order = np.argsort(pairs, kind="stable")
    again = pairs[order[1:]] == pairs[order[:-1]]
    return order[1:][again], order[:-1][again]

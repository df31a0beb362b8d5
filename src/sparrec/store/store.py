"""The store's one class."""

import json
import math
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, Row, delete, exc, func, select

from sparrec.data.reading import fingerprint
from sparrec.errors import InputError
from sparrec.spelling import option
from sparrec.store import ab_tests, counting, histories, migrations, retention, schema
from sparrec.store.connection import (
    PATIENCE,
    TIMEOUT,
    StoreUnavailable,
    check_sqlite_file,
    insert_into,
    parse_url,
    public_name,
    reason,
    require_file,
    store_engine,
    use_write_ahead_log,
)
from sparrec.store.records import (
    Erasure,
    Event,
    Item,
    ServedList,
    Shares,
    checked_text,
    event_row,
    now,
    storable,
    stored_event,
)

T = TypeVar("T")
_WRITERS_TURN = f"pg_advisory_xact_lock({int.from_bytes(b'sparrec')})"
_LISTS = int.from_bytes(b"sparlist")  # writers of lists share this lock, and an erasure has it alone
_ALL_WRITERS = f"{_WRITERS_TURN}, pg_advisory_xact_lock({_LISTS})"
_CLOCK_SLACK = 1_000_000  # microseconds, between servers
_PROBE_BYTES = 2**18
_SCAN_SECONDS, _MIGRATION_SECONDS = 30, 3600
_IDS_AT_ONCE = 10_000
_LAST_REVISION = select(func.max(schema.items.c.revision))


class Store:
    """Events, served lists, A/B shares, items and users, at a URL such as `sqlite:///events.db` or `postgresql://...`.

    Threads may share one, and processes may share its database. A write is whole or not at all, and is on disk when
    it returns. Any call raises `StoreUnavailable` while the database is away, and works again once it is back.
    Opening makes or upgrades the tables; with `create=False`, a database that holds no store is an `InputError`.
    """

    def __init__(self, url: str, *, create: bool = True) -> None:
        self._url = parse_url(url)
        self.name = public_name(self._url)  # fit for a log
        self._engine = store_engine(self._url)
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        self._turn = threading.Lock()  # SQLite's own writers wait by sleeping, which is slow and unfair
        try:
            self._migrate(create)
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    def ping(self) -> None:
        """Returns if the database answers."""
        self._rows(select(schema.events.c.id).limit(1))

    def try_writing(self) -> None:
        """Returns if the database takes a write the size of a batch. It leaves nothing behind."""
        row = dict.fromkeys(["list_id", "model", "propensities"], "") | {"timestamp": 0, "items": " " * _PROBE_BYTES}
        with self._writing() as connection:
            connection.execute(schema.lists.insert(), row)
            connection.execute(delete(schema.lists).where(schema.lists.c.list_id == ""))

    def add_events(
        self, events: Iterable[Event | Mapping[str, Any]], *, unknown_items: Collection[str] | None = None
    ) -> int:
        """Stores a batch, and tells how many were new: an `event_id` counts once. One bad event refuses them all.

        A server names the `unknown_items` among them, for its figures.
        """
        received = now()
        rows = [event_row(number, event, received) for number, event in enumerate(events)]
        for row in rows if unknown_items is not None else ():
            row["unknown_item"] = row["item_id"] in (unknown_items or ())
        if not rows:
            return 0
        with self._writing() as connection:
            last = connection.scalar(select(func.max(schema.events.c.id))) or 0
            connection.execute(insert_into(self._engine, schema.events).on_conflict_do_nothing(), rows)
            return connection.execute(select(func.count()).where(schema.events.c.id > last)).scalar_one()

    def recent_events(self, users: Iterable[object], limit: int = 200) -> dict[str, list[Event]]:
        """Each user's last `limit` events, oldest first. Every user is a key, as text."""
        found: dict[str, list[Event]] = {str(user): [] for user in users}
        keys = list(filter(storable, found))
        query = histories.IN_SQLITE if self._is_sqlite else histories.IN_POSTGRES
        with self._connected() as connection:
            for start in range(0, len(keys), _IDS_AT_ONCE):
                some = keys[start : start + _IDS_AT_ONCE]
                named = json.dumps(some, ensure_ascii=False) if self._is_sqlite else some
                for row in reversed(connection.execute(query, {"users": named, "limit": max(0, limit)}).all()):
                    found[row[0]].append(stored_event(row))
        return found

    def events_after(self, cursor: int = 0, limit: int = 10_000) -> list[Event]:
        """In the order of storing. Asking again from the last one's `cursor` misses no writer's events."""
        query = select(*histories.COLUMNS).where(schema.events.c.id > cursor).order_by(schema.events.c.id).limit(limit)
        return list(map(stored_event, self._rows(query)))

    def add_lists(self, lists: Iterable[ServedList]) -> None:
        """A `list_id` counts once. A user whose id is not `storable` can have no events, and is recorded as nobody.

        A list from before its user's erasure is dropped, as it may have waited on another server meanwhile.
        """
        rows: list[dict[str, Any]] = [
            served._asdict()
            | {
                "list_id": checked_text("list_id", served.list_id),
                "user_id": None if served.user_id is None or not storable(str(served.user_id)) else str(served.user_id),
                "model": checked_text("model", served.model),
                "placement": served.placement and checked_text("placement", served.placement),
                "items": json.dumps(list(map(str, served.items))),
                "propensities": json.dumps([float(p) for _, p in zip(served.items, served.propensities, strict=True)]),
            }
            for served in lists
        ]
        if not rows:
            return
        with self._writing(f"pg_advisory_xact_lock_shared({_LISTS})") as connection:
            if erased := _erased_since(connection, min(row["timestamp"] for row in rows)):
                rows = [row for row in rows if row["timestamp"] > erased.get(fingerprint(row["user_id"] or ""), -1)]
            if rows:
                connection.execute(insert_into(self._engine, schema.lists).on_conflict_do_nothing(), rows)

    def lists(self) -> Iterator[ServedList]:
        """All recorded lists, in the order of storing."""
        query = select(*(schema.lists.c[name] for name in ServedList._fields)).order_by(schema.lists.c.id)
        for rows in self.scan(query):
            yield from (ServedList._make((*row[:4], json.loads(row[4]), json.loads(row[5]), *row[6:])) for row in rows)

    def set_shares(self, shares: Mapping[str, float]) -> None:
        """Notes how traffic is split between models from now on. The same split, in any order, is the same test."""
        total = sum(shares.values())
        if not 0 < total < float("inf") or min(shares.values()) < 0:
            raise InputError("Shares must be numbers from 0 upwards, and one must be above 0.")
        split = {checked_text("model", model): share / total for model, share in shares.items()}
        with self._writing() as connection:
            text = connection.scalar(select(schema.shares.c.shares).order_by(schema.shares.c.id.desc()).limit(1))
            last = json.loads(text or "{}")
            if last.keys() != split.keys() or not all(math.isclose(last[model], split[model]) for model in split):
                connection.execute(schema.shares.insert(), {"since": now(), "shares": json.dumps(split)})

    def shares(self) -> list[Shares]:
        """Every split that was set, oldest first."""
        query = select(schema.shares.c.since, schema.shares.c.shares).order_by(schema.shares.c.id)
        return [Shares(since, json.loads(text)) for since, text in self._rows(query)]

    def add_items(self, items: Iterable[Mapping[str, Any]]) -> None:
        """Each has an `item_id`, and attributes that JSON can hold. They replace that item's earlier ones."""
        added = _attributes_by_id("item", items)
        self._change_items({item: {"attributes": text, "changes": None} for item, text in added.items()})

    def set_available(self, available: Mapping[Any, bool]) -> None:
        """Switches items on or off, by id. They need not have been added."""
        self.update_items((), available=available)

    def update_items(
        self,
        items: Iterable[Mapping[str, Any]],
        *,
        added: Collection[object] = (),
        available: Mapping[Any, bool] | None = None,
    ) -> None:
        """Each has an `item_id` and new values of some columns, while its other columns keep theirs.

        For the ids in `added`, the values count as attributes too. `available` is as for `set_available`.
        """
        updates: dict[str, dict[str, Any]] = defaultdict(dict)
        for number, row in enumerate(items):
            update = updates[checked_text(f"items[{number}].item_id", row.get("item_id"))]
            for column in ("changes", "attributes") if row["item_id"] in added else ("changes",):
                update.setdefault(column, {}).update((name, cell) for name, cell in row.items() if name != "item_id")
        for item, on in (available or {}).items():
            updates[checked_text("item_id", item)]["available"] = bool(on)
        self._change_items(updates)

    def items_after(self, cursor: int = 0) -> list[Item]:
        """The items that were added, changed or switched since, as they are now. By default, all."""
        query = select(schema.items).where(schema.items.c.revision > cursor).order_by(schema.items.c.revision)
        return [
            Item(item, attributes and json.loads(attributes), on, at, changes and json.loads(changes))
            for item, attributes, on, at, changes in self._rows(query)
        ]

    def items_cursor(self) -> int:
        """That of the item which changed last, or 0."""
        return self._rows(_LAST_REVISION)[0][0] or 0

    def add_users(self, users: Iterable[Mapping[str, Any]]) -> int:
        """Like `add_items`, with a `user_id` each. Tells how many different users they were."""
        rows = [{"user_id": user, "attributes": text} for user, text in _attributes_by_id("user", users).items()]
        if rows:
            insert = insert_into(self._engine, schema.users)
            changed = {"attributes": insert.excluded.attributes}
            with self._writing() as connection:
                connection.execute(insert.on_conflict_do_update(index_elements=["user_id"], set_=changed), rows)
        return len(rows)

    def user_attributes(self, users: Iterable[object] | None = None) -> dict[str, dict[str, Any]]:
        """By id: those of these users who have any, or by default of all."""
        query = select(schema.users)
        if users is None:
            parts: Iterable[Sequence[Row]] = self.scan(query.order_by(schema.users.c.user_id))
        else:
            keys = list(filter(storable, map(str, users)))
            some = (keys[start : start + _IDS_AT_ONCE] for start in range(0, len(keys), _IDS_AT_ONCE))
            parts = (self._rows(query.where(schema.users.c.user_id.in_(own))) for own in some)
        return {user: json.loads(text) for rows in parts for user, text in rows}

    def erase(self, user: object) -> dict[str, int]:
        """Deletes a user's attributes, events and lists, and counts the last two.

        A fingerprint stays, for models that hold a history or attributes.
        """
        key, erased = checked_text("user_id", user), {}
        with self._writing(_ALL_WRITERS) as connection:
            for name, table in (("events", schema.events), ("lists", schema.lists)):
                erased[name] = connection.execute(delete(table).where(table.c.user_id == key)).rowcount
            connection.execute(delete(schema.users).where(schema.users.c.user_id == key))
            ab_tests.erase(connection, key)
            connection.execute(schema.erasures.insert(), {"fingerprint": fingerprint(key), "timestamp": now()})
        if self._is_sqlite:
            with self._connected() as connection:  # the write-ahead log still holds the rows
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return erased

    def erasures_after(self, cursor: int = 0) -> list[Erasure]:
        """Who was erased since, by `fingerprint(user)`. By default, all."""
        columns = schema.erasures.c
        query = select(columns.fingerprint, columns.timestamp, columns.id).where(columns.id > cursor)
        return list(map(Erasure._make, self._rows(query.order_by(columns.id))))

    def count_more(self, stage_of: counting.StageOf, rows: int = 5000, until: int | None = None) -> bool:
        """Adds so many lists, and events that came until then, to the daily figures. Tells whether more are ready."""
        if not self.read(counting.uncounted):
            return False
        with self._writing(_ALL_WRITERS) as connection:  # so no list with a lower number can still come
            return counting.count_more(connection, stage_of, rows, until or now())

    def expire_more(self, lists_before: int | None, events_before: int | None, rows: int = 5000) -> bool:
        """Deletes so many counted lists and events from before these times, and tells whether more may be due."""
        with self._writing(_ALL_WRITERS) as connection:
            return retention.expire_more(connection, lists_before, events_before, rows)

    def read(self, query: Callable[..., T], *arguments: Any) -> T:
        """Calls a function of `figures`, `ab_tests` or `counting` with a connection."""
        with self._connected() as connection:
            return query(connection, *arguments)

    def scan(self, query: Any, size: int = 50_000) -> Iterator[Sequence[Row]]:
        """The rows of a long query on the tables of `schema`, some at a time. Only each part has a time limit."""
        with self._connected(_SCAN_SECONDS) as connection:
            if not self._is_sqlite:
                connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
            yield from connection.execution_options(yield_per=size).execute(query).partitions()

    def _migrate(self, create: bool) -> None:
        if not create:
            require_file(self._url)
        if self._is_sqlite:
            check_sqlite_file(self._url)
        with self._connected() as connection:
            version = migrations.version_of(connection)
            if version is None and not create:
                raise InputError(
                    f"{self.name} holds no sparrec store. "
                    f"To read events from its own tables, add {option('query', 'SQL')}."
                )
            if not migrations.is_behind(version, self.name):
                return
            if self._is_sqlite:
                use_write_ahead_log(connection.connection)
        with self._writing(patient=True) as connection:
            if migrations.is_behind(migrations.version_of(connection), self.name):  # or another process was first
                migrations.upgrade(connection)

    def _change_items(self, updates: Mapping[str, Mapping[str, Any]]) -> None:
        """By id, new values for the table's columns. A dict is merged into the JSON that is there."""
        if not updates:
            return
        insert, keys, rows = insert_into(self._engine, schema.items), list(updates), []
        blank: dict[str, Any] = {"attributes": None, "changes": None, "available": True}
        changed = {name: insert.excluded[name] for name in (*blank, "revision")}
        with self._writing() as connection:
            held: dict[str, dict[str, Any]] = {}
            for start in range(0, len(keys), _IDS_AT_ONCE):
                query = select(schema.items).where(schema.items.c.item_id.in_(keys[start : start + _IDS_AT_ONCE]))
                held |= {row.item_id: row._asdict() for row in connection.execute(query)}
            for revision, item in enumerate(keys, 1 + (connection.scalar(_LAST_REVISION) or 0)):
                row: dict[str, Any] = held.get(item, blank) | {"item_id": item, "revision": revision}
                for name, value in updates[item].items():
                    row[name] = json.dumps(json.loads(row[name] or "{}") | value) if isinstance(value, dict) else value
                rows.append(row)
            connection.execute(insert.on_conflict_do_update(index_elements=["item_id"], set_=changed), rows)

    def _rows(self, query: Any) -> Sequence[Row]:
        with self._connected() as connection:
            return connection.execute(query).all()

    @contextmanager
    def _writing(self, locks: str = _WRITERS_TURN, *, patient: bool = False) -> Iterator[Connection]:
        """One transaction. Writers take turns, so rows become visible in the order of their numbers."""
        if self._is_sqlite and not self._turn.acquire(timeout=2 * TIMEOUT):
            raise StoreUnavailable(f"The store {self.name} is busy with other writes.")
        try:
            with self._connected(_MIGRATION_SECONDS if patient else PATIENCE) as connection:
                if self._is_sqlite:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * (600 if patient else TIMEOUT)}")
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    limits = "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '600s'; " * patient
                    connection.exec_driver_sql(f"{limits}SELECT {locks}")
                yield connection
                connection.commit()
        finally:
            if self._is_sqlite:
                self._turn.release()

    @contextmanager
    def _connected(self, patience: float = PATIENCE) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                if not self._is_sqlite:
                    connection.connection.driver_connection.patience = patience  # type: ignore[union-attr]
                yield connection
        except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error) as error:
            raise StoreUnavailable(f"The store {self.name} is not available: {reason(error, self._url)}") from None


def _attributes_by_id(noun: str, rows: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """As JSON, of items or of users."""
    key, found = f"{noun}_id", {}
    for number, row in enumerate(rows):
        attributes = {name: value for name, value in row.items() if name != key}
        found[checked_text(f"{noun}s[{number}].{key}", row.get(key))] = json.dumps(attributes)
    return found


def _erased_since(connection: Connection, time: int) -> dict[str, int]:
    """For each fingerprint, the time up to which its lists are erased. It reads back from the table's end."""
    columns = schema.erasures.c
    older = select(columns.id).where(columns.timestamp < time - 2 * _CLOCK_SLACK).order_by(columns.id.desc()).limit(1)
    query = select(columns.fingerprint, columns.timestamp).where(columns.id > func.coalesce(older.scalar_subquery(), 0))
    return {erased: at + _CLOCK_SLACK for erased, at in connection.execute(query.order_by(columns.id))}

"""Adds new lists and events to the daily figures and to the A/B test's sums.

The database does the work, so a server's interpreter stays free for lists. A mark tells up to which row each table has
been counted. It moves in the same transaction as the sums, so any server may count, and no row counts twice.
"""

import json
from collections.abc import Callable
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    FromClause,
    Select,
    Table,
    Text,
    case,
    cast,
    exists,
    func,
    literal,
    select,
    true,
)

from sparrec.data.clock import DAY, SECOND
from sparrec.store import schema
from sparrec.store.connection import insert_into
from sparrec.store.records import ABTest, now
from sparrec.store.schema import events, lists

ATTRIBUTION_DAYS = 7
CLOCK_SLACK = 300 * SECOND  # between a shop's clock and the server's
LIST_PATIENCE = 10 * SECOND  # for which an event waits for the list that it quotes, which another server may still hold
LATENCIES = (0.5, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 2000, 5000, 60_000)
UNTIMED = 0  # the latency of a list that an earlier release recorded

StageOf = Callable[[str], str]  # of an event's name: "click", "cart", "purchase" or another


def count_more(connection: Connection, stage_of: StageOf, rows: int, until: int) -> bool:
    """Counts up to so many lists and events, and tells whether more are ready. The lists up to `until` are all here."""
    if connection.dialect.name == "postgresql":  # or it may read all lists to join them with a few events
        connection.exec_driver_sql(
            "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off"
        )
    tests = tests_of(connection)
    first, last, more = _next_rows(connection, lists, rows)
    if last > first:
        _count_lists(connection, lists.c.id.between(first + 1, last), tests)
        set_mark(connection, lists.name, last)
    if more:  # a user's events count for a test only once their first list has
        return True
    first, last, more = _next_rows(connection, events, rows)
    if early := connection.scalar(_first_too_early(first, last, until)):
        last, more = early - 1, False
    if last > first:
        _count_events(connection, events.c.id.between(first + 1, last), tests, stage_of)
        set_mark(connection, events.name, last)
    return more


def uncounted(connection: Connection) -> int:
    """At most so many rows wait, as their numbers may have gaps."""
    lasts = {table.name: connection.scalar(select(func.max(table.c.id))) or 0 for table in (lists, events)}
    return sum(max(0, last - mark(connection, name)) for name, last in lasts.items())


def tests_of(connection: Connection) -> list[ABTest]:
    """Every split of the traffic, oldest first."""
    rows = connection.execute(select(schema.shares.c.since, schema.shares.c.shares).order_by(schema.shares.c.id)).all()
    ends = [*(since for since, _ in rows[1:]), None]
    return [ABTest(at + 1, since, ends[at], json.loads(text)) for at, (since, text) in enumerate(rows)]


def mark(connection: Connection, name: str) -> int:
    return connection.scalar(select(schema.marks.c.value).where(schema.marks.c.name == name)) or 0


def set_mark(connection: Connection, name: str, value: int) -> None:
    insert = insert_into(connection, schema.marks).values(name=name, value=value)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))


def _next_rows(connection: Connection, table: Table, rows: int) -> tuple[int, int, bool]:
    """The last row that is counted, the last of the next ones, and whether there may be others after it."""
    counted = mark(connection, table.name)
    some = select(table.c.id).where(table.c.id > counted).order_by(table.c.id).limit(rows).subquery()
    last, found = connection.execute(select(func.max(some.c.id), func.count())).one()
    return counted, last or counted, found == rows


def _first_too_early(first: int, last: int, until: int) -> Select[Any]:
    """An event may reach the store ahead of the list that it quotes, or of its user's first one."""
    quotes_in_vain = events.c.list_id.is_not(None) & ~exists().where(lists.c.list_id == events.c.list_id)
    return select(func.min(events.c.id + 0)).where(  # the sum keeps PostgreSQL to this range of rows
        events.c.id.between(first + 1, last),
        events.c.received.between(now() - LIST_PATIENCE, now() + LIST_PATIENCE),
        (events.c.received > until) | quotes_in_vain,
    )


def _count_lists(connection: Connection, new: ColumnElement[bool], tests: list[ABTest]) -> None:
    took, day = lists.c.milliseconds, lists.c.timestamp // DAY
    latency = case((took.is_(None), UNTIMED), *((took <= most, most) for most in LATENCIES), else_=LATENCIES[-1])
    rows = select(
        day.label("day"),
        func.coalesce(lists.c.placement, "").label("placement"),
        lists.c.model,
        latency.label("latency"),
        literal(1).label("lists"),
        _one_if(lists.c.fallback).label("fallbacks"),
    )
    _add(connection, schema.daily_lists, rows.where(new))

    shown, item = _items_of_lists(connection)
    rows = select(lists.c.model, item.label("item_id"), day.label("day")).select_from(lists.join(shown, true()))
    model, item, day = rows.where(new).subquery().c
    insert = insert_into(connection, schema.shown_items).from_select(
        ["model", "item_id", "day"], select(model, item, func.max(day)).group_by(model, item)
    )
    later, keys = insert.excluded.day, ["model", "item_id"]
    connection.execute(
        insert.on_conflict_do_update(index_elements=keys, set_={"day": later}, where=later > schema.shown_items.c.day)
    )

    for test in _tests_during(connection, tests, lists.c.timestamp, new):
        exposed = select(literal(test.number), lists.c.user_id, lists.c.model, lists.c.timestamp, *[literal(0)] * 4)
        exposed = exposed.where(
            new,
            lists.c.in_test,
            lists.c.user_id + "" != "",  # IS NOT NULL would tempt the planner to walk the index of users
            lists.c.model.in_(test.shares),
            _during(test, lists.c.timestamp),
        )
        insert = insert_into(connection, schema.test_users).from_select(
            schema.test_users.c.keys(), exposed.order_by(lists.c.timestamp)
        )
        connection.execute(insert.on_conflict_do_nothing())


def _items_of_lists(connection: Connection) -> tuple[FromClause, ColumnElement[Any]]:
    if connection.dialect.name == "sqlite":
        shown = func.json_each(lists.c["items"]).table_valued("value")
        return shown, shown.c.value
    # An id from a model's file may hold NUL, or be too long for an index.
    shown = func.json_array_elements(cast(lists.c["items"], JSON)).table_valued("value")
    return shown, func.md5(cast(shown.c.value, Text))


def _count_events(connection: Connection, new: ColumnElement[bool], tests: list[ABTest], stage_of: StageOf) -> None:
    if names := connection.scalars(select(events.c.event).where(new, events.c.event.is_not(None)).distinct()).all():
        insert = insert_into(connection, schema.event_stages)
        insert = insert.on_conflict_do_update(index_elements=["event"], set_={"stage": insert.excluded.stage})
        connection.execute(insert, [{"event": name, "stage": stage_of(name)} for name in names])
    staged, stage = _with_stages(events)
    bought, price = stage == "purchase", events.c.price
    outcomes = (
        _one_if(stage == "click").label("clicks"),
        _one_if(bought).label("purchases"),
        case((bought & (price > 0), price * func.coalesce(events.c.quantity, 1)), else_=0).label("revenue"),
        _one_if(bought & price.is_(None)).label("unpriced"),
    )
    source = func.coalesce(events.c.list_id, case((bought, _last_clicked_list())))
    rows = select(
        (events.c.timestamp // DAY).label("day"),
        func.coalesce(lists.c.placement, "").label("placement"),
        func.coalesce(lists.c.model, "").label("model"),
        *outcomes,
        literal(1).label("events"),
        _one_if(events.c.unknown_item.is_not(None)).label("checked"),
        _one_if(events.c.unknown_item).label("unknown"),
    )
    _add(
        connection, schema.daily_events, rows.select_from(staged.outerjoin(lists, lists.c.list_id == source)).where(new)
    )

    users = schema.test_users
    for test in _tests_during(connection, tests, events.c.received, new):
        # As an outer join, it makes every planner start from the few events, and not from all users.
        own = (users.c.test == test.number) & (users.c.user_id == events.c.user_id)
        done = select(literal(test.number).label("test"), events.c.user_id, users.c.model, users.c.since, *outcomes)
        since = func.coalesce(users.c.since, 2**62)
        done = done.select_from(staged.outerjoin(users, own)).where(
            new,
            stage.in_(["click", "purchase"]),
            _during(test, events.c.received),
            events.c.received >= since,
            (events.c.timestamp >= since - CLOCK_SLACK) | events.c.list_id.is_not(None),  # not old history, sent late
        )
        _add(connection, users, done, kept=("model", "since"))


def _with_stages(table: FromClause) -> tuple[FromClause, ColumnElement[Any]]:
    """The events joined with the stages of their names, and each one's stage."""
    named = schema.event_stages.alias()
    stage = case(
        (table.c.quantity < 0, "return"),
        (table.c.event.is_not(None), named.c.stage),
        (table.c.rating.is_not(None), "rating"),
        (table.c.order_id.is_not(None), "purchase"),
        else_="click",
    )
    return table.outerjoin(named, named.c.event == table.c.event), stage


def _last_clicked_list() -> ColumnElement[Any]:
    """The last list from which an event's user clicked or carted its item, in the days before it."""
    earlier = events.alias()
    staged, stage = _with_stages(earlier)
    clicks = select(earlier.c.list_id).select_from(staged).correlate(events)
    clicks = clicks.where(
        earlier.c.user_id == events.c.user_id,
        earlier.c.item_id == events.c.item_id,
        earlier.c.list_id.is_not(None),
        earlier.c.timestamp.between(events.c.timestamp - ATTRIBUTION_DAYS * DAY, events.c.timestamp),
        stage.in_(["click", "cart"]),
    )
    return clicks.order_by(earlier.c.timestamp.desc(), earlier.c.id.desc()).limit(1).scalar_subquery()


def _add(connection: Connection, table: Table, rows: Select[*tuple[Any, ...]], kept: tuple[str, ...] = ()) -> None:
    """Sums the rows by the table's key, and adds them to its own. The `kept` columns follow from the key."""
    keys, found = table.primary_key.columns.keys(), rows.subquery().c
    groups, summed = [*keys, *kept], [column.name for column in table.c if column.name not in (*keys, *kept)]
    sums = select(*found[tuple(groups)], *(func.sum(found[name]) for name in summed)).group_by(*found[tuple(groups)])
    insert = insert_into(connection, table).from_select([*groups, *summed], sums)
    added = {name: table.c[name] + insert.excluded[name] for name in summed}
    connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=added))


def _tests_during(
    connection: Connection, tests: list[ABTest], time: ColumnElement[int], new: ColumnElement[bool]
) -> list[ABTest]:
    if not (tests := [test for test in tests if test.compares]):
        return []
    first, last = connection.execute(select(func.min(time), func.max(time)).where(new)).one()
    return [test for test in tests if test.since <= last and (test.until is None or first < test.until)]


def _during(test: ABTest, time: ColumnElement[int]) -> ColumnElement[bool]:
    return time >= test.since if test.until is None else time.between(test.since, test.until - 1)


def _one_if(holds: ColumnElement[Any]) -> ColumnElement[int]:
    return case((holds, 1), else_=0)

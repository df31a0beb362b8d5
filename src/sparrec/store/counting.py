"""Adds new lists and events to the daily figures and to the A/B test's sums.

The database does the work, so a server's interpreter stays free for lists. A mark tells up to which row each table has
been counted. It moves in the same transaction as the sums, so any server may count, and no row counts twice.
"""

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
from sparrec.store import ab_tests, schema
from sparrec.store.connection import insert_into
from sparrec.store.records import now
from sparrec.store.schema import events, lists
from sparrec.store.sums import add_up, one_if, outcomes, with_stages

ATTRIBUTION_DAYS = 7
LIST_PATIENCE = 10 * SECOND  # for which an event waits for the list that it quotes, which another server may still hold
LATENCIES = (0.5, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 2000, 5000, 60_000)
UNTIMED = 0  # the latency of a list that an earlier release recorded
# Each join here looks up a few rows by their key. With stale statistics, PostgreSQL would read all lists or users.
_WHOLE_TABLE_PLANS = ("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "enable_material", "jit")

StageOf = Callable[[str], str]  # of an event's name: "click", "cart", "purchase" or another


def count_more(connection: Connection, stage_of: StageOf, rows: int, until: int) -> bool:
    """Counts up to so many lists and events, and tells whether more are ready. The lists up to `until` are all here."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("; ".join(f"SET LOCAL {plan} = off" for plan in _WHOLE_TABLE_PLANS))
    first, last, more = _next_rows(connection, lists, rows)
    if last > first:
        _count_lists(connection, new := lists.c.id.between(first + 1, last))
        ab_tests.add_users(connection, new)
        set_mark(connection, lists.name, last)
    if more:  # a user's events count for a test only once their first list has
        return True
    first, last, more = _next_rows(connection, events, rows)
    if early := connection.scalar(_first_too_early(first, last, until)):
        last, more = early - 1, False
    if last > first:
        _count_events(connection, new := events.c.id.between(first + 1, last), stage_of)
        ab_tests.add_outcomes(connection, new)
        set_mark(connection, events.name, last)
    return more


def uncounted(connection: Connection) -> int:
    """At most so many rows wait, as their numbers may have gaps."""
    lasts = {table.name: connection.scalar(select(func.max(table.c.id))) or 0 for table in (lists, events)}
    return sum(max(0, last - mark(connection, name)) for name, last in lasts.items())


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


def _count_lists(connection: Connection, new: ColumnElement[bool]) -> None:
    took, day = lists.c.milliseconds, lists.c.timestamp // DAY
    latency = case((took.is_(None), UNTIMED), *((took <= most, most) for most in LATENCIES), else_=LATENCIES[-1])
    rows = select(
        day.label("day"),
        func.coalesce(lists.c.placement, "").label("placement"),
        lists.c.model,
        latency.label("latency"),
        literal(1).label("lists"),
        one_if(lists.c.fallback).label("fallbacks"),
    )
    add_up(connection, schema.daily_lists, rows.where(new))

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


def _items_of_lists(connection: Connection) -> tuple[FromClause, ColumnElement[Any]]:
    if connection.dialect.name == "sqlite":
        shown = func.json_each(lists.c["items"]).table_valued("value")
        return shown, shown.c.value
    # An id from a model's file may hold NUL, or be too long for an index.
    shown = func.json_array_elements(cast(lists.c["items"], JSON)).table_valued("value")
    return shown, func.md5(cast(shown.c.value, Text))


def _count_events(connection: Connection, new: ColumnElement[bool], stage_of: StageOf) -> None:
    if names := connection.scalars(select(events.c.event).where(new, events.c.event.is_not(None)).distinct()).all():
        insert = insert_into(connection, schema.event_stages)
        insert = insert.on_conflict_do_update(index_elements=["event"], set_={"stage": insert.excluded.stage})
        connection.execute(insert, [{"event": name, "stage": stage_of(name)} for name in names])
    staged, stage = with_stages(events)
    source = func.coalesce(events.c.list_id, case((stage == "purchase", _last_clicked_list())))
    rows = select(
        (events.c.timestamp // DAY).label("day"),
        func.coalesce(lists.c.placement, "").label("placement"),
        func.coalesce(lists.c.model, "").label("model"),
        *outcomes(stage),
        literal(1).label("events"),
        one_if(events.c.unknown_item.is_not(None)).label("checked"),
        one_if(events.c.unknown_item).label("unknown"),
    )
    add_up(
        connection, schema.daily_events, rows.select_from(staged.outerjoin(lists, lists.c.list_id == source)).where(new)
    )


def _last_clicked_list() -> ColumnElement[Any]:
    """The last recorded list from which an event's user clicked or carted its item, in the days before it."""
    earlier, known, time = events.alias(), lists.alias(), events.c.timestamp
    slack = case((time % DAY == 0, DAY), else_=ab_tests.CLOCK_SLACK)  # midnight stands for a date without a time
    staged, stage = with_stages(earlier)
    clicks = select(earlier.c.list_id).select_from(staged).correlate(events)
    clicks = clicks.where(
        earlier.c.user_id == events.c.user_id,
        earlier.c.item_id == events.c.item_id,
        earlier.c.list_id.is_not(None),
        earlier.c.timestamp.between(time - ATTRIBUTION_DAYS * DAY, time + slack),
        exists().where(known.c.list_id == earlier.c.list_id).correlate(earlier),
        stage.in_(["click", "cart"]),
    )
    return clicks.order_by(earlier.c.timestamp.desc(), earlier.c.id.desc()).limit(1).scalar_subquery()

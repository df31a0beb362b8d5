"""Reads what `counting` has summed. No query here touches a table that grows with every event."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Double, Table, cast, func, select, text

from sparrec.store import schema
from sparrec.store.records import ABTest

MEASURES = ("clicks", "purchases", "revenue")


class Sums(NamedTuple):
    """Of one measure, over the users of one model."""

    users: int = 0
    total: float = 0.0
    squares: float = 0.0
    active: int = 0  # users with any


class Outcomes(NamedTuple):
    sums: dict[tuple[str, str], Sums]  # by model and measure
    unpriced: int  # purchases


class Figures(NamedTuple):
    """Days count from 1970. The placement or the model is "" where there is none."""

    lists: list[dict[str, Any]]  # by day, placement and model, as are the events
    events: list[dict[str, Any]]
    latency_by_day: list[dict[str, Any]]
    latency_by_placement: list[dict[str, Any]]  # and model
    shown: dict[str | None, int]  # how many different items each model showed, and under None all of them


def figures_of(connection: Connection, first: int, last: int) -> Figures:
    def summed(table: Table, *keys: str) -> list[dict[str, Any]]:
        values = (column for column in table.c if not column.primary_key)
        sums = (cast(func.sum(column), column.type).label(column.name) for column in values)
        query = select(*table.c[keys], *sums).where(table.c.day.between(first, last)).group_by(*table.c[keys])
        return [row._asdict() for row in connection.execute(query)]

    items = schema.shown_items.c
    by_model = select(items.model, func.count()).where(items.day >= first).group_by(items.model)
    shown: dict[str | None, int] = {row[0]: row[1] for row in connection.execute(by_model)}
    in_all = select(func.count(items.item_id.distinct())).where(items.day >= first)
    shown[None] = connection.execute(in_all).scalar_one() if len(shown) > 1 else sum(shown.values())
    return Figures(
        summed(schema.daily_lists, "day", "placement", "model"),
        summed(schema.daily_events, "day", "placement", "model"),
        summed(schema.daily_lists, "day", "latency"),
        summed(schema.daily_lists, "placement", "model", "latency"),
        shown,
    )


def outcomes_of(connection: Connection, test: ABTest) -> Outcomes:
    users, sums, unpriced = schema.test_users.c, dict[tuple[str, str], Sums](), 0
    parts: list[Any] = [func.count(), cast(func.sum(users.unpriced), BigInteger)]
    for measure in MEASURES:
        own = cast(users[measure], Double)
        parts += [func.sum(own), func.sum(own * own), func.count().filter(own > 0)]
    for model in test.shares:  # GROUP BY would have SQLite sort all users first
        row: Sequence[Any] = connection.execute(
            select(*parts).where(users.test == test.number, users.model == model)
        ).one()
        count, own_unpriced, *figures = (cell or 0 for cell in row)
        sums |= {(model, name): Sums(count, *figures[3 * at : 3 * at + 3]) for at, name in enumerate(MEASURES)}
        unpriced += own_unpriced
    return Outcomes(sums, unpriced)


def bytes_in_use(connection: Connection) -> int:
    if connection.dialect.name == "sqlite":
        pages = "pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
        return int(connection.scalar(text(f"SELECT (page_count - freelist_count) * page_size FROM {pages}")))
    sizes = (func.pg_total_relation_size(func.to_regclass(name)) for name in schema.metadata.tables)
    return sum(connection.execute(select(*sizes)).one())


def last_received(connection: Connection) -> int | None:
    return connection.scalar(select(schema.events.c.received).order_by(schema.events.c.id.desc()).limit(1))

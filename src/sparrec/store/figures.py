"""Reads what `counting` has summed. No query here walks a table that grows with every event."""

from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection, Table, cast, func, select, text

from sparrec.store import schema


class Figures(NamedTuple):
    """Days count from 1970. The placement or the model is "" where there is none."""

    lists: pl.DataFrame  # by day, placement and model, as are the events
    events: pl.DataFrame
    latency_by_day: pl.DataFrame
    latency_by_placement: pl.DataFrame  # and model
    shown: dict[str | None, int]  # how many different items each model showed, and under None all of them


def figures_of(connection: Connection, first: int, last: int) -> Figures:
    def summed(table: Table, *keys: str) -> pl.DataFrame:
        values = [column for column in table.c if not column.primary_key]
        query = select(*table.c[keys], *(cast(func.sum(column), column.type) for column in values))
        rows = connection.execute(query.where(table.c.day.between(first, last)).group_by(*table.c[keys])).all()
        types = {column.name: column.type.python_type for column in (*table.c[keys], *values)}
        return pl.DataFrame(list(zip(*rows, strict=True)) or None, types, orient="col")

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


def bytes_in_use(connection: Connection) -> int:
    if connection.dialect.name == "sqlite":
        pages = "pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
        return int(connection.scalar(text(f"SELECT (page_count - freelist_count) * page_size FROM {pages}")))
    sizes = (func.pg_total_relation_size(func.to_regclass(name)) for name in schema.metadata.tables)
    return sum(connection.execute(select(*sizes)).one())


def last_received(connection: Connection) -> int | None:
    return connection.scalar(select(schema.events.c.received).order_by(schema.events.c.id.desc()).limit(1))

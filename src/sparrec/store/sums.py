"""The SQL that the daily figures and the A/B tests share."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, Table, case, func, select

from sparrec.store.connection import insert_into
from sparrec.store.schema import event_stages, events

TINY = 1e-30  # a price or a quantity below this is 0, as PostgreSQL refuses a product or a square that underflows


def with_stages(table: FromClause) -> tuple[FromClause, ColumnElement[Any]]:
    """The events joined with the stages of their names, and each one's stage."""
    named = event_stages.alias()
    stage = case(
        (table.c.quantity < 0, "return"),
        (table.c.event.is_not(None), named.c.stage),
        (table.c.rating.is_not(None), "rating"),
        (table.c.order_id.is_not(None), "purchase"),
        else_="click",
    )
    return table.outerjoin(named, named.c.event == table.c.event), stage


def outcomes(stage: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    """What one event adds to each of `schema.OUTCOMES`."""
    bought, price, quantity = stage == "purchase", events.c.price, func.coalesce(events.c.quantity, 1)
    earns = bought & (price > TINY) & (quantity > TINY)
    return [
        one_if(stage == "click").label("clicks"),
        one_if(bought).label("purchases"),
        case((earns, price * quantity), else_=0).label("revenue"),
        one_if(bought & price.is_(None)).label("unpriced"),
    ]


def add_up(connection: Connection, table: Table, rows: Select[*tuple[Any, ...]], kept: tuple[str, ...] = ()) -> None:
    """Sums the rows by the table's key, and adds them to its own. The `kept` columns follow from the key."""
    groups, found = (*table.primary_key.columns.keys(), *kept), rows.subquery().c
    summed = [column.name for column in table.c if column.name not in groups]
    sums = select(*found[groups], *(func.sum(found[name]) for name in summed)).group_by(*found[groups])
    connection.execute(adding(insert_into(connection, table).from_select([*groups, *summed], sums), summed))


def adding(insert: Any, summed: list[str]) -> Any:
    """Makes an INSERT add these columns to those of a row with the same key."""
    added = {name: insert.table.c[name] + insert.excluded[name] for name in summed}
    return insert.on_conflict_do_update(index_elements=insert.table.primary_key.columns.keys(), set_=added)


def one_if(holds: ColumnElement[Any]) -> ColumnElement[int]:
    return case((holds, 1), else_=0)

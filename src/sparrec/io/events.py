"""From a file or a table of events to an `EventLog`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Catalog, EventLog, Ids, ReadOptions, ReadReport
from sparrec.data.ragged import offsets_of
from sparrec.errors import InputError
from sparrec.io.arrange import arrange, number_lists
from sparrec.io.attributes import take
from sparrec.io.columns import EVENT_ROLES, assign_roles, column_option, known_headers, matching, missing_column
from sparrec.io.from_store import StoreTable, read_store
from sparrec.io.items import build_catalog
from sparrec.io.keys import Coded, doubts_about, dtype_name, encode, group_column
from sparrec.io.kinds import resolve
from sparrec.io.new_items import with_added
from sparrec.io.options import check_options
from sparrec.io.rows import ANONYMOUS, Rows, parse_rows
from sparrec.io.table import Table
from sparrec.io.tables import Source, read_table
from sparrec.io.times import join_date_and_time
from sparrec.io.urls import is_url, require_databases

_FLOAT_FIELDS = {"rating": "ratings", "quantity": "quantities", "price": "prices", "propensity": "propensities"}


def read(
    events: Source,
    items: Source | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    values: Mapping[str, float | str] | None = None,
    liked: float = 4.0,
    visit_gap: float = 30.0,
    ignore_events: Iterable[str] = (),
    ignore_items: Iterable[object] = (),
    time_format: str | None = None,
    encoding: str | None = None,
    query: str | None = None,
    impressions: bool = False,
) -> EventLog:
    """Reads an event log. Its `report` says how it was understood; a mistake raises `InputError`.

    Args:
        events: A path, or a pandas, Polars or Arrow table, with a user and an item in each row. Or a store's URL.
        items: Likewise, with one row for each item and any columns that describe it.
        columns: The header for a role that is not recognised, such as `{"user_id": "Kunde"}`.
        values: The worth or the stage of an event name, such as `{"wish": 2, "1": "purchase"}`.
        liked: The lowest rating that counts as liked.
        visit_gap: The idle minutes that end a visit, where there is no session column.
        ignore_events: Event names to leave out.
        ignore_items: Item ids to leave out, such as postage.
        time_format: A strptime format, `seconds`, `milliseconds`, `microseconds`, `nanoseconds` or `excel`.
        encoding: That of text files, if it is not UTF-8.
        query: SQL that selects the events, where `events` is the SQLAlchemy URL of any database.
        impressions: Whether a store's recorded lists are read too, as `estimate`, `Simulator` and LIRD need them.
    """
    options = ReadOptions(
        **check_options(
            columns=columns,
            values=values,
            liked=liked,
            visit_gap=visit_gap,
            ignore_events=ignore_events,
            ignore_items=ignore_items,
            time_format=time_format,
            encoding=encoding,
        )
    )
    return _read(_events_table(events, options, query, impressions), items, options, options.columns, None)


def read_after(
    events: Source,
    items: Source | None,
    like: EventLog,
    query: str | None = None,
    impressions: bool = False,
    **overrides: Any,
) -> EventLog:
    """As `read`, with a catalogue of its own, but with the options and the top rating of `like`."""
    table, options, columns = _table_like(events, like, query, impressions, overrides)
    return _read(table, items, options, columns, like)


def _read(
    table: Table, items: Source | None, options: ReadOptions, columns: Mapping[str, str], like: EventLog | None
) -> EventLog:
    if not table.frame.width:
        raise InputError(f"{table.name} is empty.")
    roles = _roles(table, columns)
    _require_ids(table, roles)
    if not len(table):
        raise InputError(f"{table.name} has a header but no events.")
    users = group_column(table, roles["user_id"]) if "user_id" in roles else _one_user_per_list(table, roles)
    rows = parse_rows(table, roles, users, options, like)
    if not len(rows.table):
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in rows.left_out.items())
        raise InputError(f"{table.name} has no events left to use. Rows left out for {reasons}.")
    if "user_id" not in roles:
        unit = "list" if "list_id" in roles else "row"
        rows.notes.append(
            f"These impressions have no user column, so each {unit} is a user of its own; "
            "--column user_id=HEADER names one."
        )
    if rows.times is None:
        rows.notes.append(
            "There are no times, so each user's rows are taken to be oldest first; "
            "--column timestamp=HEADER names a column of times."
        )
    met = encode(rows.items)
    added = table.added_items if isinstance(table, StoreTable) else []
    if added and items is None and like is None:
        items = added
    catalog, about_items = build_catalog(rows, met, items, options)
    if added and items is None and like is not None:  # so that their columns are read as the model's were
        blank = np.full(len(catalog), -1)
        catalog = replace(catalog, attributes={name: take(a, blank) for name, a in like.catalog.attributes.items()})
    log = _assemble(rows, encode(rows.users), met.codes, with_added(catalog, added), options, None)
    rows.notes += about_items.notes + doubts_about(log.users, "users") + doubts_about(catalog.ids, "items")
    report = _report(table, rows, log)
    report = replace(report, columns=report.columns | about_items.columns, unused=report.unused + about_items.unused)
    return replace(log, report=report)


def read_like(events: Source, like: EventLog, query: str | None = None, **overrides: Any) -> EventLog:
    """Reads later events the way `like` was read, with its catalogue and event types. Takes `read`'s options.

    Items that the catalogue lacks are numbered from its end. Without a user column, all events are one user's.
    """
    table, options, columns = _table_like(events, like, query, False, overrides)
    roles = _roles(table, columns)
    if "item_id" not in roles and len(table):
        raise missing_column(table.name, table.frame.columns, ["item_id"])

    everyone = None
    if "user_id" in roles:
        users = group_column(table, roles["user_id"])
    elif _is_impressions(roles) and like.report.columns and "user_id" not in like.report.columns:
        users = _one_user_per_list(table, roles)
    else:
        users, everyone = pl.Series([ANONYMOUS] * len(table), dtype=pl.String), pl.Series([ANONYMOUS])
        table.notes.append(
            "There is no user column, so these are one user's events; --column user_id=HEADER names one."
        )
    rows = parse_rows(table, roles, users, options, like)
    if everyone is None:  # also those with no event left
        everyone = users.drop_nulls().unique(maintain_order=True)

    met = encode(rows.items)
    codes = like.catalog.ids.find(met.keys.to_list())
    codes[codes < 0] = len(like.catalog) + np.arange((codes < 0).sum())
    log = _assemble(rows, encode(rows.users, everyone), codes[met.codes], like.catalog, options, like)
    return replace(log, report=_report(table, rows, log))


def _table_like(
    events: Source, like: EventLog, query: str | None, impressions: bool, overrides: dict[str, Any]
) -> tuple[Table, ReadOptions, dict[str, str]]:
    """The table, the options of `like` with these changes, and the choices of columns that hold for the table."""
    changes = check_options(**overrides)
    given = changes.get("columns", {})
    inherited = like.report.columns | like.options.columns
    merged = {"columns": inherited | given, "values": like.options.values | changes.get("values", {})}
    options = replace(like.options, **{"time_format": None, **changes, **merged})
    table = _events_table(events, options, query, impressions)
    if isinstance(table, StoreTable):  # its columns are named after their roles
        return table, options, given
    fitting = {role: header for role, header in inherited.items() if _applies(role, header, table.frame.columns)}
    return table, options, fitting | given


def _applies(role: str, header: str, headers: list[str]) -> bool:
    """Whether an earlier choice of column holds here. A history with a column `event` always means it."""
    return bool(matching(header, headers)) if header else role != "event" or role not in headers


def _events_table(events: Source, options: ReadOptions, query: str | None, impressions: bool) -> Table:
    if is_url(events):
        require_databases()
        if query is None:
            return read_store(str(events), impressions, options.visit_gap)
        from sparrec.io.sql import read_query

        table = read_query(str(events), query)
    elif query is not None:
        raise InputError("--query reads from a database. Give its URL for the events, such as sqlite:///shop.db.")
    else:
        table = read_table(events, "events", known_headers(EVENT_ROLES, options.columns), options.encoding)
    return table if matching(options.columns.get("timestamp", ""), table.frame.columns) else join_date_and_time(table)


def _roles(table: Table, given: Mapping[str, str]) -> dict[str, str]:
    roles = assign_roles(table.name, table.frame.columns, EVENT_ROLES, given)
    if "event" in roles and "click" in roles:
        del roles["event" if given.get("click") and not given.get("event") else "click"]
    return roles


def _is_impressions(roles: dict[str, str]) -> bool:
    return "position" in roles or "propensity" in roles


def _require_ids(table: Table, roles: dict[str, str]) -> None:
    needed = ["item_id"] if _is_impressions(roles) else ["user_id", "item_id"]
    if missing := [role for role in needed if role not in roles]:
        error = missing_column(table.name, table.frame.columns, missing)
        stand_in = roles.get("session_id") or roles.get("order_id")
        if "user_id" in missing and stand_in:
            raise InputError(f"{error} If users are not known, {column_option('user_id', stand_in)} will do.")
        raise error


def _one_user_per_list(table: Table, roles: dict[str, str]) -> pl.Series:
    alone = f"{ANONYMOUS}-" + pl.int_range(1, len(table) + 1, eager=True).cast(pl.String)
    return group_column(table, roles["list_id"]).fill_null(alone) if "list_id" in roles else alone


def _assemble(
    rows: Rows, users: Coded, items: np.ndarray, catalog: Catalog, options: ReadOptions, like: EventLog | None
) -> EventLog:
    types, kinds = resolve(rows.table, rows.roles.get("event", ""), rows.names, options, like)
    # A return may quote the order that it undoes. It is a basket of its own, at its own time.
    returned = np.array([kind.stage == "return" for kind in types], dtype=bool)[kinds]
    orders = rows.groups("order_id")
    orders = np.where(orders < 0, -1, 2 * orders + returned)
    times = None if rows.times is None else rows.times.to_numpy()
    placed = arrange(users.codes, times, orders, rows.groups("session_id"), options.visit_gap)

    numbers = {role: column[placed.rows] for role, column in rows.numbers.items()}
    extras: dict[str, Any] = {
        name: numbers[role].astype(np.float32) for role, name in _FLOAT_FIELDS.items() if role in numbers
    }
    if "position" in numbers:
        extras["positions"] = np.nan_to_num(numbers["position"], nan=-1).astype(np.int32)
    if "list_id" in numbers:
        extras["lists"] = number_lists(users.codes[placed.rows], numbers["list_id"])
    if isinstance(rows.table, StoreTable):
        extras["erased"] = rows.table.erased
        if "propensity" in rows.table.frame.columns:
            extras["served"] = rows.table.frame["propensity"].is_not_null().to_numpy()[placed.rows]
    header = rows.roles.get("user_id")
    return EventLog(
        users=Ids(users.keys.to_list(), dtype_name(rows.table, header, users.keys) if header else "String"),
        catalog=catalog,
        event_types=types,
        offsets=offsets_of(np.bincount(users.codes, minlength=len(users.keys))),
        items=items[placed.rows].astype(np.int32),
        kinds=kinds[placed.rows],
        visits=placed.visits,
        baskets=placed.baskets,
        times=placed.times,
        options=options,
        **extras,
    )


def _report(table: Table, rows: Rows, log: EventLog) -> ReadReport:
    notes = list(rows.notes)
    if returns := sum(
        int((log.kinds == row).sum()) for row, kind in enumerate(log.event_types) if kind.stage == "return"
    ):
        counted = "1 row is a return" if returns == 1 else f"{returns:,} rows are returns"
        notes.append(f"{counted}, by name or by a negative quantity. A return never counts as a purchase.")
    return ReadReport(
        source=table.name,
        rows=len(table),
        columns=rows.roles,
        unused=[header for header in table.frame.columns if header not in rows.roles.values()],
        left_out=rows.left_out,
        notes=notes,
        time_format=rows.time_format,
        top_rating=rows.top_rating if "rating" in rows.roles else None,
    )

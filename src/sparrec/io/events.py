"""From a file or a table of events to an `EventLog`."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sparrec.arguments import checked
from sparrec.data import EventLog, ReadOptions
from sparrec.data.ragged import offsets_of
from sparrec.errors import InputError
from sparrec.io import out_of_core
from sparrec.io.assemble import (
    build_log,
    check_rows,
    checked_roles,
    is_impressions,
    log_of,
    report_of,
    roles_of,
    users_of,
    whole_arrays,
    with_time,
)
from sparrec.io.chunks import chunks, estimate_rows, whole_table
from sparrec.io.columns import EVENT_ROLES, known_headers, matching, missing_column
from sparrec.io.context import ContextReader
from sparrec.io.files import files_of
from sparrec.io.fork_safety import check_fork_safety
from sparrec.io.from_store import StoreTable, read_store
from sparrec.io.ids import Encoded, encode, group_column
from sparrec.io.items import count_titles
from sparrec.io.options import check_options
from sparrec.io.rows import ANONYMOUS, Rows, parse_rows
from sparrec.io.table import Table
from sparrec.io.tables import Source
from sparrec.io.urls import is_url, require_databases
from sparrec.io.users import with_user_table
from sparrec.spelling import option

ColumnsOf = Callable[[Table], Mapping[str, str]]  # the user's choices of columns that hold for a table


@checked
def read(
    events: Source,
    items: Source | None = None,
    *,
    users: Source | None = None,
    context: Iterable[str] = (),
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
        events: A file, a folder or a pattern such as `logs/*.parquet`, or a pandas, Polars or Arrow table, with a user
            and an item in each row. Or a store's URL.
        items: Likewise, with one row for each item and any columns that describe it.
        users: Likewise for users, who need not have events.
        context: Columns of the events that say where or how they happened, such as the store or the device.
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
            context=context,
        )
    )
    return _read(events, items, users, options, query, impressions, lambda table: options.columns, None)


def read_after(
    events: Source,
    items: Source | None,
    like: EventLog,
    query: str | None = None,
    impressions: bool = False,
    users: Source | None = None,
    **overrides: Any,
) -> EventLog:
    """As `read`, with a catalogue of its own, but with the options and the top rating of `like`."""
    options, columns_of = options_like(like, overrides)
    return _read(events, items, users, options, query, impressions, columns_of, like)


def _read(
    events: Source,
    items: Source | None,
    user_source: Source | None,
    options: ReadOptions,
    query: str | None,
    impressions: bool,
    columns_of: ColumnsOf,
    like: EventLog | None,
) -> EventLog:
    check_fork_safety()
    if isinstance(events, str | os.PathLike) and query is None and not is_url(events):
        files = files_of(events)
        if estimate_rows(files) >= out_of_core.LARGE_FROM:
            parts = chunks(os.fspath(events), files, known_headers(EVENT_ROLES, options.columns), options.encoding)
            log = out_of_core.read_large(parts, items, options, columns_of, like)
            return with_user_table(log, user_source, [], like)
    table = _events_table(events, options, query, impressions)
    roles = checked_roles(table, columns_of(table), len(table))
    rows = parse_rows(table, roles, users_of(table, roles), options, like)
    check_rows(rows, len(rows.table))
    _read_context(rows, options, like)
    users, event_items = encode(rows.users), encode(rows.items)
    titles = partial(count_titles, rows, event_items.codes)
    arrays = partial(whole_arrays, rows, users.codes, event_items.codes, options, None)
    log = build_log(rows, users.keys, _offsets(users), event_items.keys, titles, items, arrays, options, like)
    return with_user_table(log, user_source, table.users if isinstance(table, StoreTable) else [], like)


def _read_context(rows: Rows, options: ReadOptions, like: EventLog | None) -> None:
    reader = ContextReader(rows.table, rows.roles, options.context, like)
    rows.numbers |= reader.read(rows.table)
    rows.context_columns = reader.columns()


def _offsets(users: Encoded) -> np.ndarray:
    return offsets_of(np.bincount(users.codes, minlength=len(users.keys)))


def read_like(events: Source, like: EventLog, query: str | None = None, **overrides: Any) -> EventLog:
    """Reads later events the way `like` was read, with its catalogue and event types. Takes `read`'s options.

    Items that the catalogue lacks are numbered from its end. Without a user column, all events are one user's.
    """
    options, columns_of = options_like(like, overrides)
    table = _events_table(events, options, query, False)
    roles = roles_of(table, columns_of(table))
    if "item_id" not in roles and len(table):
        raise missing_column(table.name, table.frame.columns, ["item_id"])

    everyone = None
    if "user_id" in roles:
        users = group_column(table, roles["user_id"])
    elif is_impressions(roles) and like.report.columns and "user_id" not in like.report.columns:
        users = users_of(table, roles)
    else:
        users, everyone = pl.Series([ANONYMOUS] * len(table), dtype=pl.String), pl.Series([ANONYMOUS])
        table.notes.append(
            "There is no user column, so these are one user's events; "
            f"{option('columns', {'user_id': 'HEADER'})} names one."
        )
    rows = parse_rows(table, roles, users, options, like)
    _read_context(rows, options, like)
    if everyone is None:  # also those with no event left
        everyone = users.drop_nulls().unique(maintain_order=True)

    event_items = encode(rows.items)
    codes = like.catalog.ids.find(event_items.keys.to_list())
    codes[codes < 0] = len(like.catalog) + np.arange((codes < 0).sum())
    coded = encode(rows.users, everyone)
    arrays = whole_arrays(rows, coded.codes, codes[event_items.codes], options, like)
    log = log_of(rows, coded.keys, _offsets(coded), like.catalog, arrays, options)
    log = log.with_context_columns(like.context_columns) if like.context_columns else log
    return replace(log, user_table=like.user_table, report=report_of(rows, log))


def options_like(like: EventLog, overrides: dict[str, Any]) -> tuple[ReadOptions, ColumnsOf]:
    """Those of `like`, with these changes."""
    changes = check_options(**overrides)
    given = changes.get("columns", {})
    inherited = like.report.columns | like.options.columns
    merged: dict[str, Any] = {"columns": inherited | given, "values": like.options.values | changes.get("values", {})}
    merged["context"] = list(dict.fromkeys(like.options.context + changes.get("context", [])))
    options = replace(like.options, **{"time_format": None, **changes, **merged})

    def columns_of(table: Table) -> dict[str, str]:
        if isinstance(table, StoreTable):  # its columns are named after their roles
            return given
        return {role: name for role, name in inherited.items() if _applies(role, name, table.frame.columns)} | given

    return options, columns_of


def _applies(role: str, header: str, headers: list[str]) -> bool:
    """Whether an earlier choice of column holds here. A history with a column `event` always means it."""
    return bool(matching(header, headers)) if header else role != "event" or role not in headers


def _events_table(events: Source, options: ReadOptions, query: str | None, impressions: bool) -> Table:
    known = known_headers(EVENT_ROLES, options.columns)
    if is_url(events):
        require_databases()
        if query is None:
            return read_store(str(events), impressions, options.visit_gap, options.context)
        from sparrec.io.sql import read_query

        table = read_query(str(events), query)
    elif query is not None:
        raise InputError(
            f"{option('query')} reads from a database. Give its URL for the events, such as sqlite:///shop.db."
        )
    else:
        table = whole_table(events, "events", known, options.encoding)
    return with_time(table, options)

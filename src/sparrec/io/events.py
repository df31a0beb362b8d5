"""From a file or a table of events to an `EventLog`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sparrec.arguments import checked
from sparrec.data import EventLog, ReadOptions
from sparrec.data.ragged import offsets_of
from sparrec.errors import InputError, NoEvents
from sparrec.io import out_of_core
from sparrec.io.assemble import build_log, check_rows, log_of, report_of, whole_arrays
from sparrec.io.chunks import chunks, estimate_rows, whole_table
from sparrec.io.columns import EVENT_ROLES, known_headers
from sparrec.io.context import ContextReader
from sparrec.io.files import files_of
from sparrec.io.fork_safety import check_fork_safety
from sparrec.io.from_store import StoreTable, read_store
from sparrec.io.ids import Encoded, encode
from sparrec.io.items import count_titles
from sparrec.io.options import Reading
from sparrec.io.plan import Plan, is_impressions, plan_of, sample_rows
from sparrec.io.rows import ANONYMOUS, Rows, parse_rows, users_of
from sparrec.io.table import Table
from sparrec.io.tables import Source
from sparrec.io.urls import is_url, require_databases
from sparrec.io.users import with_user_table
from sparrec.spelling import option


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
    header: str | Iterable[str] = (),
    separator: str | None = None,
    ignore_users: Iterable[object] = (),
    guests: Iterable[object] | None = None,
    unrated: float | str | Iterable[float] | None = None,
) -> EventLog:
    """Reads an event log. Its `report` says how it was understood; a mistake raises `InputError`.

    Args:
        events: A file, a folder or a pattern such as `logs/*.parquet`, or a pandas, Polars or Arrow table, with a user
            and an item in each row. Or a store's URL.
        items: Likewise, with one row for each item and any columns that describe it.
        users: Likewise for users, who need not have events.
        context: Columns of the events that say where or how they happened, such as the store or the device.
        columns: The header for a role that is not recognised, such as `{"user_id": "Kunde"}`. A nested field is named
            by its path, as in `items.item_id`.
        values: The worth or the stage of an event name, such as `{"wish": 2, "1": "purchase"}`.
        liked: The lowest rating that counts as liked.
        visit_gap: The idle minutes that end a visit, where there is no session column.
        ignore_events: Event names to leave out.
        ignore_items: Item ids to leave out, such as postage.
        time_format: A strptime format, `seconds`, `milliseconds`, `microseconds`, `nanoseconds` or `excel`.
        encoding: That of text files, if it is not UTF-8.
        query: SQL that selects the events, where `events` is the SQLAlchemy URL of any database.
        impressions: Whether a store's recorded lists are read too, as `estimate`, `Simulator` and LIRD need them.
        header: The names of the columns, in order, for a file of events that has none.
        separator: What stands between two values, if it is not found: any text, `tab` or `space`.
        ignore_users: User ids to leave out, such as a till's or a robot's.
        guests: User ids that stand for anyone, so that each of their orders is a user of its own. By default, an id
            such as 0 with far more orders than any other. `"none"` says that there is no such id.
        unrated: Ratings that mean none. By default, 0 or -1 below a scale of stars or points. Also takes `"none"`.
    """
    reading = Reading.of(
        None,
        columns=columns,
        values=values,
        liked=liked,
        visit_gap=visit_gap,
        ignore_events=ignore_events,
        ignore_items=ignore_items,
        time_format=time_format,
        encoding=encoding,
        context=context,
        header=header,
        separator=separator,
        ignore_users=ignore_users,
        guests=guests,
        unrated=unrated,
    )
    return _read(events, items, users, reading, query, impressions)


def read_after(
    events: Source | StoreTable,
    items: Source | None,
    like: EventLog,
    query: str | None = None,
    impressions: bool = False,
    users: Source | None = None,
    **overrides: Any,
) -> EventLog:
    """As `read`, with a catalogue of its own, but with the options and the top rating of `like`."""
    return _read(events, items, users, Reading.of(like, **overrides), query, impressions)


def _read(
    events: Source | StoreTable,
    items: Source | None,
    user_source: Source | None,
    reading: Reading,
    query: str | None,
    impressions: bool,
) -> EventLog:
    check_fork_safety()
    like = reading.like
    if isinstance(events, str | os.PathLike) and query is None and not is_url(events):
        files = files_of(events)
        if estimate_rows(files) >= out_of_core.LARGE_FROM:
            known = known_headers(EVENT_ROLES, reading.options.columns)
            log = out_of_core.read_large(chunks(os.fspath(events), files, known, reading.dialect), items, reading)
            return with_user_table(log, user_source, [], like)
    table, plan = _planned(events, reading, query, impressions)
    rows = parse_rows(table, plan, users_of(table, plan), like)
    check_rows(rows, len(rows.table))
    _read_context(rows, plan.options, like)
    users, event_items = encode(rows.users), encode(rows.items)
    titles = partial(count_titles, rows, event_items.codes)
    arrays = partial(whole_arrays, rows, users.codes, event_items.codes, plan.options, None)
    log = build_log(rows, users.keys, _offsets(users), event_items.keys, titles, items, arrays, plan, like)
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
    table, plan = _planned(events, Reading.of(like, **overrides), query, False, needs_users=False)
    roles, options, everyone = plan.roles, plan.options, None
    if "user_id" in roles or (is_impressions(roles) and like.report.columns and "user_id" not in like.report.columns):
        users = users_of(table, plan)
    else:
        users, everyone = pl.Series([ANONYMOUS] * len(table), dtype=pl.String), pl.Series([ANONYMOUS])
        table.notes.append(
            "There is no user column, so these are one user's events; "
            f"{option('columns', {'user_id': 'HEADER'})} names one."
        )
    rows = parse_rows(table, plan, users, like)
    _read_context(rows, options, like)
    if everyone is None:  # also those with no event left
        everyone = users.filter(~users.is_in(options.ignore_users)).drop_nulls().unique(maintain_order=True)

    event_items = encode(rows.items)
    codes = like.catalog.ids.find(event_items.keys.to_list())
    codes[codes < 0] = len(like.catalog) + np.arange((codes < 0).sum())
    coded = encode(rows.users, everyone)
    arrays = whole_arrays(rows, coded.codes, codes[event_items.codes], options, like)
    log = log_of(rows, coded.keys, _offsets(coded), like.catalog, arrays, options)
    log = log.with_context_columns(like.context_columns) if like.context_columns else log
    return replace(log, user_table=like.user_table, report=report_of(rows, log, plan))


def _planned(
    events: Source | StoreTable, reading: Reading, query: str | None, impressions: bool, needs_users: bool = True
) -> tuple[Table, Plan]:
    """With one row for each event."""
    table = _events_table(events, reading, query, impressions)
    plan = plan_of(table.take(sample_rows(len(table))), reading, needs_users)
    return plan.shape.applied(table), plan


def _events_table(events: Source | StoreTable, reading: Reading, query: str | None, impressions: bool) -> Table:
    options = reading.options
    if isinstance(events, StoreTable):
        return _with_events(events)
    if is_url(events):
        require_databases()
        reading.dialect.refuse_for("the source of the events", "a database")
        if query is None:
            return _with_events(read_store(str(events), impressions, options.visit_gap, options.context))
        from sparrec.io.sql import read_query

        return read_query(str(events), query)
    if query is not None:
        raise InputError(
            f"{option('query')} reads from a database. Give its URL for the events, such as sqlite:///shop.db."
        )
    return whole_table(events, "events", known_headers(EVENT_ROLES, options.columns), reading.dialect)


def _with_events(store: StoreTable) -> StoreTable:
    if not len(store):
        raise NoEvents(f"{store.name} has no events yet. They come in through the server's /v1/events.", store.name)
    return store

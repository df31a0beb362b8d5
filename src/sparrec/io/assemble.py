"""The steps from a table to an `EventLog`, which are the same whether it is read whole or in chunks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Catalog, EventLog, EventType, Ids, ReadOptions, ReadReport
from sparrec.data.catalog import take
from sparrec.data.ragged import tally
from sparrec.errors import InputError, NoEvents
from sparrec.io.columns import listing, matching
from sparrec.io.event_types import resolve
from sparrec.io.from_store import StoreTable
from sparrec.io.ids import dtype_name, id_warnings
from sparrec.io.items import build_catalog
from sparrec.io.new_items import with_added
from sparrec.io.placeholders import large_share_notes, no_item_notes
from sparrec.io.plan import Plan
from sparrec.io.rows import Rows
from sparrec.io.sessionize import number_lists, sessionize
from sparrec.io.tables import Source
from sparrec.spelling import option

_FLOAT_FIELDS = {"rating": "ratings", "quantity": "quantities", "price": "prices", "propensity": "propensities"}

EventArrays = tuple[list[EventType], dict[str, np.ndarray]]


def check_rows(rows: Rows, left: int) -> None:
    name = rows.table.name
    if not left and not rows.left_out:
        raise NoEvents(f"{name} has a header but no events.", name)
    if not left:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in rows.left_out.items())
        message = f"{name} has no events left to use. Rows left out for {reasons}."
        on_purpose = all(reason.startswith("ignored") for reason in rows.left_out)
        raise NoEvents(message, name) if on_purpose else InputError(message)


def event_arrays(
    users: np.ndarray,
    items: np.ndarray,
    types: list[EventType],
    kinds: np.ndarray,
    times: np.ndarray | None,
    numbers: Mapping[str, np.ndarray],
    visit_gap: float,
) -> dict[str, np.ndarray]:
    """An `EventLog`'s arrays, from rows in the order of the file. `numbers` are by role."""
    none = np.full(len(users), -1, dtype=np.int32)
    # A return may quote the order that it undoes. It is a basket of its own, at its own time.
    returned = np.array([kind.stage == "return" for kind in types], dtype=bool)[kinds]
    orders = numbers.get("order_id", none)
    orders = np.where(orders < 0, -1, 2 * orders + returned)
    ordered = sessionize(users, times, orders, numbers.get("session_id", none), visit_gap, numbers.get("sequence"))

    rows = ordered.rows
    arrays = {"items": items[rows].astype(np.int32), "kinds": kinds[rows]}
    arrays |= {"visits": ordered.visits, "baskets": ordered.baskets}
    arrays |= {name: numbers[role][rows].astype(np.float32) for role, name in _FLOAT_FIELDS.items() if role in numbers}
    if ordered.times is not None:
        arrays["times"] = ordered.times
    if "position" in numbers:
        arrays["positions"] = np.nan_to_num(numbers["position"][rows], nan=-1).astype(np.int32)
    if "list_id" in numbers:
        arrays["lists"] = number_lists(users[rows], numbers["list_id"][rows])
    return arrays | {name: numbers[name][rows] for name in ("served", "context") if name in numbers}


def whole_arrays(
    rows: Rows, users: np.ndarray, items: np.ndarray, options: ReadOptions, like: EventLog | None
) -> EventArrays:
    """The event types and arrays of a table that was read whole."""
    types, kinds = resolve(rows.table, rows.roles.get("event", ""), rows.names, options, like)
    times, numbers = None if rows.times is None else rows.times.to_numpy(), dict(rows.numbers)
    if isinstance(rows.table, StoreTable) and "propensity" in rows.table.frame.columns:
        numbers["served"] = rows.table.frame["propensity"].is_not_null().to_numpy()
    return types, event_arrays(users, items, types, kinds, times, numbers, options.visit_gap)


def log_of(
    rows: Rows, users: pl.Series, offsets: np.ndarray, catalog: Catalog, arrays: EventArrays, options: ReadOptions
) -> EventLog:
    header = rows.roles.get("user_id")
    extras: dict[str, Any] = arrays[1] | ({"erased": rows.table.erased} if isinstance(rows.table, StoreTable) else {})
    return EventLog(
        users=Ids(users.to_list(), dtype_name(rows.table, header, users) if header else "String"),
        catalog=catalog,
        event_types=arrays[0],
        offsets=offsets,
        options=options,
        context_columns=rows.context_columns,
        **extras,
    )


def build_log(
    rows: Rows,
    users: pl.Series,
    offsets: np.ndarray,
    event_items: pl.Series,
    titles: Callable[[], pl.DataFrame],
    items: Source | None,
    arrays: Callable[[], EventArrays],
    plan: Plan,
    like: EventLog | None,
) -> EventLog:
    """The log, with a catalogue of its own. `event_items` and `titles` are as for `build_catalog`."""
    notes, options = [], plan.options
    if "user_id" not in rows.roles:
        unit = "list" if "list_id" in rows.roles else "row"
        notes.append(
            f"These impressions have no user column, so each {unit} is a user of its own; "
            f"{option('columns', {'user_id': 'HEADER'})} names one."
        )
    if rows.times is None and "sequence" not in rows.roles:
        notes.append(
            "There are no times, so each user's rows are taken to be oldest first; "
            f"{option('columns', {'timestamp': 'HEADER'})} names a column of times."
        )
    read = [column.name for column in rows.context_columns]
    if like and (absent := [column.name for column in like.context_columns if column.name not in read]):
        notes.append(f"{rows.table.name} lacks the context {listing(absent)}, which so counts as missing there.")
    added = rows.table.added_items if isinstance(rows.table, StoreTable) else []
    if added and items is None and like is None:
        items = added
    catalog, about_items = build_catalog(rows, event_items, titles, items, options, strict=like is None)
    if added and items is None and like is not None:  # so that their columns are read as the model's were
        blank = np.full(len(catalog), -1)
        catalog = replace(catalog, attributes={name: take(a, blank) for name, a in like.catalog.attributes.items()})
    log = log_of(rows, users, offsets, with_added(catalog, added) if added else catalog, arrays(), options)
    notes += about_items.notes + id_warnings(log.users, "users") + id_warnings(catalog.ids, "items")
    report = report_of(rows, log, plan, notes + large_share_notes(log) + no_item_notes(log))
    report = replace(report, columns=report.columns | about_items.columns, unused=report.unused + about_items.unused)
    return replace(log, report=report)


def report_of(rows: Rows, log: EventLog, plan: Plan, more_notes: Iterable[str] = ()) -> ReadReport:
    notes = [*plan.notes, *rows.notes, *more_notes]
    counts = tally(log.kinds, len(log.event_types))
    if returns := int(counts[[kind.stage == "return" for kind in log.event_types]].sum()) if len(log) else 0:
        counted = "1 row is a return" if returns == 1 else f"{returns:,} rows are returns"
        notes.append(f"{counted}, by name, status or a negative amount. A return never counts as a purchase.")
    if log.times is not None and (outliers := int(np.count_nonzero(log.times > log.now))):
        now, last = (np.datetime64(int(time), "us").astype("datetime64[m]") for time in (log.now, log.times.max()))
        counted = "1 event is" if outliers == 1 else f"{outliers:,} events are"
        notes.append(
            f"{counted} dated far beyond the rest, up to {last}. What is recent is counted back from {now}, where "
            "the others end. Check those dates."
        )
    context = (matching(column.name, rows.table.frame.columns) for column in log.context_columns)
    used = set(rows.roles.values()).union(*context)
    return ReadReport(
        source=rows.table.name,
        rows=len(log) + sum(rows.left_out.values()),
        columns=rows.roles,
        unused=[header for header in rows.table.frame.columns if header not in used],
        left_out=rows.left_out,
        notes=notes,
        time_format=rows.time_format,
        top_rating=rows.top_rating if "rating" in rows.roles else None,
        layout=plan.shape.layout.name or None,
        by_values=plan.by_values,
        no_groups=plan.no_groups,
        cursor=rows.table.cursor if isinstance(rows.table, StoreTable) else {},
        erasures=rows.table.erasures if isinstance(rows.table, StoreTable) else {},
    )

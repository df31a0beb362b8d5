"""A short history whose cells need no parsing, read without Polars, each of whose calls costs more than its rows do.

Whatever is not plain, and so every mistake, is left to `read_like`. The two must give the same events.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime, timedelta
from itertools import chain
from types import NoneType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from sparrec.data import EventLog, Ids
from sparrec.data.clock import SECOND
from sparrec.data.ragged import offsets_of
from sparrec.errors import InputError
from sparrec.io.assemble import event_arrays
from sparrec.io.columns import plain
from sparrec.io.event_names import UNTYPED, type_like, word_of
from sparrec.io.event_types import Names, complete_names
from sparrec.io.fork_safety import check_fork_safety
from sparrec.io.ids import NULLS, NULLS_AMONG_NUMBERS
from sparrec.io.options import Reading
from sparrec.io.role_finder import roles_by_name
from sparrec.io.rows import ANONYMOUS, top_rating_like
from sparrec.io.shape import recognised
from sparrec.io.table import Table, distinct_headers

MOST_ROWS, MOST_COLUMNS = 1000, 20
_REMEMBERED = 1024  # sets of headers, and descriptions of events, for each model
_GROUPS, _NUMBERS = ("session_id", "order_id"), ("rating", "quantity", "price")
_ROLES = {"user_id", "item_id", "timestamp", "event", "title", *_GROUPS, *_NUMBERS}
_MAYBE_NULL = frozenset(["", *NULLS, *NULLS_AMONG_NUMBERS])
_ISO_TIME = re.compile(r"[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{3}|\.\d{6})?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
# Unix seconds and milliseconds from 2001, which cannot be taken for another unit or for a date such as 202403311800.
_COUNTS = ((10**9, 4 * 10**9, SECOND), (10**12, 4 * 10**12, SECOND // 1000))
_EPOCH, _NAIVE_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1), timedelta(microseconds=1)
_AFTER_ZERO, _BEFORE_END = 10**5 * SECOND, 10**11 * SECOND  # beyond these lie the dates that stand for none
_POLARS_TYPES: set[type] = {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}
_POLARS_TYPES |= {pl.Float32, pl.Float64, pl.String, pl.Boolean, pl.Datetime, pl.Null}
_UNRATED = object()  # where there is no column of ratings, which differs from an empty cell

Cells = list[Any]
T = TypeVar("T")

_MEMOS: WeakKeyDictionary[EventLog, dict[Hashable, Any]] = WeakKeyDictionary()


class _NotPlainError(ValueError):
    pass


def read_plain(events: object, like: EventLog) -> EventLog | None:
    """`read_like` without its report and the events' context, or None. Unknown items all get the row after the last."""
    try:
        check_fork_safety()
        return _read(events, like)
    except (ValueError, OverflowError, InputError):
        return None


def _read(events: Any, like: EventLog) -> EventLog:
    table, options = _cells(events), like.options
    roles = _memoised(_roles, like, [tuple(table)])[0]
    columns = {role: table[header] for role, header in roles.items()}

    keys = _keys(columns["item_id"])
    _require(not options.ignore_items or set(keys).isdisjoint(options.ignore_items))
    items, count = like.catalog.ids.find(keys), len(keys)
    items[items < 0] = len(like.catalog)
    users, owners = Ids([ANONYMOUS]), np.zeros(count, dtype=np.int64)
    if "user_id" in columns:
        keys, owners = _numbered(_keys(columns["user_id"]))
        _require(set(keys).isdisjoint([*options.ignore_users, *(options.guests or ())]))
        users = Ids(keys, _id_type(events, roles["user_id"], columns["user_id"]))
    _require(like.report.no_groups.keys().isdisjoint(columns))
    numbers = {role: _numbered(_keys(columns[role], gaps=True))[1] for role in _GROUPS if role in columns}
    numbers |= {role: _numbers(columns[role]) for role in _NUMBERS if role in columns}
    times = _times(columns["timestamp"], like) if "timestamp" in columns else None
    _require(times is None or (times.min() > _AFTER_ZERO and times.max() < _BEFORE_END))
    _require(not options.unrated or not np.isin(numbers.get("rating", []), options.unrated).any())

    descriptions = zip(
        _keys(columns["event"], gaps=True) if "event" in columns else [None] * count,
        columns.get("rating") or [_UNRATED] * count,
        (numbers["order_id"] >= 0).tolist() if "order_id" in numbers else [False] * count,
        (numbers["quantity"] < 0).tolist() if "quantity" in numbers else [False] * count,
        strict=True,
    )
    kinds = np.array(_memoised(_kind, like, descriptions), dtype=np.int16)
    arrays: dict[str, Any] = event_arrays(owners, items, like.event_types, kinds, times, numbers, options.visit_gap)
    offsets = offsets_of(np.bincount(owners))
    return EventLog(
        users=users,
        catalog=like.catalog,
        event_types=like.event_types,
        offsets=offsets,
        options=options,
        user_table=like.user_table,
        **arrays,
    )


def _require(plain: bool) -> None:
    if not plain:
        raise _NotPlainError


def _memoised(find: Callable[[EventLog, Any], T], like: EventLog, keys: Iterable[Hashable]) -> list[T]:
    """`find(like, key)` for each key. Requests to one model have the same few headers and kinds of event."""
    memo = _MEMOS.setdefault(like, {}).setdefault(find, {})
    if len(memo) > _REMEMBERED:
        memo.clear()
    return [memo.setdefault(key, find(like, key)) if (found := memo.get(key)) is None else found for key in keys]


def _cells(events: Any) -> dict[Any, Cells]:
    """By header."""
    if type(events) in (list, tuple):
        _require(0 < len(events) <= MOST_ROWS and set(map(type, events)) == {dict})
        headers = dict.fromkeys(chain.from_iterable(events))
        _require(len(headers) <= MOST_COLUMNS)
        return {header: [row.get(header) for row in events] for header in headers}
    if isinstance(events, pl.DataFrame):
        _require(0 < events.height <= MOST_ROWS and events.width <= MOST_COLUMNS)
        _require(_POLARS_TYPES.issuperset(map(type, events.dtypes)))
        return events.to_dict(as_series=False)
    _require(hasattr(events, "iloc") and hasattr(events, "columns") and 0 < len(events) <= MOST_ROWS)
    _require(events.shape[1] <= MOST_COLUMNS and events.index.names == [None] and events.columns.is_unique)
    return {header: _pandas_cells(column) for header, column in events.items()}


def _pandas_cells(column: Any) -> Cells:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        return column.to_numpy().astype("datetime64[us]").tolist()
    _require(column.dtype.name in ("int64", "float64", "object", "str"))
    return column.tolist()


def _roles(like: EventLog, headers: tuple[Any, ...]) -> dict[str, str]:
    _require(distinct_headers(headers) == list(headers) and not {"date", "time"} <= set(map(plain, headers)))
    table = Table("", pl.DataFrame(schema=headers))
    roles = roles_by_name(table, Reading.of(like).columns_for(table, headers))
    _require("item_id" in roles and _ROLES.issuperset(roles))
    if like.report.by_values:  # no column may be left to judge
        passed_over = {*map(plain, (*roles.values(), *like.report.unused, *like.options.context))}
        _require(passed_over.issuperset(map(plain, headers)) and not recognised(dict.fromkeys(headers, ()))[0].name)
        _require(not any("." in header for header in headers) and plain(roles.get("order_id", "")) != "ordernumber")
    return roles


def _keys(cells: Cells, gaps: bool = False) -> Cells:
    """Ids as text. With `gaps`, None may stay among them."""
    types = set(map(type, cells))
    _require(types <= {int, str, NoneType} and (gaps or NoneType not in types))
    keys: Cells = [cell if cell is None else str(cell) for cell in cells]
    if str in types:
        texts = set(keys) - {None}
        _require(_MAYBE_NULL.isdisjoint(map(str.strip, texts)) and "".join(texts).isprintable())
    return keys


def _id_type(events: Any, header: str, cells: Cells) -> str:
    if isinstance(events, pl.DataFrame):
        return str(events.get_column(header).dtype)
    if str in map(type, cells):
        return "String"
    _require(min(cells) >= -(2**63) and max(cells) < 2**63)
    return "Int64"


def _numbered(keys: Cells) -> tuple[list[str], np.ndarray]:
    """The different keys in the order met, and each cell's number among them, which is -1 for None."""
    numbers: dict[str, int] = {}
    codes = np.array([-1 if key is None else numbers.setdefault(key, len(numbers)) for key in keys])
    return list(numbers), codes


def _numbers(cells: Cells) -> np.ndarray:
    types = set(map(type, cells)) - {NoneType}
    # A mixture is read as text, where 1.234 may be a thousand.
    _require(types in ({int}, {float}, set()) and all(cell is None or abs(cell) < 2**53 for cell in cells))
    return np.array(cells, dtype=np.float64)


def _times(cells: Cells, like: EventLog) -> np.ndarray:
    types, earlier = set(map(type, cells)), like.options.time_format or like.report.time_format or ""
    if types == {int}:  # the log's own format comes first, and one without separators may fit these
        units = [unit for low, high, unit in _COUNTS if low <= min(cells) and max(cells) < high]
        _require(bool(units) and ("%" not in earlier or not set("-/:").isdisjoint(earlier.replace("%-", "%"))))
        return np.array(cells, dtype=np.int64) * units[0]
    if types == {str}:
        _require(all(map(_ISO_TIME.fullmatch, cells)) and ("%" not in earlier or earlier.startswith("%Y-%m-%d")))
        cells = list(map(datetime.fromisoformat, cells))
    else:
        _require(types == {datetime} and {str(cell.tzinfo) for cell in cells} in ({"None"}, {"UTC"}))
    return np.array([(cell - (_EPOCH if cell.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND for cell in cells])


def _kind(like: EventLog, description: tuple[str | None, Any, bool, bool]) -> int:
    """The row among the model's event types of an event with this name and rating, in an order or not, or returned."""
    name, rating, ordered, returned = description
    written = UNTYPED if name is None else name.strip().lower()
    names, numbers = Names([written], np.zeros(1, dtype=np.int32)), {"quantity": np.array([-1 if returned else 1])}
    if rating is not _UNRATED:
        numbers["rating"] = np.array([rating], dtype=np.float64)
    complete_names(names, numbers, np.array([ordered]), like.options.liked, top_rating_like(like, like.options))
    completed = names.names[names.codes[0]]
    _require({word_of(written), word_of(completed)}.isdisjoint(map(word_of, like.options.ignore_events)))
    kind = type_like(completed, like.options.values, like)
    if kind is None or kind not in like.event_types:
        raise _NotPlainError
    return like.event_types.index(kind)

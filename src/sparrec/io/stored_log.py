"""An event log as a tree that an archive can hold."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import (
    Attribute,
    Catalog,
    EventLog,
    EventType,
    Ids,
    Labels,
    Numbers,
    Origin,
    ReadOptions,
    ReadReport,
    Texts,
    Vectors,
)
from sparrec.data.context import ContextColumn
from sparrec.errors import InputError
from sparrec.io.ids import as_series

_ATTRIBUTES = {"labels": Labels, "numbers": Numbers, "vectors": Vectors, "texts": Texts}
_NAMES = {kind: name for name, kind in _ATTRIBUTES.items()}
_NO_COLUMNS = {"users", "catalog", "event_types", "offsets", "erased", "options", "report"}
_NO_COLUMNS |= {"user_table", "context_columns"}


def log_to_tree(log: EventLog) -> dict[str, Any]:
    kept = {name: value for name, value in _fields(log).items() if name not in ("served", "erased", "own_values")}
    return kept | {
        "users": _fields(log.users),
        "catalog": _catalog_to_tree(log.catalog),
        "user_table": _catalog_to_tree(log.user_table) if log.user_table else None,
        "context_columns": [_fields(column) for column in log.context_columns],
        "event_types": [asdict(kind) for kind in log.event_types],
        "options": asdict(log.options),
        "report": asdict(log.report),
    }


def log_from_tree(tree: dict[str, Any]) -> EventLog:
    parts: dict[str, Any] = {
        "users": Ids(**tree["users"]),
        "catalog": _catalog_from_tree(tree["catalog"], "item ids"),
        "user_table": _catalog_from_tree(tree["user_table"], "user ids") if tree.get("user_table") else None,
        "context_columns": tuple(ContextColumn(**column) for column in tree.get("context_columns", ())),
        "event_types": [EventType(**kind) for kind in tree["event_types"]],
        "options": ReadOptions(**tree["options"]),
        "report": ReadReport(**tree["report"]),
    }
    log = EventLog(**tree | parts)
    _check_events(log)
    _check_context(log)
    return log


def _catalog_to_tree(catalog: Catalog) -> dict[str, Any]:
    tree = {"ids": _fields(catalog.ids), "listed": catalog.listed}
    for part, columns in (("attributes", catalog.attributes), ("live", catalog.live)):
        tree[part] = [[name, _NAMES[type(column)], _stored(column)] for name, column in columns.items()]
    return tree


def _catalog_from_tree(tree: dict[str, Any], part: str) -> Catalog:
    attributes, live = (
        {name: _restored(kind, **column) for name, kind, column in columns}
        for columns in (tree["attributes"], tree.get("live", ()))
    )
    catalog = Catalog(Ids(**tree["ids"]), tree["listed"], attributes, live)
    _check_catalog(catalog, part)
    return catalog


def _check_events(log: EventLog) -> None:
    """Sizes and positions decide what is allocated and read, so none is believed unless the others bear it out."""
    for name, array in _fields(log).items():
        if name not in _NO_COLUMNS and array is not None:
            _require(array.shape == (len(log), *[len(log.context_columns)] * (name == "context")), name)
    _require(_are_ids(log.users) and _are_offsets(log.offsets, len(log.users), len(log)), "users")
    _require(_are_below(log.items, len(log.catalog)), "items")
    _require(_are_below(log.kinds, len(log.event_types)), "event types")


def _check_context(log: EventLog) -> None:
    for at, column in enumerate(log.context_columns):
        _require(set(map(type, [column.name, *column.values])) == {str}, "context values")
        _require(log.context is None or _are_below(log.context[:, at] + 1, len(column.values) + 1), "context values")


def _check_catalog(catalog: Catalog, part: str) -> None:
    count = len(catalog)
    _require(_are_ids(catalog.ids) and catalog.listed.shape == (count,) and catalog.listed.dtype == bool, part)
    for name, column in (*catalog.attributes.items(), *catalog.live.items()):
        if isinstance(column, Labels):
            whole = _are_offsets(column.offsets, count, len(column.codes))
            _require(whole and _are_below(column.codes, len(column.names)), name)
        elif isinstance(column, Texts):
            _require(len(column.values) == count, name)
        else:
            _require(len(column.values) == count and column.values.ndim == 1 + isinstance(column, Vectors), name)


def _are_ids(ids: Ids) -> bool:
    is_type = isinstance(getattr(pl, ids.dtype), type) and issubclass(getattr(pl, ids.dtype), pl.DataType)
    if not (is_type and isinstance(ids.keys, list) and set(map(type, ids.keys)) <= {str}):
        return False
    try:
        as_series("", ids, np.arange(0))  # casts them all, once, for every later answer
    except pl.exceptions.PolarsError:
        return False
    return True


def _are_offsets(offsets: np.ndarray, rows: int, total: int) -> bool:
    if offsets.shape != (rows + 1,) or not _are_below(offsets, total + 1):
        return False
    return offsets[0] == 0 and offsets[-1] == total and bool((offsets[:-1] <= offsets[1:]).all())


def _are_below(rows: np.ndarray, count: int) -> bool:
    return rows.dtype.kind in "iu" and rows.ndim == 1 and (not len(rows) or 0 <= rows.min() <= rows.max() < count)


def _require(holds: bool, part: str) -> None:
    if not holds:
        raise InputError(f"its {part} disagree with the rest of its log")


def _stored(column: Attribute) -> dict[str, Any]:
    parts = _fields(column)
    if not parts.get("boolean"):
        parts.pop("boolean", None)
    origin = parts.pop("origin", None)
    return parts | {"origin": asdict(origin)} if origin else parts


def _restored(kind: str, **parts: Any) -> Attribute:
    if "origin" in parts:
        parts["origin"] = Origin(**parts["origin"])
    return _ATTRIBUTES[kind](**parts)


def _fields(record: Any) -> dict[str, Any]:
    """Like `asdict`, without its deep copy of every array."""
    return {field.name: getattr(record, field.name) for field in fields(record)}

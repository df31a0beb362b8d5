"""An event log as a tree that an archive can hold."""

from dataclasses import asdict, fields
from typing import Any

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

_ATTRIBUTES = {"labels": Labels, "numbers": Numbers, "vectors": Vectors, "texts": Texts}
_NAMES = {kind: name for name, kind in _ATTRIBUTES.items()}


def log_to_tree(log: EventLog) -> dict[str, Any]:
    attributes = [[name, _NAMES[type(column)], _stored(column)] for name, column in log.catalog.attributes.items()]
    kept = {name: value for name, value in _fields(log).items() if name not in ("served", "erased")}
    return kept | {
        "users": _fields(log.users),
        "catalog": {"ids": _fields(log.catalog.ids), "listed": log.catalog.listed, "attributes": attributes},
        "event_types": [asdict(kind) for kind in log.event_types],
        "options": asdict(log.options),
        "report": asdict(log.report),
    }


def log_from_tree(tree: dict[str, Any]) -> EventLog:
    catalog = tree["catalog"]
    attributes = {name: _restored(kind, **column) for name, kind, column in catalog["attributes"]}
    parts: dict[str, Any] = {
        "users": Ids(**tree["users"]),
        "catalog": Catalog(Ids(**catalog["ids"]), catalog["listed"], attributes),
        "event_types": [EventType(**kind) for kind in tree["event_types"]],
        "options": ReadOptions(**tree["options"]),
        "report": ReadReport(**tree["report"]),
    }
    return EventLog(**tree | parts)


def _stored(column: Attribute) -> dict[str, Any]:
    parts = _fields(column)
    origin = parts.pop("origin", None)
    return parts | {"origin": asdict(origin)} if origin else parts


def _restored(kind: str, **parts: Any) -> Attribute:
    if "origin" in parts:
        parts["origin"] = Origin(**parts["origin"])
    return _ATTRIBUTES[kind](**parts)


def _fields(record: Any) -> dict[str, Any]:
    """Like `asdict`, without its deep copy of every array."""
    return {field.name: getattr(record, field.name) for field in fields(record)}

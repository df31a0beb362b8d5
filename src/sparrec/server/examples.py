"""Requests for /docs that work as they stand, and do no harm: they name no real user, and record no list."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparrec.data import Catalog, Labels, Numbers, Vectors
from sparrec.server import limits
from sparrec.server.lookups import by_popularity, labels
from sparrec.server.served_model import ServedModel
from sparrec.store import Event, storable

VISITOR = "example-visitor"

Body = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """What the examples are made of. The defaults are placeholders, for a reader who may not see the catalogue."""

    item: object = "YOUR-ITEM-ID"
    other_item: object = "ANOTHER-ITEM-ID"
    event: str = "view"
    where: Body = field(default_factory=dict)  # of one label, and it lets the item pass
    bound: Body = field(default_factory=dict)  # likewise of one number
    columns: list[str] = field(default_factory=list)
    attributes: Body = field(default_factory=dict)  # of a user
    has_own_flag: bool = False  # of availability


def sample_of(models: list[ServedModel]) -> Sample:
    """The most popular items that are available, with only such columns as every model has."""
    first, catalogs = models[0], [served.model.log.catalog for served in models]
    order = by_popularity(first)
    rows = [row for row in order[first.available[order]][: limits.BATCH].tolist() if storable(first.items.keys[row])]
    rows = [row for row in rows if all(served.has_learned(first.items.keys[row]) for served in models)] or rows
    if not rows:
        return Sample()
    row, other = (rows * 2)[:2]
    shared = {
        name: column
        for name, column in catalogs[0].current.items()
        if all(type(catalog.current.get(name)) is type(column) for catalog in catalogs)
    }
    named = (
        {name: label}
        for name, column in shared.items()
        if isinstance(column, Labels)
        for label in filter(storable, labels(column, row))
    )
    bounds = (
        {name: {"le": float(column.values[row])}}
        for name, column in shared.items()
        if isinstance(column, Numbers) and not column.boolean and np.isfinite(column.values[row])
    )
    shown = [name for name, column in shared.items() if not isinstance(column, Vectors)]
    return Sample(
        item=first.item_id(first.items.keys[row]),
        other_item=first.item_id(first.items.keys[other]),
        event=_mildest_event(first),
        where=next(named, {}),
        bound=next(bounds, {}),
        columns=sorted(shown, key=lambda name: name != "title")[:2],
        attributes=_usual_attribute(first.model.log.user_table),
        has_own_flag=any(served.availability_column for served in models),
    )


def bodies(sample: Sample) -> dict[str, dict[str, Body]]:
    """For each route that is posted to, its examples by their captions."""
    item, step = sample.item, {"item_id": sample.item, "event": sample.event}
    preview: Body = {"k": 5, "record": False}
    listing = preview | ({"columns": sample.columns} if sample.columns else {})
    where = sample.where | sample.bound
    # A flag among the items' own columns would keep the posted value over that of every later model file.
    unchanged = {"item_id": item} | ({} if sample.has_own_flag else {"available": True})
    related = {"For one item": {"item_id": item} | listing}
    return {
        "/v1/recommend": {
            "For a user, such as the one of /v1/events": {"user_id": VISITOR} | listing,
            "After a history": {"history": [step]} | listing,
            "To complete a cart": {"cart": [item]} | listing,
            "With rules": ({"where": where} if where else {}) | {"pin": {"1": item}} | listing,
            "To put candidates in order": {"user_id": VISITOR, "candidates": [item, sample.other_item]} | listing,
        },
        "/v1/similar": related,
        "/v1/together": related,
        "/v1/substitutes": related,
        "/v1/audience": {"For one item": {"items": [{"item_id": item}]} | preview}
        | ({"For all items of a kind": {"where": sample.where} | preview} if sample.where else {}),
        "/v1/explain": {"After a history": {"history": [step], "k": 5}},
        "/v1/events": {"One event of a made-up visitor": {"events": [{"user_id": VISITOR} | step]}},
        "/v1/items": {"Keeps an available item as it is": {"items": [unchanged]}},
        "/v1/users": {"A made-up visitor": {"users": [{"user_id": VISITOR} | sample.attributes]}},
    }


def parameters(sample: Sample) -> dict[str, object]:
    """For each parameter that a route needs, by its name."""
    return {"user_id": VISITOR, "item_id": str(sample.item)}


def _mildest_event(served: ServedModel) -> str:
    """One that changes a list. A purchase comes last, as it would count as a sale."""
    own = sorted(served.model.log.event_types, key=lambda kind: kind.value)
    kinds = {name: served.histories.type_of(Event("", "", name)) for name in ("view", *(kind.name for kind in own))}
    return next((name for name, kind in kinds.items() if kind and kind.in_state), "view")


def _usual_attribute(users: Catalog | None) -> Body:
    """The commonest value of one column, which says nothing of any one user."""
    for name, column in (users.attributes if users else {}).items():
        if isinstance(column, Labels) and len(column.codes):
            return {name: column.names[np.bincount(column.codes).argmax()]}
    return {}

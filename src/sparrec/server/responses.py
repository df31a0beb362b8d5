"""What comes back. These shapes make the OpenAPI document; the routes write their JSON directly, which is faster."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from sparrec.server import limits

Id = str | int | float  # in the type that the model has it


def reply(content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


def noticing(notices: list[str]) -> dict[str, Any]:
    """The part of an answer that it has only where there is something to tell."""
    return {"notices": notices} if notices else {}


def naming_unknown(field: str, items: Sequence[str], then: str = "") -> list[str]:
    """A notice, if there are any such items."""
    named = ", ".join(repr(item[:80]) for item in items[: limits.NOTICES])
    more = f" and {len(items) - limits.NOTICES:,} more" * (len(items) > limits.NOTICES)
    return [f"{field}: The model does not know {named}{more}.{then}"] if items else []


class Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Shape):
    detail: str
    field: str | None = None


class Listed(Shape):
    """It also has the item columns that the request names. One called `score` comes as `item_score`."""

    model_config = ConfigDict(extra="allow")

    item_id: Id
    score: float | None
    """Null for an item that exploration chose, or that the model does not know."""


class Recommended(Listed):
    last_bought: datetime | None = None
    """This and the next two come with `seen` as `only`. They are null where the events have no times."""
    interval_days: float | None = None
    """The usual time between purchases: the visitor's own or, after a single one, that of other buyers."""
    due: datetime | None = None


class Answer(Shape):
    model: str
    degraded: bool
    """The store is away, so the newest events and changes to items may be missing."""
    notices: list[str] = []
    """Only where a part of the request has no effect, such as a value that no item has, or a pin that cannot hold."""


class RecordedList(Answer):
    list_id: str | None
    """For events to quote. Null if the list was not recorded."""


class Recommendation(RecordedList):
    items: list[Recommended]
    fallback: bool
    """No event of this visitor is known, so these are popular items: in their segments, if they have any."""
    basis: str | None = None
    """Only for a placement of related items."""


class Relatives(RecordedList):
    items: list[Listed]
    fallback: bool
    basis: str | None


class Person(Shape):
    item_id: Id | None
    """Null in the audience of a `where`."""
    user_id: Id
    rank: int
    score: float | None
    fallback: bool
    matched: str | None = None


class People(RecordedList):
    """It is recorded only if the request names a placement."""

    users: list[Person]


class Reason(Shape):
    item_id: Id
    step: int
    factor: str | None
    """The one that dominates, if any does."""
    scores: dict[str, float | None]
    reason: str | None


class Explanation(Answer):
    basis: Literal["re-ranker", "discriminators", "evidence"]
    """Where the scores come from. Evidence is counted in the events, and need not be the model's cause."""
    history: list[Reason]
    items: list[Reason]


class Stored(Shape):
    stored: int
    duplicates: int
    notices: list[str] = []
    """Only for items that no served model knows. Their events are kept, and change no list until one does."""


class StoredUsers(Shape):
    stored: int
    notices: list[str] = []
    """Only for a column that no served model has, which so changes no list yet."""


class Changed(Shape):
    described: int
    """Items that were added, or whose columns were updated."""
    switched: int
    notices: list[str] = []
    """Only for a switch of an item that no served model has."""


class Erased(Shape):
    events: int
    lists: int


class Described(Shape):
    item_id: Id
    title: str | None
    labels: dict[str, list[str]]
    available: bool


class Catalogue(Shape):
    items: list[Described]


class Users(Shape):
    users: list[Id]


class Done(Shape):
    item_id: Id
    event: str


class History(Answer):
    events: list[Done]


class Model(Shape):
    name: str
    method: str
    share: float
    version: int
    """Rises with each file that is taken up."""
    items: int
    explains: bool
    """Always true."""
    problem: str | None
    """Why the newest file, or the added items, were not taken up."""


class NamedPlacement(Shape):
    name: str
    kind: str | None
    seen: str | None
    model: str | None


class PlacementsFile(Shape):
    name: str
    placements: int
    problem: str | None
    """Why its newest version was not taken up."""
    notices: list[str]
    """Rules that have no effect, such as a value that no item has."""


class Models(Shape):
    models: list[Model]
    placements: list[NamedPlacement]
    placements_file: PlacementsFile | None
    pictures: bool


class Health(Shape):
    status: Literal["ok", "degraded"]


class Readout(Shape):
    rows: list[dict[str, Any]]
    warnings: list[str]

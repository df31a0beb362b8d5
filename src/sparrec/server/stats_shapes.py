"""What `GET /v1/stats` gives, for the OpenAPI document."""

from datetime import date, datetime
from typing import Literal

from pydantic import Field

from sparrec.server.responses import Model, PlacementsFile, Readout, Shape


class Latency(Shape):
    """In milliseconds, from the checked request to the finished list. Each is an upper bound, such as 2, 3, 5 or 7."""

    p50: float
    p95: float
    p99: float


class Earned(Shape):
    lists: int
    clicks: int
    purchases: int
    revenue: float


class Figures(Earned):
    click_rate: float | None
    """Clicks for each list."""
    fallback_share: float | None
    """Of the lists: those of popular items, as nothing was known of the visitor or the item."""
    latency_ms: Latency | None


class Totals(Figures):
    coverage: float | None
    """The share of the model's items that was in any list. Null for a model that this server lacks."""


class OfDay(Figures):
    day: date


class OfPlacement(Figures):
    placement: str | None
    """Null for requests that named none."""


class OfModel(Totals):
    model: str


class Cell(Earned):
    day: date
    placement: str | None
    model: str


class Shop(Shape):
    """All events, from a list or not."""

    events: int
    clicks: int
    purchases: int
    revenue: float
    unpriced_purchases: int
    unknown_item_share: float | None
    """Of the events: those on an item that no served model knew when they came."""


class ServedFile(Model):
    trained: datetime
    """When its file was written."""
    age_days: float
    newest_event: datetime | None
    """Of those that it learned from."""


class StoreHealth(Shape):
    name: str
    status: Literal["ok", "read-only", "away"]
    problem: str | None
    bytes: int | None
    last_event: datetime | None
    """When it came."""
    waiting_lists: int
    """On this server, to be recorded."""
    uncounted: int
    """Lists and events that are not in the figures yet. They are many only after an upgrade."""
    keep_lists_days: float | None
    keep_events_days: float | None


class Verdict(Readout):
    test: int
    since: datetime
    until: datetime | None
    verdict: str


class Stats(Shape):
    first_day: date
    last_day: date
    attribution: str
    """The rule by which a click or a purchase counts for a list."""
    totals: Totals | None
    """While the store is away, this is null, as are `shop` and `ab`, and the next four are empty."""
    days: list[OfDay]
    placements: list[OfPlacement]
    models: list[OfModel]
    rows: list[Cell]
    """Each day, placement and model with any figure above 0."""
    shop: Shop | None
    ab: Verdict | None
    """The latest test of several models, over its whole time."""
    served: list[ServedFile]
    placements_file: PlacementsFile | None
    store: StoreHealth
    notices: list[str] = Field(default_factory=list)
    """Only for a parameter that it does not have."""

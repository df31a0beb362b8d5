"""How a log was read. A model keeps this, to read later events in the same way."""

import hashlib
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    columns: dict[str, str] = field(default_factory=dict)  # role → header
    values: dict[str, float | str] = field(default_factory=dict)  # event name → value, or the name of a stage
    liked: float = 4.0
    visit_gap: float = 30.0  # minutes
    ignore_events: list[str] = field(default_factory=list)
    ignore_items: list[str] = field(default_factory=list)
    time_format: str | None = None
    encoding: str | None = None
    context: list[str] = field(default_factory=list)  # headers
    header: list[str] = field(default_factory=list)  # for a file that has none
    separator: str | None = None
    ignore_users: list[str] = field(default_factory=list)
    guests: list[str] | None = None  # user ids that stand for anyone; None until given or found
    unrated: list[float] | None = None  # ratings that stand for none; likewise


@dataclass(frozen=True)
class ReadReport:
    source: str = "events"
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)  # role → header, as given or recognised
    unused: list[str] = field(default_factory=list)  # headers without a role
    left_out: dict[str, int] = field(default_factory=dict)  # reason → rows
    notes: list[str] = field(default_factory=list)  # whole sentences, for the user
    time_format: str | None = None  # how the times turned out to be written
    top_rating: float | None = None
    layout: str | None = None  # the name of the known layout that the events have
    by_values: bool = False  # whether columns were judged by their values; format 1 went by names alone
    no_groups: dict[str, str] = field(default_factory=dict)  # role → the id that stands for no order or no session
    cursor: dict[str, list[int]] = field(default_factory=dict)  # a store's table → the id and time of the last row read
    erasures: dict[str, int] = field(default_factory=dict)  # a store's erased users: fingerprint → the latest time


def fingerprint(user: object) -> str:
    """What stands for an erased user, so that the id itself is gone."""
    return hashlib.sha256(str(user).encode(errors="surrogatepass")).hexdigest()

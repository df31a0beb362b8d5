"""What a log is like, and how it was understood."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np

from sparrec.data import Attribute, EventLog, Labels, Numbers, Vectors

_QUANTILES = {"min": 0.0, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95, "max": 1.0}
_BIN_STARTS = (1, 2, 3, 5, 10, 20, 50, 100, 500)


@dataclass(frozen=True)
class ItemColumn:
    name: str
    kind: str  # labels, numbers, vectors or text
    detail: str
    filled: int  # items, users or events that have a value


@dataclass(frozen=True)
class EventCount:
    name: str
    stage: str
    value: float
    count: int


@dataclass(frozen=True)
class Profile:
    """Plain values only, so that `dataclasses.asdict` gives JSON."""

    source: str
    rows: int
    columns: dict[str, str]  # role → header; the roles of the items file begin with "items."
    item_columns: list[ItemColumn]
    user_columns: list[ItemColumn]
    context_columns: list[ItemColumn]
    unused: list[str]
    left_out: dict[str, int]  # reason → rows
    notes: list[str]
    events: int
    users: int
    items: int
    items_with_events: int
    listed_items: int  # those in the items file
    visits: int
    baskets: int  # orders; 0 without an order column
    returns: int
    time_format: str | None
    first_time: str | None  # ISO 8601, in UTC
    last_time: str | None
    days: float | None
    history_lengths: dict[str, int]  # quantile → events of a user
    history_histogram: dict[str, int]  # range of lengths → users
    repeat_share: float
    event_types: list[EventCount]


def profile(log: EventLog) -> Profile:
    report = log.report
    counts = np.bincount(log.kinds, minlength=len(log.event_types)).tolist()
    types = [EventCount(t.name, t.stage, t.value, count) for t, count in zip(log.event_types, counts, strict=True)]
    lengths = log.lengths[log.lengths > 0]
    of_users = log.user_table.attributes if log.user_table else {}
    first = last = None
    if log.times is not None and len(log):
        first, last = _moment(log.times.min()), _moment(log.times.max())
    return Profile(
        source=report.source,
        rows=report.rows,
        columns=dict(report.columns),
        item_columns=[_describe(name, attribute) for name, attribute in log.catalog.attributes.items()],
        user_columns=[_describe(name, attribute, "a user") for name, attribute in of_users.items()],
        context_columns=[_describe_context(log, at) for at in range(len(log.context_columns))],
        unused=list(report.unused),
        left_out=dict(report.left_out),
        notes=list(report.notes),
        events=len(log),
        users=len(log.users),
        items=len(log.catalog),
        items_with_events=len(np.unique(log.items)),
        listed_items=int(log.catalog.listed.sum()),
        visits=len(np.unique(log.visits)),
        baskets=_orders(log),
        returns=sum(kind.count for kind in types if kind.stage == "return"),
        time_format=report.time_format,
        first_time=first.isoformat(timespec="seconds") if first else None,
        last_time=last.isoformat(timespec="seconds") if last else None,
        days=(last - first) / timedelta(days=1) if first and last else None,
        history_lengths={
            name: int(np.quantile(lengths, share, method="nearest")) for name, share in _QUANTILES.items() if len(log)
        },
        history_histogram=_histogram(lengths),
        repeat_share=log.repeat_share,
        event_types=types,
    )


def _moment(microseconds: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(microseconds))


def _orders(log: EventLog) -> int:
    """Baskets that hold a purchase. The log also gives every other event a basket of its own."""
    bought = np.array([kind.stage == "purchase" for kind in log.event_types], dtype=bool)[log.kinds]
    if "status" in log.report.columns:  # an order that was refunded is still one, unlike the record of a refund
        returned = np.array([kind.stage == "return" for kind in log.event_types], dtype=bool)[log.kinds]
        bought |= returned if log.quantities is None else returned & (log.quantities > 0)
    return len(np.unique(log.baskets[bought])) if "order_id" in log.report.columns else 0


def _histogram(lengths: np.ndarray) -> dict[str, int]:
    bins = np.bincount(np.searchsorted(_BIN_STARTS, lengths, side="right") - 1).tolist()
    ranges = [str(low) if high == low + 1 else f"{low}–{high - 1}" for low, high in pairwise(_BIN_STARTS)]
    return dict(zip([*ranges, f"{_BIN_STARTS[-1]}+"], bins, strict=False))


def _describe_context(log: EventLog, at: int) -> ItemColumn:
    column, filled = log.context_columns[at], 0 if log.context is None else int((log.context[:, at] >= 0).sum())
    kind = "labels" if column.numbers is None else "numbers"
    return ItemColumn(column.name, kind, f"{len(column.values):,} different", filled)


def _describe(name: str, attribute: Attribute, owner: str = "an item") -> ItemColumn:
    if isinstance(attribute, Labels):
        sizes = np.diff(attribute.offsets)
        several = f", up to {sizes.max()} for {owner}" if sizes.max(initial=0) > 1 else ""
        return ItemColumn(name, "labels", f"{len(attribute.names):,} different{several}", int((sizes > 0).sum()))
    if isinstance(attribute, Numbers):
        known = attribute.values[~np.isnan(attribute.values)]
        return ItemColumn(name, "numbers", f"from {known.min():g} to {known.max():g}" if len(known) else "", len(known))
    if isinstance(attribute, Vectors):
        filled = int((~np.isnan(attribute.values[:, 0])).sum())
        return ItemColumn(name, "vectors", f"{attribute.values.shape[1]} numbers each", filled)
    detail = "names of pictures" if name == "image" else "shown, not learned from"
    return ItemColumn(name, "text", detail, sum(value is not None for value in attribute.values))

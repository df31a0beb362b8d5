"""Later events, joined to those that a model has learned."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from sparrec.data import Attribute, Catalog, EventLog, Ids, Labels, Numbers, Texts, Vectors
from sparrec.data.log import SECOND
from sparrec.data.ragged import offsets_of, run_starts
from sparrec.data.splits import Split
from sparrec.io.merge import already_in


def continued(past: EventLog, later: EventLog) -> tuple[Split, list[str]]:
    """One log of both, in which what is truly new is held out, and notes on what was not."""
    rows = past.users.find(later.users.keys)
    newcomers = np.flatnonzero(rows < 0)
    rows[newcomers] = len(past.users) + np.arange(len(newcomers))
    users = Ids(past.users.keys + [later.users.keys[user] for user in newcomers])
    past = replace(past, users=users, offsets=np.pad(past.offsets, (0, len(newcomers)), mode="edge"))

    learned = already_in(past, later, rows)
    earlier = np.zeros(len(later), dtype=bool)
    if past.times is not None and later.times is not None:
        last = np.where(past.lengths > 0, past.times[past.offsets[1:] - 1], np.iinfo(np.int64).min)
        earlier = ~learned & (later.times < last[rows[later.owners]])
    reasons = {"the model has learned from them": learned, "the model knows what their user did afterwards": earlier}
    notes = [
        f"Left out {left.sum():,} of {len(later):,} events: {reason}." for reason, left in reasons.items() if left.any()
    ]
    return _joined(past, later.select(~learned & ~earlier), rows), notes


def _joined(past: EventLog, later: EventLog, rows: np.ndarray) -> Split:
    owners = np.append(past.owners, rows[later.owners])
    order = np.argsort(owners, kind="stable")
    owners, held = owners[order], order >= len(past)
    columns: dict[str, Any] = {}
    for name in (column.name for column in fields(past) if column.name != "offsets"):
        old, new = getattr(past, name), getattr(later, name)
        if isinstance(old, np.ndarray):
            columns[name] = np.append(old, new)[order] if new is not None else None
    log = replace(past, offsets=offsets_of(np.bincount(owners, minlength=len(past.users))), **columns)

    first = run_starts(owners)
    seam = held & run_starts(held) & ~first  # a known user's first new event
    if log.times is None:
        paused = np.full(len(log), "session_id" in later.report.columns)
    else:
        paused = np.diff(log.times, prepend=log.times[0]) > later.options.visit_gap * 60 * SECOND
    visits = (first | np.where(seam, paused, run_starts(log.visits))).cumsum(dtype=np.int32) - 1
    baskets = (first | seam | run_starts(log.baskets)).cumsum(dtype=np.int32) - 1
    log = replace(log, visits=visits, baskets=baskets, event_types=later.event_types, report=later.report)
    return Split(log, held, "later events")


def with_new_items(log: EventLog) -> EventLog:
    """Gives the items beyond the catalogue's end a nameless row each, so that a model can be trained on them."""
    catalog = log.catalog
    extra = int(log.items.max(initial=0)) + 1 - len(catalog)
    if extra <= 0:
        return log
    ids = Ids(catalog.ids.keys + [f"\0{number}" for number in range(extra)])
    attributes = {name: _padded(column, extra) for name, column in catalog.attributes.items()}
    return replace(log, catalog=Catalog(ids, np.pad(catalog.listed, (0, extra)), attributes))


def _padded(column: Attribute, extra: int) -> Attribute:
    match column:
        case Labels(names, offsets, codes):
            return Labels(names, np.pad(offsets, (0, extra), mode="edge"), codes)
        case Numbers(numbers):
            return Numbers(np.pad(numbers, (0, extra), constant_values=np.nan))
        case Vectors(vectors, origin):
            return Vectors(np.pad(vectors, ((0, extra), (0, 0)), constant_values=np.nan), origin)
        case Texts(texts):
            return Texts(texts + [None] * extra)

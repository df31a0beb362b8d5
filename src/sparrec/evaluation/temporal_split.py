"""A temporal split for a fitted model: its own events are the training part, and later ones are held out."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparrec.data import Catalog, EventLog, Ids
from sparrec.data.append import append, with_users
from sparrec.data.catalog import take
from sparrec.data.splits import Split
from sparrec.io.merge import already_in, merged_users


def split_after_training(past: EventLog, later: EventLog) -> tuple[Split, list[str]]:
    """One log of both, in which what is truly new is held out, and notes on what was not."""
    users = Ids(list(dict.fromkeys(past.users.keys + later.users.keys)))
    past, rows = with_users(past, users), users.find(later.users.keys)
    past = replace(past, user_table=merged_users(past.user_table, later.user_table))

    learned = already_in(past, later, rows)
    earlier = np.zeros(len(later), dtype=bool)
    if past.times is not None and later.times is not None:
        last = np.where(past.lengths > 0, past.times[past.offsets[1:] - 1], np.iinfo(np.int64).min)
        earlier = ~learned & (later.times < last[rows[later.owners]])
    reasons = {"the model has learned from them": learned, "the model knows what their user did afterwards": earlier}
    notes = [
        f"Left out {left.sum():,} of {len(later):,} events: {reason}." for reason, left in reasons.items() if left.any()
    ]
    # A column that only one of the two has, even that of times, plays no part.
    unshared: dict[str, Any] = dict.fromkeys(past.arrays.keys() ^ later.arrays.keys())
    log, order = append(replace(past, **unshared), replace(later.select(~learned & ~earlier), **unshared), rows)
    return Split(replace(log, report=later.report), order >= len(past), "later events"), notes


def with_cold_start_items(log: EventLog) -> EventLog:
    """Gives the items beyond the catalogue's end a nameless row each, so that a model can be trained on them."""
    catalog = log.catalog
    extra = int(log.items.max(initial=0)) + 1 - len(catalog)
    if extra <= 0:
        return log
    ids = Ids(catalog.ids.keys + [f"\0{number}" for number in range(extra)])
    rows = np.append(np.arange(len(catalog)), np.full(extra, -1))
    attributes = {name: take(column, rows) for name, column in catalog.attributes.items()}
    return replace(log, catalog=Catalog(ids, np.pad(catalog.listed, (0, extra)), attributes))

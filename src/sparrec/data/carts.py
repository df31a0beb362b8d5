"""A request's cart, as the newest basket of its history. So any model can read one."""

from dataclasses import replace

import numpy as np

from sparrec.data.append import MISSING, Arrays
from sparrec.data.clock import SECOND
from sparrec.data.ids import Ids
from sparrec.data.log import EventLog
from sparrec.data.queries import NO_TIME, Queries
from sparrec.data.ragged import offsets_of, run_starts, spans

LARGEST_CART = 1000  # different items


def with_carts(queries: Queries, rows: np.ndarray, items: np.ndarray, like: EventLog) -> Queries:
    """The same queries, of which those at `rows` have these `items` in their carts. `like` is the model's log.

    A cart is a set: neither the order of its items nor a repeated one makes a difference.
    """
    if not len(rows):
        return queries
    log, pairs = queries.log, np.unique(rows.astype(np.int64) << 32 | items)
    rows, items = pairs >> 32, pairs & 0xFFFFFFFF
    sizes, lengths = np.bincount(rows, minlength=len(queries)), queries.ends - queries.starts
    offsets, past = offsets_of(lengths + sizes), queries.events()[1]
    carted = np.zeros(offsets[-1], dtype=bool)
    carted[spans(offsets[1:] - sizes, offsets[1:])[1]] = True

    kind = order_kind(like)
    lines: Arrays = {"items": items, "kinds": kind, "own_values": like.event_types[kind].value}
    new_visit = lengths == 0
    if log.times is not None:
        lasts = np.where(lengths > 0, log.times.take(queries.ends - 1, mode="clip") if len(log) else 0, 0)
        named = like.now if queries.times is None else np.where(queries.times == NO_TIME, like.now, queries.times)
        times = np.where(lengths > 0, np.maximum(named, lasts), named)
        lines["times"], new_visit = times[rows], times - lasts > like.options.visit_gap * 60 * SECOND
    if log.context is not None and queries.context is not None:
        lines["context"] = queries.context[rows]

    arrays: Arrays = {}
    for name, array in log.arrays.items():
        arrays[name] = np.empty((len(carted), *array.shape[1:]), array.dtype)
        arrays[name][~carted], arrays[name][carted] = array[past], lines.get(name, MISSING[array.dtype.kind])
    visits, baskets = run_starts(arrays["visits"]), run_starts(arrays["baskets"])
    visits[(offsets[1:] - sizes)[sizes > 0]] = new_visit[sizes > 0]
    for name, starts in (("visits", visits), ("baskets", baskets)):
        starts[offsets[:-1][lengths + sizes > 0]] = True
        arrays[name] = starts.cumsum(dtype=np.int32) - 1
    log = replace(log, users=Ids([str(row) for row in range(len(queries))]), offsets=offsets, **arrays)
    return replace(queries, log=log, users=np.arange(len(queries)), ends=offsets[1:], in_cart=sizes)


def order_kind(log: EventLog) -> int:
    """The event type of an order's lines: a purchase or, failing that, the most valuable one."""
    types = log.event_types
    return max(
        range(len(types)), key=lambda row: (types[row].value > 0, types[row].stage == "purchase", types[row].value)
    )

"""What the models and factors of a shop's orders share: events' ages, items' demand, and orders as sets."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.placements import has_orders
from sparrec.data.ragged import spans
from sparrec.scorer.training_data import TrainingData

ORDER_DAYS = 30.0  # in a log without times, an order counts as so much older than its user's next

T = TypeVar("T")


def once_for_each(count: Callable[[TrainingData], T]) -> Callable[[TrainingData], T]:
    """A first stage and a factor then hold the same arrays, which a model file stores once."""
    made: WeakKeyDictionary[TrainingData, T] = WeakKeyDictionary()

    @wraps(count)
    def cached(data: TrainingData) -> T:
        if data not in made:
            made[data] = count(data)
        return made[data]

    return cached


@once_for_each
def shuffled_state(data: TrainingData) -> EventLog:
    return shuffled(data.state)


def shuffled(log: EventLog) -> EventLog:
    """With the lines of each order in a random order, so that a model of sequences cannot learn the file's."""
    if not has_orders(log):
        return log
    return log.with_lines_at(np.lexsort((np.random.default_rng(0).random(len(log)), log.baskets)))


def ages_of(log: EventLog, whole: EventLog | None = None) -> np.ndarray:
    """Each event's, in days before the end of the log, or of the `whole` one that it is a part of."""
    whole = log if whole is None else whole
    if log.times is not None:
        return (whole.now - log.times).clip(0) / DAY
    return ORDER_DAYS * has_orders(whole) * (log.baskets[log.offsets[log.owners + 1] - 1] - log.baskets)


def demand(log: EventLog, half_life: float, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Each item's share of the events that have a value, as they fade. Without times they do not."""
    faded = 1 if log.times is None or half_life == np.inf else np.exp2(ages_of(log) / -half_life)
    counts = np.bincount(log.items, faded * weights * log.valued, len(log.catalog))
    counts = counts + 0.5 * counts.mean().clip(1e-9, 1)
    return counts / counts.sum()


def last_orders(queries: Queries, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query and the different items of its last basket, which is its cart if it has one.

    Of a basket with more than `most`, a sample that the order of its lines has no part in.
    """
    log = queries.log
    starts = np.maximum(queries.starts, log.baskets.searchsorted(log.baskets[queries.ends - 1]))
    rows, events = spans(starts, queries.ends)
    keys = np.unique(rows << 32 | log.items[events])
    rows = keys >> 32
    kept = (np.arange(len(rows)) - rows.searchsorted(rows)) % -(-np.bincount(rows) // most)[rows] == 0
    return rows[kept], keys[kept] & 0xFFFFFFFF

"""Which items occur near one another. On a sparse log, counts remember rare pairs that embeddings smooth away."""

from typing import NamedTuple, Self

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.matrices import summed
from sparrec.data.ragged import offsets_of, spans

REACH = 7  # events on either side; one at distance d counts 1/d
KEPT = 50  # neighbours for each item
SHRINKAGE = 3.0  # added to an item's total count, so that a pair seen once gets little
LATEST, FADING = 4, 0.55  # the events of a history that lend their neighbours, each less than the one after it
_EVENTS_AT_ONCE = 2**17


class Neighbours(NamedTuple):
    """Item i has the neighbours at `offsets[i]:offsets[i + 1]`, whose shares sum to less than 1."""

    offsets: np.ndarray
    items: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, log: EventLog) -> Self:
        by_item = np.argsort(log.items, kind="stable")
        in_order = log.items[by_item]
        cuts = np.unique(np.searchsorted(in_order, in_order[::_EVENTS_AT_ONCE]))[1:]  # never within an item's events
        parts = [_nearest(log, events) for events in np.split(by_item, cuts)]
        sources, items, shares = map(np.concatenate, zip(*parts, strict=True))
        return cls(offsets_of(np.bincount(sources, minlength=len(log.catalog))), items, shares)

    def near(self, queries: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A query, an item and a probability, once for each neighbour of that query's latest events."""
        rows, events = queries.events(LATEST)
        weights = FADING ** (queries.ends[rows] - events)
        weights /= np.bincount(rows, weights)[rows]
        sources = queries.log.items[events]
        lender, places = spans(self.offsets[sources], self.offsets[sources + 1])
        rows, items, probs = summed(rows[lender], self.items[places], weights[lender] * self.shares[places])
        return rows, items, probs.astype(np.float32)


def _nearest(log: EventLog, events: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The items of these events, their closest neighbours, and those neighbours' shares."""
    users = log.owners[events]
    starts, ends = (
        np.maximum(events - REACH, log.offsets[users]),
        np.minimum(events + REACH + 1, log.offsets[users + 1]),
    )
    rows, others = spans(starts, ends)
    differ = log.items[events[rows]] != log.items[others]
    events, others = events[rows[differ]], others[differ]
    sources, items, counts = summed(log.items[events], log.items[others], 1 / np.abs(events - others))
    shares = counts / (np.bincount(sources, counts)[sources] + SHRINKAGE)
    order = np.lexsort((-shares, sources))
    kept = order[np.arange(len(order)) - np.searchsorted(sources, sources) < KEPT]
    return sources[kept], items[kept].astype(np.int32), shares[kept].astype(np.float32)

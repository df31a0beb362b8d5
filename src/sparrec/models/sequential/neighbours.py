"""Which items occur near one another. On a sparse log, counts remember rare pairs that embeddings smooth away."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sparrec.data import EventLog, Queries
from sparrec.data.matrices import summed
from sparrec.data.ragged import offsets_of, spans
from sparrec.scorer import Increment
from sparrec.scorer.order_counts import shuffled

REACH = 7  # events on either side; one at distance d counts 1/d
KEPT = 50  # neighbours for each item
SHRINKAGE = 3.0  # added to an item's total count, so that a pair seen once gets little
LATEST, FADING = 4, 0.55  # the events of a history that lend their neighbours, each less than the one after it
COUNTED_A_SECOND, LEAST_COUNTED, MOST_COUNTED = 100_000, 1_000_000, 5_000_000  # events; a second of the time limit


class Neighbours(NamedTuple):
    """Item i has the neighbours at `offsets[i]:offsets[i + 1]`, whose shares sum to less than 1."""

    offsets: np.ndarray
    items: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, log: EventLog) -> Self:
        pairs = cooccurrence(log)
        return cls._strongest(pairs, pairs.sum(axis=1))

    def after(self, increment: Increment) -> Self:
        """The shares go back to counts, as if each old event had had as many neighbours as one of the sample."""
        log, fresh = increment.tails(REACH)
        log, count = shuffled(log), len(log.catalog)
        gained, sample = cooccurrence(log) - cooccurrence(log.select(~fresh)), increment.sample.state
        gained.data = gained.data.clip(0)
        totals = increment.cold_start.counts * cooccurrence(sample).sum() / max(1, len(sample))
        offsets = np.pad(self.offsets, (0, count + 1 - len(self.offsets)), "edge")
        counts = self.shares * (totals + SHRINKAGE).repeat(np.diff(offsets))
        pairs = sparse.csr_array((counts, self.items, offsets), (count, count), copy=True) + gained
        return self._strongest(pairs, np.maximum(totals + gained.sum(axis=1), pairs.sum(axis=1)))

    @classmethod
    def _strongest(cls, counts: sparse.csr_array, totals: np.ndarray) -> Self:
        pairs = counts.tocoo()
        sources, items = pairs.coords
        shares = pairs.data / (totals.astype(np.float64)[sources] + SHRINKAGE)
        order = np.argsort(sources - shares, kind="stable")  # by item, and then by falling share
        kept = order[np.arange(len(order)) - np.searchsorted(sources, sources) < KEPT]
        offsets = offsets_of(np.bincount(sources[kept], minlength=len(totals)))
        return cls(offsets, items[kept].astype(np.int32), shares[kept].astype(np.float32))

    def near(self, queries: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A query, an item and a probability, once for each neighbour of that query's latest events."""
        rows, events = queries.events(LATEST)
        weights = FADING ** (queries.ends[rows] - events)
        weights /= np.bincount(rows, weights)[rows]
        sources = queries.log.items[events]
        lender, places = spans(self.offsets[sources], self.offsets[sources + 1])
        rows, items, probs = summed(rows[lender], self.items[places], weights[lender] * self.shares[places])
        return rows, items, probs.astype(np.float32)


def countable(log: EventLog, time_limit: float | None) -> EventLog:
    """The histories of as many users as there is time and memory to count."""
    most = np.clip(COUNTED_A_SECOND * (time_limit or np.inf), LEAST_COUNTED, MOST_COUNTED)
    if len(log) <= most:
        return log
    return log.select(np.repeat(np.random.default_rng(0).random(len(log.users)) < most / len(log), log.lengths))


def cooccurrence(log: EventLog) -> sparse.csr_array:
    """Items × items, and symmetric. No item counts as near itself."""
    items, pairs = log.items, sparse.csr_array((len(log.catalog),) * 2, dtype=np.float32)
    for distance in range(1, REACH + 1):
        earlier, later = slice(-distance), slice(distance, None)
        near = (log.owners[earlier] == log.owners[later]) & (items[earlier] != items[later])
        weights = np.full(np.count_nonzero(near), 1 / distance, dtype=np.float32)
        pairs += sparse.csr_array((weights, (items[earlier][near], items[later][near])), pairs.shape)
    return pairs + pairs.T

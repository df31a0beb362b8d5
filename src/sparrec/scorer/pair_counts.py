"""How often two items share an order."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparrec.data import EventLog
from sparrec.data.placements import has_orders
from sparrec.scorer.increment import Increment
from sparrec.scorer.order_counts import ages_of, once_for_each
from sparrec.scorer.training_data import TrainingData

PAIR_DAYS = 45.0  # the half-life of the recent counts
SIZE_POWER = 0.5  # an order's weight falls with its size, as a large one holds many pairs by chance
MOST_COUNTED, MOST_PAIRS, LARGEST_ORDER = 50_000_000, 1_500_000, 2000  # pairs in the newest orders; those kept; lines


class PairCounts(NamedTuple):
    """Weighted counts of the orders that hold two items. The two columns are of all time, and of late."""

    starts: np.ndarray  # item i's partners are at `starts[i]:starts[i + 1]`, in rising order
    partners: np.ndarray
    counts: np.ndarray  # pairs × 2, and a last row of zeros for any other pair
    orders: np.ndarray  # likewise for items
    totals: np.ndarray

    def spans(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.starts.take(items, mode="clip"), self.starts.take(items + 1, mode="clip")

    def after(self, increment: Increment) -> "PairCounts":
        """With the new orders. A pair that was too weak to be kept starts again from nothing."""
        return increment.once(PairCounts, lambda: _incremented(self, increment))


class _Sums(NamedTuple):
    """The two columns as complex numbers, so that one product gives both."""

    pairs: sparse.csr_array
    orders: np.ndarray
    total: np.ndarray


@once_for_each
def pair_counts(data: TrainingData) -> PairCounts:
    return _strongest(_summed(data.log, data.log))


def _incremented(old: PairCounts, increment: Increment) -> PairCounts:
    whole, count = increment.data.log, len(increment.data.known)
    fading, more = 0.5 ** (increment.days / PAIR_DAYS), count + 1 - len(old.starts)
    counts, orders, total = (own[..., 0] + 1j * fading * own[..., 1] for own in (old.counts, old.orders, old.totals))
    pairs = sparse.csr_array((counts[:-1], old.partners, np.pad(old.starts, (0, more), "edge")), (count, count))
    sums = _Sums(pairs, np.pad(orders[:-1], (0, more)), total)
    # Without times, a user's new order ages their earlier ones.
    timed, after = whole.times is not None, increment.after
    for sign, log in [(1, after.select(increment.fresh))] if timed else [(1, after), (-1, increment.before)]:
        sums = _Sums(*(own + sign * change for own, change in zip(sums, _summed(log, whole), strict=True)))
    for own in (sums.pairs.data, sums.orders):
        own.real, own.imag = own.real.clip(0), own.imag.clip(0)
    return _strongest(sums)


def _summed(log: EventLog, whole: EventLog) -> _Sums:
    """For some events of the `whole` log. In one without orders, a visit stands for an order."""
    groups = (log.baskets if has_orders(whole) else log.visits)[log.valued]
    shape = groups.max(initial=0) + 1, len(log.catalog)
    lines = sparse.csr_array((np.ones(len(groups), np.float32), (groups, log.items[log.valued])), shape)
    lines.data[:], sizes, ages = 1, np.diff(lines.indptr), np.zeros(shape[0])
    ages[groups] = ages_of(log, whole)[log.valued]
    newest = np.argsort(ages, kind="stable")
    newest = newest[(sizes[newest] > 0) & (sizes[newest] <= LARGEST_ORDER)]
    newest = newest[np.square(sizes[newest], dtype=np.int64).cumsum() <= MOST_COUNTED]
    weights = (sizes[newest] ** -SIZE_POWER * (1 + 1j * 0.5 ** (ages[newest] / PAIR_DAYS))).astype(np.complex64)
    lines = lines[newest]
    return _Sums(lines.T.tocsr() @ (sparse.diags_array(weights) @ lines), weights @ lines, weights.sum(keepdims=True))


def _strongest(sums: _Sums) -> PairCounts:
    pairs = sums.pairs.tocoo()
    sources, partners, counts = (own[pairs.row != pairs.col] for own in (pairs.row, pairs.col, pairs.data))
    if len(counts) > MOST_PAIRS:
        strengths = (counts.real + 2 * counts.imag) / np.sqrt(sums.orders.real + 1)[sources]
        kept = np.sort(np.argpartition(-strengths, MOST_PAIRS)[:MOST_PAIRS])
        sources, partners, counts = sources[kept], partners[kept], counts[kept]
    table = sparse.csr_array((counts, (sources, partners)), pairs.shape)
    table.sort_indices()
    counts, orders, totals = map(_two_columns, (np.append(table.data, 0), np.append(sums.orders, 0), sums.total))
    return PairCounts(table.indptr.astype(np.int64), table.indices.astype(np.int32), counts, orders, totals[0])


def _two_columns(numbers: np.ndarray) -> np.ndarray:
    return np.column_stack([numbers.real, numbers.imag]).astype(np.float32)

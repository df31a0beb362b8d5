"""How often two items share an order."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparrec.data.placements import has_orders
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


@once_for_each
def pair_counts(data: TrainingData) -> PairCounts:
    """In a log without orders, a visit stands for one."""
    log, count = data.log, len(data.known)
    groups = (log.baskets if has_orders(log) else log.visits)[log.valued]
    shape = groups.max(initial=0) + 1, count
    lines = sparse.csr_array((np.ones(len(groups), np.float32), (groups, log.items[log.valued])), shape)
    lines.data[:], sizes, ages = 1, np.diff(lines.indptr), np.zeros(shape[0])
    ages[groups] = ages_of(log)[log.valued]
    newest = np.argsort(ages, kind="stable")
    newest = newest[(sizes[newest] > 0) & (sizes[newest] <= LARGEST_ORDER)]
    newest = newest[np.square(sizes[newest], dtype=np.int64).cumsum() <= MOST_COUNTED]
    # As complex numbers, one product gives both columns.
    weights = (sizes[newest] ** -SIZE_POWER * (1 + 1j * 0.5 ** (ages[newest] / PAIR_DAYS))).astype(np.complex64)
    lines = lines[newest]
    pairs, orders = (lines.T.tocsr() @ (sparse.diags_array(weights) @ lines)).tocoo(), weights @ lines
    sources, partners, counts = (own[pairs.row != pairs.col] for own in (pairs.row, pairs.col, pairs.data))
    if len(counts) > MOST_PAIRS:
        strengths = (counts.real + 2 * counts.imag) / np.sqrt(orders.real + 1)[sources]
        kept = np.argpartition(-strengths, MOST_PAIRS)[:MOST_PAIRS]
        sources, partners, counts = sources[kept], partners[kept], counts[kept]
    table = sparse.csr_array((counts, (sources, partners)), (count, count))
    table.sort_indices()
    counts, orders, totals = (
        _two_columns(own) for own in (np.append(table.data, 0), np.append(orders, 0), weights.sum(keepdims=True))
    )
    return PairCounts(table.indptr.astype(np.int64), table.indices.astype(np.int32), counts, orders, totals[0])


def _two_columns(numbers: np.ndarray) -> np.ndarray:
    return np.column_stack([numbers.real, numbers.imag]).astype(np.float32)

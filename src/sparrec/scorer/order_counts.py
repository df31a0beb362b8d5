"""What the models and factors of a shop's orders count. Each reads an order as a set, and is made once for its data."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.placements import has_orders
from sparrec.data.ragged import spans
from sparrec.scorer.training_data import TrainingData

ORDER_DAYS = 30.0  # in a log without times, an order counts as so much older than its user's next
PAIR_DAYS, TASTE_DAYS = 45.0, 120.0  # half-lives
SIZE_POWER = 0.5  # an order's weight falls with its size, as a large one holds many pairs by chance
MOST_COUNTED, MOST_PAIRS, LARGEST_ORDER = 50_000_000, 1_500_000, 2000  # pairs in the newest orders; those kept; lines
RANK, EMBEDDED, MOST_LIKES, POWER_ITERATIONS = 96, 20_000, 3_000_000, 3
RIDGE = 2.0  # times the median of the squared singular values
SHRINKAGE = 5.0  # likes that are added to a user's, where a history is scaled to a length of 1
LONGEST = 3000  # events of a history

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
    """With the lines of each order in a random order, so that a model of sequences cannot learn the file's."""
    log = data.state
    if not has_orders(log):
        return log
    return log.with_lines_at(np.lexsort((np.random.default_rng(0).random(len(log)), log.baskets)))


def ages_of(log: EventLog) -> np.ndarray:
    """Each event's, in days before the log's end."""
    if log.times is not None:
        return (log.now - log.times).clip(0) / DAY
    return ORDER_DAYS * has_orders(log) * (log.baskets[log.offsets[log.owners + 1] - 1] - log.baskets)


def demand(log: EventLog, half_life: float, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Each item's share of the events that have a value, as they fade. Without times they do not."""
    faded = 1 if log.times is None or half_life == np.inf else 0.5 ** (ages_of(log) / half_life)
    counts = np.bincount(log.items, faded * weights * log.valued, len(log.catalog))
    counts = counts + 0.5 * counts.mean().clip(1e-9, 1)
    return counts / counts.sum()


class PairCounts(NamedTuple):
    """Weighted counts of the orders that hold two items. The two columns are of all time, and of late."""

    starts: np.ndarray  # item i's partners are at `starts[i]:starts[i + 1]`, in rising order
    partners: np.ndarray
    counts: np.ndarray  # pairs × 2, and a last row of zeros for any other pair
    orders: np.ndarray  # likewise for items
    totals: np.ndarray

    def spans(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.starts.take(items, mode="clip"), self.starts.take(items + 1, mode="clip")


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


class Tastes(NamedTuple):
    """A truncated SVD of users × items, in which old likes fade, filtered as a ridge regression would be."""

    rows: np.ndarray  # each item's row of `embeddings`; the last entry and the last row are for items without one
    embeddings: np.ndarray
    basket_days: float  # how much older a basket counts than the next, without times

    def rows_of(self, items: np.ndarray) -> np.ndarray:
        return self.rows.take(items, mode="clip")

    def of(self, queries: Queries, half_lives: Sequence[float] = (TASTE_DAYS,)) -> np.ndarray:
        """Half-lives × queries × the rank. Likes fade from each history's own end."""
        log, (rows, events) = queries.log, queries.events(LONGEST)
        rows, events = rows[liked := log.values[events] > 0], events[liked]
        ends, shape = queries.ends[rows] - 1, (len(queries), len(self.embeddings))
        if log.times is None:
            ages = self.basket_days * (log.baskets[ends] - log.baskets[events])
        else:
            ages = (log.times[ends] - log.times[events]) / DAY
        likes = _likes(rows, self.rows_of(log.items[events]), ages, half_lives, shape)
        return (likes @ self.embeddings).reshape(len(half_lives), len(queries), -1)


@once_for_each
def tastes(data: TrainingData) -> Tastes:
    log, rng = data.state, np.random.default_rng(0)
    kept = (rng.random(len(log.users)) < MOST_LIKES / max(1, len(log)))[log.owners] & log.valued
    counts = np.bincount(log.items[kept], minlength=len(data.known))
    common = np.argsort(-counts, kind="stable")[: min(EMBEDDED, np.count_nonzero(counts))]
    rows = np.full(len(counts) + 1, len(common), dtype=np.int32)
    rows[common] = np.arange(len(common))
    shape = len(log.users), len(common) + 1
    likes = _likes(log.owners[kept], rows[log.items[kept]], ages_of(log)[kept], [TASTE_DAYS], shape)
    vectors = rng.standard_normal((likes.shape[1], RANK), np.float32)
    for _ in range(POWER_ITERATIONS):
        vectors = torch.linalg.qr(torch.from_numpy(likes.T @ (likes @ vectors))).Q.numpy()
    squares, rotation = np.linalg.eigh((users := likes @ vectors).T @ users)
    squares = squares.clip(0)
    embeddings = vectors @ rotation * np.sqrt(squares / (squares + RIDGE * np.median(squares) + 1e-6))
    return Tastes(rows, embeddings.astype(np.float32), ORDER_DAYS * has_orders(log))


def _likes(
    rows: np.ndarray, columns: np.ndarray, ages: np.ndarray, half_lives: Sequence[float], shape: tuple[int, int]
) -> sparse.csr_array:
    """For each half-life in turn, rows of about a length of 1. An item counts by its latest like."""
    keys, latest = np.unique((rows.astype(np.int64) << 32 | columns)[::-1], return_index=True)
    count, lives = shape[0] * len(half_lives), np.array(half_lives)[:, None]
    rows = ((keys >> 32) + shape[0] * np.arange(len(lives))[:, None]).ravel()
    columns = np.tile(keys & 0xFFFFFFFF, len(lives))
    weights = (0.5 ** (ages[::-1][latest] / lives)).ravel() * (columns < shape[1] - 1)  # the last has no item
    weights = (weights / np.sqrt(np.bincount(rows, weights**2, count) + SHRINKAGE)[rows]).astype(np.float32)
    return sparse.csr_array((weights, columns, rows.searchsorted(np.arange(count + 1))), (count, shape[1]))

"""Embeddings of items and of histories, from who likes what."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.placements import has_orders
from sparrec.data.ragged import tally
from sparrec.scorer.increment import Increment
from sparrec.scorer.order_counts import ORDER_DAYS, ages_of, once_for_each
from sparrec.scorer.training_data import TrainingData

TASTE_DAYS = 120.0  # the half-life of a like
RANK, EMBEDDED, MOST_LIKES, POWER_ITERATIONS = 96, 20_000, 3_000_000, 3
RIDGE = 2.0  # times the median of the squared singular values
SHRINKAGE = 5.0  # likes that are added to a user's, where a history is scaled to a length of 1
LONGEST = 3000  # events of a history


class Tastes(NamedTuple):
    """A truncated SVD of users × items, in which old likes fade, filtered as a ridge regression would be."""

    rows: np.ndarray  # each item's row of `embeddings`; the last entry and the last row are for items without one
    embeddings: np.ndarray
    basket_days: float  # how much older a basket counts than the next, without times
    squares: np.ndarray | None = None  # of the singular values, which an update needs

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

    def after(self, increment: Increment) -> "Tastes":
        if self.squares is None:
            return tastes(increment.data)
        return increment.once(Tastes, lambda: _incremented(self, increment))


@once_for_each
def tastes(data: TrainingData) -> Tastes:
    log, rng = data.state, np.random.default_rng(0)
    kept = (rng.random(len(log.users)) < _counted_share(log))[log.owners] & log.valued
    rows = _rows(np.bincount(log.items[kept], minlength=len(data.known)))
    shape = len(log.users), rows[-1] + 1
    likes = _likes(log.owners[kept], rows[log.items[kept]], ages_of(log)[kept], [TASTE_DAYS], shape)
    vectors = rng.standard_normal((likes.shape[1], RANK), np.float32)
    for _ in range(POWER_ITERATIONS):
        vectors = _orthonormal(likes.T @ (likes @ vectors))
    return _filtered(rows, vectors, (users := likes @ vectors).T @ users, log)


def _incremented(old: Tastes, increment: Increment) -> Tastes:
    """An incremental SVD. The low-rank form stands for the old XᵀX, to which the changed users add their difference."""
    assert old.squares is not None
    whole = increment.data.state
    rows = _rows(tally(whole.items, len(increment.data.known), whole.valued))
    items, basis = np.flatnonzero(rows < rows[-1]), np.zeros((rows[-1] + 1, len(old.squares)), dtype=np.float32)
    basis[rows[items]] = (old.embeddings / np.linalg.norm(old.embeddings, axis=0).clip(1e-9))[old.rows_of(items)]

    def likes_of(log: EventLog, younger_by: float = 0.0) -> sparse.csr_array:
        kept, shape = log.valued, (len(log.users), len(basis))
        return _likes(
            log.owners[kept], rows[log.items[kept]], ages_of(log, whole)[kept] - younger_by, [TASTE_DAYS], shape
        )

    after, before, share = likes_of(increment.after), likes_of(increment.before), _counted_share(whole)
    # Rows are scaled to about a length of 1, so they fade more slowly than their likes. The sample tells how fast.
    faded, unfaded = (np.square(likes_of(increment.sample.state, days).data).sum() for days in (0, increment.days))
    squares = (old.squares * faded / max(unfaded, 1e-9)).astype(np.float32)

    def gram_times(vectors: np.ndarray) -> np.ndarray:
        change = after.T @ (after @ vectors) - before.T @ (before @ vectors)
        return basis @ (squares[:, None] * (basis.T @ vectors)) + np.float32(share) * change

    probes = after.T @ np.random.default_rng(0).standard_normal(
        (after.shape[0], RANK), np.float32
    )  # for new directions
    vectors = _orthonormal(gram_times(_orthonormal(np.hstack([basis, probes]))))
    return _filtered(rows, vectors, vectors.T @ gram_times(vectors), whole)


def _counted_share(log: EventLog) -> float:
    return min(1.0, MOST_LIKES / max(1, len(log)))


def _rows(counts: np.ndarray) -> np.ndarray:
    common = np.argsort(-counts, kind="stable")[: min(EMBEDDED, np.count_nonzero(counts))]
    rows = np.full(len(counts) + 1, len(common), dtype=np.int32)
    rows[common] = np.arange(len(common))
    return rows


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    return torch.linalg.qr(torch.from_numpy(vectors)).Q.numpy()


def _filtered(rows: np.ndarray, vectors: np.ndarray, gram: np.ndarray, log: EventLog) -> Tastes:
    """From XᵀX in the basis of these vectors."""
    squares, rotation = np.linalg.eigh(gram)
    squares, rotation = squares[-RANK:].clip(0), rotation[:, -RANK:]
    embeddings = vectors @ rotation * np.sqrt(squares / (squares + RIDGE * np.median(squares) + 1e-6))
    return Tastes(rows, embeddings.astype(np.float32), ORDER_DAYS * has_orders(log), squares)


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

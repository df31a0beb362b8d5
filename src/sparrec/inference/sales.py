"""A log's sales as sparse matrices, for the lists that any model gives from its events alone."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from sparrec.data import EventLog
from sparrec.scorer import TrainingData

T = TypeVar("T")


def once(data: TrainingData, name: str, make: Callable[[], T]) -> T:
    """Made when it is first needed, and shared with the copies that `with_items` makes from then on."""
    data.cache = {} if data.cache is None else data.cache
    return data.cached(name, make)


def bought(log: EventLog) -> np.ndarray:
    """Marks the purchases. Where there are none, any event with a value counts."""
    purchases = log.valued & np.array([kind.stage == "purchase" for kind in log.event_types])[log.kinds]
    return purchases if purchases.any() else log.valued


def ages(times: np.ndarray, now: int) -> np.ndarray:
    """From 0 for now to about 1 for the oldest, whatever the log's span. A few wrong dates do not stretch it."""
    return ((now - times) / max(1, now - np.quantile(times, 0.02))).clip(0)


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """With 1 for each of these pairs, however often it comes."""
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
    matrix.data[:] = 1
    return matrix


def leading_axes(matrix: sparse.csr_array | np.ndarray, rank: int) -> np.ndarray:
    """Columns × at most `rank`: about the span of its leading right singular vectors, by subspace iteration."""
    axes = np.random.default_rng(0).standard_normal((matrix.shape[1], min(rank, matrix.shape[1])), np.float32)
    for _ in range(3):
        # Made orthonormal through their Gram matrix, which for millions of rows is many times faster than QR.
        wide = (matrix.T @ (matrix @ axes)).astype(float)
        sizes, turns = np.linalg.eigh(wide.T @ wide)
        kept = sizes > 1e-11 * sizes.max(initial=0)
        axes = (wide @ (turns[:, kept] / np.sqrt(sizes[kept]))).astype(np.float32)
    return axes


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)

"""Sparse matrices: of histories, for the models that ignore their order, and of sums over pairs."""

import numpy as np
from scipy import sparse

from sparrec.data import Queries


def liked_matrix(queries: Queries, fade: float = 1.0, disliked: float = 0.0) -> sparse.csr_array:
    """Queries × items. An item has 1 if its latest event has a value, else `disliked`, times `fade` for each newer."""
    log, (rows, events) = queries.log, queries.last_meetings()
    weights = np.where(log.values[events] > 0, 1.0, disliked)
    if fade != 1:
        weights *= fade ** (queries.ends[rows] - 1 - events)
    matrix = sparse.csr_array((weights, (rows, log.items[events])), (len(queries), len(log.catalog)), dtype=np.float32)
    matrix.eliminate_zeros()
    return matrix


def summed(left: np.ndarray, right: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each different pair, in order, with the sum of its amounts."""
    keys, pairs = np.unique(left.astype(np.int64) << 32 | right, return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, np.bincount(pairs, amounts)

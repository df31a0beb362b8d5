"""How good ranked lists are. Each metric gives one figure per query, and zero where nothing is relevant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparrec.ranking.lists import EMPTY, Pairs

NEAR_ZERO = 0.001  # an NDCG below this tells no model from another


@dataclass(frozen=True, eq=False)
class Hits:
    found: np.ndarray  # queries × k: whether the item in that place is relevant
    relevant: np.ndarray  # how many different items are relevant to each query

    @classmethod
    def of(cls, lists: np.ndarray, truth: Pairs, k: int) -> Self:
        """Checks the first k places of `lists`. A shorter list misses in the places that it lacks."""
        keys = np.unique(truth.rows.astype(np.int64) << 32 | truth.items)
        lists = lists[:, :k]
        found = np.zeros((len(lists), k), dtype=bool)
        found[:, : lists.shape[1]] = np.isin(np.arange(len(lists))[:, None] << 32 | lists, keys) & (lists != EMPTY)
        return cls(found, np.bincount(keys >> 32, minlength=len(lists)))

    @property
    def places(self) -> np.ndarray:
        return np.arange(1, self.found.shape[1] + 1)

    @property
    def attainable(self) -> np.ndarray:
        """The hits of a perfect list; at least one, to divide by."""
        return self.relevant.clip(1, self.found.shape[1])


def hit_rate(hits: Hits) -> np.ndarray:
    return hits.found.max(axis=1).astype(np.float64)


def ndcg(hits: Hits) -> np.ndarray:
    gains = 1 / np.log2(hits.places + 1)
    return (hits.found * gains).sum(axis=1) / gains.cumsum()[hits.attainable - 1]


def precision(hits: Hits) -> np.ndarray:
    return hits.found.mean(axis=1)


def recall(hits: Hits) -> np.ndarray:
    return hits.found.sum(axis=1) / hits.relevant.clip(1)


def average_precision(hits: Hits) -> np.ndarray:
    return (hits.found * hits.found.cumsum(axis=1) / hits.places).sum(axis=1) / hits.attainable


def reciprocal_rank(hits: Hits) -> np.ndarray:
    return (hits.found / hits.places).max(axis=1)


METRICS: dict[str, Callable[[Hits], np.ndarray]] = {
    "hr": hit_rate,
    "ndcg": ndcg,
    "precision": precision,
    "recall": recall,
    "map": average_precision,
    "mrr": reciprocal_rank,
}


def coverage(lists: np.ndarray, items: int) -> float:
    """The share of the catalogue that is in at least one list."""
    return len(np.unique(lists[lists != EMPTY])) / items

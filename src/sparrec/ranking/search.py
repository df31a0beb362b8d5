"""The best allowed items for a vector. A graph proposes some, and their exact products decide."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from sparrec.ranking.graph import Graph
from sparrec.ranking.lists import Mask, Ranked

LEAST_EFFORT, MOST_EFFORT = 64, 4096
MARGIN = 4  # candidates for each place of a list, as the last that a graph finds are the least sure
STEP_COST = 24  # one more candidate from the graph costs about as much as this many exact products
GATHER_COST = 4  # so does picking a row out, against passing over the whole table
SAMPLED = 8192  # items that stand for the rest in a softmax's total
CHECKED_PLACES = 10

Scored = tuple[np.ndarray, np.ndarray]  # different items, and a score for each


def outside(items: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`~np.isin`, whose preparations take several times longer than this for the few items of one list."""
    others = np.sort(others)
    return others.searchsorted(items) == others.searchsorted(items, "right")


def hidden_by(mask: Mask) -> np.ndarray:
    """For the mask of one query."""
    return np.zeros(0, dtype=np.int64) if mask.hidden is None else mask.hidden.items


class SampledNormaliser:
    """Estimates a softmax's total at a cost that does not grow with the catalogue. Up to SAMPLED items, it is exact."""

    def __init__(self, vectors: np.ndarray) -> None:
        items = np.sort(np.random.default_rng(0).choice(len(vectors), min(SAMPLED, len(vectors)), replace=False))
        self.vectors, self._sample = vectors, (items, vectors[items])

    def log_total(self, query: np.ndarray, near: np.ndarray, without: np.ndarray) -> float:
        """log Σ exp(product) over all items but some. Those `near` count exactly, and a fixed sample for the others."""
        (sampled, vectors), left_out = self._sample, np.unique(without)
        counted = near[outside(near, left_out)]
        taken = np.concatenate([counted, left_out])
        places = np.searchsorted(sampled, taken).clip(max=len(sampled) - 1)
        rest = np.delete(vectors @ query, places[sampled[places] == taken])
        weight = max(1, len(self.vectors) - len(taken)) / max(1, len(rest))
        logits = np.concatenate([self.vectors[counted] @ query, rest + math.log(weight)])
        return float(torch.from_numpy(logits).logsumexp(0))  # SciPy's takes as long as the search


@dataclass(frozen=True, eq=False)
class Search:
    graph: Graph
    vectors: np.ndarray  # of all items. Those added after the graph was built are always candidates.
    effort: int = LEAST_EFFORT  # the candidates that the graph is asked for at first
    recall: float = 1.0  # as last measured

    def top(self, queries: np.ndarray, mask: Mask, k: int) -> Ranked:
        ranked = Ranked.empty(len(queries), k)
        for row, query in enumerate(queries):
            hidden = hidden_by(mask[np.array([row])])
            ranked.put(row, *self.best(query, self.near(query), mask.allowed, hidden, k))
        return ranked

    def near(self, query: np.ndarray, count: int = 0) -> np.ndarray:
        added = np.arange(self.graph.covered, len(self.vectors))
        return np.concatenate([self.graph.nearest(query, count or self.effort), added])

    def best(self, query: np.ndarray, near: np.ndarray, allowed: np.ndarray, hidden: np.ndarray, k: int) -> Scored:
        """At least k items that are allowed and not hidden, or all of them, with their products.

        Where too few of those `near` it pass, the search widens for as long as that is cheaper than trying all.
        """
        count = self.effort
        while True:
            free, products = allowed[near] & outside(near, hidden), self.vectors[near] @ query
            # Only the graph's best say how deep the search has gone. The others may be anywhere in the order.
            found = near < self.graph.covered
            if (passed := np.count_nonzero(free[found][np.argsort(-products[found])[:count]])) >= MARGIN * k:
                return near[free], products[free]
            count = int(count * max(2, 1.5 * MARGIN * k / (passed + 1)))
            if count * STEP_COST >= min(int(np.count_nonzero(allowed)), len(self.vectors) // GATHER_COST):
                return self._exact(query, allowed, hidden)
            near = self.near(query, count)

    def tuned(self, queries: np.ndarray, mask: Mask, recall: float) -> Self:
        """With the least effort that finds this share of these queries' best items, or else with the most."""
        k = min(CHECKED_PLACES, len(self.vectors))
        exact = Ranked.empty(len(queries), k)
        for row, query in enumerate(queries):
            exact.put(row, *self._exact(query, mask.allowed, hidden_by(mask[np.array([row])])))
        # Scores are compared, not items, as any of several equal items will do.
        listed = exact.scores > -np.inf
        bars = np.where(listed, exact.scores, np.inf).min(1, keepdims=True, initial=np.inf)
        bars = np.where(bars > 0, 1 - 1e-6, 1 + 1e-6) * bars
        return self.deepened(lambda search: (search.top(queries, mask, k).scores >= bars)[listed], recall)

    def deepened(self, finds: Callable[[Self], np.ndarray], recall: float) -> Self:
        """With more effort, until this share of what `finds` gives is true, or else with the most."""
        search = self
        while True:
            found = finds(search)
            search = replace(search, recall=float(found.mean()) if len(found) else 1.0)
            if search.recall >= recall or search.effort == MOST_EFFORT:
                return search
            search = replace(search, effort=min(MOST_EFFORT, search.effort * 3 // 2))

    def _exact(self, query: np.ndarray, allowed: np.ndarray, hidden: np.ndarray) -> Scored:
        allowed = allowed.copy()
        allowed[hidden] = False
        items = np.flatnonzero(allowed)
        few = len(items) * GATHER_COST < len(allowed)
        return items, self.vectors[items] @ query if few else (self.vectors @ query)[items]

    @cached_property
    def normaliser(self) -> SampledNormaliser:
        return SampledNormaliser(self.vectors)

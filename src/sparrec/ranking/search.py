"""The best allowed items for a vector. A graph proposes some, and their exact products decide."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp

from sparrec.ranking.graph import Graph
from sparrec.ranking.lists import Mask, Pairs, Ranked

LEAST_EFFORT, MOST_EFFORT = 64, 4096
MARGIN = 4  # candidates for each place of a list, as the last that a graph finds are the least sure
STEP_COST = 16  # one more candidate from the graph costs about as much as this many exact products
GATHER_COST = 4  # so does picking a row out, against passing over the whole table
SAMPLED = 8192  # items that stand for the rest in a softmax's total
CHECKED_PLACES = 10

Scored = tuple[np.ndarray, np.ndarray]  # different items, and a score for each


@dataclass(frozen=True, eq=False)
class Search:
    graph: Graph
    vectors: np.ndarray  # of all items. Those added after the graph was built are always candidates.
    effort: int = LEAST_EFFORT  # the candidates that the graph is asked for at first
    recall: float = 1.0  # as `tuned` measured it

    def top(self, queries: np.ndarray, mask: Mask, k: int) -> Ranked:
        ranked = Ranked.empty(len(queries), k)
        for row, query in enumerate(queries):
            ranked.put(row, *self.best(query, self.near(query), mask[np.array([row])], k))
        return ranked

    def near(self, query: np.ndarray, count: int = 0) -> np.ndarray:
        added = np.arange(self.graph.covered, len(self.vectors))
        return np.concatenate([self.graph.nearest(query, count or self.effort), added])

    def best(self, query: np.ndarray, near: np.ndarray, mask: Mask, k: int) -> Scored:
        """At least k items that one query's mask permits, or all of them, with their products.

        Where too few of those `near` it pass, the search widens for as long as that is cheaper than trying all.
        """
        count, allowed = self.effort, 0
        while True:
            items = near[mask.permits(Pairs(np.zeros_like(near), near))]
            if (passed := np.count_nonzero(items < self.graph.covered)) >= MARGIN * k:
                return items, self.vectors[items] @ query
            allowed = allowed or int(np.count_nonzero(mask.allowed))
            count = int(count * max(2, 1.5 * MARGIN * k / (passed + 1)))
            if count * STEP_COST >= min(allowed, len(self.vectors) // GATHER_COST):
                return self._exact(query, mask)
            near = self.near(query, count)

    def log_total(self, query: np.ndarray, near: np.ndarray, without: np.ndarray) -> float:
        """log Σ exp(product) over all items but some. Those `near` count exactly, and a fixed sample for the others."""
        (sample, vectors), counted = self._sample, np.setdiff1d(near, without)
        taken = np.concatenate([counted, np.unique(without)])
        rest = (vectors @ query)[~np.isin(sample, taken, assume_unique=True, kind="sort")]
        weight = max(1, len(self.vectors) - len(taken)) / max(1, len(rest))
        return float(logsumexp(np.concatenate([self.vectors[counted] @ query, rest + np.log(weight)])))

    def tuned(self, queries: np.ndarray, mask: Mask, recall: float) -> Self:
        """With the least effort that finds this share of these queries' best items, or else with the most."""
        k, masks = min(CHECKED_PLACES, len(self.vectors)), [mask[np.array([row])] for row in range(len(queries))]
        exact = Ranked.empty(len(queries), k)
        for row, query in enumerate(queries):
            exact.put(row, *self._exact(query, masks[row]))
        # Scores are compared, not items, as any of several equal items will do.
        listed = exact.scores > -np.inf
        bars = np.where(listed, exact.scores, np.inf).min(1, keepdims=True, initial=np.inf)
        bars = np.where(bars > 0, 1 - 1e-6, 1 + 1e-6) * bars
        search = replace(self, effort=LEAST_EFFORT)
        while True:
            found = (search.top(queries, mask, k).scores >= bars)[listed]
            search = replace(search, recall=float(found.mean()) if len(found) else 1.0)
            if search.recall >= recall or search.effort == MOST_EFFORT:
                return search
            search = replace(search, effort=min(MOST_EFFORT, search.effort * 3 // 2))

    def _exact(self, query: np.ndarray, mask: Mask) -> Scored:
        allowed = mask.allowed.copy()
        if mask.hidden is not None:
            allowed[mask.hidden.items] = False
        items = np.flatnonzero(allowed)
        few = len(items) * GATHER_COST < len(allowed)
        return items, self.vectors[items] @ query if few else (self.vectors @ query)[items]

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.vectors)
        items = np.sort(np.random.default_rng(0).choice(count, min(SAMPLED, count), replace=False))
        return items, self.vectors[items]

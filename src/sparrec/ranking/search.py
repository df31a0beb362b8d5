"""The best allowed items for a batch of embeddings. An index proposes some, and their exact products decide."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from sparrec.ranking.cells import FROM_CELLS, Cells
from sparrec.ranking.graph import Graph
from sparrec.ranking.lists import EMPTY, Mask, Pairs, Ranked
from sparrec.ranking.shortlist import NO_PAIRS, SAMPLED, SampledNormaliser, SharedItems, Shortlist, union
from sparrec.ranking.top import top_k, top_of_pairs

LEAST_EFFORT = 64
MARGIN = 4  # candidates for each place of a list, as the last that an index finds are the least sure
STEP_COST = 24  # one more unit of effort costs about as much as this many exact products
GATHER_COST = 4  # so does picking a row out, against passing over the whole table
FEW_CANDIDATES = 2**14  # so many cost little, however small the catalogue
CHECKED_PLACES = 10
_PRODUCTS_AT_ONCE, _EXACT_AT_ONCE = 2**21, 2**23


@dataclass(frozen=True, eq=False)
class Search:
    source: Cells | Graph
    vectors: np.ndarray  # of all items. Those added after the index was built are always candidates.
    effort: int = LEAST_EFFORT  # how many of a query's best items the index is asked for at first
    recall: float = 1.0  # as last measured
    exact: bool = False  # whether the index found too little to be of use, so that all items are scored

    def top(self, queries: np.ndarray, mask: Mask, k: int) -> Ranked:
        if self.exact:
            return self._among_all(queries, mask, k)
        return self._top(queries, mask, k, self.effort)

    def batch_size(self, effort: int = 0) -> int:
        """The queries whose shortlists may be held at once."""
        return max(1, _PRODUCTS_AT_ONCE // (SAMPLED + len(self._shared.items) + FROM_CELLS * (effort or self.effort)))

    def near(self, queries: np.ndarray, effort: int = 0) -> Shortlist:
        found = self.source.nearest(queries, effort or self.effort)
        own = Pairs(np.arange(len(found)).repeat([len(items) for items in found]), np.concatenate(found))
        return Shortlist.of(self.vectors, queries, self._shared, own)

    def best(self, queries: np.ndarray, near: Shortlist, mask: Mask, k: int, effort: int = 0) -> Ranked:
        """Where too few of those `near` a query pass the mask, its search widens while that costs less than all."""
        effort = effort or self.effort
        pairs, products = near.top(effort)
        free = mask.permits(pairs)
        pairs = Pairs(pairs.rows[free], pairs.items[free])
        ranked = top_of_pairs(pairs, products[free], Mask(mask.allowed), len(queries), k)
        passed = pairs.counts(len(queries))
        if len(short := np.flatnonzero(passed < MARGIN * k)):
            efforts = (effort * np.maximum(2, 1.5 * MARGIN * k / (passed[short] + 1))).astype(int)
            efforts[efforts * STEP_COST >= min(np.count_nonzero(mask.allowed), len(self.vectors) // GATHER_COST)] = 0
            for wider in np.unique(efforts).tolist():
                rows = short[efforts == wider]
                asked = queries[rows], mask[rows], k
                ranked[rows] = self._top(*asked, wider) if wider else self._among_all(*asked)
        return ranked

    def tuned(self, queries: np.ndarray, mask: Mask, recall: float) -> Self:
        """With the least effort that finds this share of these queries' best items."""
        k = min(CHECKED_PLACES, len(self.vectors))
        exact = self._among_all(queries, mask, k)
        # Scores are compared, not items, as any of several equal items will do.
        listed = exact.items != EMPTY
        bars = np.where(listed, exact.scores, np.inf).min(1, keepdims=True, initial=np.inf)
        bars = np.where(bars > 0, 1 - 1e-6, 1 + 1e-6) * bars
        return self.deepened(lambda search: (search.top(queries, mask, k).scores >= bars)[listed], recall)

    def deepened(self, finds: Callable[[Self], np.ndarray], recall: float) -> Self:
        """With more effort, until this share of what `finds` gives is true, or until exact search costs less."""
        search = self
        while not search.exact:
            found = finds(search)
            search = replace(search, recall=float(found.mean()) if len(found) else 1.0)
            if search.recall >= recall:
                break
            search = replace(search, effort=search.effort * 3 // 2)
            if FROM_CELLS * search.effort > max(FEW_CANDIDATES, len(self.vectors) // (2 * GATHER_COST)):
                search = replace(self, recall=1.0, exact=True)
        return search

    def _top(self, queries: np.ndarray, mask: Mask, k: int, effort: int) -> Ranked:
        ranked = Ranked.empty(len(queries), k)
        for rows in _batches(len(queries), self.batch_size(effort)):
            ranked[rows] = self.best(queries[rows], self.near(queries[rows], effort), mask[rows], k, effort)
        return ranked

    def _among_all(self, queries: np.ndarray, mask: Mask, k: int) -> Ranked:
        ranked, items = Ranked.empty(len(queries), k), np.flatnonzero(mask.allowed)
        if len(items) * GATHER_COST >= len(mask.allowed):
            for rows in _batches(len(queries), max(8, _EXACT_AT_ONCE // len(mask.allowed))):
                scores = torch.from_numpy(queries[rows]) @ torch.from_numpy(self.vectors).T
                ranked[rows] = top_k(scores, mask[rows], k)
            return ranked
        allowed = SharedItems.of(self.vectors, items)
        for rows in _batches(len(queries), max(8, _EXACT_AT_ONCE // max(1, len(items)))):
            few = Shortlist.of(self.vectors, queries[rows], allowed, NO_PAIRS)
            few.products[few.places(union(mask[rows].hidden))] = -np.inf
            ranked[rows] = top_of_pairs(*few.top(k), Mask(mask.allowed), len(rows), k)
        return ranked

    @cached_property
    def _shared(self) -> SharedItems:
        added = np.arange(self.source.covered, len(self.vectors))
        return SharedItems.of(self.vectors, np.concatenate([self.source.head, added]))

    @cached_property
    def normaliser(self) -> SampledNormaliser:
        return SampledNormaliser(self.vectors)


def _batches(count: int, size: int) -> list[np.ndarray]:
    return [np.arange(first, min(first + size, count)) for first in range(0, count, size)]

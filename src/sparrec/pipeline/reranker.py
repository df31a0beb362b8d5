"""The second stage: it orders the candidates by log G(item | history) + Σ over factors of D(history, item)."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import expit

from sparrec.data import Queries
from sparrec.pipeline.candidates import LEADER_DEPTH, Candidates, candidates_of, distinct
from sparrec.pipeline.factors import LONGEST, Factor, Histories
from sparrec.pipeline.networks import FactorNetworks
from sparrec.pipeline.popularity import Popularity
from sparrec.pipeline.registry import FIRST_STAGE, Layout, built
from sparrec.ranking import EMPTY, Mask, Ranked
from sparrec.scorer import Scorer, TrainingData
from sparrec.scorer.increment import Increment

QUERIES_AT_ONCE, EVENTS_AT_ONCE = 128, 2**16  # so that their features stay in the cache
MOST_GIVEN = 1000  # candidates that a caller names
SMALLEST = 1e-12  # of the probabilities, and of any score that is reported


@dataclass(frozen=True, eq=False)
class Features:
    """All that the networks are told. Training and inference both get it from `of`."""

    data: TrainingData
    factors: list[Factor]
    spreads: np.ndarray  # for each first stage, the usual spread of a list's scores, or 0 for probabilities
    depth: int = LEADER_DEPTH  # the first scorer's candidates

    @property
    def names(self) -> list[str]:
        return [FIRST_STAGE, *(factor.name for factor in self.factors)]

    @property
    def layout(self) -> Layout:
        return {factor.name: factor.kind for factor in self.factors}

    def candidates(self, scorer: Scorer[Any], queries: Queries, mask: Mask, k: int = 0) -> Candidates:
        proposals = [items for factor in self.factors if (items := factor.proposals(queries)) is not None]
        return candidates_of(scorer.parts, queries, mask, k, proposals, self.depth)

    def of(self, queries: Queries, items: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """log G, and each factor's queries × candidates × features, from candidates and their first stages' scores."""
        histories, empty = Histories(queries, self.data.log.now, self.data.longest_pause), items == EMPTY
        items, scores = np.where(empty, 0, items), np.where(np.isfinite(scores), scores, 0)
        logits = np.where(self.spreads, scores / np.maximum(self.spreads, SMALLEST), np.log(scores.clip(SMALLEST)))
        shared = np.empty((*items.shape, 1 + histories.summary.shape[1]), dtype=np.float32)
        shared[..., 0], shared[..., 1:] = logits[..., 0], histories.summary[:, None]
        own = [logits[..., 1:], *(factor.features(histories, items) for factor in self.factors)]
        features = [np.concatenate([shared, part], axis=2, dtype=np.float32) for part in own]
        return np.where(empty, -np.inf, shared[..., 0]), features

    def counted_in(self, data: TrainingData, kind: type[Factor] = Factor) -> Self:
        """With what the factors, or those of one kind, count in other events."""
        factors = [type(own)(own.name, data) if isinstance(own, kind) else own for own in self.factors]
        return replace(self, data=data, factors=factors)

    def after(self, increment: Increment) -> Self:
        return replace(self, data=increment.data, factors=[factor.after(increment) for factor in self.factors])


@dataclass(frozen=True, eq=False)
class Reranker:
    features: Features
    networks: FactorNetworks
    offset: float  # makes a score the probability that the item is chosen
    cases: int  # that it learned from, or the most that one before it in a line of warm starts did

    def rank(self, scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
        """Past the candidates, a list goes on in the first scorer's order."""
        items, scores, leader = self.features.candidates(scorer, queries, mask, k)
        first, terms = self.terms(queries, items, scores)
        logits = first + terms.sum(0)
        rows, order = np.arange(len(items))[:, None], np.argsort(-logits, axis=1, kind="stable")[:, :k]
        items, scores = items[rows, order], expit(logits[rows, order] + self.offset).clip(SMALLEST)
        if items.shape[1] == k and items[:, -1].min() != EMPTY:
            return Ranked(items, scores)
        ranked, filled = Ranked.empty(len(items), k), (items != EMPTY).sum(1, keepdims=True)
        items = distinct(np.hstack([items, leader.items]))[:, :k]
        places = np.arange(items.shape[1])
        scores = scores[rows, np.minimum(places, filled - 1)] / np.maximum(1, places - filled + 2)
        ranked.items[:, places], ranked.scores[:, places] = items, np.where(items == EMPTY, -np.inf, scores)
        return ranked

    def terms(self, queries: Queries, items: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log G, and factors × queries × candidates: the terms that are added to it."""
        first = np.empty(items.shape, dtype=np.float32)
        terms = np.empty((1 + len(self.features.factors), *items.shape), dtype=np.float32)
        for rows in batches_of(queries):
            first[rows], features = self.features.of(queries[rows], items[rows], scores[rows])
            terms[:, rows] = self.networks.terms(features)
        return first, terms

    def recounted(self, data: TrainingData) -> Self:
        """With the demand of other events, for items that are short-lived."""
        return replace(self, features=self.features.counted_in(data, Popularity))

    def extended(self, data: TrainingData) -> Self:
        """For the same events, whose catalogue may be longer."""
        return self.from_tree(self.to_tree(), data)

    def to_tree(self) -> dict[str, Any]:
        return {
            "layout": self.features.layout,
            "counts": [factor.learned for factor in self.features.factors],
            "spreads": self.features.spreads,
            "depth": self.features.depth,
            "networks": self.networks.to_tree(),
            "offset": self.offset,
            "cases": self.cases,
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any], data: TrainingData) -> Self:
        factors = built(tree["layout"], data, tree["counts"])
        features = Features(data, factors, tree["spreads"], tree.get("depth", LEADER_DEPTH))
        return cls(features, FactorNetworks.from_tree(tree["networks"]), tree["offset"], tree["cases"])


def for_all_of(scorer: Scorer[Any], count: int) -> Scorer[Any]:
    """A scorer whose second stage takes so many candidates, where a caller names them."""
    if count <= LEADER_DEPTH:
        return scorer

    def deeper(reranker: Reranker) -> Reranker:
        depth = max(reranker.features.depth, min(count, MOST_GIVEN))
        return replace(reranker, features=replace(reranker.features, depth=depth))

    return scorer.restaged(deeper)


def batches_of(queries: Queries) -> list[slice]:
    if len(queries) == 1:
        return [slice(None)]
    work = np.minimum(queries.ends - queries.starts, LONGEST).clip(EVENTS_AT_ONCE // QUERIES_AT_ONCE).cumsum()
    cuts = [0, *(1 + np.flatnonzero(np.diff((work - 1) // EVENTS_AT_ONCE))).tolist(), len(queries)]
    return [slice(start, end) for start, end in pairwise(cuts) if start < end]

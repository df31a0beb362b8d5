"""Where a model's factor scores come from: its re-ranker's terms, its discriminators, or counted evidence alone."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from sparrec.data import Queries
from sparrec.pipeline.explain.evidence import Evidence
from sparrec.pipeline.explain.steps import Steps
from sparrec.pipeline.registry import FIRST_STAGE
from sparrec.ranking import EMPTY, Mask
from sparrec.scorer import Scorer, ScoresFactors
from sparrec.scorer.abilities import ITEM_ID
from sparrec.torch_defaults import inferring

STANDS_OUT = 0.6
NONE = -1  # in place of a factor's number, where none stands out


class Attribution(ABC):
    basis: ClassVar[str]
    handicaps: ClassVar[dict[str, float]] = {}  # by how much a factor must lead the others, to be the dominant one
    costly: ClassVar[bool] = True  # whether a step costs about as much as a list does

    def __init__(self, scorer: Scorer[Any]) -> None:
        self.scorer = scorer

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def scores(self, steps: Steps, seen: str, allowed: np.ndarray) -> np.ndarray:
        """Steps × factors, from 0 to 1. Each step has a history, and the filters are those of the lists."""

    def dominant(self, scores: np.ndarray) -> np.ndarray:
        """The number of each step's factor, or NONE."""
        leads = np.where(scores >= STANDS_OUT, scores - [self.handicaps.get(name, 0) for name in self.names], 0)
        return np.where(leads.any(axis=1), leads.argmax(axis=1), NONE)


class ByTerms(Attribution):
    basis = "re-ranker"
    handicaps: ClassVar[dict[str, float]] = {FIRST_STAGE: 0.5}  # it is named only where no factor stands out

    @property
    def names(self) -> list[str]:
        return self.scorer.reranker.features.names

    def scores(self, steps: Steps, seen: str, allowed: np.ndarray) -> np.ndarray:
        data, effects = self.scorer.data, np.zeros((len(steps), len(self.names)))
        if len(at := np.flatnonzero(steps.ranks)):
            listers, rows = np.unique(steps.rows[at], return_inverse=True)
            mask = Mask(allowed, data.seen(steps.asked[listers], seen))
            effects[at], ordered = self._effects(steps.states[listers], mask, rows, steps.items[at])
            effects[at[~ordered], 1:] = 0  # past the candidates, a list goes on in the first stage's order
        if len(at := np.flatnonzero(steps.ranks == 0)):
            events = steps[at]
            mask = Mask(data.known, data.seen(events.before, "auto"))
            effects[at] = self._effects(events.before, mask, np.arange(len(at)), events.items)[0]
            if ITEM_ID in self.names:  # its counts hold the event itself, and may hold nothing else
                evidence = Evidence.of(self.scorer)
                alone = at[[evidence.fact(ITEM_ID, step) is None for step in events.each()]]
                effects[alone, self.names.index(ITEM_ID)] = effects[alone, self.names.index(ITEM_ID)].clip(max=0)
        return expit(effects)

    @inferring()
    def _effects(
        self, queries: Queries, mask: Mask, rows: np.ndarray, items: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Items × factors: what each item's score would lose without that factor. Also, which items are candidates.

        Every network reads the first stage's score too. So a factor's effect is the item's term, less the mean of those
        that the candidates would have with the item's score. The first stage's is from its lowest candidate's score.
        """
        reranker = self.scorer.reranker
        others, scores, _ = reranker.features.candidates(self.scorer, queries, mask)
        others, scores = others[rows], scores[rows]
        real, same = others != EMPTY, others == items[:, None]
        # Any other item counts as scored like the last candidate, as no network has learned from a lower score.
        lowest = np.where(real[..., None], scores, np.inf).min(1)
        own = np.where(same.any(1)[:, None], scores[np.arange(len(rows)), same.argmax(1)], lowest)
        first, terms = reranker.terms(
            queries[rows],
            np.column_stack([items, items, others]),
            np.hstack([own[:, None], lowest[:, None], own[:, None].repeat(others.shape[1], axis=1)]),
        )
        effects = np.where(real, terms[..., :1] - terms[..., 2:], 0).sum(2) / real.sum(1).clip(1)
        totals = first + terms.sum(0)
        effects[0] = totals[:, 0] - totals[:, 1]
        return effects.T, same.any(1)


class ByDiscriminators(Attribution):
    basis = "discriminators"
    handicaps: ClassVar[dict[str, float]] = {ITEM_ID: 0.1}  # an id implies all of its item's attributes
    costly = False

    @property
    def names(self) -> list[str]:
        return list(self.scorer.part_with(ScoresFactors).factors())

    def scores(self, steps: Steps, seen: str, allowed: np.ndarray) -> np.ndarray:
        return self.scorer.part_with(ScoresFactors).factor_scores(steps.before, steps.items)


class ByEvidence(Attribution):
    basis = "evidence"

    @property
    def names(self) -> list[str]:
        return list(Evidence.of(self.scorer).layout)

    def scores(self, steps: Steps, seen: str, allowed: np.ndarray) -> np.ndarray:
        evidence, names = Evidence.of(self.scorer), self.names
        facts = [evidence.fact(name, step) for step in steps.each() for name in names]
        lifts = np.array([max(1, fact.lift) if fact else 1 for fact in facts]).reshape(-1, len(names))
        return lifts / (1 + lifts)


def attribution_of(scorer: Scorer[Any]) -> Attribution:
    """What makes the lists comes first."""
    if scorer.reranker is not None:
        return ByTerms(scorer)
    part = scorer.part_with(ScoresFactors)
    return ByDiscriminators(scorer) if part is not None and part.factors() else ByEvidence(scorer)

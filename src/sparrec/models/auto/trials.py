"""Candidates trained one after another within a time limit, and scored on the same validation cases."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparrec.data.splits import Cases
from sparrec.errors import SparrecError
from sparrec.fitting import check_memory, learn
from sparrec.inference.lists import lists_for
from sparrec.models.auto.blend import DEPTH, Weights, fused
from sparrec.ranking import Hits, Mask, Pairs, ndcg, top_of_pairs
from sparrec.scorer import Scorer, TrainingData
from sparrec.training import Run

K = 10
CHEAP_SHARE = 0.25  # of the time limit: no further model without a network starts after that
FIRST_SHARE = 0.9  # the first network's own limit, of which it keeps a fifth for the held-out events
LEAST_VALIDATIONS, EPOCHS_AHEAD, HOPELESS = 4, 8, 0.85


class _Dropped(Exception):
    pass


@dataclass
class Trial:
    scorer: Scorer[Any]
    run: Run
    seconds: float = 0.0
    score: float | None = None
    outcome: str = "no time left"


class Trials:
    def __init__(self, data: TrainingData, cases: Cases, run: Run) -> None:
        self.data, self.cases, self.run = data, cases, run
        self.held: dict[str, Trial] = {}
        self.lists: dict[str, np.ndarray] = {}

    def train(self, name: str, scorer: Scorer[Any]) -> None:
        """The first network gets the checkpoint and most of the time. A later one has what its refit leaves."""
        networks = [trial.seconds for trial in self.held.values() if trial.scorer.has_weights]
        if not scorer.has_weights:
            seconds, needed = self.run.seconds_left(CHEAP_SHARE), 0.0
        elif not networks:
            seconds, needed = self.run.seconds_left(FIRST_SHARE), 0.0
        else:
            seconds, needed = (self.run.seconds_left(FIRST_SHARE) - 1.3 * sum(networks)) / 2, networks[0] / 2
        run = replace(self.run, started=time.monotonic(), time_limit=max(seconds, 1e-3))
        trial = self.held[name] = Trial(scorer, replace(run, checkpoint=None, resume=False) if networks else run)
        if seconds <= needed and self.lists:
            return
        try:
            check_memory(scorer, self.data.log, run)
            self._learn(trial)
            self.lists[name] = lists_for(scorer, self.cases, DEPTH)
            trial.score, trial.outcome = float(self.case_scores({name: 1.0}).mean()), "behind"
        except _Dropped:
            trial.outcome = "dropped early"
        except (SparrecError, MemoryError) as error:
            trial.outcome = f"failed: {error}"
        trial.seconds = time.monotonic() - run.started

    @property
    def scores(self) -> dict[str, float]:
        """Of the candidates that were trained to the end, best first."""
        scores = {name: trial.score for name, trial in self.held.items() if trial.score is not None}
        return dict(sorted(scores.items(), key=lambda named: -named[1]))

    def case_scores(self, weights: Weights) -> np.ndarray:
        """Each case's NDCG@10. Their mean counts half by cases and half by value, as any model's validation does."""
        everything = Mask(np.ones(len(self.data.known), dtype=bool))
        return self._case_scores(top_of_pairs(*fused(self.lists, weights), everything, len(self.cases), K).items)

    def _case_scores(self, lists: np.ndarray) -> np.ndarray:
        answers = Pairs(self.cases.rows, self.cases.queries.log.items[self.cases.answers])
        return ndcg(Hits.of(lists, answers, K)) * self._weights

    @cached_property
    def _weights(self) -> np.ndarray:
        rows = self.cases.rows
        values = np.bincount(rows, self.cases.queries.log.values[self.cases.answers]) / np.bincount(rows)
        return (1 + values / values.mean()) / 2 if values.any() else np.ones(len(values))

    def _learn(self, trial: Trial) -> None:
        scorer, scores = trial.scorer, list[float]()
        networks = [t.score for t in self.held.values() if t.scorer.has_weights and t.score is not None]

        def validate() -> float:
            scores.append(float(self._case_scores(lists_for(scorer, self.cases, K)).mean()))
            if networks and _hopeless(scores, max(networks)):
                raise _Dropped
            return scores[-1]

        learn(scorer, self.data, trial.run, validate)


def _hopeless(scores: list[float], bar: float) -> bool:
    """Whether a candidate would stay far behind, even if it went on gaining at its latest pace."""
    if len(scores) < LEAST_VALIDATIONS:
        return False
    return max(scores) + EPOCHS_AHEAD * max(0, scores[-1] - scores[-3]) / 2 < HOPELESS * bar

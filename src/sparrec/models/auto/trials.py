"""Candidates trained one after another within a time limit, and scored on the same validation cases."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparrec.data.splits import Cases
from sparrec.errors import SparrecError
from sparrec.fitting import check_memory, learn
from sparrec.inference.validation import lists_for
from sparrec.pipeline.candidates import LEADER_DEPTH, OTHER_DEPTH, distinct
from sparrec.ranking import Hits, Pairs, metrics, ndcg
from sparrec.scorer import Scorer, TrainingData
from sparrec.training import Run

K = 10
BEHIND, DROPPED = "behind", "dropped early"
# Of the time limit: no further model without a network starts after that, where a network follows and where none does.
CHEAP_SHARE, ALL_CHEAP_SHARE = 0.25, 0.6
FIRST_SHARE = 0.85  # the first network's own limit, of which it keeps a fifth for the held-out events
LEAST_VALIDATIONS, EPOCHS_AHEAD, HOPELESS = 4, 8, 0.85
MOST_MEMBERS, LEAST_ADDED = 3, 0.02  # a further one must add this share to the right answers among the candidates
LEAST_GAIN, LEAST_ERRORS = 0.005, 2.0  # a clear lead is of this share of the score, and of so many standard errors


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
    def __init__(self, data: TrainingData, cases: Cases, run: Run, networks: bool = True) -> None:
        self.data, self.cases, self.run = data, cases, run
        self._cheap_share = CHEAP_SHARE if networks else ALL_CHEAP_SHARE
        self.held: dict[str, Trial] = {}
        self.lists: dict[str, np.ndarray] = {}

    def train(self, name: str, scorer: Scorer[Any], asked_for: bool = True, may_trail: bool = False) -> None:
        """The first network gets the checkpoint and most of the time. A later one has what its refit leaves.

        The first is the most promising. So if it lost to a count, a later one starts only if it was `asked_for`.
        One that only gives candidates `may_trail` the best by any margin.
        """
        networks = [trial.seconds for trial in self.held.values() if trial.scorer.has_weights]
        if not scorer.has_weights:
            seconds, needed = self.run.seconds_left(self._cheap_share), 0.0
        elif not networks:
            seconds, needed = self.run.seconds_left(FIRST_SHARE), 0.0
        else:
            seconds, needed = (self.run.seconds_left(FIRST_SHARE) - 1.3 * sum(networks)) / 2, networks[0] / 2
        run = replace(self.run, started=time.monotonic(), time_limit=max(seconds, 1e-3))
        trial = self.held[name] = Trial(scorer, replace(run, checkpoint=None, resume=False) if networks else run)
        if seconds <= needed and self.lists:
            return
        if networks and not asked_for and self._a_count_leads():
            trial.outcome = "not started, as a count beat the first network"
            return
        try:
            check_memory(scorer, self.data.log, run)
            self._learn(trial, 0 if may_trail or not scorer.has_weights else max(self.scores.values(), default=0))
            self.lists[name] = lists_for(scorer, self.cases, LEADER_DEPTH)
            trial.score, trial.outcome = float(self.case_scores(self.lists[name]).mean()), BEHIND
        except _Dropped:
            trial.outcome = DROPPED
        except (SparrecError, MemoryError) as error:
            trial.outcome = f"failed: {error}"
        trial.seconds = time.monotonic() - run.started

    @property
    def scores(self) -> dict[str, float]:
        """Of the candidates that were trained to the end, best first."""
        scores = {name: trial.score for name, trial in self.held.items() if trial.score is not None}
        return dict(sorted(scores.items(), key=lambda named: -named[1]))

    @property
    def leader(self) -> str:
        """The best. But the first network suits the log best, so a later one must beat it by more than luck."""
        best = next(iter(self.scores))
        first = next((name for name in self.lists if self.held[name].scorer.has_weights), best)
        if first == best or not self.held[best].scorer.has_weights:
            return best
        own, earlier = (self.case_scores(self.lists[name]) for name in (best, first))
        return best if clearly_better(own, earlier, self.cases.queries.users) else first

    def case_scores(self, lists: np.ndarray) -> np.ndarray:
        """Each case's NDCG@10. Their mean counts half by cases and half by value, as any model's validation does."""
        return ndcg(Hits.of(lists, self._answers, K)) * self._weights

    def with_others(self, leader: str, new_items: bool = True) -> list[str]:
        """Adds the models whose candidates hold the most right answers that are still missing, `new_items`' too."""
        modes, chosen = [self.lists], [leader]
        if self.data.repeats_matter and new_items:
            scorers = {name: self.held[name].scorer for name in self.lists}
            modes += [{name: lists_for(own, self.cases, LEADER_DEPTH, seen="hide") for name, own in scorers.items()}]

        def found(others: list[str]) -> np.ndarray:
            """In each mode, plus one to divide by."""
            pools = (np.hstack([lists[leader], *(lists[name][:, :OTHER_DEPTH] for name in others)]) for lists in modes)
            hits = (Hits.of(distinct(items), self._answers, items.shape[1]) for items in pools)
            return 1 + np.array([metrics.recall(own) @ self._weights for own in hits])

        while len(chosen) < MOST_MEMBERS:
            before, left = found(chosen[1:]), [name for name in self.lists if name not in chosen]
            gains = {name: (found([*chosen[1:], name]) / before).mean() - 1 for name in left}
            if max(gains.values(), default=0) < LEAST_ADDED:
                break
            chosen.append(max(gains, key=gains.__getitem__))
        return chosen

    def _a_count_leads(self) -> bool:
        tried = any(trial.scorer.has_weights and trial.outcome in (BEHIND, DROPPED) for trial in self.held.values())
        return tried and not self.held[next(iter(self.scores))].scorer.has_weights

    @cached_property
    def _answers(self) -> Pairs:
        return Pairs(self.cases.rows, self.cases.queries.log.items[self.cases.answers])

    @cached_property
    def _weights(self) -> np.ndarray:
        rows = self.cases.rows
        values = np.bincount(rows, self.cases.queries.log.values[self.cases.answers]) / np.bincount(rows)
        return (1 + values / values.mean()) / 2 if values.any() else np.ones(len(values))

    def _learn(self, trial: Trial, bar: float) -> None:
        scorer, scores = trial.scorer, list[float]()

        def validate() -> float:
            scores.append(float(self.case_scores(lists_for(scorer, self.cases, K)).mean()))
            if _hopeless(scores, bar):
                raise _Dropped
            return scores[-1]

        learn(scorer, self.data, trial.run, validate)


def _hopeless(scores: list[float], bar: float) -> bool:
    """Whether a candidate would stay far behind, even if it went on gaining at its latest pace."""
    if len(scores) < LEAST_VALIDATIONS:
        return False
    return max(scores) + EPOCHS_AHEAD * max(0, scores[-1] - scores[-3]) / 2 < HOPELESS * bar


def clearly_better(case_scores: np.ndarray, others: np.ndarray, users: np.ndarray) -> bool:
    """A user's cases go together, so the standard error is of the users' sums."""
    gains = case_scores - others
    error = np.linalg.norm(np.bincount(users, gains - gains.mean()))
    return bool(gains.sum() > max(LEAST_GAIN * others.sum(), LEAST_ERRORS * error))

"""`auto`: model selection, and the lists of what it chose."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from sparrec.data import EventLog, Queries
from sparrec.data.holdout import Holdout, hold_out
from sparrec.data.splits import Cases
from sparrec.errors import InputError, TrainingError, notify
from sparrec.fitting import OnTrial, learn, refit, warm_start
from sparrec.inference.lists import rank
from sparrec.model_file import restore_scorer, scorer_to_tree
from sparrec.models.auto.blend import DEPTH, Weights, best_blend, filled, fused
from sparrec.models.auto.shortlist import shortlist
from sparrec.models.auto.summary import TRIAL_COLUMNS, in_words, table_of
from sparrec.models.auto.trials import Trial, Trials
from sparrec.models.registry import model_class
from sparrec.ranking import EMPTY, FixedRanking, Mask, Ranked, top_of_pairs
from sparrec.ranking.metrics import NEAR_ZERO
from sparrec.recommender import Recommender
from sparrec.scorer import Scorer, TrainingData, Validate
from sparrec.settings import Open, Settings, left_open
from sparrec.spelling import option
from sparrec.training import Run

TIME_LIMIT = 600.0
CASES_A_SECOND, LEAST_CASES = 25, 300  # a short limit cannot afford long validations
FEW_USERS = 50
LAST_SHARE = 0.97  # of the limit, where all training ends


class AutoSettings(Settings):
    models: str = ""
    """The candidates' names, with commas between them. By default, those that suit the log."""
    target: Literal["next", "future"] = "next"
    """What candidates are judged on: each next step, or all that a user likes later."""
    blend: bool = True
    """Whether several models may be blended."""
    epochs: Open[int] = left_open(ge=1)
    """The most passes of each network."""


class AutoScorer(Scorer[AutoSettings]):
    members: dict[str, Scorer[Any]]  # the leader first
    weights: Weights
    summary: str
    table: list[dict[str, Any]]

    @property
    def parts(self) -> list[Scorer[Any]]:
        self.data  # noqa: B018 (an untrained model says so)
        return list(self.members.values())

    def changed(self, change: Callable[[Scorer[Any]], None]) -> Self:
        scorer = copy.copy(self)
        scorer.members = {name: member.changed(change) for name, member in self.members.items()}
        return scorer

    def select(
        self, log: EventLog, run: Run, fresh: np.ndarray | None, validation: Cases | None, on_trial: OnTrial | None
    ) -> None:
        run.time_limit = run.time_limit or TIME_LIMIT
        holdout = hold_out(log, fresh) if validation is None else None
        cases = holdout.validation if holdout else validation
        if not cases:
            self.data = TrainingData(log)
            (self._warm_start_unguided if self.previous else self.learn)(run, None)
            return
        most, rng = max(LEAST_CASES, int(CASES_A_SECOND * run.time_limit)), np.random.default_rng(0)
        self.data = TrainingData(holdout.split.train if holdout else log, log.repeat_share)
        cases = cases.ahead(self.log.lengths) if self.settings.target == "future" else cases
        run.refit_follows = holdout is not None
        trials = Trials(self.data, cases.sample(most, rng), run)
        candidates, reasons = (self._warm_starts(), []) if self.previous else self._candidates(log, run.time_limit)
        for name, scorer in candidates.items():
            scorer.settings = scorer.settings_for(log)
            trials.train(name, scorer)
        if self.previous:
            self._keep_choice({name: trial for name, trial in trials.held.items() if trial.score is not None})
        else:
            self._choose(trials, reasons)
        if holdout:
            if on_trial:
                on_trial(replace(holdout, test=holdout.test.sample(most, rng)))
            self.data = TrainingData(log)
            self._refit(trials, holdout)
        self._keep_records()

    def learn(self, run: Run, validate: Validate | None) -> None:
        """For a log with nothing to hold out."""
        name = "repeat" if self.data.repeats_matter else "ease"
        scorer = model_class(name)().scorer
        learn(scorer, self.data, run)
        self.members, self.weights, self.table = {name: scorer}, {name: 1.0}, []
        self.summary = f"auto chose {name}, without a trial: no two users have an event to hold out."
        notify("The log is too small to tell models apart. Train again when there are more events.")

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """Ranks are taken before any filter, so that a filter never reorders a list. The leader fills what is left."""
        leader = self.parts[0]
        if len(self.members) == 1:
            return rank(leader, queries, mask, k)
        unfiltered, depth = Mask(self.data.known, mask.hidden), min(DEPTH, len(mask.allowed))
        lists = {name: rank(member, queries, unfiltered, depth).items for name, member in self.members.items()}
        pairs, scores = fused(lists, self.weights)
        ranked = top_of_pairs(pairs, scores, mask, len(queries), k)
        if len(short := np.flatnonzero(ranked.items[:, -1] == EMPTY)):
            ranked[short] = filled(
                ranked.items[short], ranked.scores[short], rank(leader, queries[short], mask[short], k)
            )
        return ranked

    @property
    def fallback(self) -> FixedRanking:
        return self.parts[0].fallback

    def learned(self) -> dict[str, Any]:
        members = [scorer_to_tree(member) | {"weight": self.weights[name]} for name, member in self.members.items()]
        return {"members": members, "choice": self.summary, "trials": self.table}

    def restore(self, learned: dict[str, Any]) -> None:
        self.members, self.weights, self.summary, self.table = {}, {}, learned["choice"], learned["trials"]
        for tree in learned["members"]:
            member = model_class(tree["model"])(**tree["requested"]).scorer
            restore_scorer(member, tree, self.data)
            self.members[member.name], self.weights[member.name] = member, tree["weight"]

    def _candidates(self, log: EventLog, seconds: float) -> tuple[dict[str, Scorer[Any]], list[str]]:
        s = self.settings
        candidates, reasons = shortlist(log, s.target, seconds)
        if named := [model_class(name.strip())().scorer for name in s.models.split(",") if name.strip()]:
            if unfit := [
                own.name for own in named if own.name == self.name or own.needs_attributes or own.builds_lists
            ]:
                raise InputError(f"auto cannot judge {unfit[0]} by next items. Train it by itself.")
            candidates, reasons = {own.name: candidates.get(own.name, own) for own in named}, []
        return {name: self._with_epochs(name) or scorer for name, scorer in candidates.items()}, reasons

    def _with_epochs(self, name: str) -> Scorer[Any] | None:
        kind, epochs = model_class(name), self.settings.epochs
        return kind(epochs=epochs).scorer if epochs and "epochs" in kind.settings_type.model_fields else None

    def _warm_starts(self) -> dict[str, Scorer[Any]]:
        """From each member of the earlier model. Those without a network come first, as in any trial."""
        successors = {}
        for name, member in sorted(self.previous.members.items(), key=lambda named: named[1].has_weights):
            successors[name] = self._with_epochs(name) or model_class(name)().scorer
            warm_start(successors[name], member)
        return successors

    def _warm_start_unguided(self, run: Run, validate: None) -> None:
        """Where too few events are new to hold any out."""
        trials, successors = {}, self._warm_starts()
        for at, (name, scorer) in enumerate(successors.items()):
            began, seconds = time.monotonic(), max(1e-3, run.seconds_left(LAST_SHARE) / (len(successors) - at))
            own = replace(run, started=began, time_limit=seconds, checkpoint=None, resume=False)
            scorer.settings = scorer.settings_for(self.log)
            learn(scorer, self.data, own, validate)
            trials[name] = Trial(scorer, own, time.monotonic() - began)
        self._keep_choice(trials)
        self._keep_records()

    def _keep_choice(self, trained: dict[str, Trial]) -> None:
        """The new events alone are too few to choose by, and the others are no fair test any more."""
        if not trained:
            raise TrainingError(
                f"No member of the earlier model could be trained. Train afresh, without {option('start_from')}."
            )
        trained = {name: trained[name] for name in self.previous.members if name in trained}  # the leader first
        total = sum(self.previous.weights[name] for name in trained)
        self.weights = {name: self.previous.weights[name] / total for name in trained}
        self.members = {name: trial.scorer for name, trial in trained.items()}
        self.table = table_of(trained, self.weights)
        self.summary = f"auto went on with its earlier choice: {', '.join(trained)}."
        if lost := [name for name in self.previous.members if name not in trained]:
            notify(f"auto left out what failed, fell far behind or found no time: {', '.join(lost)}.")

    def _choose(self, trials: Trials, reasons: list[str]) -> None:
        if not trials.scores:
            outcomes = "; ".join(f"{name} {trial.outcome}" for name, trial in trials.held.items())
            raise TrainingError(f"No candidate could be trained: {outcomes}")
        users, (leader, *others) = trials.cases.queries.users, trials.scores
        self.weights = best_blend(leader, others * self.settings.blend, trials.case_scores, users)
        self.members = {name: trials.held[name].scorer for name in self.weights}
        self.table, self.summary = table_of(trials.held, self.weights), in_words(trials, self.weights, reasons)
        if (count := len(np.unique(users))) < FEW_USERS:
            notify(f"The log is too small to tell models apart. Users whom auto could judge them on: {count}.")
        elif trials.scores[leader] < NEAR_ZERO:
            notify(
                "Every candidate scored next to nothing on validation, so auto's choice says little. Check that users "
                "have several events, and that the same item has the same id throughout."
            )

    def _refit(self, trials: Trials, holdout: Holdout) -> None:
        """The quickest first, each with a part of the time that is left in proportion to its trial's."""
        waiting = sorted((trials.held[name] for name in self.members), key=lambda trial: trial.seconds)
        for at, trial in enumerate(waiting):
            share = trial.seconds / sum(later.seconds for later in waiting[at:])
            seconds = max(1e-3, share * trials.run.seconds_left(LAST_SHARE))
            refit(trial.scorer, self.data, replace(trial.run, started=time.monotonic(), time_limit=seconds), holdout)

    def _keep_records(self) -> None:
        self.record = [phase for member in self.parts for phase in member.record]


class Auto(Recommender[AutoSettings]):
    """The best of the models that suit a log, or a blend of them."""

    name = "auto"
    scorer_type = AutoScorer

    scorer: AutoScorer

    @property
    def choice(self) -> str:
        """What it chose, and why, in words."""
        return self.scorer.summary

    @property
    def trials(self) -> pl.DataFrame:
        """Each candidate's validation score, its seconds, its weight in the blend, and what became of it."""
        return pl.DataFrame(self.scorer.table, TRIAL_COLUMNS)

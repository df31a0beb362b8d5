"""`auto`: model selection, and the lists of what it chose."""

import copy
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from sparrec.data import EventLog, Queries
from sparrec.data.holdout import Holdout, hold_out
from sparrec.data.placements import NEW
from sparrec.data.splits import Cases
from sparrec.errors import InputError, TrainingError, notify
from sparrec.fitting import OnTrial, learn, refit, warm_start
from sparrec.inference.stages import rank
from sparrec.model_file import restore_scorer, scorer_to_tree
from sparrec.models.auto.blend import Weights, blended
from sparrec.models.auto.placements import Placement, supported, train_placements, with_progress
from sparrec.models.auto.shortlist import shortlist
from sparrec.models.auto.summary import TRIAL_COLUMNS, in_words, on_placements, repeats_apart, table_of
from sparrec.models.auto.trials import Trial, Trials
from sparrec.models.registry import model_class
from sparrec.pipeline.stage import Stage, train_stage
from sparrec.ranking import FixedRanking, Mask, Ranked
from sparrec.ranking.metrics import NEAR_ZERO
from sparrec.recommender import Recommender
from sparrec.scorer import Outcome, Scorer, TrainingData, Validate
from sparrec.settings import Open, Settings, left_open
from sparrec.spelling import option
from sparrec.training import Run

TIME_LIMIT = 600.0
CASES_A_SECOND, LEAST_CASES = 25, 300  # a short limit cannot afford long validations
FEW_USERS = 50
RECOUNTED_A_SECOND = 200_000  # events, when the placements take in those that were held out
LAST_SHARE = 0.97  # of the limit, where all training ends


class AutoSettings(Settings):
    models: str = ""
    """The candidates' names, with commas between them. By default, those that suit the log."""
    target: Literal["next", "future"] = "next"
    """What candidates are judged on: each next step, or all that a user likes later."""
    blend: bool = True
    """Whether several models may give the re-ranker their candidates."""
    rerank: bool = True
    """With false, the best model answers by itself."""
    epochs: Open[int] = left_open(ge=1)
    """The most passes of each network."""


class AutoScorer(Scorer[AutoSettings]):
    members: dict[str, Scorer[Any]]  # the leader first
    weights: Weights  # 1 for the leader, and 0 for one that only adds candidates. A blend of ranks shares the 1 out.
    summary: str
    table: list[dict[str, Any]]

    @property
    def parts(self) -> list[Scorer[Any]]:
        self.data  # noqa: B018 (an untrained model says so)
        return list(self.members.values())

    def outcomes(self) -> list[Outcome]:
        return [Outcome(name, remark="" if self.weights[name] else "for its candidates") for name in self.members]

    def changed(self, change: Callable[[Scorer[Any]], None]) -> Self:
        scorer = copy.copy(self)
        scorer.members = {name: member.changed(change) for name, member in self.members.items()}
        scorer.placements = {name: own.changed(change) for name, own in self.placements.items()}
        return scorer

    def select(
        self, log: EventLog, run: Run, fresh: np.ndarray | None, validation: Cases | None, on_trial: OnTrial | None
    ) -> None:
        limit = run.time_limit = run.time_limit or TIME_LIMIT
        # The re-ranker may not learn from a caller's `validation`, so events are held out for it all the same.
        holdout = hold_out(log, fresh) if validation is None or self.reranks else None
        if not (cases := validation or (holdout and holdout.validation)):
            self.data = TrainingData(log)
            run = self._place(run)
            (self._warm_start_unguided if self.previous else self.learn)(run, None)
            return
        most, rng = max(LEAST_CASES, int(CASES_A_SECOND * limit)), np.random.default_rng(0)
        self.data = TrainingData(holdout.split.train if holdout else log, log.repeat_share)
        run = self._place(run)
        cases = cases.ahead(self.log.lengths) if self.settings.target == "future" else cases
        run.refit_follows = holdout is not None
        candidates, reasons = (self._warm_starts(), []) if self.previous else self._candidates(log, limit)
        trials = Trials(self.data, cases.sample(most, rng), run, any(own.has_weights for own in candidates.values()))
        for name, scorer in candidates.items():
            scorer.settings = scorer.settings_for(log)
            may_trail = bool(self.previous) and not self.previous.weights[name]
            trials.train(name, scorer, bool(self.previous or self.settings.models), may_trail)
        if self.previous:
            self._keep_choice({name: trial for name, trial in trials.held.items() if trial.score is not None})
        else:
            self._choose(trials)

        stage, apart = self._second_stage(holdout, run), []
        if holdout and validation is None:
            tested = replace(holdout, test=holdout.test.sample(most, rng))
            with stage.on_trial(self) if stage else nullcontext():
                apart = [] if self.previous else repeats_apart(self, trials, tested.test.sample(most // 4, rng))
                if on_trial:
                    on_trial(tested)
        self._leave_out_idle(stage)
        if not self.previous:
            self.table = table_of(trials.held, self.weights)
            self.summary = in_words(trials, list(self.members), stage, apart + on_placements(self), reasons)
        if holdout:
            self.data, placed = TrainingData(log), self.placements
            self.placements = {name: placed[name].recounted(self.data) for name in with_progress(placed, run)}
            self._refit(trials, holdout, stage.counting if stage else 0)
        self._finish(stage)

    def learn(self, run: Run, validate: Validate | None) -> None:
        """For a log with nothing to hold out."""
        name = "repeat" if self.data.repeats_matter else "ease"
        scorer = model_class(name)().scorer
        learn(scorer, self.data, run)
        self.members, self.weights, self.table = {name: scorer}, {name: 1.0}, []
        self.summary = f"auto chose {name}, without a trial: no two users have an event to hold out."
        notify("The log is too small to tell models apart. Train again when there are more events.")

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """Without the re-ranker."""
        if len(weights := {name: weight for name, weight in self.weights.items() if weight}) > 1:
            return blended(self.members, weights, queries, mask, k)
        return rank(self.parts[0], queries, mask, k)

    @property
    def fallback(self) -> FixedRanking:
        return self.parts[0].fallback

    def learned(self) -> dict[str, Any]:
        members = [scorer_to_tree(member) | {"weight": self.weights[name]} for name, member in self.members.items()]
        placements = {name: own.learned() for name, own in self.placements.items()}
        return {"members": members, "choice": self.summary, "trials": self.table, "placements": placements}

    def restore(self, learned: dict[str, Any]) -> None:
        self.members, self.weights, self.summary, self.table = {}, {}, learned["choice"], learned["trials"]
        for tree in learned["members"]:
            member = model_class(tree["model"])(**tree["requested"]).scorer
            restore_scorer(member, tree, self.data)
            self.members[member.name], self.weights[member.name] = member, tree["weight"]
        for name, tree in learned.get("placements", {}).items():
            placement = self.placements[name] = Placement(name, Settings())
            placement.data = self.data
            placement.restore(tree)

    def _place(self, run: Run) -> Run:
        """Trains the further placements. Gives the run of the main one, which has the time that is left."""
        if not supported(self.data):
            return run
        earlier = self.previous.placements if self.previous else {}
        self.placements = train_placements(self.data, run, earlier, bool(self.reranks))
        left = run.seconds_left() - len(self.log) / RECOUNTED_A_SECOND
        return replace(run, started=time.monotonic(), time_limit=max(left, 1e-3))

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
        self._leave_out_idle(stage := self._second_stage(None, run))
        self._finish(stage)

    def _keep_choice(self, trained: dict[str, Trial]) -> None:
        """The new events alone are too few to choose by, and the others are no fair test any more."""
        if not trained:
            raise TrainingError(
                f"No member of the earlier model could be trained. Train afresh, without {option('start_from')}."
            )
        trained = {name: trained[name] for name in self.previous.members if name in trained}  # the leader first
        weights = np.array([self.previous.weights[name] for name in trained])
        weights[0] += not weights.any()  # the leader itself was lost
        self.weights = dict(zip(trained, (weights / weights.sum()).tolist(), strict=True))
        self.members = {name: trial.scorer for name, trial in trained.items()}
        self.table = table_of(trained, self.weights)
        self.summary = f"auto went on with its earlier choice: {', '.join(trained)}."
        if lost := [name for name in self.previous.members if name not in trained]:
            notify(f"auto left out what failed, fell far behind or found no time: {', '.join(lost)}.")

    def _choose(self, trials: Trials) -> None:
        if not trials.scores:
            outcomes = "; ".join(f"{name} {trial.outcome}" for name, trial in trials.held.items())
            raise TrainingError(f"No candidate could be trained: {outcomes}")
        users, leader, s = trials.cases.queries.users, trials.leader, self.settings
        chosen = trials.with_others(leader, NEW not in self.placements) if s.blend and s.rerank else [leader]
        self.members = {name: trials.held[name].scorer for name in chosen}
        self.weights = {name: float(name == leader) for name in chosen}
        if (count := len(np.unique(users))) < FEW_USERS:
            notify(f"The log is too small to tell models apart. Users whom auto could judge them on: {count}.")
        elif trials.scores[leader] < NEAR_ZERO:
            notify(
                "Every candidate scored next to nothing on validation, so auto's choice says little. Check that users "
                "have several events, and that the same item has the same id throughout."
            )

    def _second_stage(self, holdout: Holdout | None, run: Run) -> Stage | None:
        return train_stage(self, holdout, run, self.settings.target == "future") if self.reranks else None

    def _leave_out_idle(self, stage: Stage | None) -> None:
        """Without a re-ranker, nothing would use the others' candidates."""
        if not (stage and stage.reranker):
            self.weights = {name: weight for name, weight in self.weights.items() if weight}
            self.members = {name: self.members[name] for name in self.weights}

    def _refit(self, trials: Trials, holdout: Holdout, spare_seconds: float) -> None:
        """The quickest first, each with a part of the time that is left in proportion to its trial's."""
        waiting = sorted((trials.held[name] for name in self.members), key=lambda trial: trial.seconds)
        for at, trial in enumerate(waiting):
            share = trial.seconds / sum(later.seconds for later in waiting[at:])
            seconds = max(1e-3, share * (trials.run.seconds_left(LAST_SHARE) - spare_seconds))
            refit(trial.scorer, self.data, replace(trial.run, started=time.monotonic(), time_limit=seconds), holdout)

    def _finish(self, stage: Stage | None) -> None:
        self.record = [phase for member in self.parts for phase in member.record]
        if stage:
            stage.finish(self)


class Auto(Recommender[AutoSettings]):
    """The best of the models that suit a log, and a re-ranker of their candidates."""

    name = "auto"
    scorer_type = AutoScorer

    scorer: AutoScorer

    @property
    def choice(self) -> str:
        """What it chose, and why, in words."""
        return self.scorer.summary

    @property
    def trials(self) -> pl.DataFrame:
        """Each candidate's validation score, its seconds, its weight (1 for the leader), and what became of it."""
        return pl.DataFrame(self.scorer.table, TRIAL_COLUMNS)

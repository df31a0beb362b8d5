"""`auto`: the course of its choice, and the answers of what it chose."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import polars as pl

from sparrec.data import EventLog, Queries
from sparrec.data.holdout import Holdout, hold_out
from sparrec.data.splits import Cases
from sparrec.errors import InputError, TrainingError, notify
from sparrec.models.auto.account import TRIAL_COLUMNS, in_words, table_of
from sparrec.models.auto.blend import DEPTH, Weights, best_blend, filled, fused
from sparrec.models.auto.field import shortlist
from sparrec.models.auto.trials import Trial, Trials
from sparrec.models.base import Recommender, Validate
from sparrec.models.knowledge import Knowledge
from sparrec.models.registry import model_class
from sparrec.ranking.lists import EMPTY, Mask, Ranked
from sparrec.ranking.metrics import NEAR_ZERO
from sparrec.ranking.top import FixedRanking, top_of_pairs
from sparrec.settings import Open, Settings, left_open
from sparrec.spelling import option
from sparrec.training.run import Run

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


class Auto(Recommender[AutoSettings]):
    """The best of the models that suit a log, or a blend of them. `choice` says which, and why."""

    name = "auto"
    settings_type = AutoSettings
    finds: ClassVar[str] = "taste"

    members: dict[str, Recommender[Any]]  # the leader first
    weights: Weights
    choice: str
    _table: list[dict[str, Any]]

    @property
    def trials(self) -> pl.DataFrame:
        """Each candidate's validation score, its seconds, its weight in the blend, and what became of it."""
        return pl.DataFrame(self._table, TRIAL_COLUMNS)

    @property
    def parts(self) -> list[Recommender[Any]]:
        return list(self.members.values())

    def study(
        self, log: EventLog, run: Run, on_trial: Callable[[Self, Holdout], None] | None, validation: Cases | None
    ) -> None:
        run.time_limit = run.time_limit or TIME_LIMIT
        holdout = hold_out(log, self._fresh) if validation is None else None
        cases = holdout.validation if holdout else validation
        if not cases:
            self._knowledge = Knowledge(log)
            (self._go_on_unguided if self.earlier else self.learn)(run, None)
            return
        most, rng = max(LEAST_CASES, int(CASES_A_SECOND * run.time_limit)), np.random.default_rng(0)
        self._knowledge = Knowledge(holdout.split.train if holdout else log, log.repeat_share)
        cases = cases.ahead(self.log.lengths) if self.settings.target == "future" else cases
        trials = Trials(self.knowledge, cases.sample(most, rng), run)
        field, reasons = (self._heirs(), []) if self.earlier else self._field(log, run.time_limit)
        for name, model in field.items():
            model.settings = model.adapt(log)
            trials.hold(name, model)
        if self.earlier:
            self._keep_choice({name: trial for name, trial in trials.held.items() if trial.score is not None})
        else:
            self._choose(trials, reasons)
        if holdout:
            if on_trial:
                on_trial(self, replace(holdout, test=holdout.test.sample(most, rng)))
            self._knowledge = Knowledge(log)
            self._refit(trials, holdout)
        self._finish()

    def learn(self, run: Run, validate: Validate | None) -> None:
        """For a log with nothing to hold out."""
        name = "repeat" if self.knowledge.repeats_matter else "ease"
        model = model_class(name)()
        model._knowledge = self.knowledge
        model.learn(run, None)
        self.members, self.weights, self._table = {name: model}, {name: 1.0}, []
        self.choice = f"auto chose {name}, without a trial: no two users have an event to hold out."
        notify("The log is too small to tell models apart. Train again when there are more events.")

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """Ranks are taken before any filter, so that a filter never reorders a list. The leader fills what is left."""
        leader = self.parts[0]
        if len(self.members) == 1:
            return leader.top(queries, mask, k)
        unfiltered, depth = Mask(self.knowledge.known, mask.hidden), min(DEPTH, len(mask.allowed))
        lists = {name: member.top(queries, unfiltered, depth).items for name, member in self.members.items()}
        pairs, scores = fused(lists, self.weights)
        ranked = top_of_pairs(pairs, scores, mask, len(queries), k)
        if len(short := np.flatnonzero(ranked.items[:, -1] == EMPTY)):
            ranked[short] = filled(
                ranked.items[short], ranked.scores[short], leader.top(queries[short], mask[short], k)
            )
        return ranked

    @property
    def fallback(self) -> FixedRanking:
        return self.parts[0].fallback

    def _with(self, knowledge: Knowledge) -> Self:
        model = copy.copy(self)
        model._knowledge = knowledge
        model.members = {name: member._with(knowledge) for name, member in self.members.items()}
        return model

    def recounted(self, knowledge: Knowledge) -> Self:
        model = copy.copy(self)
        model._knowledge = knowledge
        model.members = {name: member.recounted(knowledge) for name, member in self.members.items()}
        return model

    def _indexed(self, recall: float, progress: bool) -> Self:
        model = copy.copy(self)
        model.members = {name: member._indexed(recall, progress) for name, member in self.members.items()}
        return model

    def learned(self) -> dict[str, Any]:
        members = [
            {
                "model": name,
                "weight": self.weights[name],
                "requested": member.requested.model_dump(),
                "settings": member.settings.model_dump(),
                "learned": member.learned(),
            }
            for name, member in self.members.items()
        ]
        return {"members": members, "choice": self.choice, "trials": self._table}

    def restore(self, learned: dict[str, Any]) -> None:
        self.members, self.weights, self.choice, self._table = {}, {}, learned["choice"], learned["trials"]
        for tree in learned["members"]:
            member = model_class(tree["model"])(**tree["requested"])
            member.settings, member._knowledge = member.requested.of(tree["settings"]), self.knowledge
            member.restore(tree["learned"])
            self.members[member.name], self.weights[member.name] = member, tree["weight"]

    def _field(self, log: EventLog, seconds: float) -> tuple[dict[str, Recommender[Any]], list[str]]:
        s = self.settings
        field, reasons = shortlist(log, s.target, seconds)
        if named := [model_class(name.strip()) for name in s.models.split(",") if name.strip()]:
            if unfit := [kind.name for kind in named if kind is Auto or kind.needs_attributes or kind.builds_lists]:
                raise InputError(f"auto cannot judge {unfit[0]} by next items. Train it by itself.")
            field, reasons = {kind.name: field.get(kind.name) or kind() for kind in named}, []
        for name, model in field.items():
            if s.epochs and "epochs" in model.settings_type.model_fields:
                field[name] = type(model)(epochs=s.epochs)
        return field, reasons

    def _heirs(self) -> dict[str, Recommender[Any]]:
        """A model to go on from each member of the earlier one. Those without a network come first, as in any trial."""
        heirs, epochs = {}, self.settings.epochs
        for name, member in sorted(self.earlier.members.items(), key=lambda named: named[1].has_weights):
            limits = {"epochs": epochs} if epochs and "epochs" in member.settings_type.model_fields else {}
            heirs[name] = type(member)(**limits)
            heirs[name].follow(member)
        return heirs

    def _go_on_unguided(self, run: Run, validate: None) -> None:
        """Where too few events are new to hold any out."""
        trials, heirs = {}, self._heirs()
        for at, (name, model) in enumerate(heirs.items()):
            began, seconds = time.monotonic(), max(1e-3, run.seconds_left(LAST_SHARE) / (len(heirs) - at))
            own = replace(run, started=began, time_limit=seconds, checkpoint=None, resume=False)
            model.settings, model._knowledge = model.adapt(self.log), self.knowledge
            model.learn(own, validate)
            trials[name] = Trial(model, own, time.monotonic() - began)
        self._keep_choice(trials)
        self._finish()

    def _keep_choice(self, trained: dict[str, Trial]) -> None:
        """The new events alone are too few to choose by, and the others are no fair test any more."""
        if not trained:
            raise TrainingError(
                f"No member of the earlier model could be trained. Train afresh, without {option('start_from')}."
            )
        trained = {name: trained[name] for name in self.earlier.members if name in trained}  # the leader first
        total = sum(self.earlier.weights[name] for name in trained)
        self.weights = {name: self.earlier.weights[name] / total for name in trained}
        self.members = {name: trial.model for name, trial in trained.items()}
        self._table = table_of(trained, self.weights)
        self.choice = f"auto went on with its earlier choice: {', '.join(trained)}."
        if lost := [name for name in self.earlier.members if name not in trained]:
            notify(f"auto left out what failed, fell far behind or found no time: {', '.join(lost)}.")

    def _finish(self) -> None:
        self.record = [phase for member in self.parts for phase in member.record]
        for member in self.parts:
            member.earlier = None

    def _choose(self, trials: Trials, reasons: list[str]) -> None:
        if not trials.scores:
            outcomes = "; ".join(f"{name} {trial.outcome}" for name, trial in trials.held.items())
            raise TrainingError(f"No candidate could be trained: {outcomes}")
        users, (leader, *others) = trials.cases.queries.users, trials.scores
        self.weights = best_blend(leader, others * self.settings.blend, trials.marks, users)
        self.members = {name: trials.held[name].model for name in self.weights}
        self._table, self.choice = table_of(trials.held, self.weights), in_words(trials, self.weights, reasons)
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
            # A model's training loop holds on to the run of its trial, so that is the one to extend.
            trial.run.started, trial.run.time_limit = time.monotonic(), share * trials.run.seconds_left(LAST_SHARE)
            trial.run.time_limit = max(trial.run.time_limit, 1e-3)
            trial.model._knowledge = self.knowledge
            trial.model.learn_rest(trial.run, holdout)

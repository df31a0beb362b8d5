"""What all models share: settings, fitting with held-out events, and the file. `doors` has what they are asked."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from sparrec.arguments import checked
from sparrec.data import EventLog
from sparrec.data.holdout import Holdout, affordable, hold_out
from sparrec.data.memory import require_room_for
from sparrec.data.splits import Cases
from sparrec.errors import InputError, notify, unknown
from sparrec.io.archive import write_archive
from sparrec.io.merge import merged
from sparrec.io.stored_log import log_from_tree, log_to_tree
from sparrec.models.answering import SCORES_AT_ONCE as SCORES_AT_ONCE
from sparrec.models.doors import Doors
from sparrec.models.index import Index
from sparrec.models.knowledge import Knowledge
from sparrec.models.warm import carried
from sparrec.ranking.lists import Pairs
from sparrec.ranking.metrics import Hits, ndcg
from sparrec.settings import Settings
from sparrec.spelling import option
from sparrec.torch_defaults import learning
from sparrec.training.devices import choose_device
from sparrec.training.run import PhaseRecord, Run
from sparrec.training.team import ALONE, launched, team_at

SettingsT = TypeVar("SettingsT", bound=Settings)
Validate = Callable[[], float]


class Recommender(Doors, ABC, Generic[SettingsT]):
    """A method supplies `learn`, `scores` (or `rank`), `learned` and `restore`. It works on row numbers alone."""

    settings_type: ClassVar[type[Settings]]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    builds_lists: ClassVar[bool] = False  # whether an item's place depends on the rest of its list
    top_n: ClassVar[bool] = False  # whether it is after what a user will like some day, and not their very next event
    needs_attributes: ClassVar[bool] = False  # whether it knows an item by nothing else
    has_weights: ClassVar[bool] = False  # whether it can go on from an earlier model's, or is fitted anew

    # While it is fitted with `start_from`: that model, and which events of the whole log it lacks.
    earlier: Any = None
    _fresh: np.ndarray | None = None
    _rank = 0  # of the process that fitted it

    def __init__(self, *, preset: str | None = None, **settings: Any) -> None:
        if preset is not None and preset not in self.presets:
            raise unknown(f"preset of {self.name}", preset, self.presets)
        self.requested = cast(SettingsT, self.settings_type.of((self.presets[preset] if preset else {}) | settings))
        self.settings = self.requested  # fitting fills in what was left open
        self.record: list[PhaseRecord] = []
        self._knowledge = None

    def __repr__(self) -> str:
        changed = self.requested.model_dump(exclude_defaults=True)
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in changed.items())})"

    @checked
    @learning()
    def fit(
        self,
        log: EventLog,
        seed: int = 0,
        *,
        start_from: "Recommender[Any] | None" = None,
        time_limit: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        device: str = "auto",
        devices: int | None = None,
        precision: str = "auto",
        progress: bool = True,
        on_trial: Callable[[Self, Holdout], None] | None = None,
        validation: Cases | None = None,
        on_epoch: Callable[[str, float], None] | None = None,
    ) -> Self:
        """Learns from the older events, steered by the newest, and then from all of them.

        With `start_from`, a fitted model of the same kind, it goes on from that one's settings, weights and events.
        `on_trial` is called between the two, while the held-out events are still unknown to the model.
        With `validation`, those cases steer instead: nothing is held out, and they are never learned from.
        `on_epoch` hears the phase's name and the score after each epoch that is validated.
        Under torchrun or srun the processes train one model together, unless `devices` is 1.
        If fitting fails, the model stays as it was.
        """
        if start_from is None and not log.in_state.any():
            raise InputError(
                f"{log.report.source} has only events of value 0. "
                f"Give one a value, with {option('values', {'NAME': 1})}."
            )
        path, place = None if checkpoint is None else Path(checkpoint), launched(devices)
        run = Run(seed, choose_device(device), precision, time_limit, path, resume, progress, on_epoch=on_epoch)
        run.team = team_at(place if self.has_weights else ALONE, run.device)
        if place.rank:
            run.progress, run.checkpoint = False, path if self.has_weights else None
            run.resume = False  # the leader decides that
        before = dict(vars(self))
        try:
            self._rank = place.rank
            log = log if self.builds_lists else log.unserved()
            if start_from is not None:
                self.follow(start_from)
                log, self._fresh = merged(start_from.log, log)
                _check_merged(log, self._fresh)
                if any(part.index for part in start_from.parts):
                    notify("Training moves the item vectors, so the new model has no index. Run `sparrec index` on it.")
            self.settings, self.record, self.index = self.adapt(log), [], None
            self.check_room(log, run)
            self.study(log, run, on_trial, validation)
            self.earlier = self._fresh = None
            if log.served is not None:  # a recorded list is no part of anyone's history
                self._knowledge = Knowledge(log.unserved())
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def check_room(self, log: EventLog, run: Run) -> None:
        """Refuses to train with settings that cannot fit in memory."""
        on_cpu = run.device == "cpu" or not self.has_weights
        require_room_for(self.name, len(log), self.memory_needs(log) if on_cpu else {})

    def follow(self, earlier: "Recommender[Any]") -> None:
        """Takes an earlier model as the start of the next learning."""
        if not isinstance(earlier, Recommender):
            raise InputError(f"start_from needs a model, not a {type(earlier).__name__}. Get one with sparrec.load.")
        if earlier.name != self.name:
            raise InputError(
                f"{self.name} cannot go on from a model of {earlier.name}. "
                f"Train {earlier.name}, or leave out {option('start_from')}."
            )
        self.earlier = copy.copy(earlier)  # it may be this very model
        self.requested = carried(self.requested, earlier, self.has_weights)

    def study(
        self, log: EventLog, run: Run, on_trial: Callable[[Self, Holdout], None] | None, validation: Cases | None
    ) -> None:
        """The course of `fit`: what is held out, and when it is learned."""
        holdout = hold_out(log, self._fresh) if self.validates and validation is None else None
        if holdout and not self.top_n:  # which asks each user only once
            holdout = replace(holdout, validation=affordable(holdout.validation, run.time_limit))
        steering = holdout.validation if holdout else validation if self.validates else None
        run.cases = len(steering or ())
        self._knowledge = Knowledge(holdout.split.train if holdout else log, log.repeat_share)
        self.learn(run, partial(self.validation_score, steering) if steering else None)
        if holdout:
            if on_trial:
                on_trial(self, replace(holdout, test=affordable(holdout.test, run.time_limit)))
            self._knowledge = Knowledge(log)
            self.learn_rest(run, holdout)

    def lists_for(self, cases: Cases, k: int, **options: Any) -> np.ndarray:
        """Each case's items, from counts as fresh as the cases ask for. The `options` are those of `answer`."""
        log, recounts = cases.queries.log, cases.recounts
        if recounts is None or log.times is None or not any(part.counts_events for part in self.parts):
            return self.answer(cases.queries, k, **options)[0].items
        lists = np.empty((len(cases), min(k, len(log.catalog))), dtype=np.int64)
        turns = recounts.searchsorted(log.times[cases.queries.ends], "right") - 1
        for turn in np.unique(turns):
            model = self.recounted(Knowledge(log.select(log.times < recounts[turn]), log.repeat_share))
            lists[turns == turn] = model.answer(cases.queries[turns == turn], k, **options)[0].items
        return lists

    def recounted(self, knowledge: Knowledge) -> Self:
        """With the counts of other events, and all that it has learned besides."""
        if not self.counts_events:
            return self
        model = copy.copy(self)
        model._knowledge = knowledge
        model.adopt(self.settings)
        return model

    def validation_score(self, cases: Cases) -> float:
        """The mean of NDCG@10 over all cases and of NDCG@10 weighted by value."""
        cases = cases.ahead(self.log.lengths) if self.top_n else cases
        log, rows = cases.queries.log, cases.rows
        scores = ndcg(Hits.of(self.lists_for(cases, 10), Pairs(rows, log.items[cases.answers]), 10))
        values = np.bincount(rows, self.worth(log)[cases.answers]) / np.bincount(rows)
        return float(scores.mean() + np.average(scores, weights=values if values.any() else None)) / 2

    def choose(self, setting: str, options: Iterable[object], validate: Validate | None) -> None:
        """Fills a setting that was left open with the option that validates best. The first wins a tie."""
        self.choose_among((self.settings.filled(**{setting: option}) for option in options), validate)

    def choose_in_time(self, setting: str, options: Iterable[object], run: Run, validate: Validate | None) -> None:
        """Once time is up, the first option holds, and the record says so."""
        if validate and getattr(self.settings, setting) is None and run.seconds_left() <= 0:
            self.record, validate = [*self.record, PhaseRecord(f"choosing {setting}", stopped_by="time")], None
        self.choose(setting, options, validate)

    def choose_among(self, options: Iterable[SettingsT], validate: Validate | None) -> None:
        candidates = list(dict.fromkeys(options))

        def score(settings: SettingsT) -> float:
            self.adopt(settings)
            return validate() if validate else 0.0

        self.adopt(max(candidates, key=score) if len(candidates) > 1 else candidates[0])

    def search(
        self,
        setting: str,
        options: Iterable[object],
        solve: Callable[[SettingsT], None],
        run: Run,
        validate: Validate | None,
    ) -> None:
        """`choose` for a setting that needs a new solution, while there is time. Without validation, the first holds.

        `solve` must replace the model's attributes and never change them in place, as the best ones are put back.
        """
        candidates = list(dict.fromkeys(self.settings.filled(**{setting: option}) for option in options))
        best, kept = -np.inf, {}
        for settings in candidates:
            self.adopt(settings)
            solve(settings)
            if validate is None or len(candidates) == 1:
                return
            if (score := validate()) > best:
                best, kept = score, dict(vars(self))
            if settings is not candidates[-1] and run.seconds_left(0.5) < 0:
                kept["record"] = [*self.record, PhaseRecord(f"choosing {setting}", stopped_by="time")]
                break
        vars(self).update(kept)

    @checked
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which holds the users' histories too. An earlier file is replaced whole or not at all.

        Of several processes that fitted the model, only rank 0 writes.
        """
        if self._rank:
            return
        tree = {
            "model": self.name,
            "requested": self.requested.model_dump(),
            "settings": self.settings.model_dump(),
            "record": [asdict(phase) for phase in self.record],
            "log": log_to_tree(self.log),
            "repeat_share": self.log.repeat_share,
            "fitted_on": self.knowledge.fitted_on,
            "learned": self.learned(),
            "indexes": [part.index and part.index.to_tree() for part in self.parts],
        }
        write_archive(path, "model", tree)

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        model = cls(**tree["requested"])
        model.settings = model.requested.of(tree["settings"])
        model.record = [PhaseRecord(**phase) for phase in tree["record"]]
        model._knowledge = Knowledge(log_from_tree(tree["log"]), tree["repeat_share"], tree.get("fitted_on"))
        model.restore(tree["learned"])
        for part, index in zip(model.parts, tree.get("indexes", ()), strict=False):
            part.index = Index.from_tree(index, part)
        return model

    # What a method supplies. It finds its events in `self.knowledge.state`.

    @property
    def validates(self) -> bool:
        """Whether fitting holds events out."""
        return True

    def adopt(self, settings: SettingsT) -> None:
        """Answers with these settings from now on, without training again."""
        self.settings = settings

    def worth(self, log: EventLog) -> np.ndarray:
        """Each event's value to this model."""
        return log.values

    def adapt(self, log: EventLog) -> SettingsT:
        """Chooses the settings that were left open and that follow from the log's size and shape."""
        return self.requested

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        """The least bytes that fitting takes, under the setting that each part grows with, such as `dim=64`."""
        return {}

    @abstractmethod
    def learn(self, run: Run, validate: Validate | None) -> None:
        """Learns from scratch. `validate` scores the model as it stands, where events are held out."""

    def learn_rest(self, run: Run, holdout: Holdout) -> None:
        """Learns again, now that the held-out events are in, keeping what validation chose."""
        self.learn(run, None)

    @abstractmethod
    def learned(self) -> dict[str, Any]:
        """What to save beside the settings and the log: plain values and arrays."""

    @abstractmethod
    def restore(self, learned: dict[str, Any]) -> None:
        """The reverse of `learned`."""


def _check_merged(log: EventLog, fresh: np.ndarray) -> None:
    if not log.in_state.any():
        raise InputError("Without the erased users, no event with a value is left to learn from.")
    if not fresh.any():
        notify(f"The model already has every event of {log.report.source}, so it only trains on those again.")

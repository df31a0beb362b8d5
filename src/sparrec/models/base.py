"""What all models share: settings, fitting with held-out events, ids, filters, the fallback and the file."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
import polars as pl
import torch

from sparrec.data import EventLog, Ids, Queries
from sparrec.data.holdout import Holdout, hold_out
from sparrec.data.splits import Cases
from sparrec.errors import InputError, unknown
from sparrec.io.archive import write_archive
from sparrec.io.ids import as_series, keys_of
from sparrec.io.stored_log import log_from_tree, log_to_tree
from sparrec.io.tables import Source
from sparrec.models.abilities import FindsAudience
from sparrec.models.audience import audiences, matched, no_audience
from sparrec.models.filters import allowed_items, several
from sparrec.models.knowledge import Knowledge
from sparrec.models.new_items import Placing, knowing
from sparrec.progress import showing
from sparrec.ranking.lists import EMPTY, Mask, Pairs, Ranked
from sparrec.ranking.metrics import Hits, ndcg
from sparrec.ranking.top import FixedRanking, top_k
from sparrec.settings import Settings
from sparrec.training.devices import choose_device
from sparrec.training.run import PhaseRecord, Run

SettingsT = TypeVar("SettingsT", bound=Settings)
Validate = Callable[[], float]

SCORES_AT_ONCE = 2**22
QUERIES_AT_ONCE = 2**13
MAX_ROWS = 500_000_000  # in one answer


class Recommender(ABC, Generic[SettingsT]):
    """A method supplies `learn`, `scores` (or `rank`), `learned` and `restore`. It works on row numbers alone."""

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    builds_lists: ClassVar[bool] = False  # whether an item's place depends on the rest of its list
    top_n: ClassVar[bool] = False  # whether it is after what a user will like some day, and not their very next event
    needs_attributes: ClassVar[bool] = False  # whether it knows an item by nothing else

    def __init__(self, *, preset: str | None = None, **settings: Any) -> None:
        if preset is not None and preset not in self.presets:
            raise unknown(f"preset of {self.name}", preset, self.presets)
        self.requested = cast(SettingsT, self.settings_type.of((self.presets[preset] if preset else {}) | settings))
        self.settings = self.requested  # fitting fills in what was left open
        self.record: list[PhaseRecord] = []
        self._knowledge: Knowledge | None = None

    def __repr__(self) -> str:
        changed = self.requested.model_dump(exclude_defaults=True)
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in changed.items())})"

    @property
    def knowledge(self) -> Knowledge:
        if self._knowledge is None:
            raise InputError(f"This {self.name} model is not trained yet. Call fit(log) first.")
        return self._knowledge

    @property
    def log(self) -> EventLog:
        """The events that the model learned from."""
        return self.knowledge.log

    def fit(
        self,
        log: EventLog,
        seed: int = 0,
        *,
        time_limit: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        device: str = "auto",
        precision: str = "auto",
        progress: bool = True,
        on_trial: Callable[[Self, Holdout], None] | None = None,
        validation: Cases | None = None,
    ) -> Self:
        """Learns from the older events, steered by the newest, and then from all of them.

        `on_trial` is called between the two, while the held-out events are still unknown to the model.
        With `validation`, those cases steer instead: nothing is held out, and they are never learned from.
        If fitting fails, the model stays as it was.
        """
        if not isinstance(log, EventLog):
            raise InputError(f"fit needs an event log, not a {type(log).__name__}. Make one with sparrec.read(events).")
        if not log.in_state.any():
            raise InputError(f"{log.report.source} has only events of value 0. Give one a value, with --value NAME=1.")
        path = None if checkpoint is None else Path(checkpoint)
        run = Run(seed, choose_device(device), precision, time_limit, path, resume, progress)
        before = dict(vars(self))
        try:
            self.settings, self.record = self.adapt(log), []
            self.study(log, run, on_trial, validation)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def study(
        self, log: EventLog, run: Run, on_trial: Callable[[Self, Holdout], None] | None, validation: Cases | None
    ) -> None:
        """The course of `fit`: what is held out, and when it is learned."""
        holdout = hold_out(log) if self.validates and validation is None else None
        steering = holdout.validation if holdout else validation if self.validates else None
        self._knowledge = Knowledge(holdout.split.train if holdout else log, log.repeat_share)
        self.learn(run, partial(self.validation_score, steering) if steering else None)
        if holdout:
            if on_trial:
                on_trial(self, holdout)
            self._knowledge = Knowledge(log)
            self.learn_rest(run, holdout)

    def recommend(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        progress: bool = False,
    ) -> pl.DataFrame:
        """The best k items for these `users`, for everyone in `history`, or else for all users.

        Gives `user_id`, `item_id`, `rank` (from 1), `score` and `fallback`, which marks the list of popular items that
        stands in where nothing is known of someone. `seen` is "hide", "keep" or "auto"; `where` maps item columns to
        a value, or to several; `block` names items to leave out.
        """
        queries, user_ids = self.ask(users, history, k)
        allowed = allowed_items(self.log.catalog, where or {}, block)
        ranked, fallback = self.answer(queries, int(k), seen=seen, allowed=allowed, progress=progress)
        rows, places = np.nonzero(ranked.items != EMPTY)
        return pl.DataFrame(
            [
                user_ids[rows],
                as_series("item_id", self.log.catalog.ids, ranked.items[rows, places]),
                pl.Series("rank", places + 1),
                pl.Series("score", ranked.scores[rows, places]),
                pl.Series("fallback", fallback[rows]),
            ]
        )

    def ask(
        self, users: Iterable[object] | None, history: Source | EventLog | None, k: object = 1
    ) -> tuple[Queries, pl.Series]:
        """Checks a request, and gives its histories and their users' ids."""
        _check_count("k", k)
        if users is not None and history is not None:
            raise InputError("Name either users or a history. A history is answered from its own events alone.")
        if users is None:
            log = self.log if history is None else self.knowledge.read(history)
            return Queries.whole(log), as_series("user_id", log.users, np.arange(len(log.users)))
        keys = list(dict.fromkeys(keys_of(several(users))))
        rows = self.log.users.find(keys)
        known = rows >= 0
        # A stranger is asked about as the first user, before that user's first event.
        queries = Queries(self.log, rows.clip(0), np.where(known, self.log.offsets[rows + 1], 0))
        if known.all():
            return queries, as_series("user_id", self.log.users, rows)
        text = pl.Series("user_id", keys, dtype=pl.String)
        typed = text.cast(as_series("user_id", Ids([], self.log.users.dtype), rows[:0]).dtype, strict=False)
        return queries, typed if not typed.has_nulls() and keys_of(typed) == keys else text

    def answer(
        self,
        queries: Queries,
        k: int,
        *,
        seen: str = "auto",
        allowed: np.ndarray | None = None,
        candidates: Pairs | None = None,
        hidden: Pairs | None = None,
        progress: bool = False,
    ) -> tuple[Ranked, np.ndarray]:
        """`recommend` on row numbers: the lists, no wider than the catalogue, and which of them are the fallback.

        `hidden` stands in for what `seen` would hide.
        """
        knowledge = self.knowledge
        allowed = knowledge.known if allowed is None else knowledge.known & allowed
        k = min(k, len(allowed))
        if len(queries) * k > MAX_ROWS:
            raise InputError(f"That is more than {MAX_ROWS:,} rows. Ask for fewer users at a time, or a smaller k.")
        states = knowledge.states(queries)
        lengths = states.ends - states.starts
        ranked = Ranked.empty(len(queries), k)
        order = np.argsort(lengths, kind="stable")  # histories of like length need little padding
        with showing("Ranking", progress) as advance:
            for first in range(0, max(1, len(order)), QUERIES_AT_ONCE):
                rows = order[first : first + QUERIES_AT_ONCE]
                unwanted = hidden[rows] if hidden else knowledge.seen(queries[rows], seen)
                mask = Mask(allowed, unwanted, candidates and candidates[rows])
                blank, rest = np.flatnonzero(lengths[rows] == 0), np.flatnonzero(lengths[rows])
                if len(blank):
                    ranked[rows[blank]] = self.fallback.top(mask[blank], len(blank), k)
                if len(rest):
                    ranked[rows[rest]] = self.rank(states[rows[rest]], mask[rest] if len(blank) else mask, k)
                advance(first / max(1, len(order)), f"{first + len(rows):,} of {len(order):,} lists")
        return ranked, lengths == 0

    def with_items(
        self, items: Source, *, images: str | os.PathLike[str] | None = None, progress: bool = False
    ) -> Self:
        """A copy that also recommends these items, placed by their columns. Nothing is trained."""
        return self._with(knowing(self.knowledge, items, images, progress)[0])

    def audience(
        self,
        items: Source,
        k: int = 10,
        *,
        cap: int | None = None,
        reasons: bool = False,
        images: str | os.PathLike[str] | None = None,
        seen: str = "auto",
        progress: bool = False,
    ) -> pl.DataFrame:
        """The best k people for each of these items, new or known, with at most `cap` items for one person.

        Gives `item_id`, `user_id`, `rank` (from 1), `score` and `fallback`, which marks the most active people, who
        stand in where nothing is known of an item. `reasons` adds `matched`: the item's labels in that person's past.
        """
        if not isinstance(self, FindsAudience):
            raise no_audience(self.name)
        _check_count("k", k)
        _check_count("cap", 1 if cap is None else cap)
        self.knowledge.kept = self.knowledge.kept or {}
        knowledge, asked = knowing(self.knowledge, items, images, progress)
        ranked, fallback = self._with(knowledge).find_audience(asked, int(k), cap=cap, seen=seen, progress=progress)
        rows, places = np.nonzero(ranked.items != EMPTY)
        people = ranked.items[rows, places]
        columns = [
            as_series("item_id", knowledge.log.catalog.ids, asked[rows]),
            as_series("user_id", self.log.users, people),
            pl.Series("rank", places + 1),
            pl.Series("score", ranked.scores[rows, places]),
            pl.Series("fallback", fallback[rows]),
        ]
        return pl.DataFrame(columns + ([matched(knowledge, asked[rows], people)] if reasons else []))

    @torch.no_grad()
    def find_audience(
        self, items: np.ndarray, k: int, *, cap: int | None = None, seen: str = "auto", progress: bool = False
    ) -> tuple[Ranked, np.ndarray]:
        """`audience` on different rows of the catalogue: lists of users, and which of them are the fallback."""
        if not isinstance(self, FindsAudience):
            raise no_audience(self.name)
        k, blank = min(k, len(self.log.users)), ~self.placed(items)
        if len(items) * k > MAX_ROWS:
            raise InputError(f"That is more than {MAX_ROWS:,} rows. Ask for fewer items at a time, or a smaller k.")
        return audiences(self.knowledge, self.audience_scorer(), items, blank, k, cap, seen, progress), blank

    def _with(self, knowledge: Knowledge) -> Self:
        model = copy.copy(self)
        model._knowledge = knowledge
        if len(knowledge.known) > knowledge.fitted_on:
            model.take_in(Placing(knowledge))
        return model

    def validation_score(self, cases: Cases) -> float:
        """The mean of NDCG@10 over all cases and of NDCG@10 weighted by value."""
        cases = cases.ahead(self.log.lengths) if self.top_n else cases
        log, rows = cases.queries.log, cases.rows
        scores = ndcg(Hits.of(self.answer(cases.queries, 10)[0].items, Pairs(rows, log.items[cases.answers]), 10))
        values = np.bincount(rows, self.worth(log)[cases.answers]) / np.bincount(rows)
        return float(scores.mean() + np.average(scores, weights=values if values.any() else None)) / 2

    def choose(self, setting: str, options: Iterable[object], validate: Validate | None) -> None:
        """Fills a setting that was left open with the option that validates best. The first wins a tie."""
        candidates = list(dict.fromkeys(self.settings.filled(**{setting: option}) for option in options))

        def score(settings: SettingsT) -> float:
            self.adopt(settings)
            return validate() if validate else 0.0

        self.adopt(max(candidates, key=score) if len(candidates) > 1 else candidates[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which holds the users' histories too. An earlier file is replaced whole or not at all."""
        tree = {
            "model": self.name,
            "requested": self.requested.model_dump(),
            "settings": self.settings.model_dump(),
            "record": [asdict(phase) for phase in self.record],
            "log": log_to_tree(self.log),
            "repeat_share": self.log.repeat_share,
            "fitted_on": self.knowledge.fitted_on,
            "learned": self.learned(),
        }
        write_archive(path, "model", tree)

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        model = cls(**tree["requested"])
        model.settings = model.requested.of(tree["settings"])
        model.record = [PhaseRecord(**phase) for phase in tree["record"]]
        model._knowledge = Knowledge(log_from_tree(tree["log"]), tree["repeat_share"], tree.get("fitted_on"))
        model.restore(tree["learned"])
        return model

    # What a method supplies. It finds its events in `self.knowledge.state`.

    @property
    def validates(self) -> bool:
        """Whether fitting holds events out."""
        return True

    @property
    def fallback(self) -> FixedRanking:
        """The list for someone of whom nothing is known."""
        return self.knowledge.fallback

    def adopt(self, settings: SettingsT) -> None:
        """Answers with these settings from now on, without training again."""
        self.settings = settings

    def worth(self, log: EventLog) -> np.ndarray:
        """Each event's value to this model."""
        return log.values

    def adapt(self, log: EventLog) -> SettingsT:
        """Chooses the settings that were left open and that follow from the log's size and shape."""
        return self.requested

    @abstractmethod
    def learn(self, run: Run, validate: Validate | None) -> None:
        """Learns from scratch. `validate` scores the model as it stands, where events are held out."""

    def learn_rest(self, run: Run, holdout: Holdout) -> None:
        """Learns again, now that the held-out events are in, keeping what validation chose."""
        self.learn(run, None)

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """The lists for histories that are not empty. By default, the top of `scores`."""
        ranked = Ranked.empty(len(queries), k)
        step = max(8, SCORES_AT_ONCE // len(mask.allowed))
        if len(queries) <= step:
            return top_k(self.scores(queries), mask, k)
        for first in range(0, len(queries), step):
            rows = np.arange(first, min(first + step, len(queries)))
            ranked[rows] = top_k(self.scores(queries[rows]), mask[rows], k)
        return ranked

    def scores(self, queries: Queries) -> torch.Tensor:
        """A new queries × items tensor."""
        raise NotImplementedError

    def take_in(self, placing: Placing) -> None:
        """Makes a shallow copy fit its longer catalogue, by replacing what it shares, and never by changing that."""
        raise InputError(
            f"A {self.name} model knows items by their events alone. For new items, train lara or cog4rec."
        )

    def placed(self, items: np.ndarray) -> np.ndarray:
        """Whether anything is known of each of these items."""
        return Placing(self.knowledge).usable()[items]

    @abstractmethod
    def learned(self) -> dict[str, Any]:
        """What to save beside the settings and the log: plain values and arrays."""

    @abstractmethod
    def restore(self, learned: dict[str, Any]) -> None:
        """The reverse of `learned`."""


def _check_count(name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise InputError(f"{name} must be a whole number of 1 or more. It is {count!r}.")

"""The public model: it checks requests, speaks in the user's ids, and holds the scorer that does the work."""

import copy
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, get_args, runtime_checkable

import numpy as np
import polars as pl

from sparrec.arguments import checked, several_ids
from sparrec.data import EventLog
from sparrec.data.holdout import Holdout
from sparrec.data.memory import require_memory
from sparrec.data.splits import Cases
from sparrec.errors import InputError, unknown
from sparrec.fitting import fit
from sparrec.inference.audience_requests import audience_frame
from sparrec.inference.buy_again import ONLY, Purchases
from sparrec.inference.filters import allowed_items, check_count
from sparrec.inference.frames import distinct_keys, lists_frame, queries_for, typed_ids, with_unknown_items
from sparrec.inference.index import RECALL, with_index
from sparrec.inference.lists import top_items
from sparrec.inference.new_items import with_catalog_items, with_data
from sparrec.inference.preferences import preferred
from sparrec.inference.relations import FALLBACK, Kind
from sparrec.inference.similar import related
from sparrec.io.ids import as_series, keys_of
from sparrec.io.tables import Source
from sparrec.model_file import write_model
from sparrec.pipeline.explain.tables import explanation, shares
from sparrec.pipeline.reranker import for_all_of
from sparrec.pipeline.stage import all_outcomes
from sparrec.progress import showing
from sparrec.scorer import FindsAudience, Scorer, SettingsT
from sparrec.scorer.legacy import RENAMED, scorer_from_hooks
from sparrec.scorer.outcomes import in_a_line
from sparrec.settings import Settings
from sparrec.spelling import option
from sparrec.torch_defaults import learning
from sparrec.training import PhaseRecord, Run
from sparrec.training.devices import choose_device
from sparrec.training.process_group import ALONE, launched
from sparrec.training.run import process_group_of

BATCH_USERS, BATCH_ROWS = 2**13, 2**20
ROW_BYTES = 48  # of an answer, while its frame is made


class Recommender(Generic[SettingsT]):
    """What every model offers. A method's public class only gives its name, its settings and its scorer."""

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]]
    scorer_type: ClassVar[type[Scorer[Any]]]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    __signature__: ClassVar[inspect.Signature | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if issubclass(cls, Scorer):  # made by `scorer_from_hooks`
            return
        for given in (kind for base in vars(cls).get("__orig_bases__", ()) for kind in get_args(base)):
            if isinstance(given, type(Settings)) and "settings_type" not in vars(cls):  # `Recommender[ALSSettings]`
                cls.settings_type = given
        if "scorer_type" not in vars(cls):
            cls.scorer_type = scorer_from_hooks(cls, Recommender)
        if issubclass(cls.scorer_type, FindsAudience):
            FindsAudience.register(cls)
        takes_settings = hasattr(cls, "settings_type") and cls.__init__ is Recommender.__init__
        cls.__signature__ = cls.settings_type.constructor_signature() if takes_settings else None

    def __init__(self, *, preset: str | None = None, **settings: Any) -> None:
        if preset is not None and preset not in self.presets:
            raise unknown(f"preset of {self.name}", preset, self.presets)
        requested = self.settings_type.of((self.presets[preset] if preset else {}) | settings)
        self.scorer = self._new_scorer(requested)
        self._rank = 0  # of the process that fitted it

    def __repr__(self) -> str:
        changed = self.requested.model_dump(exclude_defaults=True)
        call = f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in changed.items())})"
        if not self.scorer.fitted:
            return call
        log, members = self.log, [part.name for part in self.scorer.parts if part is not self.scorer]
        chosen = f" using {' + '.join(members)}," * bool(members)
        sizes = f"{len(log):,} events, {len(log.users):,} users, {len(log.catalog):,} items"
        return f"<{call}{chosen} fitted on {log.report.source}: {sizes}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """For programs that ask a model for what its scorer has, such as `query_vectors`."""
            if name != "scorer" and not name.startswith("__"):
                with suppress(AttributeError):
                    return object.__getattribute__(self.scorer, RENAMED.get(name, name))
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def requested(self) -> SettingsT:
        """The settings as they were given."""
        return self.scorer.requested

    @property
    def settings(self) -> SettingsT:
        """The settings in use, with those that fitting chose."""
        return self.scorer.settings

    @property
    def record(self) -> list[PhaseRecord]:
        """Each phase of training, with each epoch's losses, validation score and seconds."""
        return self.scorer.record

    @property
    def log(self) -> EventLog:
        """The events that the model learned from."""
        return self.scorer.log

    def what_it_kept(self) -> str:
        """A line on which stages training kept, and which validation dropped. It is empty if there is just one."""
        return in_a_line(self.name, all_outcomes(self.scorer))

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
        """Learns from the older events, with early stopping on the newest, and then from all of them.

        With `start_from`, a fitted model of the same kind, it is a warm start from its settings, weights and events.
        `on_trial` is called between the two, while the held-out events are still unknown to the model.
        With `validation`, those cases validate instead, and are never learned from. Only a re-ranker holds any out.
        `on_epoch` hears the phase's name and the score after each epoch that is validated.
        Under torchrun or srun the processes train one model together, unless `devices` is 1.
        If fitting fails, the model stays as it was.
        """
        if start_from is None and not log.in_state.any():
            raise InputError(
                f"{log.report.source} has only events of value 0. "
                f"Give one a value, with {option('values', {'NAME': 1})}."
            )
        if not isinstance(start_from, Recommender | None):
            raise InputError(f"start_from needs a model, not a {type(start_from).__name__}. Get one with sparrec.load.")
        path, worker = None if checkpoint is None else Path(checkpoint), launched(devices)
        run = Run(seed, choose_device(device), precision, time_limit, path, resume, progress, on_epoch=on_epoch)
        run.process_group = process_group_of(worker if self.scorer.has_weights else ALONE, run.device)
        if worker.rank:
            run.progress, run.checkpoint = False, path if self.scorer.has_weights else None
            run.resume = False  # rank 0 decides that
        before = copy.copy(self.scorer), self._rank
        previous = None if start_from is None else copy.copy(start_from.scorer)
        # The new scorer is held at once, as the callbacks may ask this model.
        self.scorer, self._rank = self._new_scorer(self.requested), worker.rank
        try:
            fit(self.scorer, log, run, previous, validation, on_trial and partial(on_trial, self))
        except BaseException:
            self.scorer, self._rank = before
            raise
        return self

    @checked
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which holds the users' histories too. An earlier file is replaced whole or not at all.

        Of several processes that fitted the model, only rank 0 writes.
        """
        if not self._rank:
            write_model(self.scorer, path)

    @checked
    def recommend(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        preferences: Mapping[str, object] | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """The best k items for these `users`, for everyone in `history`, or else for all users.

        Gives `user_id`, `item_id`, `rank` (from 1), `score` and `fallback`, which marks the list of popular items that
        stands in where nothing is known of someone. `seen` is "hide", "keep" or "auto"; `where` maps item columns to
        a value, or to several; `block` names items to leave out; `at_most={"brand": 2}` allows two of each brand.
        `context` gives the request's value for context columns of the log, and its time under `timestamp`.

        With `preferences`, which look like `where`, it gives one list for a new user. Items with more of those values
        come first, and `matches` counts them.
        """
        allowed = allowed_items(self.log.catalog, where, block)
        if preferences is not None:
            check_count("k", k)
            if users is not None or history is not None:
                raise InputError("Preferences stand in for a new user's history. Leave out the users and the history.")
            ranked, matches = preferred(self.scorer, preferences, int(k), allowed, at_most, context)
            nobody = as_series("user_id", self.log.users, np.arange(0)).clear(1)
            lists = lists_frame(nobody, ranked, np.zeros(1, dtype=bool), self.log.catalog.ids)
            return lists.hstack([pl.Series("matches", matches[ranked.pairs.items])])
        queries, user_ids = queries_for(self.log, users, history, k, context)
        require_memory(
            len(queries) * min(int(k), int(np.count_nonzero(allowed))) * ROW_BYTES,
            f"An answer of {len(queries):,} lists",
            "Lower k, or take the lists in parts from recommend_batches.",
        )
        answer = top_items(self.scorer, queries, int(k), seen=seen, allowed=allowed, at_most=at_most, progress=progress)
        lists = lists_frame(user_ids, *answer, self.log.catalog.ids)
        return lists.hstack(Purchases.of(self.scorer.data, queries).columns(answer[0].pairs)) if seen == ONLY else lists

    @checked
    def recommend_batches(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `recommend` as one or more frames, each made when it is asked for. No list is divided."""
        allowed = allowed_items(self.log.catalog, where, block)
        queries, user_ids = queries_for(self.log, users, history, k, context)
        step = max(1, min(BATCH_USERS, BATCH_ROWS // min(int(k), len(allowed))))

        def batches() -> Iterator[pl.DataFrame]:
            with showing("Ranking", progress) as advance:
                for first in range(0, max(1, len(queries)), step):
                    advance(first / max(1, len(queries)), f"{first:,} of {len(queries):,} lists")
                    rows = slice(first, first + step)
                    answer = top_items(self.scorer, queries[rows], int(k), seen=seen, allowed=allowed, at_most=at_most)
                    yield lists_frame(user_ids[rows], *answer, self.log.catalog.ids)

        return batches()

    @checked
    def rerank(
        self,
        candidates: Iterable[object],
        users: Iterable[object] | None = None,
        k: int | None = None,
        *,
        history: Source | EventLog | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "keep",
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """`recommend` among these items alone: all of them in each user's order, or the first k.

        Items that the model does not know come last, in the order given, with no score.
        """
        catalog, block = self.log.catalog, keys_of(several_ids(block, "block"))
        keys = distinct_keys(candidates, "candidates")
        if not keys:
            raise InputError("There is nothing to put in order. Name at least one candidate item.")
        queries, user_ids = queries_for(self.log, users, history, len(keys) if k is None else k, context)
        k, rows = min(k or len(keys), len(keys)), catalog.ids.find(keys)
        known = (rows >= 0) & self.scorer.data.knows(rows)
        allowed = np.zeros(len(catalog), dtype=bool)
        allowed[rows[known]] = True
        allowed &= allowed_items(catalog, where, block)
        scorer = for_all_of(self.scorer, int(known.sum()))
        ranked, fallback = top_items(scorer, queries, k, seen=seen, allowed=allowed, at_most=at_most, progress=progress)
        unknown_keys = [] if where else [keys[at] for at in np.flatnonzero(~known) if keys[at] not in block]
        if not unknown_keys:
            return lists_frame(user_ids, ranked, fallback, catalog.ids)
        ranked, ids = with_unknown_items(ranked, k, catalog.ids, rows[known], unknown_keys)
        return lists_frame(user_ids, ranked, fallback, ids).with_columns(pl.col("score").fill_nan(None))

    @checked
    def explain(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "auto",
        steps: int | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """Each factor's score for each step of these histories, and for the k items recommended after them.

        Gives `user_id`, `step` (from 1), `item_id`, `factor`, `score`, `rank` (null within the history), `dominant`
        and `reason`, a sentence for the whole step. A score of 0.5 says nothing, and more speaks for the item.
        `steps` keeps to so many of each history's latest steps: with 0, only the recommended items are explained.
        `context` is that of `recommend`, while a step of the history has its event's.
        """
        queries, user_ids = queries_for(self.log, users, history, k, context)
        states = self.scorer.data.states(queries)
        if len(blank := np.flatnonzero(states.ends == states.starts)) and users is not None:
            raise InputError(
                f"The model has no events of the user {user_ids[int(blank[0])]!r}, so there is nothing to explain. "
                "Check the id, or give that user's events as a history."
            )
        return explanation(self.scorer, queries, user_ids, int(k), latest=steps, seen=seen, progress=progress)

    @checked
    def factor_shares(self, history: Source | EventLog | None = None, *, progress: bool = False) -> pl.DataFrame:
        """For each `factor`, the `steps` of the whole log, or of these events, that it dominates, and their `share`.

        Of many steps it takes a sample, and says so.
        """
        return shares(self.scorer, queries_for(self.log, None, history)[0], progress)

    @checked
    def similar(
        self,
        items: Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """The k items most like each of these, or of all: by the model's item embeddings, or else by shared users.

        Gives `for_item`, `item_id`, `rank`, `score`, `fallback`, which marks the popular items that stand in where
        nothing is known of an item, and `basis`: what the list was made from. The filters are those of `recommend`.
        """
        return self._related("similar", items, k, allowed_items(self.log.catalog, where, block), at_most, progress)

    @checked
    def together(
        self,
        items: Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """Like `similar`, for the items that share an order with each of these; failing orders, a visit or a user."""
        return self._related("together", items, k, allowed_items(self.log.catalog, where, block), at_most, progress)

    @checked
    def substitutes(
        self,
        items: Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """Like `similar`, for the items that are bought instead of each of these, and not with it."""
        return self._related("substitutes", items, k, allowed_items(self.log.catalog, where, block), at_most, progress)

    @checked
    def audience(
        self,
        items: Source | Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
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
        return audience_frame(self.scorer, items, k, where, cap, reasons, images, seen, progress)

    @checked
    def with_items(
        self, items: Source, *, images: str | os.PathLike[str] | None = None, progress: bool = False
    ) -> Self:
        """A copy that also recommends these cold-start items, by their columns. Nothing is trained."""
        return self._holding(with_data(self.scorer, with_catalog_items(self.scorer.data, items, images, progress)[0]))

    @checked
    def with_index(self, *, recall: float = RECALL, progress: bool = False) -> Self:
        """A copy whose `recommend` and `similar` search an approximate index, which is saved with it.

        The search goes as deep as it must to find `recall` of the exact top 10, on a sample of users and of items.
        """
        return self._holding(with_index(self.scorer, recall, progress))

    def _related(
        self,
        kind: Kind,
        items: Iterable[object] | None,
        k: int,
        allowed: np.ndarray,
        at_most: Mapping[str, int] | None,
        progress: bool,
    ) -> pl.DataFrame:
        check_count("k", k)
        ids = self.log.catalog.ids
        if items is None:
            keys = [ids.keys[row] for row in np.flatnonzero(self.scorer.data.known)]
        else:
            keys = distinct_keys(items, "items")
        rows = ids.find(keys)
        ranked, bases = related(self.scorer, kind, rows, int(k), allowed, at_most, progress)
        lists = lists_frame(typed_ids("for_item", ids, keys, rows), ranked, bases == FALLBACK, ids)
        return lists.hstack([pl.Series("basis", bases[ranked.pairs.rows].tolist(), pl.String)])

    def _new_scorer(self, requested: Any) -> Scorer[Any]:
        return self.scorer_type(self.name, requested)

    def _holding(self, scorer: Scorer[Any]) -> Self:
        model = copy.copy(self)
        model.scorer = scorer
        return model


@runtime_checkable
class Explains(Protocol):
    """A model that gives reasons, as every one does."""

    explain: Callable[..., pl.DataFrame]
    factor_shares: Callable[..., pl.DataFrame]


@runtime_checkable
class KnowsTime(Protocol):
    def as_of(self, time: date | str | float) -> Self: ...

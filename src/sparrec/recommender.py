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

import polars as pl

from sparrec.arguments import checked
from sparrec.data import EventLog
from sparrec.data.holdout import Holdout
from sparrec.data.splits import Cases
from sparrec.errors import InputError, unknown
from sparrec.fitting import fit
from sparrec.inference.audience_requests import audience_frame
from sparrec.inference.frames import queries_for
from sparrec.inference.given_candidates import GivenCandidates
from sparrec.inference.index import RECALL, with_index
from sparrec.inference.new_items import with_catalog_items, with_data
from sparrec.inference.options import Items, Options
from sparrec.inference.preferences import preferred_list
from sparrec.inference.requests import Request
from sparrec.inference.similar import related_lists
from sparrec.io.later import read_later
from sparrec.io.tables import Source
from sparrec.model_file import write_model
from sparrec.pipeline.explain.tables import explanation, shares
from sparrec.pipeline.reranker import for_all_of
from sparrec.pipeline.stage import all_outcomes
from sparrec.scorer import FindsAudience, Scorer, SettingsT
from sparrec.scorer.legacy import RENAMED, scorer_from_hooks
from sparrec.scorer.outcomes import in_a_line
from sparrec.settings import Settings
from sparrec.spelling import option
from sparrec.torch_defaults import learning
from sparrec.training import PhaseRecord, Run, UpdateRecord
from sparrec.training.devices import choose_device
from sparrec.training.process_group import ALONE, launched
from sparrec.training.run import process_group_of
from sparrec.updating.update import updated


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
    def updates(self) -> list[UpdateRecord]:
        """Each update since training, with its time, its new events and its validation."""
        return self.scorer.updates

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
    def update(
        self,
        events: Source | EventLog,
        items: Source | None = None,
        *,
        users: Source | None = None,
        images: str | os.PathLike[str] | None = None,
        query: str | None = None,
        force: bool = False,
        seed: int = 0,
        device: str = "auto",
        progress: bool = True,
        **reading: Any,
    ) -> Self:
        """A copy that has also learned these later events, which are read as its own were. A store's cursor is kept.

        Options of `read`, such as `ignore_users`, change the reading from then on.
        If the copy validates clearly worse, it raises `UpdateRefused`, unless `force` is set.
        """
        run = Run(seed, choose_device(device), progress=progress)
        later = read_later(events, self.log, items, users, self.scorer.builds_lists, query, **reading)
        return self._holding(updated(self.scorer, later, run, force, images))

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
        cart: Items | None = None,
        preferences: Mapping[str, object] | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Items = (),
        at_most: Mapping[str, int] | None = None,
        boost: Iterable[Mapping[str, object]] = (),
        pin: Mapping[int, object] | None = None,
        columns: Iterable[str] = (),
        progress: bool = False,
    ) -> pl.DataFrame:
        """The best k items for these `users`, for everyone in `history` or with a `cart`, or else for all users.

        Gives `user_id`, `item_id`, `rank` (from 1), `score`, `fallback`, which marks the list of popular items that
        stands in where nothing is known of someone, and the item `columns` that are named. `seen` is "hide", "keep",
        "auto", or "only" to buy again. `context` has values of the log's context columns, and the `timestamp`.

        `cart` and `block` are some items, or a table of `user_id` and `item_id`. A cart without a user is a guest's.
        The rules look like `where={"brand": ["Own", "Acme"], "price": {"lt": 20}}`, `at_most={"brand": 2}`,
        `boost=[{"where": {"brand": "Own"}, "by": 1.5}, {"by": "margin"}]` and `pin={1: 42}`.

        With `preferences`, such as `{"brand": "Acme"}`, it gives one list for a new user. Items with more of those
        values come first, and `matches` counts them.
        """
        options = Options.of(self.scorer, k, where, block, at_most, boost, pin, columns)
        if preferences is not None:
            return preferred_list(self.scorer, options, preferences, context, seen, users, history, cart)
        return Request.of(self.scorer, options, users, history, cart, context, seen).lists(progress)

    @checked
    def recommend_batches(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        cart: Items | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Items = (),
        at_most: Mapping[str, int] | None = None,
        boost: Iterable[Mapping[str, object]] = (),
        pin: Mapping[int, object] | None = None,
        columns: Iterable[str] = (),
        progress: bool = False,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `recommend` as one or more frames, each made when it is asked for. No list is divided."""
        options = Options.of(self.scorer, k, where, block, at_most, boost, pin, columns)
        return Request.of(self.scorer, options, users, history, cart, context, seen).batches(progress)

    @checked
    def rerank(
        self,
        candidates: Items,
        users: Iterable[object] | None = None,
        k: int | None = None,
        *,
        history: Source | EventLog | None = None,
        cart: Items | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "keep",
        where: Mapping[str, object] | None = None,
        block: Items = (),
        at_most: Mapping[str, int] | None = None,
        boost: Iterable[Mapping[str, object]] = (),
        pin: Mapping[int, object] | None = None,
        columns: Iterable[str] = (),
        progress: bool = False,
    ) -> pl.DataFrame:
        """`recommend` among these items alone, or among each user's in a table: all of them in order, or the first k.

        Items that the model does not know come last, in the order given, with no score.
        """
        given = GivenCandidates.of(candidates, self.scorer.data)
        scorer = for_all_of(self.scorer, given.most)
        options = Options.of(scorer, given.length(k), where, block, at_most, boost, pin, columns)
        request = Request.of(scorer, options, users, history, cart, context, seen, given.items.users)
        return given.lists(request, not where, progress)

    @checked
    def explain(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        cart: Items | None = None,
        context: Mapping[str, object] | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Items = (),
        at_most: Mapping[str, int] | None = None,
        boost: Iterable[Mapping[str, object]] = (),
        pin: Mapping[int, object] | None = None,
        steps: int | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """Each factor's score for each step of these histories, and for the k items that `recommend` gives after them.

        Gives `user_id`, `step` (from 1), `item_id`, `factor`, `score`, `rank` (null within the history), `dominant`
        and `reason`, a sentence for the whole step. A score of 0.5 says nothing, and more speaks for the item.
        `steps` keeps to so many of each history's latest steps: with 0, only the recommended items are explained.
        `context` is that of the list, while a step of the history has its event's.
        """
        options = Options.of(self.scorer, k, where, block, at_most, boost, pin)
        request = Request.of(self.scorer, options, users, history, cart, context, seen)
        queries = request.with_events() if users is not None else request.queries()
        asked: dict[str, Any] = {"seen": seen, "rules": options.rules, "excluded": request.excluded}
        return explanation(self.scorer, queries, request.user_ids, k, latest=steps, progress=progress, **asked)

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
        block: Items = (),
        at_most: Mapping[str, int] | None = None,
        boost: Iterable[Mapping[str, object]] = (),
        pin: Mapping[int, object] | None = None,
        columns: Iterable[str] = (),
        progress: bool = False,
    ) -> pl.DataFrame:
        """The k items most like each of these, or of all: by the model's item embeddings, or else by shared users.

        Gives `for_item`, `item_id`, `rank`, `score`, `fallback`, which marks the popular items that stand in where
        nothing is known of an item, and `basis`: what the list was made from. The rules are those of `recommend`.
        """
        options = Options.of(self.scorer, k, where, block, at_most, boost, pin, columns)
        return related_lists(self.scorer, "similar", items, options, progress)

    @checked
    def together(
        self,
        items: Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
        block: Items = (),
        at_most: Mapping[str, int] | None = None,
        boost: Iterable[Mapping[str, object]] = (),
        pin: Mapping[int, object] | None = None,
        columns: Iterable[str] = (),
        progress: bool = False,
    ) -> pl.DataFrame:
        """Like `similar`, for the items that share an order with each of these; failing orders, a visit or a user."""
        options = Options.of(self.scorer, k, where, block, at_most, boost, pin, columns)
        return related_lists(self.scorer, "together", items, options, progress)

    @checked
    def substitutes(
        self,
        items: Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
        block: Items = (),
        at_most: Mapping[str, int] | None = None,
        boost: Iterable[Mapping[str, object]] = (),
        pin: Mapping[int, object] | None = None,
        columns: Iterable[str] = (),
        progress: bool = False,
    ) -> pl.DataFrame:
        """Like `similar`, for the items that are bought instead of each of these, and not with it."""
        options = Options.of(self.scorer, k, where, block, at_most, boost, pin, columns)
        return related_lists(self.scorer, "substitutes", items, options, progress)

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

        `items` are ids, or a table that describes them. In their place, `where` gives one list for all that match.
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

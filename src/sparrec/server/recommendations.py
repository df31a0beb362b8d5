"""Answers a batch of requests for lists. Those with the same model and filters share one pass of it."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sparrec.data import Queries
from sparrec.data.ids import UNKNOWN
from sparrec.errors import InputError, unknown
from sparrec.inference.context import column_named, never_seen, no_such_column, read_context
from sparrec.inference.lists import top_items
from sparrec.io.ids import keys_of
from sparrec.ranking import EMPTY
from sparrec.server.errors import FieldError, about
from sparrec.server.exploration import explored
from sparrec.server.histories import UserHistory
from sparrec.server.list_cache import TopItems, cache_key
from sparrec.server.metrics import Metrics
from sparrec.server.model_pool import ModelPool
from sparrec.server.requests import Recommend, Step, Visitor
from sparrec.server.served_model import ServedModel, typed
from sparrec.server.store_client import StoreClient
from sparrec.store import Event, ServedList, now

Answer = dict[str, Any]


class Stored(NamedTuple):
    """What the store has of some users."""

    events: dict[str, list[Event]]
    attributes: dict[str, dict[str, Any]]
    degraded: bool


class RankedList(NamedTuple):
    items: list[str]
    scores: list[float | None]
    fallback: bool
    propensities: list[float] | None = None  # None where the list was certain


class Recommendations:
    def __init__(self, pool: ModelPool, store_client: StoreClient, metrics: Metrics, explore: float) -> None:
        self._pool, self._store_client, self._metrics, self._explore = pool, store_client, metrics, explore
        self._rng = np.random.default_rng()

    def answer(self, requests: list[Recommend]) -> list[Answer | Exception]:
        """One request's mistake never touches another's answer."""
        self._metrics.batches.observe(len(requests))
        stored = self.stored({request.user_id for request in requests if request.user_id})
        results: dict[int, Answer | Exception] = {}
        groups: dict[tuple[ServedModel, Hashable], dict[int, UserHistory]] = defaultdict(dict)
        for at, request in enumerate(requests):
            served = self._pool.serving(request.user_id)
            try:
                past = self.past(served, request, stored)
            except InputError as error:
                results[at] = error
                continue
            alone = request.candidates or request.preferences
            groups[served, at if alone else (past.timed, bool(past.events), request.filters)][at] = past
        for (served, _), pasts in groups.items():
            try:
                lists = self._make(served, [requests[at] for at in pasts], list(pasts.values()))
                for at, made in zip(pasts, lists, strict=True):
                    answer = self._respond(served, requests[at], made) | {"degraded": stored.degraded}
                    results[at] = answer | _notices(served, requests[at], pasts[at])
            except Exception as error:
                results |= dict.fromkeys(pasts, error)
        return [results[at] for at in range(len(requests))]

    def stored(self, users: Collection[str]) -> Stored:
        events, degraded = self._store_client.recent(users)
        if degraded or all(arm.served.model.log.user_table is None for arm in self._pool.arms):
            return Stored(events, {}, degraded)
        return Stored(events, *self._store_client.attributes(users))

    def past(self, served: ServedModel, visitor: Visitor, stored: Stored) -> UserHistory:
        check_names("history", visitor.history, [served])
        user, told = visitor.user_id, [step.as_event() for step in visitor.history]
        recalled = user if user and self._store_client.may_use_history(user) else None
        past = served.histories.past(recalled, stored.events.get(user, ()) if user else (), told)
        if visitor.context or visitor.attributes:
            check_columns(visitor, [served, *(arm.served for arm in self._pool.arms)])
        if context := _own_context(served, visitor):
            with about("context"):
                past = past._replace(context=read_context(served.model.log, context))
        columns = served.histories.attributes
        if columns.table is None:
            return past
        with about("attributes"):
            own = columns.read(stored.attributes.get(user or "", {}), lenient=True) | columns.read(visitor.attributes)
        return past._replace(
            profile=int(columns.table.ids.find([recalled])[0]) if recalled else UNKNOWN, attributes=own
        )

    def _make(self, served: ServedModel, requests: list[Recommend], pasts: list[UserHistory]) -> list[RankedList]:
        first = requests[0]
        allowed, seen = served.allowed(first), first.seen or "auto"
        if first.candidates or (first.preferences and pasts[0].row == UNKNOWN and not pasts[0].events):
            frame = _by_public_method(served, first, pasts[0])
            return [RankedList(keys_of(frame["item_id"]), frame["score"].to_list(), frame["fallback"].any())]
        queries, keys, lists = served.histories.queries(pasts) if self._explore else None, served.items.keys, []
        for row, (request, top) in enumerate(zip(requests, self._top(served, first, pasts, allowed), strict=True)):
            items, scores, propensities = top.items, top.scores.tolist(), None
            if queries and request.record and not request.at_most:  # a random item could break that limit
                score_of = dict(zip(items.tolist(), scores, strict=True))
                pool = _candidates(served, queries[row : row + 1], allowed, seen)
                items, drawn = explored(items, pool, self._explore, self._rng)
                scores, propensities = [score_of.get(item) for item in items.tolist()], drawn.tolist()
            lists.append(RankedList([keys[item] for item in items.tolist()], scores, top.fallback, propensities))
        return lists

    def _top(self, served: ServedModel, like: Visitor, pasts: list[UserHistory], allowed: np.ndarray) -> list[TopItems]:
        """The model's own list for each history, from its cache or else from one pass."""
        keys = [cache_key(past, like) for past in pasts]
        tops = {key: top for key in keys if (top := served.cache.get(key))}
        if missing := {key: past for key, past in zip(keys, pasts, strict=True) if key not in tops}:
            queries, seen = served.histories.queries(list(missing.values())), like.seen or "auto"
            ranked, fallback = top_items(
                served.model.scorer, queries, like.k, seen=seen, allowed=allowed, at_most=like.at_most
            )
            for row, (key, filled) in enumerate(zip(missing, ranked.items != EMPTY, strict=True)):
                tops[key] = TopItems(ranked.items[row][filled], ranked.scores[row][filled], bool(fallback[row]))
                served.cache.put(key, tops[key])
        self._metrics.cached.inc(len(keys) - len(missing))
        return [tops[key] for key in keys]

    def _respond(self, served: ServedModel, request: Recommend, made: RankedList) -> Answer:
        list_id = None
        if request.record:
            # Ids that rise with time keep the store's index cheap to extend.
            time, propensities = now(), made.propensities or [1.0] * len(made.items)
            list_id = f"{time:x}-{secrets.token_hex(6)}"
            if not self._store_client.record(
                ServedList(list_id, request.user_id, served.name, time, made.items, propensities)
            ):
                list_id = None
            self._metrics.lists.labels(served.name).inc()
        pairs = zip(made.items, made.scores, strict=True)
        items = [{"item_id": typed(key, served.id_type), "score": score} for key, score in pairs]
        return {"items": items, "list_id": list_id, "model": served.name, "fallback": made.fallback}


def check_names(field: str, steps: Sequence[Step], models: Sequence[ServedModel]) -> None:
    """An event's name must mean something to one of the models, or nothing could be learned from it."""
    for at, step in enumerate(steps):
        if not any(served.histories.understands(step.event) for served in models):
            known = ", ".join(kind.name for kind in models[0].model.log.event_types)
            raise FieldError(
                f"{field}[{at}].event",
                f"{step.event!r} is not a known event. The model has {known}, and knows the usual words for skip, "
                f"click, cart, purchase and return. To add one, train with --value {step.event}=2.",
            )


def check_columns(visitor: Visitor, models: Sequence[ServedModel]) -> None:
    """Likewise a column. One model of an A/B test may lack it, and then answers without."""
    for key in visitor.context:
        if not any(column_named(served.model.log, key) for served in models):
            raise FieldError("context", str(no_such_column(models[0].model.log, key)))
    for key in visitor.attributes:
        if not any(served.histories.attributes.column_named(key) for served in models):
            error = unknown("user column", key, models[0].histories.attributes.columns)
            raise FieldError("attributes", f"{error} To add one, train with --users FILE.")


def _own_context(served: ServedModel, visitor: Visitor) -> dict[str, str | None]:
    return {key: value for key, value in visitor.context.items() if column_named(served.model.log, key)}


def _notices(served: ServedModel, visitor: Visitor, past: UserHistory) -> Answer:
    notices = list(past.context.notices) if past.context else []
    for key, cell in visitor.attributes.items():
        if [] in served.histories.attributes.read({key: cell}).values():
            notices.append(never_seen(key, cell))
    return {"notices": notices} if notices else {}


def _by_public_method(served: ServedModel, request: Recommend, past: UserHistory) -> pl.DataFrame:
    filters: dict[str, Any] = {
        "where": request.where,
        "block": [*request.block, *served.unavailable],
        "at_most": request.at_most,
        # Without the values that were never seen, of which the answer tells, and not a warning.
        "context": past.context and past.context.as_given(served.model.log),
    }
    if request.candidates:
        k, log = request.k if "k" in request.model_fields_set else None, served.histories.joined([past])
        return served.model.rerank(request.candidates, k=k, history=log, seen=request.seen or "keep", **filters)
    with about("preferences"):
        return served.model.recommend(k=request.k, preferences=request.preferences, **filters)


def _candidates(served: ServedModel, query: Queries, allowed: np.ndarray, seen: str) -> np.ndarray:
    """All that one query may get."""
    data = served.model.scorer.data
    free = allowed & data.known
    if hidden := data.seen(query, seen):
        free[hidden.items] = False
    return np.flatnonzero(free)

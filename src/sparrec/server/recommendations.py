"""Answers a batch of requests for lists. Those with the same model and filters share one pass of it."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sparrec.data import Queries
from sparrec.data.ids import UNKNOWN
from sparrec.errors import InputError, unknown
from sparrec.inference.answer_columns import AnswerColumns
from sparrec.inference.buy_again import ONLY, Purchases
from sparrec.inference.context import column_named, never_seen, no_such_column, read_context
from sparrec.inference.given_candidates import GivenCandidates
from sparrec.inference.lists import top_items
from sparrec.inference.options import Options
from sparrec.inference.preferences import preferred
from sparrec.inference.requests import Request, known_rows, unknown_in_cart
from sparrec.inference.rules import Rules
from sparrec.inference.stages import cart_notices
from sparrec.io.ids import keys_of
from sparrec.io.user_items import UserItems
from sparrec.pipeline.reranker import for_all_of
from sparrec.ranking import EMPTY
from sparrec.server.errors import FieldError, about
from sparrec.server.exploration import explored
from sparrec.server.histories import UserHistory
from sparrec.server.list_cache import TopItems, cache_key
from sparrec.server.listed_items import entries
from sparrec.server.metrics import Metrics
from sparrec.server.model_pool import ModelPool
from sparrec.server.requests import Recommend, Step, Visitor
from sparrec.server.responses import naming_unknown, noticing
from sparrec.server.served_model import ServedModel
from sparrec.server.store_client import StoreClient
from sparrec.store import Event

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
        """One request's mistake never touches another's answer. An explored list comes with its `propensities`."""
        self._metrics.batches.observe(len(requests))
        stored = self.stored({request.user_id for request in requests if request.user_id})
        results: dict[int, Answer | Exception] = {}
        columns: dict[int, AnswerColumns] = {}
        groups: dict[tuple[ServedModel, Hashable], dict[int, UserHistory]] = defaultdict(dict)
        for at, request in enumerate(requests):
            try:
                served = self._pool.serving(request.user_id, request.model)
                past, columns[at] = self.past(served, request, stored), served.columns(request.columns)
            except InputError as error:
                results[at] = error
                continue
            alone = request.candidates or request.preferences
            groups[served, at if alone else (past.timed, bool(past.events), bool(past.cart), request.filters)][at] = (
                past
            )
        for (served, _), pasts in groups.items():
            try:
                alike = [requests[at] for at in pasts]
                rules = served.rules.of(alike[0])
                for (at, past), made in zip(
                    pasts.items(), self._make(served, rules, alike, list(pasts.values())), strict=True
                ):
                    answer = self._respond(served, requests[at], past, made, columns[at])
                    notices = notices_for(served, requests[at], past, rules.notices(requests[at].length))
                    results[at] = answer | {"degraded": stored.degraded} | notices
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
        if visitor.cart:
            rows = known_rows(served.scorer.data, visitor.cart)
            past = past._replace(cart=tuple(sorted(set(rows[rows >= 0].tolist()))))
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

    def _make(
        self, served: ServedModel, rules: Rules, requests: list[Recommend], pasts: list[UserHistory]
    ) -> list[RankedList]:
        first, past = requests[0], pasts[0]
        if first.candidates:
            return [_among_candidates(served, rules, first, past)]
        if first.preferences and past.row == UNKNOWN and not (past.events or past.cart or first.seen == ONLY):
            return [_by_preferences(served, rules, first, past)]
        queries, keys, lists = served.histories.queries(pasts) if self._explore else None, served.items.keys, []
        for row, (request, top) in enumerate(zip(requests, self._top(served, first, pasts, rules), strict=True)):
            items, scores, propensities = top.items, top.scores.tolist(), None
            if queries and request.record:
                score_of, pinned = (
                    dict(zip(items.tolist(), scores, strict=True)),
                    rules.pins[rules.pins.places < first.k],
                )
                pool = _candidates(served, queries[row : row + 1], rules.allowed, first.seen or "auto")
                items, drawn = explored(items, pool, self._explore, self._rng, pinned.items, rules.limits)
                scores, propensities = [score_of.get(item) for item in items.tolist()], drawn.tolist()
            lists.append(RankedList([keys[item] for item in items.tolist()], scores, top.fallback, propensities))
        return lists

    def _top(self, served: ServedModel, like: Visitor, pasts: list[UserHistory], rules: Rules) -> list[TopItems]:
        """The model's own list for each history, from its cache or else from one pass."""
        keys = [cache_key(past, like) for past in pasts]
        tops = {key: top for key in keys if (top := served.cache.get(key))}
        if missing := {key: past for key, past in zip(keys, pasts, strict=True) if key not in tops}:
            queries, seen = served.histories.queries(list(missing.values())), like.seen or "auto"
            ranked, fallback = top_items(served.scorer, queries, like.k, seen=seen, rules=rules)
            for row, (key, filled) in enumerate(zip(missing, ranked.items != EMPTY, strict=True)):
                tops[key] = TopItems(ranked.items[row][filled], ranked.scores[row][filled], bool(fallback[row]))
                served.cache.put(key, tops[key])
        self._metrics.cached.inc(len(keys) - len(missing))
        return [tops[key] for key in keys]

    def _respond(
        self, served: ServedModel, request: Recommend, past: UserHistory, made: RankedList, columns: AnswerColumns
    ) -> Answer:
        buyer = served.histories.queries([past._replace(cart=())]) if request.seen == ONLY else None
        items = entries(served, made.items, made.scores, columns, buyer)
        answer = {"items": items, "model": served.name, "fallback": made.fallback}
        return answer | {"propensities": made.propensities} if made.propensities else answer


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


def notices_for(served: ServedModel, visitor: Visitor, past: UserHistory, of_rules: list[str]) -> Answer:
    notices = [*of_rules, *(past.context.notices if past.context else ())]
    notices += cart_notices(served.model.scorer) if past.cart else []
    if len(past.cart) < len(cart := list(dict.fromkeys(visitor.cart))):
        rows = known_rows(served.scorer.data, cart)
        notices.append(unknown_in_cart([cart[at] for at in np.flatnonzero(rows < 0)]))
    if visitor.history:
        notices += naming_unknown("history", served.unknown(step.item_id for step in visitor.history))
    if isinstance(visitor, Recommend) and visitor.candidates:
        notices += naming_unknown("candidates", served.unknown(visitor.candidates))
    for key, cell in visitor.attributes.items():
        if [] in served.histories.attributes.read({key: cell}).values():
            notices.append(never_seen(key, cell))
    return noticing(notices)


def _among_candidates(served: ServedModel, rules: Rules, request: Recommend, past: UserHistory) -> RankedList:
    """As `rerank` does, which would warn of what the answer tells."""
    keys = request.candidates or []
    given = GivenCandidates.of(keys, served.scorer.data)
    blocked = UserItems([*request.block, *(key for key in keys if key in served.unavailable)])
    asked = Request(
        scorer=for_all_of(served.scorer, given.most),
        options=Options(request.length, rules, blocked, AnswerColumns([])),
        seen=request.seen or "keep",
        histories=served.histories.queries([past._replace(cart=())]),
        user_ids=pl.Series("user_id", [0]),
        cart=UserItems(request.cart),
        carted=np.array(past.cart, dtype=np.int64),
        carts=None,
        excluded=None,
    )
    frame = given.lists(asked, not request.where, False)
    return RankedList(keys_of(frame["item_id"]), frame["score"].to_list(), frame["fallback"].any())


def _by_preferences(served: ServedModel, rules: Rules, request: Recommend, past: UserHistory) -> RankedList:
    # Without the values that were never seen, of which the answer tells, and not a warning.
    context = past.context and past.context.as_given(served.model.log)
    with about("preferences"):
        ranked = preferred(served.model.scorer, request.preferences or {}, request.k, rules, context)[0]
    filled = ranked.items != EMPTY
    return RankedList([served.items.keys[item] for item in ranked.items[filled]], ranked.scores[filled].tolist(), False)


def _candidates(served: ServedModel, query: Queries, allowed: np.ndarray, seen: str) -> np.ndarray:
    """All that one query may get."""
    data = served.scorer.data
    free = allowed & data.known
    if hidden := data.seen(query, "keep" if seen == ONLY else seen):
        free[hidden.items] = False
    if seen != ONLY:
        return np.flatnonzero(free)
    bought = Purchases.of(data, query).pairs.items
    return bought[free[bought]]

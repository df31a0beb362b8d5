"""A list for a new user who has only said what they like."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from sparrec.arguments import several
from sparrec.data import Catalog, EventLog, Queries
from sparrec.data.queries import synthetic_queries
from sparrec.errors import InputError
from sparrec.inference.buy_again import ONLY
from sparrec.inference.context import with_context
from sparrec.inference.frames import lists_frame, nobody
from sparrec.inference.item_columns import Column
from sparrec.inference.lists import check_seen, top_items
from sparrec.inference.options import Options
from sparrec.inference.rules import Rules
from sparrec.ranking import EMPTY, Mask, Ranked
from sparrec.scorer import Scorer
from sparrec.spelling import option

STAND_INS = 10  # items, for two histories


def preferred_list(
    scorer: Scorer[Any],
    options: Options,
    preferences: Mapping[str, object],
    context: Mapping[str, object] | None,
    seen: str,
    *known: object,
) -> pl.DataFrame:
    """`known` are the request's users, history and cart."""
    check_seen(seen)
    if any(own is not None for own in known):
        raise InputError(
            "Preferences stand in for a new user's history. Leave out the users, the history and the cart."
        )
    if seen == ONLY:
        raise InputError("Preferences are a new user's, who has nothing to buy again. Leave out either them or seen.")
    rules = options.without_users("Preferences give a list").rules
    ranked, matches = preferred(scorer, preferences, options.k, rules, context)
    lists = lists_frame(nobody(scorer.log), ranked, np.zeros(1, dtype=bool), scorer.log.catalog.ids)
    return options.columns.added(lists.hstack([pl.Series("matches", matches[ranked.pairs.items])]), ranked.pairs.items)


def preferred(
    scorer: Scorer[Any],
    preferences: Mapping[str, object],
    k: int,
    rules: Rules,
    context: Mapping[str, object] | None = None,
) -> tuple[Ranked, np.ndarray]:
    """One list, and how many of the stated values each item of the catalogue has.

    Items with more of them come first. Among equals the model decides, as if the new user had liked the best-liked of
    the best matches. Many models would never offer a history's own items, so these are dealt into two histories, each
    of which can recommend the other's, and an item takes its better place.
    """
    matches, allowed = _matches(scorer.log.catalog, preferences), rules.allowed & scorer.data.known
    liked = scorer.data.fallback
    best = liked.order[(matches * scorer.data.known)[liked.order] > 0]
    # An item that nobody has liked may mean nothing to the model, so it stands in last.
    best = best[np.argsort(-matches[best] * (liked.scores[best] > 0), kind="stable")[:STAND_INS]]
    queries = with_context(_histories(scorer.log, [best[0::2][::-1], best[1::2][::-1]]), scorer.log, context)

    def lists(_: np.ndarray, depth: int) -> Ranked:
        found: list[int] = []
        for count in np.flatnonzero(np.bincount(matches[allowed]))[::-1]:
            if len(found) < depth:
                equals = allowed & (matches == count)
                both = top_items(scorer, queries, depth - len(found), seen="hide", allowed=equals)[0]
                in_turns = both.items[::-1].T.ravel()
                found += dict.fromkeys(in_turns[in_turns != EMPTY].tolist())
        ranked, items = Ranked.empty(1, depth), np.array(found[:depth], dtype=np.int64)
        ranked.items[0, : len(items)] = items
        ranked.scores[0, : len(items)] = matches[items] + 1 / np.arange(2, len(items) + 2)
        return ranked

    return rules.top(lists, Mask(allowed), 1, k), matches


def _matches(catalog: Catalog, preferences: Mapping[str, object]) -> np.ndarray:
    if not any(several(own, "A preference") for own in preferences.values()):
        raise InputError("Preferences map item columns to values, as in {'genres': ['Comedy', 'War']}. Give one.")
    if not catalog.current:
        raise InputError(
            f"Preferences are values of item columns, and the model knows none. Train it with {option('items')}."
        )
    stated = {}
    for name, values in preferences.items():
        column = Column.named(catalog, name)
        for value in several(values, "A preference"):
            if value is None:
                raise InputError(f"A preference for {column.name!r} must be one of its values, and not None.")
            if not len(items := column.having(value)):
                raise column.no_such(value)
            stated[column.name, column.code(value)] = items
    return np.bincount(np.concatenate(list(stated.values())), minlength=len(catalog))


def _histories(log: EventLog, histories: list[np.ndarray]) -> Queries:
    """Each is one visit, of the log's most valuable kind of event."""
    lengths = np.array([len(items) for items in histories])
    kind = max(range(len(log.event_types)), key=lambda row: (log.event_types[row].in_state, log.event_types[row].value))
    return synthetic_queries(log, np.concatenate(histories), lengths, kind)

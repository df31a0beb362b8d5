"""Top-k lists on row numbers: masks, the fallback for empty histories, and the index."""

from functools import partial
from typing import Any

import numpy as np

from sparrec.data import Queries
from sparrec.errors import InputError, unknown
from sparrec.inference.buy_again import ONLY, Purchases
from sparrec.inference.diversity import Lists
from sparrec.inference.rules import Rules
from sparrec.inference.stages import placed, rank
from sparrec.progress import showing
from sparrec.ranking import Mask, Pairs, Ranked
from sparrec.ranking.shortlist import union
from sparrec.scorer import Scorer
from sparrec.scorer.training_data import SEEN_MODES
from sparrec.torch_defaults import inferring

QUERIES_AT_ONCE = 2**13
EVENTS_AT_ONCE, LONGEST_READ = 2**21, 5000  # by default, no method lists more of a history for each query
LONGEST_PADDED = 256  # longer histories stay together by user, so that each is read once
MAX_ROWS = 500_000_000  # in one answer


def check_rows(rows: int, asked: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"That is more than {MAX_ROWS:,} rows. Ask for fewer {asked} at a time, or a smaller k.")


def check_seen(seen: str) -> None:
    if seen != ONLY and seen not in SEEN_MODES:
        raise unknown("value of seen", seen, (*SEEN_MODES, ONLY))


@inferring()
def top_items(
    scorer: Scorer[Any],
    queries: Queries,
    k: int,
    *,
    seen: str = "auto",
    rules: Rules | None = None,
    allowed: np.ndarray | None = None,
    candidates: Pairs | None = None,
    excluded: Pairs | None = None,
    hidden: Pairs | None = None,
    progress: bool = False,
) -> tuple[Ranked, np.ndarray]:
    """`recommend` on row numbers: the lists, no wider than the catalogue, and which of them are the fallback.

    A query gets only what passes the `rules`, is `allowed`, is among its `candidates` and is not `excluded` for it.
    `hidden` stands in for what `seen` would hide.
    """
    check_seen(seen)
    scorer, data = placed(scorer, seen), scorer.data
    if rules is not None:
        allowed = rules.within(allowed).allowed
    rules = rules or Rules.of(data.log.catalog)
    allowed = data.known if allowed is None else data.known_of(allowed)
    width = min(k, len(allowed))
    check_rows(len(queries) * width, "users")
    states = data.states(queries)
    again, seen = seen == ONLY, "keep" if seen == ONLY else seen
    if len(queries) == 1 and not (hidden or excluded or again) and states.ends[0] > states.starts[0]:
        # One history needs no sorting into batches.
        mask = Mask(allowed, data.seen(queries, seen), candidates)
        own = rules.top(lambda _, depth: rank(scorer, states, mask, depth), mask, 1, k)
        return Ranked(np.array(own.items, np.int64), np.array(own.scores, np.float32)), np.zeros(1, dtype=bool)
    lengths = states.ends - states.starts
    ranked = Ranked.empty(len(queries), width)
    order = np.argsort(lengths.clip(max=LONGEST_PADDED), kind="stable")  # like lengths need little padding
    with showing("Ranking", progress) as advance:
        for first in range(0, max(1, len(order)), QUERIES_AT_ONCE):
            rows = order[first : first + QUERIES_AT_ONCE]
            unwanted = hidden[rows] if hidden else data.seen(queries[rows], seen)
            unwanted = union(unwanted, excluded[rows]) if excluded else unwanted
            mask = Mask(allowed, unwanted, candidates and candidates[rows])
            blank, rest = np.flatnonzero(lengths[rows] == 0), np.flatnonzero(lengths[rows])
            if len(blank) and not again:
                lists = _popular(scorer, queries[rows[blank]], mask[blank])
                ranked[rows[blank]] = rules.top(lists, mask[blank], len(blank), k)
            if len(rest):
                among, mask = partial(_personal, scorer, states[rows[rest]]), mask[rest] if len(blank) else mask
                lists, mask = (
                    Purchases.of(data, queries[rows[rest]]).lists(among, mask) if again else (among(mask), mask)
                )
                ranked[rows[rest]] = rules.top(lists, mask, len(rest), k)
            advance(first / max(1, len(order)), f"{first + len(rows):,} of {len(order):,} lists")
    return ranked, lengths == 0


def _popular(scorer: Scorer[Any], queries: Queries, mask: Mask) -> Lists:
    data, numbers = scorer.data, (queries.profiles, queries.context)
    if queries.times is None and not any(own is not None and (own >= 0).any() for own in numbers):
        return lambda rows, k: scorer.fallback.top(mask[rows], len(rows), k)
    return lambda rows, k: data.segment_popularity.top(queries[rows], scorer.fallback, data.fallback, mask[rows], k)


def _personal(scorer: Scorer[Any], states: Queries, mask: Mask) -> Lists:
    def lists(rows: np.ndarray, k: int) -> Ranked:
        parts = (states.ends - states.starts)[rows].clip(max=LONGEST_READ).cumsum() // EVENTS_AT_ONCE
        if len(rows) == len(states) and not parts.any():
            return rank(scorer, states, mask, k)
        ranked = Ranked.empty(len(rows), k)
        for part in np.unique(parts):
            ranked[parts == part] = rank(scorer, states[rows[parts == part]], mask[rows[parts == part]], k)
        return ranked

    return lists

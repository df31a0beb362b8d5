"""Top-k lists on row numbers: masks, the fallback for empty histories, and the index."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sparrec.data import Queries
from sparrec.data.queries import with_request
from sparrec.data.splits import Cases
from sparrec.errors import InputError
from sparrec.inference.diversity import Limits, Lists
from sparrec.progress import showing
from sparrec.ranking import Mask, Pairs, Ranked
from sparrec.scorer import Scorer, TrainingData
from sparrec.torch_defaults import inferring

QUERIES_AT_ONCE = 2**13
EVENTS_AT_ONCE, LONGEST_READ = 2**21, 5000  # by default, no method lists more of a history for each query
LONGEST_PADDED = 256  # longer histories stay together by user, so that each is read once
MAX_ROWS = 500_000_000  # in one answer


def check_rows(rows: int, asked: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"That is more than {MAX_ROWS:,} rows. Ask for fewer {asked} at a time, or a smaller k.")


@inferring()
def top_items(
    scorer: Scorer[Any],
    queries: Queries,
    k: int,
    *,
    seen: str = "auto",
    allowed: np.ndarray | None = None,
    candidates: Pairs | None = None,
    hidden: Pairs | None = None,
    at_most: Mapping[str, int] | None = None,
    progress: bool = False,
) -> tuple[Ranked, np.ndarray]:
    """`recommend` on row numbers: the lists, no wider than the catalogue, and which of them are the fallback.

    `hidden` stands in for what `seen` would hide.
    """
    data = scorer.data
    allowed = data.known if allowed is None else data.known_of(allowed)
    k = min(k, len(allowed))
    check_rows(len(queries) * k, "users")
    states = data.states(queries)
    if len(queries) == 1 and not (at_most or hidden or candidates) and states.ends[0] > states.starts[0]:
        # One history needs no sorting into batches.
        own = rank(scorer, states, Mask(allowed, data.seen(queries, seen)), k)
        return Ranked(np.array(own.items, np.int64), np.array(own.scores, np.float32)), np.zeros(1, dtype=bool)
    limits = Limits.of(scorer.log.catalog, at_most)
    lengths = states.ends - states.starts
    ranked = Ranked.empty(len(queries), k)
    order = np.argsort(lengths.clip(max=LONGEST_PADDED), kind="stable")  # like lengths need little padding
    with showing("Ranking", progress) as advance:
        for first in range(0, max(1, len(order)), QUERIES_AT_ONCE):
            rows = order[first : first + QUERIES_AT_ONCE]
            unwanted = hidden[rows] if hidden else data.seen(queries[rows], seen)
            mask = Mask(allowed, unwanted, candidates and candidates[rows])
            blank, rest = np.flatnonzero(lengths[rows] == 0), np.flatnonzero(lengths[rows])
            if len(blank):
                lists = _popular(scorer, queries[rows[blank]], mask[blank])
                ranked[rows[blank]] = limits.top(lists, len(blank), k, allowed)
            if len(rest):
                lists = _personal(scorer, states[rows[rest]], mask[rest] if len(blank) else mask)
                ranked[rows[rest]] = limits.top(lists, len(rest), k, allowed)
            advance(first / max(1, len(order)), f"{first + len(rows):,} of {len(order):,} lists")
    return ranked, lengths == 0


def rank(scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
    if scorer.reranker is None:
        return first_stage(scorer, queries, mask, k)
    return scorer.reranker.rank(scorer, queries, mask, k)


def first_stage(scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
    """`scorer.rank`, by way of its index if it has one."""
    if scorer.index is None or scorer.index.lists.exact or mask.candidates is not None:
        return scorer.rank(queries, mask, k)
    return scorer.rank_by_index(scorer.index.lists, queries, mask, k)


def lists_for(scorer: Scorer[Any], cases: Cases, k: int, **options: Any) -> np.ndarray:
    """Each case's items, from counts as fresh as the cases ask for. The `options` are those of `top_items`."""
    lists = np.empty((len(cases), min(k, len(scorer.data.known))), dtype=np.int64)
    queries = with_request(cases.queries, scorer.log)
    for rows, current in in_turns(scorer, cases):
        lists[rows] = top_items(current, queries[rows], k, **options)[0].items
    return lists


def in_turns(scorer: Scorer[Any], cases: Cases, always: bool = False) -> Iterator[tuple[np.ndarray, Scorer[Any]]]:
    """Some of the cases, and the scorer with the counts of their time, if it counts anything or `always`."""
    log, recounts = cases.queries.log, cases.recounts
    counts = always or scorer.reranker is not None or any(part.counts_events for part in scorer.parts)
    if recounts is None or log.times is None or not counts:
        yield np.arange(len(cases)), scorer
        return
    turns = recounts.searchsorted(log.times[cases.queries.ends], "right") - 1
    for turn in np.unique(turns):
        data = TrainingData(log.select(log.times < recounts[turn]), log.repeat_share)
        yield np.flatnonzero(turns == turn), _recounted(scorer, data)


def _recounted(scorer: Scorer[Any], data: TrainingData) -> Scorer[Any]:
    """With the counts of other events, and all that it has learned besides."""

    def recount(part: Scorer[Any]) -> None:
        if part.counts_events:
            part.data = data
            part.configure(part.settings)

    scorer = scorer.changed(recount)
    scorer.data, scorer.reranker = data, scorer.reranker and scorer.reranker.recounted(data)
    return scorer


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

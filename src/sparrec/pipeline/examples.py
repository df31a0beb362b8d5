"""What the re-ranker learns from: the first stage's candidates for events that it has not seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparrec.data import Queries
from sparrec.data.context import MISSING
from sparrec.data.holdout import Holdout
from sparrec.data.queries import NO_TIME, with_request
from sparrec.data.splits import Cases
from sparrec.inference.stages import first_stage
from sparrec.inference.validation import in_turns
from sparrec.pipeline.candidates import LEADER_DEPTH
from sparrec.pipeline.popularity import Popularity
from sparrec.pipeline.registry import segment_layout
from sparrec.pipeline.reranker import Features, batches_of
from sparrec.pipeline.segments import within_request
from sparrec.pipeline.training import Examples
from sparrec.progress import showing
from sparrec.ranking import EMPTY, Hits, Mask, Pairs
from sparrec.scorer import Scorer

CASES_AT_ONCE = 1024
MOST_NUMBERS = 2**27  # in all examples' features
ASKED_AHEAD = 4  # times for each user, of a model that is after what they will like some day
SPREAD_CASES = 256


class Part(NamedTuple):
    features: list[np.ndarray]
    scores: np.ndarray
    gains: np.ndarray
    users: np.ndarray


def cases_for(scorer: Scorer[Any], holdout: Holdout, ahead: bool, rng: np.random.Generator) -> Cases:
    cases = as_requests(scorer, holdout.cases.ahead_of_several(ASKED_AHEAD) if ahead else holdout.cases, rng)
    return within_request(cases) if ahead and segment_layout(scorer.log) else cases


def as_requests(scorer: Scorer[Any], cases: Cases, rng: np.random.Generator) -> Cases:
    """Those with a history. A request may name its time or not, so half of them do, and a few lack context."""
    states = scorer.data.states(cases.queries)
    cases = cases[states.ends > states.starts]
    queries = with_request(cases.queries, scorer.log)
    if queries.log.times is not None:
        times = np.where(rng.random(len(cases)) < 0.5, queries.log.times[queries.ends], NO_TIME)
        queries = replace(queries, times=times)
    if queries.context is not None:
        queries = replace(queries, context=np.where(rng.random((len(cases), 1)) < 0.15, MISSING, queries.context))
    return replace(cases, queries=queries)


def spreads_of(scorer: Scorer[Any], queries: Queries) -> np.ndarray:
    """As `Features` takes them."""
    data, spreads = scorer.data, []
    states, depth = data.states(queries[:: 1 + len(queries) // SPREAD_CASES]), min(LEADER_DEPTH, len(data.known))
    for part in scorer.parts:
        lists = first_stage(part, states, Mask(data.known), depth)
        scores = np.ma.masked_invalid(lists.scores)
        spreads.append(0 if part.gives_probabilities else float(scores.std(1).mean()) or 1)
    return np.array(spreads, dtype=np.float32)


def examples_of(
    scorer: Scorer[Any],
    features: Features,
    cases: Cases,
    second_half: np.ndarray,
    rng: np.random.Generator,
    has_time: Callable[[], bool],
    progress: bool,
    modes: Sequence[str],
    most_numbers: int = MOST_NUMBERS,
) -> tuple[Examples, int] | None:
    """From as many cases as there is time and memory for, whose number it gives too. `second_half` marks users.

    Each case is asked with each of these values of `seen`.
    """
    if not len(cases):
        return None
    parts, asked, numbers, log = list[Part](), 0, 0, cases.queries.log
    values = np.bincount(cases.rows, scorer.worth(log)[cases.answers]) / np.diff(cases.offsets)
    weights = (1 + values / values.mean()) / 2 if values.any() else np.ones(len(cases))  # as validation weighs them
    with showing("Finding candidates", progress) as advance:
        for rows, current, known in _batches(scorer, features, cases, rng):
            for seen in modes:
                found, count = _parts(current, known, cases[rows], weights[rows], seen)
                parts, asked = parts + found, asked + count
                numbers += sum(len(p.features) * max(own.size for own in p.features) for p in found)
            advance(asked / len(modes) / len(cases), f"{asked:,} cases")
            if numbers > most_numbers or not has_time():
                break
    return (joined([Examples(*part, second_half[part.users]) for part in parts]), asked) if parts else None


def joined(parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    features, scores, gains, groups, second_half = zip(*parts, strict=True)
    padded = [_padded(own, 0) for own in zip(*features, strict=True)], _padded(scores, -np.inf), _padded(gains, 0)
    return Examples(*padded, np.concatenate(groups), np.concatenate(second_half))


def _batches(
    scorer: Scorer[Any], features: Features, cases: Cases, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Scorer[Any], Features]]:
    """With counts as fresh as the cases ask for. Within one count the order is random, in case of an early stop."""
    for rows, current in in_turns(scorer, cases, always=True):
        known = features if current is scorer else features.counted_in(current.data, Popularity)
        for part in np.array_split(rng.permutation(rows), -(-len(rows) // CASES_AT_ONCE)):
            yield np.sort(part), current, known


def _parts(
    scorer: Scorer[Any], features: Features, cases: Cases, weights: np.ndarray, seen: str
) -> tuple[list[Part], int]:
    """Of the cases whose candidates have a right answer. Also counts those that have one anywhere."""
    data = scorer.data
    states, mask = data.states(cases.queries), Mask(data.known, data.seen(cases.queries, seen))
    truth = Pairs(cases.rows, cases.queries.log.items[cases.answers])
    if seen == "hide" and mask.hidden is not None and data.repeats_matter:
        new = ~mask.hidden.hold(truth.rows, truth.items)
        truth = Pairs(truth.rows[new], truth.items[new])
    items, scores, _ = features.candidates(scorer, states, mask)
    hits = Hits.of(items, truth, items.shape[1])
    ideal = np.cumsum(1 / np.log2(np.arange(10) + 2))[hits.relevant.clip(1, 10) - 1]
    gains, kept = hits.found * (weights / ideal)[:, None], np.flatnonzero(hits.found.any(1) & (items[:, 0] != EMPTY))
    parts = []
    for batch in batches_of(states[kept]):
        rows = kept[batch]
        first, own = features.of(states[rows], items[rows], scores[rows])
        parts.append(Part(own, first, gains[rows], states.users[rows]))
    return parts, int(np.count_nonzero(hits.relevant))


def _padded(arrays: Sequence[np.ndarray], filler: float) -> np.ndarray:
    """Each is cases × candidates, and more."""
    shape = sum(map(len, arrays)), max(array.shape[1] for array in arrays), *arrays[0].shape[2:]
    joined, first = np.full(shape, filler, dtype=np.float32), 0
    for array in arrays:
        joined[first : first + len(array), : array.shape[1]] = array
        first += len(array)
    return joined

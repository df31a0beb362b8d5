"""The candidates of one or several first stages, and each one's score for all of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparrec.data import Queries
from sparrec.inference.stages import first_stage
from sparrec.pipeline.factors import found
from sparrec.ranking import EMPTY, Mask, Pairs, Ranked
from sparrec.scorer import Scorer

LEADER_DEPTH, OTHER_DEPTH = 50, 25  # candidates of the first scorer, and of each other one
SCORED_DEPTH = 200  # an item that a scorer ranks lower counts as scored like the last of these


class Candidates(NamedTuple):
    items: np.ndarray  # queries × candidates, the leader's first and in its order, and EMPTY where a query has fewer
    scores: np.ndarray  # queries × candidates × scorers
    leader: Ranked  # its own lists, which go on past the candidates


def candidates_of(
    scorers: Sequence[Scorer[Any]],
    queries: Queries,
    mask: Mask,
    k: int = 0,
    proposals: Sequence[np.ndarray] = (),
    count: int = LEADER_DEPTH,
) -> Candidates:
    """The leader gives `count` that pass the mask. k only lengthens its lists, so that a short one starts a longer."""
    several = len(scorers) > 1 or len(proposals) > 0
    depth = max(count, SCORED_DEPTH) if several else count
    lists = [
        first_stage(own, queries, mask, min(max(depth, k * (own is scorers[0])), len(mask.allowed))) for own in scorers
    ]
    items = lists[0].items[:, :count]
    if not several:
        return Candidates(items, lists[0].scores[:, :count, None], lists[0])
    others = [
        *(own.items[:, : count * OTHER_DEPTH // LEADER_DEPTH] for own in lists[1:]),
        *(permitted(own, mask) for own in proposals),
    ]
    items = distinct(np.hstack([items, *others]))
    scores = [scores_in(Ranked(own.items[:, :depth], own.scores[:, :depth]), items) for own in lists]
    return Candidates(items, np.stack(scores, axis=2), lists[0])


def distinct(items: np.ndarray) -> np.ndarray:
    """Each row's different items as they first occur, and then EMPTY, in no more columns than the fullest needs."""
    rows, order = np.arange(len(items))[:, None], np.argsort(items, axis=1, kind="stable")
    rising, spare = items[rows, order], items == EMPTY
    spare[rows, order[:, 1:]] |= rising[:, 1:] == rising[:, :-1]
    order = np.argsort(spare, axis=1, kind="stable")[:, : max(1, (~spare).sum(1).max())]
    return np.where(spare, EMPTY, items)[rows, order]


def permitted(items: np.ndarray, mask: Mask) -> np.ndarray:
    passes = mask.permits(Pairs(np.arange(len(items)).repeat(items.shape[1]), items.ravel()))
    return np.where(passes.reshape(items.shape), items, EMPTY)


def scores_in(lists: Ranked, items: np.ndarray) -> np.ndarray:
    rows = np.arange(len(items))[:, None]
    keys = ((rows << 32) + lists.items + 1).ravel()
    order = np.argsort(keys)
    places = found(keys[order], (rows << 32) + items + 1)
    floors = lists.scores[rows[:, 0], (lists.items != EMPTY).sum(1) - 1]
    return np.where(places < 0, floors[:, None], lists.scores.ravel()[order[places]])

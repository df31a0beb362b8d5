"""Several models' lists as one, by their ranks: how the `auto` of a file from release 0.1 answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparrec.data import Queries
from sparrec.data.matrices import summed
from sparrec.inference.stages import rank
from sparrec.ranking import EMPTY, Mask, Pairs, Ranked, top_of_pairs
from sparrec.scorer import Scorer

DEPTH = 50  # of each list
OFFSET = 4  # an item at rank r gets weight / (OFFSET + r)

Weights = dict[str, float]


def fused(lists: Mapping[str, np.ndarray], weights: Weights) -> tuple[Pairs, np.ndarray]:
    """Each query's distinct items, and their scores."""
    items = np.hstack([lists[name] for name in weights])
    votes = np.concatenate([w / (OFFSET + 1 + np.arange(lists[name].shape[1])) for name, w in weights.items()])
    rows, places = np.nonzero(items != EMPTY)
    rows, items, scores = summed(rows, items[rows, places], votes[places])
    return Pairs(rows, items), scores


def filled(items: np.ndarray, scores: np.ndarray, spare: Ranked) -> Ranked:
    """Short lists, followed by the other items of `spare` with a score of 0."""
    items, scores = np.hstack([items, spare.items]), np.hstack([scores, np.zeros_like(spare.scores)])
    rows, places = np.nonzero(items != EMPTY)
    once = np.sort(np.unique(rows << 32 | items[rows, places], return_index=True)[1])
    rows, places = rows[once], places[once]
    anything = Mask(np.ones(items.max() + 1, dtype=bool))
    return top_of_pairs(Pairs(rows, items[rows, places]), scores[rows, places], anything, *spare.items.shape)


def blended(members: Mapping[str, Scorer[Any]], weights: Weights, queries: Queries, mask: Mask, k: int) -> Ranked:
    """Ranks are taken before any filter, so that a filter never reorders a list. The leader fills what is left."""
    leader = next(iter(members.values()))
    unfiltered, depth = Mask(leader.data.known, mask.hidden), min(DEPTH, len(mask.allowed))
    lists = {name: rank(members[name], queries, unfiltered, depth).items for name in weights}
    ranked = top_of_pairs(*fused(lists, weights), mask, len(queries), k)
    if len(short := np.flatnonzero(ranked.items[:, -1] == EMPTY)):
        ranked[short] = filled(ranked.items[short], ranked.scores[short], rank(leader, queries[short], mask[short], k))
    return ranked

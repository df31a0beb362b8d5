"""The best k items for each query. Masks apply first, so that a filter never shortens a list needlessly."""

import numpy as np
import torch

from sparrec.ranking.lists import EMPTY, Mask, Pairs, Ranked
from sparrec.ranking.prefixes import Prefixes

_PAIRS_AT_ONCE = 2**22
_LONG_HISTORY = 64  # different items, from which its queries share one pass over the order


def top_k(scores: torch.Tensor, mask: Mask, k: int) -> Ranked:
    """From every item's score for every query. Overwrites `scores`."""
    scores = scores.cpu()
    mask.apply(scores.numpy())
    best, items = (part.numpy() for part in torch.topk(scores, k))
    return Ranked(np.where(best > -np.inf, items, EMPTY), best)


def top_of_pairs(pairs: Pairs, scores: np.ndarray, mask: Mask, queries: int, k: int) -> Ranked:
    """From the scores of a few distinct items for each query. Of equal scores, the earlier pair wins."""
    kept = np.flatnonzero(mask.permits(pairs))
    kept = kept[np.lexsort((-scores[kept], pairs.rows[kept]))]
    rows = pairs.rows[kept]
    places = np.arange(len(kept)) - np.searchsorted(rows, rows)
    kept, rows, places = kept[places < k], rows[places < k], places[places < k]
    ranked = Ranked.empty(queries, k)
    ranked.items[rows, places], ranked.scores[rows, places] = pairs.items[kept], scores[kept]
    return ranked


class FixedRanking:
    """One order of the catalogue for everybody. A list costs its length, not the catalogue's."""

    def __init__(self, scores: np.ndarray) -> None:
        self.scores = scores
        self.order = np.argsort(-scores, kind="stable")

    def top(self, mask: Mask, queries: int, k: int) -> Ranked:
        if mask.candidates is not None:
            return top_of_pairs(mask.candidates, self.scores[mask.candidates.items], mask, queries, k)
        hidden = mask.hidden.counts(queries) if mask.hidden else np.zeros(queries, dtype=np.int64)
        order = self._leading(mask.allowed, k + int(hidden.max(initial=0)))
        depths = np.minimum(k + hidden, len(order))
        ranked, rest = Ranked.empty(queries, k), np.arange(queries)
        if isinstance(mask.hidden, Prefixes) and (long := hidden >= _LONG_HISTORY).any():
            lists, rest = ranked.items[long], rest[~long]
            mask.hidden[long].unmet(order, lists)
            ranked[long] = Ranked(lists, np.where(lists == EMPTY, -np.inf, self.scores[lists]))
        for part in np.array_split(rest, 1 + depths[rest].sum() // _PAIRS_AT_ONCE):
            rows = np.repeat(np.arange(len(part)), depths[part])
            items = order[np.arange(len(rows)) - np.searchsorted(rows, rows)]
            ranked[part] = top_of_pairs(Pairs(rows, items), self.scores[items], mask[part], len(part), k)
        return ranked

    def _leading(self, allowed: np.ndarray, count: int) -> np.ndarray:
        """At least the first `count` allowed items, or all of them."""
        head = self.order[:count]
        while np.count_nonzero(kept := allowed[head]) < count and len(head) < len(self.order):
            head = self.order[: 8 * len(head)]
        return head[kept]


def take_turns(preferences: list[np.ndarray]) -> Ranked:
    """Lists whose places are filled by each of these rankings in turn, with its best item that is still free.

    All rankings are queries × k, and of the same candidates. A score is 1 / rank.
    """
    queries, k = preferences[0].shape
    ranked, rows = Ranked.empty(queries, k), np.arange(queries)
    taken = np.zeros((queries, max(int(items.max(initial=0)) for items in preferences) + 2), dtype=bool)
    depths = np.zeros((len(preferences), queries), dtype=np.int64)
    for place in range(k):
        items, depth = preferences[place % len(preferences)], depths[place % len(preferences)]
        while (again := taken[rows, items[rows, depth]]).any():
            depth += again
        picks = ranked.items[:, place] = items[rows, depth]
        taken[rows, picks] = picks != EMPTY
    return Ranked(ranked.items, np.where(ranked.items == EMPTY, -np.inf, 1 / np.arange(1, k + 1)).astype(np.float32))

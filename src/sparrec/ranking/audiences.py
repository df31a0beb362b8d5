"""The best k people for each item, worked out in blocks. In these lists a query is an item, and an entry a person."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sparrec.errors import InputError
from sparrec.progress import Advance
from sparrec.ranking.lists import EMPTY, Mask, Met, Pairs, Ranked

SCORES_AT_ONCE, ITEMS_AT_ONCE = 2**22, 256
MOST_ROUNDS = 256  # of scoring everybody, under a cap
CANDIDATES = 100  # a first stage's best people for an item, whom a second stage scores anew

ScoreUsers = Callable[[slice], Tensor]  # a new items × users tensor, for a run of users
AudienceScorer = Callable[[np.ndarray], ScoreUsers]  # readies the scoring of these items
Rescore = Callable[[np.ndarray, Ranked, Advance], np.ndarray]  # new scores for these items' candidates


def products(items: Tensor, users: Tensor) -> ScoreUsers:
    return lambda some: items @ users[some].T


def best_people(scorer: AudienceScorer, items: np.ndarray, mask: Mask, k: int, advance: Advance) -> Ranked:
    count = len(mask.allowed)
    width = min(count, max(SCORES_AT_ONCE // min(ITEMS_AT_ONCE, max(1, len(items))), 16 * k))
    step, ranked = max(1, SCORES_AT_ONCE // width), Ranked.empty(len(items), k)
    for first in range(0, len(items), step):
        rows = np.arange(first, min(first + step, len(items)))
        score, hidden = scorer(items[rows]), mask[rows].hidden
        best, people = torch.empty(len(rows), 0), torch.empty(len(rows), 0, dtype=torch.int64)
        for start in range(0, count, width):
            users = slice(start, min(start + width, count))
            scores = score(users).cpu().float()
            Mask(mask.allowed[users], hidden and _within(hidden, users)).apply(scores.numpy())
            top = scores.topk(min(k, scores.shape[1]), sorted=False)
            best, places = torch.cat([best, top.values], 1).topk(k)
            people = torch.cat([people, top.indices + start], 1).gather(1, places)
            advance((first + len(rows) * users.stop / count) / len(items), f"{first:,} of {len(items):,} items")
        ranked[rows] = Ranked(np.where(best.numpy() > -np.inf, people.numpy(), EMPTY), best.numpy())
    return ranked


def reranked_people(
    scorer: AudienceScorer, rescore: Rescore, items: np.ndarray, mask: Mask, k: int, advance: Advance
) -> Ranked:
    """Like `best_people`, with new scores for the candidates. Any of them may fall behind those who follow."""
    found = _with_new_scores(scorer, rescore, items, mask, CANDIDATES + k, advance)
    places = np.argsort(-found.scores, axis=1, kind="stable")[:, :k]
    return Ranked(np.take_along_axis(found.items, places, 1), np.take_along_axis(found.scores, places, 1))


def rescored(
    scorer: AudienceScorer, rescore: Rescore, items: np.ndarray, mask: Mask, advance: Advance
) -> AudienceScorer:
    """A scorer of these different items, with new scores for their candidates, which it finds just once."""
    candidates, order = _with_new_scores(scorer, rescore, items, mask, CANDIDATES, advance), np.argsort(items)

    def ready(some: np.ndarray) -> ScoreUsers:
        score, rows = scorer(some), order[items.searchsorted(some, sorter=order)]
        people, new = torch.from_numpy(candidates.items[rows]), torch.from_numpy(candidates.scores[rows])

        def score_users(users: slice) -> Tensor:
            scores, inside = score(users).cpu().float(), (people >= users.start) & (people < users.stop)
            scores[inside.nonzero()[:, 0], people[inside] - users.start] = new[inside]
            return scores

        return score_users

    return ready


def share_people(
    scorer: AudienceScorer, items: np.ndarray, hidden: Pairs | None, room: np.ndarray, k: int, advance: Advance
) -> Ranked:
    """Like `best_people`, but each person gets at most `room` items, which is counted down.

    Of all pairs of an item and a person, those with the best scores are granted first.
    """
    deepest = max(k, SCORES_AT_ONCE // max(1, len(items)))
    if min(len(room), len(items) * k / max(1, room.max())) > MOST_ROUNDS * deepest:
        raise InputError(
            f"Sharing people among {len(items):,} items would take too long. Raise the cap, or ask for fewer."
        )
    ranked, filled = Ranked.empty(len(items), k), np.zeros(len(items), dtype=np.int64)
    waiting, depth = np.arange(len(items)), 8 * k
    while len(waiting) and room.any():
        depth = min(depth, max(k, SCORES_AT_ONCE // len(waiting)), len(room))
        mask = Mask(room > 0, _with_granted(hidden, ranked.pairs))[waiting]
        offers = best_people(scorer, items[waiting], mask, depth, advance)
        settled = _grant(offers, waiting, ranked, filled, room)
        waiting, depth = waiting[(filled[waiting] < k) & ~settled], 8 * depth
    return ranked


def _with_new_scores(
    scorer: AudienceScorer, rescore: Rescore, items: np.ndarray, mask: Mask, depth: int, advance: Advance
) -> Ranked:
    """Still in the first stage's order."""
    found = best_people(scorer, items, mask, min(depth, len(mask.allowed)), advance)
    candidates = Ranked(found.items[:, :CANDIDATES], found.scores[:, :CANDIDATES])
    found.scores[:, :CANDIDATES] = rescore(items, candidates, advance)
    return found


def _grant(offers: Ranked, rows: np.ndarray, ranked: Ranked, filled: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Goes down the offers until an item needs more than it was offered. Marks the items that have nobody left."""
    (count, depth), k = offers.items.shape, ranked.items.shape[1]
    people, scores = offers.items.ravel(), offers.scores.ravel()
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(people != EMPTY)]
    for part in np.array_split(order, 1 + len(order) // 256):
        last = part % depth == depth - 1
        part = part[(filled[rows[part // depth]] < k) & ((room[people[part]] > 0) | last)]
        for offer, row, person in zip(part.tolist(), rows[part // depth].tolist(), people[part].tolist(), strict=True):
            if room[person] and filled[row] < k:
                ranked.items[row, filled[row]], ranked.scores[row, filled[row]] = person, scores[offer]
                room[person] -= 1
                filled[row] += 1
            if offer % depth == depth - 1 and filled[row] < k:
                return np.zeros(count, dtype=bool)
    return np.ones(count, dtype=bool)


def _with_granted(hidden: Pairs | None, granted: Pairs) -> Pairs:
    if hidden is None:
        return granted
    rows, people = np.append(granted.rows, hidden.rows), np.append(granted.items, hidden.items)
    order = np.argsort(rows, kind="stable")
    return Pairs(rows[order], people[order])


def _within(pairs: Met, users: slice) -> Pairs:
    inside = (pairs.items >= users.start) & (pairs.items < users.stop)
    return Pairs(pairs.rows[inside], pairs.items[inside] - users.start)

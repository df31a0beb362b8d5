"""Several models' lists as one, by their ranks. Scores of different models have no common scale."""

from collections.abc import Callable, Mapping

import numpy as np

from sparrec.data.matrices import summed
from sparrec.ranking import EMPTY, Mask, Pairs, Ranked, top_of_pairs

DEPTH = 50  # of each list
OFFSET = 4  # an item at rank r gets weight / (OFFSET + r)
SHARES = (0.2, 0.35, 0.5)  # that a further model may take
MOST_MODELS = 3
LEAST_GAIN, LEAST_ERRORS = 0.005, 2.0  # a further model must add this share of the score, and so many standard errors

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


def best_blend(
    leader: str, others: list[str], case_scores: Callable[[Weights], np.ndarray], users: np.ndarray
) -> Weights:
    """Adds the model that helps most, for as long as one clearly does. `case_scores` scores each validation case."""
    weights = {leader: 1.0}
    best = case_scores(weights)
    while len(weights) < MOST_MODELS:
        options = [
            {name: weight * (1 - share) for name, weight in weights.items()} | {other: share}
            for other in others
            for share in SHARES * (other not in weights)
        ]
        tried = [case_scores(option) for option in options]
        at = max(range(len(options)), key=lambda at: tried[at].mean(), default=None)
        if at is None or not clearly_better(tried[at], best, users):
            break
        weights, best = options[at], tried[at]
    return weights


def clearly_better(case_scores: np.ndarray, others: np.ndarray, users: np.ndarray) -> bool:
    """A user's cases go together, so the standard error is of the users' sums."""
    gains = case_scores - others
    error = np.linalg.norm(np.bincount(users, gains - gains.mean()))
    return bool(gains.sum() > max(LEAST_GAIN * others.sum(), LEAST_ERRORS * error))

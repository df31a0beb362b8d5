"""Kinds of users, items and events, on which a model may do better or worse than overall."""

import numpy as np

from sparrec.data import EventLog
from sparrec.evaluation.evaluator import Evaluator

SEGMENTS = {
    "new users": "have no event before the split",
    "light users": "had at most the median number of events",
    "heavy users": "had more",
    "new items": "have no event before the split",
    "rare items": "have some, but are not popular",
    "popular items": "are the fifth with the most events",
    "repeats": "are on an item that the user had met before",
    "discoveries": "are on any other item",
}


def segments_of(evaluator: Evaluator) -> dict[str, np.ndarray]:
    """For each segment that has any, a mask of its right answers."""
    cases, state = evaluator.cases, evaluator.data.state
    log, rows = cases.queries.log, cases.rows
    users, items = cases.queries.users[rows], log.items[cases.answers]
    # Later events may bring users and items that training has no row for.
    lengths = np.append(state.lengths, 0).take(users, mode="clip")
    counts = np.append(evaluator.data.counts, 0).take(items, mode="clip")
    each = lengths[np.unique(users, return_index=True)[1]]
    heavy = lengths > (np.median(each[each > 0]) if each.any() else 0)
    popular = evaluator.popular.take(items, mode="clip")
    repeats = _first_met(log, cases.answers) < cases.queries.ends[rows]
    of_users = [lengths == 0, (lengths > 0) & ~heavy, heavy]
    of_items = [counts == 0, (counts > 0) & ~popular, popular]
    masks = zip(SEGMENTS, [*of_users, *of_items, repeats, ~repeats], strict=True)
    return {name: chosen for name, chosen in masks if chosen.any()}


def _first_met(log: EventLog, events: np.ndarray) -> np.ndarray:
    """For each of these events, the position at which its user first met its item, skips aside."""
    counted = log.in_state & np.isin(log.owners, log.owners[events])
    counted[events] = True
    positions = np.flatnonzero(counted)
    pairs = log.owners[positions].astype(np.int64) << 32 | log.items[positions]
    _, firsts, pair = np.unique(pairs, return_index=True, return_inverse=True)
    return positions[firsts[pair[np.searchsorted(positions, events)]]]

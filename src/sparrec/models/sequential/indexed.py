"""`Outlook.log_chances` for the few items that can lead a list: an index's finds, the neighbours and the repeats."""

from collections.abc import Sequence

import numpy as np

from sparrec.nn.policy import NEVER, Outlook
from sparrec.ranking.lists import Mask, Met, Ranked
from sparrec.ranking.search import Search, hidden_by, outside


def indexed_top(
    search: Search, outlook: Outlook, omitted: Met | None, known: Sequence[np.ndarray] | None, mask: Mask, k: int
) -> Ranked:
    """Only the softmax's total is estimated. It is the same for all of a state's new items, whatever the mask."""
    states, nothing = outlook.states.cpu().numpy(), np.zeros(0, dtype=np.int64)
    ranked, log_new = Ranked.empty(len(states), k), np.zeros(len(states))
    repeats: Sequence[np.ndarray] = (nothing, nothing, nothing)
    if slots := outlook.repeats:
        repeats = [part.cpu().numpy() for part in (slots.states, slots.items, slots.log_chances)]
        log_new = slots.log_new.cpu().numpy()
    for row, state in enumerate(states):
        hidden, near = hidden_by(mask[np.array([row])]), search.near(state)
        (again, again_scores), (lent, chances) = _of(row, repeats), _of(row, known or (nothing,) * 3)
        old = again if omitted is None else np.union1d(again, omitted[np.array([row])].items)
        fresh = outside(lent, old)
        lent, chances = lent[fresh], chances[fresh]

        new, logits = search.best(state, near, mask.allowed, np.concatenate([old, hidden]), k)
        total = search.log_total(state, near, old) - np.log1p(-chances.sum())
        others, unwanted = outside(new, lent), old[outside(old, again)]
        lent_scores = np.logaddexp(search.vectors[lent] @ state - total, np.log(chances))

        items = np.concatenate([lent, again, unwanted])
        scores = np.concatenate([lent_scores + log_new[row], again_scores, np.full(len(unwanted), NEVER)])
        free = mask.allowed[items] & outside(items, hidden)
        new_scores = logits[others] - total + log_new[row]
        ranked.put(row, np.concatenate([items[free], new[others]]), np.concatenate([scores[free], new_scores]))
    return ranked


def _of(row: int, triples: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """One state's items and figures, from those of all states in order."""
    rows, items, figures = triples
    part = slice(*np.searchsorted(rows, [row, row + 1]))
    return items[part], figures[part]

"""The sequential score for a few items: an index's finds, or given candidates. The softmax's total is estimated."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sparrec.nn.policy import NEVER, PolicyOutput, next_item_log_probs
from sparrec.ranking import Mask, Met, Ranked
from sparrec.ranking.search import SampledNormaliser, Scored, Search, hidden_by, outside


class _State:
    """One row of a `PolicyOutput`, with the items that its history and their neighbours add to any candidates."""

    def __init__(self, output: PolicyOutput, row: int, omitted: Met | None, near: Sequence[np.ndarray] | None) -> None:
        self.embedding, self.repeats = output.states[row].cpu().numpy(), output.repeats
        self.again = self.neighbours = np.zeros(0, dtype=np.int64)
        self.probs = np.zeros(0, dtype=np.float32)
        if (repeats := output.repeats) is not None:
            own = _rows(repeats.states.cpu().numpy(), row)
            self.again = repeats.items[own].cpu().numpy()
            self.repeats = repeats._replace(
                log_probs=repeats.log_probs[own].cpu(), log_new=repeats.log_new[row, None].cpu()
            )
        self.old = self.again if omitted is None else np.union1d(self.again, omitted[np.array([row])].items)
        if near is not None:
            items, probs = (part[_rows(near[0], row)] for part in near[1:])
            new = outside(items, self.old)
            self.neighbours, self.probs = items[new], probs[new]

    def log_probs(self, normaliser: SampledNormaliser, near: np.ndarray, new: np.ndarray, logits: np.ndarray) -> Scored:
        """Of the neighbours, the old items, and the `new` ones with these `logits`. Those `near` count exactly."""
        others, count, repeats = outside(new, self.neighbours), len(self.neighbours), self.repeats
        items = np.concatenate([self.neighbours, self.again, self.old[outside(self.old, self.again)], new[others]])
        old = np.full(len(self.old), NEVER, np.float32)
        logits = np.concatenate([normaliser.vectors[self.neighbours] @ self.embedding, old, logits[others]])
        # From here on, an item is its place among these few.
        neighbours = (*_places(0, count), torch.from_numpy(self.probs)) if count else None
        if repeats is not None:
            rows, places = _places(count, len(self.again))
            repeats = repeats._replace(states=rows, items=places)
        total = normaliser.log_total(self.embedding, near, self.old)
        return items, next_item_log_probs(torch.from_numpy(logits[None]), None, neighbours, repeats, total).numpy()[0]


def indexed_top(
    search: Search, output: PolicyOutput, omitted: Met | None, near: Sequence[np.ndarray] | None, mask: Mask, k: int
) -> Ranked:
    """The total is the same for all of a state's new items, whatever the mask."""
    ranked = Ranked.empty(len(output.states), k)
    for row in range(len(output.states)):
        state, hidden = _State(output, row, omitted, near), hidden_by(mask[np.array([row])])
        found = search.near(state.embedding)
        best = search.best(state.embedding, found, mask.allowed, np.concatenate([state.old, hidden]), k)
        items, scores = state.log_probs(search.normaliser, found, *best)
        free = mask.allowed[items] & outside(items, hidden)
        ranked.put(row, items[free], scores[free])
    return ranked


def candidate_log_probs(
    normaliser: SampledNormaliser,
    output: PolicyOutput,
    omitted: Met | None,
    near: Sequence[np.ndarray] | None,
    candidates: np.ndarray,
) -> np.ndarray:
    """States × candidates."""
    rows = []
    for row in range(len(output.states)):
        state = _State(output, row, omitted, near)
        new = candidates[outside(candidates, state.old)]
        logits = normaliser.vectors[new] @ state.embedding
        items, scores = state.log_probs(normaliser, np.union1d(new, state.neighbours), new, logits)
        order = np.argsort(items)
        rows.append(scores[order[items.searchsorted(candidates, sorter=order)]])
    return np.stack(rows)


def _rows(states: np.ndarray, row: int) -> slice:
    return slice(*states.searchsorted([row, row + 1]))


def _places(first: int, count: int) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(np.zeros(count, dtype=np.int64)), torch.from_numpy(np.arange(first, first + count))

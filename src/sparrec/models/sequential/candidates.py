"""The sequential score for a few items: an index's finds, or given candidates. The softmax's total is estimated."""

from collections.abc import Sequence

import numpy as np
import torch

from sparrec.nn.policy import NEVER, PolicyOutput, next_item_log_probs
from sparrec.ranking import Mask, Met, Pairs, Ranked, top_of_pairs
from sparrec.ranking.search import Search
from sparrec.ranking.shortlist import NO_PAIRS, SampledNormaliser, SharedItems, Shortlist, places_in, union


class _States:
    """A `PolicyOutput` on the CPU, with the items that its histories and their neighbours add to any candidates."""

    def __init__(self, output: PolicyOutput, omitted: Met | None, near: Sequence[np.ndarray] | None) -> None:
        self.embeddings, self.repeats = output.states.cpu().numpy(), output.repeats
        self.again = self.neighbours = NO_PAIRS
        self.probs = None
        if (repeats := output.repeats) is not None:
            self.again = Pairs(repeats.states.cpu().numpy(), repeats.items.cpu().numpy())
            self.repeats = repeats._replace(log_probs=repeats.log_probs.cpu(), log_new=repeats.log_new.cpu())
        if near is not None:
            self.neighbours, self.probs = Pairs(near[0], near[1]), torch.from_numpy(near[2])
        self.old = union(self.again, omitted)

    def shortlist(self, vectors: np.ndarray, shared: np.ndarray, *own: Pairs) -> Shortlist:
        """Of these items, the old ones and the neighbours."""
        pairs = union(self.old, self.neighbours, *own)
        apart = places_in(shared, pairs.items) < 0
        pairs = Pairs(pairs.rows[apart], pairs.items[apart])
        return Shortlist.of(vectors, self.embeddings, SharedItems.of(vectors, shared), pairs)

    def log_probs(self, shortlist: Shortlist, log_totals: np.ndarray) -> np.ndarray:
        """In the places of its products."""

        def places(pairs: Pairs) -> list[torch.Tensor]:
            return [*map(torch.from_numpy, shortlist.places(pairs))]

        logits, repeats = shortlist.products - log_totals[:, None], self.repeats
        logits[shortlist.places(self.old)] = NEVER
        if repeats is not None:
            rows, columns = places(self.again)
            repeats = repeats._replace(states=rows, items=columns)
        neighbours = None if self.probs is None else [*places(self.neighbours), self.probs]
        return next_item_log_probs(torch.from_numpy(logits), None, neighbours, repeats, log_total=0.0).numpy()


def indexed_top(
    search: Search, output: PolicyOutput, omitted: Met | None, near: Sequence[np.ndarray] | None, mask: Mask, k: int
) -> Ranked:
    """The total is the same for all of a state's new items, whatever the mask."""
    states = _States(output, omitted, near)
    found = search.near(states.embeddings)
    best = search.best(states.embeddings, found, Mask(mask.allowed, union(states.old, mask.hidden)), k)
    few = states.shortlist(search.vectors, NO_PAIRS.items, best.pairs)
    scores = states.log_probs(few, search.normaliser.log_totals(states.embeddings, found, states.old))
    return top_of_pairs(few.own, scores[few.places(few.own)], mask, len(scores), k)


def candidate_log_probs(
    normaliser: SampledNormaliser,
    output: PolicyOutput,
    omitted: Met | None,
    near: Sequence[np.ndarray] | None,
    candidates: np.ndarray,
) -> np.ndarray:
    """States × candidates."""
    states = _States(output, omitted, near)
    few = states.shortlist(normaliser.vectors, np.sort(candidates))
    scores = states.log_probs(few, normaliser.log_totals(states.embeddings, few, states.old))
    return scores[:, few.shared.searchsorted(candidates)]

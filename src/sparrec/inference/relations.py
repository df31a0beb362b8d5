"""The ways in which items are related: by embeddings, and by the orders, visits and users that they share."""

from typing import Any, Literal, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sparrec.data import EventLog
from sparrec.inference.substitutes.relation import Substitutes
from sparrec.ranking import Search, top_k
from sparrec.ranking.lists import Mask, Pairs, Ranked, Within
from sparrec.scorer import ColdStart, HasEmbeddings, Scorer, TrainingData

Kind = Literal["similar", "together", "substitutes"]

SHRINKAGE = 5.0  # added to the denominator of a cosine of counts, so that a pair seen once gets little
# An item's list comes from the first of these in which it has any relative.
BASES = {
    "similar": ("vectors", "histories"),
    "together": ("orders", "purchases", "visits", "histories"),
    "substitutes": ("behaviour", "columns"),
}
FALLBACK = "popularity"


class Relation(Protocol):
    present: np.ndarray  # for each item, whether it has any relatives

    def top(self, items: np.ndarray, allowed: np.ndarray, k: int) -> Ranked:
        """The closest allowed relatives of each of these items."""


class Cosines:
    def __init__(self, units: Tensor, placed: np.ndarray, search: Search | None) -> None:
        self.units, self.search = units, search
        self.present = placed & units.any(1).numpy()
        self._present_of = Within(self.present)

    def top(self, items: np.ndarray, allowed: np.ndarray, k: int) -> Ranked:
        asked, mask = self.units[items], without(items, self._present_of(allowed))
        return self.search.top(asked.numpy(), mask, k) if self.search else top_k(asked @ self.units.T, mask, k)


class Cooccurrence:
    """shared / (√(groups with one × groups with the other) + SHRINKAGE), so a bestseller is not everyone's partner."""

    def __init__(self, log: EventLog, groups: np.ndarray, counted: np.ndarray) -> None:
        shape = (int(groups.max(initial=0)) + 1, len(log.catalog))
        members = sparse.csr_array((np.ones(counted.sum(), np.float32), (groups[counted], log.items[counted])), shape)
        members.data[:] = 1
        self.roots = np.sqrt(members.sum(axis=0))
        self.members = members[np.diff(members.indptr) > 1]
        self.groups = self.members.T.tocsr()
        self.present = np.diff(self.groups.indptr) > 0

    def top(self, items: np.ndarray, allowed: np.ndarray, k: int) -> Ranked:
        shared = (self.groups[items] @ self.members).toarray()
        scores = shared / (self.roots[items, None] * self.roots + SHRINKAGE)
        return top_k(torch.from_numpy(np.where(shared > 0, scores, -np.inf)), without(items, allowed), k)


class Instead:
    """The substitutes of some items. They have one score, whether it rests on events or on columns alone."""

    def __init__(self, substitutes: Substitutes, present: np.ndarray) -> None:
        self.substitutes, self.present = substitutes, present

    def top(self, items: np.ndarray, allowed: np.ndarray, k: int) -> Ranked:
        return top_k(torch.from_numpy(self.substitutes.scores(items)), without(items, allowed), k)


_RELATIONS: WeakKeyDictionary[Scorer[Any], tuple[TrainingData, dict[str, Relation | None]]] = WeakKeyDictionary()


def without(items: np.ndarray, allowed: np.ndarray) -> Mask:
    """No item is in its own list."""
    return Mask(allowed, Pairs(np.flatnonzero(items >= 0), items[items >= 0]))


def relation(scorer: Scorer[Any], basis: str) -> Relation | None:
    """Worked out when it is first needed, and kept until the model is fitted again."""
    if scorer not in _RELATIONS or _RELATIONS[scorer][0] is not scorer.data:
        _RELATIONS[scorer] = (scorer.data, {FALLBACK: None})
    made = _RELATIONS[scorer][1]
    if basis not in made and basis in BASES["substitutes"]:
        own = Substitutes.of(scorer.data)
        made |= {"behaviour": Instead(own, own.with_events), "columns": Instead(own, own.likeness.present)}
    elif basis not in made:
        made[basis] = _cosines(scorer) if basis == "vectors" else _cooccurrence(scorer.log, basis)
    return made[basis]


def _cosines(scorer: Scorer[Any]) -> Cosines | None:
    if (part := scorer.part_with(HasEmbeddings)) is None:
        return None
    placed = ColdStart(part.data).usable()
    if part.index:
        return Cosines(torch.from_numpy(part.index.similar.vectors), placed, part.index.similar)
    return Cosines(functional.normalize(part.item_embeddings().detach().cpu().float()), placed, None)


def _cooccurrence(log: EventLog, basis: str) -> Cooccurrence:
    counted = log.values > 0
    if basis in ("orders", "purchases"):
        counted &= np.array([kind.stage == "purchase" for kind in log.event_types])[log.kinds]
    return Cooccurrence(
        log, log.baskets if basis == "orders" else log.owners if basis == "histories" else log.visits, counted
    )

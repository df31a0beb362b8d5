"""From an item to others: those like it, and those bought with it."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sparrec.data import EventLog
from sparrec.inference.diversity import Limits, Lists
from sparrec.inference.lists import check_rows
from sparrec.progress import showing
from sparrec.ranking import Search, top_k
from sparrec.ranking.lists import Mask, Pairs, Ranked, Within
from sparrec.scorer import SCORES_AT_ONCE, ColdStart, HasEmbeddings, Scorer, TrainingData
from sparrec.torch_defaults import inferring

Kind = Literal["similar", "together"]

SHRINKAGE = 5.0  # added to the denominator of a cosine of counts, so that a pair seen once gets little
# An item's list comes from the first of these in which it has any relative.
BASES = {"similar": ("vectors", "histories"), "together": ("orders", "purchases", "visits", "histories")}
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
        asked, mask = self.units[items], _without(items, self._present_of(allowed))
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
        return top_k(torch.from_numpy(np.where(shared > 0, scores, -np.inf)), _without(items, allowed), k)


_RELATIONS: WeakKeyDictionary[Scorer[Any], tuple[TrainingData, dict[str, Relation | None]]] = WeakKeyDictionary()


@inferring()
def related(
    scorer: Scorer[Any],
    kind: Kind,
    items: np.ndarray,
    k: int,
    allowed: np.ndarray,
    at_most: Mapping[str, int] | None,
    progress: bool,
) -> tuple[Ranked, np.ndarray]:
    """The lists for these rows of the catalogue, or unknown items, and the basis of each."""
    k, allowed = min(k, len(allowed)), scorer.data.known_of(allowed)
    limits = Limits.of(scorer.log.catalog, at_most)
    check_rows(len(items) * k, "items")
    ranked, bases = Ranked.empty(len(items), k), np.full(len(items), FALLBACK, dtype=object)
    for basis in BASES[kind]:
        rows = np.flatnonzero((bases == FALLBACK) & (items >= 0))
        if len(rows) and (ties := _relation(scorer, basis)):
            bases[rows[ties.present[items[rows]]]] = basis

    def lists(basis: str, asked: np.ndarray) -> Lists:
        if (ties := _relation(scorer, basis)) is None:
            return lambda rows, depth: scorer.fallback.top(_without(asked[rows], allowed), len(rows), depth)
        return lambda rows, depth: ties.top(asked[rows], allowed, depth)

    step = max(8, SCORES_AT_ONCE // len(allowed))
    with showing("Ranking", progress) as advance:
        for first in range(0, len(items), step):
            for basis in set(part := bases[first : first + step]):
                rows = first + np.flatnonzero(part == basis)
                ranked[rows] = limits.top(lists(basis, items[rows]), len(rows), k, allowed)
            advance(first / len(items), f"{first:,} of {len(items):,} lists")
    return ranked, bases


def _without(items: np.ndarray, allowed: np.ndarray) -> Mask:
    """No item is in its own list."""
    return Mask(allowed, Pairs(np.flatnonzero(items >= 0), items[items >= 0]))


def _relation(scorer: Scorer[Any], basis: str) -> Relation | None:
    """Worked out when it is first needed, and kept until the model is fitted again."""
    if scorer not in _RELATIONS or _RELATIONS[scorer][0] is not scorer.data:
        _RELATIONS[scorer] = (scorer.data, {FALLBACK: None})
    made = _RELATIONS[scorer][1]
    if basis not in made:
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

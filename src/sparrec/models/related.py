"""From an item to others: those like it, and those bought with it."""

from collections.abc import Mapping
from typing import Literal, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sparrec.data import EventLog
from sparrec.models.abilities import HasVectors
from sparrec.models.answering import SCORES_AT_ONCE, Answering, check_rows
from sparrec.models.diversity import Limits, Lists
from sparrec.models.filters import Within
from sparrec.models.knowledge import Knowledge
from sparrec.progress import showing
from sparrec.ranking.lists import Mask, Pairs, Ranked
from sparrec.ranking.search import Search
from sparrec.ranking.top import top_k
from sparrec.torch_defaults import in_float32

Kind = Literal["similar", "together"]

DOUBT = 5.0  # added to the denominator of a cosine of counts, so that a pair seen once gets little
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


class Company:
    """shared / (√(groups with one item × groups with the other) + DOUBT). So a bestseller is not everyone's partner."""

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
        scores = shared / (self.roots[items, None] * self.roots + DOUBT)
        return top_k(torch.from_numpy(np.where(shared > 0, scores, -np.inf)), _without(items, allowed), k)


_RELATIONS: WeakKeyDictionary[Answering, tuple[Knowledge, dict[str, Relation | None]]] = WeakKeyDictionary()


@in_float32()
def related(
    model: Answering,
    kind: Kind,
    items: np.ndarray,
    k: int,
    allowed: np.ndarray,
    at_most: Mapping[str, int] | None,
    progress: bool,
) -> tuple[Ranked, np.ndarray]:
    """The lists for these rows of the catalogue, or unknown items, and the basis of each."""
    k, allowed = min(k, len(allowed)), model.knowledge.known_of(allowed)
    limits = Limits.of(model.log.catalog, at_most)
    check_rows(len(items) * k, "items")
    ranked, bases = Ranked.empty(len(items), k), np.full(len(items), FALLBACK, dtype=object)
    for basis in BASES[kind]:
        rows = np.flatnonzero((bases == FALLBACK) & (items >= 0))
        if len(rows) and (ties := _relation(model, basis)):
            bases[rows[ties.present[items[rows]]]] = basis

    def lists(basis: str, asked: np.ndarray) -> Lists:
        if (ties := _relation(model, basis)) is None:
            return lambda rows, depth: model.fallback.top(_without(asked[rows], allowed), len(rows), depth)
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


def _relation(model: Answering, basis: str) -> Relation | None:
    """Worked out when it is first needed, and kept until the model is fitted again."""
    if model not in _RELATIONS or _RELATIONS[model][0] is not model.knowledge:
        _RELATIONS[model] = (model.knowledge, {FALLBACK: None})
    made = _RELATIONS[model][1]
    if basis not in made:
        made[basis] = _cosines(model) if basis == "vectors" else _company(model.log, basis)
    return made[basis]


def _cosines(model: Answering) -> Cosines | None:
    if (part := model.part_with(HasVectors)) is None:
        return None
    placed = part.placed(np.arange(len(model.log.catalog)))
    if part.index:
        return Cosines(torch.from_numpy(part.index.similar.vectors), placed, part.index.similar)
    return Cosines(functional.normalize(part.item_vectors().detach().cpu().float()), placed, None)


def _company(log: EventLog, basis: str) -> Company:
    counted = log.values > 0
    if basis in ("orders", "purchases"):
        counted &= np.array([kind.stage == "purchase" for kind in log.event_types])[log.kinds]
    return Company(
        log, log.baskets if basis == "orders" else log.owners if basis == "histories" else log.visits, counted
    )

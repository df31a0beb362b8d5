"""From an item to others: those like it, those bought with it, and those bought instead."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparrec.inference.diversity import Limits, Lists
from sparrec.inference.lists import check_rows
from sparrec.inference.relations import BASES, FALLBACK, Kind, relation, without
from sparrec.progress import showing
from sparrec.ranking.lists import Ranked
from sparrec.scorer import SCORES_AT_ONCE, Scorer
from sparrec.torch_defaults import inferring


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
        if len(rows) and (ties := relation(scorer, basis)):
            bases[rows[ties.present[items[rows]]]] = basis

    def lists(basis: str, asked: np.ndarray) -> Lists:
        if (ties := relation(scorer, basis)) is None:
            return lambda rows, depth: scorer.fallback.top(without(asked[rows], allowed), len(rows), depth)
        return lambda rows, depth: ties.top(asked[rows], allowed, depth)

    step = max(8, SCORES_AT_ONCE // len(allowed))
    with showing("Ranking", progress) as advance:
        for first in range(0, len(items), step):
            for basis in set(part := bases[first : first + step]):
                rows = first + np.flatnonzero(part == basis)
                ranked[rows] = limits.top(lists(basis, items[rows]), len(rows), k, allowed)
            advance(first / len(items), f"{first:,} of {len(items):,} lists")
    return ranked, bases

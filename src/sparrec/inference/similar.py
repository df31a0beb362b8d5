"""From an item to others: those like it, those bought with it, and those bought instead."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from sparrec.inference.diversity import Lists
from sparrec.inference.frames import distinct_keys, lists_frame, typed_ids
from sparrec.inference.lists import check_rows
from sparrec.inference.options import Options
from sparrec.inference.relations import BASES, FALLBACK, Kind, relation, without
from sparrec.inference.rules import Rules
from sparrec.progress import showing
from sparrec.ranking.lists import Ranked
from sparrec.scorer import SCORES_AT_ONCE, Scorer
from sparrec.torch_defaults import inferring


def related_lists(
    scorer: Scorer[Any], kind: Kind, items: Iterable[object] | None, options: Options, progress: bool
) -> pl.DataFrame:
    ids, rules = scorer.log.catalog.ids, options.without_users("These lists are").rules
    keys = (
        [ids.keys[row] for row in np.flatnonzero(scorer.data.known)] if items is None else distinct_keys(items, "items")
    )
    rows = ids.find(keys)
    ranked, bases = related(scorer, kind, rows, options.k, rules, progress)
    lists = lists_frame(typed_ids("for_item", ids, keys, rows), ranked, bases == FALLBACK, ids)
    lists = lists.hstack([pl.Series("basis", bases[ranked.pairs.rows].tolist(), pl.String)])
    return options.columns.added(lists, ranked.pairs.items)


@inferring()
def related(
    scorer: Scorer[Any],
    kind: Kind,
    items: np.ndarray,
    k: int,
    rules: Rules,
    progress: bool = False,
) -> tuple[Ranked, np.ndarray]:
    """The lists for these rows of the catalogue, or unknown items, and the basis of each."""
    allowed = scorer.data.known_of(rules.allowed)
    width = min(k, len(allowed))
    check_rows(len(items) * width, "items")
    ranked, bases = Ranked.empty(len(items), width), np.full(len(items), FALLBACK, dtype=object)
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
                ranked[rows] = rules.top(lists(basis, items[rows]), without(items[rows], allowed), len(rows), k)
            advance(first / len(items), f"{first:,} of {len(items):,} lists")
    return ranked, bases

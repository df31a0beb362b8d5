"""Which of a scorer's stages answer a request: those of its placement, and its index."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparrec.data import Queries
from sparrec.data.placements import CART, NEW
from sparrec.ranking import Mask, Ranked
from sparrec.scorer import Scorer


def placed(scorer: Scorer[Any], seen: str, cart: bool = False) -> Scorer[Any]:
    """The scorer as it answers this kind of request."""
    if cart and CART in scorer.placements:
        return _standing_in(scorer, CART)
    return _standing_in(scorer, NEW) if seen == "hide" and NEW in scorer.placements else scorer


def cart_notices(scorer: Scorer[Any]) -> list[str]:
    if CART in scorer.placements or any(part.relates_items for part in scorer.parts) or scorer.reranker:
        return []
    return [
        f"This {scorer.name} model does not relate one item to another, so a cart only keeps its items out of the "
        "list. To complete baskets, train auto or pairs."
    ]


def by_cart(scorer: Scorer[Any], queries: Queries) -> Iterator[tuple[np.ndarray, Scorer[Any]]]:
    """Some of the queries, and the scorer that answers them."""
    if queries.in_cart is None or not len(queries) or CART not in scorer.placements:
        yield np.arange(len(queries)), scorer
        return
    for marks, own in ((queries.in_cart > 0, _standing_in(scorer, CART)), (queries.in_cart == 0, scorer)):
        if marks.any():
            yield np.flatnonzero(marks), own


def rank(scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
    parts = list(by_cart(scorer, queries))
    if len(parts) == 1:
        return _both_stages(parts[0][1], queries, mask, k)
    ranked = Ranked.empty(len(queries), k)
    for rows, own in parts:
        ranked[rows] = _both_stages(own, queries[rows], mask[rows], k)
    return ranked


def first_stage(scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
    """`scorer.rank`, by way of its index if it has one."""
    if scorer.index is None or scorer.index.lists.exact or mask.candidates is not None:
        return scorer.rank(queries, mask, k)
    return scorer.rank_by_index(scorer.index.lists, queries, mask, k)


def _both_stages(scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
    if scorer.reranker is None:
        return first_stage(scorer, queries, mask, k)
    return scorer.reranker.rank(scorer, queries, mask, k)


def _standing_in(scorer: Scorer[Any], placement: str) -> Scorer[Any]:
    own = copy.copy(scorer.placements[placement])
    own.data, own.placements = scorer.data, scorer.placements
    return own

"""Which of a scorer's stages answer a request: its index, and the second stage of the placement."""

from typing import Any

from sparrec.data import Queries
from sparrec.ranking import Mask, Ranked
from sparrec.scorer import Scorer


def placed(scorer: Scorer[Any], seen: str) -> Scorer[Any]:
    """The scorer as it answers this kind of request."""
    return scorer


def rank(scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
    if scorer.reranker is None:
        return first_stage(scorer, queries, mask, k)
    return scorer.reranker.rank(scorer, queries, mask, k)


def first_stage(scorer: Scorer[Any], queries: Queries, mask: Mask, k: int) -> Ranked:
    """`scorer.rank`, by way of its index if it has one."""
    if scorer.index is None or scorer.index.lists.exact or mask.candidates is not None:
        return scorer.rank(queries, mask, k)
    return scorer.rank_by_index(scorer.index.lists, queries, mask, k)

"""Building a scorer's approximate index, and checking it against exact search."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparrec.data import Queries
from sparrec.errors import InputError, notify
from sparrec.progress import showing
from sparrec.ranking import Mask, Pairs
from sparrec.ranking.cells import Cells
from sparrec.ranking.index import Index, index_tables
from sparrec.ranking.search import CHECKED_PLACES, Search
from sparrec.scorer import Scorer
from sparrec.torch_defaults import inferring

RECALL = 0.98  # on the sample, so that other users safely get 0.95
CHECKED = 300  # users, and items
SAMPLED_USERS = 2000  # others, whose embeddings shape the cells
TIED_PLACES = 50
MOST_UNINDEXED, SLACK = 0.02, 0.015  # after updates: the share of later items, which every query tries; of the recall


@inferring()
def with_index(scorer: Scorer[Any], recall: float, progress: bool) -> Scorer[Any]:
    """A copy in which each part that can have an index has one."""
    if not 0 < recall <= 1:
        raise InputError(f"recall must be a share above 0 and up to 1, such as {RECALL}. It is {recall!r}.")
    scorer.data  # noqa: B018 (an untrained model says so)
    if not any(part.indexable for part in scorer.parts):
        raise InputError(
            f"This {scorer.name} model does not rank by the product of two embeddings, so an index cannot serve it. "
            "Use it as it is, or train one that does, such as sasrec, cog4rec or als."
        )

    def build(part: Scorer[Any]) -> None:
        part.index = _built(part, recall, progress) if part.indexable else None

    return scorer.changed(build)


@inferring()
def with_index_of(scorer: Scorer[Any], earlier: Scorer[Any], progress: bool) -> Scorer[Any]:
    """After an update. Each part keeps its index if that still finds enough and lacks few items, or gets a new one."""
    indexes = {part.name: part.index for part in earlier.parts}

    def carry(part: Any) -> None:
        part.index = None
        if (index := indexes.get(part.name)) is not None and part.indexable:
            index, recall = index.extended(part.item_embeddings()), min(RECALL, index.lists.recall)
            part.index = index if _still_serves(part, index, recall) else _built(part, recall, progress)

    if not any(indexes.values()):
        return scorer
    return scorer.changed(carry)


def _still_serves(scorer: Scorer[Any], index: Index, recall: float) -> bool:
    search, data = index.lists, scorer.data
    if len(search.vectors) > (1 + MOST_UNINDEXED) * search.source.covered:
        return False
    users = np.random.default_rng(0).permutation(np.flatnonzero(data.state.lengths))[:CHECKED]
    found = _agreement(scorer, Queries.whole(data.log, users))(search)
    return not len(found) or bool(found.mean() >= recall - SLACK)


def _built(scorer: Any, recall: float, progress: bool) -> Index:
    data, rng = scorer.data, np.random.default_rng(0)
    vectors, units = index_tables(scorer.item_embeddings())
    users = rng.permutation(np.flatnonzero(data.state.lengths))[: CHECKED + SAMPLED_USERS]
    asked = Queries.whole(data.log, users)
    queries = scorer.query_embeddings(data.states(asked)).cpu().float().numpy()
    with showing("Indexing", progress) as advance:
        cells = Cells.build(vectors, queries[-SAMPLED_USERS:], advance)
    with showing("Indexing for similar items", progress) as advance:
        cosines = Cells.of_units(units, advance)

    rows = np.flatnonzero(queries[:CHECKED].any(1))
    unseen = Mask(data.known, data.seen(asked[rows], "hide"))
    items = rng.permutation(np.flatnonzero(units.any(1)))[:CHECKED]
    others = Mask(data.known, Pairs(np.arange(len(items)), items))
    with showing("Checking the index", progress) as advance:
        lists = Search(cells, vectors).tuned(queries[rows], unseen, recall)
        advance(1 / 3, "whole lists")
        lists = lists.deepened(_agreement(scorer, asked[rows]), recall) if len(rows) else lists
        advance(2 / 3, "similar items")
        index = Index(lists, Search(cosines, units).tuned(units[items], others, recall))
    if index.lists.exact:
        notify(
            f"The index of {scorer.name} cannot find {recall:.1%} of the exact top 10 in less time than exact search, "
            "so lists stay exact. A lower recall may do."
        )
    return index


def _agreement(scorer: Scorer[Any], asked: Queries) -> Callable[[Search], np.ndarray]:
    """For each place of the model's lists, whether a search fills it with an item that exact ranking might.

    The right products are not enough: new items compete with repeats and neighbours by way of an estimated total.
    """
    data, depth = scorer.data, min(TIED_PLACES, len(scorer.log.catalog))
    states, mask = data.states(asked), Mask(data.known, data.seen(asked, "auto"))
    exact, k = scorer.rank(states, mask, depth), min(CHECKED_PLACES, depth)
    worthy = exact.scores >= exact.scores[:, k - 1 : k]
    clear = ~worthy[:, -1]  # otherwise a tie may go on past what was listed

    def finds(search: Search) -> np.ndarray:
        found = scorer.rank_by_index(search, states, mask, k).items
        return ((found[:, :, None] == exact.items[:, None]) & worthy[:, None]).any(2)[clear].ravel()

    return finds

"""A model's approximate index: how it is built, checked against exact search, and saved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch.nn import functional

from sparrec.data import Queries
from sparrec.errors import InputError, notify, require_extra
from sparrec.progress import showing
from sparrec.ranking.graph import Graph
from sparrec.ranking.lists import Mask, Pairs
from sparrec.ranking.search import CHECKED_PLACES, Search

if TYPE_CHECKING:
    from sparrec.models.answering import Answering

RECALL = 0.98  # on the sample, so that other users safely get 0.95
CHECKED = 300  # users, and items
TIED_PLACES = 50


@dataclass(frozen=True, eq=False)
class Index:
    lists: Search  # by product with a history's vector
    similar: Search  # by cosine. Where all vectors have length 1, the two share a graph.

    @classmethod
    def build(cls, model: "Answering", recall: float, progress: bool) -> Self:
        require_extra("An index", "index", "usearch")
        knowledge, rng = model.knowledge, np.random.default_rng(0)
        vectors, units = _tables(model)
        with showing("Indexing", progress) as advance:
            graph = cosines = Graph.build(vectors, advance)
        if units is not vectors:
            with showing("Indexing for similar items", progress) as advance:
                cosines = Graph.build(units, advance)

        asked = Queries.whole(knowledge.log, rng.permutation(np.flatnonzero(knowledge.state.lengths))[:CHECKED])
        users = model.query_vectors(knowledge.states(asked)).cpu().float().numpy()  # type: ignore[attr-defined]
        rows = np.flatnonzero(users.any(1))
        unseen = Mask(knowledge.known, knowledge.seen(asked[rows], "hide"))
        items = rng.permutation(np.flatnonzero(units.any(1)))[:CHECKED]
        others = Mask(knowledge.known, Pairs(np.arange(len(items)), items))
        with showing("Checking the index", progress) as advance:
            lists = Search(graph, vectors).tuned(users[rows], unseen, recall)
            advance(1 / 3, "whole lists")
            lists = lists.deepened(_agreement(model, asked[rows]), recall) if len(rows) else lists
            advance(2 / 3, "similar items")
            index = cls(lists, Search(cosines, units).tuned(units[items], others, recall))
        if (reached := min(index.lists.recall, index.similar.recall)) < recall:
            notify(
                f"The index of {model.name} finds only {reached:.1%} of the exact top 10, not {recall:.1%}. "
                "If that is too little, use the model without an index."
            )
        return index

    def following(self, model: "Answering") -> Self:
        """For a copy of the model that has more items."""
        vectors, units = _tables(model)
        return type(self)(replace(self.lists, vectors=vectors), replace(self.similar, vectors=units))

    def to_tree(self) -> dict[str, Any]:
        searches = [self.lists, self.similar]
        return {
            "graphs": [graph.to_tree() for graph in dict.fromkeys(search.graph for search in searches)],
            "searches": [{"effort": search.effort, "recall": search.recall} for search in searches],
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any] | None, model: "Answering") -> Self | None:
        if tree is None:
            return None
        try:
            require_extra("Its index", "index", "usearch")
        except InputError as missing:
            notify(f"This model will search exactly, which is slower. {missing}")
            return None
        graphs, (vectors, units) = [Graph.from_tree(graph) for graph in tree["graphs"]], _tables(model)
        lists, similar = tree["searches"]
        return cls(Search(graphs[0], vectors, **lists), Search(graphs[-1], units, **similar))


def _agreement(model: "Answering", asked: Queries) -> Callable[[Search], np.ndarray]:
    """For each place of the model's lists, whether a search fills it with an item that exact ranking might.

    The right products are not enough: new items compete with repeats and neighbours by way of an estimated total.
    """
    knowledge, depth = model.knowledge, min(TIED_PLACES, len(model.log.catalog))
    states, mask = knowledge.states(asked), Mask(knowledge.known, knowledge.seen(asked, "auto"))
    exact, k = model.rank(states, mask, depth), min(CHECKED_PLACES, depth)
    worthy = exact.scores >= exact.scores[:, k - 1 : k]
    clear = ~worthy[:, -1]  # otherwise a tie may go on past what was listed

    def finds(search: Search) -> np.ndarray:
        found = model.rank_by_index(search, states, mask, k).items
        return ((found[:, :, None] == exact.items[:, None]) & worthy[:, None]).any(2)[clear].ravel()

    return finds


@torch.no_grad()
def _tables(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The item vectors as they are, and with length 1."""
    vectors = model.item_vectors().detach().cpu().float().contiguous()
    already = bool(((vectors.norm(dim=1) - 1).abs() < 1e-4).all())
    table = vectors.numpy()
    return table, table if already else functional.normalize(vectors).numpy()

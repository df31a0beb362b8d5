"""A model's approximate index, and the form in which it is saved."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from sparrec.errors import InputError, notify, require_extra
from sparrec.ranking.cells import Cells
from sparrec.ranking.graph import Graph
from sparrec.ranking.search import Search


@dataclass(frozen=True, eq=False)
class Index:
    lists: Search  # by product with a history's embedding
    similar: Search  # by cosine

    def extended(self, embeddings: Tensor) -> Self:
        """For a catalogue that has more items."""
        vectors, units = index_tables(embeddings)
        return type(self)(replace(self.lists, vectors=vectors), replace(self.similar, vectors=units))

    def to_tree(self) -> dict[str, Any]:
        searches = [self.lists, self.similar]
        sources = [source.to_tree() for source in dict.fromkeys(search.source for search in searches)]
        return {
            "cells" if isinstance(self.lists.source, Cells) else "graphs": sources,
            "searches": [{"effort": s.effort, "recall": s.recall, "exact": s.exact} for s in searches],
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any], embeddings: Tensor) -> Self | None:
        sources: list[Cells | Graph]
        if "cells" in tree:
            sources = [Cells(**cells) for cells in tree["cells"]]
        else:
            try:
                require_extra("Its index", "index", "usearch")
            except InputError as missing:
                notify(f"This model will search exactly, which is slower. {missing}")
                return None
            sources = [Graph.from_tree(graph) for graph in tree["graphs"]]
        (vectors, units), (lists, similar) = index_tables(embeddings), tree["searches"]
        return cls(Search(sources[0], vectors, **lists), Search(sources[-1], units, **similar))


def index_tables(embeddings: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The item embeddings as they are, and with length 1."""
    vectors = embeddings.detach().cpu().float().contiguous()
    already = bool(((vectors.norm(dim=1) - 1).abs() < 1e-4).all())
    table = vectors.numpy()
    return table, table if already else functional.normalize(vectors).numpy()

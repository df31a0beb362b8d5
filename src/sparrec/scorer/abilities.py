"""What some scorers can do beyond scoring."""

from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from sparrec.data import Attribute, Queries
from sparrec.ranking import AudienceScorer

ITEM_ID = "item_id"
Factors = dict[str, Attribute | None]  # the sides of an item, by name. None stands for its id.


@runtime_checkable
class HasEmbeddings(Protocol):
    """The product of a query's embedding and an item's is the score, or the main part of it."""

    def query_embeddings(self, queries: Queries) -> Tensor: ...

    def item_embeddings(self) -> Tensor: ...


@runtime_checkable
class FindsAudience(Protocol):
    """Its model answers `audience`. These scores compare one user with another, for the same item."""

    def audience_scorer(self) -> AudienceScorer: ...


@runtime_checkable
class ScoresFactors(Protocol):
    """Without a re-ranker, these scores explain its lists."""

    def factors(self) -> Factors:
        """Empty if it was trained without the networks that score them."""

    def factor_scores(self, queries: Queries, items: np.ndarray, progress: bool = False) -> np.ndarray:
        """Queries × factors, from 0 to 1: how well each item follows its query's history. One half says nothing."""

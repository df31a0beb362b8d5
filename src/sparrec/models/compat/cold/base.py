from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from sparrec.data import Queries
from sparrec.data.matrices import liked_matrix
from sparrec.recommender import Recommender
from sparrec.scorer.audience import by_candidate_scores
from sparrec.scorer.base import Items, SettingsT


class ForNewItems(Recommender[SettingsT]):
    top_n = needs_attributes = True
    ranks_by_vectors = False
    audience_scorer = by_candidate_scores

    def likes(self, queries: Queries | None = None) -> sparse.csr_array:
        return self.scorer.data.likes() if queries is None else liked_matrix(queries)

    def pair_scores(self: Any, queries: Queries, items: np.ndarray) -> Tensor:
        return self.query_vectors(queries) @ self.item_vectors()[items].T

    def score_candidates(self, queries: Queries, items: Items) -> Tensor:
        return self.pair_scores(queries, np.arange(len(self.log.catalog))[items])

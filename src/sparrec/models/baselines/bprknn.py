"""BPR with a map from attributes to factors by nearest neighbours (Gantner et al. 2010)."""

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor, nn

from sparrec.models.attributes import DesignMatrix
from sparrec.models.baselines.factorisation import Factors, FactorScorer, FactorSettings, Pairwise
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking import AudienceScorer
from sparrec.recommender import Recommender
from sparrec.scorer import by_candidate_scores


class BPRkNNSettings(FactorSettings):
    attributes: bool = True
    neighbours: int = Field(50, ge=1, le=10_000)
    """How many items with events lend their embeddings to one without."""


class BPRkNNScorer(FactorScorer[BPRkNNSettings]):
    needs_attributes = True
    _lenders: tuple[np.ndarray, np.ndarray, sparse.csr_array] | None  # counts, the items with none, and their cosines

    def build(self, features: ItemFeatures) -> nn.Module:
        self._lenders = None
        return Pairwise(Factors(item_features([], len(features.vectors)), self.settings.dim, bias=False))

    @torch.inference_mode()
    def item_embeddings(self) -> Tensor:
        counts, learned = self.data.counts, super().item_embeddings()
        if self._lenders is None or self._lenders[0] is not counts:
            cold = np.flatnonzero(counts == 0)
            cosines = DesignMatrix.of(self.features).nearest(cold, self.data.warm_items, self.settings.neighbours)
            self._lenders = counts, cold, cosines
        _, cold, cosines = self._lenders
        vectors = learned.cpu().numpy().copy()
        vectors[cold] = cosines @ vectors / cosines.sum(axis=1).clip(1e-12)[:, None]
        return torch.from_numpy(vectors).to(self.device)

    def audience_scorer(self) -> AudienceScorer:
        return by_candidate_scores(self)


class BPRkNN(Recommender[BPRkNNSettings]):
    """An item without events has the mean embedding of its nearest items, weighted by their attributes' cosine."""

    name = "bprknn"
    scorer_type = BPRkNNScorer

"""BPR with a map from attributes to factors by nearest neighbours (Gantner et al. 2010)."""

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor, nn

from sparrec.models.baselines.pairwise import FactorModel, FactorSettings
from sparrec.models.cold.base import ForNewItems
from sparrec.models.cold.design import Design
from sparrec.nn.factors import Factors, Pairwise
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures


class BPRkNNSettings(FactorSettings):
    attributes: bool = True
    neighbours: int = Field(50, ge=1, le=10_000)
    """How many items with events lend their vectors to one without."""


class BPRkNN(ForNewItems[BPRkNNSettings], FactorModel[BPRkNNSettings]):
    """An item without events has the mean vector of its nearest items, weighted by the cosine of their attributes."""

    name = "bprknn"
    settings_type = BPRkNNSettings
    _lenders: tuple[np.ndarray, np.ndarray, sparse.csr_array] | None  # counts, the items with none, and their cosines

    def build(self, features: ItemFeatures) -> nn.Module:
        self._lenders = None
        return Pairwise(Factors(item_features([], len(features.vectors)), self.settings.dim, bias=False))

    @torch.inference_mode()
    def item_vectors(self) -> Tensor:
        counts, learned = self.knowledge.counts, super().item_vectors()
        if self._lenders is None or self._lenders[0] is not counts:
            cold = np.flatnonzero(counts == 0)
            self._lenders = counts, cold, Design.of(self.features).nearest(cold, self.taught, self.settings.neighbours)
        _, cold, cosines = self._lenders
        vectors = learned.cpu().numpy().copy()
        vectors[cold] = cosines @ vectors / cosines.sum(axis=1).clip(1e-12)[:, None]
        return torch.from_numpy(vectors).to(self.device)

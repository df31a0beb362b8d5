"""Matrix factorisation that learns to rank a liked item above another: BPR, PRFM and LambdaFM."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sparrec.data import EventLog, Queries
from sparrec.models.audience import VectorAudience
from sparrec.models.matrices import liked_matrix
from sparrec.models.trained import NetworkSettings, OneNetwork
from sparrec.nn.factors import Factors, Likes, Pairwise
from sparrec.nn.tower import ItemFeatures
from sparrec.settings import Between
from sparrec.training.batches import Shuffled
from sparrec.training.phase import Batches


class FactorSettings(NetworkSettings):
    weight_decay: Annotated[float, Between(0.001, 1, log=True)] = Field(0.1, ge=0)
    attributes: bool = False


class CandidateSettings(FactorSettings):
    candidates: int = Field(10, ge=1, le=1000)
    """Items drawn at random for each like, among which the model picks its negative."""
    rho: float = Field(0.3, gt=0)
    """The lower, the surer the pick of the candidate with the highest score."""


class PRFMSettings(FactorSettings):
    attributes: bool = True


class LambdaFMSettings(CandidateSettings):
    attributes: bool = True


FactorSettingsT = TypeVar("FactorSettingsT", bound=FactorSettings)


class FactorModel(OneNetwork[FactorSettingsT], VectorAudience):
    """Its network has `factors`. A batch holds whole users, with about `batch_size` likes between them."""

    top_n = True

    def adapt(self, log: EventLog) -> FactorSettingsT:
        return self.requested.filled(batch_size=int(np.clip(len(log) // 50, 64, 8192)))

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        histories, known = Queries.whole(self.knowledge.state), np.flatnonzero(self.knowledge.known)
        liked = liked_matrix(histories)
        liked = liked if liked.nnz else liked_matrix(histories, disliked=1)  # poor ratings are all there is
        liked = liked[np.flatnonzero(np.diff(liked.indptr))]
        width = self.settings.candidates if isinstance(self.settings, CandidateSettings) else 1

        def batch(rows: np.ndarray, rng: np.random.Generator) -> Likes:
            part = liked[rows]
            counts = np.diff(part.indptr).astype(np.int64)
            users, items = np.repeat(np.arange(len(rows)), counts), part.indices.astype(np.int64)
            others = rng.choice(known, (len(items), width))
            usable = ~np.isin(users[:, None] * part.shape[1] + others, users * part.shape[1] + items)
            return Likes(*map(torch.from_numpy, (users, items, counts, others, usable)))

        count = liked.shape[0]
        return partial(Shuffled, count, max(1, self.settings.batch_size * count // liked.nnz), batch)

    @torch.inference_mode()
    def query_vectors(self, queries: Queries) -> Tensor:
        liked = liked_matrix(queries)
        items, counts = (torch.from_numpy(a).long().to(self.device) for a in (liked.indices, np.diff(liked.indptr)))
        return self.network.factors.of_users(items, counts)

    @torch.inference_mode()
    def item_vectors(self) -> Tensor:
        return self.network.factors.target().detach()

    @property
    def ranks_by_vectors(self) -> bool:
        return True

    def scores(self, queries: Queries) -> Tensor:
        return self.query_vectors(queries) @ self.item_vectors().T


class BPR(FactorModel[FactorSettings]):
    """Bayesian personalised ranking (Rendle et al. 2009): a logistic loss against an item drawn at random."""

    name = "bpr"
    settings_type = FactorSettings

    def build(self, features: ItemFeatures) -> nn.Module:
        return Pairwise(Factors(features, self.settings.dim, bias=False))


class PRFM(FactorModel[PRFMSettings]):
    """A pairwise ranking factorisation machine (Qiang et al. 2013): a hinge, with items' biases and attributes."""

    name = "prfm"
    settings_type = PRFMSettings

    def build(self, features: ItemFeatures) -> nn.Module:
        return Pairwise(Factors(features, self.settings.dim), hinge=True)


class LambdaFM(FactorModel[LambdaFMSettings]):
    """Yuan et al. 2016, with the dynamic sampler: its negatives are those that it wrongly ranks high."""

    name = "lambdafm"
    settings_type = LambdaFMSettings

    def build(self, features: ItemFeatures) -> nn.Module:
        return Pairwise(Factors(features, self.settings.dim), rho=self.settings.rho)

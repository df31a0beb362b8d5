"""What other people went on to, straight after the items of a history."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from scipy import sparse

from sparrec.data import Queries
from sparrec.models.base import Recommender, Validate
from sparrec.models.matrices import liked_matrix
from sparrec.settings import Between, Open, Settings, left_open
from sparrec.training.run import Run

FADES = (0.5, 0.2, 0.8)  # for validation to choose from; the first holds without it


class FollowsSettings(Settings):
    fade: Annotated[Open[float], Between(0.1, 1)] = left_open(gt=0, le=1)
    """Each liked item counts this many times the one after it. Left open, validation picks."""


class Follows(Recommender[FollowsSettings]):
    name = "follows"
    settings_type = FollowsSettings
    finds: ClassVar[str] = "sequence"

    def learn(self, run: Run, validate: Validate | None) -> None:
        log, count = self.knowledge.state, len(self.log.catalog)
        steps = np.flatnonzero(log.owners[:-1] == log.owners[1:])
        before, after = log.items[steps], log.items[steps + 1]
        self.shares = sparse.csr_array((1 / np.bincount(before)[before], (before, after)), (count, count))
        self.choose("fade", FADES, validate)

    def scores(self, queries: Queries) -> torch.Tensor:
        scores = (liked_matrix(queries, self.settings.fade) @ self.shares).toarray()
        return torch.from_numpy(scores + 1e-4 * self.knowledge.fallback.scores).float()  # popularity breaks ties

    def learned(self) -> dict[str, Any]:
        return {"data": self.shares.data, "indices": self.shares.indices, "indptr": self.shares.indptr}

    def restore(self, learned: dict[str, Any]) -> None:
        count = len(self.log.catalog)
        self.shares = sparse.csr_array((learned["data"], learned["indices"], learned["indptr"]), (count, count))
        self.shares.check_format()  # SciPy would trust a damaged file's indices

"""A ridge regression for each user, of what they like on the items' attributes."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy import linalg, sparse

from sparrec.data import Queries
from sparrec.data.matrices import liked_matrix
from sparrec.models.attributes import AttributeScorer, DesignMatrix
from sparrec.ranking.audiences import AudienceScorer, ScoreUsers
from sparrec.recommender import Recommender
from sparrec.scorer import Items, Validate, search
from sparrec.settings import Between, Open, Settings, left_open
from sparrec.training import Run

PENALTIES = (10.0, 3.0, 30.0, 1.0, 100.0, 0.3, 300.0, 1000.0)  # the first holds without validation


class RidgeSettings(Settings):
    l2: Annotated[Open[float], Between(0.1, 500, log=True)] = left_open(ge=0.001)
    """The penalty on the squares of the weights. Left open, validation picks."""
    max_labels: int = Field(4000, ge=1, le=20_000)
    """Only so many of the commonest labels count, as memory grows with the square."""


class RidgeScorer(AttributeScorer[RidgeSettings]):
    """All users share the items' matrix X, so a user's score for x is (likes·X)(XᵀX + l2)⁻¹x."""

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.describe()
        counts = DesignMatrix.of(self.features)[self.data.warm_items].labels.count_nonzero(axis=0)
        self.labels = np.sort(np.argsort(-counts, kind="stable")[: self.settings.max_labels])
        gram = self.design[self.data.warm_items].gram().astype(np.float64)

        def solve(settings: RidgeSettings) -> None:
            inverse = linalg.inv(gram + settings.l2 * np.eye(len(gram)), overwrite_a=True)
            self.inverse = np.ascontiguousarray(inverse, dtype=np.float32)

        search(self, "l2", PENALTIES, solve, run, validate)

    @property
    def design(self) -> DesignMatrix:
        """With a column of ones, whose weight is how much a user likes at all."""
        whole = DesignMatrix.of(self.features)
        ones = sparse.csr_array(np.ones((len(whole), 1), dtype=np.float32))
        return DesignMatrix(sparse.hstack([ones, whole.labels[:, self.labels]], format="csr"), whole.vectors)

    def score_candidates(self, queries: Queries, items: Items) -> torch.Tensor:
        design = self.design
        users, targets = design.summed(liked_matrix(queries)), design[items]
        # Only the smaller side becomes dense.
        if len(users) < len(targets):
            return torch.from_numpy((targets @ (users @ self.inverse).T).T.copy())
        return torch.from_numpy(users @ (targets @ self.inverse).T)

    def audience_scorer(self) -> AudienceScorer:
        design = self.design
        profiles = self.data.cached("profiles", lambda: design.summed(self.data.likes()))

        def ready(rows: np.ndarray) -> ScoreUsers:
            weights = np.ascontiguousarray((design[rows] @ self.inverse).T)
            return lambda users: torch.from_numpy(profiles[users] @ weights).T.contiguous()

        return ready

    def learned(self) -> dict[str, Any]:
        return super().learned() | {"labels": self.labels, "inverse": self.inverse}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        self.labels, self.inverse = learned["labels"], learned["inverse"]


class Ridge(Recommender[RidgeSettings]):
    """For each user, a ridge regression of what they like on the items' attributes."""

    name = "ridge"
    scorer_type = RidgeScorer

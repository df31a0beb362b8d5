"""A ridge regression for each user, of what they like on the items' attributes."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy import linalg, sparse

from sparrec.data import Queries
from sparrec.models.base import Validate
from sparrec.models.cold.base import Solved
from sparrec.models.cold.design import Design
from sparrec.ranking.audiences import Scorer, ScoreUsers
from sparrec.settings import Between, Open, Settings, left_open
from sparrec.training.run import Run

PENALTIES = (10.0, 3.0, 30.0, 1.0, 100.0, 0.3, 300.0, 1000.0)  # the first holds without validation


class RidgeSettings(Settings):
    l2: Annotated[Open[float], Between(0.1, 500, log=True)] = left_open(ge=0.001)
    """The penalty on the squares of the weights. Left open, validation picks."""
    max_labels: int = Field(4000, ge=1, le=20_000)
    """Only so many of the commonest labels count, as memory grows with the square."""


class Ridge(Solved[RidgeSettings]):
    """All users share the items' matrix X, so a user's score for x is (likes·X)(XᵀX + l2)⁻¹x."""

    name = "ridge"
    settings_type = RidgeSettings

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.describe()
        counts = Design.of(self.features)[self.taught].labels.count_nonzero(axis=0)
        self.labels = np.sort(np.argsort(-counts, kind="stable")[: self.settings.max_labels])
        gram = self.design[self.taught].gram().astype(np.float64)

        def solve(settings: RidgeSettings) -> None:
            inverse = linalg.inv(gram + settings.l2 * np.eye(len(gram)), overwrite_a=True)
            self.inverse = np.ascontiguousarray(inverse, dtype=np.float32)

        self.search("l2", PENALTIES, solve, run, validate)

    @property
    def design(self) -> Design:
        """With a column of ones, whose weight is how much a user likes at all."""
        whole = Design.of(self.features)
        ones = sparse.csr_array(np.ones((len(whole), 1), dtype=np.float32))
        return Design(sparse.hstack([ones, whole.labels[:, self.labels]], format="csr"), whole.vectors)

    def pair_scores(self, queries: Queries, items: np.ndarray) -> torch.Tensor:
        design = self.design
        users, targets = design.summed(self.likes(queries)), design[items]
        # Only the smaller side becomes dense.
        if len(users) < len(targets):
            return torch.from_numpy((targets @ (users @ self.inverse).T).T.copy())
        return torch.from_numpy(users @ (targets @ self.inverse).T)

    def audience_scorer(self) -> Scorer:
        design = self.design
        profiles = self.knowledge.keep("profiles", lambda: design.summed(self.likes()))

        def ready(rows: np.ndarray) -> ScoreUsers:
            weights = np.ascontiguousarray((design[rows] @ self.inverse).T)
            return lambda users: torch.from_numpy(profiles[users] @ weights).T.contiguous()

        return ready

    def learned(self) -> dict[str, Any]:
        return super().learned() | {"labels": self.labels, "inverse": self.inverse}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        self.labels, self.inverse = learned["labels"], learned["inverse"]

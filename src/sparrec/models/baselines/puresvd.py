"""PureSVD (Cremonesi, Koren and Turrin 2010) on likes that fade, tilted by what people are now trying."""

from typing import Any

import numpy as np
import torch
from pydantic import Field

from sparrec.data import Queries
from sparrec.models.baselines.popularity import CountingScorer
from sparrec.ranking import FixedRanking
from sparrec.recommender import Recommender
from sparrec.scorer import Increment, Validate, choose
from sparrec.scorer.order_counts import demand
from sparrec.scorer.tastes import TASTE_DAYS, Tastes, tastes
from sparrec.settings import Open, Settings, left_open
from sparrec.training import Run

TRENDS = (0.75, 0.4, 1.0, 0.0)  # for validation to choose from; the first holds without it
PRIOR = 0.3  # the weight of everyone's demand, beside the user's own taste
REPEAT = 0.25  # a repeat counts as so much of a first purchase, in the recent demand


class PureSVDSettings(Settings):
    trend: Open[float] = left_open(ge=0, le=4)
    """The power of an item's recent demand over its usual demand, in its score. Left open, validation picks."""
    trend_days: float = Field(10.0, ge=0.01)
    """An event counts half towards the recent demand after this many days."""


class PureSVDScorer(CountingScorer[PureSVDSettings]):
    top_n = gives_probabilities = True

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.tastes = tastes(self.data)
        choose(self, "trend", TRENDS, validate, run)

    def learn_increment(self, increment: Increment, run: Run) -> None:
        self.tastes = self.tastes.after(increment)
        self.configure(self.settings)

    def configure(self, settings: PureSVDSettings) -> None:
        self.settings, log = settings, self.log
        first = log.earlier < 0
        usual, recent = (
            demand(log, TASTE_DAYS, np.where(first, 1, REPEAT)),
            demand(log, settings.trend_days, np.where(first, 1, REPEAT)),
        )
        trends = (recent / usual) ** settings.filled(trend=TRENDS[0]).trend
        rows = self.tastes.rows[:-1]
        self._embedded = np.argsort(rows, kind="stable")[: len(self.tastes.embeddings) - 1]
        self._trends, self._priors = trends[self._embedded].astype(np.float32), (PRIOR * usual * trends).astype("f")
        self.popularity = FixedRanking(recent)

    def scores(self, queries: Queries) -> torch.Tensor:
        shares = (self.tastes.of(queries)[0] @ self.tastes.embeddings[:-1].T).clip(0)
        scores = np.tile(self._priors, (len(queries), 1))
        scores[:, self._embedded] += shares / (shares.sum(1, keepdims=True) + 1e-9) * self._trends
        return torch.from_numpy(scores)

    def learned(self) -> dict[str, Any]:
        return self.tastes._asdict()

    def restore(self, learned: dict[str, Any]) -> None:
        self.tastes = Tastes(**learned)
        self.configure(self.settings)


class PureSVD(Recommender[PureSVDSettings]):
    """The items of a low-rank fit of all histories, × their trend."""

    name = "puresvd"
    scorer_type = PureSVDScorer

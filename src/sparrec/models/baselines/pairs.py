"""What is bought with the items of a cart, tilted by what sells now."""

from typing import Any

import numpy as np
import torch
from pydantic import Field

from sparrec.data import Queries
from sparrec.data.ragged import spans
from sparrec.models.baselines.popularity import CountingScorer
from sparrec.ranking import FixedRanking
from sparrec.recommender import Recommender
from sparrec.scorer import Increment, Validate
from sparrec.scorer.order_counts import demand, last_orders
from sparrec.scorer.pair_counts import PairCounts, pair_counts
from sparrec.settings import Settings
from sparrec.training import Run

MOST_READ = 50  # items of a cart
SHRINKAGE = 1.0  # added to an item's weighted orders
TIE_BREAK = 0.01


class PairsSettings(Settings):
    trend: float = Field(0.5, ge=0, le=4)
    """The power of an item's recent demand over its usual demand, in its score."""
    trend_days: float = Field(14.0, ge=0.01)
    """An event counts half towards the recent demand after this many days."""


class PairsScorer(CountingScorer[PairsSettings]):
    gives_probabilities = True

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.pairs = pair_counts(self.data)
        self.configure(self.settings)

    def learn_increment(self, increment: Increment, run: Run) -> None:
        self.pairs = self.pairs.after(increment)
        self.configure(self.settings)

    def configure(self, settings: PairsSettings) -> None:
        self.settings, log = settings, self.log
        usual, recent = (demand(log, days) for days in (np.inf, settings.trend_days))
        self.trends, self.popularity = ((recent / usual) ** settings.trend).astype(np.float32), FixedRanking(recent)
        self._tie_breaks = (TIE_BREAK * recent).astype(np.float32)

    def scores(self, queries: Queries) -> torch.Tensor:
        """Without a cart, the last order stands for it."""
        pairs, (rows, items) = self.pairs, last_orders(queries, MOST_READ)
        weights = 1 / np.bincount(rows)[rows] / (pairs.orders[:, 0].take(items, mode="clip") + SHRINKAGE)
        of_cart, at = spans(*pairs.spans(items))
        scores, partners = np.tile(self._tie_breaks, (len(queries), 1)), pairs.partners[at]
        shares = weights[of_cart].astype(np.float32) * pairs.counts[at, 0] * self.trends[partners]
        np.add.at(scores.reshape(-1), rows[of_cart] * scores.shape[1] + partners, shares)
        return torch.from_numpy(scores)

    def learned(self) -> dict[str, Any]:
        return self.pairs._asdict()

    def restore(self, learned: dict[str, Any]) -> None:
        self.pairs = PairCounts(**learned)
        self.configure(self.settings)


class Pairs(Recommender[PairsSettings]):
    """The mean, over a cart's items, of the share of their orders that have the item too, × its trend."""

    name = "pairs"
    scorer_type = PairsScorer

"""What is bought with the items of a cart, tilted by what sells now."""

import numpy as np
import torch
from pydantic import Field
from scipy import sparse

from sparrec.data import EventLog, Queries
from sparrec.data.carts import LARGEST_CART
from sparrec.data.clock import DAY
from sparrec.data.placements import has_orders
from sparrec.models.baselines.popularity import CountingScorer
from sparrec.ranking import FixedRanking
from sparrec.recommender import Recommender
from sparrec.scorer import Validate
from sparrec.settings import Settings
from sparrec.training import Run


class PairsSettings(Settings):
    trend: float = Field(0.5, ge=0, le=4)
    """The power of an item's recent demand over its usual demand, in its score."""
    trend_days: float = Field(14.0, ge=0.01)
    """An event counts half towards the recent demand after this many days."""


class PairsScorer(CountingScorer[PairsSettings]):
    gives_probabilities = True

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.configure(self.settings)

    def configure(self, settings: PairsSettings) -> None:
        self.settings, log, count = settings, self.log, len(self.log.catalog)
        self.by_orders = has_orders(log)  # or else a visit stands for one
        items, orders = log.items[log.valued], self._orders_of(log)[log.valued]
        self.lines = sparse.csr_array(
            (np.ones(len(items), np.float32), (orders, items)), (orders.max(initial=0) + 1, count)
        )
        self.lines.data[:] = 1
        self.orders = self.lines.T.tocsr()
        ages = np.zeros(len(log)) if log.times is None else (log.now - log.times).clip(0) / (settings.trend_days * DAY)
        usual, recent = (1 + np.bincount(items, own, count) for own in (None, 0.5 ** ages[log.valued]))
        self.trends = ((recent / recent.sum()) / (usual / usual.sum())) ** settings.trend
        self.popularity = FixedRanking(recent / recent.sum())

    def scores(self, queries: Queries) -> torch.Tensor:
        """Without a cart, the last order stands for it."""
        (rows, events), orders = queries.events(LARGEST_CART), self._orders_of(queries.log)
        last = orders[events] == orders[queries.ends[rows] - 1]
        rows, items = rows[last], queries.log.items[events[last]]
        weights = 1 / np.bincount(rows)[rows] / np.diff(self.orders.indptr)[items].clip(1)
        carts = sparse.csr_array((weights.astype(np.float32), (rows, items)), (len(queries), len(self.trends)))
        scores = (carts @ self.orders @ self.lines).toarray() * self.trends + 1e-4 * self.popularity.scores
        return torch.from_numpy(scores).float()

    def _orders_of(self, log: EventLog) -> np.ndarray:
        return log.baskets if self.by_orders else log.visits


class Pairs(Recommender[PairsSettings]):
    """The mean, over a cart's items, of the share of their orders that have the item too, × its trend."""

    name = "pairs"
    scorer_type = PairsScorer

"""The factors of a log of orders. They read each order as a set."""

from functools import cached_property
from typing import Any

import numpy as np

from sparrec.data.ragged import run_starts, spans
from sparrec.pipeline.columns import SharedLabels
from sparrec.pipeline.factors import Factor, Histories, found, sums_by
from sparrec.pipeline.popularity import Popularity
from sparrec.scorer.increment import Increment
from sparrec.scorer.order_counts import ages_of, last_orders
from sparrec.scorer.pair_counts import PairCounts, pair_counts
from sparrec.scorer.tastes import TASTE_DAYS, Tastes, tastes

MOST_READ = 12  # items of the last order
VIEWS = (TASTE_DAYS, 15.0, 0.01)  # half-lives: all of a history, its last weeks, and its last order
SHRINKAGE = 1.0  # weighted orders
TASTE_SCALE = 300  # brings the products of embeddings to where arcsinh turns from linear to logarithmic
# Half-lives, in days.
FIRST_TIME_LIVES, LATEST_LIFE, PACE_LIFE = (3.0, 10.0, 40.0, np.inf), 0.7, 20.0
PRICE_LIVES, USUAL_PRICE_LIFE = (2.0, 14.0), 90.0


class Baskets(Factor):
    """How often a candidate shares an order with the items of the last one, and how well it suits the user's taste."""

    kind = "baskets"

    def learn(self) -> dict[str, Any]:
        return {"pairs": pair_counts(self.data)._asdict(), "tastes": tastes(self.data)._asdict()}

    def learned_after(self, increment: Increment) -> dict[str, Any]:
        pairs, space = PairCounts(**self.learned["pairs"]), Tastes(**self.learned["tastes"])
        return {"pairs": pairs.after(increment)._asdict(), "tastes": space.after(increment)._asdict()}

    def counts(self, sources: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The two columns of `PairCounts`, along a new last axis."""
        return self.learned["pairs"]["counts"][found(self._keys, sources << 32 | items)]

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        return np.concatenate([self._company(histories, items), self._taste(histories, items)], axis=2)

    def _company(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        pairs, (rows, sources) = PairCounts(**self.learned["pairs"]), last_orders(histories.queries, MOST_READ)
        counts = self.counts(sources[:, None], items[rows])
        own, others = (pairs.orders.take(these, 0, mode="clip") for these in (items, sources[:, None]))
        expected = others * own[rows] / pairs.totals.clip(1e-9)
        shares, lifts = counts / (others + SHRINKAGE), np.log((counts + SHRINKAGE) / (expected + SHRINKAGE))
        cosines = counts[..., :1] / (np.sqrt(others * own[rows])[..., :1] + SHRINKAGE)
        said = np.concatenate([np.sqrt(shares), lifts, cosines, np.log(shares + 1e-3)], axis=2, dtype=np.float32)
        firsts, sizes = np.flatnonzero(run_starts(rows)), np.bincount(rows)
        means = np.add.reduceat(said, firsts) / sizes[:, None, None]
        trust = np.log1p([sizes, np.bincount(rows, others[:, 0, 0]) / sizes]).T[:, None]
        extremes = np.maximum.reduceat(said[..., :5], firsts), np.minimum.reduceat(said[..., 2:3], firsts)
        trust = np.broadcast_to(trust, (*items.shape, 2))
        return np.concatenate([means, *extremes, np.log1p(own), trust], axis=2, dtype=np.float32)

    def _taste(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        space = Tastes(**self.learned["tastes"])
        users, own = space.of(histories.queries, VIEWS).transpose(1, 2, 0), space.embeddings[space.rows_of(items)]
        products, lengths = own @ users, np.linalg.norm(own, axis=2, keepdims=True)
        cosines = products / (lengths * np.linalg.norm(users, axis=1)[:, None] + 1e-6)
        return np.concatenate([np.arcsinh(TASTE_SCALE * products), cosines, np.log(lengths + 1e-3)], axis=2)

    @cached_property
    def _keys(self) -> np.ndarray:
        starts = self.learned["pairs"]["starts"]
        return np.arange(len(starts) - 1).repeat(np.diff(starts)) << 32 | self.learned["pairs"]["partners"]


class Sales(Popularity):
    """Also who buys an item: first-time buyers of late. And signs that it is sold out, or on offer."""

    kind = "sales"

    def learn(self) -> dict[str, Any]:
        log, size, learned = self.data.state, len(self.data.known) + 1, super().learn()
        ages, first = ages_of(log), log.earlier < 0

        def faded(amounts: np.ndarray | float, life: float) -> np.ndarray:
            return np.bincount(log.items, amounts * np.exp2(ages / -life), size)

        counts = [faded(first, life) for life in FIRST_TIME_LIVES] + [faded(1, LATEST_LIFE)]
        levels = np.log([(own + 0.5) / (own.mean() + 0.5) for own in counts])
        idle = np.full(size, ages.max())
        np.minimum.at(idle, log.items, ages)
        pace = np.bincount(log.items, np.exp2((idle[log.items] - ages) / PACE_LIFE), size) / (1.5 * PACE_LIFE)
        missed = np.log1p(idle * pace)  # the sales that were due since the last one
        discounts = np.zeros((2, size))
        if log.prices is not None:
            priced = log.prices > 0
            prices = np.log(np.where(priced, log.prices, 1))
            prices -= (faded(prices, USUAL_PRICE_LIFE) / (faded(priced, USUAL_PRICE_LIFE) + 1e-9))[log.items] * priced
            discounts[:] = [faded(prices, life) / (faded(priced, life) + 1) for life in PRICE_LIVES]
        columns = [*levels, *(levels[:3] - levels[1:4]), missed, *discounts]
        return learned | {"lasting": np.column_stack([learned["lasting"], *columns]).astype(np.float32)}


class BoughtLabels(SharedLabels):
    """How much more of a candidate's categories the user buys than others do, and how many different items of them."""

    kind = "bought labels"

    def learn(self) -> dict[str, Any]:
        """For each label, its share of the purchases, and of the first purchases."""
        (offsets, codes, _, _), log = self.table, self.data.state
        faded, sizes = np.exp2(ages_of(log) / -TASTE_DAYS), np.diff(offsets)
        counts = (np.bincount(log.items, faded * own, len(sizes)) for own in (1, log.earlier < 0))
        shares = [np.bincount(codes, own.repeat(sizes), codes.max(initial=0) + 2) / own.sum() for own in counts]
        return {"shares": np.array(shares, dtype=np.float32).T}

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        offsets, codes, weights, own = self.table
        rows, sources, amounts = histories.by_item
        events, at = spans(offsets[sources], offsets[sources + 1])
        keys, labels = np.unique(rows[events] << 32 | codes[at], return_inverse=True)
        profile, totals = sums_by(labels, amounts[events], len(keys) + 1), sums_by(rows, amounts, len(items))

        pairs, at = spans(offsets[items].ravel(), offsets[items + 1].ravel())
        rows = pairs // items.shape[1]
        counts = profile[found(keys, rows << 32 | codes[at])]
        shares = self.learned["shares"].take(codes[at], 0, mode="clip")
        lifts = np.log((counts + 0.5) / (totals[rows] * shares[:, [0, 0, 0, 0, 1]] + 0.5))
        said = np.hstack([np.log1p(counts), lifts]) * weights[at, None] ** 2
        return np.concatenate([sums_by(pairs, said, items.size).reshape(*items.shape, -1), own[items]], axis=2)

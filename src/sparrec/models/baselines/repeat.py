"""What someone has already shown an interest in."""

from typing import Literal, get_args

import numpy as np
from pydantic import PositiveInt

from sparrec.data import Queries
from sparrec.models.baselines.popularity import PopularScorer, PopularSettings
from sparrec.ranking import EMPTY, FixedRanking, Mask, Pairs, Ranked, top_of_pairs
from sparrec.recommender import Recommender
from sparrec.scorer import Validate, choose
from sparrec.training import Run

Order = Literal["latest", "carted", "frequent"]


class RepeatSettings(PopularSettings):
    order: Order | None = None
    """Latest first, carted first with bought items dropped, or most often first. Left open, validation picks."""
    max_length: PositiveInt = 1000
    """How many of a history's latest events count."""


class RepeatScorer(PopularScorer[RepeatSettings]):
    def learn(self, run: Run, validate: Validate | None) -> None:
        choose(self, "order", get_args(Order), validate)
        super().learn(run, validate)

    @property
    def fallback(self) -> FixedRanking:
        return self.data.fallback

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        popular = self.popularity.top(mask, len(queries), k)
        if mask.hides_histories:
            return popular
        own, own_scores = self._own_items(queries)
        filled = popular.items != EMPTY
        rows, items = np.append(own.rows, np.nonzero(filled)[0]), np.append(own.items, popular.items[filled])
        scores = np.append(own_scores, popular.scores[filled])
        once = np.sort(np.unique(rows << 32 | items, return_index=True)[1])
        once = once[np.argsort(rows[once], kind="stable")]
        return top_of_pairs(Pairs(rows[once], items[once]), scores[once], mask, len(queries), k)

    def _own_items(self, queries: Queries) -> tuple[Pairs, np.ndarray]:
        """Each history's distinct items. Their scores are above 1, and so above any share of popularity."""
        log = queries.log
        rows, events = (column[::-1] for column in queries.events(self.settings.max_length))
        _, latest, pairs = np.unique(rows << 32 | log.items[events], return_index=True, return_inverse=True)
        scores = 1 + 1 / (1 + queries.ends[rows[latest]] - events[latest])
        if self.settings.order == "frequent":
            scores += np.bincount(pairs)
        elif self.settings.order == "carted":
            carted, bought = (
                np.bincount(pairs, np.array([kind.stage == stage for kind in log.event_types])[log.kinds[events]]) > 0
                for stage in ("cart", "purchase")
            )
            scores, latest = (scores + carted)[~bought], latest[~bought]
        return Pairs(rows[latest], log.items[events[latest]]), scores


class Repeat(Recommender[RepeatSettings]):
    """The history's own items, and then popular ones."""

    name = "repeat"
    scorer_type = RepeatScorer

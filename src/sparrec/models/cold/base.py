"""What the models of new items share: their likes, their need of attributes, and validation on held-out items."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sparrec.data import EventLog, Queries
from sparrec.data.holdout import Holdout
from sparrec.data.new_items import NewItems, by_item
from sparrec.data.splits import Cases
from sparrec.errors import InputError
from sparrec.models.base import Recommender, SettingsT
from sparrec.models.knowledge import Knowledge
from sparrec.models.matrices import liked_matrix
from sparrec.models.new_items import Placing
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking.audiences import Scorer
from sparrec.ranking.lists import Pairs
from sparrec.ranking.metrics import Hits, ndcg
from sparrec.spelling import either, option
from sparrec.training.run import Run

MAX_VALIDATION_ITEMS = 2000
MIN_VALIDATION_ITEMS = 200  # however many users there are
VALIDATION_SCORES = 2**28  # between those two limits, a validation takes about so many


class ForNewItems(Recommender[SettingsT]):
    """A method supplies `query_vectors` and `item_vectors`, or else `pair_scores`, and learns from `likes`.

    It comes before `OneNetwork` among the bases of a method with weights.
    """

    finds: ClassVar[str] = "attributes"
    top_n = True
    needs_attributes = True

    def study(
        self, log: EventLog, run: Run, on_trial: Callable[[Self, Holdout], None] | None, validation: Cases | None
    ) -> None:
        """Holds out items instead of the newest events. So no next item is left for `on_trial` to ask about."""
        self._check(log)
        if validation is not None or not self.validates:
            super().study(log, run, None, validation)
            return
        most = int(np.clip(VALIDATION_SCORES // len(log.users), MIN_VALIDATION_ITEMS, MAX_VALIDATION_ITEMS))
        new = by_item(log, most=most)
        if not len(new.items):
            self._knowledge = Knowledge(log)
            self.learn(run, None)
            return
        self._knowledge = Knowledge(new.split.train, log.repeat_share)
        self.learn(run, partial(self.audience_score, new))
        self._knowledge = Knowledge(log)
        no_cases = new.split.futures(np.zeros(len(log), dtype=bool))
        self.learn_rest(run, Holdout(new.split, no_cases, no_cases))

    def likes(self, queries: Queries | None = None) -> sparse.csr_array:
        """Histories × items, with 1 for each liked item. By default, of all users."""
        return liked_matrix(Queries.whole(self.knowledge.state) if queries is None else queries)

    @property
    def taught(self) -> np.ndarray:
        """The items that have events. That nobody liked any other says nothing of it: it may be held out, or new."""
        return np.flatnonzero(self.knowledge.counts)

    def audience_score(self, new: NewItems) -> float:
        """The mean NDCG@10 of these items' audiences."""
        lists = self.find_audience(new.items, 10, seen="keep")[0].items
        return float(ndcg(Hits.of(lists, Pairs(*new.fans), 10)).mean())

    def audience_scorer(self) -> Scorer:
        everyone = Queries.whole(self.knowledge.state)
        return lambda rows: lambda users: self.pair_scores(everyone[users], rows).T.contiguous()

    @property
    def ranks_by_vectors(self) -> bool:
        return False  # popularity has a say in `scores`

    def scores(self, queries: Queries) -> Tensor:
        """Items with the same attributes would tie. The more popular comes first, by under 1% of its score."""
        scores = self.pair_scores(queries, np.arange(len(self.log.catalog)))
        places = torch.from_numpy(np.argsort(self.knowledge.fallback.order)).to(scores.device)
        return scores + (scores.abs() + 1e-3) * 0.03 * (10 + places) ** -0.5

    def pair_scores(self, queries: Queries, items: np.ndarray) -> Tensor:
        """A new queries × `items` tensor."""
        return self.query_vectors(queries) @ self.item_vectors()[items].T  # type: ignore[attr-defined]

    def _check(self, log: EventLog) -> None:
        if not (log.values > 0).any():
            raise InputError(
                f"{self.name} learns from likes, and {log.report.source} has none. Try a lower {option('liked')}."
            )
        if not getattr(self.settings, "attributes", True):
            raise InputError(f"{self.name} knows an item by its attributes alone. Leave out attributes=false.")
        features = item_features(list(log.catalog.attributes.values()), len(log.catalog))
        if not len(features.tokens) and not features.vectors.any():
            raise InputError(
                f"{self.name} needs the items' attributes, and this log has none that it can use. Give an items file "
                f"({option('items')}) with item_id and a column of categories, lists or numbers whose values several "
                "items "
                "share, or add pictures or text "
                f"({either(python='with_images, with_text', command='--images, --text')})."
            )


class Solved(ForNewItems[SettingsT]):
    """A model of new items without a network."""

    def describe(self) -> None:
        self.features = item_features(list(self.log.catalog.attributes.values()), len(self.log.catalog))

    def take_in(self, placing: Placing) -> None:
        self.features = placing.features(list(placing.catalog.attributes.values()))

    def learned(self) -> dict[str, Any]:
        return {"features": self.features._asdict()}

    def restore(self, learned: dict[str, Any]) -> None:
        self.features = ItemFeatures(**learned["features"])

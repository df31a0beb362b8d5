"""The score of one item as a substitute for another, from the events and the item columns."""

from dataclasses import dataclass

import numpy as np

from sparrec.data.catalog import take
from sparrec.inference.sales import once
from sparrec.inference.substitutes.behaviour import Behaviour
from sparrec.inference.substitutes.columns import Likeness, column_weights, described
from sparrec.scorer import SCORES_AT_ONCE, TrainingData

# In log-odds: for being of one kind, for each unit of likeness, and for the logarithm of an item's sales.
KIND, LIKENESS, SALES = 12.0, 0.3, 0.7
SALES_WITHIN_KIND = 1.7  # more, as among items that would all do, people take the best sellers
ASKED, AMONG = 200, 2000  # best sellers, whose pairs teach the columns' weights


@dataclass(frozen=True, eq=False)
class Substitutes:
    behaviour: Behaviour
    likeness: Likeness
    popularity: np.ndarray

    @classmethod
    def of(cls, data: TrainingData) -> "Substitutes":
        """After `with_items` only the columns are read again, and only if it described new items."""
        columns, last = data.log.catalog.attributes, once(data, "substitutes", list[tuple[object, Substitutes]])
        if not (found := [made for own, made in last if own is columns and len(made.popularity) == len(data.known)]):
            found = [cls._made(data)]
            last[:] = [(columns, found[0])]
        return found[0]

    @classmethod
    def _made(cls, data: TrainingData) -> "Substitutes":
        behaviour, count = once(data, "behaviour", lambda: Behaviour(data.log)), len(data.known)
        columns = [described(column, count) for column in data.log.catalog.columns]
        weights = once(data, "column weights", lambda: _weights(behaviour, data))
        popularity = np.pad(np.log1p(behaviour.sales, dtype=np.float32), (0, count - behaviour.width))
        return cls(behaviour, Likeness.of(columns, weights, count), popularity)

    @property
    def with_events(self) -> np.ndarray:
        return np.pad(self.behaviour.present, (0, len(self.popularity) - self.behaviour.width))

    def scores(self, items: np.ndarray) -> np.ndarray:
        """These items × all."""
        likeness = self.likeness.scores(items)
        same_kind = np.expm1(-likeness.clip(0)) ** 2  # near 1 from one telling column, and near 0 from weak ones
        scores = same_kind * (KIND + SALES_WITHIN_KIND * self.popularity)
        scores += LIKENESS * likeness
        scores += SALES * self.popularity
        behaviour = self.behaviour
        rows = np.flatnonzero((items < behaviour.width) & behaviour.present.take(items, mode="clip"))
        scores[rows, : behaviour.width] += behaviour.scores(items[rows]) + behaviour.price_scores(items[rows])
        return scores


def _weights(behaviour: Behaviour, data: TrainingData) -> np.ndarray:
    """From the items of training alone, so that it makes no difference when others were added."""
    trained = np.arange(data.fitted_on)
    if not (columns := [described(take(column, trained), len(trained)) for column in data.log.catalog.columns]):
        return np.zeros(0)
    among = np.argsort(-behaviour.sales, kind="stable")[: min(AMONG, np.count_nonzero(behaviour.sales))]
    asked = among[:: 1 + len(among) // (ASKED + 1)]
    parts = np.array_split(asked, 1 + len(asked) * behaviour.width // SCORES_AT_ONCE)
    return column_weights(columns, asked, among, np.vstack([behaviour.scores(part)[:, among] for part in parts]))

"""What someone keeps ordering, tilted by what sells now."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from sparrec.data import Queries
from sparrec.models.base import Validate
from sparrec.models.baselines.rule import DAY, Counted
from sparrec.models.matrices import summed
from sparrec.ranking.lists import EMPTY, Mask, Pairs, Ranked
from sparrec.ranking.top import FixedRanking, top_of_pairs
from sparrec.settings import Open, Settings, left_open
from sparrec.training.run import Run

# For validation to choose from. The first of each holds without validation.
OPTIONS = {"memory": (8.0, 3.0, 25.0, 1000.0), "trend": (0.25, 0.1, 0.5, 1.0), "trend_days": (14.0, 5.0, 60.0)}
NEVER_MET = 0.1  # counts as so many baskets


class HabitSettings(Settings):
    memory: Open[float] = left_open(gt=0)
    """A basket counts half after this many later ones. Left open, validation picks, as it does the next two."""
    trend: Open[float] = left_open(gt=0, le=4)
    """The power of an item's recent demand, in its score."""
    trend_days: Open[float] = left_open(ge=0.01)
    """An event counts half towards that demand after this many days."""
    max_length: int = Field(5000, ge=1)
    """How many of a history's latest events count."""


class Habit(Counted[HabitSettings]):
    """(The user's baskets with the item, fading with age, + 0.1) × (its recent demand) to a power."""

    name = "habit"
    settings_type = HabitSettings
    finds: ClassVar[str] = "repeats"

    def learn(self, run: Run, validate: Validate | None) -> None:
        for setting, options in OPTIONS.items():
            self.choose(setting, options if validate else options[:1], validate)

    def adopt(self, settings: HabitSettings) -> None:
        self.settings, log = settings, self.log
        self._used = used = settings.filled(**{setting: options[0] for setting, options in OPTIONS.items()})
        ages = 0 if log.times is None else (log.times.max() - log.times) / (used.trend_days * DAY)
        demand = 1 + np.bincount(log.items, (log.values > 0) * 0.5**ages, len(log.catalog))
        self._demand = FixedRanking((demand / demand.max()) ** used.trend)

    @property
    def fallback(self) -> FixedRanking:
        return self._demand

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        log, (rows, events) = queries.log, queries.events(self.settings.max_length)
        ages = log.baskets[queries.ends[rows] - 1] - log.baskets[events]
        counts = (log.values[events] > 0) * 0.5 ** (ages / self._used.memory)
        wanted = self._demand.top(mask, len(queries), k).items
        asking, places = np.nonzero(wanted != EMPTY)
        rows, items, counts = summed(
            np.append(rows, asking),
            np.append(log.items[events], wanted[asking, places]),
            np.pad(counts, (0, len(asking))),
        )
        scores = (counts + NEVER_MET) * self._demand.scores[items]
        return top_of_pairs(Pairs(rows, items), scores, mask, len(queries), k)

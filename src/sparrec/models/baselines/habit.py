"""What someone keeps ordering, tilted by what sells now."""

import numpy as np
from pydantic import Field

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.matrices import summed
from sparrec.data.ragged import marks_before, run_starts
from sparrec.models.baselines.popularity import CountingScorer, short_spans
from sparrec.ranking import FixedRanking, Mask, Pairs, Ranked, top_of_pairs
from sparrec.recommender import Recommender
from sparrec.scorer import Validate, choose
from sparrec.settings import Open, Settings, left_open
from sparrec.training import Run

# For validation to choose from. The first of each holds without validation.
OPTIONS = {"memory": (8.0, 3.0, 25.0, 1000.0), "trend": (0.25, 0.1, 0.5, 1.0), "trend_days": (14.0, 5.0, 60.0)}
NEVER_MET = 0.1  # counts as so many baskets
BROWSING = 0.5


class HabitSettings(Settings):
    memory: Open[float] = left_open(gt=0)
    """A basket counts half after this many later ones. Left open, validation picks, as it does the next two."""
    trend: Open[float] = left_open(gt=0, le=4)
    """The power of an item's recent demand, in its score."""
    trend_days: Open[float] = left_open(ge=0.01)
    """An event counts half towards that demand after this many days."""
    browsing: Open[float] = left_open(ge=0)
    """Where the log has purchases, the most baskets that all views and carts of an item count as. Left open, 0.5."""
    max_length: int = Field(5000, ge=1)
    """How many of a history's latest events count."""


class HabitScorer(CountingScorer[HabitSettings]):
    gives_probabilities, relates_items = True, False

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.settings = self.settings.filled(browsing=BROWSING)
        fleeting = [max(days, 0.01) for days in short_spans(self.log)]
        for setting, options in (OPTIONS | {"trend_days": fleeting or OPTIONS["trend_days"]}).items():
            choose(self, setting, options, validate, run)

    def configure(self, settings: HabitSettings) -> None:
        self.settings, log = settings, self.log
        self._used = used = settings.filled(**{setting: options[0] for setting, options in OPTIONS.items()})
        purchases = [kind.value for kind in log.event_types if kind.stage == "purchase" and kind.value > 0]
        # A file of version 0.1 has no `browsing`, and its other settings were chosen without it.
        self._order_value = 0.0 if settings.browsing is None else min(purchases, default=0.0)
        ages = 0 if log.times is None else (log.now - log.times).clip(0) / (used.trend_days * DAY)
        demand = 1 + np.bincount(log.items, self._worth(log, slice(None)) * np.exp2(-ages), len(log.catalog))
        self.popularity = FixedRanking((demand / demand.max()) ** used.trend)

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        wanted = self.popularity.top(mask, len(queries), k)
        if mask.hides_histories:
            return Ranked(wanted.items, NEVER_MET * wanted.scores)
        popular = wanted.pairs
        unmet = popular.rows, popular.items, np.zeros(len(popular.rows))
        rows, items, counts = summed(*map(np.concatenate, zip(*self._baskets(queries), unmet, strict=True)))
        scores = (counts + NEVER_MET) * self.popularity.scores[items]
        return top_of_pairs(Pairs(rows, items), scores, mask, len(queries), k)

    def _baskets(self, queries: Queries) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Queries, items and faded baskets: of what was ordered, and of what was only looked at."""
        log, (rows, events) = queries.log, queries.events(self.settings.max_length)
        memory, items, baskets = self._used.memory, log.items[events], log.baskets[events]
        worth = self._worth(log, events)
        faded = worth * 0.5 ** ((log.baskets[queries.ends[rows] - 1] - baskets) / memory)
        if not self._order_value:
            return [(rows, items, faded)]
        ordered = worth == 1
        looking, looked_at, looks = summed(rows[~ordered], items[~ordered], faded[~ordered])
        rows, orders = rows[ordered], marks_before(run_starts(baskets[ordered]))[1:]  # only orders make an order old
        ages = orders[rows.searchsorted(rows, "right") - 1] - orders
        browsed = self.settings.browsing * looks / (1 + looks)
        return [(rows, items[ordered], 0.5 ** (ages / memory)), (looking, looked_at, browsed)]

    def _worth(self, log: EventLog, events: np.ndarray | slice) -> np.ndarray:
        """Beside an order. Where no purchase sets the measure, every event with a value is one."""
        values = (log.values if log.own_values is None else log.own_values)[events]
        return np.minimum(1, values / self._order_value) if self._order_value else values > 0


class Habit(Recommender[HabitSettings]):
    """(The user's baskets with the item, fading with age, + 0.1) × (its recent demand) to a power."""

    name = "habit"
    scorer_type = HabitScorer

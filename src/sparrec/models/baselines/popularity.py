"""Baselines that count what is popular. They are the bar that a trained model has to clear."""

from typing import Any, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.ragged import tally
from sparrec.errors import InputError
from sparrec.ranking import FixedRanking, Mask, Ranked
from sparrec.ranking.audiences import AudienceScorer, products
from sparrec.recommender import Recommender
from sparrec.scorer import ColdStart, Increment, Scorer, SettingsT, Validate, choose_among
from sparrec.settings import Settings
from sparrec.training import Run

RECENT_SHARE = 0.1
LIFE_SHARES = (0.5, 0.125, 2.0)  # of a short-lived item's median age: the spans of "recent" that validation tries


class PopularSettings(Settings):
    period: Literal["all", "recent"] | None = None
    """Whose events make an item popular: all of them, or the newest. Left open, validation picks."""
    recent_share: float = Field(RECENT_SHARE, gt=0, lt=1)
    """The share of the events that count as recent."""
    recent_days: float | None = Field(None, gt=0)
    """The log's last days that count as recent, in place of that share. It makes `recent` the default period."""


PopularSettingsT = TypeVar("PopularSettingsT", bound=PopularSettings)


class CountingScorer(Scorer[SettingsT]):
    """Its `configure` counts events in the log, so those counts need no saving."""

    counts_events = True
    popularity: FixedRanking

    @property
    def fallback(self) -> FixedRanking:
        return self.popularity

    def learn_increment(self, increment: Increment, run: Run) -> None:
        self.configure(self.settings)

    def add_items(self, cold_start: ColdStart) -> None:
        """New items have no events, and so come last."""
        self.configure(self.settings)

    def learned(self) -> dict[str, Any]:
        return {}

    def restore(self, learned: dict[str, Any]) -> None:
        self.configure(self.settings)


class PopularScorer(CountingScorer[PopularSettingsT]):
    """Has no weights: its lists follow from its settings, the history and which items are popular."""

    gives_probabilities, relates_items = True, False

    def learn(self, run: Run, validate: Validate | None) -> None:
        timed = self.log.times is not None
        if self.settings.recent_days:
            self.settings = self.settings.filled(period="recent")
        if self.settings.period == "recent" and not timed:
            asked = "recent_days" if self.settings.recent_days else "period=recent"
            raise InputError(f"{asked} needs a timestamp column. Use period=all, or leave the setting out.")
        s = self.settings
        options = [s.filled(period=period) for period in (["all", "recent"] if timed else ["all"])]
        if s.period is None and s.recent_share == RECENT_SHARE:
            options = [s.filled(period="recent", recent_days=days) for days in short_spans(self.log)] + options
        choose_among(self, options, validate)

    def configure(self, settings: PopularSettingsT) -> None:
        self.settings = settings
        self.popularity = FixedRanking(popularity(self.log, _start_of_period(self.log, settings)))

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        return self.popularity.top(mask, len(queries), k)


class UserPopScorer(PopularScorer[PopularSettings]):
    def audience_scorer(self) -> AudienceScorer:
        activity = torch.from_numpy(self.data.activity)[:, None]
        return lambda rows: products(torch.ones(len(rows), 1), activity)


class Popular(Recommender[PopularSettings]):
    """The items with the most events, of all time or of late."""

    name = "popular"
    scorer_type = PopularScorer


class UserPop(Recommender[PopularSettings]):
    """The people with the most likes, for every item. It needs no attributes, and recommends as `popular` does."""

    name = "userpop"
    scorer_type = UserPopScorer


def popularity(log: EventLog, since: float | None = None) -> np.ndarray:
    """Each item's share of the events that have a value, of all time or from a time on."""
    valued = log.valued
    weights = tally(log.items, len(log.catalog), valued).astype(np.float64)
    if since is not None and log.times is not None:
        # All the older events together weigh less than one recent event, so they only break ties.
        recent = tally(log.items, len(log.catalog), valued & (log.times >= since))
        weights = recent + (weights - recent) / max(1, len(log))
    return weights / max(1.0, weights.sum())


def short_spans(log: EventLog) -> list[float]:
    """Days for which demand may be worth counting, where items are short-lived."""
    return [float(f"{share * log.short_life / DAY:.2g}") for share in LIFE_SHARES] if log.short_life else []


def start_of_last(log: EventLog, days: float) -> float | None:
    return None if log.times is None else float(log.now) - days * DAY


def _start_of_period(log: EventLog, settings: PopularSettings) -> float | None:
    if settings.period != "recent" or log.times is None:
        return None
    if settings.recent_days:
        return start_of_last(log, settings.recent_days)
    return np.quantile(log.times, 1 - settings.recent_share, method="lower")

"""What the rules of thumb share. They are the bar that a trained model has to clear."""

from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import Field

from sparrec.data import EventLog
from sparrec.errors import InputError
from sparrec.models.base import Recommender, Validate
from sparrec.ranking.top import FixedRanking
from sparrec.settings import Settings
from sparrec.training.run import Run


class RuleSettings(Settings):
    period: Literal["all", "recent"] | None = None
    """Whose events make an item popular: all of them, or the newest. Left open, validation picks."""
    recent_share: float = Field(0.1, gt=0, lt=1)
    """The share of the events that count as recent."""


RuleSettingsT = TypeVar("RuleSettingsT", bound=RuleSettings)


class Rule(Recommender[RuleSettingsT]):
    """Has no weights: its lists follow from its settings, the history and which items are popular."""

    popularity: FixedRanking

    def learn(self, run: Run, validate: Validate | None) -> None:
        timed = self.log.times is not None
        if self.settings.period == "recent" and not timed:
            raise InputError("period=recent needs a timestamp column. Use period=all, or leave the setting out.")
        self.choose("period", ["all", "recent"] if timed else ["all"], validate)

    def adopt(self, settings: RuleSettingsT) -> None:
        self.settings = settings
        self.popularity = FixedRanking(_shares(self.log, settings))

    def learned(self) -> dict[str, Any]:
        return {}

    def restore(self, learned: dict[str, Any]) -> None:
        self.adopt(self.settings)


def _shares(log: EventLog, settings: RuleSettings) -> np.ndarray:
    """Each item's share of the events that have a value."""
    weights = (log.values > 0).astype(np.float64)
    if settings.period == "recent" and log.times is not None:
        # All the older events together weigh less than one recent event, so they only break ties.
        weights[log.times < np.quantile(log.times, 1 - settings.recent_share, method="lower")] /= len(log)
    return np.bincount(log.items, weights, minlength=len(log.catalog)) / max(1.0, weights.sum())

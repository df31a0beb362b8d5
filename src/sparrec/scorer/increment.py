"""What a scorer is given for an incremental update: the histories that changed, and a sample of the others."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from sparrec.data import EventLog
from sparrec.data.clock import DAY
from sparrec.data.histories import histories_of
from sparrec.scorer.cold_start import ColdStart
from sparrec.scorer.training_data import TrainingData

SAMPLED, LEAST_SAMPLED = 10, 20_000  # events of other users for each new one, and in all
LATEST = 200  # old events of a history that is sampled

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Increment:
    """A sum over users moves by its value on `after`, less its value on `before`."""

    earlier: TrainingData  # the old events
    data: TrainingData  # all events
    after: EventLog  # the `state` of the users who have new events
    fresh: np.ndarray  # marks those in `after`
    source: EventLog  # of samples: all events, with any recorded lists
    counts: np.ndarray  # of each of its users' new events
    _made: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def before(self) -> EventLog:
        return self.after.select(~self.fresh)

    @property
    def events(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def sample(self) -> TrainingData:
        return self.drawn(max(LEAST_SAMPLED, SAMPLED * self.events), LATEST, np.random.default_rng(len(self.source)))

    def drawn(self, others: int, latest: int, rng: np.random.Generator) -> TrainingData:
        """The new events, each user's after their `latest` old ones, and about so many latest events of `others`."""
        log = self.source
        rest = rng.permutation(np.flatnonzero((self.counts == 0) & (log.lengths > 0)))
        sizes = log.lengths[rest].clip(max=latest)
        users = np.union1d(np.flatnonzero(self.counts), rest[sizes.cumsum() - sizes < others])
        part = TrainingData(histories_of(log, users, latest + self.counts[users]), float(self.data.repeats_matter))
        part.known, part.known_of = self.data.known, self.data.known_of
        return part

    @property
    def days(self) -> float:
        """By which the old events have aged."""
        return max(0, self.data.log.now - self.earlier.log.now) / DAY

    @cached_property
    def cold_start(self) -> ColdStart:
        """For the items that the old events lack."""
        return ColdStart(self.earlier.with_catalog(self.data.log.catalog))

    @cached_property
    def sampled_shares(self) -> np.ndarray:
        """Of each item's events, the share that the sample has. What is learned from it deserves so much weight."""
        return (self.sample.counts / self.data.counts.clip(1)).clip(max=1).astype(np.float32)

    @property
    def first_met(self) -> np.ndarray:
        """The items of `cold_start` that now have events."""
        return self.earlier.fitted_on + np.flatnonzero(self.data.counts[self.earlier.fitted_on :])

    @property
    def new_shares(self) -> np.ndarray:
        """Of each item's events, the share that is new."""
        return np.bincount(self.after.items[self.fresh], minlength=len(self.data.known)) / self.data.counts.clip(1)

    def tails(self, reach: int) -> tuple[EventLog, np.ndarray]:
        """`after` and `fresh`, from so many events before each user's first new one."""
        log = self.after
        firsts = np.full(len(log.users), len(log) + reach)
        np.minimum.at(firsts, log.owners[self.fresh], np.flatnonzero(self.fresh))
        kept = np.arange(len(log)) >= firsts[log.owners] - reach
        return log.select(kept), self.fresh[kept]

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """First stages and factors then still hold the same arrays, which a model file stores once."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

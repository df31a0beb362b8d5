"""What a factor is: one side of the fit between a history and a candidate, as a few numbers and in words."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.queries import NO_TIME
from sparrec.data.ragged import run_starts
from sparrec.scorer import TrainingData
from sparrec.scorer.increment import Increment
from sparrec.scorer.order_counts import ORDER_DAYS

LONGEST = 3000  # events of a history that a factor may read
MOST_EVENTS = 1_000_000  # of a log, where pairs of events are counted
FADING = 0.7  # of a recent basket's weight, for each later one
ITEM_LIVES = np.array([7.0, 40.0, 240.0])  # half-lives, in days
REPLAY_PAUSES = 2  # times the longest that users stay away
VIEWS = 4  # of a history: its last basket, the one before, the recent ones, and all that has a value

_LEARNED: WeakKeyDictionary[TrainingData, dict[tuple[str, str], dict[str, Any]]] = WeakKeyDictionary()


class Histories:
    """The latest events of some queries, end to end and oldest first. Nothing after a query's end is ever read."""

    def __init__(self, queries: Queries, now: int, longest_pause: float = np.inf) -> None:
        """No history is empty. `now` and `longest_pause` are those of the events that the model knows."""
        self.queries, self.log, self.now, self.longest_pause = queries, queries.log, now, longest_pause
        self.rows, self.events = queries.events(LONGEST)
        self.items = self.log.items[self.events]
        self.lengths = np.minimum(queries.ends - queries.starts, LONGEST)
        self.lasts = self.lengths.cumsum() - 1
        self.events_back = self.lasts[self.rows] - np.arange(len(self.rows))
        baskets = run_starts(self.log.baskets[self.events]).cumsum()
        self.baskets_back = baskets[self.lasts][self.rows] - baskets
        self._latest: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.queries)

    @cached_property
    def values(self) -> np.ndarray:
        log = self.log
        if log.own_values is not None:
            return log.own_values[self.events]
        return np.array([kind.value for kind in log.event_types], dtype=np.float32)[log.kinds[self.events]]

    @cached_property
    def times(self) -> np.ndarray:
        """Of the requests: as named, or else `now`, and never before a history's last event.

        Where users are visits, none ever returns. An old history is then a replay, and is asked about as it ended.
        """
        if self.log.times is None:
            return np.full(len(self), self.now)
        lasts = self.log.times[self.events[self.lasts]]
        times = np.where(self.now - lasts > REPLAY_PAUSES * self.longest_pause, lasts, self.now)
        if (named := self.queries.times) is not None:
            times = np.where(named == NO_TIME, times, named)
        return np.maximum(times, lasts)

    @cached_property
    def days_back(self) -> np.ndarray:
        """From each event to its request. Zeros without times."""
        times = self.log.times
        return np.zeros(len(self.rows)) if times is None else (self.times[self.rows] - times[self.events]) / DAY

    @cached_property
    def summary(self) -> np.ndarray:
        """Queries × what every factor's network is told of a history, so that it can tell when to speak up."""
        baskets = self.baskets_back[self.lasts + 1 - self.lengths]
        columns = self.lengths, baskets, self.days_back[self.lasts], self.values[self.lasts]
        return np.log1p(np.array(columns, dtype=np.float32).T)

    @cached_property
    def by_item(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each history's different items: their rows, the items, and their events in five ways to count them.

        Those are in the last basket, with three half-lives, and once for each item as of its first event.
        """
        keys, firsts, pairs = np.unique(self.rows << 32 | self.items, return_index=True, return_inverse=True)
        ages = self.days_back if self.log.times is not None else ORDER_DAYS * self.baskets_back
        ages = ages - ages[self.lasts][self.rows]
        faded = 0.5 ** (ages[:, None] / ITEM_LIVES) * (self.values > 0)[:, None]
        sums = sums_by(pairs, np.column_stack([self.baskets_back == 0, faded]), len(keys))
        return keys >> 32, keys & 0xFFFFFFFF, np.column_stack([sums, faded[firsts, 2]]).astype(np.float32)

    def latest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of each history's last so many events, and their weights in each view, which sum to 1 or 0."""
        if count not in self._latest:
            places = np.flatnonzero(self.events_back < count)
            back, lengths = self.baskets_back[places], np.minimum(self.lengths, count)
            weights = np.array([back == 0, back == 1, FADING**back, self.values[places]], dtype=np.float32).T
            totals = np.add.reduceat(weights, lengths.cumsum() - lengths)
            self._latest[count] = places, weights / np.maximum(totals, 1e-9)[self.rows[places]]
        return self._latest[count]


class Factor(ABC):
    """It knows other users by `data` alone, which while the re-ranker learns has no event that is asked about."""

    kind: ClassVar[str]  # its name in a model file

    def __init__(self, name: str, data: TrainingData, learned: dict[str, Any] | None = None) -> None:
        """With `learned`, the catalogue may have grown since."""
        self.name, self.data = name, data
        if learned is None:  # the re-rankers of several placements share it
            known = _LEARNED.setdefault(data, {})
            learned = known[self.kind, name] = known.get((self.kind, name)) or self.learn()
        self.learned: dict[str, Any] = learned

    def learn(self) -> dict[str, Any]:
        """What it counts in the events, for the model file."""
        return {}

    def learned_after(self, increment: Increment) -> dict[str, Any] | None:
        """What `learn` would count with the new events, from what it did without. With None, it counts again."""
        return None

    def after(self, increment: Increment) -> Self:
        learned = increment.once((self.kind, self.name), lambda: self.learned_after(increment))
        return type(self)(self.name, increment.data, learned)

    @abstractmethod
    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        """Queries × candidates × features, for training and for inference. No candidate's depend on another's."""

    def proposals(self, queries: Queries) -> np.ndarray | None:
        """Queries × a few further candidates that a first stage may miss, with EMPTY for none."""
        return None


def sampled(log: EventLog) -> EventLog:
    """The histories of as many users as there is time to count."""
    if len(log) <= MOST_EVENTS:
        return log
    return log.select(np.repeat(np.random.default_rng(0).random(len(log.users)) < MOST_EVENTS / len(log), log.lengths))


def found(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The places of `wanted` among rising `keys`, or -1. A table with a spare last row can be read by them."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    places = keys[:-1].searchsorted(wanted)
    return np.where(keys[places] == wanted, places, -1)


def sums_by(rows: np.ndarray, amounts: np.ndarray, count: int) -> np.ndarray:
    """`count` × columns: the sums of the amounts that share a row."""
    width = amounts.shape[1]
    cells = (rows[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, amounts.ravel(), count * width).reshape(count, width).astype(np.float32)

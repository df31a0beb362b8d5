"""A log as the inputs of LSIC's two LSTMs: each user's and each item's events, in windows of time."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.ragged import offsets_of, spans
from sparrec.models.lsic.factors import fold_in
from sparrec.models.lsic.settings import LongShortSettings

KINDS = 3  # not liked, liked by someone who came within the last window, and liked by a regular


class Bags(NamedTuple):
    """Sparse rows: bag i has the `members` at `offsets[i]:offsets[i + 1]`, each with a weight."""

    members: Tensor
    weights: Tensor
    offsets: Tensor

    def sums(self, table: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.members, table, self.offsets, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )

    def of(self, bags: Tensor) -> "Bags":
        sizes = self.offsets.diff()[bags]
        offsets = functional.pad(sizes.cumsum(0), (1, 0))
        places = (self.offsets[bags] - offsets[:-1]).repeat_interleave(sizes)
        places += torch.arange(len(places), device=places.device)
        return Bags(self.members[places], self.weights[places], offsets)


class Histories(NamedTuple):
    items: Tensor  # the different items in them; the bags' members are places in this
    whole: Bags
    windows: Bags  # users × windows, oldest first
    factors: Tensor  # from the pre-trained factorisation, or zeros


class Trends(NamedTuple):
    items: Tensor
    counts: Tensor  # items × windows × kinds of event, as logarithms
    raters: Bags | None  # items × windows

    def of(self, places: Tensor) -> "Trends":
        windows = torch.arange(self.counts.shape[1], device=places.device)
        raters = self.raters and self.raters.of((places[:, None] * len(windows) + windows).flatten())
        return Trends(self.items[places], self.counts[places], raters)


class Timeline:
    """A log as sparse windows of time, for users and for items, as of any moment.

    Without timestamps, the clock counts a user's events, and all histories end at the same moment.
    """

    def __init__(self, log: EventLog, settings: LongShortSettings, whole: "Timeline | None" = None) -> None:
        """Where the log is a sample, the items' side is that of the `whole` one."""
        self.log, self.settings, self._whole = log, settings, whole
        self.times = _clock(log)
        self.width = settings.window_events if log.times is None else settings.window_days * DAY
        self.end = int(self.times.max()) + 1
        self.item_factors: np.ndarray | None = whole.item_factors if whole else None  # of the pre-trained factorisation
        self._top_rating = 1.0 if log.ratings is None else float(np.nanmax(log.ratings, initial=1e-6))
        self._top_value = float(log.values.max()) or 1.0
        self._ratings = self.ratings(log, np.arange(len(log)))

        # In order of item, kind and time, any window of an item's events is found by two searches.
        regular = self.times - self.times[log.offsets[log.owners]] > self.width
        self._moments = np.sort(self.times)
        groups = log.items.astype(np.int64) * KINDS + (log.values > 0) * (1 + regular)
        keys = groups * (len(log) + 1) + np.searchsorted(self._moments, self.times)
        self._events = np.argsort(keys, kind="stable")
        self._keys = keys[self._events]

    def ratings(self, log: EventLog, events: np.ndarray) -> np.ndarray:
        """From 0 to 1. An event's value stands in where it has no rating."""
        ratings = log.values[events] / self._top_value
        if log.ratings is not None and self.log.ratings is not None:
            ratings = np.where(np.isnan(log.ratings[events]), ratings, log.ratings[events] / self._top_rating)
        return ratings.clip(0, 1)

    def matrix(self, queries: Queries) -> sparse.csr_array:
        rows, events = queries.events(self.settings.max_length)
        starts = offsets_of(np.bincount(rows, minlength=len(queries)))
        parts = self.ratings(queries.log, events), queries.log.items[events], starts
        return sparse.csr_array(parts, (len(queries), len(self.log.catalog)))

    def histories(self, queries: Queries, moment: int) -> Histories:
        """A history that goes on past `moment` has its windows end with its own last event."""
        s, log, count = self.settings, queries.log, len(queries)
        rows, events = queries.events(s.max_length)
        if self.log.times is None:
            ages = queries.ends[rows] - events
        elif log.times is None:
            ages = np.zeros(len(events))
        else:
            times = np.minimum(log.times[events], max(log.now, self.end))
            ages = np.maximum(moment, times[rows.searchsorted(rows, "right") - 1] + 1) - times
        windows = s.windows - 1 - np.searchsorted(self.width * s.reaches, ages)
        items, members = np.unique(log.items[events].astype(np.int64), return_inverse=True)
        ratings, inside = self.ratings(log, events), windows >= 0
        if self.item_factors is None:
            factors = np.zeros((count, s.dim), dtype=np.float32)
        else:
            factors = fold_in(self.matrix(queries), self.item_factors)
        return Histories(
            torch.from_numpy(items),
            _bags(rows, members, ratings, count),
            _bags((rows * s.windows + windows)[inside], members[inside], ratings[inside], count * s.windows),
            torch.from_numpy(factors),
        )

    def trends(self, items: np.ndarray, moment: int) -> Trends:
        """Of the events before `moment`."""
        if self._whole:
            return self._whole.trends(items, moment)
        s = self.settings
        edges = np.searchsorted(self._moments, moment - np.append(np.floor(self.width * s.reaches[::-1]), 0))
        groups = (items[:, None] * KINDS + np.arange(KINDS)) * (len(self.log) + 1)
        places = np.searchsorted(self._keys, groups[:, :, None] + edges).transpose(0, 2, 1)
        counts, raters = np.log1p(np.diff(places, axis=1), dtype=np.float32), None
        if s.raters:
            rows, found = spans(places[:, :-1].ravel(), places[:, 1:].ravel())
            events = self._events[found]
            raters = _bags(rows // KINDS, self.log.owners[events], self._ratings[events], len(items) * s.windows)
        return Trends(torch.from_numpy(items), torch.from_numpy(counts), raters)


def _clock(log: EventLog) -> np.ndarray:
    return np.arange(len(log)) - log.offsets[log.owners + 1] if log.times is None else np.minimum(log.times, log.now)


def _bags(rows: np.ndarray, members: np.ndarray, ratings: np.ndarray, count: int) -> Bags:
    sizes = np.bincount(rows, minlength=count)
    weights = (ratings / np.sqrt(sizes[rows])).astype(np.float32)
    return Bags(*map(torch.from_numpy, (members.astype(np.int64), weights, offsets_of(sizes))))

"""The factors of an item's demand: how much there is, and whether it rises."""

from itertools import product
from typing import Any

import numpy as np

from sparrec.data import EventLog
from sparrec.data.clock import DAY
from sparrec.data.ragged import blocks, run_starts
from sparrec.pipeline.factors import Factor, Histories, sampled, sums_by

HALF_LIVES = np.array([2.0, 7.0, 28.0, 112.0])  # days, or where items are short-lived, 28ths of their life
LOYALTY_LIVES, SOON = (14.0, 112.0), 2  # half-lives too; baskets
SHRINKAGE, LATEST = 3.0, 12  # events of an average kind that are added to an item's; events of a history


class Popularity(Factor):
    kind = "popularity"

    def learn(self) -> dict[str, Any]:
        """The last row is that of an item without events."""
        log, size = self.data.state, len(self.data.known) + 1
        unit = (self.data.log.short_life or 28 * DAY) / 28
        sums = np.zeros((2 + len(HALF_LIVES), size))
        newest, oldest = np.full(size, np.inf), np.zeros(size)
        values = np.array([kind.value for kind in log.event_types])
        for block in blocks(len(log)):
            items, worth = log.items[block], values[log.kinds[block]]
            ages = np.zeros(len(items)) if log.times is None else (self.data.log.now - log.times[block]).clip(0) / unit
            for row, weights in zip(sums, (None, worth, *(0.5 ** (ages / life) for life in HALF_LIVES)), strict=True):
                row += np.bincount(items, weights, size)
            np.minimum.at(newest, items, ages)
            np.maximum.at(oldest, items, ages)
        # Beside the average item's, so that it means the same once the held-out events are counted too.
        demand = np.log((sums + 0.5) / (sums.sum(1, keepdims=True) / max(1, np.count_nonzero(sums[0])) + 0.5))
        spans = np.log1p([np.minimum(newest, oldest.max()), oldest])
        rows = [demand[:1], demand[1] - demand[0], demand[2:], demand[2:-1] - demand[3:], spans]
        rows += _loyalty(log, self.data.log.now, unit, size) if self.data.repeats_matter else []
        return {"table": np.vstack(rows).T.astype(np.float32)}

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        return self.learned["table"].take(items, 0, mode="clip")


def _loyalty(log: EventLog, now: int, unit: float, size: int) -> list[np.ndarray]:
    """For each item, of late and for long: how small its baskets are, and how often and how soon its users return."""
    log = sampled(log)
    ages = np.zeros(len(log)) if log.times is None else (now - log.times).clip(0) / unit
    baskets = run_starts(log.baskets).cumsum()
    pauses = np.where(log.earlier < 0, 0, baskets - baskets[log.earlier])
    followed, every = baskets < baskets[log.offsets[log.owners + 1] - 1], np.ones(len(log))
    again = pauses > 0
    shares = (1 / np.bincount(baskets)[baskets], every), (again, every), (again & (pauses <= SOON), followed)
    rows = []
    for (part, whole), life in product(shares, LOYALTY_LIVES):
        parts, wholes = (np.bincount(log.items, own * 0.5 ** (ages / life), size) for own in (part, whole))
        usual = (parts.sum() + 1) / (wholes.sum() + 1)
        rows.append(np.log((parts / usual + SHRINKAGE) / (wholes + SHRINKAGE)))
    return rows


class Trend(Factor):
    """For a log without times. A new item comes late in people's histories, and a niche item in long ones."""

    kind = "trend"

    def learn(self) -> dict[str, Any]:
        """Means over each item's events, around 0. The last row is that of an item without events."""
        log, size = self.data.state, len(self.data.known) + 1
        lengths, sums = log.lengths.clip(1), np.zeros((size, 2))
        sizes = np.log(lengths) - np.average(np.log(lengths), weights=log.lengths)
        for block in blocks(len(log)):
            events = np.arange(*block.indices(len(log)))
            users = log.offsets.searchsorted(events, "right") - 1
            lateness = (events - log.offsets[users] + 0.5) / lengths[users] - 0.5
            sums += sums_by(log.items[block], np.column_stack([lateness, sizes[users]]), size)
        return {"table": (sums / (np.append(self.data.counts, 0) + SHRINKAGE)[:, None]).astype(np.float32)}

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        table, (places, views) = self.learned["table"], histories.latest(LATEST)
        own, past = table.take(items, 0, mode="clip"), table.take(histories.items[places], 0, mode="clip")
        means = sums_by(histories.rows[places], np.hstack([past * views[:, :1], past * views[:, 2:3]]), len(items))
        return np.concatenate([own, np.tile(own, 2) - means[:, None]], axis=2)

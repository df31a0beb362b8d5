"""The factors of an item's demand: how much there is, and whether it rises."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from sparrec.data import EventLog
from sparrec.data.clock import DAY
from sparrec.data.ragged import blocks, run_starts
from sparrec.pipeline.factors import Factor, Histories, sampled, sums_by
from sparrec.pipeline.faded_counts import FadedCounts

HALF_LIVES = np.array([2.0, 7.0, 28.0, 112.0])  # days, or where items are short-lived, 28ths of their life
LONG_AGO = 180.0  # in the same unit
MOST_REPLAYED = 5_000_000  # events; a larger log answers for any earlier time with its latest demand
LOYALTY_LIVES, SOON = (14.0, 112.0), 2  # half-lives too; baskets
SHRINKAGE, LATEST = 3.0, 12  # events of an average kind that are added to an item's; events of a history


class Popularity(Factor):
    """As of the request's time, if that is before the end of the model's events."""

    kind = "popularity"

    def learn(self) -> dict[str, Any]:
        """The last row is that of an item without events."""
        log, size, now = self.data.state, len(self.data.known) + 1, self.data.log.now
        sums, newest, oldest = np.zeros((size, 1 + len(HALF_LIVES))), np.full(size, np.inf), np.zeros(size)
        for block in blocks(len(log)):
            items = log.items[block]
            ages = np.zeros(len(items)) if log.times is None else (now - log.times[block]).clip(0) / self.unit
            for column, life in zip(sums.T, (np.inf, *HALF_LIVES), strict=True):
                column += np.bincount(items, np.exp2(ages / -life), size)
            np.minimum.at(newest, items, ages)
            np.maximum.at(oldest, items, ages)
        # As wide for any log, so that a warm start can keep its networks.
        loyalty = _loyalty(log, now, self.unit, size) if self.data.repeats_matter else np.zeros((6, size))
        return {
            "demand": _demand(sums, sums.sum(0) / size, newest, oldest),
            "lasting": np.array([*loyalty, _worth(log, sums[:, 0])], dtype=np.float32).T,
        }

    @cached_property
    def unit(self) -> float:
        return (self.data.log.short_life or 28 * DAY) / 28

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        demand, lasting = (self.learned[table].take(items, 0, mode="clip") for table in ("demand", "lasting"))
        staleness = (histories.times - self.data.log.now) / self.unit
        if (past := staleness < 0).any() and len(self.data.state) <= MOST_REPLAYED:
            sums, totals, *ages = self._timeline.until(histories.times[past], items[past])
            demand[past] = _demand(sums, totals / len(self.learned["demand"]), *ages)
        staleness = np.broadcast_to(np.log1p(staleness.clip(0), dtype=np.float32)[:, None, None], (*items.shape, 1))
        return np.concatenate([demand, lasting, staleness], axis=2)

    @cached_property
    def _timeline(self) -> FadedCounts:
        return FadedCounts(self.data.state, self.unit, HALF_LIVES)


def _demand(sums: np.ndarray, usual: np.ndarray, newest: np.ndarray, oldest: np.ndarray) -> np.ndarray:
    """From an item's faded counts, the average item's, and the ages of its newest and oldest event."""
    levels = np.log((sums + 0.5) / (usual + 0.5))  # which mean the same once the held-out events are counted too
    ages = np.log1p(np.stack([np.minimum(newest, LONG_AGO), np.minimum(oldest, LONG_AGO)], axis=-1))
    return np.concatenate([levels, levels[..., 1:-1] - levels[..., 2:], ages], axis=-1, dtype=np.float32)


def _worth(log: EventLog, counts: np.ndarray) -> np.ndarray:
    """The mean value of an item's events, against that of all."""
    values = np.array([kind.value for kind in log.event_types])
    sums = sum(np.bincount(log.items[block], values[log.kinds[block]], len(counts)) for block in blocks(len(log)))
    return np.log((sums * counts.sum() / (np.sum(sums) + 1e-9) + SHRINKAGE) / (counts + SHRINKAGE))


def _loyalty(log: EventLog, now: int, unit: float, size: int) -> list[np.ndarray]:
    """For each item, of late and for long: how small its baskets are, and how often and how soon its users return."""
    log = sampled(log)
    ages = np.zeros(len(log)) if log.times is None else (now - log.times).clip(0) / unit
    baskets = run_starts(log.baskets).cumsum()
    pauses = np.where(log.earlier < 0, 0, baskets - baskets[log.earlier])
    followed, every = baskets < baskets[log.offsets[log.owners + 1] - 1], np.ones(len(log))
    again = pauses > 0
    shares = (1 / np.bincount(baskets)[baskets], every), (again, every), (again & (pauses <= SOON), followed)
    rows, items = [], log.items.astype(np.intp)
    for (part, whole), faded in product(shares, [np.exp2(ages / -life) for life in LOYALTY_LIVES]):
        parts, wholes = (np.bincount(items, own * faded, size) for own in (part, whole))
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

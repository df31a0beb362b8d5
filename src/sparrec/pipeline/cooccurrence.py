"""The factor of the items themselves: how often a candidate came after, before or with those of a history."""

from typing import Any

import numpy as np

from sparrec.data import EventLog
from sparrec.data.ragged import run_starts
from sparrec.pipeline.factors import VIEWS, Factor, Histories, found

NEXT, SOON, BEFORE, WITH = range(4)  # just after; a little later; as little earlier; in one basket, or further apart
SOON_UP_TO, REACH = 4, 12  # events
LATEST = 12  # events of a history
MOST_EVENTS, MOST_PAIRS = 1_000_000, 2_000_000  # that are counted; that are kept
SHRINKAGE = 3.0  # added to an item's count, so that a pair seen once says little


class Cooccurrence(Factor):
    kind = "co-occurrence"

    def learn(self) -> dict[str, Any]:
        log = _sample(self.data.state)
        keys, counts = _pairs(log)
        events = np.bincount(log.items, minlength=len(log.catalog)).astype(np.float32)
        if len(keys) > MOST_PAIRS:
            strengths = counts.sum(1) / np.sqrt(events[keys >> 32])
            kept = np.sort(np.argpartition(-strengths, MOST_PAIRS)[:MOST_PAIRS])
            keys, counts = keys[kept], counts[kept]
        counts = np.pad(counts.clip(max=2**16 - 1).astype(np.uint16), ((0, 1), (0, 0)))
        return {"pairs": keys, "counts": counts, "events": np.append(events, np.float32(0))}

    def counts(self, sources: np.ndarray, items: np.ndarray) -> np.ndarray:
        """NEXT, SOON, BEFORE and WITH along a new last axis: how often the items stood so to the sources."""
        return self.learned["counts"].take(found(self.learned["pairs"], sources.astype(np.int64) << 32 | items), 0)

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        """A candidate's own count is left out, as that is another factor's."""
        places, weights = histories.latest(LATEST)
        rows, sources, back = histories.rows[places], histories.items[places], histories.events_back[places]
        counts = self.counts(sources[:, None], items[rows]).astype(np.float32)
        totals = self.learned["events"].take(sources, mode="clip")[:, None, None] + SHRINKAGE
        shares = counts @ np.array([[1], [0.5], [0.5], [0.25]], dtype=np.float32) / totals
        pairs = np.zeros((len(items), back.max() + 1, items.shape[1], 5), dtype=np.float32)
        views = np.zeros((len(items), VIEWS, back.max() + 1), dtype=np.float32)
        pairs[rows, back], views[rows, :, back] = np.concatenate([np.log1p(counts), np.sqrt(shares)], axis=2), weights
        means = (views @ pairs.reshape(*pairs.shape[:2], -1)).reshape(len(items), VIEWS, -1, 5)
        return np.sqrt(means.transpose(0, 2, 1, 3).reshape(*items.shape, -1))


def _sample(log: EventLog) -> EventLog:
    """The histories of as many users as there is time to count."""
    if len(log) <= MOST_EVENTS:
        return log
    return log.select(np.repeat(np.random.default_rng(0).random(len(log.users)) < MOST_EVENTS / len(log), log.lengths))


def _pairs(log: EventLog) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of different items as a rising key, and its four counts."""
    items, owners, parts = log.items.astype(np.int64), log.owners, [np.zeros(0, dtype=np.int64)]
    for distance in range(1, REACH + 1):
        earlier, later = slice(-distance), slice(distance, None)
        near = (owners[earlier] == owners[later]) & (items[earlier] != items[later])
        first, second = items[earlier][near], items[later][near]
        together = (log.baskets[earlier] == log.baskets[later])[near] | (distance > SOON_UP_TO)
        forwards, backwards = np.where(together, WITH, SOON if distance > 1 else NEXT), np.where(together, WITH, BEFORE)
        parts += [(first << 32 | second) << 2 | forwards, (second << 32 | first) << 2 | backwards]
    cells, amounts = np.unique(np.concatenate(parts), return_counts=True)
    new = run_starts(cells >> 2)
    counts = np.zeros((np.count_nonzero(new), 4), dtype=np.int32)
    counts[new.cumsum() - 1, cells & 3] = amounts
    return cells[new] >> 2, counts

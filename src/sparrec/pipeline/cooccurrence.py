"""The factor of the items themselves: how often a candidate came after, before or with those of a history."""

from typing import Any

import numpy as np
from scipy import sparse

from sparrec.data import EventLog
from sparrec.data.ragged import run_starts
from sparrec.pipeline.factors import VIEWS, Factor, Histories, found, sampled
from sparrec.scorer.increment import Increment

NEXT, SOON, BEFORE, WITH = range(4)  # just after; a little later; as little earlier; in one basket, or further apart
SOON_UP_TO, REACH = 4, 12  # events
CLOSENESS, FORWARDS = np.array([[1, 0.5, 0.5, 0.25], [1, 1, -1, 0]], dtype=np.float32)  # of those four
DIM, EMBEDDED, POWER_ITERATIONS = 64, 30_000, 3  # of the embeddings of so many of the commonest items
LATEST = 12  # events of a history
MOST_PAIRS = 2_000_000
SHRINKAGE = 3.0  # added to an item's count, so that a pair seen once says little


class Cooccurrence(Factor):
    kind = "co-occurrence"

    def learn(self) -> dict[str, Any]:
        log = sampled(self.data.state)
        return _table(*_pairs(log), np.bincount(log.items, minlength=len(log.catalog)))

    def learned_after(self, increment: Increment) -> dict[str, Any]:
        """Where only a sample of the users was counted, as large a sample of the new events is."""
        (log, fresh), learned = increment.tails(REACH), self.learned
        share = learned["events"].sum() / len(increment.earlier.state)
        drawn = (np.random.default_rng(len(increment.data.log)).random(len(log.users)) < share)[log.owners]
        log, fresh = log.select(drawn), fresh[drawn]
        (more, gained), (fewer, lost) = _pairs(log), _pairs(log.select(~fresh))
        known = learned["pairs"]
        unknown = more[found(known, more) < 0]
        at = known.searchsorted(unknown)
        keys, counts = np.insert(known, at, unknown), np.insert(learned["counts"][:-1].astype(np.int32), at, 0, axis=0)
        counts[keys.searchsorted(more)] += gained
        places = found(keys, fewer)
        counts[places[places >= 0]] -= lost[places >= 0]
        events = np.bincount(log.items[fresh], minlength=len(log.catalog)).astype(np.float32)
        events[: len(learned["events"]) - 1] += learned["events"][:-1]
        return _table(keys, counts.clip(0), events)

    def counts(self, sources: np.ndarray, items: np.ndarray) -> np.ndarray:
        """NEXT, SOON, BEFORE and WITH along a new last axis: how often the items stood so to the sources."""
        return self.learned["counts"].take(found(self.learned["pairs"], sources.astype(np.int64) << 32 | items), 0)

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        """A candidate's own count is left out, as that is another factor's."""
        places, weights = histories.latest(LATEST)
        rows, sources, back = histories.rows[places], histories.items[places], histories.events_back[places]
        counts, learned = self.counts(sources[:, None], items[rows]).astype(np.float32), self.learned
        totals = learned["events"].take(sources, mode="clip")[:, None] + SHRINKAGE
        strength = counts @ CLOSENESS
        # Queries × events × what each says of each candidate, and queries × views × events.
        said = np.zeros((len(items), back.max() + 1, 8, items.shape[1]), dtype=np.float32)
        views = np.zeros((len(items), VIEWS, back.max() + 1), dtype=np.float32)
        said[rows, back, :4], views[rows, :, back] = np.log1p(counts).transpose(0, 2, 1), weights
        said[rows, back, 4], said[rows, back, 5] = np.sqrt(strength / totals), strength > 0
        said[rows, back, 6] = counts @ FORWARDS / (1 + counts @ np.abs(FORWARDS))
        past = np.zeros((*said.shape[:2], learned["embeddings"].shape[1]), dtype=np.float32)
        past[rows, back] = self._units(sources)
        said[:, :, 7] = past @ self._units(items).transpose(0, 2, 1)

        means = (views @ said.reshape(*said.shape[:2], -1)).reshape(len(items), VIEWS, *said.shape[2:])
        np.sqrt(means[:, :, :5], out=means[:, :, :5])
        trust = np.broadcast_to(np.log(totals[back == 0])[:, None], (len(items), 1, items.shape[1]))
        features = means.reshape(len(items), -1, items.shape[1]), said[:, :, 4::3].max(1), trust
        return np.concatenate(features, axis=1).transpose(0, 2, 1)

    def _units(self, items: np.ndarray) -> np.ndarray:
        return self.learned["embeddings"].take(self.learned["rows"].take(items, mode="clip"), 0)


def _table(keys: np.ndarray, counts: np.ndarray, events: np.ndarray) -> dict[str, Any]:
    """Of the strongest pairs. `events` are each item's."""
    events = np.append(events, 0).astype(np.float32)
    if len(keys) > MOST_PAIRS:
        strengths = counts.sum(1) / np.sqrt(events[keys >> 32].clip(1))
        kept = np.sort(np.argpartition(-strengths, MOST_PAIRS)[:MOST_PAIRS])
        keys, counts = keys[kept], counts[kept]
    counts = np.pad(counts.clip(max=2**16 - 1).astype(np.uint16), ((0, 1), (0, 0)))
    return {"pairs": keys, "counts": counts, "events": events, **_embeddings(keys, counts[:-1], events)}


def _embeddings(keys: np.ndarray, counts: np.ndarray, events: np.ndarray) -> dict[str, np.ndarray]:
    """Unit vectors that are close where items keep like company, even if they never met, and each item's row."""
    common = np.argsort(-events, kind="stable")[: min(EMBEDDED, np.count_nonzero(events))]
    near = sparse.csr_array((counts @ CLOSENESS, (keys >> 32, keys & 0xFFFFFFFF)), (len(events),) * 2)[common][
        :, common
    ]
    near = near + near.T
    scaled = sparse.diags_array((near.sum(axis=1) + SHRINKAGE) ** -0.5)
    near, vectors = scaled @ near @ scaled, np.random.default_rng(0).standard_normal((len(common), DIM), np.float32)
    for _ in range(POWER_ITERATIONS):
        vectors = np.linalg.qr(near @ vectors).Q
    vectors, rows = near @ vectors, np.full(len(events), len(common), dtype=np.int32)
    rows[common] = np.arange(len(common))
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return {"embeddings": np.pad(units, ((0, 1), (0, 0))).astype(np.float32), "rows": rows}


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

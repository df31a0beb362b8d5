"""What is popular in a query's segments: the fallback for someone who has attributes or a context, but no events.

A column's smoothing and weight are chosen on held-out users. One that does not clearly help them plays no part.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from sparrec.data import EventLog, Queries
from sparrec.data.lifts import Counts, Lifts, counted_events, item_categories
from sparrec.data.segments import Segmentation, by_clock, by_columns
from sparrec.ranking import FixedRanking, Mask, Ranked, top_k

SMOOTHINGS = (1.0, 5.0, 25.0, 125.0, np.inf)
HELD_OUT, CASES, NEGATIVES = 1 / 3, 8000, 11
CLEARLY = 2.0  # standard errors
SCORES_AT_ONCE = 2**22


@dataclass(eq=False)
class _Column:
    by: Segmentation
    lifts: Lifts
    smoothing: float
    weight: float = 0.0
    _cache: dict[int, np.ndarray] = field(default_factory=dict)

    def terms(self, segments: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Queries × some segments' weights, and those segments' log-lifts of all items."""
        used = np.unique(segments)
        weights = (segments[..., None] == used) * self.lifts.shares(segments)[..., None]
        return self.weight * weights.sum(1), [self._of(segment) for segment in used.tolist()]

    def _of(self, segment: int) -> np.ndarray:
        if (lifts := self._cache.get(segment)) is None:
            if len(self._cache) * self.lifts.items > SCORES_AT_ONCE:
                self._cache.clear()
            evidence = self.lifts.evidence(np.array([segment]), np.arange(self.lifts.items))
            lifts = self._cache[segment] = evidence.log_lifts(self.smoothing)
        return lifts


class _Cases(NamedTuple):
    events: np.ndarray
    users: np.ndarray
    items: np.ndarray  # the event's own, and then negatives that are drawn by popularity


class SegmentPopularity:
    def __init__(self, log: EventLog, fitted_on: int) -> None:
        self._columns: list[_Column] = []
        events, categories = counted_events(log), item_categories(log.catalog, fitted_on)
        rng = np.random.default_rng(0)
        held = (rng.random(len(log.users)) < HELD_OUT)[log.owners[events]]
        if held.all() or not held.any():
            return
        asked = rng.permutation(events[held])[:CASES]
        negatives = rng.choice(events, (len(asked), NEGATIVES))
        cases = _Cases(asked, log.owners[asked], log.items[np.column_stack([asked, negatives])])

        scores = []
        for by in (*by_columns(log), *by_clock(log)):
            lifts = Lifts(Counts.of(log, events[~held], by), categories)
            of_categories, of_items, own = _best_smoothing(lifts, by.of_events(log, cases.events), cases)
            if _clearly_helps(own, cases):
                self._columns.append(
                    _Column(by, Lifts(Counts.of(log, events, by), categories, of_categories), of_items)
                )
                scores.append(own)
        for column, weight in zip(self._columns, _weights(np.stack(scores, axis=-1)) if scores else [], strict=True):
            column.weight = weight

    @property
    def weights(self) -> dict[str, float]:
        """Of the columns that play a part."""
        return {column.by.name: column.weight for column in self._columns}

    def top(self, queries: Queries, fallback: FixedRanking, shares: FixedRanking, mask: Mask, k: int) -> Ranked:
        """The model's `fallback`, moved by the lifts. `shares` are the items' shares of all events."""
        segments = [column.by.of_queries(queries) for column in self._columns]
        placed = np.zeros(len(queries), dtype=bool)
        for column, own in zip(self._columns, segments, strict=True):
            placed |= (column.lifts.rows[own] >= 0).any(1)
        ranked, rest, rows = Ranked.empty(len(queries), k), np.flatnonzero(~placed), np.flatnonzero(placed)
        if len(rest):
            ranked[rest] = fallback.top(mask[rest], len(rest), k)
        # A model's scores are on any scale, so each place in its order gets the share that this place has overall.
        base = np.empty(len(fallback.order), dtype=np.float32)
        base[fallback.order] = shares.scores[shares.order] + 1e-9 / np.arange(1, len(base) + 1)
        if len(rows) > 1:  # those that share a segment then share its lifts
            rows = rows[np.lexsort(sorted((own[rows, 0] for own in segments), key=np.max))]
        step = max(1, SCORES_AT_ONCE // len(base))
        for part in (rows[first : first + step] for first in range(0, len(rows), step)):
            terms = [column.terms(own[part]) for column, own in zip(self._columns, segments, strict=True)]
            weights, lifts = zip(*terms, strict=True)
            logits, table = np.tile(np.log(base), (len(part), 1)), np.stack(list(chain(*lifts)))
            logits[:, : table.shape[1]] += np.hstack(weights) @ table  # items may have been added since
            ranked[part] = top_k(torch.from_numpy(logits).softmax(1), mask[part], k)
        return ranked


def _gains(scores: np.ndarray) -> np.ndarray:
    """For each case, the log-likelihood of its item beyond that under popularity alone."""
    return special.log_softmax(scores.astype(np.float64), axis=1)[:, 0] + np.log(scores.shape[1])


def _best_smoothing(lifts: Lifts, segments: np.ndarray, cases: _Cases) -> tuple[float, float, np.ndarray]:
    """That of the categories, that of the items, and the cases' log-lifts with them."""
    pairs, shares = (segments[:, :, None], cases.items[:, None]), lifts.shares(segments)[..., None]

    def best(log_lifts: Callable[[float], np.ndarray]) -> tuple[float, np.ndarray]:
        options = ((smoothing, (log_lifts(smoothing) * shares).sum(1)) for smoothing in SMOOTHINGS)
        return max(options, key=lambda option: _gains(option[1]).sum())

    of_categories, _ = best(lambda smoothing: lifts.smoothed(smoothing).of_categories(*pairs))
    return of_categories, *best(lifts.smoothed(of_categories).evidence(*pairs).log_lifts)


def _clearly_helps(scores: np.ndarray, cases: _Cases) -> bool:
    by_user = np.bincount(cases.users, _gains(scores))
    return bool(by_user.sum() > 1e-6 + CLEARLY * np.linalg.norm(by_user))


def _weights(scores: np.ndarray) -> list[float]:
    """From cases × items × columns. They are fitted together, so that what two columns both say counts once."""
    from scipy import optimize  # slow to import, and few models need it

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        expected = np.einsum("ci,cij->cj", special.softmax(total := scores @ weights, axis=1), scores)
        return -_gains(total).mean(), (expected - scores[:, 0]).mean(0)

    count = scores.shape[-1]
    return optimize.minimize(loss, np.full(count, 0.5), jac=True, bounds=[(0, 1)] * count).x.tolist()

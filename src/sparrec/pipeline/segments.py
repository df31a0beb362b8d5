"""The factors of users' columns, of context columns and of the clock: what is popular in a query's segment."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.lifts import Counts, Lifts, counted_events, item_categories
from sparrec.data.ragged import offsets_of
from sparrec.data.segments import ByContext, ByUser, Segmentation, by_clock
from sparrec.data.splits import Cases
from sparrec.pipeline.factors import Factor, Histories
from sparrec.ranking import EMPTY

FEATURES = 4  # of one segmentation
PROPOSALS = 12  # for each segment
HIT_LIFT, HIT_SURPRISE = 1.5, 5.0  # from which an item is a hit in a segment


class SegmentFactor(Factor):
    """A query without a value gets zeros, as does an item that is no more popular in its segment than elsewhere."""

    suffix: ClassVar[str]  # follows the column's name where another factor has that

    @abstractmethod
    def segmentations_of(self, log: EventLog) -> list[Segmentation]: ...

    @cached_property
    def segmentations(self) -> list[Segmentation]:
        return self.segmentations_of(self.data.log)

    def learn(self) -> dict[str, Any]:
        log = self.data.log
        events = counted_events(log)
        return {by.name: Counts.of(log, events, by)._asdict() for by in self.segmentations}

    @cached_property
    def lifts(self) -> list[Lifts]:
        categories = item_categories(self.data.log.catalog, self.data.fitted_on)
        return [Lifts(Counts(**self.learned[by.name]), categories) for by in self.segmentations]

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        features = np.zeros((*items.shape, len(self.lifts), FEATURES), dtype=np.float32)
        for at, (by, lifts) in enumerate(zip(self.segmentations, self.lifts, strict=True)):
            segments = by.of_queries(histories.queries)
            if (shares := lifts.shares(segments)).any():
                found = lifts.evidence(segments[:, :, None], items[:, None])
                beside_average = found.counts * self.data.fitted_on / lifts.sizes[lifts.rows[segments], None].clip(1)
                own = found.log_lifts(), found.of_categories, np.arcsinh(found.surprise), np.log1p(beside_average)
                features[:, :, at] = np.einsum("qs,fqsc->qcf", shares, np.array(own))
        return features.reshape(*items.shape, -1)

    def proposals(self, queries: Queries) -> np.ndarray | None:
        """The hits of each query's segments, which may be rare overall."""
        tables = zip(self.segmentations, self.lifts, self._hits, strict=True)
        found = [hits[lifts.rows[by.of_queries(queries)]].reshape(len(queries), -1) for by, lifts, hits in tables]
        return np.hstack(found)

    @cached_property
    def _hits(self) -> list[np.ndarray]:
        """For each segmentation, its rows × the hits with the most events beyond those expected."""
        tables = []
        for lifts in self.lifts:
            cells, excess = hits_of(lifts)
            order = np.lexsort((-excess, cells >> 32))
            rows, items = cells[order] >> 32, cells[order] & 0xFFFFFFFF
            places = np.arange(len(rows)) - rows.searchsorted(rows)
            table = np.full((len(lifts.sizes), min(PROPOSALS, places.max(initial=-1) + 1)), EMPTY)
            table[rows[places < PROPOSALS], places[places < PROPOSALS]] = items[places < PROPOSALS]
            tables.append(table)
        return tables

    def _column_among(self, names: list[str]) -> str:
        return self.name if self.name in names else self.name.removesuffix(self.suffix)


class UserSegments(SegmentFactor):
    kind, suffix = "user column", " of the user"

    def segmentations_of(self, log: EventLog) -> list[Segmentation]:
        columns = log.user_table.attributes if log.user_table else {}
        return [ByUser(name := self._column_among(list(columns)), columns[name])]


class ContextSegments(SegmentFactor):
    kind, suffix = "context column", " of the request"

    def segmentations_of(self, log: EventLog) -> list[Segmentation]:
        names = [column.name for column in log.context_columns]
        return [ByContext(log, names.index(self._column_among(names)))]


class ClockSegments(SegmentFactor):
    kind, suffix = "clock", " of day and week"

    def segmentations_of(self, log: EventLog) -> list[Segmentation]:
        return by_clock(log)


def hits_of(lifts: Lifts) -> tuple[np.ndarray, np.ndarray]:
    """The cells of the items that are hits in a segment, and their counts beyond those expected."""
    found = lifts.counted()
    hits = (found.counts >= HIT_LIFT * found.expected) & (found.surprise >= HIT_SURPRISE)
    return lifts.counts.cells[:-1][hits], (found.counts - found.expected)[hits]


def follows_the_clock(log: EventLog, share: float = 0.05) -> bool:
    """Whether at least this share of the events is owed to an hour's or a weekday's hits. News only seems to."""
    if log.times is None or log.short_life:
        return False
    events, no_categories = counted_events(log), np.full((len(log.catalog), 1), -1)
    counts = (Counts.of(log, events, by) for by in by_clock(log))
    return any(hits_of(Lifts(own, no_categories))[1].sum() > share * own.amounts.sum() for own in counts)


def within_request(cases: Cases) -> Cases:
    """For cases about all later events: with just those in the context, and in the hour of day, that a case names."""
    queries, rows, log = cases.queries, cases.rows, cases.queries.log
    kept = np.ones(len(rows), dtype=bool)
    if queries.context is not None and log.context is not None:
        kept &= ((queries.context[rows] < 0) | (queries.context[rows] == log.context[cases.answers])).all(1)
    for by in by_clock(log)[:1]:
        asked = by.of_queries(queries)[rows]
        kept &= ((asked < 0) | (asked == by.of_events(log, cases.answers))).all(1)
    left, counts = np.unique(rows[kept], return_counts=True)
    return replace(cases, queries=queries[left], offsets=offsets_of(counts), answers=cases.answers[kept])

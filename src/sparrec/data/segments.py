"""Segments: the events or queries that share a value of a user column, of a context column, or of the clock."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from sparrec.data.catalog import Attribute, Catalog, Labels, Numbers, take
from sparrec.data.clock import DAY, HOUR
from sparrec.data.context import MISSING
from sparrec.data.log import EventLog
from sparrec.data.queries import NO_TIME, Queries
from sparrec.data.ragged import spans

BINS = 8
MOST_VALUES = 8  # that are read of one list
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


class Bins:
    """Ranges with equally many of the numbers. A few different numbers have one each."""

    def __init__(self, numbers: np.ndarray) -> None:
        numbers = numbers[np.isfinite(numbers)]
        self.starts = np.unique(numbers)
        self.names = [f"{start:g}" for start in self.starts[: 2 * BINS]]
        if len(self.starts) > 2 * BINS:
            self.starts = np.unique(np.quantile(numbers, np.arange(BINS) / BINS, method="lower"))
            self.names = [f"{low:g} to {high:g}" for low, high in pairwise([*self.starts, numbers.max()])]

    def of(self, numbers: np.ndarray) -> np.ndarray:
        bins = (self.starts.searchsorted(numbers, "right") - 1).clip(0, len(self.starts) - 1)
        return np.where(np.isnan(numbers), MISSING, bins)


class Categories:
    """A column of labels or of numbers, as categories."""

    def __init__(self, column: Labels | Numbers) -> None:
        self._bins: Bins | None = None
        if isinstance(column, Numbers):
            self._bins = Bins(column.values)
            self.names = self._bins.names
        else:
            self.names = column.names
        self._codes = {name.lower(): code for code, name in enumerate(self.names)}

    def of(self, column: Attribute | None, count: int) -> np.ndarray:
        """`count` rows × a few categories, filled up with MISSING. The column may be that of another table."""
        if isinstance(column, Numbers):
            found = self._bins.of(column.values) if self._bins else self._find([f"{one:g}" for one in column.values])
            return found[:, None]
        if not isinstance(column, Labels) or self._bins:
            return np.full((count, 1), MISSING)
        starts = column.offsets[:-1]
        ends = np.minimum(column.offsets[1:], starts + MOST_VALUES)
        rows, at = spans(starts, ends)
        codes, padded = column.codes[at], np.full((count, (ends - starts).max(initial=1)), MISSING)
        padded[rows, at - starts[rows]] = codes if column.names is self.names else self._find(column.names)[codes]
        return padded

    def _find(self, names: list[str]) -> np.ndarray:
        return np.array([self._codes.get(name.lower(), MISSING) for name in names], dtype=np.int64)


class Segmentation(ABC):
    """One column's segments. Its methods give rows × a few segments, filled up with MISSING."""

    name: str
    phrases: list[str]  # for each segment, as in "with store_id 367"

    @abstractmethod
    def of_events(self, log: EventLog, events: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def of_queries(self, queries: Queries) -> np.ndarray: ...


class ByUser(Segmentation):
    def __init__(self, name: str, column: Attribute) -> None:
        assert isinstance(column, Labels | Numbers)  # the reader keeps no others
        self.name, self._categories = name, Categories(column)
        self.phrases = [f"by users with {name} {value}" for value in self._categories.names]

    def of_events(self, log: EventLog, events: np.ndarray) -> np.ndarray:
        profiles = np.full(len(log.users), MISSING) if log.profiles is None else log.profiles
        users, places = np.unique(log.owners[events], return_inverse=True)
        return self._of_rows(log.user_table, profiles[users])[places]

    def of_queries(self, queries: Queries) -> np.ndarray:
        return _none(queries) if queries.profiles is None else self._of_rows(queries.log.user_table, queries.profiles)

    def _of_rows(self, table: Catalog | None, rows: np.ndarray) -> np.ndarray:
        column = table.attributes.get(self.name) if table else None
        return self._categories.of(column and take(column, rows), len(rows))


class ByContext(Segmentation):
    def __init__(self, log: EventLog, place: int) -> None:
        column = log.context_columns[place]
        self.name, self._place, values = column.name, place, column.values
        segments = np.arange(len(values))
        if column.numbers is not None:
            codes = np.arange(len(values)) if log.context is None else log.context[:, place]
            bins = Bins(column.numbers[codes[codes >= 0]])
            segments, values = bins.of(column.numbers), bins.names
        self._segments = np.append(segments, MISSING)
        self.phrases = [f"with {column.name} {value}" for value in values]

    def of_events(self, log: EventLog, events: np.ndarray) -> np.ndarray:
        return _none(events) if log.context is None else self._segments[log.context[events, self._place, None]]

    def of_queries(self, queries: Queries) -> np.ndarray:
        return _none(queries) if queries.context is None else self._segments[queries.context[:, self._place, None]]


class ByClock(Segmentation):
    """In UTC, as the log's times are."""

    def __init__(self, name: str, unit: int, phrases: list[str]) -> None:
        self.name, self._unit, self.phrases = name, unit, phrases

    def of_events(self, log: EventLog, events: np.ndarray) -> np.ndarray:
        return _none(events) if log.times is None else self._of_times(log.times[events])

    def of_queries(self, queries: Queries) -> np.ndarray:
        return _none(queries) if queries.times is None else self._of_times(queries.times)

    def _of_times(self, times: np.ndarray) -> np.ndarray:
        since_a_monday = times + 3 * DAY
        return np.where(times == NO_TIME, MISSING, since_a_monday // self._unit % len(self.phrases))[:, None]


def by_columns(log: EventLog) -> list[Segmentation]:
    """One for each user column and each context column."""
    attributes = log.user_table.attributes if log.user_table else {}
    by_user = (ByUser(name, column) for name, column in attributes.items())
    return [*by_user, *(ByContext(log, place) for place in range(len(log.context_columns)))]


def by_clock(log: EventLog) -> list[Segmentation]:
    if log.times is None:
        return []
    hours = [f"between {hour}:00 and {hour + 1}:00" for hour in range(24)]
    return [ByClock("hour", HOUR, hours), ByClock("weekday", DAY, [f"on {day}s" for day in WEEKDAYS])]


def _none(rows: Queries | np.ndarray) -> np.ndarray:
    return np.full((len(rows), 1), MISSING)

"""Buy it again: a user's own items, how often each is bought, and when it is due."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.queries import NO_TIME
from sparrec.data.ragged import run_starts
from sparrec.inference.diversity import Lists
from sparrec.ranking import EMPTY, Mask, Pairs, Ranked
from sparrec.scorer import TrainingData

ONLY = "only"  # the value of `seen` that asks for this list
NEARLY_DUE = 0.5  # of its interval must have passed, or an item comes after all the others

_USUAL: WeakKeyDictionary[TrainingData, tuple[np.ndarray, float]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Purchases:
    """The different items that each query has bought. The arrays have an entry for each pair."""

    pairs: Pairs
    lasts: np.ndarray | None  # times, where the log has them
    intervals: np.ndarray  # NaN where nobody has bought the item twice
    due: np.ndarray

    @classmethod
    def of(cls, data: TrainingData, queries: Queries) -> Self:
        log, (rows, events) = queries.log, queries.before_carts().events()
        bought = bought_in(data.log, log, events) & data.knows(log.items[events])
        pairs, lasts, intervals = _rhythms(log, rows[bought], events[bought])
        if log.times is None or data.log.times is None:
            return cls(pairs, None, intervals, np.ones(len(intervals), dtype=bool))
        of_items, of_shop = _usual_intervals(data)
        intervals, lasts = np.where(np.isnan(intervals), of_items[pairs.items], intervals), log.times[lasts]
        now = np.full(len(queries), data.log.now)
        now = now if queries.times is None else np.where(queries.times == NO_TIME, now, queries.times)
        now = np.maximum(now[pairs.rows], log.times[queries.ends[pairs.rows] - 1])
        return cls(pairs, lasts, intervals, now - lasts >= NEARLY_DUE * np.nan_to_num(intervals, nan=of_shop))

    def lists(self, among: Callable[[Mask], Lists], mask: Mask) -> tuple[Lists, Mask]:
        """Those that are due in the order that `among` gives them, then likewise the others; and the mask of both."""
        passes = mask.permits(self.pairs)
        parts = (Pairs(self.pairs.rows[own], self.pairs.items[own]) for own in (passes & self.due, passes & ~self.due))
        tiers = [(among(replace(mask, candidates=part)), part) for part in parts]

        def lists(rows: np.ndarray, k: int) -> Ranked:
            ranked = Ranked.empty(len(rows), k)
            for tier, candidates in tiers:
                filled = (ranked.items != EMPTY).sum(1)
                if len(short := np.flatnonzero((filled < k) & np.isin(rows, candidates.rows))):
                    more = tier(rows[short], k)
                    own, places = np.nonzero(np.arange(k) < k - filled[short, None])
                    cells = short[own], filled[short[own]] + places
                    ranked.items[cells], ranked.scores[cells] = more.items[own, places], more.scores[own, places]
            return ranked

        return lists, replace(mask, candidates=Pairs(self.pairs.rows[passes], self.pairs.items[passes]))

    def columns(self, listed: Pairs) -> list[pl.Series]:
        """`last_bought`, `interval_days` and `due` for these entries of lists. They are null for any other item."""
        keys = {"key": self.pairs.rows << 32 | self.pairs.items}
        table = pl.DataFrame(keys | {"interval": self.intervals}, nan_to_null=True)
        table = table.with_columns(last=None if self.lasts is None else pl.Series(self.lasts))
        entries = pl.DataFrame({"key": listed.rows.astype(np.int64) << 32 | listed.items})
        last, interval = pl.col("last").cast(pl.Int64), pl.col("interval")
        found = entries.join(table, "key", "left", maintain_order="left").select(
            last_bought=last.cast(pl.Datetime("us")),
            interval_days=(interval / DAY).round(2),
            due=(last + interval.cast(pl.Int64)).cast(pl.Datetime("us")),
        )
        return found.get_columns()


def bought_in(known: EventLog, log: EventLog, events: np.ndarray) -> np.ndarray:
    """Where the model's log has no purchases, any event with a value counts."""
    sells = any(kind.stage == "purchase" for kind in known.event_types)
    counts = [kind.stage == "purchase" if sells else kind.value > 0 for kind in log.event_types]
    return np.array(counts, dtype=bool)[log.kinds[events]]


def _rhythms(log: EventLog, rows: np.ndarray, events: np.ndarray) -> tuple[Pairs, np.ndarray, np.ndarray]:
    """Each row's different items, their last events, and the median time between the visits that had them."""
    keys = rows.astype(np.int64) << 32 | log.items[events]
    order = np.argsort(keys, kind="stable")
    keys, events = keys[order], events[order]
    firsts = run_starts(keys)
    pairs, lasts = Pairs(keys[firsts] >> 32, keys[firsts] & 0xFFFFFFFF), events[np.roll(firsts, -1)]
    if log.times is None:
        return pairs, lasts, np.full(len(lasts), np.nan)
    again = np.flatnonzero(~firsts & run_starts(log.visits[events]))
    gaps = log.times[events[again]] - log.times[events[again - 1]]
    return pairs, lasts, _medians((firsts.cumsum() - 1)[again], gaps, len(lasts))


def _usual_intervals(data: TrainingData) -> tuple[np.ndarray, float]:
    """For someone who has bought an item once: the median of its other buyers' intervals, and that of all items'."""
    if data not in _USUAL:
        log = data.log
        events = np.flatnonzero(bought_in(log, log, np.arange(len(log))))
        pairs, _, intervals = _rhythms(log, log.owners[events], events)
        items, intervals = pairs.items[~np.isnan(intervals)], intervals[~np.isnan(intervals)]
        _USUAL[data] = _medians(items, intervals, len(data.known)), float(np.median(intervals if len(items) else DAY))
    return _USUAL[data]


def _medians(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    values, sizes = np.append(values[np.lexsort((values, groups))], 0), np.bincount(groups, minlength=count)
    starts = sizes.cumsum() - sizes
    return np.where(sizes > 0, (values[starts + (sizes - 1) // 2] + values[starts + sizes // 2]) / 2, np.nan)

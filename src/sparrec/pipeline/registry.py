"""Every kind of factor, and which of them a log has."""

from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np

from sparrec.data import Attribute, Catalog, EventLog, Labels, Numbers, Texts, Vectors
from sparrec.data.placements import mostly_orders
from sparrec.nn.item_features import item_features
from sparrec.pipeline.baskets import Baskets, BoughtLabels, Sales
from sparrec.pipeline.columns import CloseVectors, NearNumbers, SharedLabels, words_of
from sparrec.pipeline.cooccurrence import Cooccurrence
from sparrec.pipeline.factors import Factor
from sparrec.pipeline.popularity import Popularity, Trend
from sparrec.pipeline.repeats import Reorders, Repeats
from sparrec.pipeline.segments import ClockSegments, ContextSegments, SegmentFactor, UserSegments, follows_the_clock
from sparrec.scorer import TrainingData
from sparrec.scorer.abilities import ITEM_ID

FIRST_STAGE, POPULARITY, REPEATS, TREND = "first stage", "popularity", "repeats", "trend"
TIME = "time"
FOR_SHOW = ("title", "image")
MOST_COLUMNS = 16  # of the items, unless they are named. Each costs time in every list.

_OF_COLUMNS: dict[type, type[Factor]] = {
    Labels: SharedLabels,
    Texts: SharedLabels,
    Numbers: NearNumbers,
    Vectors: CloseVectors,
}
_OF_ORDERS: dict[type[Factor], type[Factor]] = {
    Cooccurrence: Baskets,
    Repeats: Reorders,
    Popularity: Sales,
    SharedLabels: BoughtLabels,
}
_OTHERS: tuple[type[Factor], ...] = Trend, UserSegments, ContextSegments, ClockSegments
KINDS: dict[str, type[Factor]] = {
    factor.kind: factor for factor in (*_OF_COLUMNS.values(), *_OF_ORDERS, *_OF_ORDERS.values(), *_OTHERS)
}

Layout = dict[str, str]  # each factor's name, and its kind


def item_layout(data: TrainingData, named: Collection[str] | None = None, as_sets: bool = False) -> Layout:
    """The factors of items and histories: those that are `named`, or all that are of use.

    Without times, an item's count includes later events than the one asked about. In a log that was cut to items of
    five events, that gives answers away. So it is used only by name, or where a score for repeats would hide it.
    Orders are read `as_sets` in any log that is mostly made of them.
    """
    catalog, layout, clock = data.log.catalog, {}, False
    if named is None:
        named = [ITEM_ID, *[counted(TREND, catalog)] * (data.log.times is None)]
        named += [counted(POPULARITY, catalog)] * (data.log.times is not None or data.repeats_matter)
        usable = (name for name, column in catalog.attributes.items() if _usable(name, column, len(catalog)))
        named += islice(usable, MOST_COLUMNS)
        clock = not segment_layout(data.log) and follows_the_clock(data.log)
    popularity, repeats, trend = (counted(name, catalog) for name in (POPULARITY, REPEATS, TREND))
    if ITEM_ID in named:
        layout[ITEM_ID] = Cooccurrence.kind
    if repeats in named or (ITEM_ID in named and data.repeats_matter):
        layout[repeats] = Repeats.kind
    if popularity in named:
        layout[popularity] = Popularity.kind
    if trend in named or (popularity in named and data.log.times is None):
        layout[trend] = Trend.kind
    layout |= {name: _OF_COLUMNS[type(column)].kind for name, column in catalog.attributes.items() if name in named}
    if clock:
        layout[TIME + ClockSegments.suffix * (TIME in layout)] = ClockSegments.kind
    if as_sets or mostly_orders(data.log):
        return {name: _OF_ORDERS.get(KINDS[kind], KINDS[kind]).kind for name, kind in layout.items()}
    return layout


def segment_layout(log: EventLog) -> Layout:
    """The factors of the users' columns and of the context, and with those the factor of the request's time."""
    factors: list[tuple[str, type[SegmentFactor]]] = [(own.name, ContextSegments) for own in log.context_columns]
    factors += [(name, UserSegments) for name in (log.user_table.attributes if log.user_table else ())]
    factors += [(TIME, ClockSegments)] if factors and log.times is not None else []
    layout, taken = {}, {FIRST_STAGE, ITEM_ID, POPULARITY, REPEATS, TREND, *log.catalog.attributes}
    for name, factor in factors:
        layout[name + factor.suffix * (name in taken)] = factor.kind
        taken.add(name)
    return layout


def fits(layout: Layout, log: EventLog) -> bool:
    """Whether the log has every column that these factors read."""
    columns = {name: _OF_COLUMNS[type(column)].kind for name, column in log.catalog.attributes.items()}
    readers: tuple[type, ...] = (*_OF_COLUMNS.values(), UserSegments, ContextSegments)
    there = columns | segment_layout(log)
    read = {name: KINDS[kind] for name, kind in layout.items() if issubclass(KINDS[kind], readers)}
    return all(name in there and issubclass(factor, KINDS[there[name]]) for name, factor in read.items())


def built(layout: Layout, data: TrainingData, learned: list[dict[str, Any]] | None = None) -> list[Factor]:
    states = [None] * len(layout) if learned is None else learned
    return [KINDS[kind](name, data, state) for (name, kind), state in zip(layout.items(), states, strict=True)]


def counted(name: str, catalog: Catalog) -> str:
    """The name of a factor that is no column, which a column may have too."""
    return f"counted {name}" if name in catalog.attributes else name


def flaw(column: Attribute, count: int, named: bool = False) -> str | None:
    """Why a column cannot tell some items from the others."""
    own, same = "each item has a value of its own", "every item has the same value, or none"
    if isinstance(column, Texts):
        return own if len(set(column.values) - {None}) > 1 else same
    if isinstance(column, Labels):
        uses = np.bincount(column.codes)
        if (uses[uses > 0] == np.count_nonzero(np.diff(column.offsets))).all():
            return same
        return own if uses.max() == 1 else None
    if isinstance(column, Numbers):
        numbers = column.values[np.isfinite(column.values)]
        different = len(np.unique(numbers))
        if different > 1 and different == len(numbers) and (numbers % 1 == 0).all() and not named:
            return f"{own}, like a serial number. If it is an amount, name it in the setting factors"
        return same if different < 2 else None
    return None if item_features([column], count).vectors.any() else same


def _usable(name: str, column: Attribute, count: int) -> bool:
    if name == "title" and isinstance(column, Texts):
        return not flaw(words_of(column), count)
    return name not in (*FOR_SHOW, FIRST_STAGE) and not flaw(column, count)

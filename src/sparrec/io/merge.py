"""One log from a model's own events and later ones."""

import re
from dataclasses import replace
from typing import get_args

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, EventLog, Ids, Labels, Stage, Texts, Vectors
from sparrec.data.append import append, with_users
from sparrec.data.catalog import same, take
from sparrec.data.clock import SECOND
from sparrec.data.context import joined_columns
from sparrec.data.log import REPEATS_MATTER_FROM
from sparrec.data.ragged import spans
from sparrec.data.reading import fingerprint
from sparrec.errors import InputError, notify
from sparrec.io.date_formats import order_of
from sparrec.io.event_names import event_type, word_of
from sparrec.io.new_items import fitting_dtype, stacked
from sparrec.io.sessionize import number_lists
from sparrec.spelling import option


def merged(past: EventLog, later: EventLog) -> tuple[EventLog, np.ndarray]:
    """Each event once, and which of them `past` lacks. Its items and event types keep their rows."""
    if past.times is not None and later.times is None:
        raise InputError(
            f"The model's events have times, but {later.report.source} has none, so they cannot be put in one order. "
            f"Name a column of times with {option('columns', {'timestamp': 'HEADER'})}."
        )
    past = without_erased(past, later.erased)
    past = past.with_context_columns(joined_columns(past.context_columns, later.context_columns))
    past = replace(past, user_table=merged_users(past.user_table, later.user_table))
    users = together(past.users, later.users)
    past = replace(with_users(past, users), catalog=_catalog(past.catalog, later.catalog))
    later, rows = later.numbered_like(past), users.find(later.users.keys)

    fresh = ~already_in(past, later, rows)
    if past.times is not None and later.times is not None:  # the later copy stays, as its list may have come with it
        past = past.select(~_found(_events(past, past.owners, True), _events(later, rows[later.owners], True)))
    else:
        fresh &= not _ends_with(past, later, rows)
        if later.times is not None:
            notify("The model's events have no times. They are taken to come just before the first of the new ones.")
            past = replace(past, times=np.full(len(past), later.times.min() - SECOND))
        later, fresh = later.select(fresh), fresh[fresh]
    log, order = append(past, later, rows)
    if log.lists is not None:  # each of the two numbers its lists from 0
        apart = np.where(log.lists < 0, -1, 2 * log.lists.astype(np.int64) + (order >= len(past)))
        log = replace(log, lists=number_lists(log.owners, apart))
    return _as_read_later(log, past, later), np.append(np.zeros(len(past), dtype=bool), fresh)[order]


def without_erased(log: EventLog, erased: frozenset[str]) -> EventLog:
    if not erased:
        return log
    log = log.of_users(np.array([fingerprint(key) not in erased for key in log.users.keys], dtype=bool))
    return replace(log, user_table=log.user_table and log.user_table.without(lambda key: fingerprint(key) in erased))


def merged_users(old: Catalog | None, new: Catalog | None) -> Catalog | None:
    """One table of users from two, either of which may be missing."""
    return _catalog(old, new, "users") if old and new and old is not new else new or old


def already_in(past: EventLog, later: EventLog, rows: np.ndarray) -> np.ndarray:
    """Marks the events of `later` that `past` has too. `rows` gives each later user's number in `past`."""
    timed = past.times is not None and later.times is not None
    if timed or past.repeat_share < REPEATS_MATTER_FROM:
        return _found(_events(later, rows[later.owners], timed), _events(past, past.owners, timed))
    # Without times a repeat looks like a copy. Events count as copies if a user's two histories begin alike.
    shared = np.minimum(past.lengths[rows], later.lengths)
    owners, here = spans(later.offsets[:-1], later.offsets[:-1] + shared)
    there = here + (past.offsets[rows] - later.offsets[:-1])[owners]
    differs = (past.items[there] != later.items[here]) | (past.kinds[there] != later.kinds[here])
    return np.isin(np.arange(len(later)), here[~np.isin(owners, owners[differs])])


def _events(log: EventLog, owners: np.ndarray, timed: bool) -> pl.DataFrame:
    """By stage, as another reading of the same event may give it another name or value."""
    stages = np.array([get_args(Stage).index(kind.stage) for kind in log.event_types], dtype=np.int8)[log.kinds]
    columns = {"user": owners, "item": log.items, "stage": stages} | ({"time": log.times} if timed else {})
    return pl.DataFrame(columns).cast(pl.Int64).with_columns(nth=pl.int_range(pl.len()).over(list(columns)))


def _found(asked: pl.DataFrame, known: pl.DataFrame) -> np.ndarray:
    found = asked.with_row_index().join(known, on=known.columns, how="semi")
    return np.isin(np.arange(len(asked)), found["index"].to_numpy())


def _ends_with(past: EventLog, later: EventLog, rows: np.ndarray) -> bool:
    """Whether these very events were the last to be merged."""
    if (past.lengths[rows] < later.lengths).any():
        return False
    there = spans(past.offsets[rows + 1] - later.lengths, past.offsets[rows + 1])[1]
    return bool((past.items[there] == later.items).all() and (past.kinds[there] == later.kinds).all())


def _as_read_later(log: EventLog, past: EventLog, later: EventLog) -> EventLog:
    """The later reading's options hold, and the values that it gives to event types hold for the past too."""
    context = [column.name for column in log.context_columns]
    options = replace(later.options, values=past.options.values | later.options.values, context=context)
    revalued = set(map(word_of, later.options.values))
    types = [
        (word_of(kind.name) in revalued and event_type(kind.name, options.values)) or kind for kind in later.event_types
    ]
    report = replace(
        later.report,
        top_rating=past.report.top_rating or later.report.top_rating,
        time_format=_time_format(past, later),
        cursor=later.report.cursor or past.report.cursor,
        erasures=past.report.erasures | later.report.erasures,
    )
    return replace(log, event_types=types, options=options, report=report)


def _time_format(past: EventLog, later: EventLog) -> str | None:
    """It settles whether the day or the month is first in later dates that could be either.

    A file of ISO dates says nothing about that. After one that has the other order, nobody knows.
    """
    old, new = past.report.time_format, later.report.time_format
    if later.options.time_format or not (old and new and _is_ambiguous(old)):
        return new or old
    if not _is_ambiguous(new):
        return old
    return new if order_of(old) == order_of(new) else None


def _is_ambiguous(time_format: str) -> bool:
    return re.match(r"%-?[dm]\W*%-?[dm]", time_format) is not None


def together(old: Ids, new: Ids) -> Ids:
    keys = list(dict.fromkeys(old.keys + new.keys))
    return Ids(keys, fitting_dtype(old, pl.Series(keys, dtype=pl.String)))


def _catalog(old: Catalog, new: Catalog, what: str = "items") -> Catalog:
    """Where both describe an item, the new word holds."""
    ids = together(old.ids, new.ids)
    in_old, in_new = old.ids.find(ids.keys), new.ids.find(ids.keys)

    def column(name: str, before: Attribute | None, after: Attribute | None, whole: bool = False) -> Attribute:
        """With `whole`, an empty cell of `after` is a word too."""
        if before and after and _alike(before, after):
            told = np.append(_filled(after) | whole, False)[in_new]
            return take(stacked(before, after), np.where(told, len(old) + in_new, in_old))
        offers = [take(column, rows) for column, rows in ((after, in_new), (before, in_old)) if column]
        if len(offers) > 1:
            notify(f"The {what}' column {name!r} is of another kind than the model's. The fuller of the two is kept.")
        return max(offers, key=lambda column: _filled(column).sum())

    attributes = {
        name: column(name, old.attributes.get(name), new.attributes.get(name))
        for name in old.attributes | new.attributes
    }
    live = {
        name: column(name, old.current.get(name), new.current.get(name), name in new.live)
        for name in old.live | new.live
    }
    live = {name: own for name, own in live.items() if name not in attributes or not same(own, attributes[name])}
    listed = np.append(old.listed, False)[in_old] | np.append(new.listed, False)[in_new]
    return Catalog(ids, listed, attributes, live)


def _alike(old: Attribute, new: Attribute) -> bool:
    if isinstance(old, Vectors) and isinstance(new, Vectors):
        return (old.origin, old.values.shape[1]) == (new.origin, new.values.shape[1])
    return type(old) is type(new)


def _filled(column: Attribute) -> np.ndarray:
    if isinstance(column, Labels):
        return np.diff(column.offsets) > 0
    if isinstance(column, Texts):
        return np.array([text is not None for text in column.values], dtype=bool)
    return np.isfinite(column.values).reshape(len(column.values), -1).all(axis=1)

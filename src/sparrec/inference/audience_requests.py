"""A request for audiences, from the user's items to a frame."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sparrec.errors import InputError, notify
from sparrec.features.pictures import Place
from sparrec.inference.audience import matched, no_audience, top_users, top_users_of_set
from sparrec.inference.filters import check_count, meeting
from sparrec.inference.frames import distinct_keys, lists_frame
from sparrec.inference.new_items import with_catalog_items, with_data
from sparrec.io.ids import as_series
from sparrec.scorer import FindsAudience, Scorer, TrainingData
from sparrec.spelling import option


def audience_frame(
    scorer: Scorer[Any],
    items: Any,
    k: int,
    where: Mapping[str, object] | None,
    cap: int | None,
    reasons: bool,
    images: Place | None,
    seen: str,
    progress: bool,
) -> pl.DataFrame:
    """The arguments are those of `Recommender.audience`."""
    data = scorer.data
    check_count("k", k)
    check_count("cap", 1 if cap is None else cap)
    if (items is None) == (not where):
        raise InputError(
            f"Name either items, for an audience of each, or {option('where')}, for one audience of all that match."
        )
    described = items is not None and _is_table(items, data)
    if images is not None and not described:
        raise InputError("Pictures belong to a table of new items. Give that table, or leave the pictures out.")
    if where:
        return _of_set(data, where, int(k), reasons, seen, progress)

    data.cache = {} if data.cache is None else data.cache  # before it is copied
    own = scorer.part_with(FindsAudience) is not None
    if described:
        wider, asked = with_catalog_items(data, items, images, progress)
        if not own and (asked >= len(data.known)).any():
            raise no_audience(scorer.name)
        scorer, data = with_data(scorer, wider), wider
    else:
        asked = _rows(data, items)
    # Where nobody buys twice, and for an item that has not sold, a method's own audience is what it was made for.
    by_sales = (data.counts[asked] > 0) & (data.repeats_matter and scorer.audiences_by_sales) | (not own)
    ranked, fallback = top_users(scorer, asked, int(k), cap=cap, seen=seen, by_sales=by_sales, progress=progress)
    frame = lists_frame(as_series("item_id", data.log.catalog.ids, asked), ranked, fallback, data.log.users, "user_id")
    return frame.hstack([matched(data, asked[ranked.pairs.rows], ranked.pairs.items)]) if reasons else frame


def _of_set(
    data: TrainingData, where: Mapping[str, object], k: int, reasons: bool, seen: str, progress: bool
) -> pl.DataFrame:
    catalog, notices = data.log.catalog, list[str]()
    items = np.flatnonzero(data.known & meeting(catalog, where, notices))
    if not len(items):
        raise InputError(" ".join(["No item matches the conditions, so there is no audience.", *notices]))
    for notice in notices:
        notify(notice)
    ranked = top_users_of_set(data, items, k, seen, progress)
    no_item, people = as_series("item_id", catalog.ids, items[:0]).clear(1), ranked.pairs.items
    frame = lists_frame(no_item, ranked, np.zeros(1, dtype=bool), data.log.users, "user_id")
    return frame.hstack([matched(data, np.full(len(people), items[0]), people, items)]) if reasons else frame


def _is_table(items: Any, data: TrainingData) -> bool:
    """Rather than ids. Text is a path, unless it names an item and no file."""
    if isinstance(items, str):
        return data.log.catalog.ids.find([items])[0] < 0 or Path(items).exists()
    if isinstance(items, Sequence):
        return any(isinstance(item, Mapping) for item in items)
    kind = type(items)
    one_column = hasattr(kind, "dtype") or hasattr(kind, "chunks")  # a series is an Arrow stream too
    streams = hasattr(kind, "__arrow_c_stream__") and not one_column
    return streams or hasattr(kind, "columns") or isinstance(items, os.PathLike | Mapping)


def _rows(data: TrainingData, items: Any) -> np.ndarray:
    keys = distinct_keys(items, "items")
    if not keys:
        raise InputError("There are no items to find an audience for. Name at least one.")
    rows = data.log.catalog.ids.find(keys)
    if len(unknown := np.flatnonzero((rows < 0) | ~data.knows(rows))):
        raise InputError(
            f"The model has no item {keys[unknown[0]]!r}{f', nor {len(unknown) - 1:,} more' * (len(unknown) > 1)}. "
            "Check the id or, for new items, give a table with their columns."
        )
    return rows

"""A request for audiences, from the user's items to a frame."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from sparrec.features.pictures import Place
from sparrec.inference.audience import matched, no_audience, top_users
from sparrec.inference.filters import check_count
from sparrec.inference.frames import lists_frame
from sparrec.inference.new_items import with_catalog_items, with_data
from sparrec.io.ids import as_series
from sparrec.scorer import FindsAudience, Scorer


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
    if scorer.part_with(FindsAudience) is None:
        raise no_audience(scorer.name)
    check_count("k", k)
    check_count("cap", 1 if cap is None else cap)
    scorer.data.cache = scorer.data.cache or {}
    data, asked = with_catalog_items(scorer.data, items, images, progress)
    ranked, fallback = top_users(with_data(scorer, data), asked, int(k), cap=cap, seen=seen, progress=progress)
    ids = as_series("item_id", data.log.catalog.ids, asked)
    frame = lists_frame(ids, ranked, fallback, scorer.log.users, "user_id")
    return frame.hstack([matched(data, asked[ranked.pairs.rows], ranked.pairs.items)]) if reasons else frame

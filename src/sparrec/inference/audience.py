"""Audiences: whom to tell about an item."""

from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl
import torch

from sparrec.data import Labels
from sparrec.data.ragged import spans
from sparrec.data.splits import NewItems
from sparrec.errors import InputError
from sparrec.inference.buyers.model import Buyers
from sparrec.inference.lists import check_rows
from sparrec.inference.sales import incidence
from sparrec.progress import Advance, showing
from sparrec.ranking import Mask, Pairs, Ranked
from sparrec.ranking.audiences import (
    SCORES_AT_ONCE,
    AudienceScorer,
    Rescore,
    ScoreUsers,
    best_people,
    products,
    reranked_people,
    rescored,
    share_people,
)
from sparrec.scorer import ColdStart, FindsAudience, Scorer, TrainingData
from sparrec.torch_defaults import inferring
from sparrec.training import Run

MOST_MATCHED = 5  # values named as the reason for one person


class Rescores(Protocol):
    def rescore(self, data: TrainingData, items: np.ndarray, candidates: Ranked, advance: Advance) -> np.ndarray: ...


@runtime_checkable
class ReranksAudiences(Protocol):
    """Its audiences can have a second stage, which learns from held-out items before the scorer is refitted."""

    @property
    def audience_reranker(self) -> Rescores | None: ...

    def train_audience_reranker(self, new: NewItems, run: Run) -> None: ...


def no_audience(name: str) -> InputError:
    return InputError(
        f"This {name} model cannot find an audience for a new item. Train one that can, such as lara, cog4rec or als."
    )


@inferring()
def top_users(
    scorer: Scorer[Any],
    items: np.ndarray,
    k: int,
    *,
    cap: int | None = None,
    seen: str = "auto",
    by_sales: np.ndarray | None = None,
    progress: bool = False,
) -> tuple[Ranked, np.ndarray]:
    """`audience` on different rows of the catalogue: lists of users, and which of them are the fallback.

    The items marked in `by_sales` get their likely buyers, and the others the model's own audience. An item of which
    nothing is known gets the most active people. Under a cap, each of these three gets those whom the earlier left.
    """
    data, finder = scorer.data, scorer.part_with(FindsAudience)
    by_sales = np.zeros(len(items), dtype=bool) if by_sales is None else by_sales
    if finder is None and not by_sales.all():
        raise no_audience(scorer.name)
    k, blank = min(k, len(data.log.users)), data.counts[items] == 0
    if blank.any():
        blank &= ~ColdStart(data).usable()[items]
    check_rows(len(items) * k, "items")
    activity = torch.from_numpy(data.activity / max(1, data.activity.sum()))

    def by_activity(rows: np.ndarray) -> ScoreUsers:
        return products(torch.ones(len(rows), 1), activity[:, None].float())

    present, owners = data.state.lengths > 0, data.owners(items, seen)
    ranked, room = Ranked.empty(len(items), k), present * min(cap or 1, len(items))
    with showing("Finding people", progress) as advance:
        stages: list[tuple[np.ndarray, AudienceScorer, Rescore | None]] = []
        if (marks := by_sales & ~blank).any():
            stages.append((marks, partial(Buyers.of(data).of_items, data.log.catalog), None))
        if (marks := ~by_sales & ~blank).any():
            reranker = finder.audience_reranker if isinstance(finder, ReranksAudiences) else None
            stages.append((marks, finder.audience_scorer(), partial(reranker.rescore, data) if reranker else None))
        stages.append((blank, by_activity, None))
        for marks, score, rescore in stages:
            rows = np.flatnonzero(marks)
            asked, hidden = items[rows], owners and owners[rows]
            mask = Mask(present, hidden)
            if cap is not None:
                score = score if rescore is None else rescored(score, rescore, asked, mask, advance)
                ranked[rows] = share_people(score, asked, hidden, room, k, advance)
            elif rescore is None:
                ranked[rows] = best_people(score, asked, mask, k, advance)
            else:
                ranked[rows] = reranked_people(score, rescore, asked, mask, k, advance)
    return ranked, blank


@inferring()
def top_users_of_set(data: TrainingData, items: np.ndarray, k: int, seen: str, progress: bool) -> Ranked:
    """One list, of the people who are likeliest to buy any of these items."""
    present, k = data.state.lengths > 0, min(k, len(data.log.users))
    if (owners := data.owners(items, seen)) is not None:
        present[owners.items] = False
    whole = incidence(np.zeros_like(items), items, (1, len(data.known)))
    with showing("Finding people", progress) as advance:
        score = Buyers.of(data).of_sets(data.log.catalog, whole)
        return best_people(lambda _: score, items[:1], Mask(present), k, advance)


def matched(data: TrainingData, items: np.ndarray, people: np.ndarray, whole: np.ndarray | None = None) -> pl.Series:
    """For each item and person, the item's labels that the person's other liked items have, the most frequent first.

    Where the items stand for a `whole` set, only the labels that all of it has count, on any liked item.
    """
    log, found = data.log, []
    liked, before = log.trail
    starts, ends = before[log.offsets[people]], before[log.offsets[people + 1]]
    empty = pl.DataFrame(schema={"pair": pl.Int64, "text": pl.String, "len": pl.UInt32})
    for part in np.array_split(np.arange(len(items)), 1 + (ends - starts).sum() // (SCORES_AT_ONCE // 8)):
        rows, places = spans(starts[part], ends[part])
        others = (liked[places] != items[part[rows]]) | (whole is not None)
        history = Pairs(part[rows[others]], liked[places[others]])
        for name, column in log.catalog.attributes.items():
            if isinstance(column, Labels):
                own = _labels(column, Pairs(part, items[part]))
                if whole is not None:
                    uses = _labels(column, Pairs(whole, whole)).group_by("code").len()
                    own = own.join(uses.filter(len=len(whole)), "code", "semi")
                counts = _labels(column, history).join(own, ["pair", "code"]).group_by("pair", "code").len()
                text = f"{name}=" + pl.Series(column.names, dtype=pl.String).gather(counts["code"])
                found.append(counts.select("pair", text.alias("text"), "len"))
    reasons = (
        pl.concat([empty, *found])
        .sort("pair", "len", "text", descending=[False, True, False])
        .group_by("pair")
        .agg(pl.col("text").head(MOST_MATCHED).str.join("; "))
    )
    return pl.Series("matched", [""] * len(items), dtype=pl.String).scatter(reasons["pair"], reasons["text"])


def _labels(column: Labels, pairs: Pairs) -> pl.DataFrame:
    rows, places = spans(column.offsets[pairs.items], column.offsets[pairs.items + 1])
    return pl.DataFrame({"pair": pairs.rows[rows], "code": column.codes[places]})

"""`rerank`: lists among the items that a request names, for everyone or for each user."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from sparrec.errors import InputError
from sparrec.inference.buy_again import ONLY
from sparrec.inference.filters import check_count
from sparrec.inference.frames import typed_ids
from sparrec.inference.requests import Request, known_pairs, known_rows
from sparrec.io.ids import keys_of
from sparrec.io.user_items import UserItems
from sparrec.ranking import EMPTY, Pairs, Ranked
from sparrec.ranking.shortlist import union
from sparrec.scorer import TrainingData


@dataclass(frozen=True, eq=False)
class GivenCandidates:
    items: UserItems
    most: int  # that one user has

    @classmethod
    def of(cls, given: object, data: TrainingData) -> Self:
        items = UserItems.of(given, "candidates", data.log.catalog.ids)
        own = (
            0 if items.table is None else items.table.drop_nulls()["user_id"].unique_counts().to_numpy().max(initial=0)
        )
        if not (most := len(items.shared) + int(own)):
            raise InputError("There is nothing to put in order. Name at least one candidate item.")
        return cls(items, most)

    def length(self, k: int | None) -> int:
        check_count("k", k := self.most if k is None else k)
        return min(k, self.most)

    def lists(self, request: Request, keep_unknown: bool, progress: bool) -> pl.DataFrame:
        """Items that the model does not know come last, in the order given."""
        data, count = request.scorer.data, len(request.histories)
        rows, allowed = known_rows(data, self.items.shared), np.zeros(len(data.known), dtype=bool)
        shared, candidates, others = rows[rows >= 0], None, None
        allowed[shared] = True
        if self.items.table is not None:
            own, others = known_pairs(data, self.items.own(keys_of(request.user_ids)))
            candidates = union(own, Pairs(np.arange(count).repeat(len(shared)), np.tile(shared, count)))
            allowed[own.items] = True
        ranked, fallback = request.top(progress=progress, allowed=allowed, candidates=candidates)
        strange = [self.items.shared[at] for at in np.flatnonzero(rows < 0)]
        if not keep_unknown or request.seen == ONLY or not (strange or (others is not None and len(others))):
            return request.frame(ranked, fallback)
        ranked, ids = _with_unknown(request, ranked, _passing(request, strange, others))
        return request.frame(ranked, fallback, ids=ids).with_columns(pl.col("score").fill_nan(None))


def _passing(request: Request, shared: list[str], own: pl.DataFrame | None) -> pl.DataFrame:
    """Each list's unknown candidates that are neither blocked nor in its cart, as `row` and `item_id`."""
    users, unwanted = keys_of(request.user_ids), request.options.blocked + request.cart
    nobodys, theirs = set(unwanted.shared), unwanted.own(users)
    needed = request.options.k + theirs["row"].unique_counts().to_numpy().max(initial=0)
    first = pl.DataFrame({"item_id": [key for key in shared if key not in nobodys][:needed]}, {"item_id": pl.String})
    lines = pl.select(row=pl.int_range(len(users), dtype=pl.UInt32)).join(
        first, how="cross", maintain_order="left_right"
    )
    if own is not None:
        lines = pl.concat([lines, own.filter(~pl.col("item_id").is_in(unwanted.shared))]).unique(maintain_order=True)
    return lines.join(theirs, ["row", "item_id"], "anti", maintain_order="left")


def _with_unknown(request: Request, ranked: Ranked, lines: pl.DataFrame) -> tuple[Ranked, pl.Series]:
    """The lists, filled up with entries past the catalogue's end that have no score, and each entry's id."""
    ids, filled = request.scorer.log.catalog.ids, (ranked.items != EMPTY).sum(1)
    rows = lines["row"].to_numpy()
    places = filled[rows] + lines.select(pl.int_range(pl.len()).over("row")).to_series().to_numpy()
    fit = places < request.options.k
    whole = Ranked.empty(len(filled), max(ranked.items.shape[1], places[fit].max(initial=0) + 1))
    whole.items[:, : ranked.items.shape[1]], whole.scores[:, : ranked.items.shape[1]] = ranked.items, ranked.scores
    strange = lines["item_id"].unique(maintain_order=True)
    codes = lines["item_id"].cast(pl.Enum(strange)).to_physical().to_numpy().astype(np.int64)
    whole.items[rows[fit], places[fit]], whole.scores[rows[fit], places[fit]] = len(ids) + codes[fit], np.nan
    entries, turns = np.unique(whole.pairs.items, return_inverse=True)
    keys = [ids.keys[at] if at < len(ids) else strange[at - len(ids)] for at in entries.tolist()]
    return whole, typed_ids("item_id", ids, keys, ids.find(keys))[turns]

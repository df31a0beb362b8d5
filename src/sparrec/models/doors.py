"""What users ask a model, in their own ids. Each door checks a request, and gives its answer as a frame."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import polars as pl

from sparrec.arguments import checked, several_ids
from sparrec.data import EventLog, Ids, Queries
from sparrec.data.memory import require_memory
from sparrec.errors import InputError
from sparrec.io.ids import as_series, keys_of
from sparrec.io.tables import Source
from sparrec.models.abilities import FindsAudience
from sparrec.models.answering import Answering
from sparrec.models.audience import matched, no_audience
from sparrec.models.filters import allowed_items, check_count
from sparrec.models.index import RECALL
from sparrec.models.new_items import knowing
from sparrec.models.preferences import preferred
from sparrec.models.related import FALLBACK, Kind, related
from sparrec.progress import showing
from sparrec.ranking.lists import EMPTY, Ranked

BATCH_USERS, BATCH_ROWS = 2**13, 2**20
ROW_BYTES = 48  # of an answer, while its frame is made


class Doors(Answering):
    @checked
    def recommend(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        preferences: Mapping[str, object] | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """The best k items for these `users`, for everyone in `history`, or else for all users.

        Gives `user_id`, `item_id`, `rank` (from 1), `score` and `fallback`, which marks the list of popular items that
        stands in where nothing is known of someone. `seen` is "hide", "keep" or "auto"; `where` maps item columns to
        a value, or to several; `block` names items to leave out; `at_most={"brand": 2}` allows two of each brand.

        With `preferences`, which look like `where`, it gives one list for a newcomer. Items with more of those values
        come first, and `matches` counts them.
        """
        allowed = allowed_items(self.log.catalog, where or {}, block)
        if preferences is not None:
            check_count("k", k)
            if users is not None or history is not None:
                raise InputError("Preferences stand in for a newcomer's history. Leave out the users and the history.")
            ranked, matches = preferred(self, preferences, int(k), allowed, at_most)
            nobody = as_series("user_id", self.log.users, np.arange(0)).clear(1)
            lists = self._frame(nobody, ranked, np.zeros(1, dtype=bool))
            return lists.hstack([pl.Series("matches", matches[ranked.items[ranked.items != EMPTY]])])
        queries, user_ids = self.ask(users, history, k)
        require_memory(
            len(queries) * min(int(k), int(np.count_nonzero(allowed))) * ROW_BYTES,
            f"An answer of {len(queries):,} lists",
            "Lower k, or take the lists in parts from recommend_batches.",
        )
        answer = self.answer(queries, int(k), seen=seen, allowed=allowed, at_most=at_most, progress=progress)
        return self._frame(user_ids, *answer)

    @checked
    def recommend_batches(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        seen: str = "auto",
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `recommend` as one or more frames, each made when it is asked for. No list is divided."""
        allowed = allowed_items(self.log.catalog, where or {}, block)
        queries, user_ids = self.ask(users, history, k)
        step = max(1, min(BATCH_USERS, BATCH_ROWS // min(int(k), len(allowed))))

        def batches() -> Iterator[pl.DataFrame]:
            with showing("Ranking", progress) as advance:
                for first in range(0, max(1, len(queries)), step):
                    advance(first / max(1, len(queries)), f"{first:,} of {len(queries):,} lists")
                    rows = slice(first, first + step)
                    answer = self.answer(queries[rows], int(k), seen=seen, allowed=allowed, at_most=at_most)
                    yield self._frame(user_ids[rows], *answer)

        return batches()

    @checked
    def rerank(
        self,
        candidates: Iterable[object],
        users: Iterable[object] | None = None,
        k: int | None = None,
        *,
        history: Source | EventLog | None = None,
        seen: str = "keep",
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """`recommend` among these items alone: all of them in each user's order, or the first k.

        Items that the model does not know come last, in the order given, with no score.
        """
        catalog, block = self.log.catalog, keys_of(several_ids(block, "block"))
        keys = _distinct(candidates, "candidates")
        if not keys:
            raise InputError("There is nothing to put in order. Name at least one candidate item.")
        queries, user_ids = self.ask(users, history, len(keys) if k is None else k)
        k, rows = min(k or len(keys), len(keys)), catalog.ids.find(keys)
        known = (rows >= 0) & self.knowledge.knows(rows)
        allowed = np.zeros(len(catalog), dtype=bool)
        allowed[rows[known]] = True
        allowed &= allowed_items(catalog, where or {}, block)
        ranked, fallback = self.answer(queries, k, seen=seen, allowed=allowed, at_most=at_most, progress=progress)
        strangers = [] if where else [keys[at] for at in np.flatnonzero(~known) if keys[at] not in block]
        if not strangers:
            return self._frame(user_ids, ranked, fallback)
        # Items are numbered here as the known candidates, and then the strangers.
        listed, filled = np.sort(rows[known]), (ranked.items != EMPTY).sum(1, keepdims=True)
        spare = np.arange(k) - filled
        whole = Ranked(np.where(spare < len(strangers), len(listed) + spare, EMPTY), np.full(spare.shape, np.nan, "f"))
        whole.items[spare < 0] = np.searchsorted(listed, ranked.items[ranked.items != EMPTY])
        whole.scores[spare < 0] = ranked.scores[ranked.items != EMPTY]
        keys = [catalog.ids.keys[row] for row in listed] + strangers
        ids = typed_ids("item_id", catalog.ids, keys, catalog.ids.find(keys))
        return self._frame(user_ids, whole, fallback, ids).with_columns(pl.col("score").fill_nan(None))

    @checked
    def similar(
        self,
        items: Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """The k items most like each of these, or of all: by the model's item vectors, or else by their shared users.

        Gives `for_item`, `item_id`, `rank`, `score`, `fallback`, which marks the popular items that stand in where
        nothing is known of an item, and `basis`: what the list was made from. The filters are those of `recommend`.
        """
        return self._related(
            "similar", items, k, allowed_items(self.log.catalog, where or {}, block), at_most, progress
        )

    @checked
    def together(
        self,
        items: Iterable[object] | None = None,
        k: int = 10,
        *,
        where: Mapping[str, object] | None = None,
        block: Iterable[object] = (),
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> pl.DataFrame:
        """Like `similar`, for the items that share an order with each of these; failing orders, a visit or a user."""
        return self._related(
            "together", items, k, allowed_items(self.log.catalog, where or {}, block), at_most, progress
        )

    def ask(
        self, users: Iterable[object] | None, history: Source | EventLog | None, k: object = 1
    ) -> tuple[Queries, pl.Series]:
        """Checks a request, and gives its histories and their users' ids."""
        check_count("k", k)
        if users is not None and history is not None:
            raise InputError("Name either users or a history. A history is answered from its own events alone.")
        if users is None:
            log = self.log if history is None else self.knowledge.read(history)
            return Queries.whole(log), as_series("user_id", log.users, np.arange(len(log.users)))
        keys = _distinct(users, "users")
        rows = self.log.users.find(keys)
        known = rows >= 0
        # A stranger is asked about as the first user, before that user's first event.
        queries = Queries(self.log, rows.clip(0), np.where(known, self.log.offsets[rows + 1], 0))
        return queries, typed_ids("user_id", self.log.users, keys, rows)

    @checked
    def with_items(
        self, items: Source, *, images: str | os.PathLike[str] | None = None, progress: bool = False
    ) -> Self:
        """A copy that also recommends these items, placed by their columns. Nothing is trained."""
        return self._with(knowing(self.knowledge, items, images, progress)[0])

    @checked
    def with_index(self, *, recall: float = RECALL, progress: bool = False) -> Self:
        """A copy whose `recommend` and `similar` search an approximate index, which is saved with it.

        The search goes as deep as it must to find `recall` of the exact top 10, on a sample of users and of items.
        """
        if not 0 < recall <= 1:
            raise InputError(f"recall must be a share above 0 and up to 1, such as {RECALL}. It is {recall!r}.")
        self.knowledge  # noqa: B018 (an untrained model says so)
        if not any(part.ranks_by_vectors for part in self.parts):
            raise InputError(
                f"This {self.name} model does not rank by the product of two vectors, so an index cannot serve it. "
                "Use it as it is, or train one that does, such as sasrec, cog4rec or als."
            )
        return self._indexed(recall, progress)

    @checked
    def audience(
        self,
        items: Source,
        k: int = 10,
        *,
        cap: int | None = None,
        reasons: bool = False,
        images: str | os.PathLike[str] | None = None,
        seen: str = "auto",
        progress: bool = False,
    ) -> pl.DataFrame:
        """The best k people for each of these items, new or known, with at most `cap` items for one person.

        Gives `item_id`, `user_id`, `rank` (from 1), `score` and `fallback`, which marks the most active people, who
        stand in where nothing is known of an item. `reasons` adds `matched`: the item's labels in that person's past.
        """
        if self.part_with(FindsAudience) is None:
            raise no_audience(self.name)
        check_count("k", k)
        check_count("cap", 1 if cap is None else cap)
        self.knowledge.kept = self.knowledge.kept or {}
        knowledge, asked = knowing(self.knowledge, items, images, progress)
        ranked, fallback = self._with(knowledge).find_audience(asked, int(k), cap=cap, seen=seen, progress=progress)
        rows, places = np.nonzero(ranked.items != EMPTY)
        people = ranked.items[rows, places]
        columns = [
            as_series("item_id", knowledge.log.catalog.ids, asked[rows]),
            as_series("user_id", self.log.users, people),
            pl.Series("rank", places + 1),
            pl.Series("score", ranked.scores[rows, places]),
            pl.Series("fallback", fallback[rows]),
        ]
        return pl.DataFrame(columns + ([matched(knowledge, asked[rows], people)] if reasons else []))

    def _related(
        self,
        kind: Kind,
        items: Iterable[object] | None,
        k: int,
        allowed: np.ndarray,
        at_most: Mapping[str, int] | None,
        progress: bool,
    ) -> pl.DataFrame:
        check_count("k", k)
        ids = self.log.catalog.ids
        keys = (
            [ids.keys[row] for row in np.flatnonzero(self.knowledge.known)]
            if items is None
            else _distinct(items, "items")
        )
        rows = ids.find(keys)
        ranked, bases = related(self, kind, rows, int(k), allowed, at_most, progress)
        lists = self._frame(typed_ids("for_item", ids, keys, rows), ranked, bases == FALLBACK)
        return lists.hstack([pl.Series("basis", bases[np.nonzero(ranked.items != EMPTY)[0]].tolist(), pl.String)])

    def _frame(
        self, asked: pl.Series, ranked: Ranked, fallback: np.ndarray, ids: pl.Series | None = None
    ) -> pl.DataFrame:
        """`ids` stand in for the catalogue's."""
        rows, places = np.nonzero(ranked.items != EMPTY)
        items = ranked.items[rows, places]
        return pl.DataFrame(
            [
                asked[rows],
                as_series("item_id", self.log.catalog.ids, items) if ids is None else ids[items],
                pl.Series("rank", places + 1),
                pl.Series("score", ranked.scores[rows, places]),
                pl.Series("fallback", fallback[rows]),
            ]
        )


def typed_ids(name: str, ids: Ids, keys: list[str], rows: np.ndarray) -> pl.Series:
    """The keys, found at these `rows`, in the type of `ids`. They stay text if that would change an unknown one."""
    if (rows >= 0).all():
        return as_series(name, ids, rows)
    text = pl.Series(name, keys, dtype=pl.String)
    typed = text.cast(getattr(pl, ids.dtype), strict=False)
    return typed if not typed.has_nulls() and keys_of(typed) == keys else text


def _distinct(ids: object, name: str) -> list[str]:
    return list(dict.fromkeys(keys_of(several_ids(ids, name))))

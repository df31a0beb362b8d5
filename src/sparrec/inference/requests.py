"""A checked request for lists, in row numbers, and its answer in the user's ids."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from sparrec.data import EventLog, Queries
from sparrec.data.carts import LARGEST_CART, with_carts
from sparrec.data.memory import require_memory
from sparrec.errors import InputError, notify
from sparrec.inference.buy_again import ONLY, Purchases
from sparrec.inference.frames import guest_query, lists_frame, queries_for
from sparrec.inference.lists import check_seen, top_items
from sparrec.inference.options import Items, Options
from sparrec.inference.stages import cart_notices
from sparrec.io.ids import keys_of
from sparrec.io.tables import Source
from sparrec.io.user_items import UserItems
from sparrec.progress import showing
from sparrec.ranking import Pairs, Ranked
from sparrec.ranking.shortlist import union
from sparrec.scorer import Scorer, TrainingData

BATCH_USERS, BATCH_ROWS = 2**13, 2**20
ROW_BYTES = 48  # of an answer, while its frame is made
ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Request:
    scorer: Scorer[Any]
    options: Options
    seen: str
    histories: Queries  # without the carts
    user_ids: pl.Series
    cart: UserItems
    carted: np.ndarray  # the known items in everyone's cart
    carts: Pairs | None  # and those in each one's own
    excluded: Pairs | None

    @classmethod
    def of(
        cls,
        scorer: Scorer[Any],
        options: Options,
        users: Iterable[object] | None,
        history: Source | EventLog | None,
        cart: Items | None,
        context: Mapping[str, object] | None,
        seen: str,
        listed: list[str] | None = None,
    ) -> Self:
        """Where no users are named, they are those `listed` in another table, or else those who have a cart."""
        check_seen(seen)
        data = scorer.data
        given = UserItems() if cart is None else UserItems.of(cart, "cart", data.log.catalog.ids)
        listed = given.users if listed is None else listed
        if cart is not None and users is None and history is None and listed is None:
            options.without_users("A guest's list is")
            queries, user_ids = guest_query(data.log, context)
        else:
            queries, user_ids = queries_for(data.log, users, history, context=context, listed=listed)
        for notice in cart_notices(scorer) if given.shared or given.table is not None else ():
            notify(notice)
        keys = [] if given.table is None and options.blocked.table is None else keys_of(user_ids)
        excluded = _exclusions(data, options.blocked, keys)
        return cls(scorer, options, seen, queries, user_ids, given, *_carts(data, given, keys), excluded)

    def queries(self, rows: slice = ALL) -> Queries:
        """With their carts."""
        queries = self.histories if rows is ALL else self.histories[rows]
        if not len(self.carted) and self.carts is None:
            return queries
        carts = Pairs(np.arange(len(queries)).repeat(len(self.carted)), np.tile(self.carted, len(queries)))
        carts = carts if self.carts is None else union(carts, self._part(self.carts, rows))
        return with_carts(queries, carts.rows, carts.items, self.scorer.log)

    def with_events(self) -> Queries:
        """`queries`, each of which must have something to explain."""
        states = self.scorer.data.states(queries := self.queries())
        if len(blank := np.flatnonzero(states.ends == states.starts)):
            raise InputError(
                f"The model has no events of the user {self.user_ids[int(blank[0])]!r}, so there is nothing to "
                "explain. Check the id, or give that user's events as a history."
            )
        return queries

    def top(self, rows: slice = ALL, progress: bool = False, **among: Any) -> tuple[Ranked, np.ndarray]:
        """`top_items`, which also takes the `allowed` items or the `candidates` to choose `among`."""
        asked: dict[str, Any] = {
            "seen": self.seen,
            "rules": self.options.rules,
            "excluded": self._part(self.excluded, rows),
        }
        return top_items(self.scorer, self.queries(rows), self.options.k, progress=progress, **asked, **among)

    def frame(
        self, ranked: Ranked, fallback: np.ndarray, rows: slice = ALL, ids: pl.Series | None = None
    ) -> pl.DataFrame:
        """Entries past the catalogue's end stand for unknown items, and then `ids` has each entry's id, in turn."""
        asked, catalog = self.user_ids if rows is ALL else self.user_ids[rows], self.scorer.log.catalog
        if ids is None:
            lists = lists_frame(asked, ranked, fallback, catalog.ids)
        else:
            turns = np.where(
                ranked.items < 0, ranked.items, (ranked.items >= 0).cumsum().reshape(ranked.items.shape) - 1
            )
            lists = lists_frame(asked, Ranked(turns, ranked.scores), fallback, ids)
        if self.seen == ONLY:
            lists = lists.hstack(Purchases.of(self.scorer.data, self.histories[rows]).columns(ranked.pairs))
        return self.options.columns.added(lists, ranked.pairs.items) if self.options.columns.columns else lists

    def lists(self, progress: bool) -> pl.DataFrame:
        count, length = len(self.histories), min(self.options.k, int(np.count_nonzero(self.options.rules.allowed)))
        require_memory(
            count * length * ROW_BYTES,
            f"An answer of {count:,} lists",
            "Lower k, or take the lists in parts from recommend_batches.",
        )
        return self.frame(*self.top(progress=progress))

    def batches(self, progress: bool) -> Iterator[pl.DataFrame]:
        count = len(self.histories)
        step = max(1, min(BATCH_USERS, BATCH_ROWS // min(self.options.k, len(self.scorer.log.catalog))))
        with showing("Ranking", progress) as advance:
            for first in range(0, max(1, count), step):
                advance(first / max(1, count), f"{first:,} of {count:,} lists")
                rows = slice(first, first + step)
                yield self.frame(*self.top(rows), rows)

    def _part(self, pairs: Pairs | None, rows: slice) -> Pairs | None:
        return pairs if pairs is None or rows is ALL else pairs[np.arange(*rows.indices(len(self.histories)))]


def known_pairs(data: TrainingData, lines: pl.DataFrame) -> tuple[Pairs, pl.DataFrame]:
    """Of `UserItems.own`: the items that the model knows, and the other lines."""
    keys = lines["item_id"].unique()
    items = lines["item_id"].replace_strict(keys, known_rows(data, keys.to_list()), return_dtype=pl.Int64).to_numpy()
    items = items.astype(np.int64)  # of no lines, Polars gives text
    return Pairs(lines["row"].to_numpy().astype(np.int64)[items >= 0], items[items >= 0]), lines.filter(items < 0)


def known_rows(data: TrainingData, keys: list[str]) -> np.ndarray:
    """Negative for an item that the model does not know."""
    rows = data.log.catalog.ids.find(keys)
    return np.where(data.known[rows], rows, -1)


def _own(data: TrainingData, given: UserItems, users: list[str], what: str) -> pl.DataFrame:
    """`UserItems.own`, which tells of a table whose ids are not the model's, as when a spreadsheet rewrote them."""
    lines = given.own(users)
    others = given.users if lines.is_empty() else None
    if others and set(users).isdisjoint(others) and (data.log.users.find(others) < 0).all():
        notify(f"The {what} change nothing, as the model knows none of their users, such as {others[0][:80]!r}.")
    return lines


def _exclusions(data: TrainingData, blocked: UserItems, users: list[str]) -> Pairs | None:
    if blocked.table is None:
        return None
    pairs, others = known_pairs(data, _own(data, blocked, users, "exclusions"))
    if len(others) and not len(pairs.items):
        notify(f"The model knows none of the excluded items, such as {others['item_id'][0][:80]!r}. Check their ids.")
    return pairs


def _carts(data: TrainingData, cart: UserItems, users: list[str]) -> tuple[np.ndarray, Pairs | None]:
    """The items in everyone's cart, and those in each user's own."""
    lines = None if cart.table is None else _own(data, cart, users, "carts")
    largest = len(cart.shared) + (0 if lines is None else np.bincount(lines["row"].to_numpy()).max(initial=0))
    if largest > LARGEST_CART:
        raise InputError(f"A cart holds at most {LARGEST_CART:,} different items, and one has {largest:,}.")
    rows, own = known_rows(data, cart.shared), None
    strange = [cart.shared[at] for at in np.flatnonzero(rows < 0)]
    if lines is not None:
        own, others = known_pairs(data, lines)
        strange += others["item_id"].unique(maintain_order=True).to_list()
    if strange:
        notify(unknown_in_cart(strange))
    return rows[rows >= 0], own


def unknown_in_cart(keys: list[str]) -> str:
    return (
        f"Items in a cart that the model does not know, and so leaves aside: {len(keys):,}, such as {keys[0][:80]!r}."
    )

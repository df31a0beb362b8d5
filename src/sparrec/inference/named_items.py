"""The items of carts, exclusions and candidates as rows of the catalogue, apart from those that the model lacks."""

import numpy as np
import polars as pl

from sparrec.data.carts import LARGEST_CART
from sparrec.errors import InputError, notify
from sparrec.io.user_items import UserItems
from sparrec.ranking import Pairs
from sparrec.scorer import TrainingData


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


def known_carts(data: TrainingData, cart: UserItems, users: list[str]) -> tuple[np.ndarray, Pairs | None]:
    """The items in everyone's cart, and those in each user's own."""
    lines = None if cart.table is None else cart.own(users)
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

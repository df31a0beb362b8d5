"""The sides of an item that a discriminator can judge."""

from collections.abc import Sequence

import numpy as np

from sparrec.data import Attribute, Catalog, Labels, Numbers, Texts
from sparrec.errors import InputError, notify, unknown
from sparrec.nn.item_features import item_features
from sparrec.spelling import setting

ITEM_ID, POPULARITY = "item_id", "popularity"
FOR_SHOW = ("title", "image")
MOST_FACTORS = 64

Factors = dict[str, Attribute | None]  # None stands for the item's id


def factors_of(catalog: Catalog, counts: np.ndarray) -> Factors:
    """All that could be one. `counts` are each item's training events."""
    counted = "counted popularity" if POPULARITY in catalog.attributes else POPULARITY
    columns = {name: column for name, column in catalog.attributes.items() if name not in FOR_SHOW}
    return {ITEM_ID: None, counted: Numbers(counts.astype(np.float64))} | columns


def choose_factors(catalog: Catalog, asked: Sequence[str] | None) -> tuple[str, ...]:
    """Those that were asked for, or all, without any column that cannot tell some items from the others."""
    factors = factors_of(catalog, np.zeros(0))
    by_case = {name.casefold(): name for name in factors}
    names = list(factors) if asked is None else [n if n in factors else by_case.get(n.casefold(), n) for n in asked]
    chosen = []
    for name in dict.fromkeys(names):
        if name not in factors:
            raise unknown("factor", name, factors)
        if name in catalog.attributes and (flaw := _flaw(catalog.attributes[name], len(catalog), asked is not None)):
            notify(f"The column {name!r} is left out of the factors: {flaw}.")
        else:
            chosen.append(name)
    if not 0 < len(chosen) <= MOST_FACTORS:
        raise InputError(
            f"MFGAN needs 1 to {MOST_FACTORS} usable factors, and has {len(chosen)}. "
            f"Name some, as in {setting('factors', ITEM_ID + ',' + POPULARITY)}."
        )
    return tuple(chosen)


def _flaw(column: Attribute, count: int, named: bool) -> str | None:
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

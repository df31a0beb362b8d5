"""Which items a request allows. Conditions are data, and nothing in them is evaluated."""

import re
from collections.abc import Mapping
from numbers import Integral
from weakref import WeakKeyDictionary

import numpy as np

from sparrec.arguments import described, several, several_ids
from sparrec.data import Catalog, Numbers
from sparrec.errors import InputError, unknown
from sparrec.inference.item_columns import Column, as_moment, as_number, attribute_named
from sparrec.io.ids import key_of, keys_of

RANGES = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
COMPARISONS = (*RANGES, "in", "not")
MEANT = {"lte": "le", "gte": "ge", "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "eq": "in", "ne": "not", "!=": "not"}
MISSPELT = 0.7  # a value that is so much like one of the column's is taken for a slip
MOST_TOLD = 5  # of a condition's unknown values, as the nearest to each must be searched for

_EVERYTHING: WeakKeyDictionary[Catalog, np.ndarray] = WeakKeyDictionary()


def check_count(name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise InputError(f"{name} must be a whole number of 1 or more. It is {count!r}.")


def allowed_items(
    catalog: Catalog, where: Mapping[str, object] | None, block: object, notices: list[str] | None = None
) -> np.ndarray:
    """An item must meet each condition of `where`, and not be in `block`. Never change the result."""
    blocked = several_ids(block, "block")
    if not where and not blocked:
        if catalog not in _EVERYTHING:
            _EVERYTHING[catalog] = np.ones(len(catalog), dtype=bool)
            _EVERYTHING[catalog].flags.writeable = False
        return _EVERYTHING[catalog]
    allowed = meeting(catalog, where or {}, [] if notices is None else notices)
    if blocked:
        rows = catalog.ids.find(keys_of(blocked))
        if isinstance(block, Mapping) and (rows < 0).all():
            raise InputError("block takes items to leave out for everyone, and no key of this dict is an item.")
        allowed[rows[rows >= 0]] = False
    allowed.flags.writeable = False
    return allowed


def meeting(catalog: Catalog, where: Mapping[str, object], notices: list[str], *, strict: bool = False) -> np.ndarray:
    """For each item, whether it meets all these conditions. A value that no item has adds to `notices`.

    One that looks misspelt is refused instead, where the lists would not show the mistake: in a `not`, or if `strict`.
    """
    meets = np.ones(len(catalog), dtype=bool)
    for name, condition in where.items():
        for comparison, given in _comparisons(name, condition).items():
            if comparison in RANGES:
                meets &= _in_range(catalog, name, comparison, given)
                continue
            column = Column.named(catalog, name)
            values = [None if _is_missing(value) else value for value in several(given, f"where[{name!r}]")]
            notices += _unknown_values(column, values, strict or comparison == "not")
            has = np.zeros(len(catalog), dtype=bool)
            for value in dict.fromkeys(values):
                has[column.having(value)] = True
            meets &= has if comparison == "in" else ~has
    return meets


def no_such_comparison(name: str) -> InputError:
    """By its letters, `lte` would be taken for `lt`."""
    if name in MEANT:
        return InputError(f"Unknown comparison {name!r}. Did you mean {MEANT[name]!r}?")
    return unknown("comparison", name, COMPARISONS)


def _is_missing(value: object) -> bool:
    """As pandas writes an empty cell."""
    return (isinstance(value, float | np.floating) and bool(np.isnan(value))) or type(value).__name__ == "NAType"


def _comparisons(name: str, condition: object) -> Mapping[str, object]:
    if not isinstance(condition, Mapping):
        return {"in": condition}
    if not condition:
        raise InputError(f"where[{name!r}] has no comparison. Give one of {', '.join(COMPARISONS)}.")
    for comparison in condition:
        if comparison not in COMPARISONS:
            raise InputError(f"where[{name!r}]: {no_such_comparison(str(comparison)[:80])}")
    return condition


def _in_range(catalog: Catalog, name: str, comparison: str, given: object) -> np.ndarray:
    """An item without a value is in no range, and one with several is if any of them is."""
    name, attribute = attribute_named(catalog, name)
    bound, compare = as_number(given), RANGES[comparison]
    if isinstance(attribute, Numbers):
        if np.isnan(bound):
            raise InputError(f"A range of {name!r} needs one number as its bound. It is {described(given)}.")
        return compare(attribute.values, bound)
    column = Column.named(catalog, name)
    values, bound = (column.moments, as_moment(given)) if np.isnan(bound) else (column.numbers, bound)
    if np.isnan(bound) or (len(values) and np.isnan(values).all()):
        raise InputError(
            f"The item column {name!r} has no range with the bound {described(given)}. A range compares numbers with a "
            "number, or dates with a date such as 2024-05-31. Filter any other column by its values."
        )
    inside = np.zeros(len(catalog), dtype=bool)
    inside[column.items[compare(values, bound).repeat(np.diff(column.starts))]] = True
    return inside


def _unknown_values(column: Column, values: list[object], strict: bool) -> list[str]:
    missing = list(dict.fromkeys(value for value in values if value is not None and column.code(value) is None))
    for value in missing[:MOST_TOLD] if strict and not column.numeric else ():
        if all(column.code(part.strip()) is not None for part in re.split("[,;|]", key_of(value))):
            raise InputError(f"{column.no_such(value)} Give each value by itself, and without spaces around it.")
        # Codes such as those of stores are alike by nature.
        if (near := column.nearest(value, MISSPELT)) and _letters(near) != _letters(key_of(value)):
            raise InputError(f"{column.no_such(value)} Correct it, or leave it out.")
    notices = [str(column.no_such(value)) for value in missing[:MOST_TOLD]]
    rest = len(missing) - len(notices)
    return notices + [f"Further values that no item has in the column {column.name!r}: {rest:,}."] * bool(rest)


def _letters(text: str) -> str:
    return re.sub(r"\d", "", text.casefold())

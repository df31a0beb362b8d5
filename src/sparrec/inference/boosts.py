"""Boosts work on ranks, so they mean the same for every model: the item at rank r is placed as if at r / boost."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sparrec.arguments import described
from sparrec.data import Attribute, Catalog, Numbers
from sparrec.errors import InputError, unknown
from sparrec.inference.filters import meeting
from sparrec.inference.item_columns import as_number, attribute_named, once_a_column

FIELDS = ("where", "by", "up_to")
UP_TO = 2.0  # the boost of the item with a column's highest value
MOST_BOOSTS = 100
STRONGEST = 1e12  # past any catalogue's length, so a stronger boost could move nothing further
EXAMPLE = "[{'where': {'brand': 'Own'}, 'by': 1.5}, {'by': 'margin'}]"


@dataclass(frozen=True, eq=False)
class Boost:
    by: float
    meets: np.ndarray  # for each item, whether it is boosted
    quantiles: np.ndarray | None  # of a column: an item's boost is `by` to this power

    def of(self, items: np.ndarray | slice) -> np.ndarray:
        return np.where(self.meets[items], self.by if self.quantiles is None else self.by ** self.quantiles[items], 1)


@dataclass(frozen=True, eq=False)
class Boosts:
    each: list[Boost]

    @classmethod
    def of(cls, catalog: Catalog, given: object, notices: list[str]) -> Self:
        entries = [] if given is None else [given] * bool(given) if isinstance(given, Mapping) else given
        entries = list(entries) if isinstance(entries, Iterator) else entries
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, Mapping) for entry in entries):
            raise InputError(f"boost must be a list of dicts, as in {EXAMPLE}.")
        if len(entries) > MOST_BOOSTS:
            raise InputError(f"A request takes at most {MOST_BOOSTS} boosts. For many values, boost by a column.")
        boosts = (_boost(catalog, entry, notices) for entry in entries)
        return cls([boost for boost in boosts if boost.by != 1 and boost.meets.any()])

    def __bool__(self) -> bool:
        return bool(self.each)

    def factors(self, items: np.ndarray | slice) -> np.ndarray:
        factors = self.each[0].of(items)
        for boost in self.each[1:]:
            factors = (factors * boost.of(items)).clip(1 / STRONGEST, STRONGEST)
        return factors

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """No item's boost is below the first, or above the second."""
        factors = np.array([1, self.each[0].by]) if len(self.each) == 1 else self.factors(slice(None))
        return float(factors.min()), float(factors.max())

    def reordered(self, items: np.ndarray, whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """The start of a ranking in its boosted order, with boost / rank as the scores.

        Unless it is the `whole` ranking, the result stops where an item from further down could come next.
        """
        scores = self.factors(items) / np.arange(1, len(items) + 1)
        order = np.argsort(-scores, kind="stable")
        if not whole:
            order = order[: np.count_nonzero(scores >= self.bounds[1] / (len(items) + 1))]
        return items[order], scores[order]


def _boost(catalog: Catalog, entry: Mapping[str, object], notices: list[str]) -> Boost:
    for field in entry:
        if field not in FIELDS:
            raise unknown("field of a boost", str(field)[:80], FIELDS)
    where, by, up_to = map(entry.get, FIELDS)
    if not isinstance(where, Mapping | None):
        raise InputError(f"A boost's where must be a dict, as in {EXAMPLE}. It is {described(where)}.")
    meets = meeting(catalog, where or {}, notices, strict=True)
    if isinstance(by, str) and np.isnan(as_number(by)):
        return Boost(
            _factor("up_to", UP_TO if up_to is None else up_to), meets, _quantiles(*attribute_named(catalog, by))
        )
    factor = _factor("by", by)
    if up_to is not None:
        raise InputError("up_to is the strength of a boost by a column. Leave it out of a boost by a number.")
    if not where:
        raise InputError(f"The same boost for every item would move none. Say which items get it, as in {EXAMPLE}.")
    return Boost(factor, meets, None)


def _factor(field: str, given: object) -> float:
    if not 0 < (factor := as_number(given)) < np.inf:
        raise InputError(
            f"A boost's {field} must be a number above 0{', or a numeric column' * (field == 'by')}: 1.5 lifts items, "
            f"and 0.5 lowers them. It is {described(given)}."
        )
    return min(max(factor, 1 / STRONGEST), STRONGEST)


@once_a_column
def _quantiles(name: str, column: Attribute) -> np.ndarray:
    """From 0 for the lowest value, or for none, to 1 for the highest. Equal values share their mean place."""
    if not isinstance(column, Numbers):
        raise InputError(
            f"The item column {name!r} holds no amounts to boost by. Boost some of its values by a number."
        )
    quantiles, filled = np.zeros(len(column.values)), ~np.isnan(column.values)
    _, codes, counts = np.unique(column.values[filled], return_inverse=True, return_counts=True)
    if len(counts) > 1:
        places = counts.cumsum() - counts / 2
        quantiles[filled] = ((places - places[0]) / (places[-1] - places[0]))[codes]
    return quantiles

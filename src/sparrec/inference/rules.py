"""The merchant's rules, in the order in which they apply: filters, boosts, pins and limits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from sparrec.data import Catalog
from sparrec.errors import InputError
from sparrec.inference.boosts import Boosts
from sparrec.inference.diversity import Limits, Lists
from sparrec.inference.filters import allowed_items
from sparrec.inference.pins import Pins
from sparrec.ranking import EMPTY, Mask, Ranked

DEEPER = 16  # times as far down a ranking, at each look
DEEPEST_FIRST_LOOK = 32  # times k
PLACES_AT_ONCE = 2**22


class RuleError(InputError):
    argument = ""  # the one that has the mistake


@dataclass(frozen=True, eq=False)
class Rules:
    """They never change, so they serve any number of requests, for as long as the catalogue stays the same."""

    allowed: np.ndarray
    boosts: Boosts
    pins: Pins
    limits: Limits
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        catalog: Catalog,
        *,
        where: Mapping[str, object] | None = None,
        block: object = (),
        at_most: Mapping[str, int] | None = None,
        boost: object = None,
        pin: object = None,
    ) -> Self:
        """From a request's plain data. Nothing is warned of: the caller passes `notices` on."""
        notices: list[str] = []
        with _about("where"):
            allowed = allowed_items(catalog, where, block, notices)
        with _about("boost"):
            boosts = Boosts.of(catalog, boost, notices)
        with _about("pin"):
            pins = Pins.of(catalog, pin, allowed, notices)
        with _about("at_most"):
            limits = Limits.of(catalog, at_most)
        return cls(allowed, boosts, pins, limits, tuple(dict.fromkeys(notices)))

    def within(self, allowed: np.ndarray | None) -> Self:
        """With one more filter."""
        return self if allowed is None else replace(self, allowed=self.allowed & allowed)

    def notices(self, k: int) -> list[str]:
        """What the user should know about lists of this length."""
        if not self.pins:
            return list(self.remarks)
        pins, late = self.pins[self.pins.places < k], self.pins.places[self.pins.places >= k]
        crowded = np.delete(pins.places, self.limits.fitting(pins.items, k))
        return [
            *self.remarks,
            *(f"The pin at position {at + 1} is past the end of a list of {k}." for at in late),
            *(f"The pin at position {at + 1} lapses, as the pins before it use up a limit." for at in crowded),
        ]

    def top(self, lists: Lists, mask: Mask, count: int, k: int) -> Ranked:
        """Goes down each of `count` rankings until k places are settled, or the ranking ends.

        The rankings have all that `mask` lets through, or some of it. A pin holds only where the mask lets it through.
        """
        width = min(k, len(mask.allowed))
        if not (self.boosts or self.pins or self.limits):
            return lists(np.arange(count), width)
        pins = self.pins[self.pins.places < k]
        pinned = pins.permitted(mask, count) if pins else np.zeros((count, 0), dtype=bool)
        ranked, short, depth = Ranked.empty(count, width), np.arange(count), self._first_depth(width)
        longest = max(width, int(np.count_nonzero(mask.allowed)))
        while len(short):
            depth, again = min(depth, longest), []
            for rows in np.array_split(short, min(len(short), 1 + len(short) * depth // PLACES_AT_ONCE)):
                deep = lists(rows, depth)
                for row, items, scores in zip(rows, deep.items, deep.scores, strict=True):
                    filled = items != EMPTY
                    whole = not filled[-1] or depth == longest
                    items, scores = self._list(items[filled], scores[filled], whole, pins[pinned[row]], width)
                    if len(items) < width and not whole and not self.limits.used_up(items, mask.allowed):
                        again.append(row)
                    else:
                        ranked.items[row, : len(items)], ranked.scores[row, : len(items)] = items, scores
            short, depth = np.array(again, dtype=np.int64), depth * DEEPER
        return ranked

    def _first_depth(self, k: int) -> int:
        """Far enough for any mild boost, so that a model ranks only once."""
        lowest, highest = self.boosts.bounds if self.boosts else (1, 1)
        return ceil(k * min(highest / lowest * (DEEPER if self.limits else 1), DEEPEST_FIRST_LOOK))

    def _list(
        self, items: np.ndarray, scores: np.ndarray, whole: bool, pins: Pins, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.boosts:
            items, scores = self.boosts.reordered(items, whole)
        if not pins:
            kept = self.limits.fitting(items, k)
            return items[kept], scores[kept]
        others = ~np.isin(items, pins.items)
        items, scores = items[others], scores[others]
        kept = self.limits.fitting(np.append(pins.items, items), k) - len(pins)  # pins count first
        return pins[kept[kept < 0]].around(items[kept[kept >= 0]], scores[kept[kept >= 0]])


@contextmanager
def _about(argument: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        named = RuleError(str(error))
        named.argument = argument
        raise named from None

"""Pinned positions: given items at given places of every list."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np

from sparrec.arguments import described, several_ids
from sparrec.data import Catalog
from sparrec.errors import InputError
from sparrec.io.ids import key_of
from sparrec.ranking import Mask, Pairs

MOST_PINS = 1000
LAST_POSITION = 10**9


@dataclass(frozen=True, eq=False)
class Pins:
    places: np.ndarray  # from 0, in rising order
    items: np.ndarray

    @classmethod
    def of(cls, catalog: Catalog, given: object, allowed: np.ndarray, notices: list[str]) -> Self:
        """Without the items that no list may have, which add to `notices`."""
        pins = {}
        for position, key in sorted(_pins(given).items()):
            row = int(catalog.ids.find([key])[0])
            if row >= 0 and allowed[row]:
                pins[position - 1] = row
                continue
            reason = "the model has no such item" if row < 0 else "the filters leave it out"
            notices.append(f"The item {key[:80]!r} is not pinned at position {position}, as {reason}.")
        return cls(np.array(list(pins), dtype=np.int64), np.array(list(pins.values()), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, kept: np.ndarray | list[int]) -> Self:
        return type(self)(self.places[kept], self.items[kept])

    def permitted(self, mask: Mask, count: int) -> np.ndarray:
        """Queries × pins."""
        pairs = Pairs(np.arange(count).repeat(len(self)), np.tile(self.items, count))
        return mask.permits(pairs).reshape(count, len(self))

    def around(self, items: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One list of the pins and these other items. Where those are too few, the pins move up to leave no gap.

        A pinned item takes its neighbour's score, so that it does not break the order of the scores.
        """
        before = np.minimum(self.places - np.arange(len(self)), len(items))
        own = scores[before.clip(max=len(scores) - 1)] if len(scores) else 1
        return np.insert(items, before, self.items), np.insert(scores, before, own)


def _pins(given: object) -> dict[int, str]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"pin must be a dict of positions and items, as in {{1: 42}}. It is {described(given)}.")
    if not given:
        return {}
    if len(given) > MOST_PINS:
        raise InputError(f"A request takes at most {MOST_PINS:,} pins. It has {len(given):,}.")
    pins = {}
    for position, item in given.items():
        if item is None or len(own := several_ids(item, "pin")) != 1:
            raise InputError(f"pin takes one item for each position. That at {position!r} is {described(item)}.")
        pins[_position(position)] = key_of(own[0])
    if len(set(pins.values())) < len(given):
        raise InputError("pin names a position or an item twice. Give each item one position of its own.")
    return pins


def _position(given: object) -> int:
    """The keys of JSON and TOML are text."""
    position = int(given) if isinstance(given, str) and given.isdecimal() and len(given) < 20 else given
    if isinstance(position, bool) or not isinstance(position, Integral) or not 1 <= int(position) <= LAST_POSITION:
        raise InputError(
            f"pin maps positions, which count from 1, to items, as in {{1: 42}}. One position is {described(given)}."
        )
    return int(position)

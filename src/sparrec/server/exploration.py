"""Epsilon-greedy exploration within the rules, with each item's exact propensity for its position."""

from collections import Counter
from collections.abc import Set

import numpy as np

from sparrec.inference.diversity import Limits

NO_LIMITS = Limits([])
Value = tuple[int, int]  # the number of a limit, and a code of its column


def explored(
    items: np.ndarray,
    pool: np.ndarray,
    share: float,
    rng: np.random.Generator,
    pinned: np.ndarray | None = None,
    limits: Limits = NO_LIMITS,
) -> tuple[np.ndarray, np.ndarray]:
    """In a `share` of lists, one place goes to any item of the `pool`, which rises and holds the list's own items too.

    If that item is in the list already, the two change places. If it would break a limit, the list stays as it is.
    The `pinned` items take no part. Gives the list and its propensities.
    """
    shown, propensities = items.copy(), np.ones(len(items))
    is_fixed = np.isin(items, () if pinned is None else pinned)
    if not len(free := np.flatnonzero(~is_fixed)):
        return shown, propensities
    pool = np.delete(pool, pool.searchsorted(items[is_fixed]))
    draw, room = share / (len(free) * len(pool)), _Room(items, pool, limits)  # the probability of one place and item
    propensities[free] -= draw * (np.array([room.count(item) for item in items[free]]) + 2 * (len(free) - 1))
    if rng.random() < share:
        place, item = rng.choice(free), rng.choice(pool)
        other = items == item
        if item != items[place] and (other.any() or room.fits(item, items[place])):
            shown[place], shown[other] = item, items[place]
            propensities[place], propensities[other] = draw * (1 + other.any()), 2 * draw
    return shown, propensities


class _Room:
    """Which items from outside a list may stand in for one of its own: those whose used-up values that one frees."""

    def __init__(self, items: np.ndarray, pool: np.ndarray, limits: Limits) -> None:
        self._columns = [column for column, _ in limits.columns]
        used = Counter(value for item in items for value in self._values(item)) if limits else {}
        self._full = {value for value, count in used.items() if count >= limits.columns[value[0]][1]}
        self._outside = np.zeros(len(self._columns[0].offsets) - 1 if limits else pool[-1] + 1, dtype=bool)
        self._outside[pool] = True
        self._outside[items] = False
        self._blocks = np.bincount(self._having(self._full) if self._full else items[:0], minlength=len(self._outside))
        self._unblocked = int(np.count_nonzero(self._outside & (self._blocks == 0)))
        self._freed: dict[frozenset[Value], int] = {frozenset(): 0}

    def fits(self, item: int, replaced: int) -> bool:
        return self._values(item) & self._full <= self._values(replaced)

    def count(self, replaced: int) -> int:
        if (values := self._values(replaced) & self._full) not in self._freed:
            items, counts = np.unique(self._having(values), return_counts=True)
            self._freed[values] = int(np.count_nonzero(self._outside[items] & (counts == self._blocks[items])))
        return self._unblocked + self._freed[values]

    def _values(self, item: int) -> frozenset[Value]:
        codes = (column.codes[column.offsets[item] : column.offsets[item + 1]].tolist() for column in self._columns)
        return frozenset((at, code) for at, own in enumerate(codes) for code in own)

    def _having(self, values: Set[Value]) -> np.ndarray:
        """An item comes once for each of these values that it has."""
        columns = ((self._columns[at], code) for at, code in values)
        return np.concatenate([column.items[column.starts[code] : column.starts[code + 1]] for column, code in columns])

"""Epsilon-greedy exploration, with each item's exact propensity for its position."""

import numpy as np


def explored(
    items: np.ndarray, pool: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """In a `share` of lists, one place goes to any item of the `pool`, which holds the list's own items too.

    If that item is in the list already, the two change places. Gives the list and its propensities.
    """
    shown, places = items.copy(), len(items)
    if not places:
        return shown, np.ones(0)
    draw = share / (places * len(pool))  # the probability of one place with one item
    propensities = np.full(places, 1 - draw * (len(pool) - 1 + places - 1))
    if rng.random() < share:
        place, item = rng.integers(places), rng.choice(pool)
        if item != items[place]:
            other = items == item
            shown[place], shown[other] = item, items[place]
            propensities[place], propensities[other] = draw * (1 + other.any()), 2 * draw
    return shown, propensities

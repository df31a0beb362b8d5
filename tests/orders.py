"""A shop with orders, in which each placement has a pattern of its own to find."""

import numpy as np
import polars as pl
from sketches import START

STAPLES, MEALS, ORDERS = 12, 15, 6


def weekly_orders(users=120, timed=True):
    """Each order has its user's two staples, and the four items of a random meal."""
    rng, lines = np.random.default_rng(0), []
    for user in range(users):
        staples = [f"staple{number}" for number in rng.choice(STAPLES, 2, replace=False)]
        for week, meal in enumerate(rng.integers(MEALS, size=ORDERS)):
            items = rng.permutation([*staples, *(f"meal{meal}-{part}" for part in range(4))])
            lines += [(user, str(item), f"{user}-{week}", START + week * 7 * 86_400 + user) for item in items]
    events = pl.DataFrame(lines, ["user_id", "item_id", "order_id", "timestamp"], orient="row")
    return events if timed else events.drop("timestamp")

"""A shop in which one attribute explains each user's choices."""

import numpy as np
import polars as pl

USERS, VALUES = 300, 10
ITEMS = pl.DataFrame({"item_id": range(3 * VALUES**2)}).with_columns(
    title=pl.format("Thing {}", "item_id"),
    brand=pl.format("brand {}", pl.col("item_id") % VALUES),
    colour=pl.format("colour {}", pl.col("item_id") // VALUES % VALUES),
)


def loyal_events():
    """Even users keep to a brand, and odd ones to a colour."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(USERS):
        column = "colour" if user % 2 else "brand"
        own = ITEMS.filter(pl.col(column) == f"{column} {rng.integers(VALUES)}")["item_id"]
        rows += [(user, item) for item in rng.choice(own, 10, replace=False)]
    return pl.DataFrame(rows, schema=["user_id", "item_id"], orient="row")

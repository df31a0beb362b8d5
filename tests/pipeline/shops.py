"""Logs for the re-ranker, with patterns that a first stage of counts cannot find."""

import numpy as np
import polars as pl

import sparrec
from sparrec.data.clock import DAY, SECOND

FAST = {"device": "cpu", "progress": False}
USERS, ITEMS, LENGTH = 500, 45, 6


def walks(step, seed=0):
    """Each event is on `step(last item, rng)`. Also gives each user's next item."""
    rng = np.random.default_rng(seed)
    columns = [rng.integers(ITEMS, size=USERS)]
    for _ in range(LENGTH):
        columns.append(step(columns[-1], rng))
    users = np.arange(USERS)
    events = pl.DataFrame({"user_id": users.repeat(LENGTH), "item_id": np.column_stack(columns[:-1]).ravel()})
    return events, pl.DataFrame({"user_id": users, "item_id": columns[-1]})


def successors():
    return walks(lambda items, _: (items + 7) % ITEMS)


def reranked(log, model="popular", **options):
    return sparrec.Auto(models=model).fit(log, **FAST | options)


def hit_rate(model, following, k=1, **options):
    lists = model.recommend(following["user_id"], k, **options)
    return len(lists.join(following, on=["user_id", "item_id"])) / len(following)


def full_shop(users=150, items=120, seed=0):
    """Orders over 200 days, with repeats, and a column of every kind."""
    rng = np.random.default_rng(seed)
    owners = np.arange(users).repeat(8)
    orders = pl.DataFrame(
        {"user_id": owners, "timestamp": 1_600_000_000 + rng.integers(200 * DAY // SECOND, size=len(owners))}
    )
    events = orders.with_row_index("order_id")[np.arange(len(owners)).repeat(3)]
    usual = (events["user_id"].to_numpy() * 7 + rng.integers(5, size=len(events))) % items
    events = events.with_columns(
        item_id=np.where(rng.random(len(events)) < 0.6, usual, rng.integers(items, size=len(events)))
    )
    catalog = pl.DataFrame(
        {
            "item_id": np.arange(items),
            "title": [f"{['red', 'blue', 'green'][item % 3]} thing {item}" for item in range(items)],
            "brand": [f"b{item // 5}" for item in range(items)],
            "price": [None if item % 11 == 0 else item % 13 + 0.5 for item in range(items)],
            "looks": rng.normal(size=(items, 70)).tolist(),
        }
    )
    return events.sort("timestamp"), catalog

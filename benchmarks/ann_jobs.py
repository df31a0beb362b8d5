"""The measurements of `ann.py`. Each runs in a process of its own, and counts CPU time."""

import time
from typing import Any

import numpy as np
import polars as pl

import sparrec
from sparrec.models.registry import model_class

ASKED = 500  # users
LENGTH = 10  # events of a user
SHELF, CATEGORY, DEPARTMENT = 50, 500, 10_000  # items in each; the model is not told of shelves


def shop(items: int, events: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each user browses around one item: on its shelf, in its category, in its department, and now and then anywhere."""
    rng = np.random.default_rng(0)
    upto = np.r_[0, rng.lognormal(0, 1, items).cumsum()]  # popularity, added up

    def near(anchors: np.ndarray, reach: np.ndarray | int) -> np.ndarray:
        first = anchors // reach * reach
        return np.searchsorted(upto, rng.uniform(upto[first], upto[np.minimum(first + reach, items)]), "right") - 1

    users = np.arange(events) // LENGTH
    anchors = near(np.zeros(users[-1] + 1, dtype=int), items)[users]
    chosen = near(anchors, rng.choice([SHELF, CATEGORY, DEPARTMENT, items], events, p=[0.5, 0.3, 0.15, 0.05]))
    ids = np.arange(items)
    columns = {"category": [f"c{n}" for n in ids // CATEGORY], "department": [f"d{n}" for n in ids // DEPARTMENT]}
    return pl.DataFrame({"user_id": users, "item_id": chosen}), pl.DataFrame({"item_id": ids, **columns})


def training(items: int, events: int, model: str, settings: dict[str, Any], model_file: str) -> dict[str, Any]:
    """The last event of the first users is left out, so that their lists can be marked."""
    table, catalog = shop(items, events)
    log = sparrec.read(table.filter(~_is_answer()), items=catalog)
    began = time.process_time()
    fitted = model_class(model)(**settings).fit(log, device="cpu", progress=False)
    seconds = time.process_time() - began
    fitted.save(model_file)
    return {"seconds": seconds, "answers": table.filter(_is_answer())["item_id"].to_list()}


def _is_answer() -> pl.Expr:
    return (pl.col("user_id") < ASKED) & (pl.int_range(pl.len()) % LENGTH == LENGTH - 1)

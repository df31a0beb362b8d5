"""The entries of a list, as JSON has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Queries
from sparrec.inference.answer_columns import AnswerColumns
from sparrec.inference.buy_again import Purchases
from sparrec.ranking import Pairs
from sparrec.server.served_model import ServedModel, typed

Entry = dict[str, Any]


def entries(
    served: ServedModel,
    keys: Sequence[str],
    scores: Sequence[float | None],
    columns: AnswerColumns,
    buyer: Queries | None = None,
) -> list[Entry]:
    """With the item `columns` and, for the one history of a `buyer`, when each item was bought and is due."""
    listed = [{"item_id": typed(key, served.id_type), "score": score} for key, score in zip(keys, scores, strict=True)]
    if not listed or not (columns.columns or buyer):
        return listed
    rows = served.items.find(keys)
    rows[rows < 0] = len(served.items)
    further = Purchases.of(served.scorer.data, buyer).columns(Pairs(np.zeros_like(rows), rows)) if buyer else []
    for column in (*further, *columns.at(rows)):
        name, cells = column.name, column.dt.replace_time_zone("UTC") if column.dtype == pl.Datetime else column
        while name in listed[0]:
            name = f"item_{name}"
        for entry, cell in zip(listed, cells.to_list(), strict=True):
            entry[name] = cell
    return listed

"""Visitors' attributes, from a request or from the store, in the terms of a model's table of users."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, Ids, Labels, Numbers
from sparrec.data.catalog import take
from sparrec.data.context import normalised
from sparrec.data.ragged import offsets_of
from sparrec.io.added_items import cell_text
from sparrec.io.columns import matching
from sparrec.io.numbers import each_with_point

Values = dict[str, list[Any]]  # by column: the numbers of its labels, or its one number; none where it is missing


class UserAttributes:
    def __init__(self, table: Catalog | None) -> None:
        self.table, self.columns = table, table.attributes if table else {}
        self._codes = {
            name: {normalised(label): code for code, label in enumerate(column.names)}
            for name, column in self.columns.items()
            if isinstance(column, Labels)
        }

    def column_named(self, key: str) -> str | None:
        return next(iter(matching(key, list(self.columns))), None)

    def read(self, cells: Mapping[str, Any], lenient: bool = False) -> Values:
        """Those of the model's columns. What should be a number and is none is refused or, if `lenient`, missing."""
        values: Values = {}
        for key, cell in cells.items():
            if (name := self.column_named(key)) is None or not (text := cell_text(cell)):
                continue
            if name in self._codes:
                codes = (self._codes[name].get(normalised(label)) for label in text.split("|"))
                values[name] = [code for code in dict.fromkeys(codes) if code is not None]
            elif isinstance(cell, int | float):
                values[name] = [float(cell)]
            else:
                values[name] = each_with_point(pl.Series(key, [text]), lenient).drop_nulls().to_list()
        return values

    def table_of(self, users: Ids, rows: np.ndarray, values: Sequence[Values]) -> Catalog | None:
        """Of these users: their `rows` of the model's table, with their own `values` in place of those."""
        if self.table is None:
            return None
        columns = {name: take(column, rows) for name, column in self.columns.items()}
        for name in set().union(*values):
            columns[name] = _replaced(columns[name], [own.get(name) for own in values])
        return Catalog(users, np.ones(len(users), dtype=bool), columns)


def _replaced(column: Attribute, cells: Sequence[list[Any] | None]) -> Attribute:
    if isinstance(column, Labels):
        rows = zip(np.split(column.codes, column.offsets[1:-1]), cells, strict=True)
        lists = [held.tolist() if cell is None else cell for held, cell in rows]
        return Labels(column.names, offsets_of(np.array(list(map(len, lists)))), np.array([*chain(*lists)], np.int32))
    assert isinstance(column, Numbers)
    numbers = (held if cell is None else [*cell, np.nan][0] for held, cell in zip(column.values, cells, strict=True))
    return Numbers(np.fromiter(numbers, np.float64))

"""One model as it is served. A change makes a new one, so that a request under way is never disturbed."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Ids, Labels, Numbers, Vectors
from sparrec.errors import InputError
from sparrec.io.columns import plain
from sparrec.io.keys import key_of
from sparrec.models.base import Recommender
from sparrec.models.diversity import Limits
from sparrec.models.filters import allowed_items
from sparrec.server.faults import about
from sparrec.server.histories import Histories
from sparrec.server.requests import Filters

Row = Mapping[str, Any]  # an item's id and columns


@dataclass(frozen=True, eq=False)
class Served:
    name: str
    model: Recommender[Any]
    id_type: str  # the file's. An added item such as "A1" would turn the library's whole numbers into text.
    unavailable: Collection[str] = ()

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.model.log)

    @cached_property
    def available(self) -> np.ndarray:
        return allowed_items(self.model.log.catalog, {}, self.unavailable)

    @property
    def items(self) -> Ids:
        return self.model.log.catalog.ids

    def item_id(self, key: object) -> object:
        return typed(key_of(key), self.id_type)

    def allowed(self, filters: Filters) -> np.ndarray:
        """The items that a request may get. A mistake in a filter is laid to its field."""
        catalog = self.model.log.catalog
        if filters.at_most:
            with about("at_most"):
                Limits.of(catalog, filters.at_most)
        if not filters.where and not filters.block:
            return self.available
        with about("where"):
            return self.available & allowed_items(catalog, filters.where, filters.block)

    def table(self, rows: Sequence[Row], *, lenient: bool = False) -> pl.DataFrame:
        """Items from JSON, as a table of text and vectors. If `lenient`, a column that all of them lack is empty."""
        columns = self.model.log.catalog.attributes
        # Rows from different requests may spell one column in several ways.
        spellings = {plain(name): name for name in columns}
        spelled = {
            name: name if name in columns else spellings.get(plain(name), name)
            for name in dict.fromkeys(chain.from_iterable(rows))
        }
        rows = [{spelled[name]: cell for name, cell in row.items()} for row in rows]
        names = list(dict.fromkeys(spelled.values()))
        if lenient:
            needed = (name for name, column in columns.items() if isinstance(column, Labels | Numbers))
            names += [name for name in needed if name not in names]
        series = []
        for name in names:
            cells = [row.get(name) for row in rows]
            if not isinstance(columns.get(name), Vectors):
                series.append(pl.Series(name, list(map(_text, cells)), pl.String))
            elif all(cell is None or _is_vector(cell) for cell in cells):
                series.append(pl.Series(name, [cell and list(map(float, cell)) for cell in cells], pl.List(pl.Float32)))
            else:
                raise InputError(f"The column {name!r} holds vectors. Give it a list of numbers.")
        return pl.DataFrame(series)


def typed(key: str, dtype: str) -> object:
    """An id as JSON should have it: a number, if the model's ids are numbers and that does not change it."""
    if "Int" in dtype or "Float" in dtype:
        with suppress(ValueError):
            number = int(key) if "Int" in dtype else float(key)
            if key_of(number) == key and abs(number) < np.inf:
                return number
    return key


def _is_vector(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(one, int | float) for one in cell)


def _text(cell: Any) -> str | None:
    if isinstance(cell, list):
        return "|".join(filter(None, map(_text, cell)))
    return None if cell is None else str(cell).lower() if isinstance(cell, bool) else key_of(cell)

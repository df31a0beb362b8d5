"""Items that came as JSON, in many requests. Each reads the same, whichever others it is read with."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import polars as pl

from sparrec.data import Catalog, Labels, Numbers, Vectors
from sparrec.errors import InputError
from sparrec.io.attributes import as_flags, flag_words
from sparrec.io.columns import plain
from sparrec.io.ids import key_of
from sparrec.io.numbers import each_with_point

Row = Mapping[str, Any]  # an item's id and columns


def added_table(rows: Sequence[Row], catalog: Catalog, *, lenient: bool = False) -> pl.DataFrame:
    """A table of text and vectors. If `lenient`, a column that all of them lack is empty."""
    columns = catalog.current
    # Rows from different requests may spell one column in several ways.
    spellings = {plain(name): name for name in columns}
    spelled = {
        name: name if name in columns else spellings.get(plain(name), name)
        for name in dict.fromkeys(chain.from_iterable(rows))
    }
    rows = [{spelled[name]: cell for name, cell in row.items()} for row in rows]
    names = list(dict.fromkeys(spelled.values()))
    if lenient:
        names += [name for name in needed_columns(catalog) if name not in names]
    series = []
    for name in names:
        cells = [row.get(name) for row in rows]
        if not isinstance(columns.get(name), Vectors):
            text = pl.Series(name, list(map(cell_text, cells)), pl.String)
            if isinstance(column := columns.get(name), Numbers):
                text = each_with_point(as_flags(text, flag_words(column)), lenient)
            series.append(text)
        elif all(cell is None or _is_vector(cell) for cell in cells):
            series.append(pl.Series(name, [cell and list(map(float, cell)) for cell in cells], pl.List(pl.Float32)))
        else:
            raise InputError(f"The column {name!r} holds vectors. Give it a list of numbers.")
    return pl.DataFrame(series)


def needed_columns(catalog: Catalog) -> list[str]:
    """Those that describe a new item."""
    return [name for name, column in catalog.attributes.items() if isinstance(column, Labels | Numbers)]


def _is_vector(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(one, int | float) for one in cell)


def cell_text(cell: Any) -> str | None:
    if isinstance(cell, list):
        return "|".join(filter(None, map(cell_text, cell)))
    return None if cell is None else str(cell).lower() if isinstance(cell, bool) else key_of(cell)

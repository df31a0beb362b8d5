"""Tables that arrive as Python objects: data frames, and lists of dicts."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from sparrec.errors import InputError
from sparrec.io import limits
from sparrec.io.ids import key_of
from sparrec.io.table import distinct_headers


def frame_of(source: Any, what: str) -> pl.DataFrame:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        objects = [column_of(column.name, column.to_list()) for column in source if column.dtype == pl.Object]
        return source.with_columns(objects) if objects else source
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        return frame_of_records(source)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _frame_of_pandas(source)
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    raise InputError(
        f"The {what} must be a path, a pandas, Polars or Arrow table, or a list of dicts, not {type(source).__name__}."
    )


def _frame_of_pandas(frame: Any) -> pl.DataFrame:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for header, (_, column) in zip(distinct_headers(frame.columns), frame.items(), strict=True):
        if column.dtype == object:  # it may mix types
            columns.append(column_of(header, column.where(column.notna(), None).tolist()))
        else:
            columns.append(pl.Series(header, column))
    return pl.DataFrame(columns)


def frame_of_records(records: Sequence[Mapping[str, Any]], depth: int = 1) -> pl.DataFrame:
    keys = dict.fromkeys(key for record in records for key in record)
    limits.check_columns("The table", len(keys))
    limits.check_grid("The table", len(records), len(keys), sum(map(len, records)))
    return pl.DataFrame([column_of(str(key), [record.get(key) for record in records], depth) for key in keys])


def column_of(header: str, values: list[Any], depth: int = 1) -> pl.Series:
    """Values of one type keep it. A mixture, such as 42 and "A7", becomes text."""
    types = set(map(type, values)) - {type(None)}
    if types & {tuple, set, np.ndarray} or (list in types and len(types) == 1):
        values = [_as_list(value) if isinstance(value, list | tuple | set | np.ndarray) else value for value in values]
        types = set(map(type, values)) - {type(None)}
    if types == {dict}:
        return _records(header, values, depth + 1)
    if types == {list} and {type(one) for cell in values for one in cell or ()} - {type(None)} == {dict}:
        return _lists_of_records(header, values, depth + 2)
    if len(types) <= 1:
        try:
            column = pl.Series(header, values, strict=list not in types)
            if column.dtype != pl.Object:
                return column
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            pass
    return pl.Series(
        header, [None if value is None or value != value else key_of(value) for value in values], pl.String
    )


def _as_list(cell: Any) -> list[Any]:
    """pandas reads a list from Parquet as an array, and writes NaN for a missing word in it."""
    cell = cell.tolist() if isinstance(cell, np.ndarray) else sorted(cell, key=str) if isinstance(cell, set) else cell
    return [None if isinstance(one, float) and math.isnan(one) else one for one in cell]


def _records(header: str, cells: list[Any], depth: int) -> pl.Series:
    """Field by field, as Polars would keep only those of the first record, or round a long id beside a float."""
    limits.check_nesting("The table", depth)
    fields = frame_of_records([cell or {} for cell in cells], depth)
    return fields.to_struct(header) if fields.width else pl.Series(header, [None] * len(cells))


def _lists_of_records(header: str, cells: list[Any], depth: int) -> pl.Series:
    import pyarrow as pa

    offsets = pa.array([0, *accumulate(len(cell or ()) for cell in cells)], pa.int64())
    records = _records(header, [record for cell in cells for record in cell or ()], depth)
    return pl.Series(header, pa.LargeListArray.from_arrays(offsets, records.rechunk().to_arrow()))

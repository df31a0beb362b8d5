"""Results as CSV, Parquet or JSON Lines."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from sparrec.errors import InputError
from sparrec.io.atomic import atomic_write, check_writable
from sparrec.io.formulas import escape

_ENDINGS = (".csv", ".parquet", ".jsonl", ".ndjson")


def check_table_path(path: str | os.PathLike[str]) -> None:
    """Refuses a path that `write_batches` could not write, before any work is spent on the table."""
    check_writable(path)
    if Path(path).suffix.lower() not in _ENDINGS:
        raise InputError(f"{path} needs an extension that says what to write: .csv, .parquet or .jsonl.")


def write_batches(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> int:
    """One or more frames as one table, holding only one at a time. The file appears whole or not at all.

    Gives the number of rows.
    """
    check_table_path(path)
    ending, rows, parts = Path(path).suffix.lower(), 0, []
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        for number, frame in enumerate(frames):
            rows += len(frame)
            if ending == ".parquet":  # Polars cannot add to such a file, but it can stream several into one
                parts.append(temporary.with_name(f"{number}.parquet"))
                with parts[-1].open("wb") as part, _as_os_error():
                    frame.write_parquet(part, compression="lz4")
            else:
                file.write((csv_text(frame, header=not number) if ending == ".csv" else frame.write_ndjson()).encode())
        if parts:
            with _as_os_error():
                pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(file)
    return rows


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Polars reports a full disk as an error of its own."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        raise OSError(error) from error


def csv_text(frame: pl.DataFrame, header: bool = True) -> str:
    return _for_spreadsheets(frame).write_csv(include_header=header)


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists become `a|b|c`, and no text, not even a header, is left to run as a formula."""
    columns = []
    for at, dtype in enumerate(frame.dtypes):
        column = pl.nth(at)
        if isinstance(dtype, pl.List | pl.Array):
            column = escape(column.cast(pl.List(pl.String)).list.join("|"))
        elif isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
            column = escape(column.cast(pl.String))
        columns.append(column)
    safe = frame.select(columns)
    safe.columns = pl.select(escape(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series().to_list()
    return safe

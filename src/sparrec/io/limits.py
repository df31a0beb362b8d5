"""The limits on what a file may hold, checked before it can take much time or memory. docs/limits.md states them."""

import re
import sys
import zipfile
from typing import IO, Any

import numpy as np
import polars as pl

from sparrec.errors import InputError

LINE_BYTES = 2_000_000  # DuckDB's own limit
COLUMNS = 10_000
NESTING = 32
# Size alone cannot tell a large log from a small file that unpacks without end. The ratio can: logs pack about tenfold.
UNPACKED_RATIO, UNPACKED_FREE = 250, 128_000_000
PARQUET_FREE_VALUES = 500_000_000
SHEET_CELLS = 50_000_000
CELLS_PER_VALUE = 100  # of records that make a table larger than a sheet
READ_BYTES = 2**20  # unpacked between two checks

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))


def check_lines(name: str, text: str, first_line: int = 1) -> None:
    start = 0
    while len(text) - start > LINE_BYTES:
        end = text.rfind("\n", start, start + LINE_BYTES + 1)
        if end < 0:
            raise long_line(name, text.count("\n", 0, start) + first_line)
        start = end + 1


def long_line(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line}: it is longer than the limit of {LINE_BYTES // 10**6} MB. "
        "Check that each row has a line of its own, or save the table as Parquet."
    )


def check_columns(name: str, count: int) -> None:
    if count > COLUMNS:
        raise InputError(
            f"{name} has {count:,} columns, and the limit is {COLUMNS:,}. "
            "Leave some out, or put the numbers of a vector in one column, as a list."
        )


def check_nesting(name: str, depth: int) -> None:
    if depth > NESTING:
        raise InputError(f"{name} nests lists or records deeper than the limit of {NESTING} levels. Flatten them.")


def check_json(name: str, content: bytes) -> None:
    """Counts brackets, as a parser that goes too deep overflows its stack and ends the process."""
    marks = content.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = re.sub(rb'"[^"\n]*"?', b"", marks.replace(b'""', b"")).replace(b"{}\n", b"").replace(b"\n", b"")
    codes = np.frombuffer(brackets, dtype=np.uint8)
    depths = np.cumsum(np.where((codes == ord("[")) | (codes == ord("{")), np.int8(1), np.int8(-1)), dtype=np.int32)
    check_nesting(name, int((depths - np.minimum.accumulate(depths).clip(max=0)).max(initial=0)))


def check_json_fields(name: str, text: str) -> None:
    """Counts names, as Polars takes minutes to work out the types of too many."""
    fields = pl.Series([text]).str.extract_all(r'"(?:[^"\\]|\\.)*"\s*:')[0]
    check_columns(name, columns := fields.n_unique())
    check_grid(name, text.count("\n"), columns, len(fields))


def check_grid(name: str, rows: int, columns: int, values: int) -> None:
    """A field that one record has takes memory in all of them."""
    if rows * columns > max(SHEET_CELLS, CELLS_PER_VALUE * values):
        raise InputError(
            f"{name} has {rows:,} rows by {columns:,} columns, and the limit is {CELLS_PER_VALUE} cells for each value "
            "in them. Put rare fields in one column, as a list of names."
        )


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(UNPACKED_FREE, UNPACKED_RATIO * packed):
        raise InputError(
            f"{name} unpacks to more than {UNPACKED_RATIO} times its size, which is the limit. "
            "If you trust it, unpack it yourself, or save it without compression."
        )


def check_parquet(name: str, file: Any, size: int) -> None:
    """Reads only the footer of a file of `size` bytes."""
    import pyarrow.parquet as pq

    footer = pq.read_metadata(file)
    check_columns(name, footer.num_columns)
    types, depth = footer.schema.to_arrow_schema().types, 1
    while types := [outer.field(at).type for outer in types for at in range(outer.num_fields)]:
        check_nesting(name, depth := depth + 1)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    check_unpacked(name, sum(chunk.total_uncompressed_size for chunk in chunks), size)
    values = max(sum(chunk.num_values for chunk in chunks), footer.num_rows * footer.num_columns)
    if values > max(PARQUET_FREE_VALUES, UNPACKED_RATIO * size):
        raise InputError(
            f"{name} declares {values:,} values in {size:,} bytes, and the limit is {UNPACKED_RATIO} for each byte. "
            "If you trust it, save it with only the columns that are needed, or as CSV."
        )


def check_workbook(name: str, file: IO[bytes], size: int) -> None:
    """A sheet is read as a full grid, so one stray cell in its far corner would take hundreds of gigabytes."""
    unpacked = 0
    with zipfile.ZipFile(file) as book:
        check_unpacked(name, sum(member.file_size for member in book.infolist()), size)
        for member in book.infolist():
            member.file_size = sys.maxsize  # the sheet's reader goes on past the declared size, so this must too
            rows, columns, tail = 1, 1, b""
            with book.open(member) as content:
                while chunk := content.read(READ_BYTES):
                    check_unpacked(name, unpacked := unpacked + len(chunk), size)
                    if places := re.findall(rb"""c r=["']([A-Z]{1,7})(\d{1,10})""", tail + chunk):
                        letters, numbers = map(set, zip(*places, strict=True))
                        rows, columns = max(rows, *map(int, numbers)), max(columns, *map(_column_number, letters))
                    tail = chunk[-32:]
            if rows * columns > SHEET_CELLS:
                raise InputError(
                    f"{name} has a sheet of {rows:,} rows by {columns:,} columns, and the limit is {SHEET_CELLS:,} "
                    "cells. Delete any stray cells far from the table, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))

"""Reading files a chunk at a time, and making one table of several files or chunks."""

import gzip
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
import polars as pl

from sparrec.data.memory import require_memory
from sparrec.errors import InputError
from sparrec.io import limits
from sparrec.io.columns import listing, plain
from sparrec.io.delimited import body_of, read_body
from sparrec.io.dialect import Dialect, Layout, find_layout, movielens_layout
from sparrec.io.files import File, files_of
from sparrec.io.ids import key_column
from sparrec.io.nested import conformed, with_all_fields
from sparrec.io.table import Table
from sparrec.io.tables import (
    DAMAGED_PARQUET,
    GZIP,
    PARQUET,
    WORKBOOKS,
    Source,
    decode,
    file_errors,
    is_json,
    is_one_document,
    parse_errors,
    read_json,
    read_table,
    typed_table,
)

CHUNK_ROWS, CHUNK_CELLS = 500_000, 20_000_000
ROW_BYTES, PACKED_ROW_BYTES = 32, 8  # usual for text, and for text in gzip
HEAD_BYTES = 2**22  # enough for the rows in which a header is looked for, and for the longest row
_TIMES = {"date", "time", "timestamp", "datetime", "ts", "eventdate"}


def estimate_rows(files: Sequence[File]) -> int:
    """Without reading them. What cannot be looked at counts as nothing, and gets its message when it is read."""
    import pyarrow.parquet as pq

    rows = 0
    for path in (os.path.expanduser(file.path) for file in files):  # noqa: PTH111
        try:
            if Path(path).is_file():  # a pipe can be read only once
                with Path(path).open("rb") as file:
                    if (start := file.read(4)) == PARQUET:
                        rows += pq.read_metadata(file).num_rows
                    else:
                        rows += Path(path).stat().st_size // (PACKED_ROW_BYTES if start[:2] == GZIP else ROW_BYTES)
        except (OSError, ValueError):
            continue
    return rows


def whole_table(source: Source, what: str, known: Collection[str], dialect: Dialect) -> Table:
    """`read_table`, which also takes a folder or a pattern."""
    if not isinstance(source, str | os.PathLike):
        return read_table(source, what, known, dialect)
    name, files = os.fspath(source), _non_empty(files_of(source))
    tables = [_of_folder(read_table(file.path, what, known, dialect), file, name) for file in files]
    if len(tables) == 1:
        return tables[0]
    template = common_schema(list(zip(files, tables, strict=True)))
    return concat_tables([cast_to_schema(table, template) for table in tables])


def chunks(name: str, files: Sequence[File], known: Collection[str], dialect: Dialect) -> Iterator[tuple[File, Table]]:
    """At least one for each file. None holds on to its text: to point at a line, the file is read again."""
    for file in _non_empty(files):
        read = partial(_chunks_of, file.path, known, dialect)
        for number, chunk in enumerate(read()):
            chunk = replace(chunk, locate=partial(_place, read, number), origins=None)
            yield file, _of_folder(chunk, file, name)


def common_schema(templates: Sequence[tuple[File, Table]]) -> Table:
    """A table of no rows with the files' columns. One whose type differs becomes text, unless a wider type holds it."""
    (first_file, first), types = templates[0], {}
    headers: dict[File, dict[str, None]] = {}  # a chunk of JSON Lines may lack a field that its file has
    for file, template in templates:
        headers.setdefault(file, {}).update(dict.fromkeys(template.frame.columns))
    if headers := {file: own for file, own in headers.items() if own}:  # an API's last page may be empty
        first_file = next(iter(headers))
    for file, own in headers.items():
        if own != headers[first_file] and not (file.is_json and _mostly_alike(own, headers[first_file])):
            raise InputError(
                f"{first.name}: {file.label} has the columns {listing(list(own))}, but {first_file.label} "
                f"has {listing(list(headers[first_file]))}. Move one away, or name the files with a pattern: 'part-*'."
            )
    schemas = [template.frame.schema for _, template in templates]
    for header in dict.fromkeys(header for own in headers.values() for header in own):
        found = list(dict.fromkeys(schema.get(header, pl.Null()) for schema in schemas))
        found = [dtype for dtype in found if dtype != pl.Null] or found
        if len(found) == 1:
            types[header] = found[0]
        elif any(dtype.is_nested() for dtype in found):
            types[header] = with_all_fields(found)
        elif all(dtype.is_integer() and dtype != pl.UInt64 for dtype in found):
            types[header] = pl.Int64()
        elif all(dtype in (pl.Datetime, pl.Date) for dtype in found):
            types[header] = pl.Datetime("us")
        else:
            types[header] = pl.String()
    notes = list(dict.fromkeys(note for _, template in templates for note in template.notes))
    return Table(first.name, pl.DataFrame(schema=types), all(template.typed for _, template in templates), notes=notes)


def _mostly_alike(one: Collection[str], other: Collection[str]) -> bool:
    """JSON leaves out a field that no record of a file has."""
    return 2 * len({*one} & {*other}) > min(len(one), len(other))


def cast_to_schema(table: Table, template: Table) -> Table:
    def column(header: str, dtype: pl.DataType) -> pl.Series:
        if header not in table.frame.columns:
            return pl.Series(header, dtype=dtype).clear(len(table))
        own = table.frame[header]
        if dtype == pl.String and own.dtype.is_numeric():
            return key_column(table, header)
        if dtype == pl.String and table.typed and not template.typed:
            return table.text(header)
        if dtype.is_nested() and own.dtype != dtype:
            return own.to_frame().select(conformed(pl.first(), own.dtype, dtype).alias(header)).to_series()
        return own.cast(dtype, strict=False)

    with parse_errors(table.name, "one table"):
        frame = pl.DataFrame([column(header, dtype) for header, dtype in template.frame.schema.items()])
    return replace(table, frame=frame, typed=template.typed, notes=template.notes)


def concat_tables(tables: Sequence[Table]) -> Table:
    """Tables of one schema, one below the other."""
    starts, templates = [0, *accumulate(map(len, tables))], [replace(t, frame=pl.DataFrame()) for t in tables]

    def locate(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return templates[at].place(row - starts[at])

    return replace(tables[0], frame=pl.concat([table.frame for table in tables]), locate=locate, origins=None)


def _non_empty(files: Sequence[File]) -> Sequence[File]:
    """Spark writes a file of no bytes for a part without rows."""
    paths = [Path(file.path) for file in files]
    return [
        f for f, path in zip(files, paths, strict=True) if f.label and path.exists() and path.stat().st_size
    ] or files[:1]


def _of_folder(table: Table, file: File, name: str) -> Table:
    if not file.label:
        return table
    # The day in a folder's name adds nothing to the times in its files.
    taken = {plain(header) for header in table.frame.columns}
    taken |= _TIMES if taken & _TIMES - {"time"} else set()
    more = [pl.lit(value, pl.String).alias(key) for key, value in file.partitions.items() if plain(key) not in taken]
    locate = table.locate
    return replace(
        table, name=name, frame=table.frame.with_columns(more), locate=lambda row: f"{file.label}, {locate(row)}"
    )


def _place(read: Callable[[], Iterator[Table]], number: int, row: int) -> str:
    return next(islice(read(), number, None)).place(row)


def _chunks_of(name: str, known: Collection[str], dialect: Dialect) -> Iterator[Table]:
    with _unpacked(name) as (file, raw):
        head, packed = file.read(HEAD_BYTES), file is not raw
    if head.startswith(PARQUET) and not packed:
        dialect.refuse_for(name, "Parquet")
        return _parquet_chunks(name)
    head = head if len(head) < HEAD_BYTES else head[: head.rfind(b"\n") + 1]
    # In UTF-16, or with carriage returns alone, the byte of a line feed does not end each line.
    if head.startswith((PARQUET, *WORKBOOKS)) or b"\0" in head or b"\n" not in head:
        return _slices(name, known, dialect)
    layout = movielens_layout(head, dialect)
    code = dialect.encoding or ("latin-1" if layout else "utf-8")
    if not is_json(name, text := decode(name, head, code)):
        return _text_chunks(name, layout or find_layout(name, text, known, dialect), code)
    dialect.refuse_for(name, "JSON")
    if is_one_document(text):
        return _slices(name, known, dialect)
    return (read_json(name, text, line) for line, text in _blocks(name, code) if text.strip())


def _slices(name: str, known: Collection[str], dialect: Dialect) -> Iterator[Table]:
    """Of a file that can only be read whole."""
    remedy = "Save it as Parquet, or as CSV or JSON Lines in UTF-8, which are read in pieces."
    require_memory(2 * Path(name).expanduser().stat().st_size, f"Reading {name} whole", remedy)
    table = read_table(name, "events", known, dialect)
    for first in range(0, max(1, len(table)), CHUNK_ROWS):
        rows = np.arange(first, min(first + CHUNK_ROWS, len(table)))
        origins = rows if table.origins is None else table.origins[rows]
        yield replace(table, frame=table.frame.slice(first, CHUNK_ROWS), origins=origins)


def _parquet_chunks(name: str) -> Iterator[Table]:
    import pyarrow.parquet as pq

    with parse_errors(name, DAMAGED_PARQUET), Path(name).expanduser().open("rb") as file:
        limits.check_parquet(name, file, os.fstat(file.fileno()).st_size)
        parquet, first = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20), 0
        rows = min(CHUNK_ROWS, CHUNK_CELLS // max(1, parquet.metadata.num_columns))
        for batch in parquet.iter_batches(rows, use_threads=False):
            yield replace(typed_table(name, pl.DataFrame(batch)), origins=first + np.arange(len(batch)))
            first += len(batch)
        if not first:
            yield typed_table(name, pl.DataFrame(parquet.schema_arrow.empty_table()))


def _text_chunks(name: str, layout: Layout, encoding: str) -> Iterator[Table]:
    """Cut between rows, and so never within a quoted value of several lines."""
    mark = re.escape(layout.separator[-1])
    opens = rf"(?:(?<![^{mark}\n])|(?<=[{mark}\n] ))"  # elsewhere, a quotation mark is a character like any other
    whole_rows = re.compile(rf'(?:(?:[^"\n]++|{opens}"(?:[^"]++|"")*+"|(?!{opens})")*+\n)*+')
    text, above = "", layout.skipped_lines
    for line, more in _blocks(name, encoding):
        text += body_of(more, max(0, above + 1 - line))
        rows = whole_rows.match(text) if layout.quote and '"' in text else None
        end = len(text) if rows is None or len(text) - rows.end() > HEAD_BYTES else rows.end()
        body, text = text[:end], text[end:]
        if body:
            yield read_body(name, body, layout)
            layout = replace(layout, skipped_lines=layout.skipped_lines + body.count("\n"))
    yield read_body(name, text, layout)


def _blocks(name: str, encoding: str) -> Iterator[tuple[int, str]]:
    """Whole lines, about a chunk of them at a time, after the number of the first."""
    line = 1
    with _unpacked(name) as (file, raw):
        while block := file.read(CHUNK_ROWS * ROW_BYTES):
            if len(rest := file.readline(limits.LINE_BYTES + 1)) > limits.LINE_BYTES:
                raise limits.long_line(name, line + block.count(b"\n"))
            limits.check_unpacked(name, file.tell(), raw.tell())
            limits.check_lines(name, text := decode(name, block + rest, encoding, line), line)
            yield line, text
            line += text.count("\n")


@contextmanager
def _unpacked(name: str) -> Iterator[tuple[BufferedIOBase, BufferedIOBase]]:
    """A file's content, and the file itself, which is the same unless it is gzipped."""
    with file_errors(name), Path(name).expanduser().open("rb") as raw:
        yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP) else raw, raw

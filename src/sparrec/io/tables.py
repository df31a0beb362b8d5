"""Any file or table that the user hands over, as a `Table`. A file's content, not its name, says what it is."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from sparrec.errors import InputError
from sparrec.io import limits
from sparrec.io.columns import listing
from sparrec.io.delimited import read_delimited
from sparrec.io.dialect import PLAIN, Dialect, header_rows, movielens_layout
from sparrec.io.fork_safety import check_fork_safety
from sparrec.io.records import frame_of, frame_of_records
from sparrec.io.table import HEAD_ROWS, Table, distinct_headers, find_header, text_table
from sparrec.spelling import option


class ArrowStream(Protocol):
    """What pandas, Polars and Arrow tables have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source = str | os.PathLike[str] | ArrowStream | pl.LazyFrame | Sequence[Mapping[str, Any]]

PARQUET, GZIP, WORKBOOKS = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
DAMAGED_PARQUET = "Parquet. It may be cut short or damaged"


def read_table(source: Source, what: str, known: Collection[str], dialect: Dialect = PLAIN) -> Table:
    """`what` names a table that has no path. A row with `known` names is the header, whatever stands above it."""
    check_fork_safety()
    if not isinstance(source, str | os.PathLike):
        name = f"the {what} table"
        dialect.refuse_for(name, "no file")
        with parse_errors(name, "a table"):
            return typed_table(name, frame_of(source, what))
    name, content = os.fspath(source), _read_bytes(source)
    if content.startswith(PARQUET):
        dialect.refuse_for(name, "Parquet")
        with parse_errors(name, DAMAGED_PARQUET):
            limits.check_parquet(name, BytesIO(content), len(content))
            return typed_table(name, pl.read_parquet(BytesIO(content)))
    if content.startswith(WORKBOOKS):
        return _read_workbook(name, content, known, dialect)
    layout = movielens_layout(content, dialect)
    text = decode(name, content, dialect.encoding or ("latin-1" if layout else "utf-8"))
    del content
    if not is_json(name, text):
        return read_delimited(name, text, known, dialect, layout)
    dialect.refuse_for(name, "JSON")
    return read_json(name, text)


def is_json(name: str, text: str) -> bool:
    looks_so = re.match(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$', text)
    return bool(looks_so) or Path(name).suffix.lower() in (".jsonl", ".ndjson")


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    name = os.fspath(path)
    with file_errors(name):
        content = Path(name).expanduser().read_bytes()
        if not content.startswith(GZIP):
            return content
        file, unpacked = gzip.GzipFile(fileobj=(packed := BytesIO(content))), BytesIO()
        while unpacked.write(file.read(limits.READ_BYTES)):
            limits.check_unpacked(name, unpacked.tell(), packed.tell())
        return unpacked.getvalue()


@contextmanager
def file_errors(name: str) -> Iterator[None]:
    """Says in plain words why a file could not be read."""
    if re.match(r"[\w+]{2,}:/.*(:.*@|password=)", name):  # no message may repeat it
        raise InputError("A file is needed here, not a URL.")
    if os.path.isdir(name):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
        raise InputError(f"{name} is a folder. Name a file in it.")
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Check the path.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{name} is a gzip file that is cut short or damaged. Copy or export it again.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot be opened: {getattr(error, 'strerror', None) or error}.") from None


def decode(name: str, content: bytes, encoding: str, first_line: int = 1) -> str:
    """The text of a file, without a byte-order mark and with one kind of line end."""
    remedy = (
        f"Name the file's encoding, such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}. "
        "If it is no text file, export it as CSV, Parquet, JSON Lines or an Excel workbook."
    )
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + first_line
        raise InputError(f"{name}, line {line}: this is not {encoding} text. {remedy}") from None
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown {option('encoding')} {encoding!r}. Usual ones are utf-8, cp1252 and utf-16."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + first_line
        raise InputError(f"{name}, line {line}: a NUL character has no place in {encoding} text. {remedy}")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def parse_errors(name: str, kind: str) -> Iterator[None]:
    """Libraries raise all sorts of errors for a damaged file, and their native code may panic."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{name} cannot be read as {kind} ({reason}).") from error


def typed_table(name: str, frame: pl.DataFrame) -> Table:
    limits.check_columns(name, frame.width)
    headers = distinct_headers(frame.columns)
    if uuids := [_uuids(column) for column in frame if _holds_uuids(column)]:
        frame = frame.with_columns(uuids)
    return Table(
        name, frame if headers == frame.columns else frame.rename(dict(zip(frame.columns, headers, strict=True)))
    )


def _holds_uuids(column: pl.Series) -> bool:
    """Parquet keeps a UUID as 16 bytes, which are next to never all printable."""
    if column.dtype != pl.Binary or not (column.bin.size() == 16).all():
        return False
    return not column.bin.encode("hex").str.contains("^([2-7].)+$").all()


def _uuids(column: pl.Series) -> pl.Series:
    return column.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")


def read_json(name: str, text: str, first_line: int = 1) -> Table:
    def lines() -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in enumerate(text.split("\n"), first_line) if line.strip())

    if not text.strip():
        raise InputError(f"{name} is empty.")
    limits.check_json(name, text.encode())
    if first_line == 1 and is_one_document(text):
        with parse_errors(name, "JSON"):
            return typed_table(name, frame_of(_listed(json.loads(text)), f"content of {name}"))
    limits.check_lines(name, text, first_line)
    limits.check_json_fields(name, text)
    with parse_errors(name, "JSON Lines"):
        frame = _read_ndjson_exactly(name, text)
        if frame is None:  # Python's parser is slower, but it names the line, and takes NaN and mixed types
            frame = frame_of_records([_json_record(name, number, line) for number, line in lines()])
    return replace(typed_table(name, frame), locate=lambda row: f"line {next(islice(lines(), row, None))[0]}")


def is_one_document(text: str) -> bool:
    """A JSON array, an object over several lines, or a lone object around a list. Anything else is JSON Lines."""
    return bool(re.match(r'\s*(\[|\{[ \t]*\n|\{\s*"\w+"\s*:\s*\[\s*((\{[^\n]*)?\]\s*\}\s*$|\{?[ \t]*\n))', text))


def _listed(document: Any) -> Any:
    """An API's answer wraps its records, as in `{"orders": [...]}`."""
    if not isinstance(document, dict):
        return document
    only = next(iter(document.values())) if len(document) == 1 else None
    return only if isinstance(only, list) else [document]


def _read_ndjson_exactly(name: str, text: str) -> pl.DataFrame | None:
    """None where Polars fails, or may have rounded a long id to a float."""
    try:
        content = text.encode()
        schema = pl.scan_ndjson(content, infer_schema_length=None).collect_schema()
        limits.check_columns(name, sum(map(_leaves, schema.dtypes())))
        frame = pl.read_ndjson(content, schema=schema)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    return None if any(map(_may_be_rounded, frame)) else frame


def _may_be_rounded(column: pl.Series) -> bool:
    if column.dtype == pl.Struct:
        return any(map(_may_be_rounded, column.struct.unnest()))
    if column.dtype == pl.List:
        return _may_be_rounded(column.explode())
    return column.dtype.is_float() and (column.abs() >= 2**53).any()


def _leaves(dtype: Any) -> int:
    """Each field of a nested record is a column of its own in memory."""
    if isinstance(dtype, pl.Struct):
        return sum(_leaves(field.dtype) for field in dtype.fields)
    return _leaves(dtype.inner) if isinstance(dtype, pl.List) else 1


def _json_record(name: str, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{name}, line {number}: {line[:80]!r} is not a JSON object. Each line needs a whole one.")
    return record


def _read_workbook(name: str, content: bytes, known: Collection[str], dialect: Dialect) -> Table:
    """The first sheet whose header has the most known names."""
    import fastexcel

    dialect.refuse_for(name, "a workbook", takes_header=True)
    with parse_errors(name, "an Excel workbook. If it is a zip archive, unpack it first"):
        if content.startswith(WORKBOOKS[0]):
            limits.check_workbook(name, BytesIO(content), len(content))
        book = fastexcel.read_excel(content)
        sheets = {
            sheet: book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for sheet in book.sheet_names
        }
    headers = {sheet: find_header(cells.head(HEAD_ROWS).rows(), known) for sheet, cells in sheets.items() if len(cells)}
    if not headers:
        raise InputError(f"{name} is empty.")
    sheet = max(headers, key=lambda sheet: headers[sheet][1])
    cells, (at, matches) = sheets[sheet], headers[sheet]
    first, names, notes = at + 1, cells.row(at), tuple[str, ...]()
    if dialect.header or (matches < 2 and len(dialect.earlier_header) == cells.width):
        names = tuple(dialect.header or dialect.earlier_header)
        if len(names) != cells.width:
            raise InputError(
                f"{name} has {cells.width} columns, but {option('header')} names {len(names)}. Name each, in order."
            )
        skipped, notes = header_rows(name, cells[at : at + HEAD_ROWS].rows(), names, matches > 1)
        first = at + skipped
    table = text_table(name, cells[first:], names, lambda row: f"sheet {sheet!r}, row {first + row + 1}")
    others = [other for other in headers if other != sheet]
    unread = [f"Only the sheet {sheet!r} of {name} was read, not {listing(others)}."] * bool(others)
    return replace(table, notes=[*unread, *notes])

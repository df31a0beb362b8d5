"""Any file or table that the user hands over, as a `Table`. A file's content, not its name, says what it is."""

import gzip
import json
import math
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

import numpy as np
import polars as pl

from sparrec.errors import InputError
from sparrec.io import limits
from sparrec.io.columns import listing
from sparrec.io.delimited import movielens_layout, read_delimited
from sparrec.io.fork_safety import check_fork_safety
from sparrec.io.ids import key_of
from sparrec.io.table import HEAD_ROWS, Table, distinct_headers, find_header, text_table
from sparrec.spelling import option


class ArrowStream(Protocol):
    """What pandas, Polars and Arrow tables have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source = str | os.PathLike[str] | ArrowStream | pl.LazyFrame | Sequence[Mapping[str, Any]]

PARQUET, GZIP, WORKBOOKS = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
DAMAGED_PARQUET = "Parquet. It may be cut short or damaged"


def read_table(source: Source, what: str, known: Collection[str], encoding: str | None = None) -> Table:
    """`what` names a table that has no path. A row with `known` names is the header, whatever stands above it."""
    check_fork_safety()
    if not isinstance(source, str | os.PathLike):
        name = f"the {what} table"
        with parse_errors(name, "a table"):
            return typed_table(name, _frame_of(source, what))
    name, content = os.fspath(source), _read_bytes(source)
    if content.startswith(PARQUET):
        with parse_errors(name, DAMAGED_PARQUET):
            limits.check_parquet(name, BytesIO(content), len(content))
            return typed_table(name, pl.read_parquet(BytesIO(content)))
    if content.startswith(WORKBOOKS):
        return _read_workbook(name, content, known)
    layout = movielens_layout(content)
    text = decode(name, content, encoding or ("latin-1" if layout else "utf-8"))
    del content
    return read_json(name, text) if is_json(name, text) else read_delimited(name, text, known, layout)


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


def _frame_of(source: Any, what: str) -> pl.DataFrame:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        objects = [column_of(column.name, column.to_list()) for column in source if column.dtype == pl.Object]
        return source.with_columns(objects) if objects else source
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        return _frame_of_records(source)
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


def _frame_of_records(records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    keys = dict.fromkeys(key for record in records for key in record)
    limits.check_columns("The table", len(keys))
    limits.check_grid("The table", len(records), len(keys), sum(map(len, records)))
    return pl.DataFrame([column_of(str(key), [record.get(key) for record in records]) for key in keys])


def column_of(header: str, values: list[Any]) -> pl.Series:
    """Values of one type keep it. A mixture, such as 42 and "A7", becomes text."""
    types = set(map(type, values)) - {type(None)}
    if types & {tuple, set, np.ndarray} or (list in types and len(types) == 1):
        values = [_as_list(value) if isinstance(value, list | tuple | set | np.ndarray) else value for value in values]
        types = set(map(type, values)) - {type(None)}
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


def read_json(name: str, text: str, first_line: int = 1) -> Table:
    def lines() -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in enumerate(text.split("\n"), first_line) if line.strip())

    if not text.strip():
        raise InputError(f"{name} is empty.")
    limits.check_json(name, text.encode())
    if text.lstrip().startswith("["):
        with parse_errors(name, "JSON"):
            return typed_table(name, _frame_of(json.loads(text), f"content of {name}"))
    limits.check_lines(name, text, first_line)
    limits.check_json_fields(name, text)
    with parse_errors(name, "JSON Lines"):
        frame = _read_ndjson_exactly(name, text)
        if frame is None:  # Python's parser is slower, but it names the line, and takes NaN and mixed types
            frame = _frame_of_records([_json_record(name, number, line) for number, line in lines()])
    return replace(typed_table(name, frame), locate=lambda row: f"line {next(islice(lines(), row, None))[0]}")


def _read_ndjson_exactly(name: str, text: str) -> pl.DataFrame | None:
    """None where Polars fails, or may have rounded a long id to a float."""
    try:
        content = text.encode()
        schema = pl.scan_ndjson(content, infer_schema_length=None).collect_schema()
        limits.check_columns(name, sum(map(_leaves, schema.dtypes())))
        frame = pl.read_ndjson(content, schema=schema)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    return None if any(column.dtype.is_float() and (column.abs() >= 2**53).any() for column in frame) else frame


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


def _read_workbook(name: str, content: bytes, known: Collection[str]) -> Table:
    """The first sheet whose header has the most known names."""
    import fastexcel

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
    cells, at = sheets[sheet], headers[sheet][0]
    table = text_table(name, cells[at + 1 :], cells.row(at), lambda row: f"sheet {sheet!r}, row {at + row + 2}")
    others = [other for other in headers if other != sheet]
    return replace(table, notes=[f"Only the sheet {sheet!r} of {name} was read, not {listing(others)}."] * bool(others))

"""Text with separators: CSV and its relatives, RecBole's atomic files and MovieLens' own. DuckDB parses the rows."""

import glob
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from sparrec.errors import InputError
from sparrec.io.dialect import GENRES, SPACE, U_ITEM, UNIT_SEPARATOR, Dialect, Layout, find_layout, records
from sparrec.io.formulas import unescape
from sparrec.io.limits import LINE_BYTES, check_columns, check_lines, long_line
from sparrec.io.table import Table, text_table

_SEPARATOR_BYTES = 4  # the most that DuckDB takes
_WHOLLY_QUOTED = r'^"(?:[^"]|"")*"$'


def read_delimited(name: str, text: str, known: Collection[str], dialect: Dialect, layout: Layout | None) -> Table:
    check_lines(name, text)
    layout = layout or find_layout(name, text, known, dialect)
    return read_body(name, body_of(text, layout.skipped_lines), layout)


def body_of(text: str, skipped_lines: int) -> str:
    return "".join(text.split("\n", skipped_lines)[skipped_lines:])


def read_body(name: str, body: str, layout: Layout) -> Table:
    """Rows without a header, which follow the lines that the layout skips."""
    check_columns(name, len(layout.headers))
    body = _without_padding(body, layout)
    cells, quoting = _cells(name, body, layout)

    def locate(row: int) -> str:
        lines = (line for line, cells in records(name, body, quoting) if cells)
        return f"line {next(islice(lines, row, None), 1) + layout.skipped_lines}"

    table = text_table(name, cells, layout.headers, locate)
    frame = table.frame.select(unescape(pl.all()))
    table = replace(table, frame=_join_genres(frame) if layout is U_ITEM else frame, notes=list(layout.notes))
    if '"' in body and body.count("\n") > len(cells):
        problem = "runs over several lines. If those are rows, remove the quotation mark that it begins with."
        for column in (column for column in table.frame if _holds_rows(column, layout).any()):
            table.notes.append(str(table.error(column.name, _holds_rows(column, layout), problem)))
    return table


def _without_padding(body: str, layout: Layout) -> str:
    """A row of nothing but padding becomes an empty line, so that its width does not matter."""
    mark = re.escape(layout.separator[-1])
    # Quoted values are put back whole, as a line within one is no row.
    quoted = rf'(?<![^{mark}\n]) ?"(?:[^"]++|"")*+"' if layout.quote else "(?!)"
    if layout.separator == SPACE and any(run in f"\n{body}\n" for run in ("  ", "\n ", " \n")):  # aligned columns
        body = re.sub(r'("[^"]*")|(?<![^ \n]) +| +(?![^\n])', r"\1", body)
    padding = rf"[ \t\xa0\x1a{mark}]+(?=\n|\Z)"
    if not re.search(rf"\n{padding}", f"\n{body}"):
        return body
    return re.sub(rf"({quoted})|(?<![^\n]){padding}", r"\1", body)


def _cells(name: str, body: str, layout: Layout) -> tuple[pl.DataFrame, Layout]:
    """By the first way of quoting under which all rows are whole, and that way."""
    import duckdb  # slow to load, and tables in memory do without it

    joined, reasons = None, []
    for quoting in _quotings(body, layout):
        try:
            cells = _parse(body, quoting)
        except duckdb.Error as error:
            reasons.append(str(error))
            continue
        if quoting.quote != layout.quote:
            # Text with tabs is seldom quoted. Elsewhere, a mark that its value does not close is a mistake to point at.
            if layout.separator == "\t" or not any((column.str.count_matches('"') % 2 > 0).any() for column in cells):
                return _unquoted(cells), quoting
            continue
        if not (_may_hold_rows(body, quoting) and any(_holds_rows(column, layout).any() for column in cells)):
            return cells, quoting
        joined = joined or (cells, quoting)
    if joined:
        return joined
    raise _broken_row(name, body, replace(layout, escape="\\") if _escapes(body) else layout, reasons[0])


def _quotings(body: str, layout: Layout) -> Iterator[Layout]:
    yield layout
    if not layout.quote or '"' not in body:
        return
    if _escapes(body):
        yield replace(layout, escape="\\")
    yield replace(layout, quote="")


def _escapes(body: str) -> bool:
    return '\\"' in body


def _may_hold_rows(body: str, layout: Layout) -> bool:
    return layout.separator == "\t" and bool(layout.quote) and '"' in body


def _holds_rows(column: pl.Series, layout: Layout) -> pl.Series:
    """Two stray quotation marks make one value of all the rows between them. Prose has commas, but seldom tabs."""
    if layout.separator != "\t":
        mark = pl.escape_regex(layout.separator[-1])
        row = rf"\n([^\n{mark}]*{mark}){{{min(len(layout.headers), 99) - 1}}}[^\n{mark}]*"
        return column.str.contains(rf"^[^\n]*({row})+\n[^\n]*$").fill_null(False) & (len(layout.headers) > 1)
    return (column.str.contains("\n", literal=True) & column.str.contains("\t", literal=True)).fill_null(False)


def _unquoted(cells: pl.DataFrame) -> pl.DataFrame:
    """A value that is quoted as usual stays the same value where another row has a stray mark."""
    inner = pl.all().str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
    return cells.select(pl.when(pl.all().str.contains(_WHOLLY_QUOTED)).then(inner).otherwise(pl.all()))


def _parse(body: str, layout: Layout) -> pl.DataFrame:
    import duckdb

    columns, separator = [str(number) for number in range(len(layout.headers))], layout.separator
    if not body or body.isspace():
        return pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
    if len(separator.encode()) > _SEPARATOR_BYTES:
        body, separator = body.replace(separator, UNIT_SEPARATOR), UNIT_SEPARATOR
    with TemporaryDirectory(prefix="sparrec-") as folder:
        # DuckDB gets a UTF-8 copy, and never the user's path, which it might take for a pattern or a URL.
        copy = Path(folder, "rows.csv")
        copy.write_text(body, encoding="utf-8", newline="")
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config={**offline, "temp_directory": folder}) as connection:
            connection.execute("SET enable_progress_bar = false")
            return connection.read_csv(
                glob.escape(str(copy)),
                auto_detect=False,
                header=False,
                hive_partitioning=False,  # or a temporary folder such as job=12 would add a column
                columns=dict.fromkeys(columns, "VARCHAR"),
                sep=separator,
                quotechar=layout.quote,
                escapechar=layout.quote and layout.escape,
            ).pl()


def _broken_row(name: str, body: str, layout: Layout, reason: str) -> InputError:
    width = len(layout.headers)
    for line, cells in records(name, body, layout, strict=True):
        if len(layout.separator.join(cells).encode()) >= LINE_BYTES:
            return long_line(name, line + layout.skipped_lines)
        if 0 < len(cells) < width or any(cells[width:]):
            remedy = "Complete or remove the line"
            if len(cells) > width:
                remedy = f"Put quotation marks around a value that contains {layout.separator!r}"
            return InputError(
                f"{name}, line {line + layout.skipped_lines}: {layout.separator.join(cells)[:80]!r} has "
                f"{len(cells)} field{'s' * (len(cells) > 1)}, but there are {width} columns. {remedy}."
            )
    return InputError(f"{name} cannot be read as a table: {reason.splitlines()[0]}")


def _join_genres(films: pl.DataFrame) -> pl.DataFrame:
    """u.item has a column of flags for each genre, and a date where the other files have a year."""
    genres = [pl.when(pl.col(genre) == "1").then(pl.lit(genre)) for genre in GENRES]
    return films.select(
        "item_id",
        "title",
        year=pl.col("release_date").str.extract(r"(\d{4})"),
        genres=pl.concat_str(genres, separator="|", ignore_nulls=True).replace("", None),
    )

"""Text with separators: CSV and its relatives, RecBole's atomic files and MovieLens' own."""

import csv
import glob
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from sparrec.errors import InputError
from sparrec.io.formulas import unescape
from sparrec.io.limits import LINE_BYTES, check_columns, check_lines, long_line
from sparrec.io.table import HEAD_ROWS, Table, find_header, text_table

SEPARATORS = (",", ";", "\t", "|")
UNIT_SEPARATOR = "\x1f"  # one character that no text contains


@dataclass(frozen=True)
class Layout:
    separator: str
    headers: tuple[str, ...]
    skipped_lines: int = 0  # the header, and all above it
    quote: str = '"'


_RATINGS = ("user_id", "item_id", "rating", "timestamp")
_GENRES = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama", "Fantasy",
    "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western",
)  # fmt: skip
_U_ITEM = Layout("|", ("item_id", "title", "release_date", "video_release_date", "url", *_GENRES), quote="")
_MOVIELENS = {
    rb"\d+\t\d+\t[0-5](\.\d)?\t\d{9,10}": Layout("\t", _RATINGS),
    rb"\d+::\d+::[0-5](\.\d)?::\d{9,10}": Layout("::", _RATINGS),
    rb"\d+::[^\n]+ \(\d{4}\)::[^:\n]*": Layout("::", ("item_id", "title", "genres"), quote=""),
    rb"\d+(\|[^|\n]*){4}(\|[01]){19}": _U_ITEM,
}


def movielens_layout(content: bytes) -> Layout | None:
    """MovieLens' files have no header, so the shape of the first line says which one this is."""
    return next(
        (layout for shape, layout in _MOVIELENS.items() if re.match(rb"\s*%b\s*?(\n|$)" % shape, content)), None
    )


def read_delimited(name: str, text: str, known: Collection[str], layout: Layout | None = None) -> Table:
    check_lines(name, text)
    layout = layout or find_layout(name, text, known)
    return read_body(name, body_of(text, layout.skipped_lines), layout)


def body_of(text: str, skipped_lines: int) -> str:
    return "".join(text.split("\n", skipped_lines)[skipped_lines:])


def read_body(name: str, body: str, layout: Layout) -> Table:
    """Rows without a header, which follow the lines that the layout skips."""
    check_columns(name, len(layout.headers))
    body = _without_padding(body, layout)

    def locate(row: int) -> str:
        lines = (line for line, cells in _records(name, body, layout) if cells)
        return f"line {next(islice(lines, row, None), 1) + layout.skipped_lines}"

    table = text_table(name, _cells(name, body, layout), layout.headers, locate)
    frame = table.frame.select(unescape(pl.all()))
    return replace(table, frame=_join_genres(frame) if layout is _U_ITEM else frame)


def _without_padding(body: str, layout: Layout) -> str:
    """A row of nothing but padding becomes an empty line, so that its width does not matter."""
    mark = re.escape(layout.separator[-1])
    padding = rf"[ \t\xa0\x1a{mark}]+(?=\n|\Z)"
    if not re.search(rf"\n{padding}", f"\n{body}"):
        return body
    # Quoted values are put back whole, as a line within one is no row.
    quoted = rf'(?<![^{mark}\n]) ?"(?:[^"]++|"")*+"' if layout.quote else "(?!)"
    return re.sub(rf"({quoted})|(?<![^\n]){padding}", r"\1", body)


def find_layout(name: str, text: str, known: Collection[str]) -> Layout:
    """The separator that gives a header with the most known names or, failing that, the most regular rows."""
    scores = {}
    for separator in SEPARATORS:
        records = _records(name, text, Layout(separator, ()))
        head = list(islice(((line, cells) for line, cells in records if "".join(cells).strip()), HEAD_ROWS))
        if not head:
            raise InputError(f"{name} is empty.")
        at, matches = find_header([cells for _, cells in head], known)
        line, headers = head[at]
        widths = [len(cells) for _, cells in head[at:]]
        score = (matches if matches > 1 else 0, widths.count(len(headers)) if len(headers) > 1 else 0, len(headers))
        skipped = line + "".join(headers).count("\n")
        while not headers[-1].strip() and len(headers) > min(widths):  # a separator that only the header ends with
            headers.pop()
        scores[Layout(separator, tuple(headers), skipped)] = score
    best = max(scores, key=scores.__getitem__)
    # RecBole never quotes, so there a title may begin with a quotation mark.
    return replace(best, quote="") if best.separator == "\t" and best.headers[0].endswith(":token") else best


def _cells(name: str, body: str, layout: Layout) -> pl.DataFrame:
    import duckdb  # slow to load, and tables in memory do without it

    columns = [str(number) for number in range(len(layout.headers))]
    if not body or body.isspace():
        return pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
    with TemporaryDirectory(prefix="sparrec-") as folder:
        # DuckDB gets a UTF-8 copy, and never the user's path, which it might take for a pattern or a URL.
        copy = Path(folder, "rows.csv")
        copy.write_text(body, encoding="utf-8", newline="")
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config={**offline, "temp_directory": folder}) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                return connection.read_csv(
                    glob.escape(str(copy)),
                    auto_detect=False,
                    header=False,
                    hive_partitioning=False,  # or a temporary folder such as job=12 would add a column
                    columns=dict.fromkeys(columns, "VARCHAR"),
                    sep=layout.separator,
                    quotechar=layout.quote,
                    escapechar=layout.quote,
                ).pl()
            except duckdb.Error as error:
                raise _broken_row(name, body, layout, str(error)) from None


def _records(name: str, text: str, layout: Layout, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line. Slow: only for the top of a file, and for pointing at a mistake."""
    delimiter = layout.separator if len(layout.separator) == 1 else UNIT_SEPARATOR
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))
    reader = csv.reader(
        (line[0].replace(layout.separator, delimiter) for line in re.finditer(r".*\n|.+", text)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if layout.quote else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise InputError(
                f"{name}, line {line + layout.skipped_lines}: a quotation mark is not closed where its value ends. "
                'Put the whole value in quotation marks, and double those inside it: "a ""b"" c".'
            ) from None


def _broken_row(name: str, body: str, layout: Layout, reason: str) -> InputError:
    width = len(layout.headers)
    for line, cells in _records(name, body, layout, strict=True):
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
    genres = [pl.when(pl.col(genre) == "1").then(pl.lit(genre)) for genre in _GENRES]
    return films.select(
        "item_id",
        "title",
        year=pl.col("release_date").str.extract(r"(\d{4})"),
        genres=pl.concat_str(genres, separator="|", ignore_nulls=True).replace("", None),
    )

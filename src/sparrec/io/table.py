"""A table as it arrived, which can say where each of its rows came from."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import Self

import numpy as np
import polars as pl

from sparrec.errors import InputError
from sparrec.io.columns import plain
from sparrec.io.limits import check_columns

HEAD_ROWS = 100  # how far down a header is looked for


@dataclass
class ParseHints:
    """What a chunk of a large log is told about the others, so that it is parsed as they are."""

    non_numeric: set[str] = field(default_factory=set)  # headers of ids that are not all numbers
    decimal_marks: dict[str, str] = field(default_factory=dict)  # by header
    spellings: dict[str, str] = field(default_factory=dict)  # event word → how it was first written
    has_times: bool = False
    time_format: str | None = None
    top_rating: float | None = None
    lookups: dict[str, pl.DataFrame] = field(default_factory=dict)  # by header: the value that each key gives it


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    frame: pl.DataFrame
    typed: bool = True  # false where every cell arrived as text
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    origins: np.ndarray | None = None  # the row in the source of each row here, once some are gone
    notes: list[str] = field(default_factory=list)
    hints: ParseHints = field(default_factory=ParseHints)

    def __len__(self) -> int:
        return self.frame.height

    def select(self, keep: np.ndarray) -> Self:
        if keep.all():
            return self
        origins = np.flatnonzero(keep) if self.origins is None else self.origins[keep]
        return replace(self, frame=self.frame.filter(keep), origins=origins)

    def take(self, rows: np.ndarray) -> Self:
        """These rows, which are in rising order."""
        if len(rows) == len(self):
            return self
        return replace(self, frame=self.frame[rows], origins=rows if self.origins is None else self.origins[rows])

    def without_rows(self) -> Self:
        return replace(self, frame=pl.DataFrame(schema=self.frame.schema), origins=None)

    def copied(self) -> Self:
        """So that a few rows keep no others alive."""
        return replace(self, frame=pl.DataFrame.deserialize(BytesIO(self.frame.serialize())))

    def place(self, row: int) -> str:
        return self.locate(row if self.origins is None else int(self.origins[row]))

    def error(self, header: str, wrong: pl.Series | np.ndarray, problem: str) -> InputError:
        """The error for the first cell of a column that is marked as `wrong`."""
        row = int(pl.Series(wrong).arg_true()[0])
        value = str(self.frame[header][row])[:80]
        return InputError(f"{self.name}, {self.place(row)}: {value!r} in column {header!r} {problem}")

    def text(self, header: str) -> pl.Series:
        """A column of single values as text, with null for a blank."""
        column = self.frame[header]
        if not self.typed:
            return column
        try:
            text = column.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise InputError(
                f"{self.name}: column {header!r} holds {column.dtype}, but each row needs one number or text there."
            ) from None
        return text if column.dtype.is_numeric() else blank_out(text, text.str.strip_chars() == "")


def blank_out(column: pl.Series, where: pl.Series) -> pl.Series:
    return column.clone().scatter(where.arg_true(), None) if where.any() else column


def find_header(rows: Sequence[Sequence[str | None]], known: Collection[str]) -> tuple[int, int]:
    """Which row is the header, below any title, and how strongly its `known` names say so."""
    filled = [[cell for cell in row if cell and cell.strip()] for row in rows]
    # One word such as "client" may be a value, but "client_id" is not.
    names = [{name for name in map(plain, row) if name in known} for row in filled]
    matches = [sum(2 if len(name) > 3 and name.endswith("id") else 1 for name in row) for row in names]
    if max(matches) > 1:
        return matches.index(max(matches)), max(matches)
    widest = max(map(len, filled))
    first_wide = next(number for number, row in enumerate(filled) if len(row) > widest / 2 or not widest)
    return first_wide, matches[first_wide]


def distinct_headers(cells: Iterable[object]) -> list[str]:
    """A name for every column. One without a header is `(column 3)`, and the second `price` is `price (2)`."""
    headers: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for number, cell in enumerate(cells, 1):
        name = str("" if cell is None else cell).strip()
        if re.fullmatch(r"|\*|\^.*\$", name):  # Polars takes the last two for patterns
            name = f"(column {number})"
        header = name
        while header in headers:
            copies[name] += 1
            header = f"{name} ({copies[name] + 1})"
        headers[header] = None
    return list(headers)


def text_table(name: str, cells: pl.DataFrame, headers: Iterable[object], locate: Callable[[int], str]) -> Table:
    """Text cells without their padding, their empty rows, and the headers that joined files repeat."""
    check_columns(name, cells.width)
    frame = cells.select(pl.all().str.strip_chars().replace("", None))
    frame.columns = distinct_headers(headers)
    empty = pl.all_horizontal(pl.all().is_null())
    named = [(pl.nth(at) == header) for at, header in enumerate(frame.columns) if plain(header)]
    repeated = pl.all_horizontal(named).fill_null(False) if len(named) > 1 else pl.lit(False)
    keep = frame.select(~(empty | repeated)).to_series().to_numpy(writable=True)
    if len(frame) and all(re.fullmatch(":?--+:?", cell or "--") for cell in frame.row(0)):
        keep[0] = False  # a database's client rules a line below the header
    return Table(name, frame, typed=False, locate=locate).select(keep)

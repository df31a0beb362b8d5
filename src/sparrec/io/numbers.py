"""Numbers as people write them: 1234.5, 1.234,50 €, (2), 12 %."""

import numpy as np
import polars as pl

from sparrec.errors import InputError
from sparrec.io.table import HEAD_ROWS, Table, blank_out
from sparrec.spelling import option

_MISSING = r"(?i)^(#?n/?a|<na>|nan|nat|null|none|\\n|[-–—?]|\(not set\))$"
_MAYBE_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"
_DECORATION = r"[\s'\u2019\p{Sc}%]|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD)\b"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
    return rf"^[+-]?(?:{whole})(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?$"


_WITH_POINT, _WITH_COMMA = _number(".", ","), _number(",", ".")


def present_text(table: Table, header: str, also_missing: str | None = None) -> pl.Series:
    """A column as text, with null for `NA` and its like."""
    text = table.text(header).str.strip_chars()
    return blank_out(text, text.str.contains(f"{_MISSING}|{also_missing}" if also_missing else _MISSING))


def read_numbers(table: Table, header: str, role: str) -> np.ndarray:
    """A column that must hold numbers, with NaN where one is missing."""
    numbers, wrong = try_numbers(table, header)
    if wrong.any():
        raise table.error(
            header, wrong, f"is not a number. Correct it, or do without the column: {option('columns', {role: ''})}"
        )
    return numbers


def try_numbers(table: Table, header: str) -> tuple[np.ndarray, np.ndarray]:
    """A column's numbers, and marks for the cells that hold something else."""
    column = table.frame[header]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64).to_numpy()
        return numbers, np.isinf(numbers)
    text = present_text(table, header)
    parsed = text.cast(pl.Float64, strict=False)
    unusual = parsed.null_count() > text.null_count() or table.hints.decimal_marks.get(header) == ","
    if unusual or text.str.contains(_MAYBE_THOUSANDS).any():
        parsed = _parse_written(table, header, text)
    numbers = parsed.to_numpy()
    return numbers, text.is_not_null().to_numpy() & ~np.isfinite(numbers)


def _parse_written(table: Table, header: str, text: pl.Series) -> pl.Series:
    bare = _undecorated(text)
    point, comma = bare.str.contains(_WITH_POINT), bare.str.contains(_WITH_COMMA)
    mark = table.hints.decimal_marks.get(header) or mark_of(_votes(bare)) or mark_of(_votes(_other_cells(table)))
    if mark is None and (point | comma).all() and (unsure := bare.str.contains(",", literal=True)).any():
        raise table.error(
            header, unsure, "may have a decimal comma or a thousands separator. Write it as 1234 or as 1.234 instead."
        )
    return _with_mark(text, blank_out(bare, ~(comma if mark == "," else point)), mark)


def _with_mark(text: pl.Series, bare: pl.Series, mark: str | None) -> pl.Series:
    if mark == ",":
        bare = bare.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    else:
        bare = bare.str.replace_all(",", "", literal=True)
    return bare.cast(pl.Float64, strict=False) / (1 + 99 * text.str.ends_with("%").cast(pl.Int32))


def each_with_point(text: pl.Series, lenient: bool) -> pl.Series:
    """Numbers that share no convention, each read by itself. One that is none is refused or, if `lenient`, null."""
    text = text.str.strip_chars()
    text = blank_out(text, (text == "") | text.str.contains(_MISSING)).replace({"true": "1", "false": "0"})
    bare = _undecorated(text)
    point, comma = bare.str.contains(_WITH_POINT), bare.str.contains(_WITH_COMMA)
    unsure = point & comma & bare.str.contains(",", literal=True)
    numbers = _with_mark(text, blank_out(bare, ~point | unsure), ".")
    numbers = numbers.fill_null(_with_mark(text, blank_out(bare, ~comma | point), ","))
    numbers = blank_out(numbers, ~numbers.is_finite())
    if not lenient and (wrong := text.is_not_null() & numbers.is_null()).any():
        raise InputError(f"{text.filter(wrong)[0]!r} in {text.name!r} is not plainly a number. Write it as 1234.5.")
    return numbers.alias(text.name)


def _undecorated(text: pl.Series) -> pl.Series:
    bare = text.str.replace_all(_DECORATION, "").str.replace("[−–]", "-")
    return bare.str.replace(r"^\((.+)\)$|^([^-]+)-$", "-${1}${2}")  # accountants' ways to write a minus


def decimal_point_votes(table: Table, header: str) -> int:
    """How many more of a column's numbers can be read with a decimal point than with a comma."""
    counted = present_text(table, header).alias("text").value_counts()
    return _votes(_undecorated(counted["text"]), counted["count"].cast(pl.Int64))


def mark_of(votes: int) -> str | None:
    return None if votes == 0 else "." if votes > 0 else ","


def _votes(bare: pl.Series, counts: pl.Series | int = 1) -> int:
    point, comma = (bare.str.contains(mark).cast(pl.Int64) for mark in (_WITH_POINT, _WITH_COMMA))
    return int(((point - comma) * counts).sum())


def _other_cells(table: Table) -> pl.Series:
    texts = [column for column in table.frame.head(HEAD_ROWS * 10) if column.dtype == pl.String]
    return _undecorated(pl.concat(texts)) if texts else pl.Series(dtype=pl.String)

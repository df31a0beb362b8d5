"""Times in any usual spelling, as microseconds since 1970 in UTC."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import polars as pl

from sparrec.data.clock import SECOND
from sparrec.errors import InputError
from sparrec.io.columns import first_of, matching
from sparrec.io.date_formats import ORDERS, format_of, order_of
from sparrec.io.numbers import present_text, try_numbers
from sparrec.io.table import HEAD_ROWS, Table, blank_out
from sparrec.spelling import option

UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}  # in a second
EXCEL = "excel"  # days since 30 December 1899
_SHORT_NAMES = {"s": "seconds", "%s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_RECENT = (4e8, 4e9)  # Unix seconds from 1982 to 2096; no two units overlap there
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_1000, _YEAR_9999 = -30_610_224_000 * SECOND, 253_370_764_800 * SECOND
_MAX_SPELLINGS = 50
# Excel keeps a clock time as a moment of its day zero.
_DAY_ZERO = r"^1899-12-3. "
CLOCK = r"^(1899-12-3. )?\d\d?:\d\d"
# What MySQL, Go, .NET and SQL Server write for no time.
_ZERO_DATES = r"^(000[01]-0[01]-0[01]|0?[01][./-]0?[01][./-]000[01]|0{8})"
_ZERO_DAYS = np.array(["0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "1970-01-01", "9999-12-31"], "M8[us]")
_NEAR_ZERO = 86_400 * SECOND  # as one may be written in any zone


@dataclass(frozen=True, eq=False)
class Times:
    values: pl.Series  # Int64, null where missing
    format: str | None = None
    notes: list[str] = field(default_factory=list)


def read_times(table: Table, header: str, given: str | None, earlier: str | None = None, zeros: bool = False) -> Times:
    """`given` is the user's format. `earlier` is that of an earlier file, and settles only what this leaves open.

    With `zeros`, a date such as 1970-01-01 among recent ones is none.
    """
    times = _read_times(table, header, given, earlier)
    first, last = (times.values.drop_nulls().to_numpy().min(initial=_YEAR_9999), times.values.max() or 0)
    if not zeros or (first > _NEAR_ZERO and last < _YEAR_9999):  # type: ignore[operator]
        return times
    is_zero = pl.any_horizontal((times.values - day).abs() <= _NEAR_ZERO for day in _ZERO_DAYS.astype(int).tolist())
    values = blank_out(times.values, pl.select(is_zero).to_series())
    return replace(times, values=values) if (values >= _RECENT[0] * SECOND).any() or table.hints.time_format else times


def possible_times(table: Table, header: str, given: str | None, is_named: bool = True) -> list[pl.Series]:
    """A column's recent times, once for each order of day and month that fits. None if it holds anything else."""
    column = table.frame[header]
    if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Datetime, pl.Date)) or not column.count():
        return []
    if column.dtype == pl.String and not column.drop_nulls().head(HEAD_ROWS).str.contains(r"\d{4}|\d\W\d+\W\d").any():
        return []
    found = []
    for earlier in (None, "%d/%m/%Y", "%m/%d/%Y"):
        with suppress(InputError):
            times = read_times(table, header, given, earlier, zeros=True)
            is_sure = given or not times.notes or (is_named and times.format == EXCEL)
            found += [times.values] if is_sure and (times.values > _NEAR_ZERO).any() else []
            if earlier is None:
                break
    return found


def _read_times(table: Table, header: str, given: str | None, earlier: str | None) -> Times:
    column = table.frame[header]
    if column.dtype in (pl.Datetime, pl.Date):
        return Times(column.dt.epoch("us"))
    if not given and "%" not in (earlier or "") and (counts := _unix_times(column)) is not None:
        return _read_counts(table, header, counts, None, earlier)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if column.dtype.is_numeric():
        text = column.cast(pl.String).str.strip_suffix(".0")
    else:
        text = present_text(table, header, _ZERO_DATES)
    if text.null_count() == len(text):
        return Times(text.cast(pl.Int64))
    given = _SHORT_NAMES.get(given or "", given)
    if given in UNITS or given == EXCEL:
        return _read_counts(table, header, text, given, None)
    if given:
        times = _read_format(text, given)
        if 0 < times.values.count() < text.count():  # some may lack their seconds, say; the order of the date stands
            others = _read_spellings(blank_out(text, times.values.is_not_null()), order_of(given))[0]
            times = replace(times, values=times.values.fill_null(others.values))
        _require_all(table, header, text, times.values, f"does not fit {option('time_format', given)}. Correct either.")
        return times
    first = text.drop_nulls()[0]
    compact = _COMPACT.get(len(first)) if re.fullmatch(r"(19|20)\d+", first) else None
    for format in (earlier, compact):
        if format and "%" in format and (times := _read_format(text, format)).values.count() == text.count():
            return times
    if re.fullmatch(r"-?[\d.,'\s]+([eE]\+?\d+)?", first) and not re.fullmatch(r"\d+\.\d\d?\.\d*", first):
        return _read_counts(table, header, text, None, earlier)
    return _read_dates(table, header, text, earlier)


def _unix_times(column: pl.Series) -> pl.Series | None:
    """Whole numbers, the first as long as a Unix time. Most large logs have these, and they need no tidying."""
    if not (column.dtype.is_integer() or column.dtype == pl.String) or not len(column):
        return None
    if not re.fullmatch(r"[1-9]\d{9}(\d{3})*", str(column[0])):
        return None
    counts = column.cast(pl.Int64, strict=False)
    return counts if counts.null_count() == column.null_count() else None


def read_moment(time: date | str | float, earlier: str | None = None) -> int:
    """One time, in any spelling that a column may have."""
    table = Table("The time", pl.DataFrame({"time": [time]}), locate=lambda row: "as given")
    try:
        moment = read_times(table, "time", None, earlier).values[0]
    except InputError:
        moment = None
    if moment is None:
        raise InputError(f"{time!r} is not clear as a time. Write it as in 2024-03-31 or 2024-03-31T18:00.")
    return int(moment)


def date_and_time(table: Table, wanted: str) -> tuple[str, str] | None:
    """The columns that `wanted` names as `date time`, or else those of that name, if the second holds clock times."""
    headers = table.frame.columns
    if matching(wanted, headers):
        return None
    halves = [(wanted[:at], wanted[at + 1 :]) for at, mark in enumerate(wanted) if mark == " "]
    for pair in (*halves, ("date", "time")):
        days, clocks = (first_of(half, headers) for half in pair)
        is_pair = days and clocks and f"{days} {clocks}" not in headers and not table.frame[clocks].dtype.is_nested()
        if days and clocks and is_pair and table.text(clocks).str.contains(CLOCK).all():
            return days, clocks
    return None


def join_date_and_time(table: Table, date: str, time: str) -> Table:
    """Makes one column `date time` of a column of dates and a column of clock times."""
    if (wrong := ~table.text(time).str.contains(CLOCK)).any():
        remedy = f"Write them all alike, or name one column with {option('columns', {'timestamp': date})}"
        raise table.error(time, wrong, f"is no clock time: only some rows have one beside their date. {remedy}.")
    dates, clocks = table.text(date).str.strip_suffix(" 00:00:00"), table.text(time).str.replace(_DAY_ZERO, "")
    joined = (dates + " " + clocks).fill_null(dates).alias(f"{date} {time}")
    return replace(table, frame=table.frame.drop(date, time).with_columns(joined))


def _require_all(table: Table, header: str, text: pl.Series, values: pl.Series, problem: str) -> None:
    if values.count() < text.count():
        raise table.error(header, values.is_null() & text.is_not_null(), problem)


def _read_counts(table: Table, header: str, text: pl.Series, given: str | None, earlier: str | None) -> Times:
    counts = text.cast(pl.Int64, strict=False)  # whole numbers stay exact
    if counts.count() < text.count():
        counts = pl.Series(try_numbers(table, header)[0]).fill_nan(None)
        _require_all(
            table,
            header,
            text,
            counts,
            f"is not a number, as the times are. Correct it or see {option('time_format')}.",
        )
    sizes = counts.cast(pl.Float64).to_numpy()
    unit, notes = given, []
    if unit is None:
        recent = {name: (sizes >= _RECENT[0] * per) & (sizes < _RECENT[1] * per) for name, per in UNITS.items()}
        found = sorted((name for name in UNITS if recent[name].any()), key=lambda name: -recent[name].sum())
        if len(found) > 1:
            problem = f"looks like {found[1]}, while other times are in {found[0]}. Use one unit, or name it: "
            raise table.error(header, recent[found[1]], f"{problem}{option('time_format', found[0])}.")
        unit = found[0] if found else earlier if earlier in (*UNITS, EXCEL) else _unusual_unit(sizes)
        if not found:
            meaning = "Excel's day numbers" if unit == EXCEL else unit
            notes = [f"The numbers in {header!r} are taken for {meaning}; {option('time_format')} names another unit."]
    seconds = (sizes - 25_569) * 86_400 if unit == EXCEL else sizes / UNITS[unit]
    if (absurd := (seconds < _YEAR_1000 / SECOND) | (seconds > _YEAR_9999 / SECOND)).any():
        raise table.error(
            header, absurd, f"is no time in {unit}. Correct it, or name the unit with {option('time_format')}."
        )
    if unit != EXCEL and counts.dtype.is_integer():
        per = UNITS[unit]
        return Times(counts * (SECOND // per) if per <= SECOND else counts // (per // SECOND), unit, notes)
    micros = seconds.round() * SECOND if unit == EXCEL else (seconds * SECOND).round()
    return Times(pl.Series(micros).fill_nan(None).cast(pl.Int64), unit, notes)


def _unusual_unit(sizes: np.ndarray) -> str:
    if np.nanmin(sizes) > 30_000 and np.nanmax(sizes) < 60_000:
        return EXCEL
    return next((name for name, per in UNITS.items() if np.nanmedian(sizes) < 1e11 * per), "nanoseconds")


def _read_format(text: pl.Series, format: str) -> Times:
    if re.search(r"%-?[YyGFDcsx+]", format):
        return Times(_parse(text, format), format)
    note = "The times have no year, so they are all placed in one, the leap year 2000."
    return Times(_parse("2000 " + text, f"%Y {format}"), format, [note])


def _parse(text: pl.Series, format: str) -> pl.Series:
    """Null where a value does not fit."""
    format = format.replace(".%f", "%.f")  # Python's way to write a fraction
    if re.search("%-?[HI]", format) and "%M" not in format:
        text, format = text + " 00", f"{format} %M"
    try:
        values = text.str.to_datetime(format, time_unit="us", strict=False).dt.epoch("us")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return text.clear(len(text)).cast(pl.Int64)
    return blank_out(values, values < _YEAR_1000)  # %Y would take 24 for the year 24


def _read_dates(table: Table, header: str, text: pl.Series, earlier: str | None) -> Times:
    text = text.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
    readings = {}
    for order in ORDERS:
        readings[order], depends_on_order = _read_spellings(text, order)
        if not depends_on_order:
            break
    whole = {order: times for order, times in readings.items() if times.values.count() == text.count()}
    if not whole:
        best = max(readings.values(), key=lambda times: times.values.count())
        example = "%m-%d" if text.str.contains(r"^\d\d?-\d\d?$").all() else "%d.%m.%Y %H:%M"
        if best.values.count():
            problem = "is not a date like the others. Correct it, or give the format"
        else:
            problem = "is not a whole date in a known spelling. Give its format"
        _require_all(table, header, text, best.values, f"{problem}, as in {option('time_format', example)}.")
    if earlier and order_of(earlier) in whole:
        return whole[order_of(earlier)]
    first, *others = whole.values()
    for other in others:
        if (differs := first.values != other.values).any():
            options = " or ".join(option("time_format", times.format) for times in (first, other))
            raise table.error(
                header,
                differs,
                f"could have the day or the month first, as could every date there. Choose with {options}.",
            )
    return first


def _read_spellings(text: pl.Series, order: str) -> tuple[Times, bool]:
    """One pass for each spelling in the column, up to the first value that has none. Says if `order` mattered."""
    values = text.clear(len(text)).cast(pl.Int64)
    formats: list[str] = []
    open_formats: list[str] = []
    depends_on_order = False
    rest = text.is_not_null().arg_true()
    while len(rest) and len(formats) < _MAX_SPELLINGS:
        sample = text[rest[0]]
        format = format_of(sample, order)
        is_open = len({format_of(sample, other) for other in ORDERS}) > 1
        depends_on_order |= is_open
        if format is None or format in formats:
            break
        formats.append(format)
        open_formats += [format] * is_open
        parsed = _parse(text.gather(rest), format)
        values.scatter(rest, parsed)
        rest = rest.filter(parsed.is_null())
    return Times(values, next(iter(open_formats + formats), None)), depends_on_order

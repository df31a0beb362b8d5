"""A file whose first line is data, and the header to suggest for it."""

import re
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from sparrec.errors import InputError
from sparrec.io.columns import listing, named_for
from sparrec.io.event_names import is_known_event
from sparrec.io.ids import key_column
from sparrec.io.table import HEAD_ROWS, Table
from sparrec.io.times import possible_times
from sparrec.spelling import option

_IDS = ("user_id", "item_id")
_DATA = re.compile(r"\d+([-.,/: T]\d+)*Z?( \(\d+\))?")


def check_header(sample: Table, chosen: Mapping[str, str]) -> None:
    """Naming a column by its first value would lose the first row."""
    headers = sample.frame.columns
    if sample.typed or headers == [str(number) for number in range(len(headers))]:  # as pandas names columns
        return
    ids = [header for role, header in chosen.items() if role in _IDS and header in headers]
    if any(is_value(sample, header) for header in ids) and not has_names(sample):
        raise headless(sample)


def has_names(sample: Table) -> bool:
    named = (named_for(role, sample.frame.columns, vague=False) for role in ("user_id", "item_id", "timestamp"))
    return any(not is_value(sample, header) for headers in named for header in headers)


def is_value(sample: Table, header: str) -> bool:
    """Whether a header is like the cells below it."""
    cells, shape = sample.frame[header].head(HEAD_ROWS).drop_nulls(), re.sub(r"\d+", "0", header)
    is_alike = "0" in shape and len(cells) > 0 and (cells.str.replace_all(r"\d+", "0") == shape).all()
    return bool(is_alike or all(map(_DATA.fullmatch, header.split())) or (cells == header).any())


def headless(sample: Table) -> InputError:
    lines = sample.frame.to_series().head(HEAD_ROWS).drop_nulls()
    if sample.frame.width == 1 and lines.str.count_matches(r"\S+").n_unique() > 1:
        return InputError(
            f"{sample.name} has lines of differing lengths, such as {sample.frame.columns[0][:80]!r}. "
            "Give it one row for each user and item, below the header user_id,item_id."
        )
    return InputError(
        f"{sample.name} begins with {listing(sample.frame.columns)}, which looks like data: its header is missing. "
        f"Name its columns in order. If the user comes before the item: {option('header', guessed_header(sample))}."
    )


def guessed_header(sample: Table) -> str:
    """The user first and then the item, as nearly all logs have them, around any times, events and ratings."""
    if sample.frame.width == 1:
        rows = [re.split(r"\s+|::|\x01", line) for line in (*sample.frame.columns, *sample.frame[:HEAD_ROWS, 0])]
        sample = replace(sample, frame=pl.DataFrame([row for row in rows if len(row) == len(rows[0])], orient="row"))
    headers, names = sample.frame.columns, list[str]()
    for at, header in enumerate(headers, 1):
        cells = key_column(sample, header).drop_nulls().unique().head(HEAD_ROWS)
        if "timestamp" not in names and possible_times(sample, header, None) and len(headers) > 2:
            names.append("timestamp")
        elif names.count("") == 2 and "rating" not in names and cells.str.contains(r"^[0-5]\.[05]$").all():
            names.append("rating")
        elif cells.str.contains(r"^-?\d+\.\d*[1-9]$").any():  # no id has decimals
            names.append(f"column{at}")
        else:
            names.append("event" if "event" not in names and len(cells) and all(map(is_known_event, cells)) else "")
    ids = iter(_IDS)
    return ",".join(name or next(ids, f"column{at}") for at, name in enumerate(names, 1))

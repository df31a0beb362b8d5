"""How a text file is written: its encoding, its separator and its header. A file's first rows say most of it."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from sparrec.errors import InputError
from sparrec.io.columns import plain
from sparrec.io.ids import NULLS, NULLS_AMONG_NUMBERS
from sparrec.io.limits import LINE_BYTES
from sparrec.io.table import HEAD_ROWS, find_header
from sparrec.spelling import option

SEPARATORS = (",", ";", "\t", "|")
SPACE = " "
_HIVE = "\x01"
UNIT_SEPARATOR = "\x1f"  # one character that no text contains

_COMMENTS = re.compile(r"([#%]( .*)?\n)+")  # as above the edges of a graph
_NONE = {*NULLS, *NULLS_AMONG_NUMBERS}

Head = list[tuple[int, list[str]]]  # the first rows, each after the number of its line


@dataclass(frozen=True)
class Dialect:
    """What the user has said of a file. What was said of an earlier file holds only where it fits."""

    encoding: str | None = None
    separator: str | None = None
    header: Sequence[str] = ()
    earlier_separator: str | None = None
    earlier_header: Sequence[str] = ()

    def refuse_for(self, name: str, kind: str, takes_header: bool = False) -> None:
        for given in ["separator"] * bool(self.separator) + ["header"] * bool(self.header and not takes_header):
            raise InputError(f"{option(given)} is for text such as CSV, and {name} is {kind}. Leave it out.")


PLAIN = Dialect()


@dataclass(frozen=True)
class Layout:
    separator: str
    headers: tuple[str, ...]
    skipped_lines: int = 0  # the header, and all above it
    quote: str = '"'
    escape: str = '"'  # before a quotation mark within a quoted value
    notes: tuple[str, ...] = ()


_RATINGS = ("user_id", "item_id", "rating", "timestamp")
GENRES = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama", "Fantasy",
    "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western",
)  # fmt: skip
U_ITEM = Layout("|", ("item_id", "title", "release_date", "video_release_date", "url", *GENRES), quote="")
_MOVIELENS = {
    rb"\d+\t\d+\t[0-5](\.\d)?\t\d{9,10}": Layout("\t", _RATINGS),
    rb"\d+::\d+::[0-5](\.\d)?::\d{9,10}": Layout("::", _RATINGS),
    rb"\d+::[^\n]+ \(\d{4}\)::[^:\n]*": Layout("::", ("item_id", "title", "genres"), quote=""),
    rb"\d+(\|[^|\n]*){4}(\|[01]){19}": U_ITEM,
}


def movielens_layout(content: bytes, dialect: Dialect = PLAIN) -> Layout | None:
    """MovieLens' files have no header, so the shape of the first line says which one this is."""
    for shape, layout in _MOVIELENS.items():
        is_named = dialect.header or len(dialect.earlier_header) == len(layout.headers)
        is_possible = not is_named and dialect.separator in (None, layout.separator)
        if is_possible and re.match(rb"\s*%b\s*?(\n|$)" % shape, content):
            return layout
    return None


def find_layout(name: str, text: str, known: Collection[str], dialect: Dialect) -> Layout:
    """The separator that gives a header with the most known names or, failing that, the most regular rows."""
    usual = [dialect.separator] if dialect.separator else [*filter(None, [dialect.earlier_separator]), *SEPARATORS]
    heads = {separator: _head(name, text, separator) for separator in usual}
    scores = dict(_scored(separator, head, known) for separator, head in heads.items())
    best = max(scores, key=scores.__getitem__)
    has_names = scores[best][0] > 0
    if not has_names and dialect.header and (comments := _COMMENTS.match(text)):
        return find_layout(name, "\n" * comments[0].count("\n") + text[comments.end() :], known, dialect)
    is_data = _is_data([cells for line, cells in heads[best.separator] if line >= best.skipped_lines])
    has_a_name = not is_data and any(plain(cell) in known for cell in best.headers)
    if dialect.header or dialect.earlier_header:  # `click` and `product` may be values
        has_names &= not is_data
    if len(best.headers) == 1 and not has_names and not dialect.separator:
        heads |= {separator: _head(name, text, separator) for separator in ("::", _HIVE, SPACE)}
        spaced, score = _scored(SPACE, heads[SPACE], known)
        if score[0] > 2 and all(len(cells) == len(spaced.headers) for _, cells in heads[SPACE][-2:]):
            best, has_names = spaced, True
    if dialect.header and has_names:
        return _renamed(name, best, dialect.header)
    if header := dialect.header or (not has_names and not has_a_name and dialect.earlier_header):
        separator = max(heads, key=lambda mark: sum(_fits(cells, header) for _, cells in heads[mark]))
        if _fits(heads[separator][0][1], header) and len(best.headers) <= len(heads[separator][0][1]):
            return _named(name, separator, heads[separator], header)
        if dialect.header:
            raise _other_width(name, best, header)
    # RecBole never quotes, so there a title may begin with a quotation mark.
    return replace(best, quote="") if best.separator == "\t" and best.headers[0].endswith(":token") else best


def header_rows(
    name: str, rows: Sequence[Sequence[str | None]], header: Sequence[str], has_names: bool = False
) -> tuple[int, tuple[str, ...]]:
    """Where `header` names the columns: 1 and a note if the first row is a header too, as words above numbers are."""
    columns = [(first, rest) for first, *rest in zip(*rows, strict=False) if rest and first and first not in _NONE]
    if (has_names or any(all(map(_is_number, rest)) for _, rest in columns)) and not _is_data(rows):
        return 1, _replaced(name, [cell or "" for cell in rows[0]], header)
    return 0, ()


def _is_data(rows: Sequence[Sequence[str | None]]) -> bool:
    """Whether a cell of the first row is a number, or comes again below it."""
    if not rows:
        return False
    below = (row for row in rows[1:] if row != rows[0])  # joined files repeat their header
    repeats = any(cell and cell == other for row in below for cell, other in zip(rows[0], row, strict=False))
    is_counted = list(rows[0]) == [str(number) for number in range(max(3, len(rows[0])))]  # as pandas names columns
    return not is_counted and (repeats or any(map(_is_number, rows[0])))


def _is_number(cell: str | None) -> bool:
    return bool(re.fullmatch(r"\s*-?\d[\d.,:/ T+-]*Z?\s*", cell or ""))


def _head(name: str, text: str, separator: str) -> Head:
    def rows(quote: str) -> Head:
        every = records(name, text, Layout(separator, (), quote=quote))
        return list(islice(((line, cells) for line, cells in every if "".join(cells).strip()), HEAD_ROWS))

    if not (head := rows('"')):
        raise InputError(f"{name} is empty.")
    joined = [line for line, cells in head[1:] if separator == "\t" and any("\n" in c and "\t" in c for c in cells)]
    if joined:  # a stray quotation mark would hide how regular the rows are
        return [row for row in head if row[0] < joined[0]] + [row for row in rows("") if row[0] >= joined[0]]
    return head


def _scored(separator: str, head: Head, known: Collection[str]) -> tuple[Layout, tuple[int, int, int]]:
    at, matches = find_header([cells for _, cells in head], known)
    line, headers = head[at][0], list(head[at][1])
    widths = [len(cells) for _, cells in head[at:]]
    score = (matches if matches > 1 else 0, widths.count(len(headers)) if len(headers) > 1 else 0, len(headers))
    skipped = line + "".join(headers).count("\n")
    while not headers[-1].strip() and len(headers) > min(widths):  # a separator that only the header ends with
        headers.pop()
    return Layout(separator, tuple(headers), skipped), score


def _fits(cells: Sequence[str], header: Sequence[str]) -> bool:
    return len(cells) >= len(header) and not any(cells[len(header) :])


def _named(name: str, separator: str, head: Head, header: Sequence[str]) -> Layout:
    skipped, notes = header_rows(name, [cells for _, cells in head], header)
    return Layout(separator, tuple(header), head[skipped][0] - 1, notes=notes)


def _renamed(name: str, own: Layout, header: Sequence[str]) -> Layout:
    if not _fits(own.headers, header):
        raise _other_width(name, own, header)
    return replace(own, headers=tuple(header), notes=_replaced(name, own.headers, header))


def _replaced(name: str, own: Sequence[str], header: Sequence[str]) -> tuple[str, ...]:
    note = f"{option('header')} replaces the header that {name} has itself: {', '.join(own)[:80]!r}."
    return () if list(own) == list(header) else (note,)


def _other_width(name: str, found: Layout, header: Sequence[str]) -> InputError:
    width = len(found.headers)
    remedy = "Name each column, in order" if width > 1 else f"Say what separates them, with {option('separator')}"
    return InputError(
        f"{name}, line {found.skipped_lines}: {found.separator.join(found.headers)[:80]!r} has {width} "
        f"field{'s' * (width > 1)}, but {option('header')} names {len(header)}. {remedy}."
    )


def records(name: str, text: str, layout: Layout, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line. Slow: only for the top of a file, and for pointing at a mistake."""
    delimiter = layout.separator if len(layout.separator) == 1 else UNIT_SEPARATOR
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))
    lines = (line[0].replace(layout.separator, delimiter) for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(
        (line.strip(" \n") + "\n" for line in lines) if delimiter == SPACE else lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if layout.quote else csv.QUOTE_NONE,
        escapechar=None if layout.escape == '"' else layout.escape,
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

"""Which columns hold the users and the items, and what to tell someone whose file does not say."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from sparrec.errors import InputError
from sparrec.io.cell_lists import several_ids
from sparrec.io.columns import ambiguous, is_id_name, listing, named_for, words_of
from sparrec.io.event_names import is_known_event
from sparrec.io.ids import key_column
from sparrec.io.nested import paths
from sparrec.io.table import HEAD_ROWS, Table
from sparrec.io.times import possible_times
from sparrec.spelling import option

_NOUNS = {
    "user_id": re.compile(
        r"user|customer|client|visitor|member|account|profile|buyer|shopper|household|listener|reviewer|subscriber|"
        r"e ?mail|distinct|anonymous|kunde|usuario|utilisateur|\bcust\b"
    ),
    "item_id": re.compile(
        r"item|produ[ckiot]|article|artikel|artículo|variant|title|track|song|artist|album|movie|film|book\b|video|"
        r"anime|game|course|recipe|content|isbn|barcode|gtin|\b(sku|ean|upc|aid|page|show)\b"
    ),
}
_NO_IDS = re.compile(r"type|count|price|quantit|qty|categor|date|time|status|total|brand|rating|agent|menge|preis")
_MANY_ROWS = 20  # among fewer, every item may well differ
_DATA = re.compile(r"\d+([-.,/: T]\d+)*Z?( \(\d+\))?")


def user_column(sample: Table, named: Sequence[str]) -> str:
    """One of several with a usual name, if only one has values."""
    filled = sorted(named, key=lambda header: -sample.frame[header].count())
    if sample.frame[filled[1]].count():
        raise ambiguous(sample.name, "user_id", filled)
    return filled[0]


def item_column(sample: Table, named: Sequence[str], unused: Sequence[str]) -> str:
    """Of those `named` so. One that differs in every row is the row's own key, if another names the items."""
    if len(named) == 1 and (len(sample) <= _MANY_ROWS or not _is_row_key(sample, named[0])):
        return named[0]
    filled = [header for header in named if sample.frame[header].count()] or named
    if repeating := [header for header in filled if not _is_row_key(sample, header)]:
        if len(repeating) == 1:
            return repeating[0]
        # Of a product's id and a variant's, the one with fewer values gives each item more events.
        ranked = sorted(repeating, key=lambda h: (-sample.frame[h].count(), sample.frame[h].n_unique()))
        raise ambiguous(sample.name, "item_id", ranked)
    if len(filled) > 1:
        raise ambiguous(sample.name, "item_id", filled)
    others = [header for header in _suggestions(sample, "item_id", unused) if not _is_row_key(sample, header)]
    if others and len(sample) > _MANY_ROWS:
        raise InputError(
            f"{sample.name}: {filled[0]!r} differs in every row, so it looks like the row's key and not an item. Name "
            f"the items' column, as in {option('columns', {'item_id': others[0]})}. If each item does occur only "
            f"once, use {option('columns', {'item_id': filled[0]})}."
        )
    return filled[0]


def sole_item_column(sample: Table, unused: Sequence[str]) -> str | None:
    """Such as `anime_id` or `recipe_id`, where no other column is named as an id of things."""
    ids = [header for header in _suggestions(sample, "item_id", unused) if is_id_name(header)]
    is_plain = len(ids) == 1 and re.fullmatch(r"\w+ id", words_of(ids[0]))
    return ids[0] if is_plain and not (len(sample) > _MANY_ROWS and _is_row_key(sample, ids[0])) else None


def check_items(sample: Table, roles: Mapping[str, str]) -> None:
    """Refuses a column whose values would become items, though they are none."""
    header = roles["item_id"]
    if not named_for("item_id", [header], vague=False) and _is_wide(sample, roles.get("user_id"), header):
        raise _wide(sample)
    check_single_ids(sample, header)


def check_single_ids(table: Table, header: str) -> None:
    if table.frame[header].dtype == pl.String and (wrong := several_ids(table.frame[header])).any():
        raise table.error(header, wrong, "holds several ids. Give each item a row of its own, beside its user.")


def check_header(sample: Table, chosen: Mapping[str, str]) -> None:
    """Naming a column by its first value would lose the first row."""
    headers = sample.frame.columns
    if sample.typed or headers == [str(number) for number in range(len(headers))]:  # as pandas names columns
        return
    ids = [header for role, header in chosen.items() if role in _NOUNS and header in headers]
    if any(_is_value(sample, header) for header in ids) and not _has_names(sample):
        raise _headless(sample)


def missing_ids(sample: Table, roles: Mapping[str, str], missing: Sequence[str]) -> InputError:
    """The error for events without users or items, with the likeliest columns."""
    headers, lacks = sample.frame.columns, f"{sample.name} has no {' and no '.join(missing)} column."
    if not sample.typed and not _has_names(sample) and any(_is_value(sample, header) for header in headers):
        return _headless(sample)
    if missing == ["item_id"] and _is_wide(sample, roles.get("user_id")):
        return _wide(sample)
    if len(headers) == 1 and not sample.typed and (mark := re.search(r"[^\w.()-]+", headers[0])):
        return InputError(
            f"{lacks} Its only column is {listing(headers)}. If that is several, say what separates them, as in "
            f"{option('separator', mark[0])}."
        )
    free = [path for path in paths(sample.frame.schema) if path not in roles.values() or path == roles.get("title")]
    best: dict[str, str] = {}
    for role in missing:
        best[role] = next((h for h in _suggestions(sample, role, free) if h not in best.values()), "HEADER")
    remedy = f"Say which to use, as in {option('columns', best)}."
    if best.get("user_id") == "HEADER" and (stand_in := roles.get("session_id") or roles.get("order_id")):
        remedy = f"If users are not known, {option('columns', best | {'user_id': stand_in})} will do."
    elif not sample.typed and not _has_names(sample) and "HEADER" in best.values():
        remedy += f" If that line is no header, name the columns with {option('header', _guessed_header(sample))}."
    shown = [*dict.fromkeys([*(header for header in best.values() if header in free), *paths(sample.frame.schema)])]
    return InputError(f"{lacks} Its columns are {listing(shown)}. {remedy}")


def _suggestions(sample: Table, role: str, headers: Sequence[str]) -> list[str]:
    """Those whose names speak of it, and whose values could be ids, the likeliest first."""

    def filled(header: str) -> int:
        if header not in sample.frame.columns:  # a field in a list
            return 1
        column = sample.frame[header]
        return 0 if column.dtype == pl.Boolean or column.dtype.is_temporal() else column.count()

    nouns = _NOUNS[role]
    named = [h for h in headers if nouns.search(words_of(h)) and not _NO_IDS.search(words_of(h)) and filled(h)]
    return sorted(named, key=lambda header: (not is_id_name(header), -filled(header)))


def _is_row_key(sample: Table, header: str) -> bool:
    return sample.frame[header].drop_nulls().is_unique().all()


def _has_names(sample: Table) -> bool:
    return any(named_for(role, sample.frame.columns, vague=False) for role in ("user_id", "item_id", "timestamp"))


def _is_value(sample: Table, header: str) -> bool:
    """Whether a header is like the cells below it."""
    cells, shape = sample.frame[header].head(HEAD_ROWS).drop_nulls(), re.sub(r"\d+", "0", header)
    is_alike = "0" in shape and len(cells) > 0 and (cells.str.replace_all(r"\d+", "0") == shape).all()
    return bool(is_alike or all(map(_DATA.fullmatch, header.split())) or (cells == header).any())


def _headless(sample: Table) -> InputError:
    return InputError(
        f"{sample.name} begins with {listing(sample.frame.columns)}, which looks like data: its header is missing. "
        f"Name its columns in order, as in {option('header', _guessed_header(sample))}."
    )


def _guessed_header(sample: Table) -> str:
    """The user first and then the item, as nearly all logs have them, around any times and event names."""
    headers, names = sample.frame.columns, list[str]()
    for header in headers:
        if len(headers) == 1:
            names += [""] * len(header.split())
        elif "timestamp" not in names and possible_times(sample, header, None) and len(headers) > 2:
            names.append("timestamp")
        else:
            cells = key_column(sample, header).drop_nulls().unique().head(HEAD_ROWS)
            names.append("event" if "event" not in names and len(cells) and all(map(is_known_event, cells)) else "")
    ids = iter(_NOUNS)
    return ",".join(name or next(ids, f"column{at}") for at, name in enumerate(names, 1))


def _is_wide(sample: Table, user: str | None, item: str | None = None) -> bool:
    """Whether each user has one row, with a count or a rating under each item's name."""
    if user is None or len(sample) < 2 or not _is_row_key(sample, user):
        return False
    others = [column for column in sample.frame if column.name != user and not column.dtype.is_nested()]
    small = r"(?i)^(\d(\.[05])?|10|true|false|x)$"
    marks = {c.name for c in others if not is_id_name(c.name) and sample.text(c.name).str.contains(small).all()}
    return len(marks) >= max(2, 0.75 * len(others)) and (item is None or item in marks)


def _wide(sample: Table) -> InputError:
    return InputError(
        f"{sample.name} seems to have a column for each item. Give it one row for each user and item instead, with "
        "the columns user_id and item_id, and no row for an item that the user did not choose."
    )

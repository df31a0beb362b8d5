"""Which columns hold the users and the items, and what to tell someone whose file does not say."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from sparrec.errors import InputError
from sparrec.io.cell_lists import several_ids
from sparrec.io.columns import ambiguous, is_id_name, listing, named_for, words_of
from sparrec.io.missing_header import guessed_header, has_names, headless, is_value
from sparrec.io.nested import paths
from sparrec.io.table import Table
from sparrec.spelling import option

NOUNS = {
    "user_id": re.compile(
        r"user|customer|client|visitor|member|account|profile|buyer|shopper|household|listener|reviewer|subscriber|"
        r"e ?mail|distinct|anonymous|kunde|usuario|utilisateur|\bcust\b"
    ),
    "item_id": re.compile(
        r"item|produ[ckiot]|article|artikel|artículo|variant|title|track|song|artist|album|movie|film|book\b|video|"
        r"anime|game|course|recipe|content|isbn|barcode|gtin|\b(sku|ean|upc|aid|page|show|catalog)\b"
    ),
}
_NO_IDS = re.compile(r"type|count|price|quantit|qty|categor|date|time|status|total|brand|rating|agent|menge|preis")
_ORDERS = re.compile(r"\b(orders? (\. )?(id|no|nr|number)|id order|increment id|bestell(nummer| ?nr))$")
_NO_ORDERS = re.compile("parent|original|last|first|previous|next|sort|display|click|page|play")
_MANY_ROWS = 20  # among fewer, every item may well differ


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
        ranked = sorted(
            repeating, key=lambda h: (-sample.frame[h].count(), not is_id_name(h), sample.frame[h].n_unique())
        )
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


def order_column(sample: Table, named: Sequence[str]) -> str:
    """Of several with a usual name, the only one that is not the row's key."""
    repeating = [header for header in named if not _is_row_key(sample, header)]
    if len(repeating) != 1:
        raise ambiguous(sample.name, "order_id", repeating or named)
    return repeating[0]


def other_order_column(sample: Table, unused: Sequence[str], lists: Sequence[str]) -> str | None:
    """Such as `amazon-order-id` or `orders.id`, or the `id` of a record that has order lines."""
    named = [header for header in unused if _ORDERS.search(words_of(header)) and not _NO_ORDERS.search(header.lower())]
    if lists and re.search(r"(line|order) ?items|lines$", " ".join(map(words_of, lists))):
        named += [header for header in unused if header == "id"]
    filled = [h for h in named if sample.frame[h].count() and sample.frame[h].dtype not in (pl.List, pl.Boolean)]
    return max(filled, key=lambda header: sample.frame[header].count(), default=None)


def user_doubts(sample: Table, unused: Sequence[str], roles: Mapping[str, str]) -> list[str]:
    """A note if the users' column is mostly empty, or new with each order, and another is not."""
    users = sample.frame[roles["user_id"]]
    is_sparse = 2 * users.count() < len(users)
    is_per_order = "order_id" in roles and users.n_unique() == sample.frame[roles["order_id"]].n_unique() > 5
    for header in filter(is_id_name, _suggestions(sample, "user_id", unused) if is_sparse or is_per_order else ()):
        other, remedy = sample.frame[header], option("columns", {"user_id": header})
        if is_sparse and other.count() > 2 * users.count():
            return [f"{users.name!r} is empty in most rows, which are left out. {remedy} keeps them."]
        if is_per_order and other.count() >= users.count() and other.n_unique() < users.n_unique():
            return [f"{users.name!r} is new with each order, so nobody comes back. {remedy} may name the people."]
    return []


def check_items(sample: Table, roles: Mapping[str, str]) -> None:
    """Refuses a column whose values would become items, though they are none."""
    header = roles["item_id"]
    if not named_for("item_id", [header], vague=False) and _is_wide(sample, roles):
        raise _wide(sample)
    check_single_ids(sample, header)


def check_single_ids(table: Table, header: str) -> None:
    if table.frame[header].dtype not in (pl.String, pl.Categorical, pl.Enum):
        return
    if (wrong := table.text(header).str.contains(r'^\[?\{\s*"').fill_null(False)).any():
        raise table.error(header, wrong, "is JSON within text. Export the table as JSON Lines or Parquet instead.")
    if (wrong := several_ids(table.text(header))).any():
        raise table.error(header, wrong, "holds several ids. Give each item a row of its own, beside its user.")


def missing_ids(sample: Table, roles: Mapping[str, str], missing: Sequence[str]) -> InputError:
    """The error for events without users or items, with the likeliest columns."""
    headers, lacks = sample.frame.columns, f"{sample.name} has no {' and no '.join(missing)} column."
    if not sample.typed and not has_names(sample) and any(is_value(sample, header) for header in headers):
        return headless(sample)
    if missing == ["item_id"] and _is_wide(sample, roles):
        return _wide(sample)
    if not sample.typed and re.match("[#%] ", headers[0]):
        return InputError(f"{lacks} It begins with a comment. Name its columns in order, with {option('header')}.")
    if len(headers) == 1 and not sample.typed and (mark := re.search(r"[^\w.()-]+", headers[0])):
        return InputError(
            f"{lacks} Its only column is {listing(headers)}. If that is several, say what separates them, as in "
            f"{option('separator', mark[0])}."
        )
    free = [path for path in paths(sample.frame.schema) if path not in roles.values() or path == roles.get("title")]
    best: dict[str, str] = {}
    for role in missing:
        likely = _suggestions(sample, role, free) + _other_ids(sample, free) * (role == "item_id")
        best[role] = next((header for header in likely if header not in best.values()), "HEADER")
    remedy = f"Say which to use, as in {option('columns', best)}."
    if best.get("user_id") == "HEADER" and (stand_in := roles.get("session_id") or roles.get("order_id")):
        remedy = f"If users are not known, {option('columns', best | {'user_id': stand_in})} will do."
    elif not sample.typed and not has_names(sample) and "HEADER" in best.values():
        remedy += f" If that line is no header, name the columns with {option('header', guessed_header(sample))}."
    shown = [*dict.fromkeys([*(header for header in best.values() if header in free), *paths(sample.frame.schema)])]
    return InputError(f"{lacks} Its columns are {listing(shown)}. {remedy}")


def _suggestions(sample: Table, role: str, headers: Sequence[str]) -> list[str]:
    """Those whose names speak of it, and whose values could be ids, the likeliest first."""

    def filled(header: str) -> int:
        if header not in sample.frame.columns:  # a field in a list
            return 1
        column = sample.frame[header]
        return 0 if column.dtype == pl.Boolean or column.dtype.is_temporal() else column.count()

    nouns = NOUNS[role]
    named = [h for h in headers if nouns.search(words_of(h)) and not _NO_IDS.search(words_of(h))]

    def rank(header: str) -> tuple[bool, bool, int]:
        return not is_id_name(header), not nouns.search(words_of(header).rpartition(".")[2]), -filled(header)

    return sorted(filter(filled, named), key=rank)


def _other_ids(sample: Table, headers: Sequence[str]) -> list[str]:
    """Such as `joke_id`: ids that recur, and are not those of people."""
    ids = [h for h in headers if is_id_name(h) and h in sample.frame and not NOUNS["user_id"].search(words_of(h))]
    return [header for header in ids if not _is_row_key(sample, header)]


def _is_row_key(sample: Table, header: str) -> bool:
    return sample.frame[header].drop_nulls().is_unique().all()


def _is_wide(sample: Table, roles: Mapping[str, str]) -> bool:
    """Whether each user, order or moment has one row, with a count or a rating under each item's name."""
    keys, item = [roles[role] for role in ("user_id", "order_id", "timestamp") if role in roles], roles.get("item_id")
    if "user_id" not in roles or len(sample) < 2 or not sample.frame.select({*keys}).is_unique().all():
        return False
    spoken_for = keys if _is_row_key(sample, keys[0]) else {*roles.values()} - {item}
    others = [column for column in sample.frame if column.name not in spoken_for and not column.dtype.is_nested()]
    small = r"(?i)^(\d(\.[05])?|10|true|false|x)$"
    marks = {c.name for c in others if not is_id_name(c.name) and sample.text(c.name).str.contains(small).all()}
    least = max(2, 0.75 * len(others)) if spoken_for is keys else max(3, len(others))
    return len(marks) >= least and (item is None or item in marks)


def _wide(sample: Table) -> InputError:
    return InputError(
        f"{sample.name} seems to have a column for each item. Give it one row for each user and item instead, with "
        "the columns user_id and item_id, and no row for an item that the user did not choose."
    )

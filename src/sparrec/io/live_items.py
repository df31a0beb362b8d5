"""Today's values of item columns. Filters, rules and answers follow them, while scores stay as they were learned."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, Labels, Numbers, ReadOptions, Texts, Vectors
from sparrec.data.catalog import same, take
from sparrec.errors import InputError, notify
from sparrec.io.added_items import Row, added_table
from sparrec.io.attributes import holds_lists, read_attribute, read_attribute_like
from sparrec.io.columns import assign_roles, matching, plain
from sparrec.io.ids import key_of
from sparrec.io.new_items import ItemTable, stacked
from sparrec.io.table import Table

_NO_LABELS = Labels([], np.zeros(1, dtype=np.int64), np.zeros(0, dtype=np.int32))
_TYPO = 0.8  # the least similarity of a misspelt name


def with_table(catalog: Catalog, items: ItemTable) -> Catalog:
    """With each cell of the table, all of whose items it has. An empty cell leaves its item without a value."""
    rows, own = catalog.ids.find(items.keys), items.headers(catalog.current)
    for name, header in (own | items.further_headers(catalog.current)).items():
        if name not in own:
            _refuse_typo(items.table.name, header, [other for other in catalog.current if other not in own])
        if name not in own and plain(name) == "available":
            notify(
                f"The new column {name!r} of {items.table.name} leaves no item out by itself. Filter by it, or for "
                "stock by store, by a column that lists each item's stores."
            )
        told, column = items.told(header), catalog.current.get(name)
        table = items.table.select(told)
        if isinstance(column, Vectors) or not len(table):
            continue
        if (kind := _kind(table, header, column, name in items.roles)) is None:
            notify(f"The column {header!r} of {table.name} is left out, as no filter can read vectors or records.")
            continue
        if type(kind) is not type(column):
            column = _as_labels(column) if column and _has_values(column) else take(kind, np.full(len(catalog), -1))
            catalog = replace(catalog, live=catalog.live | {name: column})
        cells = read_attribute_like(table, header, kind)
        _tell_of_lost_numbers(table, header, take(catalog.current[name], rows[told]), cells)
        catalog = _with_cells(catalog, name, rows[told], cells)
    return catalog


def with_changes(catalog: Catalog, changes: Sequence[Row], *, lenient: bool = False) -> Catalog:
    """Likewise for JSON, under the columns' own names. An item or a column that the catalogue lacks is passed over.

    No column changes its kind, so the result does not depend on how the changes are divided among calls.
    """
    rows = catalog.ids.find(change["item_id"] for change in changes)
    for name, column in catalog.current.items():
        told = [at for at, change in enumerate(changes) if name in change and rows[at] >= 0]
        if told and not isinstance(column, Vectors):
            frame = added_table([{name: changes[at][name]} for at in told], catalog, lenient=lenient)
            catalog = _with_cells(catalog, name, rows[told], read_attribute_like(Table("items", frame), name, column))
    return catalog


def column_named(catalog: Catalog, options: ReadOptions, key: str) -> str | None:
    """The column that a table would fill under this header."""
    if names := matching(key, list(catalog.current)):
        return names[0]
    given = {role: header for role, header in options.columns.items() if matching(header, [key])}
    roles = assign_roles("An item", [key], ("items.title", "items.image"), given)
    return next((name for role in roles if (name := role.removeprefix("items.")) in catalog.current), None)


def _with_cells(catalog: Catalog, name: str, rows: np.ndarray, cells: Attribute) -> Catalog:
    column = catalog.current[name]
    if same(take(column, rows), cells):
        return catalog
    places = np.arange(len(catalog))
    places[rows] = len(catalog) + np.arange(len(rows))
    return replace(catalog, live=catalog.live | {name: take(stacked(column, cells), places)})


def _kind(table: Table, header: str, column: Attribute | None, is_text: bool) -> Attribute | None:
    """A column like the one that these cells are to be part of. That is the one there is, if it can hold them."""
    if is_text:
        return column or Texts([])
    cells = table.frame[header]
    if column is None or (isinstance(column, Labels) and not column.names):  # no value has shown its kind yet
        if holds_lists(cells) or not cells.count():
            return _NO_LABELS
        found = read_attribute(table, header)
        if found is None and not cells.dtype.is_nested():
            return _NO_LABELS
        return None if isinstance(found, Vectors) else found
    if isinstance(column, Numbers) and holds_lists(cells) and not np.nan_to_num(column.values % 1).any():
        return _NO_LABELS  # so far, each item was in one store
    return _NO_LABELS if isinstance(column, Texts) and isinstance(cells.dtype, pl.List) else column


def _has_values(column: Attribute) -> bool:
    return not isinstance(column, Labels) or bool(column.names)


def _as_labels(column: Attribute) -> Attribute:
    assert isinstance(column, Numbers | Texts)
    texts = [None if value is None or value != value else key_of(value) for value in column.values]
    return read_attribute_like(Table("items", pl.DataFrame({"old": texts}, {"old": pl.String})), "old", _NO_LABELS)


def _refuse_typo(source: str, header: str, absent: Sequence[str]) -> None:
    """It would become a column of its own, and the one that was meant would keep yesterday's values."""
    word = plain(header)
    names = {plain(name): name for name in absent if abs(len(plain(name)) - len(word)) <= 1}
    for near in get_close_matches(word, names, n=1, cutoff=_TYPO):
        raise InputError(
            f"{source} has the column {header!r}, which the model's items lack. Did you mean {names[near]!r}? "
            f"If it is a new column, give {names[near]!r} beside it."
        )


def _tell_of_lost_numbers(table: Table, header: str, before: Attribute, after: Attribute) -> None:
    if not (isinstance(before, Numbers) and isinstance(after, Numbers)):
        return
    if lost := np.count_nonzero(np.isnan(after.values) & ~np.isnan(before.values)):
        notify(
            f"Items that lose their {header!r}, as their cell in {table.name} holds no number: {lost:,}. "
            "To keep a value, leave out the row or the column."
        )

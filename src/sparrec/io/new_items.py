"""Reading more items for a catalogue that exists, with each column as the kind that it has there."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, EventLog, Ids, Labels, Numbers, ReadOptions, Texts, Vectors
from sparrec.data.catalog import same, take, take_all
from sparrec.errors import InputError, notify
from sparrec.io.added_items import added_table, needed_columns
from sparrec.io.attributes import attribute_name, is_named, read_attribute_like
from sparrec.io.columns import listing, plain
from sparrec.io.ids import dtype_name, encode, fold, key_column
from sparrec.io.items import ID_ROLE, items_table
from sparrec.io.table import Table
from sparrec.io.tables import Source


@dataclass(frozen=True, eq=False)
class ItemTable:
    """Some items with some columns, to be read in the terms of a catalogue."""

    table: Table
    roles: dict[str, str]  # the headers of `item_id`, and of `title` and `image` if it has them
    records: Sequence[Mapping[str, Any]] | None  # the dicts that it was made from, if it was

    @classmethod
    def read(cls, source: Source, like: EventLog | None = None) -> Self:
        options = ReadOptions()
        if like is not None:
            found = like.report.columns if like.report.by_values else {}  # perhaps by the events that it matched
            key = {role: header for role, header in found.items() if role == ID_ROLE}
            options = ReadOptions(columns=key | like.options.columns, separator=like.options.separator)
        table, report = items_table(source, options, strict=False)
        roles = {role.removeprefix("items."): header for role, header in report.columns.items()}
        return cls(table, roles, source if isinstance(source, list | tuple) else None)

    @property
    def keys(self) -> pl.Series:
        return key_column(self.table, self.roles["item_id"])

    def headers(self, columns: Collection[str]) -> dict[str, str]:
        """The header of each of these columns that it has."""
        named = {attribute_name(header): header for header in self.table.frame.columns}
        named |= {role: header for role, header in self.roles.items() if attribute_name(header) not in columns}
        loosely = {plain(name): header for name, header in named.items() if name not in columns}
        return {name: header for name in columns if (header := named.get(name) or loosely.get(plain(name)))}

    def further_headers(self, columns: Collection[str]) -> dict[str, str]:
        """Those of its other columns, by the name that training would give them."""
        taken = {self.roles["item_id"], *self.headers(columns).values()}
        names = {header: role for role, header in self.roles.items()}
        others = (header for header in self.table.frame.columns if header not in taken and is_named(header))
        return {names.get(header) or attribute_name(header): header for header in others}

    def told(self, header: str) -> np.ndarray:
        """The rows that have this column. That is all of them, but for dicts without the key."""
        if self.records is None:
            return np.ones(len(self.table), dtype=bool)
        spellings = {key for key in set().union(*self.records) if f"{header}.".startswith(f"{key}".strip() + ".")}
        told = np.array([not spellings.isdisjoint(record) for record in self.records])
        return told if self.table.origins is None else told[self.table.origins]

    def tell_notes(self) -> None:
        for note in dict.fromkeys(self.table.notes):
            notify(note)


def new_descriptions(items: ItemTable, like: Catalog, fitted_on: int) -> Catalog:
    """Of the items that `like` lacks, and of those after its first `fitted_on` that come with all their columns."""
    rows, headers, needed = like.ids.find(items.keys), items.headers(like.attributes), needed_columns(like)
    missing, again = [name for name in needed if name not in headers], rows >= fitted_on
    if missing and (rows < 0).any():
        raise InputError(
            f"{items.table.name} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}, which the model's "
            f"items have, and which a new item such as {items.keys.filter(rows < 0)[0]!r} needs. Its columns are "
            f"{listing(items.table.frame.columns)}. Check the id, or add what is missing; cells may be empty."
        )
    for name in needed if again.any() else ():
        again &= name in headers and items.told(headers[name])
    wanted, attributes = (rows < 0) | again, {}
    table, keys = items.table.select(wanted), items.keys.filter(wanted)
    for name, column in like.attributes.items() if len(table) else ():
        if name in headers:
            attributes[name] = read_attribute_like(table, headers[name], column)
        elif isinstance(column, Vectors) and column.origin is None:
            notify(f"{table.name} lacks the column {name!r}, so its items go without those vectors.")
    return Catalog(Ids(keys.to_list(), fitting_dtype(like.ids, keys)), np.ones(len(keys), dtype=bool), attributes)


def is_described_so(catalog: Catalog, new: Catalog) -> bool:
    """Whether it has all these items already, with these very attributes."""
    rows = catalog.ids.find(new.ids.keys)
    return bool((rows >= 0).all()) and all(
        same(take(catalog.attributes[name], rows), column) for name, column in new.attributes.items()
    )


def joined(catalog: Catalog, new: Catalog) -> Catalog:
    """The catalogue with these items after its own. One that it has already keeps its row and its live values."""
    found, fresh = catalog.ids.find(new.ids.keys), len(catalog) + np.arange(len(new))
    rows = np.append(np.arange(len(catalog)), fresh[found < 0])
    rows[found[found >= 0]] = fresh[found >= 0]
    blank = np.full(len(new), -1)
    columns = {
        name: stacked(column, new.attributes.get(name) or take(column, blank))
        for name, column in catalog.attributes.items()
    }
    ids = Ids(catalog.ids.keys + new.ids.keys, new.ids.dtype)
    live = take_all(catalog.live, np.append(np.arange(len(catalog)), found))
    return Catalog(ids, np.append(catalog.listed, new.listed), columns, live)[rows]


def with_added(catalog: Catalog, added: list[dict[str, Any]]) -> Catalog:
    """With those items of a store that no items file lists. Each gets the catalogue's columns, and no others."""
    listed = np.append(catalog.listed, False)[catalog.ids.find(item["item_id"] for item in added)]
    added = [item for item, known in zip(added, listed, strict=True) if not known]
    if not added:
        return catalog
    items = ItemTable.read(added_table(added, catalog, lenient=True))
    new = new_descriptions(items, catalog, 0)
    items.tell_notes()
    return joined(catalog, new)


def tell_unseen(new: Catalog, catalog: Catalog, fitted_on: int) -> None:
    counts = []
    for name, column in catalog.attributes.items():
        if isinstance(column, Labels) and isinstance(own := new.attributes.get(name), Labels):
            used = np.unique(own.codes)
            unseen = used[~np.isin(_codes_in(column, own)[used], column.codes[: column.offsets[fitted_on]])]
            if len(unseen):
                counts.append(f"{len(unseen):,} in {name!r}, such as {own.names[unseen[0]]!r}")
    if counts:
        notify(f"Values that were never seen in training are ignored: {'; '.join(counts)}.")


def fitting_dtype(ids: Ids, keys: pl.Series) -> str:
    """That of the catalogue's ids, unless it cannot hold the new ones."""
    typed = keys.cast(getattr(pl, ids.dtype), strict=False)
    return dtype_name(Table("items", typed.to_frame("id")), "id", keys)


def _codes_in(old: Labels, new: Labels) -> np.ndarray:
    """The code of each new name, counting on after the old names for those that are not among them."""
    return encode(fold(pl.Series(old.names + new.names, dtype=pl.String))).codes[len(old.names) :]


def stacked(old: Attribute, new: Attribute) -> Attribute:
    if isinstance(old, Labels) and isinstance(new, Labels):
        codes = _codes_in(old, new)
        names = old.names + [name for name, code in zip(new.names, codes, strict=True) if code >= len(old.names)]
        offsets = np.append(old.offsets, old.offsets[-1] + new.offsets[1:])
        return Labels(names, offsets, np.append(old.codes, codes[new.codes]))
    if isinstance(old, Texts) and isinstance(new, Texts):
        return Texts(old.values + new.values)
    assert isinstance(old, Numbers | Vectors) and isinstance(new, Numbers | Vectors)
    return replace(old, values=np.concatenate([old.values, new.values]))

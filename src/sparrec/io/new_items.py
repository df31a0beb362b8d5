"""Reading more items for a catalogue that exists, with each column as the kind that it has there."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, Ids, Labels, Numbers, ReadOptions, Texts, Vectors
from sparrec.data.catalog import take
from sparrec.errors import InputError, notify
from sparrec.io.added_items import added_table
from sparrec.io.attributes import attribute_name, read_attribute_like
from sparrec.io.columns import listing, plain
from sparrec.io.ids import dtype_name, encode, fold, key_column
from sparrec.io.items import ID_ROLE, items_table
from sparrec.io.table import Table
from sparrec.io.tables import Source


def read_items_like(source: Source, like: Catalog, fitted_on: int, options: ReadOptions) -> tuple[list[str], Catalog]:
    """All ids in the file or table, and a catalogue of the items that are not among the first `fitted_on` of `like`."""
    table, report = items_table(source, ReadOptions(columns=options.columns), strict=False)
    keys = key_column(table, report.columns[ID_ROLE])
    rows = like.ids.find(keys)
    table = table.select((rows < 0) | (rows >= fitted_on))
    roles = {role.removeprefix("items."): header for role, header in report.columns.items()}
    headers = {attribute_name(header): header for header in table.frame.columns} | roles
    loosely = {plain(name): header for name, header in headers.items() if name not in like.attributes}
    attributes, missing = {}, []
    for name, column in like.attributes.items() if len(table) else ():
        if header := headers.get(name) or loosely.get(plain(name)):
            attributes[name] = read_attribute_like(table, header, column)
        elif isinstance(column, Labels | Numbers):
            missing.append(name)
        elif isinstance(column, Vectors) and column.origin is None:
            notify(f"{table.name} lacks the column {name!r}, so its items go without those vectors.")
    if missing:
        raise InputError(
            f"{table.name} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}, which the model's items "
            f"have. Its columns are {listing(table.frame.columns)}. Add what is missing; cells may be empty."
        )
    for note in table.notes:
        notify(note)
    new = key_column(table, report.columns[ID_ROLE])
    return keys.to_list(), Catalog(
        Ids(new.to_list(), fitting_dtype(like.ids, new)), np.ones(len(new), dtype=bool), attributes
    )


def joined(catalog: Catalog, new: Catalog) -> Catalog:
    """The catalogue with these items after its own. One that it has already keeps its row, and is replaced."""
    found, fresh = catalog.ids.find(new.ids.keys), len(catalog) + np.arange(len(new))
    rows = np.append(np.arange(len(catalog)), fresh[found < 0])
    rows[found[found >= 0]] = fresh[found >= 0]
    blank = np.full(len(new), -1)
    columns = {
        name: stacked(column, new.attributes.get(name) or take(column, blank))
        for name, column in catalog.attributes.items()
    }
    ids = Ids(catalog.ids.keys + new.ids.keys, new.ids.dtype)
    return Catalog(ids, np.append(catalog.listed, new.listed), columns)[rows]


def with_added(catalog: Catalog, added: list[dict[str, Any]]) -> Catalog:
    """With those items of a store that no items file lists. Each gets the catalogue's columns, and no others."""
    listed = np.append(catalog.listed, False)[catalog.ids.find(item["item_id"] for item in added)]
    added = [item for item, known in zip(added, listed, strict=True) if not known]
    if not added:
        return catalog
    return joined(catalog, read_items_like(added_table(added, catalog, lenient=True), catalog, 0, ReadOptions())[1])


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

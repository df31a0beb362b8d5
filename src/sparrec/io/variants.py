"""A shop's export of products, in which each variant inherits what only its product's row says."""

import re
from dataclasses import replace

import polars as pl

from sparrec.io.columns import first_of, plain
from sparrec.io.ids import key_column
from sparrec.io.known_layouts import CATALOG_LAYOUTS, KnownCatalog
from sparrec.io.table import Table


def with_variants(table: Table, key: str | None, ids: pl.Series | None) -> tuple[Table, dict[str, str]]:
    """The table and the headers of its roles, if its layout is known. Otherwise the table as it is."""
    headers = table.frame.columns
    for layout in CATALOG_LAYOUTS:
        if all(first_of(mark, headers) for mark in layout.marks):
            roles = {role: header for role, names in layout.columns.items() if (header := first_of(names, headers))}
            parent = first_of(layout.parent, headers) or ""
            if layout.parent in layout.parent_keys and _names_products(table, parent, key, ids):
                table.notes.append(f"{table.name} is read as {layout.name}, by the first row of each {parent!r}.")
                firsts = table.frame[parent].is_first_distinct().to_numpy()
                return table.select(firsts), roles | {"items.item_id": parent}
            table = _inherited(table, layout)
            table.notes.append(f"{table.name} is read as {layout.name}. A variant has the columns of its product.")
            return _named_by_options(table, layout, roles.get("items.item_id")), roles
    return table, {}


def _names_products(table: Table, parent: str, key: str | None, ids: pl.Series | None) -> bool:
    """Whether the chosen `key` or else the events' `ids` are those of whole products, and not of variants."""
    if key is not None or ids is None:
        return plain(key or "") == plain(parent)
    return 2 * ids.is_in(key_column(table, parent).implode()).sum() > len(ids)


def _inherited(table: Table, layout: KnownCatalog) -> Table:
    headers = table.frame.columns
    pointers = key_column(table, first_of(layout.parent, headers) or "")
    parents = pl.Series([None] * len(table), dtype=pl.UInt32)
    for names, prefix in layout.parent_keys.items():
        if header := first_of(names, headers):
            keys = (prefix + key_column(table, header)).to_frame("key").with_row_index().unique("key", keep="first")
            found = pointers.to_frame("key").join(keys, on="key", how="left", maintain_order="left")
            parents = parents.fill_null(found["index"])
    shared = [column for column in table.frame if not re.fullmatch(layout.own, plain(column.name))]
    return replace(table, frame=table.frame.with_columns(c.fill_null(c.gather(parents)) for c in shared))


def _named_by_options(table: Table, layout: KnownCatalog, key: str | None) -> Table:
    """`Mug - Large / Blue`, as a line of an order calls a variant. A row without options only adds a picture."""
    headers = table.frame.columns
    options = [table.text(header) for name in layout.options if (header := first_of(name, headers))]
    if not options or key is None:
        return table
    title, chosen = (
        table.text(first_of("title", headers) or ""),
        pl.concat_str(options, separator=" / ", ignore_nulls=True),
    )
    name = pl.when(chosen == layout.no_option).then(title).when(chosen != "").then(title + " - " + chosen)
    return replace(table, frame=table.frame.with_columns(pl.coalesce(key_column(table, key), name).alias(key)))

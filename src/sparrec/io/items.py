"""From a file or a table of items to a `Catalog`."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, Ids, ReadOptions, Texts
from sparrec.data.catalog import take
from sparrec.io.attributes import attribute_name, read_attribute
from sparrec.io.columns import ITEM_ROLES, check_roles
from sparrec.io.id_tables import KnownIds, TableReport, table_of_ids
from sparrec.io.ids import dtype_name, encode, key_column
from sparrec.io.rows import Rows
from sparrec.io.table import Table
from sparrec.io.tables import Source

ID_ROLE = "items.item_id"


def read_items(source: Source, *, columns: Mapping[str, str] | None = None, encoding: str | None = None) -> Catalog:
    """The items of one file or table, in its order, without any events."""
    return items_alone(source, ReadOptions(columns=check_roles(columns or {}), encoding=encoding))


def items_alone(source: Source, options: ReadOptions, strict: bool = True) -> Catalog:
    table, report = items_table(source, options, strict)
    keys = key_column(table, report.columns[ID_ROLE])
    ids = Ids(keys.to_list(), dtype_name(table, report.columns[ID_ROLE], keys))
    return Catalog(ids, np.ones(len(ids), dtype=bool), _attributes(table, report))


def build_catalog(
    rows: Rows,
    event_items: pl.Series,
    titles: Callable[[], pl.DataFrame],
    source: Source | None,
    options: ReadOptions,
    strict: bool = True,
) -> tuple[Catalog, TableReport]:
    """The items of the events, in that order, then those that only the items file has. `titles` is `count_titles`."""
    keys, report = event_items, TableReport()
    places = np.full(len(keys), -1)  # each item's row in the items file
    attributes: dict[str, Attribute] = {}
    if source is not None:
        table, report = items_table(source, options, strict, KnownIds(keys, rows.roles["item_id"]))
        listed = key_column(table, report.columns[ID_ROLE])
        both = encode(pl.concat([keys, listed]))
        keys, places = both.keys, np.full(len(both.keys), -1)
        places[both.codes[len(event_items) :]] = np.arange(len(listed))
        attributes = {name: take(attribute, places) for name, attribute in _attributes(table, report).items()}
        if len(unlisted := np.flatnonzero(places < 0)):
            report.notes.append(
                f"{table.name} lacks {len(unlisted):,} of the {len(event_items):,} items in the events, "
                f"such as {keys[int(unlisted[0])]!r}. Nothing but their events is known about those."
            )
    if "title" in rows.roles:
        if "title" in attributes or rows.table.frame[rows.roles["title"]].dtype.is_nested():
            del rows.roles["title"]
        else:
            attributes["title"] = _commonest_titles(titles(), len(keys))
    ids = Ids(keys.to_list(), dtype_name(rows.table, rows.roles["item_id"], keys))
    return Catalog(ids, places >= 0, attributes), report


def items_table(
    source: Source, options: ReadOptions, strict: bool = True, ids: KnownIds | None = None
) -> tuple[Table, TableReport]:
    return table_of_ids(source, "item", ITEM_ROLES, options, strict, ids)


def _attributes(table: Table, report: TableReport) -> dict[str, Attribute]:
    roles = {header: role.removeprefix("items.") for role, header in report.columns.items()}
    attributes: dict[str, Attribute] = {}
    for header in table.frame.columns:
        name = roles.get(header) or attribute_name(header)
        if name == "item_id" and header in roles:
            continue
        if header in roles and not table.frame[header].dtype.is_nested():
            attributes[name] = Texts(table.text(header).to_list())
        elif name not in (*attributes, *roles.values()) and (attribute := read_attribute(table, header)):
            attributes[name] = attribute
        else:
            report.unused.append(f"{header} (items)")
    return attributes


def count_titles(rows: Rows, items: np.ndarray, *earlier: pl.DataFrame) -> pl.DataFrame:
    """How many events give each item each title, added to any `earlier` counts."""
    lines = pl.DataFrame({"item": items, "title": key_column(rows.table, rows.roles["title"])}).drop_nulls()
    lines = pl.concat([*earlier, lines.with_columns(events=pl.lit(1, pl.Int64))])
    return lines.group_by("item", "title", maintain_order=True).sum()


def _commonest_titles(counts: pl.DataFrame, size: int) -> Texts:
    """Invoice lines also carry remarks such as "damaged" where the title should be."""
    counts = counts.sort("events", descending=True, maintain_order=True)
    commonest = dict(counts.unique("item", keep="first").select("item", "title").iter_rows())
    return Texts([commonest.get(item) for item in range(size)])

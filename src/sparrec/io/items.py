"""From a file or a table of items to a `Catalog`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, Ids, ReadOptions, Texts
from sparrec.data.catalog import take
from sparrec.errors import InputError
from sparrec.io.attributes import attribute_name, read_attribute
from sparrec.io.chunks import whole_table
from sparrec.io.columns import ITEM_ROLES, assign_roles, check_roles, known_headers, matching, missing_column, plain
from sparrec.io.ids import dtype_name, encode, key_column
from sparrec.io.rows import Rows
from sparrec.io.table import Table
from sparrec.io.tables import Source

ID_ROLE = "items.item_id"


@dataclass(eq=False)
class ItemsReport:
    columns: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_items(source: Source, *, columns: Mapping[str, str] | None = None, encoding: str | None = None) -> Catalog:
    """The items of one file or table, in its order, without any events."""
    table, report = items_table(source, ReadOptions(columns=check_roles(columns or {}), encoding=encoding))
    keys = key_column(table, report.columns[ID_ROLE])
    ids = Ids(keys.to_list(), dtype_name(table, report.columns[ID_ROLE], keys))
    return Catalog(ids, np.ones(len(ids), dtype=bool), _attributes(table, report))


def build_catalog(
    rows: Rows, event_items: pl.Series, titles: Callable[[], pl.DataFrame], source: Source | None, options: ReadOptions
) -> tuple[Catalog, ItemsReport]:
    """The items of the events, in that order, then those that only the items file has. `titles` is `count_titles`."""
    keys, report = event_items, ItemsReport()
    places = np.full(len(keys), -1)  # each item's row in the items file
    attributes: dict[str, Attribute] = {}
    if source is not None:
        table, report = items_table(source, options)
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


def items_table(source: Source, options: ReadOptions, strict: bool = True) -> tuple[Table, ItemsReport]:
    """One row for each item that is wanted. Unless `strict`, a column that the options name may be absent."""
    return table_of_ids(source, "item", ITEM_ROLES, options, strict, options.ignore_items)


def table_of_ids(
    source: Source, noun: str, known: Collection[str], options: ReadOptions, strict: bool, ignored: Collection[str] = ()
) -> tuple[Table, ItemsReport]:
    """A table with one row for each "item" or "user", and with columns in the `known` roles."""
    table = whole_table(source, f"{noun}s", known_headers(known, options.columns), options.encoding)
    id_role = f"{noun}s.{noun}_id"
    headers = table.frame.columns
    if not headers:
        raise InputError(f"{table.name} is empty.")
    # A column that is named for the events serves here too, if it is here.
    shared = {f"{noun}s.{role}": header for role, header in options.columns.items() if matching(header, headers)}
    named = {role: name for role, name in options.columns.items() if strict or not name or matching(name, headers)}
    roles = assign_roles(table.name, headers, known, shared | named)
    if id_role not in roles:
        raise missing_column(table.name, headers, [id_role])
    keys = key_column(table, roles[id_role])
    if not keys.count():
        raise InputError(f"{table.name} has a header but no {noun}s.")
    report = ItemsReport(roles, notes=table.notes)  # reading its columns may add some
    if keys.has_nulls():
        report.notes.append(f"Rows of {table.name} left out for having no {noun} id: {keys.null_count():,}.")
    wanted = (~keys.is_in(ignored) & keys.is_not_null()).to_numpy(writable=True)
    if not table.typed and plain(keys[-1] or "") in ("total", "totals", "grandtotal"):
        wanted[-1] = False
        report.notes.append(f"The last row of {table.name}, {keys[-1]!r}, is taken for a sum and left out.")
    table = table.select(wanted)
    keys = key_column(table, roles[id_role])
    if (again := ~keys.is_first_distinct()).any():
        first = table.place(int((keys == keys.filter(again)[0]).arg_true()[0]))
        raise table.error(roles[id_role], again, f"is a duplicate of the id in {first}. Keep one row for each {noun}.")
    return table, report


def _attributes(table: Table, report: ItemsReport) -> dict[str, Attribute]:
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
    lines = pl.DataFrame({"item": items, "title": rows.table.text(rows.roles["title"])}).drop_nulls()
    lines = pl.concat([*earlier, lines.with_columns(events=pl.lit(1, pl.Int64))])
    return lines.group_by("item", "title", maintain_order=True).sum()


def _commonest_titles(counts: pl.DataFrame, size: int) -> Texts:
    """Invoice lines also carry remarks such as "damaged" where the title should be."""
    counts = counts.sort("events", descending=True, maintain_order=True)
    commonest = dict(counts.unique("item", keep="first").select("item", "title").iter_rows())
    return Texts([commonest.get(item) for item in range(size)])

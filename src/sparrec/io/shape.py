"""From the rows of an export to one row for each event: unnested, merged and filled as its layout says."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from sparrec.io.columns import first_of, plain
from sparrec.io.ids import key_column
from sparrec.io.known_layouts import EVENT_LAYOUTS, KnownLayout
from sparrec.io.nested import Paths, exploded, flattened, keyed_value
from sparrec.io.table import Table
from sparrec.io.times import join_date_and_time

NO_LAYOUT = KnownLayout("", (), {})


@dataclass(frozen=True)
class Shape:
    """The same steps for each chunk of a log."""

    layout: KnownLayout = NO_LAYOUT
    lists: tuple[tuple[str, ...], ...] = ()  # opened in turn; those of one tuple run in parallel
    named: tuple[str, ...] = ()  # headers that an option or the layout asks for
    date_and_time: tuple[str, str] | None = None

    def applied(self, table: Table) -> Table:
        table = flattened(table)
        absent = (header for header in self.named if header not in table.frame.columns)
        if values := [column for header in absent if (column := keyed_value(table, header)) is not None]:
            table = replace(table, frame=table.frame.with_columns(values))
        for lists in self.lists:
            # Each event would get a copy of any other list.
            others = {header for header, dtype in table.frame.schema.items() if isinstance(dtype, pl.List | pl.Array)}
            others -= {header for later in self.lists for header in later}
            table = replace(table, frame=table.frame.with_columns(pl.lit(None).alias(header) for header in others))
            table = flattened(exploded(table, lists))
        if self.layout.filled:
            table = _filled(table, table.hints.lookups or self.lookups([table]), self.layout.filled)
        for target, sources in self.layout.merged.items():
            table = self._merged(table, target, sources)
        return join_date_and_time(table, *self.date_and_time) if self.date_and_time else table

    def lookups(self, tables: Iterable[Table]) -> dict[str, pl.DataFrame]:
        """For each column that is filled, the first value that each key has in any of the tables."""
        found: dict[str, list[pl.DataFrame]] = {}
        for table in map(flattened, tables):
            for header, key in _fills(table, self.layout.filled):
                pairs = pl.DataFrame({"key": key_column(table, key), "value": key_column(table, header)})
                found.setdefault(header, []).append(_firsts(pairs.drop_nulls()))
        return {header: _firsts(pl.concat(parts)) for header, parts in found.items()}

    def _merged(self, table: Table, target: str, sources: str) -> Table:
        kept = {plain(header) for header in self.named}
        for header, origins in merged_fields(table.frame.columns, target, sources).items():
            columns = [table.frame[origin] for origin in origins]
            types = {column.dtype for column in columns} - {pl.Null()}
            if len(types) > 1 and any(dtype.is_nested() for dtype in types):
                continue
            if len(types) > 1 or pl.String in types:  # as keys, so that 7 and "7" are one, and a blank is none
                columns = [key_column(table, origin) for origin in origins]
            frame = table.frame.with_columns(pl.coalesce(columns).alias(header))
            spent = [origin for origin in origins if origin != header and plain(origin) not in kept]
            table = replace(table, frame=frame.drop(spent))
        return table


def recognised(fields: Paths) -> tuple[KnownLayout, Paths]:
    """The layout that has these fields, and them with those that it makes of them."""
    records = {path[:at] for path in fields for at, mark in enumerate(path) if mark == "."}
    for layout in EVENT_LAYOUTS:
        if all(first_of(mark, [*fields, *records]) for mark in layout.marks):
            made = dict(fields)
            for target, sources in layout.merged.items():
                for header, origins in merged_fields(list(made), target, sources).items():
                    made[header] = max((made[origin] for origin in origins), key=len)
            if first_of(layout.columns["item_id"], list(made)):
                return layout, made
    return NO_LAYOUT, fields


def merged_fields(headers: Sequence[str], target: str, sources: str) -> dict[str, list[str]]:
    """Each column that a merge gives, with those that it is taken from."""
    origins: dict[str, list[str]] = {}
    for header, (_, rest) in sorted(_within(headers, sources.split("|")).items(), key=lambda pair: pair[1][0]):
        origins.setdefault(first_of(target + rest, headers) or target + rest, []).append(header)
    return origins


def _within(headers: Collection[str], sources: Sequence[str]) -> dict[str, tuple[int, str]]:
    """For each header that is one of the sources or a field of one: which, and the rest of its path."""
    found: dict[str, tuple[int, str]] = {}
    for number, source in enumerate(sources):
        for header in headers:
            if plain(header) == plain(source) or header.startswith(f"{source}."):
                found.setdefault(header, (number, "" if plain(header) == plain(source) else header[len(source) :]))
    return found


def _fills(table: Table, filled: Mapping[str, str]) -> list[tuple[str, str]]:
    pairs = (tuple(first_of(name, table.frame.columns) for name in pair) for pair in filled.items())
    return [(header, key) for header, key in pairs if header and key]


def _filled(table: Table, lookups: Mapping[str, pl.DataFrame], filled: Mapping[str, str]) -> Table:
    for header, key in _fills(table, filled):
        keys = key_column(table, key).to_frame("key")
        shared = keys.join(lookups[header], on="key", how="left", maintain_order="left")["value"]
        table = replace(table, frame=table.frame.with_columns(key_column(table, header).fill_null(shared)))
    return table


def _firsts(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.unique("key", keep="first", maintain_order=True)

"""A table with one row for each item or user: which column is its key, and which rows count."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from sparrec.data import ReadOptions
from sparrec.errors import InputError
from sparrec.io.attributes import is_named
from sparrec.io.chunks import whole_table
from sparrec.io.columns import assign_roles, is_id_name, known_headers, listing, matching, named_for, plain, words_of
from sparrec.io.dialect import Dialect
from sparrec.io.id_columns import NOUNS
from sparrec.io.ids import key_column, spelled_like
from sparrec.io.missing_header import is_value
from sparrec.io.nested import leaf_names, lifted, paths
from sparrec.io.table import Table
from sparrec.io.tables import Source
from sparrec.io.variants import with_variants
from sparrec.spelling import option

_LINKS = re.compile("referr|invit|relat|similar")  # to other rows of the table
_OTHER_THINGS = re.compile("parent|brand|categor|supplier|vendor|seller|image|author|group")
_MOST_KEYS = 200  # columns that are compared with the events' ids


@dataclass(eq=False)
class TableReport:
    columns: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class KnownIds:
    """The ids that a table is to describe, and the header under which the events have them."""

    keys: pl.Series
    header: str = ""


def table_of_ids(
    source: Source, noun: str, roles: Collection[str], options: ReadOptions, strict: bool, ids: KnownIds | None = None
) -> tuple[Table, TableReport]:
    """One row for each wanted "item" or "user". Unless `strict`, a column that the options name may be absent."""
    dialect = Dialect(options.encoding, earlier_separator=options.separator)
    table = whole_table(source, f"{noun}s", known_headers(roles, options.columns), dialect)
    id_role = f"{noun}s.{noun}_id"
    if not table.frame.width:
        raise InputError(f"{table.name} is empty.")
    given = {role: header for role, header in options.columns.items() if role in roles}
    table = _with_fields(table, id_role, given)
    keys = None if ids is None else ids.keys
    table, chosen = with_variants(table, given.get(id_role), keys) if noun == "item" else (table, {})
    table = table if ids is None or table.typed else _spelled_as_in_events(table, id_role, given, ids)
    headers = table.frame.columns
    # A column that is named for the events serves here too, if it is here.
    shared = {f"{noun}s.{role}": header for role, header in options.columns.items() if matching(header, headers)}
    given = {role: header for role, header in given.items() if strict or not header or matching(header, headers)}
    chosen = chosen | shared | given
    if id_role not in given and (key := _key(table, id_role, chosen.get(id_role), ids, strict)):
        chosen[id_role] = key
    report = TableReport(assign_roles(table.name, headers, roles, chosen), notes=table.notes)  # more may be added
    if id_role not in report.columns:
        raise _no_key(table, id_role)
    ignored = options.ignore_items if noun == "item" else options.ignore_users
    return _once_each(_wanted(table, report.columns[id_role], noun, ignored), report.columns[id_role], noun), report


def without_total(table: Table, header: str) -> Table:
    """A spreadsheet's last row may be its sum."""
    last = key_column(table, header)[-1] if len(table) and not table.typed else None
    if plain(last or "") not in ("total", "totals", "grandtotal"):
        return table
    table.notes.append(f"The last row of {table.name}, {last!r}, is taken for a sum and left out.")
    return table.select(np.arange(len(table)) < len(table) - 1)


def _with_fields(table: Table, id_role: str, given: Mapping[str, str]) -> Table:
    """With the nested fields that are named, or that must be the key."""
    nested = [path for path in paths(table.frame.schema) if path not in table.frame.columns]
    wanted = [path for header in given.values() for path in matching(header, nested)]
    if id_role not in given and not named_for(id_role, table.frame.columns):
        wanted += named_for(id_role, nested, leaf_names, vague=False)[:1]
    return lifted(table, wanted) if wanted else table


def _spelled_as_in_events(table: Table, role: str, given: Mapping[str, str], ids: KnownIds) -> Table:
    headers = table.frame.columns
    named = matching(given.get(role) or ids.header, headers) or named_for(role, headers)
    columns = [spelled_like(table.frame[header], lambda keys: keys.is_in(ids.keys.implode())) for header in named]
    return replace(table, frame=table.frame.with_columns(columns))


def _key(table: Table, role: str, preferred: str | None, ids: KnownIds | None, strict: bool) -> str | None:
    """The likeliest by its name, unless another column has over twice as many of the known ids."""
    headers = [header for header, dtype in table.frame.schema.items() if not dtype.is_nested() and dtype != pl.Binary]
    named = matching(preferred or "", headers) or named_for(role, headers) or named_for(role, headers, leaf_names)
    if (own := role.partition(".")[2]) in named:  # beside `item_id`, a sku is just another attribute
        named = [own]
    if ids is None or (not strict and len(named) == 1):  # a later table may hold nothing but new ids
        return named[0] if len(named) == 1 else None
    keys = {header: key_column(table, header).drop_nulls() for header in [*named, *headers[:_MOST_KEYS]]}
    found = {header: int(ids.keys.is_in(column.implode()).sum()) for header, column in keys.items()}
    as_in_events = [header for header in matching(ids.header, list(keys)) if found[header] and named != [own]]

    def ranked(candidates: Iterable[str]) -> list[str]:
        return sorted(dict.fromkeys(candidates), key=lambda header: (-found[header], header not in as_in_events))

    likeliest = ranked(named + as_in_events)
    matches = any(found[header] for header in likeliest)
    rivals = [header for header, column in keys.items() if _is_rival(column, own, matches)]
    others = ranked(h for h in rivals if _may_be_key(keys[h], bool(named)) and (table.typed or not is_value(table, h)))
    for best in others[:1]:
        is_far_better = found[best] > 2 * max((found[header] for header in likeliest), default=0)
        if is_far_better and 2 * found[best] >= min(len(ids.keys), len(keys[best])):
            for other in likeliest[:1]:
                table.notes.append(f"The key of {table.name} is {best!r}, as the events match {other!r} far less.")
            return best
    is_tied = len(likeliest) > 1 and found[likeliest[0]] == found[likeliest[1]] and likeliest[0] not in as_in_events
    return None if is_tied or not likeliest else likeliest[0]


def _is_rival(keys: pl.Series, role: str, named_matches: bool) -> bool:
    """Counted ids of other things match by chance, so a named column that matches yields only to ids of its kind."""
    words = words_of(keys.name)
    if _LINKS.search(words) or not keys.str.contains(r"^\d+$").all():
        return not _LINKS.search(words)
    is_own = NOUNS[role].search(words) or words in ("id", "entity id", "key", "no", "nr")
    return not _OTHER_THINGS.search(words) and (not named_matches or bool(is_own))


def _may_be_key(keys: pl.Series, has_rival: bool) -> bool:
    """Small numbers, such as prices or a row counter, match some ids by chance."""
    if 2 * keys.n_unique() <= len(keys):
        return False
    is_unrivalled = not has_rival and is_named(keys.name) and keys.is_unique().all()
    return is_id_name(keys.name) or is_unrivalled or not keys.str.contains(r"^\d{1,5}$").all()


def _no_key(table: Table, role: str) -> InputError:
    headers = list(paths(table.frame.schema))
    best = [header for header in headers if is_id_name(header)][:1]
    remedy = f"Say which to use, as in {option('columns', {role: (best or ['HEADER'])[0]})}."
    if not table.typed and any(header[0].isdigit() or is_value(table, header) for header in headers):
        remedy = "That looks like data: add a first line that names the columns."
    shown = listing([*dict.fromkeys(best + headers)])
    return InputError(f"{table.name} has no {role.partition('.')[2]} column. Its columns are {shown}. {remedy}")


def _wanted(table: Table, header: str, noun: str, ignored: Collection[str]) -> Table:
    if len(table) > 1 and not table.typed and table.frame[header][0] == "-":  # a row of units below the header
        table = table.select(np.arange(len(table)) > 0)
    keys = key_column(table, header)
    if not keys.count():
        raise InputError(f"{table.name} has a header but no {noun}s.")
    if keys.has_nulls():
        table.notes.append(f"Rows of {table.name} left out for having no {noun} id: {keys.null_count():,}.")
    table = without_total(table, header)
    keys = key_column(table, header)
    return table.select((~keys.is_in(ignored) & keys.is_not_null()).to_numpy())


def _once_each(table: Table, header: str, noun: str) -> Table:
    """Rows that are alike in every column are one. Of two that differ, nobody can say which holds."""
    keys = key_column(table, header)
    if keys.is_unique().all():
        return table
    columns = [column for column in table.frame if is_named(column.name)]  # a row counter makes no difference
    is_copy = ~pl.DataFrame(columns or [keys]).select(pl.struct(pl.all()).is_first_distinct()).to_series()
    if (again := ~keys.is_first_distinct() & ~is_copy).any():
        row, first = int(again.arg_true()[0]), int((keys == keys.filter(again)[0]).arg_true()[0])
        differing = [column.name for column in columns if not column[[row]].equals(column[[first]])]
        problem = f"is a duplicate of the id in {table.place(first)}, with another {listing(differing)}."
        raise table.error(header, again, f"{problem} Keep one row for each {noun}.")
    table.notes.append(f"Rows of {table.name} left out for repeating another exactly: {is_copy.sum():,}.")
    return table.select(~is_copy.to_numpy())

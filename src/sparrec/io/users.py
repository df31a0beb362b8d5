"""From a file or a table of users to their attributes, which a `Catalog` holds as it does those of items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from sparrec.data import Attribute, Catalog, EventLog, Ids, Labels, Numbers
from sparrec.data.reading import fingerprint
from sparrec.errors import InputError
from sparrec.io.added_items import Row, added_table
from sparrec.io.attributes import attribute_name, is_near_unique, read_attribute, read_attribute_like
from sparrec.io.columns import USER_ROLES, listing, matching
from sparrec.io.id_tables import KnownIds, TableReport, table_of_ids
from sparrec.io.ids import key_column
from sparrec.io.merge import merged_users, together
from sparrec.io.table import Table
from sparrec.io.tables import Source
from sparrec.spelling import option

ID_ROLE = "users.user_id"


def with_user_table(log: EventLog, source: Source | None, stored: Sequence[Row], like: EventLog | None) -> EventLog:
    """With the users of `source`, and over them those that are `stored` beside the events."""
    if source is None and not stored:
        return log
    earlier, users, report = like.user_table if like else None, None, TableReport()
    if source is not None:
        named = log if like is None or earlier else replace(log, users=together(like.users, log.users))
        users, report = _read_users(source, named, earlier, strict=like is None)
        users = users.without(lambda key: fingerprint(key) in log.erased) if log.erased else users
    if stored:
        known = merged_users(earlier, users) or Catalog(Ids([]), np.zeros(0, dtype=bool))
        table = Table(log.report.source, added_table(stored, known, lenient=True), typed=False)
        described = _users_of(table, "user_id", known, report)
        users = merged_users(users, described) if described.attributes else users
    whole = replace(
        log.report,
        columns=log.report.columns | report.columns,
        unused=log.report.unused + report.unused,
        notes=log.report.notes + report.notes,
    )
    return replace(log, user_table=users, report=whole)


def _read_users(source: Source, log: EventLog, earlier: Catalog | None, strict: bool) -> tuple[Catalog, TableReport]:
    ids = KnownIds(pl.Series(log.users.keys, dtype=pl.String), log.report.columns.get("user_id", ""))
    table, report = table_of_ids(source, "user", USER_ROLES, log.options, strict, ids)
    users = _users_of(table, report.columns[ID_ROLE], earlier, report)
    if not users.attributes:
        raise InputError(
            f"{table.name} has no column to learn from: its columns are {listing(table.frame.columns)}. "
            f"Add categories, lists or numbers that describe the users, or leave {option('users')} out."
        )
    lacking = np.flatnonzero(users.ids.find(log.users.keys) < 0)
    if len(lacking) == len(log.users) and earlier is None:
        raise InputError(
            f"{table.name} names none of the users in the events. Its ids look like {users.ids.keys[0]!r}, and theirs "
            f"like {log.users.keys[0]!r}. Write them alike, or name the column of ids with "
            f"{option('columns', {ID_ROLE: 'HEADER'})}."
        )
    if len(lacking) and earlier is None:
        report.notes.append(
            f"{table.name} lacks {len(lacking):,} of the {len(log.users):,} users in the events, "
            f"such as {log.users.keys[lacking[0]]!r}. Nothing but their events is known about those."
        )
    return users, report


def _users_of(table: Table, id_header: str, earlier: Catalog | None, report: TableReport) -> Catalog:
    """A column that the `earlier` users have keeps its kind. One that says nothing, such as an address, is not kept."""
    known, attributes, unused = earlier.attributes if earlier else {}, {}, []
    for header in table.frame.columns:
        name = attribute_name(header)
        if header == id_header:
            continue
        if same := matching(name, list(known)):
            attributes[same[0]] = read_attribute_like(table, header, known[same[0]])
        elif (column := read_attribute(table, header)) and _makes_segments(column):
            attributes[name] = column
        else:
            unused.append(header)
    if unused:
        report.unused += [f"{header} (users)" for header in unused]
        report.notes.append(
            f"Columns of {table.name} left out, as they hold neither numbers nor values that users share: "
            f"{listing(unused)}."
        )
    return Catalog(Ids(key_column(table, id_header).to_list()), np.ones(len(table), dtype=bool), attributes)


def _makes_segments(column: Attribute) -> bool:
    if isinstance(column, Labels):
        return not is_near_unique(len(column.names), len(column.codes))
    return isinstance(column, Numbers)

"""Items that a request names, for everyone or for each user: carts, exclusions and candidates."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import polars as pl

from sparrec.arguments import several_ids
from sparrec.data import Ids
from sparrec.errors import InputError, notify
from sparrec.io.columns import assign_roles, known_headers, listing, named_for
from sparrec.io.dialect import Dialect
from sparrec.io.id_columns import check_single_ids
from sparrec.io.id_files import id_headers, id_roles, ids_in
from sparrec.io.id_tables import without_total
from sparrec.io.ids import group_column, key_column, keys_of, spelled_like
from sparrec.io.nested import leaf_names, lifted, paths
from sparrec.io.table import Table
from sparrec.io.tables import Source, read_table

ROLES = ("user_id", "item_id")
_FILE_NAME = re.compile(r".*\.(csv|tsv|txt|parquet|jsonl?|ndjson|xlsx?)(\.gz)?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, eq=False)
class UserItems:
    shared: list[str] = field(default_factory=list)  # everyone's
    table: pl.DataFrame | None = None  # user_id and item_id, as text. A user who has no items has a null.

    @classmethod
    def of(cls, given: Any, name: str, known: Ids) -> "UserItems":
        """From the argument `name`: some ids, a table or a file. Text is an id, unless it can only be a file's name."""
        if isinstance(given, UserItems):
            return given.spelled_like(known)
        if _is_table(given) or (isinstance(given, str) and _FILE_NAME.fullmatch(given) and known.find([given])[0] < 0):
            return cls.read(given, name).spelled_like(known)
        keys = keys_of(several_ids(given, name))
        are_files = all(map(_FILE_NAME.fullmatch, keys))
        if keys and (are_files or isinstance(given, Mapping)) and name != "candidates" and (known.find(keys) < 0).all():
            wrong = "these are the names of files" if are_files else "no key of this dict is one"
            raise InputError(
                f"{name} takes items, and {wrong}. For each user's own, give a table with the columns user_id and "
                "item_id, or one file."
            )
        return cls(list(dict.fromkeys(keys)))

    @classmethod
    def read(cls, source: Source, name: str, encoding: str | None = None) -> Self:
        table = read_table(source, name, known_headers(ROLES, {}) | id_headers("item_id"), Dialect(encoding))
        if not table.frame.width:
            return cls()
        table = _unnested(table)
        headers = table.frame.columns
        roles = id_roles(table.name, headers, ROLES)
        if "user_id" not in roles and len(headers) == 1:
            return cls(list(dict.fromkeys(ids_in(table, "item_id"))))
        if list(roles) == ["item_id"] and isinstance(source, str | os.PathLike):
            keys = ids_in(table, "item_id")
            if len(set(keys)) == len(keys):  # where items repeat, the users' column must have another name
                notify(f"{table.name} has no user_id column, so its items hold for everyone.")
                return cls(keys)
        return cls._of_columns(table, *role_headers(table.name, headers))

    @classmethod
    def _of_columns(cls, table: Table, user: str, item: str) -> Self:
        table = without_total(table, user)
        check_single_ids(table, item)
        for note in table.notes:
            notify(note)
        lines = pl.DataFrame({"user_id": group_column(table, user), "item_id": key_column(table, item)})
        nobody = lines["user_id"].is_null()
        if len(lines) and nobody.all():  # as in a guest's list
            return cls(lines["item_id"].drop_nulls().unique(maintain_order=True).to_list())
        if (wrong := nobody & lines["item_id"].is_not_null()).any():
            raise table.error(item, wrong, "has no user beside it. Fill that in, or remove the row.")
        return cls([], lines.filter(~nobody).unique(maintain_order=True))

    def spelled_like(self, known: Ids) -> "UserItems":
        if self.table is None or not self.table["item_id"].str.ends_with(".0").any():
            return self
        items = spelled_like(self.table["item_id"], lambda keys: pl.Series(known.find(keys.fill_null("")) >= 0))
        return replace(self, table=self.table.with_columns(items).unique(maintain_order=True))

    def __add__(self, other: "UserItems") -> "UserItems":
        tables = [own.table for own in (self, other) if own.table is not None]
        table = pl.concat(tables).unique(maintain_order=True) if tables else None
        return UserItems(list(dict.fromkeys(self.shared + other.shared)), table)

    @property
    def users(self) -> list[str] | None:
        return None if self.table is None else self.table["user_id"].unique(maintain_order=True).to_list()

    def own(self, users: Sequence[str]) -> pl.DataFrame:
        """The table's items of these users, in its order, with each one's place among `users` as `row`."""
        table = pl.DataFrame(schema=dict.fromkeys(ROLES, pl.String)) if self.table is None else self.table
        asked = pl.DataFrame({"user_id": pl.Series(users, dtype=pl.String)}).with_row_index("row")
        return asked.join(table.drop_nulls(), "user_id", maintain_order="left_right").select("row", "item_id")


def role_headers(name: str, headers: Sequence[str]) -> tuple[str, str]:
    """Those of the users and of the items."""
    roles = id_roles(name, headers, ROLES)
    if missing := [role for role in ROLES if role not in roles]:
        raise InputError(
            f"{name} has no {' and no '.join(missing)} column. Its columns are {listing(headers)}. "
            "Name two of them user_id and item_id, or keep only a column of items that hold for everyone."
        )
    return roles["user_id"], roles["item_id"]


def _unnested(table: Table) -> Table:
    """With a row for each item, where they come in a list or a record, as in `{"user_id": 7, "items": [1, 2]}`."""
    fields, found = paths(table.frame.schema), {}
    for role in ROLES:
        outer = named_for(role, [header for header in table.frame.columns if fields.get(header) == ()])
        named = [] if outer else named_for(role, list(fields), leaf_names)
        if len(named) == 1 and (fields[named[0]] or named[0] not in table.frame.columns):
            found[named[0]] = role
    table = lifted(table, found)
    return replace(table, frame=table.frame.rename(found))


def _is_table(given: Any) -> bool:
    """A table of one column is a list of ids, unless pandas has the users in its index."""
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(row, Mapping) for row in given)
    if hasattr(given, "collect_schema"):
        return len(given.collect_schema()) != 1
    if not hasattr(given, "columns"):
        return isinstance(given, os.PathLike)
    index = [str(name) for name in getattr(getattr(given, "index", None), "names", ()) if name]
    return len(given.columns) != 1 or bool(assign_roles("The index", index, ["user_id"], {}))

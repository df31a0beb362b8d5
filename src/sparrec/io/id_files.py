"""A file or table that lists ids, such as the users to recommend for."""

import re
from collections.abc import Sequence

import polars as pl

from sparrec.errors import InputError
from sparrec.io.columns import known_headers, listing, named_for, plain
from sparrec.io.dialect import Dialect
from sparrec.io.formulas import unescape
from sparrec.io.ids import key_column
from sparrec.io.table import Table
from sparrec.io.tables import Source, read_table


def read_ids(source: Source, role: str = "user_id", encoding: str | None = None) -> list[str]:
    """The ids in a table's `role` column, or in a list with one on each line, with or without a header."""
    table = read_table(source, "ids", id_headers(role), Dialect(encoding))
    if not (keys := ids_in(table, role)):
        raise InputError(f"{table.name} has no ids in it.")
    return keys


def id_headers(role: str) -> set[str]:
    known = known_headers([role], {}) | {"id", "ids"}
    return known | {f"{name}s" for name in known}


def id_roles(name: str, headers: Sequence[str], roles: Sequence[str]) -> dict[str, str]:
    """By their names, as no option can choose among the columns of such a table."""
    named = {role: found for role in roles if (found := named_for(role, headers))}
    for role, found in named.items():
        if found[1:]:
            raise InputError(f"{name}: the columns {listing(found)} could each be the {role}. Keep only one of them.")
    return {role: found[0] for role, found in named.items()}


def ids_in(table: Table, role: str) -> list[str]:
    headers, known = table.frame.columns, id_headers(role)
    header = id_roles(table.name, headers, [role]).get(role)
    header = header or next((header for header in headers if plain(header) in known), None)
    if header is None and len(headers) != 1:
        raise InputError(
            f"{table.name} has no {role} column. Its columns are {listing(headers)}. "
            f"Name one of them {role}, or list one id on each line."
        )
    keys = key_column(table, header or headers[0]).drop_nulls().to_list()
    if header is None and not table.typed:  # what was taken for a header is the first id
        if any(plain(word) in known for word in re.split(r"\W+", headers[0])) and plain(headers[0]).count("id") > 1:
            raise InputError(f"{table.name} begins with {headers[0]!r}. Put commas between its columns.")
        keys.insert(0, pl.select(unescape(pl.lit(headers[0]))).item())
    return keys

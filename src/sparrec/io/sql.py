"""The result of the user's own SQL query, from any database that SQLAlchemy reaches."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl
from sqlalchemy import NullPool
from sqlalchemy.exc import SQLAlchemyError

from sparrec.errors import InputError
from sparrec.io.ids import key_of
from sparrec.io.records import column_of
from sparrec.io.table import Table, distinct_headers
from sparrec.spelling import option
from sparrec.store.connection import engine_for, parse_url, public_name, reason, require_file

ROWS_AT_ONCE = 50_000
CONNECT_TIMEOUT = "10"
_READ_ONLY = {"sqlite": "PRAGMA query_only = ON", "postgresql": "SET TRANSACTION READ ONLY"}


def read_query(address: str, query: str) -> Table:
    """Nothing is committed. The query goes to the driver as it is, so `%` and `:` need no escaping."""
    url = parse_url(address)
    require_file(url)
    name, backend = f"the query on {public_name(url)}", url.get_backend_name()
    if url.drivername == "postgresql+psycopg" and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": CONNECT_TIMEOUT})
    try:
        with engine_for(url, poolclass=NullPool).connect() as connection:
            if backend in _READ_ONLY:
                connection.exec_driver_sql(_READ_ONLY[backend])
            result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(query)
            if not result.returns_rows:
                raise InputError(f"{option('query')} needs a SELECT that gives one row for each event.")
            return Table(name, _frame(distinct_headers(result.keys()), result.partitions(ROWS_AT_ONCE)))
    except (SQLAlchemyError, UnicodeError) as error:
        raise InputError(f"The query on {public_name(url)} failed: {reason(error, url)}") from None


def _frame(headers: list[str], chunks: Iterable[Sequence[Any]]) -> pl.DataFrame:
    parts: list[list[pl.Series]] = [[] for _ in headers]
    for rows in chunks:
        for header, own, values in zip(headers, parts, zip(*rows, strict=True), strict=True):
            own.append(column_of(header, list(values)))
    return pl.DataFrame([_joined(header, own) for header, own in zip(headers, parts, strict=True)])


def _joined(header: str, parts: list[pl.Series]) -> pl.Series:
    """Chunks that differ in type become text, as a common type of number could round a long id."""
    types = {part.dtype for part in parts} - {pl.Null()}
    if len(types) > 1:
        parts = [
            pl.Series(header, [None if value is None else key_of(value) for value in part], pl.String) for part in parts
        ]
    dtype = types.pop() if len(types) == 1 else pl.String()
    return pl.concat([pl.Series(header, [], dtype), *(part.cast(dtype) for part in parts)])

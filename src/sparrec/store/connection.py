"""Reaching a database: its URL, short timeouts, and errors that give no password away."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DisconnectionError

from sparrec.errors import InputError, SparrecError
from sparrec.spelling import option

TIMEOUT = 2  # seconds to connect, or to wait for another writer; libpq allows no less
STATEMENT_TIMEOUT = 5
PATIENCE = STATEMENT_TIMEOUT + 1  # with a PostgreSQL that is too far gone to end a statement itself


class StoreUnavailable(SparrecError, RuntimeError):
    """The database did not answer. The same call may work later."""


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(
            "That is not a database URL. Write it as sqlite:///events.db or postgresql://USER:PASSWORD@HOST/DATABASE."
        ) from None
    if "@" in f"{url.host}" or (url.get_backend_name() != "sqlite" and "@" in f"{url.database}"):
        raise InputError("The database URL has an @ too many. Write one that is part of a password as %40.")
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def public_name(url: URL) -> str:
    """The URL without its password, and without its query, which may hold one."""
    if url.get_backend_name() == "sqlite":
        return f"sqlite:///{url.database or ''}"
    return url.set(drivername=url.get_backend_name(), query={}).render_as_string(hide_password=True)


def reason(error: BaseException, url: URL) -> str:
    """The first line of what the driver said."""
    said = str(getattr(error, "orig", None) or error)
    for secret in (url.password, *url.normalized_query.get("password", ())):
        said = said.replace(secret, "***") if secret else said
    return " ".join(said.strip().partition("\n")[0].split())[:300]


def require_file(url: URL) -> None:
    """SQLite would create a file for a mistyped path."""
    if url.get_backend_name() in ("sqlite", "duckdb") and not os.path.isfile(url.database or ""):  # noqa: PTH113
        raise InputError(f"{public_name(url)} does not exist. Check the path: one from the root needs four slashes.")


def check_sqlite_file(url: URL) -> None:
    """Tells a wrong path from a database that is away. It may be new."""
    try:
        with closing(sqlite3.connect(url.database or "", timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except ValueError:
        raise InputError("The store's path holds a character that no path can.") from None
    except sqlite3.Error as error:
        if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CANTOPEN"):
            raise InputError(
                f"{public_name(url)} is not a SQLite database, nor a place for one. Check the path."
            ) from None


def engine_for(url: URL, **options: Any) -> Engine:
    if url.drivername == "postgresql+psycopg":  # or a database in SQL_ASCII would answer in bytes
        url = url.update_query_dict({"client_encoding": "utf8"})
    try:
        return create_engine(url, hide_parameters=True, **options)
    except (ArgumentError, ImportError, ValueError) as error:
        raise InputError(
            f"{public_name(url)} cannot be opened ({reason(error, url)}). Check the URL, and install its driver."
        ) from None


def store_engine(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        return _sqlite_engine(url)
    if url.drivername != "postgresql+psycopg":
        raise InputError(
            f"A store's URL starts with sqlite:/// or postgresql://, not {url.drivername}://. "
            f"To read events from another database, add {option('query', 'SQL')}."
        )
    waits = {"connect_timeout": TIMEOUT, "tcp_user_timeout": 1000 * STATEMENT_TIMEOUT, "keepalives_idle": TIMEOUT}
    waits = {name: wait for name, wait in waits.items() if name not in url.query}
    # A writer must see what those before it wrote while it waited for its turn.
    engine = engine_for(
        url, connect_args=waits, isolation_level="READ COMMITTED", pool_pre_ping=True, pool_timeout=TIMEOUT
    )

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, arguments: list[str], options: dict[str, Any]) -> Any:
        from sparrec.store.postgres import TimeoutConnection

        connection = TimeoutConnection.connect(*arguments, **options)
        connection.patience = PATIENCE
        return connection

    @event.listens_for(engine, "checkin")
    def forget_patience(connection: Any, _: object) -> None:
        if connection is not None:
            connection.patience = PATIENCE

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(
            f"SET statement_timeout = '{STATEMENT_TIMEOUT}s'; SET lock_timeout = '{TIMEOUT}s'; "
            "SET enable_bitmapscan = off; "  # it would fetch all events of a user who has far more than most
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        connection.commit()

    return engine


def _sqlite_engine(url: URL) -> Engine:
    if url.database in (None, "", ":memory:"):
        raise InputError("A store needs a file, so that it outlives the process. Name one, as in sqlite:///events.db.")
    # Without an isolation level the driver begins no transaction of its own; the store says BEGIN.
    engine = engine_for(url, connect_args={"timeout": TIMEOUT, "isolation_level": None}, pool_timeout=TIMEOUT)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: Any) -> None:
        record.info["file"] = _identity(url)
        for pragma in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "checkout")
    def follow_the_path(_connection: object, record: Any, _proxy: object) -> None:
        if record.info["file"] != _identity(url):  # it would go on writing to a file that a backup has replaced
            raise DisconnectionError

    return engine


def _identity(url: URL) -> int | None:
    try:
        return Path(url.database or "").stat().st_ino
    except OSError:
        return None


def insert_into(connection: Connection | Engine, table: Table) -> Any:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def use_write_ahead_log(connection: Any) -> None:
    """Lets readers and a writer work at once. SQLite does not wait for its lock here, so this does."""
    deadline = time.monotonic() + 5 * TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)

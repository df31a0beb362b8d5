"""Brings a database's tables up to this release, with Alembic."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from sparrec.errors import InputError
from sparrec.store.schema import VERSION_TABLE

_ONE_AT_A_TIME = threading.Lock()  # Alembic keeps the running migration in a global


def version_of(connection: Connection) -> str | None:
    """None for a database that holds no store."""
    return MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_revision()


def is_behind(version: str | None, name: str) -> bool:
    versions = [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]
    if version is not None and version not in versions:
        raise InputError(f"{name} was written by a newer release of sparrec. Run: pip install --upgrade sparrec")
    return version != versions[0]


def upgrade(connection: Connection) -> None:
    """Runs inside the caller's transaction, so a migration that fails leaves nothing half done."""
    config = _config()
    config.attributes["connection"] = connection
    with _ONE_AT_A_TIME:
        command.upgrade(config, "head")


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config

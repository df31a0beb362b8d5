"""Telling a database's URL from a path, without importing what only the extra `serve` brings."""

import re
from pathlib import Path

from sparrec.errors import require_extra


def is_url(source: object) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][\w+]+://", source) is not None


def require_databases() -> None:
    require_extra("Reading a database", "serve", "sqlalchemy", "alembic")


def shown(source: str | Path) -> str:
    """A path as it is, and a URL without its password."""
    if not is_url(source):
        return str(source)
    from sparrec.store.connection import parse_url, public_name

    return public_name(parse_url(str(source)))


def file_of(source: str | Path) -> Path | None:
    """The file that a path or a SQLite URL names."""
    if not is_url(source):
        return Path(source)
    found = re.match(r"sqlite[\w+]*:///([^?]+)", str(source))
    return Path(found[1]) if found else None

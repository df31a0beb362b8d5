"""Adding a column of vectors to a log's items."""

from dataclasses import replace

from sparrec.data import EventLog, Vectors
from sparrec.errors import InputError


def check_free(log: EventLog, name: str) -> None:
    if name in log.catalog.attributes:
        raise InputError(f"The items already have a column {name!r}. Rename it, or give the new vectors another name.")


def with_column(log: EventLog, name: str, column: Vectors, notes: list[str]) -> EventLog:
    catalog = replace(log.catalog, attributes=log.catalog.attributes | {name: column})
    return replace(log, catalog=catalog, report=replace(log.report, notes=[*log.report.notes, *notes]))

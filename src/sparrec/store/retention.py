"""Deletes old lists and events, once the daily figures have them."""

from sqlalchemy import Connection, Select, Table, delete, select

from sparrec.data.clock import SECOND
from sparrec.store import schema
from sparrec.store.ab_tests import tests_of
from sparrec.store.counting import LIST_PATIENCE, mark, set_mark
from sparrec.store.records import now
from sparrec.store.schema import events, lists, test_users

EXPIRED = "expired"  # the mark of the time before which rows may be missing


def expire_more(connection: Connection, lists_before: int | None, events_before: int | None, rows: int) -> bool:
    """Deletes up to so many rows of each table, and tells whether more may be due."""
    deleted = [0]
    for table, before in ((lists, None if _events_wait(connection) else lists_before), (events, events_before)):
        if before and (count := _delete(connection, table, _due(connection, table, before).limit(rows))):
            set_mark(connection, EXPIRED, max(before, mark(connection, EXPIRED)))
            deleted.append(count)
    for test in tests_of(connection) if events_before else ():
        if test.compares and test.until and test.until < (events_before or 0):  # only the sums over its users stay
            own = test_users.c.test == test.number
            some = select(test_users.c.user_id).where(own).limit(rows).correlate(None)
            deleted.append(connection.execute(delete(test_users).where(own, test_users.c.user_id.in_(some))).rowcount)
    return max(deleted) == rows


def _due(connection: Connection, table: Table, before: int) -> Select[tuple[int]]:
    age, counted = schema.second_of(table), mark(connection, table.name)
    return select(table.c.id).where(age < before // SECOND, table.c.id + 0 <= counted).order_by(age).correlate(None)


def _delete(connection: Connection, table: Table, numbers: Select[tuple[int]]) -> int:
    return connection.execute(delete(table).where(table.c.id.in_(numbers))).rowcount


def _events_wait(connection: Connection) -> bool:
    """Whether counting is behind, as after an upgrade. Those events still need the lists that they quote."""
    waiting = select(events.c.received).where(events.c.id > mark(connection, events.name)).order_by(events.c.id)
    return (connection.scalar(waiting.limit(1)) or now()) < now() - 2 * LIST_PATIENCE

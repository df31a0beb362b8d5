"""What the users of each A/B test have done. Sums over them are kept up too, so a readout takes no pass over them."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Double, cast, delete, func, literal, select, update

from sparrec.data.clock import SECOND
from sparrec.store import schema
from sparrec.store.connection import insert_into
from sparrec.store.records import ABTest
from sparrec.store.schema import OUTCOMES, events, lists, test_sums, test_users
from sparrec.store.sums import add_up, adding, one_if, outcomes, with_stages

CLOCK_SLACK = 300 * SECOND  # between a shop's clock and the server's


class Sums(NamedTuple):
    """Of one outcome, over the users of one model."""

    users: int = 0
    total: float = 0.0
    squares: float = 0.0
    active: int = 0  # users with any


Outcomes = dict[tuple[str, str], Sums]  # by model and outcome


def tests_of(connection: Connection) -> list[ABTest]:
    """Every split of the traffic, oldest first."""
    rows = connection.execute(select(schema.shares.c.since, schema.shares.c.shares).order_by(schema.shares.c.id)).all()
    ends = [*(since for since, _ in rows[1:]), None]
    return [ABTest(at + 1, since, ends[at], json.loads(text)) for at, (since, text) in enumerate(rows)]


def outcomes_of(connection: Connection, test: ABTest) -> Outcomes:
    rows = connection.execute(select(test_sums).where(test_sums.c.test == test.number))
    found = {(model, measure): Sums(*sums) for _, model, measure, *sums in rows}
    return {(model, measure): Sums() for model in test.shares for measure in OUTCOMES} | found


def add_users(connection: Connection, new: ColumnElement[bool]) -> None:
    """A user joins a test with their first list, and counts for that list's model."""
    for test in _tests_during(connection, lists.c.timestamp, new):
        exposed = select(literal(test.number), lists.c.user_id, lists.c.model, lists.c.timestamp, *[literal(0)] * 4)
        exposed = exposed.where(
            new,
            lists.c.in_test,
            lists.c.user_id + "" != "",  # IS NOT NULL would tempt the planner to walk the index of users
            lists.c.model.in_(test.shares),
            _during(test, lists.c.timestamp),
        )
        insert = insert_into(connection, test_users).from_select(
            test_users.c.keys(), exposed.order_by(lists.c.timestamp)
        )
        joined = Counter(connection.scalars(insert.on_conflict_do_nothing().returning(test_users.c.model)))
        _change(connection, test.number, ((model, name, Sums(joined[model])) for model in joined for name in OUTCOMES))


def add_outcomes(connection: Connection, new: ColumnElement[bool]) -> None:
    """All that a user does after their first list counts."""
    staged, stage = with_stages(events)
    for test in _tests_during(connection, events.c.received, new):
        # As an outer join, it makes every planner start from the few events, and not from all users.
        own = (test_users.c.test == test.number) & (test_users.c.user_id == events.c.user_id)
        since = func.coalesce(test_users.c.since, 2**62)
        done = select(*test_users.c["test", "user_id", "model", "since"], *outcomes(stage))
        done = done.select_from(staged.outerjoin(test_users, own)).where(
            new,
            stage.in_(["click", "purchase"]),
            _during(test, events.c.received),
            events.c.received >= since,
            (events.c.timestamp >= since - CLOCK_SLACK) | events.c.list_id.is_not(None),  # not old history, sent late
        )
        so_far = (cast(test_users.c[name], Double).label(f"old_{name}") for name in OUTCOMES)
        _change(connection, test.number, _growth(connection, done.add_columns(*so_far).subquery().c))
        add_up(connection, test_users, done, kept=("model", "since"))


def erase(connection: Connection, user: str) -> None:
    own = test_users.c.test.in_([test.number for test in tests_of(connection)]), test_users.c.user_id == user
    for row in connection.execute(delete(test_users).where(*own).returning(test_users)).mappings().all():
        test, model = row["test"], row["model"]
        less = ((name, Sums(-1, -row[name], -(row[name] ** 2), -(row[name] > 0))) for name in OUTCOMES)
        _change(connection, test, ((model, name, sums) for name, sums in less))
        # Beside an outlier, such as a barcode for a price, the others were lost to rounding.
        revenue, theirs = test_users.c.revenue, (test_users.c.test == test, test_users.c.model == model)
        anew = {
            name: select(func.coalesce(func.sum(part), 0)).where(*theirs).scalar_subquery()
            for name, part in (("total", revenue), ("squares", revenue * revenue))
        }
        sums = update(test_sums).filter_by(test=test, model=model, measure="revenue")
        connection.execute(sums.where(test_sums.c.squares < row["revenue"] ** 2).values(anew))


def _growth(connection: Connection, done: Any) -> list[tuple[str, str, Sums]]:
    """How these events change the sums. A user's x grows by d, so x² grows by d (2x + d)."""
    pairs = [part for name in OUTCOMES for part in (func.max(done[f"old_{name}"]), cast(func.sum(done[name]), Double))]
    model, *users = select(done.model, *pairs).group_by(done.user_id, done.model).subquery().c
    parts = [
        func.sum(part)
        for old, more in zip(users[::2], users[1::2], strict=True)
        for part in (more, more * (2 * old + more), one_if((old == 0) & (more > 0)))
    ]
    rows = connection.execute(select(model, *parts).group_by(model))
    return [(own, name, Sums(0, *sums[3 * at : 3 * at + 3])) for own, *sums in rows for at, name in enumerate(OUTCOMES)]


def _change(connection: Connection, test: int, changes: Iterable[tuple[str, str, Sums]]) -> None:
    if rows := [{"test": test, "model": model, "measure": name} | sums._asdict() for model, name, sums in changes]:
        connection.execute(adding(insert_into(connection, test_sums), list(Sums._fields)), rows)


def _tests_during(connection: Connection, time: ColumnElement[int], new: ColumnElement[bool]) -> list[ABTest]:
    if not (tests := [test for test in tests_of(connection) if test.compares]):
        return []
    first, last = connection.execute(select(func.min(time), func.max(time)).where(new)).one()
    return [test for test in tests if first is not None and test.since <= last and first < (test.until or 2**62)]


def _during(test: ABTest, time: ColumnElement[int]) -> ColumnElement[bool]:
    return time.between(test.since, (test.until or 2**62) - 1)

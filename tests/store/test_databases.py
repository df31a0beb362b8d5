"""Databases as they come: with other defaults, and with one user who has most of the events."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import event

import sparrec
from sparrec.store import Event, Store


def test_a_database_in_sql_ascii_gives_text(postgres):
    url = postgres.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0")
    with Store(url) as store:
        store.add_events([Event("jörg", "käse😀")])
        assert store.recent_events(["jörg"])["jörg"][0].item_id == "käse😀"
    assert sparrec.read(url, query="SELECT user_id, item_id FROM sparrec_events").users.keys == ["jörg"]


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_writers_see_each_other_whatever_the_default_isolation(postgres, isolation):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = '{isolation}'")

    def write(number):
        store.set_available({number: False})
        return store.add_events([Event("anna", "a", event_id=str(number // 2))])

    with Store(url) as store, ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(80))) == 40
        assert len({item.cursor for item in store.items_after()}) == 80


def work_of_reading(store, user):
    """Steps of SQLite's machine, or the most rows that a step of PostgreSQL's plan handles."""
    work = [0]

    def measure(_connection, cursor, statement, parameters, *_):
        if store.name.startswith("sqlite"):
            cursor.connection.set_progress_handler(lambda: work.append(work.pop() + 1), 1)
            return
        steps = [cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters).fetchone()[0][0]["Plan"]]
        for step in steps:
            steps += step.get("Plans", [])
        work[0] = max(step["Actual Rows"] + step.get("Rows Removed by Filter", 0) for step in steps)

    event.listen(store._engine, "before_cursor_execute", measure)
    found = store.recent_events([user], 100)[user]
    event.remove(store._engine, "before_cursor_execute", measure)
    return work[0], [int(one.item_id) for one in found]


@pytest.mark.parametrize("apart", [1, 0], ids=["in turn", "all at one time"])
def test_a_users_latest_events_cost_the_same_however_many_there_are(store_url, apart):
    with Store(store_url) as store:
        store.add_events(Event(f"user-{number}", "0") for number in range(1000))
        for user, count in (("regular", 1200), ("crawler", 6000)):
            store.add_events(Event(user, str(number), timestamp=number * apart) for number in range(count))
        with store._engine.begin() as connection:
            connection.exec_driver_sql("ANALYZE")
        (usual, _), (most, items) = work_of_reading(store, "regular"), work_of_reading(store, "crawler")
    assert items == list(range(5900, 6000))
    assert 0 < most < 1.5 * usual

"""The store, on both databases."""

import logging
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from databases import PASSWORD
from sqlalchemy import create_engine

from sparrec import InputError
from sparrec.store import Event, Item, ServedList, Store, StoreUnavailable, fingerprint, migrations, now, schema
from sparrec.store.connection import parse_url


@pytest.fixture
def store(store_url):
    with Store(store_url) as opened:
        yield opened


def test_an_event_comes_back_as_given_after_a_restart(store, store_url):
    full = Event("007", "ü'%s😀", "buy", 1_700_000_000_000_001, 4.5, "s", "o", 2.0, 19.99, "l", 3, "e")
    began, when = now(), datetime(2024, 1, 1, tzinfo=UTC)
    assert store.add_events([full, {"user_id": 7, "item_id": 42}, {"user_id": 7, "item_id": 1, "timestamp": when}]) == 3
    with Store(store_url) as again:
        first, second, third = again.events_after()
    assert first == full._replace(cursor=1)
    assert second[:3] == ("7", "42", None) and began <= second.timestamp <= now()
    assert third.timestamp == 1_704_067_200_000_000


def test_an_event_id_counts_once_and_a_follower_misses_nothing(store, store_url):
    def send(writer):
        with Store(store_url) as own:
            batches = [[Event("u", "i", event_id=str(n))] * 2 + [Event("u", f"{writer}-{n}")] for n in range(15)]
            return sum(map((own if writer % 2 else store).add_events, batches))

    followed = []
    with ThreadPoolExecutor(4) as pool:
        sending = [pool.submit(send, writer) for writer in range(4)]
        while not all(future.done() for future in sending):
            followed += store.events_after(followed[-1].cursor if followed else 0)
    followed += store.events_after(followed[-1].cursor if followed else 0)
    assert sum(future.result() for future in sending) == 15 + 4 * 15 == len(followed)
    assert followed == store.events_after()


def test_one_bad_event_refuses_the_batch(store):
    faults = [("user_id", "a\0b"), ("item_id", "\ud800"), ("item_id", None), ("event_id", "x" * 257), ("user_id", " ")]
    faults += [("price", float("nan")), ("quantity", 10**400), ("position", 2**31), ("timestamp", 2**63)]
    for name, value in faults:
        with pytest.raises(InputError, match=rf"events\[1\].{name} must"):
            store.add_events([Event("u", "i"), {"user_id": "u", "item_id": "i", name: value}])
    with pytest.raises(InputError, match="Did you mean 'price'"):
        store.add_events([{"user_id": "u", "item_id": "i", "prize": 1}])
    assert store.events_after() == []
    assert store.recent_events(["a\0b", "\ud800"]) == {"a\0b": [], "\ud800": []}


def test_a_batch_that_the_database_breaks_off_leaves_nothing(store, store_url):
    with create_engine(store_url).begin() as connection:
        if store_url.startswith("sqlite"):
            connection.exec_driver_sql(
                "CREATE TRIGGER t BEFORE INSERT ON sparrec_events WHEN new.item_id = 'x' "
                "BEGIN SELECT RAISE(ABORT, 'no'); END"
            )
        else:
            connection.exec_driver_sql("ALTER TABLE sparrec_events ADD CHECK (item_id <> 'x')")
    with pytest.raises(StoreUnavailable):
        store.add_events([Event("u", "i"), Event("u", "x")])
    assert store.add_events([Event("u", "j")]) == 1
    assert [event.item_id for event in store.events_after()] == ["j"]


def test_recent_events_go_by_time_and_then_by_arrival(store):
    store.add_events(
        Event(user, item, timestamp=at) for user in "ab" for item, at in zip("wxyz", [9, 1, 5, 5], strict=True)
    )
    found = store.recent_events(["a", "b", "c"], limit=3)
    assert {user: "".join(e.item_id for e in events) for user, events in found.items()} == {
        "a": "yzw",
        "b": "yzw",
        "c": "",
    }


def test_recent_events_keep_ids_apart_that_look_alike(store):
    users = ["7", "07", "7.0", "null", '"7"', "7\\", "7\n", "\\u0037", "😀"]
    store.add_events(Event(user, str(number)) for number, user in enumerate(users))
    found = store.recent_events(users)
    assert [[event.item_id for event in found[user]] for user in users] == [[str(at)] for at in range(len(users))]


def test_lists_shares_and_items_are_kept(store):
    served = [ServedList("1", "u", "m", 5, ["a", "b\0"], [0.9, 0.05]), ServedList("2", None, "m", 6, [], [])]
    store.add_lists([*served, served[0]])
    assert list(store.lists()) == served
    for shares in ({"a": 1, "b": 3}, {"a": 25, "b": 75}, {"a": 1}):
        store.set_shares(shares)
    assert [split.shares for split in store.shares()] == [{"a": 0.25, "b": 0.75}, {"a": 1.0}]
    store.set_available({"hat": False, 7: False})
    store.add_items([{"item_id": "hat", "title": "a\0"}, {"item_id": "cap"}])
    assert store.items_after() == [
        Item("7", None, False, 2),
        Item("hat", {"title": "a\0"}, False, 3),
        Item("cap", {}, True, 4),
    ]
    store.set_available({"hat": True})
    assert store.items_after(4) == [Item("hat", {"title": "a\0"}, True, 5)]


def test_erasing_leaves_only_a_fingerprint(store, tmp_path):
    store.add_events([Event("bob", "i"), Event("anna-berg", "i"), Event("anna-berg", "j")])
    store.add_lists([ServedList(user[0], user, "m", 1, ["i"], [1]) for user in ("anna-berg", "bob")])
    assert store.erase("anna-berg") == {"events": 2, "lists": 1}
    assert [row.user_id for row in (*store.events_after(), *store.lists())] == ["bob", "bob"]
    assert [erasure.fingerprint for erasure in store.erasures_after()] == [fingerprint("anna-berg")]
    assert not any(b"anna-berg" in file.read_bytes() for file in tmp_path.iterdir())
    store.add_events([Event("eve", "i")])
    assert store.events_after()[-1].cursor == 4  # no number is used again


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_give_the_schema_and_a_newer_store_is_refused(store, store_url):
    with create_engine(store_url).begin() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql("UPDATE sparrec_version SET version_num = '999'")
    with pytest.raises(InputError, match="newer release"):
        Store(store_url)


def test_two_processes_open_a_new_store_at_once(store_url):
    code = "from sparrec.store import *; print(flush=True); Store(input()).add_events([Event('u', 'i')])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        other.stdin.write(f"{store_url}\n")
        with Store(store_url) as store:
            assert other.wait(60) == 0 and len(store.events_after()) == 1


def test_it_recovers_from_an_outage_and_never_shows_the_password(postgres, caplog):
    caplog.set_level(logging.DEBUG)
    url = postgres.new_database()
    with Store(url) as store:
        with postgres.stopped():
            for call in (store.ping, lambda: store.add_events([Event("u", "i")]), lambda: Store(url)):
                with pytest.raises(StoreUnavailable, match="sparrec:\\*\\*\\*@") as caught:
                    call()
                assert PASSWORD not in f"{caught.value} {store} {caplog.text}"
        assert store.add_events([Event("u", "i")]) == 1
    for wrong in (url.replace(PASSWORD, "wrong-one"), url.replace(f":{PASSWORD}", "") + "?password=wrong-one"):
        with pytest.raises(StoreUnavailable, match="authentication failed") as caught:
            Store(wrong)
        assert "wrong-one" not in str(caught.value)


def test_sqlite_is_durable_and_gives_up_on_a_held_lock(tmp_path):
    with Store(f"sqlite:///{tmp_path}/s.db") as store:
        with store._connected() as connection:
            settings = [
                connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")
            ]
        assert settings == ["wal", 2]
        other = sqlite3.connect(tmp_path / "s.db")
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            store.add_events([Event("u", "i")])
        other.close()
        assert store.add_events([Event("u", "i")]) == 1


@pytest.mark.parametrize(
    ("url", "message"),
    [("events.db", "not a database URL"), ("sqlite://", "needs a file"), ("mysql://u:secret@/d", "query=")],
)
def test_a_url_that_cannot_be_a_store(url, message):
    with pytest.raises(InputError, match=message) as caught:
        Store(url)
    assert "secret" not in str(caught.value)


def test_context_comes_back_as_text_and_a_bad_one_refuses_the_batch(store):
    context = {"store_id": 367, "member": True, "warmth": 21.5, "town": "Köln", "device": None}
    store.add_events([Event("u", "i", context=context), {"user_id": "u", "item_id": "j", "context": {}}])
    texts = {"store_id": "367", "member": "true", "warmth": "21.5", "town": "Köln"}
    assert [event.context for event in store.recent_events(["u"])["u"]] == [texts, None]
    assert store.events_after()[0].context == texts
    for bad in ("north", {"store_id": [1]}, {"store_id": "a\0b"}, {"": 1}, {"warmth": float("nan")}):
        with pytest.raises(InputError, match=r"events\[0\].context"):
            store.add_events([Event("u", "i", context=bad)])


def test_users_attributes_replace_earlier_ones_and_are_erased(store):
    assert store.add_users([{"user_id": 7, "age": 30, "tags": ["a"]}, {"user_id": "anna", "age": 41}]) == 2
    store.add_users([{"user_id": "7", "plan": "pro"}])
    assert store.user_attributes([7, "nobody", "a\0b"]) == {"7": {"plan": "pro"}}
    store.erase(7)
    assert store.user_attributes() == {"anna": {"age": 41}}
    with pytest.raises(InputError, match=r"users\[0\].user_id"):
        store.add_users([{"age": 3}])


def test_a_store_of_the_first_schema_is_upgraded_whole(store_url):
    engine, config = create_engine(parse_url(store_url)), migrations._config()
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "1")
        connection.exec_driver_sql(
            "INSERT INTO sparrec_events (user_id, item_id, price, timestamp, received) "
            "VALUES ('anna', 'tea', 2.5, 5, 6)"
        )
    engine.dispose()
    with Store(store_url, create=False) as store:
        store.add_users([{"user_id": "anna", "age": 41}])
        store.add_events([Event("anna", "jam", timestamp=7, context={"store_id": 1})])
        assert store.events_after() == [
            Event("anna", "tea", timestamp=5, price=2.5, cursor=1),
            Event("anna", "jam", timestamp=7, cursor=2, context={"store_id": "1"}),
        ]
        assert store.user_attributes() == {"anna": {"age": 41}}

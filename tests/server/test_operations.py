"""What goes wrong around a running server: a second start, a locked, frozen or restored database, a slow report."""

import shutil
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from disk import files_of_at_most
from serving import command, serving, until
from sqlalchemy import create_engine
from typer.testing import CliRunner

import sparrec
from sparrec.cli.app import app
from sparrec.server import handlers, process as server_process, service as service_module
from sparrec.store import Store, schema

USER = "visitor-1"
CLICK = {"user_id": USER, "item_id": "P300"}


def health(client):
    return client.get("/health").json()["status"]


def test_times_far_ahead_are_refused_and_a_packed_date_is_a_date(client, sqlite):
    for ahead in ("2099-01-01", (datetime.now(UTC) + timedelta(days=2)).timestamp(), 20991229, 20250230, 31122025):
        response = client.post("/v1/events", json={"events": [CLICK | {"timestamp": ahead}]})
        assert (response.status_code, response.json()["field"]) == (422, "events[0].timestamp")
    client.ok("events", events=[CLICK | {"timestamp": time} for time in (20251229, "20251229", 20251229183000)])
    client.ok("events", events=[CLICK | {"timestamp": (datetime.now(UTC) + timedelta(hours=14)).isoformat()}])
    with Store(sqlite) as store:
        times = [f"{datetime.fromtimestamp(e.timestamp / 1e6, UTC):%F %R}" for e in store.events_after()[:3]]
    assert times == ["2025-12-29 00:00", "2025-12-29 00:00", "2025-12-29 18:30"]


def test_a_start_that_fails_leaves_the_running_test_alone(popular, sqlite):
    with Store(sqlite) as store, socket.create_server(("127.0.0.1", 0)) as taken:
        store.set_shares({"old": 1, "new": 1})
        line = ["serve", str(popular), "--store", sqlite, "--port", str(taken.getsockname()[1])]
        assert "Cannot listen" in CliRunner().invoke(app, line).output
        assert [split.shares for split in store.shares()] == [{"old": 0.5, "new": 0.5}]


def test_the_same_models_in_another_order_are_the_same_test(popular, sqlite):
    models = [shutil.copyfile(popular, popular.with_stem(name)) for name in "abc"]
    for order in (1, -1):
        with serving(models[::order], sqlite, shares=[0.1, 0.2, 0.3][::order]) as client, Store(sqlite) as store:
            assert health(client) == "ok"
            assert len(store.shares()) == 1


def test_a_server_that_starts_on_a_locked_file_reads_it_and_notes_its_shares_later(popular, sqlite):
    with Store(sqlite) as store, closing(sqlite3.connect(sqlite.removeprefix("sqlite:///"))) as other:
        other.execute("BEGIN IMMEDIATE")
        with serving(popular, sqlite) as client:
            assert health(client) == "degraded"
            assert not client.ok("recommend", user_id=USER, record=False)["degraded"]
            other.rollback()
            until(lambda: store.shares() and health(client) == "ok")


def test_a_locked_file_shows_in_health_and_in_the_log(client, sqlite, caplog):
    with closing(sqlite3.connect(sqlite.removeprefix("sqlite:///"))) as other:
        other.execute("BEGIN IMMEDIATE")
        assert client.post("/v1/events", json={"events": [CLICK]}).status_code == 503
        assert health(client) == "degraded"
        assert "locked" in caplog.text
        assert not client.ok("recommend", user_id=USER, record=False)["degraded"]
    until(lambda: health(client) == "ok")  # though nobody writes
    with Store(sqlite) as store:
        assert list(store.lists()) == []


def test_a_full_disk_shows_in_health_and_in_the_log(client, caplog):
    with files_of_at_most(1):
        status, state = client.post("/v1/events", json={"events": [CLICK]}).status_code, health(client)
    assert (status, state) == (503, "degraded")
    assert "503" in caplog.text
    until(lambda: health(client) == "ok")


def test_with_postgres_frozen_every_request_ends_and_so_does_the_server(popular, postgres):
    switch = {"items": [{"item_id": "P001", "available": False}]}
    with command(popular, "--store", postgres.new_database()) as (process, client), ThreadPoolExecutor() as pool:
        client.ok("items", **switch)
        with postgres.frozen():
            waiting = [pool.submit(client.post, "/v1/items", json=switch), pool.submit(client.get, "/v1/ab")]
            assert client.post("/v1/reload").status_code == 200
            assert [answer.result().status_code for answer in waiting] == [503, 503]
            process.terminate()
            assert process.wait(60) == 0


def test_after_a_restore_switches_and_erasures_still_count(model_file, store_url, caplog):
    with serving(model_file, store_url) as client, serving(model_file, store_url) as other:
        first, second, third = client.ids(user_id=USER, k=3)
        client.ok("items", items=[{"item_id": item, "available": False} for item in (first, second)])
        for user in ("visitor-2", "visitor-3"):
            client.delete(f"/v1/users/{user}")
        until(lambda: other.ok("recommend", user_id="visitor-3")["fallback"])
        with create_engine(store_url).begin() as connection:  # as from a dump of the empty store
            for table in (schema.items, schema.erasures):
                table.drop(connection)
                table.create(connection)
        until(lambda: health(client) == "ok")
        client.ok("items", items=[{"item_id": third, "available": False}])
        assert client.ids(user_id=USER, k=2) == [first, second]
        assert third not in client.ids(user_id=USER)
        client.delete(f"/v1/users/{USER}")
        until(lambda: other.ok("recommend", user_id=USER)["fallback"], 10)
        assert other.ok("recommend", user_id="visitor-2")["fallback"]
    assert "Erase again" in caplog.text


def test_a_restore_that_loses_the_running_test_begins_it_anew(client, sqlite):
    assert health(client) == "ok"
    with create_engine(sqlite).begin() as connection:
        connection.execute(schema.shares.delete())
    with Store(sqlite) as store:
        until(lambda: [split.shares for split in store.shares()] == [{"shop": 1}], 10)


def test_a_backup_that_replaces_the_file_gets_the_later_writes(client, sqlite):
    path = Path(sqlite.removeprefix("sqlite:///"))
    backup = path.with_name("backup")
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    client.ok("events", events=[CLICK])
    for ending in ("-wal", "-shm"):
        Path(f"{path}{ending}").unlink()
    backup.replace(path)
    until(lambda: client.post("/v1/events", json={"events": [CLICK | {"item_id": "P002"}]}).status_code == 200)
    with Store(sqlite) as store:
        assert [event.item_id for event in store.events_after()] == ["P002"]


def test_prices_of_different_spelling_outlast_a_restart_and_reach_the_next_model(client, shop, model_file, sqlite):
    row, prices = shop[1].row(0, named=True), {"N1": 59.5, "N2": "59,90 EUR", "N3": 1.234, "N4": "1.234,50"}
    for item, price in prices.items():
        client.ok("items", items=[row | {"item_id": item, "price": price}])
    assert client.post("/v1/items", json={"items": [row | {"item_id": "N5", "price": "1,234"}]}).status_code == 422
    client.ok("events", events=[CLICK])
    with serving(model_file, sqlite) as restarted:
        served = restarted.service.pool.serving().model.log.catalog
    for catalog in (served, sparrec.read(sqlite, shop[1]).catalog):
        found = catalog.attributes["price"].values[catalog.ids.find(prices)]
        assert found == pytest.approx([59.5, 59.9, 1.234, 1234.5])


def test_an_item_that_a_model_cannot_take_costs_it_no_other(shop, tmp_path, sqlite):
    items = shop[1].select("item_id", "brand", look=[0.5, 0.25])
    sparrec.Popular().fit(sparrec.read(shop[0], items)).save(tmp_path / "model.sparrec")
    with Store(sqlite) as store:
        store.add_items({"item_id": f"N{n}", "brand": "Alder", "look": [0.5] * (3 if n == 2 else 2)} for n in range(5))
    with serving(tmp_path / "model.sparrec", sqlite) as client:
        assert {item for item in client.ids(k=1000) if item.startswith("N")} == {"N0", "N1", "N3", "N4"}
        assert "'look'" in client.get("/v1/models").json()["models"][0]["problem"]


def test_erasing_reaches_the_lists_that_another_server_has_not_written_yet(popular, store_url, monkeypatch):
    monkeypatch.setattr(service_module, "RECORD_EVERY", 600)
    with serving(popular, store_url) as client, serving(popular, store_url) as other:
        for user in (USER, "visitor-2"):
            other.ok("recommend", user_id=user)
        client.delete(f"/v1/users/{USER}")
    with Store(store_url) as store:
        assert [served.user_id for served in store.lists()] == ["visitor-2"]


def test_a_long_readout_holds_up_no_change_of_items(client, monkeypatch):
    began, changed = threading.Event(), threading.Event()

    def ab_results(*_):
        began.set()
        return {"rows": [], "warnings": [] if changed.wait(10) else ["The items waited for this."]}

    monkeypatch.setattr(handlers, "ab_results", ab_results)
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(client.get, "/v1/ab")
        assert began.wait(60)
        client.ok("items", items=[{"item_id": "P001", "available": False}])
        client.ok("reload")
        changed.set()
        assert report.result().json()["warnings"] == []


def test_an_idle_connection_outlasts_a_load_balancers_minute():
    assert server_process.server_of(None).config.timeout_keep_alive > 60

"""Events from a store or from a query, in Python and through the commands."""

import io
import sqlite3

import numpy as np
import polars as pl
import pytest
from databases import PASSWORD
from sqlalchemy import create_engine
from typer.testing import CliRunner

import sparrec
from sparrec import InputError
from sparrec.cli.app import app
from sparrec.data import Queries
from sparrec.data.shown import Impressions
from sparrec.io import sql
from sparrec.store import Event, ServedList, Store

T = 1_700_000_000_000_000
MINUTE = 60_000_000


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert PASSWORD not in result.output
    return result


def visit(url, users, start=T):
    """Each user gets three lists of two from twelve items, and clicks the first of each."""
    rng, events, lists = np.random.default_rng(users[0]), [], []
    for user in users:
        for step, items in enumerate(rng.permutation(12)[:6].reshape(3, 2).astype(str).tolist()):
            at, name = start + (1000 * step + user) * MINUTE, f"{user}-{step}-{start}"
            lists.append(ServedList(name, str(user), "m", at, items, [1 / 12] * 2))
            events.append(Event(str(user), items[0], "click", at + MINUTE, list_id=name))
    with Store(url) as store:
        store.add_events(events)
        store.add_lists(lists)


def test_a_store_reads_as_the_same_events_in_a_table_do(store_url):
    rows = [
        {"user_id": 1, "item_id": "007", "event": "view", "timestamp": T + 5},
        {"user_id": 1, "item_id": "7", "timestamp": T, "order_id": "o", "quantity": 2, "price": 1.5},
        {"user_id": 2, "item_id": "7", "timestamp": T, "rating": 5},
    ]
    with Store(store_url) as store:
        store.add_events(rows)
        store.add_lists([ServedList("l", "1", "m", T, ["shown"], [1.0])])
    log, expected = sparrec.read(store_url), sparrec.read(rows)
    for name in ("items", "kinds", "times", "visits", "revenues", "ratings"):
        np.testing.assert_array_equal(getattr(log, name), getattr(expected, name))
    assert (log.users.dtype, log.catalog.ids.keys, log.event_types) == ("Int64", ["007", "7"], expected.event_types)
    assert PASSWORD not in log.report.source


def test_lists_join_the_reactions_that_quote_them_but_are_never_seen(store_url):
    with Store(store_url) as store:
        store.add_lists(
            [
                ServedList("1", "u", "m", T, ["a", "b"], [0.5, 0.25]),
                ServedList("2", None, "m", T + MINUTE, ["c", "a"], [1, 0.125]),
                ServedList("3", None, "m", T, ["c"], [1]),
                ServedList("4", "u", "m", T, [], []),
            ]
        )
        early = Event("u", "b", "click", T - 5, session_id="s", list_id="1", position=7)
        store.add_events([early, Event("u", "a", "buy", T + 2 * MINUTE, session_id="s", list_id="2")])
    log = sparrec.read(store_url, impressions=True)
    shown = Impressions.of(log)
    assert log.users.keys == ["u", "anonymous-3"] and log.visits.tolist() == [0] * 6 + [1]
    assert (shown.slots.tolist(), shown.values.tolist()) == ([0, 1, 0, 1, 0], [0, 1, 0, 5, 0])
    assert log.propensities[shown.events].tolist() == [0.5, 0.25, 1, 0.125, 1]
    model = sparrec.Popular().fit(log, progress=False)
    assert (len(model.log), model.log.users.keys) == (2, ["u"])
    hidden = model.scorer.data.seen(Queries.whole(log), "hide")
    assert sorted(log.catalog.ids.keys[item] for item in hidden.items) == ["a", "b"]


def test_the_loop_from_a_store_to_the_next_model(store_url, tmp_path):
    model = tmp_path / "m.sparrec"
    visit(store_url, range(30))
    run("inspect", store_url)
    run("train", store_url, "--out", model, "--model", "itemknn")
    visit(store_url, range(25, 40), T + 10_000 * MINUTE)
    assert "Left out 90 of 135 events" in run("evaluate", model, store_url).output
    estimates = pl.read_csv(io.StringIO(run("estimate", store_url, "--model", model).stdout))
    assert estimates.filter(model="logged")["value"].item() == 0.5
    assert "Events: 3. Lists: 3." in run("erase", store_url, "--user", 3).output
    with Store(store_url) as store:
        store.add_items([{"item_id": 99, "title": "New"}])
    run("train", store_url, "--from", model, "--out", model)
    log = sparrec.load(model).log
    assert (len(log), len(log.users), "3" in log.users.keys) == (132, 39, False)
    assert log.catalog.ids.keys[-1] == "99" and log.catalog.listed[-1]


def test_lird_learns_from_recorded_lists_and_keeps_none(tmp_path):
    url, model = f"sqlite:///{tmp_path}/s.db", tmp_path / "m.sparrec"
    visit(url, range(30))
    brief = "--set", "epochs=1", "--set", "early_stopping=false"
    run("train", url, "--out", model, "--model", "lird", *brief, "--set", "steps=2")
    run("train", url, "--out", model, "--from", model)
    lird = sparrec.load(model)
    assert (lird.settings.slots, lird.settings.unshown, len(lird.log)) == (2, "unknown", 90)
    assert len(lird.recommend([0], k=12, seen="hide")) == 9
    assert "Read 270 events" in run("simulate", url, "--visits", 20, *brief).output
    assert "Read 90 events" in run("compare", url, "--model", "popular", "--cache", tmp_path / "runs").output
    assert "replace the input" in run("train", url, "--out", tmp_path / "s.db", status=2).output


def test_added_items_are_described_as_the_catalogue_is(tmp_path):
    url, model = f"sqlite:///{tmp_path}/s.db", tmp_path / "m.sparrec"
    visit(url, range(5))
    items = pl.DataFrame({"item_id": range(12), "size": ["S", "38"] * 6, "weight": np.arange(12) / 7})
    sparrec.Popular().fit(sparrec.read(url, items), progress=False).save(model)
    with Store(url) as store:
        store.add_items([{"item_id": 99, "size": 38}])
    run("train", url, "--from", model, "--out", model)
    for catalog in (sparrec.read(url, items).catalog, sparrec.load(model).log.catalog):
        size = catalog.attributes["size"]
        assert (catalog.ids.keys[-1], size.names[size.codes[-1]], len(size.codes)) == ("99", "38", 13)
        assert np.isnan(catalog.attributes["weight"].values).tolist() == [False] * 12 + [True]


def test_a_query_reads_in_chunks_and_changes_nothing(store_url, monkeypatch):
    monkeypatch.setattr(sql, "ROWS_AT_ONCE", 2)
    with create_engine(store_url).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE sales (kunde BIGINT, sku TEXT, price NUMERIC, at TIMESTAMP)")
        connection.exec_driver_sql(
            "INSERT INTO sales VALUES (9007199254740993, 'a:b', NULL, '2024-01-02'), (1, '007', NULL, '2024-01-03'), "
            "(1, '7', 2, '2024-01-01'), (1, 'x', 3, '2024-01-04'), (1, 'y', 2.25, '2024-01-05')"
        )
    query = "SELECT kunde AS user_id, sku, price, at AS timestamp FROM sales WHERE sku NOT LIKE '%x :y';"
    for change in ("DELETE FROM sales RETURNING *", "DROP TABLE sales", "SELECT 1; COMMIT; DELETE FROM sales"):
        with pytest.raises(InputError, match="failed"):
            sparrec.read(store_url, query=change)
    log = sparrec.read(store_url, query=query)
    assert log.users.keys == ["9007199254740993", "1"]
    assert [log.catalog.ids.keys[item] for item in log.items] == ["a:b", "7", "007", "x", "y"]
    np.testing.assert_array_equal(log.prices, [np.nan, 2, np.nan, 3, 2.25])
    assert "no events" in run("inspect", store_url, "--query", query.replace("NOT ", ""), status=2).output
    assert "nothing" in run("inspect", store_url, "--query", "SELECT * FROM nothing", status=2).output
    assert "holds no sparrec store" in run("inspect", store_url, status=2).output


def test_mistakes_create_nothing(tmp_path):
    url = f"sqlite:///{tmp_path}/typo.db"
    for command in (
        ["inspect", url],
        ["inspect", url, "--query", "SELECT 1"],
        ["ab", url],
        ["erase", url, "--user", 1],
    ):
        assert "does not exist" in run(*command, status=2).output
    assert not list(tmp_path.iterdir())
    assert "Give its URL" in run("inspect", "events.csv", "--query", "SELECT 1", status=2).output
    assert "cannot be opened" in run("inspect", f"nosuch://u:{PASSWORD}@/d", "--query", "SELECT 1", status=2).output
    (tmp_path / "typo.db").write_text("user_id,item_id\n" * 100)
    assert "not a SQLite database" in run("inspect", url, status=2).output
    (tmp_path / "typo.db").unlink()
    sqlite3.connect(tmp_path / "typo.db").close()
    Store(url).close()
    assert "no events yet" in run("inspect", url, status=2).output

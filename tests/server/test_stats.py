"""`GET /v1/stats`, and retention on a running server."""

import os
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from serving import serving, until
from sqlalchemy import create_engine

import sparrec
from sparrec.data.clock import DAY
from sparrec.evaluation.ab_readout import MEASURES, readout
from sparrec.server.service import Service
from sparrec.server.stats import latency_quantiles
from sparrec.server.stats_shapes import Stats
from sparrec.store import Event, ServedList, Store, now
from sparrec.store.ab_tests import Sums

USER = "visitor-1"
EARNED = ("lists", "clicks", "purchases", "revenue")


def stats(client, **params):
    response = client.get("/v1/stats", params=params)
    assert response.status_code == 200, response.text
    assert Stats.model_validate_json(response.text).model_dump(mode="json", exclude_unset=True) == response.json()
    return response.json()


def earned(row):
    return tuple(row[name] for name in EARNED)


def test_figures_add_up_across_servers_and_survive_them(popular, store_url):
    with serving(popular, store_url) as one, serving(popular, store_url) as other:
        empty = stats(one, days=2)
        assert [earned(day) for day in empty["days"]] == [(0, 0, 0, 0)] * 2 and empty["totals"]["click_rate"] is None
        assert "'day' has no effect" in stats(one, day=7)["notices"][0]
        home = one.ok("recommend", placement="home", user_id=USER, k=3)
        other.ok("recommend", placement="home", user_id="stranger", k=3)
        other.ok("recommend", placement="home", user_id=USER, record=False)
        product = other.ok("similar", placement="product", item_id="P001", k=3)
        other.ok("recommend", user_id=USER, k=3)
        for client in (one, other):
            client.service.store_client.flush()
        clicks = [
            {"item_id": answer["items"][0]["item_id"], "list_id": answer["list_id"]} for answer in (home, product)
        ]
        bought = [
            {"item_id": item, "event": "purchase", "price": 2.5, "quantity": 2} for item in (clicks[0]["item_id"], "X")
        ]
        assert "notices" not in other.ok("events", events=[{"user_id": USER} | event for event in clicks])
        (notice,) = one.ok("events", events=[{"user_id": USER} | event for event in bought])["notices"]
        assert notice.startswith("events: The model does not know 'X'. Such events are stored")
        found = stats(one)
        assert stats(other)["rows"] == found["rows"]
        shown = {item for served in one.service.store_client.store.lists() for item in served.items}

    assert earned(found["totals"]) == (4, 2, 1, 5) and found["totals"]["click_rate"] == 0.5
    assert [(row["placement"], *earned(row)) for row in found["placements"]] == [
        ("home", 2, 1, 1, 5),
        (None, 1, 0, 0, 0),
        ("product", 1, 1, 0, 0),
    ]
    assert [(row["model"], *earned(row)) for row in found["models"]] == [("popular", 4, 2, 1, 5)]
    assert len(found["days"]) == 30 and tuple(map(sum, zip(*map(earned, found["days"]), strict=True))) == (4, 2, 1, 5)
    assert found["placements"][0]["fallback_share"] == 0.5 and found["totals"]["latency_ms"]["p50"] > 0
    assert found["totals"]["coverage"] == found["models"][0]["coverage"] == len(shown) / found["served"][0]["items"]
    shop = {
        "events": 4,
        "clicks": 2,
        "purchases": 2,
        "revenue": 10,
        "unpriced_purchases": 0,
        "unknown_item_share": 0.25,
    }
    assert found["shop"] == shop and "7 days" in found["attribution"] and found["ab"] is None
    assert found["store"]["status"] == "ok" and found["store"]["bytes"] > 0 and found["store"]["uncounted"] == 0
    with serving(popular, store_url) as restarted:
        assert stats(restarted)["placements"] == found["placements"]


def test_latency_is_the_bound_that_so_many_lists_kept_to():
    lists = pl.DataFrame({"day": 1, "latency": [50, 2, 0, 1000, 3], "lists": [4, 50, 900, 1, 45]})
    assert latency_quantiles(lists, "day").rows() == [(1, 100, {"p50": 2, "p95": 3, "p99": 50})]


def test_a_models_age_and_a_refused_file(popular, shop, sqlite):
    os.utime(popular, (written := time.time() - 3 * 86_400, written))
    with serving(popular, sqlite) as client:
        popular.write_text("broken")
        client.post("/v1/reload")
        (model,) = stats(client)["served"]
        assert model["age_days"] == pytest.approx(3, abs=0.1) and "popular.sparrec" in model["problem"]
        assert datetime.fromisoformat(model["newest_event"]) == shop[0]["timestamp"].max().replace(tzinfo=UTC)
        sparrec.Popular().fit(sparrec.read(*shop)).save(popular)
        client.post("/v1/reload")
        (model,) = stats(client)["served"]
        assert model["age_days"] < 0.1 and model["problem"] is None


def test_while_the_store_is_away_the_rest_is_told(popular, postgres):
    with serving(popular, postgres.new_database()) as client:
        with postgres.stopped():
            client.ok("recommend")
            found = stats(client)
        assert (found["store"]["status"], found["store"]["waiting_lists"], found["totals"]) == ("away", 1, None)
        assert found["served"][0]["name"] == "popular" and "sparrec:***@" in found["store"]["name"]
        until(lambda: stats(client)["store"]["status"] == "ok")
        assert stats(client)["totals"]["lists"] == 1


def test_a_store_that_only_cannot_count_is_not_away(popular, sqlite):
    with serving(popular, sqlite) as client:
        with create_engine(sqlite).begin() as connection:
            connection.exec_driver_sql("DROP TABLE sparrec_daily_events")
        client.ok("events", events=[{"user_id": USER, "item_id": "P001"}])
        found = stats(client)
        assert (found["store"]["status"], found["totals"]) == ("ok", None) and "daily_events" in found["store"][
            "problem"
        ]
        assert (
            client.get("/page/main.js").headers["cache-control"]
            == client.get("/").headers["cache-control"]
            == "no-cache"
        )


def test_old_rows_expire_and_their_days_stay(popular, sqlite):
    with Store(sqlite) as store:
        for age in (1, 10, 40):
            at = now() - age * DAY
            store.add_lists([ServedList(f"{age}", USER, "gone", at, ["P001"], [1], "home")])
            store.add_events([Event(USER, "P001", "purchase", at, list_id=f"{age}", price=age)])
        with serving(popular, sqlite, keep_lists=7, keep_events=30) as client:
            until(lambda: len(store.events_after()) == 2)
            found = stats(client, days=60)
            assert earned(stats(client, days=20)["totals"]) == (2, 0, 2, 11)
        assert [served.list_id for served in store.lists()] == ["1"]
    assert earned(found["totals"]) == (3, 0, 3, 51) and found["totals"]["fallback_share"] is None
    assert found["rows"][0]["day"] == f"{datetime.fromisoformat(found['last_day']) - timedelta(40):%F}"
    assert [(row["model"], row["coverage"]) for row in found["models"]] == [("gone", None), ("popular", 0)]
    assert (found["store"]["keep_lists_days"], found["store"]["keep_events_days"]) == (7, 30)
    for days in (0, -1, float("nan"), float("inf")):
        with pytest.raises(sparrec.InputError, match="--keep-events is a number of days"):
            Service([popular], sqlite, keep_events=days)


def test_the_verdict_of_a_served_test(popular, model_file, sqlite):
    with serving([popular, model_file], sqlite) as client:
        assert stats(client)["ab"]["verdict"].startswith("Too early to tell shop from popular")
        arms = {f"u{n}": client.ok("recommend", user_id=f"u{n}", k=1)["model"] for n in range(70)}
        client.ok("recommend", user_id="chooser", model="shop")
        clicks = {user: 1 + len(user) % 2 + 3 * (model == "shop") for user, model in arms.items()}
        client.ok(
            "events", events=[{"user_id": user, "item_id": "P001"} for user, n in clicks.items() for _ in range(n)]
        )
        found = stats(client)["ab"]
        assert found["rows"] == client.get("/v1/ab").json()["rows"]
    with pytest.warns(sparrec.Notice):
        assert found["rows"] == sparrec.ab(sqlite).to_dicts()
    assert found["verdict"].startswith("Per user, shop has") and found["verdict"].endswith("more clicks than popular.")
    assert found["rows"][0]["users"] + found["rows"][1]["users"] == 70 and "beforehand" in found["warnings"][-1]


@pytest.mark.parametrize(
    ("users", "means", "verdict"),
    [
        (
            1000,
            (2, 1, 1.5),
            "Per user, b has 100.0% more clicks and 50.0% more revenue than a. The gap in purchases may be luck.",
        ),
        (
            1000,
            (0.5, 0.5, 0.5),
            "Per user, b has 50.0% fewer clicks, 50.0% fewer purchases and 50.0% less revenue than a.",
        ),
        (
            1000,
            (1.01, 1, 0.99),
            "No clear difference between b and a so far: the gap in clicks, purchases and revenue may be luck.",
        ),
        (2000, (2, 2, 2), "No verdict: the users were not shared out as set, so they may not be alike."),
    ],
)
def test_the_verdict_in_words(users, means, verdict):
    def sums(users, mean):
        return Sums(users, users * mean, users * (mean**2 + 1), users // 2)

    found = {("b", name): sums(users, mean) for name, mean in zip(MEASURES, means, strict=True)}
    found |= {("a", name): sums(1000, 1) for name in MEASURES}
    assert readout({"idle": 0, "a": 0.5, "b": 0.5}, defaultdict(Sums, found)).verdict == verdict

"""What is told to the server, on both stores."""

from urllib.parse import quote

import polars as pl
import pytest
from serving import serving, until

import sparrec
from sparrec.server import limits, service as service_module
from sparrec.store import Store

USER = "visitor-1"
CLICK = {"user_id": USER, "item_id": "P300", "event": "view", "timestamp": "2026-01-01T10:00:00Z", "event_id": "e1"}


@pytest.fixture
def client(model_file, store_url):
    with serving(model_file, store_url) as client:
        yield client


@pytest.fixture
def store(client, store_url):
    with Store(store_url) as store:
        yield store


def test_an_event_changes_the_next_list_and_counts_once(client, store, model, shop):
    before = client.ok("recommend", user_id=USER)["items"]
    assert client.ok("recommend", user_id=USER)["items"] == before  # a recorded list is not "seen"
    assert client.ok("events", events=[CLICK, CLICK]) == {"stored": 1, "duplicates": 1}
    after = client.ok("recommend", user_id=USER)["items"]
    assert client.ok("events", events=[CLICK]) == {"stored": 0, "duplicates": 1}
    assert client.ok("recommend", user_id=USER)["items"] == after != before
    click = pl.DataFrame([CLICK]).drop("event_id").with_columns(timestamp=pl.datetime(2026, 1, 1, 10))
    expected = model.recommend(history=pl.concat([shop[0].filter(user_id=USER), click]))
    assert [item["item_id"] for item in after] == expected["item_id"].to_list()
    assert len(store.events_after()) == 1


def test_one_bad_event_refuses_its_whole_batch(client, store):
    for bad, field in (({"event": "wish"}, "events[1].event"), ({"item_id": "a\0"}, "events[1].item_id")):
        response = client.post("/v1/events", json={"events": [CLICK, CLICK | bad]})
        assert (response.status_code, response.json()["field"]) == (422, field)
    assert store.events_after() == []


def test_a_list_is_in_the_store_before_the_event_that_quotes_it(model_file, store_url, monkeypatch):
    monkeypatch.setattr(service_module, "RECORD_EVERY", 600)
    with serving(model_file, store_url) as client, Store(store_url) as store:
        answer = client.ok("recommend", user_id=USER, k=3)
        assert client.ok("recommend", user_id=USER, record=False)["list_id"] is None
        assert list(store.lists()) == []
        client.ok("events", events=[CLICK | {"list_id": answer["list_id"]}])
        (served,) = store.lists()
    assert served[:3] == (answer["list_id"], USER, "shop")
    assert (served.items, served.propensities) == ([item["item_id"] for item in answer["items"]], [1, 1, 1])


def test_an_erased_user_is_a_stranger_on_every_server(client, store, model_file, store_url):
    def audience(server):
        return [row["user_id"] for row in server.ok("audience", items=[{"item_id": "P001"}], k=3)["users"]]

    people = [row["user_id"] for row in client.ok("audience", items=[{"item_id": "P001"}], k=4)["users"]]
    user = people[0]
    client.ok("events", events=[CLICK | {"user_id": user}])
    assert not client.ok("recommend", user_id=user)["fallback"]
    with serving(model_file, store_url) as other:
        assert client.delete(f"/v1/users/{user}").json() == {"events": 1, "lists": 1}
        assert (store.events_after(), list(store.lists())) == ([], [])
        assert client.ok("recommend", user_id=user)["fallback"]
        until(lambda: other.ok("recommend", user_id=user)["fallback"])
        assert audience(client) == audience(other) == people[1:]
    assert user not in client.get("/v1/users", params={"limit": 1000}).json()["users"]
    assert client.post("/v1/explain", json={"user_id": user}).status_code == 422
    client.ok("events", events=[CLICK | {"user_id": user}])
    assert client.get(f"/v1/users/{user}").json()["events"] == [{"item_id": "P300", "event": "view"}]


def test_any_id_can_be_erased(client):
    users = ["anna", "anna\n", "a/b?c", "0"]
    client.ok("events", events=[{"user_id": user, "item_id": "P001"} for user in users])
    assert [client.delete(f"/v1/users/{quote(user, safe='')}").json()["events"] for user in users[::-1]] == [1] * 4


def test_new_items_and_availability_hold_at_once_and_after_a_restart(client, model, shop, model_file, store_url):
    new = shop[1][:1].with_columns(item_id=pl.lit("N1"))
    first = client.ids(user_id=USER)[0]
    changes = [*new.to_dicts(), {"item_id": first, "available": False}]
    assert client.ok("items", items=changes) == {"described": 1, "switched": 1}
    expected = model.with_items(new).recommend([USER], 400, block=[first])["item_id"].to_list()
    assert "N1" in expected
    assert client.ids(user_id=USER, k=400) == expected
    assert client.ids(candidates=[first, "N1"]) == ["N1"]
    assert first not in [item["item_id"] for item in client.ok("similar", item_id="N1", k=400)["items"]]
    assert client.ok("audience", items=[{"item_id": "N1"}])["users"] == model.audience(new).to_dicts()

    refused = client.post(
        "/v1/items", json={"items": [{"item_id": "N2", "brand": "Alder"}, changes[1] | {"available": True}]}
    )
    assert refused.status_code == 422
    assert "'category'" in refused.json()["detail"]
    with serving(model_file, store_url) as restarted:
        assert restarted.ids(user_id=USER, k=400) == expected
        restarted.ok("items", items=[{"item_id": first, "available": True}])
    until(lambda: client.ids(user_id=USER)[0] == first)


def test_a_model_says_what_it_cannot_do(shop, tmp_path, sqlite):
    sparrec.ItemKNN().fit(sparrec.read(shop[0]), progress=False).save(tmp_path / "knn.sparrec")
    with serving(tmp_path / "knn.sparrec", sqlite) as client:
        response = client.post("/v1/items", json={"items": [{"item_id": "N1"}]})
        assert response.status_code == 422
        assert "For new items, train" in response.json()["detail"]
        told = client.ok("explain", user_id=USER, steps=2, block=client.ids(user_id=USER, k=1))
        assert (told["basis"], len(told["history"])) == ("evidence", 2)
        assert [item["item_id"] for item in told["items"]] == client.ids(user_id=USER, k=11)[1:]


def test_without_the_database_lists_come_degraded_and_writes_get_503(model_file, postgres, model, monkeypatch, caplog):
    url = postgres.new_database()
    monkeypatch.setattr(limits, "UNRECORDED_ITEMS", 15)
    with serving(model_file, url) as client:
        with postgres.stopped():
            answer = client.ok("recommend", user_id=USER)
            assert answer["degraded"]
            assert [item["item_id"] for item in answer["items"]] == model.recommend([USER])["item_id"].to_list()
            assert client.ok("recommend", user_id=USER)["list_id"] is None  # the waiting room is full
            for response in (
                client.post("/v1/events", json={"events": [CLICK]}),
                client.post("/v1/items", json={"items": [{"item_id": "P001", "available": False}]}),
                client.delete(f"/v1/users/{USER}"),
            ):
                assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert client.get("/health").json() == {"status": "degraded"}
            assert "sparrec_store_up 0.0" in client.get("/metrics").text
            with serving(model_file, url) as late:  # it cannot know who was erased
                assert late.ok("recommend", user_id=USER)["fallback"]
                assert not late.ok("recommend", history=[{"item_id": "P001"}])["fallback"]
        until(lambda: client.get("/health").json() == {"status": "ok"})
        assert client.ok("events", events=[CLICK])["stored"] == 1
    with Store(url) as store:
        assert [served.list_id for served in store.lists()] == [answer["list_id"]]
    assert "degraded" in caplog.text
    assert url.split(":")[2].split("@")[0] not in caplog.text  # the password

"""The examples of /docs, run as they stand."""

import json

import polars as pl
import pytest
from serving import serving

import sparrec
from sparrec.server.middleware import Access
from sparrec.simulation.grocer import demo_grocer
from sparrec.store import Store

KEY = "read-0123456789abcdef"


def films():
    rated = [(user, 100 + (user + step) % 9, 5 - step % 3, step) for user in range(7000, 7020) for step in range(4)]
    ratings = pl.DataFrame(rated, ["userId", "movieId", "rating", "timestamp"], orient="row")
    titles = [f"Film {number} (1999)" for number in range(9)]
    movies = pl.DataFrame({"movieId": range(100, 109), "title": titles, "genres": ["Drama|War", "Comedy", None] * 3})
    return sparrec.read(ratings, movies)


def grocer():
    lines, items = demo_grocer(10)
    users = lines.select("user_id").unique().sort("user_id").with_columns(size=pl.Series(["small", "large"] * 5))
    return sparrec.read(lines, items.with_columns(available=pl.col("price") > 2), users=users)


def bare_ids():
    return sparrec.read(pl.DataFrame({"user_id": ["ann", "ann", "bob", "bob"], "item_id": ["a/1", "b 2", "b 2", "c"]}))


def saved_model(log, path):
    sparrec.Pairs().fit(log()).save(path)
    return path


def examples(client, **headers):
    """Each as the arguments of a request. What is stored comes first, and its erasure last."""
    found = []
    for path, operations in client.get("/openapi.json", headers=headers).json()["paths"].items():
        for method, operation in operations.items():
            values = {own["name"]: own["example"] for own in operation.get("parameters", ()) if own["required"]}
            request = {"method": method, "url": path.format(**values), "params": None if "{" in path else values}
            if body := operation.get("requestBody"):
                named = body["content"]["application/json"]["examples"]
                found += [request | {"json": example["value"]} for example in named.values()]
            elif values:
                found.append(request)
    return sorted(found, key=lambda request: (request["url"] != "/v1/events", request["method"] == "delete"))


@pytest.mark.parametrize("log", [films, pytest.param(grocer, marks=pytest.mark.slow), bare_ids])
def test_every_example_works_and_leaves_nothing_behind(log, tmp_path, sqlite):
    with serving(saved_model(log, tmp_path / "shop.sparrec"), sqlite) as client:
        before, requests = client.get("/v1/items?limit=1000").json(), examples(client)
        assert len(requests) > 15
        for request in requests:
            response = client.request(**request)
            assert response.is_success, (request, response.text)
            answer = response.json() if response.content else {}
            assert "notices" not in answer, request
            if request["url"] == "/v1/recommend" and "user_id" in request["json"]:
                assert answer["items"] and not answer["fallback"]  # it follows the example's event
        assert client.get("/v1/items?limit=1000").json() == before
    with Store(sqlite) as store:
        assert (list(store.lists()), store.events_after()) == ([], [])
        assert not any(item.changes or item.attributes or not item.available for item in store.items_after())


def test_the_examples_follow_a_new_model_and_pass_over_an_item_that_is_switched_off(tmp_path, sqlite):
    def item():
        return next(request["json"]["item_id"] for request in examples(client) if request["url"] == "/v1/similar")

    with serving(path := saved_model(bare_ids, tmp_path / "shop.sparrec"), sqlite) as client:
        assert item() == "b 2"
        client.ok("items", items=[{"item_id": "b 2", "available": False}])
        assert item() in ("a/1", "c")
        saved_model(films, path)
        client.post("/v1/reload")
        assert item() in range(100, 109)


def test_only_a_reader_with_a_key_sees_the_catalogue_and_nobody_sees_a_user(tmp_path, sqlite):
    with serving(saved_model(grocer, tmp_path / "shop.sparrec"), sqlite, Access(read_key=KEY)) as client:
        for key in ("", "wrong", KEY, ""):
            text = client.get("/openapi.json", headers={"X-API-Key": key}).text
            assert ('"G0' in text or '"G1' in text, "YOUR-ITEM-ID" in text) == (key == KEY, key != KEY)
            assert "household-" not in text
            assert "P001" not in text


def test_without_keys_a_public_name_gets_no_catalogue_either(reader):
    assert "YOUR-ITEM-ID" in json.dumps(examples(reader, Host="shop.example"))
    assert "YOUR-ITEM-ID" not in json.dumps(examples(reader))

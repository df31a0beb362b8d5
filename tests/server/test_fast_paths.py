"""The list cache and the route that skips FastAPI give what the plain ways give."""

import json
import shutil

import pytest
from serving import serving, until

from sparrec.server import limits
from sparrec.store import Event, Store

USER = "visitor-1"
CLICK = {"user_id": USER, "item_id": "P300"}


def hits(client):
    return client.service.metrics.registry.get_sample_value("sparrec_cached_lists_total")


def items_of(client, **body):
    """The list for the user, which must come from the model and then, unchanged, from the cache."""
    before = hits(client)
    made, kept = (client.ok("recommend", **{"user_id": USER} | body) for _ in range(2))
    assert hits(client) == before + 1
    assert made.pop("list_id") != kept.pop("list_id")
    assert made == kept
    return made["items"]


def test_a_cached_list_is_recorded_like_any_other(popular, sqlite):
    with serving(popular, sqlite) as client:
        shown = [item["item_id"] for item in items_of(client)]
    with Store(sqlite) as store:
        assert [served.items for served in store.lists()] == [shown] * 2


def test_requests_that_differ_share_no_list(client):
    best = items_of(client)[0]["item_id"]
    for body in (
        {"user_id": "visitor-2"},
        {"user_id": "stranger"},
        {"k": 3},
        {"seen": "hide"},
        {"block": [best]},
        {"where": {"brand": "Alder"}},
        {"where": {"brand": "Corvo"}},
        {"at_most": {"brand": 1}},
        {"history": [CLICK | {"timestamp": "2026-01-01"}]},
        {"history": [CLICK | {"timestamp": "2026-01-01", "event": "cart"}]},
    ):
        items_of(client, **body)


def test_no_list_outlives_what_it_was_made_from(client, model_file, popular, sqlite):
    lists = [items_of(client)]
    client.ok("events", events=[CLICK])
    lists.append(items_of(client))
    with Store(sqlite) as other:
        other.add_events([Event(USER, "P002")])
        lists.append(items_of(client))
        client.ok("items", items=[{"item_id": lists[-1][0]["item_id"], "available": False}])
        lists.append(items_of(client))
        shutil.copyfile(popular, model_file)
        client.ok("reload")
        lists.append(items_of(client))
        assert len({json.dumps(items) for items in lists}) == len(lists)
        other.erase(USER)
    until(lambda: client.ok("recommend", user_id=USER)["fallback"])


def test_the_cache_drops_the_least_recently_used_and_keeps_no_long_list(client, monkeypatch):
    monkeypatch.setattr(limits, "CACHED_LISTS", 2)
    monkeypatch.setattr(limits, "LONGEST_CACHED", 3)
    found = []
    for k in (1, 2, 1, 3, 1, 2, 4, 4):
        before = hits(client)
        client.ids(user_id=USER, k=k)
        found.append(hits(client) - before)
    assert found == [0, 0, 1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "body",
    [
        '{"user_id": "visitor-1", "k": 3, "seen": null, "record": false}',
        '{"user_id": 7.0, "history": [{"item_id": "P001", "timestamp": 20260101}], "record": false}',
        '{"candidates": ["P002", "P001"], "record": false}',
        '{"where": {"brnd": "Alder"}}',
        '{"k": "3"}',
        '{"k": 1',
        "[]",
    ],
)
def test_the_fast_path_answers_as_fastapi_does(reader, body):
    fast, plain = (
        reader.post("/v1/recommend", content=body, headers={"Content-Type": kind})
        for kind in ("application/json", "application/other+json")
    )
    assert (fast.status_code, fast.content) == (plain.status_code, plain.content)
    assert fast.headers["content-type"] == plain.headers["content-type"]


def test_another_content_type_or_method_is_still_refused(reader):
    assert reader.post("/v1/recommend", content="{}", headers={"Content-Type": "text/plain"}).status_code == 422
    assert reader.put("/v1/recommend", json={}).status_code == 405

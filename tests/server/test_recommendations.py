"""The server's lists equal the library's."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from serving import serving, until

import sparrec
from sparrec.io.events import read_like
from sparrec.models.registry import MODELS, model_class
from sparrec.server.exploration import explored
from sparrec.server.histories import Histories
from sparrec.server.requests import Events, Recommend, Step
from sparrec.server.service import Service
from sparrec.store import Store

SMALL = {"dim": 8, "layers": 1, "max_length": 10, "epochs": 1, "early_stopping": False}
# One of each way to read a history. The others are slow tests.
QUICK = ("cog4rec", "gru4rec", "lsic", "ease", "itemknn", "als", "fm", "ridge", "habit", "repeat", "popular")
ITEMS = pl.DataFrame({"item_id": range(30), "colour": ["red", "blue", "green"] * 10})


@pytest.fixture(scope="module")
def events():
    """With visits, baskets, returns, skips and ratings."""
    rng, count = np.random.default_rng(0), 500
    frame = pl.DataFrame(
        {
            "user_id": rng.integers(20, size=count),
            "item_id": rng.integers(29, size=count),
            "event": rng.choice(["view", "cart", "purchase", "skip", "rated"], count, p=[0.4, 0.1, 0.3, 0.1, 0.1]),
            "timestamp": 1_700_000_000 + rng.choice([5, 30, 400], count).cumsum(),
            "rating": rng.integers(1, 6, count),
        }
    )
    return frame.with_columns(
        pl.when(event="rated").then("rating"),
        order_id=pl.when(event="purchase").then(pl.row_index() // 50),
        quantity=pl.when(event="purchase").then(pl.Series(rng.choice([1, 2, -1], count))),
    )


def assert_same(answer, frame):
    assert [item["item_id"] for item in answer["items"]] == frame["item_id"].to_list()
    scores = np.array([item["score"] for item in answer["items"]], dtype=float)
    np.testing.assert_allclose(scores, frame["score"], rtol=1e-3, atol=1e-5)
    assert answer["fallback"] == frame["fallback"].any()


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in MODELS]
)
def test_every_model_gives_the_librarys_lists_in_one_batch(name, events, tmp_path, sqlite):
    kind = model_class(name)
    model = kind(**{key: value for key, value in SMALL.items() if key in kind.settings_type.model_fields})
    model.fit(sparrec.read(events[:300], ITEMS), device="cpu", precision="fp32", progress=False)
    model.save(tmp_path / "m.sparrec")
    later = {user: events[300:].filter(user_id=user) for user in range(4)}
    timeless = later[3].drop("timestamp")

    def whole(user):
        return model.recommend(history=events.filter(user_id=user))

    cases = [
        ({"user_id": 7}, model.recommend([7])),
        ({"user_id": "7", "k": 3, "seen": "hide"}, model.recommend([7], 3, seen="hide")),
        (
            {"user_id": 8, "where": {"colour": "red"}, "block": [0]},
            model.recommend([8], where={"colour": "red"}, block=[0]),
        ),
        ({"user_id": "stranger"}, model.recommend(["stranger"])),
        ({}, model.recommend(["stranger"])),
        ({"user_id": 0}, whole(0)),
        ({"user_id": 1, "history": later[1][4:].to_dicts()}, whole(1)),
        ({"user_id": 2, "history": later[2].to_dicts()}, whole(2)),
        ({"history": later[3].to_dicts()}, model.recommend(history=later[3])),
        ({"history": timeless.to_dicts()}, model.recommend(history=timeless)),
        ({"history": [{"item_id": "none"}]}, model.recommend(history=[{"item_id": "none"}])),
    ]
    service = Service([tmp_path / "m.sparrec"], sqlite)
    try:
        sent = Events(events=pl.concat([later[0], later[1][:4]]).to_dicts())
        service.store_client.add_events([event.as_event() for event in sent.events])
        answers = service.lists.answer([Recommend(**request) for request, _ in cases])
    finally:
        service.close()
    for answer, (_, frame) in zip(answers, cases, strict=True):
        assert_same(answer, frame)


@pytest.mark.parametrize("dropped", [(), ("timestamp",), ("session_id",), ("event",), ("session_id", "timestamp")])
def test_a_history_is_read_as_the_library_reads_it(events, dropped):
    log = sparrec.read(events.filter(pl.col("event") != "cart"), ITEMS, ignore_items=[3], visit_gap=20)
    frame = events.with_columns(
        pl.when(pl.row_index() % 7 > 0).then("timestamp"),
        session_id=pl.when(pl.row_index() < 250).then(pl.row_index() // 90),
    )
    frame = frame.sample(fraction=1, shuffle=True, seed=0).sort("user_id", maintain_order=True).drop(dropped)
    histories, expected = Histories(log), read_like(frame, log)
    given = [[Step(**row).as_event() for row in part.to_dicts()] for part in frame.partition_by("user_id")]
    made = histories.joined([histories.past(None, given=steps) for steps in given])
    for column in ("offsets", "items", "visits", "baskets", "times", "ratings"):
        np.testing.assert_array_equal(getattr(made, column), getattr(expected, column), column)
    assert [made.event_types[kind] for kind in made.kinds] == [expected.event_types[kind] for kind in expected.kinds]


def test_what_a_model_holds_of_the_store_counts_once(events):
    histories, own = Histories(sparrec.read(events[:400])), events.filter(user_id=5)
    stored = [Step(**row, event_id=at).as_event() for at, row in enumerate(own.to_dicts())]
    held = len(events[:400].filter(user_id=5))
    assert 0 < held < len(stored)
    assert histories.past("5", stored).events == stored[held:]
    assert histories.past("5", stored, given=stored[-1:]).events == stored[held:]
    late = stored[0]._replace(timestamp=stored[0].timestamp - 10**9)
    assert histories.past("5", [late, *stored[:held]]).events == [late]


def test_the_other_questions_get_the_librarys_answers(reader, model, shop):
    user, limit = "visitor-1", {"at_most": {"brand": 1}}
    assert_same(reader.ok("recommend", user_id=user, **limit), model.recommend([user], **limit))
    candidates = ["new", *shop[1]["item_id"][:14]]
    assert_same(reader.ok("recommend", user_id=user, candidates=candidates), model.rerank(candidates, [user]))
    likes = {"preferences": {"category": "Coffee"}}
    assert_same(reader.ok("recommend", **likes), model.recommend(**likes))
    assert_same(reader.ok("recommend", user_id=user, **likes), model.recommend([user]))
    for item in ("P001", "unknown"):
        assert_same(reader.ok("similar", item_id=item, **limit), model.similar([item], **limit))
        assert_same(reader.ok("together", item_id=item, k=3), model.together([item], 3))

    new = shop[1][:2].with_columns(item_id=pl.Series(["N1", "N2"]))
    for items in (new, shop[1][:1].select("item_id")):
        people = reader.ok("audience", items=items.to_dicts(), k=4, reasons=True)["users"]
        assert people == model.audience(items, 4, reasons=True).to_dicts()

    explained, frame = reader.ok("explain", user_id=user, k=3), model.explain([user], 3)
    steps = [*explained["history"], *explained["items"]]
    assert [item["item_id"] for item in explained["items"]] == reader.ids(user_id=user, k=3)
    assert [score for step in steps for score in step["scores"].values()] == pytest.approx(frame["score"].to_list())
    assert [step["reason"] for step in steps for _ in step["scores"]] == frame["reason"].to_list()
    assert [step["factor"] for step in steps if step["factor"]] == frame.filter("dominant")["factor"].to_list()


def test_ids_keep_their_type_after_an_item_of_another_type_is_added(events, tmp_path, sqlite):
    frame = events.with_columns(pl.col("item_id").replace(0, 9007199254740993))
    sparrec.SASRec(**SMALL).fit(sparrec.read(frame), progress=False).save(tmp_path / "m.sparrec")
    with serving(tmp_path / "m.sparrec", sqlite) as client:
        client.ok("items", items=[{"item_id": "007"}, {"item_id": "77"}])
        assert set(client.ids(k=100)) == {*range(1, 29), 9007199254740993, "007", 77}
        assert client.ids(history=[{"item_id": 4}]) == client.ids(history=[{"item_id": "4"}]) != client.ids()


def test_requests_that_wait_together_share_a_batch_and_keep_their_own_answers(client, model, monkeypatch):
    service, sizes, go = client.service, [], threading.Event()
    recent = service.store_client.recent
    monkeypatch.setattr(
        service.store_client, "recent", lambda users: (sizes.append(len(users)), go.wait(60), recent(users))[2]
    )
    bodies = [{"user_id": f"visitor-{number}"} for number in range(1, 9)] + [{"user_id": 0, "where": {"brnd": 1}}]
    with ThreadPoolExecutor(9) as pool:
        responses = pool.map(lambda body: client.post("/v1/recommend", json=body), bodies)
        until(lambda: sum(sizes) + service.batcher._queue.qsize() == 9)
        assert client.get("/health").status_code == 200  # the event loop is free meanwhile
        go.set()
        *fine, wrong = responses
    assert len(sizes) <= 2
    assert wrong.status_code == 422
    for body, response in zip(bodies, fine, strict=False):
        assert_same(response.json(), model.recommend([body["user_id"]]))


def test_a_propensity_is_how_often_that_item_has_that_place():
    rng, items, pool = np.random.default_rng(0), np.array([4, 1, 2]), np.arange(6)
    counts, stated = Counter(), {}
    for _ in range(20_000):
        shown, propensities = explored(items, pool, 0.6, rng)
        assert len(set(shown)) == 3
        for pair, chance in zip(enumerate(shown), propensities, strict=True):
            counts[pair] += 1
            assert stated.setdefault(pair, chance) == chance
    assert len(stated) == 18
    assert sum(stated.values()) == pytest.approx(3)
    assert {pair: count / 20_000 for pair, count in counts.items()} == pytest.approx(stated, abs=0.01)


def test_exploration_keeps_to_the_filters_and_is_recorded(model_file, model, sqlite):
    request = {"user_id": "visitor-1", "seen": "hide", "where": {"category": "Photo"}}
    everything = model.recommend(["visitor-1"], 300, seen="hide", where=request["where"])["item_id"].to_list()
    with serving(model_file, sqlite, explore=1.0) as client:
        shown = [client.ids(**request, k=3) for _ in range(20)]
        assert client.ids(**request, k=3, record=False) == everything[:3]
    assert set(everything[:3]) < {item for items in shown for item in items} <= set(everything)
    with Store(sqlite) as store:
        recorded = list(store.lists())
    assert [served.items for served in recorded] == shown
    propensities = [
        p for one in recorded for item, p in zip(one.items, one.propensities, strict=True) if item not in everything[:3]
    ]
    assert propensities == pytest.approx([1 / (3 * len(everything))] * len(propensities))

"""Carts and the merchant's rules on each of the server's paths, against brute force and against the library."""

from collections import Counter, defaultdict
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from serving import serving

import sparrec
from sparrec.inference.diversity import Limits
from sparrec.server import limits
from sparrec.server.exploration import explored
from sparrec.server.requests import Recommend
from sparrec.simulation.grocer import demo_grocer
from sparrec.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")
LINES, ITEMS = demo_grocer(40)
ROWS = {row["item_id"]: row for row in ITEMS.to_dicts()}
USER, GONE = "household-1", ["G001", "G040", "G041"]
OWN = LINES.filter(user_id=USER)["item_id"].unique().sort().to_list()
CONDITIONS = [
    ("price", {"lt": 5}, lambda row: row["price"] < 5),
    ("brand", {"not": ["Harbour"]}, lambda row: row["brand"] != "Harbour"),
    ("stores", 367, lambda row: 367 in row["stores"]),
    ("on_promo", False, lambda row: not row["on_promo"]),
]


@pytest.fixture(scope="module")
def model():
    return sparrec.ALS(dim=8, l2=1).fit(sparrec.read(LINES, ITEMS), progress=False)


@pytest.fixture(scope="module")
def grocer(model, tmp_path_factory):
    """It explores every list that it records."""
    folder = tmp_path_factory.mktemp("grocer")
    model.save(folder / "grocer.sparrec")
    with serving(folder / "grocer.sparrec", f"sqlite:///{folder / 'events.db'}", explore=1.0) as client:
        client.ok("items", items=[{"item_id": item, "available": False} for item in GONE])
        yield client


def some_items(**sizes):
    return st.lists(st.sampled_from(OWN[:8] + GONE + list(ROWS)[::20]), unique=True, **sizes)


@st.composite
def requests(draw):
    conditions = draw(st.lists(st.sampled_from(CONDITIONS), unique_by=lambda one: one[0], max_size=3))
    body = {"user_id": draw(st.sampled_from([USER, USER, "household-2", None])), "k": draw(st.integers(1, 8))}
    body |= {"where": {name: condition for name, condition, _ in conditions}, "block": draw(some_items(max_size=2))}
    body |= {"seen": draw(st.sampled_from(["keep", "hide", "only"])), "cart": draw(some_items(max_size=2))}
    body["at_most"] = draw(st.sampled_from([{}, {"category": 1}, {"category": 2, "brand": 3}, {"stores": 4}]))
    body["boost"] = [{"where": {"brand": "Own"}, "by": by} for by in draw(st.sampled_from([[], [2.5], [0.3]]))]
    body["pin"] = dict(zip(draw(st.permutations("1359")), draw(some_items(max_size=2)), strict=False))
    if draw(st.integers(0, 3)) == 0:
        body["candidates"] = draw(some_items(min_size=1))
    return body, [meets for *_, meets in conditions]


def within(items, at_most):
    cells = [(name, ROWS[item][name]) for item in items for name in at_most]
    used = Counter((name, value) for name, cell in cells for value in (cell if isinstance(cell, list) else [cell]))
    return all(count <= at_most[name] for (name, _), count in used.items())


def brute_force(model, body, conditions):
    """The list, its pinned items, and all the items that pass."""
    ranking = model.recommend([body["user_id"] or "guest"], 999, cart=body["cart"], seen=body["seen"])["item_id"]
    passing = [
        item
        for item in ranking
        if item in body.get("candidates", ROWS) and item not in GONE + body["block"]
        if all(meets(ROWS[item]) for meets in conditions)
    ]
    by = body["boost"][0]["by"] if body["boost"] else 1
    order = sorted(passing, key=lambda item: -(by if ROWS[item]["brand"] == "Own" else 1) / (1 + passing.index(item)))
    pins = {item: int(at) for at, item in sorted(body["pin"].items()) if int(at) <= body["k"] and item in passing}
    chosen = []
    for item in [*pins, *(item for item in order if item not in pins)]:
        if len(chosen) < body["k"] and within([*chosen, item], body["at_most"]):
            chosen.append(item)
    listed, pinned = [item for item in chosen if item not in pins], [item for item in chosen if item in pins]
    for item in pinned:
        listed.insert(pins[item] - 1, item)
    return listed, pinned, passing


@settings(max_examples=35, derandomize=True, deadline=None)
@given(st.lists(requests(), min_size=1, max_size=3))
def test_rules_hold_in_a_batch_from_the_cache_and_under_exploration(grocer, model, cases):
    cases += [(cases[0][0] | {"user_id": "household-3"}, cases[0][1])]  # it shares a pass with the first
    expected = [brute_force(model, *case) for case in cases]
    for record in (False, False, True, True):
        answers = grocer.service.lists.answer([Recommend(**body, record=record) for body, _ in cases])
        for (body, _), answer, (listed, pinned, passing) in zip(cases, answers, expected, strict=True):
            shown = [item["item_id"] for item in answer["items"]]
            assert shown == listed or record
            assert len(set(shown)) == len(listed) and set(shown) <= set(passing) and within(shown, body["at_most"])
            assert [shown.index(item) for item in pinned] == [listed.index(item) for item in pinned]


class Draws:
    """Stands in for the random numbers of one exploration."""

    def __init__(self, chance, *picks):
        self.random, self._picks = lambda: chance, iter(picks)

    def choice(self, among):
        return among[next(self._picks)]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from([{}, {"category": 1}, {"brand": 2, "category": 2}, {"stores": 3}]))
def test_each_propensity_is_the_share_of_all_draws_that_give_it(model, seed, at_most):
    rng, catalog = np.random.default_rng(seed), model.log.catalog
    pool, most = np.sort(rng.choice(len(catalog), 12, replace=False)), Limits.of(catalog, at_most)
    items = (order := rng.permutation(pool))[most.fitting(order, 5)]
    pinned = items[1 : 1 + seed % 3]
    picks = list(product(range(len(items) - len(pinned)), range(len(pool) - len(pinned))))
    shares, stated = defaultdict(float), {}
    for weight, draws in [(0.6, Draws(0.9)), *((0.4 / len(picks), Draws(0.1, *pick)) for pick in picks)]:
        shown, propensities = explored(items, pool, 0.4, draws, pinned, most)
        assert within([catalog.ids.keys[item] for item in shown], at_most)
        for entry, propensity in zip(enumerate(shown), propensities, strict=True):
            shares[entry] += weight
            assert stated.setdefault(entry, propensity) == propensity
    assert stated == pytest.approx(shares)


def test_the_recorded_propensities_are_those_of_the_items_that_pass(grocer, model):
    body = {"user_id": USER, "k": 3, "seen": "only", "cart": OWN[:1], "pin": {"2": OWN[-1]}}
    plain = grocer.ids(**body, record=False)
    made = {grocer.ok("recommend", **body)["list_id"] for _ in range(10)}
    grocer.service.store_client.flush()
    with Store(grocer.service.store_client.url) as store:
        lists = [served for served in store.lists() if served.list_id in made]
    assert {served.propensities[1] for served in lists} == {1}
    drawn = [p for one in lists for item, p in zip(one.items, one.propensities, strict=True) if item not in plain]
    assert drawn and drawn == pytest.approx([1 / (2 * len(set(OWN[1:-1]) - set(GONE)))] * len(drawn))


def same(answer, frame, *columns):
    assert len(frame)
    assert [[item[name] for name in ("item_id", *columns)] for item in answer["items"]] == list(
        map(list, frame.select("item_id", *columns).rows())
    )


def test_each_route_answers_as_the_library_with_the_columns(grocer, model):
    columns = ["title", "price", "on_promo", "stores"]
    rules = {"where": {"price": {"ge": 2, "lt": 8}}, "boost": [{"by": "price", "up_to": 3}], "columns": columns}
    rules["pin"] = {"2": ITEMS.filter(pl.col("price").is_between(3, 7))["item_id"][-1]}
    own, history = rules | {"block": GONE}, [{"item_id": "G020", "timestamp": "2025-06-01"}]
    for route in ("similar", "together", "substitutes"):
        same(grocer.ok(route, item_id="G004", **rules), getattr(model, route)(["G004"], **own), *columns)
    for body, frame in (
        ({"cart": ["G004", "G007"]}, model.recommend(cart=["G007", "G004"], **own)),
        ({"cart": ["G004"], "history": history}, model.recommend(history=history, cart=["G004"], **own)),
        ({"preferences": {"category": "Cat"}}, model.recommend(preferences={"category": "Cat"}, **own)),
        ({"user_id": USER, "candidates": OWN}, model.rerank(OWN, [USER], **own)),
    ):
        same(grocer.ok("recommend", **body, **rules, record=False), frame, *columns)
    unknown = grocer.ok("recommend", candidates=["none", "G004"], columns=["price"])["items"]
    assert [item["price"] for item in unknown] == [ROWS["G004"]["price"], None]


def test_any_model_gives_an_audience_for_a_known_item_or_a_category(tmp_path, sqlite):
    model = sparrec.Popular().fit(sparrec.read(LINES, ITEMS))
    model.save(tmp_path / "popular.sparrec")
    with serving(tmp_path / "popular.sparrec", sqlite) as client:
        for items in (["G004", "G019"], [{"item_id": "G004"}, ROWS["G019"]]):
            assert client.ok("audience", items=items)["users"] == model.audience(["G004", "G019"]).to_dicts()
        where = {"category": ["Baby", "Catt"], "price": {"lt": 6}}
        answer = client.ok("audience", where=where, k=5)
        assert answer["users"] == model.audience(where=where, k=5).to_dicts()
        assert "The nearest is 'Cat'" in answer["notices"][0]
        assert client.post("/v1/audience", json={"where": where, "items": ["G004"]}).status_code == 422


def test_buy_it_again_tells_when_an_item_is_due_and_follows_a_purchase(grocer, model):
    frame = model.recommend(["household-4"], 99, seen="only", block=GONE)
    times = pl.col("last_bought", "due").dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ").str.replace(".000000", "", literal=True)
    body = {"user_id": "household-4", "k": 99, "seen": "only", "record": False}
    same(grocer.ok("recommend", **body), frame.with_columns(times), "last_bought", "interval_days", "due")
    first = frame["item_id"][0]
    grocer.ok("events", events=[{"user_id": "household-4", "item_id": first, "order_id": "today"}])
    assert grocer.ids(**body)[-1] == first
    assert grocer.ids(seen="only", preferences={"category": "Cat"}) == []


@pytest.mark.parametrize(
    "body", [{"cart": ["G004"]}, {"user_id": USER, "cart": OWN[:2]}, {"user_id": USER, "seen": "only"}]
)
def test_an_explanation_is_of_the_same_list(grocer, body):
    body = body | {"where": {"price": {"lt": 6}}}
    assert [item["item_id"] for item in grocer.ok("explain", **body)["items"]] == grocer.ids(**body, record=False)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"where": {"brand": "Medow"}}, "The nearest is 'Meadow'"),
        ({"cart": ["G004", "none"]}, "such as 'none'"),
        ({"pin": {"1": GONE[0]}}, "not available"),
        ({"pin": {"1": "G004"}, "block": ["G004"]}, "blocked"),
        ({"pin": {"11": "G004"}}, "past the end"),
    ],
)
def test_what_has_no_effect_is_told_each_time(grocer, body, said):
    for _ in range(2):
        assert said in grocer.ok("recommend", **body)["notices"][0]


@pytest.mark.parametrize(
    ("body", "field", "said"),
    [
        ({"where": {"price": {"lte": 3}}}, "where.price", "Did you mean 'l"),
        ({"where": {"price": {"lt": [3]}}}, "where.price", "one number"),
        ({"where": {"brand": {"not": ["Medow"]}}}, "where", "'Meadow'"),
        ({"boost": [{"were": {}, "by": 2}]}, "boost[0].were", "Did you mean 'where'"),
        ({"boost": [{"by": "prise"}]}, "boost", "Did you mean 'price'"),
        ({"boost": [{"by": "price"}] * (limits.BOOSTS + 1)}, "boost", "at most 20"),
        ({"pin": {"0": "G004"}}, "pin", "count from 1"),
        ({"pin": {str(at): at for at in range(1, limits.PINS + 2)}}, "pin", "at most 100"),
        ({"columns": ["titel"]}, "columns", "Did you mean 'title'"),
        ({"cart": [1] * (limits.BATCH + 1)}, "cart", "at most 1000"),
    ],
)
def test_a_mistake_in_a_rule_names_its_field(grocer, body, field, said):
    response = grocer.post("/v1/recommend", json=body)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert said in response.json()["detail"]


def test_the_explained_list_is_the_one_that_boosts_and_pins_give(grocer):
    asked = {"user_id": "household-1", "pin": {"2": "G180"}, "boost": [{"where": {"brand": "Own"}, "by": 9}]}
    assert [item["item_id"] for item in grocer.ok("explain", steps=0, **asked)["items"]] == grocer.ids(
        record=False, **asked
    )

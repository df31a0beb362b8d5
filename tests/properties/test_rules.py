"""On every path, the lists under random rules are those that plain Python makes from the whole ranking."""

import operator
import random
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from pipeline.shops import FAST, full_shop, reranked

import sparrec
from sparrec.io.user_items import UserItems

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")
ITEMS, DRAWS = 120, 8
USERS = [3, 40, 77, 9000]  # the last has no events, but is in the table of users
RANGES = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
CATALOG = [
    {
        "item_id": item,
        "brand": None if item % 17 == 0 else f"b{item % 7}",
        "tags": [tag for tag, step in zip("wxyz", (2, 3, 5, 7), strict=True) if item % step == 0],
        "price": None if item % 11 == 0 else item % 13 + 0.5,
    }
    for item in range(ITEMS)
]
VALUES = {"brand": [None, *(f"b{brand}" for brand in range(7))], "tags": [None, *"wxyz"], "price": [None, 0.5, 4.5]}


@pytest.fixture(scope="module")
def log():
    events = full_shop(items=ITEMS)[0]
    users = pl.DataFrame({"user_id": [*range(150), 9000]}).with_columns(club=pl.format("c{}", pl.col("user_id") % 2))
    favourites = events.filter(pl.col("user_id") % 2 == 0).unique("order_id", maintain_order=True)
    events = pl.concat([events, favourites.with_columns(item_id=pl.col("order_id").cast(pl.Int64) % 5 + 100)])
    return sparrec.read(events, CATALOG, users=users)


@pytest.fixture(autouse=True)
def shallow_looks(monkeypatch):
    """Or the first look would take in all of so small a catalogue."""
    monkeypatch.setattr("sparrec.inference.rules.DEEPEST_FIRST_LOOK", 1)
    monkeypatch.setattr("sparrec.inference.rules.DEEPER", 4)


def second_stage(log):
    model = reranked(log, "als,popular")
    assert model.scorer.reranker is not None
    return model


def blend(log):
    model = sparrec.Auto(models="popular", rerank=False).fit(log, **FAST)
    model.scorer.members["repeat"] = sparrec.Repeat(order="frequent").fit(log, **FAST).scorer
    model.scorer.weights = {"popular": 0.5, "repeat": 0.5}
    return model


def indexed(log):
    model = sparrec.ALS(dim=8, l2=1.0).fit(log, **FAST).with_index()
    assert not model.scorer.index.lists.exact
    return model


MODELS = {
    "counts": lambda log: sparrec.Habit().fit(log, **FAST),
    "index": indexed,
    "second stage": second_stage,
    "blend": blend,
    "whole lists": lambda log: sparrec.LIRD(epochs=1, steps=1, dim=8, early_stopping=False).fit(log, **FAST),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, log):
    return MODELS[request.param](log)


def some_conditions(rng):
    where = {}
    for name in rng.sample(list(VALUES), rng.randint(1, 2)):
        values = rng.sample(VALUES[name], rng.randint(1, 2))
        ranges = {comparison: rng.randint(2, 20) / 2 for comparison in rng.sample(list(RANGES), rng.randint(1, 2))}
        where[name] = ranges if name == "price" and rng.random() < 0.8 else rng.choice([values, {"not": values}])
    return where


def some_rules(rng):
    boosts = [{"where": some_conditions(rng), "by": rng.choice([0.01, 0.5, 1.5, 3, 50])} for _ in range(2)]
    rules = {
        "where": some_conditions(rng),
        "block": rng.sample(range(ITEMS), 20),
        "at_most": {name: rng.randint(1, 3) for name in rng.sample(["brand", "tags"], rng.randint(1, 2))},
        "boost": rng.sample([*boosts, {"by": "price", "up_to": rng.choice([0.3, 4])}], rng.randint(1, 3)),
        "pin": dict(zip(rng.sample(range(1, 12), 4), rng.sample(range(ITEMS), 4), strict=True)),
    }
    return rng.choice([1, 4, 10, 500]), {name: rule for name, rule in rules.items() if rng.random() < 0.6}


def values_of(item, name):
    cell = CATALOG[item][name]
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def meets(item, where):
    def holds(own, comparison, given):
        if comparison in RANGES:
            return any(RANGES[comparison](value, given) for value in own)
        return any(value in given for value in own or [None]) != (comparison == "not")

    conditions = {name: given if isinstance(given, dict) else {"in": given} for name, given in where.items()}
    return all(holds(values_of(item, name), *pair) for name, own in conditions.items() for pair in own.items())


def boost_of(item, boost):
    if boost["by"] != "price":
        return boost["by"] if meets(item, boost["where"]) else 1
    prices = [row["price"] for row in CATALOG if row["price"] is not None]
    own, lowest, highest = (
        sum(other < price for other in prices) + prices.count(price) / 2
        for price in (CATALOG[item]["price"] or min(prices), min(prices), max(prices))
    )
    return boost["up_to"] ** ((own - lowest) / (highest - lowest))


def filtered_out(rules):
    return [item for item in range(ITEMS) if item in rules.get("block", ()) or not meets(item, rules.get("where", {}))]


def by_brute_force(ranking, k, rules, may_be_pinned=None):
    """From all the items that pass the filters, best first."""
    worth = {item: np.prod([boost_of(item, own) for own in rules.get("boost", ())]) for item in ranking}
    boosted = [item for _, item in sorted(enumerate(ranking, 1), key=lambda pair: -worth[pair[1]] / pair[0])]
    passing = ranking if may_be_pinned is None else may_be_pinned
    pins = {item: place for place, item in sorted(rules.get("pin", {}).items()) if place <= k and item in passing}
    kept, used, limits = [], Counter(), rules.get("at_most", {})
    for item in dict.fromkeys([*pins, *boosted]):
        values = [(name, value) for name in limits for value in values_of(item, name)]
        if len(kept) < k and all(used[value] < limits[value[0]] for value in values):
            kept.append(item)
            used.update(values)
    listed = [item for item in kept if item not in pins]
    for item in filter(pins.__contains__, kept):
        listed.insert(pins[item] - 1, item)
    return listed


def lists_of(frame, key="user_id"):
    for own in frame.partition_by(key):
        assert own["rank"].to_list() == list(range(1, len(own) + 1))
        assert own["score"].is_finite().all()
    return dict(frame.group_by(key).agg("item_id").rows())


def table_of(items):
    return pl.DataFrame([(user, item) for user in items for item in items[user]], ["user_id", "item_id"], orient="row")


@pytest.mark.parametrize("seen", ["keep", "hide", "only"])
def test_lists_for_users_with_carts_exclusions_and_candidates(model, seen):
    rng, log = random.Random(seen), model.log
    for draw in range(DRAWS):
        k, rules = some_rules(rng)
        users = USERS if draw % 3 else [rng.choice(USERS)]
        carts = {user: rng.sample(range(ITEMS), 3) if draw % 2 else [] for user in users}
        blocks = {user: rng.sample(range(ITEMS), 30) if draw % 4 == 1 else [] for user in users}
        offers = {user: rng.sample(range(ITEMS), 45 if draw % 4 == 2 else ITEMS) for user in users}
        rules |= {"block": []} if draw % 4 == 1 else {}
        asked = rules | {"seen": seen, "cart": table_of(carts) if draw % 2 else None}
        asked |= {"block": table_of(blocks)} if draw % 4 == 1 else {}
        found = model.rerank(table_of(offers), k=k, **asked) if draw % 4 == 2 else model.recommend(users, k, **asked)
        found = lists_of(found)
        if draw in (1, 3) and k <= 10:
            told = model.explain(users, k, steps=0, **asked).unique(["user_id", "rank"], maintain_order=True)
            assert lists_of(told) == found
        for user in users:
            # A second stage orders the best that pass the mask, so the whole ranking must have the same mask.
            unwanted = {*filtered_out(rules), *(set(range(ITEMS)) - set(offers[user]))}
            mask = UserItems([str(item) for item in unwanted], table_of(blocks).cast(pl.String))
            ranking = model.recommend([user], ITEMS, cart=carts[user], seen=seen, block=mask)["item_id"].to_list()
            met = {int(log.catalog.ids.keys[row]) for row in log.items[log.owners == log.users.find([str(user)])[0]]}
            pool = {"keep": set(range(ITEMS)), "hide": set(range(ITEMS)) - met, "only": met}[seen]
            assert set(ranking) == pool - unwanted - {*carts[user], *blocks[user]}
            assert found.get(user, []) == by_brute_force(ranking, k, rules), (draw, user, k, rules)


def test_the_unknown_user_gets_what_is_popular_in_their_segment(log):
    """So the test above holds the rules to both kinds of fallback."""
    lists = lists_of(sparrec.Popular().fit(log, **FAST).recommend([9000, 9001], ITEMS))
    assert lists[9000] != lists[9001]


def test_lists_for_preferences(model):
    rng, preferences = random.Random(1), {"tags": ["w", "x"]}
    for _ in range(DRAWS):
        k, rules = some_rules(rng)
        ranking = model.recommend(k=ITEMS, preferences=preferences, block=filtered_out(rules))["item_id"].to_list()
        found = model.recommend(k=k, preferences=preferences, **rules)["item_id"].to_list()
        assert found == by_brute_force(ranking, k, rules)


@pytest.mark.parametrize("kind", ["similar", "together", "substitutes"])
def test_lists_for_items(log, kind, monkeypatch):
    # Counts tie, and PyTorch orders equal scores differently for each k.
    monkeypatch.setattr(
        torch, "topk", lambda scores, k: [own[:, :k] for own in scores.sort(stable=True, descending=True)]
    )
    rng, related = random.Random(kind), getattr(indexed(log), kind)
    for _ in range(DRAWS):
        (k, rules), items = some_rules(rng), [*rng.sample(range(ITEMS), 2), 9999]
        found = lists_of(related(items, k, **rules), "for_item")
        rankings = related(items, ITEMS, block=filtered_out(rules))
        for item in items:
            own = rankings.filter(for_item=item)
            passing = set(range(ITEMS)) - {item, *filtered_out(rules)}
            assert found.get(item, []) == by_brute_force(own["item_id"].to_list(), k, rules, passing)

"""One `auto` for every placement of a shop: the next order, new for you, and carts."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import sparrec
from sparrec.data.placements import CART, NEW
from sparrec.errors import Notice
from sparrec.models.auto import placements, shortlist
from sparrec.pipeline import stage, training
from sparrec.pipeline.examples import examples_of
from sparrec.simulation.grocer import demo_grocer

FAST = {"device": "cpu", "progress": False}
COUNTS = "habit,puresvd"


@pytest.fixture(scope="module", autouse=True)
def brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placements, "MOST_CASES", 400)
        patch.setattr(stage, "MOST_CASES", 400)
        patch.setattr(training, "MOST_EPOCHS", 3)
        yield


@pytest.fixture(scope="module")
def shop():
    return demo_grocer(250)


@pytest.fixture(scope="module", params=["with times", "without times"])
def model(request, shop):
    lines, items = shop
    return sparrec.Auto(models=COUNTS).fit(
        sparrec.read(lines if request.param == "with times" else lines.drop("timestamp"), items), **FAST
    )


def item(shop, title):
    return shop[1].filter(title=title)["item_id"].item()


def answers(model, users):
    cart = model.log.catalog.ids.keys[:2]
    asked = {"seen": "keep"}, {"seen": "hide"}, {"seen": "only"}, {"cart": cart}
    return [model.recommend(users, **own).select("user_id", "item_id", pl.col("score").round(4)) for own in asked]


def test_a_pasta_cart_and_a_baby_cart_are_each_completed(model, shop):
    for title, category in (("Own spaghetti", "Pasta"), ("Own nappies", "Baby")):
        lists = model.recommend(cart=[item(shop, title)], k=5, columns=["category", "kind"])
        assert lists["category"].to_list() == [category] * 5
        assert title.removeprefix("Own ") not in lists["kind"]  # another brand of it is bought instead
        assert not lists["fallback"].any()


def test_a_known_users_cart_gets_their_own_brand(model, shop):
    lines, items = shop
    sauces = lines.join(items.filter(kind="tomato sauce"), on="item_id").group_by("user_id", "item_id").len()
    usual = sauces.filter(pl.col("len") >= 4)
    users, cart = usual["user_id"].unique(), [item(shop, "Own spaghetti")]
    assert len(users) > 30
    own, guests = (model.recommend(who, 1, cart=cart, where={"kind": "tomato sauce"}) for who in (users, None))
    assert len(own.join(usual, on=["user_id", "item_id"])) > 0.9 * len(users)
    assert len(usual.filter(item_id=guests["item_id"].item())) < 0.6 * len(users)


def test_new_items_are_of_each_users_own_categories(model, shop):
    lines, items = shop
    regular = lines.join(items, on="item_id").group_by("user_id", "category").len().filter(pl.col("len") >= 10)

    def share_of_own(recommender):
        lists = recommender.recommend(k=3, seen="hide", columns=["category"])
        assert lists.join(lines, on=["user_id", "item_id"]).is_empty()
        return len(lists.join(regular, on=["user_id", "category"])) / len(lists), lists["item_id"].n_unique()

    (share, different), (by_chance, few) = share_of_own(model), share_of_own(sparrec.Habit().fit(model.log))
    assert share > 0.6 > 0.3 > by_chance
    assert different > 2 * few


def test_it_says_what_each_placement_kept(model):
    assert {name: own.reranker is not None for name, own in model.scorer.placements.items()} == {NEW: True, CART: True}
    kept = model.what_it_kept().split("; it dropped")[0]
    assert "puresvd for new for you, the re-ranker for new for you (0." in kept
    assert "It kept pairs for carts and the re-ranker for carts (0." in model.choice
    assert "pairs for carts and the re-ranker for carts (0." in kept


def test_it_is_saved_whole_and_a_list_is_the_same_alone_and_among_others(model, tmp_path):
    users = ["household-3", "household-1"]
    model.save(tmp_path / "model")
    loaded = sparrec.load(tmp_path / "model")
    assert loaded.what_it_kept() == model.what_it_kept()
    for own, again, alone in zip(
        answers(model, users), answers(loaded, users), answers(loaded, users[:1]), strict=True
    ):
        assert own.equals(again)
        assert own.filter(user_id=users[0])["item_id"].equals(alone["item_id"])
    tables = (own.members[0].pairs.counts for own in [loaded.scorer.placements[CART]])
    assert next(tables) is loaded.scorer.reranker.features.factors[0].learned["pairs"]["counts"]  # stored once


def test_in_one_request_some_users_have_a_cart_and_some_none(model, shop):
    cart = pl.DataFrame({"user_id": ["household-2"], "item_id": [item(shop, "Own nappies")]})
    both = model.recommend(["household-1", "household-2"], cart=cart, seen="hide")["item_id"].to_list()
    apart = model.recommend(["household-1"], seen="hide"), model.recommend(cart=cart, seen="hide")
    assert both == pl.concat(apart)["item_id"].to_list()
    explained = model.explain(["household-1", "household-2"], cart=cart, seen="hide", steps=0)
    assert explained.unique(["user_id", "rank"], maintain_order=True)["item_id"].to_list() == both


@pytest.mark.parametrize("seen", ["keep", "hide", "only"])
@pytest.mark.parametrize("with_cart", [False, True])
def test_explain_explains_the_placements_own_list(model, shop, seen, with_cart):
    asked = {"seen": seen, "cart": [item(shop, "Own spaghetti")] if with_cart else None}
    explained = (
        model.explain(["household-1"], 4, steps=2, **asked).drop_nulls("rank").unique("rank", maintain_order=True)
    )
    assert explained["item_id"].equals(model.recommend(["household-1"], 4, **asked)["item_id"])


def test_a_carts_reason_names_its_item(model, shop):
    reason = model.explain(cart=[item(shop, "Own spaghetti")], k=1, steps=0)["reason"][0]
    assert 'with "Own spaghetti"' in reason


def test_the_evidence_for_a_cart_is_in_the_orders(shop):
    model = sparrec.Pairs().fit(sparrec.read(shop[0], shop[1].select("item_id", "title")))
    reason = model.explain(
        cart=[item(shop, "Own spaghetti"), item(shop, "Own catnip")], k=1, steps=0, where={"title": "Own tomato sauce"}
    )["reason"][0]
    assert reason.startswith('"Own tomato sauce" often goes with "Own spaghetti".')


def test_an_added_item_can_be_in_a_cart_and_in_any_placements_list(model, shop):
    new = shop[1].filter(title="Own basil").with_columns(item_id=pl.lit("new"))
    wider = model.with_items(new)
    assert len(wider.recommend(cart=["new"])) == 10
    for asked in ({"seen": "hide"}, {"cart": [item(shop, "Own spaghetti")]}):
        assert "new" in wider.recommend(["household-1"], 200, **asked)["item_id"]


def test_a_warm_start_keeps_the_networks_and_counts_the_new_orders(shop):
    lines, items = shop
    first = sparrec.Auto(models=COUNTS).fit(
        sparrec.read(lines.filter(pl.col("user_id") < "household-3"), items), **FAST
    )
    pair = [item(shop, "Own catnip"), item(shop, "Own flour")]
    later = pl.DataFrame({"user_id": [f"new-{row // 2}" for row in range(400)], "item_id": pair * 200})
    later = later.with_columns(order_id="user_id", timestamp=lines["timestamp"].max())
    second = sparrec.Auto().fit(sparrec.read(later), start_from=first, **FAST)
    assert second.scorer.placements[CART].reranker.networks is first.scorer.placements[CART].reranker.networks
    assert [pair[1] in own.recommend(cart=pair[:1], k=5)["item_id"] for own in (first, second)] == [False, True]


@pytest.mark.filterwarnings("ignore:The log is too small")
def test_the_order_of_an_orders_lines_changes_no_list(shop):
    lines, items = shop
    lines = lines.filter(pl.col("user_id") < "household-15")
    users = lines["user_id"].unique(maintain_order=True)[:5]
    files = (
        lines.sort("timestamp", "order_id", "item_id"),
        lines.sort("timestamp", "order_id", "item_id", descending=[False, False, True]),
    )
    model = sparrec.Auto(models=COUNTS).fit(sparrec.read(files[0], items), **FAST)
    assert model.scorer.reranker and model.scorer.placements[CART].reranker
    for seen in ("keep", "hide"):
        rising, falling = (
            model.recommend(history=own.filter(pl.col("user_id").is_in(users.implode())), seen=seen) for own in files
        )
        assert rising["item_id"].equals(falling["item_id"])
        np.testing.assert_allclose(rising["score"], falling["score"], rtol=1e-3)


def guests(count, timed=True):
    """Each orders once: item 2i, and always after it in the file 2i + 1."""
    orders = np.arange(count).repeat(2)
    lines = pl.DataFrame(
        {"user_id": orders, "order_id": orders, "item_id": 2 * (orders % 10) + np.arange(2 * count) % 2}
    )
    return lines.with_columns(timestamp=1_700_000_000 + 3600 * pl.col("order_id")) if timed else lines


@pytest.mark.parametrize(("count", "timed"), [(10, True), (10, False), (400, True), (400, False)])
def test_a_shop_of_guests_alone_completes_carts(count, timed):
    with pytest.warns(Notice, match="too small"):
        model = sparrec.Auto().fit(sparrec.read(guests(count, timed)), **FAST)
    carts = pl.DataFrame({"user_id": np.arange(20) + 1000, "item_id": np.arange(20)})
    assert model.recommend(cart=carts, k=1)["item_id"].to_list() == (np.arange(20) ^ 1).tolist()


def test_a_model_of_sequences_learns_an_order_as_a_set():
    model = sparrec.SASRec(epochs=15, dim=16, early_stopping=False).fit(sparrec.read(guests(1000)), **FAST)
    carts = pl.DataFrame({"user_id": np.arange(20) + 1000, "item_id": np.arange(20)})
    assert model.recommend(cart=carts, k=1)["item_id"].to_list() == (np.arange(20) ^ 1).tolist()


def test_without_time_for_a_reranker_the_counts_answer(shop):
    model = sparrec.Auto(models="habit").fit(sparrec.read(*shop), time_limit=0.01, **FAST)
    assert "the re-ranker for carts (no time for it)" in model.what_it_kept().split("; it dropped")[1]
    assert (
        model.recommend(cart=[item(shop, "Own nappies")], k=3, columns=["category"])["category"].to_list()
        == ["Baby"] * 3
    )


def test_a_model_that_cannot_complete_a_cart_says_so(shop):
    with pytest.warns(Notice, match="habit model does not relate one item to another"):
        sparrec.Habit().fit(sparrec.read(*shop)).recommend(cart=[item(shop, "Own nappies")])


def test_without_rerankers_each_placement_is_its_own_first_stage(shop):
    log, cart = sparrec.read(*shop), [item(shop, "Own flour")]
    model = sparrec.Auto(models="habit", rerank=False).fit(log, **FAST)
    assert model.recommend(seen="hide").equals(sparrec.PureSVD(trend=0.75).fit(log).recommend(seen="hide"))
    assert model.recommend(cart=cart).equals(sparrec.Pairs().fit(log).recommend(cart=cart))


def test_every_reranker_learns_from_several_cuts_and_no_count_holds_a_later_event(monkeypatch):
    cuts = defaultdict(set)

    def spied(scorer, features, cases, *arguments, **options):
        known = max(own.data.log.times.max() for own in (*scorer.parts, *features.factors))
        assert known < cases.queries.log.times[cases.answers].min()
        cuts[tuple(part.name for part in scorer.parts)].add(known)
        return examples_of(scorer, features, cases, *arguments, **options)

    for module in (placements, stage):
        monkeypatch.setattr(module, "examples_of", spied)
    sparrec.Auto(models="habit").fit(sparrec.read(*demo_grocer(120)), **FAST)
    assert {team: len(own) for team, own in cuts.items()} == {
        ("puresvd", "ease"): 3,
        ("pairs", "habit"): 3,
        ("habit",): 3,
    }


def test_no_network_is_tried_on_a_large_log_of_habitual_orders(shop, monkeypatch):
    log = sparrec.read(*shop)
    assert {"puresvd", "ease", "lsic"} <= set(shortlist.shortlist(log, "next", 600)[0])
    monkeypatch.setattr(shortlist, "COSTLY_FROM", len(log))
    candidates, reasons = shortlist.shortlist(log, "next", 600)
    assert list(candidates) == ["popular", "repeat", "habit", "puresvd"]
    assert "none was tried" in reasons[-1]

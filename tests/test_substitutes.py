"""Substitutes, on small shops in which the right answer is planted."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import sparrec
from sparrec.inference.substitutes import relation

# Each meal has two brands of its base, of which an order holds one, and two items that go with either.
MEALS = [
    ("pasta", "sauce", "mince"),
    ("rice", "curry", "naan"),
    ("cereal", "milk", "sugar"),
    ("tea", "lemon", "scones"),
]
BASES = [f"{meal[0]}-{brand}" for meal in MEALS for brand in "ab"]
RIVALS = [f"{meal[0]}-{brand}" for meal in MEALS for brand in "ba"]


def orders(loyal, meals=MEALS, users=60):
    rng, rows = np.random.default_rng(0), []
    for user in range(users):
        liked = rng.permutation(len(meals))[:2]
        for day in range(6):
            base, *sides = meals[rng.choice(liked)]
            items = [f"{base}-{'ab'[user % 2 if loyal else rng.integers(2)]}", *sides]
            rows += [(user, item, 6 * user + day, 1_700_000_000 + 86_400 * day) for item in rng.permutation(items)]
    return pl.DataFrame(rows, ["user_id", "item_id", "order_id", "timestamp"], orient="row")


def catalog(whole_meals=False):
    """The columns' names say nothing. `x` is the category, `y` the brand and `z` a size."""
    rows = [(f"{meal[0]}-{brand}", meal[0], brand) for meal in MEALS for brand in "ab"]
    rows += [(side, meal[0] if whole_meals else side, "ab"[at]) for meal in MEALS for at, side in enumerate(meal[1:])]
    return pl.DataFrame(rows, ["item_id", "x", "y"], orient="row").with_columns(z=pl.int_range(pl.len()) % 3)


def fitted(events, items=None):
    return sparrec.Popular().fit(sparrec.read(events, items), progress=False)


def firsts(model, items):
    return model.substitutes(items, 1)["item_id"].to_list()


@pytest.mark.parametrize("loyal", [False, True])
@pytest.mark.parametrize("items", [None, catalog(), catalog(whole_meals=True)], ids=["bare", "types", "meals"])
@pytest.mark.parametrize("lacks", [[], ["timestamp"], ["order_id"]])
def test_the_other_brand_comes_first_and_not_what_goes_with_it(loyal, items, lacks):
    model = fitted(orders(loyal).drop(lacks), items)
    assert firsts(model, BASES) == RIVALS
    assert model.together(["pasta-a"], 1)["item_id"][0] in ("sauce", "mince")


@pytest.mark.parametrize("items", [None, catalog()], ids=["bare", "types"])
def test_histories_stand_in_for_orders(items):
    assert firsts(fitted(orders(loyal=True).drop("order_id", "timestamp"), items), BASES) == RIVALS


def test_three_items_are_enough():
    model = fitted(orders(False, [("pasta", "sauce")], users=2))
    assert model.substitutes(["pasta-a"])["item_id"].to_list() == ["pasta-b", "sauce"]


def test_a_complement_comes_after_items_that_have_nothing_to_do_with_it():
    assert set(fitted(orders(False)).substitutes(["pasta-a"], 100)["item_id"][-2:]) == {"sauce", "mince"}


def test_flavours_that_share_orders_are_still_substitutes():
    events = orders(False)
    flavours = events.filter(pl.col("item_id") == "tea-a", pl.col("order_id") % 2 == 0)
    assert firsts(fitted(pl.concat([events, flavours.with_columns(item_id=pl.lit("tea-b"))])), ["tea-a"]) == ["tea-b"]


def test_of_two_equal_brands_the_one_at_a_like_price_comes_first():
    events = orders(False).with_columns(
        pl.when(pl.col("item_id") == "pasta-b", pl.col("order_id") % 2 == 0)
        .then(pl.lit("pasta-c"))
        .otherwise("item_id")
        .alias("item_id")
    )
    for dear, cheap in (("pasta-b", "pasta-c"), ("pasta-c", "pasta-b")):
        priced = events.with_columns(price=pl.when(pl.col("item_id") == dear).then(9.0).otherwise(2.0))
        assert firsts(fitted(priced), ["pasta-a"]) == [cheap]


def test_shared_buyers_tell_where_no_order_has_two_items():
    rows = [(user, (user % 12) ^ (day % 2), 4 * user + day) for user in range(120) for day in range(4)]
    model = fitted(pl.DataFrame(rows, ["user_id", "item_id", "order_id"], orient="row"))
    assert firsts(model, range(12)) == [item ^ 1 for item in range(12)]


def test_a_categorys_best_seller_comes_before_an_obscure_item_at_a_nearer_price():
    rare = (pl.col("item_id") == "pasta-b") & (pl.col("order_id") % 4 == 0)
    events = orders(False).with_columns(item_id=pl.when(rare).then(pl.lit("pasta-c")).otherwise("item_id"))
    events = events.with_columns(price=pl.when(pl.col("item_id") == "pasta-b").then(9.0).otherwise(2.0))
    items = pl.concat([catalog(), catalog()[:1].with_columns(item_id=pl.lit("pasta-c"))]).select("item_id", "x")
    assert fitted(events, items).substitutes(["pasta-a"], 2)["item_id"].to_list() == ["pasta-b", "pasta-c"]


def test_what_was_viewed_and_left_stands_in_for_what_was_bought():
    steps = [("view", 0), ("view", 1), ("purchase", 0)]
    rows = [(user, (user % 12) ^ other, event) for user in range(120) for event, other in steps]
    model = fitted(pl.DataFrame(rows, ["user_id", "item_id", "event"], orient="row"))
    assert firsts(model, range(12)) == [item ^ 1 for item in range(12)]


@pytest.mark.parametrize("kind", ["labels", "codes", "titles", "vectors"])
def test_a_new_item_goes_by_the_column_that_marks_substitutes_best_sellers_first(kind):
    items = pl.concat([catalog(), pl.DataFrame({"item_id": ["new"], "x": ["pasta"], "y": ["a"], "z": [1]})])
    codes = items["x"].rank("dense").to_numpy()
    items = {
        "labels": items,
        "codes": items.with_columns(x=codes),
        "titles": items.select("item_id", "y", title=pl.format("Our {}, no. {}", "x", "z")),
        "vectors": items.with_columns(x=pl.Series(np.eye(13)[codes])),
    }[kind]
    events = orders(False).filter((pl.col("item_id") != "pasta-a") | (pl.col("order_id") % 3 == 0))
    model = fitted(events, items[:-1])
    before = model.substitutes(BASES, 1)
    wider = model.with_items(items[-1:])
    found = wider.substitutes(["new"], 2)
    assert found["item_id"].to_list() == ["pasta-b", "pasta-a"] and set(found["basis"]) == {"columns"}
    assert wider.substitutes(["pasta-a"], 2)["item_id"].to_list() == ["pasta-b", "new"]
    assert_frame_equal(model.substitutes(BASES, 1), before)


def test_a_value_that_flavours_share_with_much_else_marks_no_substitutes():
    meals = [(f"base{meal}", f"side{meal}", f"drink{meal}") for meal in range(40)]
    events = orders(False, meals, users=200)
    number = pl.col("item_id").str.extract(r"(\d+)").cast(int) + 3 * pl.col("item_id").str.len_chars()
    log = sparrec.read(events, events.select("item_id").unique().with_columns(x=(number % 8).cast(str) + " oz"))
    scores = sparrec.Popular().fit(log, progress=False).substitutes(["base0-a"], 2)["score"]
    bare = fitted(events).substitutes(["base0-a"], 2)["score"]
    assert scores[1] - bare[1] < 3  # the second has nothing but the size in common


def test_an_item_of_which_nothing_is_known_gets_the_fallback():
    model = fitted(orders(False), pl.DataFrame({"item_id": ["unsold"]}))
    found = model.substitutes(["pasta-a", "unsold", "unknown"], 1)
    assert found.columns == model.similar(["pasta-a"]).columns
    assert found["basis"].to_list() == ["behaviour", "popularity", "popularity"]
    assert found["fallback"].to_list() == [False, True, True]


def test_filters_leave_the_order_alone_and_the_lists_full():
    model = fitted(orders(False), catalog())
    wanted = catalog().filter(pl.col("y") == "b", pl.col("item_id") != "rice-b")["item_id"].to_list()
    expected = model.substitutes(k=100).filter(pl.col("item_id").is_in(wanted)).group_by("for_item").head(4)
    found = model.substitutes(k=4, where={"y": "b"}, block=["rice-b"])
    assert len(found) == 4 * 16 and (found["for_item"] != found["item_id"]).all()
    assert np.allclose(*(lists.sort("for_item", "rank")["score"] for lists in (found, expected)))


def test_the_events_are_read_once_even_with_new_items(monkeypatch):
    model, calls, read = fitted(orders(False), catalog()), [], relation.Behaviour
    monkeypatch.setattr(relation, "Behaviour", lambda log: calls.append(1) or read(log))
    model.substitutes(["pasta-a"])
    model.with_items(catalog()[:1].with_columns(item_id=pl.lit("new"))).substitutes(["new"])
    assert len(calls) == 1
    assert firsts(model.fit(sparrec.read(orders(False, [("jam", "toast")])), progress=False), ["jam-a"]) == ["jam-b"]


@pytest.mark.parametrize("items", [[1], [1, 1], [1, 2]])
def test_the_smallest_logs_get_an_answer(items):
    model = fitted(
        pl.DataFrame({"user_id": range(len(items)), "item_id": items}), pl.DataFrame({"item_id": [1, 2], "x": "a"})
    )
    assert model.substitutes()["item_id"].to_list() == [2, 1]

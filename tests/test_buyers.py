"""Audiences for known items and for categories, from any model."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import sparrec
from sparrec.cli import main
from sparrec.errors import InputError
from sparrec.inference.audience import top_users
from sparrec.inference.buyers import model as buyers
from sparrec.ranking import audiences

USERS, WEEKS, AISLES = 120, 30, ["pasta", "baby", "pets", "wine"]
ITEMS = pl.DataFrame({"item_id": range(40), "aisle": AISLES * 10, "brand": ["Acme"] * 20 + ["Bolt"] * 20})


def shopping():
    """User u keeps to a few items of aisle u % 4. The first 40 bought most, but changed aisle in week 20."""
    rng, rows = np.random.default_rng(0), []
    for user in range(USERS):
        usuals = rng.permutation(10)[:4]
        for week in range(WEEKS):
            aisle, sure = (user + (user < 40 and week >= 20)) % 4, user < 40 and week < 20
            if sure or rng.random() < 0.5:
                items = {4 * own + aisle for own in [*usuals[: 4 if sure else 3], rng.choice(10, p=RARELY)]}
                rows += [(user, item, WEEKS * user + week, 1_700_000_000 + 604_800 * week) for item in items]
    return pl.DataFrame(rows, ["user_id", "item_id", "order_id", "timestamp"], orient="row")


RARELY = np.array([1] * 2 + [20] * 8) / 162  # so that many have yet to try an aisle's first items
EVENTS = shopping()


def fitted(events=EVENTS, items=ITEMS, kind=sparrec.Popular):
    return kind().fit(sparrec.read(events, items), progress=False)


def in_aisle(users, aisle):
    """The share of them who shop there now."""
    return ((users + (users < 40)) % 4 == aisle).mean()


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.fixture(scope="module")
def als():
    return sparrec.ALS(dim=4, l2=1).fit(sparrec.read(EVENTS, ITEMS), progress=False)


@pytest.mark.parametrize("lacks", [[], ["timestamp"], ["order_id"], ["timestamp", "order_id"]])
def test_those_who_buy_now_come_before_those_who_once_bought_more(lacks):
    model = fitted(EVENTS.drop(lacks))
    assert (
        in_aisle(EVENTS.filter(pl.col("item_id") % 4 == 0)["user_id"].value_counts(sort=True)["user_id"][:10], 0) == 0
    )
    assert in_aisle(model.audience(where={"aisle": "pasta"}, k=20)["user_id"], 0) >= 0.9
    found = model.audience(range(40), 5)
    assert in_aisle(found["user_id"], found["item_id"] % 4) >= 0.9


def test_it_learns_when_those_who_just_bought_will_not_buy():
    """Everyone buys an item every other week, so last week's buyers are not next week's."""
    rows = [
        (u, i, 10 * u + week, 604_800 * (2800 + week))
        for u in range(60)
        for week in range(10)
        for i in range(20)
        if (u + i + week) % 2
    ]
    found = fitted(pl.DataFrame(rows, EVENTS.columns, orient="row"), None).audience([0], 30)
    assert set(found["user_id"] % 2) == {1}


@pytest.mark.parametrize("items", [ITEMS, None], ids=["items", "bare"])
def test_those_who_have_yet_to_buy_it_are_found_by_what_else_they_buy(items):
    found = fitted(items=items).audience(range(4), 5, seen="hide")
    assert len(found) == 20 and found.join(EVENTS, ["user_id", "item_id"]).is_empty()
    assert in_aisle(found["user_id"], found["item_id"] % 4) >= 0.7


def test_someone_who_has_looked_at_it_and_bought_nothing_yet_is_a_likely_buyer():
    """Each user views an item, and buys it three days later. The log ends before the last twelve have."""
    steps = [("view", 0), ("purchase", 3)]
    rows = [(u, u % 4, event, 86_400 * (19_000 + u // 4 + wait)) for u in range(160) for event, wait in steps]
    events = pl.DataFrame(rows, ["user_id", "item_id", "event", "timestamp"], orient="row")
    model = fitted(events.filter(pl.col("timestamp") < 86_400 * 19_040), None)
    assert set(model.audience([1], 3, seen="keep")["user_id"]) == {149, 153, 157}


def test_a_category_gets_one_list(model):
    found = model.audience(where={"aisle": "wine"}, k=7, reasons=True)
    assert found.columns == ["item_id", "user_id", "rank", "score", "fallback", "matched"]
    assert found["item_id"].null_count() == 7 and found["rank"].to_list() == list(range(1, 8))
    assert found["score"].is_between(0, 1).all() and set(found["matched"]) == {"aisle=wine"}
    others = set(range(USERS)) - set(EVENTS.filter(pl.col("item_id") % 4 == 3)["user_id"])
    assert set(model.audience(where={"aisle": "wine"}, k=999, seen="hide")["user_id"]) == others


def test_a_value_that_no_item_has_is_told(model):
    with pytest.warns(sparrec.Notice, match="nearest is 'wine'"):
        assert_frame_equal(model.audience(where={"aisle": ["pets", "wines"]}), model.audience(where={"aisle": "pets"}))


def test_a_model_keeps_its_own_audience_for_new_items_and_where_nobody_buys_twice(model, als):
    def own(model, item):
        return top_users(model.scorer, model.log.catalog.ids.find([str(item)]), 10)[0].scores[0]

    new = ITEMS[:1].with_columns(item_id=pl.Series([99]))
    found = als.audience(pl.concat([ITEMS[:1], new]))
    assert_frame_equal(found[:10], model.audience([0]), rel_tol=1e-3)
    assert np.allclose(found["score"][10:], own(als.with_items(new), 99))
    once = sparrec.ALS(dim=4, l2=1).fit(
        sparrec.read(EVENTS.unique(["user_id", "item_id"], maintain_order=True)), progress=False
    )
    assert np.allclose(once.audience([0])["score"], own(once, 0))


def test_an_item_that_has_not_sold_gets_the_buyers_of_its_labels(model):
    new = pl.DataFrame({"item_id": [98, 99], "aisle": ["pets", None], "brand": ["Acme", None]})
    found = model.with_items(new).audience([98, 99], 5)
    assert found["fallback"].to_list() == [False] * 5 + [True] * 5
    assert set(EVENTS.filter(pl.col("item_id") % 4 == 2)["user_id"]) >= set(found["user_id"][:5])


def test_a_cap_holds_across_known_and_new_items(als):
    found = als.audience(pl.concat([ITEMS[:9], ITEMS[:1].with_columns(item_id=pl.Series([99]))]), 12, cap=1)
    assert len(found) == found["user_id"].n_unique() == USERS


def test_ids_come_in_any_shape(model):
    expected = model.audience([3])
    for items in (3, "3", (3, 3), {3}, np.array([3]), pl.Series([3]), pd.Series([3]), pa.chunked_array([[3]])):
        assert_frame_equal(model.audience(items), expected)
    for items in (ITEMS[3:4], ITEMS[3:4].lazy(), ITEMS[3:4].to_pandas(), ITEMS[3:4].to_arrow(), [{"item_id": 3}]):
        assert_frame_equal(model.audience(items), expected)


def test_a_list_depends_on_neither_the_other_items_nor_the_blocks(model, monkeypatch):
    expected = model.audience([5], 3)
    monkeypatch.setattr(audiences, "SCORES_AT_ONCE", 100)
    assert_frame_equal(model.audience(range(8), 3).filter(item_id=5), expected)


def test_it_is_learned_once_and_the_same_after_loading(tmp_path, monkeypatch):
    model, calls, learn = fitted(), [], buyers._learned
    monkeypatch.setattr(buyers, "_learned", lambda *given: calls.append(1) or learn(*given))
    found = model.audience(ITEMS[:2])
    model.audience(where={"brand": "Acme"})
    assert len(calls) == 1
    model.save(tmp_path / "shop")
    assert_frame_equal(sparrec.load(tmp_path / "shop").audience([0, 1]), found)


@pytest.mark.parametrize("times", [None, [5, 5, 5], [1, 2, 3]])
def test_the_smallest_logs_put_the_buyer_first(times):
    events = pl.DataFrame({"user_id": ["a", "b", "b"], "item_id": [1, 2, 2]})
    events = events if times is None else events.with_columns(timestamp=1_700_000_000 + 86_400 * pl.Series(times))
    assert fitted(events, None).audience([1, 2], 1, seen="keep")["user_id"].to_list() == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name either items"),
        ({"items": [1], "where": {"aisle": "wine"}}, "Name either items"),
        ({"items": []}, "no items"),
        ({"items": [1, 77, 78]}, "no item '77', nor 1 more"),
        ({"items": [1], "images": "pictures"}, "table of new items"),
        ({"items": [1], "seen": "only"}, "value of seen"),
        ({"items": "missing.csv"}, "does not exist"),
        ({"where": {"isle": "wine"}}, "aisle"),
        ({"where": {"aisle": "wine"}, "seen": "hid"}, "hide"),
        ({"where": {"aisle": "wines"}}, "nearest is 'wine'"),
        ({"where": {"aisle": None}}, "No item matches"),
    ],
)
def test_a_mistake_is_named(model, options, message):
    with pytest.raises(InputError, match=message):
        model.audience(**options)


def test_the_command(model, tmp_path, monkeypatch, capsys):
    def people(options):
        with pytest.raises(SystemExit) as ended:
            main(["audience", "shop", *options.split()])
        assert ended.value.code == 0
        return pl.read_csv(io.StringIO(capsys.readouterr().out))["user_id"].to_list()

    monkeypatch.chdir(tmp_path)
    model.save("shop")
    (tmp_path / "ids.txt").write_text("4\n5\n")
    ITEMS[4:6].write_csv("table.csv")
    expected = model.audience([3, 4, 5])["user_id"].to_list()
    assert people("--item 3 --item 4 --item 5") == people("--item 3 --items ids.txt") == expected
    assert people("--items ids.txt") == people("--items table.csv") == expected[10:]
    assert people("--where aisle=wine") == model.audience(where={"aisle": "wine"})["user_id"].to_list()

"""Flags, stock lists, carts and exclusions work as a shop's exports and pandas frames have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sparrec
from sparrec.inference.rules import Rules
from sparrec.ranking import Mask, Ranked
from sparrec.simulation.grocer import demo_grocer

LINES, ITEMS = demo_grocer(10)
USER = "household-1"
ON_PROMO = set(ITEMS.filter("on_promo")["item_id"])
IN_367 = set(ITEMS.filter(pl.col("stores").list.contains(367))["item_id"])
STORES = pl.col("stores").cast(pl.List(pl.String))

pytestmark = pytest.mark.filterwarnings("error::sparrec.Notice")


def trained(items=ITEMS):
    return sparrec.Popular().fit(sparrec.read(LINES, items))


@pytest.fixture(scope="module")
def model():
    return trained()


def passing(model, **where):
    return set(model.recommend([USER], len(ITEMS), seen="keep", where=where)["item_id"])


@pytest.mark.parametrize("words", [(False, True), (0, 1), ("FALSE", "TRUE"), ("no", "yes"), ("N", "Y"), ("f", "t")])
def test_a_flag_is_asked_for_in_any_spelling(words):
    model = trained(ITEMS.with_columns(pl.col("on_promo").replace_strict([False, True], words)))
    for yes, no in ((True, False), ("true", "false"), ("Yes", "No"), (1, 0)):
        assert passing(model, on_promo=yes) == passing(model, on_promo={"not": no}) == ON_PROMO


def test_a_boolean_column_comes_back_as_one_and_a_count_does_not(model, tmp_path):
    changes = [{"item_id": "G001", "on_promo": "yes", "organic": True, "left": 1}]
    model.with_items(changes).save(tmp_path / "today.sparrec")
    columns = ["on_promo", "organic", "left"]
    cells = sparrec.load(tmp_path / "today.sparrec").rerank(["G001"], [USER], columns=columns).select(columns)
    assert (cells.dtypes, cells.row(0)) == ([pl.Boolean, pl.Boolean, pl.Int64], (True, True, 1))


@pytest.mark.parametrize(
    "cells", [STORES.list.join(";"), STORES.list.join(", "), pl.format("{{{}}}", STORES.list.join(","))]
)
def test_stores_may_be_joined_as_databases_do(cells):
    items, without = ITEMS.with_columns(stores=cells), trained(ITEMS.drop("stores"))
    assert passing(trained(items), stores=367) == passing(without.with_items(items), stores=367) == IN_367


@pytest.mark.parametrize("cells", [STORES.list.join(","), pl.col("stores").cast(pl.List(pl.Float64))])
def test_a_list_column_stays_one_in_an_update(model, cells):
    emptied = model.with_items([{"item_id": item, "stores": []} for item in ITEMS["item_id"][1:]])
    assert passing(emptied.with_items(ITEMS.select("item_id", stores=cells)), stores=367) == IN_367


def test_codes_that_are_read_as_one_number_are_told_of_and_a_decimal_comma_stays(model):
    with pytest.warns(sparrec.Notice, match="read as one number"):
        model.with_items(ITEMS.select("item_id", stock=STORES.list.join(",")))
    sized = trained(ITEMS.with_columns(size_code=42)).with_items([{"item_id": "G001", "size_code": "42,5"}])
    assert passing(sized, size_code="42,5") == {"G001"}


def test_a_new_column_of_availability_says_that_it_hides_nothing(model):
    with pytest.warns(sparrec.Notice, match="leaves no item out by itself"):
        model.with_items([{"item_id": "G001", "available": False, "store_id": 367}])


@pytest.mark.parametrize("missing", [np.nan, pd.NA])
def test_a_missing_value_of_pandas_stands_for_an_empty_cell(model, missing):
    assert passing(model.with_items([{"item_id": "G001", "brand": None}]), brand=[missing]) == {"G001"}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"price": {"lte": 3}}, "Did you mean 'le'"),
        ({"price": {"gte": 3}}, "Did you mean 'ge'"),
        ({"category": {"not": "Baby, Cat"}}, "Give each value by itself"),
        ({"stores": {"not": "367,401"}}, "Give each value by itself"),
    ],
)
def test_a_slip_in_a_condition_gets_the_right_advice(model, where, message):
    with pytest.raises(sparrec.InputError, match=message):
        model.recommend([USER], where=where)


def test_users_in_the_index_of_a_pandas_frame_keep_their_own_items(model):
    sent = model.recommend([USER], 3).select("user_id", "item_id")
    frame, users = pd.DataFrame(sent.to_dict(as_series=False)), [USER, "household-2"]
    assert model.recommend(users, block=frame.set_index("user_id")).equals(model.recommend(users, block=sent))
    for_everyone = model.recommend(users, block=sent["item_id"])
    assert model.recommend(users, block=frame[["item_id"]].rename_axis("line")).equals(for_everyone)
    assert model.recommend(users, block=pd.DataFrame()).equals(model.recommend(users))


def test_a_table_that_matches_nothing_is_told_of(model):
    with pytest.warns(sparrec.Notice, match="exclusions change nothing.*'1.0'"):
        model.recommend([USER], block=[{"user_id": "1.0", "item_id": "G001"}])
    with pytest.warns(sparrec.Notice, match="none of the excluded items.*'1.0'"):
        model.recommend([USER], block=[{"user_id": USER, "item_id": "1.0"}])
    with pytest.warns(sparrec.Notice) as notices:
        model.recommend([USER], cart=[{"user_id": "1.0", "item_id": "G001"}])
    assert "carts change nothing" in str(notices[-1].message)
    with pytest.raises(sparrec.InputError, match="names of files"):
        model.recommend([USER], block=["week_1.csv", "week_2.csv"])
    model.recommend([USER], block=[{"user_id": "household-2", "item_id": "G001"}])


def test_a_pin_that_a_limit_crowds_out_is_told_of(model):
    with pytest.warns(sparrec.Notice, match="position 3 lapses"):
        lists = model.recommend([USER], pin={1: "G001", 2: "G100", 3: "G004"}, at_most={"category": 1})
    assert "G004" not in lists["item_id"]


def test_a_list_stops_looking_once_its_limits_are_used_up(model):
    depths = []

    def lists(_, depth):
        depths.append(depth)
        return Ranked(np.arange(depth)[None], -np.arange(depth, dtype=np.float32)[None])

    rules = Rules.of(model.log.catalog, at_most={"brand": 1})
    assert len(rules.top(lists, Mask(rules.allowed), 1, 5).pairs.items) == 3
    assert len(depths) == 1

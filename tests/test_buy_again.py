"""`seen="only"`: a user's own items, those that are due first."""

from datetime import datetime, timedelta

import polars as pl
import pytest

import sparrec

NOW = datetime(2024, 6, 1, 18)
DAYS_AGO = {
    ("ann", "milk"): [0.4, 7.4, 14.4, 21.4, 28.4, 42.4],  # weekly but for a holiday, and last this morning
    ("ann", "coffee"): [29, 59, 89],
    ("ann", "rice"): [50],
    ("ann", "kettle"): [100],
    ("bob", "rice"): [10, 50, 90],
    ("bob", "tea"): [0, 3],
}


@pytest.fixture(scope="module")
def events():
    rows = [(*pair, NOW - timedelta(days), "purchase") for pair, own in DAYS_AGO.items() for days in own]
    rows += [("ann", "tea", NOW - timedelta(2), "view"), ("ann", "coffee", NOW - timedelta(29, 60), "purchase")]
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "event"], orient="row")


@pytest.mark.parametrize("name", ["Habit", "Popular", "EASE", "Repeat"])
def test_what_was_bought_this_morning_is_not_due(events, name):
    lists = getattr(sparrec, name)().fit(sparrec.read(events)).recommend(["ann", "nobody"], seen="only")
    assert lists["item_id"][-1] == "milk"
    assert lists["rank"].to_list() == [1, 2, 3, 4]
    assert {row[0]: row[1:] for row in lists.select("item_id", "last_bought", "interval_days", "due").rows()} == {
        "milk": (NOW - timedelta(0.4), 7.0, NOW + timedelta(6.6)),
        "coffee": (NOW - timedelta(29), pytest.approx(30, abs=0.01), NOW + timedelta(1, -30)),  # a visit counts once
        "rice": (NOW - timedelta(50), 40.0, NOW - timedelta(10)),  # bob's interval
        "kettle": (NOW - timedelta(100), None, None),
    }


def test_an_item_falls_due_as_the_requests_time_moves_on(events):
    model = sparrec.Habit(memory=1000, trend=0.1).fit(sparrec.read(events))
    later = {"timestamp": NOW + timedelta(6)}
    assert model.recommend(["ann"], 1, seen="only", context=later)["item_id"].to_list() == ["milk"]
    assert model.recommend(["ann"], 1, seen="only")["item_id"].to_list() == ["coffee"]


def test_without_times_it_is_the_models_order_of_the_users_own_items(events):
    model = sparrec.Habit().fit(sparrec.read(events.sort("timestamp").drop("timestamp")))
    lists, own = model.recommend(["ann"], seen="only"), ["milk", "coffee", "rice", "kettle"]
    assert lists["item_id"].to_list() == model.rerank(own, ["ann"])["item_id"].to_list()
    assert lists.select("last_bought", "interval_days", "due").null_count().row(0) == (4, 4, 4)


@pytest.mark.parametrize("timed", [True, False])
def test_someone_who_has_bought_nothing_gets_no_list(events, timed):
    model = sparrec.Habit().fit(sparrec.read(events if timed else events.drop("timestamp")))
    lists = model.recommend(history=[{"item_id": "tea", "event": "view"}], seen="only")
    assert lists.is_empty() and lists.schema == model.recommend(["ann"], seen="only").schema

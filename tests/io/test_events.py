import json
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

from sparrec.data import EventType
from sparrec.errors import InputError
from sparrec.io.events import read
from sparrec.io.profile import EventCount, profile

NOON = 1700000000


def events(**columns):
    length = max(len(column) for column in columns.values())
    return pl.DataFrame({"user_id": ["a"] * length, "item_id": range(length)} | columns)


def names(log):
    return [log.event_types[kind].name for kind in log.kinds]


@pytest.mark.parametrize(
    ("user", "item"), [("userId", "movieId"), ("User ID", "sku"), ("visitorid", "itemid"), ("CustomerID", "StockCode")]
)
def test_usual_headers_are_recognised_and_reported(user, item):
    report = read(pl.DataFrame({"Country": ["UK"], item: [2], user: [1]})).report
    assert (report.columns, report.unused) == ({"user_id": user, "item_id": item}, ["Country"])


def test_two_candidates_for_a_role_need_a_choice():
    table = pl.DataFrame({"userId": [1], "CustomerID": [2], "sku": [3]})
    with pytest.raises(InputError, match=r"'userId' and 'CustomerID'.*columns={'user_id': 'userId'}"):
        read(table)
    assert read(table, columns={"user_id": "customerid"}).users.keys == ["2"]


def test_named_columns_are_found_below_a_title(file, told):
    path = file("Verkauf;März\nKunde;Artikel\nanna;7\n")
    assert told(read(path, columns={"user_id": "Kunde", "item_id": "Artikel"})) == [("anna", "7", "click")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"user_id": "Kunde"}}, "no column 'Kunde'"),
        ({"columns": {"usr_id": "user_id"}}, "Did you mean 'user_id'"),
        ({"columns": ["user_id"]}, "must be a dict"),
        ({"values": {"view": "lots"}}, "values={'view': 'lots'}"),
        ({"values": {"view": -1}}, "values={'view': -1}"),
        ({"visit_gap": -1}, "visit_gap"),
        ({"liked": float("nan")}, "liked"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        read(events(event=["view"]), **options)


def test_spellings_of_an_event_are_one_type():
    log = read(events(event=["Purchase", "purchase ", "PURCHASE", "add_to_cart", "Add to cart"]))
    assert log.event_types == [EventType("add_to_cart", "cart", 3), EventType("purchase", "purchase", 5)]


def test_synonyms_have_their_values():
    log = read(events(event=["impression", "view_item_list", "pv", "select_item", "fav", "transaction", "refund"]))
    assert log.values.tolist() == [0, 0, 1, 1, 3, 5, 0]


def test_unknown_events_are_listed_and_can_be_valued_staged_or_ignored():
    table = events(event=["view", "wish", "1", "share"])
    with pytest.raises(InputError, match=r"row 2.*'wish', '1', 'share'.*values={'wish': 2}.*ignore_events=.'wish'"):
        read(table)
    log = read(table, values={"Wish": "2", "1": "purchase", "view": 0.5}, ignore_events=["SHARE"])
    assert log.event_types == [
        EventType("view", "click", 0.5),
        EventType("wish", "other", 2),
        EventType("1", "purchase", 5),
    ]
    assert log.options.values == {"wish": 2.0, "1": "purchase", "view": 0.5}
    assert names(read(table, columns={"event": ""})) == ["click"] * 4


def test_rows_without_a_user_or_an_item_are_counted(file, told):
    log = read(file("user,item,event\n1,a,view\n,a,view\nNULL,a,view\nNA,a,view\n2,,session_start\n"))
    assert told(log) == [("1", "a", "view")]
    assert (log.users.keys, log.report.left_out) == (["1"], {"no user": 3, "no item": 1})


def test_ignored_items_leave_the_catalogue_and_a_misspelt_one_is_noted():
    log = read(events(item_id=["a", "POST"]), pl.DataFrame({"item_id": ["POST", "b"]}), ignore_items=["POST", "PSOT"])
    assert (log.catalog.ids.keys, log.report.left_out) == (["a", "b"], {"ignored item": 1})
    assert "'PSOT'" in log.report.notes[0]


@pytest.mark.parametrize("second_invoice", ["1", "C2"])
def test_a_negative_quantity_is_a_return_at_its_own_time(second_invoice):
    table = events(item_id=[7, 7], order_id=["1", second_invoice], quantity=[2, -2], timestamp=[NOON, NOON + 9000])
    log = read(table)
    assert (names(log), log.values.tolist()) == (["purchase", "return"], [5, 0])
    assert np.diff(log.times).tolist() == [9000_000000]
    assert "1 row is a return" in log.report.notes[0]
    assert names(read(table, ignore_events=["return"])) == ["purchase"]


def test_ratings_are_top_liked_or_low():
    table = events(rating=[5.0, 4.0, 3.5, 5.0, None], event=[None, "rate", "Rating", "view", None])
    log = read(table)
    assert names(log) == ["top rating", "liked rating", "low rating", "view", "click"]
    assert (log.values.tolist(), log.report.top_rating) == ([5, 1, 0, 1, 1], 5)
    assert log.in_state.all()
    assert names(read(table, liked=3))[2] == "liked rating"


def test_impressions_without_users_are_one_user_for_each_list(told):
    table = pl.DataFrame({"item_id": [1, 2, 3], "position": [1, 2, None], "click": [0, 1, 0], "list_id": list("xxy")})
    log = read(table)
    assert told(log) == [("x", "1", "skip"), ("x", "2", "click"), ("y", "3", "skip")]
    assert (log.lists.tolist(), log.positions.tolist()) == ([0, 0, 1], [1, 2, -1])
    assert len(read(table.drop("list_id")).users) == 3


def test_an_order_is_one_basket_at_its_earliest_time():
    log = read(
        events(user_id=list("aaab"), order_id=["x", None, "x", "x"], timestamp=[NOON + 7200, NOON + 60, NOON, NOON])
    )
    assert (log.items.tolist(), names(log)) == ([2, 0, 1, 3], ["purchase", "purchase", "click", "purchase"])
    assert (log.times // 10**6 - NOON).tolist() == [0, 0, 60, 0]
    assert (log.baskets.tolist(), log.visits.tolist()) == ([0, 0, 1, 2], [0, 0, 0, 1])


def test_a_visit_is_a_session_or_ends_when_idle():
    times = [NOON, NOON + 1799, NOON + 3600, NOON + 3601]
    assert read(events(timestamp=times)).visits.tolist() == [0, 0, 1, 1]
    assert read(events(timestamp=times), visit_gap=45).visits.tolist() == [0, 0, 0, 0]
    assert read(events(timestamp=times, session_id=list("xyyx"))).visits.tolist() == [0, 1, 1, 2]
    assert read(events(user_id=list("abab"))).visits.tolist() == [0, 0, 1, 1]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 2, *[st.none() | st.integers(0, 2)] * 2), min_size=1, max_size=12))
def test_any_log_keeps_its_order_baskets_and_visits(rows):
    users, hours, orders, sessions = map(list, zip(*rows, strict=True))
    log = read(
        events(user_id=users, timestamp=[NOON + 3600 * hour for hour in hours], order_id=orders, session_id=sessions)
    )
    assert sorted(log.items) == list(range(len(rows)))
    assert [log.users.keys[owner] for owner in log.owners] == [str(users[row]) for row in log.items]
    new_user, new_visit, new_basket = np.diff(log.owners), np.diff(log.visits), np.diff(log.baskets)
    assert ((new_user >= 0) & (new_user <= new_visit) & (new_visit <= new_basket) & (new_basket <= 1)).all()
    assert (np.diff(log.times)[new_user == 0] >= 0).all()
    baskets = [f"row {row}" if orders[row] is None else (users[row], orders[row]) for row in log.items]
    assert len(set(baskets)) == len(set(zip(baskets, log.baskets, strict=True))) == log.baskets[-1] + 1


def test_the_profile_describes_the_log_in_json():
    table = events(
        user_id=["a", "a", "a", "b", None],
        item_id=[1, 1, 1, 2, 2],
        order_id=[None, 1, 2, 3, 4],
        quantity=[1, 1, -1, 1, 1],
        timestamp=[NOON, NOON + 60, NOON + 86400, NOON, NOON],
    )
    about = profile(read(table, pl.DataFrame({"item_id": [1, 3], "tags": ["x|y", "x"]})))
    assert (about.rows, about.events, about.users, about.items, about.left_out) == (5, 4, 2, 3, {"no user": 1})
    assert (about.visits, about.baskets, about.returns, about.days) == (3, 2, 1, 1)
    assert (about.first_time, about.repeat_share) == ("2023-11-14T22:13:20+00:00", pytest.approx(1 / 3))
    assert (about.history_histogram, about.history_lengths["max"]) == ({"1": 1, "2": 0, "3–4": 1}, 3)
    assert about.event_types[-1] == EventCount("purchase", "purchase", 5, 2)
    assert json.loads(json.dumps(asdict(about)))["item_columns"][0]["filled"] == 2

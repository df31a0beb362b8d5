"""Values that mean none: unrated, customer 0, zero dates."""

from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from exports import NOON

import sparrec
from sparrec.io.events import read_like
from sparrec.io.plain_history import read_plain
from sparrec.server.histories import Histories
from sparrec.store import Event

RELEASED = Path(__file__).parent.parent / "promises/format-1/0.1.0/models/popular.sparrec"


def rated(*ratings):
    return pl.DataFrame({"user_id": range(len(ratings)), "item_id": 1, "rating": ratings}, strict=False).write_csv()


def names(log):
    return [log.event_types[kind].name.removesuffix(" rating") for kind in log.kinds]


def orders(*customers, header="customer_id"):
    return pl.DataFrame({"order_id": range(len(customers)), header: customers, "sku": "a"}).write_csv()


@pytest.mark.parametrize(("none", "top"), [(0, 10), (-1, 10), (0, 5)])
def test_a_rating_below_the_scale_is_none(none, top, read_export):
    log = read_export(rated(none, none, 2, 4, top) + "Total,,21\n")
    assert names(log) == ["click", "click", "low", "liked", "top"]
    assert f"A rating of {none} is taken to mean unrated" in log.report.notes[0]
    assert names(read_export(rated(none, top), unrated="none")) == ["low", "top"]


@pytest.mark.parametrize("ratings", [(-1, 1), (0, 1), (-1, 0, 1), (-2, 0, 5), (0, 0.3, 4.2), (0, 40, 100)])
def test_elsewhere_it_is_a_dislike(ratings, read_export):
    assert names(read_export(rated(*ratings)))[0] == "low"


def test_the_note_on_thumbs_says_what_is_liked(read_export):
    assert "count as liked from 1;" in read_export(rated(-1, 1)).report.notes[0]


def test_any_rating_can_be_named_as_none(read_export):
    log = read_export(rated(99, 5), unrated=99)
    assert (names(log), log.report.top_rating) == (["click", "top"], 5)


def test_histories_and_the_server_follow_the_models_placeholders(read_export):
    like = read_export(rated(0, 0, 1, 5), ignore_users=[3, "till"], guests=["anon"], columns={"price": ""})
    history = [{"user_id": "a", "item_id": 1, "rating": 0}]
    assert names(read_plain(history, like) or read_like(history, like)) == ["click"]
    server = Histories(like)
    assert server.type_of(Event("a", "1", None, rating=0)).name == "click"
    assert [len(server.past(user, [Event(user, "1", "click", 1)]).events) for user in ("a", "till")] == [1, 0]


@pytest.mark.parametrize("guest", ["0", "-1", "Guest"])
def test_each_order_of_customer_0_is_a_guests(guest, read_export):
    content = orders(*[guest] * 8, "1", "2")
    log = read_export(content)
    assert log.lengths.tolist() == [1] * 10
    assert f"{guest!r} is taken for guests" in log.report.notes[0]
    dropped = read_export(content, ignore_users=[guest])
    assert (dropped.users.keys, dropped.report.left_out) == (["1", "2"], {"ignored user": 8})
    assert read_export(content, guests="none").lengths.tolist() == [8, 1, 1]


@pytest.mark.parametrize("content", [orders(0, 0, 0, 1, 1, 2), orders(0, 0, 0, 0, 1, 2, header="user_id")])
def test_ids_may_be_counted_from_0(content, read_export):
    assert read_export(content).users.keys == ["0", "1", "2"]


def test_a_guest_goes_by_the_session_where_there_is_no_order(read_export):
    log = read_export("user_id,item_id,session_id\nx,1,s\nx,2,s\nx,1,t\nx,1,\n7,1,u\n", guests=["x"])
    assert (log.users.keys, log.report.left_out) == (["guest-s", "guest-t", "7"], {"no user": 1})


def test_one_id_with_a_large_share_gets_a_note():
    def notes(users):
        return " ".join(sparrec.read(pl.DataFrame({"user_id": users, "item_id": 1})).report.notes)

    assert "'till' has 30 of the 130 events" in notes(["till"] * 30 + [f"u{row % 50}" for row in range(100)])
    assert "'0' has 9 of the 209 events" in notes([0] * 9 + [1 + row % 100 for row in range(200)])
    assert "ignore_users" not in notes([row % 4 for row in range(99)])


def test_an_ignored_user_leaves_the_table_of_users_and_a_misspelt_one_is_noted():
    users = pl.DataFrame({"user_id": [1, 2], "age": [30, 40]})
    log = sparrec.read(users.select("user_id", item_id=1), users=users, ignore_users=[1, "tll"])
    assert log.users.keys == log.user_table.ids.keys == ["2"]
    assert "No event is by 'tll'" in log.report.notes[0]


@pytest.mark.parametrize(
    ("zero", "time"),
    [
        ("0001-01-01 00:00:00 +0000 UTC", "2026-01-01 12:00:00 +0000 UTC"),
        ("0000-00-00 00:00:00", "2026-01-01 12:00:00"),
        ("1970-01-01 01:00:00", "2026-01-01 12:00:00"),
        ("1900-01-01", "2026-01-01 12:00:00"),
        ("9999-12-31", "2026-01-01 12:00:00"),
        ("1/1/0001 12:00:00 AM", "1/1/2026 12:00:00 PM"),
        ("0", NOON),
        ("-1", NOON),
    ],
)
def test_a_zero_date_is_no_time(zero, time, read_export):
    log = read_export(f"user_id,item_id,timestamp\n1,a,{zero}\n1,b,{time}\n1,c,{zero}\n")
    assert (log.times.tolist(), log.report.left_out) == ([NOON * 10**6], {"no time": 2})


def test_times_may_be_counted_from_0(read_export):
    assert read_export("user_id,item_id,timestamp\n1,a,5\n1,b,0\n").times.tolist() == [0, 5 * 10**6]


def test_a_released_model_reads_a_history_as_it_did():
    like = sparrec.load(RELEASED).log
    history = pl.DataFrame(
        {"user_id": 0, "item_id": [3, 2, 1], "unix_time_s": [NOON + 2, NOON + 1, NOON], "feedback_type": "dislike"}
    ).with_columns(rating=pl.Series([0, 0, 5]), Menge=-1, order_id=pl.Series([1, 2, 3]))
    log = read_like(history, like)
    assert ([like.catalog.ids.keys[item] for item in log.items], log.users.keys) == (["3", "2", "1"], ["0"])
    assert Counter(names(log)) == {"low": 2, "top": 1}
    assert read_like([{"item_id": 1, "timestamp": NOON}, {"item_id": 2, "timestamp": 0}], like).times[0] == 0


@pytest.mark.parametrize("none", [0, -1])
def test_an_order_that_many_moments_share_is_none(none, read_export):
    events = pl.DataFrame(
        {"user_id": 1, "sku": list("abc"), "order_id": [none, 7, none], "ts": [NOON, NOON + 1, NOON + 2]}
    )
    log = read_export(events.write_csv())
    assert (log.values.tolist(), read_like(events[:2], log).values.tolist()) == ([1, 5, 1], [1, 5])
    assert read_plain(events[:2], log) is None
    assert f"The order_id '{none}' is taken to mean none" in log.report.notes[0]


def test_orders_and_sessions_may_be_counted_from_0(read_export):
    rows = "".join(f"{user},a,{number},{number}\n" for user in range(30) for number in range(1 + (user < 2)))
    assert read_export(f"user_id,sku,order_id,session_id\n{rows}").report.no_groups == {}


@pytest.mark.parametrize(("moments", "none"), [(3, {}), (30, {"order_id": "0"})])
def test_the_order_0_beside_an_order_1_must_be_spread_widely(moments, none):
    events = pl.DataFrame(
        {"user_id": 1, "sku": "a", "order_id": [0] * moments + [1], "ts": range(NOON, NOON + moments + 1)}
    )
    assert sparrec.read(events).report.no_groups == none


def test_a_session_that_all_share_is_none(read_export):
    log = read_export(f"user_id,sku,session_id,ts\n1,a,-1,{NOON}\n1,b,-1,{NOON + 10**5}\n2,a,-1,{NOON}\n")
    assert log.visits.tolist() == [0, 1, 2]


def test_the_first_of_counted_items_gets_no_note(read_export):
    assert not any("no item" in note for note in read_export("user_id,sku\n" + "1,0\n" * 5 + "1,1\n").report.notes)


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"guests": ["00"]}, "No event is by '00'"),
        ({"unrated": 0}, "no column of ratings"),
        ({"columns": {"session_id": "blank"}}, "'blank' seems empty"),
    ],
)
def test_an_option_that_changes_nothing_gets_a_note(options, note, read_export):
    assert note in " ".join(read_export("user_id,sku,blank\n0,a,\n1,a,\n", **options).report.notes)

"""A column is judged by its values as well as its name."""

import numpy as np
import polars as pl
import pytest
from exports import NOON
from large_logs import as_large, assert_same

import sparrec
from sparrec.cli import main
from sparrec.errors import InputError
from sparrec.io import plan
from sparrec.io.events import read_like


def order(log):
    return "".join(log.catalog.ids.keys[item] for item in log.items)


def backwards(**columns):
    """One user's items c, b and a."""
    return pl.DataFrame({"user_id": 1, "item_id": list("cba")} | columns).write_csv()


SECONDS = [NOON + 2, NOON + 1, NOON]
CLOCKS = [f"2026-01-01 12:00:0{second}" for second in (2, 1, 0)]
TIMES = {
    "unix": {"unix_timestamp": SECONDS},
    "any name": {"x": SECONDS},
    "text": {"Start Time": CLOCKS, "Duration": ["00:45:00"] * 3},
    "finer than the date": {"date": [20260101] * 3, "hourmin": [1200] * 3, "time_ms": [1000 * s for s in SECONDS]},
    "two usual names": {"event_date": ["2026-01-01"] * 3, "event_time": CLOCKS},
    "a date and a clock": {"order_date": ["2026-01-01"] * 3, "Uhrzeit": [clock[11:] for clock in CLOCKS]},
    "a length named time": {"time": [5, 60, 300], "seen": CLOCKS},
    "start and end": {"ended": CLOCKS[::-1], "started": CLOCKS},
    "beside a birthday": {"birth_date": ["1990-05-06"] * 3, "Zeitpunkt": CLOCKS},
    "beside a rare time": {"returned": [CLOCKS[0], None, None], "bought": CLOCKS},
    "twitter": {"date_added": [f"Thu Jan 01 05:00:0{second} -0700 2026" for second in (2, 1, 0)]},
    "apache": {"logged": [f"01/Jan/2026:13:00:0{second} +0100" for second in (2, 1, 0)]},
    "go": {
        "time_stamp": ["2026-01-01 13:00:02 +0100 CET", "2026-01-01 12:00:01.5 +0000 UTC", f"{CLOCKS[2]} +0000 UTC"]
    },
}


@pytest.mark.parametrize("name", TIMES)
def test_the_time_is_found(name, read_export):
    log = read_export(backwards(**TIMES[name]))
    assert (order(log), log.times[0]) == ("abc", NOON * 10**6)
    assert order(read_like(pl.read_csv(backwards(**TIMES[name]).encode()), log)) == "abc"


@pytest.mark.parametrize(
    "columns",
    [
        {"release_date": CLOCKS},
        {"phone": [3_012_345_678, 1_512_345_678, 412_345_678]},
        {"store_code": SECONDS},
        {"_fivetran_synced": CLOCKS},
        {"version": ["10.2.14", "10.2.13", "10.2.12"]},
        {"offline_timestamp": [0, 0, 0]},
        {"played_ms": [300, 200, 100]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_what_only_looks_like_the_time_is_not(columns, read_export):
    log = read_export(backwards(**columns))
    assert (order(log), log.times, log.report.unused) == ("cba", None, list(columns))


@pytest.mark.parametrize("owner", ["user_id", "item_id"])
def test_a_date_of_the_user_or_the_item_is_not_the_time(owner):
    events = pl.DataFrame({"user_id": [1, 1, 2, 2], "item_id": [1, 2, 1, 2]})
    assert sparrec.read(events.with_columns(day=pl.format("2020-01-0{}", owner))).times is None


def test_a_time_on_other_days_does_not_replace_the_date(read_export):
    log = read_export(backwards(date=["2025-03-03", "2025-03-02", "2025-03-01"], checked=CLOCKS[::-1]))
    assert (order(log), log.report.columns["timestamp"]) == ("abc", "date")


def test_a_length_is_not_joined_to_the_date(read_export):
    log = read_export(backwards(date=["2026-01-01"] * 3, prep_time=["00:45:00", "00:30:00", "00:10:00"]))
    assert (order(log), log.report.unused) == ("cba", ["prep_time"])


def test_a_word_among_the_times_is_pointed_at(read_export):
    with pytest.raises(InputError, match="line 11: 'pending' in column 'added_on'"):
        read_export("user_id,item_id,added_on\n" + f"1,a,{CLOCKS[0]}\n" * 9 + "1,b,pending\n")


def test_the_time_is_found_across_files(tmp_path):
    for name, item, second in (("1", "b", 1), ("2", "a", 0)):
        (tmp_path / f"{name}.csv").write_text(f"user_id,video_id,date,time_ms\n1,{item},20260101,{NOON + second}000\n")
    assert order(sparrec.read(tmp_path)) == "ab"


@pytest.mark.parametrize(
    "columns",
    [
        {"order_id": [4, 9, 7], "order_number": [10, 2, 1]},
        {"order_number": [10, 2, 1]},
        {"step": [3, 2, 1]},
        {"date": ["2026-01-02", "2026-01-01", "2026-01-01"], "seq": [1, 2, 1]},
    ],
)
def test_a_sequence_orders_what_times_do_not(columns, read_export):
    log = read_export(backwards(**columns))
    assert (order(log), len(set(log.baskets)), log.times is None) == ("abc", 3, "date" not in columns)


@pytest.mark.parametrize("header", ["feedback_type", "reaction", "Was"])
def test_dislikes_never_lead_the_list(header, read_export):
    rows = [f"dislike,{user},bad" for user in range(4)] + ["like,0,good", "like,1,good", "read,2,other"]
    log = read_export("\n".join([f"{header},user_id,item_id", *rows]))
    lists = sparrec.Popular().fit(log, progress=False).recommend(["stranger"], 3)
    assert (log.report.columns["event"], lists["item_id"][0]) == (header, "good")


def test_event_names_are_looked_for_past_a_type_of_something_else(read_export):
    log = read_export(backwards(type=["film", "series", "film"], what=["view", "buy", "view"]))
    assert log.values.tolist() == [1, 5, 1]


@pytest.mark.parametrize(
    "columns", [{"vote": ["up", "down", "up"]}, {"feedback": ["positive", "negative", "positive"]}]
)
def test_opinions_are_events(columns, read_export):
    assert read_export(backwards(**columns)).values.tolist() == [3, 0, 3]


@pytest.mark.parametrize(
    "columns",
    [
        {"page_type": ["detail", "cart", "checkout"]},
        {"context.page.type": ["detail", "cart", "checkout"]},
        {"via": ["browse", "mail", "ad"]},
        {"thumbnail_name": ["a.jpg", "b.jpg", "c.jpg"]},
        {"scroll": ["up", "down", "up"]},
        {"price_type": ["regular", "sale", "sale"]},
        {"utm_action": ["click", "open", "click"]},
        {"order_id": [1, 2, 3], "credit_type": ["click", "view", "view"]},
        {"rating": [1, 5, 4], "feedback_type": ["verified", "organic", "organic"]},
    ],
    ids=lambda columns: list(columns)[-1],
)
def test_other_words_are_no_event_names(columns, read_export):
    assert "event" not in read_export(backwards(**columns)).report.columns


def test_a_context_column_takes_no_role(read_export):
    assert set(read_export(backwards(what=["view", "buy", "view"]), context=["what"]).values) == {1}


@pytest.mark.parametrize("header", ["Menge", "line_qty", "Quantity Ordered"])
def test_a_signed_quantity_makes_a_return(header, read_export):
    log = read_export(backwards(order_id=[1, 2, 3], qty_in_stock=[5, 5, 5], **{header: [2, -1, 1]}))
    assert log.values.tolist() == [5, 0, 5]


@pytest.mark.parametrize(
    "columns",
    [{"discount": [1, -2, 3]}, {"category_id": [1, -1, 3]}, {"utc_offset": [1, -5, 2]}, {"x": [0.5, -0.2, 1]}],
)
def test_other_negative_numbers_are_no_returns(columns, read_export):
    assert read_export(backwards(order_id=[1, 2, 3], **columns)).values.tolist() == [5, 5, 5]


@pytest.mark.parametrize("columns", [{"rating": [5, 4, 5], "cool": [3, -1, 2]}, {"score": [3, -2, 5]}])
def test_a_negative_count_of_votes_is_not_asked_about(columns, read_export):
    log = read_export(pl.DataFrame({"user_id": 1, "item_id": "a"} | columns).write_csv())
    assert log.report.unused == list(columns)[-1:]


def test_a_column_that_differs_in_every_row_is_no_item(read_export):
    assert order(read_export("item_id,sku,user_id\n1,a,7\n2,a,8\n3,b,7\n")) == "aba"
    rows = "".join(f"{row},{row % 3},7\n" for row in range(30))
    with pytest.raises(InputError, match=r"'item_id' differs in every row.*'item_id': 'video_id'"):
        read_export(f"item_id,video_id,user_id\n{rows}")
    assert len(read_export(f"item_id,country,user_id\n{rows}").catalog) == 30


def test_the_only_id_of_things_is_the_item(read_export):
    assert read_export("user_id,recipe_id,recipe_name\n1,2,Soup\n").report.columns["item_id"] == "recipe_id"
    with pytest.raises(InputError, match="no item_id column"):
        read_export("user_id,album_id,artist_id\n1,2,3\n")


def test_the_best_candidate_is_never_cut_from_the_list():
    table = pl.DataFrame({f"field_{number}": [1] for number in range(40)} | {"user_id": [1], "Artikelnummer": [2]})
    with pytest.raises(InputError, match=r"columns are 'Artikelnummer'.*22 more.*'item_id': 'Artikelnummer'"):
        sparrec.read(table)


@pytest.mark.parametrize(
    "cells",
    [
        ["N1 N2", "N2"],
        ["N3-1 N4-0", "N3-0 N5-1"],
        ["hat|sock", "sock"],
        ["[1, 2]", "[2]"],
        ["104,105", "105"],
        ["1001", "1002,1003", "1004,1005,1006"],
    ],
)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_cell_of_several_ids_is_no_item(cells, dtype):
    with pytest.raises(InputError, match="holds several ids"):
        sparrec.read(
            pl.DataFrame({"user_id": 1, "History": pl.Series(cells, dtype=dtype)}), columns={"item_id": "History"}
        )


def test_json_within_text_is_no_item():
    with pytest.raises(InputError, match="is JSON within text"):
        sparrec.read([{"user_id": 1, "item_id": '[{"id": 5}]'}])


@pytest.mark.parametrize(
    "cells",
    [
        ["AB 12", "AB 13"],
        ["1|2", "2|1"],
        ["1,234", "234"],
        ["Birds, The", "Thing, The"],
        ["Up", "Blow Up"],
        ["978 0 306 40615 7", "0 306 40615 2", "9780306406157"],
    ],
)
def test_an_id_may_have_a_space_or_a_comma(cells):
    assert sparrec.read(pl.DataFrame({"user_id": 1, "item_id": cells})).catalog.ids.keys == cells


@pytest.mark.parametrize("columns", [{}, {"item_id": "hat"}])
@pytest.mark.parametrize("rows", ["1,1,0,1\n2,0,1,1\n", "1,5,,3\n2,,4.5,1\n"])
@pytest.mark.parametrize("last", ["belt", "book"])
def test_a_column_for_each_item_is_refused(columns, rows, last, read_export):
    with pytest.raises(InputError, match="one row for each user and item"):
        read_export(f"user_id,hat,sock,{last}\n{rows}", columns=columns)


@pytest.mark.parametrize("columns", [{}, {"item_id": "item_hat"}])
def test_a_column_for_each_item_is_refused_with_a_row_for_each_order(columns, read_export):
    with pytest.raises(InputError, match="one row for each user and item"):
        read_export("user_id,order_id,item_hat,item_sock,item_belt\n1,1,1,0,1\n1,2,0,1,1\n", columns=columns)


def test_a_long_log_is_judged_by_the_same_rows_whole_and_in_chunks(file, monkeypatch):
    monkeypatch.setattr(plan, "BLOCK_ROWS", 5)
    rows = np.arange(600)
    kinds = np.where(rows < 500, "view", "buy")  # the first chunks alone would not show that these make a difference
    path = file(pl.DataFrame({"user_id": rows % 7, "item_id": rows % 11, "at": NOON - rows, "was": kinds}).write_csv())
    whole = sparrec.read(path)
    with as_large():
        assert_same(sparrec.read(path), whole)
    assert (whole.report.columns["timestamp"], whole.report.columns["event"]) == ("at", "was")


def test_a_later_history_leaves_unused_what_the_model_did():
    like = sparrec.read(pl.DataFrame({"user_id": 1, "item_id": list("abc"), "seen": ["x", "y", "z"]}))
    history = pl.DataFrame({"item_id": list("cba"), "seen": CLOCKS})
    assert order(read_like(history, like)) == "cba"
    assert order(read_like(history.rename({"seen": "viewed"}), like)) == "abc"


def test_train_names_the_columns_that_it_left_unused(file, tmp_path, capsys):
    path = file(backwards(country=["NO"] * 3, colour=["red"] * 3))
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(path), "--model", "popular", "--out", str(tmp_path / "model")])
    assert "Columns left unused: country, colour." in capsys.readouterr().err

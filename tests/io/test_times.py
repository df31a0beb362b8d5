from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

from sparrec.errors import InputError
from sparrec.io.events import read


def events(times):
    return pl.DataFrame({"user_id": "a", "item_id": range(len(times)), "timestamp": times})


def moments(times, **options):
    """The times as they are understood, in the order given."""
    log = read(events(times), **options)
    return [str(datetime.fromtimestamp(time / 1e6, UTC))[:-6] for time in log.times[log.items.argsort()]]


@pytest.mark.parametrize(
    "times",
    [
        [1700000010, 1700000000],
        [1700000010.0, 1700000000.0],
        ["1700000010", "1700000000"],
        ["1.70000001e9", "1.7e9"],
        [1700000010000, 1700000000000],
        [1700000010000000, 1700000000000000],
        [1700000010000000000, 1700000000000000000],
        [20231114221330, 20231114221320],
        ["2023-11-14T22:13:30", "2023-11-14 22:13:20"],
        ["2023-11-14T22:13:30Z", "2023-11-14 22:13:20.000 UTC"],
        ["2023-11-14T17:13:30-05:00", "2023-11-14T23:13:20+0100"],
        ["14.11.2023 22:13:30", "14.11.2023 22:13:20,0"],
        ["11/14/23 10:13:30 PM", "11/14/2023 10:13:20 pm"],
        ["Nov 14th, 2023 at 22:13:30", "14-NOV-23 22:13:20"],
        ["Tue, 14 Nov 2023 22:13:30 GMT", "Tue Nov 14 2023 23:13:20 GMT+0100 (CET)"],
        ["20231114T221330Z", "2023/11/14 22:13:20"],
        ["45244.92604167", "45244.92592593"],
        [datetime(2023, 11, 14, 22, 13, 30), datetime(2023, 11, 14, 22, 13, 20)],
        pl.Series([1700000010000000, 1700000000000000]).cast(pl.Datetime("us", "Asia/Tokyo")),
    ],
    ids=lambda times: str(times[0]),
)
def test_times_are_exact_and_put_the_newest_last(times):
    log = read(events(times))
    assert log.times.tolist() == [1700000000_000000, 1700000010_000000]
    assert log.items.tolist() == [1, 0]


def test_fractions_of_a_second_decide_the_order():
    assert read(events(["2024-01-01 00:00:00.000002", "2024-01-01 00:00:00.000001"])).items.tolist() == [1, 0]


def test_file_order_decides_a_tie():
    assert read(events([1700000001] * 40 + [1700000000])).items.tolist() == [40, *range(40)]


@pytest.mark.parametrize(
    "times",
    [
        ["03/04/2024", "13/04/2024"],
        ["04/03/2024", "04/13/2024"],
        ["3.4.24", "13.4.24"],
        [20240403, 20240413],
        [date(2024, 4, 3), date(2024, 4, 13)],
    ],
)
def test_one_date_settles_the_order_of_day_and_month(times):
    assert moments(times) == ["2024-04-03 00:00:00", "2024-04-13 00:00:00"]


def test_dates_that_fit_both_orders_need_a_format():
    with pytest.raises(InputError, match=r"'timestamp'.*time_format='%d/%m/%Y' or time_format='%m/%d/%Y'"):
        moments(["03/04/2024", "05/04/2024"])
    assert moments(["03/04/2024", "05/04/2024 10:00"], time_format="%m/%d/%Y") == [
        "2024-03-04 00:00:00",
        "2024-05-04 10:00:00",
    ]


def test_a_format_may_lack_the_year():
    with pytest.raises(InputError, match="time_format='%m-%d'"):
        moments(["6-4", "2-29"])
    assert moments(["6-4", "2-29"], time_format="%m-%d") == ["2000-06-04 00:00:00", "2000-02-29 00:00:00"]


def test_small_numbers_are_seconds_unless_a_unit_is_named():
    assert "taken for seconds" in read(events([2, 1])).report.notes[0]
    assert read(events([2, 1]), time_format="ms").times.tolist() == [1000, 2000]


@pytest.mark.parametrize(
    ("times", "options", "place"),
    [
        (["13/04/2024", "04/13/2024"], {}, "row 2: '04/13/2024'"),
        (["2024-01-01", "2024-02-30"], {}, "row 2: '2024-02-30'"),
        (["2024-01-01", "soon"], {}, "row 2: 'soon'"),
        (["1700000000", "soon"], {}, "row 2: 'soon'"),
        (["2024-01-01 10:00 CET"], {}, "row 1"),
        ([1700000000, 1700000000, 1700000000000], {}, "row 3.*milliseconds"),
        ([1700000000000000], {"time_format": "seconds"}, "row 1"),
        (["2024-01-01"], {"time_format": "%Q"}, "row 1"),
    ],
)
def test_a_bad_time_is_named(times, options, place):
    with pytest.raises(InputError, match=f"{place}.*time_format"):
        read(events(times), **options)


def test_rows_without_a_time_are_counted_and_an_empty_column_is_none():
    assert read(events(["2024-01-01", None, "NaT"])).report.left_out == {"no time": 2}
    assert read(events(["", ""])).times is None


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d-%m-%y %H:%M", "%y-%m-%d %H:%M", "%d %B %Y, %H:%M"]),
)
def test_dates_are_read_rightly_or_refused(times, format):
    try:
        understood = moments([time.strftime(format) for time in times])
    except InputError as error:
        assert "Choose with time_format" in str(error)
    else:
        assert understood == [time.strftime("%Y-%m-%d %H:%M:00") for time in times]

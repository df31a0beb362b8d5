"""A history that is read without Polars has the events that `read_like` gives."""

from datetime import UTC, date, datetime
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, reject, strategies as st
from seeded import examples

import sparrec
from sparrec.io.events import read_like
from sparrec.io.plain_history import read_plain

NAMES = ["view", "Add to cart", "purchase", "return", "impression", "wish"]
LOGS = {
    "shop": ({"event": NAMES, "timestamp": ["2024-01-31 10:00:00"] * 6}, {"values": {"wish": 2}}),
    "ratings": ({"rating": [1, 2, 3, 4, 5, 5], "timestamp": [1_700_000_000] * 6}, {}),
    "day first": ({"event": NAMES, "timestamp": ["31/01/2024"] * 6}, {"ignore_events": ["wish"], "ignore_items": [2]}),
    "compact": ({"timestamp": ["2024013110"] * 6, "note": list("abcdef")}, {"time_format": "%Y%m%d%H", "visit_gap": 1}),
    "placeholders": ({"rating": [0, 2, 3, 4, 5, 5], "order_id": range(6)}, {"guests": [1], "ignore_users": ["anna"]}),
    "renamed": ({"what": NAMES}, {"columns": {"event": "what", "price": ""}, "values": {"wish": "cart"}}),
}
FORMS = {"dicts": list, "polars": lambda rows: pl.DataFrame(rows, infer_schema_length=None), "pandas": pd.DataFrame}

MOMENTS = st.datetimes(datetime(2024, 1, 2), datetime(2024, 1, 2, 2)) | st.datetimes(
    datetime(1971, 1, 1), datetime(2200, 1, 1)
)
WRITTEN = [
    *("%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S.120"),
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S+02:00", "%Y-%m-%d %H:%M:%S.%f-05:30"),
]
IDS = [st.integers(0, 7), st.sampled_from(["1", "2", "07", "anna", " 1", "é"]), st.sampled_from([1, "1", "x"])]
NUMBERS = [st.integers(-1, 6), st.sampled_from([-1.0, 0.0, 1.234, 4.0, 4.5, 5.0]), st.none() | st.integers(1, 5)]
EVENTS = [st.sampled_from([*NAMES, "VIEW ", "add-to-cart", "click", "buy", "rated", "top rating", "_", None])]
CELLS = {
    "user_id": IDS,
    "event": [*EVENTS, st.sampled_from(NAMES[:3])],
    "what": EVENTS,
    "timestamp": [
        *(st.integers(first, first + 4000) for first in (1_700_000_000, 2_024_013_100, 1_700_000_000_000, 20240101)),
        *(MOMENTS.map(lambda moment, own=own: moment.strftime(own)) for own in WRITTEN),
        st.builds(datetime.strftime, MOMENTS, st.sampled_from(WRITTEN)),
        *(MOMENTS.map(lambda moment, own=own: moment.replace(tzinfo=own)) for own in (None, UTC, ZoneInfo("CET"))),
    ],
    "order_id": [st.none() | cell for cell in IDS],
    "Session ID": [st.none() | cell for cell in IDS],
    "rating": NUMBERS,
    "quantity": NUMBERS,
    "price": NUMBERS,
    "note": IDS,
    "seen_at": [MOMENTS],
    "order_number": [st.integers(1, 5)],
}
ODD = [None, "", " ", "NA", "null", True, 2.0, float("nan"), float("inf"), 2**70, [1], date(2024, 1, 1), "2024-02-31"]


@cache
def log_named(name):
    columns, options = LOGS[name]
    return sparrec.read(pl.DataFrame({"user_id": [1, 1, 1, 2, 2, 2], "item_id": range(6), **columns}), **options)


@st.composite
def histories(draw):
    headers = draw(st.lists(st.sampled_from(list(CELLS)), max_size=4, unique=True))
    cells = {header: draw(st.sampled_from(CELLS[header])) for header in headers} | {
        "item_id": draw(st.sampled_from(IDS))
    }
    rows = draw(st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=6))
    if draw(st.integers(0, 4)) == 4:
        draw(st.sampled_from(rows))[draw(st.sampled_from(list(cells)))] = draw(st.sampled_from(ODD))
    return rows


def assert_same_events(plain, whole):
    assert (plain.users.keys, plain.users.dtype) == (whole.users.keys, whole.users.dtype)
    assert plain.event_types == whole.event_types
    assert plain.arrays.keys() == whole.arrays.keys()
    np.testing.assert_array_equal(plain.offsets, whole.offsets, strict=True)
    for name, array in whole.arrays.items():
        expected = array.clip(max=len(whole.catalog)) if name == "items" else array
        np.testing.assert_array_equal(plain.arrays[name], expected, strict=True, err_msg=name)


@examples(600)
@given(histories(), st.sampled_from(list(LOGS)), st.sampled_from(list(FORMS)))
def test_a_plain_history_is_read_as_any_other(rows, name, form):
    try:
        history = FORMS[form](rows)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        reject()
    if (plain := read_plain(history, log_named(name))) is not None:
        assert_same_events(plain, read_like(history, log_named(name)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("time", [1_700_000_000, 1_700_000_000_000, "2024-03-31T18:00:00", datetime(2024, 3, 31)])
def test_the_usual_histories_are_plain(form, time):
    rows = [{"user_id": "anna", "item_id": item, "event": "cart", "timestamp": time, "price": 2.5} for item in (1, 99)]
    history, log = FORMS[form](rows), log_named("shop")
    assert_same_events(read_plain(history, log), read_like(history, log))


@pytest.mark.parametrize("dtype", [pl.Int32, pl.UInt8, pl.Float64, pl.String, pl.Categorical])
def test_users_come_back_in_the_type_of_their_column(dtype):
    users = pl.Series("user_id", ["7"]).cast(dtype)
    lists = (
        sparrec.Popular()
        .fit(log_named("shop"), progress=False)
        .recommend(history=users.to_frame().with_columns(item_id=1))
    )
    assert lists["user_id"].dtype == dtype


def test_a_time_that_python_cannot_hold_is_not_plain():
    history = pl.DataFrame({"item_id": [1], "timestamp": pl.Series([2**60]).cast(pl.Datetime("us"))})
    assert read_plain(history, log_named("shop")) is None

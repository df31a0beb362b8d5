"""Our own parsing, fuzzed: input is read rightly or refused, and none ends in anything but an InputError."""

import copy
import csv
import io
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, strategies as st
from seeded import examples

import sparrec
from sparrec import InputError
from sparrec.cli.options import pairs
from sparrec.cli.rules import RuleFlags
from sparrec.io.archive import read_archive, write_archive
from sparrec.io.id_files import read_ids
from sparrec.io.items import read_items
from sparrec.io.numbers import read_numbers
from sparrec.io.table import Table
from sparrec.io.tables import read_table
from sparrec.io.times import read_times
from sparrec.models.registry import MODELS, model_class

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")


def soup(*pieces, most=6):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


NUMBERISH = soup(*"0179.,-+e ()%€'²٣", "1e999", "000", "NaN", "inf", "9" * 20, "1.5", "1,234")
TIMEISH = soup(*"/-.: TZ,+%²٣", "2024", "03", "13", "1", "0", "12:30", ":59", "pm", "Mar", "Mon", "1700000000", most=9)
LISTISH = soup(*"[]|,' \"a1.", "0.5", "1e99", "-")
FORMATISH = soup(*"%-.: fzZ#+3s", "%Y", "%m", "%d", "%H", "%M", "%y", "%j", "%B", "excel", "ms", most=5)
WORDS = st.sampled_from(["a", "b", "view", "purchase", "return", "total", "*", "^a$", "null", "\0", "\ud800", "'=1"])
CELLS = [NUMBERISH, TIMEISH, LISTISH, WORDS, st.text(max_size=3)]
VALUES = [
    *CELLS,
    st.integers(-(2**65), 2**65) | st.integers(-2, 6),
    st.floats(),
    st.booleans(),
    st.datetimes(),
    st.dates() | st.times() | st.timedeltas() | st.binary(max_size=2) | st.decimals(),
    st.lists(st.floats() | st.none(), max_size=2),
    st.lists(WORDS | st.integers(0, 3) | st.lists(st.integers(0, 3), max_size=1), max_size=2),
    st.dictionaries(WORDS, st.integers(0, 3), max_size=1),
]
ROLES = "timestamp date time event rating session_id order_id quantity price list_id position propensity click title"
COLUMNS = [
    "colour",
    "tags",
    "price",
    "look",
    "title",
    "image",
    "brand_id",
    "a:token_seq",
    "b:float_seq",
    "",
    "*",
    "^a$",
]
RELEASE = max(Path(__file__).parent.parent.glob("promises/format-*/*/"))


@st.composite
def records(draw, ids, headers):
    """A few rows, with one kind of value in each column."""
    names = draw(st.lists(st.sampled_from([*ids, *headers]), max_size=3, unique=True))
    kinds = {name: st.none() | draw(st.sampled_from(VALUES)) for name in names}
    rows = draw(st.lists(st.fixed_dictionaries(kinds), min_size=1, max_size=3))
    return [dict.fromkeys(ids, 100 + number) | row for number, row in enumerate(rows)]


def column(texts):
    return Table("test", pl.DataFrame({"cells": texts}, schema={"cells": pl.String}), typed=False)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file"


@pytest.fixture(scope="module")
def model():
    return sparrec.load(RELEASE / "models" / "sasrec.sparrec")


@examples(25)
@given(
    st.lists(st.lists(soup(*"a7\",;|\t\n '#\\é", most=4).map("x{}x".format), min_size=3, max_size=3), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
@example([["xx", "xx", "x\n,\nx"]], ",", csv.QUOTE_MINIMAL, "\n")
def test_what_pythons_csv_writes_is_read_back(path, rows, separator, quoting, end):
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows([["user_id", "item_id", "note"], *rows])
    path.write_bytes(text.getvalue().encode())
    assert list(map(list, read_table(path, "events", {"userid", "itemid"}).frame.rows())) == rows


@examples(40)
@given(
    st.sampled_from(["", "user_id,item_id\n", "item_id\n", "1::2::3::999999999\n", '{"user_id":1,"item_id":2}\n']),
    soup(*",;|\t\n\r\" a1[]{}:\x1f\x1a\x0b\xa0\ufeff'=", "::", "user_id", "item_id", ":token", "1,2\n", most=14),
)
def test_any_text_is_read_or_refused(path, start, text):
    path.write_bytes((start + text).encode())
    with suppress(InputError):
        assert len(sparrec.read(path))
    with suppress(InputError):
        assert len(read_items(path))
    with suppress(InputError):
        assert all(read_ids(path))


@examples(60)
@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4),
    st.sampled_from([(".", ""), (".", ","), (",", "."), (",", ""), (",", "\xa0"), (".", "'")]),
    st.sampled_from(["{}", "{} €", "${}", "USD {}"]),
)
def test_written_amounts_are_read_rightly(cents, marks, style):
    written = str.maketrans({".": marks[0], ",": marks[1]})
    texts = [style.format(f"{amount / 100:,.2f}".translate(written)) for amount in cents]
    assert read_numbers(column(texts), "cells", "price").tolist() == [amount / 100 for amount in cents]


@examples(60)
@given(st.lists(st.none() | NUMBERISH, min_size=1, max_size=3))
def test_anything_like_a_number_is_read_or_refused(texts):
    with suppress(InputError):
        numbers = read_numbers(column(texts), "cells", "price")
        assert len(numbers) == len(texts) and not np.isinf(numbers).any()


@examples(40)
@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=3),
    st.integers(-48, 56).map(lambda quarters: timezone(timedelta(minutes=15 * quarters))),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f%z", "%a, %d %b %Y %H:%M:%S.%f %z", "%B %d, %Y %I:%M:%S.%f %p %z"]),
)
def test_times_with_a_zone_are_read_to_the_microsecond(times, zone, format):
    times = [time.replace(tzinfo=zone) for time in times]
    read = read_times(column([time.strftime(format) for time in times]), "cells", None).values
    assert [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=count) for count in read] == times


@examples(80)
@given(st.lists(st.none() | TIMEISH | NUMBERISH, min_size=1, max_size=3), st.none() | FORMATISH)
def test_anything_like_a_time_is_read_or_refused(texts, format):
    with suppress(InputError):
        assert len(read_times(column(texts), "cells", format).values) == len(texts)


@examples(60)
@given(records(["user_id", "item_id"], ROLES.split()))
def test_any_events_are_read_or_refused(model, rows):
    with suppress(InputError):
        log = sparrec.read(rows)
        assert len(log) + sum(log.report.left_out.values()) == len(rows)
    with suppress(InputError):
        assert model.recommend(history=rows)["score"].is_finite().all()


@examples(60)
@given(records(["item_id"], COLUMNS))
def test_any_items_are_read_or_refused(model, rows):
    with suppress(InputError):
        assert 0 < len(read_items(rows)) <= len(rows)
    with suppress(InputError):
        wider = model.with_items([dict.fromkeys(["colour", "tags", "price", "look"]) | row for row in rows])
        assert wider.recommend(["anna"], 99)["score"].is_finite().all()


@examples(50)
@given(
    st.sampled_from(["colour", "price", "look", "title", "item_id", "user_id", "view", "dim", "dropout", "loss", ""]),
    st.one_of(CELLS),
    st.sampled_from(sorted(MODELS)),
)
@example("colour", "\0", "als")
def test_any_option_is_taken_or_refused(model, name, value, kind):
    option, events = [f"{name}={value}"], [{"user_id": 1, "item_id": 2, "event": "view", "timestamp": "1 May 2024"}]
    uses = [
        lambda: model.recommend(["anna"], **RuleFlags(where=option, block=[value]).arguments(model.log.catalog)),
        lambda: model.recommend(["anna"], **RuleFlags(pin=option).arguments(model.log.catalog)),
        lambda: model.recommend(["anna"], **RuleFlags(boost=[f"{name}:{value}"]).arguments(model.log.catalog)),
        lambda: model.recommend(["anna", value], **RuleFlags(at_most=option).arguments(model.log.catalog)),
        lambda: model.recommend(preferences=dict(pairs("--prefer", option))),
        lambda: sparrec.read(events, columns=dict(pairs("--column", option))),
        lambda: sparrec.read(events, values=dict(pairs("--value", option))),
        lambda: sparrec.read(events, time_format=value, ignore_events=[value], ignore_items=[value]),
        lambda: sparrec.read(RELEASE / "events.jsonl", encoding=value),
        lambda: model_class(kind)(**dict(pairs("--set", option))),
    ]
    for use in uses:
        with suppress(InputError):
            assert use() is not None


def places_in(node):
    for key in node if isinstance(node, dict) else range(min(2, len(node))):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


CHANGES = {
    "none": lambda value: None,
    "text": lambda value: "x",
    "nested": lambda value: [{"x": []}],
    "negative": lambda value: -1 - value,
    "huge": lambda value: value + 10**9,
    "shorter": lambda value: value[:-1],
    "column": lambda value: value[..., None],
    "floats": lambda value: value.astype(np.float64),
    "a long vector": lambda value: np.zeros(1000, dtype=np.float32),
}


@examples(60)
@given(
    st.sampled_from(sorted(path.stem for path in RELEASE.glob("models/*"))),
    st.sampled_from(["log", "learned", "settings", None]),
    st.integers(0, 999),
    st.sampled_from(sorted(CHANGES)),
)
def test_a_changed_model_file_answers_or_is_refused(path, name, part, place, change):
    tree = copy.deepcopy(read_archive(RELEASE / "models" / f"{name}.sparrec", "model"))
    places = list(places_in(tree.get(part) or tree))
    node, key = places[place % len(places)]
    try:
        node[key] = CHANGES[change](node[key])
        write_archive(path, "model", tree)
    except (TypeError, AttributeError, LookupError, OverflowError):  # that change does not apply to this value
        return
    with suppress(InputError):
        assert sparrec.load(path).recommend(k=3)["rank"].max() <= 3

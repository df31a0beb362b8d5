"""A path names a field, and a list of records becomes one event for each."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exports import NOON, lines

import sparrec
from sparrec.errors import InputError
from sparrec.io.user_items import UserItems

SESSIONS = [
    {
        "session": 0,
        "events": [{"aid": 5, "ts": 1000 * NOON + 9, "type": "orders"}, {"aid": 6, "ts": 1000 * NOON, "type": "carts"}],
    },
    {"session": 1, "events": []},
    {"session": 2, "events": [{"aid": 6, "ts": 1000 * NOON, "type": "clicks", "rare": True}]},
]
PATHS = {"user_id": "session", "item_id": "events.aid"}
EVENTS = [("0", "6", "carts"), ("0", "5", "orders"), ("2", "6", "clicks")]


def test_the_fields_beside_the_item_need_no_option(read_export, told):
    log = read_export(lines(*SESSIONS), columns=PATHS)
    assert (told(log), log.report.left_out, log.report.unused) == (EVENTS, {"no item": 1}, ["events.rare"])


@pytest.mark.parametrize("form", [list, pd.DataFrame, pa.Table.from_pylist])
def test_tables_in_python_are_unnested_too(form, told):
    assert told(sparrec.read(form(SESSIONS), columns=PATHS)) == EVENTS


@pytest.mark.parametrize(
    "record",
    [
        {"user": {"id": 1}, "products": [{"id": "a"}, {"id": "b"}]},
        {"user_id": 1, "item_id": ["a", "b"]},
        {"user_id": 1, "items": ["b", "a"], "timestamps": [2, 1], "tags": ["x"]},
        {"user_id": 1, "orders": [{"lines": [{"sku": "a"}]}, {"lines": [{"sku": "b"}]}]},
        {"user_id": 1, "cart": {"lines": [{"product": {"id": "a"}}, {"product": {"id": "b"}}]}},
    ],
)
def test_usual_names_are_found_at_any_depth(record, read_export, told):
    assert [event[:2] for event in told(read_export(lines(record)))] == [("1", "a"), ("1", "b")]


def test_the_list_may_be_of_users(read_export, told):
    log = read_export(lines({"sku": "a", "reviews": [{"user_id": 1, "stars": 5}, {"user_id": 2, "stars": 1}]}))
    assert [event[:2] for event in told(log)] == [("1", "a"), ("2", "a")]
    assert log.values.tolist() == [5, 0]


def test_a_field_makes_no_column_ambiguous(read_export):
    log = read_export(lines({"user_id": 1, "item_id": 2, "user": {"id": 9}, "product": {"id": 8, "rating": 3}}))
    assert log.report.columns == {"user_id": "user_id", "item_id": "item_id"}


@pytest.mark.parametrize("write", [lambda records: lines(*records), json.dumps])
def test_long_and_mixed_ids_stay_exact(write, read_export):
    records = [{"user_id": 1, "items": [{"sku": sku}]} for sku in (9007199254740993, 0.5, "x")]
    assert read_export(write(records[:2])).catalog.ids.keys == ["9007199254740993", "0.5"]
    assert read_export(write(records)).catalog.ids.keys == ["9007199254740993", "0.5", "x"]


def test_a_key_of_a_map_is_a_field():
    tags = pa.array([[("sku", "a"), ("page", "1")], [("page", "2")]], pa.map_(pa.string(), pa.string()))
    log = sparrec.read(pa.table({"user_id": [1, 2], "tags": tags}), columns={"item_id": "tags.sku"})
    assert (log.catalog.ids.keys, log.report.left_out) == (["a"], {"no item": 1})


@pytest.mark.parametrize(
    ("record", "columns", "message"),
    [
        ({"items": [{"sku": "a", "price": "ask"}]}, {}, "line 2: 'ask' in column 'items.price'"),
        ({"seen": [{"sku": "a"}], "items": [{"sku": "b"}]}, {}, "could each be the item_id"),
        ({"fees": [{"price": 1}]}, {"price": "fees.price"}, "list 'fees', in which the items do not lie"),
        ({}, {"item_id": "items.skew"}, "Did you mean columns={'item_id': 'items.sku'}"),
        ({}, {"item_id": "items"}, "Did you mean columns={'item_id': 'items.sku'}"),
    ],
)
def test_a_mistake_names_its_line_or_its_path(record, columns, message, read_export):
    first = {"user_id": 1, "items": [{"sku": "a"}, {"sku": "b"}]}
    with pytest.raises(InputError, match=message):
        read_export(lines(first, first | record), columns=columns)


def test_parallel_lists_must_be_of_one_length(read_export):
    with pytest.raises(InputError, match=r"line 1.*'ratings' is not as long"):
        read_export(lines({"user_id": 1, "items": [1, 2], "ratings": [5]}))


def test_a_folder_of_json_files_is_read_as_their_pattern(tmp_path, told):
    for number in range(2):
        records = [{"ts": f"2026-01-01T12:0{number}:00Z", "username": "me", "track_uri": f"t:{number}"}]
        (tmp_path / f"history_{number}.json").write_text(json.dumps(records, indent=1))
    logs = [sparrec.read(source, columns={"item_id": "track_uri"}) for source in (tmp_path, tmp_path / "*.json")]
    assert told(logs[0]) == told(logs[1]) == [("me", "t:0", "click"), ("me", "t:1", "click")]
    (tmp_path / "part.csv").write_text("user_id,item_id\n1,2\n")
    assert told(sparrec.read(tmp_path)) == [("1", "2", "click")]


@pytest.mark.parametrize("columns", [{}, {"items.item_id": "variants.sku"}])
def test_variants_in_a_list_have_their_products_columns(columns):
    items = [{"title": "Hat", "tags": ["wool"], "variants": [{"sku": "S", "price": 8}, {"sku": "L", "price": 9}]}]
    catalog = sparrec.read(pl.DataFrame({"user_id": [1], "item_id": ["L"]}), items, columns=columns).catalog
    assert (catalog.ids.keys, catalog.titles) == (["L", "S"], ["Hat", "Hat"])
    assert (catalog.attributes["variants.price"].values.tolist(), catalog.attributes["tags"].names) == (
        [9, 8],
        ["wool"],
    )


@pytest.mark.parametrize("cart", [{"items": [5, 6]}, {"lines": [{"sku": 5}, {"sku": 6}]}])
def test_a_cart_may_be_a_list(cart, file):
    carts = UserItems.read(file(lines({"user_id": 1} | cart), "carts.jsonl"), "carts")
    assert carts.table.rows() == [("1", "5"), ("1", "6")]


def test_the_files_of_a_folder_may_differ_in_fields_and_types(tmp_path, told):
    files = [
        {"user_id": 1, "product": {"id": "a", "tag": "x", "size": 1}},
        {"user_id": 1, "product": {"id": "b", "tag": ["x", "y"], "size": {"eu": 1}}, "page": "/", "title": "B"},
        {"user_id": 1, "product": None, "traits": {"age": 3}, "source": "app"},
        {"user_id": 1, "product": [], "traits": [{"age": [3]}]},
        [],
        {"orders": []},
    ]
    for number, content in enumerate(files):
        (tmp_path / f"{number}.json").write_text(json.dumps(content))
    assert told(sparrec.read(tmp_path)) == [("1", "a", "click"), ("1", "b", "click")]

"""The exports of shops and trackers need no option."""

import gzip
import io
import json

import polars as pl
import pytest
from exports import (
    GA4,
    GA4_FLAT,
    MAGENTO,
    NOON,
    PIXELS,
    SEGMENT,
    SEGMENT_TABLE,
    SHOPIFY,
    SHOPIFY_JSON,
    SHOPIFY_PRODUCTS,
    WOO,
    WOO_JSON,
    WOO_PRODUCTS,
    lines,
)

import sparrec
from sparrec.io.event_names import RATING_WORDS, event_type, word_of
from sparrec.io.events import read_like
from sparrec.io.known_layouts import EVENT_LAYOUTS
from sparrec.io.profile import profile

ANN, DAN = "ann@example.org", "dan@example.org"


def as_parquet(records):
    pl.read_ndjson(lines(*records).encode(), infer_schema_length=None).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {"jsonl": lambda records: lines(*records), "json": lambda records: json.dumps(records, indent=1)}
FORMS["parquet"] = as_parquet


def passing(log, **where):
    model = sparrec.Popular().fit(log, progress=False)
    return set(model.recommend(log.users.keys[:1], 99, seen="keep", where=where)["item_id"])


@pytest.mark.parametrize(
    "content", [SHOPIFY, SHOPIFY.replace(SHOPIFY.partition("\n")[0], SHOPIFY.partition("\n")[0].upper())]
)
def test_shopify_orders(content, read_export, told):
    log = read_export(content)
    assert told(log) == [
        (DAN, "SOCK", "return"),
        (DAN, "HAT-L", "return"),
        (ANN, "HAT-S", "purchase"),
        (ANN, "SOCK", "purchase"),
        (ANN, "Belt - Red / 90", "purchase"),
    ]
    assert (log.quantities.tolist(), log.prices.tolist()) == ([1, 1, 2, 3, 1], [2, 9, 8, 2, 5])
    assert (log.times.min(), log.report.left_out) == (NOON * 10**6, {"a cancelled order": 2})
    assert (log.report.layout, profile(log).baskets) == ("Shopify's orders", 3)


@pytest.mark.parametrize(
    "renamed",
    [{}, {"Handle": "URL handle", "Variant SKU": "SKU", "Variant Price": "Price", "Image Src": "Product image URL"}],
)
def test_a_shopify_variant_has_its_products_columns(renamed, file):
    products = SHOPIFY_PRODUCTS
    for old, new in renamed.items():
        products = products.replace(old, new)
    log = sparrec.read(file(SHOPIFY), file(products, "products.csv"))
    assert log.catalog.ids.keys == ["SOCK", "HAT-L", "Belt - Red / 90", "HAT-S", "Cap"]
    assert log.catalog.listed.all()
    assert log.catalog.titles == ["Sock", "Hat", "Belt", "Hat", "Cap"]
    assert log.catalog.attributes["image"].values == [None, "hat.jpg", None, "hat.jpg", None]
    assert passing(log, Tags="winter") == {"HAT-S", "HAT-L", "SOCK"}
    assert passing(log, **{renamed.get("Variant Price", "Variant Price"): 8}) == {"HAT-S"}


@pytest.mark.parametrize("indent", [None, 2])
def test_shopify_orders_from_its_api(indent, read_export, told):
    log = read_export(json.dumps(SHOPIFY_JSON, indent=indent), "orders.json")
    assert told(log) == [(ANN, "Belt", "purchase"), (ANN, "SOCK", "return")]
    assert log.prices.tolist() == [8, 8]


def test_a_shopify_customer_without_an_address_goes_by_the_id():
    first, second = SHOPIFY_JSON["orders"]
    assert sparrec.read([first, second | {"email": "", "customer": {"id": 7}}]).users.keys == [ANN, "7"]


@pytest.mark.parametrize("form", FORMS)
def test_shopify_customer_events(form, read_export, told):
    log = read_export(FORMS[form](PIXELS), f"events.{form}")
    assert [event[1:] for event in told(log)] == [
        ("HAT", "product_viewed"),
        ("HAT", "product_added_to_cart"),
        ("HAT", "checkout_completed"),
        ("v-None", "checkout_completed"),
    ]
    assert (log.values.tolist(), log.quantities[1:].tolist(), log.prices.tolist()) == ([1, 3, 5, 5], [2, 1, 1], [3] * 4)


@pytest.mark.parametrize("form", FORMS)
def test_google_analytics_nested(form, read_export, told):
    log = read_export(FORMS[form](GA4), f"events.{form}", context=["event_params.page_title"])
    assert told(log) == [
        ("1.5", "hat", "view_item"),
        ("1.5", "hat", "add_to_cart"),
        ("1.5", "hat", "purchase"),
        ("1.5", "sock", "purchase"),
        ("2.5", "sock", "view_item"),
    ]
    assert (profile(log).baskets, log.report.left_out, log.catalog.titles) == (1, {"no item": 1}, ["Hat", "Sock"])
    assert (set(log.prices), set(log.quantities), log.context[:, 0].tolist()) == ({2.5}, {2}, [0, 1, 0, 0, 1])


def test_google_analytics_flat(read_export, told):
    log = read_export(GA4_FLAT)
    assert told(log) == [("1.5", "sock", "view_item"), ("1.5", "hat", "purchase")]
    assert (log.times[0], profile(log).baskets, log.catalog.titles) == ((NOON + 1) * 10**6, 1, ["Hat", None])


def test_the_users_word_comes_before_the_layout(read_export):
    assert read_export(lines(*GA4), columns={"user_id": "user_id"}).users.keys == ["90"]
    assert read_export(lines(*GA4), columns={"item_id": "items.item_name"}).catalog.ids.keys == ["Hat", "Sock"]
    assert set(read_export(SHOPIFY, columns={"status": "", "cancelled": ""}).values) == {5}


SEGMENT_EVENTS = [
    ("90", "5", "product viewed"),
    ("90", "5", "product added"),
    ("90", "5", "order completed"),
    ("90", "6", "order completed"),
    ("y", "6", "product viewed"),
]


@pytest.mark.parametrize("form", FORMS)
def test_segment_calls_join_a_visitor_to_the_user_who_logs_in(form, read_export, told):
    log = read_export(FORMS[form](SEGMENT), f"calls.{form}")
    assert (told(log), log.prices[:2].tolist(), log.positions) == (SEGMENT_EVENTS, [2, 2.5], None)


def test_segments_folder_of_days(tmp_path, told):
    for day, calls in enumerate([SEGMENT[:2], SEGMENT[2:]]):
        (tmp_path / str(day)).mkdir()
        (tmp_path / str(day) / "1.a0.gz").write_bytes(gzip.compress(lines(*calls).encode()))
    assert told(sparrec.read(tmp_path)) == SEGMENT_EVENTS


def test_segment_without_any_login_or_with_only_orders(read_export, told):
    anonymous = {key: value for key, value in SEGMENT[0].items() if key != "userId"}
    assert told(read_export(lines(anonymous))) == [("x", "5", "product viewed")]
    assert told(read_export(lines(SEGMENT[3]))) == SEGMENT_EVENTS[2:4]


def test_segments_warehouse_table(read_export, told):
    log = read_export(SEGMENT_TABLE)
    assert (told(log), log.positions) == ([("90", "5", "product_viewed"), ("90", "6", "product_added")], None)


def test_woocommerce_order_lines(read_export, told):
    log = read_export(WOO)
    assert told(log) == [
        ("3", "20", "purchase"),
        ("3", "21", "purchase"),
        ("3", "20", "return"),
        ("3", "21", "return"),
        ("guest-52", "20", "purchase"),
    ]
    assert (log.prices[:3].tolist(), log.times[0], profile(log).baskets) == ([15, 4, 15], NOON * 10**6, 2)


def test_woocommerce_orders_from_its_api(read_export, told):
    log = read_export(json.dumps(WOO_JSON), "orders.json")
    assert told(log) == [("3", "20", "purchase"), ("guest-52", "20", "purchase")]
    assert (log.times[0], log.prices[0], log.catalog.titles) == (NOON * 10**6, 15, ["Hat"])


def test_a_woocommerce_variation_has_its_products_columns(file):
    log = sparrec.read(file(WOO), file(WOO_PRODUCTS, "products.csv"))
    assert passing(log, Categories="Ties, belts") == {20, 22}
    assert passing(log, Categories="Clothes > Socks") == {21, 23}


def test_a_magento_line_that_was_wholly_refunded_is_a_return(read_export):
    rows = "1,a,7,closed,2.0000,2.0000,0.0000\n1,b,7,closed,2.0000,0.0000,2.0000\n"
    log = read_export(f"order_id,sku,customer_id,status,qty_ordered,qty_refunded,qty_canceled\n{rows}")
    assert (log.values.tolist(), log.report.left_out) == ([0], {"a cancelled order": 1})


def test_magento_counts_a_configurable_product_once(read_export, told):
    log = read_export(MAGENTO)
    assert (told(log), log.prices.tolist()) == ([("3", "HAT-S", "purchase"), ("3", "SOCK", "purchase")], [8, 2])


@pytest.mark.parametrize("layout", EVENT_LAYOUTS, ids=lambda layout: layout.name)
def test_a_layouts_event_names_hold_in_any_file(layout):
    for stage, names in layout.events.items():
        for name in names.split():
            assert word_of(name) in RATING_WORDS if stage == "rating" else event_type(name, {}).stage == stage


def test_a_saved_model_reads_a_later_export_and_a_plain_history(file, tmp_path, told):
    sparrec.Popular().fit(sparrec.read(file(json.dumps(WOO_JSON))), progress=False).save(tmp_path / "model")
    like = sparrec.load(tmp_path / "model").log
    assert told(read_like(WOO_JSON, like)) == told(like)
    assert read_like([{"id": 1, "user_id": 5, "item_id": 20}], like).report.columns == {
        "user_id": "user_id",
        "item_id": "item_id",
    }

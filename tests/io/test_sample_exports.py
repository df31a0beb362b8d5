"""The sample exports beside the public data, each with the reading that their README gives."""

import os
import shlex
from pathlib import Path

import pytest
from exports import inspected

import sparrec

FOLDER = Path(os.environ.get("SPARREC_DATA", "none")).parent / "exports"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="there is no folder `exports` beside SPARREC_DATA")

RATED = {"liked rating": 1, "top rating": 1}
PROFILES = {
    "movielens_unix_timestamp.csv": {"first_time": "2000-12-31T22:12:40+00:00"},
    "instacart_joined.csv": {"baskets": 3},
    "gorse_feedback_type.csv": {"types": {"dislike": 4, "read": 1, "like": 2}},
    "woocommerce_product_lookup_refund.csv": {
        "types": {"purchase": 3, "return": 1},
        "baskets": 2,
        "first_time": "2026-01-05T10:00:00+00:00",
    },
    "shopify_orders.csv": {"users": 3, "items": 4, "baskets": 4, "types": {"purchase": 6, "return": 1}},
    "goodbooks_ratings.csv --items goodbooks_books.csv": {"items": 3, "listed_items": 3},
    "magento_order_items.csv": {"items": 2},
    "ga4_flattened.csv": {"first_time": "2026-01-13T10:00:05+00:00", "items": 2, "baskets": 1},
    "bookcrossing_ratings.csv": {"types": {"click": 5} | RATED},
    "anime_ratings_minus_one.csv": {"types": {"click": 4} | RATED},
    "thumbs_plus_minus_one.csv": {"types": {"low rating": 6, "top rating": 11}},
    "woocommerce_guests_customer_0.csv": {"users": 10},
    "woocommerce_guests_customer_0.csv --ignore-user 0": {"users": 2},
    "gorse_zero_time.csv": {"events": 2, "left_out": {"no time": 1}},
    "ga4_bigquery_nested_items.jsonl": {
        "types": {"view_item": 2, "add_to_cart": 1, "purchase": 2},
        "users": 2,
        "items": 2,
        "baskets": 1,
        "left_out": {"no item": 1},
    },
    "segment_track.jsonl": {
        "types": {"product viewed": 1, "product added": 1, "order completed": 2},
        "users": 1,
        "items": 2,
    },
    "otto_sessions.jsonl --column user_id=session --column item_id=events.aid": {
        "types": {"clicks": 3, "carts": 1, "orders": 1},
        "users": 2,
        "items": 2,
    },
    "spotify_json_folder --column item_id=spotify_track_uri": {"events": 3, "items": 2},
    "lastfm_quote_in_name.tsv --column item_id=artist_id": {"events": 3},
    "bookcrossing_ratings.csv --items bookcrossing_books_backslash_quotes.csv --encoding cp1252": {"listed_items": 4},
    "space_separated_with_header.txt": {"events": 5, "users": 2, "items": 3},
    "sasrec_space_separated.txt --header user_id,item_id": {"events": 5},
    "taobao_no_header.csv --header user_id,item_id,category,event,timestamp": {"events": 4},
    "gorse_go_times.csv": {"events": 3},
    "recsys2016_events.csv --items recsys2016_duplicate_items.csv": {"listed_items": 2},
}


@pytest.fixture(autouse=True)
def in_folder(monkeypatch):
    monkeypatch.chdir(FOLDER)


@pytest.mark.parametrize("command", PROFILES)
def test_inspect_finds_the_right_figures(command, capsys):
    found = inspected(capsys, *shlex.split(command))
    found["types"] = {kind["name"]: kind["count"] for kind in found["event_types"]}
    assert {name: found[name] for name in PROFILES[command]} == PROFILES[command]


@pytest.mark.parametrize(
    ("name", "columns", "history"),
    [
        ("movielens_unix_timestamp.csv", {}, "a b c"),
        ("kuairand_two_files", {}, "a b c d"),
        ("netflix_viewing_activity.csv", {"user_id": "Profile Name", "item_id": "Title"}, "One Two Three"),
        ("instacart_joined.csv", {}, "10 11 20 30"),
    ],
)
def test_the_history_is_in_order(name, columns, history):
    log = sparrec.read(name, columns=columns)
    assert [log.catalog.ids.keys[item].split()[-1] for item in log.items] == history.split()


@pytest.mark.parametrize(
    ("events", "items", "where", "passing"),
    [
        ("anime_ratings_minus_one.csv", "anime_items_comma_genres.csv", {"genre": "Comedy"}, {20, 24}),
        ("shopify_orders.csv", "shopify_products.csv", {"Tags": "gift"}, {"MUG", "JAR", "TEA"}),
    ],
)
def test_a_filter_sees_each_label(events, items, where, passing):
    log = sparrec.read(events, items)
    lists = sparrec.Popular().fit(log, progress=False).recommend(log.users.keys[:1], seen="keep", where=where)
    assert set(lists["item_id"]) == passing


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("mind_behaviors.tsv --column item_id=History", "several ids"),
        ("one_column_per_product.csv", "one row for each user and item"),
        ("one_column_per_product.csv --column item_id=mug", "one row for each user and item"),
    ],
)
def test_packed_rows_get_a_message(command, message, capsys):
    assert message in inspected(capsys, *shlex.split(command))

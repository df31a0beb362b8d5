"""The key of an items or users table, its lists with commas, and its repeated rows."""

import polars as pl
import pytest

import sparrec
from sparrec.errors import InputError
from sparrec.io.items import read_items
from sparrec.io.user_items import UserItems

EVENTS = pl.DataFrame({"user_id": ["ann", "ann", "bo"], "book_id": [1, 2, 3]})


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"isbn": ["9X", "8X", "7X"], "work_id": [8001, 8002, 8003], "book_id": [1, 2, 3]}, "book_id"),
        ({"id": [1, 2, 3], "book_id": [9001, 9002, 3]}, "id"),
        ({"id": [1, 2, 3], "book_id": [3, 2, 1]}, "book_id"),
        ({"sku": ["a", "b", "c"], "product_id": [1, 2, 3]}, "product_id"),
        ({"Nummer": [1, 2, 3], "year": [1990, 1991, 1992]}, "Nummer"),
        ({"": [1, 2, 3], "stars": [1, 2, 3], "item_id": [3, 8, 9]}, "item_id"),
        ({"isbn": ["9X", "8X", "7X"], "id": [1, 2, 3], "book_id": [9001, 9002, 3]}, "id"),
        ({"item_id": [3, 8, 9], "legacy_id": [1, 2, 3]}, "item_id"),
        ({"item_id": [7, 8, 9], "brand_id": [1, 2, 3]}, "item_id"),
    ],
)
def test_the_key_is_the_column_that_matches_the_events(columns, key, file):
    log = sparrec.read(EVENTS, file(pl.DataFrame(columns).write_csv(), "items.csv"))
    assert log.report.columns["items.item_id"] == key


@pytest.mark.parametrize("units", ["", "-,EUR\n"])
def test_a_key_that_pandas_wrote_as_a_float_still_matches(units, file):
    catalog = sparrec.read(EVENTS, file(f"book_id,price\n{units}1.0,4\n2.0,5\n,6\n", "items.csv")).catalog
    assert (catalog.ids.keys, catalog.listed.tolist()) == (["1", "2", "3"], [True, True, False])
    carts = UserItems.of(file("user_id,item_id\nann,2.0\nbo,\n"), "cart", catalog.ids)
    assert carts.table.rows() == [("ann", "2"), ("bo", None)]


@pytest.mark.parametrize(("header", "key"), [("reference", None), ("seller-sku", None), ("related_sku", "id")])
def test_a_column_of_the_events_codes_is_the_key_unless_it_links_to_others(header, key):
    items = pl.DataFrame({"id": [1, 2], header: ["a1", "a2"]})
    log = sparrec.read(pl.DataFrame({"user_id": 1, "item_id": ["a1", "a2"]}), items)
    assert log.report.columns["items.item_id"] == (key or header)


def test_a_table_without_a_header_does_not_lose_its_first_row(file):
    with pytest.raises(InputError, match="add a first line"):
        sparrec.read(EVENTS, file("1,Emma\n2,Dune\n3,Kim\n"))


@pytest.mark.parametrize("columns", [{}, {"items.item_id": "Handle"}])
def test_shopifys_products_may_be_known_by_their_handles(columns, file):
    products = file("Handle,Title,Variant SKU\nmug,Mug,MUG-S\nmug,,MUG-L\ntea,Tea,TEA\n")
    assert sparrec.read([{"user_id": 1, "item_id": "mug"}], products, columns=columns).catalog.titles == ["Mug", "Tea"]


@pytest.mark.parametrize(
    "columns", [{"volume": ["0,5 l", "5 l", "1,5 l"]}, {"location": ["Albany, New York", "New York, New York", "Oslo"]}]
)
def test_a_comma_in_a_measure_or_a_place_makes_no_list(columns):
    ((header, cells),) = columns.items()
    assert read_items(pl.DataFrame({"sku": [1, 2, 3]} | columns)).attributes[header].names == cells


@pytest.mark.parametrize(
    ("content", "message"),
    [("item_id,user_id,sku\n901,1,3\n", "Keep only one of them"), ("user_id^item_id\n1^3\n", "Put commas between")],
)
def test_a_table_of_carts_gets_a_remedy_that_needs_no_option(content, message, file):
    with pytest.raises(InputError, match=message):
        UserItems.read(file(content), "cart")


def test_two_keys_that_match_alike_need_a_choice():
    with pytest.raises(InputError, match="'sku' and 'product_id' could each be"):
        sparrec.read(EVENTS, pl.DataFrame({"sku": [1, 2, 3], "product_id": [3, 2, 1]}))


def test_the_users_key_is_found_alike():
    users = pl.DataFrame({"Customer ID": [7, 8, 8], "Email": ["ann", "bo", "bo"], "age": [30, 40, 40]})
    assert sparrec.read(EVENTS, users=users).user_table.ids.keys == ["ann", "bo"]


def test_later_items_have_the_key_that_was_found():
    items = pl.DataFrame({"id": [1, 2, 3], "book_id": [9001, 9002, 9003]})
    model = sparrec.Popular().fit(sparrec.read(EVENTS, items), progress=False)
    assert model.with_items(pl.DataFrame({"id": [4], "book_id": [9004]})).log.catalog.ids.keys[-1] == "4"


@pytest.mark.parametrize(
    ("header", "cells", "labels"),
    [
        ("genre", ["Action, Comedy", "Comedy, Drama", "Drama"], ["Action", "Comedy", "Drama"]),
        ("Tags", ["a,b", "c"], ["a", "b", "c"]),
        ("mood", ["calm; dark", "dark", "warm; calm"], ["calm", "dark", "warm"]),
        ("brand", ["Acme, Inc.", "Bolt, Inc.", "Acme"], ["Acme, Inc.", "Bolt, Inc.", "Acme"]),
        ("category", ["Shoes, Bags & Belts", "Toys"], ["Shoes, Bags & Belts", "Toys"]),
        ("genres", ["Sun, Sea|Drama", "Drama"], ["Sun, Sea", "Drama"]),
    ],
)
def test_commas_join_labels_only_in_lists(header, cells, labels):
    assert read_items(pl.DataFrame({"item_id": range(len(cells)), header: cells})).attributes[header].names == labels


def test_filters_and_later_items_see_each_label():
    items = pl.DataFrame({"book_id": [1, 2, 3], "genre": ["Action, Comedy", "Drama", "Comedy"], "brand": "Acme"})
    model = sparrec.Popular().fit(sparrec.read(EVENTS, items), progress=False)
    with pytest.warns(sparrec.Notice, match="never seen"):
        model = model.with_items([{"book_id": 4, "genre": "Horror, Comedy", "brand": "Acme, Inc."}])

    def passing(**where):
        return sorted(model.recommend(["ann"], seen="keep", where=where)["item_id"])

    assert (passing(genre="Comedy"), passing(brand="Acme")) == ([1, 3, 4], [1, 2, 3])


@pytest.mark.parametrize("content", ["sku,brand\n1,A\n2,B\n1,A\n", ",sku,brand\n0,1,A\n1,2,B\n2,1,A\n"])
def test_two_identical_rows_are_one_item(content, file):
    log = sparrec.read(EVENTS[:2], file(content, "items.csv"))
    assert (log.catalog.ids.keys, log.catalog.attributes["brand"].names) == (["1", "2"], ["A", "B"])
    assert "repeating another exactly: 1" in log.report.notes[-1]


def test_a_carts_sum_is_no_user_and_a_cell_of_ids_no_item(file):
    with pytest.warns(sparrec.Notice, match="taken for a sum"):
        assert UserItems.read(file("user_id,item_id\n1,5\nTotal,5\n"), "carts").users == ["1"]
    with pytest.raises(InputError, match="several ids"):
        UserItems.read(file("user_id,item_id\n1,5 6\n2,6\n"), "carts")

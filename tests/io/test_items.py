import numpy as np
import polars as pl
import pytest

from sparrec.data import Labels, Numbers, Texts
from sparrec.errors import InputError
from sparrec.io.events import read
from sparrec.io.items import read_items

EVENTS = pl.DataFrame({"user_id": "a", "item_id": [2, 9]})


def lists(labels):
    return [[labels.names[code] for code in codes] for codes in np.split(labels.codes, labels.offsets[1:-1])]


def test_the_catalogue_joins_the_items_of_both_files(file):
    items = 'Items\n\nsku;Name;Picture;tags;price;empty\n1;"A; b";a.jpg;x | y;1.234,50;\n2;=1+1;;y;n/a;\nnew;;;;3;\n'
    log = read(EVENTS, file(items, "items.csv"))
    catalog = log.catalog
    assert (catalog.ids.keys, catalog.ids.dtype) == (["2", "9", "1", "new"], "String")
    assert catalog.listed.tolist() == [True, False, True, True]
    assert catalog.titles == ["=1+1", None, "A; b", None]
    assert catalog.attributes["image"].values == [None, None, "a.jpg", None]
    assert lists(catalog.attributes["tags"]) == [["y"], [], ["x", "y"], []]
    np.testing.assert_equal(catalog.attributes["price"].values, [np.nan, np.nan, 1234.5, 3])
    assert (log.report.unused, log.report.columns["items.title"]) == (["empty (items)"], "Name")
    assert any("lacks 1 of the 2 items" in note for note in log.report.notes)


@pytest.mark.parametrize("ids", [["9", "2"], [9.0, 2.0], pl.Series([9, 2], dtype=pl.UInt8)])
def test_ids_of_another_type_still_match(ids):
    catalog = read(EVENTS, pl.DataFrame({"id": ids, "title": ["nine", "two"]})).catalog
    assert (catalog.titles, catalog.ids.dtype) == (["two", "nine"], "Int64")


@pytest.mark.parametrize(
    "vectors",
    [
        [[0.5, 1.0], None],
        pl.Series([[0.5, 1.0], None], dtype=pl.Array(pl.Float32, 2)),
        ["[0.5, 1]", None],
        ["0.5|1e0", ""],
    ],
)
def test_lists_of_floats_are_vectors(vectors):
    values = read_items(pl.DataFrame({"item_id": [1, 2], "look": vectors})).attributes["look"].values
    np.testing.assert_equal(values, np.array([[0.5, 1], [np.nan, np.nan]], dtype=np.float32))


@pytest.mark.parametrize("tags", [[["3", "4"], []], [[3, 4, 3], None], ["3|4", None], ["['3', '4']", "[]"]])
def test_other_lists_are_labels(tags):
    assert lists(read_items(pl.DataFrame({"item_id": [1, 2], "tags": tags})).attributes["tags"]) == [["3", "4"], []]


def test_a_typed_sheet_keeps_its_labels_and_numbers_and_loses_its_sum(file):
    items = "item_id,brand,price\n2,Acme,1\n9,ACME,2\n3,acme.,#DIV/0!\n4,Bolt,4\nTotal,,7\n"
    log = read(EVENTS, file(items, "items.csv"))
    assert lists(log.catalog.attributes["brand"]) == [["Acme"], ["Acme"], ["Acme"], ["Bolt"]]
    np.testing.assert_equal(log.catalog.attributes["price"].values, [1, 2, np.nan, 4])
    assert "'Total'" in log.report.notes[-2]
    assert "line 4: '#DIV/0!'" in log.report.notes[-1]


def test_each_column_gets_its_kind():
    columns = {
        "year": ([1990 + item for item in range(30)], Numbers),
        "brand_id": ([1, 2, 3] * 10, Labels),
        "zip": (["01234", "56789"] * 15, Labels),
        "colour": (["red", "dark blue"] * 15, Labels),
        "slug": ([f"item-{item}" for item in range(30)], Texts),
        "blurb": (["a long sentence that goes on and on about the item"] * 30, Texts),
    }
    catalog = read_items(pl.DataFrame({"item_id": range(30)} | {name: values for name, (values, _) in columns.items()}))
    assert {name: type(kind) for name, kind in catalog.attributes.items()} == {
        name: columns[name][1] for name in columns
    }


@pytest.mark.parametrize(
    "content",
    [
        "7::Café: Noir (1999)::Action|Comedy\n".encode("latin-1"),
        ("7|Café: Noir (1999)|01-Jan-1999||url|0|1|0|0|0|1" + "|0" * 13).encode("latin-1"),
        "item_id:token\tmovie_title:token_seq\tgenres:token_seq\n7\tCafé: Noir (1999)\tAction Comedy\n",
    ],
    ids=["movies.dat", "u.item", "RecBole"],
)
def test_research_formats_are_known_by_their_shape(content, file):
    catalog = read_items(file(content, "renamed"))
    assert (catalog.ids.keys, catalog.titles) == (["7"], ["Café: Noir (1999)"])
    assert lists(catalog.attributes["genres"]) == [["Action", "Comedy"]]


def test_descriptions_on_invoice_lines_are_titles_unless_the_items_have_some():
    lines = pl.DataFrame({"user_id": "a", "item_id": 1, "Description": ["damaged", "MUG", None, "MUG"]})
    assert read(lines).catalog.titles == ["MUG"]
    assert read(lines, pl.DataFrame({"item_id": [1], "title": ["Mug"]})).catalog.titles == ["Mug"]


def test_the_id_column_can_be_named_for_both_files_or_for_the_items_alone():
    items = pl.DataFrame({"Nr": [2]})
    with pytest.raises(InputError, match=r"columns={'items\.item_id': 'Nr'}"):
        read(EVENTS.with_columns(pl.col("item_id") + 1), items)
    assert read(EVENTS, items, columns={"items.item_id": "Nr"}).catalog.listed[0]
    assert read(EVENTS.rename({"item_id": "Nr"}), items, columns={"item_id": "Nr"}).catalog.listed[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item_id,title\n1,a\n2,b\n\n1,c\n", "line 5: '1'.*duplicate.*line 2"),
        ("item_id,title\n", "no items"),
        ("item_id,look\n1,0.5|1\n2,0.5|1|2\n", "line 3.*3 numbers"),
    ],
)
def test_a_bad_items_file_is_named(content, message, file):
    with pytest.raises(InputError, match=rf"items\.csv.*{message}"):
        read(EVENTS, file(content, "items.csv"))

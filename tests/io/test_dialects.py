"""Files without a header, with other separators, and with stray or escaped quotation marks."""

import io

import polars as pl
import pytest
import xlsxwriter

import sparrec
from sparrec.errors import InputError
from sparrec.io.events import read_like
from sparrec.io.items import read_items

BODY = "1,10\n1,11\n2,10\n"
EVENTS = [("1", "10", "click"), ("1", "11", "click"), ("2", "10", "click")]
NAMES = "user_id,item_id"


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   ", "::"])
@pytest.mark.parametrize("header", [NAMES, ["user_id", "item_id"]])
def test_header_names_the_columns_and_keeps_the_first_row(separator, header, read_export, told):
    assert told(read_export("\n" + BODY.replace(",", separator), header=header)) == EVENTS


@pytest.mark.parametrize(
    ("text", "named"), [(" ", None), (" ", "space"), ("^", "^"), ("<SEP>", "<SEP>"), ("\t", r"\t")]
)
def test_any_separator_can_be_named(text, named, read_export, told):
    assert told(read_export(f"{NAMES}\n{BODY}".replace(",", text), separator=named)) == EVENTS


@pytest.mark.parametrize("own", ["user,item", "Kunde,Artikel", "Sales\nuser,item"])
def test_header_replaces_a_files_own(own, read_export, told):
    log = read_export(f"{own}\n{BODY}", header=NAMES)
    assert told(log) == EVENTS
    assert "replaces the header" in log.report.notes[0]


@pytest.mark.parametrize("top", ["% bip unweighted\n% 3 2 2\n", "# Directed graph\n# From To\n"])
def test_header_passes_over_comments(top, read_export, told):
    assert told(read_export(top + BODY.replace(",", " "), header=NAMES)) == EVENTS


def test_a_line_below_the_header_is_no_row(read_export, told):
    assert told(read_export(f"{NAMES}\n-------,-------\n{BODY}")) == EVENTS


def test_a_later_file_keeps_a_header_of_its_own(file):
    like = sparrec.read(file(BODY), header=NAMES)
    assert read_like(file("sku,seen_at\n11,2026-01-01\n"), like).items.tolist() == [1]


def test_header_holds_for_a_workbook_and_each_file_of_a_folder(file, tmp_path, told):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(BODY.split()):
            sheet.write_row(number, 0, row.split(","))
    assert told(sparrec.read(file(buffer.getvalue(), "book.xlsx"), header=NAMES)) == EVENTS
    for number, row in enumerate(BODY.split()):
        file(row, f"{number}.csv")
    assert told(sparrec.read(tmp_path, header=NAMES)) == EVENTS


def test_header_comes_before_the_shape_of_movielens(read_export):
    assert read_export("7\t20\t5\t881250949\n", header="item_id,user_id,rating,timestamp").users.keys == ["20"]


def test_the_dialect_holds_for_later_files_and_items_only_where_it_fits(file, told):
    like = sparrec.read(
        file(BODY.replace(",", "^")), file("sku,name\n10,Hat\n", "items.csv"), header=NAMES, separator="^"
    )
    assert like.catalog.titles == ["Hat", None]
    for later in (BODY.replace(",", "^"), BODY, "item_id,user_id\n10,1\n11,1\n10,2\n"):
        assert told(read_like(file(later), like)) == EVENTS
    assert told(read_like([{"user_id": 1, "item_id": 10}], like)) == EVENTS[:1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (BODY, {"header": "user_id,item_id,rating"}, "line 1: '1,10' has 2 fields, but `header` names 3"),
        ("1,2,3\n", {"header": NAMES}, "has 3 fields, but `header` names 2"),
        ("1^2\n", {"header": NAMES}, "Say what separates them"),
        (BODY, {"header": "user_id;item_id"}, "joined by commas"),
        (BODY, {"separator": ""}, "what stands between two values"),
        ('{"user_id": 1, "item_id": 2}', {"header": NAMES}, "is JSON. Leave it out"),
        (BODY, {"columns": {"user_id": "1", "item_id": "10"}}, "header is missing"),
        ("ann,hat\nann,sock\n", {"columns": {"user_id": "ann", "item_id": "hat"}}, "header is missing"),
        ("u1,i1\nu2,i2\n", {}, "header is missing"),
        ("1 5 25\n2 5\n3 5 7 9\n", {}, "one row for each user and item"),
        ("% edges\n1 5\n", {}, "begins with a comment"),
    ],
)
def test_a_mistake_is_named(content, options, message, read_export):
    with pytest.raises(InputError, match=message):
        read_export(content, **options)


def test_a_table_in_python_takes_no_separator():
    with pytest.raises(InputError, match="`separator` is for text"):
        sparrec.read(pl.DataFrame({"user_id": [1], "item_id": [1]}), separator=";")


def test_the_numbers_that_pandas_writes_are_a_header(read_export, told):
    assert told(read_export(f"0,1\n{BODY}", columns={"user_id": "0", "item_id": "1"})) == EVENTS


@pytest.mark.parametrize(
    ("separator", "titles"),
    [
        ("\t", ["a", '"odd" one', "c"]),
        ("\t", ["a", '"odd one', "c"]),
        ("\t", ['"open', "b", 'close"']),
        ("\t", ['7" single', "b", '12"']),
        (",", ["a", '"odd" one', "c"]),
    ],
)
@pytest.mark.parametrize("after", ["", "5"])
def test_a_stray_quotation_mark_joins_no_rows(separator, titles, after, file):
    rows = [
        ["user_id", "item_id", "title", "plays"],
        *(["1", f'"{n}"', title, after] for n, title in enumerate(titles)),
    ]
    log = sparrec.read(file("".join(separator.join(row[: 3 + bool(after)]) + "\n" for row in rows)))
    assert (log.catalog.ids.keys, log.catalog.titles) == (["0", "1", "2"], titles)


def test_text_with_tabs_may_still_quote_several_lines(file):
    log = sparrec.read(file('user_id\titem_id\ttitle\n1\t1\t"two\nlines"\n1\t2\t"a\tb\nc"\n'))
    assert log.catalog.titles == ["two\nlines", "a\tb\nc"]
    assert "line 4" in log.report.notes[0]


@pytest.mark.parametrize(("inner", "is_noted"), [("1,2,b", True), ("well, so", False)])
def test_a_quoted_value_that_looks_like_rows_gets_a_note(inner, is_noted, file):
    log = sparrec.read(file(f'user_id,item_id,title\n1,1,"Weird\n{inner}\n1,3,Mix 12"\n'))
    assert ("line 2" in log.report.notes[0]) == is_noted


def test_an_unclosed_quotation_mark_does_not_hide_the_tabs(file):
    rows = "".join(f"{row}\t{title}\tAction,Drama\n" for row, title in enumerate(['"Open', *"abcd"]))
    events = pl.DataFrame({"user_id": 1, "item_id": range(5)})
    assert sparrec.read(events, file(f"tconst\tlabel\tkinds\n{rows}")).catalog.listed.all()


def test_a_backslash_may_escape_a_quotation_mark(file):
    content = '"ISBN";"Book-Title"\n"1";"A \\"Café\\"; or not"\n"2";"12\\""\n'.encode("cp1252")
    assert read_items(file(content), encoding="cp1252").titles == ['A "Café"; or not', '12"']
    assert read_items(file('sku,title\n1,"C:\\"\n')).titles == ["C:\\"]

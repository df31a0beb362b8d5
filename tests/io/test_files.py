"""One log in many forms gives one result, and a bad file gives one message."""

import contextlib
import gzip
import io
import json
import random

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from sparrec.errors import InputError
from sparrec.io.events import read

CLEAN = """user_id,item_id,timestamp,event,price
anna,1,2024-03-04 10:15:00,view,9.5
björn,2,2024-03-13 14:00:30,cart,1234.5
anna,3,2024-03-01 08:00:00,purchase,20
"""
FRAME = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
HEADER, *LINES = CLEAN.splitlines(keepends=True)


def parquet():
    FRAME.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(above=(), cover=False):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd.mm.yyyy hh:mm"}) as book:
        if cover:
            book.add_worksheet("About").write_row(0, 0, ["Made by", "the shop"])
        sheet = book.add_worksheet("Sales")
        for number, row in enumerate([*above, FRAME.columns, FRAME.row(0), [], *FRAME.rows()[1:]]):
            sheet.write_row(number, 1, row)
    return buffer.getvalue()


FILES = {
    "clean.csv": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";").replace("1234.5", "1.234,50 €").replace(".5", ",5"),
    "tabs.txt": CLEAN.replace(",", "\t"),
    "pipes.csv": CLEAN.replace(",", "|"),
    "thousands.csv": CLEAN.replace("1234.5", '"$1,234.50"'),
    "mark.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "mixed-ends.csv": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "blank-rows.csv": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title.csv": "Sales, March\n\n" + CLEAN,
    "padded-title.csv": "Sales,,,,\nCustomer:,Acme,,,\n,,,,\n" + CLEAN,
    "sep-line.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces.csv": CLEAN.replace(",", " , "),
    "quoted.csv": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "trailing-header.csv": CLEAN.replace("\n", ",\n", 1),
    "joined.csv": HEADER + LINES[0] + HEADER + "".join(LINES[1:]),
    "upper.csv": "User ID,ITEM-ID,TimeStamp (UTC),Event,Price\n" + "".join(LINES),
    "date-and-time.csv": CLEAN.replace("timestamp", "Date,Time").replace(" ", ","),
    "shop.inter": "user_id:token\titem_id:token\ttimestamp:float\tevent:token\tprice:float\n"
    + "".join(LINES).replace(",", "\t"),
    "odd [1] 'name'*.csv": CLEAN,
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": FRAME.write_ndjson(),
    "array.json": json.dumps(FRAME.to_dicts(), default=str, indent=2),
    "table.parquet": parquet(),
    "book.xlsx": workbook(),
    "titled.xlsx": workbook(above=[[], ["Sales"], []], cover=True),
}


def assert_clean(log, told):
    assert told(log) == [("anna", "3", "purchase"), ("anna", "1", "view"), ("björn", "2", "cart")]
    assert (log.times // 10**6).tolist() == [1709280000, 1709547300, 1710338430]
    assert log.prices.tolist() == [20, 9.5, 1234.5]
    assert (log.catalog.ids.dtype, log.report.rows, log.report.left_out) == ("Int64", 3, {})


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_any_form_gives_the_clean_result(name, file, told):
    assert_clean(read(file(FILES[name], name)), told)


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.to_arrow(),
        FRAME.to_pandas(),
        FRAME.to_pandas().set_index("user_id"),
        FRAME.to_dicts(),
    ],
    ids=["polars", "lazy", "arrow", "pandas", "pandas index", "dicts"],
)
def test_a_table_gives_the_clean_result(table, told):
    assert_clean(read(table), told)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_read_only_when_named(encoding, file, told):
    path = file(CLEAN.encode(encoding))
    with pytest.raises(InputError, match=r"events\.csv, line \d.*encoding="):
        read(path)
    assert_clean(read(path, encoding=encoding), told)


def test_an_unknown_encoding_is_named(file):
    with pytest.raises(InputError, match="`encoding` 'klingon'"):
        read(file(CLEAN), encoding="klingon")


@pytest.mark.parametrize("separator", ["\t", "::"])
def test_movielens_ratings_are_known_by_their_shape(separator, file, told):
    log = read(file("7 20 5 881250949\n7 21 2 881250940\n".replace(" ", separator), "renamed.txt"))
    assert told(log) == [("7", "21", "low rating"), ("7", "20", "top rating")]


BAD = {
    "empty": ("", "is empty"),
    "blank": ("\n \n", "is empty"),
    "separators": (",,\n,,\n", "is empty"),
    "header": (HEADER, "header but no events"),
    "no item column": ("user_id,thing\na,b\n", "no item_id column.*'thing'.*columns={'item_id':"),
    "no user column": ("session_id,item_id\na,b\n", "columns={'user_id': 'session_id'}"),
    "no header": ("1,2\n3,4\n", "header is missing"),
    "no users": ("user_id,item_id\n,1\n", "no user: 1"),
    "junk": (bytes(range(256)), "encoding="),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "cut short"),
    "cut parquet": (parquet()[:-20], "cut short"),
    "cut workbook": (workbook()[:-200], "Excel"),
    "cut json": (FRAME.write_ndjson()[:-9], "line 3"),
    "long row": ("Title\n" + CLEAN + "\na,1,2024-01-01,view,1,5\n", "line 7.*6 fields.*5 columns"),
    "short row": (CLEAN + "a,1\n", "line 5.*2 fields"),
    "open quote": (CLEAN.replace("björn", '"björn'), "line 3.*quotation mark"),
    "bad number": (CLEAN.replace("\n", "\n\n").replace("1234.5", "ask"), "line 5: 'ask' in column 'price'"),
    "unsure number": ('user,item,price\na,1,"1,234"\n', "line 2: '1,234'.*decimal comma"),
    "nested price": ('{"user_id": 1, "item_id": 1, "price": {"net": 2}}\n{"price": [1]}', "column 'price'"),
    "several ids": ('user,item\na,"1,2"\nb,2\n', "line 2: '1,2'.*several ids"),
    "probability": ("user,item,propensity\na,1,7\n", "line 2.*not a probability"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_a_message_naming_it_and_the_cause(name, file):
    content, message = BAD[name]
    with pytest.raises(InputError, match=rf"events\.csv.*{message}"):
        read(file(content))


def test_what_is_no_file_or_table_gets_a_message(tmp_path, file):
    file(CLEAN, "notes.md")
    for source, message in [(tmp_path, "folder"), (tmp_path / "*.csv", "does not exist"), (42, "must be a path")]:
        with pytest.raises(InputError, match=message):
            read(source)


def test_a_workbook_names_its_row_and_its_unread_sheets(file):
    path = file(workbook(above=[[], ["Sales"]], cover=True), "book.xlsx")
    assert "not 'About'" in read(path).report.notes[0]
    with pytest.raises(InputError, match="sheet 'Sales', row 4: 'view'"):
        read(path, columns={"price": "event"})


def test_other_columns_settle_what_a_point_means(file):
    log = read(file("user;item;quantity;price\na;1;1.200;2,50\n"))
    assert (log.quantities.tolist(), log.prices.tolist()) == ([1200], [2.5])


def test_mixed_types_in_a_column_are_matched_as_text(file):
    records = [{"user_id": "a", "item_id": item} for item in (42, "42", "x", None)]
    lines = file("\n".join(map(json.dumps, records)), "events.jsonl")
    for source in (records, pd.DataFrame(records), lines):
        assert read(source).catalog.ids.keys == ["42", "x"]


@pytest.mark.parametrize(
    "name", ["clean.csv", "semicolons.csv", "quoted.csv", "lines.jsonl", "array.json", "book.xlsx"]
)
def test_damage_raises_nothing_but_input_errors(name, file):
    rng = random.Random(0)
    whole = FILES[name].encode() if isinstance(FILES[name], str) else FILES[name]
    for _ in range(15):
        content = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.choice(b'",;\n {}[]:-.0%e')
        with contextlib.suppress(InputError):
            read(file(bytes(content), name))

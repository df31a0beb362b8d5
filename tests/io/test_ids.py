from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sparrec.errors import InputError
from sparrec.io.events import read
from sparrec.io.id_files import read_ids
from sparrec.io.ids import IncrementalEncoder, as_series, keys_of


def handed_back(ids):
    return as_series("id", ids, np.arange(len(ids)))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["007", "7", "NA", "9007199254740993"], ["007", "7", "NA", "9007199254740993"]),
        (["0", "1", "2", "-3", "9007199254740993"], [0, 1, 2, -3, 9007199254740993]),
        (["1", "+1"], ["1", "+1"]),
        (["1", "99999999999999999999"], ["1", "99999999999999999999"]),
    ],
)
def test_ids_in_text_come_back_as_typed(typed, expected, file):
    log = read(file("user_id,item_id\n" + "".join(f"{key},{key}\n" for key in typed)))
    assert handed_back(log.catalog.ids).to_list() == handed_back(log.users).to_list() == expected


@pytest.mark.parametrize(
    "ids",
    [
        pl.Series([2, 1], dtype=pl.Int16),
        pl.Series([2**64 - 1, 1], dtype=pl.UInt64),
        pl.Series([17850.0, 0.5]),
        pl.Series(["2", " 1"]),
        pl.Series(["b", "a"], dtype=pl.Categorical),
    ],
    ids=lambda ids: str(ids.dtype),
)
def test_ids_in_a_table_keep_their_type(ids):
    users = read(pl.DataFrame({"user_id": ids, "item_id": 1})).users
    assert handed_back(users).equals(ids, check_dtypes=True)
    assert users.find(keys_of(ids)).tolist() == [0, 1]


def test_a_long_id_beside_a_float_in_json_stays_exact(file):
    path = file('{"user": 1, "item": 9007199254740993}\n{"user": 1, "item": 2.0}', "events.jsonl")
    assert read(path).catalog.ids.keys == ["9007199254740993", "2"]


def test_pandas_gaps_and_objects_give_plain_keys():
    table = pd.DataFrame({"user_id": [17850, None], "item_id": [UUID(int=1), UUID(int=2)]})
    log = read(table)
    assert (log.users.keys, log.catalog.ids.keys) == (["17850"], [str(UUID(int=1))])


def test_a_number_and_its_text_are_one_id():
    assert set(keys_of([42, "42", 42.0, np.int32(42), np.float32(42), Decimal("42.0"), np.str_("42")])) == {"42"}
    assert keys_of(["042", 4.5, 2**70]) == ["042", "4.5", str(2**70)]


def test_ids_that_an_export_may_have_changed_are_noted(file):
    notes = " ".join(read(file("user,item\nanna,17.0\nAnna,18.0\n")).report.notes)
    assert "'anna' and 'Anna'" in notes
    assert "'17.0'" in notes
    assert "`encoding`" in read(file("user,item\nbjörn,1\n"), encoding="cp1252").report.notes[-1]


@pytest.mark.parametrize(
    "content",
    [
        "007\nAnn  Lee\n",
        "\ufeff007\r\n\r\n Ann  Lee",
        "user_id\n007\nAnn  Lee\n",
        "Users\n007\nAnn  Lee\n",
        "Mailing list\n\nuser_id\n007\nAnn  Lee\n",
        "Mailing list\n\nage;Customer ID\n30;007\n40;Ann  Lee\n50;\n",
        '{"user_id": "007"}\n{"user_id": "Ann  Lee"}\n',
    ],
)
def test_ids_are_read_from_a_list_or_a_column(content, file):
    assert read_ids(file(content, "users.txt")) == ["007", "Ann  Lee"]


@pytest.mark.parametrize("first", ["Ann  Lee", "user_7", "1001"])
def test_the_first_line_of_a_bare_list_is_an_id_as_typed(first, file):
    assert read_ids(file(first)) == [first]
    assert read_ids(file(f"{first}\nbob\nclient\n")) == [first, "bob", "client"]


@pytest.mark.parametrize(("content", "message"), [("", "empty"), ("user_id\n", "no ids"), ("a,b\n1,2\n", "no user_id")])
def test_a_file_without_ids_is_refused(content, message, file):
    with pytest.raises(InputError, match=message):
        read_ids(file(content))


def test_an_id_has_one_code_in_chunks_of_numbers_and_of_text():
    encoder, chunks = IncrementalEncoder(), [["7", "0", "7"], ["a", "7", "5"], ["5", "9", "0"], ["07", "7"], []]
    codes = [encoder.encode(pl.Series(chunk, dtype=pl.String)).tolist() for chunk in chunks]
    assert codes == [[0, 1, 0], [2, 0, 3], [3, 4, 1], [5, 0], []]
    assert encoder.keys.to_list() == ["7", "0", "a", "5", "9", "07"]

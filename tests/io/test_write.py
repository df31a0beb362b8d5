import csv
import io

import polars as pl
import pytest
from disk import files_of_at_most

from sparrec.errors import InputError
from sparrec.io.events import read
from sparrec.io.id_files import read_ids
from sparrec.io.write import check_table_path, csv_text, write_batches

RESULTS = pl.DataFrame({"user_id": ["anna", "björn"], "item_id": [-1, 2], "score": [-0.5, 0.25]})


@pytest.mark.parametrize(
    ("name", "reader"), [("a.csv", pl.read_csv), ("a.PARQUET", pl.read_parquet), ("a.jsonl", pl.read_ndjson)]
)
def test_the_extension_chooses_the_format(name, reader, tmp_path):
    write_batches([RESULTS], tmp_path / name)
    assert reader(tmp_path / name).equals(RESULTS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "extension"), ("no/a.csv", "does not exist"), ("", "folder")])
def test_a_path_that_cannot_be_written_is_refused_early(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        check_table_path(tmp_path / name)


def test_a_failed_write_leaves_the_old_file(file):
    path = file("old")
    with pytest.raises(pl.exceptions.PolarsError):
        write_batches([pl.DataFrame({"nested": [{"a": 1}]})], path)
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_no_text_becomes_a_formula():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    frame = pl.DataFrame({"=head": texts, "kind": pl.Series(texts, dtype=pl.Categorical), "tags": [[t] for t in texts]})
    header, *rows = csv.reader(io.StringIO(csv_text(frame)))
    assert header[0] == "'=head"
    assert rows == [[f"'{text}"] * 3 for text in texts]


def test_ordinary_ids_are_written_unchanged():
    assert csv_text(pl.DataFrame({"id": ["-5", "007", "a-b", "'tis"]})) == "id\n-5\n007\na-b\n'tis\n"


def test_escaped_ids_are_read_back_as_they_were(tmp_path):
    ids = ["=1+1", "'=1+1", "''@x", "-abc", "-5", "'-5", 'a,"b"', "'plain"]
    write_batches([pl.DataFrame({"user_id": ids, "item_id": ids})], path := tmp_path / "out.csv")
    assert read(path).catalog.ids.keys == read_ids(path) == ids


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_a_full_disk_is_named_and_spares_the_earlier_file(ending, tmp_path):
    path = tmp_path / f"lists.{ending}"
    path.write_text("earlier")
    with files_of_at_most(20), pytest.raises(InputError, match="Cannot write"):
        write_batches([RESULTS], path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "earlier")]

"""Reading among other tools: their tables and types, their temporary folders, and their workers."""

import subprocess
import sys
import tempfile
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparrec
from sparrec.io import out_of_core

EVENTS = pl.DataFrame({"user_id": [1, 1, 2], "item_id": [1, 2, 3]})


@pytest.mark.parametrize(
    ("mark", "kind"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")],
)
@pytest.mark.parametrize("named", ["", "table", "table/day=1", "table/*/*.parquet"])
def test_a_table_that_keeps_its_removed_files_is_refused(mark, kind, named, tmp_path):
    for path in (tmp_path / "table" / mark, tmp_path / "table/day=1/part-0.parquet"):
        path.parent.mkdir(parents=True)
        EVENTS.write_parquet(path)
    with pytest.raises(sparrec.InputError, match=kind):
        sparrec.read(tmp_path / named)
    assert len(sparrec.read(path)) == 3


@pytest.mark.parametrize("in_chunks", [False, True])
def test_uuids_in_parquet_are_ids(in_chunks, tmp_path, monkeypatch):
    monkeypatch.setattr(out_of_core, "LARGE_FROM", 1 if in_chunks else 100)
    users = [uuid.UUID(int=1), uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")]
    columns = {"user_id": pa.array([user.bytes for user in users], pa.uuid()), "item_id": [b"sixteen letters!"] * 2}
    pq.write_table(pa.table(columns), tmp_path / "events.parquet")
    lists = sparrec.Popular().fit(sparrec.read(tmp_path / "events.parquet")).recommend(users, seen="keep")
    assert lists.select("user_id", "item_id", "fallback").rows() == [(str(u), "sixteen letters!", False) for u in users]


@pytest.mark.parametrize(
    "cell", [list, tuple, set, lambda words: np.array(words, object), lambda words: [*words, np.nan]]
)
@pytest.mark.parametrize("null", [None, np.nan, pd.NA])
def test_a_pandas_column_of_lists_may_have_a_null(cell, null):
    items = pd.DataFrame({"item_id": [1, 2, 3], "tags": [cell(["a", "b"]), null, cell(["c"])]})
    items["look"] = [np.array([0.5, 1.0]), null, np.array([0.25, 2.0])]
    tags, look = sparrec.read(EVENTS, items).catalog.attributes.values()
    assert (tags.names, tags.offsets.tolist()) == (["a", "b", "c"], [0, 2, 2, 3])
    np.testing.assert_equal(look.values, [[0.5, 1], [np.nan, np.nan], [0.25, 2]])


@pytest.mark.parametrize("folder", ["job=12", "0=1", "job[12]"])
def test_the_name_of_the_temporary_folder_does_not_matter(folder, tmp_path, monkeypatch):
    EVENTS.write_csv(tmp_path / "events.csv")
    (tmp_path / folder).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / folder))
    log = sparrec.read(tmp_path / "events.csv")
    assert (log.users.keys, log.report.unused) == (["1", "2"], [])


FORKING = """
import multiprocessing, sparrec, sparrec.io.events

def work():
    try:
        return len(sparrec.read([{"user_id": 1, "item_id": 2}]))
    except sparrec.InputError as error:
        return error

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(work).get(30))
    work()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, workers are not forked.")
def test_a_forked_worker_reads_or_says_why_it_cannot():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=120, check=True)
    before, after = done.stdout.splitlines()
    assert before == "1"
    assert "get_context('spawn')" in after

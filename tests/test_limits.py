"""Input past a limit of docs/limits.md is refused, in a process that has far too little memory and time to read it."""

import copy
import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import sparrec
from sparrec.evaluation.evaluator import LONGEST_LIST
from sparrec.inference.lists import MAX_ROWS
from sparrec.io import limits
from sparrec.io.archive import read_archive, write_archive
from sparrec.server import limits as server_limits

CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30,) * 2)  # allocators reserve over 1 GiB that they never touch
resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
from sparrec.cli import main
for case, line in json.loads(sys.argv[1]).items():
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main(line.split())
        except SystemExit as ended:
            status = ended.code
    print(json.dumps([case, status, said.getvalue(), out.getvalue()]), flush=True)
"""
RATIO = "unpacks to more than 250 times"
REFUSED = {
    "inspect line.csv": "line 3: it is longer than the limit of 2 MB",
    "inspect wide-letters.csv": "line 3: it is longer than the limit of 2 MB",
    "inspect line.jsonl": "line 2: it is longer than the limit of 2 MB",
    "inspect columns.csv": "has 100,002 columns",
    "inspect columns.jsonl": "has 30,000 columns",
    "inspect fields.jsonl": "has 30,001 columns",
    "inspect sparse.jsonl": "has 200,000 rows by 9,000 columns",
    "inspect sparse.json": "has 200,000 rows by 9,000 columns",
    "inspect columns.json": "has 30,000 columns",
    "inspect columns.parquet": "has 10,001 columns",
    "inspect deep.jsonl": "deeper than the limit of 32",
    "inspect deep.json": "deeper than the limit of 32",
    "inspect deep.parquet": "deeper than the limit of 32",
    "inspect zeros.csv.gz": RATIO,
    "inspect zeros.xlsx": RATIO,
    "inspect understated.xlsx": RATIO,
    "inspect corner.xlsx": "1,048,576 rows by 16,384 columns",
    "inspect text.parquet": RATIO,
    "inspect values.parquet": "declares 10,000,000,000 values",
    "dataset ml-100k --source zeros.xlsx --out set": RATIO,
    "evaluate small.sparrec events.csv -k 1000000000000": "limit of k=10,000",
    "similar wide.sparrec -k 1000000000000": "more than 500,000,000 rows",
    "recommend layers.sparrec": "declare more weights than it holds",
    "recommend dim.sparrec": "dim=1000000000 is not valid",
    "recommend offsets.sparrec": "its users disagree",
    "recommend items.sparrec": "its items disagree",
    "recommend ids.sparrec": "its item ids disagree",
    "recommend times.sparrec": "its times disagree",
    "recommend labels.sparrec": "its colour disagree",
    "recommend weights.sparrec": "size mismatch",
    "recommend header.sparrec": "cut short, damaged",
    "recommend tree.sparrec": "cut short, damaged",
}
ENDLESS_K = "recommend small.sparrec --user 0 --seen keep -k 1000000000000"
ROW = '{"user_id": 1, "item_id": 2, "more": %s}\n'


def write_texts(folder):
    texts = {
        "line.csv": "user_id,item_id\n1,2\n1," + "x" * 3_000_000,
        "wide-letters.csv": "user_id,item_id\n1,2\n1," + "語" * 1_000_000,
        "line.jsonl": ROW % 1 + ROW % f'"{"x" * 3_000_000}"',
        "columns.csv": "user_id,item_id" + ",x" * 100_000 + "\n1,2",
        "columns.jsonl": "".join(f'{{"{key}": 1}}\n' for key in range(30_000)),
        "fields.jsonl": "".join(f'{{"more": {{"{key}": 1}}}}\n' for key in range(30_000)),
        "columns.json": json.dumps([{key: 1} for key in range(30_000)]),
        "sparse.jsonl": "".join(f'{{"{row % 9000}": 1}}\n' for row in range(200_000)),
        "sparse.json": json.dumps([{row % 9000: 1} for row in range(200_000)]),
        "deep.jsonl": ROW % '"\\"]]\\\\"' + ROW % ("[" * 200_000 + "]" * 200_000),
        "deep.json": "[" + ROW % ('{"a":' * 200_000 + "1" + "}" * 200_000) + "]",
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "zeros.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**20) * 2000)  # 8 GB


def write_workbooks(folder):
    with xlsxwriter.Workbook(folder / "corner.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["user_id", "item_id"])
        sheet.write("XFD1048576", 1)
    with zipfile.ZipFile(folder / "zeros.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("u.data", bytes(limits.UNPACKED_FREE + 1))
    size = (limits.UNPACKED_FREE + 1).to_bytes(4, "little")
    (folder / "understated.xlsx").write_bytes((folder / "zeros.xlsx").read_bytes().replace(size, b"\1\0\0\0"))


def write_parquet(folder):
    pl.DataFrame(np.ones((1, limits.COLUMNS + 1), dtype=np.int8)).write_parquet(folder / "columns.parquet")
    pq.write_table(pa.table({"more": [json.loads("[" * 40 + "1" + "]" * 40)]}), folder / "deep.parquet")
    text = pa.table({"user_id": pa.chunked_array([["x" * 2**20]] * 130)})
    pq.write_table(text, folder / "text.parquet", compression="zstd", use_dictionary=False)
    # Only the footer is read, so it can list one row group many times over.
    footers, file = [], io.BytesIO()
    pq.write_table(pa.table({"user_id": np.ones(10**6, dtype=np.int8)}), file, metadata_collector=footers)
    footer = pq.read_metadata(file)
    for _ in range(9_999):
        footer.append_row_groups(footers[0])
    footer.write_metadata_file(folder / "values.parquet")


def write_models(folder):
    events = pl.DataFrame({"user_id": np.arange(40) % 5, "item_id": np.arange(40) % 8, "timestamp": range(40)})
    events.write_csv(folder / "events.csv")
    log = sparrec.read(events, pl.DataFrame({"item_id": range(8), "colour": ["red", "blue"] * 4}))
    sparrec.SASRec(dim=4, epochs=1, early_stopping=False).fit(log, progress=False).save(folder / "small.sparrec")
    wide = sparrec.read(pl.DataFrame({"user_id": range(30_000), "item_id": range(30_000)}))
    sparrec.Popular().fit(wide).save(folder / "wide.sparrec")

    def table(tree):
        return tree["log"]["catalog"]["attributes"][0][2]

    changes = {
        "layers": lambda tree: tree["settings"].update(dim=4096, layers=64, expansion=16),
        "dim": lambda tree: tree["settings"].update(dim=10**9),
        "offsets": lambda tree: tree["log"]["offsets"].put(-1, 10**11),
        "items": lambda tree: tree["log"]["items"].put(0, 2**31 - 1),
        "ids": lambda tree: tree["log"]["catalog"]["ids"].update(keys=list("abcdefgh")),
        "times": lambda tree: tree["log"].update(times=np.arange(3)),
        "labels": lambda tree: table(tree)["offsets"].put(1, 10**11),
        "weights": lambda tree: tree["settings"].update(dim=8),
    }
    whole = read_archive(folder / "small.sparrec", "model")
    for name, change in changes.items():
        change(tree := copy.deepcopy(whole))
        write_archive(folder / f"{name}.sparrec", "model", tree)
    for name, declared, content in (("header", 10**12, b"{}"), ("tree", 200_000, b"[" * 200_000)):
        array = {"dtype": "U8", "shape": [declared], "data_offsets": [0, declared]}
        header = json.dumps({"__metadata__": {"sparrec": "model 1"}, "tree": array}).encode()
        (folder / f"{name}.sparrec").write_bytes(len(header).to_bytes(8, "little") + header + content)


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    """Each command's exit status, messages and output. A case that kills the process has none, nor have later ones."""
    if sys.platform != "linux":
        pytest.skip("Only Linux holds a process to a cap on memory.")
    folder = tmp_path_factory.mktemp("limits")
    for write in (write_texts, write_workbooks, write_parquet, write_models):
        write(folder)
    lines = json.dumps({line: line for line in (*REFUSED, ENDLESS_K)})
    threads = {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1"}  # their stacks count as memory
    child = subprocess.run(
        [sys.executable, "-c", CAPPED, lines], cwd=folder, env=os.environ | threads, capture_output=True, text=True
    )
    ended = {case: rest for case, *rest in map(json.loads, child.stdout.splitlines())}
    return lambda line: ended.get(line) or pytest.fail(f"The process ended with {child.returncode}: {child.stderr}")


@pytest.mark.parametrize("line", REFUSED)
def test_input_past_a_limit_is_refused(line, endings):
    status, said, output = endings(line)
    assert (status, output) == (2, "")
    assert REFUSED[line] in " ".join(said.split())


def test_a_list_ends_with_the_catalogue_whatever_k_is(endings):
    status, _, output = endings(ENDLESS_K)
    assert (status, len(pl.read_csv(output.encode()))) == (0, 8)


def test_input_just_within_the_limits_is_read(tmp_path):
    long = "x" * (limits.LINE_BYTES - 10)
    (tmp_path / "long.csv").write_text(f"user_id,item_id\n1,{long}\n")
    assert sparrec.read(tmp_path / "long.csv").catalog.ids.keys == [long]
    levels = limits.NESTING - 1
    (tmp_path / "deep.jsonl").write_text(ROW % ("[" * levels + f'"{"[{" * 99}\\""' + "]" * levels) * 40)
    assert len(sparrec.read(tmp_path / "deep.jsonl")) == 40


def test_json_inside_a_text_has_no_columns(tmp_path):
    (tmp_path / "text.jsonl").write_text(ROW % json.dumps(json.dumps(dict.fromkeys(range(limits.COLUMNS + 1)))))
    assert len(sparrec.read(tmp_path / "text.jsonl")) == 1


def test_a_log_of_any_size_packs_far_less_tightly_than_the_limit():
    """JSON Lines, with their repeated names, pack best."""
    rng, count = np.random.default_rng(0), 20_000
    events = {"user_id": np.arange(count) // 20, "item_id": rng.integers(1000, size=count), "event": "view"}
    content = pl.DataFrame(events).with_columns(timestamp=1_700_000_000 + pl.row_index()).write_ndjson().encode()
    times = 100_000_000 // count
    limits.check_unpacked("events", 10 * times * len(content), times * len(gzip.compress(content)))


def test_the_manual_states_the_limits_that_hold():
    page = (Path(__file__).parent.parent / "docs" / "limits.md").read_text(encoding="utf-8")
    counts = (limits.COLUMNS, limits.NESTING, limits.UNPACKED_RATIO, limits.PARQUET_FREE_VALUES, limits.SHEET_CELLS)
    stated = [f"{count:,}" for count in (*counts, limits.CELLS_PER_VALUE, LONGEST_LIST, MAX_ROWS, server_limits.K)]
    stated += [f"{size // 10**6} MB" for size in (limits.LINE_BYTES, limits.UNPACKED_FREE)]
    assert [limit for limit in stated if limit not in page] == []

"""Folders, patterns and logs that are read in chunks."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from large_logs import as_large, assert_same
from polars.testing import assert_frame_equal

import sparrec
from sparrec.data.holdout import hold_out
from sparrec.errors import InputError
from sparrec.io import limits

ROWS = 400


def read_both_ways(source, **options):
    whole = sparrec.read(source, **options)
    with as_large():
        log = sparrec.read(source, **options)
    assert isinstance(log.items.base, np.memmap)
    assert_same(log, whole)
    return log


def shop(*more):
    rng = np.random.default_rng(0)
    columns = {
        "user_id": rng.integers(25, size=ROWS),
        "item_id": [f"i{item}" for item in rng.integers(40, size=ROWS)],
        "timestamp": 1_700_000_000 + 600 * rng.integers(200, size=ROWS),
        "event": rng.choice(["view", "View", "cart", "purchase", "impression"], ROWS),
        "session_id": rng.integers(3, size=ROWS),
        "order_id": rng.choice([None, None, "a", "b", "c"], ROWS).tolist(),
        "quantity": rng.choice([1, 2, -1], ROWS),
        "rating": np.r_[rng.integers(1, 5, size=ROWS - 1), 5],  # the top one comes last
        "list_id": rng.integers(5, size=ROWS),
        "position": rng.integers(4, size=ROWS),
        "title": rng.choice(["mug", 'a "big",\nblue mug', '12" plate'], ROWS),
    }
    return pl.DataFrame({name: columns[name] for name in ("user_id", "item_id", *more)})


@pytest.mark.parametrize(
    ("ending", "columns"),
    [
        ("parquet", ()),
        ("parquet", ("timestamp", "event", "session_id", "order_id", "quantity")),
        ("parquet", ("event", "list_id", "position")),
        ("csv", ("timestamp", "rating", "title")),
        ("ndjson", ("timestamp", "event", "order_id")),
        ("json", ("timestamp",)),
    ],
)
def test_a_log_in_chunks_equals_the_whole(tmp_path, ending, columns):
    getattr(shop(*columns), f"write_{ending}")(path := tmp_path / f"events.{ending}")
    assert 0 < len(read_both_ways(path, ignore_items=["i3", "nowhere"])) < ROWS


def test_gzipped_text_with_a_title_and_windows_line_ends(file):
    text = "Export of May\n\n" + shop("timestamp", "event").write_csv(separator=";")
    assert len(read_both_ways(file(gzip.compress(text.replace("\n", "\r\n").encode())))) == ROWS


def test_a_late_row_settles_how_all_are_read(file):
    rows = ["NA,a,01/02/2024,1.250"] * 900 + ["anna,b,13/02/2024,0.5"]
    log = read_both_ways(file("\n".join(["user_id,item_id,timestamp,price", *rows])))
    assert log.users.keys == ["NA", "anna"]
    assert (log.prices[0], log.times[-1] - log.times[0]) == (1.25, 12 * 86_400 * 10**6)


def test_a_field_of_json_lines_may_first_come_late(file):
    records = [{"user_id": 1, "item_id": 2}] * 900 + [{"user_id": 1, "item_id": 3, "price": 2.5}]
    assert read_both_ways(file("\n".join(map(json.dumps, records)), "events.jsonl")).prices[-1] == 2.5


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (b"1,2,many", "line 2002: 'many'"),
        (b"1,2,3,4", "line 2002: .* 4 fields"),
        (b"1,2," + b"3" * 2 * limits.LINE_BYTES, "line 2002: it is longer"),
    ],
    ids=["value", "width", "length"],
)
def test_a_mistake_in_a_later_chunk_is_named_by_its_line(file, last, message):
    with as_large(), pytest.raises(InputError, match=message):
        sparrec.read(file(b"user_id,item_id,price\n" + b"1,2,3\n" * 2000 + last))


def test_the_limit_on_unpacking_holds_for_chunks(file, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_FREE", 1000)
    monkeypatch.setattr(limits, "UNPACKED_RATIO", 5)
    with as_large(), pytest.raises(InputError, match="unpacks to more than"):
        sparrec.read(file(gzip.compress(b"user_id,item_id\n" + b"1,2\n" * 100_000)))


def test_a_folder_or_a_pattern_is_its_files_in_order(tmp_path, file, told):
    events = shop("event")
    events[:150].write_parquet(tmp_path / "a.parquet")
    events[150:].select("event", "item_id", "user_id").write_csv(tmp_path / "b.csv")
    for left_by_a_writer in ("_SUCCESS", ".a.csv", "c.parquet"):
        file("", left_by_a_writer)
    assert told(read_both_ways(tmp_path)) == told(sparrec.read(events))
    assert told(read_both_ways(tmp_path / "*.csv")) == told(sparrec.read(events[150:]))


def test_names_of_folders_are_columns_and_items_may_be_a_folder(tmp_path, told):
    for event, item in (("buy", 1), ("view", 2)):
        (folder := tmp_path / "events" / f"event={event}").mkdir(parents=True)
        pl.DataFrame({"user_id": [7], "item_id": [item]}).write_parquet(folder / "part-0.parquet")
        pl.DataFrame({"item_id": [item], "title": [event]}).write_parquet(tmp_path / f"items-{item}.parquet")
    log = read_both_ways(tmp_path / "events", items=tmp_path / "items-*")
    assert told(log) == [("7", "1", "buy"), ("7", "2", "view")]
    assert log.catalog.titles == ["buy", "view"]


def test_a_mistake_in_a_folder_names_its_file(tmp_path, file):
    file("user_id,item_id,price\n1,2,3\n", "a.csv")
    file("user_id,item_id,price\n1,2,3\n1,2,many\n", "b.csv")
    with pytest.raises(InputError, match=r"b\.csv, line 3: 'many'"):
        sparrec.read(tmp_path)
    file("item_id,colour\n2,red\n", "items.csv")
    with as_large(), pytest.raises(InputError, match=r"items\.csv has the columns"):
        sparrec.read(tmp_path)


@pytest.mark.parametrize("columns", [("timestamp", "event", "order_id"), ("event",)])
def test_fitting_in_blocks_changes_nothing(columns):
    def outcome():
        log = sparrec.read(shop(*columns))
        return log.repeat_share, hold_out(log).split.held.tolist(), sparrec.Repeat().fit(log).recommend()

    *whole, lists = outcome()
    with as_large():
        *in_blocks, same_lists = outcome()
    assert in_blocks == whole
    assert_frame_equal(same_lists, lists)


def test_an_unusable_temporary_folder_gets_a_message(tmp_path, monkeypatch):
    shop().write_parquet(tmp_path / "events.parquet")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with as_large(), pytest.raises(InputError, match="TMPDIR"):
        sparrec.read(tmp_path / "events.parquet")


def test_context_and_users_are_read_in_chunks_too(tmp_path):
    rng = np.random.default_rng(1)
    stores = [None, *map(str, range(30)), "NA"]
    columns = {"store": rng.choice(stores, ROWS).tolist(), "device": rng.choice(["App", "app", "web"], ROWS)}
    shop("timestamp").hstack(pl.DataFrame(columns)).write_csv(tmp_path / "events.csv")
    log = read_both_ways(tmp_path / "events.csv", context=["store", "device"])
    assert [len(column.values) for column in log.context_columns] == [30, 2]
    with as_large():
        np.testing.assert_array_equal(log.select(log.items > 3).context, log.context[log.items > 3])
        users = pl.DataFrame({"user_id": log.users.keys[:2], "plan": "pro"})
        assert sparrec.read(tmp_path / "events.csv", users=users).profiles[:3].tolist() == [0, 1, -1]

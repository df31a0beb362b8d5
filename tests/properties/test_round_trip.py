"""Ids come back as they were given, through reading, fitting, saving, loading, recommending and writing."""

import polars as pl
import pytest
from hypothesis import example, given, strategies as st
from seeded import examples

import sparrec
from sparrec.io.id_files import read_ids
from sparrec.io.write import write_batches

# What a file cannot tell from padding, a line end or a missing value is no id; see docs/your-data.md.
LETTERS = st.characters(codec="utf-8", exclude_characters="\0\r\ufeff") | st.sampled_from("\"',;|\t\n=+-@ 0.")
AWKWARD = ["007", "7", "7.0", "NA", "nan", "9007199254740993", "1e3", "=1+1", "'=1", "-3", "true", "*", "item_id", "{}"]
TEXTS = (st.text(LETTERS, min_size=1, max_size=6) | st.sampled_from(AWKWARD)).filter(
    lambda text: text == text.strip() and text.lower() not in ("null", "\\n", "#n/a")
)


def ids(values, dtype):
    return st.lists(values, min_size=2, max_size=4, unique=True).map(lambda given: pl.Series(given, dtype=dtype))


IDS = st.one_of(
    ids(TEXTS, pl.String),
    ids(TEXTS, pl.String).map(lambda texts: texts.cast(pl.Categorical)),
    ids(st.integers(-(2**63), 2**63 - 1), pl.Int64),
    ids(st.integers(0, 2**64 - 1), pl.UInt64),
    ids(st.integers(-128, 127), pl.Int8),
    ids(st.integers(0, 2**53).map(float), pl.Float64),
)


def pairs(frame):
    return set(frame.select("user_id", "item_id").iter_rows())


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
@examples(15)
@given(IDS, IDS)
@example(pl.Series(["user_id", "a"]), pl.Series(["b", "item_id"]))
def test_ids_survive_the_round_trip(suffix, tmp_path_factory, users, items):
    folder = tmp_path_factory.getbasetemp()
    events = users.to_frame("user_id").join(items.to_frame("item_id"), how="cross")
    events = events.with_columns(event=pl.lit("view"))
    sparrec.Popular().fit(sparrec.read(events), progress=False).save(folder / "ids.sparrec")
    model = sparrec.load(folder / "ids.sparrec")
    lists = model.recommend(users.to_list(), seen="keep")
    assert (lists["user_id"].dtype, lists["item_id"].dtype) == (users.dtype, items.dtype)
    assert pairs(lists) == pairs(events) and not lists["fallback"].any()

    write_batches([lists], path := folder / f"lists{suffix}")
    if users.dtype.is_float() and suffix == ".csv":
        return  # there 7.0 is text, and so no longer the id 7
    again = model.recommend(read_ids(path), seen="keep")
    assert pairs(again) == pairs(events) and not again["fallback"].any()

"""No split lets a model learn from, or a question see, what it is to predict."""

import numpy as np
import polars as pl
from hypothesis import given, strategies as st
from seeded import examples

import sparrec
from sparrec.data.holdout import hold_out
from sparrec.data.splits import by_last_event, by_time, by_user

ROW = st.fixed_dictionaries(
    {
        "user_id": st.integers(0, 3),
        "timestamp": st.integers(0, 8).map(lambda hour: 1_700_000_000 + 3600 * hour),
        "order_id": st.none() | st.integers(0, 2),
        "event": st.sampled_from(["view", "purchase", "skip"]),
    }
)


def check_cases(cases, split, rows):
    log = split.log
    for case in range(len(cases)):
        seen = [rows[item] for item in log.items[cases.queries.starts[case] : cases.queries.ends[case]]]
        positions = cases.answers[cases.offsets[case] : cases.offsets[case + 1]]
        answers = [rows[item] for item in log.items[positions]]
        assert answers and split.held[positions].all()
        assert len({row["user_id"] for row in seen + answers}) == 1
        assert not {row["basket"] for row in seen} & {row["basket"] for row in answers}
        assert max((row["when"] for row in seen), default=-1) <= min(row["when"] for row in answers)


@examples(60)
@given(st.lists(ROW, min_size=1, max_size=20), st.floats(0.05, 0.95), st.booleans())
def test_no_split_leaks(rows, share, timed):
    # Each row has an item of its own, so that it is known again in the log.
    table = pl.DataFrame(rows, schema_overrides={"order_id": pl.Int64}).with_row_index("item_id")
    log = sparrec.read(table if timed else table.drop("timestamp"))
    order = pl.col("order_id").fill_null(-1 - pl.col("item_id").cast(int))
    table = table.with_columns(basket=pl.format("{} {}", "user_id", order))
    rows = table.with_columns(when=pl.col("timestamp" if timed else "item_id").min().over("basket")).to_dicts()

    splits = [by_last_event(log), by_user(log, share), *([by_time(log, share)] if timed else [])]
    if holdout := hold_out(log):
        splits.append(holdout.split)
        assert not set(holdout.validation.queries.users) & set(holdout.test.queries.users)
        check_cases(holdout.validation, holdout.split, rows)
        check_cases(holdout.test, holdout.split, rows)
    for split in splits:
        learned, held = ([rows[item] for item in items] for items in (split.train.items, log.items[split.held]))
        assert sorted(row["item_id"] for row in learned + held) == list(range(len(rows)))
        assert not {row["basket"] for row in learned} & {row["basket"] for row in held}
        for early, late in ((early, late) for early in learned for late in held):
            if split.name == "time":
                assert early["when"] < late["when"]
            elif early["user_id"] == late["user_id"]:
                assert split.name == "last" and early["when"] <= late["when"]
        check_cases(split.next_steps(first_events=True), split, rows)
        futures = split.futures()
        check_cases(futures, split, rows)
        assert not np.any(split.held[futures.queries.events()[1]])

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sketches import START, events_of, log_of, named

import sparrec
from sparrec.data import Ids
from sparrec.data.append import append, with_users


def appended(past, later):
    users = Ids(list(dict.fromkeys(past.users.keys + later.users.keys)))
    return append(with_users(past, users), later.numbered_like(past), users.find(later.users.keys))


def test_a_visit_crosses_the_seam_unless_there_is_a_pause_and_a_basket_never_does():
    past = log_of(anna="a@0 b$@5#1 c$@5#1", ben="a@0 d@100")
    later = log_of(cleo="a@0", ben="b@50 c@131", anna="d$@5#1 a@35")
    log, order = appended(past, later)
    assert log.users.keys == ["anna", "ben", "cleo"]
    assert log.offsets.tolist() == [0, 5, 9, 10]
    assert named(log, slice(None)) == "a b c d a a b d c a"
    assert (order >= len(past)).tolist() == [0, 0, 0, 1, 1, 0, 1, 0, 1, 1]
    assert log.visits.tolist() == [0, 0, 0, 0, 0, 1, 2, 3, 4, 5]
    assert log.baskets.tolist() == [0, 1, 1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(("columns", "visits"), [({}, [0, 0, 0, 0]), ({"session_id": 1}, [0, 0, 1, 1])])
def test_without_times_only_named_sessions_begin_a_visit(columns, visits):
    log, _ = appended(log_of(anna="a b"), sparrec.read(events_of(anna="b a").with_columns(**columns)))
    assert named(log, slice(None)) == "a b b a"
    assert log.visits.tolist() == visits


def test_a_column_that_one_log_lacks_is_missing_for_its_events():
    past = replace(log_of(anna="a b"), prices=np.array([1, 2], dtype=np.float32))
    later = replace(log_of(anna="a"), positions=np.array([3], dtype=np.int32), served=np.array([True]))
    log, _ = appended(past, later)
    np.testing.assert_array_equal(log.prices, [1, 2, np.nan])
    assert (log.positions.tolist(), log.served.tolist()) == ([-1, -1, 3], [False, False, True])


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_of_a_log_make_the_whole(seed):
    rng, size = np.random.default_rng(seed), 200
    minutes, bought = rng.integers(600, size=size), rng.random(size) < 0.4
    events = {
        "user_id": rng.integers(12, size=size),
        "item_id": rng.integers(30, size=size),
        "event": np.where(bought, "purchase", "view"),
        "timestamp": START + 60 * minutes,
        "order_id": [f"order {minute // 20}" if buys else None for minute, buys in zip(minutes, bought, strict=True)],
        "price": rng.random(size),
    }
    whole = sparrec.read(pl.DataFrame(events))
    # The later part is the end of the log, or scattered moments of it. Neither divides a basket.
    late = np.isin(whole.times, rng.choice(whole.times, 60)) if seed % 2 else whole.times > rng.choice(whole.times)
    log, order = append(whole.select(~late), whole.select(late), np.arange(len(whole.users)))
    np.testing.assert_equal(log.arrays, whole.arrays)
    np.testing.assert_array_equal(log.offsets, whole.offsets)
    np.testing.assert_array_equal(order >= (~late).sum(), late)

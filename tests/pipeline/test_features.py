"""Pair features: values by hand, and that no later event changes one."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pipeline.shops import full_shop

import sparrec
from sparrec.data import Queries
from sparrec.data.clock import DAY
from sparrec.data.holdout import hold_out
from sparrec.data.splits import by_time
from sparrec.pipeline.columns import SharedLabels
from sparrec.pipeline.cooccurrence import Cooccurrence
from sparrec.pipeline.factors import Histories
from sparrec.pipeline.popularity import Popularity, Trend
from sparrec.pipeline.registry import built, item_layout
from sparrec.pipeline.repeats import Repeats
from sparrec.pipeline.reranker import Features
from sparrec.scorer import TrainingData

CANDIDATES = np.arange(0, 120, 3)


def log_of(histories, items=None, **columns):
    users = np.repeat(np.arange(len(histories)), list(map(len, histories)))
    return sparrec.read(pl.DataFrame({"user_id": users, "item_id": np.concatenate(histories), **columns}), items)


def rows_of(log, *items):
    return log.catalog.ids.find([str(item) for item in items])[None]


def all_features(train, queries):
    data = TrainingData(train, 1.0)
    features = Features(data, built(item_layout(data), data), np.zeros(1))
    items = np.tile(CANDIDATES, (len(queries), 1))
    return features.names, features.of(queries, items, np.ones((*items.shape, 1)))[1]


@pytest.fixture(scope="module")
def shop():
    return sparrec.read(*full_shop())


def test_cooccurrence_by_hand():
    log = log_of([[1, 2, 3, 4, 5, 6], [1, 2], [2, 1]])
    counts = Cooccurrence("", TrainingData(log)).counts(rows_of(log, 1), rows_of(log, 2, 3, 6, 1))
    assert counts.tolist() == [[[2, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]]]


def test_the_lines_of_an_order_are_together_whatever_their_order():
    log = log_of([[1, 2, 3]], order_id=[7, 7, 8])
    counts = Cooccurrence("", TrainingData(log)).counts(rows_of(log, 1, 2), rows_of(log, 2, 1))
    assert counts.tolist() == [[[0, 0, 0, 1], [0, 0, 0, 1]]]


def test_repeats_by_hand():
    days = np.array([0, 10, 30, 31, 36])
    log = log_of([[1, 1, 1, 2, 3]], timestamp=1_600_000_000 + 86_400 * days)
    features = Repeats("", TrainingData(log)).features(
        Histories(Queries.whole(log, np.array([0])), log.now), rows_of(log, 1)
    )
    met, count, *_, days_ago, _, interval, due, irregular, _, _ = features[0, 0]
    assert met == 1
    assert np.expm1([count, days_ago, interval, due, irregular]) == pytest.approx([3, 6, 15, 6 / 16, 5 / 16], rel=1e-4)


def test_label_similarity_by_hand():
    items = pl.DataFrame({"item_id": [1, 2, 3, 4], "tags": ["a|b", "a|b", "a|c", "c|d"]})
    log = log_of([[4, 1]], items)
    features = SharedLabels("tags", TrainingData(log)).features(Histories(Queries.whole(log), 0), rows_of(log, 2, 3))
    common, rare = np.log1p(4 / 3), np.log1p(4 / 2)  # "d" is on one item alone
    length = np.hypot(common, rare)
    assert features[0, :, :2] == pytest.approx(np.array([[1, 0], [common**2 / length**2, rare / length]]), rel=1e-5)


def test_an_item_that_comes_late_in_histories_has_the_higher_trend():
    log = log_of([[1, 2, 3]] * 3)
    features = Trend("", TrainingData(log)).features(
        Histories(Queries.whole(log), 0), rows_of(log, 1, 2, 3).repeat(3, 0)
    )
    assert features[0, :, 0] == pytest.approx([-1 / 6, 0, 1 / 6], abs=1e-6)


def test_without_times_no_count_is_a_feature_unless_it_is_named():
    data = TrainingData(log_of([[1, 2, 3]] * 3))
    assert list(item_layout(data)) == ["item_id", "trend"]
    assert "popularity" in item_layout(data, ["popularity"])


def test_no_later_event_changes_a_feature(shop):
    """Each case is asked again from a log in which everything from its own event on is different."""
    split, rng = hold_out(shop).split, np.random.default_rng(0)
    queries = split.next_steps().queries[::9]
    names, features = all_features(split.train, queries)
    assert {"item_id", "repeats", "popularity", "title", "brand", "price", "looks"} <= set(names)
    for at, end in enumerate(queries.ends):
        later = shop.times >= shop.times[end]
        items, times = np.where(later, rng.integers(120, size=len(shop)), shop.items), shop.times + later * DAY
        other = replace(shop, items=items.astype(np.int32), times=times)
        for own, again in zip(
            features, all_features(other.select(~split.held), replace(queries[[at]], log=other))[1], strict=True
        ):
            np.testing.assert_allclose(again[0], own[at], atol=1e-4)


def test_a_history_that_a_request_brings_has_the_features_that_training_gave_it(shop):
    events, _ = full_shop()
    split = hold_out(shop).split
    query = split.next_steps().queries[[5]]
    user, asked_at = int(shop.users.keys[query.users[0]]), shop.times[query.ends[0]] // 10**6
    history = sparrec.read(events.filter(pl.col("timestamp") < asked_at, user_id=user)).numbered_like(shop)
    for own, again in zip(*(all_features(split.train, one)[1] for one in (query, Queries.whole(history))), strict=True):
        np.testing.assert_allclose(again, own, atol=1e-5)


def test_demand_at_an_earlier_time_is_that_of_the_events_until_then(shop):
    past = by_time(shop, 0.4).train
    queries = Queries.whole(past, np.flatnonzero(past.lengths)[:3])
    histories = Histories(replace(queries, times=np.full(3, past.now)), past.now)
    then, replayed = (Popularity("", TrainingData(log, 0.0)) for log in (past, shop))
    items = np.tile(CANDIDATES, (3, 1))
    np.testing.assert_allclose(replayed.features(histories, items), then.features(histories, items), atol=1e-3)


@pytest.mark.parametrize(("second_day", "asked_on"), [(0.01, 0.01), (60, 100)])
def test_an_old_history_is_a_replay_only_where_nobody_stays_away_so_long(second_day, asked_on):
    start = 1_600_000_000
    log = log_of(
        [[1, 2], *[[3]] * 9], timestamp=(start + 86_400 * np.array([0, second_day, *range(20, 101, 10)])).astype(int)
    )
    histories = Histories(Queries.whole(log, np.array([0])), log.now, TrainingData(log).longest_pause)
    assert (histories.times[0] - start * 10**6) / DAY == pytest.approx(asked_on)

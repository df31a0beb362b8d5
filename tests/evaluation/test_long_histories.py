"""Cost follows the number of events, whoever made them."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

import sparrec
from sparrec.data import Queries
from sparrec.data.holdout import hold_out
from sparrec.data.matrices import liked_matrix
from sparrec.data.splits import by_time
from sparrec.inference.lists import top_items
from sparrec.ranking.lists import EMPTY, Mask, Pairs
from sparrec.ranking.top import FixedRanking
from sparrec.scorer.training_data import TrainingData


def with_crawler(events=18_000, pages=6000):
    """A third of the events are one user's."""
    rng, own = np.random.default_rng(0), events // 3
    users = np.append(rng.integers(1, events // 15, events - own), np.zeros(own, dtype=int))
    items = np.append(rng.integers(0, pages, events - own), rng.permutation(own) % pages)
    times = 1_700_000_000 + rng.integers(0, 90 * 86_400, events)
    return sparrec.read(pl.DataFrame({"user_id": users, "item_id": items, "timestamp": times}))


@pytest.mark.parametrize(("name", "pages"), [("popular", 6000), ("repeat", 6000), ("habit", 6000), ("itemknn", 300)])
def test_a_crawlers_history_is_not_listed_anew_for_each_case(name, pages):
    log = with_crawler(pages=pages)
    split, model = by_time(log, 0.2), sparrec.models.registry.model_class(name)()
    queries = split.next_steps().queries
    model.fit(split.train, progress=False)
    tracemalloc.start()
    top_items(model.scorer, queries, 10, seen="hide")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * (queries.ends - queries.starts).sum()  # less than one copy of each case's items


def test_a_crawler_does_not_rule_validation():
    log = with_crawler()
    holdout = hold_out(log)
    users = np.append(holdout.validation.queries.users, holdout.test.queries.users)
    assert 0 < np.mean(users == log.lengths.argmax()) < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_shared_histories_give_what_each_gives_alone(seed):
    rng = np.random.default_rng(seed)
    users, items = rng.choice(4, 600, p=[0.8, 0.1, 0.09, 0.01]), rng.integers(0, 150, 600)
    log = sparrec.read(pl.DataFrame({"user_id": users, "item_id": items, "rating": rng.integers(1, 6, 600)}))
    users = rng.integers(0, len(log.users), 60)
    cuts = np.where(rng.random(60) < 0.3, rng.integers(0, 2, 60), rng.random(60))  # some are empty, and some whole
    queries = Queries(log, users, log.offsets[users] + (cuts * log.lengths[users]).astype(int))
    count, k = len(log.catalog), int(rng.integers(1, 30))
    mask = Mask(rng.random(count) < 0.8, TrainingData(log).seen(queries, "hide"))
    ranking, liked = FixedRanking(rng.random(count)), liked_matrix(queries, 0.9, -1).toarray()
    lists, dense = ranking.top(mask, 60, k).items, np.zeros((60, count))
    mask.apply(dense)
    for row, (start, end) in enumerate(zip(queries.starts, queries.ends, strict=True)):
        free, weights = mask.allowed & ~np.isin(np.arange(count), log.items[start:end]), np.zeros(count)
        for event in range(start, end):
            weights[log.items[event]] = (1 if log.values[event] else -1) * 0.9 ** (end - 1 - event)
        assert liked[row] == pytest.approx(weights)
        assert lists[row][lists[row] != EMPTY].tolist() == ranking.order[free[ranking.order]][:k].tolist()
        assert (mask.permits(Pairs(np.full(count, row), np.arange(count))) == free).all()
        assert ((dense[row] == 0) == free).all()

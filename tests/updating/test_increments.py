"""What an update adds up equals what counting all events again gives."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import sparrec
from sparrec.data import Queries
from sparrec.data.ragged import run_starts
from sparrec.io.later import appended
from sparrec.io.merge import merged
from sparrec.models.baselines import ease
from sparrec.pipeline.cooccurrence import Cooccurrence
from sparrec.scorer import TrainingData
from sparrec.scorer.pair_counts import pair_counts
from sparrec.scorer.tastes import tastes
from sparrec.updating.update import _increment

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")
DAY = 86_400


def orders(count, users, items, first_day, days, seed):
    rng, lines = np.random.default_rng(seed), []
    for order in range(count):
        user, time = int(rng.choice(users)), 1_700_000_000 + int((first_day + days * rng.random()) * DAY)
        for item in rng.choice(items, rng.integers(1, 6)):
            kind = rng.choice(["purchase", "return"], p=[0.95, 0.05])
            lines.append((user, int(item), f"{seed}-{order}", time, str(kind)))
    return pl.DataFrame(lines, ["user_id", "item_id", "order_id", "timestamp", "event"], orient="row").sort("timestamp")


OLD = orders(500, range(80), range(60), 0, 100, seed=0)
# With new users and items, and some orders that arrive late.
NEW = pl.concat([orders(4, range(75, 80), range(60), 40, 10, 1), orders(20, range(75, 85), range(50, 66), 110, 5, 2)])


def logs(timed=True):
    return (sparrec.read(frame if timed else frame.drop("timestamp")) for frame in (OLD, NEW))


def increment_of(timed=True):
    past, later = logs(timed)
    earlier = sparrec.Popular().fit(past, progress=False).scorer
    return _increment(earlier, later, appended(past, later))


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("overlap", [0, 100])
def test_the_log_is_that_of_a_warm_start(timed, overlap):
    later = pl.concat([OLD.tail(overlap), NEW]).with_columns(store=pl.col("user_id") % 3, price=2.5)
    past, later = next(logs(timed)), sparrec.read(later if timed else later.drop("timestamp"), context=["store"])
    assert past.earlier is not None  # so that it is carried over
    added, (expected, fresh) = appended(past, later), merged(past, later)
    assert (added.log.users.keys, added.log.catalog.ids.keys) == (expected.users.keys, expected.catalog.ids.keys)
    np.testing.assert_equal(added.log.arrays, expected.arrays)
    np.testing.assert_equal(added.log.offsets, expected.offsets)
    np.testing.assert_equal(added.counts, np.bincount(expected.owners, fresh))
    np.testing.assert_equal(vars(added.log)["earlier"], expected.earlier)
    assert vars(added.log)["repeat_share"] == pytest.approx(expected.repeat_share)


def test_lists_of_old_and_new_events_keep_numbers_of_their_own():
    shown = pl.DataFrame(
        {"user_id": [1, 1, 2, 2], "item_id": [1, 2, 1, 2], "list_id": list("aabb"), "timestamp": 10**9}
    )
    later = shown.head(2).with_columns(pl.col("timestamp") + DAY)
    log = appended(sparrec.read(shown), sparrec.read(later)).log
    assert run_starts(log.lists).tolist() == [True, False] * 3 and len(set(log.lists)) == 3


@pytest.mark.parametrize("timed", [True, False])
def test_pair_counts(timed):
    def dense(pairs):
        columns = (sparse.csr_array((own, pairs.partners, pairs.starts), (66, 66)) for own in pairs.counts[:-1].T)
        return np.array([table.toarray() for table in columns])

    increment = increment_of(timed)
    added, counted = pair_counts(increment.earlier).after(increment), pair_counts(increment.data)
    np.testing.assert_allclose(dense(added), dense(counted), atol=1e-4)
    np.testing.assert_allclose(added.orders, counted.orders, rtol=1e-4)
    np.testing.assert_allclose(added.totals, counted.totals, rtol=1e-4)


def test_cooccurrence():
    increment = increment_of()
    added, counted = Cooccurrence("item_id", increment.earlier).after(increment), Cooccurrence("x", increment.data)
    met = added.learned["counts"][:-1].any(1)  # a late event may have come between two others
    np.testing.assert_equal(added.learned["pairs"][met], counted.learned["pairs"])
    np.testing.assert_equal(added.learned["counts"][:-1][met], counted.learned["counts"][:-1])
    np.testing.assert_equal(added.learned["events"], counted.learned["events"])


def test_the_svd_is_close_to_a_new_one():
    def products(space):
        table = space.embeddings[space.rows_of(np.arange(66))]
        return table @ table.T

    increment = increment_of()
    old, new = tastes(increment.earlier), products(tastes(increment.data))
    assert np.linalg.norm(products(old.after(increment)) - new) < 0.2 * np.linalg.norm(products(old) - new)
    np.testing.assert_equal(products(old._replace(squares=None).after(increment)), new)  # of an earlier file


def test_ease_is_exact_without_a_new_solution(monkeypatch):
    past, later = logs()
    model = sparrec.EASE(l2=5, trend=0).fit(past, progress=False)
    with monkeypatch.context() as patched:
        patched.delattr(ease, "inverse_of")
        updated = model.update(later, progress=False)
    solved = sparrec.EASE(l2=5, trend=0).fit(updated.log, progress=False)
    np.testing.assert_allclose(updated.scorer.weights, solved.scorer.weights, atol=1e-5)


def test_pruned_ease_is_solved_anew_once_the_log_has_grown_by_a_tenth():
    model = sparrec.EASE(l2=5, trend=0, density=0.5).fit(next(logs()), progress=False)
    once = model.update(NEW, progress=False)
    twice = once.update(orders(35, range(80), range(66), 116, 2, seed=3), progress=False)
    assert once.scorer.weights is model.scorer.weights and twice.scorer.weights.shape == (66, 66)


def test_neighbours_take_in_new_pairs_and_keep_the_old():
    walks = pl.DataFrame({"user_id": np.arange(400) // 2, "item_id": np.arange(400) % 20})
    model = sparrec.FPMC(dim=4, epochs=1, neighbours=0.4).fit(sparrec.read(walks), progress=False)
    later = pl.DataFrame({"user_id": 1000 + np.arange(40) // 2, "item_id": [0, 77] * 20})
    updated = model.update(later, progress=False)
    log = updated.log
    _, items, shares = updated.scorer.neighbours.near(Queries(log, np.array([0]), np.array([1])))
    assert {log.catalog.ids.keys[item]: share for item, share in zip(items, shares, strict=True)} == pytest.approx(
        {"1": 20 / 43, "77": 20 / 43}, abs=0.02
    )


def test_a_sample_has_all_new_events_and_does_not_grow_with_the_history():
    def drawn(increment):
        return increment.drawn(100, 5, np.random.default_rng(0)).log

    increment, (past, later) = increment_of(), logs()
    longer = sparrec.read(pl.concat([OLD, *(orders(500, range(300), range(60), -100, 90, seed) for seed in (5, 6))]))
    earlier = replace(increment, earlier=TrainingData(longer))
    added = appended(longer, later)
    large = drawn(replace(earlier, data=TrainingData(added.log), source=added.log, counts=added.counts))
    for sample in (drawn(increment), large):
        assert np.count_nonzero(sample.times > past.now) == np.count_nonzero(later.times > past.now)
        assert len(later) + 100 <= len(sample) <= len(later) + 105 + 5 * len(later.users)

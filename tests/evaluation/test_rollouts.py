import math

import numpy as np
import polars as pl
import pytest
from simulation.worlds import certain_world, clickbait_simulator

import sparrec
from sparrec.evaluation.rollouts import list_metrics, play_in

LOG = sparrec.read(pl.DataFrame({"user_id": 1, "item_id": range(8)}))


def ranking(*items):
    """A model that shows these in this order, and whose catalogue has them in another."""
    events = [item for place, item in enumerate(items[::-1]) for _ in range(place + 1)]
    log = sparrec.read(pl.DataFrame({"user_id": range(len(events)), "item_id": events}))
    return sparrec.Popular().fit(log, progress=False)


def played(model, lists=None):
    return play_in({"model": model}, certain_world(), LOG, 10, lists).row(0, named=True)


def test_map_and_ndcg_by_hand():
    found = list_metrics(np.array([[1.0, 0, 5], [0, 0, 0]]), top=5)
    assert found["map"] == pytest.approx((1 + 2 / 3) / 3 / 2)
    assert found["ndcg"] == pytest.approx((1 + 5 / 2) / (5 * (1 + 1 / math.log2(3) + 1 / 2)) / 2)


def test_a_visit_earns_until_the_visitor_leaves():
    # The visitor already has 7, and leaves after 1 3 | 4 0, before a third list could show 2.
    row = played(ranking(7, 1, 3, 4, 0, 2, 5, 6))
    assert (row["reward"], row["low"], row["high"], row["lists"]) == (6, 6, 6, 2)
    assert row["map"] == pytest.approx((1 + 2 / 4) / 6)
    assert row["ndcg"] == pytest.approx((1 + 5 / math.log2(5)) / sum(5 / math.log2(n) for n in range(2, 8)))


@pytest.mark.parametrize(("lists", "reward"), [(1, 1), (3, 7), (6, 7)])
def test_with_a_number_of_lists_nobody_leaves(lists, reward):
    row = played(ranking(7, 1, 3, 4, 0, 2, 5, 6), lists)
    assert (row["reward"], row["lists"]) == (reward, lists)


def test_a_model_of_another_catalogue_shows_the_items_that_both_have():
    row = played(ranking(100, 2, 101, 0, 102))
    assert (row["reward"], row["map"]) == pytest.approx((6, 2 / 6))


def test_a_model_is_given_the_clicks_of_the_visit():
    # 7 goes with 1 and 3, and only through 1 is 0 reached. Without that, the popular 4 and 5 would come next.
    pairs = [[7, 1], [7, 3], [1, 0]] * 2 + [[4, 5]] * 9
    log = sparrec.read(pl.DataFrame({"user_id": np.arange(len(pairs)).repeat(2), "item_id": np.ravel(pairs)}))
    assert played(sparrec.ItemKNN(fade=1).fit(log, progress=False))["reward"] == 6


def test_a_model_of_another_shop_is_refused():
    with pytest.raises(sparrec.InputError, match="knows no item"):
        played(ranking(100, 101))


def test_all_models_meet_the_same_visitors_and_the_seed_picks_them():
    simulator = clickbait_simulator()
    model = sparrec.Popular().fit(simulator.log, progress=False)
    first, again, other = (sparrec.play({"a": model, "b": model}, simulator, 100, seed=seed) for seed in (0, 0, 1))
    assert first["model"].to_list() == ["a", "b", "random"]
    assert first.row(0)[1:] == first.row(1)[1:]
    assert first.equals(again)
    assert first["reward"][0] != other["reward"][0]
    assert (first["low"] < first["reward"]).all()


@pytest.mark.parametrize("size", [{"visits": 1}, {"visits": 10**6}, {"lists": 0}, {"lists": 201}])
def test_a_size_past_the_limits_is_refused(size):
    with pytest.raises(sparrec.InputError, match="must be from"):
        play_in({}, certain_world(), LOG, **{"visits": 10} | size)


def test_a_model_is_not_lost_to_the_row_of_random_lists():
    with pytest.raises(sparrec.InputError, match="'random' is kept"):
        play_in({"random": ranking(1)}, certain_world(), LOG, 10)

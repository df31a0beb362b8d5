import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import sparrec

pytestmark = pytest.mark.filterwarnings("ignore:This log cannot tell")

CLICKS = np.array([0.05, 0.1, 0.2, 0.4])  # by item, in the first slot; the second gets half


def ranking(*items):
    events = [item for place, item in enumerate(items) for _ in range(len(items) - place)]
    log = sparrec.read(pl.DataFrame({"user_id": range(len(events)), "item_id": events}))
    return sparrec.Popular().fit(log, progress=False)


def five(**changes):
    """Each row is a user, and a fold, of its own."""
    columns = {"item_id": list("aabbb"), "click": [1, 0, 1, 0, 0], "propensity": [0.25, 0.5, 0.5, 0.5, 0.5]}
    return pl.DataFrame(columns | changes)


def figures(frame, model, column="value"):
    return dict(frame.filter(pl.col("model") == model).select("estimator", column).rows())


def estimated(events, model=None, **options):
    return sparrec.estimate({"model": model} if model else {}, sparrec.read(events), **options)


def test_the_estimators_by_hand():
    frame = estimated(five(), ranking("a", "b"))  # its weights are 4, 2, 0, 0, 0
    # From the other four rows, a's mean is drawn to theirs by 8 showings where they hold one click, and by 4 if two.
    means = np.array([(0 + 2) / (1 + 8), (1 + 2) / (1 + 4), (1 + 2) / (2 + 8), (1 + 2) / (2 + 4), (1 + 2) / (2 + 4)])
    robust = (means.sum() + 4 * (1 - means[0]) + 2 * (0 - means[1])) / 5
    assert figures(frame, "model") == pytest.approx({"ips": 4 / 5, "snips": 4 / 6, "dr": robust})
    assert figures(frame, "model", "effective_samples")["ips"] == pytest.approx(6**2 / (16 + 4))
    assert figures(frame, "logged") == {"mean": 2 / 5}
    assert figures(frame, "random")["ips"] == pytest.approx((2 + 1) / 5)


def test_exploring_mixes_the_model_with_random_lists():
    assert figures(estimated(five(), ranking("a", "b"), explore=0.5), "model")["ips"] == pytest.approx((3 + 0.5) / 5)
    with pytest.raises(sparrec.InputError, match="share from 0 to 1"):
        estimated(five(), explore=2)


def test_they_find_the_truth_behind_a_log_that_favours_poor_items():
    rng, chances, count = np.random.default_rng(0), np.array([0.5, 0.25, 0.15, 0.1]), 3000
    first = rng.choice(4, count, p=chances)
    items, slots = np.column_stack([first, (first + 1) % 4]).ravel(), np.tile([0, 1], count)
    events = {
        "list_id": np.arange(count).repeat(2),
        "position": slots + 1,
        "item_id": items,
        "propensity": chances[first].repeat(2),
        "click": rng.random(2 * count) < CLICKS[items] / (1 + slots),
    }
    frame = estimated(pl.DataFrame(events), ranking(3, 2, 1, 0))
    assert frame["reliable"].all()
    for model, truth in {"model": (0.4 + 0.2 / 2) / 2, "random": 0.75 * CLICKS.mean()}.items():
        for row in frame.filter(pl.col("model") == model).iter_rows(named=True):
            assert figures(frame, "logged")["mean"] < row["low"] < truth < row["high"] < 1.3 * truth


@pytest.mark.parametrize("place", [{}, {"position": 1}])
def test_a_click_in_a_row_of_its_own_counts_for_its_showing(place):
    events = {"user_id": 1, "item_id": list("abbb"), "event": ["impression"] * 3 + ["click"]}
    frame = estimated(pl.DataFrame(events | place | {"propensity": [0.5, 0.5, 0.5, None]}))
    assert figures(frame, "random")["ips"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (five(propensity=[0.0, 0.5, 0.5, 0.5, 0.5]), "propensity of 0"),
        (five(propensity=1.5), "not a probability"),
        (five(user_id=1).drop("propensity"), "no propensities.*columns={'propensity': 'HEADER'}"),
    ],
)
def test_impossible_and_absent_propensities_are_named(events, message):
    with pytest.raises(sparrec.InputError, match=message):
        estimated(events)


def test_a_showing_without_a_propensity_is_left_out_aloud():
    with pytest.warns(sparrec.Notice, match="left out for having no propensity.*: 1"):
        frame = estimated(five(position=1, propensity=[None, 0.5, 0.5, 0.5, 0.5]))
    assert figures(frame, "logged") == {"mean": 1 / 4}


def test_a_small_log_cannot_tell():
    with pytest.warns(sparrec.Notice, match="cannot tell what model would earn.* 2 effective samples.*only 5 users"):
        frame = estimated(five(), ranking("a", "b"))
    assert not frame["reliable"].any()
    assert frame["low"].is_null().all()


def test_a_log_cannot_tell_of_an_item_that_it_never_showed():
    with pytest.warns(sparrec.Notice, match="cannot tell what model would earn.*mean weight is 0"):
        frame = estimated(pl.concat([five()] * 100), ranking("new", "a"))
    assert figures(frame, "model")["snips"] is None
    assert figures(frame, "random", "reliable")["ips"]


def test_a_model_that_learned_from_these_events_is_pointed_out():
    log = sparrec.read(five())
    with pytest.warns(sparrec.Notice, match="these very events"):
        sparrec.estimate({"model": sparrec.Popular().fit(log, progress=False)}, log)


def test_a_model_is_not_lost_to_the_row_of_random_lists():
    with pytest.raises(sparrec.InputError, match="'random' is kept"):
        sparrec.estimate({"random": ranking("a")}, sparrec.read(five()))


@pytest.mark.skipif("SPARREC_DATA" not in os.environ, reason="SPARREC_DATA names no folder of public data")
def test_the_known_figures_of_the_open_bandit_sample():
    frame = estimated(Path(os.environ["SPARREC_DATA"]) / "open-bandit/bts.csv.gz")
    found = figures(frame, "random")
    assert (found["ips"], found["snips"]) == pytest.approx((0.00236, 0.00233), abs=5e-6)
    assert figures(frame, "random", "high")["ips"] > 0.0038  # what random lists earned when they were really shown

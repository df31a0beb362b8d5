"""The protocol for new items."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import sparrec
from sparrec.data.splits import NewItems
from sparrec.evaluation.audiences import AudienceComparison
from sparrec.evaluation.results import RunResult


@pytest.fixture(scope="module")
def log():
    """User u likes most items of brand u % 5."""
    chances = 0.8 * (np.arange(100)[:, None] % 5 == np.arange(150) % 5)
    users, items = np.nonzero(np.random.default_rng(0).random(chances.shape) < chances)
    catalog = pl.DataFrame({"item_id": range(150), "brand": list("abcde") * 30})
    return sparrec.read(pl.DataFrame({"user_id": users, "item_id": items}), catalog)


def test_attributes_beat_activity_where_they_matter(log):
    result = sparrec.compare_audiences(log, ["userpop", "ridge"], seeds=[0, 1], progress=False)
    ridge = result.figure("ridge")
    assert ridge["low"] < ridge["value"] == pytest.approx(0.8, abs=0.07)
    assert 0.4 < ridge["difference_low"] < ridge["difference"] < ridge["difference_high"]
    assert result.against("ridge").figure("userpop")["difference"] == pytest.approx(-ridge["difference"])
    assert len(result.frame) == 2 * 3 * 2
    assert str(result).startswith("30 new items") and "against userpop" in str(result)


def test_training_sees_nothing_of_the_new_items_and_a_cache_spares_it(log, tmp_path):
    trained_on = []

    class Watched(sparrec.Ridge):
        def fit(self, log, *arguments, **options):
            trained_on.append(log)
            return super().fit(log, *arguments, **options)

    first, again, other = (
        sparrec.compare_audiences(log, [Watched()], split_seed=seed, cache=tmp_path, progress=False)
        for seed in (0, 0, 1)
    )
    assert_frame_equal(first.frame, again.frame)
    for result, train in zip((first, other), trained_on, strict=True):
        new = set(result.new.log.catalog[result.new.items].ids.keys)
        assert (len(new), len(train.catalog)) == (30, 120)
        assert new.isdisjoint(train.catalog.ids.keys)
        assert len(train) == len(log) - len(result.new.fans[0])


def test_figures_by_hand():
    """The item's fans are users 0 and 2, once each. They are listed second and third."""
    events = pl.DataFrame({"user_id": [0, 0, 1, 2], "item_id": 5, "rating": [5, 4, 1, 5]})
    runs = {"model": [RunResult(0, 1.0, {}, [], np.array([[1, 0, 2]]))]}
    frame = AudienceComparison(NewItems(sparrec.read(events), np.array([0])), [3], runs, "model").frame
    gain = 1 / np.log2(3)
    expected = {"precision": 2 / 3, "map": (1 / 2 + 2 / 3) / 2, "ndcg": (gain + 1 / 2) / (1 + gain)}
    assert dict(frame.select("metric", "value").rows()) == pytest.approx(expected)
    assert frame["low"].is_null().all()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["ease"], {}, "cannot find an audience"),
        (["ridge"], {"share": 0.001}, "too few liked items"),
        (["ridge"], {"share": 1}, "between 0 and 1"),
        (["ridge"], {"reference": "rigde"}, "Did you mean 'ridge'"),
    ],
)
def test_a_bad_request_is_named(log, models, options, message):
    with pytest.raises(sparrec.InputError, match=message):
        sparrec.compare_audiences(log, models, **options)

import numpy as np
import polars as pl
import pytest
from sketches import events_of, log_of

import sparrec
from sparrec.data import Queries
from sparrec.models.sequential import neighbours
from sparrec.models.sequential.neighbours import FADING, SHRINKAGE, Neighbours

SMALL = {"dim": 8, "layers": 1, "epochs": 1}


def near(log, user):
    _, items, chances = Neighbours.of(log).near(Queries.whole(log, log.users.find([user])))
    return {log.catalog.ids.keys[item]: chance for item, chance in zip(items, chances, strict=True)}


def test_shares_worked_out_by_hand():
    log = log_of(anna="a b c", ben="b a", cleo="a", dana="x")
    assert near(log, "cleo") == pytest.approx({"b": 2 / (2.5 + SHRINKAGE), "c": 0.5 / (2.5 + SHRINKAGE)})
    assert near(log, "ben")["c"] == pytest.approx((0.5 / (2.5 + SHRINKAGE) + FADING / (3 + SHRINKAGE)) / (1 + FADING))
    assert near(log, "dana") == {}


def test_only_the_closest_neighbours_are_kept(monkeypatch):
    monkeypatch.setattr(neighbours, "KEPT", 2)
    assert set(near(log_of(anna="e d a b c", ben="a"), "ben")) == {"d", "b"}


@pytest.mark.parametrize("repeats", ["off", "events"])
def test_neighbours_gain_chance_and_all_chances_still_sum_to_one(repeats):
    log = sparrec.read(events_of(anna="a b", ben="c d e", cleo="f g", dana="g a"))
    plain, mixed = (
        sparrec.SASRec(**SMALL, early_stopping=False, repeats=repeats, neighbours=share)
        .fit(log, progress=False)
        .recommend(["dana"], seen="keep")
        for share in (0, 0.5)
    )
    assert mixed["score"].sum() == pytest.approx(1)
    ratios = dict(mixed.join(plain, on="item_id").select("item_id", pl.col("score") / pl.col("score_right")).rows())
    assert ratios["c"] == pytest.approx(ratios["d"], rel=1e-4)
    assert ratios["c"] < 1
    assert min(ratios["b"], ratios["f"]) > 1.01 * ratios["c"]


def test_validation_takes_them_up_where_the_network_has_not_learned_the_pairs():
    pairs = np.random.default_rng(0).integers(200, size=1000)
    events = events_of(**{f"user{user}": f"a{pair}@{user} b{pair}@{user}" for user, pair in enumerate(pairs)})
    model = sparrec.SASRec(**SMALL, learning_rate=1e-5).fit(sparrec.read(events), progress=False)
    assert model.settings.neighbours > 0
    assert model.recommend(history=[{"item_id": f"a{pairs[-1]}"}], k=1)["item_id"].item() == f"b{pairs[-1]}"

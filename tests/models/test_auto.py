"""What auto tries, what it chooses, and what its re-ranker makes of that."""

import re

import numpy as np
import polars as pl
import pytest
from planted import planted
from polars.testing import assert_frame_equal

import sparrec
from sparrec.cli import main
from sparrec.data.holdout import hold_out
from sparrec.models.auto.blend import fused
from sparrec.models.auto.shortlist import shortlist
from sparrec.models.auto.trials import Trials, _hopeless, clearly_better
from sparrec.models.registry import model_class
from sparrec.scorer import TrainingData
from sparrec.simulation.shop import demo_shop
from sparrec.training import Run

FAST = {"device": "cpu", "progress": False}


@pytest.fixture(scope="module")
def two_habits():
    """Half of the people go back to their first item. The others end on one of three bestsellers."""
    rng, users = np.random.default_rng(0), np.arange(600)
    histories = rng.integers(3, 2000, size=(600, 15))
    histories[:, 5] = histories[:, 0]
    histories[:, -1] = np.where(users % 2, histories[:, 0], rng.integers(3, size=600))
    strangers = pl.DataFrame({"user_id": 600 + np.arange(90), "item_id": np.arange(90) % 3})
    return pl.concat([pl.DataFrame({"user_id": np.repeat(users, 15), "item_id": histories.ravel()}), strangers])


@pytest.fixture(scope="module")
def blend(two_habits):
    return sparrec.Auto(models="popular, repeat").fit(sparrec.read(two_habits), **FAST)


def test_the_field_follows_from_the_log():
    assert list(shortlist(sparrec.read(*demo_shop(100)), "next", 600)[0]) == [
        *("popular", "repeat", "habit", "ease", "cog4rec", "gru4rec", "lsic")
    ]
    field, _ = shortlist(sparrec.read(planted("sequence")[0]), "next", 5)
    assert list(field) == ["popular", "ease", "sasrec", "gru4rec"]
    assert field["ease"].requested.max_items < 2000


def test_it_picks_the_network_where_order_matters():
    events, following = planted("sequence")
    model = sparrec.Auto(models="popular,sasrec", epochs=6).fit(sparrec.read(events), **FAST)
    assert list(model.scorer.weights) == ["sasrec"]
    assert model.choice.startswith("auto chose sasrec") and "The best simple rule, popular" in model.choice
    assert len(model.recommend(k=1).join(following, on=["user_id", "item_id"])) >= 0.9 * len(following)
    assert model.similar([0])["basis"][0] == "vectors"


def test_it_says_when_no_model_beats_a_rule():
    model = sparrec.Auto(models="repeat,popular,ease").fit(sparrec.read(planted("repeats")[0]), **FAST)
    assert list(model.scorer.weights) == ["repeat"] and "No model beat this simple rule" in model.choice


def test_its_reranker_joins_what_different_models_know():
    """An event is on the user's favourite, on one of five bestsellers, or on anything."""
    rng, users = np.random.default_rng(0), np.arange(800).repeat(8)
    kinds = [100 + users, rng.integers(5, size=len(users)), rng.integers(1000, 3000, size=len(users))]
    events = pl.DataFrame(
        {"user_id": users, "item_id": np.choose(rng.choice(3, len(users), p=[0.4, 0.25, 0.35]), kinds)}
    )

    # A favourite that came only once cannot be told from a stray item.
    plain = events.filter(pl.col("item_id") == 100 + pl.col("user_id")).filter(pl.len().over("user_id") > 1)["user_id"]

    def right(**settings):
        model = sparrec.Auto(models="popular, repeat", **settings).fit(sparrec.read(events), **FAST)
        assert all(len(member.log) == len(events) for member in model.scorer.parts)
        return (model.recommend(plain, k=6)["item_id"] < 1000).mean()

    assert right() > 0.9 > 0.7 > right(rerank=False)


def test_a_model_that_finds_what_the_leader_misses_adds_candidates():
    """Most people return to an item of their own. The others go on in a set of items, which `ease` knows."""
    rng, users = np.random.default_rng(0), np.arange(1500)
    histories = rng.permuted(rng.integers(100, size=(1500, 1)) * 5 + np.arange(5), axis=1)
    histories[:, 0] = histories[:, 2] = 500 + users
    histories[:, -1] = np.where(users % 4, histories[:, 0], histories[:, -1])
    events = pl.DataFrame({"user_id": np.repeat(users, 5), "item_id": histories.ravel()})
    model = sparrec.Auto(models="popular,repeat,ease").fit(sparrec.read(events), **FAST)
    assert {"repeat", "ease"} <= set(model.scorer.members)
    assert "adds candidates" in model.trials["outcome"] and model.trials["weight"].sum() == 1
    repeats, new = map(float, re.findall(r"it has ([\d.]+\d)", model.choice))
    assert repeats > 0.9 and new > 0.5 and "On first-time items" in model.choice

    alone = sparrec.Auto(models="popular,repeat,ease", rerank=False).fit(sparrec.read(events), **FAST)
    assert len(alone.scorer.parts) == 1 and alone.scorer.reranker is None


def test_no_further_network_starts_once_a_count_has_beaten_the_first():
    log = sparrec.read(planted("popularity")[0])
    trials = Trials(TrainingData((holdout := hold_out(log)).split.train), holdout.validation, Run(progress=False))
    trials.run.time_limit = 600
    for name, settings in {"popular": {}, "bpr": {"epochs": 1, "learning_rate": 1e-9}, "gru4rec": {}}.items():
        scorer = model_class(name)(**settings).scorer
        scorer.settings = scorer.settings_for(log)
        trials.train(name, scorer, asked_for=False)
    assert trials.leader == "popular" and trials.held["gru4rec"].outcome.startswith("not started")


def test_without_blending_one_model_is_kept(two_habits):
    assert (
        len(sparrec.Auto(models="popular,repeat", blend=False).fit(sparrec.read(two_habits), **FAST).scorer.parts) == 1
    )


def test_it_is_saved_whole(blend, tmp_path):
    blend.save(tmp_path / "blend")
    loaded = sparrec.load(tmp_path / "blend")
    assert_frame_equal(loaded.recommend([1, 2]), blend.recommend([1, 2]))
    assert (loaded.choice, loaded.trials.rows()) == (blend.choice, blend.trials.rows())


def test_a_blend_of_ranks_from_an_earlier_release_answers_and_fills_long_and_filtered_lists(two_habits, tmp_path):
    log = sparrec.read(two_habits)
    old = sparrec.Auto(models="popular", rerank=False).fit(log, **FAST)
    old.scorer.members["repeat"] = sparrec.Repeat(order="frequent").fit(log, **FAST).scorer
    old.scorer.weights = {"popular": 0.5, "repeat": 0.5}
    old.save(tmp_path / "old")
    old = sparrec.load(tmp_path / "old")
    assert {0, 1, 2, two_habits.filter(user_id=1)["item_id"][0]} <= set(old.recommend([1])["item_id"])
    everything = old.recommend([1], 5000)["item_id"].to_list()
    assert len(set(everything)) == len(everything) == len(old.log.catalog)
    assert old.recommend([1], 5, block=everything[:200])["item_id"].to_list() == everything[200:205]


def test_fusion_by_hand():
    pairs, scores = fused({"a": np.array([[7, 3]]), "b": np.array([[3, -1]])}, {"a": 0.75, "b": 0.25})
    assert dict(zip(pairs.items, scores, strict=True)) == pytest.approx({7: 0.75 / 5, 3: 0.75 / 6 + 0.25 / 5})


def test_a_gain_that_rests_on_one_user_is_not_clear():
    gains, none = np.repeat([1.0, 0.0], [20, 80]), np.zeros(100)
    assert clearly_better(gains, none, np.arange(100))
    assert not clearly_better(gains, none, np.arange(100) // 20)


def test_only_a_stalled_candidate_far_behind_is_dropped():
    assert _hopeless([0.1, 0.11, 0.11, 0.11], bar=0.2)
    assert not _hopeless([0.02, 0.05, 0.08, 0.11], bar=0.2)
    assert not _hopeless([0.18] * 4, bar=0.2)


def test_a_candidate_that_fails_is_reported_and_the_rest_go_on(monkeypatch):
    def fail(*_):
        raise MemoryError("too large")

    monkeypatch.setattr(sparrec.EASE.scorer_type, "learn", fail)
    log = sparrec.read(planted("popularity")[0])
    model = sparrec.Auto(models="ease,popular").fit(log, **FAST)
    assert model.trials["outcome"].to_list() == ["failed: too large", "chosen"]
    with pytest.raises(sparrec.TrainingError, match="No candidate"):
        sparrec.Auto(models="ease").fit(log, **FAST)


def test_a_small_log_gets_a_model_and_a_warning():
    with pytest.warns(sparrec.Notice, match="too small to tell models apart"):
        assert len(sparrec.Auto().fit(sparrec.read(planted("taste")[0][:80]), **FAST).recommend([0])) == 10


@pytest.mark.parametrize(("names", "message"), [("sasrek", "Did you mean 'sasrec'"), ("lara", "cannot judge lara")])
def test_an_unfit_candidate_is_named(names, message):
    with pytest.raises(sparrec.InputError, match=message):
        sparrec.Auto(models=names).fit(sparrec.read(planted("taste")[0]), **FAST)


@pytest.mark.parametrize(("setting", "name"), [("models=popular", "auto"), ("dim=4", "cog4rec")])
def test_train_takes_auto_unless_the_settings_are_a_networks(setting, name, tmp_path, capsys):
    planted("popularity")[0].write_csv(tmp_path / "events.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["train", f"{tmp_path}/events.csv", "--out", f"{tmp_path}/m", "--set", setting, "--set", "epochs=1"])
    assert sparrec.load(tmp_path / "m").name == name
    assert ("auto chose popular" in capsys.readouterr().err) == (name == "auto")


def test_a_candidate_that_cannot_fit_in_memory_is_left_out_before_it_starts(two_habits, monkeypatch):
    monkeypatch.setenv("SPARREC_MEMORY_GB", "0.01")
    model = sparrec.Auto(models="popular, ease").fit(sparrec.read(two_habits), **FAST)
    assert list(model.scorer.members) == ["popular"]
    assert "Lower max_items" in model.trials.filter(model="ease")["outcome"].item()

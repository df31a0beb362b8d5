"""A comparison of many models: who takes part, their time, their failures, and the figures beyond accuracy."""

import json
from math import log2
from types import SimpleNamespace

import numpy as np
import pytest
from planted import planted
from sketches import log_of

import sparrec
from sparrec import Popular, compare
from sparrec.evaluation import budget
from sparrec.evaluation.model_selection import ablations, suitable_models, with_baselines
from sparrec.evaluation.segments import segments_of
from sparrec.progress import showing
from sparrec.simulation.shop import demo_shop


@pytest.fixture(scope="module")
def shop():
    return sparrec.read(*demo_shop(100))


@pytest.fixture(scope="module")
def tiny():
    """Training has a four times, b twice, c and d once. Only a is popular."""
    return log_of(anna="a a a a a", ben="b b c", cara="c new", dan="d a")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(budget, "time", clock)
    return clock


def acting(action):
    class Acting(sparrec.ItemKNN):
        def learn(self, run, validate):
            action(run)
            super().learn(run, validate)

        def learn_rest(self, run, holdout):
            super().learn(run, None)

    return Acting()


def fail(run):
    raise MemoryError("too large")


def test_the_field_follows_the_log(shop, tiny):
    candidates = with_baselines(suitable_models(shop)[0])
    assert ablations(candidates) == {
        name: f"{name} without partner" for name in ("cog4rec", "mfgan", "lsic", "lara", "lird")
    }
    assert list(candidates)[:4] == ["popular", "repeat", "habit", "itemknn"]
    names, notes = suitable_models(tiny)
    assert names == ["habit", "itemknn", "ease", "sasrec", "cog4rec", "mfgan"]
    assert [note.split()[0] for note in notes] == ["lsic", "lara", "lird"]


def test_a_twin_differs_in_nothing_but_its_partner():
    candidates = {"a": sparrec.COG4Rec(dim=8), "b": sparrec.COG4Rec(dim=16, partner=False)}
    assert ablations(candidates) == {}
    assert ablations(candidates | {"c": sparrec.COG4Rec(dim=8, partner=False)}) == {"a": "c"}


def test_a_model_that_fails_is_reported_and_the_rest_go_on(tiny):
    result = compare({"broken": acting(fail), "lara": sparrec.LARA(), "popular": Popular()}, tiny)
    assert list(result.runs) == ["popular"]
    assert "too large" in result.failures["broken"]
    assert "needs the items' attributes" in json.loads(result.to_json())["failures"]["lara"]
    with pytest.raises(sparrec.TrainingError, match="too large"):
        compare({"one": acting(fail), "two": acting(fail)}, tiny)


def test_spare_time_is_passed_on_and_a_model_left_without_any_is_reported(tiny, clock, monkeypatch):
    limits = []
    monkeypatch.setattr(budget, "OVERRUN", 100)

    def taking(seconds):
        def spend(run):
            limits.append(run.time_limit)
            clock.now += seconds

        return acting(spend)

    result = compare({"quick": taking(10), "slow": taking(200), "late": taking(1), "rule": Popular()}, tiny, budget=90)
    assert limits == pytest.approx(budget.TRAINING_SHARE * np.array([90 / 3, 80 / 2]))
    assert (list(result.runs), list(result.failures)) == (["quick", "slow", "rule"], ["late"])


def test_a_model_that_overruns_is_stopped_while_there_is_time_for_the_rest(tiny, clock):
    def endless(run):
        with showing("Working", False) as advance:
            for _ in range(1000):
                clock.now += 1
                advance(0, "")

    result = compare({"endless": acting(endless), "a": sparrec.ItemKNN(), "b": sparrec.ItemKNN()}, tiny, budget=90)
    assert list(result.runs) == ["a", "b"]
    assert result.failures == {"endless": "It ran out of time, and was stopped after 46 seconds."}


def test_a_verdict_opens_with_the_models_that_had_no_full_turn_and_holds_nothing_against_them(shop, clock):
    class Slow(sparrec.Repeat):
        def learn(self, run, validate):
            clock.now += 50
            super().learn(run, validate)

    late = compare({"popular": Popular(), "repeat": Slow(), "ease": sparrec.EASE()}, shop, budget=40, share=0.5)
    cut_short = compare(["popular", "repeat", "als"], shop, time_limit=1e-6, share=0.5)
    for result, opening in ((late, "No result for ease."), (cut_short, "Cut short by the time limit: als.")):
        assert result.conclusion.headline.startswith(f"{opening} It is still open whether a model beats")
        assert repr(result).startswith(opening)
        assert "behind" not in str(result.conclusion)


def test_twins_get_the_same_time(clock):
    shared = budget.Budget(90, 3)
    assert shared.grant("cog4rec") == shared.grant("cog4rec") < shared.grant("lsic")


def test_novelty_bias_and_size_match_values_worked_out_on_paper(tiny):
    result = compare(["popular", "ease"], tiny, k=1, seen="keep")
    assert result.figure("popular", "novelty")["value"] == pytest.approx(log2((8 + 5) / (4 + 1)))
    assert result.figure("popular", "popularity_bias")["value"] == pytest.approx(1 - 2 / 4)
    weights, items, diagonal = 5 * 5 * 4, 5 * 8, 5 * 4
    assert [result.cost(name)["bytes"] for name in ("popular", "ease")] == [0, weights + items + diagonal]


def test_the_interval_of_coverage_allows_for_what_other_users_would_give():
    log = log_of(**{f"user{number}": f"a{number} b{number} c{number} a{number}" for number in range(200)})
    evaluator, rng = compare(["popular"], log).evaluator, np.random.default_rng(0)
    column = evaluator.figures.index(("all", "coverage", 10))
    marks = np.array([evaluator.score(rng.integers(600, size=(200, 1)))[:, column] for _ in range(100)])
    assert 1 < np.mean(marks.std(axis=1)) / 200**0.5 / marks.mean(axis=1).std() < 1.7  # a jackknife errs wide


def test_each_held_out_event_falls_in_the_right_segments(tiny):
    result = compare(["popular"], tiny, k=1, seen="keep")
    found = {name: "".join(np.array(list("ABCD"))[marks]) for name, marks in segments_of(result.evaluator).items()}
    assert found == {
        "light users": "CD",
        "heavy users": "AB",
        "new items": "C",
        "rare items": "B",
        "popular items": "AD",
        "repeats": "A",
        "discoveries": "BCD",
    }
    hits = dict(result.segments.filter(events="all", metric="hr").select("segment", "value").rows())
    assert [hits[name] for name in ("heavy users", "rare items", "discoveries")] == pytest.approx([1 / 2, 0, 1 / 3])


def test_users_held_out_whole_are_new(shop):
    assert [name for name in segments_of(compare(["popular"], shop, split="user").evaluator) if "users" in name] == [
        "new users"
    ]


def test_the_conclusion_names_a_winner_or_says_that_there_is_none(shop, tiny):
    won = compare(["popular", "itemknn"], sparrec.read(planted("taste")[0])).conclusion
    assert (won.model, won.headline) == ("itemknn", "itemknn beats the simple rule, popular.")
    lost = compare(["popular", "repeat", "ease"], shop).conclusion
    assert (lost.model, lost.headline) == ("repeat", "No model beat the simple rule, repeat.")
    small = compare(["ease", "popular"], tiny).conclusion
    assert (small.model, small.headline) == ("popular", "This log is too small to tell models apart.")

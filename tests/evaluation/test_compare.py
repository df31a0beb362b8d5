import json
from math import log2

import numpy as np
import polars as pl
import pytest
from sketches import log_of

import sparrec
from sparrec import Popular, Repeat, compare
from sparrec.data.splits import by_last_event
from sparrec.evaluation.bootstrap import interval, p_value, resampled_means
from sparrec.ranking.top import FixedRanking
from sparrec.simulation.shop import demo_shop


class Lottery(Popular):
    """A list that follows from the seed alone."""

    name = "lottery"

    def learn(self, run, validate):
        self.popularity = FixedRanking(np.random.default_rng(run.seed).random(len(self.log.catalog)))


@pytest.fixture(scope="module")
def shop():
    return sparrec.read(*demo_shop(150))


@pytest.fixture(scope="module")
def tiny():
    """Popular lists a, b, c. The last events are in first place, second place, and unknown to training."""
    return log_of(anna="a a a a", ben="b b b$", cara="c new+")


def test_figures_match_values_worked_out_on_paper(tiny):
    result = compare(["popular"], tiny, k=[1, 10])
    second = 1 / log2(3)
    expected = {"all": (1 + second) / 3, "valued": (1 + 5 * second) / 9, "view": 1, "purchase": second, "cart": 0}
    assert dict(result.frame.filter(metric="ndcg", k=10).select("events", "value").rows()) == pytest.approx(expected)
    assert result.figure("popular", "hr", 1)["value"] == pytest.approx(1 / 3)
    assert [result.figure("popular", "coverage", k)["value"] for k in (1, 10)] == pytest.approx([1 / 3, 1])


def test_an_event_on_an_item_that_training_never_saw_is_reported(tiny):
    result = compare(["popular"], tiny)
    assert result.to_dict()["events_on_unknown_items"] == 1
    assert "count as misses: 1." in result.description


def test_the_default_split_is_by_time_where_there_are_times(shop, tiny):
    assert [compare(["popular"], log).evaluator.split.name for log in (shop, tiny)] == ["time", "last"]


def test_a_future_is_one_list_for_each_user(shop):
    result = compare(["popular"], shop, target="future").to_dict()
    assert result["cases"] == result["users"] < result["events"]


def test_a_ready_split_and_ready_cases_are_used_as_they_are(tiny):
    split = by_last_event(tiny)
    result = compare(["popular"], split, target=split.next_steps()[np.array([1])])
    assert result.figure("popular", "mrr")["value"] == 1 / 2


def test_values_are_means_over_seeds_and_the_given_model_stays_unfitted(shop):
    model = Lottery()
    singles = [compare([model], shop, seeds=seed).figure("lottery")["value"] for seed in (1, 2)]
    both = compare([model], shop, seeds=[1, 2]).figure("lottery")
    assert singles[0] != singles[1]
    assert (both["value"], both["seed_sd"]) == pytest.approx((np.mean(singles), np.std(singles, ddof=1)))
    with pytest.raises(sparrec.InputError, match="not trained"):
        model.recommend()


def test_differences_are_from_the_best_rule_or_from_any_other_model(shop):
    result = compare({"crowd": Popular(), "own": Repeat(), "twin": Repeat()}, shop)
    assert result.reference == "own"
    assert "crowd is behind own, the best simple rule" in result.verdict("crowd")
    assert "twin cannot be told apart from own" in result.verdict("twin")
    assert (result.figure("twin")["difference_high"], result.figure("twin")["p_value"]) == (0, 1)

    turned = result.against("crowd")
    row = turned.figure("own")
    assert "own beats crowd:" in turned.verdict("own")
    assert 0 < row["difference_low"] < row["difference"] < row["difference_high"]
    assert row["p_value"] < 0.01


def test_a_few_users_prove_nothing_however_many_events_they_have():
    log = log_of(**{f"user{number}": f"item{number} " * 200 for number in range(15)})
    result = compare(["repeat", "popular"], log, split="last", reference="popular")
    assert result.figure("repeat")["difference"] > 0.5
    assert "cannot be told apart" in result.verdict()


def test_intervals_are_as_wide_as_the_users_make_them_whatever_their_events():
    scores = np.random.default_rng(0).normal(0.1, 1, size=(1, 400, 1))
    for events in (1, 50):
        draws = resampled_means(scores * events, np.full((400, 1), events)).ravel()
        error = scores.std() / 20
        assert interval(draws) == pytest.approx(scores.mean() + 1.96 * error * np.array([-1, 1]), abs=0.2 * error)


def test_a_p_value_counts_both_sides():
    assert p_value(np.arange(-25, 975) + 0.5) == pytest.approx(0.05, abs=0.003)


def test_sampled_negatives_flatter_and_are_labelled_everywhere(shop):
    full, sampled = (compare(["popular", "repeat"], shop, negatives=count) for count in (None, 20))
    assert sampled.figure("popular")["value"] > 2 * full.figure("popular")["value"]
    assert set(sampled.frame["candidates"]) == {"20 sampled negatives"}
    for output in (sampled.description, sampled.verdict(), json.loads(sampled.to_json())["candidates"]):
        assert "20 sampled negatives" in output


def test_negatives_are_items_that_the_user_never_meets_and_may_run_out():
    result = compare(["popular"], log_of(anna="a b c d a", ben="a b"), negatives=100)
    keys, candidates = result.evaluator.split.log.catalog.ids.keys, result.evaluator.candidates
    assert [sorted(keys[item] for item in candidates[np.array([case])].items) for case in (0, 1)] == [
        ["a"],
        ["b", "c", "d"],
    ]


def test_a_cache_repeats_only_the_runs_that_it_lacks(shop, tmp_path, capsys):
    def trained(model=None, log=shop, **options):
        result = compare({"m": model or Repeat()}, log, cache=tmp_path / "runs", **options)
        return capsys.readouterr().err.count("Training"), result

    (count, first), (count_again, again) = trained(), trained()
    assert (count, count_again, again.to_json()) == (1, 0, first.to_json())
    next((tmp_path / "runs").iterdir()).write_bytes(b"damaged")
    assert trained()[0] == 1
    assert trained(seeds=[0, 1])[0] == 1
    assert trained(Repeat(order="frequent"))[0] == 1
    assert trained(log=sparrec.read(*demo_shop(150, seed=1)))[0] == 1
    for changed in ({"split": "last"}, {"k": 20}, {"seen": "hide"}, {"negatives": 5}, {"time_limit": 9}):
        assert trained(**changed)[0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": []}, "needs models"),
        ({"models": [Popular(), Popular()]}, "Give each a label"),
        ({"log": pl.DataFrame()}, "sparrec.read"),
        ({"reference": "populr"}, "Did you mean 'popular'"),
        ({"split": "time"}, "needs a timestamp"),
        ({"split": "random"}, "Unknown split"),
        ({"target": "past"}, "Unknown target"),
        ({"k": [10, 0]}, "k must be"),
        ({"seeds": []}, "at least one seed"),
        ({"seeds": [0.1, 0.2]}, "whole numbers"),
        ({"seeds": "0,1"}, "whole numbers"),
        ({"negatives": 0}, "1 or more"),
        ({"log": log_of(anna="a", ben="b")}, "nothing to predict"),
    ],
)
def test_a_mistake_is_named(tiny, arguments, message):
    with pytest.raises(sparrec.InputError, match=message):
        compare(**{"models": ["popular"], "log": tiny} | arguments)

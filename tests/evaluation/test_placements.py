"""Each placement that a log supports, beside its own baseline."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from orders import ORDERS, weekly_orders
from planted import planted
from sketches import events_of, log_of, questions

import sparrec
from sparrec import Habit, Pairs, Popular, Repeat
from sparrec.data.holdout import hold_out
from sparrec.evaluation import fit_and_compare, placements
from sparrec.io.archive import read_archive, write_archive

EVERY = ["next", "new", "again", "cart", "guest_cart"]
DAY = 1440  # minutes


def row(result, placement, model):
    return result.placements.filter(placement=placement, model=model).row(0, named=True)


def orders(**histories):
    """`ann="ab@0 c@7"` orders a and b on day 0, and c on day 7."""

    def lines(user, order):
        items, day = order.split("@")
        return " ".join(f"{item}$@{int(day) * DAY}#{user}{day}" for item in items)

    return events_of(**{user: " ".join(lines(user, order) for order in own.split()) for user, own in histories.items()})


@pytest.fixture(scope="module")
def log():
    return sparrec.read(weekly_orders())


@pytest.fixture(scope="module", params=[True, False], ids=["times", "no times"])
def compared(request):
    log = sparrec.read(weekly_orders(timed=request.param))
    return sparrec.compare(["popular", "habit", "itemknn"], log, share=1 / ORDERS, progress=False)


def test_figures_match_values_worked_out_on_paper():
    # Of all time, the best sellers are a, b, c and d. The newest tenth of the lines are dan's of d.
    past = orders(ann="ab@0 ab@10", bob="ac@0 abc@10", cy="abc@0", dan="d@20 d@21")
    model = Popular(period="all").fit(sparrec.read(past))
    result = sparrec.evaluate(model, orders(ann="bd@30", cy="cd@30"), k=2)
    second = 1 / np.log2(3)
    expected = {
        "next": (second / (1 + second) / 2, 2),  # both get a b
        "new": ((second + 1) / 2, 2),  # ann gets c d, and cy d
        "again": (second / 2, 2),  # both get a b, for b and for c
    }
    for placement, (score, items) in expected.items():
        found = row(result, placement, "popular")
        assert (found["ndcg"], found["items"], found["coverage"]) == (pytest.approx(score), items, items / 4)
    new = row(result, "new", "popular")  # the baseline gives d c, and d
    assert (new["baseline"], new["baseline_ndcg"], new["users"]) == ("bestsellers", 1, 2)
    assert (new["difference"], new["difference_low"]) == (pytest.approx((second - 1) / 2), None)
    assert "New for you: popular cannot be told apart from bestsellers, as there are too few users" in repr(result)


def test_buy_it_again_is_judged_on_repeats_at_the_time_of_their_order():
    # a is the favourite, bought every 10 days. On day 71 it is not due, and b, bought every 40, is.
    past = orders(ann="ab@0 a@10 a@20 a@30 ab@40 a@50 a@60 a@70")
    model = Popular(period="all").fit(sparrec.read(past))
    soon, later = (sparrec.evaluate(model, orders(ann=order), k=1) for order in ("bc@71", "ac@80"))
    assert [questions(result.by_placement["again"].cases)[0][1] for result in (soon, later)] == ["b", "a"]
    assert [row(result, "again", "popular")["ndcg"] for result in (soon, later)] == [1, 1]


def test_each_placement_has_its_own_baseline(compared):
    rows = {found["placement"]: found for found in compared.placements.filter(model="popular").to_dicts()}
    assert list(rows) == EVERY
    assert [rows[name]["baseline"] for name in ("new", "cart", "guest_cart")] == ["bestsellers", "pairs", "pairs"]
    assert {rows["next"]["baseline"], rows["again"]["baseline"]} <= {"repeat", "habit"}
    assert [rows[name]["standing"] for name in ("next", "cart", "guest_cart")] == ["behind"] * 3
    guests = rows["guest_cart"]
    assert guests["baseline_ndcg"] > 0.6 > 0.3 > guests["ndcg"]
    assert guests["items"] <= 13 < 60 < guests["baseline_items"]
    assert "Complete a guest's basket: popular is behind pairs." in compared.placement_verdicts("popular")[-1]


def test_the_next_order_has_the_figures_of_the_frame(log):
    result = sparrec.compare(["repeat", "habit", "itemknn"], log, k=[5, 10], progress=False)
    found = result.placements.filter(placement="next")
    baseline = found["baseline"][0]
    assert found.filter(model=baseline)["standing"].to_list() == ["baseline"] * 2
    for own in found.filter(model="itemknn").to_dicts():
        figure = result.against(baseline).figure("itemknn", k=own["k"])
        for column in ("difference", "difference_low", "difference_high"):
            assert own[column] == pytest.approx(figure[column])
        assert own["ndcg"] == pytest.approx(figure["value"])
        assert own["coverage"] == pytest.approx(result.figure("itemknn", "coverage", own["k"])["value"])
    assert json.loads(result.to_json())["placements"] == result.placements.to_dicts()


def test_guests_have_the_same_carts_as_known_users_and_no_list_sees_its_answers(compared):
    known, guests = (compared.by_placement[name].cases for name in ("cart", "guest_cart"))
    assert len(np.unique(known.queries.users)) == len(known) == 120
    for (history, answers), (cart, same) in zip(questions(known), questions(guests), strict=True):
        assert history.endswith(" " + cart) and answers == same
        assert len(cart.split()) == 3 and not set(cart.split()) & set(answers.split())


def test_neither_a_model_nor_a_baseline_learns_from_held_out_orders():
    """The last orders are of two items that are listed, and have never been bought."""
    events = weekly_orders(40)
    last = pl.DataFrame({"user_id": np.repeat(range(40), 2), "item_id": ["x", "y"] * 40})
    last = last.with_columns(order_id=pl.format("last{}", "user_id"), timestamp=events["timestamp"].max() + 10**6)
    items = pl.DataFrame({"item_id": [*events["item_id"].unique().sort(), "x", "y"]})
    log = sparrec.read(pl.concat([events, last], how="vertical_relaxed"), items)
    found = sparrec.compare(["pairs"], log, split="last", progress=False).placements
    assert found["placement"].to_list() == ["next", "new", "cart", "guest_cart"]
    assert found["ndcg"].max() == found["baseline_ndcg"].max() == 0


def test_the_verdict_of_training_asks_only_the_test_half_before_the_model_knows_their_orders(log, monkeypatch):
    known, ask = [], placements.lists_for
    monkeypatch.setattr(placements, "MOST_USERS", 25)
    monkeypatch.setattr(
        placements, "lists_for", lambda scorer, *rest, **how: known.append(len(scorer.log)) or ask(scorer, *rest, **how)
    )
    result, holdout = fit_and_compare(Pairs(), log, progress=False), hold_out(log)
    assert result.placements["placement"].to_list() == EVERY
    assert set(known) == {len(holdout.split.train)}
    for name in ("new", "again", "cart"):
        users = result.by_placement[name].cases.queries.users
        assert holdout.tested[users].all() and 20 <= len(users) <= 25
    assert list(result.runs) == ["pairs", "popular", "repeat", "habit"]
    assert result.reference == row(result, "next", "pairs")["baseline"]


@pytest.mark.parametrize("timed", [True, False])
def test_later_orders_make_the_cases_of_a_fitted_model(timed):
    events = weekly_orders(30, timed)
    last = pl.col("order_id").str.ends_with(f"-{ORDERS - 1}")
    result = sparrec.evaluate(Habit().fit(sparrec.read(events.filter(~last)), progress=False), events.filter(last))
    assert result.placements["placement"].to_list() == EVERY
    assert row(result, "next", "habit")["baseline"] == "repeat"
    cases = result.by_placement["guest_cart"].cases
    asked = {frozenset(f"{cart} {answers}".split()) for cart, answers in questions(cases)}
    assert asked == {frozenset(order) for order in events.filter(last).group_by("user_id").agg("item_id")["item_id"]}


def test_a_log_gets_only_the_placements_that_it_supports():
    def supported(log):
        return sparrec.compare([Popular()], log, progress=False).placements["placement"].to_list()

    assert supported(sparrec.read(planted("taste")[0])) == []
    assert supported(log_of(ann="a b a", bob="a a b")) == ["next", "new", "again"]
    assert supported(sparrec.read(orders(ann="ab@0 cd@1", bob="cd@0 ab@1"))) == ["next", "cart", "guest_cart"]


@pytest.mark.parametrize("own", [{"seen": "hide"}, {"target": "future"}, {"negatives": 5}])
def test_a_test_of_the_callers_own_has_no_placements(log, own):
    result = sparrec.compare([Repeat(order="latest")], log, progress=False, **own)
    assert (result.placements.height, result.placement_verdicts()) == (0, [])


def test_a_cache_keeps_the_placements_and_a_run_without_them_is_made_again(log, tmp_path, capsys):
    def compare():
        return sparrec.compare(["pairs"], log, cache=tmp_path).placements, "Training" in capsys.readouterr().err

    first, _ = compare()
    again, trained = compare()
    assert again.equals(first) and not trained
    (path,) = tmp_path.glob("*.run")
    write_archive(path, "run", {key: part for key, part in read_archive(path, "run").items() if key != "placed"})
    again, trained = compare()
    assert again.equals(first) and trained


def test_figures_are_means_over_seeds(compared):
    found = compared.by_placement
    both = replace(found, models={"both": found.models["popular"] + found.models["itemknn"]}).frame
    apart = found.frame.filter(pl.col("model") != "habit").group_by("placement", maintain_order=True)
    for column in ("ndcg", "coverage"):
        assert both[column].to_list() == pytest.approx(apart.agg(pl.mean(column))[column].to_list())

"""The counts of orders, and the two baselines that are made of them."""

import numpy as np
import polars as pl
import pytest
from planted import planted

import sparrec
from sparrec.data import Queries
from sparrec.pipeline.baskets import Baskets, BoughtLabels, Sales
from sparrec.pipeline.factors import Histories
from sparrec.scorer import TrainingData
from sparrec.scorer.order_counts import last_orders
from sparrec.scorer.pair_counts import PAIR_DAYS, pair_counts


def orders(*baskets, days=None, items=None, prices=None):
    """Each is a user's letter and the items' letters, as in "u:abc"."""
    rows = [
        (basket[0], item, order, 1_700_000_000 + 86_400 * int(days[order] if days else 0))
        for order, basket in enumerate(baskets)
        for item in basket[2:]
    ]
    lines = pl.DataFrame(rows, ["user_id", "item_id", "order_id", "timestamp"], orient="row")
    return sparrec.read(lines.with_columns(price=pl.Series(prices)) if prices else lines, items)


def rows(log, letters):
    return log.catalog.ids.find(letters)


def test_pairs_are_counted_by_size_and_by_age():
    log = orders("u:abcd", "v:baa", "w:a", days=[0, PAIR_DAYS, PAIR_DAYS])
    data, (a, b, c) = TrainingData(log), rows(log, "abc")
    counts = Baskets("item_id", data).counts(np.array([a, c, b, a]), np.array([b, b, b, 99]))
    np.testing.assert_allclose(counts, [[0.5 + 0.5**0.5, 0.25 + 0.5**0.5], [0.5, 0.25], [0, 0], [0, 0]], rtol=1e-6)
    np.testing.assert_allclose(pair_counts(data).orders[a], [1.5 + 0.5**0.5, 1.25 + 0.5**0.5], rtol=1e-6)


def test_only_the_newest_orders_and_the_strongest_pairs_are_kept(monkeypatch):
    monkeypatch.setattr("sparrec.scorer.pair_counts.MOST_COUNTED", 12)
    monkeypatch.setattr("sparrec.scorer.pair_counts.MOST_PAIRS", 2)
    log = orders("t:ef", "u:ef", "v:ab", "w:ba", "x:cd", days=[0, 0, 1, 1, 1])
    assert sorted(pair_counts(TrainingData(log)).partners) == sorted(rows(log, "ab"))


def test_a_score_of_pairs_by_hand():
    model = sparrec.Pairs(trend=0).fit(orders("u:acde", "v:acde", "w:bcfg", "x:b"))
    lists = model.recommend(cart=["a", "b"], k=5)
    # Each order of four weighs ½, and 1 is added to an item's orders: a has 2, and b has 2½.
    expected = {"c": (1 / 2 + 0.5 / 2.5) / 2, "d": 1 / 4, "e": 1 / 4, "f": 0.1, "g": 0.1}
    assert dict(lists.select("item_id", "score").rows()) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("kind", [sparrec.Pairs, sparrec.PureSVD])
def test_of_two_equal_items_the_one_that_sells_now_leads(kind):
    baskets = [f"{user}:a{item}" for user, item in zip("rstuvw", "bbbccc", strict=True)]
    for days, leader in (([0] * 3 + [60] * 3, "c"), ([60] * 3 + [0] * 3, "b")):
        assert kind(trend=1).fit(orders(*baskets, days=days)).recommend(cart=["a"], k=1)["item_id"].item() == leader


def test_a_large_order_is_sampled_whatever_the_order_of_its_lines():
    log = orders("u:z", "u:abcdefg", "v:z", "v:gfedcbaa", days=[0, 1, 0, 1])
    asked, items = last_orders(Queries.whole(log), 3)
    assert asked.tolist() == [0, 0, 0, 1, 1, 1]
    assert items[:3].tolist() == items[3:].tolist() == rows(log, "adg").tolist()


def test_sales_tell_first_buyers_an_empty_shelf_and_an_offer():
    baskets = ["u:ab"] * 10 + [f"{user}:ac" for user in "klmnopqrst"]
    log = orders(*baskets, days=list(range(20)), prices=[2.0] * 36 + [1.0, 2.0] * 2)
    lasting = Sales("popularity", TrainingData(log)).learned["lasting"][rows(log, "abc")]
    (*_, all_first_buyers), missed, discount = lasting[:, -11:-7].T, lasting[:, -3], lasting[:, -2]
    assert np.exp(all_first_buyers[2] - all_first_buyers[1]) == pytest.approx(10.5 / 1.5)
    assert missed[1] > 1 > missed[0] == missed[2] == 0
    assert discount[0] < -0.1 and discount[1:] == pytest.approx(0, abs=1e-6)


def test_a_labels_lift_by_hand():
    items = pl.DataFrame({"item_id": list("abcd"), "aisle": list("xxyy")})
    log = orders("u:a", "u:a", "v:cd", "w:cdb", "x:c", items=items)
    histories = Histories(Queries.whole(log, log.users.find("u")), log.now)
    features = BoughtLabels("aisle", TrainingData(log)).features(histories, rows(log, "bc")[None])[0]
    # u has 2 events, both in aisle x, which has 3 of the shop's 8. Half an event is added to each side.
    np.testing.assert_allclose(features[:, 6], np.log([2.5 / (2 * 3 / 8 + 0.5), 0.5 / (2 * 5 / 8 + 0.5)]), rtol=1e-5)


def test_a_sparse_ease_keeps_the_largest_weights_and_is_saved_so(tmp_path):
    log = sparrec.read(planted("taste")[0])
    whole, pruned = (sparrec.EASE(l2=25, trend=0, density=density).fit(log) for density in (1, 0.2))
    pruned.save(tmp_path / "model")
    loaded = sparrec.load(tmp_path / "model")
    weights, kept = whole.scorer.weights, loaded.scorer.weights.toarray()
    assert (kept != 0).mean() == pytest.approx(0.2, abs=0.01)
    assert np.abs(kept[kept != 0]).min() > np.abs(weights[kept == 0]).max()
    np.testing.assert_array_equal(kept[kept != 0], weights[kept != 0])
    assert loaded.recommend(k=1)["item_id"].equals(whole.recommend(k=1)["item_id"])
    some = np.array([3, 20, 7])
    queries = Queries.whole(log)
    np.testing.assert_allclose(loaded.scorer.score_candidates(queries, some), loaded.scorer.scores(queries)[:, some])


def test_a_users_recent_taste_counts_for_more_than_an_old_one():
    others = [f"{user}:{taste}" for user, taste in zip("klmnop", ["abc", "xyz"] * 3, strict=True)]
    log = orders("u:ab", "u:xy", "v:xy", "v:ab", *others, days=[0, 360, 0, 360] + [360] * 6)
    lists = sparrec.PureSVD(trend=0).fit(log).recommend(["u", "v"], k=1, seen="hide")
    assert lists["item_id"].to_list() == ["z", "c"]

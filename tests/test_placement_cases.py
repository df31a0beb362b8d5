"""Carts as the end of a history, and the cases by which each placement is judged."""

import numpy as np
import polars as pl
import pytest

import sparrec
from sparrec.data import Queries
from sparrec.data.carts import with_carts
from sparrec.data.clock import DAY
from sparrec.data.placements import cart_cases, first_order_cases, first_time_cases, has_orders
from sparrec.data.splits import by_last_event, by_time
from sparrec.scorer import TrainingData

ORDERS = {"ann": ["ab", "abcdefgh"], "bob": ["a", "cb", "d"], "cy": ["ef", "ffe"]}


@pytest.fixture(scope="module")
def log():
    lines = [
        (user, item, f"{user}{day}", f"2024-01-0{day + 1}")
        for user, orders in ORDERS.items()
        for day, order in enumerate(orders)
        for item in order
    ]
    return sparrec.read(pl.DataFrame(lines, ["user_id", "item_id", "order_id", "timestamp"], orient="row"))


def spelt(log, rows, events, count):
    return ["".join(log.catalog.ids.keys[item] for item in log.items[events[rows == row]]) for row in range(count)]


def histories(queries):
    return spelt(queries.log, *queries.events(), len(queries))


def test_a_cart_is_one_last_basket_at_the_time_of_the_request_whatever_its_order(log):
    asked = Queries(log, np.array([1, 0, 2]), np.array([log.offsets[2], 0, log.offsets[3]]))  # bob, a guest, cy
    carted = with_carts(asked, np.array([1, 0, 0, 0]), log.catalog.ids.find("cheh"), log)
    assert histories(carted) == ["acbdeh", "c", "efffe"]
    assert spelt(carted.log, *carted.carts(), 3) == ["eh", "c", ""]
    assert histories(carted.before_carts()) == histories(asked)
    assert carted.log.baskets.tolist() == [0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 6, 6]
    assert ((carted.log.times - log.times.min()) // DAY).tolist() == [0, 1, 1, 2, 2, 2, 2, 0, 0, 1, 1, 1]


def test_a_carts_items_are_hidden_even_where_seen_ones_are_kept(log):
    carted = with_carts(Queries.whole(log), np.array([2]), log.catalog.ids.find("a"), log)
    hidden = TrainingData(log).seen(carted, "keep")
    assert (hidden.rows.tolist(), hidden.items.tolist()) == ([2], log.catalog.ids.find("a").tolist())


@pytest.mark.parametrize("guests", [False, True])
@pytest.mark.parametrize("given", [3, None])
def test_each_held_out_order_of_several_items_is_divided_into_a_cart_and_its_answers(log, guests, given):
    drawn = set()
    for seed in range(10):
        cases = cart_cases(by_last_event(log), np.random.default_rng(seed), guests, given)
        own = cases.queries.log
        carts, answers = spelt(own, *cases.queries.carts(), 2), spelt(own, cases.rows, cases.answers, 2)
        assert ["".join(sorted(cart + rest)) for cart, rest in zip(carts, answers, strict=True)] == ["abcdefgh", "eff"]
        assert all(cart and rest and not set(cart) & set(rest) for cart, rest in zip(carts, answers, strict=True))
        assert histories(cases.queries.before_carts()) == (["", ""] if guests else ["ab", "ef"])
        drawn.add(carts[0])
    assert len(drawn) > 5
    assert ({len(cart) for cart in drawn} == {3}) == bool(given)


def test_first_time_cases_have_only_the_answers_that_are_new_to_their_user(log):
    cases = first_time_cases(by_last_event(log))
    assert histories(cases.queries) == ["ab", "acb"]
    assert spelt(log, cases.rows, cases.answers, 2) == ["cdefgh", "d"]


def test_a_log_of_single_events_has_no_orders(log):
    assert has_orders(log)
    assert not has_orders(sparrec.read(pl.DataFrame({"user_id": [1, 1, 2, 2], "item_id": [1, 2, 1, 3]})))


def test_of_a_users_held_out_orders_only_the_first_is_a_first_order_case(log):
    cases = first_order_cases(by_time(log, cut=log.times.min() + 1))
    assert histories(cases.queries) == ["ab", "a", "ef"]
    assert spelt(log, cases.rows, cases.answers, 3) == ["abcdefgh", "cb", "ffe"]

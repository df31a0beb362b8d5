"""The daily figures, the A/B test's sums, and what expires."""

import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import select

import sparrec
from sparrec.data.clock import DAY, HOUR, SECOND
from sparrec.evaluation.ab import stage_of
from sparrec.evaluation.ab_readout import readout
from sparrec.store import Event, ServedList, Store, StoreUnavailable, ab_tests, counting, figures, now, schema

FIRST = 20_000  # a day in 2024
NOON = FIRST * DAY + 12 * HOUR
RELEASE = Path(__file__).parents[1] / "promises" / "format-1" / "0.1.0" / "store.db"


@pytest.fixture
def store(store_url):
    with Store(store_url) as store:
        yield store


def count(store, rows=5000, **values):
    while store.count_more(partial(stage_of, values=values), rows):
        pass


def shown(name, placement, *, user="anna", model="m", at=NOON, items=("a", "b"), **more):
    return ServedList(name, user, model, at, items, [1] * len(items), placement, **more)


def found(store):
    *frames, shown = store.read(figures.figures_of, 0, 10**6)
    return figures.Figures(*(frame.sort(pl.all()).to_dicts() for frame in frames), shown)


def earned(store):
    """Clicks, purchases and revenue, by day from the first and by placement. None is for no list."""
    return {
        (row["day"] - FIRST, row["placement"] if row["model"] else None): (
            row["clicks"],
            row["purchases"],
            row["revenue"],
        )
        for row in found(store).events
    }


def test_the_rule_of_attribution(store):
    def did(user, item, event, hours, quoted=None, **more):
        return Event(user, item, event, NOON + hours * HOUR, list_id=quoted, **more)

    store.add_lists([shown("h", "home"), shown("c", "cart"), shown("n", None)])
    store.add_events(
        [
            did("anna", "a", "View", 0, "h"),
            did("anna", "a", "add_to_cart", 1, "c"),
            did("anna", "a", "impression", 2, "h"),  # being shown it again wins nothing back
            did("anna", "a", "click", 3),  # a click that quotes no list is nobody's
            did("anna", "a", "purchase", 24, price=2.5, quantity=4),  # the cart's, on the next day
            did("anna", "a", "purchase", 25, price=2.5, quantity=-1),  # a return
            did("anna", "b", "purchase", 24, price=100),  # another item
            did("bob", "a", "purchase", 24, price=1000),  # another user
            did("cara", "a", "purchase", 0, price=7),  # before her click
            did("cara", "a", "tap", 1, "h"),
            did("cara", "a", "purchase", 1 + 7 * 24, price=3),  # just in time
            did("cara", "a", "purchase", 2 + 7 * 24, price=5),
            did("dora", "b", None, 0, "n", order_id="o"),  # a purchase, without a price
            did("dora", "b", None, 0, "n"),
            did("dora", "b", None, 0, "n", rating=5),
        ]
    )
    count(store, rows=2, tap="click")
    assert earned(store) == {
        (0, "home"): (2, 0, 0),
        (0, "cart"): (0, 0, 0),
        (0, ""): (1, 1, 0),
        (0, None): (1, 1, 7),
        (1, "cart"): (0, 1, 10),
        (1, None): (0, 2, 1100),
        (7, "home"): (0, 1, 3),
        (7, None): (0, 1, 5),
    }
    assert [sum(row[name] for row in found(store).events) for name in ("events", "unpriced")] == [15, 1]


def test_a_purchase_keeps_its_click_through_a_slow_clock_a_bare_date_and_a_stray_click(store):
    store.add_lists([shown("h", "home")])
    times = {"slow": NOON - 300 * SECOND, "date": FIRST * DAY, "stray": NOON + HOUR, "early": NOON - 301 * SECOND}
    for price, (user, at) in enumerate(times.items()):
        store.add_events([Event(user, "a", "click", NOON, list_id="h"), Event(user, "a", "buy", at, price=10**price)])
    store.add_events([Event("stray", "a", "click", NOON + 1, list_id="LIST_ID")])
    count(store)
    assert earned(store)[0, "home"] == (4, 3, 111)


def test_odd_prices_neither_stop_the_counting_nor_outlast_their_user(store):
    store.set_shares({"m": 1, "other": 1})
    prices = {"a": 3, "barcode": 4006381333931, "b": 4, "tiny": 1e-200}
    store.add_lists(shown(user, None, user=user, at=now()) for user in prices)
    for user, price in prices.items():
        store.add_events([Event(user, "a", "purchase", price=price, quantity=min(1, price))])
        count(store)
    store.erase("barcode")
    assert store.read(ab_tests.outcomes_of, store.read(ab_tests.tests_of)[0])["m", "revenue"] == (3, 7, 25, 2)


def test_lists_latency_and_coverage(store):
    odd = ["b", "nul\0", "long" * 2000]
    store.add_lists([shown("1", "home", fallback=True, milliseconds=2.0), shown("2", "home", milliseconds=2.01)])
    store.add_lists([shown("3", "home", at=NOON + DAY, items=odd, milliseconds=1e9), shown("4", None, model="other")])
    store.add_lists([shown("5", None, model="other", items=["b"], at=NOON - DAY)])  # late, and the item's day stays
    count(store, rows=2)
    lists = {(row["day"] - FIRST, row["placement"]): (row["lists"], row["fallbacks"]) for row in found(store).lists}
    assert lists == {(0, "home"): (2, 1), (1, "home"): (1, 0), (0, ""): (1, 0), (-1, ""): (1, 0)}
    assert sorted(row["latency"] for row in found(store).latency_by_placement) == [0, 2, 3, 60_000]
    assert store.read(figures.figures_of, FIRST, FIRST + 1).shown == {"m": 4, "other": 2, None: 4}
    assert store.read(figures.figures_of, FIRST + 1, FIRST + 1).shown == {"m": 3, None: 3}


def test_an_event_waits_for_a_list_that_another_server_holds(store, monkeypatch):
    store.add_events([Event("anna", "a", "click", NOON, list_id=name) for name in ("late", "never")])
    count(store)
    assert earned(store) == {} and store.read(counting.uncounted) == 2
    store.add_lists([shown("late", "home")])
    count(store)
    assert earned(store) == {(0, "home"): (1, 0, 0)}
    monkeypatch.setattr(counting, "now", lambda: now() + 11 * SECOND)
    count(store)
    assert earned(store) == {(0, "home"): (1, 0, 0), (0, None): (1, 0, 0)}


def test_an_event_waits_until_the_lists_before_it_are_stored(store):
    store.set_shares({"m": 1, "other": 1})
    first = shown("1", None, at=(flushed := now()))
    store.add_events([Event("anna", "a", "click")])
    store.count_more(partial(stage_of, values={}), until=flushed - 1)
    store.add_lists([first])
    count(store)
    assert store.read(ab_tests.outcomes_of, store.read(ab_tests.tests_of)[0])["m", "clicks"].total == 1


def test_servers_that_write_and_count_at_once_count_each_row_once(store, store_url):
    def work(server):
        with Store(store_url) as own:
            turn = 0
            while turn < 10:
                with suppress(StoreUnavailable):  # SQLite's turns are not fair, and a server too tries again
                    own.add_lists([shown(f"{server}-{turn}", "home")] * 2)
                    own.add_events([Event("anna", "a", "click", NOON, list_id=f"{server}-{turn}", event_id=f"{turn}")])
                    count(own, rows=3)
                    turn += 1

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert (found(store).lists[0]["lists"], earned(store)) == (30, {(0, "home"): (10, 0, 0)})


def run_a_test(store):
    rng = np.random.default_rng(0)
    store.set_shares({"old": 1, "new": 1})
    store.add_events([Event("0", "i", "click")])  # before their first list
    store.add_lists(shown(f"{n}", "home", user=f"{n % 60}", model=("old", "new")[n % 2], at=now()) for n in range(90))
    store.add_lists([shown("fixed", "mail", user="60", model="old", at=now(), in_test=False)])
    store.add_lists(
        [shown("guest", None, user=None, model="old", at=now()), shown("before", None, user="61", model="old")]
    )
    store.add_events(
        Event(
            user_id=f"{rng.integers(62)}",
            item_id="i",
            event=rng.choice(["view", "buy", "cart", None]),
            timestamp=rng.choice([NOON, None, None]),
            list_id=rng.choice(["0", None]),
            quantity=rng.choice([-1, 2, None]),
            price=rng.choice([-1, 1.5, 9, None]),
        )
        for _ in range(900)
    )
    store.set_shares({"old": 1, "new": 0})
    store.add_events([Event("0", "i", "click")])  # after the test


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_the_sums_equal_the_rows_and_outlast_them(store, store_url):
    run_a_test(store)
    from_rows, (test, _) = sparrec.ab(store_url), store.read(ab_tests.tests_of)
    assert from_rows["users"].to_list() == [30] * 6 and from_rows["difference_low"].count() == 3
    count(store, rows=200)
    summed = readout(test.shares, store.read(ab_tests.outcomes_of, test))
    assert_frame_equal(pl.DataFrame(summed.rows), from_rows, check_dtypes=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        sparrec.ab(store_url)
    assert "without a price" in summed.warnings[0] and summed.warnings[0] in [str(one.message) for one in caught]

    store.erase("0")
    from_rows = sparrec.ab(store_url)
    assert from_rows["users"].to_list() == [29, 30] * 3
    while store.expire_more(now() + SECOND, now() + SECOND, rows=40):
        pass
    assert not [*store.lists(), *store.events_after(), *store.scan(select(schema.test_users))]
    assert_frame_equal(sparrec.ab(store_url), from_rows)
    with pytest.raises(sparrec.InputError, match="have expired"):
        sparrec.ab(store_url, test=2)


def test_only_counted_rows_expire_and_the_figures_stay(store, monkeypatch):
    store.add_lists([shown(f"{day}", "home", at=NOON + day * DAY) for day in (2, 0, 1)])
    store.add_events([Event("anna", "a", "click", NOON + day * DAY, list_id=f"{day}") for day in (2, 0, 1)])

    def left():
        while store.expire_more(NOON + DAY + HOUR, NOON + HOUR, rows=1):
            pass
        return [served.list_id for served in store.lists()], [event.list_id for event in store.events_after()]

    assert left() == (["2", "0", "1"], ["2", "0", "1"])
    store.count_more(partial(stage_of, values={}), until=1)  # the lists alone, as in the middle of an upgrade
    with monkeypatch.context() as later:
        later.setattr("sparrec.store.retention.now", lambda: now() + HOUR)
        assert left() == (["2", "0", "1"], ["2", "0", "1"])
    count(store)
    before = found(store)
    assert left() == (["2"], ["2", "1"])
    assert found(store) == before and earned(store) == {(day, "home"): (1, 0, 0) for day in range(3)}
    store.add_events([Event("anna", "a", "click", NOON)])
    count(store)
    assert earned(store)[0, None] == (1, 0, 0)


def test_the_store_of_the_release_is_counted_and_can_expire(tmp_path):
    with Store(f"sqlite:///{shutil.copy(RELEASE, tmp_path)}") as store:
        events, (served,) = store.events_after(), store.lists()
        assert served[6:] == (None, "recommend", True, None, None)
        count(store)
        before = found(store)
        assert [(row["model"], row["lists"]) for row in before.lists] == [(served.model, 1)]
        assert sum(row["events"] for row in before.events) == len(events)
        assert [(row["model"], row["clicks"], row["purchases"]) for row in before.events if row["model"]] == [
            ("new", 1, 1)
        ]
        store.expire_more(2**61, 2**61)
        assert (store.events_after(), list(store.lists()), found(store)) == ([], [], before)

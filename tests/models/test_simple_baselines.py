import polars as pl
import pytest
from sketches import events_of, log_of

import sparrec

CROWD = {"ben": "p p p q q r", "cara": "a b c d"}


def listed(model, user="anna", **request):
    return " ".join(model.recommend([user], **{"seen": "keep"} | request)["item_id"])


def test_popular_counts_events_that_have_a_value():
    assert listed(sparrec.Popular().fit(log_of(anna="a b b c- c- c-"))) == "b a c"


@pytest.mark.parametrize(("period", "expected"), [("all", "old older new"), ("recent", "new old older")])
def test_popular_counts_its_period_and_older_events_break_ties(period, expected):
    log = log_of(anna="older@1 older@2 older@3 old@4 old@5 old@6 old@7 new@8 new@9")
    assert listed(sparrec.Popular(period=period).fit(log)) == expected


def test_validation_picks_recent_popularity_where_fashion_changed():
    log = log_of(**{f"user{day}": f"start@{day} {'old' if day < 65 else 'new'}@{day}" for day in range(1, 101)})
    model = sparrec.Popular().fit(log)
    assert (model.requested.period, model.settings.period) == (None, "recent")
    assert listed(model, "user1", k=1, seen="hide") == "new"


def test_recent_popularity_needs_times():
    with pytest.raises(sparrec.InputError, match="needs a timestamp"):
        sparrec.Popular(period="recent").fit(log_of(anna="a b"))


@pytest.mark.parametrize(
    ("order", "expected"), [("latest", "d c b a p q"), ("carted", "b d a p c q"), ("frequent", "a c d b p q")]
)
def test_repeat_orders_the_history_and_fills_up_with_popular_items(order, expected):
    log = log_of(anna="a a a b+ c+ c$ d", ben="p p p p p p p c c q q q r")
    assert listed(sparrec.Repeat(order=order).fit(log), k=6) == expected


@pytest.mark.parametrize(
    ("history", "order"),
    [("{0}a {0}a {0}b {0}b", "latest"), ("{0}a+ {0}b {0}a$", "carted"), ("{0}a {0}a {0}b {0}a", "frequent")],
)
def test_validation_picks_the_order_that_fits(history, order):
    log = log_of(**{f"user{number}": history.format(number) for number in range(10)})
    assert sparrec.Repeat().fit(log).settings.order == order


def test_repeat_is_popular_where_the_history_is_hidden():
    model = sparrec.Repeat().fit(log_of(**CROWD))
    assert list(model.recommend(history=events_of(anna="q a"), k=1, seen="hide")["item_id"]) == ["p"]


def test_repeat_looks_back_no_further_than_max_length():
    assert listed(sparrec.Repeat(order="latest", max_length=2).fit(log_of(**CROWD)), "cara", k=3) == "d c p"


def test_habit_by_hand():
    """Tea has a demand of 1 + 2 and jam of 1 + 1. With a memory of one basket, tea counts 1/4 + 1/2 and jam 1."""
    events = pl.DataFrame({"user_id": "anna", "item_id": ["tea", "tea", "jam"], "order_id": [1, 2, 3]})
    lists = sparrec.Habit(memory=1, trend=1).fit(sparrec.read(events), progress=False).recommend()
    assert dict(lists.select("item_id", "score").rows()) == pytest.approx({"tea": 0.85, "jam": 1.1 * 2 / 3})


@pytest.mark.parametrize("more", ["", " milk@2"], ids=["trained on orders alone", "and on a view"])
def test_a_view_is_not_an_order(more):
    orders = " ".join(f"milk$@{day}#{day} bread$@{day}#{day} eggs$@{day}#{day}" for day in (1, 2, 3))
    views = " ".join(f"{'xyz'[minute % 3]}@{100 * minute}" for minute in range(1, 31))
    habit = sparrec.Habit(memory=8, trend=0.25, trend_days=14)
    habit.fit(log_of(anna=orders + " tea$@3#3", ben="x$@1#4 y$@1#4 z$@1#4" + more))
    before, after = (
        dict(habit.recommend(history=events_of(anna=history), k=7, seen="keep").select("item_id", "score").iter_rows())
        for history in (f"{orders} tea$@3#3", f"{orders} tea$@3#3 {views}")
    )
    assert set(list(after)[4:]) == {"x", "y", "z"}
    assert [after[item] for item in ("milk", "tea")] == pytest.approx([before[item] for item in ("milk", "tea")])
    assert after["x"] > after["y"] > before["y"]


def test_a_habit_does_not_depend_on_who_else_is_asked():
    habit = sparrec.Habit(memory=3).fit(log_of(anna="a$ a$ a$" + " c-" * 20 + " b$", ben="a b$"))
    alone, both = (habit.recommend(users, seen="keep") for users in (["anna"], ["anna", "ben"]))
    assert alone.equals(both.filter(user_id="anna"))
    assert alone["item_id"][0] == "a"

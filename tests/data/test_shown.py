import numpy as np
import polars as pl
import pytest
from simulation.worlds import lists_of
from sketches import log_of

import sparrec
from sparrec.data.shown import Impressions, Shown

MARKS = {0: "-", 1: "", 3: "+", 5: "$"}


def written(shown):
    """In the notation of `lists_of`, with a dot for an empty slot."""
    keys = shown.before.log.catalog.ids.keys
    return " | ".join(
        " ".join(keys[item] + MARKS[value] if item >= 0 else "." for item, value in zip(*row, strict=True))
        for row in zip(shown.items, shown.values[shown.reactions], strict=True)
    )


def shown_in(frame, slots=3):
    return written(Shown.of(sparrec.read(frame), slots))


@pytest.mark.parametrize(
    ("visit", "expected"),
    [
        pytest.param("c3$ a1- b2 | d1- e2- f3", "a- b c$ | d- e- f", id="by position and not by row"),
        pytest.param("a0- b10 c20-", "a- b c-", id="any numbering"),
        pytest.param("a1- b2- c3- b2 b2$", "a- b$ c-", id="the best reaction counts"),
        pytest.param("a1- b2 c3- | d1 | e1- f3", "a- b c- | d . . | e- . f", id="ragged"),
        pytest.param("a1- b2- c3- d4 e5-", "a- b- c- | d e- .", id="a long list is several"),
        pytest.param("b2- a2 c1- | d1- e2 f3-", "c- b- a | d- e f-", id="two items in one position"),
        pytest.param("b- a c-", "b- a c-", id="no positions"),
    ],
)
def test_lists_follow_their_ids_and_positions(visit, expected):
    assert shown_in(lists_of(anna=visit)) == expected


@pytest.mark.parametrize(
    ("visit", "expected"),
    [
        pytest.param("a1- b2 c3- d1- e2$", "a- b c- | d- e$ .", id="a list ends where positions fall"),
        pytest.param("a1- b2- b2 c3-", "a- b c-", id="a click straight after its showing"),
        pytest.param("a1- b2- c3- a1 b2 b2$ d1- e2-", "a b$ c- | d- e- .", id="clicks after the whole list"),
        pytest.param("a1- b2- c3- a1 b2- c3-", "a- b- c- | a b- c-", id="one list shown twice"),
        pytest.param("a1- a1- a1-", "a- . . | a- . . | a- . .", id="one item shown thrice"),
        pytest.param("a1- b2- c3- b$", "a- b$ c-", id="a purchase without a position"),
    ],
)
def test_positions_alone_make_lists(visit, expected):
    assert shown_in(lists_of(anna=visit).drop("list_id")) == expected


def test_with_a_column_of_clicks_each_row_is_a_showing():
    frame = pl.DataFrame({"user_id": "anna", "item_id": "a", "position": 1, "click": [0, 1]})
    assert shown_in(frame, slots=1) == "a- | a"


def test_a_reaction_without_a_list_goes_to_the_latest_showing_of_its_visit():
    frame = lists_of(anna="a1- b2- | b1- c2- b z$ a", ben="c").with_columns(
        list_id=pl.when(pl.col("position").is_not_null()).then("list_id"), session_id=pl.Series([1] * 6 + [2, 3])
    )
    assert shown_in(frame, slots=2) == "a- b- | b c-"


def test_a_list_knows_its_visitor_as_it_appears_and_its_place_in_the_visit():
    log = sparrec.read(lists_of(anna="a1 b2- | c1- d2$ | e1- f2-", ben="a1- c2"))
    shown = Shown.of(log, 2)
    names = np.array([*log.catalog.ids.keys, ""])
    assert ["".join(state) for state in names[shown.before.liked(3)]] == ["", "a", "ad", ""]
    assert shown.steps.tolist() == [0, 1, 2, 0]
    assert shown.last.tolist() == [False, False, True, True]
    assert written(shown[np.array([3, 1])]) == "a- c | c- d$"


def test_without_lists_a_visit_is_cut_into_windows_that_do_not_overlap():
    log = log_of(anna="a@0 b-@1 c$@2 d-@3 e@100", ben="a-@0 b+@1")
    assert Impressions.of(log) is None
    assert written(Shown.of(log, 3)) == "a b- c$ | d- . . | e . . | a- b+ ."


def test_a_return_is_no_part_of_a_window():
    frame = pl.DataFrame({"user_id": "anna", "item_id": list("aab"), "event": ["purchase", "return", "skip"]})
    assert shown_in(frame) == "a$ b- ."


def test_an_assumed_list_holds_one_event_among_drawn_skips():
    log = log_of(anna="a b$ c")
    only_c = log.catalog.ids.find(["c"])[0]
    assert written(Shown.assumed(log, 3, lambda shape: np.full(shape, only_c))) == "a c- c- | c- b$ c- | . . c"


def test_one_long_list_does_not_set_the_width():
    visits = {f"user{number}": "a1- b2" for number in range(40)} | {"odd": "a1- b2- c3- d4- e5"}
    assert Impressions.of(sparrec.read(lists_of(**visits))).usual_slots == 2

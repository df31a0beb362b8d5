import math

import pytest
from simulation.worlds import lists_of
from sketches import log_of

import sparrec

pytestmark = pytest.mark.filterwarnings("ignore:The simulator predicts")


def fitted(log, **settings):
    return sparrec.Simulator(dim=2, epochs=1, **settings).fit(log, progress=False)


def test_two_items_in_one_position_are_counted_aloud():
    with pytest.warns(sparrec.Notice, match="two items in one position.*: 1"):
        fitted(sparrec.read(lists_of(anna="a1- b1 | c1- d2")))


def test_a_log_without_skips_is_told_what_is_assumed():
    with pytest.warns(sparrec.Notice, match="assumes .* list of 4, whose other items were drawn at random and skipped"):
        fitted(log_of(anna="a b c$", ben="d e f"))


@pytest.mark.filterwarnings("error:The simulator assumes")
def test_a_log_with_skips_needs_no_assumption():
    assert fitted(log_of(anna="a b- c$")).settings.unshown == "unknown"


def test_a_log_without_a_positive_event_is_refused():
    with pytest.raises(sparrec.InputError, match=r"no click, purchase or liked rating.*values="):
        fitted(sparrec.read(lists_of(anna="a1- b2-")))


@pytest.mark.parametrize("kind", ["response", "groups", "records"])
def test_fewer_items_than_slots_give_short_lists(kind):
    log = sparrec.read(lists_of(anna="a1 b2- | b1", ben="b1- a2"))
    simulator = fitted(log, slots=5, simulator=kind)
    rewards = sparrec.play({"popular": sparrec.Popular().fit(log, progress=False)}, simulator, 50)["reward"]
    assert all(math.isfinite(reward) and 0 < reward <= 2 for reward in rewards)  # two clicks at most

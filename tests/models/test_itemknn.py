import pytest
from sketches import events_of, log_of

import sparrec
from sparrec.models.baselines import itemknn

# a has 3 fans, b and c have 2, and d has 1. Neither the skip nor the second view counts.
LOG = log_of(anna="a b b", ben="a b c", cleo="a d-", dan="c d")


def scores(history, **settings):
    model = sparrec.ItemKNN(**{"shrink": 0, "fade": 1} | settings).fit(LOG, progress=False)
    return dict(model.recommend(history=events_of(eve=history), seen="hide").select("item_id", "score").rows())


def near(**expected):
    return pytest.approx(expected, abs=1e-4)  # popularity breaks ties


@pytest.mark.parametrize("at_once", [1, 1000])
def test_cosines_by_hand(monkeypatch, at_once):
    monkeypatch.setattr(itemknn, "SCORES_AT_ONCE", at_once)
    assert scores("a") == near(b=2 / 6**0.5, c=1 / 6**0.5, d=0)


def test_shrinking_adds_to_the_denominator():
    assert scores("a", shrink=3) == near(b=2 / (6**0.5 + 3), c=1 / (6**0.5 + 3), d=0)


def test_only_the_nearest_neighbours_are_kept_and_an_item_is_not_its_own():
    assert scores("c", neighbours=1) == near(d=1 / 2**0.5, a=0, b=0)


def test_a_history_sums_its_items_and_older_ones_fade():
    assert scores("a c", fade=0.5) == near(b=0.5 * 2 / 6**0.5 + 1 / 2, d=1 / 2**0.5)

"""The readout of an A/B test."""

import json
import warnings

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import sparrec
from sparrec.cli import output
from sparrec.cli.app import app
from sparrec.store import Event, ServedList, Store, now

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")


def serve(store, model, users):
    store.add_lists(ServedList(f"{model}{user}", str(user), model, now(), ["i"], [1]) for user in users)


def readout(url, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame = sparrec.ab(url, **options)
    return {row[:2]: row[2:] for row in frame.rows()}, " ".join(str(notice.message) for notice in caught)


def test_figures_per_user_with_welch_intervals(store_url):
    rng = np.random.default_rng(0)
    clicks, spent = rng.poisson([1] * 40 + [3] * 60), rng.integers(3, size=100) * 2.5
    with Store(store_url) as store:
        store.set_shares({"old": 2, "new": 3})
        store.add_events([Event("0", "i", "click")])  # before their first list
        serve(store, "old", range(40))
        serve(store, "new", range(40, 100))
        store.add_events(Event(str(user), "i", "View" if user % 2 else None) for user in np.repeat(range(100), clicks))
        store.add_events(
            Event(str(u), "i", order_id="o", quantity=2, price=spent[u] / 2) for u in np.flatnonzero(spent)
        )
        strays = [{"event": "buy", "quantity": -1, "price": 9}, {"event": "cart", "price": 9}, {"rating": 5}]
        strays += [{"event": "click", "timestamp": 10**15}, {"event": "impression"}, {"user_id": "never shown"}]
        store.add_events({"user_id": 1, "item_id": "i"} | stray for stray in strays)
        store.set_shares({"new": 1})
        store.add_events([Event("0", "i", "click")])  # after the test
    rows, notices = readout(store_url)
    assert notices == ""
    for measure, sample in (("clicks", clicks), ("purchases", 1.0 * (spent > 0)), ("revenue", spent)):
        old, new = sample[:40], sample[40:]
        own, gap = stats.ttest_1samp(new, 0), stats.ttest_ind(new, old, equal_var=False)
        expected = new.mean(), *own.confidence_interval(), new.mean() - old.mean(), *gap.confidence_interval()
        assert rows[measure, "new"] == pytest.approx((60, 0.6, 0.6, *expected))
        assert rows[measure, "old"][3] == pytest.approx(old.mean()) and rows[measure, "old"][6:] == (None,) * 3


def test_what_cannot_be_trusted_is_said(tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/s.db"
    with Store(url) as store:
        with pytest.raises(sparrec.InputError, match="records no A/B test"):
            sparrec.ab(url)
        store.set_shares({"a": 1, "b": 1, "c": 0})
        with pytest.raises(sparrec.InputError, match="no list for a user"):
            sparrec.ab(url)
        serve(store, "a", range(50))
        serve(store, "b", range(49, 60))
        store.add_events([Event("1", "i", "tap"), Event("1", "i", "buy")])
    rows, notices = readout(url)
    for said in ("not what was set: a has 83.3% for 50.0%", "their first: 1", "'tap'", "without a price", "Under 10"):
        assert said in notices
    assert rows["clicks", "b"] == (10, 0.5, 10 / 60, 0.0, None, None, 0.0, None, None)
    assert rows["clicks", "c"] == (0, 0.0, 0.0, *[None] * 6)
    printed = CliRunner().invoke(app, ["ab", url, "--value", "tap=click", "--json"]).stdout
    assert json.loads(printed)[0]["per_user"] == 1 / 50
    assert CliRunner().invoke(app, ["ab", url, "--test", "2"]).exit_code == 2
    monkeypatch.setattr(output, "on_terminal", lambda: True)
    assert "50 (83%)" in CliRunner().invoke(app, ["ab", url]).stdout

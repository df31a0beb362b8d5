"""What counts as now, and logs whose items come and go."""

import numpy as np
import polars as pl
import pytest

import sparrec
from sparrec.evaluation import fit_and_compare
from sparrec.inference.validation import lists_for

DAY, START, YEAR_2099 = 86_400, 1_700_000_000, 4_070_908_800


def news(days=60, events=6000):
    """Five stories appear each day, and are read for two days. Story 12-3 is the fourth of day 12."""
    rng = np.random.default_rng(0)
    times = rng.uniform(2, days, events)
    stories = [f"{int(time - rng.random())}-{rng.choice(5, p=[0.5, 0.2, 0.1, 0.1, 0.1])}" for time in times]
    readers = rng.integers(0, events // 4, events).astype(str)
    return pl.DataFrame({"user_id": readers, "item_id": stories, "timestamp": (START + times * DAY).astype(int)})


def with_strays(events, *times):
    strays = pl.DataFrame({"user_id": "stray", "item_id": "10-4", "timestamp": times})
    return pl.concat([events, strays])


def days_of(model, k=3):
    return {int(story.split("-")[0]) for story in model.recommend(["1"], k=k, seen="keep")["item_id"]}


@pytest.mark.parametrize(
    "strays",
    [
        [YEAR_2099],
        [START + 61 * DAY],
        [START + 90 * DAY],
        [START + 425 * DAY] * 120,
        [YEAR_2099] * 500,
        [START + 400 * DAY, YEAR_2099],
    ],
)
def test_times_far_beyond_the_rest_are_reported_and_are_not_now(strays):
    clean, log = sparrec.read(news()), sparrec.read(with_strays(news(), *strays))
    assert f"{len(strays)} event" in " ".join(log.report.notes)
    assert not any("beyond" in note for note in clean.report.notes)
    assert log.now == clean.now == clean.times.max()


def test_events_without_a_real_date_hide_no_stray():
    log = sparrec.read(with_strays(news(), *[0] * 120, START + 900 * DAY), time_format="seconds")
    assert log.now == sparrec.read(news()).now


@pytest.mark.parametrize("days", [range(0, 3000, 30), [*range(60), *range(300, 310)], [0, 1, 400], [5]])
def test_a_sparse_log_or_a_new_season_has_no_strays(days):
    log = sparrec.read(pl.DataFrame({"user_id": 1, "item_id": days, "timestamp": [START + DAY * day for day in days]}))
    assert log.now == log.times.max()


@pytest.mark.parametrize(
    "model", [sparrec.Popular(recent_days=1), sparrec.Habit(memory=8, trend=4, trend_days=0.5)], ids=repr
)
def test_one_event_of_2099_leaves_recency_alone(model):
    assert days_of(model.fit(sparrec.read(with_strays(news(), YEAR_2099)), progress=False)) <= {58, 59}


def test_one_event_of_2099_leaves_lsics_windows_alone():
    clean, stray = (
        sparrec.LSIC(epochs=1, early_stopping=False, partner=False).fit(sparrec.read(events), progress=False)
        for events in (news(events=600), with_strays(news(events=600), YEAR_2099))
    )
    assert stray.settings.window_days == pytest.approx(clean.settings.window_days, rel=0.01)
    assert stray.moment == clean.moment


def test_auto_finds_that_recent_popularity_wins_where_items_live_for_two_days():
    model = sparrec.Auto(models="popular,ease,sasrec", epochs=1)
    result = fit_and_compare(model, sparrec.read(news()), progress=False)
    scores = dict(model.trials.select("model", "validation").iter_rows())
    assert scores["popular"] > 0.3 and model.trials.filter(model="sasrec")["outcome"].item() == "dropped early"
    assert days_of(model) <= {58, 59}
    assert "short-lived" in model.choice
    assert result.figure("auto")["value"] > 0.3


def test_counts_never_run_ahead_of_a_case():
    """Each reader ends with a story that nobody else reads. It could only be found by counting that very event."""
    events = news()
    own = events.group_by("user_id").agg(item_id="own" + pl.first("user_id"), timestamp=pl.max("timestamp") + 1)
    holdout = sparrec.data.holdout.hold_out(sparrec.read(pl.concat([events, own])))
    cases, log = holdout.validation, holdout.split.log
    lists = lists_for(sparrec.Popular(recent_days=0.5).fit(holdout.split.train).scorer, cases, 50)
    found = (lists[cases.rows] == log.items[cases.answers][:, None]).any(axis=1)
    unique = np.char.startswith(log.catalog.ids.keys, "own")[log.items[cases.answers]]
    assert found[~unique].mean() > 0.5
    assert unique.any()
    assert not found[unique].any()


def test_scores_that_are_all_near_zero_get_a_notice():
    rows = np.arange(600)
    log = sparrec.read(pl.DataFrame({"user_id": rows % 150, "item_id": rows, "timestamp": START + rows * 3600}))
    with pytest.warns(sparrec.Notice, match="next to nothing"):
        sparrec.Auto(models="popular,ease").fit(log, progress=False)
    result = sparrec.compare(["popular", "itemknn"], log, progress=False)
    assert "next to zero" in result.description
    assert "next to zero" in result.conclusion.headline

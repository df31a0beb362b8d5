"""`model.update` and `sparrec update`, with events from files and tables."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import segmented
from orders import weekly_orders
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import sparrec
from sparrec import InputError, Notice, UpdateRefused
from sparrec.cli.app import app
from sparrec.data import Origin, Vectors
from sparrec.features import content
from sparrec.features.columns import with_column
from sparrec.updating.validation import Comparison

START, DAY = 1_700_000_000, 86_400
RELEASED = sorted(Path(__file__).parents[1].glob("promises/format-*/*/*/*.sparrec"))


def visits(users, day, days=1, items=range(40), each=6, seed=0):
    """The first items are the most popular."""
    rng, count = np.random.default_rng(seed), len(users) * each
    shares = 1 / np.arange(1, len(items) + 1)
    times = START + ((day + days * rng.random(count)) * DAY).astype(int)
    columns = {"user_id": np.repeat(users, each), "item_id": rng.choice(items, count, p=shares / shares.sum())}
    return pl.DataFrame(columns | {"timestamp": times})


OLD, SOUND = visits(range(300), 0, 30), visits(range(280, 320), 30, seed=1)
BOT = pl.DataFrame(
    {"user_id": [999] * 3000, "item_id": np.arange(3000) % 10 + 30, "timestamp": START + 30 * DAY + np.arange(3000)}
)


@pytest.fixture(scope="module")
def model():
    return sparrec.Popular(recent_days=3).fit(sparrec.read(OLD), progress=False)


@pytest.fixture
def run(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("shop.sparrec")

    def run(command, status=0):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def test_a_file_is_read_as_the_models_own_was(tmp_path):
    def write(frame, name):
        frame.rename({"user_id": "wer", "item_id": "was"}).write_csv(tmp_path / name, separator="^")
        return tmp_path / name

    options = {"columns": {"user_id": "wer", "item_id": "was"}, "separator": "^", "ignore_items": [0]}
    model = sparrec.Popular().fit(sparrec.read(write(OLD, "old.txt"), **options), progress=False)
    model = model.update(sparrec.read(visits([5000], 30, items=[1])))  # whose options do not replace those
    updated = model.update(write(SOUND, "new.txt"))
    assert len(updated.log) - len(model.log) == (SOUND["item_id"] != 0).sum() < len(SOUND)
    with pytest.raises(InputError, match="read already"):
        model.update(sparrec.read(SOUND), pl.DataFrame({"item_id": [1]}))


def test_a_days_dates_are_read_as_the_models_were_although_alone_they_could_mean_another_day():
    def dated(*days):
        return pl.DataFrame({"user_id": 1, "item_id": range(len(days)), "date": days})

    model = sparrec.Popular().fit(sparrec.read(dated("10/30/2023", "10/31/2023")), progress=False)
    for later in (dated(datetime(2023, 11, 1)), dated("11/02/2023"), dated("2023-11-03"), dated("11/04/2023")):
        model = model.update(later)
    assert np.diff(model.log.times).tolist() == [DAY * 10**6] * 5
    with pytest.raises(InputError, match="the day or the month first"):
        model.update(dated("13/11/2023")).update(dated("01/12/2023"))


@pytest.mark.parametrize("timed", [True, False])
def test_the_same_events_are_never_added_twice(timed):
    old, new = (frame if timed else frame.drop("timestamp") for frame in (OLD, SOUND))
    once = sparrec.Popular().fit(sparrec.read(old), progress=False).update(new)
    with pytest.warns(Notice, match="has no new events"):
        twice = once.update(new)
    assert (len(twice.log), len(twice.updates)) == (len(OLD) + len(SOUND), 1)
    if timed:
        assert once.update(pl.concat([SOUND, visits([7], 31)])).updates[-1].events == 6


def test_items_and_users_join_with_events_or_without(model):
    items, users = pl.DataFrame({"item_id": [71, 70], "brand": "Own"}), pl.DataFrame({"user_id": [1, 2], "age": "old"})
    for events in (SOUND, SOUND.clear()):
        with pytest.warns(Notice, match="none reads the new columns: age\\."):
            updated = model.update(events, items, users=users)
        assert set(updated.recommend([9999], where={"brand": "Own"})["item_id"]) == {70, 71}
        assert (updated.log.user_table.ids.keys, updated.updates[-1].items) == (["1", "2"], 2)


def test_new_items_get_the_embeddings_of_their_text(monkeypatch):
    def encode(catalog, column, *_):
        asked.extend(catalog.ids.keys)
        return content._Encoded({row: np.full(2, 7.0) for row in range(len(catalog))}, [])

    asked, log = [], sparrec.read(OLD, pl.DataFrame({"item_id": range(40), "title": "Old"}))
    log = with_column(log, "meaning", Vectors(np.ones((40, 2), "f"), Origin("text", "a network", None, "title")), [])
    monkeypatch.setattr(content, "TextEncoder", lambda *_: None)
    monkeypatch.setattr(content, "_encode_texts", encode)
    model = sparrec.Popular().fit(log, progress=False).update(SOUND, pl.DataFrame({"item_id": [3, 70], "title": "New"}))
    assert asked == ["70"] and model.log.catalog.attributes["meaning"].values[:, 0].tolist() == [1] * 40 + [7]


@pytest.mark.slow
def test_a_network_that_meets_a_new_event_type_trains_on_all_events():
    model = sparrec.FPMC(dim=4, epochs=1).fit(sparrec.read(OLD.with_columns(event=pl.lit("view"))), progress=False)
    with pytest.warns(Notice, match="never met the event type 'purchase', so this update trains on all"):
        updated = model.with_index().update(SOUND.with_columns(event=pl.lit("purchase")), force=True, progress=False)
    assert (len(updated.log), updated.updates[-1].events) == (len(OLD) + len(SOUND), len(SOUND))
    assert updated.scorer.index is not None


@pytest.mark.parametrize(
    "broken",
    [BOT, pl.concat([SOUND, BOT]), visits(range(300), 30, items=range(39, -1, -1))],
    ids=["a bot", "a bot among people", "shuffled ids"],
)
def test_a_broken_day_is_refused_unless_forced(model, broken):
    with pytest.raises(UpdateRefused, match=r"fell from 0\.\d+ to 0\.\d+.*force=True") as refusal:
        model.update(broken)
    forced = model.update(broken, force=True).updates[-1]
    assert (forced.before, forced.after, forced.forced) == (refusal.value.before, refusal.value.after, True)


def test_a_bot_is_refused_where_it_harms_only_the_lists_of_new_items():
    habits = OLD.with_columns(pl.col("timestamp") - 1, item_id=1000 + pl.col("user_id"))
    log = sparrec.read(pl.concat([OLD, habits]).with_columns(order_id=pl.int_range(2 * len(OLD)) % len(OLD)))
    model = sparrec.Habit(memory=8, trend=0.1, trend_days=5).fit(log, progress=False)
    forced = model.update(BOT, force=True)
    assert forced.updates[-1].forced and forced.recommend(range(300), k=1)["item_id"].quantile(0.05) >= 1000


@pytest.mark.parametrize("seed", range(5))
def test_a_sound_day_is_kept(model, seed):
    assert not model.update(visits(range(290, 310), 33, seed=seed)).updates[-1].forced


def test_a_new_season_is_kept_although_it_suits_the_old_one_less(model):
    season = visits(range(300), 33, items=[*range(4, -1, -1), *range(5, 40)])
    update = model.update(season).updates[-1]
    assert update.after < 0.85 * update.before


def test_a_launch_is_kept_with_a_notice_but_not_one_bots_new_items(model):
    with pytest.warns(Notice, match="1,800 of the 1,800 new events .* such as '1.*as before"):
        assert model.update(visits(range(300), 30, items=range(100, 110))).recommend([999], k=1)["item_id"][0] == 100
    with pytest.warns(Notice, match="did not know"), pytest.raises(UpdateRefused):
        model.update(BOT.with_columns(pl.col("item_id") + 100))


def test_where_items_are_short_lived_the_old_ones_may_be_forgotten():
    days = [visits(range(100), day, items=range(20 * day, 20 * day + 20), seed=day) for day in range(11)]
    model = sparrec.Popular(recent_days=0.5).fit(sparrec.read(pl.concat(days[:10])), progress=False)
    assert model.update(days[10]).recommend([999], k=1)["item_id"][0] == 200


@pytest.mark.parametrize(
    ("lost", "users", "refused"),
    [([1, 1, 0, 0], 400, True), ([1, -1, 1, 0], 40, False), ([0.05], 400, False), ([1], 5, False)],
    ids=["clear", "noise", "small", "too few"],
)
def test_a_loss_must_be_both_large_and_sure(lost, users, refused):
    assert Comparison(np.ones(users), 1 - np.resize(lost, users)).clearly_worse == refused


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("new_items", "kept"), [(10, True), (100, False)])
def test_the_index_carries_on_and_finds_new_items(new_items, kept):
    tastes = [visits(range(20 * at, 20 * at + 20), 0, 30, range(30 * at, 30 * at + 30), 30, at) for at in range(40)]
    model = sparrec.ALS(l2=1, dim=16, epochs=3).fit(sparrec.read(pl.concat(tastes)), progress=False).with_index()
    later = visits(range(5000, 5100), 30, items=range(5000, 5000 + new_items), each=new_items)
    updated = model.update(later, later.select(pl.col("item_id").unique()), progress=False)
    assert (updated.scorer.index.lists.source is model.scorer.index.lists.source) == kept
    assert updated.recommend([5000], k=3, seen="keep")["item_id"].min() >= 5000
    assert updated.similar([5000], k=3)["item_id"].min() >= 5000


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_the_rerankers_keep_their_networks_and_count_the_new_events():
    events = weekly_orders(60)
    model = sparrec.Auto(models="habit,puresvd").fit(sparrec.read(events), progress=False)
    dishes, last = [f"new{part}" for part in range(4)], events["timestamp"].max()
    lines = [(user, dish, f"new-{user}", last + DAY) for user in range(30) for dish in dishes]
    updated = model.update(pl.DataFrame(lines, events.columns, orient="row"), progress=False)
    assert set(updated.recommend(cart=dishes[:1], k=3)["item_id"]) == set(dishes[1:])
    assert set(updated.recommend(cart=["meal0-0"], k=3)["item_id"]) == {"meal0-1", "meal0-2", "meal0-3"}
    stages = [
        (own, updated.scorer.placements.get(own.name, updated.scorer))
        for own in (model.scorer, *model.scorer.placements.values())
        if own.reranker
    ]
    assert stages and updated.what_it_kept() == model.what_it_kept()
    for old, new in stages:
        assert new.reranker.networks is old.reranker.networks
        counted = new.reranker.features.factors[0].counts(*updated.log.catalog.ids.find(dishes[:2])[:, None])
        assert counted[0, 0] == pytest.approx(30 / 4**0.5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_a_segments_new_hit_reaches_its_lists():
    events, users = segmented.shop(150)
    model = sparrec.Popular().fit(sparrec.read(events, users=users, context=["store_id"]), progress=False)
    later = events.head(100).with_columns(
        pl.col("timestamp") + 45 * DAY, user_id=pl.int_range(100), item_id=777, store_id=12
    )
    updated = model.update(later, progress=False)
    here, there = (updated.recommend([120], k=5, context={"store_id": at})["item_id"] for at in (12, 58))
    assert model.scorer.reranker and 777 in here and 777 not in there


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
@pytest.mark.parametrize(
    "path",
    [pytest.param(at, marks=[] if at.stem in ("auto", "ease") else pytest.mark.slow) for at in RELEASED],
    ids=lambda at: "-".join((*at.parts[-3:-1], at.stem)),
)
def test_a_released_model_file_can_be_updated(path, tmp_path):
    model = sparrec.load(path)
    log = model.log
    later = {
        "user_id": [log.users.keys[0], "newcomer", "newcomer"],
        "item_id": ["novelty", log.catalog.ids.keys[0], "novelty"],
    }
    later["event"] = [log.event_types[log.kinds[np.argmax(log.values)]].name] * 3
    later |= {} if log.times is None else {"timestamp": np.array([log.now + 10**9] * 3, "datetime64[us]")}
    model = model.update(pl.DataFrame(later).clear(), pl.DataFrame({"item_id": ["listed"]}), progress=False)
    updated = model.update(pl.DataFrame(later), force=True, device="cpu", progress=False)
    updated.save(tmp_path / "updated")
    lists = sparrec.load(tmp_path / "updated").recommend(["newcomer"], k=len(log.catalog) + 2, seen="keep")
    assert (
        len(updated.log) == len(log) + 3
        and {"listed", "novelty"} <= set(lists["item_id"])
        and not lists["fallback"].any()
    )
    assert (updated.scorer.reranker is None) == (model.scorer.reranker is None)


def test_the_command_replaces_the_file_and_inspect_tells_of_it(run, model):
    SOUND.write_csv("new.csv")
    before, result = Path("shop.sparrec").stat(), run("update shop.sparrec new.csv --out shop.sparrec --json")
    assert "Learned 240 new events, with 20 new users and 0 new items" in result.stderr
    assert Path("shop.sparrec").stat().st_ino != before.st_ino
    assert_frame_equal(sparrec.load("shop.sparrec").recommend(), model.update("new.csv").recommend())
    assert json.loads(run("inspect shop.sparrec --json").stdout)["updates"] == [json.loads(result.stdout)]
    assert {"model,updates,1", "update 1,source,new.csv"} <= set(run("inspect shop.sparrec").stdout.splitlines())
    assert "read already" in run("inspect shop.sparrec --liked 3", status=2).stderr
    assert "would replace the input file" in run("update shop.sparrec new.csv --out new.csv", status=2).stderr


@pytest.mark.parametrize(
    "text", ["", "\r\n", "user_id,item_id,timestamp\n", OLD.write_csv()], ids=["empty", "blank", "header", "old"]
)
def test_no_new_events_is_no_failure_and_leaves_the_file(run, text):
    Path("new.csv").write_text(text)
    before = Path("shop.sparrec").stat()
    assert "new.csv has no new events" in run("update shop.sparrec new.csv --out shop.sparrec").stderr
    assert Path("shop.sparrec").stat().st_mtime_ns == before.st_mtime_ns
    run("update shop.sparrec new.csv --out copy.sparrec")
    assert len(sparrec.load("copy.sparrec").log) == len(OLD)
    run("update shop.sparrec missing.csv --out shop.sparrec", status=2)


def test_a_refusal_leaves_the_file_and_names_the_ways_on(run):
    pl.concat([SOUND, BOT]).write_csv("new.csv")
    before, command = Path("shop.sparrec").read_bytes(), "update shop.sparrec new.csv --out shop.sparrec"
    message = run(command, status=1).stderr
    assert all(words in message for words in ("NDCG@10 fell from", "--ignore-user", "--force"))
    assert Path("shop.sparrec").read_bytes() == before
    assert "which only --force let through" in run("update shop.sparrec new.csv --out forced --force").stderr
    assert "Learned 240 new events" in run(f"{command} --ignore-user 999").stderr
    assert "has no new events" in run(f"{command} --ignore-user 5").stderr  # and the bot stays ignored

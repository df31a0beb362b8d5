"""Users' attributes, context and the request's time, in the fallback and in the re-ranker."""

import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from segmented import AGES, DEVICES, HITS, STORES, place_of, shop

import sparrec
from sparrec.cli import main
from sparrec.data import Queries
from sparrec.data.lifts import Counts, Lifts, counted_events, item_categories
from sparrec.data.queries import with_request
from sparrec.data.segments import by_clock, by_columns
from sparrec.data.splits import by_time
from sparrec.pipeline.factors import Histories
from sparrec.pipeline.registry import built, item_layout, segment_layout
from sparrec.scorer import TrainingData

COLUMNS = ["store_id", "device"]
MORNING, EVENING = "2024-03-04 08:30", "2024-03-04T20:10"


def read(events, users, items=None):
    return sparrec.read(events, items, users=users, context=COLUMNS)


@pytest.fixture(scope="module")
def log():
    return read(*shop(), pl.DataFrame({"item_id": range(130), "shelf": [f"s{item // 3 % 7}" for item in range(130)]}))


@pytest.fixture(scope="module", params=["popular", "ease"])
def model(request, log):
    return {"popular": sparrec.Popular, "ease": sparrec.EASE}[request.param]().fit(log, progress=False)


def items(model, user, k=10, **options):
    return model.recommend([user], k, seen="keep", **options)["item_id"].to_list()


@pytest.mark.parametrize("user", ["guest", 5], ids=["new", "known"])
def test_each_context_brings_its_own_hits(model, user):
    for column, values in {"store_id": STORES, "device": DEVICES}.items():
        lists = [items(model, user, 30, context={column: value}) for value in values]
        places = np.array([[place_of(value, found) for value in values] for found in lists])
        own, others = places.diagonal(), np.where(np.eye(len(values)), np.inf, places)
        assert (own < 10).all() and (own + 5 < others.min(0)).all() and (own + 5 < others.min(1)).all(), places


@pytest.mark.parametrize("user", ["guest", 5], ids=["new", "known"])
def test_the_hour_of_the_request_counts(model, user):
    morning, evening = (items(model, user, 20, context={"timestamp": time}) for time in (MORNING, EVENING))
    assert place_of(8, morning) < 9 < place_of(20, morning)
    assert place_of(20, evening) < 9 < place_of(8, evening)


def test_attributes_count_for_new_users_and_for_their_histories(model):
    for user, own, other in ((9001, *AGES), (9002, *AGES[::-1])):
        lists = model.recommend([user], 20)
        assert lists["fallback"].all()
        assert place_of(own, lists["item_id"]) < 4 and place_of(other, lists["item_id"]) == 20
        lists = model.recommend(history=[{"user_id": user, "item_id": 7}], k=20)
        assert not lists["fallback"].any()
        assert place_of(own, lists["item_id"]) < 8 < place_of(other, lists["item_id"])


def test_a_history_may_bring_its_own_table_of_users(model):
    history = sparrec.read([{"user_id": 9001, "item_id": 7}], users=[{"user_id": 9001, "age": "OLD"}])
    found = model.recommend(history=history, k=20)["item_id"]
    assert place_of("old", found) < 8 < place_of("young", found)


def test_filters_hold_in_a_segments_fallback(model):
    first, second, third = HITS[367]
    asked = {"context": {"store_id": 367}, "block": [first], "at_most": {"shelf": 1}}
    found = items(model, "guest", 7, **asked)
    assert len({item // 3 % 7 for item in found}) == 7
    assert first not in found and {second, third} & set(found)
    assert model.rerank([second, 9], ["guest"], context={"store_id": 401})["item_id"][0] == 9
    assert model.rerank([second, 9], ["guest"], context={"store_id": 367})["item_id"][0] == second


def test_batches_and_a_saved_model_give_the_same_lists(model, tmp_path):
    model.save(tmp_path / "model")
    users, asked = [3, 9001, "guest", 4, 9002], {"context": {"store_id": 12, "time": MORNING}}
    lists = model.recommend(users, **asked)
    assert_frame_equal(sparrec.load(tmp_path / "model").recommend(users, **asked), lists)
    assert_frame_equal(pl.concat(model.recommend_batches(users, **asked)), lists)
    alone = [model.recommend([user], **asked)["item_id"] for user in users]
    assert pl.concat(alone).to_list() == lists["item_id"].to_list()


def test_added_items_leave_the_segments_at_work(log):
    model = sparrec.Popular().fit(log, progress=False)
    before = [items(model, user, 5, context={"store_id": 58}) for user in ("guest", 5)]
    wider = model.with_items([{"item_id": 999, "shelf": "s1"}])
    assert [items(wider, user, 5, context={"store_id": 58}) for user in ("guest", 5)] == before


def test_columns_that_say_nothing_leave_the_fallback_as_it_is(log):
    assert TrainingData(log).segment_popularity.weights.keys() == {"age", "store_id", "device", "hour"}
    model = sparrec.Popular().fit(read(*shop(planted=0)), progress=False)
    asked = model.recommend([9001], 50, context={"store_id": 12, "device": "app", "time": MORNING})
    assert_frame_equal(asked.drop("user_id"), model.recommend(["guest"], 50).drop("user_id"))


def test_two_columns_that_say_the_same_count_once():
    events, users = shop()
    weights = TrainingData(read(events, users.with_columns(again="age"))).segment_popularity.weights
    assert weights["age"] + weights["again"] == pytest.approx(1, abs=0.25)


def test_numbers_are_binned_and_a_category_vouches_for_its_unsold_items():
    rng = np.random.default_rng(0)
    income = rng.uniform(10, 90, 400)
    bought = rng.integers(200, size=(400, 6)) * 2 + (income[:, None] > 50)
    catalog = pl.DataFrame({"item_id": range(402), "range": ["basic", "luxury"] * 201})
    users = pl.DataFrame({"user_id": range(402), "income": [*income, 15, 500]})
    log = sparrec.read(
        pl.DataFrame({"user_id": np.arange(400).repeat(6), "item_id": bought.ravel()}), catalog, users=users
    )
    model = sparrec.Popular().fit(log, progress=False)
    assert [{item % 2 for item in items(model, user, 30)} for user in (400, 401)] == [{0}, {1}]
    assert model.rerank([400, 401], [401])["item_id"].to_list() == [401, 400]


def test_a_lift_is_the_count_over_the_expected_one_and_no_habit_rules_it():
    rows = [("a", "tea", "north")] * 50 + [("b", "tea", "south")] * 2 + [("b", "jam", "south")] * 8
    log = sparrec.read(pl.DataFrame(rows, ["user_id", "item_id", "store"], orient="row"), context=["store"])
    lifts = Lifts(Counts.of(log, counted_events(log), by_columns(log)[0]), item_categories(log.catalog, 2))
    found = lifts.evidence(np.array([[0], [1], [-1]]), np.array([0, 1]))
    np.testing.assert_allclose(found.counts, [[10, 0], [2, 8], [0, 0]])
    np.testing.assert_allclose(found.expected, [[6, 4], [6, 4], [0, 0]], rtol=1e-6)
    np.testing.assert_allclose(np.exp(found.log_lifts(2)), [[12 / 8, 2 / 6], [4 / 8, 10 / 6], [1, 1]], rtol=1e-6)


def test_the_clock_knows_its_hours_and_weekdays():
    log = sparrec.read([{"user_id": 1, "item_id": 1, "timestamp": "2024-03-09T23:59:00"}])
    phrases = [by.phrases[by.of_events(log, np.array([0])).item()] for by in by_clock(log)]
    assert phrases == ["between 23:00 and 24:00", "on Saturdays"]


def test_no_later_event_changes_a_feature(log):
    split = by_time(log, 0.2)
    asked = split.next_steps().queries
    asked = asked[np.unique(asked.users, return_index=True)[1]]
    asked = replace(with_request(asked, log), times=log.times[asked.ends])
    candidates = np.tile(np.arange(len(log.catalog)), (len(asked), 1))

    def features(whole):
        data = TrainingData(whole.select(~split.held))
        histories = Histories(replace(asked, log=whole), data.log.now)
        return [factor.features(histories, candidates) for factor in built(segment_layout(whole), data)]

    later = {name: getattr(log, name).copy() for name in ("items", "context", "times")}
    later["items"][split.held], later["context"][split.held], later["times"][split.held] = 0, 1, log.now
    before = features(log)
    assert len(before) == 5 and all(own.any() for own in before)
    np.testing.assert_equal(features(replace(log, **later)), before)


def test_a_factor_proposes_an_item_that_is_rare_but_a_hit_in_one_store():
    events, users = shop()
    local = events.filter(pl.col("user_id") < 40, pl.int_range(pl.len()) % 14 == 0).with_columns(
        item_id=777, store_id=9
    )
    log = read(pl.concat([events, local], how="vertical_relaxed"), users)
    (factor,) = built({"store_id": segment_layout(log)["store_id"]}, TrainingData(log))
    stores = log.context_columns[0].find(["9", "367", "none"])
    queries = replace(Queries.whole(log)[:3], context=np.column_stack([stores, -np.ones(3, int)]))
    proposed = [{log.catalog.ids.keys[row] for row in own if row >= 0} for own in factor.proposals(queries)]
    assert proposed == [{"777"}, set(map(str, HITS[367])), set()]


def test_columns_of_one_name_are_factors_apart():
    events, users = shop(40)
    catalog = pl.DataFrame({"item_id": range(130), "age": ["3+", "12+"] * 65})
    log = read(events, users.rename({"shoe": "device"}), catalog)
    layout = segment_layout(log)
    assert list(layout) == ["store_id", "device", "age of the user", "device of the user", "time"]
    read_columns = [factor.segmentations[0].name for factor in built(layout, TrainingData(log))]
    assert read_columns == ["store_id", "device", "age", "device", "hour"]


def test_time_is_a_factor_of_a_plain_log_only_where_items_follow_the_clock():
    for planted, expected in ((0.6, True), (0, False)):
        assert ("time" in item_layout(TrainingData(sparrec.read(shop(planted=planted)[0])))) == expected


def test_the_commands_train_and_answer_with_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for frame, name in zip(shop(), ("events.csv", "users.csv"), strict=True):
        frame.write_csv(name)

    def run(command, status=0):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        said = capsys.readouterr()
        assert (ended.value.code or 0) == status, said.err
        return said

    columns = "--users users.csv --context store_id --context device"
    assert (
        'context columns,store_id,"labels (4 different) for 4,200 events"' in run(f"inspect events.csv {columns}").out
    )
    assert "Context: store_id, device." in run(f"train events.csv --model popular --out first {columns}").err
    run("train events.csv --from first --out shop")
    for user in (5, 9002):
        found = pl.read_csv(io.StringIO(run(f"recommend shop --user {user} --context store_id=401 --seen keep").out))
        assert set(HITS[401]) <= set(found["item_id"])
    assert set(HITS["old"]) <= set(found["item_id"])
    ordered = run(f"rerank shop --user 5 --item {HITS[12][0]} --item {HITS[58][0]} --context store_id=58").out
    assert pl.read_csv(io.StringIO(ordered))["item_id"][0] == HITS[58][0]
    assert "Did you mean 'store_id'" in run("recommend shop --user 5 --context store=401", 2).err
    assert "names device twice" in run("recommend shop --context device=app --context device=web", 2).err
    assert "would replace the input file" in run(f"train events.csv --out users.csv {columns}", 2).err


def odd_logs():
    events, users = shop(60, 8)
    late = pl.col("timestamp") > events["timestamp"].quantile(0.9)
    yield "context only in held-out events", events.with_columns(pl.when(late).then(pl.col(COLUMNS))), users
    yield "no times", events.drop("timestamp"), users
    yield "one user", events.filter(user_id=5), users
    yield "one event each", events.unique("user_id", maintain_order=True), users
    yield "attributes of one user", events, users.with_columns(pl.when(user_id=5).then(pl.col("age", "shoe")))
    yield "lists", events, users.with_columns(age=pl.col("age") + "|a|b|c|d|e|f|g|h|i")
    yield "measurements", events.with_columns(store_id=pl.row_index() / 7 + 330), users


@pytest.mark.parametrize(("events", "users"), [pytest.param(*own, id=name) for name, *own in odd_logs()])
@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_odd_logs_give_full_lists_before_and_after_saving(events, users, tmp_path):
    model = sparrec.Popular().fit(read(events, users), progress=False)
    model.save(tmp_path / "model")
    asked = {"users": [5, 9001, "guest"], "k": 3, "context": {"store_id": 367, "device": "web"}, "seen": "keep"}
    lists = model.recommend(**asked)
    assert len(lists) == 9 and lists["score"].is_finite().all()
    assert_frame_equal(sparrec.load(tmp_path / "model").recommend(**asked), lists)


def test_evaluation_gives_each_case_its_context():
    events, users = shop()
    earlier, later = events.sort("timestamp")[:3600], events.sort("timestamp")[3600:]
    model = sparrec.Popular().fit(read(earlier, users), progress=False)

    def ndcg(events):
        return sparrec.evaluate(model, events, seen="keep").figure("popular")["value"]

    assert ndcg(later) > 1.1 * ndcg(later.drop(COLUMNS))

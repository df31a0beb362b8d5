"""What every model in the registry promises. A new model is tested here without a line of new test code."""

import inspect

import numpy as np
import polars as pl
import pytest
import torch
from planted import CATALOGS, FINDS, PATTERNS, planted
from polars.testing import assert_frame_equal

import sparrec
from sparrec.data import Queries
from sparrec.inference.lists import top_items
from sparrec.io import archive
from sparrec.models.registry import MODELS, model_class
from sparrec.models.sequential.model import SequentialScorer
from sparrec.recommender import KnowsTime

SMALL = {"dim": 16, "layers": 1, "max_length": 10, "dropout": 0.1, "batch_size": 128, "learning_rate": 0.01}
# At the others' rate an agent's values swing, and its return over a few simulated visits may then pick the first epoch.
STEADY = {"learning_rate": 0.003, "discount": 0.5, "epochs": 14, "early_stopping": False}
ITEMS = 30  # the last is listed, but has no events
EVERYTHING = 99  # the user who has met all the others
CATALOG = pl.DataFrame({"item_id": range(ITEMS), "colour": ["red"] * 3 + ["blue", "green", "grey"] * 9})


def small(name, epochs=2):
    kind = model_class(name)
    wanted = SMALL | {"epochs": epochs}
    return kind(**{key: value for key, value in wanted.items() if key in kind.settings_type.model_fields})


def fit(name, log, epochs=2, **options):
    return small(name, epochs).fit(log, device="cpu", precision="fp32", progress=False, **options)


def catalog_for(name, ids):
    """No items file, unless the model cannot do without."""
    return pl.DataFrame({"item_id": ids, "colour": "red"}) if model_class(name).scorer_type.needs_attributes else None


def assert_same_lists(left, right):
    assert_frame_equal(left, right, rel_tol=1e-4, abs_tol=1e-6)


@pytest.fixture(scope="module")
def events():
    rng = np.random.default_rng(0)
    users = np.append(rng.integers(60, size=600), [EVERYTHING] * (ITEMS - 1))
    items = np.append(rng.integers(ITEMS - 1, size=600), np.arange(ITEMS - 1))
    kinds = rng.choice(["view", "cart", "purchase"], size=len(users), p=[0.7, 0.2, 0.1])
    times = 1_700_000_000 + 600 * rng.permutation(len(users))
    return pl.DataFrame({"user_id": users, "item_id": items, "event": kinds, "timestamp": times}).sort("timestamp")


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, events):
    return fit(name, sparrec.read(events, CATALOG))


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "shop.sparrec")
    return tmp_path / "shop.sparrec"


def test_is_public_under_its_class_name(name):
    kind = model_class(name)
    assert kind.name == name
    assert getattr(sparrec, kind.__name__) is kind


def planted_model(name, kind, seed):
    model = small(name, epochs=30 if kind == "attributes" else 8)
    if model.scorer.builds_lists:
        model = type(model)(**model.requested.model_dump() | STEADY)
    if isinstance(model.scorer, SequentialScorer):  # whose counts would find the pattern by themselves
        model = type(model)(**model.requested.model_dump() | {"neighbours": 0, "initialisation": "random"})
    log = sparrec.read(planted(kind)[0], CATALOGS.get(kind))
    return model.fit(log, seed, device="cpu", precision="fp32", progress=False)


def share_found(model, kind, following):
    best = model.recommend(k=1, seen="hide" if kind in ("taste", "attributes") else "keep")
    return len(best.join(following, on=["user_id", "item_id"])) / len(following)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_finds_a_planted_pattern_of_its_own_kind(name, seed):
    """A model that FINDS does not list must find at least one of the patterns."""
    others = CATALOGS if model_class(name).scorer_type.needs_attributes else PATTERNS.keys() - CATALOGS.keys()
    kinds = [FINDS[name]] if name in FINDS else others
    assert max(share_found(planted_model(name, kind, seed), kind, planted(kind)[1]) for kind in kinds) >= 0.9


UPDATED_QUICKLY = {"als", "ease", "fpmc", "itemknn", "pairs", "puresvd", "ridge"}  # one for each way to update


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(name, marks=[] if name in UPDATED_QUICKLY else pytest.mark.slow)
        for name in MODELS
        if name != "lird"  # which misses the second pattern even when trained from scratch. dqn has the same update.
    ],
)
@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_an_update_finds_a_new_pattern_and_keeps_the_old_one(kind):
    """Half as many new users bring the same pattern, on new items."""
    pattern = FINDS.get(kind, "taste")
    events, following = planted(pattern)
    later, ahead = (own.filter(pl.col("user_id") < 150) + 1000 for own in (events, following))
    items = CATALOGS.get(pattern)
    new_items = None if items is None else items.select(pl.col("item_id") + 1000, pl.col("brand") + " II")
    if pattern == "popularity":  # only one item can lead
        later = pl.concat([later.with_columns(pl.col("user_id") + 150 * copy) for copy in range(4)])
    model = planted_model(kind, pattern, 0).update(later, new_items, force=pattern == "popularity", progress=False)
    assert share_found(model, pattern, ahead) >= 0.9
    assert pattern == "popularity" or share_found(model, pattern, following) >= 0.9


def test_an_update_adds_events_users_and_items_to_a_copy(model, events, tmp_path):
    later = events.tail(40).with_columns(pl.col("timestamp") + 10**6, pl.col("user_id") + 20, pl.col("item_id") + 3)
    before, new_items = model.recommend(), pl.DataFrame({"item_id": [30, 31, 32], "colour": ["red", "pink", "pink"]})
    updated = model.update(pl.concat([events.tail(5), later]), new_items, device="cpu", progress=False)
    assert_frame_equal(model.recommend(), before)
    assert (len(model.log), model.updates) == (len(events), [])
    assert (len(updated.log), [own.events for own in updated.updates]) == (len(events) + 40, [40])
    lists = updated.recommend(later["user_id"], k=40, seen="keep")
    assert set(lists["item_id"]) == set(range(33)) and not lists["fallback"].any()
    updated.save(tmp_path / "updated.sparrec")
    assert_same_lists(sparrec.load(tmp_path / "updated.sparrec").recommend(), updated.recommend())


def test_the_constructor_shows_its_settings(name):
    kind = model_class(name)
    shown = {key: parameter.default for key, parameter in inspect.signature(kind).parameters.items()}
    assert {"preset": None, **kind().requested.model_dump()}.items() <= shown.items()


def test_a_model_says_what_it_is_and_what_it_learned_from(name, model):
    call = repr(small(name))
    assert call.startswith(f"{type(model).__name__}(") and "events" not in call
    assert repr(model).startswith(f"<{call}") and repr(model).endswith(": 629 events, 61 users, 30 items>")


def test_the_facade_is_small_and_the_scorer_shallow(model):
    if model.scorer is not model:  # as that of a method written as one class is
        assert len([member for member in dir(model) if not member.startswith("_")]) <= 35
        assert len([kind for kind in type(model.scorer).__mro__ if kind.__module__.startswith("sparrec")]) <= 4


def test_given_candidates_score_as_they_do_among_all(model):
    scorer, items = model.scorer, np.array([17, 3, 29, 8, 0])
    queries = Queries.whole(scorer.data.state, np.arange(6))
    with torch.no_grad():
        given, among_all = scorer.score_candidates(queries, items), scorer.scores(queries)
    assert (given.shape, among_all.shape) == ((6, 5), (6, ITEMS))
    if scorer.builds_lists or len(scorer.parts) > 1:  # whose scores are of places in a list
        assert given[:, :2].isfinite().all()
    else:
        np.testing.assert_allclose(given, among_all[:, items], rtol=1e-4, atol=1e-6)


def test_one_seed_gives_one_result(name, model, events):
    assert_frame_equal(fit(name, sparrec.read(events, CATALOG)).recommend(), model.recommend(), check_exact=True)


def test_a_time_limit_still_gives_a_model_that_knows_all_events(name, events):
    model = fit(name, sparrec.read(events, catalog_for(name, range(ITEMS))), time_limit=1e-3)
    assert len(model.log) == len(events)
    assert model.recommend([3])["score"].is_finite().sum() == 10


def test_saving_and_loading_changes_nothing(model, saved):
    loaded = sparrec.load(saved)
    assert (type(loaded), loaded.settings, loaded.record) == (type(model), model.settings, model.record)
    assert_frame_equal(loaded.recommend(), model.recommend(), check_exact=True)


def test_a_batch_gives_the_same_lists_as_single_calls(model):
    users = [5, EVERYTHING, 0, 1234, 17]
    assert_same_lists(model.recommend(users), pl.concat(model.recommend([user]) for user in users))


def test_a_history_gives_the_same_lists_as_its_user(model, events):
    given = model.recommend(history=events.filter(pl.col("user_id") < 5))
    assert_same_lists(given.sort("user_id", "rank"), model.recommend(range(5)))


def test_a_history_may_come_as_a_log_of_its_own(model):
    history = pl.DataFrame({"user_id": 1, "item_id": [7, 1234, 3, 3], "event": ["buy", "view", "view", "add_to_cart"]})
    assert_same_lists(model.recommend(history=sparrec.read(history)), model.recommend(history=history))


@pytest.mark.parametrize("seen", ["hide", "keep"])
def test_future_events_never_change_a_past_score(model, seen):
    log = model.log
    users = np.flatnonzero(log.lengths > 3)
    past = log.select(np.arange(len(log)) - log.offsets[log.owners] < 3)
    with_future, _ = top_items(model.scorer, Queries(log, users, log.offsets[users] + 3), 10, seen=seen)
    without, _ = top_items(model.scorer, Queries.whole(past, users), 10, seen=seen)
    np.testing.assert_array_equal(with_future.items, without.items)
    np.testing.assert_allclose(with_future.scores, without.scores, rtol=1e-4)


def test_lists_are_ranked_from_one_by_falling_score(model):
    lists = model.recommend(k=7)
    assert lists.columns == ["user_id", "item_id", "rank", "score", "fallback"]
    assert (lists["user_id"].dtype, lists["item_id"].dtype) == (pl.Int64, pl.Int64)
    assert lists["rank"].to_list() == list(range(1, 8)) * len(model.log.users)
    assert lists.select(pl.col("score").diff().over("user_id").max()).item() <= 0


def test_every_listed_item_can_be_recommended_once_and_nothing_else(model):
    assert sorted(model.recommend([3], k=1000, seen="keep")["item_id"]) == list(range(ITEMS))


def test_three_candidates_give_three_rows(model):
    assert sorted(model.recommend([3], k=10, seen="keep", where={"colour": "red"})["item_id"]) == [0, 1, 2]


def test_filters_come_before_the_cut(model):
    best = model.recommend([3], k=7)["item_id"].to_list()
    rest = model.recommend([3], k=5, block=best[:2])["item_id"].to_list()
    assert len(set(rest) - set(best[:2])) == 5
    assert rest == best[2:] or model.scorer.builds_lists


def test_hiding_leaves_out_the_history_and_nothing_else(model, events):
    shown = model.recommend([3], k=ITEMS, seen="hide")["item_id"]
    assert set(shown) == set(range(ITEMS)) - set(events.filter(user_id=3)["item_id"])


def test_a_user_who_has_seen_everything_gets_no_rows_and_the_others_are_served(model):
    lists = model.recommend([EVERYTHING, 3], k=2, seen="hide", block=[ITEMS - 1])
    assert lists["user_id"].to_list() == [3, 3]


def test_an_unknown_user_gets_the_marked_fallback(model, events):
    lists = model.recommend([3, 1234], k=4)
    stranger = lists.filter(user_id=1234)
    assert stranger["fallback"].to_list() == [True] * 4
    assert stranger["item_id"][0] in events["item_id"].mode() or isinstance(model, KnowsTime)  # those follow trends
    assert_same_lists(lists.filter(~pl.col("fallback")), model.recommend([3], k=4))


def test_a_user_named_twice_is_answered_once_whether_as_number_or_text(model):
    assert_same_lists(model.recommend([42, "42"]), model.recommend([42]))


def test_an_item_is_the_same_as_number_or_text(model):
    number, text = (pl.DataFrame({"user_id": ["new"], "item_id": [item]}) for item in (12, "12"))
    assert_same_lists(model.recommend(history=text, block=["4"]), model.recommend(history=number, block=[4]))
    assert not model.recommend(history=text)["fallback"].any()


@pytest.mark.parametrize(("items", "fallback"), [([], True), ([4], False), ([777, 778], True), ([777, 4], False)])
def test_short_and_unknown_histories_give_a_finite_list(model, items, fallback):
    lists = model.recommend(history=pl.DataFrame({"item_id": items}, schema={"item_id": pl.Int64}), k=5)
    assert lists["fallback"].to_list() == [fallback] * 5
    assert lists["score"].is_finite().all()


def test_odd_ids_come_back_as_typed(name, tmp_path):
    ids = ["007", "7", "NA", "9007199254740993"]
    (tmp_path / "odd.csv").write_text("user_id,item_id\n" + "".join(f"{u},{i}\n" for u in ids for i in ids))
    fit(name, sparrec.read(tmp_path / "odd.csv", catalog_for(name, ids))).save(tmp_path / "odd.sparrec")
    lists = sparrec.load(tmp_path / "odd.sparrec").recommend(seen="keep")
    assert sorted(lists.select("user_id", "item_id").rows()) == sorted((u, i) for u in ids for i in ids)


def test_a_log_of_one_event_gives_a_model(name):
    events = pl.DataFrame({"user_id": ["anna"], "item_id": ["tea"]})
    model = fit(name, sparrec.read(events, catalog_for(name, ["tea", "jam"])))
    assert model.recommend(seen="keep", block=["jam"] * model.scorer.needs_attributes)["item_id"].to_list() == ["tea"]


@pytest.mark.parametrize("items", [None, CATALOG.select("item_id", title=pl.lit("A title"))])
def test_a_model_that_needs_attributes_says_so(items, events):
    for name in filter(lambda name: model_class(name).scorer_type.needs_attributes, MODELS):
        with pytest.raises(sparrec.InputError, match=f"{name} needs the items' attributes"):
            fit(name, sparrec.read(events, items))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"seen": "hid"}, "Did you mean 'hide'"),
        ({"where": {"color": "red"}}, "Did you mean 'colour'"),
    ],
)
def test_a_bad_request_is_named(model, request_, message):
    with pytest.raises(sparrec.InputError, match=message):
        model.recommend([3], **request_)


def test_unknown_settings_and_an_untrained_model_are_refused(name, tmp_path):
    with pytest.raises(sparrec.InputError, match="Unknown setting 'colour'"):
        model_class(name)(colour=1)
    model = small(name)
    reasons = model.explain, model.factor_shares
    for call in (model.recommend, model.similar, model.with_index, lambda: model.save(tmp_path / "model"), *reasons):
        with pytest.raises(sparrec.InputError, match="not trained"):
            call()


def test_it_explains_each_step_and_the_very_items_that_it_recommends(model, events):
    told = model.explain([3, 5], k=4, seen="hide")
    steps = told.filter(factor=told["factor"][0])
    listed = model.recommend([3, 5], k=4, seen="hide").select("user_id", "item_id", "rank")
    assert_frame_equal(steps.drop_nulls("rank").select(listed.columns), listed)
    assert steps.filter(pl.col("rank").is_null(), user_id=3)["item_id"].equals(events.filter(user_id=3)["item_id"])
    assert told["score"].is_between(0, 1).all()
    assert all(f"item {item}" in reason.lower() for item, reason in steps.select("item_id", "reason").rows())
    shares = model.factor_shares(events.filter(user_id=3))
    assert set(shares["factor"]) == {*told["factor"], None}
    assert shares["steps"].sum() == len(events.filter(user_id=3)) - 1


def test_a_file_cut_short_says_so(saved):
    saved.write_bytes(saved.read_bytes()[:-20])
    with pytest.raises(sparrec.InputError, match="cut short"):
        sparrec.load(saved)


def test_a_file_from_a_newer_format_says_so(model, saved, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        model.save(saved)
    with pytest.raises(sparrec.InputError, match="newer release"):
        sparrec.load(saved)


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    def fill_the_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(archive, "save_file", fill_the_disk)
    with pytest.raises(sparrec.InputError, match="No space left"):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_reranks_in_its_own_order_and_relates_items(model):
    whole = model.recommend([1], ITEMS, seen="keep")
    reranked = model.rerank(whole["item_id"][:5].reverse(), [1])
    assert set(reranked["item_id"]) == set(whole["item_id"][:5])
    assert model.scorer.builds_lists or reranked["score"].to_list() == pytest.approx(
        whole["score"][:5].to_list(), rel=1e-4
    )
    for lists in (model.similar([2], 3), model.together([2], 3)):
        assert lists["for_item"].to_list() == [2] * len(lists) != []
        assert 2 not in lists["item_id"]

"""The second stage within a model: what it finds, and that lists, files and methods keep their promises with it."""

import numpy as np
import polars as pl
import pytest
from pipeline.shops import FAST, ITEMS, full_shop, hit_rate, reranked, successors, walks
from polars.testing import assert_frame_equal

import sparrec
from sparrec.cli import main
from sparrec.data.splits import by_last_event
from sparrec.evaluation.tuning import Chosen, search_space
from sparrec.io.archive import read_archive, write_archive
from sparrec.pipeline import examples

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")
BARELY = {"epochs": 1, "learning_rate": 1e-6, "dim": 8}  # a generator that leaves everything to its discriminators
BARELY_SEQUENTIAL = BARELY | {"initialisation": "random", "neighbours": 0}
GROUPS = np.arange(ITEMS) // 5
COLUMNS = {
    "brand": [f"b{group}" for group in GROUPS],
    "title": [f"Saga{group} part{item}" for item, group in enumerate(GROUPS)],
    "price": 2.0**GROUPS + 0.5,
    "looks": np.random.default_rng(0).normal(size=(9, 80))[GROUPS].tolist(),
}


@pytest.fixture(scope="module")
def shop_model():
    model = reranked(sparrec.read(*full_shop()), "als,popular")
    assert model.scorer.reranker is not None
    return model


def test_it_finds_the_successor_that_its_first_stage_cannot():
    events, following = successors()
    assert hit_rate(reranked(sparrec.read(events)), following) > 0.95
    assert hit_rate(sparrec.Auto(models="popular", rerank=False).fit(sparrec.read(events), **FAST), following) < 0.1


@pytest.mark.parametrize("column", COLUMNS)
def test_each_kind_of_column_is_a_factor(column):
    """Users keep to one group. Histories end on items that are new, which no count of pairs has met."""
    events, _ = walks(lambda items, rng: items // 5 * 5 + rng.integers(5, size=len(items)))
    events = events.group_by("user_id", maintain_order=True).head(2)
    model = reranked(sparrec.read(events, pl.DataFrame({"item_id": range(ITEMS), column: COLUMNS[column]})))
    assert column in model.scorer.reranker.features.names
    model = model.with_items(pl.DataFrame({"item_id": [100, 101], column: [COLUMNS[column][at] for at in (0, 44)]}))
    lists = model.rerank([100, 101], history=pl.DataFrame({"user_id": [1, 1, 2, 2], "item_id": [1, 2, 42, 43]}))
    assert lists["item_id"].to_list() == [100, 101, 101, 100]


def test_it_is_dropped_where_there_is_nothing_to_find():
    """Luck alone gains one standard error on up to a sixth of such logs."""
    shares, dropped = 0.8 ** np.arange(ITEMS), 0
    for seed in range(6):
        events, _ = walks(lambda items, rng: rng.choice(ITEMS, len(items), p=shares / shares.sum()), seed)
        if (model := reranked(sparrec.read(events))).scorer.reranker is None:
            dropped += 1
            assert "The re-ranker was dropped" in model.choice
            assert_frame_equal(model.recommend(), sparrec.Popular().fit(model.log, **FAST).recommend())
    assert dropped >= 4


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (sparrec.MFGAN, BARELY_SEQUENTIAL),
        (sparrec.LSIC, BARELY),
        (sparrec.COG4Rec, BARELY_SEQUENTIAL | {"rerank": True}),
    ],
)
def test_a_method_gains_from_it_and_is_its_first_stage_alone_without_a_partner(kind, settings):
    events, following = successors()
    model, alone = (kind(**settings, partner=partner).fit(sparrec.read(events), **FAST) for partner in (True, False))
    assert hit_rate(model, following) > 0.9 > 0.2 > hit_rate(alone, following)
    assert model.record[-1].name == "re-ranker" and alone.scorer.reranker is None
    if kind is not sparrec.COG4Rec:  # whose critic is a partner too
        model.scorer.reranker = None
        assert_frame_equal(model.recommend(), alone.recommend())


def test_purchases_weigh_more_than_views():
    """After any item comes a view of the next, or less often a purchase of the one after that."""
    events, _ = walks(lambda items, rng: (items + np.where(rng.random(len(items)) < 0.62, 1, 2)) % ITEMS)
    bought = (pl.col("item_id").diff() % ITEMS == 2).fill_null(False)
    valued = events.with_columns(event=pl.when(bought).then(pl.lit("purchase")).otherwise(pl.lit("view")))
    lasts = events.group_by("user_id").last()
    purchases = lasts.with_columns((pl.col("item_id") + 2) % ITEMS)
    plain, weighted = (reranked(sparrec.read(log)) for log in (events, valued))
    assert hit_rate(plain, purchases) < 0.5 < hit_rate(weighted, purchases)


def test_mfgan_keeps_to_the_factors_that_are_named():
    events, _ = successors()
    log = sparrec.read(events, pl.DataFrame({"item_id": range(ITEMS), "brand": COLUMNS["brand"]}))
    model = sparrec.MFGAN(**BARELY_SEQUENTIAL, factors="item_id,trend").fit(log, **FAST)
    assert model.scorer.reranker.features.names == ["first stage", "item_id", "trend"]


@pytest.mark.parametrize("kind", [sparrec.MFGAN, sparrec.LSIC])
def test_a_setting_of_the_adversarial_phase_brings_that_phase(kind):
    log = sparrec.read(successors()[0])
    assert not kind().scorer.settings_for(log).adversarial
    for settings in ({"reward_weight": 2}, {"rerank": False}, {"early_stopping": False}, {"preset": "paper"}):
        assert kind(**settings).scorer.settings_for(log).adversarial
    with pytest.raises(sparrec.InputError, match="reward_weight is a setting of the adversarial phase"):
        kind(reward_weight=2, adversarial=False).fit(log, **FAST)


@pytest.mark.parametrize(("kind", "of_the_preset"), [(sparrec.MFGAN, "matches"), (sparrec.LSIC, "must_gain")])
def test_a_preset_may_leave_out_that_phase_and_only_the_users_own_setting_is_refused(kind, of_the_preset):
    log = sparrec.read(successors()[0].head(300))
    model = kind(preset="paper", adversarial=False, epochs=1).fit(log, **FAST)
    assert "adversarial" not in {phase.name for phase in model.record}
    with pytest.raises(sparrec.InputError, match=r"^reward_weight is a setting of the adversarial phase"):
        kind(preset="paper", adversarial=False, reward_weight=2).fit(log, **FAST)
    with pytest.raises(sparrec.InputError, match=f"^{of_the_preset} is a setting of the adversarial phase"):
        kind(adversarial=False, **{of_the_preset: False}).fit(log, **FAST)


def test_it_learns_from_events_that_the_first_stage_has_not_seen_and_never_from_given_validation(monkeypatch):
    log, asked, parts = sparrec.read(successors()[0]), [], examples._parts
    monkeypatch.setattr(examples, "_parts", lambda *given: asked.append((given[0].log, given[2])) or parts(*given))
    split = by_last_event(log)
    sparrec.MFGAN(**BARELY_SEQUENTIAL).fit(split.train, validation=split.next_steps(), **FAST)
    ((learned, cases),) = asked
    assert cases.queries.log is split.train
    assert (cases.queries.ends - cases.queries.starts >= learned.lengths[cases.queries.users]).all()


def test_filters_apply_before_candidates_are_cut(shop_model):
    everything = shop_model.recommend([3], 500, seen="keep")
    assert everything["item_id"].n_unique() == len(everything) == 120
    assert everything["score"].is_sorted(descending=True) and everything["score"].is_between(0, 1).all()
    assert_frame_equal(shop_model.recommend([3], 7, seen="keep"), everything[:7])
    worst = everything["item_id"][-12:]
    rest = shop_model.recommend([3], 10, seen="keep", block=everything["item_id"][:-12])
    assert len(rest) == 10 and set(rest["item_id"]) < set(worst)
    assert len(shop_model.recommend(k=10, where={"brand": "b3"}, seen="keep")) == 150 * 5
    assert shop_model.recommend([3], block=range(120)).is_empty()


def test_one_list_equals_its_place_in_a_batch(shop_model):
    together = shop_model.recommend(range(20), seen="hide")
    assert_frame_equal(
        pl.concat(shop_model.recommend([user], seen="hide") for user in range(20)), together, abs_tol=1e-4
    )


def test_it_is_saved_whole_and_works_with_an_index(shop_model, tmp_path):
    shop_model.with_index().save(tmp_path / "model")
    assert_frame_equal(sparrec.load(tmp_path / "model").recommend(), shop_model.recommend(), abs_tol=1e-4)


def test_export_says_that_it_leaves_the_reranker_out(tmp_path, capsys):
    sparrec.LSIC(**BARELY).fit(sparrec.read(successors()[0]), **FAST).save(tmp_path / "model")
    with pytest.raises(SystemExit, match="0"):
        main(["export", f"{tmp_path}/model", "--out", f"{tmp_path}/out"])
    assert "The export lacks the re-ranker (first stage, item_id, trend)" in capsys.readouterr().err


def test_a_warm_start_on_few_new_events_keeps_the_networks_and_counts_anew():
    events, following = successors()
    old = reranked(sparrec.read(events))
    new = reranked(sparrec.read(following[:30]), start_from=old)
    assert new.scorer.reranker.networks is old.scorer.reranker.networks
    assert new.scorer.reranker.features.factors[0].learned["events"].sum() == len(events) + 30
    assert hit_rate(new, following[30:]) > 0.95


def test_a_resumed_run_gets_the_same_reranker(tmp_path):
    log, checkpoint = sparrec.read(successors()[0]), tmp_path / "checkpoint"
    whole = sparrec.MFGAN(**BARELY_SEQUENTIAL).fit(log, checkpoint=checkpoint, **FAST)
    resumed = sparrec.MFGAN(**BARELY_SEQUENTIAL).fit(log, checkpoint=checkpoint, resume=True, **FAST)
    assert_frame_equal(resumed.recommend(), whole.recommend())


def test_a_warm_start_keeps_it_with_a_new_column_and_a_new_event_type():
    events, following = successors()
    events = events.with_columns(event=pl.lit("view"), timestamp=1_600_000_000 + pl.int_range(pl.len()) % 6 * 86_400)
    model = reranked(sparrec.read(events))
    later = following.with_columns(event=pl.lit("purchase"), timestamp=1_600_000_000 + 7 * 86_400)
    items = pl.DataFrame({"item_id": range(ITEMS), "brand": COLUMNS["brand"]})
    with pytest.warns(sparrec.Notice, match="the earlier model's, which lacks brand"):
        model = reranked(sparrec.read(later[:10], items), start_from=model)
    assert hit_rate(model, following[10:]) > 0.95


def test_ever_smaller_warm_starts_do_not_wear_it_down():
    events, following = successors()
    model, first = reranked(sparrec.read(events)), 0
    for size in (260, 135, 70, 30):
        model, first = reranked(sparrec.read(following[first : first + size]), start_from=model), first + size
    assert model.scorer.reranker.cases == 500 and hit_rate(model, following[first:]) == 1


def test_every_given_candidate_goes_through_the_stage():
    users = np.arange(3000)
    steps = (users[:, None] % 60 + np.array([0, 7, 14, 21])) % 60
    rare = pl.DataFrame({"user_id": (3000 + np.arange(5)).repeat(3), "item_id": [100, 101, 102] * 5})
    model = reranked(
        sparrec.read(pl.concat([pl.DataFrame({"user_id": users.repeat(4), "item_id": steps.ravel()}), rare]))
    )
    history = pl.DataFrame({"user_id": [1], "item_id": [100]})
    assert 101 not in model.recommend(history=history, k=50)["item_id"]
    assert model.rerank([*range(60), 101], history=history)["item_id"][0] == 101


def test_only_the_first_columns_are_factors_and_a_notice_says_so():
    numbers = np.random.default_rng(0).random((20, ITEMS))
    items = pl.DataFrame({"item_id": range(ITEMS)} | {f"n{at}": column for at, column in enumerate(numbers)})
    with pytest.warns(sparrec.Notice, match="first 16 usable columns"):
        model = reranked(sparrec.read(successors()[0], items))
    assert model.scorer.reranker.features.names[-1] == "n15"


def test_a_stage_that_was_asked_for_and_cannot_be_trained_is_told_of():
    with pytest.warns(sparrec.Notice, match="rerank=true has no effect"):
        sparrec.COG4Rec(**BARELY, rerank=True, early_stopping=False).fit(sparrec.read(successors()[0]), **FAST)


def test_a_given_generator_still_goes_with_given_validation(tmp_path):
    split = by_last_event(sparrec.read(successors()[0]))
    options = FAST | {"validation": split.next_steps()}
    sparrec.SASRec(**BARELY).fit(split.train, **options).save(tmp_path / "generator")
    model = sparrec.MFGAN(generator=f"{tmp_path}/generator", epochs=1).fit(split.train, **options)
    assert [phase.name for phase in model.record] == ["discriminators", "adversarial"]


def test_a_checkpoint_from_before_the_setting_adversarial_resumes(tmp_path):
    log, checkpoint = sparrec.read(successors()[0]), tmp_path / "checkpoint"
    sparrec.MFGAN(**BARELY_SEQUENTIAL, adversarial=True).fit(log, checkpoint=checkpoint, **FAST)
    tree = read_archive(checkpoint, "checkpoint")
    lines = [line for line in tree["fingerprint"].split("\n") if not line.startswith(("adversarial=", "rerank="))]
    write_archive(checkpoint, "checkpoint", tree | {"fingerprint": "\n".join(lines)})
    model = sparrec.MFGAN(**BARELY_SEQUENTIAL).fit(log, checkpoint=checkpoint, resume=True, **FAST)
    assert "adversarial" in [phase.name for phase in model.record]


@pytest.mark.parametrize("name", ["mfgan", "lsic"])
def test_tuning_leaves_the_adversarial_phase_as_it_was_asked_for(name):
    assert "reward_weight" not in search_space(Chosen(name, None, {}))
    assert "reward_weight" in search_space(Chosen(name, None, {"adversarial": True}))

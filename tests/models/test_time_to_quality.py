"""What makes a next-item model good early: its start from counts, its negatives, and its plan for the time."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

import sparrec
from sparrec.data.holdout import hold_out
from sparrec.data.splits import by_last_event
from sparrec.fitting import validation_score
from sparrec.models.sequential.batches import Batching
from sparrec.models.sequential.initialisation import singular_vectors
from sparrec.models.sequential.model import SequentialScorer
from sparrec.models.sequential.negatives import NegativeSampler, renumbered
from sparrec.models.sequential.neighbours import cooccurrence, countable


def log_of(histories):
    users = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
    return sparrec.read(pl.DataFrame({"user_id": users, "item_id": np.concatenate(histories)}))


def histories_of(kind, users=1500):
    rng = np.random.default_rng(0)
    items = 5000 if kind == "popular and sparse" else 200
    shares = 1 / np.arange(1, items + 1) / (1 / np.arange(1, items + 1)).sum()
    if kind == "tastes":
        return [user % 10 * 20 + rng.choice(20, 8, replace=False) for user in range(users)]
    if kind == "repeats":  # each item is mostly met twice in a row
        return [np.repeat(rng.choice(items, 20), rng.choice([1, 2, 2, 3], 20))[:25] for _ in range(users // 2)]
    if kind == "baskets":  # the same eight items, again and again
        return [np.resize(rng.choice(items, 8, replace=False), rng.integers(20, 33)) for _ in range(users // 2)]
    return [rng.choice(items, 8, replace=False, p=shares) for _ in range(users)]


def after_one_step(kind, baseline, model=sparrec.SASRec, seed=0, **changes):
    """How good its lists are, as a share of the baseline's: mostly by NDCG@10 on each user's last event."""
    split = by_last_event(log_of(histories_of(kind)))
    hurried = model(**changes).fit(split.train, seed, time_limit=1e-9, progress=False)
    assert max(phase.steps for phase in hurried.record) == 1
    fitted, cases = baseline().fit(split.train, progress=False), split.next_steps()
    if kind == "tastes":  # any item of a user's own 20 is as good as another, so which one came next is noise
        own = [(m.recommend(k=10).select(pl.col("item_id") // 20 == pl.col("user_id") % 10)) for m in (hurried, fitted)]
        return own[0].mean().item() / own[1].mean().item()
    return validation_score(hurried.scorer, cases) / validation_score(fitted.scorer, cases)


@pytest.mark.parametrize(
    ("kind", "baseline"),
    [
        ("popular", sparrec.Popular),
        ("popular and sparse", sparrec.Popular),
        ("tastes", sparrec.EASE),
        ("repeats", sparrec.Repeat),
    ],
)
def test_however_short_the_time_it_is_level_with_the_baseline_that_suits_the_log(kind, baseline):
    seeds = range(3 if kind == "repeats" else 1)  # a random repeat head may favour the latest item by luck
    assert min(after_one_step(kind, baseline, seed=seed) for seed in seeds) > 0.96
    assert min(after_one_step(kind, baseline, seed=seed, initialisation="random", neighbours=0) for seed in seeds) < 0.8


@pytest.mark.parametrize("model", [sparrec.SASRec, sparrec.GRU4Rec, sparrec.Caser, sparrec.FPMC, sparrec.COG4Rec])
@pytest.mark.parametrize(("kind", "baseline"), [("popular", sparrec.Popular), ("tastes", sparrec.EASE)])
def test_every_encoder_starts_from_the_counts_without_its_neighbours_too(model, kind, baseline):
    assert after_one_step(kind, baseline, model, neighbours=0) > 0.96


def test_a_network_that_was_cut_short_gives_way_to_popularity_where_validation_finds_it_too_sure(monkeypatch):
    monkeypatch.setattr("sparrec.models.sequential.initialisation.GAINS", (2.5,))
    assert after_one_step("popular", sparrec.Popular, neighbours=0) > 0.96
    monkeypatch.setattr("sparrec.models.sequential.initialisation.TRUSTS", (1.0,))
    assert after_one_step("popular", sparrec.Popular, neighbours=0) < 0.8


def test_items_that_come_again_a_basket_later_lead_from_the_start():
    histories = histories_of("baskets")
    lists = sparrec.SASRec(neighbours=0).fit(log_of(histories), time_limit=1e-9, progress=False).recommend(k=8)
    assert np.mean([item in histories[user] for user, item in lists.select("user_id", "item_id").rows()]) > 0.96


def test_a_small_log_starts_from_only_as_many_vectors_as_its_counts_bear():
    model = sparrec.SASRec(dim=64, learning_rate=1e-9).fit(log_of(histories_of("tastes")), time_limit=1e-9)
    spreads = model.scorer.policy.tower()[:, :-1].std(0)
    assert (spreads[:15] > 0.03).all()
    assert (spreads[20:] < 0.03).all()  # about 49 events of each item are counted


def test_items_without_events_do_not_change_the_others_first_vectors():
    pairs = cooccurrence(log_of(histories_of("tastes")))
    pairs.resize((4000, 4000))
    vectors = singular_vectors(pairs, 15)
    assert vectors[:200].square().mean().sqrt() == pytest.approx(0.1)
    assert not vectors[200:].any()


def test_a_popular_item_keeps_its_place_once_it_is_in_the_history():
    log = log_of(np.random.default_rng(0).zipf(1.3, (1500, 20)) % 300)
    model = sparrec.SASRec(neighbours=0).fit(log, time_limit=1e-9, progress=False)
    history = [{"item_id": item} for item in (1, 2, 250, 270, 290)]
    assert model.settings.repeats == "items"
    assert model.recommend(history=history, k=3)["item_id"].to_list() == [1, 2, 3]


def test_an_item_that_took_off_in_the_held_out_events_is_popular_at_once():
    histories = [*histories_of("popular", 850), *[[100 + user % 50, 999] for user in range(850)]]
    users = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
    events = {
        "user_id": users,
        "item_id": np.concatenate(histories),
        "timestamp": 1_700_000_000 + np.arange(len(users)),
    }
    model = sparrec.SASRec(neighbours=0).fit(sparrec.read(pl.DataFrame(events)), time_limit=1e-9, progress=False)
    assert 999 in model.recommend(history=[{"item_id": 50}], k=3)["item_id"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 1, 5, 10**3, 10**7]), min_size=1, max_size=30), st.integers(1, 35))
def test_negatives_differ_and_come_as_often_as_their_correction_says(counts, count):
    sampler, rng, size = NegativeSampler(np.array(counts), count), np.random.default_rng(0), len(counts)
    inputs, targets, estimates = rng.integers(size, size=5), rng.integers(size, size=5), np.zeros(size)
    for start in (np.arange(40) + 0.5) / 40:
        even = type("Even", (), {"random": lambda start=start: start})
        drawn, probs, _ = sampler.draw(targets, even)
        items, own_inputs, own_targets = renumbered(drawn, inputs, targets)
        assert len(set(items)) == len(items) >= len(drawn) == min(count, size)
        assert [*items[: len(drawn)], *items[own_inputs], *items[own_targets]] == [*drawn, *inputs, *targets]
        assert (probs == sampler.probs[drawn]).all()
        estimates[drawn] += 1 / 40
    np.testing.assert_allclose(estimates, sampler.probs, atol=1.01 / 40)


def test_the_probabilities_of_negatives_worked_out_by_hand():
    # The weights are 1, 2, 3 and 100. The last is certain, and the others share one draw.
    assert NegativeSampler(np.array([0, 3, 8, 9999]), 2).probs == pytest.approx([1 / 6, 2 / 6, 3 / 6, 1])


@pytest.mark.parametrize("events", [0, 3000, 30_000])
def test_the_last_phase_shows_every_held_out_event_and_favours_the_latest_others(events):
    log = log_of(np.arange(10_000).reshape(100, 100))
    learned = np.where(np.arange(100) < 3, 40, 100)
    batches, epochs = Batching(log, log.values, 10, 500).latest(learned, events)
    shown = np.zeros(len(log))
    for epoch in (batches(np.random.default_rng(seed)) for seed in range(epochs)):
        np.add.at(shown, np.concatenate([epoch[step].targets for step in range(len(epoch))]), 1)
    shown = shown[log.items].reshape(100, 100)
    assert (shown[:3, 40:] == epochs).all()
    assert shown.sum() == pytest.approx(events, rel=0.1, abs=220)
    assert shown[3:, -20:].sum() >= 4 * shown[3:, :20].sum()


@pytest.mark.parametrize(("time_limit", "dim"), [(None, 128), (100, 128), (2, 64)])
def test_a_limit_that_allows_few_passes_gets_a_smaller_network_unless_one_is_named(time_limit, dim):
    log, requested = log_of(np.arange(60_000).reshape(-1, 6) % 97), sparrec.SASRec(max_length=40).requested
    chosen = requested.suited_to(log).in_a_hurry(requested, len(log), time_limit)
    assert (chosen.dim, chosen.max_length) == (dim, 40)


def test_many_long_histories_get_a_deep_network_unless_time_is_short(monkeypatch):
    monkeypatch.setattr("sparrec.models.sequential.settings.LARGE_FROM", 60_000)
    log, requested = log_of(np.arange(60_000).reshape(-1, 60) % 97), sparrec.SASRec().requested
    chosen = [requested.suited_to(log).in_a_hurry(requested, len(log), limit) for limit in (None, 2)]
    assert [(own.layers, own.dim) for own in chosen] == [(3, 96), (2, 64)]


def test_a_short_limit_counts_only_some_users_and_all_of_their_events(monkeypatch):
    monkeypatch.setattr("sparrec.models.sequential.neighbours.LEAST_COUNTED", 1000)
    log = log_of(histories_of("tastes"))
    assert countable(log, None) is log
    assert len(countable(log, 0.04)) == pytest.approx(4000, rel=0.1)
    assert set(countable(log, 0.04).lengths) == {0, 8}


def test_a_resumed_run_keeps_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    log, options = log_of(histories_of("tastes", 100)), {"checkpoint": tmp_path / "run", "resume": True}
    first = sparrec.SASRec(epochs=1, early_stopping=False).fit(log, progress=False, **options)
    monkeypatch.setattr("sparrec.models.sequential.settings.WIDE_FROM", 1)
    assert sparrec.SASRec().requested.suited_to(log).dim != first.settings.dim
    with pytest.warns(sparrec.Notice, match="checkpoint's settings.*dim=64"):
        assert sparrec.SASRec(epochs=1, early_stopping=False).fit(log, progress=False, **options).record == first.record
    with pytest.raises(sparrec.InputError, match="other events, settings or seed"):
        sparrec.SASRec(epochs=1, early_stopping=False, dim=128).fit(log, progress=False, **options)


def test_sparse_updates_learn_too_and_can_follow_dense_ones_from_a_checkpoint(tmp_path, monkeypatch):
    split, options = (
        by_last_event(log_of(histories_of("tastes", 500))),
        {"checkpoint": tmp_path / "run", "resume": True},
    )
    own = {"dim": 16, "loss": "sampled", "negatives": 32, "initialisation": "random", "early_stopping": False}
    first = sparrec.SASRec(**own).fit(split.train, progress=False, time_limit=1e-9, **options)
    monkeypatch.setattr("sparrec.models.sequential.settings.SPARSE_UPDATES_FROM", 1)
    resumed = sparrec.SASRec(**own, epochs=5).fit(split.train, progress=False, **options)
    assert resumed.scorer.policy.tower.ids.sparse
    before, after = (validation_score(model.scorer, split.next_steps()) for model in (first, resumed))
    assert before < 0.05 < 0.25 < after


@pytest.mark.parametrize(
    ("given", "options", "first", "last"),
    [
        ({}, {}, (40, 512), (160, 1536)),
        ({"max_length": 40, "negatives": 9}, {}, (40, 9), (40, 9)),
        ({"positions": "absolute"}, {}, (160, 512), (160, 1536)),
        ({}, {"time_limit": 1e-9}, (40, 512), (40, 512)),
        ({"early_stopping": False}, {}, None, (160, 512)),
    ],
)
def test_long_windows_and_many_negatives_come_last(given, options, first, last):
    log, sizes = log_of(np.arange(600).reshape(10, 60)), [None]

    def note(model, _=None):
        sizes.append((model.settings.max_length, model.settings.negatives))

    note(sparrec.SASRec(dim=4, epochs=1, batch_size=256, **given).fit(log, progress=False, on_trial=note, **options))
    assert sizes[-2:] == [first, last]


def test_retraining_costs_what_the_first_phase_did_as_it_is_budgeted_so():
    log = log_of(np.random.default_rng(0).integers(20, size=(100, 5)))
    model = sparrec.SASRec(dim=4, epochs=1).fit(log, progress=False)
    assert (model.record[-1].name, model.settings.negatives) == ("training on all events", 512)


def test_a_generator_settles_its_start_and_keeps_the_positions_that_it_learned(tmp_path):
    log, path = log_of(np.arange(600).reshape(10, 60) % 97), str(tmp_path / "generator")
    own = {"dim": 4, "epochs": 1, "early_stopping": False, "max_length": 40, "positions": "absolute"}
    sparrec.SASRec(**own).fit(hold_out(log).split.train, progress=False).save(path)
    model = sparrec.MFGAN(generator=path, epochs=1, initialisation="random", batch_size=256).fit(log, progress=False)
    assert (model.settings.max_length, model.settings.initialisation) == (40, "counts")


def test_in_the_last_phase_the_end_of_a_history_counts_most_unless_items_repeat():
    log = log_of([np.arange(4)])
    plain, emphasised = (
        Batching(log, log.values, 10, 10, omit_seen=new).latest(log.lengths, 3)[0] for new in (False, True)
    )
    assert plain(np.random.default_rng(0))[0].weights is None
    assert emphasised(np.random.default_rng(0))[0].weights.tolist() == pytest.approx([8 / 33, 27 / 33, 64 / 33])


def test_a_checkpoint_that_had_begun_to_retrain_goes_on_with_that(tmp_path, monkeypatch):
    log, options = log_of(histories_of("tastes", 100)), {"checkpoint": tmp_path / "run", "resume": True}
    with monkeypatch.context() as earlier:
        earlier.setattr(SequentialScorer, "can_retrain", lambda *_: True)
        first = sparrec.SASRec(dim=4, epochs=1).fit(log, progress=False, **options)
    assert first.record[-1].name == "training on all events"
    assert sparrec.SASRec(dim=4, epochs=1).fit(log, progress=False, **options).record == first.record

"""The shared core: windows, the packed loss, repeats and the sampled softmax."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings, strategies as st
from planted import planted
from sequential import all_log_probs

import sparrec
from sparrec.data import Queries
from sparrec.models.sequential.batches import Batching, latest_windows, pack
from sparrec.models.sequential.negatives import NegativeSampler
from sparrec.models.sequential.objective import likelihood_loss, log_probs_at
from sparrec.nn.dropout import dropout

SMALL = {"dim": 16, "layers": 2, "dropout": 0.0, "item_dropout": 0.0, "batch_size": 128, "learning_rate": 0.01}


def fit(events, items=None, epochs=8, options=None, **changes):
    model = sparrec.SASRec(**SMALL | {"epochs": epochs, "early_stopping": False} | changes)
    options = {"precision": "fp32"} | (options or {})
    return model.fit(sparrec.read(events, items), device="cpu", progress=False, **options)


def frame(histories, **columns):
    users = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
    return pl.DataFrame({"user_id": users, "item_id": np.concatenate(histories), **columns})


def ragged(lengths=(1, 2, 9, 3, 12, 1, 5, 7), items=8):
    rng = np.random.default_rng(0)
    kinds = rng.choice(["view", "cart", "purchase"], size=sum(lengths))
    events = frame([rng.integers(items, size=length) for length in lengths], event=kinds)
    # The last user has only a skip, and so an empty state.
    return pl.concat([events, pl.DataFrame({"user_id": [99], "item_id": [0], "event": ["skip"]})])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=40))
def test_packed_windows_never_overlap_or_overflow(lengths):
    rows, columns = pack(np.array(lengths), 12)
    taken = [(row, first + i) for row, first, n in zip(rows, columns, lengths, strict=True) for i in range(n)]
    assert len(set(taken)) == sum(lengths)
    assert max(column for _, column in taken) < 12
    assert (rows.max() + 1) * 12 < 2 * sum(lengths) + 12


@pytest.mark.parametrize("whole", [True, False])
def test_an_epoch_shows_each_step_of_a_history_once(whole):
    histories = np.split(np.arange(60), [1, 3, 10, 41])
    log = sparrec.read(frame(histories))
    epoch = Batching(log, log.values, 7, 16, whole)(np.random.default_rng(0))
    steps = []
    for batch in map(epoch.__getitem__, range(len(epoch))):
        items = batch.windows.items.flatten()[batch.places]
        steps += zip(items.tolist(), batch.targets.tolist(), batch.final.tolist(), strict=True)
        assert (items.roll(-1) == batch.targets)[batch.goes_on].all()
    rows = [log.catalog.ids.find(map(str, history if whole else history[-8:])) for history in histories]
    assert sorted(steps) == sorted((a, b, b == row[-1]) for row in rows for a, b in pairwise(row))


@pytest.mark.parametrize(
    "changes",
    [{"repeats": "off"}, {"repeats": "off", "positions": "absolute", "projection": True, "cosine": 0}],
)
def test_the_packed_loss_and_its_gradients_equal_one_history_at_a_time(changes):
    model = fit(ragged(), epochs=3, **changes)
    log, policy = model.scorer.data.state, model.scorer.policy
    batch = Batching(log, log.values, 50, 10_000)(np.random.default_rng(0))[0]
    packed = likelihood_loss(policy(batch), batch)

    losses = []
    for user in np.flatnonzero(log.lengths > 1):
        alone = log.select(log.owners == user)
        single = Batching(alone, alone.values, 50, 10_000)(np.random.default_rng(0))[0]
        states, table, _ = policy(single)
        losses.append(torch.nn.functional.cross_entropy(states @ table.T, single.targets, reduction="none"))
    plain = torch.cat(losses).mean()
    weights = list(policy.parameters())
    torch.testing.assert_close(packed, plain)
    torch.testing.assert_close(torch.autograd.grad(packed, weights), torch.autograd.grad(plain, weights))


@pytest.mark.parametrize(
    "changes", [{"repeats": "off", "positions": "absolute"}, {"repeats": "events"}, {"repeats": "items", "cosine": 0}]
)
def test_training_and_answering_give_each_target_the_same_chance(changes):
    model = fit(ragged(), epochs=3, **changes)
    log, policy = model.scorer.data.state, model.scorer.policy
    batch = Batching(log, log.values, 50, 10_000)(np.random.default_rng(0))[0]
    events = np.setdiff1d(np.arange(len(log)), log.offsets)
    with torch.no_grad():
        chances = all_log_probs(policy.latest(*latest_windows(Queries(log, log.owners[events], events), 50)))
        loss = likelihood_loss(policy(batch), batch)
    torch.testing.assert_close(loss, -chances[np.arange(len(events)), log.items[events]].mean())
    torch.testing.assert_close(chances.exp().sum(1), torch.ones(len(events)))


@pytest.mark.parametrize("sampled", [False, True])
def test_a_states_softmax_leaves_out_its_history_also_from_before_its_window(sampled):
    log = sparrec.read(frame(np.split(np.arange(40), [15, 18])))
    sampler = NegativeSampler(np.ones(40), 5) if sampled else None
    batch = Batching(log, log.values, 4, 12, sampler=sampler, omit_seen=True)(np.random.default_rng(0))[0]
    ranked = batch.items[: len(batch.draws)].numpy() if sampled else np.arange(40)
    for state, target in enumerate(batch.items[batch.targets].numpy() if sampled else batch.targets.numpy()):
        event = np.flatnonzero(log.items == target)[0]
        history = log.items[log.offsets[log.owners[event]] : event]
        omitted = ranked[batch.seen[batch.seen // len(ranked) == state].numpy() % len(ranked)]
        assert sorted(omitted) == sorted(np.intersect1d(history, ranked))


def test_it_learns_to_return_to_the_carted_item_even_among_items_without_events():
    rng = np.random.default_rng(0)
    histories, kinds = [], []
    for _ in range(300):
        items, carted = rng.choice(500, 5, replace=False), rng.integers(5)
        histories.append([*items, items[carted]])
        kinds += ["cart" if place == carted else "view" for place in range(5)] + ["purchase"]
    model = fit(frame(histories, event=kinds), pl.DataFrame({"item_id": range(600)}))
    visit = pl.DataFrame({"item_id": [550, 551, 552, 553, 554], "event": ["view", "cart", "view", "view", "view"]})
    item, chance = model.recommend(history=visit, k=1).select("item_id", "score").row(0)
    assert item == 551
    assert chance > 0.8


@pytest.mark.parametrize("signal", ["event", "timestamp"])
def test_it_sees_an_events_type_and_the_pause_before_it(signal):
    marked = np.arange(400) % 2
    columns = {
        "event": np.stack([["view"] * 400, np.where(marked, "cart", "view"), ["view"] * 400], axis=1),
        "timestamp": 1_700_000_000 + np.stack([0 * marked, 5 + 900 * marked, 2000 + 0 * marked], axis=1),
    }
    events = frame([[0, 1, 2 + mark] for mark in marked], **{signal: columns[signal].ravel()})
    asked = events.filter(pl.col("user_id") < 2, pl.col("item_id") < 2)
    best = fit(events, epochs=16).recommend(history=asked, k=1)
    assert best["item_id"].to_list() == [2, 3]
    assert best["score"].min() > 0.8


@pytest.mark.parametrize("loss", ["softmax", "sampled"])
@pytest.mark.parametrize("column", ["category", "number", "vector"])
def test_an_item_without_events_is_placed_by_its_attributes(column, loss):
    rng = np.random.default_rng(0)
    groups = np.arange(84) % 4
    attributes = {
        "category": [f"group {g}" for g in groups],
        "number": groups * 9.5,
        "vector": np.eye(4)[groups].tolist(),
    }
    histories = [user % 4 + 4 * rng.choice(20, 5, replace=False) for user in range(400)]
    items = pl.DataFrame({"item_id": range(84), column: attributes[column]})
    model = fit(frame(histories), items, loss=loss, epochs=4)
    best = model.recommend(range(4), k=1, block=range(80))
    assert best["item_id"].to_list() == [80, 81, 82, 83]


def test_the_sampled_loss_learns_the_true_chances():
    # A popular item is in nearly every step's softmax, and a rare one seldom. Uncorrected, item 1 would get about 0.1.
    rng = np.random.default_rng(0)
    following = np.where(rng.random(6000) < 0.5, 1, rng.integers(2, 400, size=6000))
    model = fit(
        frame([[0, item] for item in following]), loss="sampled", negatives=8, batch_size=32, epochs=2, cosine=0
    )
    item, chance = model.recommend(history=[{"item_id": 0}], k=1).select("item_id", "score").row(0)
    assert (item, chance) == (1, pytest.approx(0.5, abs=0.12))


def test_bf16_finds_the_planted_pattern_too():
    events, following = planted("sequence")
    best = fit(events, options={"precision": "bf16"}, epochs=4).recommend(k=1)
    assert len(best.join(following, on=["user_id", "item_id"])) == len(following)


def test_without_early_stopping_there_are_exactly_so_many_passes_and_no_validation():
    (phase,) = fit(ragged(), epochs=3).record
    assert len(phase.epochs) == phase.best_epoch == 3
    assert not any("validation" in epoch for epoch in phase.epochs)


@pytest.mark.parametrize(("repeats", "phase"), [("off", "catching up"), ("events", "training on all events")])
def test_the_model_learns_from_the_held_out_events_too(repeats, phase):
    # Item 0 leads to 1 throughout. That 2 leads to 3 shows only in the newest fifth.
    histories = [[0, 1]] * 1600 + [[0, 1], [2, 3]] * 200
    events = frame(histories, timestamp=1_700_000_000 + np.arange(4000))
    model = fit(events, early_stopping=True, epochs=3, batch_size=32, repeats=repeats)
    assert [own.name for own in model.record] == ["training", phase]
    assert model.recommend(history=[{"item_id": 2}], k=1)["item_id"].to_list() == [3]


@pytest.mark.parametrize("loss", ["softmax", "sampled"])
def test_a_run_cut_short_by_time_resumes_to_the_same_model(tmp_path, loss):
    settings = {"early_stopping": True, "epochs": 3, "batch_size": 8, "dropout": 0.2, "loss": loss}
    checkpoint = {"checkpoint": tmp_path / "run", "resume": True}
    assert fit(ragged(), options=checkpoint | {"time_limit": 1e-9}, **settings).record[0].stopped_by == "time"
    assert fit(ragged(), options=checkpoint, **settings).recommend().equals(fit(ragged(), **settings).recommend())


def test_a_log_of_single_events_gives_a_model():
    assert fit(frame([[0], [1], [2]])).recommend()["score"].is_finite().sum() == 6


def test_fitting_leaves_the_callers_random_numbers_alone():
    before = torch.get_rng_state()
    fit(ragged(), epochs=1)
    assert torch.equal(before, torch.get_rng_state())


def test_dropout_drops_its_share_keeps_the_mean_and_differs_each_time():
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(200, 500), 0.2) for _ in range(2))
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.2**2, abs=0.005)


@pytest.mark.parametrize(
    "changes", [{"repeats": "events"}, {"omit_seen": True}, {"omit_seen": True, "loss": "sampled"}]
)
def test_the_chances_that_are_sampled_from_are_those_of_the_likelihood(changes):
    events = ragged() if "repeats" in changes else frame(np.split(np.arange(40), [15, 18]))
    model = fit(events, epochs=1, negatives=4, **changes)
    batch = model.scorer.batches()(np.random.default_rng(0))[0]
    output, chosen = model.scorer.policy(batch), torch.tensor([7, 2, 11])
    weights = torch.zeros(len(batch.targets)).index_fill(0, chosen, len(batch.targets))
    dense = log_probs_at(output, batch, chosen)[range(3), batch.targets[chosen]]
    torch.testing.assert_close(-dense.sum(), likelihood_loss(output, batch, weights))

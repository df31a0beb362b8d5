"""Going on from an earlier model."""

import numpy as np
import polars as pl
import pytest
import torch
from planted import planted
from polars.testing import assert_frame_equal

import sparrec
from sparrec import InputError, Notice
from sparrec.data.holdout import hold_out
from sparrec.io.merge import merged
from sparrec.models.registry import MODELS, model_class

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")
QUIET = {"device": "cpu", "precision": "fp32", "progress": False}
SMALL = {"dim": 16, "layers": 1, "max_length": 10, "batch_size": 128, "epochs": 1, "early_stopping": False, "steps": 2}
ITEMS = pl.DataFrame({"item_id": range(24), "colour": ["red", "blue", "green"] * 8})


def small(name, **settings):
    kind = model_class(name)
    return kind(**{key: value for key, value in (SMALL | settings).items() if key in kind.settings_type.model_fields})


def log_of(*rows, **options):
    columns = ["user_id", "item_id", "timestamp", "event"][: len(rows[0])]
    return sparrec.read(pl.DataFrame(rows, columns, orient="row"), **options)


def histories(log):
    keys = np.array(log.catalog.ids.keys)[log.items]
    return {user: "".join(keys[log.owners == row]) for row, user in enumerate(log.users.keys)}


@pytest.fixture(scope="module")
def logs():
    """The later one overlaps the first, and has new users, new items and a new type of event."""
    rng = np.random.default_rng(0)
    old = pl.DataFrame({"user_id": rng.integers(20, size=150), "item_id": rng.integers(20, size=150), "event": "view"})
    new = pl.DataFrame({"user_id": rng.integers(30, size=90), "item_id": rng.integers(24, size=90), "event": "buy"})
    events = pl.concat([old, new]).with_columns(timestamp=1_700_000_000 + 60 * pl.int_range(240))
    return sparrec.read(events[:150], ITEMS[:20]), sparrec.read(events[100:], ITEMS[20:])


@pytest.mark.parametrize("name", [name for name in MODELS if name != "auto"])
def test_every_model_goes_on_with_new_users_and_items(name, logs, tmp_path):
    small(name).fit(logs[0], **QUIET).save(tmp_path / "old")
    old = sparrec.load(tmp_path / "old")
    before = old.recommend()
    # With next to no learning, and another seed, the weights can only be alike by inheritance.
    model = small(name, learning_rate=1e-9).fit(logs[1], seed=1, start_from=old, **QUIET)
    assert (len(model.log), len(model.log.users), len(model.log.catalog)) == (240, 30, 24)
    assert_frame_equal(old.recommend(), before)
    model.save(tmp_path / "new")
    assert_frame_equal(sparrec.load(tmp_path / "new").recommend(), model.recommend())
    if model.scorer.has_weights:
        earlier, now = old.scorer.learned()["weights"], model.scorer.learned()["weights"]
        # Agents fit their item table anew, IRGAN copies its discriminator, and the repeat head reads event types.
        shared = [key for key in earlier if not key.startswith(("table", "discriminator", "repeats"))]
        assert shared
        for key in shared:
            np.testing.assert_allclose(now[key][: len(earlier[key])], earlier[key], atol=1e-4, err_msg=key)


def test_one_epoch_from_a_model_beats_one_from_nothing():
    events, following = planted("sequence")

    def hits(log, epochs, start=None):
        model = small("sasrec", epochs=epochs, learning_rate=0.01, dropout=0.1, batch_size=512)
        best = model.fit(sparrec.read(log), start_from=start, **QUIET).recommend(k=1, seen="keep")
        return model, len(best.join(following, on=["user_id", "item_id"])) / len(following)

    assert hits(events[1600:], 1, hits(events[:1600], 12)[0])[1] > 0.95
    assert hits(events, 1)[1] < 0.5


def test_the_members_of_auto_go_on_from_their_weights(logs):
    old = sparrec.Auto(models="bpr", epochs=2).fit(logs[0], **QUIET)
    old.scorer.members["ease"], old.scorer.weights = (
        sparrec.EASE().fit(logs[0], **QUIET).scorer,
        {"bpr": 0.75, "ease": 0.25},
    )
    model = sparrec.Auto().fit(logs[1], seed=1, start_from=old, **QUIET)
    assert list(model.scorer.weights.items()) == [("bpr", 0.75), ("ease", 0.25)]
    before, after = (auto.scorer.members["bpr"].item_embeddings()[:20] for auto in (old, model))
    assert 0.8 < torch.cosine_similarity(before, after).mean() < 1
    assert len(model.scorer.members["bpr"].log) == 240 and model.trials["validation"].count() == 2


def test_a_known_item_starts_where_it_was_when_labels_are_renumbered(logs):
    old = small("sasrec").fit(logs[0], **QUIET)
    items = ITEMS.with_columns(colour=pl.when(pl.col("item_id") % 3 == 0).then(pl.lit("pink")).otherwise("colour"))
    later = sparrec.read([{"user_id": 0, "item_id": 22, "timestamp": 1_800_000_000}], items)
    model = small("sasrec", learning_rate=1e-9).fit(later, start_from=old, **QUIET)
    torch.testing.assert_close(model.scorer.item_embeddings()[:20], old.scorer.item_embeddings(), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        model.scorer.policy.tower.labels.weight.sum(0), old.scorer.policy.tower.labels.weight.sum(0)
    )


def test_events_are_merged_by_time_and_never_doubled():
    t = 1_700_000_000
    past = log_of((1, "a", t), (1, "a", t), (1, "c", t + 20), (2, "b", t))
    later = log_of(("x", "e", t), ("1", "a", t), ("1", "b", t + 10), ("1", "c", t + 20), ("1", "c", t + 9000))
    log, fresh = merged(past, later)
    assert histories(log) == {"1": "aabcc", "2": "b", "x": "e"} and log.users.dtype == "String"
    assert fresh.tolist() == [False, False, True, False, True, False, True]
    assert log.visits.tolist() == [0, 0, 0, 0, 1, 2, 3]
    again, fresh = merged(log, later)
    assert histories(again) == histories(log) and not fresh.any()


def test_an_event_that_is_read_in_another_way_is_still_the_same_event():
    rows = [(1, "a", 1_700_000_000, "buy"), (1, "b", 1_700_000_001, None)]
    past = log_of((2, "a", 1_700_000_000, "purchase"))
    for values in ({}, {"buy": 7}, {"purchase": 9}):
        past = merged(past, log_of(*rows, values=values))[0]
    assert histories(past) == {"2": "a", "1": "ab"} and past.values[0] == 9


def test_merging_without_times():
    past, later = log_of((1, "a"), (1, "b"), (1, "a")), log_of((1, "b"), (1, "c"))
    log = merged(past, later)[0]
    assert histories(log) == histories(merged(log, later)[0]) == {"1": "ababc"}
    timed = log_of((1, "d", 1_700_000_000))
    with pytest.warns(Notice, match="have no times"):
        log = merged(past, timed)[0]
    assert histories(log) == histories(merged(log, timed)[0]) == {"1": "abad"}
    with pytest.raises(InputError, match="has none"):
        merged(timed, past)


def test_only_events_that_the_model_never_learned_are_held_out(logs):
    log, fresh = merged(logs[1], logs[0])  # what is new is older, so nothing after it is a fair test
    assert hold_out(log) is not None and hold_out(log, fresh) is None
    log, fresh = merged(*logs)
    held = hold_out(log, fresh).split.held
    assert held.sum() == 18 and fresh[held].all()


def test_auto_keeps_its_blend_when_nothing_is_new(logs):
    old = sparrec.Auto(models="ease,itemknn").fit(logs[0], **QUIET)
    with pytest.warns(Notice, match="already has every event"):
        model = sparrec.Auto().fit(logs[0], start_from=old, **QUIET)
    assert model.scorer.weights == old.scorer.weights and len(model.log) == len(old.log)


def test_a_model_that_does_not_fit_is_refused(logs):
    old = small("bpr").fit(logs[0], **QUIET)
    with pytest.raises(InputError, match="cannot go on from a model of bpr"):
        sparrec.SASRec().fit(logs[1], start_from=old)
    with pytest.raises(InputError, match="dim=8 does not fit"):
        sparrec.BPR(dim=8).fit(logs[1], start_from=old)
    assert old.fit(logs[1], start_from=old, **QUIET).settings.dim == 16 and len(old.log) == 240


def test_an_actor_that_imitates_can_be_warm_started_without_being_saved(logs):
    old = sparrec.LIRD(partner=False, epochs=1).fit(logs[0], **QUIET)
    assert len(sparrec.LIRD().fit(logs[1], start_from=old, **QUIET).log) == 240

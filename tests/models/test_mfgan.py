import numpy as np
import polars as pl
import pytest
import torch
from loyal import ITEMS, loyal_events
from planted import planted
from polars.testing import assert_frame_equal
from sketches import events_of

import sparrec
from sparrec.models.mfgan.model import AdversarialTraining, DiscriminatorTraining
from sparrec.training.randomness import own_randomness

SMALL = {"dim": 16, "layers": 1, "dropout": 0.0, "batch_size": 256, "learning_rate": 0.01, "early_stopping": False}


def fit(events, items=None, kind=sparrec.MFGAN, **changes):
    log = events if isinstance(events, sparrec.EventLog) else sparrec.read(events, items)
    return kind(**SMALL | {"epochs": 1} | changes).fit(log, device="cpu", precision="fp32", progress=False)


@pytest.fixture(scope="module")
def followers():
    return loyal_events()


def parts(model):
    return model.scorer.policy, model.settings, model.scorer.discriminators, model.scorer.data.counts


def test_the_reward_alone_teaches_the_generator():
    model = fit(planted("sequence")[0], learning_rate=1e-9, likelihood_weight=0, batch_size=64, samples=8)
    objective = AdversarialTraining(*parts(model))
    liked = model.log.catalog.ids.find(["17"])[0]
    model.scorer.discriminators.forward = lambda _, __, ___, asked, ____: (
        (asked == liked)[..., None, None].expand(-1, -1, 2, 2) * 4.0
    )
    optimizer, batches = (
        torch.optim.Adam(model.scorer.policy.parameters(), 0.02),
        model.scorer.batches()(np.random.default_rng(0)),
    )
    with own_randomness(0):
        for step in range(30):
            objective(batches[step])["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
    model.scorer.policy.eval()
    assert model.recommend(history=[{"item_id": 5}], k=1)["item_id"].item() == 17


@pytest.mark.parametrize("changes", [{"preset": "paper"}, {"loss": "sampled", "repeats": "events"}], ids=str)
def test_each_side_is_trained_only_by_its_own_loss(changes):
    model = fit(events_of(anna="a b a c d", ben="b c e"), **changes | {"reward_weight": 0, "likelihood_weight": 0})
    batch = model.scorer.batches()(np.random.default_rng(0))[0]
    for kind in (DiscriminatorTraining, AdversarialTraining):
        kind(*parts(model))(batch)["loss"].backward()
        assert not any(w.grad.to_dense().any() for w in model.scorer.policy.parameters() if w.grad is not None)
        assert model.scorer.discriminators.verdict.weight.grad.any()


def test_the_discriminators_wait_for_their_turn():
    model = fit(events_of(anna="a b c d", ben="b c e"), discriminator_every=2)
    objective, batch = (
        AdversarialTraining(*parts(model)),
        model.scorer.batches()(np.random.default_rng(0))[0],
    )
    for their_turn in (False, True):
        objective(batch)["loss"].backward()
        assert (model.scorer.discriminators.verdict.weight.grad is not None) == their_turn


def test_the_papers_generator_recommends_without_any_attribute(followers):
    model = fit(followers.head(300), ITEMS, preset="paper")
    assert model.scorer.policy.tower.labels is None
    before = model.explain([0])["score"]
    model.scorer.policy.encoder.places.data.normal_()
    assert (model.explain([0])["score"] != before).any()  # the discriminators read the generator's positions


def test_without_its_partner_it_trains_as_many_steps():
    alone, paired = (fit(events_of(anna="a b c d", ben="b c e"), partner=p, epochs=2) for p in (False, True))
    assert [(p.name, p.steps) for p in paired.record] == [("training", 2), ("discriminators", 2), ("adversarial", 2)]
    assert [(p.name, p.steps) for p in alone.record] == [("training", 2), ("adversarial", 2)]


def test_it_starts_from_a_saved_generator_of_the_same_log(tmp_path):
    events, following = planted("sequence")
    fit(events, kind=sparrec.SASRec, epochs=6).save(path := str(tmp_path / "base"))
    model = fit(events, generator=path, dim="auto")
    assert len(model.recommend(k=1).join(following, on=["user_id", "item_id"])) > 0.9 * len(following)
    with pytest.raises(sparrec.InputError, match="would be held out"):
        fit(events, generator=path, early_stopping=True)
    with pytest.raises(sparrec.InputError, match="has dim=16"):
        fit(events, generator=path, dim=32)
    with pytest.raises(sparrec.InputError, match="other items"):
        fit(events_of(anna="a b"), generator=path)


def test_useless_columns_are_left_out_with_a_notice():
    items = ITEMS.with_columns(
        shop=pl.lit("ours"),
        code=pl.format("c{}", "item_id"),
        serial=pl.col("item_id") + 5,
        weight=pl.col("item_id") / 7,
    )
    with pytest.warns(sparrec.Notice) as notices:
        model = fit(pl.DataFrame({"user_id": 1, "item_id": [1, 2, 3]}), items)
    assert model.settings.factors == ("item_id", "popularity", "brand", "colour", "weight")
    assert [str(notice.message).split("'")[1] for notice in notices] == ["shop", "code", "serial"]


def test_factors_can_be_picked_and_a_wrong_one_is_answered_with_the_list():
    events = pl.DataFrame({"user_id": 1, "item_id": [1, 2, 3]})
    assert fit(events, ITEMS, factors="Brand, item_id").settings.factors == ("brand", "item_id")
    assert fit(events).settings.factors == ("item_id", "popularity")
    with pytest.raises(sparrec.InputError, match="Choose from: brand, colour, item_id, popularity"):
        fit(events, ITEMS, factors=["size"])


def test_a_run_resumed_after_its_last_phase_answers_and_explains_alike(followers, tmp_path):
    log, settings = sparrec.read(followers.head(300), ITEMS), SMALL | {"epochs": 1, "dropout": 0.5}
    first, again = (
        sparrec.MFGAN(**settings).fit(log, checkpoint=tmp_path / "c", resume=resume, progress=False)
        for resume in (False, True)
    )
    assert_frame_equal(again.explain([0]), first.explain([0]), check_exact=True)

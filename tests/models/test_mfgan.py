import numpy as np
import polars as pl
import pytest
import torch
from planted import planted
from polars.testing import assert_frame_equal
from sketches import events_of

import sparrec
from sparrec.models.mfgan.model import AdversarialTraining, DiscriminatorTraining
from sparrec.training.randomness import own_randomness

SMALL = {"dim": 16, "layers": 1, "dropout": 0.0, "batch_size": 256, "learning_rate": 0.01, "early_stopping": False}
USERS, VALUES = 300, 10
ITEMS = pl.DataFrame({"item_id": range(3 * VALUES**2)}).with_columns(
    title=pl.format("Thing {}", "item_id"),
    brand=pl.format("brand {}", pl.col("item_id") % VALUES),
    colour=pl.format("colour {}", pl.col("item_id") // VALUES % VALUES),
)


def fit(events, items=None, kind=sparrec.MFGAN, **changes):
    log = events if isinstance(events, sparrec.EventLog) else sparrec.read(events, items)
    return kind(**SMALL | {"epochs": 1} | changes).fit(log, device="cpu", precision="fp32", progress=False)


@pytest.fixture(scope="module")
def followers():
    """Even users keep to a brand, and odd ones to a colour."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(USERS):
        column = "colour" if user % 2 else "brand"
        own = ITEMS.filter(pl.col(column) == f"{column} {rng.integers(VALUES)}")["item_id"]
        rows += [(user, item) for item in rng.choice(own, 10, replace=False)]
    return pl.DataFrame(rows, schema=["user_id", "item_id"], orient="row")


@pytest.fixture(scope="module")
def model(followers):
    return fit(followers, ITEMS, epochs=5)


def parts(model):
    return model.scorer.policy, model.settings, model.scorer.discriminators, model.scorer.data.counts


def share_explained(model):
    """Of the users whose own attribute scores above the other one."""
    means = (
        model.explain()
        .filter(pl.col("rank").is_null())
        .pivot("factor", index="user_id", values="score", aggregate_function="mean")
    )
    return ((means["colour"] > means["brand"]) == (means["user_id"] % 2 == 1)).mean()


def test_explain_finds_the_attribute_that_each_user_follows(model):
    assert share_explained(model) >= 0.9


def test_with_the_columns_shuffled_the_share_is_chance(followers):
    shuffled = ITEMS.with_columns(pl.col("brand").shuffle(0), pl.col("colour").shuffle(1))
    assert share_explained(fit(followers, shuffled, epochs=3)) == pytest.approx(0.5, abs=0.15)


def test_with_untrained_discriminators_the_share_is_chance(model, monkeypatch):
    with own_randomness(0):
        monkeypatch.setattr(model.scorer, "discriminators", model.scorer._new_discriminators().eval())
    assert share_explained(model) == pytest.approx(0.5, abs=0.15)


def test_every_step_and_recommended_item_has_a_score_from_each_factor(model, followers):
    told = model.explain([4], k=3)
    assert told.columns == ["user_id", "step", "item_id", "factor", "score", "rank", "dominant", "reason"]
    assert told["factor"].to_list() == ["item_id", "popularity", "brand", "colour"] * 13
    brand = told.filter(factor="brand")
    assert brand["step"].to_list() == [*range(1, 11), 11, 11, 11]
    assert brand["rank"].to_list() == [None] * 10 + [1, 2, 3]
    assert brand["item_id"].to_list() == [*followers.filter(user_id=4)["item_id"], *model.recommend([4], 3)["item_id"]]
    assert told.filter(step=1).select("score", "dominant").unique().rows() == [(0.5, False)]


def test_a_reason_names_the_value_and_the_earlier_items_that_share_it(model):
    told = model.explain(history=pl.DataFrame({"item_id": [3, 13, 123, 257, 33]}), k=1)
    assert told.filter("dominant", step=5).select("factor", "reason").rows() == [
        ("brand", '"Thing 33" fits by brand: it shares brand 3 with "Thing 123" and "Thing 13".')
    ]
    assert set(told.filter(step=4)["reason"]) == {'No factor stands out for "Thing 257".'}


def test_an_explanation_depends_on_no_other_user_and_no_later_step_and_survives_saving(followers, tmp_path):
    model = fit(followers.filter(pl.col("user_id") < 30), ITEMS, max_length=5)
    model.save(tmp_path / "m")
    together = model.explain([7, 4], k=12).filter(user_id=4)
    assert_frame_equal(sparrec.load(tmp_path / "m").explain([4], k=12), together)
    start = model.explain(history=followers.filter(user_id=4).head(7)).filter(pl.col("rank").is_null())
    assert_frame_equal(start, together.filter(pl.col("step") <= 7))


def test_the_shares_count_each_steps_dominant_factor(model):
    shares = dict(model.factor_shares().select("factor", "share").rows())
    steps = model.explain().filter("dominant", pl.col("rank").is_null())
    assert shares["brand"] == pytest.approx(len(steps.filter(factor="brand")) / (9 * USERS))
    assert min(shares["brand"], shares["colour"]) > 0.35
    assert sum(shares.values()) == pytest.approx(1)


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


def test_without_its_partner_it_trains_as_many_steps_and_cannot_explain():
    alone, paired = (fit(events_of(anna="a b c d", ben="b c e"), partner=p, epochs=2) for p in (False, True))
    assert [(p.name, p.steps) for p in paired.record] == [("training", 2), ("discriminators", 2), ("adversarial", 2)]
    assert [(p.name, p.steps) for p in alone.record] == [("training", 2), ("adversarial", 2)]
    with pytest.raises(sparrec.InputError, match="partner=false"):
        alone.explain()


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


def test_missing_values_never_match():
    kinds = {"tag": [None, None, "x", "x", "y", "y"], "size": [None, None, 1.5, 1.5, 2.5, 2.5]}
    items = pl.DataFrame(
        {"item_id": list("abcdef"), **kinds, "look": [None, None, *([[1.0, 0.0]] * 2), *([[0.0, 1.0]] * 2)]}
    )
    model = fit(
        events_of(**{f"u{n}": "a b" if n % 2 else "c d" for n in range(50)}), items, factors="tag,size,look", epochs=3
    )
    told = model.explain(["u1"], k=1).filter(step=2)
    assert told.select("score", "reason").unique().rows() == [(0.5, "No factor stands out for Item b.")]


def test_a_stranger_cannot_be_explained(model):
    with pytest.raises(sparrec.InputError, match="no events of the user 9999"):
        model.explain([4, 9999])


def test_a_loyal_user_is_explained_also_where_a_batch_holds_nobody_else():
    own = [ITEMS.filter(brand=f"brand {user % VALUES}")["item_id"].shuffle(user) for user in range(40)]
    events = pl.DataFrame({"user_id": np.repeat(np.arange(40), 30), "item_id": pl.concat(own)})
    shares = fit(events, ITEMS, batch_size=29, factors="brand,colour").factor_shares()
    assert shares.filter(factor="brand")["share"].item() > 0.8


def test_a_run_resumed_after_its_last_phase_answers_and_explains_alike(followers, tmp_path):
    log, settings = sparrec.read(followers.head(300), ITEMS), SMALL | {"epochs": 1, "dropout": 0.5}
    first, again = (
        sparrec.MFGAN(**settings).fit(log, checkpoint=tmp_path / "c", resume=resume, progress=False)
        for resume in (False, True)
    )
    assert_frame_equal(again.explain([0]), first.explain([0]), check_exact=True)

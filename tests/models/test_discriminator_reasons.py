"""MFGAN's explanations where it has the paper's discriminators and no re-ranker."""

import numpy as np
import polars as pl
import pytest
from loyal import ITEMS, USERS, VALUES, loyal_events
from polars.testing import assert_frame_equal
from sketches import events_of

import sparrec
from sparrec.training.randomness import own_randomness


def fit(events, items, epochs=1, batch_size=256, **more):
    model = sparrec.MFGAN(
        dim=16,
        layers=1,
        dropout=0.0,
        learning_rate=0.01,
        early_stopping=False,
        epochs=epochs,
        batch_size=batch_size,
        **more,
    )
    return model.fit(sparrec.read(events, items), device="cpu", precision="fp32", progress=False)


@pytest.fixture(scope="module")
def events():
    return loyal_events()


@pytest.fixture(scope="module")
def model(events):
    return fit(events, ITEMS, epochs=5)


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


def test_with_the_columns_shuffled_the_share_is_chance(events):
    shuffled = ITEMS.with_columns(pl.col("brand").shuffle(0), pl.col("colour").shuffle(1))
    assert share_explained(fit(events, shuffled, epochs=3)) == pytest.approx(0.5, abs=0.15)


def test_with_untrained_discriminators_the_share_is_chance(model, monkeypatch):
    with own_randomness(0):
        monkeypatch.setattr(model.scorer, "discriminators", model.scorer._new_discriminators().eval())
    assert share_explained(model) == pytest.approx(0.5, abs=0.15)


def test_every_step_and_recommended_item_has_a_score_from_each_factor(model, events):
    told = model.explain([4], k=3)
    assert told.columns == ["user_id", "step", "item_id", "factor", "score", "rank", "dominant", "reason"]
    assert told["factor"].to_list() == ["item_id", "popularity", "brand", "colour"] * 13
    brand = told.filter(factor="brand")
    assert brand["step"].to_list() == [*range(1, 11), 11, 11, 11]
    assert brand["rank"].to_list() == [None] * 10 + [1, 2, 3]
    assert brand["item_id"].to_list() == [*events.filter(user_id=4)["item_id"], *model.recommend([4], 3)["item_id"]]
    assert told.filter(step=1).select("score", "dominant").unique().rows() == [(0.5, False)]


def test_a_reason_names_the_value_and_the_earlier_items_that_share_it(model):
    told = model.explain(history=pl.DataFrame({"item_id": [3, 13, 123, 257, 33]}), k=1)
    assert told.filter("dominant", step=5).select("factor", "reason").rows() == [
        ("brand", '"Thing 33" shares brand 3 with "Thing 123" and "Thing 13".')
    ]
    assert set(told.filter(step=4)["reason"]) == {'No factor stands out for "Thing 257".'}


def test_an_explanation_depends_on_no_other_user_and_no_later_step_and_survives_saving(events, tmp_path):
    model = fit(events.filter(pl.col("user_id") < 30), ITEMS, max_length=5)
    model.save(tmp_path / "m")
    together = model.explain([7, 4], k=12).filter(user_id=4)
    assert_frame_equal(sparrec.load(tmp_path / "m").explain([4], k=12), together)
    start = model.explain(history=events.filter(user_id=4).head(7)).filter(pl.col("rank").is_null())
    assert_frame_equal(start, together.filter(pl.col("step") <= 7))


def test_the_shares_count_each_steps_dominant_factor(model):
    shares = dict(model.factor_shares().select("factor", "share").rows())
    steps = model.explain().filter("dominant", pl.col("rank").is_null())
    assert shares["brand"] == pytest.approx(len(steps.filter(factor="brand")) / (9 * USERS))
    assert min(shares["brand"], shares["colour"]) > 0.35
    assert sum(shares.values()) == pytest.approx(1)


def test_missing_values_never_match():
    kinds = {"tag": [None, None, "x", "x", "y", "y"], "size": [None, None, 1.5, 1.5, 2.5, 2.5]}
    items = pl.DataFrame(
        {"item_id": list("abcdef"), **kinds, "look": [None, None, *([[1.0, 0.0]] * 2), *([[0.0, 1.0]] * 2)]}
    )
    model = fit(
        events_of(**{f"u{n}": "a b" if n % 2 else "c d" for n in range(50)}), items, factors="tag,size,look", epochs=3
    )
    told = model.explain(["u1"], k=1).filter(step=2)
    assert told.select("score", "reason").unique().rows() == [
        (0.5, "Item b often follows item a, though no factor stands out.")
    ]


def test_a_stranger_cannot_be_explained(model):
    with pytest.raises(sparrec.InputError, match="no events of the user 9999"):
        model.explain([4, 9999])


def test_a_loyal_user_is_explained_also_where_a_batch_holds_nobody_else():
    own = [ITEMS.filter(brand=f"brand {user % VALUES}")["item_id"].shuffle(user) for user in range(40)]
    events = pl.DataFrame({"user_id": np.repeat(np.arange(40), 30), "item_id": pl.concat(own)})
    shares = fit(events, ITEMS, batch_size=29, factors="brand,colour").factor_shares()
    assert shares.filter(factor="brand")["share"].item() > 0.8


def test_an_item_that_comes_again_is_called_a_repeat_and_never_unlike_the_history(model):
    told = model.explain(history=pl.DataFrame({"item_id": [3, 3, 3]}), k=1).filter("dominant", step=3)
    assert told["reason"].item().endswith("is a repeat: chosen twice.")

"""LARA: its losses by hand, its profiles, and what it finds."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse

import sparrec
from sparrec.fitting import audience_score
from sparrec.inference.frames import queries_for
from sparrec.models.attributes import DesignMatrix
from sparrec.models.lara.model import AdversarialTraining, Examples, LARASettings, discriminator_loss, squared_error
from sparrec.models.lara.networks import PairDiscriminator, Profiles, UserGenerator

COLOURS, SHAPES = ["red", "green", "blue"], ["round", "square", "flat"]
UNSEEN = pl.DataFrame({"item_id": [999], "colour": ["red"], "shape": ["round"]})
FAST = {"device": "cpu", "progress": False}


@pytest.fixture(scope="module")
def tastes():
    """User u likes colour u % 3 and shape u // 3 % 3. No item is red and round, so only users 0, 9, … want that."""
    rng, kinds, users = np.random.default_rng(0), np.repeat(np.arange(1, 9), 12), np.arange(180)[:, None]
    fits = (users % 3 == kinds % 3) | (users // 3 % 3 == kinds // 3)
    fans, liked = np.nonzero(fits & (rng.random(fits.shape) < 0.6))
    items = {"item_id": range(96), "colour": np.array(COLOURS)[kinds % 3], "shape": np.array(SHAPES)[kinds // 3]}
    return sparrec.read(pl.DataFrame({"user_id": fans, "item_id": liked}), pl.DataFrame(items))


def examples(binary=False):
    """Item 0 has label 0, and items 1 and 2 label 1. User 0 likes items 0 and 1, and user 1 items 1 and 2."""
    design = DesignMatrix(sparse.csr_array(np.float32([[1, 0], [0, 1], [0, 1]])), np.zeros((3, 0), np.float32))
    return Examples(design, Profiles(design, binary), sparse.csr_array(np.float32([[1, 1, 0], [0, 1, 1]])), 32)


@pytest.mark.parametrize("partner", [True, False])
def test_it_finds_the_people_for_an_unseen_combination(tastes, partner):
    found = sparrec.LARA(partner=partner).fit(tastes, **FAST).audience(UNSEEN, 10)["user_id"]
    assert ((found % 3 == 0) | (found // 3 % 3 == 0)).all()
    assert (found % 9 == 0).mean() >= 0.8


def test_the_discriminator_alone_teaches_the_generator():
    """The paper's form has no other loss. Each user keeps to one colour."""
    users, items = np.nonzero(np.arange(60)[:, None] % 3 == np.arange(30) % 3)
    catalog = pl.DataFrame({"item_id": range(33), "colour": COLOURS * 11})
    log = sparrec.read(pl.DataFrame({"user_id": users, "item_id": items}), catalog[:30])
    model = sparrec.LARA(preset="paper", epochs=80, early_stopping=False, batch_size=10).fit(log, **FAST)
    found = model.audience(catalog[30:], 20)
    assert (found["user_id"] % 3 == found["item_id"] % 3).all()


def test_the_discriminators_loss_by_hand():
    true, generated, other = torch.tensor([0.0]), torch.tensor([np.log(3)]), torch.tensor([0.0, 50.0])
    loss = discriminator_loss(true, generated, other, torch.tensor([True, False]))
    assert loss.item() == pytest.approx(-np.log(1 / 2) - np.log(1 - 3 / 4) - np.log(1 - 1 / 2))


def test_the_supervised_loss_by_hand():
    """For item 0, matching (5, 0.5) scores its fan 0.5, without the item itself, and the other user 1."""
    batch = examples().batch(np.array([0]), np.random.default_rng(0))
    assert squared_error(torch.tensor([[5, 0.5]]), batch).item() == pytest.approx((0.5 - 1) ** 2 + 1**2)


@pytest.mark.parametrize(("binary", "stranger"), [(False, [0, 2]), (True, [0, 1])])
def test_an_item_is_left_out_of_its_own_fans_profiles(binary, stranger):
    batch = examples(binary).batch(np.array([0]), np.random.default_rng(0))
    assert batch.fans[0].unique(dim=0).tolist() == [[0, 1]]
    assert batch.others[batch.uninterested].unique(dim=0).tolist() == [stranger]


def test_each_network_learns_from_its_own_loss_alone():
    generator, judge = UserGenerator([2], 2, 4, 8, True, True), PairDiscriminator(2, 2, 8)
    settings = LARASettings(similarity="cosine", anchor=0, partner_weight=0)
    AdversarialTraining(generator, judge, None, settings)(examples(True).batch(np.arange(3), np.random.default_rng(0)))[
        "loss"
    ].backward()
    assert not any(weights.grad.any() for weights in generator.parameters())
    assert all(weights.grad.any() for weights in judge.parameters())


def test_profiles_come_from_training_items_only(tastes, monkeypatch):
    seen = []

    def watched(scorer, new):
        seen.append((len(new.items), scorer.data.likes()[:, new.items].nnz))
        return audience_score(scorer, new)

    monkeypatch.setattr("sparrec.fitting.audience_score", watched)
    assert sparrec.LARA(epochs=1).fit(tastes, **FAST).scorer.data.likes().nnz == len(tastes)
    assert set(seen) == {(19, 0)}


def test_the_audience_is_the_product_with_profiles(tastes):
    model = sparrec.LARA(epochs=2, early_stopping=False).fit(tastes, **FAST).with_items(UNSEEN)
    found = model.audience(UNSEEN, 5)
    direct = model.scorer.score_candidates(queries_for(model.log, found["user_id"], None)[0], np.array([96]))
    np.testing.assert_allclose(found["score"], direct[:, 0], rtol=1e-3)


def test_users_as_interactions_have_a_number_for_each_item(tastes, tmp_path):
    model = sparrec.LARA(users="interactions", epochs=2, early_stopping=False).fit(tastes, **FAST)
    model.save(tmp_path / "lara.sparrec")
    assert model.scorer.generate(np.arange(2)).shape == (2, 96)
    assert sparrec.load(tmp_path / "lara.sparrec").audience(UNSEEN).equals(model.audience(UNSEEN))

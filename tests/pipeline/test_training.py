"""The factors' networks: their loss, what they learn, and when they are kept."""

import math

import numpy as np
import pytest
import torch

from sparrec.pipeline.networks import FactorNetworks, Scaling
from sparrec.pipeline.training import Batches, Examples, dcg, softmax_loss, train


def examples(utility, cases=600, seed=0):
    """One right answer for each case, drawn by the softmax of the first stage's score plus `utility`."""
    rng = np.random.default_rng(seed)
    features = [rng.normal(size=(cases, 20, width)).astype(np.float32) for width in (2, 3)]
    scores = 2 * rng.normal(size=(cases, 20)).astype(np.float32)
    drawn = scores + utility(*features) + rng.gumbel(size=scores.shape)
    gains = (drawn == drawn.max(1, keepdims=True)).astype(np.float32)
    return Examples(features, scores, gains, np.arange(cases), np.arange(cases) % 2 == 1)


def test_the_loss_by_hand():
    logits, gains = torch.tensor([[1.0, 1, 2], [1, 3, 4]]).log(), torch.tensor([[0.0, 0, 1], [2, 0.5, 0]])
    assert softmax_loss(logits, gains).item() == pytest.approx(math.log(2) + 2 * math.log(8) + 0.5 * math.log(8 / 3))


def test_the_gain_by_hand():
    logits, gains = np.array([[0.0, 2, 1]]), np.array([[1, 0, 0.5]])
    assert dcg(logits, gains) == pytest.approx([0.5 / math.log2(3) + 1 / 2])
    assert dcg(logits, gains, 2) == pytest.approx([0.5 / math.log2(3)])


def test_the_terms_by_hand_and_beyond_what_training_saw():
    scaling = Scaling(*np.array([[-9, -9], [9, 5], [1, 0], [0.5, 1]], dtype=np.float32))
    weights = [[[[1, -1]], [0, 1], [2, 3], [10]], [[[1, 0]], [0, 0], [1, 0], [0]]]
    networks = FactorNetworks(scaling, [[np.array(part, dtype=np.float32) for part in own] for own in weights])
    terms = networks.terms([np.array([[[5.0], [-1.0]]]), np.array([[[-2.0], [100.0]]])])
    assert terms.tolist() == [[[2 * 2 + 20, 3 * 2 - 10]], [[0, 5]]]
    assert networks.scaled(0.5).terms([np.array([[[5.0]]]), np.array([[[100.0]]])]).tolist() == [[[12]], [[2.5]]]


def test_the_factor_that_matters_is_learned_and_the_other_stays_quiet():
    planted = examples(lambda first, _: 3 * np.abs(first[..., 0]))
    trained = train(planted, np.random.default_rng(0))
    useful, useless = trained.networks.terms(planted.features)
    assert np.corrcoef(useful.ravel(), np.abs(planted.features[0][..., 0]).ravel())[0, 1] > 0.9
    assert useless.std() < useful.std() / 4
    assert trained.record.epochs[trained.record.best_epoch - 1]["validation"] > trained.record.before + 0.1


@pytest.mark.parametrize("seed", range(4))
def test_networks_that_have_nothing_to_find_are_dropped(seed):
    trained = train(examples(lambda *_: 0, seed=seed), np.random.default_rng(0))
    assert trained.networks is None and trained.record.best_epoch == 0


def test_the_networks_for_a_trial_learn_nothing_from_the_second_half():
    both, first = (
        examples(utility) for utility in (lambda a, b: 3 * (a[..., 0] + b[..., 0]), lambda a, _: 3 * a[..., 0])
    )
    mixed = both._replace(gains=np.where(both.second_half[:, None], both.gains, first.gains))
    trained = train(mixed, np.random.default_rng(0))

    def follows(networks):
        return np.polyfit(mixed.features[1][..., 0].ravel(), networks.terms(mixed.features)[1].ravel(), 1)[0]

    assert abs(follows(trained.first_half)) < 0.2 and follows(trained.networks) > 0.5


def test_too_few_cases_train_nothing():
    trained = train(examples(lambda first, _: 9 * first[..., 0], cases=30), np.random.default_rng(0))
    assert trained.networks is None and not trained.record.epochs


def test_the_penalty_on_a_cases_level_by_hand():
    scores, gains = np.array([[0, 1, -np.inf]], "f"), np.array([[1, 0, 0]], "f")
    own = Examples([np.zeros((1, 3, 1), "f")], scores, gains, np.zeros(1), np.zeros(1, bool))
    batches, logits = Batches(own, np.random.default_rng(0), centring=0.1), torch.tensor([[3.0, 3.0, -1e4]])
    assert batches.loss(logits, np.arange(1)).item() == pytest.approx(math.log(2) + 0.1 * ((3 + 2) / 2) ** 2)

from math import exp, log, sqrt

import numpy as np
import polars as pl
import pytest
import torch
from planted import planted
from scipy import sparse
from sketches import log_of
from turns_taken import turns_taken

import sparrec
from sparrec.data import Queries
from sparrec.models.baselines.als import least_squares
from sparrec.models.baselines.ease import inverse_of, weights_from
from sparrec.models.baselines.factorisation import Factors, Likes, Pairwise
from sparrec.models.baselines.irgan import IRGANSettings, Minimax, discriminator_loss, draw, generator_loss
from sparrec.models.registry import model_class
from sparrec.nn.item_features import item_features
from sparrec.scorer.abilities import HasEmbeddings
from sparrec.training import Turn

FACTORISED = ["bpr", "prfm", "lambdafm", "irgan", "als"]
DAY = 1440  # minutes


def factors(history, target, biases, bias=True):
    """Of one dimension."""
    made = Factors(item_features([], len(history)), 1, bias)
    made.history.ids.weight.data = torch.tensor([history]).float().T
    made.target.ids.weight.data = torch.tensor([target, biases]).float().T
    return made


def likes(items, others):
    """Of one user."""
    items, others = torch.tensor(items), torch.tensor(others)
    return Likes(torch.zeros_like(items), items, torch.tensor([len(items)]), others, ~torch.isin(others, items))


def softplus(x):
    return log(1 + exp(x))


def test_a_like_is_left_out_of_the_vector_that_predicts_it():
    made = factors([1, 2, 4], [0] * 3, [0] * 3)
    assert made.of_likes(likes([0, 1, 2], [[0]] * 3))[:, 0].tolist() == pytest.approx(np.array([6, 5, 3]) / sqrt(2))
    assert made.of_users(torch.tensor([0, 1, 2]), torch.tensor([0, 3]))[:, 0].tolist() == pytest.approx(
        [0, 7 / sqrt(3)]
    )


@pytest.mark.parametrize(
    ("bias", "hinge", "expected"),
    # The user is 2 for item 0 and 1 for item 1, so their gaps to item 2 are 1 and -0.5. Biases add 0.5 to the first.
    [(False, False, (softplus(-1) + softplus(0.5)) / 2), (True, True, (0 + 1.5) / 2)],
)
def test_pairwise_losses_by_hand(bias, hinge, expected):
    network = Pairwise(factors([1, 2, 0], [1, 0, 0.5], [0.5, 0, 0], bias), hinge)
    assert network(likes([0, 1], [[2], [2]]))["loss"].item() == pytest.approx(expected)


def test_a_liked_item_is_never_a_negative():
    assert Pairwise(factors([1, 2], [1, 0], [0, 0]))(likes([0, 1], [[1], [0]]))["loss"] == 0


def test_lambdafm_picks_by_rank_with_fading_chances_and_liked_items_last():
    torch.manual_seed(0)
    network, batch = Pairwise(factors([0] * 3, [0] * 3, [9, 1, 2]), rho=1 / 3), likes([0] * 5000, [[0, 1, 2]] * 5000)
    picks = network.pick(network.factors.of_likes(batch), batch)
    chances = np.exp([-2, -1, 0])
    assert np.bincount(picks[:, 0]) / 5000 == pytest.approx(chances / chances.sum(), abs=0.02)


def test_irgans_losses_by_hand():
    assert discriminator_loss(torch.tensor([2.0]), torch.tensor([-1.0])) == pytest.approx(softplus(-2) + softplus(-1))
    # The drawn item has the chance 3/4, was proposed with 1/2, and earns 2 * 4/5 - 1.
    loss = generator_loss(torch.tensor([log(0.75)]), torch.tensor([log(4)]), torch.tensor([0.5]))
    assert loss == pytest.approx(-log(0.75) * 1.5 * 0.6)


def test_a_like_is_left_out_of_its_own_score_among_all_items():
    scores = factors([1, 2, 4], [1, 1, 1], [0, 0, 0.5]).of_catalogue(likes([0, 1], [[2], [2]]))
    assert scores[0].tolist() == pytest.approx([2, 1, 3 / sqrt(2) + 0.5])


def test_each_draw_follows_its_own_rows_probabilities():
    torch.manual_seed(0)
    probabilities, rows = torch.tensor([[0, 0.25, 0.75], [0.9, 0.1, 0]]), torch.arange(8000) % 2
    shares = np.bincount(3 * rows + draw(probabilities, rows), minlength=6) / 4000
    assert shares == pytest.approx(probabilities.flatten().numpy(), abs=0.02)
    assert shares[0] == shares[5] == 0


def test_irgans_generator_moves_to_what_the_discriminator_takes_for_real_in_the_whole_catalogue():
    """Items 2 and 3 are not among the like's others, and item 4 has no events."""
    torch.manual_seed(0)
    zeros, known = [0] * 5, torch.arange(5) < 4
    game = Minimax(factors(zeros, zeros, zeros), factors(zeros, zeros, [0, 0, 3, -3, 9]), IRGANSettings(), known)
    for side in ("generator", "discriminator"):
        game(Turn(side, likes([0] * 500, [[1]] * 500)))["loss"].backward()
    generator, discriminator = (-part.target.ids.weight.grad[:, 1] for part in (game.factors, game.discriminator))
    assert generator[2] > 0 > generator[3]
    assert discriminator[0] > 0 > discriminator[2]
    assert generator[4] == discriminator[4] == 0


def test_irgans_sides_learn_in_turns_a_pass_each(monkeypatch):
    log = sparrec.read(planted("taste")[0].head(200))
    moved = turns_taken(monkeypatch, Minimax, generator="factors")
    model = sparrec.IRGAN(epochs=2, early_stopping=False, batch_size=128).fit(log, progress=False)
    steps = model.record[0].steps // 2
    assert moved == [{"discriminator"}] * 3 * steps + ([{"discriminator"}] * steps + [{"generator"}] * steps) * 2


def test_als_solves_a_row_by_hand():
    # Without a like, 0. With the first: x = (1 + 3) * 2 / ((1 + 3) * 2² + 1² + 3).
    solved = least_squares(sparse.csr_array([[0.0, 0], [1, 0]]), np.array([[2.0], [1]]), confidence=3, l2=3)
    assert solved[:, 0] == pytest.approx([0, 0.4])


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    # Two items with 3 and 2 fans, 2 of them in common: each weight is 2 / (the predicting item's fans + l2).
    weights = weights_from(inverse_of(torch.tensor([[3.0, 2], [2, 2]]), l2=1))
    assert weights == pytest.approx(np.array([[0, 2 / 4], [2 / 3, 0]]))


def fashions():
    old = {f"old{user}": "a@0 b@0" for user in range(5)}
    return log_of(**old, anna="a@0", ben=f"new@{40 * DAY}", cara=f"new@{40 * DAY}")


@pytest.mark.parametrize(("trend", "days", "best"), [(0, 28, "b"), (2, 28, "new"), (2, 60, "b")])
def test_ease_blends_in_the_popularity_of_the_last_days(trend, days, best):
    model = sparrec.EASE(l2=1, trend=trend, recent_days=days).fit(fashions(), progress=False)
    assert model.recommend(["anna"], k=1)["item_id"].item() == best


@pytest.mark.parametrize("name", ["ease", "popular"])
@pytest.mark.parametrize(("days", "best"), [(28, "new"), (60, "a")])
def test_a_stranger_gets_what_is_popular_of_late(name, days, best):
    model = model_class(name)(recent_days=days).fit(fashions(), progress=False)
    assert model.recommend(["stranger"], k=1)["item_id"].item() == best


def test_recent_days_need_times():
    with pytest.raises(sparrec.InputError, match="recent_days needs a timestamp"):
        sparrec.Popular(recent_days=7).fit(log_of(anna="a b"))


def test_ease_gives_weights_to_the_most_liked_items_and_still_lists_the_rest():
    model = sparrec.EASE(max_items=2).fit(fashions(), progress=False)
    assert model.scorer.weights.shape == (2, 2)
    assert model.recommend(["anna"])["item_id"].sort().to_list() == ["b", "new"]


@pytest.mark.parametrize("name", FACTORISED)
def test_scores_are_products_of_vectors(name):
    model = model_class(name)(epochs=1).fit(sparrec.read(planted("taste")[0]), progress=False)
    queries = Queries.whole(model.log)
    assert isinstance(model, HasEmbeddings)
    products = model.scorer.query_embeddings(queries) @ model.scorer.item_embeddings().T
    np.testing.assert_allclose(products, model.scorer.scores(queries), atol=1e-4)


@pytest.mark.parametrize("name", [*FACTORISED, "ease"])
def test_older_events_without_a_single_like_still_give_lists(name):
    events = pl.DataFrame({"user_id": [1, 2, 3, 4] * 5, "item_id": range(20), "rating": [1] * 17 + [5] * 3})
    log = sparrec.read(events.with_columns(timestamp=1_700_000_000 + pl.col("item_id")))
    model = model_class(name)(**({} if name == "ease" else {"epochs": 2})).fit(log, progress=False)
    assert model.recommend([1], k=3)["score"].is_finite().sum() == 3

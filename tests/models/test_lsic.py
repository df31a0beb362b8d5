import copy
import math

import numpy as np
import polars as pl
import pytest
import torch
from planted import planted
from scipy import sparse, special
from sketches import START, log_of
from turns_taken import turns_taken

import sparrec
from sparrec.data import Queries
from sparrec.inference.lists import top_items
from sparrec.models.lsic.adversarial import Adversarial, reward, standardised
from sparrec.models.lsic.examples import Batch, Epoch
from sparrec.models.lsic.factors import PENALTY, factorise, fold_in
from sparrec.models.lsic.model import PAPER
from sparrec.models.lsic.networks import Side
from sparrec.models.lsic.pretraining import Supervised, hinge, supervised_loss
from sparrec.models.lsic.settings import LSICSettings
from sparrec.models.lsic.timeline import Timeline
from sparrec.models.neural import NeuralScorer
from sparrec.scorer.outcomes import in_a_line
from sparrec.training import PhaseRecord, Turn
from sparrec.training.randomness import own_randomness

DAY, MINUTE = 86_400, 1 / 1440
pytestmark = pytest.mark.filterwarnings("ignore:The log has no timestamps")


def fit(log, **settings):
    return sparrec.LSIC(**{"early_stopping": False, "epochs": 2} | settings).fit(log, device="cpu", progress=False)


def test_the_hinge_is_zero_once_the_liked_item_leads_by_the_margin():
    liked, other = torch.tensor([2.0, 0.5, 0.0]), torch.tensor([0.0, 0.0, 1.0])
    assert hinge(liked, other, LSICSettings(margin=1)).tolist() == [0, 0.5, 2]
    squashed = hinge(torch.tensor(0.0), torch.tensor(math.log(3)), LSICSettings(margin=0.2, squash=True))
    assert squashed.item() == pytest.approx(0.2 - 0.5 + 0.75)


def test_rewards_are_standardised_and_rise_as_a_draw_fools_the_discriminator():
    drawn = torch.tensor([-math.log(3), 0, math.log(3)])  # σ gives 1/4, 1/2 and 3/4
    raw = np.log([1 / 4, 1 / 2, 3 / 4])
    got = standardised(reward(drawn, torch.zeros(3), LSICSettings()))
    np.testing.assert_allclose(got, (raw - raw.mean()) / raw.std(), rtol=1e-4)


def test_the_softmax_loss_leaves_out_what_the_user_has_met():
    hidden, first = torch.tensor([[False, False, True]]), torch.tensor([0])
    batch = Batch(None, None, first, first, None, torch.ones(1), hidden, torch.zeros(3))
    loss = supervised_loss(torch.tensor([[math.log(3), 0, 9]]), batch, LSICSettings(), "softmax")
    assert loss.item() == pytest.approx(-math.log(3 / 4))


def test_a_folded_in_factor_minimises_equation_1():
    factor = fold_in(sparse.csr_array([[0.8, 0.4]]), np.array([[1.0], [-1.0]])).item()
    grid = np.linspace(-3, 3, 6001)
    loss = (0.8 - special.expit(grid)) ** 2 + (0.4 - special.expit(-grid)) ** 2 + PENALTY * grid**2
    assert factor == pytest.approx(grid[loss.argmin()], abs=2e-3)


def test_the_factorisation_fills_in_ratings_of_two_opposite_tastes():
    rng = np.random.default_rng(0)
    truth = np.where(np.add.outer(np.arange(40), np.arange(20)) % 2, 0.9, 0.1)
    ratings = sparse.csr_array(truth * (rng.random(truth.shape) < 0.6))
    items = factorise(ratings, 2, rng)
    assert np.abs(special.expit(fold_in(ratings, items) @ items.T) - truth).mean() < 0.06


def test_a_window_holds_only_events_before_the_moment():
    log = log_of(anna="a@1 b@12 a@25", ben="a@15 a@16 a@30")
    timeline = Timeline(log, LSICSettings(windows=3, growth=1, window_days=10 * MINUTE))
    moment = (START + 30 * 60) * 10**6
    counts = timeline.trends(np.arange(2), moment).counts.expm1().round().sum(2)
    assert counts.tolist() == [[1, 2, 1], [0, 1, 0]]
    histories = timeline.histories(Queries(log, np.arange(2), np.array([3, 5])), moment)
    assert histories.windows.offsets.diff().tolist() == [1, 1, 1, 0, 2, 0]


def test_no_example_sees_a_trend_that_holds_its_own_answer(seasons):
    timeline = Timeline(seasons, LSICSettings().suited_to(seasons))
    epoch = Epoch(timeline, np.ones(len(seasons.catalog), dtype=bool), False, np.random.default_rng(0))
    assert len(epoch) > 5
    assert all(moment <= seasons.times[ends].min() for ends, moment in epoch.parts)


def test_the_presets_trends_are_fresh_and_its_targets_lie_within_a_window():
    log = log_of(anna="a@0 b@5 c@100 d@101")
    settings = LSICSettings.of(PAPER | {"window_days": 10 * MINUTE, "batch_size": 1})
    epoch = Epoch(Timeline(log, settings), np.ones(4, dtype=bool), False, np.random.default_rng(0))
    assert all(moment == log.times[ends[0]] for ends, moment in epoch.parts)
    assert sorted(epoch[step].targets.tolist() for step in range(len(epoch))) == [[0, 1], [1], [2, 3], [3]]


@pytest.mark.parametrize("joining", ["v1", "v2", "v3", "v4"])
def test_a_side_is_pytorchs_lstm_with_the_joinings_inputs(joining):
    torch.manual_seed(0)
    side, steps, factors, everyone = Side(joining, 2, 3, 4), torch.randn(5, 2, 3), torch.randn(5, 2), torch.randn(7, 2)
    memory = torch.zeros(5, 4)
    state = memory if joining == "v1" else side.start(factors).tanh()
    for step in steps.unbind(1):
        if joining == "v4":
            factors_read = (side.query(state) @ side.key(everyone).tanh().T).softmax(1) @ everyone
        else:
            factors_read = factors if joining == "v3" else factors[:, :0]
        state, memory = side.cell(torch.cat([step, factors_read], 1), (state, memory))
    torch.testing.assert_close(side(steps, factors, everyone), state)


@pytest.fixture(scope="module")
def seasons():
    """Items 10n to 10n + 9 are the fashion of month n. The last month is the quietest."""
    rng = np.random.default_rng(0)
    days = np.concatenate([rng.uniform(0, 150, 600), rng.uniform(150, 170, 40)]).repeat(4)
    items = np.where(
        rng.random(len(days)) < 0.8,
        days // 30 * 10 + rng.integers(10, size=len(days)),
        rng.integers(60, size=len(days)),
    )
    times = (START + DAY * days).astype(int) + np.arange(len(days)) % 4
    return sparrec.read(
        pl.DataFrame({"user_id": np.arange(len(days)) // 4, "item_id": items.astype(int), "timestamp": times})
    )


@pytest.fixture(scope="module")
def trendy(seasons):
    return fit(seasons, epochs=3)


@pytest.fixture(scope="module")
def published(seasons):
    return fit(seasons, preset="paper", epochs=1, keys=8, batch_size=1024)


def first_batch(model):
    return model.scorer.batches()(np.random.default_rng(0))[0]


def test_scores_of_some_items_are_those_among_all(published):
    scores, some = published.scorer.objective().eval().scores(first_batch(published)), torch.tensor([40, 3, 17])
    assert (scores.whole - scores.long)[:, some].std(1).min() > 0
    torch.testing.assert_close(
        (scores.of(some) - scores.long)[:, some], (scores.whole - scores.long)[:, some], atol=1e-6, rtol=0
    )


def test_the_preset_has_no_second_loss_on_its_factors(published):
    def loss(**settings):
        s, batch = LSICSettings.of(PAPER | settings), first_batch(published)
        objective = Supervised(published.scorer.network, published.scorer.keys, s, "softmax").eval()
        return objective(batch)["loss"], supervised_loss(objective.scores(batch).whole, batch, s, "softmax")

    assert torch.equal(*loss())
    assert torch.gt(*loss(factor_ranking="beside"))


def test_the_presets_first_weights_fill_the_papers_ranges(published):
    network = published.scorer.build(published.scorer.features)
    assert 0.04 < network.factors.ids.weight.abs().max() <= 0.05
    for weights in (network.raters, network.users.cell.bias_hh, network.items.cell.weight_ih):
        assert 0.008 < weights.abs().max() <= 0.01


def stepped(optimizer):
    """Weights of 1 after a step, where the gradients of a batch's sum are 0.1, -10 and 0."""
    names = {name: torch.nn.ParameterList([torch.ones(3)]) for name in ("factors", "users")}
    objective = torch.nn.ModuleDict({"network": torch.nn.ModuleDict(names)})
    for weights in objective.parameters():
        weights.grad = torch.tensor([0.01, -1.0, 0])
    scorer = sparrec.LSIC(preset="paper", optimizer=optimizer, learning_rate=0.5, batch_size=10).scorer
    scorer.optimizers(objective, 1)[0].step()
    return [weights.detach().numpy() for weights in objective.parameters()]


def test_sgd_follows_the_clipped_sum_of_a_batchs_losses_and_the_papers_two_penalties():
    for weights, penalty in zip(stepped("sgd"), (0.05, 0.001), strict=True):
        assert weights == pytest.approx(1 - 0.5 * (np.array([0.1, -0.2, 0]) + penalty))


def test_adams_penalty_is_part_of_the_gradient():
    assert stepped("adam")[1] == pytest.approx([0.5, 1.5, 0.5], abs=1e-3)  # a first step goes by the sign


def test_each_side_faces_an_opponent_without_dropout(published):
    generator, discriminator = (copy.deepcopy(published.scorer.objective()) for _ in range(2))
    game, modes = Adversarial(generator, discriminator, published.settings).train(), []
    for side, player in (("generator", generator), ("discriminator", discriminator)):
        player.network.users.register_forward_hook(lambda own, *_, side=side: modes.append((side, own.training)))
    for side in ("generator", "discriminator"):
        game(Turn(side, first_batch(published)))
    assert modes == [("generator", True), ("discriminator", False), ("discriminator", True), ("generator", False)]


def test_the_two_sides_learn_in_turns(seasons, monkeypatch):
    moved = turns_taken(monkeypatch, Adversarial)
    fit(seasons, preset="paper", epochs=1, keys=8, batch_size=1024, adversarial_epochs=2)
    assert moved == [{"generator"}, {"discriminator"}] * 6


@pytest.mark.parametrize(("settings", "kept"), [({}, True), ({"must_gain": True}, False)])
def test_the_preset_keeps_an_adversarial_phase_that_validates_worse_and_says_so(seasons, monkeypatch, settings, kept):
    model = sparrec.LSIC(preset="paper", epochs=1, keys=8, batch_size=1024, **settings)
    scores = iter([0.3, 0.2] if kept else [0.3, 0.3, 0.2])
    monkeypatch.setattr("sparrec.fitting.validation_score", lambda *_: next(scores))
    model.fit(seasons, device="cpu", progress=False)
    assert (model.record[-1].name == "adversarial on all events") == kept
    assert in_a_line("lsic", model.scorer.outcomes()) == (
        f"lsic kept the pre-trained V4 generator{' and' if kept else '; it dropped'} the adversarial phase "
        "(0.200 on validation, against 0.300 without it)."
    )


def test_the_default_says_that_it_adds_popularity_and_played_no_game():
    scorer = sparrec.LSIC().scorer
    scorer.record = [PhaseRecord("training", epochs=[{"validation": 0.3}])]
    assert in_a_line("lsic", scorer.outcomes()) == (
        "lsic kept the pre-trained V4 generator with recent popularity added; "
        "it dropped the adversarial phase (not run)."
    )


def months(lists):
    return set(lists["item_id"] // 10)


def test_a_newcomer_gets_what_is_rising_and_not_what_was_most_popular(trendy, seasons):
    assert months(trendy.recommend(["stranger"], k=5)) == {5}
    assert int(seasons.catalog.ids.keys[np.bincount(seasons.items).argmax()]) < 50


def test_it_recommends_as_of_an_earlier_time_and_stays_as_it_was(trendy, tmp_path):
    earlier = trendy.as_of(START + 85 * DAY)
    assert (earlier.recommend(["stranger"], k=5)["item_id"] // 10 == 2).sum() >= 3
    assert months(trendy.recommend(["stranger"], k=5)) == {5}
    with pytest.raises(sparrec.InputError, match="cannot be saved"):
        earlier.save(tmp_path / "earlier.sparrec")


def test_a_model_as_of_a_later_time_is_not_saved_as_the_present_one(trendy, tmp_path):
    later = trendy.as_of(START + 400 * DAY)
    assert not later.recommend([0]).equals(trendy.recommend([0]))
    with pytest.raises(sparrec.InputError, match="cannot be saved"):
        later.save(tmp_path / "later.sparrec")


@pytest.mark.parametrize(("time", "message"), [("1990-01-01", "Name a later time"), ("soon", "not clear as a time")])
def test_a_bad_time_is_named(trendy, time, message):
    with pytest.raises(sparrec.InputError, match=message):
        trendy.as_of(time)


def test_without_timestamps_it_says_what_its_windows_are():
    with pytest.warns(sparrec.Notice, match="windows count each user's events"):
        model = fit(log_of(anna="a b", ben="b c"), epochs=1)
    with pytest.raises(sparrec.InputError, match="without timestamps"):
        model.as_of("2024-01-01")


@pytest.mark.parametrize("joining", ["v1", "v2", "v3", "v4"])
def test_each_published_joining_finds_a_planted_taste(joining):
    events, following = planted("taste")
    model = fit(sparrec.read(events), preset="paper", joining=joining, epochs=2, learning_rate=0.03, samples=8, keys=32)
    assert len(model.recommend(k=1, seen="hide").join(following, on=["user_id", "item_id"])) >= 0.8 * len(following)
    assert [phase.name for phase in model.record] == ["factors", "training", "discriminator", "adversarial"]


def test_without_its_partner_it_takes_as_many_steps(seasons, trendy):
    alone = fit(seasons, epochs=3, partner=False)
    pretraining, _, game = trendy.record
    assert [phase.steps for phase in alone.record] == [pretraining.steps, game.steps / 2]  # the generator's turns
    assert "discriminator" not in alone.record[-1].epochs[0]


@pytest.fixture(scope="module")
def teacher():
    return fit(sparrec.read(planted("taste")[0]), partner=False, anchor=0, windows=1)


@pytest.mark.parametrize("estimator", ["policy_gradient", "gumbel"])
def test_the_reward_alone_teaches_a_generator_what_the_discriminator_knows(teacher, estimator):
    model, settings = teacher, teacher.settings.of(teacher.settings.model_dump() | {"estimator": estimator})
    sets = torch.tensor([int(key) // 9 for key in model.log.catalog.ids.keys])

    def share_right():
        batch = batches[0]
        best = pupil.eval().scores(batch).whole.masked_fill(batch.hidden, -math.inf).argmax(1)
        pupil.train()
        return (sets[best[batch.rows]] == sets[batch.targets]).float().mean()

    with own_randomness(0):
        pupil = Supervised(model.scorer.build(model.scorer.features), model.scorer.keys, model.settings, "softmax")
        game = Adversarial(
            pupil, Supervised(model.scorer.network, model.scorer.keys, model.settings, "hinge"), settings
        )
        batches, optimizer = (
            model.scorer.batches()(np.random.default_rng(0)),
            torch.optim.Adam(pupil.parameters(), 0.03),
        )
        before = share_right()
        for step in [*range(len(batches))] * 3:
            optimizer.zero_grad()
            game(Turn("generator", batches[step]))["loss"].backward()
            optimizer.step()
    assert before < 0.4
    assert share_right() > 0.7


def test_only_the_candidates_are_re_ranked(seasons):
    model = fit(seasons, candidates=5, epochs=1)
    queries, width = Queries.whole(seasons, np.array([0])), model.settings.dim + 2
    by_factors = (
        model.scorer.query_embeddings(queries)[0, :width] @ model.scorer.item_embeddings()[:, :width].T
    ).argsort(descending=True)
    listed = top_items(model.scorer, queries, 10, seen="keep")[0].items[0].tolist()
    assert set(listed[:5]) == set(by_factors[:5].tolist())
    assert listed[5:] == by_factors[5:10].tolist()


def test_the_presets_candidates_come_from_the_factors_as_they_were_pre_trained(seasons, monkeypatch):
    queries = Queries.whole(seasons, np.array([0]))
    model = fit(seasons, preset="paper", candidates=5, epochs=1, adversarial=False)
    monkeypatch.setattr(NeuralScorer, "pretrain", lambda *_, **__: None)  # so that the factors' phase is the last
    early = fit(seasons, preset="paper", epochs=1, adversarial=False)
    before, after = (
        (own.query_embeddings(queries)[0, :7] @ own.item_embeddings()[:, :7].T).topk(10).indices.tolist()
        for own in (early.scorer, model.scorer)
    )
    listed = top_items(model.scorer, queries, 10, seen="keep")[0].items[0].tolist()
    assert (set(listed[:5]), listed[5:]) == (set(before[:5]), before[5:])
    assert before[5:] != after[5:]


def test_it_finds_a_taste_that_only_pictures_reveal(tmp_path):
    """Each user keeps to one look. Nobody has met the items from 24 on."""
    from pictures import LOOKS, gallery

    rng = np.random.default_rng(0)
    rows = [(user, user % 4 + 4 * n) for user in range(200) for n in rng.permutation(6)[:4]]
    items = pl.DataFrame({"item_id": range(32), "shelf": ["old"] * 24 + ["new"] * 8})
    log = sparrec.read(pl.DataFrame(rows, schema=["user_id", "item_id"], orient="row"), items)
    log = sparrec.with_images(log, gallery(tmp_path / "pictures", {item: LOOKS[item % 4] for item in range(32)}))

    def share_found(**settings):
        best = fit(log, **settings).recommend(k=1, where={"shelf": "new"})
        return (best["item_id"] % 4 == best["user_id"] % 4).mean()

    assert share_found() >= 0.9
    # Without attributes, a picture enters at the item LSTM's first step alone. Chance would find a quarter.
    assert share_found(attributes=False, epochs=4, windows=2, partner=False) >= 0.7
    assert share_found(pictures=False) <= 0.6

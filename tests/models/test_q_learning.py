"""COG4Rec's rivals, each against a batch worked out by hand."""

import numpy as np
import pytest
import torch
from planted import planted
from sequential import all_log_probs
from sketches import events_of

import sparrec
from sparrec.models.baselines import q_learning
from sparrec.models.baselines.q_learning import QValues
from sparrec.models.sequential.batches import Batching

SMALL = {"dim": 16, "dropout": 0.0, "batch_size": 128, "learning_rate": 0.01, "early_stopping": False}

# Heads × states × items, for the states "a" and "a b" of the history "a b c$". The steps earn 0.2 and 1.
LEARNING = [[[0.0, 0.2, 0.0], [0.5, 0.1, 0.3]], [[0.0, 0.6, 0.0], [0.1, 0.1, 0.2]]]
OTHER = [[[9.0, 9.0, 9.0], [0.8, 9.0, 0.5]], [[9.0, 9.0, 9.0], [0.4, 9.0, 0.3]]]
MIX = [0.75, 0.25]
# Mixed, the logged steps have Q = 0.3 and 0.275. In the second state item a is best, and the other twin gives it 0.7.
LOGGED = np.array([0.3, 0.275])
TD = ((0.2 + 0.5 * 0.7 - 0.3) ** 2 + (1 - 0.275) ** 2) / 2


def fit(events, kind, **changes):
    return kind(**SMALL | changes).fit(sparrec.read(events), device="cpu", precision="fp32", progress=False)


@pytest.fixture
def worked(monkeypatch):
    """Gives a method's objective with the Q values above, its batch, and each step's cross-entropy."""

    def make(kind, learning=LEARNING, **settings):
        model = fit(events_of(anna="a b c$"), kind, epochs=1, q_heads=2, omit_seen=False, **settings)
        log, objective = model.log, model.scorer.objective().eval()
        assert log.catalog.ids.keys == ["a", "b", "c"]
        for twin, table in zip(objective.twins, (learning, OTHER), strict=True):
            values = QValues(torch.zeros(2, 2), torch.tensor(table).transpose(0, 1), torch.eye(3), None, None)
            twin.forward = lambda _, values=values: values
        monkeypatch.setattr(q_learning, "random_mix", lambda *_: torch.tensor(MIX))
        monkeypatch.setattr(torch, "randint", lambda *_: 0)
        batch = Batching(log, log.values, 10, 10)(np.random.default_rng(0))[0]
        with torch.no_grad():
            entropies = -all_log_probs(model.scorer.policy(batch))[[0, 1], [1, 2]].numpy()
        return (lambda: objective(batch)["loss"].item()), entropies

    return make


def test_sqn_adds_the_temporal_difference(worked):
    loss, entropies = worked(sparrec.SQN)
    assert loss() == pytest.approx(entropies.mean() + TD, rel=1e-5)


def test_sac_weighs_the_steps_by_q_after_its_warm_up(worked):
    loss, entropies = worked(sparrec.SAC, warm_up=1)
    assert loss() == pytest.approx(entropies.mean() + TD, rel=1e-5)
    assert loss() == pytest.approx((LOGGED * entropies).mean() + TD, rel=1e-5)


def test_a_negative_q_gives_no_weight(worked):
    loss, _ = worked(sparrec.SAC, np.full((2, 2, 3), -1.0).tolist(), warm_up=0, discount=0)
    assert loss() == pytest.approx((1.2**2 + 2**2) / 2)


def test_vpq_prefers_and_discounts_by_the_heads_agreement(worked):
    loss, entropies = worked(sparrec.VPQ, penalty=20)
    # W × mean Q is 0.3/5, 0.1/1 and 0.25/2, so c is best. The other twin gives it 0.45, with a spread of 0.1.
    td = ((0.2 + 0.5 * 0.45 / 3 - 0.3) ** 2 + (1 - 0.275) ** 2) / 2
    assert loss() == pytest.approx((LOGGED * entropies).mean() + td / 2, rel=1e-5)


def test_cql_pushes_down_the_other_items(worked):
    loss, entropies = worked(sparrec.CQL, caution=0.5)
    totals = np.log([2 + np.exp(0.3), np.exp([0.4, 0.1, 0.275]).sum()])
    assert loss() == pytest.approx(entropies.mean() + TD + 0.5 * (totals - LOGGED).mean(), rel=1e-5)


def test_uwac_divides_by_the_heads_spread(worked):
    loss, entropies = worked(sparrec.UWAC, confidence=1.6)
    assert loss() == pytest.approx((LOGGED * 1.6 / [0.201, 0.051] * entropies).mean() + TD, rel=1e-5)


def test_q_learns_the_rewards():
    events = events_of(**{f"user{user}": "a b c$" for user in range(64)})
    last = fit(events, sparrec.SQN, epochs=120, discount=0, layers=1).record[0].epochs[-1]
    assert [last["critic_low"], last["critic_high"]] == pytest.approx([0.2, 1], abs=0.1)


@pytest.mark.parametrize("loss", ["softmax", "sampled"])
def test_cql_ranked_by_q_finds_a_planted_pattern_also_after_loading(loss, tmp_path):
    events, following = planted("sequence")
    model = fit(events, sparrec.CQL, epochs=10, layers=1, rank_by="q", loss=loss)
    model.save(tmp_path / "m")
    best = sparrec.load(tmp_path / "m").recommend(k=1)
    assert best.equals(model.recommend(k=1))
    assert len(best.join(following, on=["user_id", "item_id"])) > 0.9 * len(following)


def test_single_items_and_all_items_get_the_same_q_also_in_the_history():
    model = fit(events_of(anna="a b a+ c a$ b"), sparrec.VPQ, epochs=1)
    output = model.scorer.policy(model.scorer.batches()(np.random.default_rng(0))[0])
    q, mix = model.scorer.twins[0](output), torch.rand(15)
    assert len(q.slots)
    torch.testing.assert_close(q.of(torch.arange(3).expand(5, 3)) @ mix, q.mixed(mix))


def test_the_heads_do_not_grow_with_the_catalogue():
    few, many = (fit(events_of(anna=" ".join(map(str, range(n)))), sparrec.VPQ, epochs=1) for n in (3, 300))
    assert [w.shape for w in few.scorer.twins.parameters()] == [w.shape for w in many.scorer.twins.parameters()]

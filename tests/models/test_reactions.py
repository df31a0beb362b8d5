import math

import numpy as np
import polars as pl
import pytest
import torch
from simulation.worlds import lists_of

import sparrec
from sparrec.models.baselines.reactions import Factorised, FeedForward
from sparrec.nn.item_features import item_features

# A visitor who liked items 0 and 1 clicks item 2 and skips item 0.
BATCH = torch.tensor([[-1, -1, 0, 1]]), torch.tensor([[2, 0]]), torch.tensor([[1.0, 0]])


def zeroed(kind):
    network = kind(item_features([], 3), 1).requires_grad_(False)
    for weights in network.parameters():
        weights.zero_()
    network.history.ids.weight[:] = torch.tensor([[1.0], [3], [9]])
    network.target.ids.weight[:] = torch.tensor([[-1.0, 0.5], [0, 0], [0.25, -2]])
    return network


def check(network, clicked, skipped):
    expected = (math.log1p(math.exp(-clicked)) + math.log1p(math.exp(skipped))) / 2
    assert float(network(BATCH)["loss"]) == pytest.approx(expected)
    assert network.logits(BATCH[0])[0, [2, 0]].tolist() == pytest.approx([clicked, skipped])


def test_the_loss_of_the_factorisation_machine_by_hand():
    network, user = zeroed(Factorised), (1 + 3) / 2**0.5
    network.level.weight.fill_(0.5)
    check(network, clicked=0.5 * user + 0.25 * user - 2, skipped=0.5 * user - user + 0.5)


def test_the_loss_of_the_feed_forward_network_by_hand():
    network = zeroed(FeedForward)
    critic, even, recent = network.layers, (1 + 3) / 4**0.5, 0.5 * 1 + 3
    critic.state.weight[0], critic.action.weight[0] = torch.tensor([-1.0, 1]), torch.tensor([4.0, 0])
    critic.rest[0].weight[0, 0], critic.rest[-1].weight[0, 0], critic.rest[-1].bias[0] = 1, 2, -3
    check(network, clicked=2 * (recent - even + 4 * 0.25) - 3, skipped=-3)  # the second is cut off at 0


@pytest.mark.parametrize("kind", [sparrec.FM, sparrec.DNN])
def test_they_learn_from_skips_what_clicks_alone_would_hide(kind):
    """The item that is pushed on everybody gets the most clicks, but the rare one is liked far more often."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        item, chance = ("rare", 0.9) if user % 10 == 0 else ("pushed", 0.25)
        rows += [(user, "first", "click"), (user, item, "click" if rng.random() < chance else "skip")]
    events = pl.DataFrame(rows, schema=["user_id", "item_id", "event"], orient="row")

    def best(events):
        model = kind(dim=4, epochs=8, early_stopping=False).fit(sparrec.read(events), progress=False)
        return model.recommend(history=events[:1], k=1, seen="hide")["item_id"].item()

    assert best(events) == "rare"
    assert best(events.filter(pl.col("event") == "click")) == "pushed"


@pytest.mark.parametrize("dropped", [[], ["list_id"]])
def test_a_click_is_not_known_to_the_rest_of_its_own_list(dropped):
    log = sparrec.read(lists_of(anna="a1 b2 | c1- d2").drop(dropped))
    model = sparrec.FM(dim=2, epochs=1, early_stopping=False).fit(log, progress=False)
    states, items, _ = next(iter(model.scorer.batches()(np.random.default_rng(0))))
    known = {log.catalog.ids.keys[item]: int((state >= 0).sum()) for state, (item,) in zip(states, items, strict=True)}
    assert known == {"a": 0, "b": 0, "c": 2, "d": 2}

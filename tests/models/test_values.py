"""The likelihood weighted by value, the length control, and values that follow prices."""

import numpy as np
import polars as pl
import pytest
import torch
from sequential import all_log_probs
from sketches import events_of

import sparrec

SMALL = {"dim": 16, "layers": 1, "dropout": 0.0, "batch_size": 256, "learning_rate": 0.01, "early_stopping": False}


def fit(log, kind=sparrec.SASRec, **changes):
    return kind(**SMALL | changes).fit(log, device="cpu", precision="fp32", progress=False)


def one_batch(**settings):
    model = fit(sparrec.read(events_of(anna="a b c$")), epochs=1, omit_seen=False, **settings)
    batch = model.scorer.batches()(np.random.default_rng(0))[0]
    with torch.no_grad():
        return (
            model.scorer.objective().eval(),
            batch,
            -all_log_probs(model.scorer.policy(batch))[[0, 1], [1, 2]].numpy(),
        )


def test_a_purchase_counts_five_times_a_view():
    objective, batch, entropies = one_batch(value_weighted=True)
    assert objective(batch)["loss"].item() == pytest.approx(np.average(entropies, weights=[1, 5]), rel=1e-5)


def test_the_length_control_adds_the_squared_error_of_the_log_length():
    objective, batch, entropies = one_batch(length_weight=0.5)
    objective.length.load_state_dict({"weight": torch.zeros(1, 16), "bias": torch.ones(1)})
    error = (1 + (1 - np.log(2)) ** 2) / 2
    assert objective(batch)["loss"].item() == pytest.approx(entropies.mean() + 0.5 * error, rel=1e-5)


def test_a_purchases_value_follows_price_times_quantity():
    events = events_of(anna="a a$ b$ c$ d$").with_columns(
        price=pl.Series([7.0, 10.0, None, 30.0, None]), quantity=pl.Series([1, 3, 2, None, 1])
    )
    log = sparrec.read(events, pl.DataFrame({"item_id": ["a", "b"], "Price": [99.5, 5.0]}))
    np.testing.assert_array_equal(log.revenues, [np.nan, 30, 10, 30, np.nan])
    assert log.priced_values == pytest.approx([1, 5 * 90 / 70, 5 * 30 / 70, 5 * 90 / 70, 5])


def test_with_revenue_the_critic_ranks_the_dear_purchase_above_the_likelier_cheap_one():
    events = events_of(**{f"user{user}": "door pen$" if user % 5 < 3 else "door sofa$" for user in range(600)})
    log = sparrec.read(events, pl.DataFrame({"item_id": ["pen", "sofa"], "price": [1.5, 900.0]}))
    for revenue, best in ((False, "pen"), (True, "sofa")):
        model = fit(log, sparrec.COG4Rec, epochs=25, revenue=revenue, attributes=False)
        assert model.recommend(history=[{"item_id": "door"}], k=1)["item_id"].item() == best


def test_revenue_without_prices_or_without_a_use_is_refused():
    with pytest.raises(sparrec.InputError, match="needs purchases with a price"):
        fit(sparrec.read(events_of(anna="a b$")), sparrec.COG4Rec, revenue=True)
    with pytest.raises(sparrec.InputError, match="needs value_weighted=true"):
        sparrec.SASRec(revenue=True)

import math

import pytest
import torch
from torch.nn import functional

from sparrec.nn.softmax_loss import softmax_loss


def problem(states, items, spread=1.0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(states + items)

    def normal(*shape):
        return torch.randn(*shape, generator=generator, dtype=dtype)

    targets = torch.randint(items, (states,), generator=generator)
    return (spread * normal(states, 16)).requires_grad_(), (normal(items, 16) / 4).requires_grad_(), targets, normal


def plain(states, table, targets, weights=None, bias=None, omitted=None, target_bias=None):
    logits = states @ table.T
    if bias is not None:
        shared = functional.pad(bias, (0, len(table) - len(bias)), value=-torch.inf)
        logits = logits + shared.repeat(len(states), 1).scatter(1, targets[:, None], target_bias[:, None])
    losses = functional.cross_entropy(logits, targets, reduction="none")
    return (losses if weights is None else losses * weights).sum()


def with_gradients(loss, *tensors):
    return loss, *torch.autograd.grad(3 * loss, tensors)


def test_the_loss_worked_out_by_hand():
    # The logits are ln 1, ln 2 and ln 5, so the chances are 1/8, 2/8 and 5/8.
    table = torch.tensor([[0.0], [math.log(2)], [math.log(5)]])
    loss = softmax_loss(torch.ones(2, 1), table, torch.tensor([0, 1]), weights=torch.tensor([1.0, 2.0]))
    assert loss.item() == pytest.approx(math.log(8) + 2 * math.log(4))


def test_the_sampled_loss_worked_out_by_hand():
    # The items are drawn with probabilities 1/2, 1/4 and 1/3, and so stand for 2 × 1, 4 × 2 and 3 × 5. Two were drawn.
    table, bias = torch.tensor([[0.0], [math.log(2)], [math.log(5)]]), torch.tensor([2.0, 4.0, 3.0]).log()
    loss = softmax_loss(torch.ones(2, 1), table, torch.tensor([2, 1]), bias=bias[:2], target_bias=bias[[2, 1]])
    assert loss.item() == pytest.approx(math.log((2 + 8 + 15) / 15) + math.log((2 + 8) / 8))


@pytest.mark.parametrize(("count", "items"), [(1, 1), (1, 7), (64, 50), (333, 9000)])
@pytest.mark.parametrize("spread", [1, 300], ids=["small logits", "logits that would overflow"])
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights and bias"])
def test_loss_and_gradients_equal_plain_pytorch(count, items, spread, extras):
    states, table, targets, normal = problem(count, items, spread)
    more = (normal(count).abs(), normal(1 + items // 2), None, normal(count)) if extras else ()
    torch.testing.assert_close(
        with_gradients(softmax_loss(states, table, targets, *more), states, table),
        with_gradients(plain(states, table, targets, *more), states, table),
    )


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 0.02)])
def test_the_fast_number_types_stay_close(bf16, tolerance):
    states, table, targets, _ = problem(300, 5000, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        loss = softmax_loss(states, table, targets)
    expected = with_gradients(plain(states, table, targets), states, table)
    for got, right in zip(with_gradients(loss, states, table), expected, strict=True):
        assert (got - right).norm() < tolerance * right.norm()


def test_omitted_items_leave_the_softmax_but_a_target_never_does():
    states, table, targets, normal = problem(333, 9000)
    omit = normal(333, 9000) > 1
    loss = softmax_loss(states, table, targets, omitted=omit.flatten().nonzero()[:, 0])
    assert omit[range(333), targets].any()
    omit[range(333), targets] = False
    expected = functional.cross_entropy((states @ table.T).masked_fill(omit, -torch.inf), targets, reduction="sum")
    torch.testing.assert_close(with_gradients(loss, states, table), with_gradients(expected, states, table))


def test_no_states_cost_nothing():
    states, table, targets, _ = problem(0, 5)
    loss = softmax_loss(states, table, targets)
    loss.backward()
    assert loss == 0
    assert table.grad is None

"""Softmax cross-entropy over a table of items, without ever holding a states × items matrix."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sparrec.nn.products import add_product, compute_type, full_precision, product, products

_CPU_CHUNK_BYTES = 3 * 2**20  # of logits: what stays in the cache
_GPU_CHUNK_BYTES = 2**29
_ROWS = 64  # chunks come in few shapes, as a kernel is compiled for each
_LN2 = math.log(2)
_SAFE_LOGIT = 50.0  # up to here, exponentials and their sums neither overflow nor vanish in bf16 or fp32


def softmax_loss(
    states: Tensor,
    table: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    bias: Tensor | None = None,
    omitted: Tensor | None = None,
    target_bias: Tensor | None = None,
) -> Tensor:
    """The sum over i of −weights[i] · log softmax(states[i] · tableᵀ + bias)[targets[i]].

    With a `bias`, a state's softmax holds only the first `len(bias)` items and its target, which has its `target_bias`.
    Those and `weights` get no gradient. `omitted` holds i × the number of those items + item, in order of i, for each
    item that is left out of a state's softmax; a state's own target never is.
    """
    if not len(states):
        return states.sum().float()
    weights = torch.ones(len(states), device=states.device) if weights is None else weights
    dtype = compute_type(table)
    with full_precision(states):
        table = table.to(dtype)
        own = (states * table.index_select(0, targets)).sum(1) + (0 if target_bias is None else target_bias)
        others = table if bias is None else table[: len(bias)]
        return _SoftmaxLoss.apply(states, others, own, targets, weights, bias, omitted)


class _SoftmaxLoss(torch.autograd.Function):
    """Each chunk of logits yields its loss and both gradients while it is still in the cache.

    The softmax is never normalised: the small matrices on either side of it are divided by its sums instead.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        own: Tensor,
        targets: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        omitted: Tensor | None,
    ) -> Tensor:
        count, padding = len(states), -len(states) % _ROWS
        dtype, exact = table.dtype, torch.promote_types(table.dtype, torch.float32)
        shift = not (states.is_cpu and max(_largest_logit(states, table, bias), own.abs().max()) < _SAFE_LOGIT)
        states, own, weights, targets = (
            functional.pad(part, (0, 0, 0, padding))
            for part in (states.to(exact), own.to(exact)[:, None] / _LN2, weights.to(exact)[:, None], targets[:, None])
        )
        queries = (states / _LN2).to(dtype)  # powers of 2 are cheaper than powers of e
        bias = None if bias is None else (bias / _LN2).to(dtype)
        # A target counts through `own` alone, so it is hidden where it is in the table too.
        hiding = torch.where(targets[:, 0] < len(table), -torch.inf, 0.0).to(dtype)
        places = targets[:, 0].clamp_max(len(table) - 1) + len(table) * torch.arange(len(hiding), device=table.device)

        budget = _CPU_CHUNK_BYTES if states.is_cpu else _GPU_CHUNK_BYTES
        step = max(2, budget // (len(table) * table.element_size() * _ROWS)) * _ROWS
        table_grad = torch.zeros(table.T.shape, dtype=exact, device=table.device)
        state_grads, own_grads, losses = [], [], []
        firsts = range(0, len(states), step)
        if omitted is not None:
            cuts = torch.searchsorted(
                omitted, torch.tensor(firsts[1:], dtype=omitted.dtype, device=omitted.device) * len(table)
            )
            omissions = iter(omitted.tensor_split(cuts.tolist()))
        for first, powers in zip(firsts, products(queries.split(step), table, bias), strict=True):
            rows = slice(first, first + step)
            logits = own[rows]
            powers.view(-1)[places[rows] - first * len(table)] += hiding[rows]  # `scatter_add_` would copy all of bf16
            if omitted is not None:
                powers.view(-1).index_fill_(0, next(omissions) - first * len(table), -torch.inf)
            if shift:
                highest = powers.amax(1, keepdim=True).maximum(logits.to(dtype))
                powers -= highest
                logits = logits - highest
            others = powers.exp2_().sum(1, keepdim=True).to(exact)
            totals = others + logits.exp2()
            scales = weights[rows] / totals
            losses.append(weights[rows] * (totals.log() - logits * _LN2))
            own_grads.append(-others * scales)
            state_grads.append(product(powers, table.T) * scales)
            add_product(table_grad, (states[rows] * scales).to(dtype).T.contiguous(), powers.T)
        ctx.save_for_backward(torch.cat(state_grads)[:count], table_grad.T, torch.cat(own_grads)[:count, 0])
        return torch.cat(losses).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * scale for grad in ctx.saved_tensors), None, None, None, None


def _largest_logit(states: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """An upper bound on its size, by Cauchy and Schwarz."""
    bound = states.square().sum(1).max().sqrt() * table.square().sum(1).max().sqrt()
    return bound if bias is None else bound + bias.abs().max()

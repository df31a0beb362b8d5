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
_SAFE_LOGIT = 50.0  # up to here, exponentials and their sums neither overflow nor vanish in bf16 or fp32


def softmax_loss(
    states: Tensor,
    table: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    bias: Tensor | None = None,
    omitted: Tensor | None = None,
) -> Tensor:
    """The sum over i of −weights[i] · log softmax(states[i] · tableᵀ + bias)[targets[i]].

    `weights` and `bias` get no gradient. `omitted` holds i × len(table) + item, in order of i, for each item that is
    left out of a state's softmax; a state's own target never is.
    """
    if not len(states):
        return states.sum().float()
    weights = torch.ones(len(states), device=states.device) if weights is None else weights
    dtype = compute_type(table)
    with full_precision(states):
        return _SoftmaxLoss.apply(states, table.to(dtype), targets, weights, bias, omitted)


class _SoftmaxLoss(torch.autograd.Function):
    """Each chunk of logits yields its loss and both gradients while it is still in the cache.

    The softmax is never normalised: the small matrices on either side of it are divided by its sums instead.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        targets: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        omitted: Tensor | None,
    ) -> Tensor:
        count, padding = len(states), -len(states) % _ROWS
        dtype, exact = table.dtype, torch.promote_types(table.dtype, torch.float32)
        states = functional.pad(states.to(exact), (0, 0, 0, padding))
        weights = functional.pad(weights.to(exact), (0, padding))[:, None]
        shift = not (states.is_cpu and _largest_logit(states, table, bias) < _SAFE_LOGIT)
        queries = (states / math.log(2)).to(dtype)  # powers of 2 are cheaper than powers of e
        bias = None if bias is None else (bias / math.log(2)).to(dtype)
        weighted = (states * weights).T.contiguous()

        budget = _CPU_CHUNK_BYTES if states.is_cpu else _GPU_CHUNK_BYTES
        step = max(2, budget // (len(table) * table.element_size() * _ROWS)) * _ROWS
        own = torch.arange(len(states), device=states.device) % step * len(table) + functional.pad(
            targets, (0, padding)
        )
        table_grad = torch.zeros(table.T.shape, dtype=exact, device=table.device)
        state_grads, sums, own_logits = [], [], []
        firsts = range(0, len(states), step)
        if omitted is not None:
            cuts = torch.searchsorted(
                omitted, torch.tensor(firsts[1:], dtype=omitted.dtype, device=omitted.device) * len(table)
            )
            omissions = iter(omitted.tensor_split(cuts.tolist()))
        for first, powers in zip(firsts, products(queries.split(step), table, bias), strict=True):
            rows, flat = slice(first, first + step), powers.view(-1)  # MPS has no kernel for `take` or `put_`
            if omitted is not None:
                kept = flat.gather(0, own[rows])
                flat.index_fill_(0, next(omissions) - first * len(table), -torch.inf).scatter_(0, own[rows], kept)
            if shift:
                powers -= powers.amax(1, keepdim=True)
            own_logits.append(flat.gather(0, own[rows]))
            sums.append(powers.exp2_().sum(1, keepdim=True))
            errors = flat.scatter_add_(0, own[rows], -sums[-1][:, 0]).view_as(powers)
            state_grads.append(product(errors, table.T))
            add_product(table_grad, (weighted[:, rows] / sums[-1].T).to(dtype), errors.T)
        totals = torch.cat(sums).to(exact)
        ctx.save_for_backward((torch.cat(state_grads) * (weights / totals))[:count], table_grad.T)
        return (weights * (totals.log() - torch.cat(own_logits)[:, None].to(exact) * math.log(2))).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        state_grad, table_grad = ctx.saved_tensors
        return state_grad * scale, table_grad * scale, None, None, None, None


def _largest_logit(states: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """An upper bound on its size, by Cauchy and Schwarz."""
    bound = states.square().sum(1).max().sqrt() * table.square().sum(1).max().sqrt()
    return bound if bias is None else bound + bias.abs().max()

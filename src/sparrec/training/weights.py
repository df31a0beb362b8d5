"""Copies of a network's weights: as arrays to store, and as a running average."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    """Shares memory with a module on the CPU."""
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def buffers_of(module: nn.Module) -> dict[str, np.ndarray]:
    """What is stored with the weights but not trained, such as a replay memory."""
    names = {name for name, _ in module.named_buffers(remove_duplicate=False)}
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items() if name in names}


def moments_of(optimizer: Optimizer) -> dict[str, dict[str, Any]]:
    return {
        str(index): {name: value.cpu().numpy() if torch.is_tensor(value) else value for name, value in state.items()}
        for index, state in optimizer.state_dict()["state"].items()
    }


def moments_fit(optimizers: Sequence[Optimizer], moments: list[dict[str, dict[str, Any]]]) -> bool:
    def fit(optimizer: Optimizer, own: dict[str, dict[str, Any]]) -> bool:
        shapes = dict(enumerate(weights.shape for group in optimizer.param_groups for weights in group["params"]))
        return all(np.shape(v) in ((), shapes.get(int(index))) for index, state in own.items() for v in state.values())

    return len(optimizers) == len(moments) and all(map(fit, optimizers, moments))


def load_moments(optimizer: Optimizer, moments: dict[str, dict[str, Any]]) -> None:
    state = {
        int(index): {name: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for name, v in values.items()}
        for index, values in moments.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


class RunningAverage:
    """Averages over about the last eighth of the steps so far, which does what lowering the learning rate would,
    without having to know when training will end (polynomial-decay averaging, Shamir and Zhang 2013)."""

    RECENCY = 7
    WEIGHTS_PER_STEP = 250_000  # larger networks are sampled less often, so that a step's cost stays level

    def __init__(self, module: nn.Module) -> None:
        self.live = [parameter.data for parameter in module.parameters()]
        self.means = [weights.clone() for weights in self.live]
        self.every = max(1, sum(map(torch.numel, self.live)) // self.WEIGHTS_PER_STEP)

    def update(self, steps: int, ends_epoch: bool) -> None:
        since = (steps - 1) % self.every + 1
        if since == self.every or ends_epoch:
            share = 1 - (1 - since / steps) ** (self.RECENCY + 1)
            for mean, weights in zip(self.means, self.live, strict=True):
                mean.lerp_(weights, share)

    def swap(self) -> None:
        for mean, weights in zip(self.means, self.live, strict=True):
            held = weights.clone()
            weights.copy_(mean)
            mean.copy_(held)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()

"""Muon (Jordan et al. 2024): momentum, with each matrix's update made orthogonal."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

MOMENTUM = 0.9
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 4


class Muon(Optimizer):
    """For matrices that are made of squares with this `side`, such as a block's queries, keys and values.

    PyTorch's own takes them one at a time, and always in bf16, which many processors only emulate.
    """

    def __init__(self, matrices: Iterable[Tensor], side: int, lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.side = side

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), side = self.param_groups, self.side
        if not (matrices := [matrix for matrix in group["params"] if matrix.grad is not None]):
            return
        squares = []
        for matrix in matrices:
            if not (state := self.state[matrix]):
                state["momentum"] = torch.zeros_like(matrix)
            ahead = matrix.grad.lerp_(state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)  # Nesterov's
            squares.append(_tall(ahead).reshape(-1, side, side))
        updates = orthogonalised(torch.cat(squares)).to(matrices[0].dtype).split([*map(len, squares)])
        for matrix, update in zip(matrices, updates, strict=True):
            _tall(matrix).mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.flatten(0, 1), alpha=group["lr"])


def made_of_squares(weights: Tensor, side: int) -> bool:
    return weights.ndim == 2 and min(weights.shape) == side and max(weights.shape) % side == 0


def orthogonalised(squares: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values brought near 1."""
    a, b, c = NEWTON_SCHULZ
    squares = squares / (squares.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(ITERATIONS):
        gram = squares @ squares.mT
        squares = torch.baddbmm(squares, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), squares, beta=a)
    return squares


def _tall(matrix: Tensor) -> Tensor:
    return matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T

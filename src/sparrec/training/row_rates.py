"""A learning rate of its own for some items' embeddings, whatever the optimiser."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from sparrec.nn.tower import ItemTower


def with_row_rates(optimizers: Sequence[Optimizer], module: nn.Module, factors: np.ndarray) -> Sequence[Optimizer]:
    """Each step of an item's id embedding, in any tower of the module, is its factor times as long."""
    tables = {part.ids.weight for part in module.modules() if isinstance(part, ItemTower) and part.ids is not None}
    for optimizer in optimizers:
        for table in tables.intersection(own for group in optimizer.param_groups for own in group["params"]):
            _stretch(optimizer, table.data, factors)
    return optimizers


def _stretch(optimizer: Optimizer, table: torch.Tensor, factors: np.ndarray) -> None:
    rows = torch.as_tensor(np.flatnonzero(factors != 1), device=table.device)
    lengths, before = torch.as_tensor(factors[factors != 1, None]).to(table), table[rows]

    def after_step(*_: object) -> None:
        table[rows] = before.lerp_(table[rows], lengths)

    optimizer.register_step_post_hook(after_step)

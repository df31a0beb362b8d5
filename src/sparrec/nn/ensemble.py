"""Ensembles of heads, for critics."""

import torch
from torch import Tensor


def random_mix(heads: int, device: torch.device) -> Tensor:
    """Weights of a random ensemble mixture (Agarwal et al. 2020): uniform draws, scaled to sum to 1."""
    draws = 1 - torch.rand(heads, device=device)
    return draws / draws.sum()

"""FPMC's state (Rendle et al. 2010): lasting taste, plus a step on from the last item."""

import torch
from torch import Tensor, nn

from sparrec.nn.encoder import Encoder
from sparrec.nn.windows import visible


class Markov(Encoder):
    """Taste is the mean of the window's items, not a learned embedding for each user, so that anyone can be answered."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.join = nn.Linear(2 * dim, dim)

    def forward(self, inputs: Tensor, positions: Tensor) -> Tensor:
        taste = (visible(positions) / (positions[..., None] + 1)).to(inputs.dtype) @ inputs
        return self.join(torch.cat([taste, inputs], dim=2))

"""The item tower: one embedding for each item, from its id and its attributes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class ItemFeatures(NamedTuple):
    """Item i has the tokens at `offsets[i]:offsets[i + 1]`, each with a weight, and row i of `vectors`."""

    offsets: np.ndarray
    tokens: np.ndarray
    weights: np.ndarray
    vectors: np.ndarray


class ItemTower(nn.Module):
    offsets: Tensor
    tokens: Tensor
    weights: Tensor
    vectors: Tensor

    def __init__(self, features: ItemFeatures, dim: int, sparse: bool = False, ids: bool = True) -> None:
        """With `sparse`, asking for some items gives gradients for their rows alone.

        Without `ids`, an item of which no attribute is known has an embedding of zeros.
        """
        super().__init__()
        self.features, self.dim = features, dim
        for name, array in features._asdict().items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        self.ids = nn.Embedding(len(features.vectors), dim, sparse=sparse) if ids else None
        self.labels = nn.Embedding(int(features.tokens.max()) + 1, dim, sparse=sparse) if len(features.tokens) else None
        self.project = nn.Linear(features.vectors.shape[1], dim, bias=False) if features.vectors.size else None
        for weights in self.parameters():
            nn.init.normal_(weights, std=0.02)

    def forward(self, items: Tensor | None = None) -> Tensor:
        """The embeddings of these items, or of all."""
        if self.ids is None:
            table = self.vectors.new_zeros(len(self.vectors if items is None else items), self.dim)
        else:
            table = self.ids.weight if items is None else self.ids(items)
        if self.labels is not None:
            offsets, tokens, weights = self._bags(items)
            table = table + functional.embedding_bag(
                tokens,
                self.labels.weight,
                offsets,
                mode="sum",
                sparse=self.labels.sparse,
                per_sample_weights=weights,
                include_last_offset=True,
            )
        if self.project is not None:
            table = table + self.project(self.vectors if items is None else self.vectors[items])
        return table

    def _bags(self, items: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        if items is None:
            return self.offsets, self.tokens, self.weights
        starts, ends = self.offsets[items], self.offsets[items + 1]
        offsets = functional.pad((ends - starts).cumsum(0), (1, 0))
        places = (starts - offsets[:-1]).repeat_interleave(ends - starts)
        places += torch.arange(len(places), device=places.device)
        return offsets, self.tokens[places], self.weights[places]

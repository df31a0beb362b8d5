"""One small network for each factor. A candidate's score is its first stage's plus the sum of their terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from torch import Tensor

HIDDEN = 32
OUTLIERS = 0.001  # this share of a feature's values at each end count as the next ones, and so does anything beyond

Array = TypeVar("Array", np.ndarray, Tensor)


class Scaling(NamedTuple):
    """For each feature. A network never meets a value beyond those that it was trained on."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, inputs: np.ndarray) -> Self:
        low, high = np.quantile(inputs, [OUTLIERS, 1 - OUTLIERS], axis=0).astype(np.float32)
        rare = low == high  # it may be what marks the few right answers
        low, high = np.where(rare, inputs.min(0), low), np.where(rare, inputs.max(0), high)
        inputs = inputs.clip(low, high)
        spread = np.maximum(inputs.std(0), (high - low) / 8)
        return cls(low, high, inputs.mean(0), 1 / np.where(high - low > 1e-5, spread, np.inf))

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        """In place."""
        np.maximum(inputs, self.low, out=inputs)
        np.minimum(inputs, self.high, out=inputs)
        inputs -= self.mean
        inputs *= self.scale
        return inputs


class FactorNetworks(NamedTuple):
    scaling: Scaling
    weights: list[list[np.ndarray]]  # of each factor's network

    def terms(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """Factors × cases × candidates, from each factor's cases × candidates × features."""
        inputs = self.scaling.apply(side_by_side(features))
        return np.array(forward(self.weights, inputs)).reshape(len(features), *features[0].shape[:2])

    def scaled(self, by: float) -> Self:
        """With every term so many times as large."""
        weights = [[first, bias, by * output, by * linear] for first, bias, output, linear in self.weights]
        return self._replace(weights=weights)

    def to_tree(self) -> dict[str, Any]:
        return {"scaling": self.scaling._asdict(), "weights": self.weights}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        return cls(Scaling(**tree["scaling"]), tree["weights"])


def side_by_side(features: Sequence[np.ndarray]) -> np.ndarray:
    """Pairs × the features of all factors."""
    inputs = np.concatenate(features, axis=2, dtype=np.float32)
    return inputs.reshape(-1, inputs.shape[2])


def initial_weights(width: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Of one network. Its term starts at zero, so that training starts from the first stage's lists."""
    parts = rng.normal(0, width**-0.5, (width, HIDDEN)), np.zeros(HIDDEN), np.zeros(HIDDEN), np.zeros(width)
    return [part.astype(np.float32) for part in parts]


def forward(weights: Sequence[Sequence[Array]], inputs: Array) -> list[Array]:
    """Each factor's terms: a hidden layer beside a linear part. Training gives it tensors, and inference arrays."""
    terms, start = [], 0
    for first, bias, output, linear in weights:
        own = inputs[:, start : (start := start + len(first))]
        terms.append(_hidden(own, first, bias) @ output + own @ linear)
    return terms


def _hidden(inputs: Array, weights: Array, bias: Array) -> Array:
    if isinstance(inputs, Tensor):
        return bias.addmm(inputs, weights).relu_()
    return np.maximum(inputs @ weights + bias, 0)

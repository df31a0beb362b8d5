"""One small network for each factor. A candidate's score is its first stage's plus the sum of their terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from torch import Tensor

HIDDEN = 24
OUTLIERS = 0.001  # this share of a feature's values at each end count as the next ones, and so does anything beyond

Array = TypeVar("Array", np.ndarray, Tensor)


class Scaling(NamedTuple):
    """Each is factors × 1 × the widest factor's features. A network never meets a value that it was not trained on."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, inputs: np.ndarray) -> Self:
        low, high = np.quantile(inputs, [OUTLIERS, 1 - OUTLIERS], axis=1, keepdims=True).astype(np.float32)
        rare = low == high  # it may be what marks the few right answers
        low, high = (
            np.where(rare, inputs.min(1, keepdims=True), low),
            np.where(rare, inputs.max(1, keepdims=True), high),
        )
        inputs = inputs.clip(low, high)
        spread = np.maximum(inputs.std(1, keepdims=True), (high - low) / 8)
        return cls(low, high, inputs.mean(1, keepdims=True), 1 / np.where(spread > 1e-6, spread, np.inf))

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        """In place."""
        np.maximum(inputs, self.low, out=inputs)
        np.minimum(inputs, self.high, out=inputs)
        inputs -= self.mean
        inputs *= self.scale
        return inputs


class FactorNetworks(NamedTuple):
    scaling: Scaling
    weights: list[np.ndarray]

    def terms(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """Factors × cases × candidates, from each factor's cases × candidates × features."""
        return forward(self.weights, self.scaling.apply(stacked(features))).reshape(-1, *features[0].shape[:2])

    def to_tree(self) -> dict[str, Any]:
        return {"scaling": self.scaling._asdict(), "weights": self.weights}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        return cls(Scaling(**tree["scaling"]), tree["weights"])


def stacked(features: Sequence[np.ndarray]) -> np.ndarray:
    """Factors × pairs × features, so that all networks run as one product. The narrower ones end in zeros."""
    cases, candidates, _ = features[0].shape
    inputs = np.zeros((len(features), cases * candidates, max(own.shape[2] for own in features)), dtype=np.float32)
    for rows, own in zip(inputs, features, strict=True):
        rows[:, : own.shape[2]] = own.reshape(-1, own.shape[2])
    return inputs


def initial_weights(factors: int, width: int, rng: np.random.Generator) -> list[np.ndarray]:
    """All terms start at zero, so that training starts from the first stage's lists."""
    first, second = (rng.normal(0, inputs**-0.5, (factors, inputs, HIDDEN)) for inputs in (width, HIDDEN))
    biases = [np.zeros((factors, 1, HIDDEN)) for _ in range(2)]
    outputs = [np.zeros((factors, inputs, 1)) for inputs in (HIDDEN, width)]
    return [part.astype(np.float32) for part in (first, second, *biases, *outputs)]


def forward(weights: Sequence[Array], inputs: Array) -> Array:
    """Factors × pairs × 1: two hidden layers beside a linear term. Training gives it tensors, and inference arrays."""
    first, second, first_bias, second_bias, output, linear = weights
    hidden = _relu(inputs @ first, first_bias)
    return _relu(hidden @ second, second_bias) @ output + inputs @ linear


def _relu(products: Array, bias: Array) -> Array:
    products += bias
    return products.relu_() if isinstance(products, Tensor) else np.maximum(products, 0, out=products)

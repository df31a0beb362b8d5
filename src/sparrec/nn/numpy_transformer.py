"""`Transformer.last` for one window, in NumPy. So little arithmetic costs less than PyTorch's calls to start it."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from sparrec.nn.transformer import Block, Transformer

SMALL_TABLE = 2**21  # numbers; for up to so many, a few times their memory is spent on speed
# NumPy has no erf. With P of these coefficients, x (1 + tanh(x P(x²))) / 2 is within 4e-6 of GELU everywhere.
_GELU = tuple(map(np.float32, (1.119084076e-6, -3.058103837e-5, -1.248614633e-4, 0.03646879059, 0.7978281363)))
_EPSILON = 1e-5  # `nn.LayerNorm`'s
_SAFE_EXPONENT = 60  # within it, a softmax's terms and total fit float32 unshifted


class Affine:
    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        """`weight` is inputs × outputs."""
        self.weight, self.bias = _aligned(weight), _aligned(bias)

    @classmethod
    def of(cls, layer: nn.Linear) -> "Affine":
        weight = array_of(layer.weight).T
        return cls(weight, np.zeros_like(weight[0]) if layer.bias is None else array_of(layer.bias))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        outputs = inputs @ self.weight
        outputs += self.bias
        return outputs


class NumpyTransformer:
    """States are only read through layer norms. So their mean is taken off once, and all that is added has none."""

    def __init__(self, encoder: Transformer, tables: Sequence[np.ndarray], length: int) -> None:
        """An event's input is the sum of a row from each of the `tables`, of which the first counts √dim times."""
        self.tables = [*tables] if encoder.places is None else [*tables, array_of(encoder.places)]
        *self.lower, self.top = (_Block(cast(Block, block), length) for block in encoder.blocks)
        self.positions, dim = np.arange(length), len(encoder.norm.weight)
        self.gain, self.shift = array_of(encoder.norm.weight) * dim**0.5, array_of(encoder.norm.bias)
        self.mean = np.full((dim, 1), 1 / dim, dtype=np.float32)
        # The first product is linear in those rows, so it can be looked up too.
        self.products = None
        if self.lower and sum(table.size for table in self.tables) <= SMALL_TABLE:
            self.products = [(table - table @ self.mean) @ self.lower[0].qkv.weight for table in self.tables]
            self.products[0] *= dim**0.5

    def last(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        """The state after all events. `rows` has their rows in each table."""
        rows = [*rows, self.positions[: len(rows[0])]]
        states = _summed(self.tables, rows, len(self.gain) ** 0.5)
        states -= states @ self.mean
        products = None if self.products is None else _summed(self.products, rows)
        for block in self.lower:
            block.everywhere(states, products)
            products = None
        return _unit(self.top.at_last(states)) * self.gain + self.shift


class _Block:
    def __init__(self, block: Block, length: int) -> None:
        self.heads, dim = block.heads, block.out.in_features
        self.qkv, self.up = _after(block.attention_norm, block.qkv), _after(block.feed_norm, block.up)
        self.out, self.down = _centred(block.out, 1), _centred(block.down, 0.5)
        for part in (self.qkv.weight, self.qkv.bias):
            part[..., :dim] *= block.scale
        self.query = Affine(self.qkv.weight[:, :dim], self.qkv.bias[:dim])
        _, to_key, to_value = self.qkv.weight.T.reshape(3, self.heads, -1, dim)
        self.to_key, self.to_value, self.value_bias = _aligned(to_key), _aligned(to_value.mT), self.qkv.bias[2 * dim :]
        slopes = np.zeros(self.heads) if block.slopes is None else array_of(block.slopes)
        distances = np.arange(1 - length, length)
        fading = np.where(distances < 0, -np.inf, -slopes[:, None] * np.log1p(np.abs(distances))).astype(np.float32)
        self.bias = sliding_window_view(fading, length, 1)[:, ::-1]  # heads × keys × queries

    def everywhere(self, states: np.ndarray, products: np.ndarray | None) -> None:
        """In place. `products` are those of the states with `qkv`'s weight, where they are known."""
        if products is None:
            products = self.qkv(_unit(states))
        else:
            products *= _scales(states)
            products += self.qkv.bias
        count = len(states)
        queries, keys, values = products.reshape(count, 3, self.heads, -1).transpose(1, 2, 0, 3)
        shares = _softmax(keys @ queries.mT, self.bias[:, :count, :count])
        self._absorb(states, (shares.mT @ values).transpose(1, 0, 2).reshape(count, -1))

    def at_last(self, states: np.ndarray) -> np.ndarray:
        """As in `Block.at`, the weights of keys and values move to the query."""
        count, normed = len(states), _unit(states)
        queries = self.query(normed[-1]).reshape(self.heads, 1, -1) @ self.to_key
        shares = _softmax(normed @ queries.mT, self.bias[:, :count, count - 1 : count])
        self._absorb(states[-1], (shares.mT @ normed @ self.to_value).ravel() + self.value_bias)
        return states[-1]

    def _absorb(self, states: np.ndarray, mixed: np.ndarray) -> None:
        states += self.out(mixed)
        states += self.down(_twice_gelu(self.up(_unit(states))))


def array_of(weights: Tensor) -> np.ndarray:
    return (weights.detach() if weights.requires_grad else weights).numpy()


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy in PyTorch's memory, which starts on a cache line as NumPy's need not."""
    return torch.tensor(np.ascontiguousarray(array)).numpy()


def _unit(centred: np.ndarray) -> np.ndarray:
    """A layer norm without its weights, over √dim."""
    if centred.ndim == 1:
        return centred * (float(centred @ centred) + _EPSILON * len(centred)) ** -0.5
    return centred * _scales(centred)


def _scales(centred: np.ndarray) -> np.ndarray:
    return (np.vecdot(centred, centred)[:, None] + _EPSILON * centred.shape[1]) ** -0.5


def _summed(tables: Sequence[np.ndarray], rows: Sequence[np.ndarray], first_scale: float = 1) -> np.ndarray:
    total = tables[0].take(rows[0], 0)
    if first_scale != 1:
        total *= first_scale
    for table, own in zip(tables[1:], rows[1:], strict=False):
        total += table.take(own, 0)
    return total


def _after(norm: nn.LayerNorm, layer: nn.Linear) -> Affine:
    """The two as one map of `_unit`'s result."""
    plain = Affine.of(layer)
    return Affine(plain.weight * array_of(norm.weight)[:, None] * layer.in_features**0.5, plain(array_of(norm.bias)))


def _centred(layer: nn.Linear, scale: float) -> Affine:
    """For inputs times `scale`, with outputs whose mean is 0."""
    weight, bias = array_of(layer.weight).T, array_of(layer.bias)
    return Affine(scale * (weight - weight.mean(1, keepdims=True)), bias - bias.mean())


def _softmax(scores: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """In place, along the second axis."""
    least = np.minimum.reduce(scores, None)  # a query's own place has no bias, so its best score is at least this
    scores += bias
    if least < -_SAFE_EXPONENT or np.maximum.reduce(scores, None) > _SAFE_EXPONENT:
        scores -= np.maximum.reduce(scores, 1, keepdims=True)
    np.exp(scores, out=scores)
    scores *= np.reciprocal(np.add.reduce(scores, 1, keepdims=True))
    return scores


def _twice_gelu(inputs: np.ndarray) -> np.ndarray:
    squares = inputs * inputs
    result = squares * _GELU[0]
    for coefficient in _GELU[1:-1]:
        result += coefficient
        result *= squares
    result += _GELU[-1]
    result *= inputs
    np.tanh(result, out=result)
    result *= inputs
    result += inputs
    return result

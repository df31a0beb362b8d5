"""A few items' exact products with a batch of queries, and a softmax's total as estimated from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from sparrec.ranking.lists import Met, Pairs

NO_PAIRS = Pairs(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64))
SAMPLED = 8192  # items that stand for the rest in a softmax's total


def union(*parts: Met | None) -> Pairs:
    """The different pairs, by query and then by item."""
    keys = np.sort(np.concatenate([_keys(part) for part in (NO_PAIRS, *parts) if part is not None]))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return Pairs(keys >> 32, keys & 0xFFFFFFFF)


@dataclass(frozen=True, eq=False)
class SharedItems:
    """Items that all queries try, with their embeddings side by side for one matrix product."""

    items: np.ndarray  # in rising order
    vectors: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, items: np.ndarray) -> Self:
        return cls(items, vectors[items])

    def products(self, queries: np.ndarray) -> np.ndarray:
        return (torch.from_numpy(queries) @ torch.from_numpy(self.vectors).T).numpy()


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Row i of `products` is of the `shared` items, then of query i's `own`, and then minus infinity."""

    shared: np.ndarray
    own: Pairs
    starts: np.ndarray  # of each query's own
    products: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, queries: np.ndarray, shared: SharedItems, own: Pairs) -> Self:
        """Each query's `own` items are in rising order, and none is shared."""
        counts, first = own.counts(len(queries)), len(shared.items)
        starts = counts.cumsum() - counts
        products = np.empty((len(queries), first + counts.max()), dtype=np.float32)
        products[:, :first], products[:, first:] = shared.products(queries), -np.inf
        # One query's embeddings stay in the cache, which those of the whole batch would not.
        for query, start, count, row in zip(queries, starts, counts, products, strict=True):
            row[first : first + count] = vectors.take(own.items[start : start + count], axis=0) @ query
        return cls(shared.items, own, starts, products)

    def places(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns in `products` of those of these pairs that it has."""
        columns, own = places_in(self.shared, pairs.items), places_in(_keys(self.own), _keys(pairs))
        columns = np.where(own < 0, columns, len(self.shared) + own - self.starts[pairs.rows])
        return pairs.rows[columns >= 0], columns[columns >= 0]

    def top(self, count: int) -> tuple[Pairs, np.ndarray]:
        """Each query's `count` largest products that are finite, and their items, in the order of the columns."""
        best = torch.from_numpy(self.products).topk(min(count, self.products.shape[1]), sorted=False).indices.numpy()
        rows, columns = np.indices(best.shape)[0].ravel(), np.sort(best).ravel()
        finite = (products := self.products[rows, columns]) > -np.inf
        rows, columns = rows[finite], columns[finite]
        places = np.where(columns < len(self.shared), columns, columns + self.starts[rows])
        return Pairs(rows, np.concatenate([self.shared, self.own.items])[places]), products[finite]


class SampledNormaliser:
    """Estimates a softmax's total at a cost that does not grow with the catalogue. Up to SAMPLED items, it is exact."""

    def __init__(self, vectors: np.ndarray) -> None:
        items = np.sort(np.random.default_rng(0).choice(len(vectors), min(SAMPLED, len(vectors)), replace=False))
        self.vectors, self._sample = vectors, SharedItems.of(vectors, items)
        self._columns = np.full(len(vectors), len(items), dtype=np.int16)  # a spare one takes what is not sampled
        self._columns[items] = np.arange(len(items))

    def log_totals(self, queries: np.ndarray, near: Shortlist, without: Pairs) -> np.ndarray:
        """log Σ exp(product) over all items but some. Those `near` count exactly, and a fixed sample for the others."""
        counted, left_out = near.products.copy(), near.places(without)
        counted[left_out] = -np.inf
        taken = len(near.shared) + near.own.counts(len(queries)) + without.counts(len(queries))
        taken -= np.bincount(left_out[0], minlength=len(queries))
        rest = np.empty((len(queries), len(self._sample.items) + 1), dtype=np.float32)
        rest[:, :-1], rest[:, -1] = self._sample.products(queries), -np.inf
        columns = self._columns[near.shared]
        rest[:, columns[columns < len(self._sample.items)]] = -np.inf
        for pairs in (near.own, without):
            rest[pairs.rows, self._columns[pairs.items]] = -np.inf
        weights = (len(self.vectors) - taken).clip(1) / np.count_nonzero(rest > -np.inf, axis=1).clip(1)
        return np.logaddexp(_log_sum_exp(counted), _log_sum_exp(rest) + np.log(weights, dtype=np.float32))


def places_in(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each of these values is, or -1."""
    if not len(rising):
        return np.full(len(values), -1)
    places = rising.searchsorted(values).clip(max=len(rising) - 1)
    return np.where(rising[places] == values, places, -1)


def _keys(pairs: Met) -> np.ndarray:
    return pairs.rows.astype(np.int64, copy=False) << 32 | pairs.items


def _log_sum_exp(rows: np.ndarray) -> np.ndarray:
    """Overwrites them."""
    top = rows.max(1, initial=-1e30)
    np.exp(np.subtract(rows, top[:, None], out=rows), out=rows)
    return top + np.log(rows.sum(1).clip(1e-30))

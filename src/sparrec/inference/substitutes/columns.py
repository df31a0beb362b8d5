"""How alike two items are in each column, and which columns mark substitutes."""

from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

import numpy as np
import polars as pl
from scipy import sparse, special

from sparrec.data import Attribute, Labels, Numbers, Texts, Vectors
from sparrec.data.ragged import offsets_of
from sparrec.inference.sales import incidence, unit_rows
from sparrec.nn.item_features import item_features

Rows: TypeAlias = sparse.csr_array | np.ndarray  # a row for each item; the product of two is their likeness, at most 1
BINS = 12  # of a number's quantiles; it lies in three that follow each other, so that near ones overlap
TELLING = 0.5  # the log-odds that an item's best partner must have. Where none has, all columns weigh the same.
SHARPNESS = 2.0  # times the log-odds, so that an item's few best partners outweigh the thousands of others
COHERENT = 0.3  # the mean strength of the pairs that share a value, from which a column's gain counts in full
LEAST_WEIGHT, WEIGHT = 0.1, 2.0  # of any column, and for each nat of the best one's gain


def described(column: Attribute, count: int) -> list[Rows]:
    """A number has two descriptions, as it may be an amount or a code."""
    match column:
        case Vectors():
            return [unit_rows(item_features([column], count).vectors)]
        case Labels(_, offsets, codes):
            return [_weighted(np.repeat(np.arange(count), np.diff(offsets)), codes, count)]
        case Texts(texts):
            words = pl.Series("word", texts, pl.String).str.to_lowercase().str.extract_all(r"\w{2,}")
            flat = words.to_frame().with_row_index().explode("word").drop_nulls()
            return [_weighted(flat["index"].to_numpy(), flat["word"].rank("dense").to_numpy(), count)]
        case Numbers(numbers):
            items = np.flatnonzero(np.isfinite(numbers))
            _, codes, uses = np.unique(numbers[items], return_inverse=True, return_counts=True)
            bins = (BINS * offsets_of(uses)[codes] // max(1, len(items)))[:, None] + np.arange(3)
            return [_weighted(items, codes, count), _weighted(items.repeat(3), bins.ravel(), count)]


def _weighted(items: np.ndarray, codes: np.ndarray, count: int) -> sparse.csr_array:
    """Of an item's several values, the rare ones weigh more. One that no other item has says nothing."""
    rows = incidence(items, codes, (count, int(codes.max(initial=0)) + 1))
    uses = rows.sum(axis=0)[rows.indices]
    rows.data = np.log1p(count / uses)
    rows.data *= (uses > 1) / np.repeat(np.sqrt((rows * rows).sum(axis=1)), np.diff(rows.indptr))
    rows.eliminate_zeros()
    return rows[:, np.unique(rows.indices)]


def column_weights(columns: list[list[Rows]], asked: np.ndarray, among: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """For each description of each column, from its information gain. Only a column's best one gets a weight.

    `evidence` is `asked` × `among`, in log-odds. The items that it pairs mostly share a category, which other items
    seldom do. They share a size less often, and a large brand or a department is shared by chance too.
    """
    others = asked[:, None] != among
    telling = np.where(others, evidence, 0).max(1, initial=0) > TELLING
    if not telling.any():
        return np.concatenate([np.full(len(own), 1 / len(own)) for own in columns])
    asked, others = asked[telling], others[telling]
    paired = special.softmax(np.where(others, SHARPNESS * evidence[telling], -np.inf), axis=1)
    # Each pair's rank, from -1 to 1. Strong evidence against counts too, as a category may hold complements.
    _, ranks, equal = np.unique(np.abs(evidence[telling][others]), return_inverse=True, return_counts=True)
    strengths = (2 * equal.cumsum() - equal)[ranks] / len(ranks) - 1

    def gain(rows: Rows) -> float:
        likeness = rows[asked] @ rows[among].T
        likeness = (likeness.toarray() if sparse.issparse(likeness) else likeness).clip(0.001, 0.999)
        chance = likeness[others].mean()
        found = max(chance, (paired * likeness).sum(1).mean())
        # Flavours share a price too, but most items at one price have nothing to do with each other.
        coherence = np.average(strengths, weights=likeness[others] ** 2) / COHERENT
        return special.rel_entr([found, 1 - found], [chance, 1 - chance]).sum() * np.clip(coherence, 0, 1)

    gains = [np.array([gain(rows) for rows in own]) for own in columns]
    best = np.concatenate([np.arange(len(own)) == own.argmax() for own in gains])
    flat = np.concatenate(gains)
    # Squared, so that the best columns stand out from those that merely go with them.
    return best * (LEAST_WEIGHT + WEIGHT * flat**2 / max(flat.max(), 1e-6))


@dataclass(frozen=True, eq=False)
class Likeness:
    """The weighted sum over the columns."""

    labels: sparse.csr_array
    vectors: np.ndarray

    @classmethod
    def of(cls, columns: list[list[Rows]], weights: np.ndarray, count: int) -> "Likeness":
        weighted = zip(chain.from_iterable(columns), weights.tolist(), strict=True)
        scaled = [rows * weight**0.5 for rows, weight in weighted if weight]
        labels = [sparse.csr_array((count, 1), dtype=np.float32), *filter(sparse.issparse, scaled)]
        vectors = [np.zeros((count, 0), np.float32), *(rows for rows in scaled if isinstance(rows, np.ndarray))]
        return cls(sparse.hstack(labels, format="csr"), np.hstack(vectors))

    @property
    def present(self) -> np.ndarray:
        return (np.diff(self.labels.indptr) > 0) | self.vectors.any(1)

    def scores(self, items: np.ndarray) -> np.ndarray:
        """These items × all."""
        scores = np.ascontiguousarray((self.labels @ self.labels[items].T.toarray()).T)
        return scores + self.vectors[items] @ self.vectors.T if self.vectors.size else scores

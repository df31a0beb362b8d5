"""A catalogue's attributes, as the item tower takes them."""

import numpy as np

from sparrec.data import Attribute, Labels, Numbers, Vectors
from sparrec.data.ragged import offsets_of
from sparrec.nn.tower import ItemFeatures

BINS = 16  # a number becomes the label of its quantile, which no outlier or unit can upset


def item_features(attributes: list[Attribute], count: int) -> ItemFeatures:
    items, tokens, weights = [np.zeros(0, dtype=np.int64)], [np.zeros(0, dtype=np.int64)], [np.zeros(0)]
    vectors = [np.zeros((count, 0), dtype=np.float32)]
    used = 0
    for column in attributes:
        if isinstance(column, Vectors):
            vectors.append(_standardised(column.values))
        elif isinstance(column, Labels | Numbers):
            owners, codes = _labelled(column)
            # A label on a single item says no more than its id.
            shared = np.bincount(codes)[codes] > 1
            owners, (names, codes) = owners[shared], np.unique(codes[shared], return_inverse=True)
            items.append(owners)
            tokens.append(codes + used)
            weights.append(np.bincount(owners)[owners] ** -0.5)
            used += len(names)
    owners = np.concatenate(items)
    order = np.argsort(owners, kind="stable")
    return ItemFeatures(
        offsets_of(np.bincount(owners, minlength=count)),
        np.concatenate(tokens)[order],
        np.concatenate(weights)[order].astype(np.float32),
        np.concatenate(vectors, axis=1),
    )


def _labelled(column: Labels | Numbers) -> tuple[np.ndarray, np.ndarray]:
    """An item and a label for each time that an item has one."""
    if isinstance(column, Labels):
        return np.repeat(np.arange(len(column.offsets) - 1), np.diff(column.offsets)), column.codes
    owners = np.flatnonzero(np.isfinite(column.values))
    numbers = column.values[owners]
    edges = np.unique(numbers)
    if len(edges) > BINS:
        edges = np.quantile(numbers, np.linspace(0, 1, BINS + 1)[1:-1])
    return owners, np.searchsorted(edges, numbers)


def _standardised(vectors: np.ndarray) -> np.ndarray:
    """Centred, with a mean squared length of 1. A missing vector is the mean."""
    present = np.isfinite(vectors).all(axis=1)
    centred = np.zeros_like(vectors, dtype=np.float32)
    if present.any():
        centred[present] = vectors[present] - vectors[present].mean(axis=0)
        centred /= np.sqrt(np.square(centred, dtype=np.float64).sum() / present.sum()) or 1.0
    return centred

"""A catalogue's attributes, as the item tower takes them."""

import numpy as np

from sparrec.data import Attribute, Labels, Numbers, Vectors
from sparrec.data.ragged import offsets_of
from sparrec.nn.tower import ItemFeatures

BINS = 16  # a number becomes the label of its quantile, which no outlier or unit can upset


def item_features(attributes: list[Attribute], count: int, fitted_on: int | None = None) -> ItemFeatures:
    """Labels, bins and scales follow from the first `fitted_on` items alone, so that later ones change nothing."""
    fitted_on = count if fitted_on is None else fitted_on
    items, tokens, weights = [np.zeros(0, dtype=np.int64)], [np.zeros(0, dtype=np.int64)], [np.zeros(0)]
    vectors = [np.zeros((count, 0), dtype=np.float32)]
    used = 0
    for column in attributes:
        if isinstance(column, Vectors):
            vectors.append(_standardised(column.values, fitted_on))
        elif isinstance(column, Labels | Numbers):
            owners, codes = _labelled(column, fitted_on)
            # A label on a single item says no more than its id.
            shared = np.bincount(codes, owners < fitted_on)[codes] > 1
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


def _labelled(column: Labels | Numbers, fitted_on: int) -> tuple[np.ndarray, np.ndarray]:
    """An item and a label for each time that an item has one."""
    if isinstance(column, Labels):
        return np.repeat(np.arange(len(column.offsets) - 1), np.diff(column.offsets)), column.codes
    owners = np.flatnonzero(np.isfinite(column.values))
    numbers = column.values[owners]
    fitted = numbers[owners < fitted_on]
    if len(different := np.unique(fitted)) > BINS:
        edges = np.quantile(fitted, np.linspace(0, 1, BINS + 1)[1:-1])
    else:
        edges = different[:-1] / 2 + different[1:] / 2  # a new number joins the nearest
    return owners, np.searchsorted(edges, numbers)


def _standardised(vectors: np.ndarray, fitted_on: int) -> np.ndarray:
    """Centred, with a mean squared length of 1. A missing vector is the mean."""
    present = np.isfinite(vectors).all(axis=1)
    centred = np.zeros_like(vectors, dtype=np.float32)
    if len(fitted := np.flatnonzero(present[:fitted_on])):
        centred[present] = vectors[present] - vectors[fitted].mean(axis=0)
        centred /= np.sqrt(np.square(centred[:fitted_on], dtype=np.float64).sum() / len(fitted)) or 1.0
    return centred

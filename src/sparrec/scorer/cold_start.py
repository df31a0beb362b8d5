"""Cold start: embeddings for items that came after training, from their attributes."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from torch import nn

from sparrec.data import Attribute, Catalog
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures, ItemTower
from sparrec.scorer.training_data import TrainingData
from sparrec.training import weights_of

PENALTY, STEPS = 5.0, 50  # of the ridge regression from attributes to learned embeddings


class ColdStart:
    """Extends what a model learned about the first `fitted_on` items of a catalogue to all of them."""

    def __init__(self, data: TrainingData) -> None:
        self.catalog: Catalog = data.log.catalog
        self.fitted_on, self.counts = data.fitted_on, data.counts

    def features(self, columns: list[Attribute]) -> ItemFeatures:
        """As at training, with rows for the new items."""
        return item_features(columns, len(self.catalog), self.fitted_on)

    def usable(self) -> np.ndarray:
        """For each item, whether it has events or an attribute that says something."""
        offsets, _, _, vectors = self.features(self.catalog.columns)
        return (self.counts > 0) | (np.diff(offsets) > 0) | vectors.any(axis=1)

    def padded(self, table: np.ndarray) -> np.ndarray:
        """With zeros for the new items."""
        zeros = np.zeros((len(self.catalog) - self.fitted_on, *table.shape[1:]), dtype=table.dtype)
        return np.concatenate([table[: self.fitted_on], zeros])

    def guessed(self, table: np.ndarray) -> np.ndarray:
        """With a row for each new item that its attributes predict, by ridge regression over the items with events."""
        if len(self.catalog) == self.fitted_on:
            return self.padded(table)
        met = np.flatnonzero(self.counts)
        known, mean = self._described[met], table[met].mean(0)
        pull = known.T @ (table[met] - mean)

        def times(flat: np.ndarray) -> np.ndarray:
            return (known.T @ (known @ flat.reshape(pull.shape))).ravel() + PENALTY * flat

        system = LinearOperator((pull.size, pull.size), times, dtype=np.float32)
        slopes = cg(system, pull.ravel(), rtol=1e-3, maxiter=STEPS)[0].reshape(pull.shape) if pull.size else pull
        table = self.padded(table)
        table[self.fitted_on :] = mean + self._described[self.fitted_on :] @ slopes
        return table

    def weights(self, network: nn.Module) -> dict[str, np.ndarray]:
        """The network's, with a guessed id embedding for each new item in each of its item towers."""
        weights = weights_of(network)
        for name, part in network.named_modules(remove_duplicate=False):
            if isinstance(part, ItemTower) and part.ids is not None:
                key = f"{name}.ids.weight".removeprefix(".")
                weights[key] = self.guessed(weights[key])
        return weights

    @cached_property
    def _described(self) -> sparse.csr_array:
        offsets, tokens, weights, vectors = self.features(self.catalog.columns)
        labels = sparse.csr_array((weights, tokens, offsets), (len(vectors), int(tokens.max(initial=-1)) + 1))
        return sparse.hstack([labels, sparse.csr_array(vectors)], format="csr")

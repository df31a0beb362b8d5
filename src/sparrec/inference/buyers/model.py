"""A logistic regression for who buys next, fitted on the log's own last tenth."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from sparrec.data import Catalog, EventLog
from sparrec.inference.buyers.features import Features, History, label_matrices, order_ages
from sparrec.inference.sales import bought, incidence, once
from sparrec.ranking.audiences import ScoreUsers
from sparrec.scorer import TrainingData

HELD_OUT = 0.1  # of the log's span
USERS, ITEMS, LABELS = 10_000, 250, 50  # drawn to learn from; a label stands for the set of its items
NEGATIVES = 50_000  # pairs without a sale, for each of the two regressions
PENALTY, STEPS = 10.0, 25  # on the distance from the prior; of Newton's method


@dataclass(frozen=True, eq=False)
class Buyers:
    history: History
    weights: np.ndarray  # features × 2: for those who have not bought the set yet, and for those who have

    @classmethod
    def of(cls, data: TrainingData) -> "Buyers":
        def make() -> Buyers:
            sold = bought(data.log)
            history = History(data.log, data.log.valued, sold)
            return cls(history, _learned(data.log, sold, history.prior).astype(np.float32))

        return once(data, "buyers", make)

    def of_items(self, catalog: Catalog, items: np.ndarray) -> ScoreUsers:
        return self.of_sets(catalog, incidence(np.arange(len(items)), items, (len(items), len(catalog))))

    def of_sets(self, catalog: Catalog, sets: sparse.csr_array) -> ScoreUsers:
        """The probability that a user buys from a set, within as long a time as was held out."""
        features = Features(self.history, label_matrices(catalog), sets)

        def score(users: slice) -> Tensor:
            again = features.bought(users)
            logits = np.zeros(again.shape, dtype=np.float32)
            for (first_time, repeated), feature in zip(self.weights, features.of(users), strict=True):
                logits += np.where(again, repeated, first_time) * feature
            return torch.from_numpy(logits).sigmoid()

        return score


def _learned(log: EventLog, sold: np.ndarray, prior: np.ndarray) -> np.ndarray:
    rng, weights = np.random.default_rng(0), np.column_stack([prior, prior])
    counted = log.valued & (rng.permutation(len(log.users)) < USERS)[log.owners]
    if not (counted & sold).any():
        return weights
    held = counted.copy()
    held[counted] = order_ages(log, counted, rng.random(len(log.users))) < HELD_OUT
    earlier, held = counted & ~held, held & sold
    if not held.any() or not earlier.any():
        return weights
    history, labels = History(log, earlier, sold), label_matrices(log.catalog)
    sets, users = _drawn_sets(history.sales, list(labels.values()), rng), np.unique(history.owners)
    features = Features(history, labels, sets)
    later = incidence(log.items[held], log.owners[held], (len(log.catalog), len(log.users)))
    again, buys = features.bought(users), (sets @ later)[:, users].toarray() > 0

    rates = np.minimum(1, NEGATIVES / np.bincount(again[~buys], minlength=2).clip(1))
    chances = np.where(buys, 1, rates[again.astype(int)])
    kept = rng.random(buys.shape) < chances
    table = np.column_stack([np.broadcast_to(feature, kept.shape)[kept] for feature in features.of(users)])
    for side, rows in enumerate((~again[kept], again[kept])):
        weights[:, side] = _logistic(table[rows].astype(float), buys[kept][rows], 1 / chances[kept][rows], prior)
    return weights


def _drawn_sets(sales: np.ndarray, labels: list[sparse.csr_array], rng: np.random.Generator) -> sparse.csr_array:
    """Single items and whole labels, in proportion to their sales."""

    def drawn(sets: sparse.csr_array, count: int) -> sparse.csr_array:
        amounts = sets @ sales.astype(float)
        rows = np.flatnonzero(amounts)
        return sets[
            rng.choice(rows, min(count, len(rows)), False, amounts[rows] / amounts.sum()) if len(rows) else rows
        ]

    singles = drawn(sparse.eye_array(len(sales), dtype=np.float32, format="csr"), ITEMS)
    return sparse.vstack([singles, drawn(sparse.hstack(labels).T.tocsr(), LABELS)], "csr") if labels else singles


def _logistic(table: np.ndarray, outcomes: np.ndarray, counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each row stands for `counts` pairs. The first column is the constant, which is hardly held to its prior."""
    penalties = np.append(0.01, np.full(len(prior) - 1, PENALTY))
    weights = np.zeros(len(prior))  # the loss is most curved here, so the steps do not overshoot
    for _ in range(STEPS):
        fitted = special.expit(table @ weights)
        slope = table.T @ (counts * (outcomes - fitted)) - penalties * (weights - prior)
        step = np.linalg.solve((table.T * (counts * fitted * (1 - fitted))) @ table + np.diag(penalties), slope)
        weights += step
        if np.abs(step).max() < 1e-4:
            break
    return weights

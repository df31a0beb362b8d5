"""A next-item method that is written as one class. Its hooks can rely on how the first release trained."""

from dataclasses import replace

import numpy as np

from sparrec.models.neural import NeuralScorer
from sparrec.models.sequential.batches import Batching
from sparrec.models.sequential.model import FINE_TUNING_RATE, SequentialScorer
from sparrec.models.sequential.negatives import NegativeSampler
from sparrec.models.sequential.settings import SettingsT
from sparrec.recommender import Recommender

RETRAIN_FROM = 0.03  # of the events held out
ROUND_TO = 256  # a softmax comes in few sizes, as a kernel is compiled and kept for each


class WithTargets(NegativeSampler):
    """All of a step's targets are among its negatives, so that an objective can take a plain softmax over those."""

    def __init__(self, counts: np.ndarray, count: int) -> None:
        self.shares, self.count = counts / max(1, counts.sum()), count

    def draw(self, targets: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        catalogue, own = len(self.shares), np.unique(targets)
        size = min(catalogue, len(own) + self.count + -(len(own) + self.count) % min(ROUND_TO, self.count))
        others = rng.choice(catalogue, size, replace=False)
        drawn = np.union1d(own, others[~np.isin(others, own)][: size - len(own)])
        absent = (1 - self.shares[drawn]) ** len(targets) * (1 - (size - len(own)) / max(1, catalogue - len(own)))
        return drawn, 1 - absent, 1 - absent[drawn.searchsorted(targets)]


class OneClassScorer(SequentialScorer[SettingsT]):
    """Its own phases are repeated on all events, and its `batching` may be any function."""

    def batches(self) -> Batching:
        batches = super().batches()
        return replace(batches, sampler=batches.sampler and WithTargets(self.data.counts, self.settings.negatives))

    def worth_retraining(self, held_share: float) -> bool:
        return held_share >= RETRAIN_FROM

    def fine_tune(self, epochs: int = 2, rate: float = FINE_TUNING_RATE) -> None:
        NeuralScorer.fine_tune(self, epochs, rate)


class Sequential(Recommender[SettingsT]):
    scorer_type = OneClassScorer

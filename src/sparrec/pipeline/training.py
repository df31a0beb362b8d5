"""Training the factors' networks on held-out cases, and finding out whether they improve the lists.

The cases come in two halves. A network learns from each and is scored on the other, which gives the number of epochs
and the verdict. Only then does a third learn from both.
"""

import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from sparrec.pipeline.networks import FactorNetworks, Scaling, forward, initial_weights, side_by_side
from sparrec.progress import showing
from sparrec.training import PhaseRecord

PHASE = "re-ranker"
LEARNING_RATE, WEIGHT_DECAY, AVERAGING = 0.01, 0.5, 0.94
STEPS, LEAST_BATCH = 24, 32  # in an epoch on half of the cases; cases
MOST_EPOCHS, PATIENCE, LEAST_PROGRESS = 16, 2, 0.001
LEAST_CASES = 20  # in each half
LEAST_ERRORS = 1.0  # standard errors that it must gain
SCALING_PAIRS = 20_000
NO_CANDIDATE = -1e4  # a finite logit, which keeps the gradients so


class Examples(NamedTuple):
    """Held-out cases with a right answer among their candidates. The arrays start with cases × candidates."""

    features: Sequence[np.ndarray]  # one for each factor
    scores: np.ndarray  # the first stage's logits, and minus infinity where a case has fewer candidates
    gains: np.ndarray  # what each candidate would add to the case's NDCG in first place: 0 unless it is right
    groups: np.ndarray  # for each case, a number that it shares with those that depend on it, such as its user's
    second_half: np.ndarray  # for each case


class Trained(NamedTuple):
    networks: FactorNetworks | None  # from both halves, or None if they gain nothing
    first_half: FactorNetworks | None  # from the first half and judged on it alone, so that the second can test them
    record: PhaseRecord


def train(
    examples: Examples,
    rng: np.random.Generator,
    cases: float | None = None,
    seconds_left: Callable[[], float] = lambda: np.inf,
    progress: bool = False,
    centring: float = 0.0,
) -> Trained:
    """The record's NDCG@10 is a mean over so many `cases`, as those without a right candidate score 0 either way.

    A softmax leaves the level of a case's terms free to drift. `centring` weighs a penalty on its square.
    """
    halves = [np.flatnonzero(examples.second_half == second) for second in (False, True)]
    record, count = PhaseRecord(PHASE), cases or max(1, len(examples.scores))
    record.before = float(dcg(examples.scores, examples.gains, 10).sum() / count)
    if min(map(len, halves)) < LEAST_CASES:
        return Trained(None, None, record)

    batches = Batches(examples, rng, centring)
    learners = [Learner(batches, half, rng) for half in halves]
    logits, losses, snapshots = list[np.ndarray](), list[list[float]](), []
    with showing("Training the re-ranker", progress) as advance:
        while len(losses) < MOST_EPOCHS:
            began, crossed = time.monotonic(), np.empty_like(examples.scores)
            for learner, others in zip(learners, halves[::-1], strict=True):
                learner.epoch()
                crossed[others] = learner.logits(others)
            logits.append(crossed)
            losses.append([batches.loss(torch.from_numpy(crossed[half]), half).item() for half in halves])
            snapshots.append(learners[0].networks())
            totals, score = np.sum(losses, axis=1) / len(crossed), dcg(crossed, examples.gains, 10).sum() / count
            seconds = time.monotonic() - began
            record.epochs.append({"loss": float(totals[-1]), "validation": float(score), "seconds": seconds})
            advance(len(losses) / MOST_EPOCHS / 2, f"epoch {len(losses)}, NDCG@10 {score:.4f}")
            if len(totals) > PATIENCE and totals[-PATIENCE:].min() > (1 - LEAST_PROGRESS) * totals[:-PATIENCE].min():
                record.stopped_by = "validation"
                break
            if seconds_left() < seconds * (len(losses) + 2):
                record.stopped_by = "time"
                break

        early, best = int(np.argmin(losses, axis=0)[0]), int(totals.argmin())
        first_half = snapshots[early] if improves(examples, logits[early], halves[0]) else None
        if not improves(examples, logits[best], np.arange(len(crossed))):
            return Trained(None, first_half, record)
        learner = Learner(batches, np.arange(len(crossed)), rng)
        for epoch in range(best + 1):
            advance(0.5 + epoch / (best + 1) / 2, f"on all cases, epoch {epoch + 1}")
            learner.epoch()
    record.best_epoch, record.steps = best + 1, learner.steps
    return Trained(learner.networks(), first_half, record)


def dcg(logits: np.ndarray, gains: np.ndarray, k: int | None = None) -> np.ndarray:
    """Of each case's first k places. Of equal logits, the earlier candidate wins."""
    ranked = np.take_along_axis(gains, np.argsort(-logits, axis=1, kind="stable")[:, :k], 1)
    return ranked @ (1 / np.log2(np.arange(ranked.shape[1]) + 2))


def improves(examples: Examples, logits: np.ndarray, cases: np.ndarray) -> bool:
    """NDCG@10 must rise. Whether that is luck shows better in all places' gains, which vary less."""
    top, whole = (
        dcg(logits[cases], examples.gains[cases], k) - dcg(examples.scores[cases], examples.gains[cases], k)
        for k in (10, None)
    )
    groups = np.unique(examples.groups[cases], return_inverse=True)[1]
    return bool(
        top.sum() > 0 and whole.sum() > LEAST_ERRORS * np.linalg.norm(np.bincount(groups, whole - whole.mean()))
    )


def softmax_loss(logits: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
    """−Σ gain × log softmax(logits), over the candidates and the cases."""
    return -(gains * logits.log_softmax(1)).sum()


class Batches:
    """The examples as tensors."""

    def __init__(self, examples: Examples, rng: np.random.Generator, centring: float = 0.0) -> None:
        inputs, real = side_by_side(examples.features), np.flatnonzero(examples.scores > -np.inf)
        self.scaling = Scaling.of(inputs[rng.permutation(real)[:SCALING_PAIRS]])
        self.inputs = torch.from_numpy(self.scaling.apply(inputs)).unflatten(0, examples.scores.shape)
        self.centring = centring
        self.widths = [own.shape[2] for own in examples.features]
        self.scores = torch.from_numpy(examples.scores.clip(NO_CANDIDATE).astype(np.float32))
        self.gains = torch.from_numpy(examples.gains.astype(np.float32))
        self.gains = self.gains / self.gains.sum(1).mean()

    def logits(self, weights: list[list[torch.Tensor]], cases: np.ndarray) -> torch.Tensor:
        rows = torch.from_numpy(cases)
        terms = forward(weights, self.inputs.index_select(0, rows).flatten(0, 1))
        return self.scores[rows] + torch.stack(terms).sum(0).view(len(cases), -1)

    def loss(self, logits: torch.Tensor, cases: np.ndarray) -> torch.Tensor:
        loss = softmax_loss(logits, self.gains[cases])
        if not self.centring:
            return loss
        real = self.scores[cases] > NO_CANDIDATE
        levels = torch.where(real, logits - self.scores[cases], 0).sum(1) / real.sum(1)
        return loss + self.centring * levels.square().sum()


class Learner:
    """Networks that learn from some of the cases. What counts is a running average of their weights."""

    def __init__(self, batches: Batches, cases: np.ndarray, rng: np.random.Generator) -> None:
        self.batches, self.cases, self.rng, self.steps = batches, cases, rng, 0
        self.size = max(LEAST_BATCH, len(batches.scores) // (2 * STEPS))
        first = [initial_weights(width, rng) for width in batches.widths]
        self.weights = [[torch.tensor(part, requires_grad=True) for part in own] for own in first]
        self.average = [[torch.tensor(part) for part in own] for own in first]
        self.optimizer = torch.optim.AdamW(chain(*self.weights), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def epoch(self) -> None:
        for cases in self._parts(self.rng.permutation(self.cases)):
            self.optimizer.zero_grad()
            (self.batches.loss(self.batches.logits(self.weights, cases), cases) / len(cases)).backward()
            self.optimizer.step()
            self.steps += 1
            for average, weight in zip(chain(*self.average), chain(*self.weights), strict=True):
                average.lerp_(weight.detach(), max(1 - AVERAGING, 1 / self.steps))

    def logits(self, cases: np.ndarray) -> np.ndarray:
        return torch.cat([self.batches.logits(self.average, part) for part in self._parts(cases)]).numpy()

    def networks(self) -> FactorNetworks:
        return FactorNetworks(self.batches.scaling, [[part.numpy().copy() for part in own] for own in self.average])

    def _parts(self, cases: np.ndarray) -> list[np.ndarray]:
        return np.array_split(cases, -(-len(cases) // self.size))

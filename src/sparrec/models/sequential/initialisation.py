"""First weights from counts: before any step, the network recommends what is popular and near the latest events."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import EventLog
from sparrec.models.sequential.neighbours import cooccurrence
from sparrec.models.sequential.settings import THIN_BELOW
from sparrec.nn.policy import Policy

SPREAD = 0.1  # the standard deviation of the embeddings' entries
EVENTS_A_VECTOR = 2.5  # for each item
SMOOTHING = 0.6  # added to a pair's expected count, so that one of rare items is no strong tie
EXTRA_COLUMNS, POWER_ITERATIONS = 8, 2  # of the randomised SVD (Halko et al. 2011)
GAINS = (0.1, 0.2, 0.3, 0.45, 0.6)
TRUSTS = (1.0, 0.5, 0.125)  # powers of two, which can be undone exactly
UNCOUNTED, TRIED_PAIRS = 16, 1024  # every 16th user is kept out of the counts, to choose the gain on
FAR, FARTHEST = 6, 40  # events back: to see how returns fade, and to count them
RAREST = 1e-3  # the least share of returns that is believed
CONSTANT = 10.0  # a state's last coordinate


@torch.no_grad()
def start_from_counts(policy: Policy, counts: np.ndarray, log: EventLog) -> None:
    """The last coordinate is a bias: constant in every state, and log popularity in an item.

    Where the `log` has enough events for each item, the others are singular vectors of its co-occurrences.
    """
    ids, gain, counted = _ids(policy), GAINS[0], log.owners % UNCOUNTED > 0
    per_item = counted.sum() / max(1, np.count_nonzero(counts))
    if per_item > THIN_BELOW:  # or the vectors are noise that training must undo, as the later ones always are
        rank = min(ids.shape[1] - 1, int(per_item / EVENTS_A_VECTOR))
        vectors = singular_vectors(_affinities(cooccurrence(log.select(counted))), rank)
        gain = _best_gain(vectors, log.select(~counted))
        ids[:, : vectors.shape[1]] += vectors
    ids[:, -1] -= policy.tower()[:, -1]
    follow_counts(policy, np.zeros_like(counts), counts)
    policy.encoder.pass_through(gain, CONSTANT)
    if policy.repeats is not None:
        log_shares = np.log((1 + counts) / (1 + counts).sum())
        line = np.linalg.lstsq(np.column_stack([policy.tower()[:, -1].detach(), np.ones(len(counts))]), log_shares)[0]
        policy.repeats.start_from(*_returns(log, counts), *line.tolist())


@torch.no_grad()
def follow_counts(policy: Policy, before: np.ndarray, now: np.ndarray) -> None:
    """Adds each item's gain in log popularity to its logit. By gradient steps, one that took off would need many."""
    gains, table = torch.from_numpy(np.log((1 + now) / (1 + before), dtype=np.float32)), policy.tower()
    gains -= gains.mean()
    if scale := policy.similarity.scale:  # turns the embedding towards the last axis
        cosines = (table[:, -1] / (table.norm(dim=1) + 1e-12) + gains / scale).clamp(-0.95, 0.95)
        _ids(policy)[:, -1] += table[:, :-1].norm(dim=1) * cosines.asin().tan() - table[:, -1]
    else:
        _ids(policy)[:, -1] += gains / CONSTANT


def trust_by_validation(policy: Policy, validate: Callable[[], float]) -> float:
    """How much of a half-trained state to keep. It can be too sure of itself, and less is nearer to popularity."""

    def score(trust: float) -> float:
        scale_states(policy, trust)
        found = validate()
        scale_states(policy, 1 / trust)
        return found

    return max(TRUSTS, key=score)


@torch.no_grad()
def scale_states(policy: Policy, factor: float) -> None:
    """All coordinates but the bias."""
    if factor == 1:  # a method's own encoder need have no last layer
        return
    for weights in policy.encoder.last_layer.parameters():
        weights[:-1] *= factor
    policy.eval()  # which drops what was kept for inference


def _returns(log: EventLog, counts: np.ndarray) -> tuple[float, float]:
    """The odds of a return to the latest item, beyond its popularity, and the power of distance at which they fade."""
    distances, by_chance = np.arange(1, FARTHEST + 1), np.square(counts / max(1, counts.sum())).sum()
    pairs, returns = np.ones(FARTHEST), np.zeros(FARTHEST)
    for at, distance in enumerate(distances):
        comparable = log.owners[distance:] == log.owners[:-distance]
        pairs[at] += np.count_nonzero(comparable)
        returns[at] = np.count_nonzero(comparable & (log.items[distance:] == log.items[:-distance]))
    shares = np.maximum(RAREST, returns / pairs - by_chance)
    fading = float(np.clip(np.log(shares[0] / shares[FAR - 1]) / np.log(FAR), 0, 2))
    # The level is fitted at all distances, as groceries come again a basket later, and never at once.
    latest = shares @ pairs / (distances**-fading @ pairs)
    return float(latest / max(0.05, 1 - log.repeat_share)), fading


def _ids(policy: Policy) -> Tensor:
    return cast(nn.Embedding, policy.tower.ids).weight


def singular_vectors(matrix: sparse.csr_array, count: int) -> Tensor:
    """Up to `count` columns, centred, and weighted by the root of their value."""
    basis = torch.randn(matrix.shape[0], min(matrix.shape[0], count + EXTRA_COLUMNS))
    for _ in range(POWER_ITERATIONS):
        basis = torch.linalg.qr(torch.from_numpy(matrix @ (matrix @ basis.numpy()))).Q
    vectors, values, _ = torch.linalg.svd(torch.from_numpy(matrix @ basis.numpy()), full_matrices=False)
    if not (counted := torch.from_numpy(np.diff(matrix.indptr) > 0)).any():
        return torch.zeros_like(vectors[:, :count])
    vectors = ((vectors - vectors[counted].mean(0)) * values.sqrt() * counted[:, None])[:, :count]
    # A few rows are far longer than the rest, and would lead every list that comes near them.
    lengths = vectors.norm(dim=1, keepdim=True) + 1e-12
    vectors *= (lengths[counted].median() / lengths).clamp_max(1)
    return vectors * SPREAD / (vectors[counted].square().mean().sqrt() + 1e-12)


def _affinities(pairs: sparse.csr_array) -> sparse.csr_array:
    """log(1 + count / expected count), a smoothed pointwise mutual information that keeps the matrix sparse."""
    totals = pairs.sum(axis=1)
    expected = np.repeat(totals, np.diff(pairs.indptr)) * totals[pairs.indices] / max(1, totals.sum())
    pairs.data = np.log1p(pairs.data / (expected + SMOOTHING), dtype=np.float32)
    return pairs


def _best_gain(vectors: Tensor, log: EventLog) -> float:
    """How far to trust the vectors: the factor on their products that best tells next items from popular ones."""
    events = torch.from_numpy(np.flatnonzero(log.owners[1:] == log.owners[:-1]))
    events, items = events[torch.randperm(len(events))[:TRIED_PAIRS]], torch.from_numpy(log.items).long()
    # An item that the user has met is no test, and the other targets stand in for a draw by popularity.
    last, following = items[events], items[events + 1]
    logits = functional.layer_norm(vectors[last], vectors.shape[1:]) @ vectors[following].T
    logits = logits.masked_fill(last[:, None] == following, -torch.inf)
    new = (last != following).nonzero()[:, 0]
    return min(GAINS, key=lambda gain: functional.cross_entropy(gain * logits[new], new, reduction="sum").item())

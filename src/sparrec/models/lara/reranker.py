"""LARA's second stage: a discriminator that re-ranks an audience, trained on items that are new to the generator."""

import time
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from sparrec.data.splits import NewItems
from sparrec.inference.audience import top_users
from sparrec.models.lara.features import TINY, PairFeatures
from sparrec.pipeline.networks import FactorNetworks
from sparrec.pipeline.registry import item_layout
from sparrec.pipeline.training import LEAST_CASES, PHASE, Examples, train
from sparrec.progress import Advance
from sparrec.ranking import Pairs, Ranked
from sparrec.ranking.audiences import CANDIDATES
from sparrec.ranking.lists import EMPTY
from sparrec.scorer import Scorer, TrainingData
from sparrec.training import PhaseRecord, Run

TIME_SHARE = 0.95  # of a time limit, by when the stage must be done
MOST_CASES = 12_000  # items × factors, which bounds the cost
LINEAR_BELOW = 0.05  # of the best score


class AudienceReranker(NamedTuple):
    columns: list[str]
    networks: FactorNetworks

    def rescore(self, data: TrainingData, items: np.ndarray, candidates: Ranked, advance: Advance) -> np.ndarray:
        """New scores, on the generator's scale and with about the same sum, so that they compare between items."""
        pair_features, scores = PairFeatures(data, self.columns), candidates.scores.copy()
        for rows in _parts(np.flatnonzero(candidates.items[:, 0] != EMPTY), pair_features.items_at_once):
            before, unit = _logits(scores[rows])
            terms = self.networks.terms(_inputs(pair_features, items[rows], candidates.items[rows], before))
            after = before + terms.sum(axis=0)
            scores[rows] = unit * np.sinh(after + (logsumexp(before, axis=1) - logsumexp(after, axis=1))[:, None])
            advance(rows[-1] / len(items), f"re-ranking, {rows[-1] + 1:,} of {len(items):,} items")
        return scores

    def to_tree(self) -> dict[str, Any]:
        return {"columns": self.columns, "networks": self.networks.to_tree()}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        return cls(tree["columns"], FactorNetworks.from_tree(tree["networks"]))


def train_reranker(scorer: Scorer[Any], new: NewItems, run: Run) -> tuple[AudienceReranker | None, PhaseRecord]:
    """On the audiences of items that the scorer has learned without. None if it does not improve them."""
    left = run.seconds_left(TIME_SHARE)  # just once, as each process trains by itself and must wait for no other
    began, rng = time.monotonic(), np.random.default_rng(run.seed)
    if left <= 0:
        return None, PhaseRecord(PHASE, stopped_by="time")
    scorer.data.cache = {}  # the generator is done with these events
    columns = [name for name in item_layout(scorer.data) if name in scorer.log.catalog.attributes]
    asked = np.sort(rng.permutation(len(new.items))[: MOST_CASES // (len(columns) + 3)])
    candidates, blank = top_users(scorer, new.items[asked], CANDIDATES, seen="keep")
    gains = _gains(candidates, Pairs(*new.fans)[asked])
    cases = np.flatnonzero(gains.any(axis=1) & ~blank)
    if len(cases) < 2 * LEAST_CASES:
        return None, PhaseRecord(PHASE)

    items, users, (logits, _) = new.items[asked[cases]], candidates.items[cases], _logits(candidates.scores[cases])
    pair_features, parts = PairFeatures(scorer.data, columns), []
    for rows in _parts(np.arange(len(cases)), pair_features.items_at_once):
        if time.monotonic() - began > left:
            return None, PhaseRecord(PHASE, stopped_by="time")
        parts.append(_inputs(pair_features, items[rows], users[rows], logits[rows]))
    features = [np.concatenate(own) for own in zip(*parts, strict=True)]
    examples = Examples(features, logits, gains[cases], items, rng.permutation(len(cases)) % 2 == 1)
    networks, _, record = train(examples, rng, len(asked), lambda: began + left - time.monotonic(), run.progress)
    return networks and AudienceReranker(columns, networks), record


def _logits(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A score estimates a probability, but may be below 0. So its logit is a logarithm that is linear under a unit."""
    unit = LINEAR_BELOW * np.abs(scores[:, :1]).clip(TINY)
    return np.arcsinh(scores / unit), unit


def _inputs(pair_features: PairFeatures, items: np.ndarray, users: np.ndarray, logits: np.ndarray) -> list[np.ndarray]:
    """The generator's own score is a factor too, so that the stage can learn how far to trust it."""
    return [logits.clip(0)[..., None], *pair_features(items, users.clip(0))]


def _gains(candidates: Ranked, fans: Pairs) -> np.ndarray:
    """What each candidate would add to its item's NDCG@10 in first place."""
    rows, users = np.indices(candidates.items.shape)[0], candidates.items
    ideal = np.cumsum(1 / np.log2(np.arange(10) + 2))[fans.counts(len(users)).clip(max=10) - 1]
    return (fans.hold(rows, users) & (users != EMPTY)) / ideal[:, None]


def _parts(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]

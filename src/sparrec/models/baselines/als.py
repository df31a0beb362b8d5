"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky 2008)."""

from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy import sparse

from sparrec.data import EventLog, Queries
from sparrec.data.matrices import liked_matrix
from sparrec.progress import showing
from sparrec.ranking import AudienceScorer
from sparrec.recommender import Recommender
from sparrec.scorer import SCORES_AT_ONCE, ColdStart, Increment, Items, Scorer, Validate, by_embeddings, search
from sparrec.settings import Among, Between, Open, Settings, left_open
from sparrec.training import PhaseRecord, Run

PENALTIES = (10.0, 1.0, 30.0, 100.0)  # for validation to choose from; the first holds without it


class ALSSettings(Settings):
    dim: Annotated[int, Among((16, 32, 64, 128))] = Field(32, ge=1, le=512)
    """The embedding dimension, of users and of items."""
    confidence: Annotated[float, Between(0.3, 50, log=True)] = Field(3.0, ge=0)
    """A liked item counts 1 + this many times as much as any other."""
    l2: Annotated[Open[float], Between(0.1, 300, log=True)] = left_open(ge=0.001)
    """The penalty on the embeddings' squares. Left open, validation picks."""
    epochs: int = Field(10, ge=1)
    """Rounds of solving for the users and then for the items."""


class ALSScorer(Scorer[ALSSettings]):
    """Only the items' embeddings are kept. A history's is solved for when it is asked about."""

    top_n = True
    factors: np.ndarray
    _gram: tuple[np.ndarray, np.ndarray] | None = None  # some factors, and `gram_of` them

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        return {f"dim={self.settings.dim}": (len(log.users) + len(log.catalog)) * self.settings.dim * 4}

    def learn(self, run: Run, validate: Validate | None) -> None:
        likes = self.data.likes()
        search(self, "l2", PENALTIES, lambda _: self._alternate(likes, run), run, validate)

    def learn_increment(self, increment: Increment, run: Run) -> None:
        """Each item moves towards its solution on the sample, by the share of its events that the sample has."""
        s, likes, sample = self.settings, increment.sample.likes(), increment.sample.state
        factors = self.factors = increment.cold_start.guessed(self.factors)
        l2, fans = s.l2 * len(sample) / len(self.data.state), likes.T.tocsr()
        solved = factors.copy()  # in which new items must not all start alike
        solved[increment.first_met] += np.random.default_rng(run.seed).normal(0, 0.1, (len(increment.first_met), s.dim))
        for _ in range(s.epochs * bool(increment.events)):
            solved = least_squares(fans, least_squares(likes, solved, s.confidence, s.l2), s.confidence, l2)
            solved = self.factors = factors + increment.sampled_shares[:, None] * (solved - factors)

    def _alternate(self, likes: sparse.csr_array, run: Run) -> None:
        s, fans = self.settings, likes.T.tocsr()
        self.factors = np.random.default_rng(run.seed).normal(0, 0.1, (likes.shape[1], s.dim)).astype(np.float32)
        with showing(f"Solving, l2={s.l2:g}", run.progress) as advance:
            for epoch in range(1, s.epochs + 1):
                users = least_squares(likes, self.factors, s.confidence, s.l2)
                self.factors = least_squares(fans, users, s.confidence, s.l2)
                advance(epoch / s.epochs, f"epoch {epoch} of {s.epochs}")
                if epoch < s.epochs and run.seconds_left() < 0:
                    self.record = [PhaseRecord("solving", stopped_by="time")]
                    break

    def query_embeddings(self, queries: Queries) -> torch.Tensor:
        s, factors = self.settings, self.factors
        if self._gram is None or self._gram[0] is not factors:
            # Later items count only where they are liked, as nobody has had the occasion to pass them by.
            self._gram = factors, gram_of(factors[: self.data.fitted_on])
        return torch.from_numpy(least_squares(liked_matrix(queries), factors, s.confidence, s.l2, self._gram[1]))

    def item_embeddings(self) -> torch.Tensor:
        return torch.from_numpy(self.factors)

    def score_candidates(self, queries: Queries, items: Items) -> torch.Tensor:
        ties = 1e-4 * torch.from_numpy(self.data.fallback.scores[items]).float()
        return torch.addmm(ties, self.query_embeddings(queries), self.item_embeddings()[items].T)

    def audience_scorer(self) -> AudienceScorer:
        return by_embeddings(self, relative=False)

    def add_items(self, cold_start: ColdStart) -> None:
        self.factors = cold_start.guessed(self.factors)

    def learned(self) -> dict[str, Any]:
        return {"factors": self.factors}

    def restore(self, learned: dict[str, Any]) -> None:
        self.factors = learned["factors"]


class ALS(Recommender[ALSSettings]):
    """Matrix factorisation by alternating least squares."""

    name = "als"
    scorer_type = ALSScorer


def gram_of(factors: np.ndarray) -> np.ndarray:
    precise = factors.astype(np.float64)
    return precise.T @ precise


def least_squares(
    likes: sparse.csr_array, factors: np.ndarray, confidence: float, l2: float, gram: np.ndarray | None = None
) -> np.ndarray:
    """For each row of 0s and 1s, the x that minimises Σ (1 + confidence·like)·(like − x·factor)² + l2·|x|².

    With the `gram` of the factors at hand, only the liked ones are read.
    """
    dim = factors.shape[1]
    shared = (gram_of(factors) if gram is None else gram) + l2 * np.eye(dim)
    if likes.nnz < len(factors):
        met, columns = np.unique(likes.indices, return_inverse=True)
        likes, factors = sparse.csr_array((likes.data, columns, likes.indptr), (likes.shape[0], len(met))), factors[met]
    factors = factors.astype(np.float64)
    solved = (1 + confidence) * (likes @ factors)
    step = max(1, SCORES_AT_ONCE // dim**2)
    for first in range(0, len(solved), step):
        bounds = likes.indptr[first : first + step + 1]
        own = (factors[likes.indices[start:end]] for start, end in pairwise(bounds))
        systems = shared + confidence * np.stack([liked.T @ liked for liked in own])
        solved[first : first + step] = np.linalg.solve(systems, solved[first : first + step, :, None])[..., 0]
    return solved.astype(np.float32)

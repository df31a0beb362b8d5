"""Local collective embeddings (Saveski and Mantrach 2014)."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy import sparse

from sparrec.data import Queries
from sparrec.data.matrices import liked_matrix
from sparrec.models.attributes import AttributeScorer, DesignMatrix
from sparrec.progress import showing
from sparrec.recommender import Recommender
from sparrec.scorer import Items, Validate, search
from sparrec.settings import Between, Open, Settings, left_open
from sparrec.training import Run

DIMS = (16, 4, 64)  # the first holds without validation
FOLD_IN_STEPS = 30
TINY = 1e-10


class LCESettings(Settings):
    dim: Open[int] = left_open(ge=1, le=4096)
    """How many topics there are. Left open, validation picks."""
    alpha: Annotated[float, Between(0.1, 0.9)] = Field(0.5, gt=0, lt=1)
    """The weight of the attributes. The likes have the rest."""
    beta: float = Field(0.05, ge=0)
    """How strongly items with like attributes are pulled together."""
    neighbours: int = Field(1, ge=1, le=1000)
    """How many others pull at each item."""
    l2: Annotated[float, Between(0.05, 5, log=True)] = Field(0.5, gt=0)
    iterations: int = Field(100, ge=1)


class LCEScorer(AttributeScorer[LCESettings]):
    def learn(self, run: Run, validate: Validate | None) -> None:
        self.describe()
        taught, likes = self.data.warm_items, self.data.likes()
        scales = sparse.diags_array(likes.sum(axis=0)[taught].clip(1) ** -0.5)
        content, fans = self._content(taught), (scales @ likes[:, taught].T).tocsr()
        near = (DesignMatrix.of(self.features).nearest(taught, taught, self.settings.neighbours) > 0)[:, taught]
        graph = (near + near.T).astype(np.float32)

        def solve(settings: LCESettings) -> None:
            rng, dim = np.random.default_rng(run.seed), settings.dim
            shapes = (len(taught), dim), (dim, content.shape[1]), (dim, fans.shape[1])
            w, hs, hu = (rng.random(shape, dtype=np.float32) / dim**0.5 for shape in shapes)
            with showing(f"Factoring, dim={dim}", run.progress) as advance:
                for done in range(1, settings.iterations + 1):
                    w, hs, hu = update(content, fans, graph, w, hs, hu, settings)
                    advance(done / settings.iterations, f"{done} of {settings.iterations} iterations")
                    if run.seconds_left(0.5 if validate else 1.0) < 0:
                        break
            self.rows, self.topics, self.gram = taught, scales @ w, w.T @ w
            self.placing = np.ascontiguousarray(np.linalg.pinv(hs, 1e-3))

        search(self, "dim", DIMS, solve, run, validate)

    def score_candidates(self, queries: Queries, items: Items) -> torch.Tensor:
        """A history's column of Hu is solved for when it is asked about."""
        s, pull = self.settings, liked_matrix(queries)[:, self.rows] @ self.topics
        users = pull.copy()
        for _ in range(FOLD_IN_STEPS):
            users *= pull / (users @ self.gram + s.l2 / (1 - s.alpha) * users).clip(TINY)
        return torch.from_numpy(users @ (self._content(items) @ self.placing).clip(0).T)

    def _content(self, items: Items) -> sparse.csr_array:
        """A vector's negative numbers get columns of their own."""
        design = DesignMatrix.of(self.features)[items]
        halves = (sparse.csr_array(half.clip(0)) for half in (design.vectors, -design.vectors))
        return sparse.hstack([design.labels, *halves], format="csr")

    def learned(self) -> dict[str, Any]:
        return super().learned() | {name: getattr(self, name) for name in ("rows", "topics", "gram", "placing")}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        self.rows, self.topics, self.gram, self.placing = (learned[n] for n in ("rows", "topics", "gram", "placing"))


class LCE(Recommender[LCESettings]):
    """Factors attributes as W·Hs and likes as W·Hu, with nothing below zero. A new item's W follows from Hs."""

    name = "lce"
    scorer_type = LCEScorer


def update(
    content: sparse.csr_array,
    fans: sparse.csr_array,
    graph: sparse.csr_array,
    w: np.ndarray,
    hs: np.ndarray,
    hu: np.ndarray,
    settings: LCESettings,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One multiplicative step down α|Xs − W·Hs|² + (1 − α)|Xu − W·Hu|² + β·tr(WᵀLW) + l2·(|W|² + |Hs|² + |Hu|²)."""
    alpha, beta, l2, gram = settings.alpha, settings.beta, settings.l2, w.T @ w
    hs = hs * alpha * (w.T @ content) / (alpha * gram @ hs + l2 * hs).clip(TINY)
    hu = hu * (1 - alpha) * (w.T @ fans) / ((1 - alpha) * gram @ hu + l2 * hu).clip(TINY)
    pull = alpha * (content @ hs.T) + (1 - alpha) * (fans @ hu.T) + beta * (graph @ w)
    push = w @ (alpha * hs @ hs.T + (1 - alpha) * hu @ hu.T) + (beta * graph.sum(axis=1)[:, None] + l2) * w
    # Numbers that have all but vanished are slow to multiply.
    return (w * pull / push.clip(TINY)).clip(TINY), hs.clip(TINY), hu.clip(TINY)

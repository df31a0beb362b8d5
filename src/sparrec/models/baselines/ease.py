"""EASE (Steck 2019), blended with what is popular of late."""

from itertools import count
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy import sparse

from sparrec.data import EventLog, Queries
from sparrec.data.matrices import liked_matrix
from sparrec.models.baselines.popularity import CountingScorer, popularity, start_of_last
from sparrec.progress import showing
from sparrec.ranking import FixedRanking
from sparrec.recommender import Recommender
from sparrec.scorer import ALL, Increment, Items, Validate, choose, search
from sparrec.settings import Between, Open, Settings, left_open
from sparrec.training import Run

# For validation to choose from. The first of each holds without validation.
PENALTIES = (250.0, 25.0, 2500.0)
TRENDS = (0.0, 0.1, 0.3, 1.0)
TIE_BREAK = 1e-4
GROWTH = 1.1  # of the log, after which an update solves anew what it cannot keep exact


class EASESettings(Settings):
    l2: Annotated[Open[float], Between(1, 5000, log=True)] = left_open(ge=0.01)
    """The penalty on the squares of the weights. Left open, validation picks, as it does the next."""
    trend: Open[float] = left_open(ge=0)
    """What the most popular item of late gains on top of its score. The others gain in proportion."""
    recent_days: float = Field(28.0, gt=0)
    """The log's last days that make an item popular. Without times, all events do."""
    max_items: int = Field(5000, ge=1, le=20_000)
    """Only so many of the most liked items get weights, as memory grows with the square. The rest have popularity."""
    density: float = Field(1.0, gt=0, le=1)
    """The share of the weights that is kept, the largest in size. A small one makes the model file small."""


class EASEScorer(CountingScorer[EASESettings]):
    top_n = True
    weights: Any  # an array, dense or sparse
    diagonal: np.ndarray | None = None  # of (XᵀX + l2)⁻¹, which dense weights give the rest of
    solved_on: int | None = None  # events

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        most = self.settings.max_items
        return {f"max_items={most}": min(most, len(log.catalog)) ** 2 * (4 + 8 + 8)}  # XᵀX, its factor and its inverse

    def learn(self, run: Run, validate: Validate | None) -> None:
        likes = self.data.likes()
        self.items = np.sort(np.argsort(-likes.sum(axis=0), kind="stable")[: self.settings.max_items])
        likes, self.solved_on = likes[:, self.items], len(self.log)
        gram = torch.from_numpy((likes.T @ likes).toarray())
        with showing("Solving", run.progress) as advance:
            done = count()

            def solve_with(settings: EASESettings) -> None:
                advance(next(done) / len(PENALTIES), f"{len(self.items):,} items, l2={settings.l2:g}")
                self._keep(inverse_of(gram, settings.l2))

            search(self, "l2", PENALTIES, solve_with, run, validate)
        choose(self, "trend", TRENDS, validate, run)

    def learn_increment(self, increment: Increment, run: Run) -> None:
        """Exact where all items have dense weights. Any that are pruned or lacking wait until the log has grown."""
        s, count = self.settings, len(self.log.catalog)
        self.solved_on = self.solved_on or len(increment.earlier.log)
        dense, many = s.density == 1, 4 * len(increment.after.users) > len(self.items)  # for those, solving is quicker
        overdue = (not dense or count > s.max_items) and len(self.log) > GROWTH * self.solved_on
        if overdue or (dense and (many or self.diagonal is None)):
            self.learn(run, None)
        elif dense:
            new_items = np.arange(increment.earlier.fitted_on, count)
            self._add_and_remove(increment, new_items[: s.max_items - len(self.items)])
        self.configure(self.settings)

    def _add_and_remove(self, increment: Increment, new_items: np.ndarray) -> None:
        """By the Woodbury identity, with the changed users' rows of X as they are now, less those as they were."""
        known, self.items = len(self.items), np.append(self.items, new_items)
        inverse = torch.eye(len(self.items)) / self.settings.l2
        torch.mul(torch.from_numpy(self.weights), -torch.from_numpy(self.diagonal), out=inverse[:known, :known])
        inverse.diagonal()[:known] = torch.from_numpy(self.diagonal)
        rows = sparse.vstack([liked_matrix(Queries.whole(log)) for log in (increment.after, increment.before)])
        rows, signs = rows[:, self.items], np.repeat([1.0, -1.0], len(increment.after.users))
        images = rows @ inverse.numpy()
        core = np.diag(signs) + rows @ images.T.astype(np.float64)
        solved = torch.from_numpy(np.linalg.solve(core, images)).float()
        self._keep(inverse.addmm_(torch.from_numpy(images).T, solved, alpha=-1))

    def _keep(self, inverse: torch.Tensor) -> None:
        self.diagonal = inverse.diagonal().float().numpy().copy()
        self.weights = pruned(weights_from(inverse), self.settings.density)

    def configure(self, settings: EASESettings) -> None:
        self.settings = settings
        self.popularity = FixedRanking(popularity(self.log, start_of_last(self.log, settings.recent_days)))

    def score_candidates(self, queries: Queries, items: Items) -> torch.Tensor:
        shares = self.popularity.scores
        gains = (self.settings.trend or TIE_BREAK) * shares[items] / (shares.max() or 1.0)
        scores = np.tile(gains.astype(np.float32), (len(queries), 1))
        places, weights = self.items, self.weights  # among the candidates, of those that have weights
        if items is not ALL:
            _, places, columns = np.intersect1d(np.arange(len(shares))[items], self.items, return_indices=True)
            weights = weights[:, columns]
        sums = liked_matrix(queries)[:, self.items] @ weights
        scores[:, places] += sums.toarray() if sparse.issparse(sums) else sums
        return torch.from_numpy(scores)

    def learned(self) -> dict[str, Any]:
        weights = self.weights
        return {
            "items": self.items,
            "weights": weights if isinstance(weights, np.ndarray) else [weights.data, weights.indices, weights.indptr],
            "diagonal": self.diagonal,
            "solved_on": self.solved_on,
        }

    def restore(self, learned: dict[str, Any]) -> None:
        self.items, self.weights = learned["items"], learned["weights"]
        self.diagonal, self.solved_on = learned.get("diagonal"), learned.get("solved_on")
        if isinstance(self.weights, list):
            self.weights = sparse.csr_array(tuple(self.weights), (len(self.items),) * 2)
            self.weights.check_format()  # SciPy would trust a damaged file's indices
        self.configure(self.settings)


class EASE(Recommender[EASESettings]):
    """A ridge regression of each item on all the others, solved in closed form."""

    name = "ease"
    scorer_type = EASEScorer


def inverse_of(gram: torch.Tensor, l2: float) -> torch.Tensor:
    """(XᵀX + l2)⁻¹, from XᵀX."""
    inverse = gram.to(torch.float64, copy=True)
    inverse.diagonal().add_(l2)
    inverse = torch.linalg.cholesky(inverse)
    return torch.cholesky_inverse(inverse)


def weights_from(inverse: torch.Tensor) -> np.ndarray:
    """The B with a diagonal of zeros that minimises |X − XB|² + l2·|B|². It overwrites the `inverse`."""
    inverse /= -inverse.diagonal()
    return inverse.fill_diagonal_(0).float().contiguous().numpy()


def pruned(weights: np.ndarray, density: float) -> np.ndarray | sparse.csr_array:
    if density == 1:
        return weights
    sizes = np.abs(weights)
    return sparse.csr_array(np.where(sizes >= np.quantile(sizes[:: 1 + len(sizes) // 500], 1 - density), weights, 0))

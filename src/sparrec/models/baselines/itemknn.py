"""Item-based collaborative filtering (Sarwar et al. 2001; Deshpande and Karypis 2004)."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy import sparse

from sparrec.data import EventLog, Queries
from sparrec.data.matrices import liked_matrix
from sparrec.progress import showing
from sparrec.recommender import Recommender
from sparrec.scorer import ALL, SCORES_AT_ONCE, Increment, Items, Scorer, Validate, choose
from sparrec.settings import Among, Between, Open, Settings, left_open
from sparrec.training import Run

FADES = (1.0, 0.9, 0.5)  # for validation to choose from
MAX_PAIRED = 2500  # of each user's latest events, as pairs grow with the square


class ItemKNNSettings(Settings):
    neighbours: Annotated[int, Among((20, 50, 100, 300))] = Field(100, ge=1)
    """The most similar items that are kept for each."""
    shrink: Annotated[float, Between(1, 300, log=True)] = Field(10.0, ge=0)
    """Added to the cosine's denominator, so that a pair with few users in common counts less."""
    fade: Annotated[Open[float], Between(0.3, 1)] = left_open(gt=0, le=1)
    """Each liked item counts this many times the one after it. Left open, validation picks."""


class ItemKNNScorer(Scorer[ItemKNNSettings]):
    def learn(self, run: Run, validate: Validate | None) -> None:
        self.nearest = self._nearest_in(self.data.state, self.settings.shrink, run)
        choose(self, "fade", FADES, validate, run)

    def learn_increment(self, increment: Increment, run: Run) -> None:
        """Each item of a changed history moves towards its cosines on the sample, as far as that has its events."""
        sample, count, old = increment.sample.state, len(self.log.catalog), self.nearest.copy()
        old.resize(count, count)
        new = self._nearest_in(sample, self.settings.shrink * len(sample) / len(self.data.state), run)
        changed = np.isin(np.arange(count), increment.after.items)
        self.nearest = self._strongest(
            (old + sparse.diags_array(increment.sampled_shares * changed) @ (new - old)).tocoo()
        )

    def _nearest_in(self, log: EventLog, shrink: float, run: Run) -> sparse.csr_array:
        likes = liked_matrix(Queries.whole(_latest(log)))
        fans, count = likes.T.tocsr(), likes.shape[1]
        norms, parts = np.sqrt(np.diff(fans.indptr)), []
        step = max(1, 4 * SCORES_AT_ONCE // count)
        with showing("Finding neighbours", run.progress) as advance:
            for first in range(0, count, step):
                pairs = (fans[first : first + step] @ likes).tocoo()
                pairs.data = pairs.data / (norms[pairs.row + first] * norms[pairs.col] + shrink)
                parts.append(self._strongest(pairs, first))
                advance(first / count, f"{first:,} of {count:,} items")
        return sparse.vstack(parts, format="csr")

    def _strongest(self, cosines: sparse.coo_array, first: int = 0) -> sparse.csr_array:
        """Of the items from the `first` on. None is its own neighbour."""
        order = np.lexsort((-cosines.data, cosines.row))
        order = order[cosines.row[order] + first != cosines.col[order]]
        rows = cosines.row[order]
        kept = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < self.settings.neighbours]
        return sparse.csr_array((cosines.data[kept], (cosines.row[kept], cosines.col[kept])), cosines.shape, np.float32)

    def score_candidates(self, queries: Queries, items: Items) -> torch.Tensor:
        scores = liked_matrix(queries, self.settings.fade) @ self.nearest
        ties = 1e-4 * self.data.fallback.scores[items].astype(np.float32)
        return torch.from_numpy((scores if items is ALL else scores[:, items]).toarray() + ties)

    def learned(self) -> dict[str, Any]:
        return {"data": self.nearest.data, "indices": self.nearest.indices, "indptr": self.nearest.indptr}

    def restore(self, learned: dict[str, Any]) -> None:
        count = len(self.log.catalog)
        self.nearest = sparse.csr_array((learned["data"], learned["indices"], learned["indptr"]), (count, count))
        self.nearest.check_format()


class ItemKNN(Recommender[ItemKNNSettings]):
    """The items that are liked by the same people as those of the history."""

    name = "itemknn"
    scorer_type = ItemKNNScorer


def _latest(log: EventLog) -> EventLog:
    if log.lengths.max() <= MAX_PAIRED:
        return log
    return log.select(log.offsets[log.owners + 1] - np.arange(len(log)) <= MAX_PAIRED)

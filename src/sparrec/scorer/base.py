"""What a method implements. A scorer works on row numbers, and knows nothing of ids, files or filters."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from sparrec.data import EventLog, Queries
from sparrec.data.holdout import Holdout
from sparrec.errors import InputError
from sparrec.ranking import FixedRanking, Mask, Ranked, Search, top_k
from sparrec.ranking.index import Index
from sparrec.scorer.abilities import HasEmbeddings
from sparrec.scorer.cold_start import ColdStart
from sparrec.scorer.increment import Increment
from sparrec.scorer.outcomes import Outcome
from sparrec.scorer.training_data import TrainingData
from sparrec.settings import Settings
from sparrec.training import PhaseRecord, Run, UpdateRecord

SettingsT = TypeVar("SettingsT", bound=Settings)
Validate = Callable[[], float]
Items = np.ndarray | slice  # different rows of the catalogue, or ALL

ALL = slice(None)
SCORES_AT_ONCE = 2**22
SMALL_CATALOGUE = 1000  # items; scoring them all costs less than picking some out


class Scorer(ABC, Generic[SettingsT]):
    """A method writes `learn`, `learned`, `restore`, and any one of `scores`, `score_candidates` and `rank`."""

    builds_lists: ClassVar[bool] = False  # whether an item's place depends on the rest of its list
    top_n: ClassVar[bool] = False  # whether it is after what a user will like some day, and not their very next event
    needs_attributes: ClassVar[bool] = False  # whether it knows an item by nothing else, as a cold-start model does
    has_weights: ClassVar[bool] = False  # whether a warm start reuses them, or fits it anew
    counts_events: ClassVar[bool] = False  # whether `configure` counts what is popular, and so keeps up with time
    gives_probabilities: ClassVar[bool] = False  # whether its scores are those or counts, so that their ratios matter
    relates_items: ClassVar[bool] = True  # whether one item of a history can speak for another, as a cart's must
    few_candidates: ClassVar[float] = 1 / 16  # up to this share of the catalogue, only the allowed items are scored

    def __init__(self, name: str, requested: SettingsT) -> None:
        self.name, self.requested = name, requested
        self.settings = requested  # fitting fills in what was left open
        self.record: list[PhaseRecord] = []
        self.updates: list[UpdateRecord] = []  # since it was trained
        self.index: Index | None = None
        self.reranker: Any = None  # the pipeline's second stage, where one was trained and kept
        self.placements: dict[str, Any] = {}  # scorers that answer for it in some placements, by their names
        self.audiences_by_sales = True  # for items that have sold, where there are repeats; not so in release 0.1
        self.previous: Any = None  # during a warm start, the scorer that this one starts from
        self._data: TrainingData | None = None

    @property
    def fitted(self) -> bool:
        return self._data is not None

    @property
    def data(self) -> TrainingData:
        if self._data is None:
            raise InputError(f"This {self.name} model is not trained yet. Call fit(log) first.")
        return self._data

    @data.setter
    def data(self, data: TrainingData) -> None:
        if not isinstance(data, TrainingData):
            raise TypeError("A scorer's `data` is its training data. Give your own attribute another name.")
        self._data = data

    @property
    def log(self) -> EventLog:
        return self.data.log

    # Learning

    @abstractmethod
    def learn(self, run: Run, validate: Validate | None) -> None:
        """Learns `self.data.state` from scratch. `validate` scores it as it stands, where events are held out."""

    def refit(self, run: Run, holdout: Holdout) -> None:
        """Learns again, now that the held-out events are in `self.data`, keeping what validation chose."""
        self.learn(run, None)

    def learn_increment(self, increment: Increment, run: Run) -> None:
        """Makes a shallow copy know the new events in `self.data`. Like `add_items`, it replaces what it shares.

        By default it learns all events again, with the settings that it has.
        """
        self.previous = None
        self.learn(run, None)

    @property
    def validates(self) -> bool:
        """Whether fitting holds events out."""
        return True

    @property
    def reranks(self) -> bool | None:
        """Whether a second stage may reorder its lists. With None, only by the users' columns and the context."""
        if self.builds_lists or self.needs_attributes or not getattr(self.settings, "partner", True):
            return False
        return getattr(self.settings, "rerank", None)

    @property
    def named_factors(self) -> tuple[str, ...] | None:
        """Those that the second stage is to keep to."""
        return None

    def settings_for(self, log: EventLog) -> SettingsT:
        """Fills in the settings that were left open and that follow from the log's size and shape."""
        return self.requested

    def configure(self, settings: SettingsT) -> None:
        """Scores with these settings from now on, without training again."""
        self.settings = settings

    def worth(self, log: EventLog) -> np.ndarray:
        """Each event's value to this method."""
        return log.values

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        """The least bytes that fitting takes, under the setting that each part grows with, such as `dim=64`."""
        return {}

    def outcomes(self) -> list[Outcome]:
        """What training kept and dropped of a method with several stages, apart from the pipeline's re-ranker.

        It must follow from what a model file holds.
        """
        return []

    # Scoring. No query's history is empty.

    def scores(self, queries: Queries) -> Tensor:
        """A new queries × all items tensor."""
        return self.score_candidates(queries, ALL)

    def score_candidates(self, queries: Queries, items: Items) -> Tensor:
        """A new queries × `items` tensor. By default it is cut out of `scores`, or read off the lists of `rank`."""
        if type(self).scores is not Scorer.scores:
            return self.scores(queries)[:, items]
        if type(self).rank is Scorer.rank:
            raise NotImplementedError(f"{type(self).__name__} needs one of scores, score_candidates and rank.")
        allowed = np.zeros(len(self.log.catalog), dtype=bool)
        allowed[items] = True
        return torch.from_numpy(self.rank(queries, Mask(allowed), int(allowed.sum())).scores_of(items, len(allowed)))

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """The best k items that the mask lets through."""
        step = max(8, SCORES_AT_ONCE // len(mask.allowed))
        if len(queries) <= step:
            return top_k(self._ranking_scores(queries, mask), mask, k)
        ranked = Ranked.empty(len(queries), k)
        for rows in np.split(np.arange(len(queries)), range(step, len(queries), step)):
            ranked[rows] = top_k(self._ranking_scores(queries[rows], mask[rows]), mask[rows], k)
        return ranked

    def _ranking_scores(self, queries: Queries, mask: Mask) -> Tensor:
        count = len(mask.allowed)
        few = count > SMALL_CATALOGUE and 0 < np.count_nonzero(mask.allowed) <= self.few_candidates * count
        items: Items = np.flatnonzero(mask.allowed) if few else ALL
        scores = self.score_candidates(queries, items) if few else self.scores(queries)
        if self.needs_attributes:  # items that are alike would tie, so the more popular gains under 1% of its score
            places = torch.from_numpy(np.argsort(self.data.fallback.order)[items]).to(scores.device)
            scores = scores + (scores.abs() + 1e-3) * 0.03 * (10 + places) ** -0.5
        if not few:
            return scores
        columns = torch.as_tensor(items, device=scores.device)
        return scores.new_zeros(len(queries), count).index_copy_(1, columns, scores)

    @property
    def fallback(self) -> FixedRanking:
        """The list for someone of whom nothing is known."""
        return self.data.fallback

    @property
    def indexable(self) -> bool:
        """Whether it `HasEmbeddings` whose products give its order, so that an index can stand in for `rank`."""
        return isinstance(self, HasEmbeddings) and not (self.builds_lists or self.needs_attributes)

    def rank_by_index(self, search: Search, queries: Queries, mask: Mask, k: int) -> Ranked:
        embeddings = cast(HasEmbeddings, self).query_embeddings(queries).cpu().float().numpy()
        ranked, nonzero = Ranked.empty(len(queries), k), embeddings.any(1)
        if len(rows := np.flatnonzero(nonzero)):
            ranked[rows] = search.top(embeddings[rows], mask[rows], k)
        if len(rows := np.flatnonzero(~nonzero)):  # all products are 0, and only the method knows how it breaks ties
            ranked[rows] = self.rank(queries[rows], mask[rows], k)
        return ranked

    # State

    @abstractmethod
    def learned(self) -> dict[str, Any]:
        """What to save beside the settings and the log: plain values and arrays."""

    @abstractmethod
    def restore(self, learned: dict[str, Any]) -> None:
        """The reverse of `learned`."""

    def add_items(self, cold_start: ColdStart) -> None:
        """Makes a shallow copy fit its longer catalogue, by replacing what it shares, and never by changing that."""
        raise InputError(
            f"This {self.name} model knows items by their events alone. For new items, train lara or cog4rec."
        )

    @property
    def parts(self) -> list["Scorer[Any]"]:
        """The scorers that answer for this one, the main one first. Only `auto` has several."""
        return [self]

    def part_with(self, ability: Any) -> Any:
        """The first of those that has an ability, such as `HasEmbeddings`, or None."""
        return next((part for part in self.parts if isinstance(part, ability)), None)

    def changed(self, change: Callable[["Scorer[Any]"], None]) -> Self:
        """A shallow copy, with this change made to each of its parts."""
        change(scorer := copy.copy(self))
        return scorer

    def restaged(self, change: Callable[[Any], Any]) -> Self:
        """A shallow copy, with what this makes of its re-ranker and of those of its placements."""
        scorer = copy.copy(self)
        scorer.reranker = self.reranker and change(self.reranker)
        scorer.placements = {name: own.restaged(change) for name, own in self.placements.items()}
        return scorer

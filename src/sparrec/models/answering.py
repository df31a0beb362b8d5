"""A model's answers on row numbers: masks, the fallback, and the hooks by which a method ranks."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch

from sparrec.data import EventLog, Queries
from sparrec.errors import InputError
from sparrec.models.abilities import FindsAudience, HasVectors
from sparrec.models.audience import audiences, no_audience
from sparrec.models.diversity import Limits, Lists
from sparrec.models.index import Index
from sparrec.models.knowledge import Knowledge
from sparrec.models.new_items import Placing
from sparrec.progress import showing
from sparrec.ranking.lists import Mask, Pairs, Ranked
from sparrec.ranking.search import Search
from sparrec.ranking.top import FixedRanking, top_k
from sparrec.torch_defaults import in_float32

SCORES_AT_ONCE = 2**22
QUERIES_AT_ONCE = 2**13
EVENTS_AT_ONCE, LONGEST_READ = 2**21, 5000  # by default, no method lists more of a history for each query
LONGEST_PADDED = 256  # longer histories stay together by user, so that each is read once
MAX_ROWS = 500_000_000  # in one answer


def check_rows(rows: int, asked: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"That is more than {MAX_ROWS:,} rows. Ask for fewer {asked} at a time, or a smaller k.")


class Answering:
    name: ClassVar[str]
    counts_events: ClassVar[bool] = False  # whether `adopt` counts what is popular, so that it can keep up with time
    _knowledge: Knowledge | None
    index: Index | None = None

    @property
    def knowledge(self) -> Knowledge:
        if self._knowledge is None:
            raise InputError(f"This {self.name} model is not trained yet. Call fit(log) first.")
        return self._knowledge

    @property
    def log(self) -> EventLog:
        """The events that the model learned from."""
        return self.knowledge.log

    @property
    def parts(self) -> Sequence["Answering"]:
        """The models that answer for this one, the main one first. Only a blend has several."""
        return [self]

    def part_with(self, ability: Any) -> Any:
        """The first of those that has an ability, such as `HasVectors`, or None."""
        return next((part for part in self.parts if isinstance(part, ability)), None)

    @in_float32()
    def answer(
        self,
        queries: Queries,
        k: int,
        *,
        seen: str = "auto",
        allowed: np.ndarray | None = None,
        candidates: Pairs | None = None,
        hidden: Pairs | None = None,
        at_most: Mapping[str, int] | None = None,
        progress: bool = False,
    ) -> tuple[Ranked, np.ndarray]:
        """`recommend` on row numbers: the lists, no wider than the catalogue, and which of them are the fallback.

        `hidden` stands in for what `seen` would hide.
        """
        knowledge = self.knowledge
        allowed = knowledge.known if allowed is None else knowledge.known_of(allowed)
        k = min(k, len(allowed))
        check_rows(len(queries) * k, "users")
        states = knowledge.states(queries)
        limits = Limits.of(self.log.catalog, at_most)
        lengths = states.ends - states.starts
        ranked = Ranked.empty(len(queries), k)
        order = np.argsort(
            lengths.clip(max=LONGEST_PADDED), kind="stable"
        )  # histories of like length need little padding
        with showing("Ranking", progress) as advance:
            for first in range(0, max(1, len(order)), QUERIES_AT_ONCE):
                rows = order[first : first + QUERIES_AT_ONCE]
                unwanted = hidden[rows] if hidden else knowledge.seen(queries[rows], seen)
                mask = Mask(allowed, unwanted, candidates and candidates[rows])
                blank, rest = np.flatnonzero(lengths[rows] == 0), np.flatnonzero(lengths[rows])
                if len(blank):
                    ranked[rows[blank]] = limits.top(self._popular(mask[blank]), len(blank), k, allowed)
                if len(rest):
                    lists = self._personal(states[rows[rest]], mask[rest] if len(blank) else mask)
                    ranked[rows[rest]] = limits.top(lists, len(rest), k, allowed)
                advance(first / max(1, len(order)), f"{first + len(rows):,} of {len(order):,} lists")
        return ranked, lengths == 0

    def top(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """`rank`, by way of the index if there is one."""
        if self.index is None or mask.candidates is not None:
            return self.rank(queries, mask, k)
        return self.rank_by_index(self.index.lists, queries, mask, k)

    @torch.no_grad()
    @in_float32()
    def find_audience(
        self, items: np.ndarray, k: int, *, cap: int | None = None, seen: str = "auto", progress: bool = False
    ) -> tuple[Ranked, np.ndarray]:
        """`audience` on different rows of the catalogue: lists of users, and which of them are the fallback."""
        if (finder := self.part_with(FindsAudience)) is None:
            raise no_audience(self.name)
        k, blank = min(k, len(self.log.users)), ~finder.placed(items)
        check_rows(len(items) * k, "items")
        return audiences(self.knowledge, finder.audience_scorer(), items, blank, k, cap, seen, progress), blank

    @in_float32()
    def _with(self, knowledge: Knowledge) -> Self:
        model = copy.copy(self)
        model._knowledge = knowledge
        if len(knowledge.known) > knowledge.fitted_on:
            model.take_in(Placing(knowledge))
            model.index = self.index and self.index.following(model)
        return model

    @in_float32()
    def _indexed(self, recall: float, progress: bool) -> Self:
        model = copy.copy(self)
        model.index = Index.build(self, recall, progress) if self.ranks_by_vectors else None
        return model

    def _popular(self, mask: Mask) -> Lists:
        return lambda rows, k: self.fallback.top(mask[rows], len(rows), k)

    def _personal(self, states: Queries, mask: Mask) -> Lists:
        def lists(rows: np.ndarray, k: int) -> Ranked:
            parts = (states.ends - states.starts)[rows].clip(max=LONGEST_READ).cumsum() // EVENTS_AT_ONCE
            if len(rows) == len(states) and not parts.any():
                return self.top(states, mask, k)
            ranked = Ranked.empty(len(rows), k)
            for part in np.unique(parts):
                ranked[parts == part] = self.top(states[rows[parts == part]], mask[rows[parts == part]], k)
            return ranked

        return lists

    # What a method supplies for answering.

    @property
    def fallback(self) -> FixedRanking:
        """The list for someone of whom nothing is known."""
        return self.knowledge.fallback

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """The lists for histories that are not empty. By default, the top of `scores`."""
        ranked = Ranked.empty(len(queries), k)
        step = max(8, SCORES_AT_ONCE // len(mask.allowed))
        if len(queries) <= step:
            return top_k(self.scores(queries), mask, k)
        for first in range(0, len(queries), step):
            rows = np.arange(first, min(first + step, len(queries)))
            ranked[rows] = top_k(self.scores(queries[rows]), mask[rows], k)
        return ranked

    @property
    def ranks_by_vectors(self) -> bool:
        """Whether it `HasVectors` whose products give its order, so that an index can stand in for `rank`."""
        return False

    def rank_by_index(self, search: Search, queries: Queries, mask: Mask, k: int) -> Ranked:
        vectors = cast(HasVectors, self).query_vectors(queries).cpu().float().numpy()
        ranked, aimed = Ranked.empty(len(queries), k), vectors.any(1)
        if len(rows := np.flatnonzero(aimed)):
            ranked[rows] = search.top(vectors[rows], mask[rows], k)
        if len(rows := np.flatnonzero(~aimed)):  # all products are 0, and only the method knows how it breaks ties
            ranked[rows] = self.rank(queries[rows], mask[rows], k)
        return ranked

    def scores(self, queries: Queries) -> torch.Tensor:
        """A new queries × items tensor."""
        raise NotImplementedError

    def take_in(self, placing: Placing) -> None:
        """Makes a shallow copy fit its longer catalogue, by replacing what it shares, and never by changing that."""
        raise InputError(
            f"This {self.name} model knows items by their events alone. For new items, train lara or cog4rec."
        )

    def placed(self, items: np.ndarray) -> np.ndarray:
        """Whether anything is known of each of these items."""
        return Placing(self.knowledge).usable()[items]

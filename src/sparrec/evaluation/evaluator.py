"""The test cases that all models in a comparison share, and the metrics of their lists."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from sparrec.arguments import several
from sparrec.data import EventLog
from sparrec.data.ragged import offsets_of
from sparrec.data.splits import Cases, Split, by_last_event, by_time, by_user
from sparrec.errors import InputError, unknown
from sparrec.inference.validation import lists_for
from sparrec.ranking import EMPTY, Pairs
from sparrec.ranking.metrics import METRICS, Hits, coverage
from sparrec.recommender import Recommender
from sparrec.scorer.training_data import SEEN_MODES, TrainingData

SPLITS = ("auto", "time", "last", "user")
TARGETS = ("next", "future")
ALL, VALUED = "all", "valued"
VARIETY = ("coverage", "novelty", "popularity_bias")
POPULAR_SHARE = 0.2  # of the items that have events
LONGEST_LIST = 10_000  # every place of every list is scored, even past the end of the catalogue
LONG_HISTORY = 2500  # events, from which they are taken out of the negatives' pool once, and not out of each draw


def split_log(log: EventLog, name: str = "auto", share: float = 0.1) -> Split:
    if name not in SPLITS:
        raise unknown("split", name, SPLITS)
    if name == "user":
        return by_user(log, share)
    return by_last_event(log) if name == "last" or (name == "auto" and log.times is None) else by_time(log, share)


def cases_of(split: Split, target: str | Cases) -> Cases:
    if isinstance(target, Cases):
        return target
    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    return split.next_steps() if target == "next" else split.futures()


def list_lengths(k: int | Iterable[int]) -> list[int]:
    lengths: list[Any] = several(k, "k")
    if not lengths or not all(isinstance(n, Integral) and not isinstance(n, bool) and int(n) > 0 for n in lengths):
        raise InputError(f"k must be a whole number of 1 or more, or several of them. It is {k!r}.")
    if max(lengths) > LONGEST_LIST:
        raise InputError(f"Lists are scored up to a limit of k={LONGEST_LIST:,}. It is {max(lengths):,}.")
    return list(dict.fromkeys(map(int, lengths)))


def with_negatives(cases: Cases, data: TrainingData, count: int) -> Pairs:
    """Each case's right answers, and `count` items that its user never meets, or as many as there are.

    They are sampled to set figures beside those of a paper that did so.
    """
    rng = np.random.default_rng(0)  # every model and seed gets the same ones
    log, pool = cases.queries.log, np.flatnonzero(data.known)
    candidates = []
    for user, own in groupby(range(len(cases)), key=cases.queries.users.__getitem__):
        met = log.items[log.offsets[user] : log.offsets[user + 1]]
        source, met = (np.setdiff1d(pool, met), met[:0]) if len(met) > LONG_HISTORY else (pool, met)
        for case in own:
            drawn = rng.choice(source, min(len(source), count + len(met)), replace=False)
            right = log.items[cases.answers[cases.offsets[case] : cases.offsets[case + 1]]]
            # Sorted by item, so that being a right answer wins no tie.
            candidates.append(np.union1d(drawn[~np.isin(drawn, met)][:count], right[data.knows(right)]))
    return Pairs(np.repeat(np.arange(len(cases)), list(map(len, candidates))), np.concatenate(candidates))


class Figure(NamedTuple):
    events: str  # ALL, VALUED or the name of an event type
    metric: str
    k: int


@dataclass(frozen=True, eq=False)
class Group:
    """Some of the right answers, and how much each case counts for them."""

    truth: Pairs
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Evaluator:
    split: Split
    cases: Cases
    ks: list[int]
    seen: str = "auto"
    negatives: int | None = None
    validation: Cases | None = None  # what steers training, where a protocol sets that apart

    def __post_init__(self) -> None:
        if self.seen not in SEEN_MODES:
            raise unknown("value of seen", self.seen, SEEN_MODES)
        if self.negatives is not None and self.negatives < 1:
            raise InputError(f"The number of sampled negatives must be 1 or more. It is {self.negatives}.")
        if not len(self.cases) or not self.split.train.in_state.any():
            raise InputError(
                f"The split {self.split.name!r} of {self.split.log.report.source} leaves nothing to "
                f"{'learn from' if len(self.cases) else 'predict from an earlier event'}. "
                "Use more events, or another split."
            )

    @cached_property
    def data(self) -> TrainingData:
        """What any model knows from the training part."""
        return TrainingData(self.split.train)

    @cached_property
    def candidates(self) -> Pairs | None:
        return None if self.negatives is None else with_negatives(self.cases, self.data, self.negatives)

    @property
    def headline_k(self) -> int:
        return 10 if 10 in self.ks else self.ks[0]

    @property
    def unknown_events(self) -> int:
        """How many right answers are items that no model can recommend."""
        return int((~self.data.knows(self.groups[ALL].truth.items)).sum())

    @cached_property
    def groups(self) -> dict[str, Group]:
        log, answers, rows = self.cases.queries.log, self.cases.answers, self.cases.rows
        truth = Pairs(rows, log.items[answers])
        groups = {
            ALL: Group(truth, np.ones(len(self.cases))),
            VALUED: Group(truth, np.bincount(rows, log.values[answers]) / np.bincount(rows)),
        }
        for kind in sorted(np.unique(log.kinds[answers]), key=lambda kind: log.event_types[kind].value):
            name, chosen = log.event_types[kind].name, log.kinds[answers] == kind
            asked = np.bincount(rows[chosen], minlength=len(self.cases)).clip(max=1)
            groups[f"{name} events" if name in groups else name] = Group(
                Pairs(rows[chosen], truth.items[chosen]), asked
            )
        return {name: group for name, group in groups.items() if group.weights.any()}

    @cached_property
    def figures(self) -> list[Figure]:
        figures = [Figure(events, metric, k) for events in self.groups for k in self.ks for metric in METRICS]
        figures += [Figure(ALL, "revenue", k) for k in self.ks if self._sales is not None]
        return figures + [Figure(ALL, metric, k) for k in self.ks for metric in VARIETY]

    @cached_property
    def popular(self) -> np.ndarray:
        """Marks the items with the most training events. A last, false entry stands for all unknown items."""
        counts = self.data.counts
        most = np.argsort(-counts, kind="stable")[: max(1, round(POPULAR_SHARE * np.count_nonzero(counts)))]
        return np.isin(np.arange(len(counts) + 1), most)

    def part(self, answers: np.ndarray) -> tuple[Self, np.ndarray]:
        """The evaluator of just the marked right answers, and which of the cases it keeps."""
        rows, counts = np.unique(self.cases.rows[answers], return_counts=True)
        part = replace(self, cases=Cases(self.cases.queries[rows], offsets_of(counts), self.cases.answers[answers]))
        vars(part)["data"] = self.data
        return part, rows

    @cached_property
    def weights(self) -> np.ndarray:
        """Users × figures: what `score` gives for perfect scores."""
        weights = {name: self._by_user(group.weights) for name, group in self.groups.items()}
        equal = np.ones_like(weights[ALL])
        return np.stack([equal if f.metric == "coverage" else weights[f.events] for f in self.figures], axis=1)

    def recommend(self, model: Recommender[Any], progress: bool = False) -> np.ndarray:
        """The model's list for each case."""
        return lists_for(
            model.scorer, self.cases, max(self.ks), seen=self.seen, candidates=self.candidates, progress=progress
        )

    def score(self, lists: np.ndarray) -> np.ndarray:
        """Users × figures: the weighted sum of each user's scores."""
        columns = []
        for group in self.groups.values():
            for k in self.ks:
                hits = Hits.of(lists, group.truth, k)
                columns += [self._by_user(metric(hits) * group.weights) for metric in METRICS.values()]
        if self._sales is not None:
            truth = self.groups[ALL].truth
            found = lists[truth.rows] == truth.items[:, None]
            columns += [self._by_user(np.bincount(truth.rows, self._sales * found[:, :k].any(1))) for k in self.ks]
        for k in self.ks:
            columns += self._variety(lists[:, :k])
        return np.stack(columns, axis=1)

    def _variety(self, lists: np.ndarray) -> list[np.ndarray]:
        """Each user's part in the figures of VARIETY."""
        counts, truth, filled = self.data.counts + 1, self.groups[ALL].truth, lists != EMPTY

        def mean(of_items: np.ndarray) -> np.ndarray:
            return (of_items[lists] * filled).sum(axis=1) / filled.sum(axis=1).clip(1)

        novelty = mean(np.log2(counts.sum() / counts))
        wanted = np.bincount(truth.rows, self.popular.take(truth.items, mode="clip")) / np.bincount(truth.rows)
        return [self._coverage_by_user(lists), self._by_user(novelty), self._by_user(mean(self.popular) - wanted)]

    def _coverage_by_user(self, lists: np.ndarray) -> np.ndarray:
        """Jackknife values. Their mean is the coverage, and they vary with the items that one user alone is shown.

        Coverage itself cannot be resampled: a resample lacks a third of the users, and so always covers less.
        """
        pairs = np.unique((self._users[:, None] << 32 | lists)[lists != EMPTY])
        users, items, known = pairs >> 32, pairs & 0xFFFFFFFF, int(self.data.known.sum())
        alone = np.bincount(users[np.bincount(items)[items] == 1], minlength=len(self.weights)) / known
        return coverage(lists, known) + (len(alone) - 1) * (alone - alone.mean())

    @cached_property
    def _sales(self) -> np.ndarray | None:
        """What each right answer brought in."""
        revenues = self.cases.queries.log.revenues
        return None if revenues is None else np.nan_to_num(revenues[self.cases.answers])

    def _by_user(self, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(self._users, amounts)

    @cached_property
    def _users(self) -> np.ndarray:
        return np.unique(self.cases.queries.users, return_inverse=True)[1]

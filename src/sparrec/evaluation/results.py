"""The numbers of a comparison: each model's runs, their metrics, and confidence intervals of the differences."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from sparrec.data.placements import NEXT
from sparrec.errors import InputError, unknown
from sparrec.evaluation.bootstrap import COLUMNS, MIN_USERS, paired_difference, resampled_means, summary
from sparrec.evaluation.evaluator import ALL, VALUED, Evaluator, Figure
from sparrec.evaluation.placement_results import PlacementResults
from sparrec.evaluation.placements import Lists, Placement
from sparrec.evaluation.segments import segments_of
from sparrec.ranking.metrics import NEAR_ZERO
from sparrec.recommender import Recommender
from sparrec.training import PhaseRecord

_SCHEMA = (
    {"model": pl.String, "events": pl.String, "metric": pl.String, "k": pl.Int64}
    | dict.fromkeys(COLUMNS, pl.Float64)
    | {"cases": pl.Int64, "reference": pl.String, "candidates": pl.String}
    | dict.fromkeys(["answer_ms", "bytes"], pl.Float64)
)

Standing = Literal["ahead", "level", "behind", "mixed"]


@dataclass(frozen=True, eq=False)
class RunResult:
    """One model's lists for the test cases, from one seed."""

    seed: int | None  # unknown for a model that came fitted, as are the seconds
    seconds: float | None  # of training
    settings: dict[str, Any]  # with those that fitting chose
    record: list[PhaseRecord]
    lists: np.ndarray = field(repr=False)
    answer_seconds: float | None = None  # for all the lists
    size: int | None = None  # bytes of what it learned
    dropped: list[str] = field(default_factory=list)  # the stages of its method that it is without
    placed: Lists = field(default_factory=dict, repr=False)  # its lists for the other placements

    @property
    def cut_short(self) -> bool:
        return any(phase.stopped_by == "time" for phase in self.record)


class Recipe(NamedTuple):
    """What makes a model again."""

    kind: type[Recommender[Any]]
    settings: dict[str, Any]  # those given that are not the defaults


def placement_results(
    evaluator: Evaluator, placements: list[Placement], runs: dict[str, list[RunResult]], baselines: dict[str, RunResult]
) -> PlacementResults:
    if not placements:
        return PlacementResults()
    return PlacementResults(
        placements,
        {label: [{NEXT: run.lists} | run.placed for run in own] for label, own in runs.items()},
        {name: {NEXT: run.lists} | run.placed for name, run in baselines.items()},
        sorted(evaluator.ks, key=lambda k: k != evaluator.headline_k),
        int(evaluator.data.known.sum()),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    evaluator: Evaluator
    runs: dict[str, list[RunResult]]
    baselines: list[str] = field(default_factory=list)  # the labels of the simple baselines
    chosen_reference: str | None = None
    notes: list[str] = field(default_factory=list)  # whole sentences, for the user
    failures: dict[str, str] = field(default_factory=dict)  # why a model has no runs
    ablations: dict[str, str] = field(default_factory=dict)  # for a method's label, that of its copy without a partner
    by_placement: PlacementResults = field(default_factory=PlacementResults)
    recipes: dict[str, Recipe] = field(default_factory=dict)  # of the models that were trained only to be compared

    def against(self, reference: str) -> Self:
        """The same results, with differences taken from another model."""
        self._check(reference)
        return replace(self, chosen_reference=reference)

    @property
    def twins(self) -> dict[str, str]:
        """Another name for `ablations`."""
        return self.ablations

    @cached_property
    def reference(self) -> str:
        """The chosen model, or else the best baseline, or else the first model."""
        if self.chosen_reference is not None:
            return self.chosen_reference
        return self._best_baseline or next(iter(self.runs))

    @property
    def candidates(self) -> str:
        """What the right answers were ranked among."""
        return "all items" if self.evaluator.negatives is None else f"{self.evaluator.negatives} sampled negatives"

    @property
    def description(self) -> str:
        evaluator = self.evaluator
        words = (
            f"{len(evaluator.cases.answers):,} held-out events of {len(evaluator.weights):,} users "
            f"(split: {evaluator.split.name}), ranked among {self.candidates}."
        )
        if evaluator.cases.recounts is not None:
            words += " Items are short-lived, so counts moved on with time, while networks stayed as trained."
        elif missed := evaluator.unknown_events:
            words += f" Events on items that training never saw count as misses: {missed:,}."
        return words + " All scores are next to zero, so they tell no model from another." * self.near_zero

    @property
    def near_zero(self) -> bool:
        """Whether even the best model found next to nothing."""
        return all(self._values(label)[:, self._column(ALL)].mean() < NEAR_ZERO for label in self.runs)

    @property
    def cut_short(self) -> list[str]:
        """The models whose training the time limit cut short."""
        return [label for label, model_runs in self.runs.items() if any(run.cut_short for run in model_runs)]

    @cached_property
    def frame(self) -> pl.DataFrame:
        """A row for each model, group of events, metric and k. Values are means over seeds; intervals are of 95%."""
        evaluator, rows = self.evaluator, []
        cases = {name: np.count_nonzero(group.weights) for name, group in evaluator.groups.items()}
        for label in self.runs:
            shared = {"model": label, "reference": self.reference, "candidates": self.candidates} | self.cost(label)
            for column, figure in enumerate(evaluator.figures):
                draws, enough = self._scores[label][0][:, column], self._enough_users[column]
                row = shared | figure._asdict() | summary(self._values(label)[:, column], draws, enough)
                row["cases"] = cases[figure.events]
                rows.append(row if label == self.reference else row | self._difference(label, self.reference, column))
        return pl.DataFrame(rows, schema=_SCHEMA)

    @cached_property
    def segments(self) -> pl.DataFrame:
        """The frame again for each kind of user, item and event, with a first column `segment`."""
        frames = []
        for name, answers in segments_of(self.evaluator).items():
            evaluator, rows = self.evaluator.part(answers)
            runs = {label: [replace(run, lists=run.lists[rows]) for run in own] for label, own in self.runs.items()}
            frame = Results(evaluator, runs, chosen_reference=self.reference).frame
            frames.append(frame.select(pl.lit(name).alias("segment"), pl.exclude("seconds", "answer_ms", "bytes")))
        return pl.concat(frames)

    @property
    def placements(self) -> pl.DataFrame:
        """A row for each placement, model and k, beside that placement's baseline. Empty if the log has just one."""
        return self.by_placement.frame

    @cached_property
    def ranking(self) -> list[str]:
        """The labels, best first, by the mean of the headline figures."""
        columns = [self._column(events) for events in self.headline_events]
        return sorted(self.runs, key=lambda label: -self._values(label)[:, columns].mean())

    def cost(self, model: str) -> dict[str, float | None]:
        """Seconds of training, milliseconds for a list among many, and bytes learned, as means over seeds."""
        self._check(model)

        def mean(name: str, unit: float = 1.0) -> float | None:
            known = [amount for run in self.runs[model] if (amount := getattr(run, name)) is not None]
            return unit * float(np.mean(known)) if known else None

        answer_ms = mean("answer_seconds", 1000 / len(self.evaluator.cases))
        return {"seconds": mean("seconds"), "answer_ms": answer_ms, "bytes": mean("size")}

    def difference(self, model: str, rival: str, events: str = ALL) -> dict[str, float | None]:
        """One model's headline NDCG less another's, with the frame's columns for a difference."""
        self._check(model)
        self._check(rival)
        return self._difference(model, rival, self._column(events))

    def standing(self, model: str, rival: str | None = None) -> Standing:
        """Where a model stands to another, by default the reference. It is mixed if the headline figures disagree."""
        gaps = [self.difference(model, rival or self.reference, events) for events in self.headline_events]
        ahead = any((gap["difference_low"] or 0) > 0 for gap in gaps)
        behind = any((gap["difference_high"] or 0) < 0 for gap in gaps)
        return "mixed" if ahead and behind else "ahead" if ahead else "behind" if behind else "level"

    def figure(self, model: str, metric: str = "ndcg", k: int | None = None, events: str = ALL) -> dict[str, Any]:
        """One row of the frame."""
        self._check(model)
        k = self.headline_k if k is None else k
        rows = self.frame.filter(model=model, metric=metric, k=k, events=events)
        if rows.is_empty():
            raise InputError(
                f"This comparison has no {metric}@{k} on {events!r} events. See its frame for what it has."
            )
        return rows.row(0, named=True)

    @property
    def headline_k(self) -> int:
        return self.evaluator.headline_k

    @property
    def headline_events(self) -> list[str]:
        """All events, and the same weighted by value where values differ."""
        valued = self.evaluator.groups.get(VALUED)
        return [ALL, VALUED] if valued and np.ptp(valued.weights) > 0 else [ALL]

    @cached_property
    def _scores(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each model, resamples × figures of the mean over seeds, and each seed's figures.

        Only one model's marks are held at a time. All get the same resamples.
        """
        scores, weights = {}, self.evaluator.weights
        for label, model_runs in self.runs.items():
            sums = np.stack([self.evaluator.score(run.lists) for run in model_runs])
            scores[label] = resampled_means(sums.mean(axis=0)[None], weights)[0], sums.sum(axis=1) / weights.sum(axis=0)
        return scores

    @cached_property
    def _enough_users(self) -> np.ndarray:
        return np.count_nonzero(self.evaluator.weights, axis=0) >= MIN_USERS

    def _column(self, events: str) -> int:
        return self.evaluator.figures.index(Figure(events, "ndcg", self.headline_k))

    def _difference(self, label: str, rival: str, column: int) -> dict[str, float | None]:
        gap = self._values(label)[:, column].mean() - self._values(rival)[:, column].mean()
        draws = self._scores[label][0][:, column] - self._scores[rival][0][:, column]
        return paired_difference(gap, draws, self._enough_users[column])

    def _values(self, label: str) -> np.ndarray:
        return self._scores[label][1]

    @cached_property
    def _best_baseline(self) -> str | None:
        return next((label for label in self.ranking if label in self.baselines), None)

    def _check(self, label: str) -> None:
        if label not in self.runs:
            raise unknown("model", label, self.runs)

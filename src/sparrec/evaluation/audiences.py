"""Cold start by LARA's protocol: hold out whole items, rank all users for each, and compare models item by item."""

import os
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from sparrec.arguments import checked
from sparrec.data import EventLog
from sparrec.data.splits import NewItems, by_item
from sparrec.errors import InputError, unknown
from sparrec.evaluation.bootstrap import COLUMNS, MIN_USERS, paired_difference, resampled_means, summary
from sparrec.evaluation.cache import Cache
from sparrec.evaluation.evaluator import list_lengths
from sparrec.evaluation.model_selection import Model, labelled_models
from sparrec.evaluation.results import RunResult
from sparrec.evaluation.runner import seeds_of
from sparrec.inference.audience import no_audience, top_users
from sparrec.inference.new_items import with_data
from sparrec.ranking import Pairs
from sparrec.ranking.metrics import METRICS, Hits
from sparrec.scorer import FindsAudience

MEASURES = ("precision", "map", "ndcg")
_SCHEMA = {"model": pl.String, "metric": pl.String, "k": pl.Int64} | dict.fromkeys(COLUMNS, pl.Float64)


@dataclass(frozen=True, eq=False, repr=False)
class AudienceComparison:
    new: NewItems
    ks: list[int]
    runs: dict[str, list[RunResult]]
    reference: str

    def __repr__(self) -> str:
        lines = [self.description]
        for row in self.frame.filter(metric="precision", k=self.ks[0]).iter_rows(named=True):
            gap = ", {difference:+.3f} against {0} (95% interval {difference_low:+.3f} to {difference_high:+.3f})"
            gap = "" if row["difference_low"] is None else gap.format(self.reference, **row)
            lines.append(f"{row['model']}: P@{row['k']} {row['value']:.3f}{gap}")
        return "\n".join(lines)

    @property
    def description(self) -> str:
        items, likes, users = len(self.new.items), len(self.new.fans[0]), len(self.new.log.users)
        return f"{items:,} new items with {likes:,} likes, and all {users:,} users ranked for each."

    def against(self, reference: str) -> Self:
        """The same results, with differences taken from another model."""
        if reference not in self.runs:
            raise unknown("model", reference, self.runs)
        return replace(self, reference=reference)

    def scores(self, model: str) -> np.ndarray:
        """Seeds × items × figures: precision, MAP and NDCG at the first k, then at the next."""
        fans = Pairs(*self.new.fans)
        hits = [[Hits.of(run.lists, fans, k) for k in self.ks] for run in self.runs[model]]
        return np.array([np.column_stack([METRICS[name](at) for at in seed for name in MEASURES]) for seed in hits])

    @cached_property
    def frame(self) -> pl.DataFrame:
        """A row for each model, metric and k. Values are means over seeds; intervals are of 95%, over items."""
        scores = {label: self.scores(label) for label in self.runs}
        means = np.stack([own.mean(axis=0) for own in scores.values()])
        draws = dict(zip(scores, resampled_means(means, np.ones(means.shape[1:])), strict=True))
        enough, rows = len(self.new.items) >= MIN_USERS, []
        for label, model_runs in self.runs.items():
            for column, (k, metric) in enumerate((k, metric) for k in self.ks for metric in MEASURES):
                values, drawn = scores[label][..., column].mean(axis=1), draws[label][:, column]
                row = {"model": label, "metric": metric, "k": k} | summary(values, drawn, enough)
                row["seconds"] = float(np.mean([run.seconds or 0.0 for run in model_runs]))
                if label != self.reference:
                    gap = values.mean() - scores[self.reference][..., column].mean()
                    row |= paired_difference(gap, drawn - draws[self.reference][:, column], enough)
                rows.append(row)
        return pl.DataFrame(rows, schema=_SCHEMA)

    def figure(self, model: str, metric: str = "precision", k: int | None = None) -> dict[str, Any]:
        """One row of the frame, by default at the first k."""
        if model not in self.runs:
            raise unknown("model", model, self.runs)
        rows = self.frame.filter(model=model, metric=metric, k=k or self.ks[0])
        if rows.is_empty():
            raise InputError(f"This comparison has no {metric}@{k or self.ks[0]}. See its frame for what it has.")
        return rows.row(0, named=True)


@checked
def compare_audiences(
    log: EventLog,
    models: Mapping[str, Model] | Iterable[Model | str],
    *,
    seeds: int | Iterable[int] = 0,
    share: float = 0.2,
    split_seed: int = 0,
    k: int | Iterable[int] = (10, 20),
    reference: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    time_limit: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: bool = True,
) -> AudienceComparison:
    """Fits a copy of each model without a random `share` of the liked items, and scores its audiences for those.

    Training sees neither their events nor their attributes. `split_seed` picks them. Differences are taken from
    `reference`, by default the first model. The rest is as in `compare`.
    """
    labelled, chosen_seeds, ks = labelled_models(models), seeds_of(seeds), list_lengths(k)
    if reference is not None and reference not in labelled:
        raise unknown("reference", reference, labelled)
    for model in labelled.values():
        if not isinstance(model, FindsAudience):
            raise no_audience(model.name)
    new = _last_in_catalog(by_item(log, share, split_seed))
    if not len(new.items):
        raise InputError(f"{log.report.source} has too few liked items to hold out {share:.0%}. Raise the share.")
    train = replace(new.split.train, catalog=new.log.catalog[np.arange(new.items[0])])
    options: dict[str, Any] = {"time_limit": time_limit, "device": device, "precision": precision}
    store = None if cache is None else Cache(cache, new, options | {"k": max(ks)})

    def run(label: str, seed: int) -> RunResult:
        model = labelled[label]
        if store and (kept := store.get(model, seed)):
            return kept
        if progress:
            print(f"Training {label}, seed {seed}", file=sys.stderr, flush=True)
        began = time.monotonic()
        fitted = type(model)(**model.requested.model_dump()).fit(train, seed, progress=progress, **options)
        seconds = time.monotonic() - began
        scorer = with_data(fitted.scorer, fitted.scorer.data.with_catalog(new.log.catalog))
        ranked, _ = top_users(scorer, new.items, max(ks))
        made = RunResult(seed, seconds, fitted.settings.model_dump(), fitted.record, ranked.items)
        if store:
            store.put(model, seed, made)
        return made

    runs = {label: [run(label, seed) for seed in chosen_seeds] for label in labelled}
    return AudienceComparison(new, ks, runs, reference or next(iter(runs)))


def _last_in_catalog(new: NewItems) -> NewItems:
    """So that the catalogue before them is what training sees, and the whole is what it is afterwards."""
    rows = np.arange(len(new.log.catalog))
    old = np.setdiff1d(rows, new.items)
    return NewItems(new.log.in_order(np.append(old, new.items)), rows[len(old) :])

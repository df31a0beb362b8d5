"""Trains models over seeds on one split, and scores them all on the same test cases."""

import gc
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch

from sparrec.arguments import checked, several
from sparrec.data import EventLog
from sparrec.data.splits import Cases, Split
from sparrec.errors import InputError, SparrecError, TrainingError, unknown
from sparrec.evaluation.budget import Budget
from sparrec.evaluation.cache import Cache
from sparrec.evaluation.comparison import Comparison
from sparrec.evaluation.evaluator import Evaluator
from sparrec.evaluation.model_selection import Model, ablations, labelled_models, suitable_models, with_baselines
from sparrec.evaluation.placement_baselines import COUNTS, run_baselines
from sparrec.evaluation.placements import Placement, asks_usual_question, lists_by_placement, placements_of
from sparrec.evaluation.protocols import evaluator_for
from sparrec.evaluation.results import Recipe, RunResult, placement_results
from sparrec.models.baselines.popularity import PopularScorer
from sparrec.pipeline.stage import all_outcomes
from sparrec.progress import watching
from sparrec.training import Run
from sparrec.training.devices import choose_device, choose_precision
from sparrec.training.memory import release_freed_memory


@checked
def compare(
    models: Mapping[str, Model] | Iterable[Model | str] | EventLog | Split | None = None,
    log: EventLog | Split | None = None,
    *,
    seeds: int | Iterable[int] = 0,
    split: str = "auto",
    share: float = 0.1,
    target: str | Cases = "next",
    k: int | Iterable[int] = 10,
    seen: str = "auto",
    negatives: int | None = None,
    protocol: str | None = None,
    reference: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    time_limit: float | None = None,
    budget: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: bool = True,
) -> Comparison:
    """Fits a copy of each model with each of the `seeds` on the older part of the log, and scores it on the rest.

    `models` maps labels to models, or lists models or their names; `compare(log)` takes those that suit the log.
    A model that fails is reported, and the rest go on. `split` is "time", "last" or "user", and holds out
    `share` of the events or users; a ready `Split` may stand in for the log. `target` is each "next" step, each
    user's whole "future", or ready `Cases`. `negatives` ranks among that many sampled items instead of all.
    A `protocol` names a paper's, which settles all of that.
    Differences are taken from `reference`, by default the best baseline. `cache` is a folder in which finished
    runs are kept. `time_limit` is the seconds for each fit, and `budget` those for all of them together.
    Unless `target`, `seen`, `negatives` or `protocol` is given, each placement that the log supports is scored too.
    """
    if isinstance(models, EventLog | Split):
        models, log = (None, models) if log is None else ([], log)
    if log is None:
        raise InputError("compare needs an event log. Make one with sparrec.read(events).")
    notes: list[str] = []
    if models is None:
        names, notes = suitable_models(log if isinstance(log, EventLog) else log.log)
        models = with_baselines(names)
    labelled, chosen_seeds = labelled_models(models), seeds_of(seeds)
    if reference is not None and reference not in labelled:
        raise unknown("reference", reference, labelled)
    for seed in chosen_seeds:  # a mistake in these is not any model's failure
        Run(seed, device, choose_precision(precision, choose_device(device)), time_limit)
    baselines = [label for label, model in labelled.items() if isinstance(model.scorer, PopularScorer)]
    pairs = ablations(labelled)
    if any(model.scorer.has_weights for model in labelled.values()):
        torch.optim.SGD([torch.zeros(1)])  # the first optimiser takes seconds of imports, which are no model's cost
    clock = Budget(budget, (len(labelled) - len(baselines)) * len(chosen_seeds))
    evaluator = evaluator_for(
        log, protocol, split=split, share=share, target=target, k=k, seen=seen, negatives=negatives
    )
    options = {"time_limit": time_limit, "device": device, "precision": precision}
    budgeted = options if budget is None else options | {"budget": budget}
    cached = None if cache is None else Cache(cache, evaluator, budgeted)
    placements = placements_of(evaluator) if asks_usual_question(target, seen, negatives, protocol) else []
    taking_part = [name for name in COUNTS if name in labelled and _is_plain(labelled[name], name)]
    rules = run_baselines(evaluator, placements, without=taking_part)

    def run(label: str, seed: int) -> RunResult | str:
        """The result, or why there is none. The baselines always run, as everything is measured against them."""
        granted = math.inf if label in baselines else clock.grant(pairs.get(label, label))
        kept = cached.get(labelled[label], seed) if cached else None
        if kept and all(placement.name in kept.placed for placement in placements[1:]):
            clock.charge((kept.seconds or 0) + (kept.answer_seconds or 0))
            say(f"Kept from an earlier run: {label}, seed {seed}")
            return kept
        if not granted:
            return "The time ran out before its turn."
        limit = min(granted, time_limit or math.inf)
        say(f"Training {label}, seed {seed}" + (f", for at most {limit:.3g} seconds" if limit < math.inf else ""))
        try:
            limited = options | {"time_limit": limit if limit < math.inf else None}
            with watching(clock.watcher(granted)):
                made = run_model(labelled[label], evaluator, seed, placements, progress=progress, **limited)
        except Exception as error:  # whatever one model does, the others' hours are not lost
            if label == reference or len(labelled) == 1:
                raise
            return str(error) if isinstance(error, SparrecError) else f"It failed with {error!r}."
        if cached:
            cached.put(labelled[label], seed, made)
        return made

    def say(words: str) -> None:
        if progress:
            print(words, file=sys.stderr, flush=True)

    runs: dict[str, list[RunResult]] = {}
    problems: dict[str, str] = {}
    for label in labelled:
        for seed in chosen_seeds:
            if isinstance(outcome := run(label, seed), RunResult):
                runs.setdefault(label, []).append(outcome)
            else:
                problems[label] = outcome
                notes.append(f"{label} has no result{f' for seed {seed}' * (len(chosen_seeds) > 1)}. {outcome}")
            if label not in baselines:
                gc.collect()
                release_freed_memory()
    if not runs or (reference is not None and reference not in runs):
        raise TrainingError(" ".join(["There is nothing to compare with.", *notes]))
    if cut_short := [label for label, model_runs in runs.items() if any(made.cut_short for made in model_runs)]:
        notes.append(f"The time limit cut training short, so these may do better with more: {', '.join(cut_short)}.")
    notes += [note for label, model_runs in runs.items() for note in _dropped_stages(label, model_runs)]
    failures = {label: why for label, why in problems.items() if label not in runs}
    pairs = {label: ablation for label, ablation in pairs.items() if label in runs and ablation in runs}
    baselines = [label for label in baselines if label in runs]
    rules |= {name: runs[name][0] for name in taking_part if name in runs}
    by_placement = placement_results(evaluator, placements, runs, rules)
    recipes = {
        label: Recipe(type(model), model.requested.model_dump(exclude_defaults=True))
        for label, model in labelled.items()
    }
    return Comparison(evaluator, runs, baselines, reference, notes, failures, pairs, by_placement, recipes)


def run_model(
    model: Model,
    evaluator: Evaluator,
    seed: int = 0,
    placements: Iterable[Placement] = (),
    *,
    progress: bool = False,
    **options: Any,
) -> RunResult:
    """Fits a copy of the model, which is let go once it has answered."""
    began = time.monotonic()
    fitted = type(model)(**model.requested.model_dump())
    fitted.fit(evaluator.split.train, seed, progress=progress, validation=evaluator.validation, **options)
    trained = time.monotonic()
    lists = evaluator.recommend(fitted, progress).astype(np.int32)
    costs = time.monotonic() - trained, _bytes(fitted.scorer.learned())
    dropped = [outcome.stage for outcome in all_outcomes(fitted.scorer) if not outcome.kept]
    placed = lists_by_placement(fitted.scorer, placements, max(evaluator.ks), progress)
    return RunResult(seed, trained - began, fitted.settings.model_dump(), fitted.record, lists, *costs, dropped, placed)


def _is_plain(model: Model, name: str) -> bool:
    """Whether it is the model of this name, with no setting of the caller's."""
    return model.name == name and model.requested == type(model)().requested


def _dropped_stages(label: str, runs: list[RunResult]) -> list[str]:
    """So that a figure is not taken for that of the whole method."""
    return [
        f"Training dropped {stage} of {label}" + f" for {count} of {len(runs)} seeds" * (len(runs) > 1) + "."
        for stage, count in Counter(stage for run in runs for stage in run.dropped).items()
    ]


def _bytes(tree: object) -> int:
    if isinstance(tree, dict | list | tuple):
        return sum(map(_bytes, tree.values() if isinstance(tree, dict) else tree))
    return tree.nbytes if isinstance(tree, np.ndarray) else 0


def seeds_of(seeds: int | Iterable[int]) -> list[int]:
    chosen: list[Any] = several(seeds, "seeds")
    if not chosen or not all(isinstance(seed, Integral) for seed in chosen):
        raise InputError(f"Name at least one seed, in whole numbers, as in seeds=[0, 1, 2]. It is {seeds!r}.")
    return list(dict.fromkeys(map(int, chosen)))

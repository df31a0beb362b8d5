"""Trains models over seeds on one split, and asks them all the same questions."""

import os
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any

from sparrec.data import EventLog
from sparrec.data.splits import Cases, Split
from sparrec.errors import InputError, unknown
from sparrec.evaluation.cache import Cache
from sparrec.evaluation.comparison import Attempt, Comparison
from sparrec.evaluation.exam import Exam
from sparrec.evaluation.protocols import exam_of
from sparrec.models.base import Recommender
from sparrec.models.baselines.rule import Rule
from sparrec.models.filters import several
from sparrec.models.registry import model_class

Model = Recommender[Any]


def compare(
    models: Mapping[str, Model] | Iterable[Model | str],
    log: EventLog | Split,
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
    device: str = "auto",
    precision: str = "auto",
    progress: bool = True,
) -> Comparison:
    """Fits a copy of each model with each of the `seeds` on the older part of the log, and scores it on the rest.

    `models` maps labels to models, or lists models or their names. `split` is "time", "last" or "user", and holds out
    `share` of the events or users; a ready `Split` may stand in for the log. `target` is each "next" step, each
    user's whole "future", or ready `Cases`. `negatives` ranks among that many sampled items instead of all.
    A `protocol` names a paper's, which settles all of that.
    Differences are taken from `reference`, by default the best simple rule. `cache` is a folder in which finished
    runs are kept. `time_limit` is for each fit.
    """
    labelled = labelled_models(models)
    if reference is not None and reference not in labelled:
        raise unknown("reference", reference, labelled)
    chosen_seeds = seeds_of(seeds)
    if not isinstance(log, EventLog | Split):
        raise InputError(f"compare needs an event log, not a {type(log).__name__}. Make one with sparrec.read(events).")
    exam = exam_of(log, protocol, split=split, share=share, target=target, k=k, seen=seen, negatives=negatives)
    options = {"time_limit": time_limit, "device": device, "precision": precision}
    store = None if cache is None else Cache(cache, exam, options)

    def run(label: str, seed: int) -> Attempt:
        if store and (kept := store.get(labelled[label], seed)):
            return kept
        if progress:
            print(f"Training {label}, seed {seed}", file=sys.stderr, flush=True)
        made = attempt(labelled[label], exam, seed, progress=progress, **options)
        if store:
            store.put(labelled[label], seed, made)
        return made

    runs = {label: [run(label, seed) for seed in chosen_seeds] for label in labelled}
    return Comparison(exam, runs, [label for label, model in labelled.items() if isinstance(model, Rule)], reference)


def attempt(model: Model, exam: Exam, seed: int = 0, *, progress: bool = False, **options: Any) -> Attempt:
    """Fits a copy of the model, which is let go once it has answered."""
    began = time.monotonic()
    fitted = type(model)(**model.requested.model_dump())
    fitted.fit(exam.split.train, seed, progress=progress, validation=exam.validation, **options)
    seconds = time.monotonic() - began
    return Attempt(seed, seconds, fitted.settings.model_dump(), fitted.record, exam.ask(fitted, progress))


def seeds_of(seeds: int | Iterable[int]) -> list[int]:
    chosen: list[Any] = list(dict.fromkeys(several(seeds)))
    if not chosen:
        raise InputError("Name at least one seed, as in seeds=[0, 1, 2].")
    return [int(seed) for seed in chosen]


def labelled_models(models: Mapping[str, Model] | Iterable[Model | str]) -> dict[str, Model]:
    given = list(models.values()) if isinstance(models, Mapping) else several(models)
    made = [model_class(model)() if isinstance(model, str) else model for model in given]
    checked = [model for model in made if isinstance(model, Recommender)]
    if not made or len(checked) < len(made):
        raise InputError("compare needs models, such as [sparrec.COG4Rec(), sparrec.Popular()], or their names.")
    labels = list(models) if isinstance(models, Mapping) else [model.name for model in checked]
    if len(set(labels)) < len(labels):
        raise InputError("Two models have one name. Give each a label: {'small': model, 'large': other}.")
    return dict(zip(labels, checked, strict=True))

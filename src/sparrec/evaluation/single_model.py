"""One model beside the baselines: while it is fitted, or afterwards on later events."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sparrec.arguments import checked
from sparrec.data import EventLog
from sparrec.data.holdout import Holdout
from sparrec.errors import InputError
from sparrec.evaluation.comparison import Comparison
from sparrec.evaluation.evaluator import Evaluator, cases_of, list_lengths
from sparrec.evaluation.model_selection import Model
from sparrec.evaluation.placement_baselines import COUNTS, placements_for, run_baselines
from sparrec.evaluation.placements import Placement, asks_usual_question, lists_by_placement, placements_of
from sparrec.evaluation.protocols import evaluator_for
from sparrec.evaluation.results import RunResult, placement_results
from sparrec.evaluation.runner import run_model
from sparrec.evaluation.temporal_split import split_after_training, with_cold_start_items
from sparrec.inference.frames import numbered_like
from sparrec.io.tables import Source
from sparrec.models.baselines.popularity import Popular
from sparrec.models.baselines.repeat import Repeat
from sparrec.spelling import option


@checked
def fit_and_compare(model: Model, log: EventLog, seed: int = 0, **options: Any) -> Comparison | None:
    """Fits the model as `fit` does, and scores it on the way, on held-out users who do not steer its training.

    Gives None where fitting holds nothing out: without early stopping, or on a log too small for it.
    """
    began = time.monotonic()
    trials: list[tuple[Evaluator, list[Placement], RunResult]] = []

    def on_trial(fitted: Model, holdout: Holdout) -> None:
        # The whole log decided whether repeats matter to the model, and the baselines must be run alike.
        seen = "keep" if fitted.scorer.data.repeats_matter else "hide"
        evaluator = Evaluator(holdout.split, holdout.test, [10], seen)
        placements = placements_of(evaluator)
        trials.append((evaluator, placements, _run_as_fitted(fitted, evaluator, placements)))

    model.fit(log, seed, on_trial=on_trial, **options)
    if not trials:
        return None
    evaluator, placements, trial = trials[-1]
    return _beside_baselines(model, evaluator, placements, replace(trial, seed=seed, seconds=time.monotonic() - began))


@checked
def evaluate(
    model: Model,
    events: Source | EventLog,
    *,
    split: str | None = None,
    share: float = 0.1,
    target: str = "next",
    k: int | Iterable[int] = 10,
    seen: str = "auto",
    negatives: int | None = None,
    protocol: str | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Comparison:
    """Scores a fitted model, beside the baselines, on those `events` that it has not learned from.

    A user whom the model knows starts from their stored history. With a `split` or a `protocol`, a copy of the model
    is instead trained on a part of `events`, with this `seed` and on this `device`. The rest is as in `compare`.
    """
    ks, later = list_lengths(k), numbered_like(events, model.log)
    if not len(later):
        raise InputError(f"{later.report.source} has no events to score the model on.")
    usual = asks_usual_question(target, seen, negatives, protocol)
    if split is not None or protocol is not None:
        asked = {"split": split or "auto", "share": share, "target": target, "k": k, "seen": seen}
        evaluator = evaluator_for(with_cold_start_items(later), protocol, negatives=negatives, **asked)
        note = "These figures are of a copy with the same settings, trained without the held-out events."
        placements = placements_of(evaluator) if usual else []
        own = run_model(model, evaluator, seed, placements, device=device, progress=progress)
        return _beside_baselines(model, evaluator, placements, own, [note])
    parts, notes = split_after_training(model.log, later)
    cases = cases_of(parts, target)
    if not len(cases):
        reasons = " ".join(notes) or "No event in it has a value and follows an earlier one of the same user."
        raise InputError(
            f"Nothing in {later.report.source} can test this model. {reasons} Give later events, or add "
            f"{option('split', 'time')} (or last, or user) to train the same model again on the older part "
            "and score it on the rest."
        )
    evaluator = Evaluator(parts, cases, ks, seen, negatives)
    placements = placements_of(evaluator) if usual else []
    return _beside_baselines(
        model, evaluator, placements, _run_as_fitted(model, evaluator, placements, progress), notes
    )


def _run_as_fitted(
    model: Model, evaluator: Evaluator, placements: list[Placement], progress: bool = False
) -> RunResult:
    lists = evaluator.recommend(model, progress)
    placed = lists_by_placement(model.scorer, placements, max(evaluator.ks), progress)
    return RunResult(None, None, model.settings.model_dump(), model.record, lists, placed=placed)


def _beside_baselines(
    model: Model, evaluator: Evaluator, placements: list[Placement], own: RunResult, notes: Iterable[str] = ()
) -> Comparison:
    kinds = [kind for kind in (Popular, Repeat) if kind.name != model.name]
    rules = {kind.name: run_model(kind(), evaluator, 0, placements_for(kind.name, placements)) for kind in kinds}
    rules |= run_baselines(evaluator, placements, without={*rules, model.name} & set(COUNTS))
    others = {name: [run] for name, run in rules.items() if name in COUNTS}
    # If the model is a baseline itself, the other one cannot be called the best.
    baselines, reference = (list(others), None) if len(kinds) > 1 else ([], kinds[0].name)
    runs = {model.name: [own]}
    by_placement = placement_results(evaluator, placements, runs, rules)
    return Comparison(evaluator, runs | others, baselines, reference, list(notes), by_placement=by_placement)

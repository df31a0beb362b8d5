"""One model beside the rules of thumb: while it is fitted, or afterwards on later events."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sparrec.arguments import checked
from sparrec.data import EventLog
from sparrec.data.holdout import Holdout
from sparrec.errors import InputError
from sparrec.evaluation.comparison import Comparison
from sparrec.evaluation.exam import Exam, cases_of, list_lengths
from sparrec.evaluation.field import Model
from sparrec.evaluation.later import continued, with_new_items
from sparrec.evaluation.protocols import exam_of
from sparrec.evaluation.results import Attempt
from sparrec.evaluation.runner import attempt
from sparrec.io.tables import Source
from sparrec.models.baselines.popular import Popular
from sparrec.models.baselines.repeat import Repeat
from sparrec.spelling import option


@checked
def fit_and_compare(model: Model, log: EventLog, seed: int = 0, **options: Any) -> Comparison | None:
    """Fits the model as `fit` does, and scores it on the way, on held-out users who do not steer its training.

    Gives None where fitting holds nothing out: without early stopping, or on a log too small for it.
    """
    began = time.monotonic()
    trials: list[tuple[Exam, Attempt]] = []

    def on_trial(fitted: Model, holdout: Holdout) -> None:
        # The whole log decided whether repeats matter to the model, and the rules must be asked in the same way.
        exam = Exam(holdout.split, holdout.test, [10], "keep" if fitted.knowledge.repeats_matter else "hide")
        trials.append((exam, _as_it_stands(fitted, exam)))

    model.fit(log, seed, on_trial=on_trial, **options)
    if not trials:
        return None
    exam, trial = trials[-1]
    return _beside_rules(model, exam, replace(trial, seed=seed, seconds=time.monotonic() - began))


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
    """Scores a fitted model, beside the rules of thumb, on those `events` that it has not learned from.

    A user whom the model knows starts from their stored history. With a `split` or a `protocol`, a copy of the model
    is instead trained on a part of `events`, with this `seed` and on this `device`. The rest is as in `compare`.
    """
    ks, later = list_lengths(k), model.knowledge.read(events)
    if not len(later):
        raise InputError(f"{later.report.source} has no events to score the model on.")
    if split is not None or protocol is not None:
        asked = {"split": split or "auto", "share": share, "target": target, "k": k, "seen": seen}
        exam = exam_of(with_new_items(later), protocol, negatives=negatives, **asked)
        note = "These figures are of a copy with the same settings, trained without the held-out events."
        return _beside_rules(model, exam, attempt(model, exam, seed, device=device, progress=progress), [note])
    parts, notes = continued(model.log, later)
    cases = cases_of(parts, target)
    if not len(cases):
        reasons = " ".join(notes) or "No event in it has a value and follows an earlier one of the same user."
        raise InputError(
            f"Nothing in {later.report.source} can test this model. {reasons} Give later events, or add "
            f"{option('split', 'time')} (or last, or user) to train the same model again on the older part "
            "and score it on the rest."
        )
    exam = Exam(parts, cases, ks, seen, negatives)
    return _beside_rules(model, exam, _as_it_stands(model, exam, progress), notes)


def _as_it_stands(model: Model, exam: Exam, progress: bool = False) -> Attempt:
    return Attempt(None, None, model.settings.model_dump(), model.record, exam.ask(model, progress))


def _beside_rules(model: Model, exam: Exam, own: Attempt, notes: Iterable[str] = ()) -> Comparison:
    rules = {rule.name: [attempt(rule(), exam)] for rule in (Popular, Repeat) if rule.name != model.name}
    if len(rules) < 2:  # the model is a rule itself, so the other one cannot be called the best
        return Comparison(exam, {model.name: [own]} | rules, chosen_reference=next(iter(rules)), notes=list(notes))
    return Comparison(exam, {model.name: [own]} | rules, list(rules), notes=list(notes))

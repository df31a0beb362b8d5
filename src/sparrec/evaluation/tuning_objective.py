"""What a trial learns from and is scored on. Neither holds anything that a model is later tested on."""

from collections.abc import Callable
from typing import Any

from sparrec.data import EventLog
from sparrec.data.holdout import hold_out
from sparrec.data.splits import by_item
from sparrec.errors import InputError
from sparrec.evaluation.evaluator import split_log
from sparrec.fitting import MAX_VALIDATION_ITEMS, audience_score, validation_score
from sparrec.recommender import Recommender

Objective = Callable[..., float]  # fits a model, with options of `fit`, and gives its score


def objective_for(kind: type[Recommender[Any]], log: EventLog) -> Objective:
    objective = _audiences(log) if kind.scorer_type.needs_attributes else _next_items(log)
    if objective is None:
        raise InputError(f"{log.report.source} is too small to tune on. Train with the default settings.")
    return objective


def _next_items(log: EventLog) -> Objective | None:
    """Without what `compare` holds out, and what `train` does. The newest of the rest are for validation."""
    tested = split_log(log).held | (outer.split.held if (outer := hold_out(log)) else False)
    inner = hold_out(log.select(~tested))
    if inner is None:
        return None

    def objective(model: Recommender[Any], **options: Any) -> float:
        model.fit(inner.split.train, validation=inner.validation, **options)
        return (validation_score(model.scorer, inner.validation) + validation_score(model.scorer, inner.test)) / 2

    return objective


def _audiences(log: EventLog) -> Objective | None:
    """Without the items that `compare_audiences` holds out. A fifth of the rest are for validation."""
    new = by_item(by_item(log).split.train, most=MAX_VALIDATION_ITEMS)
    if not len(new.items):
        return None
    return lambda model, **options: audience_score(model.fit(new.split.train, **options).scorer, new)

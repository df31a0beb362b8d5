"""The life cycle of every scorer: learn without the held-out events, validating on them, and then refit on all."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from sparrec.data import EventLog
from sparrec.data.holdout import Holdout, affordable, hold_out
from sparrec.data.memory import require_room_for
from sparrec.data.splits import Cases, NewItems, by_item
from sparrec.errors import InputError, notify
from sparrec.inference.audience import ReranksAudiences, top_users
from sparrec.inference.validation import lists_for
from sparrec.io.merge import merged
from sparrec.nn.item_features import item_features
from sparrec.pipeline.stage import FIRST_STAGE_SHARE, may_rerank, train_stage
from sparrec.ranking import Hits, Pairs, ndcg
from sparrec.scorer import Scorer, TrainingData, Validate
from sparrec.spelling import either, option
from sparrec.training import Run
from sparrec.training.warm_start import carried

MIN_VALIDATION_ITEMS, MAX_VALIDATION_ITEMS = 200, 2000
VALIDATION_SCORES = 2**28  # between those two limits, a validation of audiences takes about so many

OnTrial = Callable[[Holdout], None]


@runtime_checkable
class SelectsModels(Protocol):
    """It takes other scorers through `learn` and `refit`, and so divides the time and the validation itself."""

    def select(
        self, log: EventLog, run: Run, fresh: np.ndarray | None, validation: Cases | None, on_trial: OnTrial | None
    ) -> None: ...


def fit(
    scorer: Scorer[Any],
    log: EventLog,
    run: Run,
    previous: Scorer[Any] | None = None,
    validation: Cases | None = None,
    on_trial: OnTrial | None = None,
) -> None:
    """Fits a new scorer. The arguments are as in `Recommender.fit`."""
    log, fresh = log if scorer.builds_lists else log.unserved(), None
    if previous is not None:
        warm_start(scorer, previous)
        log, fresh = _with_earlier_events(previous, log)
    scorer.settings = scorer.settings_for(log)
    check_memory(scorer, log, run)
    if scorer.needs_attributes:
        _check_attributes(scorer, log)

    # A given generator may have learned every event that could be held out.
    holds_out = scorer.validates and not (validation and getattr(scorer.settings, "generator", None))
    two_stages = holds_out and may_rerank(scorer, log)
    if not two_stages and previous is None:
        _tell_of_unused_stage(scorer, log, holds_out)

    if isinstance(scorer, SelectsModels):
        scorer.select(log, run, fresh, validation, on_trial)
    elif two_stages:
        _fit_in_two_stages(scorer, log, run, fresh, validation, on_trial)
    elif not scorer.validates or validation is not None:
        cases = validation if scorer.validates else None
        learn(scorer, TrainingData(log), run, _validating(scorer, cases, run))
    elif scorer.needs_attributes:
        _fit_without_some_items(scorer, log, run)
    else:
        _fit_without_newest_events(scorer, log, run, fresh, on_trial)

    for part in (scorer, *scorer.parts):
        part.previous = None
    if log.served is not None:  # a recorded list is no part of anyone's history
        scorer.data = TrainingData(log.unserved())


def learn(scorer: Scorer[Any], data: TrainingData, run: Run, validate: Validate | None = None) -> None:
    scorer.data = data
    # All processes must choose alike, so the score of rank 0 counts.
    scorer.learn(run, validate and (lambda: run.process_group.broadcast(validate())))


def refit(scorer: Scorer[Any], data: TrainingData, run: Run, holdout: Holdout) -> None:
    scorer.data = data
    scorer.refit(run, holdout)


def warm_start(scorer: Scorer[Any], previous: Scorer[Any]) -> None:
    """Makes the settings and the weights of `previous` the start of the next learning."""
    if previous.name != scorer.name:
        raise InputError(
            f"{scorer.name} cannot go on from a model of {previous.name}. "
            f"Train {previous.name}, or leave out {option('start_from')}."
        )
    scorer.previous, scorer.requested = previous, carried(scorer.requested, previous, scorer.has_weights)


def check_memory(scorer: Scorer[Any], log: EventLog, run: Run) -> None:
    """Refuses to train with settings that cannot fit in memory."""
    on_cpu = run.device == "cpu" or not scorer.has_weights
    require_room_for(scorer.name, len(log), scorer.memory_needs(log) if on_cpu else {})


def validation_score(scorer: Scorer[Any], cases: Cases) -> float:
    """The mean of NDCG@10 over all cases and of NDCG@10 weighted by value."""
    cases = cases.ahead(scorer.log.lengths) if scorer.top_n else cases
    log, rows = cases.queries.log, cases.rows
    scores = ndcg(Hits.of(lists_for(scorer, cases, 10), Pairs(rows, log.items[cases.answers]), 10))
    values = np.bincount(rows, scorer.worth(log)[cases.answers]) / np.bincount(rows)
    return float(scores.mean() + np.average(scores, weights=values if values.any() else None)) / 2


def audience_score(scorer: Scorer[Any], new: NewItems) -> float:
    """The mean NDCG@10 of these items' audiences."""
    lists = top_users(scorer, new.items, 10, seen="keep")[0].items
    return float(ndcg(Hits.of(lists, Pairs(*new.fans), 10)).mean())


def _validating(scorer: Scorer[Any], cases: Cases | None, run: Run) -> Validate | None:
    run.cases, run.validation = len(cases or ()), cases
    return partial(validation_score, scorer, cases) if cases else None


def _fit_without_newest_events(
    scorer: Scorer[Any], log: EventLog, run: Run, fresh: np.ndarray | None, on_trial: OnTrial | None
) -> None:
    if (holdout := hold_out(log, fresh)) is None:
        learn(scorer, TrainingData(log), run)
        return
    if not scorer.top_n:  # which asks each user only once
        holdout = replace(holdout, validation=affordable(holdout.validation, run.time_limit))
    data, run.refit_follows = TrainingData(holdout.split.train, log.repeat_share), True
    learn(scorer, data, run, _validating(scorer, holdout.validation, run))
    if on_trial:
        on_trial(replace(holdout, test=affordable(holdout.test, run.time_limit)))
    refit(scorer, TrainingData(log), run, holdout)


def _fit_in_two_stages(
    scorer: Scorer[Any],
    log: EventLog,
    run: Run,
    fresh: np.ndarray | None,
    validation: Cases | None,
    on_trial: OnTrial | None,
) -> None:
    """The re-ranker may not learn from a caller's `validation`, so events are held out for it all the same."""
    if (holdout := hold_out(log, fresh)) is None:
        learn(scorer, TrainingData(log), run, _validating(scorer, validation, run))
        train_stage(scorer, None, run, scorer.top_n).finish(scorer)
        return
    cases = validation or (holdout.validation if scorer.top_n else affordable(holdout.validation, run.time_limit))
    first = replace(run, time_limit=run.time_limit and FIRST_STAGE_SHARE * run.time_limit, refit_follows=True)
    learn(scorer, TrainingData(holdout.split.train, log.repeat_share), first, _validating(scorer, cases, first))
    stage = train_stage(scorer, holdout, run, scorer.top_n)
    if on_trial and validation is None:
        with stage.on_trial(scorer):
            on_trial(replace(holdout, test=affordable(holdout.test, run.time_limit)))
    last = replace(first, time_limit=run.time_limit and max(1e-3, run.time_limit - stage.counting))
    refit(scorer, TrainingData(log), last, holdout)
    stage.finish(scorer)


def _fit_without_some_items(scorer: Scorer[Any], log: EventLog, run: Run) -> None:
    """For a cold-start model. No next item is left for `on_trial` to ask about."""
    most = int(np.clip(VALIDATION_SCORES // len(log.users), MIN_VALIDATION_ITEMS, MAX_VALIDATION_ITEMS))
    new = by_item(log, most=most)
    if not len(new.items):
        learn(scorer, TrainingData(log), run)
        return
    learn(scorer, TrainingData(new.split.train, log.repeat_share), run, partial(audience_score, scorer, new))
    if isinstance(scorer, ReranksAudiences):
        scorer.train_audience_reranker(new, run)
    no_cases = new.split.futures(np.zeros(len(log), dtype=bool))
    refit(scorer, TrainingData(log), run, Holdout(new.split, no_cases, no_cases))


def _with_earlier_events(previous: Scorer[Any], log: EventLog) -> tuple[EventLog, np.ndarray]:
    """Also marks the events that `previous` lacks."""
    log, fresh = merged(previous.log, log)
    if not log.in_state.any():
        raise InputError("Without the erased users, no event with a value is left to learn from.")
    if not fresh.any():
        notify(f"The model already has every event of {log.report.source}, so it only trains on those again.")
    if any(part.index for part in previous.parts):
        notify("Training moves the item embeddings, so the new model has no index. Run `sparrec index` on it.")
    return log, fresh


def _tell_of_unused_stage(scorer: Scorer[Any], log: EventLog, holds_out: bool) -> None:
    if not holds_out and scorer.requested.model_dump(exclude_unset=True).get("rerank"):
        notify("No events are held out for a re-ranker to learn from, so rerank=true has no effect.")
    if log.context_columns or log.user_table:
        notify(f"This {scorer.name} model has no re-ranker, so attributes and context count only for new users.")


def _check_attributes(scorer: Scorer[Any], log: EventLog) -> None:
    if not (log.values > 0).any():
        raise InputError(
            f"{scorer.name} learns from likes, and {log.report.source} has none. Try a lower {option('liked')}."
        )
    if not getattr(scorer.settings, "attributes", True):
        raise InputError(f"{scorer.name} knows an item by its attributes alone. Leave out attributes=false.")
    features = item_features(log.catalog.columns, len(log.catalog))
    if not len(features.tokens) and not features.vectors.any():
        raise InputError(
            f"{scorer.name} needs the items' attributes, and this log has none that it can use. Give an items file "
            f"({option('items')}) with item_id and a column of categories, lists or numbers whose values several "
            "items share, or add pictures or text "
            f"({either(python='with_images, with_text', command='--images, --text')})."
        )

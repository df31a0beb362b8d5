"""The simple rules that each placement is measured against, fitted on the model's own training events."""

import time
from collections.abc import Collection
from functools import partial

import numpy as np

from sparrec.data.holdout import hold_out
from sparrec.data.placements import NEXT
from sparrec.evaluation.evaluator import Evaluator
from sparrec.evaluation.model_selection import Model
from sparrec.evaluation.placements import BESTSELLERS, Placement, lists_by_placement
from sparrec.evaluation.results import RunResult
from sparrec.fitting import learn, validation_score
from sparrec.models.baselines.popularity import Popular
from sparrec.models.registry import model_class
from sparrec.scorer import TrainingData
from sparrec.training import Run

COUNTS = ("popular", "repeat", "habit")  # they have settings to choose, and may be in a comparison already
TUNING_CASES = 1000


def placements_for(baseline: str, placements: list[Placement]) -> list[Placement]:
    return [placement for placement in placements if baseline in placement.baselines]


def run_baselines(evaluator: Evaluator, placements: list[Placement], without: Collection[str]) -> dict[str, RunResult]:
    """Each answers only the placements whose baseline it is."""
    names = dict.fromkeys(name for placement in placements for name in placement.baselines if name not in without)
    if not names:
        return {}
    data, runs = TrainingData(evaluator.split.train.unserved()), {}
    holdout = hold_out(data.log) if names.keys() & COUNTS else None
    for name in names:
        began, model, own = time.monotonic(), _baseline(name, data), placements_for(name, placements)
        scorer, run = model.scorer, Run(progress=False)
        if holdout and name in COUNTS:
            cases = holdout.validation.sample(TUNING_CASES, np.random.default_rng(0))
            older = TrainingData(holdout.split.train, data.log.repeat_share)
            learn(scorer, older, run, partial(validation_score, scorer, cases))
        learn(scorer, data, run)
        seconds = time.monotonic() - began
        lists = evaluator.recommend(model) if own[0].name == NEXT else np.empty((0, 0))
        placed = lists_by_placement(scorer, own, max(evaluator.ks))
        runs[name] = RunResult(0, seconds, model.settings.model_dump(), [], lists.astype(np.int32), placed=placed)
    return runs


def _baseline(name: str, data: TrainingData) -> Model:
    if name == BESTSELLERS:
        return Popular(period="all" if data.log.times is None else "recent")
    return model_class(name)()

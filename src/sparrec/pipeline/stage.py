"""The re-ranker's place in a fit: between learning without the held-out events and learning from all.

At that point the first stage has not seen those events, so no second training is needed to find such events.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit, logsumexp

from sparrec.data import EventLog
from sparrec.data.holdout import Holdout
from sparrec.data.placements import NEW, first_order_cases, mostly_orders
from sparrec.data.splits import Cases
from sparrec.errors import notify
from sparrec.inference.audience import ReranksAudiences
from sparrec.pipeline.examples import MOST_NUMBERS, as_requests, cases_for, examples_of, joined, spreads_of
from sparrec.pipeline.factors import MOST_EVENTS
from sparrec.pipeline.networks import FactorNetworks
from sparrec.pipeline.periods import COUNTED_A_SECOND, MOST_CASES, periods, refitted
from sparrec.pipeline.registry import MOST_COLUMNS, Layout, built, fits, item_layout, segment_layout
from sparrec.pipeline.reranker import Features, Reranker
from sparrec.pipeline.training import PHASE, Examples, train
from sparrec.scorer import Outcome, Scorer
from sparrec.torch_defaults import inferring
from sparrec.training import PhaseRecord, Run

FIRST_STAGE_SHARE = 0.85  # of a time limit, for what comes before the re-ranker
CANDIDATES_SHARE, TRAINING_SHARE = 0.3, 0.55  # of the time that is then left, by which each must have ended
ENOUGH_TO_REPLACE = 0.5  # of the cases of an earlier model's re-ranker
CALIBRATION_CASES = 512
EARLIER_PERIODS = 2


@dataclass(frozen=True)
class Stage:
    """What came of the attempt."""

    record: PhaseRecord
    reranker: Reranker | None = None
    for_trial: Reranker | None = None  # it knows nothing of the holdout's test cases
    counting: float = 0.0  # the seconds to leave for `finish`

    @contextmanager
    def on_trial(self, scorer: Scorer[Any]) -> Iterator[None]:
        scorer.reranker = self.for_trial
        try:
            yield
        finally:
            scorer.reranker = None

    def finish(self, scorer: Scorer[Any]) -> None:
        """Hands the re-ranker to a scorer that has learned all events, with their counts."""
        scorer.record = [*scorer.record, self.record]
        if self.reranker is not None:
            scorer.reranker = replace(self.reranker, features=self.reranker.features.counted_in(scorer.data))


def may_rerank(scorer: Scorer[Any], log: EventLog) -> bool:
    return bool(segment_layout(log)) if scorer.reranks is None else scorer.reranks


def modes_of(scorer: Scorer[Any]) -> list[str]:
    """The values of `seen` that it is asked with."""
    return ["keep"] * scorer.data.repeats_matter + ["hide"] * (NEW not in scorer.placements)


def train_stage(scorer: Scorer[Any], holdout: Holdout | None, run: Run, ahead: bool) -> Stage:
    """For a scorer that has learned all but the held-out events. With `ahead`, a case is about all later ones."""
    layout = (item_layout(scorer.data, scorer.named_factors) if scorer.reranks else {}) | segment_layout(scorer.log)
    earlier, count = _earlier(scorer), len(holdout.cases) if holdout else 0
    stage = Stage(PhaseRecord(PHASE))
    if min(len(scorer.log), MOST_EVENTS) > COUNTED_A_SECOND * run.seconds_left():
        stage.record.stopped_by = "time"
    elif holdout and not (earlier and count < ENOUGH_TO_REPLACE * earlier.cases):
        stage = _attempt(scorer, layout, holdout, run, ahead, max(count, earlier.cases if earlier else 0))
        _tell_of_unused_columns(scorer, layout)

    if earlier and not stage.record.epochs:
        if unused := [name for name in layout if name not in earlier.features.layout]:
            notify(f"The re-ranker is the earlier model's, which lacks {', '.join(unused)}. Train afresh to use that.")
        inherited = replace(earlier, features=earlier.features.counted_in(scorer.data))
        return Stage(PhaseRecord(PHASE), inherited, inherited)
    if scorer.previous is not None and scorer.previous.reranker and not stage.reranker:
        notify(f"Unlike the earlier model, this one has no re-ranker. {told(stage.record)}")
    return stage


def _attempt(scorer: Scorer[Any], layout: Layout, holdout: Holdout, run: Run, ahead: bool, cases: int) -> Stage:
    began = time.monotonic()
    features = Features(scorer.data, built(layout, scorer.data), np.zeros(0))
    counting = run.process_group.broadcast(time.monotonic() - began)
    own = Run(run.seed, progress=run.progress, time_limit=max(run.seconds_left() - counting, 1e-3))  # one process's
    record, spreads, trained = run.process_group.on_rank_zero(lambda: _trained(scorer, features, holdout, own, ahead))
    features = replace(features, spreads=spreads)
    reranker, for_trial = (found and Reranker(features, *found, cases) for found in trained or (None, None))
    return Stage(record, reranker, for_trial, counting if reranker else 0)


def _tell_of_unused_columns(scorer: Scorer[Any], layout: Layout) -> None:
    columns = scorer.log.catalog.attributes
    if scorer.named_factors is None and len(columns) > len(layout.keys() & columns.keys()) == MOST_COLUMNS:
        notify(f"The re-ranker reads the first {MOST_COLUMNS} usable columns of the items. Put the best ones first.")


def told(record: PhaseRecord) -> str:
    """What became of a re-ranker, in a sentence."""
    if not record.epochs:
        return f"There was {'no time' if record.stopped_by == 'time' else 'too little held out'} to train a re-ranker."
    score = _score(record)
    scores = f"{score:.3f} on held-out cases that it had not learned from, against {record.before:.3f} without it"
    if record.best_epoch:
        return f"A re-ranker was kept: NDCG@10 was {scores}."
    return f"The re-ranker was dropped, as it brought no clear gain: NDCG@10 was {scores}."


def all_outcomes(scorer: Scorer[Any]) -> list[Outcome]:
    """Those of a trained scorer's own stages, and then its re-ranker's."""
    scorer.data  # noqa: B018 (an untrained model says so)
    own, placed = scorer.outcomes(), [kept for other in scorer.placements.values() for kept in other.outcomes()]
    if (record := next((phase for phase in scorer.record[::-1] if phase.name == PHASE), None)) is None:
        return own + placed
    reranker = scorer.audience_reranker if isinstance(scorer, ReranksAudiences) else scorer.reranker
    return [*own, outcome_of("the re-ranker", record, reranker is not None), *placed]


def outcome_of(stage: str, record: PhaseRecord, kept: bool) -> Outcome:
    if record.epochs:
        return Outcome.compared(stage, kept, _score(record), record.before or 0.0)
    lack = "no time for it" if record.stopped_by == "time" else "too little was held out for it"
    return Outcome(stage, kept, "the earlier model's" if kept else lack)


def _score(record: PhaseRecord) -> float:
    return min(record.epochs, key=lambda epoch: epoch["loss"])["validation"]


def _earlier(scorer: Scorer[Any]) -> Reranker | None:
    """Of a warm start from the same first stages, if the log still has its columns."""
    previous = scorer.previous
    if previous is None or [part.name for part in previous.parts] != [part.name for part in scorer.parts]:
        return None
    return previous.reranker if previous.reranker and fits(previous.reranker.features.layout, scorer.log) else None


def _trained(
    scorer: Scorer[Any], features: Features, holdout: Holdout, run: Run, ahead: bool
) -> tuple[PhaseRecord, np.ndarray, list[tuple[FactorNetworks, float] | None]]:
    rng = np.random.default_rng(run.seed)
    if not len(cases := cases_for(scorer, holdout, ahead, rng)):
        return PhaseRecord(PHASE), features.spreads, []
    with inferring():
        features = replace(features, spreads=spreads_of(scorer, cases.queries))
        found = list(_examples(scorer, features, cases, holdout.tested, rng, run, not ahead))
    if not found:
        return PhaseRecord(PHASE), features.spreads, []
    examples, count = joined([own for own, _ in found]), sum(asked for _, asked in found)
    del found
    trained = train(examples, rng, count, lambda: run.seconds_left(TRAINING_SHARE), run.progress)
    return trained.record, features.spreads, [own and (own, calibration(own, examples, count)) for own in trained[:2]]


def _examples(
    scorer: Scorer[Any],
    features: Features,
    cases: Cases,
    second_half: np.ndarray,
    rng: np.random.Generator,
    run: Run,
    of_next: bool,
) -> Iterator[tuple[Examples, int]]:
    """Of the held-out cases. Where counts lead on orders, also of each user's first order after earlier cuts."""
    ask = partial(
        examples_of,
        second_half=second_half,
        rng=rng,
        has_time=lambda: run.seconds_left(CANDIDATES_SHARE) > 0,
        progress=run.progress,
        modes=modes_of(scorer),
    )
    yield from filter(None, [ask(scorer, features, cases)])
    if not (of_next and mostly_orders(scorer.log) and all(part.counts_events for part in scorer.parts)):
        return
    for split, past in periods(scorer.data, EARLIER_PERIODS):
        if len(past.log) > COUNTED_A_SECOND * run.seconds_left(CANDIDATES_SHARE):
            return
        earlier = refitted(scorer, past)
        cases = as_requests(earlier, first_order_cases(split).sample(MOST_CASES, rng), rng)
        yield from filter(None, [ask(earlier, features.counted_in(past), cases, most_numbers=MOST_NUMBERS // 2)])


def calibration(networks: FactorNetworks, examples: Examples, cases: int) -> float:
    """With it, the candidates' odds add up to about those of the right answers among them."""
    rows = slice(None, None, 1 + len(examples.scores) // CALIBRATION_CASES)
    logits = examples.scores[rows] + networks.terms([own[rows] for own in examples.features]).sum(0)
    candidates = np.isfinite(logits).sum(1).mean()
    rate = np.clip(np.count_nonzero(examples.gains) / cases / candidates, 1e-6, 0.5)
    return float(logit(rate) - np.median(logsumexp(logits, axis=1)) + np.log(candidates))

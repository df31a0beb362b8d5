"""A shop's further placements: new for you, and complete the basket. Each has its own candidates and re-ranker.

Their first stages only count, so they can be fitted at several cuts in time. The re-rankers learn from what followed
each cut, and are judged across periods, where a season's passing favourites cannot flatter them.
"""

import copy
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.placements import CART, NEW, cart_cases, first_time_cases, has_orders, mostly_orders
from sparrec.data.splits import Cases, Split
from sparrec.fitting import learn
from sparrec.model_file import restore_scorer, scorer_to_tree
from sparrec.models.auto.shortlist import affordable_items
from sparrec.models.registry import model_class
from sparrec.pipeline.examples import MOST_NUMBERS, as_requests, examples_of, joined
from sparrec.pipeline.networks import FactorNetworks
from sparrec.pipeline.periods import COUNTED_A_SECOND, MOST_CASES, periods, refitted
from sparrec.pipeline.registry import Layout, built, fits, item_layout, segment_layout
from sparrec.pipeline.reranker import Features, Reranker
from sparrec.pipeline.stage import calibration, outcome_of
from sparrec.pipeline.training import PHASE, Examples, train
from sparrec.progress import showing
from sparrec.ranking import FixedRanking, Mask, Ranked
from sparrec.scorer import Outcome, Scorer, TrainingData, Validate
from sparrec.settings import Settings
from sparrec.torch_defaults import inferring
from sparrec.training import PhaseRecord, Run

PERIODS = 3
SHARE, CANDIDATES_SHARE = 0.5, 0.6  # of the time limit, at most; and of that
CENTRING = 0.01  # keeps a score a rough probability, in a period that the networks have not seen
GROWTH = 1.5  # a warm start keeps the networks until the log has grown so much

EASE = {"l2": 500.0, "trend": 0.0, "density": 0.05}
EASE_ITEMS = 4000

Members = dict[str, dict[str, Any]]  # the settings of each first stage, the leader first


class Design(NamedTuple):
    words: str
    members: Callable[[EventLog, float], Members]  # for a log and a time limit
    depth: int  # the leader's candidates
    seen: str
    cases: Callable[[Split, np.random.Generator], list[Cases]]
    trust: float = (
        1.0  # the share of the networks' terms that is kept, as part of what they learn passes with its season
    )


def _for_new_items(log: EventLog, seconds: float) -> Members:
    """The SVD suits few users with long histories, and EASE many users with short ones."""
    items = min(affordable_items(log, seconds), EASE_ITEMS)
    return {"puresvd": {}} | ({"ease": EASE | {"max_items": items}} if items else {})


def _carts(split: Split, rng: np.random.Generator) -> list[Cases]:
    return [cart_cases(split, rng, guests, given=None) for guests in (True, False)]


DESIGNS = {
    NEW: Design("new for you", _for_new_items, 90, "hide", lambda split, _: [first_time_cases(split)], trust=0.75),
    CART: Design("carts", lambda *_: {"pairs": {}, "habit": {}}, 50, "keep", _carts),
}


class Placement(Scorer[Settings]):
    members: list[Scorer[Any]]

    @property
    def parts(self) -> list[Scorer[Any]]:
        return self.members

    @property
    def fallback(self) -> FixedRanking:
        return self.members[0].fallback

    def changed(self, change: Callable[[Scorer[Any]], None]) -> Self:
        placement = copy.copy(self)
        placement.members = [member.changed(change) for member in self.members]
        return placement

    def learn(self, run: Run, validate: Validate | None) -> None:
        members = DESIGNS[self.name].members(self.log, run.time_limit or np.inf)
        self.members = [model_class(name)(**settings).scorer for name, settings in members.items()]
        for member in self.members:
            learn(member, self.data, run)

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        return self.members[0].rank(queries, mask, k)

    def outcomes(self) -> list[Outcome]:
        words = DESIGNS[self.name].words
        stage = [outcome_of(f"the re-ranker for {words}", own, self.reranker is not None) for own in self.record]
        return [Outcome(f"{self.members[0].name} for {words}"), *stage]

    def recounted(self, data: TrainingData) -> Self:
        """The same networks, with first stages and counts from other events."""
        placement = refitted(self, data)
        if self.reranker is not None:
            placement.reranker = replace(self.reranker, features=self.reranker.features.counted_in(data))
        return placement

    def learned(self) -> dict[str, Any]:
        return {
            "members": [scorer_to_tree(member) for member in self.members],
            "reranker": self.reranker and self.reranker.to_tree(),
            "record": [vars(phase) for phase in self.record],
        }

    def restore(self, learned: dict[str, Any]) -> None:
        self.members = [model_class(tree["model"])(**tree["requested"]).scorer for tree in learned["members"]]
        for member, tree in zip(self.members, learned["members"], strict=True):
            restore_scorer(member, tree, self.data)
        self.reranker = learned["reranker"] and Reranker.from_tree(learned["reranker"], self.data)
        self.record = [PhaseRecord(**phase) for phase in learned["record"]]


def supported(data: TrainingData) -> list[str]:
    """Where visits and views make up the log, or nothing comes twice, the main model is the one for new items."""
    return [NEW] * (mostly_orders(data.log) and data.repeats_matter) + [CART] * has_orders(data.log)


def with_progress(names: Collection[str], run: Run) -> Iterator[str]:
    with showing("Counting orders", run.progress and bool(names)) as advance:
        for at, name in enumerate(names):
            advance(at / len(names), f"for {DESIGNS[name].words}")
            yield name


def train_placements(
    data: TrainingData, run: Run, earlier: dict[str, Placement], reranks: bool
) -> dict[str, Placement]:
    """From these events alone, within a share of the run's time. `earlier` has a warm start's placements."""
    placements, waiting = {}, list[Placement]()
    for name in with_progress(supported(data), run):
        known = earlier[name].reranker if name in earlier and reranks else None
        if known and len(data.log) < GROWTH * known.cases and fits(known.features.layout, data.log):
            placements[name] = earlier[name].recounted(data)
        else:
            placements[name] = Placement(name, Settings())
            learn(placements[name], data, replace(run, progress=False))
            waiting.append(placements[name])
    if waiting and reranks:
        layout = item_layout(data, as_sets=True) | segment_layout(data.log)
        own = Run(run.seed, progress=run.progress, time_limit=max(run.seconds_left(SHARE), 1e-3))  # one process's
        results = run.process_group.on_rank_zero(lambda: list(_trained(waiting, layout, data, own)))
        for placement, (record, found) in zip(waiting, results, strict=True):
            placement.record = [record]
            placement.reranker = found and Reranker(_features(placement, layout), *found, len(data.log))
    for placement in waiting:
        if placement.reranker is None:  # nothing else would use the others' candidates
            del placement.members[1:]
    return placements


def _features(placement: Placement, layout: Layout) -> Features:
    data = placement.data
    return Features(data, built(layout, data), np.zeros(len(placement.members), "f"), DESIGNS[placement.name].depth)


def _trained(
    placements: list[Placement], layout: Layout, data: TrainingData, run: Run
) -> Iterator[tuple[PhaseRecord, tuple[FactorNetworks, float] | None]]:
    rng = np.random.default_rng(run.seed)
    found, in_time = _examples(placements, layout, data, rng, run)
    for at, placement in enumerate(placements):
        if not (parts := found.pop(placement.name)):
            yield PhaseRecord(PHASE, stopped_by="epochs" if in_time else "time"), None
            continue
        examples, count = joined([own for own, _ in parts]), sum(asked for _, asked in parts)
        del parts
        if examples.second_half.all():  # there was one period only
            examples = examples._replace(second_half=examples.groups % 2 == 1)
        own = Run(time_limit=max(run.seconds_left() / (len(placements) - at), 1e-3))
        networks, _, record = train(examples, rng, count, own.seconds_left, run.progress, CENTRING)
        networks = networks and networks.scaled(DESIGNS[placement.name].trust)
        yield record, networks and (networks, calibration(networks, examples, count))


@inferring()
def _examples(
    placements: list[Placement], layout: Layout, data: TrainingData, rng: np.random.Generator, run: Run
) -> tuple[dict[str, list[tuple[Examples, int]]], bool]:
    """Of each period that there is time for, and whether that was all. The newest one's are the second half."""
    found: dict[str, list[tuple[Examples, int]]] = {own.name: [] for own in placements}
    for period, (split, past) in enumerate(periods(data, PERIODS)):
        if len(split.train) > COUNTED_A_SECOND * run.seconds_left(CANDIDATES_SHARE):
            return found, False
        for placement in (refitted(own, past) for own in placements):
            design = DESIGNS[placement.name]
            features, kinds = _features(placement, layout), design.cases(split, rng)
            for cases in kinds:
                cases = as_requests(placement, cases.sample(MOST_CASES // len(kinds), rng), rng)
                examples = examples_of(
                    placement,
                    features,
                    cases,
                    np.full(len(cases.queries.log.users), period == 0),
                    rng,
                    lambda: run.seconds_left(CANDIDATES_SHARE) > 0,
                    run.progress,
                    [design.seen],
                    MOST_NUMBERS // (2 * len(kinds)),
                )
                found[placement.name] += [examples] if examples else []
    return found, True

"""The placements that a log supports, each with its test cases and the names of its baselines."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparrec.data.placements import CART, NEW, NEXT, cart_cases, first_time_cases, has_orders
from sparrec.data.ragged import offsets_of
from sparrec.data.splits import Cases, Split
from sparrec.evaluation.evaluator import Evaluator
from sparrec.inference.buy_again import ONLY, bought_in
from sparrec.inference.validation import lists_for
from sparrec.scorer import Scorer

AGAIN, GUEST_CART = "again", "guest_cart"
BESTSELLERS = "bestsellers"
MOST_USERS = 2500  # each has one case in each placement, so that all together cost about as much as one validation

Lists = dict[str, np.ndarray]  # by a placement's name: a list for each of its cases


@dataclass(frozen=True, eq=False)
class Placement:
    name: str
    title: str
    short_title: str  # for a narrow table
    cases: Cases
    seen: str
    baselines: tuple[str, ...]  # the best of these is the one to beat


def asks_usual_question(target: str | Cases, seen: str, negatives: int | None, protocol: str | None) -> bool:
    """Any of these options defines one test of the caller's own, which has no placements."""
    return (target, seen, negatives, protocol) == ("next", "auto", None, None)


def placements_of(evaluator: Evaluator) -> list[Placement]:
    """The evaluator's own comes first, and the others ask only its users. Empty if there is no other."""
    seen, rng = evaluator.seen, np.random.default_rng(0)
    repeats = seen == "keep" or (seen == "auto" and evaluator.data.repeats_matter)
    orders = has_orders(evaluator.split.train)
    # Where counts must move on with time, those of the split would tell nothing.
    if not (repeats or orders) or evaluator.cases.recounts is not None:
        return []
    users = rng.permutation(np.unique(evaluator.cases.queries.users))[:MOST_USERS]
    asked = np.repeat(np.isin(np.arange(len(evaluator.split.log.users)), users), evaluator.split.log.lengths)
    split = Split(evaluator.split.log.select(asked), evaluator.split.held[asked], evaluator.split.name)

    counts, others = ("popular", "repeat", "habit") if orders and repeats else ("popular", "repeat"), []
    if repeats:
        again = repeat_cases(split)
        others += [
            Placement(NEW, "New for you", "new for you", first_time_cases(split), "hide", (BESTSELLERS,)),
            Placement(AGAIN, "Buy it again", "buy it again", again[_one_each(again, rng)], ONLY, counts),
        ]
    if orders:
        # One seed gives both the same carts, so that they differ by the history alone.
        known, guests = (cart_cases(split, np.random.default_rng(0), guests) for guests in (False, True))
        rows = np.flatnonzero(known.queries.before_carts().ends > known.queries.starts)
        rows = rows[_one_each(known[rows], rng)]
        others += [
            Placement(CART, "Complete the basket", "cart", known[rows], seen, ("pairs",)),
            Placement(GUEST_CART, "Complete a guest's basket", "guest's cart", guests[rows], seen, ("pairs",)),
        ]
    others = [placement for placement in others if len(placement.cases)]
    step = "order" if orders else "item"
    return others and [Placement(NEXT, f"The next {step}", f"next {step}", evaluator.cases, seen, counts), *others]


def repeat_cases(split: Split) -> Cases:
    """Each held-out order, judged on the items that its user has bought before.

    It is asked for at its own time, as a shop would at the visit. At that of the order before, nothing would be due.
    """
    log, cases = split.log, split.next_steps()
    lines = np.flatnonzero(bought_in(log, log, np.arange(len(log))))
    pairs = log.owners[lines].astype(np.int64) << 32 | log.items[lines]
    _, firsts, pair = np.unique(pairs, return_index=True, return_inverse=True)
    repeated = np.isin(cases.answers, lines[log.baskets[lines] > log.baskets[lines[firsts[pair]]]])
    rows, counts = np.unique(cases.rows[repeated], return_counts=True)
    queries = cases.queries[rows]
    queries = replace(queries, times=None if log.times is None else log.times[queries.ends])
    return Cases(queries, offsets_of(counts), cases.answers[repeated])


def lists_by_placement(scorer: Scorer[Any], placements: Iterable[Placement], k: int, progress: bool = False) -> Lists:
    """Without those of the evaluator's own placement, which it asks for itself."""
    return {
        placement.name: lists_for(scorer, placement.cases, k, seen=placement.seen, progress=progress).astype(np.int32)
        for placement in placements
        if placement.name != NEXT
    }


def _one_each(cases: Cases, rng: np.random.Generator) -> np.ndarray:
    """The row of a random case of each user."""
    shuffled = rng.permutation(len(cases))
    return shuffled[np.unique(cases.queries.users[shuffled], return_index=True)[1]]

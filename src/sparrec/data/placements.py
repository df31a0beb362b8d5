"""The placements of a shop, and the test cases that held-out events make for each."""

from dataclasses import replace

import numpy as np

from sparrec.data.ids import Ids
from sparrec.data.log import EventLog
from sparrec.data.queries import Queries
from sparrec.data.ragged import blocks, marks_before, offsets_of, run_starts
from sparrec.data.splits import Cases, Split

NEXT, NEW, CART = "next", "new", "cart"  # the next order; new for you; complete the basket
ORDERS_MATTER_FROM = 0.02  # the share of the events that follow another line of their order
GIVEN = 3  # items in a test case's cart, or half of a smaller order


def has_orders(log: EventLog) -> bool:
    """Whether enough items are bought together to learn what completes a basket."""
    further = sum(np.count_nonzero(np.diff(log.baskets[block]) == 0) for block in blocks(len(log)))
    return bool(further >= ORDERS_MATTER_FROM * max(1, len(log)))


def mostly_orders(log: EventLog) -> bool:
    """Whether a basket has two lines or more on average, so that the order of events says little."""
    return bool(len(log) and log.baskets[-1] - log.baskets[0] + 1 <= len(log) / 2)


def first_order_cases(split: Split) -> Cases:
    """One for each user with a history at the split: their first order after it."""
    cases = split.next_steps()
    return cases[~split.held[cases.queries.ends - 1]]


def first_time_cases(split: Split) -> Cases:
    """One for each user with a history at the split, judged on all the items that they like later and had not met."""
    log = split.log
    pairs, relevant = log.owners.astype(np.int64) << 32 | log.items, split.held & log.valued
    met, later = np.sort(pairs[~split.held]), pairs[relevant]
    relevant[relevant] = met.searchsorted(later) == met.searchsorted(later, "right")
    cases, in_state = split.futures(relevant), marks_before(log.in_state)
    return cases[in_state[cases.queries.ends] > in_state[cases.queries.starts]]


def cart_cases(split: Split, rng: np.random.Generator, guests: bool = False, given: int | None = GIVEN) -> Cases:
    """One for each held-out order of several items. Some, drawn at random, are in the cart; the others are the answers.

    With `guests`, no case has a history. With `given=None`, carts are of all sizes, small ones more often.
    """
    log, lines = split.log, np.flatnonzero(split.held & split.log.valued)
    pairs, of_line = np.unique(log.baskets[lines].astype(np.int64) << 32 | log.items[lines], return_inverse=True)
    _, firsts, orders, sizes = np.unique(pairs >> 32, return_index=True, return_inverse=True, return_counts=True)
    counts = np.minimum(given, sizes // 2) if given else np.minimum(sizes ** rng.random(len(sizes)) // 1, sizes - 1)
    drawn = np.argsort(np.lexsort((rng.random(len(pairs)), orders))) - firsts[orders]
    asked, carted = np.zeros((2, len(log)), dtype=bool)
    asked[lines], carted[lines] = (counts > 0)[orders][of_line], (drawn < counts[orders])[of_line]

    # In each of those orders the cart comes first, so that a query ends in the middle of it.
    order, lines = np.arange(len(log)), np.flatnonzero(asked)
    order[lines] = lines[np.lexsort((log.items[lines], ~carted[lines], log.baskets[lines]))]
    log, carted = log.with_lines_at(order), carted[order]
    if guests:
        log, carted, asked = _of_guests(log.select(asked)), carted[asked], np.ones(len(lines), dtype=bool)
    answers = np.flatnonzero(asked & ~carted)
    firsts = np.flatnonzero(run_starts(log.baskets[answers]))
    ends = answers[firsts]
    in_cart = ends - log.baskets.searchsorted(log.baskets[ends])
    queries = Queries(log, log.offsets.searchsorted(ends, "right") - 1, ends, in_cart=in_cart)
    return Cases(queries, np.append(firsts, len(answers)), answers)


def _of_guests(log: EventLog) -> EventLog:
    """Each order is the only one of its user."""
    starts = run_starts(log.baskets)
    numbers = starts.cumsum(dtype=np.int32) - 1
    users, offsets = Ids([str(row) for row in range(starts.sum())]), offsets_of(np.bincount(numbers))
    return replace(log, users=users, offsets=offsets, visits=numbers, baskets=numbers, user_table=None)

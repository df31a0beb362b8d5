"""Ways to hold events out, and the test cases that held-out events make. No split divides a basket."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sparrec.data.log import EventLog
from sparrec.data.queries import Queries
from sparrec.data.ragged import blocks, marks_before, offsets_of, run_starts, spans
from sparrec.errors import InputError


@dataclass(frozen=True, eq=False)
class Cases:
    """Queries with their right answers: those of query i are at `answers[offsets[i]:offsets[i + 1]]` in the log."""

    queries: Queries
    offsets: np.ndarray
    answers: np.ndarray
    recounts: np.ndarray | None = None  # rising times, at each of which a model that counts events catches up

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, rows: np.ndarray) -> Self:
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        answers = self.answers[spans(starts, ends)[1]]
        return replace(self, queries=self.queries[rows], offsets=offsets_of(ends - starts), answers=answers)

    @property
    def rows(self) -> np.ndarray:
        """The query of each answer."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def ahead(self, known: np.ndarray) -> Self:
        """One case for each user, judged on all their later answers that have a value.

        It is their first case or, for a user with no `known` events, the one a third of the way through.
        """
        users, rows = self.queries.users, self.rows
        first, last = np.searchsorted(users, users), np.searchsorted(users, users, side="right")
        asked = np.where(known.take(users, mode="clip") > 0, first, (2 * first + last) // 3)[rows]
        kept = (rows >= asked) & (self.queries.log.values[self.answers] > 0)
        if not kept.any():
            return self
        chosen, counts = np.unique(asked[kept], return_counts=True)
        return replace(self, queries=self.queries[chosen], offsets=offsets_of(counts), answers=self.answers[kept])

    def ahead_of_several(self, count: int) -> Self:
        """Up to `count` of each user's cases, evenly apart, each judged on all their later answers with a value."""
        users, rows = self.queries.users, np.arange(len(self))
        first, last = np.searchsorted(users, users), np.searchsorted(users, users, side="right")
        chosen = np.flatnonzero(run_starts(first * count + (rows - first) * count // (last - first)))
        owners, places = spans(self.offsets[chosen], self.offsets[last[chosen]])
        valued = self.queries.log.values[self.answers[places]] > 0
        kept, counts = np.unique(owners[valued], return_counts=True)
        answers = self.answers[places[valued]]
        return replace(self, queries=self.queries[chosen[kept]], offsets=offsets_of(counts), answers=answers)

    def sample(self, limit: int, rng: np.random.Generator) -> Self:
        return self if len(self) <= limit else self[np.sort(rng.choice(len(self), limit, replace=False))]


@dataclass(frozen=True, eq=False)
class Split:
    log: EventLog
    held: np.ndarray  # marks the held-out events, which always end their user's history
    name: str

    @cached_property
    def train(self) -> EventLog:
        log = self.log.select(~self.held)
        # An update from the store must not skip what is held out here.
        return replace(log, report=replace(log.report, cursor={})) if log.report.cursor else log

    def next_steps(self, first_events: bool = False) -> Cases:
        """Each held-out basket or lone event, asked for from all that came before it.

        A user's first event has nothing before it, so that all models answer alike. It is asked only on request.
        """
        log = self.log
        cases = self._cases(log.baskets)
        if first_events:
            return cases
        in_state = marks_before(log.in_state)
        return cases[in_state[cases.queries.ends] > in_state[cases.queries.starts]]

    def futures(self, relevant: np.ndarray | None = None) -> Cases:
        """One list for each user at the split, judged on all their later events, or on the `relevant` ones."""
        return self._cases(self.log.owners.astype(np.int64) * 2 + self.held, relevant)

    def _cases(self, groups: np.ndarray, relevant: np.ndarray | None = None) -> Cases:
        log = self.log
        answers = np.flatnonzero(self.held & (log.in_state if relevant is None else relevant))
        firsts = np.flatnonzero(run_starts(groups[answers]))
        ends = np.searchsorted(groups, groups[answers[firsts]])
        queries = Queries(log, np.searchsorted(log.offsets, ends, side="right") - 1, ends)
        return Cases(queries, np.append(firsts, len(answers)), answers)


def by_time(log: EventLog, share: float = 0.1, cut: int | None = None) -> Split:
    """Holds out the newest `share` of the events, or those from the time `cut` on."""
    if log.times is None:
        raise InputError("A split by time needs a timestamp column. Use the split 'last' or 'user' instead.")
    check_share(share)
    if cut is None:
        times = _basket_times(log.times, log.baskets)
        # Events that share the time of the cut stay together, and something must be left to learn from.
        cut = max(int(times.min()) + 1, int(np.quantile(times, 1 - share, method="higher", overwrite_input=True)))
        del times
    return Split(log, _basket_times(log.times, log.baskets) >= cut, "time")


def _basket_times(times: np.ndarray, baskets: np.ndarray) -> np.ndarray:
    """For each event, when its basket began."""
    began = np.empty_like(times)
    for block in blocks(len(times)):
        firsts = np.flatnonzero(run_starts(baskets[block]))
        lengths = np.diff(firsts, append=len(baskets[block]))
        began[block] = np.repeat(times[np.searchsorted(baskets, baskets[block][firsts])], lengths)
    return began


def by_last_event(log: EventLog, users: np.ndarray | None = None) -> Split:
    """Holds out the last event or basket of each user who has an earlier one, or only of `users`."""
    state = log.select(log.in_state)
    users = np.arange(len(log.users)) if users is None else users
    users = users[state.lengths[users] > 0]
    first, last = state.baskets[state.offsets[users]], state.baskets[state.offsets[users + 1] - 1]
    held_from = np.full(len(log.users), np.iinfo(log.baskets.dtype).max, dtype=log.baskets.dtype)
    held_from[users[first < last]] = last[first < last]
    return Split(log, log.baskets >= np.repeat(held_from, log.lengths), "last")


def by_user(log: EventLog, share: float = 0.1, seed: int = 0) -> Split:
    """Holds out all events of a random `share` of the users."""
    check_share(share)
    active = np.random.default_rng(seed).permutation(np.flatnonzero(log.lengths))
    return Split(log, np.isin(log.owners, active[: max(1, round(share * len(active)))]), "user")


@dataclass(frozen=True, eq=False)
class NewItems:
    """A cold-start split: whole items are held out, to see whether a model finds the people who like them."""

    log: EventLog
    items: np.ndarray  # rising rows of the catalogue

    @cached_property
    def split(self) -> Split:
        """All events of these items are held out, wherever they stand in a history."""
        return Split(self.log, np.isin(self.log.items, self.items), "items")

    @cached_property
    def fans(self) -> tuple[np.ndarray, np.ndarray]:
        """A place in `items` and a user, once for each user who liked that item. Sorted by both."""
        log = self.log
        events = np.flatnonzero(self.split.held & (log.values > 0))
        pairs = np.unique(np.searchsorted(self.items, log.items[events]) << 32 | log.owners[events])
        return pairs >> 32, pairs & 0xFFFFFFFF


def by_item(log: EventLog, share: float = 0.2, seed: int = 0, most: int | None = None) -> NewItems:
    """A random `share` of the items that someone liked, rounded down, and at `most` so many."""
    check_share(share)
    liked = np.random.default_rng(seed).permutation(np.unique(log.items[log.values > 0]))
    return NewItems(log, np.sort(liked[: int(share * len(liked))][:most]).astype(np.int64))


def check_share(share: float) -> None:
    if not 0 < share < 1:
        raise InputError(f"The held-out share must be between 0 and 1, such as 0.1. It is {share}.")

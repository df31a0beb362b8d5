"""The newest events of a log, set aside while a model is fitted."""

from dataclasses import dataclass, replace

import numpy as np

from sparrec.data.log import EventLog
from sparrec.data.ragged import offsets_of
from sparrec.data.splits import Cases, Split, by_last_event, by_time

SHARE = 0.2
MAX_EVENTS = 50_000
MAX_USERS = 10_000
MAX_CASES = 10_000  # in each half
MAX_SCORES, LEAST_CASES = 2_000_000_000, 1_000  # each case scores every item, so a vast catalogue gets fewer
MAX_READ, LEAST_OWN_CASES = 1_000_000, 10  # a user's cases times their events, so that no crawler rules the score
MAX_RECOUNTS, LEAST_RECOUNTS, MAX_RECOUNTED = 24, 4, 20_000_000  # each reads the log again, so a large one gets fewer
CASES_A_SECOND, CASES_IN_A_HURRY = 100, 500  # a short time limit cannot afford long validations


@dataclass(frozen=True, eq=False)
class Holdout:
    """Half of the held-out users steer training. The other half play no part in it, so their score is fair."""

    split: Split
    validation: Cases
    test: Cases
    every: Cases | None = None  # where those two are samples

    @property
    def cases(self) -> Cases:
        """Of both halves."""
        return self.validation if self.every is None else self.every

    @property
    def tested(self) -> np.ndarray:
        """Marks the users of the second half. Those in neither sample are shared out."""
        tested = np.arange(len(self.split.log.users)) % 2 == 1
        tested[self.validation.queries.users], tested[self.test.queries.users] = False, True
        return tested


def affordable(cases: Cases, time_limit: float | None) -> Cases:
    most = max(CASES_IN_A_HURRY, CASES_A_SECOND * (time_limit or np.inf))
    return cases.sample(int(min(most, len(cases))), np.random.default_rng(0))


def hold_out(log: EventLog, fresh: np.ndarray | None = None) -> Holdout | None:
    """The same for every model and seed. None if fewer than two users have an event to predict.

    For a model that has learned some of the events already, `fresh` marks the others, which alone are a fair test.
    """
    rng, free, users = np.random.default_rng(0), np.ones(len(log), dtype=bool), log.lengths > 1
    if fresh is not None:
        learned = offsets_of(~fresh)
        free = learned[:-1] == learned[log.offsets[1:]][log.owners]  # nothing learned from here to the user's last
        users &= np.bincount(log.owners, free, len(users)) > 0
    if log.times is not None and free.any():
        split = by_time(log, min(SHARE * free.mean(), MAX_EVENTS / len(log)))
        if holdout := _halve(split, free, rng):
            return holdout
    return _halve(by_last_event(log, rng.permutation(np.flatnonzero(users))[:MAX_USERS]), free, rng)


def _halve(split: Split, free: np.ndarray, rng: np.random.Generator) -> Holdout | None:
    split = replace(split, held=split.held & free)
    cases = _in_step_with_time(split.next_steps()) if split.name == "time" else split.next_steps()
    users = rng.permutation(np.unique(cases.queries.users))[:MAX_USERS]
    if len(users) < 2 or not split.train.in_state.any():
        return None
    cases = _thinned(cases, rng)
    validation, test = (cases[np.isin(cases.queries.users, half)] for half in (users[::2], users[1::2]))
    most = min(MAX_CASES, max(LEAST_CASES, MAX_SCORES // len(split.log.catalog)))
    return Holdout(split, validation.sample(most, rng), test.sample(most, rng), cases.sample(3 * most, rng))


def _thinned(cases: Cases, rng: np.random.Generator) -> Cases:
    """With only a sample of the cases of each very long history."""
    users = cases.queries.users
    most = np.maximum(LEAST_OWN_CASES, MAX_READ // cases.queries.log.lengths[users])
    if (np.bincount(users)[users] <= most).all():
        return cases
    shuffled = np.lexsort((rng.random(len(users)), users))
    return cases[np.sort(shuffled[np.arange(len(users)) - np.searchsorted(users, users) < most])]


def _in_step_with_time(cases: Cases) -> Cases:
    """Where items are short-lived, counts from the split soon say nothing. Only cases with fresh ones are kept."""
    log = cases.queries.log
    if log.times is None or not len(cases) or not (life := log.short_life):
        return cases
    times = log.times[cases.queries.ends]
    first, span = times.min(), max(0, log.now - times.min())
    most = np.clip(MAX_RECOUNTED // len(log), LEAST_RECOUNTS, MAX_RECOUNTS)
    step = max(life / 2, (span + 1) / most)
    recounts = first + step * np.arange(span // step + 1)
    fresh = times - recounts[recounts.searchsorted(times, "right") - 1] <= life / 2
    return replace(cases[fresh], recounts=recounts)

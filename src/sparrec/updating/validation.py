"""Whether an update did harm. The new events cannot tell, as a model that has learned a broken day fits that day."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparrec.data import EventLog, Queries
from sparrec.data.histories import histories_of
from sparrec.data.queries import with_request
from sparrec.data.ragged import offsets_of, spans
from sparrec.data.splits import Cases
from sparrec.inference.lists import top_items
from sparrec.ranking import Hits, Pairs, ndcg
from sparrec.scorer import Scorer
from sparrec.torch_defaults import inferring

USERS, LEAST_USERS, LAUNCH_USERS = 300, 30, 5
LATEST, RECENT_SHARE = 500, 0.25  # events of a history; of the users, those who were last active
TOLERANCE, STANDARD_ERRORS = (
    0.15,
    3.0,
)  # a clear loss is beyond both. Sound updates lose a little of what was memorised.
FORESEEN = 0.5  # of the updated model's score on the new events, which the earlier one reaches where tastes only drift


class Comparison(NamedTuple):
    """NDCG@10 of the earlier and the updated model, paired by user."""

    before: np.ndarray
    after: np.ndarray

    @property
    def clearly_worse(self) -> bool:
        losses = self.before - self.after
        if len(losses) < LEAST_USERS:
            return False
        error = losses.std(ddof=1) / np.sqrt(len(losses))
        return bool(losses.mean() > max(TOLERANCE * self.before.mean(), STANDARD_ERRORS * error))

    @property
    def is_drift(self) -> bool:
        """On new events: whether they are such as the earlier model expected, and the update suits them better."""
        return (
            len(self.before) >= LEAST_USERS and FORESEEN * self.after.mean() <= self.before.mean() < self.after.mean()
        )


def judged(
    earlier: Scorer[Any], updated: Scorer[Any], users: np.ndarray, rng: np.random.Generator
) -> tuple[Comparison, bool]:
    """Both models on the last order or event of recent users, and whether to refuse. `users` have new events.

    Each user counts once, so that no bot outweighs the others. Where users repeat themselves, their habits would hide
    the harm to their lists of new items, so those are judged too.
    """
    old, new = _last_steps(earlier.log, _recent_users(earlier.log), rng), _last_steps(updated.log, users, rng)
    short_lived, passed = bool(earlier.log.short_life), []  # yesterday's news is rightly forgotten
    allowed = np.ones(len(updated.log.catalog), dtype=bool) if short_lived else ~_launched(earlier, updated, users)
    for seen in ["keep", "hide"] if earlier.data.repeats_matter else ["hide"]:
        scores = _compared(earlier, updated, new if short_lived else old, seen, allowed)
        if scores.clearly_worse and (short_lived or not _compared(earlier, updated, new, seen).is_drift):
            return scores, True
        passed.append(scores)
    return passed[0], False


def _launched(earlier: Scorer[Any], updated: Scorer[Any], users: np.ndarray) -> np.ndarray:
    """Marks the items that are newly listed, or that several users now chose first. No old case could ask for them."""
    log, catalog, before = histories_of(updated.log, users), updated.log.catalog, earlier.data.counts
    chosen = np.bincount(log.items[log.earlier < 0], minlength=len(catalog)) >= LAUNCH_USERS
    return np.append(chosen[: len(before)] & (before == 0), (chosen | catalog.listed)[len(before) :])


def _recent_users(log: EventLog) -> np.ndarray:
    users = np.flatnonzero(log.lengths > 1)
    if log.times is None:
        return users
    return users[np.argsort(-log.times[log.offsets[users + 1] - 1])[: max(USERS, int(RECENT_SHARE * len(users)))]]


def _last_steps(log: EventLog, users: np.ndarray, rng: np.random.Generator) -> Cases:
    """For a sample of these users. Of someone with just one order, its second half is asked for."""
    log = histories_of(log, np.sort(rng.permutation(users[log.lengths[users] > 1])[:USERS]), LATEST)
    log = log.select(log.in_state)
    users = np.flatnonzero(log.lengths > 1)
    starts, ends = log.offsets[users], log.offsets[users + 1]
    firsts = log.baskets.searchsorted(log.baskets[ends - 1])
    firsts = np.where(firsts > starts, firsts, (starts + ends) // 2)
    return Cases(Queries(log, users, firsts), offsets_of(ends - firsts), spans(firsts, ends)[1])


@inferring()
def _compared(
    earlier: Scorer[Any], updated: Scorer[Any], cases: Cases, seen: str, allowed: np.ndarray | None = None
) -> Comparison:
    def scores(scorer: Scorer[Any]) -> np.ndarray:
        queries = replace(cases.queries, log=cases.queries.log.numbered_like(scorer.log))
        among = None if allowed is None else allowed[: len(scorer.log.catalog)]
        lists = top_items(scorer, with_request(queries, scorer.log), 10, seen=seen, allowed=among)[0].items
        return ndcg(Hits.of(lists, Pairs(cases.rows, queries.log.items[cases.answers]), 10))

    return Comparison(scores(earlier), scores(updated)) if len(cases) else Comparison(np.zeros(0), np.zeros(0))

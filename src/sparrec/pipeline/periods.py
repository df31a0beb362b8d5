"""Earlier cuts in a log. A first stage that only counts can be fitted at each, so its re-ranker sees more seasons."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

from sparrec.data.splits import Split, by_last_event, by_time, by_user
from sparrec.scorer import Scorer, TrainingData
from sparrec.training import Run

SHARE = 0.12  # of the events, in one period
MOST_CASES = 2400  # of a placement, in one period
COUNTED_A_SECOND = 50_000  # events, for each second that is left. With more, counting them twice would use it up.

ScorerT = TypeVar("ScorerT", bound=Scorer[Any])


def periods(data: TrainingData, count: int) -> Iterator[tuple[Split, TrainingData]]:
    """The newest events, and then each time the newest of those left, with the training data from before them.

    Without times, they are each user's last order.
    """
    log = data.log
    for _ in range(count):
        split = by_last_event(log) if log.times is None else by_time(log, SHARE)
        if split.held.sum() < min(MOST_CASES, SHARE / 4 * len(log)):  # few have ordered twice
            split = by_user(log, SHARE)
        if not (log := split.train).valued.any():
            return
        yield split, TrainingData(log, float(data.repeats_matter))


def refitted(scorer: ScorerT, data: TrainingData) -> ScorerT:
    """A copy of its first stages, with the settings that they have, on other events."""

    def refit(part: Scorer[Any]) -> None:
        part.data = data
        part.learn(Run(progress=False), None)

    scorer = copy.copy(scorer)
    scorer.data, scorer.placements = data, {}
    return scorer.changed(refit)

"""Lists for held-out cases."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparrec.data.queries import with_request
from sparrec.data.splits import Cases
from sparrec.inference.lists import top_items
from sparrec.scorer import Scorer, TrainingData


def lists_for(scorer: Scorer[Any], cases: Cases, k: int, **options: Any) -> np.ndarray:
    """Each case's items, from counts as fresh as the cases ask for. The `options` are those of `top_items`."""
    lists = np.empty((len(cases), min(k, len(scorer.data.known))), dtype=np.int64)
    queries = with_request(cases.queries, scorer.log)
    for rows, current in in_turns(scorer, cases):
        lists[rows] = top_items(current, queries[rows], k, **options)[0].items
    return lists


def in_turns(scorer: Scorer[Any], cases: Cases, always: bool = False) -> Iterator[tuple[np.ndarray, Scorer[Any]]]:
    """Some of the cases, and the scorer with the counts of their time, if it counts anything or `always`."""
    log, recounts = cases.queries.log, cases.recounts
    counts = always or scorer.reranker is not None or any(part.counts_events for part in scorer.parts)
    if recounts is None or log.times is None or not counts:
        yield np.arange(len(cases)), scorer
        return
    turns = recounts.searchsorted(log.times[cases.queries.ends], "right") - 1
    for turn in np.unique(turns):
        data = TrainingData(log.select(log.times < recounts[turn]), log.repeat_share)
        yield np.flatnonzero(turns == turn), _recounted(scorer, data)


def _recounted(scorer: Scorer[Any], data: TrainingData) -> Scorer[Any]:
    """With the counts of other events, and all that it has learned besides."""

    def recount(part: Scorer[Any]) -> None:
        if part.counts_events:
            part.data = data
            part.configure(part.settings)

    scorer = scorer.changed(recount).restaged(lambda reranker: reranker.recounted(data))
    scorer.data = data
    return scorer

"""Sampled negatives, to set figures beside those of a paper that used them."""

from itertools import groupby

import numpy as np

from sparrec.data.splits import Cases
from sparrec.ranking import Pairs
from sparrec.scorer import TrainingData

LONG_HISTORY = 2500  # events, from which they are taken out of the pool once, and not out of each draw


def with_negatives(cases: Cases, data: TrainingData, count: int) -> Pairs:
    """Each case's right answers, and `count` items that its user never meets, or as many as there are."""
    rng = np.random.default_rng(0)  # every model and seed gets the same ones
    log, pool = cases.queries.log, np.flatnonzero(data.known)
    candidates = []
    for user, own in groupby(range(len(cases)), key=cases.queries.users.__getitem__):
        met = log.items[log.offsets[user] : log.offsets[user + 1]]
        source, met = (np.setdiff1d(pool, met), met[:0]) if len(met) > LONG_HISTORY else (pool, met)
        for case in own:
            drawn = rng.choice(source, min(len(source), count + len(met)), replace=False)
            right = log.items[cases.answers[cases.offsets[case] : cases.offsets[case + 1]]]
            # Sorted by item, so that being a right answer wins no tie.
            candidates.append(np.union1d(drawn[~np.isin(drawn, met)][:count], right[data.knows(right)]))
    return Pairs(np.repeat(np.arange(len(cases)), list(map(len, candidates))), np.concatenate(candidates))

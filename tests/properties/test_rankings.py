"""Lists agree with a full sort, and their metrics with trec_eval's."""

import numpy as np
import pytest
import pytrec_eval
import torch
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays
from seeded import examples

from sparrec.ranking.lists import EMPTY, Mask, Pairs
from sparrec.ranking.metrics import METRICS, Hits
from sparrec.ranking.top import FixedRanking, top_k, top_of_pairs

QUERIES, ITEMS = 3, 7
MARKS = arrays(bool, (QUERIES, ITEMS))
SCORES = st.sampled_from([-1.0, 0.0, 1.0]) | st.floats(width=32, allow_nan=False, allow_infinity=False)
TREC = {"hr": "success", "ndcg": "ndcg_cut", "precision": "P", "recall": "recall", "map": "map_cut"}


@examples(60)
@given(
    arrays(np.float32, (QUERIES, ITEMS), elements=SCORES),
    arrays(bool, ITEMS),
    st.none() | MARKS,
    st.none() | MARKS,
    st.integers(1, ITEMS),
)
def test_the_top_k_are_the_start_of_a_full_sort_of_what_is_permitted(scores, blocked, hidden, candidates, k):
    mask = Mask(~blocked, *(None if marks is None else Pairs(*np.nonzero(marks)) for marks in (hidden, candidates)))
    everything = np.ones(scores.shape, dtype=bool)
    permitted = ~blocked & (everything if hidden is None else ~hidden) & (True if candidates is None else candidates)
    ways = [
        (scores, top_k(torch.tensor(scores), mask, k)),
        (scores, top_of_pairs(Pairs(*np.nonzero(everything)), scores.ravel(), mask, QUERIES, k)),
        (scores[[0] * QUERIES], FixedRanking(scores[0]).top(mask, QUERIES, k)),
    ]
    for table, ranked in ways:
        for own, free, items, told in zip(table, permitted, ranked.items, ranked.scores, strict=True):
            best = sorted(own[free], reverse=True)[:k]  # of items with one score, any will do
            listed, rest = items[: len(best)], items[len(best) :]
            assert own[listed].tolist() == told[: len(best)].tolist() == best
            assert free[listed].all() and len(set(listed) - {EMPTY}) == len(best)
            assert rest.tolist() == [EMPTY] * (k - len(best))


@examples(60)
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, 9), unique=True, min_size=1, max_size=6),
            st.lists(st.integers(0, 11), min_size=1, max_size=8),
        ),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 8),
)
def test_metrics_agree_with_trec_eval(queries, k):
    lists = np.array([(listed + [EMPTY] * 6)[:6] for listed, _ in queries])
    truth = Pairs(*np.array([(row, item) for row, (_, wanted) in enumerate(queries) for item in wanted]).T)
    ours = {name: metric(Hits.of(lists, truth, k)) for name, metric in METRICS.items()}
    for row, (listed, wanted) in enumerate(queries):
        measures = {"recip_rank", *(f"{measure}.{k}" for measure in TREC.values())}
        judge = pytrec_eval.RelevanceEvaluator({"q": {str(item): 1 for item in wanted}}, measures)
        found = judge.evaluate({"q": {str(item): -float(place) for place, item in enumerate(listed[:k])}})["q"]
        theirs = {name: found[f"{measure}_{k}"] for name, measure in TREC.items()} | {"mrr": found["recip_rank"]}
        # trec_eval divides by all relevant items, and sparrec by as many as fit in the list.
        theirs["map"] *= len(set(wanted)) / min(k, len(set(wanted)))
        assert {name: figures[row] for name, figures in ours.items()} == pytest.approx(theirs)

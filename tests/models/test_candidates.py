"""Given candidates are scored without scoring the whole catalogue."""

import numpy as np
import polars as pl
import pytest
import torch

import sparrec
from sparrec.data import Queries
from sparrec.models.registry import model_class
from sparrec.nn.policy import next_item_log_probs
from sparrec.nn.repeats import Repeats

ITEMS, CANDIDATES, USERS = 1200, [700, 3, 41, 1100, 12], [0, 1, 2]
QUIET = {"device": "cpu", "progress": False}


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    users = rng.integers(100, size=1500)
    events = pl.DataFrame({"user_id": users, "item_id": (7 * users + rng.geometric(0.05, len(users))) % ITEMS})
    return sparrec.read(events, pl.DataFrame({"item_id": range(ITEMS), "brand": [f"b{n // 40}" for n in range(ITEMS)]}))


@pytest.mark.parametrize("name", ["als", "ease", "itemknn", "bpr", "dnn", "lsic", "lara", "ridge", "nfm"])
def test_rerank_scores_the_candidates_alone(name, log, monkeypatch):
    kind = model_class(name)
    model = kind(**{"epochs": 1} if "epochs" in kind.settings_type.model_fields else {}).fit(log, **QUIET)
    among_all = model.recommend(USERS, ITEMS, seen="keep").filter(pl.col("item_id").is_in(CANDIDATES))
    monkeypatch.setattr(model.scorer, "scores", lambda _: pytest.fail("The whole catalogue was scored."))
    found = model.rerank(CANDIDATES, USERS)
    both = found.join(among_all, on=["user_id", "item_id"])
    assert len(found) == len(both) == 15
    np.testing.assert_allclose(both["score"], both["score_right"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("settings", [{"repeats": "items"}, {"omit_seen": True}])
@pytest.mark.parametrize(("sampled", "error"), [(ITEMS, 1e-4), (400, 0.1)])
def test_a_sample_stands_in_for_the_rest_of_a_sequential_softmax(settings, sampled, error, log, monkeypatch):
    scorer = sparrec.SASRec(dim=8, epochs=1, neighbours=0.3, cosine=0, **settings).fit(log, **QUIET).scorer
    queries = Queries.whole(scorer.data.state, np.arange(20))
    items = np.union1d(scorer.data.state.items[:40], CANDIDATES)[::-1].copy()  # repeats and neighbours among them
    exact = scorer.scores(queries)[:, items]
    monkeypatch.setattr("sparrec.models.sequential.model.EXACT_UP_TO", 0)
    monkeypatch.setattr("sparrec.ranking.shortlist.SAMPLED", sampled)
    monkeypatch.setattr(scorer, "log_probs", lambda *_: pytest.fail("The whole catalogue was scored."))
    np.testing.assert_allclose(scorer.score_candidates(queries, items), exact, rtol=error)


def test_the_sequential_score_by_hand():
    """Item 0 repeats with 0.2. Of the other 0.8, item 1 has a quarter as a neighbour, and the softmax is 1:3."""
    first, one = torch.tensor([0]), torch.tensor([1])
    repeats = Repeats(first, first, torch.tensor([0.2]).log(), None, torch.tensor([0.8]).log(), None)
    neighbours = torch.tensor([0, 0]), torch.tensor([1, 3]), torch.tensor([0.25, 0.5])  # an omitted one gets nothing
    logits = torch.tensor([[9.0, 1.0, 3.0, 9.0]]).log()
    expected = [0.2, 0.8 * (0.25 + 0.75 / 4), 0.8 * 0.75 * 3 / 4, 0]
    for total in (None, float(np.log(4))):
        found = next_item_log_probs(logits.clone(), (first, 3 * one), neighbours, repeats, total)
        assert found.exp()[0].tolist() == pytest.approx(expected)

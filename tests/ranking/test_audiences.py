"""Lists that are worked out in blocks, against the plain way."""

import numpy as np
import pytest
import torch

from sparrec.errors import InputError
from sparrec.ranking import audiences
from sparrec.ranking.audiences import best_people, products, share_people
from sparrec.ranking.lists import EMPTY, Mask, Pairs

ITEMS, USERS, K = 23, 150, 3
HIDDEN = Pairs(np.repeat(np.arange(ITEMS), 2), np.arange(2 * ITEMS) * 3)


def quietly(done, status):
    pass


@pytest.fixture
def scored(monkeypatch):
    """A scorer, and all its scores. Some people score high for every item."""
    monkeypatch.setattr(audiences, "SCORES_AT_ONCE", 200)
    rng = np.random.default_rng(0)
    items, users = (torch.from_numpy(rng.random((count, 2), dtype=np.float32)) for count in (ITEMS, USERS))
    scores = (items @ users.T).numpy()
    scores[HIDDEN.rows, HIDDEN.items] = -np.inf
    return lambda rows: products(items[rows], users), scores


def test_blocks_give_the_top_of_the_whole_product(scored):
    scorer, scores = scored
    allowed = np.arange(USERS) % 7 > 0
    ranked = best_people(scorer, np.arange(ITEMS), Mask(allowed, HIDDEN), K, quietly)
    assert (ranked.items == np.argsort(-np.where(allowed, scores, -np.inf), axis=1)[:, :K]).all()


@pytest.mark.parametrize(("cap", "people"), [(1, USERS), (2, USERS), (1, 40)])
def test_a_cap_grants_the_best_pairs_first(scored, cap, people):
    scorer, scores = scored
    room, lists = cap * (np.arange(USERS) < people), [[] for _ in range(ITEMS)]
    ranked = share_people(scorer, np.arange(ITEMS), HIDDEN, room.copy(), K, quietly)
    for item, user in zip(*np.unravel_index(np.argsort(-scores, axis=None), scores.shape), strict=True):
        if room[user] and len(lists[item]) < K and scores[item, user] > -np.inf:
            lists[item].append(user)
            room[user] -= 1
    assert [row[row != EMPTY].tolist() for row in ranked.items] == lists


def test_a_cap_on_too_many_items_is_refused_at_once():
    with pytest.raises(InputError, match="too long"):
        share_people(None, np.arange(50_000), None, np.ones(10**6, dtype=np.int64), 10, quietly)

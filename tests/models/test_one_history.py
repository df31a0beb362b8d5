"""One history's list: NumPy gives what PyTorch does, and kept scores are never stale."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, strategies as st
from polars.testing import assert_frame_equal
from seeded import examples

import sparrec
from sparrec.data import Queries
from sparrec.models.sequential import model as sequential, outputs, score_cache
from sparrec.models.sequential.outputs import one_by_one, together
from sparrec.nn import numpy_transformer
from sparrec.nn.numpy_policy import NumpyPolicy
from sparrec.nn.numpy_transformer import _twice_gelu

USERS, ITEMS = 12, 30
CATALOG = pl.DataFrame({"item_id": range(ITEMS), "brand": list("abc") * (ITEMS // 3)})
SETTINGS = st.fixed_dictionaries(
    {
        "layers": st.integers(1, 3),
        "heads": st.sampled_from([1, 2, 4]),
        "expansion": st.integers(1, 2),
        "max_length": st.sampled_from([1, 5, 40]),
        "positions": st.sampled_from(["relative", "absolute"]),
        "attributes": st.booleans(),
        "context": st.booleans(),
        "repeats": st.sampled_from(["off", "events", "items"]),
        "omit_seen": st.booleans(),
        "neighbours": st.sampled_from([0, 0.3]),
        "cosine": st.sampled_from([0, 10]),
        "projection": st.booleans(),
    }
).map(lambda settings: settings | {"omit_seen": settings["omit_seen"] and settings["repeats"] == "off"})


def events(seed=0):
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(USERS), 1 + 3 * np.arange(USERS))
    pauses = rng.choice([0, 1, 2, 3, 7, 8, 60, 4000, 2**26], len(users), p=[0.12] * 8 + [0.04])
    columns = {"event": rng.choice(["view", "cart", "purchase"], len(users)), "timestamp": 10**9 + pauses.cumsum()}
    return pl.DataFrame({"user_id": users, "item_id": rng.integers(ITEMS, size=len(users)), **columns})


@cache
def log_of(timed=True):
    return sparrec.read(events() if timed else events().drop("timestamp"), CATALOG)


def fit(log, **settings):
    model = sparrec.SASRec(**{"dim": 8, "epochs": 1, "early_stopping": False, "batch_size": 256} | settings)
    return model.fit(log, device="cpu", precision="fp32", progress=False)


def shake(policy, size):
    """Training leaves many weights near their start, where a mistake would not show."""
    generator = torch.Generator().manual_seed(0)
    for weights in policy.train().parameters():
        weights.data += size * torch.randn(weights.shape, generator=generator)
    policy.eval()


def assert_like_a_batch(model, user, **options):
    everyone = model.recommend(**options)
    assert_frame_equal(model.recommend([user], **options), everyone.filter(user_id=user), rel_tol=1e-4)


@pytest.fixture
def model():
    model = fit(log_of(), neighbours=0.3)
    shake(model.scorer.policy, 0.3)
    return model


@pytest.fixture
def passes(monkeypatch):
    """An entry for each time that a lone history goes through the network."""
    calls = []
    monkeypatch.setattr(sequential, "one_by_one", lambda *given: calls.append(1) or one_by_one(*given))
    return calls


@examples(40)
@given(SETTINGS, st.booleans(), st.sampled_from([0, numpy_transformer.SMALL_TABLE]))
def test_numpy_gives_pytorchs_states_and_scores(settings, timed, small):
    scorer = fit(log_of(timed), **settings).scorer
    shake(scorer.policy, 0.3)
    queries, limit = Queries.whole(scorer.data.state), settings["max_length"]
    with torch.inference_mode(), patch.object(numpy_transformer, "SMALL_TABLE", small):
        assert NumpyPolicy.of(scorer.policy, limit) is NumpyPolicy.of(scorer.policy, limit) is not None
        plain = together(scorer.policy, queries, limit)
        torch.testing.assert_close(one_by_one(scorer.policy, queries, limit), plain, atol=1e-4, rtol=1e-4)
        alone = [queries[row : row + 1] for row in range(USERS)]
        scores = torch.cat([scorer.log_probs(one_by_one(scorer.policy, own, limit), own) for own in alone])
        torch.testing.assert_close(scores, scorer.log_probs(plain, queries), atol=1e-4, rtol=1e-4)


def test_attention_scores_may_be_beyond_what_exp_can_take(model):
    policy, queries = model.scorer.policy, Queries.whole(model.scorer.data.state)
    for block in policy.train().encoder.blocks:
        block.qkv.weight.data[:16] *= 12
    with torch.inference_mode():
        states = [route(policy.eval(), queries, 50).states for route in (one_by_one, together)]
    torch.testing.assert_close(*states, atol=1e-3, rtol=1e-3)


def test_gelu_without_erf_is_close_everywhere():
    inputs = torch.cat([torch.linspace(-12, 12, 10_001), torch.tensor([-1e4, -50, 50, 1e4])])
    found = torch.from_numpy(_twice_gelu(inputs.numpy()) / 2)
    torch.testing.assert_close(found.double(), torch.nn.functional.gelu(inputs.double()), atol=4e-6, rtol=0)


def test_a_user_goes_through_the_network_once_whatever_the_filters(model, passes):
    for options in (
        {"seen": "hide"},
        {"where": {"brand": "a"}},
        {"block": [1, 2], "k": 3},
        {"at_most": {"brand": 1}},
        {},
    ):
        assert_like_a_batch(model, 7, **options)
    assert len(passes) == 1


def test_a_history_is_never_taken_for_a_known_user_or_for_an_earlier_one(model):
    model.recommend([0])
    for item in (3, 4):
        rows = [{"user_id": user, "item_id": item} for user in range(6)]
        assert_frame_equal(model.recommend(history=rows[:1]), model.recommend(history=rows).head(10), rel_tol=1e-4)


CHANGES = {
    "items": lambda model: model.with_items(pl.DataFrame({"item_id": [99], "brand": ["a"]})),
    "training": lambda model: model.fit(sparrec.read(events(1), CATALOG), progress=False),
    "warm start": lambda model: model.fit(sparrec.read(events(1), CATALOG), start_from=model, progress=False),
    "weights": lambda model: shake(model.scorer.policy, 0.1) or model,
    "settings": lambda model: model.scorer.configure(model.settings.model_copy(update={"neighbours": 0.6})) or model,
}


@pytest.mark.parametrize("change", CHANGES)
def test_scores_are_made_anew_after_a_change(model, change):
    before = model.recommend([7], k=ITEMS)
    changed = CHANGES[change](model)
    assert not changed.recommend([7], k=ITEMS).equals(before)
    assert_like_a_batch(changed, 7)
    assert_like_a_batch(model, 7)


def test_the_least_recently_used_scores_make_room(model, passes, monkeypatch):
    monkeypatch.setattr(score_cache, "CACHE_BYTES", 2 * (4 * ITEMS + score_cache.ENTRY_BYTES))
    counts = [(model.recommend([user]), len(passes))[1] for user in (1, 2, 1, 3, 1, 2)]
    assert counts == [1, 2, 2, 3, 3, 4]


def test_threads_share_a_cache_that_is_too_small(model, monkeypatch):
    monkeypatch.setattr(score_cache, "CACHE_BYTES", 3 * (4 * ITEMS + score_cache.ENTRY_BYTES))
    expected = [model.recommend([user], seen="hide") for user in range(USERS)]
    users = np.random.default_rng(0).integers(USERS, size=300).tolist()
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda user: model.recommend([user], seen="hide"), users)
    assert all(own.equals(expected[user]) for own, user in zip(found, users, strict=True))


def test_what_is_kept_stops_neither_a_copy_nor_the_freeing_of_a_model():
    model = fit(log_of())
    lists = model.recommend([7])
    assert copy.deepcopy(model).recommend([7]).equals(lists)
    parts = [weakref.ref(part) for part in (model.scorer, model.scorer.policy)]
    del model
    gc.collect()
    gc.collect()
    assert [part() for part in parts] == [None, None]


def test_changing_a_list_leaves_the_next_one_as_it_was(model):
    lists = model.recommend([7])
    expected = lists.rows()
    lists[0, "rank"], lists[0, "fallback"], lists[0, "score"] = 99, True, 0
    assert model.recommend([7]).rows() == expected


@pytest.mark.parametrize("count", [0, 3, USERS])
def test_a_small_batch_has_the_same_lists_by_either_route(count, monkeypatch):
    model, lists = fit(log_of(), repeats="items", neighbours=0.3), []
    shake(model.scorer.policy, 0.3)
    for few in (0, USERS):
        monkeypatch.setattr(outputs, "FEW", few)
        lists.append(model.recommend(range(count)))
    assert_frame_equal(*lists, rel_tol=1e-4)

"""Training on a real CUDA card. Run them with `pytest -n 8 tests/training/test_cuda.py`."""

import math
from functools import cache
from itertools import count

import polars as pl
import pytest
import torch
from planted import CATALOGS, FINDS, planted
from polars.testing import assert_frame_equal

import sparrec
from sparrec.io.archive import write_archive
from sparrec.models.registry import MODELS, model_class
from sparrec.models.sequential import settings as sequential
from sparrec.progress import watching
from sparrec.simulation.grocer import demo_grocer
from sparrec.simulation.shop import demo_shop
from sparrec.training import checkpoint, devices

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device."),
    pytest.mark.filterwarnings("ignore::sparrec.Notice"),
]

NETWORKS = [name for name in MODELS if model_class(name).scorer_type.has_weights]
DEFAULTS = [(name, {}) for name in NETWORKS]
PRESETS = [(name, {"preset": preset}) for name in NETWORKS for preset in model_class(name).presets]
# Settings that take other routes through the networks.
OTHERS = [
    ("sasrec", {"loss": "sampled", "negatives": 16}),
    ("sasrec", {"omit_seen": True, "repeats": "off", "layers": 2, "max_length": 75}),
    ("sasrec", {"projection": True, "length_weight": 0.1, "value_weighted": True, "full_states": True}),
    ("cog4rec", {"loss": "sampled", "negatives": 16, "rerank": True}),
    ("mfgan", {"adversarial": True}),
    ("mfgan", {"partner": False}),
    ("lsic", {"adversarial": True}),
    ("lsic", {"estimator": "gumbel"}),
    ("lird", {"partner": False}),
    ("lird", {"learner": "ddpg", "neighbours": 4}),
    ("lara", {"users": "interactions"}),
]

BRIEF = {"epochs": 2, "steps": 3}
SMALL = {"dim": 16, "layers": 1, "max_length": 10, "dropout": 0.1, "batch_size": 128, "learning_rate": 0.01}
WITHOUT_COUNTS = {"neighbours": 0, "initialisation": "random"}  # which would find the pattern by themselves
STEADY = {"learning_rate": 0.003, "discount": 0.5, "epochs": 14, "early_stopping": False}  # for agents
TO_FIND = {
    "lsic": {"epochs": 8, "learning_rate": 0.03, "samples": 8, "keys": 32},
    "lara": {"epochs": 30, "batch_size": 16, "early_stopping": False},
}


def each(variants):
    """In both precisions, unless it trains in fp32 whichever is asked for."""
    cases = [
        pytest.param(name, settings, precision, id="-".join([name, *map(str, settings), precision]))
        for name, settings in variants
        for precision in (["bf16", "fp32"] if model_class(name).scorer_type.mixed_precision else ["bf16"])
    ]
    return pytest.mark.parametrize(("name", "settings", "precision"), cases)


def made(name, settings, usual=BRIEF):
    kind = model_class(name)
    return kind(**{key: value for key, value in usual.items() if key in kind.settings_type.model_fields} | settings)


def on_gpu(model, log, **options):
    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    before = allocations()
    model.fit(log, device="cuda", progress=False, **options)
    assert allocations() > before
    return model


@cache
def tables(kind):
    return demo_grocer(12) if kind == "orders" else demo_shop(60)


def answers(model, events, items):
    users, ids = events["user_id"].unique(maintain_order=True)[:5], events["item_id"].unique(maintain_order=True)[:3]
    rules = {"at_most": {"brand": 2}, "block": ids[:1], "boost": [{"where": {"brand": items["brand"][0]}, "by": 1.5}]}
    new = items[:1].with_columns(item_id=pl.lit("new"))
    return {
        "all": model.recommend(k=5),
        "one": model.recommend(users[:1]),
        "cart": model.recommend(users, cart=ids),
        "rules": model.recommend(users, where={"price": {"gt": 2}}, pin={1: ids[1]}, **rules),
        "again": model.recommend(users, seen="only"),
        "similar": model.similar(ids),
        "audience": model.audience(new if model.scorer.needs_attributes else ids, 3),
        "explain": model.explain(users[:2], 3, steps=3),
    }


def assert_answers_as_its_file_does(model, events, items, path):
    own = answers(model, events, items)
    model.save(path)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    for request, lists in answers(sparrec.load(path), events, items).items():
        assert len(lists), request
        assert_frame_equal(lists, own[request], check_exact=True)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


def test_auto_takes_the_gpu():
    assert devices.choose_device("auto") == "cuda"


@each(DEFAULTS + [preset for preset in PRESETS if not model_class(preset[0]).scorer_type.builds_lists])
def test_it_finds_its_planted_pattern(name, settings, precision):
    """In the paper's simulator, the agents do not find it on a CPU either."""
    kind = FINDS[name]
    events, following = planted(kind)
    usual = SMALL | {"epochs": 30 if kind == "attributes" else 8}
    usual |= STEADY if model_class(name).scorer_type.builds_lists else WITHOUT_COUNTS if kind == "sequence" else {}
    model = made(name, settings, TO_FIND.get(name, usual) if settings else usual)
    on_gpu(model, sparrec.read(events, CATALOGS.get(kind)), precision=precision)
    best = model.recommend(k=1, seen="keep" if kind == "sequence" and not settings else "hide")
    assert len(best.join(following, on=["user_id", "item_id"])) / len(following) >= 0.9


@pytest.mark.parametrize("kind", ["orders", "visits"])
@each(DEFAULTS + PRESETS + OTHERS)
def test_it_answers_as_its_file_does_and_so_does_a_warm_start_from_it(name, settings, precision, kind, tmp_path):
    events, items = tables(kind)
    earlier = events[: len(events) * 3 // 4]
    first = on_gpu(made(name, settings), sparrec.read(earlier, items), precision=precision)
    assert_answers_as_its_file_does(first, earlier, items, tmp_path / "first")
    second = on_gpu(made(name, settings), sparrec.read(events, items), precision=precision, start_from=first)
    assert_answers_as_its_file_does(second, events, items, tmp_path / "second")


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_auto_trains_its_networks_there(precision, tmp_path):
    events, items = demo_grocer(60)
    earlier = events[: len(events) * 3 // 4]
    first = on_gpu(sparrec.Auto(epochs=2), sparrec.read(earlier, items), precision=precision)
    assert not first.trials["outcome"].str.starts_with("failed").any()
    assert_answers_as_its_file_does(first, earlier, items, tmp_path / "first")
    second = sparrec.Auto().fit(sparrec.read(events, items), device="cuda", precision=precision, start_from=first)
    assert_answers_as_its_file_does(second, events, items, tmp_path / "second")


@each(DEFAULTS + PRESETS)
def test_a_run_resumes_on_the_gpu_or_on_a_cpu(name, settings, precision, tmp_path, monkeypatch):
    log, path, versions = sparrec.read(*tables("visits")), tmp_path / "run", []

    def keeping(*content):
        write_archive(*content)
        versions.append(path.read_bytes())

    def run(device):
        steps, model = count(), made(name, settings)
        with watching(lambda: next(steps)):
            model.fit(log, device=device, precision=precision, progress=False, checkpoint=path, resume=True)
        return model, next(steps)

    monkeypatch.setattr(checkpoint, "COST_SHARE", math.inf)
    monkeypatch.setattr(checkpoint, "write_archive", keeping)
    unbroken, steps = run("cuda")
    for version, device in ((versions[0], "cuda"), (versions[len(versions) // 2], "cuda"), (versions[0], "cpu")):
        path.write_bytes(version)
        resumed, rest = run(device)
        assert resumed.record[0].epochs[0] == unbroken.record[0].epochs[0]  # its seconds too, so it was not run again
        if device == "cuda":  # a CPU draws other random numbers
            assert rest < steps
            losses = [[epoch["loss"] for phase in own.record for epoch in phase.epochs] for own in (resumed, unbroken)]
            assert losses[0] == pytest.approx(losses[1], rel=1e-2, abs=1e-3)


def test_a_fit_leaves_the_callers_random_numbers_alone():
    before = torch.cuda.get_rng_state()
    on_gpu(made("sasrec", {}), sparrec.read(*tables("visits")))
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.parametrize("name", ["sasrec", "cog4rec", "mfgan"])
def test_a_large_catalogues_sparse_updates(name, monkeypatch, tmp_path):
    monkeypatch.setattr(sequential, "SPARSE_UPDATES_FROM", 1)
    events, items = tables("visits")
    settings = {"loss": "sampled", "negatives": 16} | ({"adversarial": True} if name == "mfgan" else {})
    model = on_gpu(made(name, settings), sparrec.read(events, items), checkpoint=tmp_path / "run")
    assert model.scorer.policy.tower.ids.sparse
    assert_answers_as_its_file_does(model, events, items, tmp_path / "model")


def test_a_full_card_says_what_to_do():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-5)
    try:
        with pytest.raises(sparrec.TrainingError, match=r"ran out of memory.*batch_size"):
            on_gpu(made("sasrec", {"dim": 1024}), sparrec.read(*tables("visits")))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

"""Training within someone else's process, and on devices that this machine may not have."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath, PureWindowsPath

import pytest
import torch
import yaml
from polars.testing import assert_frame_equal
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sparrec
import sparrec.spark
from sparrec.models.registry import MODELS, model_class
from sparrec.scorer.abilities import FindsAudience
from sparrec.simulation.shop import demo_shop
from sparrec.training import devices, launch, loop
from sparrec.training.process_group import launched

SMALL = {"dim": 16, "layers": 1, "max_length": 10, "epochs": 1}
NETWORKS = [name for name in MODELS if model_class(name).scorer_type.has_weights]
VARIANTS = [(name, {}) for name in NETWORKS] + [
    (name, {"preset": preset}) for name in NETWORKS for preset in model_class(name).presets
]
VARIANTS += [("sasrec", {"omit_seen": True, "repeats": "off"}), ("sasrec", {"loss": "sampled"})]
# PyTorch itself picks these for tensors on a CPU, and others elsewhere.
CPU_ROUTES = ("_for_cpu", "mkldnn")


@pytest.fixture(scope="module")
def shop():
    events, items = demo_shop(25)
    return events, items, sparrec.read(events, items)


def fit(name, log, seed=0, **settings):
    kind = model_class(name)
    small = {key: value for key, value in SMALL.items() if key in kind.settings_type.model_fields}
    return kind(**small | settings).fit(log, seed, device="cpu", precision="fp32", progress=False)


@cache
def operator_table():
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}


def runs_on_mps(name, sparse=False):
    entry = operator_table()[name]
    keys = {key for several in entry.get("dispatch", {}) for key in several.split(", ")}
    if "structured_delegate" in entry and not sparse:
        return runs_on_mps(entry["structured_delegate"])
    return not keys or ("SparseMPS" if sparse else "MPS") in keys or any(key.startswith("Composite") for key in keys)


class Unfit(TorchDispatchMode):
    """Notes each operator that MPS has no kernel for, and each result in float64, which it cannot hold."""

    def __init__(self):
        super().__init__()
        self.calls, self.found = 0, set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result, name = operator(*args, **kwargs or {}), operator.name().partition("::")[2]
        self.calls += 1
        if operator.namespace == "aten" and name in operator_table() and not any(part in name for part in CPU_ROUTES):
            sparse = "sparse_coo" in name or any(getattr(one, "is_sparse", False) for one in tree_leaves(args))
            if not runs_on_mps(name, sparse):
                self.found.add(name)
            if any(getattr(one, "dtype", None) == torch.float64 for one in tree_leaves(result)):
                self.found.add(f"{name} in float64")
        return result


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_every_operator_of_training_has_a_kernel_on_apple_silicon(name, settings, shop, monkeypatch):
    assert not runs_on_mps("take") and runs_on_mps("gather")
    unfit, complete = Unfit(), loop._PhaseLoop.complete

    def watched(*arguments):
        with unfit:
            return complete(*arguments)

    monkeypatch.setattr(loop._PhaseLoop, "complete", watched)
    fit(name, shop[2], **settings)
    assert unfit.calls
    assert unfit.found == set()


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_auto_passes_over_a_device_on_which_no_step_works_and_says_why(device, monkeypatch):
    if devices._PRESENT[device]():
        pytest.skip("It needs a device that is reported, but is not there.")
    for other in ("cuda", "mps"):
        monkeypatch.setitem(devices._PRESENT, other, lambda other=other: other == device)
    with pytest.warns(sparrec.Notice, match=f"failed on the {device} device, so the CPU is used"):
        assert devices.choose_device("auto") == "cpu"
    devices._works.cache_clear()
    devices.take_a_step("cpu")  # where a device is sound, the trial passes


@pytest.mark.parametrize("name", [*NETWORKS, "ease", "als", "ridge"])
def test_the_callers_default_type_and_gradient_mode_change_nothing(name, shop, tmp_path):
    def answers(model):
        lists = [model.recommend(k=3), model.similar(["P001"])]
        if model.scorer.part_with(FindsAudience):
            lists.append(model.audience(shop[1][:1].with_columns(item_id=shop[1][:1]["item_id"] + "new")))
        return lists + ([model.explain(["visitor-1"])] if name == "mfgan" else [])

    expected = answers(fit(name, shop[2]))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode() if name == "cog4rec" else torch.no_grad():
            fit(name, shop[2]).save(tmp_path / "model.sparrec")
        found = answers(sparrec.load(tmp_path / "model.sparrec"))
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    for left, right in zip(found, expected, strict=True):
        assert_frame_equal(left, right)


def test_fits_in_threads_give_what_each_gives_alone(shop):
    def lists(seed):
        return fit("sasrec", shop[2], seed, epochs=3, batch_size=32).recommend()

    alone, before = [lists(seed) for seed in range(3)], torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        for left, right in zip(pool.map(lists, range(3)), alone, strict=True):
            assert_frame_equal(left, right, check_exact=True)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_fit_holds_up_no_load_that_it_waits_for(shop, tmp_path):
    fit("sasrec", shop[2]).save(path := tmp_path / "model.sparrec")
    names = []
    with ThreadPoolExecutor(1) as pool:

        def load_elsewhere(*_):
            names.append(pool.submit(sparrec.load, path).result(30).name)

        sparrec.SASRec(**SMALL).fit(shop[2], progress=False, on_epoch=load_elsewhere)
    assert names == ["sasrec"]


def test_neither_loading_nor_fitting_on_the_cpu_seeds_a_gpu(shop, tmp_path, monkeypatch):
    seeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    fit("sasrec", shop[2]).save(tmp_path / "model.sparrec")
    sparrec.load(tmp_path / "model.sparrec")
    assert seeded == []
    torch.manual_seed(5)
    assert seeded == [5]


@pytest.mark.parametrize(
    ("variables", "terminal", "size"),
    [
        ({"SLURM_STEP_ID": "4294967290"}, False, 1),
        ({"SLURM_STEP_ID": "0", "SLURM_PTY_PORT": "40000"}, True, 1),
        ({"SLURM_STEP_ID": "1", "SLURM_PTY_PORT": "40000"}, False, 4),
    ],
    ids=["salloc", "srun --pty bash", "srun from that shell"],
)
def test_an_interactive_slurm_shell_is_one_process(variables, terminal, size, monkeypatch):
    for name, value in (variables | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "isatty", lambda _: terminal)
    assert launched() == (0, size)


def test_on_windows_several_devices_are_refused_and_spark_gets_a_whole_path(monkeypatch):
    assert sparrec.spark.hadoop_path(PureWindowsPath(r"C:\My Temp\events")) == "file:/C:/My Temp/events"
    assert sparrec.spark.hadoop_path(PurePosixPath("/my temp/events")) == "file:/my temp/events"
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(sparrec.InputError, match="WSL"):
        launch.launch(print, 2)

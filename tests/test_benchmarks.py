"""What the benchmarks make of their measurements. Nothing is timed here."""

from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def benchmarks_on_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")


@pytest.fixture
def row():
    ours = {"seconds": 10, "peak": 5e8, "operations": 8e11}
    peers = {"rectools": {"seconds": 90, "peak": 3e9}, "replay": {"seconds": 65, "peak": 2e9}}
    return import_module("speed").Row("An epoch", ours, peers)


def test_the_ratio_is_against_the_fastest_peer(row):
    cells = row.cells(1e11)
    assert cells["Times faster than the fastest"] == "**6.50** (RePlay)"
    assert cells["RecTools"] == "90.0 s, 3.00 GB (9.00×)"
    assert cells["RecBole"] == "does not install"


@pytest.mark.parametrize(("rate", "ceiling"), [(1e11, "8.12"), (4e11, "32.5")])
def test_the_ceiling_is_the_ratio_that_the_matrix_products_alone_would_give(row, rate, ceiling):
    assert row.cells(rate)["Ceiling"] == ceiling


def test_a_table_leaves_missing_cells_blank():
    table = import_module("tables").table([{"a": "1", "b": "x|y"}, {"a": "2"}])
    assert table.splitlines() == ["| a | b |", "| --- | --- |", r"| 1 | x\|y |", "| 2 |  |"]


def test_the_picture_keeps_its_figures_as_text(row, tmp_path):
    import_module("speed").draw([row], tmp_path / "speed.svg")
    picture = (tmp_path / "speed.svg").read_text()
    assert all(f">{text}</text>" in picture for text in ["An epoch", "sparrec", "10.0 s", "RePlay", "65.0 s"])


def test_a_peer_that_does_not_install_is_named_with_the_reason(monkeypatch, tmp_path):
    measure, speed = import_module("measure"), import_module("speed")

    def refuse(name, environments):
        raise speed.NotInstalled("no such release")

    monkeypatch.setattr(measure, "python_of", refuse)
    bench = measure.Bench(tmp_path, tmp_path)
    assert speed._of_peers(bench, bench.take, "epoch", tmp_path / "beauty") == {}
    assert bench.absent == dict.fromkeys(speed.PEERS, "no such release")

"""What the benchmarks make of their measurements. Nothing is timed here."""

from importlib import import_module
from pathlib import Path

import numpy as np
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


def scores_of(label, values, weights=None):
    return import_module("claims").Scores(label, np.array(values, dtype=float), weights)


def test_a_gap_is_paired_so_that_what_two_models_share_cancels():
    claims, noise = import_module("claims"), np.random.default_rng(0).normal(size=(3, 40))
    gap = claims.Gap.between("NDCG", scores_of("a", noise + 0.01), scores_of("b", noise))
    assert (gap.low, gap.high) == pytest.approx((0.01, 0.01))
    assert claims.Claim.ahead("a wins", gap).verdict == "holds"
    assert claims.Claim.ahead("a wins by much", gap, by=0.02).verdict == "does not hold"


def test_one_lucky_seed_does_not_make_a_claim_hold():
    claims, seeds = import_module("claims"), np.array([[0.9], [0.1], [0.1]]).repeat(500, 1)
    gap = claims.Gap.between("NDCG", scores_of("a", seeds), scores_of("b", np.full((1, 500), 0.2)))
    assert gap.means[0] > gap.means[1]
    assert claims.Claim.ahead("a wins", gap).verdict == "does not hold"


def test_a_claim_needs_all_of_its_gaps_and_a_tie_needs_a_narrow_interval():
    claims = import_module("claims")
    narrow, wide = (claims.Gap("P", ("a", "b"), (0.51, 0.5), *ends) for ends in ((0.005, 0.015), (-0.1, 0.12)))
    assert claims.Claim.ahead("", narrow, wide).verdict == "does not hold"
    assert [claims.Claim.level("", gap, within=0.05).verdict for gap in (narrow, wide)] == ["holds", "does not hold"]
    assert str(narrow) == "P: a 0.5100, b 0.5000; +0.0100 (+0.0050 to +0.0150)"


def test_a_mean_weighs_each_user_by_their_events():
    assert scores_of("a", [[3, 0], [1, 0]], np.array([3, 1])).mean == 0.5
    assert scores_of("a", [[1.5, 0.5]], np.array([3, 1])).resampled() == pytest.approx(0.5)


@pytest.mark.parametrize(("published", "verdict"), [(0.4, "does not hold"), (0.51, "holds"), (0.6, "does not hold")])
def test_a_figure_is_as_published_only_if_it_is_neither_far_above_nor_far_below(published, verdict):
    claims = import_module("claims")
    gap = claims.Gap.from_published("NDCG", scores_of("a", [[0.5, 0.5]]), published)
    assert (gap.low, gap.high) == pytest.approx((0.5 - published,) * 2)
    assert claims.Claim.level("", gap, within=0.03).verdict == verdict

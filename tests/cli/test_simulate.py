import io
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import sparrec
from sparrec.cli import main

SIMULATE = "simulate events.csv --set dim=2 --set epochs=3 --visits 200"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside random lists, in which items 0 to 3 get the clicks, and a model that shows others."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    rng = np.random.default_rng(0)
    items, rows = rng.permuted(np.tile(np.arange(12), (300, 1)), axis=1)[:, :4].ravel(), np.arange(1200)
    events = {"user_id": rows // 4, "item_id": items, "position": rows % 2 + 1, "propensity": 1 / 12}
    pl.DataFrame(events | {"click": rng.random(1200) < np.where(items < 4, 0.8, 0.05)}).write_csv("events.csv")
    others = sparrec.read(pl.DataFrame({"user_id": 1, "item_id": range(4, 12)}))
    sparrec.Popular().fit(others, progress=False).save("<b>.sparrec")

    def run(command, terminal=False):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        return ended.value.code, *capsys.readouterr()

    return run


def test_simulate_checks_the_simulator_plays_models_and_draws_both(run):
    status, out, err = run(f"{SIMULATE} --model <b>.sparrec --json --report report.html")
    found, page = json.loads(out), Path("report.html").read_text(encoding="utf-8")
    rewards = {row["model"]: row["reward"] for row in found["rewards"]}
    assert status == 0
    assert rewards["popular"] > rewards["random"] > rewards["<b>.sparrec"]
    assert found["fidelity"]["reactions"]["simulator"] < found["fidelity"]["reactions"]["constant"]
    assert "reactions better than a constant" in err
    assert page.count("<circle") == 10
    assert f"{rewards['popular']:.2f}" in page
    assert "&lt;b&gt;.sparrec" in page
    assert "<b>" not in page


def test_simulate_gives_csv_in_a_pipe_and_says_when_nothing_was_checked(run):
    status, out, err = run(f"{SIMULATE} --lists 3 --set early_stopping=false --report report.html")
    assert status == 0
    assert pl.read_csv(io.StringIO(out)).select("model", "lists").rows() == [("popular", 3), ("random", 3)]
    assert "unchecked" in err
    assert "unchecked" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:The simulator predicts")
def test_lird_plays_in_its_test_mode(run):
    log = sparrec.read("events.csv")
    sparrec.LIRD(preset="paper", slots=2, dim=2, epochs=1).fit(log, progress=False).save("lird.sparrec")
    status, out, err = run(f"{SIMULATE} --model lird.sparrec --adapt --visits 5", terminal=True)
    assert status == 0
    assert "Means over 5 simulated visits" in out
    assert "lird.sparrec" in out
    assert "profits from its mistakes" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--visits 1", "from 2 to 100,000"),
        ("--adapt --visits 501", "500 visits at most"),
        ("--preset papers", "Did you mean 'paper'"),
        ("--set alpha=2", "alpha"),
        ("--model absent.sparrec", "absent.sparrec"),
        ("--report events.csv", "events.csv"),
    ],
)
def test_simulate_refuses_a_mistake_before_it_reads_the_log(run, flags, message):
    status, out, err = run(f"simulate events.csv {flags}")
    assert (status, out) == (2, "")
    assert message in err
    assert "Read " not in err


def test_estimate_gives_json_and_a_table(run):
    status, out, err = run("estimate events.csv --model <b>.sparrec --json")
    values = {(row["model"], row["estimator"]): row["value"] for row in json.loads(out)}
    assert status == 0
    assert values["random", "ips"] == pytest.approx(values["logged", "mean"])
    assert values["<b>.sparrec", "dr"] == pytest.approx(0.05, abs=0.05)
    assert "cannot tell what <b>.sparrec would earn" in err
    assert f"{values['logged', 'mean']:.3g}" in run("estimate events.csv", terminal=True)[1]


def test_estimate_says_what_it_needs(run):
    status, _, err = run("estimate events.csv --column propensity=")
    assert status == 2
    assert "has no propensities" in err

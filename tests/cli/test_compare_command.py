import json
import sys
from pathlib import Path

import polars as pl
import pytest
from sketches import events_of

import sparrec
from sparrec.cli import demo, main
from sparrec.evaluation import model_selection
from sparrec.simulation.shop import demo_shop


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "200")
    events_of(anna="a b c", ben="b a c", cara="c a").write_csv("tiny.csv")

    def run(command, terminal=False):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        return ended.value.code, *capsys.readouterr()

    return run


def test_the_table_the_json_and_the_page_agree(run):
    demo_shop(100)[0].write_csv("events.csv")
    status, out, err = run("compare events.csv --model EASE --model ease --json --out all.parquet --report r.html")
    found, table = json.loads(out), pl.read_parquet("all.parquet")
    assert (status, [each["model"] for each in found["runs"]]) == (0, ["popular", "repeat", "ease"])
    assert table["value"].to_list() == [row["value"] for row in found["figures"] + found["segments"]]
    for text in (found["conclusion"]["headline"], err, Path("r.html").read_text()):
        assert "No model beat the simple rule, repeat." in text


def test_a_small_log_gets_the_models_that_suit_it_and_a_warning(run, monkeypatch):
    monkeypatch.setattr(model_selection, "DEFAULT_MODELS", ("ease", "lsic"))
    status, out, err = run("compare tiny.csv --time-limit 600", terminal=True)
    assert (status, "ease" in out, "lsic" in out) == (0, True, False)
    assert "too small to tell models apart" in out and "lsic was left out" in err


def test_an_interrupted_comparison_goes_on_and_then_tidies_up(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = "compare tiny.csv --model itemknn --model ease --time-limit 600"
    with monkeypatch.context() as patch:
        patch.setattr(sparrec.EASE.scorer_type, "learn", interrupt)
        assert run(command)[0] == 130
    status, out, err = run(command)
    assert (status, [line.split()[1] for line in err.splitlines() if line.startswith("Training")]) == (0, ["ease,"])
    assert set(pl.read_csv(out.encode())["model"]) == {"popular", "repeat", "itemknn", "ease"}
    assert not list(Path("cache").rglob("*.run"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model cog4rek", "Did you mean 'cog4rec'"),
        ("--time-limit 0", "above 0 seconds"),
        ("--report nowhere/r.html", "does not exist"),
        ("--report tiny.csv", ".html"),
        ("--out tiny.csv", "would replace the input"),
        ("--out figures.txt", "extension"),
        ("--seed -1", "--seed must be"),
        ("-k 0", "k must be"),
    ],
)
def test_a_mistake_is_named_before_any_training(run, options, message):
    status, out, err = run(f"compare tiny.csv {options}")
    assert (status, out, message in err, "Training" in err) == (2, "", True, False)


def test_the_demo_writes_a_report(run, monkeypatch):
    monkeypatch.setattr(demo, "VISITORS", 30)
    monkeypatch.setitem(demo.SETTINGS, "epochs", 1)
    status, out, _ = run("demo --report r.html")
    assert (status, "What the partner adds" in out) == (0, True)
    assert "6 models compared on the demo shop" in Path("r.html").read_text()

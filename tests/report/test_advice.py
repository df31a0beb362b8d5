"""The way to train the winner works as it is given."""

import html
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from sketches import log_of

import sparrec
from sparrec.cli import main
from sparrec.report.advice import about_baseline, training
from sparrec.simulation.shop import demo_shop

AWKWARD = 'it\'s $HOME `id` <b>&"x"'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        assert ended.value.code == 0
        return capsys.readouterr().err

    return run


@pytest.fixture(scope="module")
def tiny():
    models = {"rule": sparrec.Repeat(), "popular": sparrec.Popular(), "own": sparrec.COG4Rec(epochs=1, partner=False)}
    return sparrec.compare(models, log_of(anna="a b c", ben="b a c"), seeds=[3], progress=False)


def code_in(path):
    return html.unescape(re.search("<pre>([^<]*)</pre>", Path(path).read_text(encoding="utf-8"))[1])


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
@pytest.mark.parametrize("from_database", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_command_reads_the_log_as_the_comparison_did(run, from_database):
    events, items = demo_shop(30)
    events = events.select(pl.col("user_id").alias(AWKWARD), "item_id", "event", shop=pl.lit("north"))
    items.write_csv("my items.csv")
    events.write_csv("my events.csv", separator="^")
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("CREATE TABLE log (who, item_id, event, shop)")
        database.executemany("INSERT INTO log VALUES (?, ?, ?, ?)", events.rows())
    source = ["my events.csv", "--separator", "^", "--column", f"user_id={AWKWARD}"]
    if from_database:
        source = ["sqlite:///shop.db", "--query", "SELECT who AS user_id, *\nFROM log WHERE event != 'cart'"]
    options = ["--items", "my items.csv", "--context", "shop", "--value", "view=2", "--unrated", "-1"]
    options += ["--ignore-user", "visitor-1", "--ignore-user", "visitor-2", "--seed", "4"]
    said = run("compare", *source, *options, "--model", "itemknn", "--report", "r.html")
    command = code_in("r.html")
    assert command in said and "The baseline is" in said

    shell = subprocess.run(["sh", "-c", f"printf '%s\\0' {command}"], capture_output=True, text=True, check=True)
    program, *pasted = shell.stdout.split("\0")[:-1]
    run(*pasted)
    run("train", *source, *options, "--model", "popular", "--out", "expected")
    (path,) = Path().glob("*.sparrec")
    model, expected = sparrec.load(path), sparrec.load("expected").log
    assert (program, pasted[pasted.index("--seed") + 1]) == ("sparrec", "4")
    assert f"To train {model.name} " in said
    assert (model.log.options, len(model.log)) == (expected.options, len(expected))
    assert model.log.catalog.titles == expected.catalog.titles


def test_the_command_has_the_settings_and_takes_no_file_for_an_option(tiny):
    assert shlex.split(training(tiny, "own", {"events": "-log.csv"}).code)[2:] == shlex.split(
        "./-log.csv --model cog4rec --set epochs=1 --set partner=false --seed 3 --out cog4rec.sparrec"
    )


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("postgresql://anna:s3cret@db:5433/shop?sslmode=require", "postgresql://anna@db:5433/shop?sslmode=require"),
        ("postgresql://anna@/shop?password=s3cret&host=db", "postgresql://anna@/shop?host=db"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Ds3cret", "mssql+pyodbc:///"),
        ("mysql+pymysql://anna@db/shop", "mysql+pymysql://anna@db/shop"),
    ],
)
def test_a_url_loses_its_secrets_and_the_words_say_so(tiny, url, public):
    words, code = training(tiny, "popular", {"events": url})
    assert shlex.split(code)[2] == public
    assert ("password" in words) == (url != public)


def test_a_comparison_made_in_python_gets_python(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sparrec.write_report(tiny, "r.html")
    assert code_in("r.html") == training(tiny, tiny.conclusion.model).code
    log = tiny.evaluator.split.log
    exec(training(tiny, "own").code, {"sparrec": sparrec, "log": log})
    model, expected = sparrec.load("cog4rec.sparrec"), sparrec.COG4Rec(epochs=1, partner=False).fit(log, seed=3)
    assert model.requested == expected.requested
    assert model.recommend(seen="keep").equals(expected.recommend(seen="keep"))


def test_the_baseline_is_described_by_its_kind_whatever_its_label(tiny):
    assert "rule, a simple rule that offers each user's own items again" in about_baseline(tiny.against("rule"))
    assert "simple rule" not in about_baseline(tiny.against("own"))

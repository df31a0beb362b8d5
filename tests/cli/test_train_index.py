"""The index that `sparrec train` adds by itself."""

import json

import numpy as np
import polars as pl
import pytest

import sparrec
from sparrec.cli import main
from sparrec.ranking.cells import Cells

ITEMS = 600
ALS = ("--model", "als", "--set", "dim=8", "--set", "l2=1", "--set", "epochs=2")


@pytest.fixture(autouse=True)
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users, rng = np.arange(3000) // 10, np.random.default_rng(0)
    items = np.r_[np.arange(ITEMS), users[ITEMS:] % 20 * 30 + rng.integers(30, size=3000 - ITEMS)]  # each has a shelf
    pl.DataFrame({"user_id": users, "item_id": items}).write_csv("events.csv")
    pl.DataFrame({"user_id": [1, 1, 2], "item_id": [5, 6, 7]}).write_csv("later.csv")


@pytest.fixture
def large(monkeypatch):
    for module in ("index", "train"):
        monkeypatch.setattr(f"sparrec.cli.{module}.PAYS_FROM", ITEMS)


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        with pytest.raises(SystemExit) as ended:
            main(list(words))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def train(run):
    return lambda *words, events="events.csv", status=0: run("train", events, "--out", "m", *words, status=status)


def indexed():
    return any(part.index for part in sparrec.load("m").scorer.parts)


def test_a_large_catalogue_is_indexed_unless_that_is_turned_off(large, train):
    printed = train(*ALS, "--json")
    assert indexed() and "with an index of 600 items" in printed.err and json.loads(printed.out)
    assert "index" not in train(*ALS, "--no-index").err and not indexed()


def test_a_small_one_is_indexed_on_request(train):
    assert "index" not in train(*ALS).err and not indexed()
    train(*ALS, "--index")
    assert indexed()


def test_a_model_without_embeddings_gets_none(large, train):
    assert "index" not in train("--model", "popular").err
    assert "Leave --index out" in train("--model", "popular", "--index", events="missing.csv", status=2).err


def test_a_warm_start_keeps_an_index(train):
    train(*ALS, "--index")
    assert "no index" not in train("--from", "m", events="later.csv").err and indexed()
    train("--from", "m", "--no-index", events="later.csv")
    assert not indexed()


@pytest.mark.parametrize(
    ("error", "flags", "status"), [(MemoryError, [], 0), (MemoryError, ["--index"], 1), (KeyboardInterrupt, [], 130)]
)
def test_the_model_outlives_a_failure_of_indexing(error, flags, status, large, train, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(Cells, "build", fail)
    said = train(*ALS, *flags, status=status).err
    assert "sparrec index m --out m" in said and "--resume" not in said
    assert not indexed() and len(sparrec.load("m").recommend([1])) == 10


def test_the_limit_of_auto_covers_indexing(large, train, monkeypatch):
    auto = ("--set", "models=als")
    train(*auto)
    assert indexed()
    monkeypatch.setattr("sparrec.cli.train.left_for_fitting", lambda *_: 600)  # fitting overruns
    assert "the time limit is reached" in train(*auto, "--time-limit", "0.01").err and not indexed()
    train(*auto, "--time-limit", "0.01", "--index")
    assert indexed()


def test_lists_for_many_users_suggest_an_index(large, train, run, monkeypatch):
    monkeypatch.setattr("sparrec.cli.recommend.MANY_USERS", 100)
    train(*ALS, "--no-index")
    assert "sparrec index m" in run("recommend", "m").err
    assert "index" not in run("recommend", "m", "--user", "1").err
    run("index", "m", "--out", "m")
    assert "index" not in run("recommend", "m").err

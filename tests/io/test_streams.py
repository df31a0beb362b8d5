"""Lists that are written batch by batch, and work that is refused because memory cannot hold it."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import sparrec
from sparrec.cli.app import app
from sparrec.errors import InputError
from sparrec.inference import requests
from sparrec.io.write import write_batches
from sparrec.models.registry import model_class

EVENTS = pl.DataFrame({"user_id": [row // 4 for row in range(100)], "item_id": [row**2 % 37 for row in range(100)]})


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(requests, "BATCH_USERS", 7)
    return sparrec.Repeat().fit(sparrec.read(EVENTS))


@pytest.fixture
def command(model, tmp_path):
    model.save(path := tmp_path / "model.sparrec")
    return lambda *words: CliRunner().invoke(app, ["recommend", str(path), *map(str, words)])


def test_batches_add_up_to_the_whole_answer(model):
    users = [*range(20), "stranger"]
    batches = list(model.recommend_batches(users, 3, block=[1]))
    assert [len(batch) for batch in batches] == [21] * 3
    assert_frame_equal(pl.concat(batches), model.recommend(users, 3, block=[1]))


@pytest.mark.parametrize("ending", ["csv", "parquet", "ndjson"])
def test_the_command_streams_to_a_file(model, command, tmp_path, ending):
    out = tmp_path / f"lists.{ending}"
    assert "Wrote 250 rows" in command("--out", out).stderr
    assert_frame_equal(getattr(pl, f"read_{ending}")(out), model.recommend(), check_dtypes=ending == "parquet")


def test_the_command_streams_to_a_pipe(model, command):
    assert command().stdout == model.recommend().write_csv()
    assert json.loads(command("--json").stdout) == json.loads(model.recommend().write_json())
    assert "nothing is known: 2 of 10." in command(*(f"--user={user}" for user in range(-1, 8)), "--user=x").stderr


def test_a_stream_that_breaks_leaves_the_earlier_file(tmp_path):
    def frames():
        yield EVENTS
        raise KeyboardInterrupt

    (path := tmp_path / "lists.parquet").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_batches(frames(), path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "earlier")]


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("sasrec", {"dim": 4096, "layers": 1}, "dim=4096"),
        ("sasrec", {"dim": 4096, "layers": 64}, "layers=64"),
        ("bpr", {"dim": 4096}, "dim=4096"),
        ("als", {"dim": 512}, "dim=512"),
        ("ease", {"max_items": 20_000}, "max_items=20000"),
    ],
)
def test_training_that_cannot_fit_names_its_setting(monkeypatch, name, settings, named):
    log = sparrec.read(EVENTS, items=pl.DataFrame({"item_id": range(60_000)}))
    monkeypatch.setenv("SPARREC_MEMORY_GB", "0.1")
    with pytest.raises(InputError, match=f"needs at least .* Lower {named}\\. "):
        model_class(name)(**settings).fit(log, device="cpu")


def test_an_answer_that_cannot_fit_points_to_batches(model, monkeypatch):
    monkeypatch.setenv("SPARREC_MEMORY_GB", "0.00001")
    with pytest.raises(InputError, match=r"Lower k, or .* recommend_batches"):
        model.recommend()
    assert sum(map(len, model.recommend_batches())) == 250

"""The two promises of docs/architecture.md, held against every release's folder."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from promises.answers import TRAINING, log_in, model_answers, reranked_answers, store_answers
from promises.interface import broken, call_facts, interface

import sparrec
from sparrec.inference.audience import top_users
from sparrec.io.archive import FORMAT_VERSION, read_archive
from sparrec.io.stored_log import log_to_tree
from sparrec.store import Event, Store

RELEASES = sorted(Path(__file__).parent.glob("format-*/*/"))
pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def expected(release, name):
    return json.loads((release / f"{name}.json").read_text(encoding="utf-8"))


def assert_answers(model, promised):
    answers = model_answers(model)
    for question, scores in promised.items():
        assert answers[question] == pytest.approx(scores, rel=2e-3, abs=2e-4), question


def test_the_format_that_is_written_now_has_a_folder():
    assert f"format-{FORMAT_VERSION}" in {release.parent.name for release in RELEASES}


@each_release
def test_a_program_keeps_working(release):
    assert broken(expected(release, "interface"), interface()) == []


@pytest.mark.parametrize(
    ("later", "complaints"),
    [
        (lambda users, k=10, more=None, *, seen="auto", other=1: 0, []),
        (lambda users=None, k=10, seen="auto": 0, []),
        (lambda users, k=10: 0, ["f lost: seen", "f lost: seen='auto'"]),
        (lambda users, more=None, k=10, *, seen="auto": 0, ["f lost: k at 1"]),
        (lambda users, k=5, *, seen="auto": 0, ["f lost: k=10"]),
        (lambda users, k=10, *, seen="auto", more: 0, ["f now requires more"]),
    ],
)
def test_additions_pass_and_other_changes_do_not(later, complaints):
    promised = {"f": list(call_facts(lambda users, k=10, *, seen="auto": 0))}
    assert broken(promised, {"f": list(call_facts(later)), "new": ["requires x"]}) == complaints
    assert broken(promised, {}) == ["f is gone"]


@pytest.fixture(scope="module")
def logs():
    return {release: log_in(release) for release in RELEASES}


@pytest.mark.parametrize(
    ("release", "name"),
    [pytest.param(at, name, id=f"{at.name}-{name}") for at in RELEASES for name in expected(at, "models")],
)
def test_a_model_file_opens_whole_and_answers_as_it_did(release, name, logs):
    model, promised = sparrec.load(release / "models" / f"{name}.sparrec"), expected(release, "models")[name]
    assert model.name == name
    assert promised["settings"].items() <= model.settings.model_dump(mode="json").items()
    stored, read = log_to_tree(model.log), log_to_tree(logs[release])
    for part in ("users", "catalog", "event_types", "offsets", "items", "kinds", "times"):
        np.testing.assert_equal(stored[part], read[part])
    assert_answers(model, promised["answers"])


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("format-*/*/presets/*")), ids=lambda at: at.stem)
def test_a_model_of_a_preset_answers_as_it_did(path):
    """What a preset stands for may change, but a file holds the settings themselves."""
    model, promised = sparrec.load(path), expected(path.parents[1], "presets")[path.stem]
    assert promised["settings"].items() <= model.settings.model_dump(mode="json").items()
    assert_answers(model, promised["answers"])


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("format-*/*/rerankers/*")), ids=lambda at: at.stem)
def test_a_reranker_answers_as_it_did(path):
    promised = expected(path.parents[1], "rerankers")[path.stem]
    for now, scores in zip(reranked_answers(sparrec.load(path)), promised, strict=True):
        assert now == pytest.approx(scores, rel=2e-3, abs=2e-4)


@each_release
def test_a_run_goes_on_from_its_checkpoint(release, logs, tmp_path):
    promised, checkpoint = expected(release, "checkpoint"), shutil.copy(release / "sasrec.checkpoint", tmp_path)
    earlier, (stored,) = promised["epochs"], read_archive(checkpoint, "checkpoint")["phases"]

    def resumed(epochs):
        model = sparrec.SASRec(**promised["settings"] | {"epochs": epochs})
        return model.fit(logs[release], checkpoint=shutil.copy(checkpoint, tmp_path / "copy"), resume=True, **TRAINING)

    weights = [tensor.detach().numpy() for tensor in resumed(len(earlier)).scorer.network.parameters()]
    np.testing.assert_equal(weights, stored["under_way"]["average"])
    model = resumed(len(earlier) + 60)
    epochs = model.record[0].epochs
    assert epochs[: len(earlier)] == earlier  # to the very seconds that they took, so they were not trained again
    assert 0 < len(earlier) < len(epochs)
    assert epochs[-1]["loss"] < earlier[-1]["loss"] / 2
    assert model.recommend()["score"].is_between(0, 1).all()


@pytest.mark.parametrize("name", ["als", "lara"])
def test_a_file_of_the_first_release_keeps_its_own_audience_for_a_known_item(name, tmp_path):
    model = sparrec.load(RELEASES[0] / "models" / f"{name}.sparrec")
    model.save(tmp_path / "again")
    own = top_users(model.scorer, model.log.catalog.ids.find(["3"]), 5)[0].scores[0].tolist()
    assert model.scorer.data.repeats_matter
    assert sparrec.load(tmp_path / "again").audience([3], 5)["score"].to_list() == own


@each_release
def test_a_store_opens_whole_and_takes_more(release, tmp_path):
    path, promised = shutil.copy(release / "store.db", tmp_path), expected(release, "store")
    found = store_answers(path)
    for part, rows in promised.items():
        assert [{name: now[name] for name in row} for row, now in zip(rows, found[part], strict=True)] == rows
    with Store(f"sqlite:///{path}") as store:
        assert store.add_events([Event("anna", "8", "view", event_id="once"), Event("anna", "3", "view")]) == 1
    assert len(sparrec.read(f"sqlite:///{path}")) == len(promised["events"]) + 1


@each_release
def test_no_file_names_the_machine_that_made_it(release):
    path = re.compile(rb"(/(home|Users|root|tmp|var|work|private)/|[A-Z]:\\+Users)")
    assert [file.name for file in release.rglob("*") if file.is_file() and path.search(file.read_bytes())] == []

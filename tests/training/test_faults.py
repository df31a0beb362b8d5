"""Kills, full disks and damaged files lose nothing that was good."""

import math
import signal
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from planted import planted
from safetensors.numpy import load_file, save_file
from training import jobs
from typer.testing import CliRunner

import sparrec
from sparrec.cli.app import app
from sparrec.io.archive import read_archive, write_archive
from sparrec.io.atomic import atomic_write
from sparrec.progress import watching
from sparrec.training import checkpoint
from sparrec.training.launch import processes

TRAIN = ["train", "events.csv", "--model", "cog4rec", "--set", "dim=16", "--set", "epochs=2", "--device", "cpu"]


def in_child(job, *arguments):
    child = processes().Process(target=job, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def counted(name, **options):
    """The course of a fit, and the steps that it took."""
    steps = count()
    with watching(lambda: next(steps)):
        return jobs.course(jobs.tiny(name, **options)), next(steps)


def each_method(quick):
    cases = [pytest.param(name, marks=[] if name == quick else pytest.mark.slow) for name in jobs.METHODS]
    return pytest.mark.parametrize("name", cases)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@each_method(quick="cog4rec")
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(name, tmp_path):
    (unbroken, steps), rng = counted(name), np.random.default_rng(list(name.encode()))
    for _ in range(2):
        moment = int(rng.integers(1 + steps // 4, 2 + steps // 2)), rng.uniform(0, 0.02)
        assert in_child(jobs.killed, name, tmp_path / "run", *moment) == -signal.SIGKILL
    assert counted(name, checkpoint=tmp_path / "run", resume=True)[0] == unbroken
    write_archive(tmp_path / "model", "model", {})
    assert not [path for path in tmp_path.glob("*/*") if path.name != "lock"]


@each_method(quick="lird")
def test_every_checkpoint_of_a_run_leads_to_the_same_model(name, tmp_path, monkeypatch):
    """A kill leaves one of these, so this covers the moments that chance would miss, as between two phases."""
    versions = []

    def keeping(path, *content):
        write_archive(path, *content)
        versions.append(path.read_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "COST_SHARE", math.inf)
        patch.setattr(checkpoint, "write_archive", keeping)
        unbroken, steps = counted(name, checkpoint=tmp_path / "run")
    assert len(versions) >= 3
    for version in versions:
        (tmp_path / "run").write_bytes(version)
        resumed, rest = counted(name, checkpoint=tmp_path / "run", resume=True)
        assert resumed == unbroken
        assert rest < steps


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """A folder with events, a good model, and the checkpoint of a run that was cut short."""
    monkeypatch.chdir(tmp_path)
    planted("sequence")[0].head(320).write_csv("events.csv")
    assert train("--time-limit", "1e-9").exit_code == 0
    return {name: Path(name).read_bytes() for name in ("m", "m.checkpoint")}


def train(*arguments):
    return CliRunner().invoke(app, [*TRAIN, "--out", "m", *arguments])


def on_a_full_disk(arguments, most, fatal=False):
    errors, sender = processes().Pipe(duplex=False)
    status = in_child(jobs.limited, arguments, most, sender, fatal)
    sender.close()
    with open(errors.fileno(), closefd=False) as stream:
        return status, stream.read()


def test_a_disk_that_fills_during_a_checkpoint_spares_the_last_one(trained, tmp_path):
    status, errors = on_a_full_disk([*TRAIN, "--out", "m", "--resume"], 20_000)
    assert status == 2
    assert "Cannot write m.checkpoint" in errors
    assert "go on with --resume" in errors
    assert names(tmp_path) == ["events.csv", *trained]
    assert {name: Path(name).read_bytes() for name in trained} == trained
    assert train("--resume").exit_code == train("--out", "unbroken").exit_code == 0
    assert jobs.course(sparrec.load("m")) == jobs.course(sparrec.load("unbroken"))


def test_a_disk_that_fills_during_a_save_spares_the_earlier_model(trained, tmp_path):
    status, errors = on_a_full_disk(["train", "events.csv", "--model", "popular", "--out", "m"], 2000)
    assert status == 2
    assert "Cannot write m: " in errors
    assert names(tmp_path) == ["events.csv", *trained]
    assert {name: Path(name).read_bytes() for name in trained} == trained


def test_deaths_in_the_middle_of_a_write_leave_no_pile_of_files(trained, tmp_path):
    for _ in range(2):
        assert on_a_full_disk([*TRAIN, "--out", "m", "--resume"], 20_000, fatal=True)[0] == -signal.SIGXFSZ
        assert len(list(tmp_path.glob(".*"))) == 1
    assert {name: Path(name).read_bytes() for name in trained} == trained
    assert train("--resume").exit_code == 0
    assert names(tmp_path) == ["events.csv", "m"]


def test_a_write_under_way_is_not_taken_for_an_abandoned_one(tmp_path):
    with atomic_write(tmp_path / "slow") as temporary:
        temporary.write_text("whole")
        write_archive(tmp_path / "quick", "model", {})
    assert (tmp_path / "slow").read_text() == "whole"


@pytest.mark.parametrize(("name", "kind"), [("m", "model"), ("m.checkpoint", "checkpoint")])
def test_a_cut_or_a_flipped_bit_never_passes_for_other_content(trained, name, kind):
    whole, right, rng = trained[name], jobs.digest(read_archive(name, kind)), np.random.default_rng(0)
    header = 8 + int.from_bytes(whole[:8], "little")

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]

    def read(content):
        Path(name).write_bytes(content)
        try:
            return jobs.digest(read_archive(name, kind))
        except sparrec.InputError:
            return None

    cuts = [whole[:at] for at in (0, 7, header - 1, header, *rng.integers(len(whole), size=20), -1)]
    in_arrays = [flipped(at) for at in rng.integers(header, len(whole), size=100)]
    assert set(map(read, [*cuts, *in_arrays, whole.replace(b'"F32"', b'"I32"', 1)])) == {None}
    assert {read(flipped(at)) for at in (*range(80), *rng.integers(header, size=200))} <= {None, right}


def test_commands_name_a_damaged_file_and_leave_it_alone(trained):
    damaged = {name: whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:] for name, whole in trained.items()}
    for name, content in damaged.items():
        Path(name).write_bytes(content)
    answering, resuming = CliRunner().invoke(app, ["recommend", "m"]), train("--resume")
    assert answering.exit_code == resuming.exit_code == 2
    assert "m is cut short, damaged" in answering.stderr
    assert "m.checkpoint is cut short, damaged" in resuming.stderr
    assert "Without --resume" in resuming.stderr
    assert {name: Path(name).read_bytes() for name in trained} == damaged


def test_a_model_file_without_a_checksum_still_loads(trained):
    save_file(load_file("m"), "earlier", {"sparrec": "model 1"})
    assert sparrec.load("earlier").recommend().equals(sparrec.load("m").recommend())

"""What only a process of its own can show."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

import sparrec
from sparrec.simulation.shop import demo_shop

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", ["--help", "inspect events.csv"])
def test_quick_commands_import_no_torch(command, tmp_path):
    (tmp_path / "events.csv").write_text("user_id,item_id\nanna,tea\n")
    arguments = [sys.executable, "-X", "importtime", "-m", "sparrec", *command.split()]
    imports = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert "torch" not in modules


def test_a_closed_pipe_is_quiet(tmp_path):
    sparrec.Popular().fit(sparrec.read(*demo_shop(50))).save(tmp_path / "m")
    arguments = [sys.executable, "-m", "sparrec", "recommend", tmp_path / "m"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full.")
def test_output_to_a_full_disk_gets_one_message():
    with Path("/dev/full").open("w") as full:
        arguments = [sys.executable, "-m", "sparrec", "dataset", "--json"]
        ended = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "the output is not whole" in ended.stderr


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_the_demo(source, tmp_path):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT], check=True)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    subprocess.run([programs / "pip", "install", "-q", "-c", CHECKOUT / "constraints.txt", package], check=True)
    shown = subprocess.run([programs / "sparrec", "demo"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "cog4rec beats repeat" in shown.stdout

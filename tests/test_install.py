"""Which PyTorch `scripts/install` asks for. Its programs are stand-ins, so nothing is fetched."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = """echo "$*" >> calls
case "$*" in *" show "*) exit 1 ;; *whl/cpu*) exit "$INDEX_FAILS" ;; esac"""


@pytest.mark.skipif(sys.platform == "win32", reason="The scripts are for a Unix shell.")
@pytest.mark.parametrize(
    ("case", "asks_for_cpu"),
    [({}, True), ({"INDEX_FAILS": "1"}, True), ({"NO_GPU": "0"}, False), ({"SYSTEM": "Darwin"}, False)],
    ids=["no GPU", "no way to the index", "a GPU", "a Mac"],
)
def test_without_a_gpu_linux_gets_the_cpu_build_or_else_the_usual_one(case, asks_for_cpu, tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "constraints.txt", tmp_path)
    (programs := tmp_path / ".venv" / "bin").mkdir(parents=True)
    for name, body in {"python": PYTHON, "nvidia-smi": 'exit "$NO_GPU"', "uname": 'echo "$SYSTEM"'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    usual = {"PATH": f"{programs}:{os.environ['PATH']}", "NO_GPU": "1", "INDEX_FAILS": "0", "SYSTEM": "Linux"}
    done = subprocess.run([tmp_path / "scripts/install"], env=usual | case, capture_output=True, text=True, check=True)
    *first, last = (tmp_path / "calls").read_text().splitlines()
    assert any(call.endswith("+cpu") for call in first) == asks_for_cpu
    assert "--editable" in last
    assert ("3 GB" in done.stderr) == ("INDEX_FAILS" in case)

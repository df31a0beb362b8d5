"""The method of docs/contributing.md, added as that page says to a copy of the package, passes every model's tests."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparrec

ROOT = Path(__file__).parent.parent
FOR_EVERY_MODEL = ["test_contract.py", "test_new_items.py", "models/test_warm_start.py", "evaluation/test_tuning.py"]


@pytest.mark.slow
@pytest.mark.parametrize("as_one_class", [False, True])
def test_a_method_is_one_file_and_one_registry_line(as_one_class, tmp_path):
    page = (ROOT / "docs/contributing.md").read_text()
    code, line = (re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("python", "text"))
    models = shutil.copytree(Path(sparrec.__file__).parent, tmp_path / "sparrec") / "models"
    (models / "baselines/follows.py").write_text((ROOT / "tests/follows.py").read_text() if as_one_class else code)
    registry = models / "registry.py"
    registry.write_text(registry.read_text().replace("MODELS = {\n", "MODELS = {\n" + line))

    files = [ROOT / "tests" / name for name in FOR_EVERY_MODEL]
    command = [sys.executable, "-m", "pytest", "-rp", "-p", "no:cacheprovider", "-k", "follows", *files]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for name in FOR_EVERY_MODEL:
        assert re.search(rf"PASSED \S*{name}::\w+\[follows", done.stdout), name

"""The methods of docs/contributing.md, added as that page says to a copy of the package, pass every model's tests."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from planted import planted

import sparrec

ROOT = Path(__file__).parent.parent
FOR_EVERY_MODEL = ["test_contract.py", "test_new_items.py", "models/test_warm_start.py", "evaluation/test_tuning.py"]
PAGE = (ROOT / "docs/contributing.md").read_text()
FOLLOWS, _, AUTOENCODER = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
METHODS = {
    "scorer": ("follows", FOLLOWS),
    "one class": ("follows", (ROOT / "tests/follows.py").read_text()),
    "weights": ("autoencoder", AUTOENCODER),
}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "code"), METHODS.values(), ids=METHODS)
def test_a_method_is_one_file_and_one_registry_line(method, code, tmp_path):
    line = re.search(rf'```text\n( +"{method}".*\n)```', PAGE)[1]
    models = shutil.copytree(Path(sparrec.__file__).parent, tmp_path / "sparrec") / "models"
    (models / f"baselines/{method}.py").write_text(code)
    registry = models / "registry.py"
    registry.write_text(registry.read_text().replace("MODELS = {\n", "MODELS = {\n" + line))

    command = [sys.executable, "-m", "pytest", "-rp", "-p", "no:cacheprovider", "-k", method, ROOT / "tests"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for name in FOR_EVERY_MODEL:
        assert re.search(rf"PASSED \S*{name}::\w+\[{method}", done.stdout), name


def test_a_method_with_weights_needs_no_batch_size_and_need_not_turn_gradients_off(tmp_path):
    exec(AUTOENCODER, names := {"__name__": __name__})
    model = names["Autoencoder"](epochs=1).fit(sparrec.read(planted("taste")[0]), device="cpu", progress=False)
    assert model.settings.batch_size == 64
    assert model.with_index().recommend([0])["item_id"].equals(model.recommend([0])["item_id"])
    assert "users.parquet" in sparrec.export_model(model, tmp_path / "export").files

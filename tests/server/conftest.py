import shutil

import pytest
from serving import serving

import sparrec
from sparrec.simulation.shop import demo_shop


@pytest.fixture(scope="session")
def shop():
    return demo_shop(60)


@pytest.fixture(scope="session")
def model(shop):
    """One that explains, finds audiences and places new items."""
    mfgan = sparrec.MFGAN(dim=16, layers=1, max_length=20, epochs=1, early_stopping=False)
    return mfgan.fit(sparrec.read(*shop), device="cpu", precision="fp32", progress=False)


@pytest.fixture(scope="session")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shop.sparrec"
    model.save(path)
    return path


@pytest.fixture
def model_file(saved, tmp_path):
    return shutil.copyfile(saved, tmp_path / saved.name)


@pytest.fixture
def popular(shop, tmp_path):
    sparrec.Popular().fit(sparrec.read(*shop)).save(tmp_path / "popular.sparrec")
    return tmp_path / "popular.sparrec"


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'events.db'}"


@pytest.fixture
def client(model_file, sqlite):
    with serving(model_file, sqlite) as client:
        yield client


@pytest.fixture(scope="module")
def reader(saved, tmp_path_factory):
    """Shared by the tests that change nothing."""
    with serving(saved, f"sqlite:///{tmp_path_factory.mktemp('store') / 'events.db'}") as client:
        yield client

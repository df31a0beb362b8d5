"""With the real default networks, which the first run downloads."""

import sys

import numpy as np
import polars as pl
import pytest
from pictures import LOOKS, as_bytes, draw, gallery, store
from PIL import Image

import sparrec
from sparrec.cli import main
from sparrec.features.content import encoded_like
from sparrec.features.encoders import Encoder, TextEncoder
from sparrec.io.items import read_items
from sparrec.io.stored_log import log_from_tree, log_to_tree

LOOK_OF = {item: LOOKS[item % 2] for item in range(14)}
PLOTS = ["Astronauts fly to Mars.", "A chef bakes bread.", "A rocket leaves for a far planet.", "Cooking cakes.", None]


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    from huggingface_hub import constants  # noqa: F401  fixes the place of downloads before the cache is moved

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def log_with(**columns):
    items = pl.DataFrame(columns)
    return sparrec.read(items.select(user_id=pl.lit("anna"), item_id="item_id"), items)


@pytest.fixture(scope="module")
def posters(tmp_path_factory):
    return gallery(tmp_path_factory.mktemp("posters") / "posters.zip", LOOK_OF)


@pytest.fixture(scope="module")
def shop(posters):
    """Each user keeps to one look. Items 10 to 13 have no events, and 14 has no picture."""
    rng = np.random.default_rng(0)
    rows = [(user, item) for user in range(100) for item in 2 * rng.permutation(5)[:4] + user % 2]
    events = pl.DataFrame(rows, schema=["user_id", "item_id"], orient="row")
    return sparrec.with_images(sparrec.read(events, pl.DataFrame({"item_id": range(15)})), posters)


def test_pictures_place_items_without_events_and_the_saved_model_needs_no_extra(shop, tmp_path, monkeypatch):
    sparrec.SASRec(dim=16, layers=1, epochs=40, early_stopping=False).fit(shop, seed=0).save(tmp_path / "model")
    for module in ("PIL", "transformers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    model = sparrec.load(tmp_path / "model")
    lists = model.recommend(users=list(range(100)), k=15)
    assert lists["score"].is_finite().all()
    assert 14 in lists["item_id"]
    first_new = lists.filter(pl.col("item_id").is_between(10, 13)).group_by("user_id", maintain_order=True).head(2)
    assert (first_new["user_id"] % 2 == first_new["item_id"] % 2).mean() > 0.9  # by chance, a half
    assert model.log.catalog.attributes["picture"].origin == shop.catalog.attributes["picture"].origin


def test_a_new_picture_finds_its_audience(shop, tmp_path):
    model = sparrec.ALS(dim=2, l2=1).fit(shop, progress=False)
    images = gallery(tmp_path / "new.zip", {20: LOOKS[0], 21: LOOKS[1]})
    with pytest.warns(UserWarning, match="without a picture"):
        found = model.audience(pl.DataFrame({"item_id": [20, 21, 22]}), images=images)
    assert found["fallback"].to_list() == [False] * 20 + [True] * 10
    assert (found["user_id"] % 2 == found["item_id"] % 2)[:20].all()


def test_bad_files_are_counted_and_their_items_go_on(tmp_path):
    whole = as_bytes(draw("discs"), "JPEG")
    files = {"0.jpg": whole[:-900], "1.jpg": b"<html>", "2.jpg": b"", "3.png": as_bytes(Image.new("RGB", (9000, 1)))}
    log = sparrec.with_images(log_with(item_id=range(5)), store(tmp_path, files))
    assert np.isfinite(log.catalog.attributes["picture"].values).all(axis=1).tolist() == [0, 0, 0, 1, 0]
    for words in ("of 1 of 5 items", "cut short or damaged: 1, such as '0'", "not a picture: 2", "missing: 1"):
        assert words in " ".join(log.report.notes)
    with pytest.raises(sparrec.InputError, match=r"no usable picture.*missing: 1.*`image` column"):
        sparrec.with_images(log_with(item_id=["a"]), tmp_path)


def test_new_items_are_encoded_alike_and_known_content_is_not_encoded_again(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoder, "__call__", lambda *_: pytest.fail("The cache was not used."))
    new = read_items(pl.DataFrame({"item_id": ["x", "y"], "image": ["renamed.png", "lost.png"]}))
    store(tmp_path, {"renamed.png": as_bytes(draw(LOOK_OF[3], 3))})
    trained = shop.catalog[shop.catalog.ids.find(["3"])]
    with pytest.warns(sparrec.Notice, match="missing: 1, such as 'lost.png'"):
        vectors = encoded_like(new, trained, tmp_path).attributes["picture"].values
    assert (vectors[0] == trained.attributes["picture"].values[0]).all()
    assert np.isnan(vectors[1]).all()
    with pytest.warns(sparrec.Notice, match="`images`"):
        assert np.isnan(encoded_like(new, trained).attributes["picture"].values).all()
    with pytest.raises(sparrec.InputError, match="trained without pictures"):
        encoded_like(new, new, tmp_path)


def test_texts_of_like_meaning_get_like_vectors_whatever_else_is_in_the_batch(tmp_path):
    log = sparrec.with_text(log_with(item_id=range(5), plot=PLOTS), "plot")
    vectors = log.catalog.attributes["plot_meaning"].values
    assert np.argsort(vectors[:4] @ vectors[:4].T)[:, -2].tolist() == [2, 3, 0, 1]
    assert np.isnan(vectors[4]).all()
    (tmp_path / "vectors.sqlite").write_text("A damaged cache. " * 20)
    with pytest.warns(sparrec.Notice, match="cannot be used"):
        alone = encoded_like(read_items(pl.DataFrame({"item_id": [9], "plot": PLOTS[3]})), log.catalog, cache=tmp_path)
    np.testing.assert_allclose(alone.attributes["plot_meaning"].values[0], vectors[3], atol=1e-5)


def test_a_network_in_a_folder_has_its_own_cache_entries_and_may_not_change(tmp_path):
    log, encoder = log_with(item_id=range(5), plot=PLOTS), TextEncoder()
    del encoder._network.encoder.layer[1:]
    encoder._network.config.num_hidden_layers = 1
    for part in (encoder._network, encoder._tokenizer):
        part.save_pretrained(tmp_path)
    whole, cut = (sparrec.with_text(log, "plot", model=model).catalog for model in (None, tmp_path))
    assert np.abs(whole.attributes["plot_meaning"].values - cut.attributes["plot_meaning"].values)[:4].max() > 0.01
    encoder._network.config.num_hidden_layers = 2
    encoder._network.config.save_pretrained(tmp_path)
    with pytest.raises(sparrec.InputError, match="has changed since training"):
        encoded_like(log.catalog, cut)
    with pytest.raises(sparrec.InputError, match="lacks some of its weights"):
        sparrec.with_text(log, "plot", model=tmp_path)


def test_plain_vectors_are_stored_as_before():
    tree = log_to_tree(log_with(item_id=[1, 2], size=[[0.5, 1.0], [2.0, 1.0]]))
    assert list(tree["catalog"]["attributes"][0][2]) == ["values"]
    assert log_from_tree(tree).catalog.attributes["size"].origin is None


@pytest.fixture
def train(posters, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "300")
    pl.DataFrame({"user_id": "anna", "item_id": range(5)}).write_csv("events.csv")
    pl.DataFrame({"item_id": range(5), "plot": PLOTS}).write_csv("items.csv")
    (tmp_path / "posters.zip").symlink_to(posters)

    def run(options):
        command = f"sparrec train events.csv --items items.csv --model popular --out model {options}"
        monkeypatch.setattr(sys, "argv", command.split())
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, capsys.readouterr().err

    return run


def test_the_command_takes_pictures_and_text(train):
    status, said = train("--images posters.zip --text plot")
    assert status == 0
    assert "picture of 5 of 5 items" in said
    assert {"picture", "plot_meaning"} <= set(sparrec.load("model").log.catalog.attributes)


@pytest.mark.parametrize(
    ("options", "absent", "message"),
    [
        ("--images posters.zip", "transformers", "pip install 'sparrec[images]'"),
        ("--text plot", "transformers", "pip install 'sparrec[text]'"),
        ("--text plots", None, "Did you mean 'plot'?"),
        ("--images items.csv", None, "neither a folder nor a whole zip"),
        ("--images posters.zip --image-model .", None, "no config.json"),
        ("--image-model x", None, "with --images"),
        ("--images posters.zip --out posters.zip", None, "would replace the input"),
    ],
)
def test_a_mistake_is_named(options, absent, message, train, monkeypatch):
    if absent:
        monkeypatch.setitem(sys.modules, absent, None)
    status, said = train(options)
    assert status == 2
    assert message in said

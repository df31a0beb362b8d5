"""Exported files are read here as a stranger would read them, and must give the model's lists."""

import json

import numpy as np
import onnxruntime
import polars as pl
import pytest
from disk import files_of_at_most
from planted import planted

import sparrec
from sparrec import InputError
from sparrec.cli import main
from sparrec.simulation.shop import demo_shop

onnxruntime.disable_telemetry_events()


@pytest.fixture(scope="module")
def taste():
    return sparrec.read(planted("taste")[0])


@pytest.mark.parametrize(
    "settings",
    [
        {"repeats": "items", "neighbours": 0.3, "layers": 1},
        pytest.param(
            {"encoder": "gru4rec", "layers": 2, "omit_seen": True, "neighbours": 0.2, "cosine": 10},
            marks=pytest.mark.slow,
        ),
        pytest.param({"encoder": "caser", "repeats": "events", "context": False}, marks=pytest.mark.slow),
        pytest.param({"encoder": "fpmc", "repeats": "off", "projection": True}, marks=pytest.mark.slow),
        pytest.param({"positions": "absolute", "layers": 2, "loss": "sampled"}, marks=pytest.mark.slow),
    ],
)
def test_the_encoder_gives_the_models_lists_from_raw_events(settings, tmp_path):
    events, items = demo_shop(40)
    model = sparrec.SASRec(dim=8, max_length=6, epochs=2, early_stopping=False, **settings)
    model.fit(sparrec.read(events, items), progress=False)
    done = sparrec.export_model(model, tmp_path)
    assert done.encoder_agreement == 1
    assert (done.vectors_agreement < 1) == bool(done.beyond_vectors)

    session = onnxruntime.InferenceSession(tmp_path / "encoder.onnx")
    kinds = json.loads((tmp_path / "export.json").read_text())["events"]
    ids = pl.read_parquet(tmp_path / "items.parquet")["item_id"].to_list()
    vectors = dict(pl.read_parquet(tmp_path / "users.parquet").rows())
    for own in events.partition_by("user_id")[:8]:
        for history in (own[:1], own[:3], own[:6], own):
            times = history["timestamp"].dt.epoch("us").to_numpy()
            inputs = {
                "items": np.array([ids.index(item) for item in history["item_id"]]),
                "kinds": np.array([kinds.index(event) for event in history["event"]]),
                "visits": np.cumsum(np.diff(times, prepend=times[0]) > 30 * 60e6),
                "microseconds": times,
            }
            vector, scores = session.run(None, inputs)
            lists = model.recommend(history=history, seen="keep")
            assert [ids[row] for row in np.argsort(-scores)[:10]] == lists["item_id"].to_list()
            assert np.sort(scores)[::-1][:10] == pytest.approx(lists["score"].to_numpy(), rel=1e-3)
        assert vector == pytest.approx(vectors[own["user_id"][0]], abs=1e-4)


def test_vectors_give_the_models_lists(taste, tmp_path, capsys):
    model = sparrec.BPR(dim=8, epochs=2, early_stopping=False).fit(taste, progress=False)
    model.save(tmp_path / "model")
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(tmp_path / "model"), "--out", str(tmp_path / "out")])
    assert "The vectors alone give 100.0%" in capsys.readouterr().err
    users, items = (pl.read_parquet(tmp_path / "out" / f"{name}.parquet") for name in ("users", "items"))
    best = np.argsort(-users["vector"].to_numpy() @ items["vector"].to_numpy().T)[:, :5]
    lists = model.recommend(users["user_id"], 5, seen="keep")
    assert items["item_id"].gather(best.ravel()).to_list() == lists["item_id"].to_list()


def test_only_an_earlier_export_is_replaced(taste, tmp_path):
    model = sparrec.ALS(dim=2, epochs=1, l2=1).fit(taste, progress=False)
    (tmp_path / "encoder.onnx").write_text("mine")
    with pytest.raises(InputError, match="no earlier export"):
        sparrec.export_model(model, tmp_path)
    assert (tmp_path / "encoder.onnx").read_text() == "mine"
    (tmp_path / "export.json").write_text("{}")
    sparrec.export_model(model, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"items.parquet", "users.parquet", "export.json"}


def test_of_a_blend_the_member_with_vectors_is_exported(taste, tmp_path):
    auto = sparrec.Auto(models="als").fit(taste, progress=False)
    als, popular = auto.scorer.parts[0], sparrec.Popular().fit(taste, progress=False).scorer
    auto.scorer.members, auto.scorer.weights = {"popular": popular, "als": als}, {"popular": 0.5, "als": 0.5}
    auto.save(tmp_path / "auto")
    done = sparrec.export_model(sparrec.load(tmp_path / "auto"), tmp_path / "out")
    assert (done.model, done.left_out) == ("als", ["popular"])
    assert 0 < done.vectors_agreement < 1
    assert pl.read_parquet(tmp_path / "out" / "items.parquet")["vector"].to_numpy() == pytest.approx(
        als.item_embeddings().numpy()
    )


def test_auto_without_vectors_names_its_choice(taste, tmp_path):
    with pytest.raises(InputError, match="auto model, which chose popular, has no vectors"):
        sparrec.export_model(sparrec.Auto(models="popular").fit(taste, progress=False), tmp_path)


def test_a_full_disk_leaves_the_earlier_export(taste, tmp_path):
    model = sparrec.ALS(dim=2, epochs=1, l2=1).fit(taste, progress=False)
    sparrec.export_model(model, tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with files_of_at_most(100), pytest.raises(InputError, match="Cannot write in"):
        sparrec.export_model(model, tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_model_without_vectors_names_those_that_have_them(taste, tmp_path):
    with pytest.raises(InputError, match=r"no vectors.*cog4rec"):
        sparrec.export_model(sparrec.Popular().fit(taste, progress=False), tmp_path / "out")
    assert not (tmp_path / "out").exists()

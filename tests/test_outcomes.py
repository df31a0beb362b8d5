"""A trained model says what it kept of its method, and a comparison says what its figures are without."""

import pytest
from pipeline.shops import FAST, ITEMS, reranked, successors, walks

import sparrec
from sparrec.cli import main
from sparrec.scorer.outcomes import Outcome, in_a_line
from sparrec.simulation.shop import demo_shop
from sparrec.training import PhaseRecord

pytestmark = pytest.mark.filterwarnings("ignore::sparrec.Notice")
TINY = {"dim": 8, "layers": 1, "max_length": 5, "epochs": 1}


@pytest.mark.parametrize(
    ("best_epoch", "before", "line"),
    [
        (2, 0.25, "x kept a and b (0.300 on validation, against 0.250 without it)."),
        (0, 0.5, "x kept a; it dropped b (0.300 on validation, against 0.500 without it)."),
        (2, None, "x kept a and b (not validated by itself)."),
    ],
)
def test_a_phase_is_told_with_its_scores(best_epoch, before, line):
    record = [PhaseRecord("game", [{"validation": score} for score in (0.1, 0.3, 0.2)], best_epoch, before)]
    assert in_a_line("x", [Outcome("a"), *Outcome.of_phase("b", record, "game")]) == line
    assert Outcome.of_phase("b", record, "another") == []


def test_a_reranker_is_told_with_its_scores():
    model = reranked(sparrec.read(successors()[0]))
    before = model.record[-1].before
    assert model.what_it_kept().startswith("auto kept popular and the re-ranker (")
    assert model.what_it_kept().endswith(f" on validation, against {before:.3f} without it).")


def test_a_comparison_says_what_its_figures_are_without():
    events = walks(lambda items, rng: rng.integers(ITEMS, size=len(items)))[0].head(200)
    result = sparrec.compare({"two": sparrec.Auto(models="popular")}, sparrec.read(events), seeds=[0, 1], **FAST)
    assert "Training dropped the re-ranker of two for 2 of 2 seeds." in result.notes


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("name", ["cog4rec", "mfgan", "lsic", "lird", "lara"])
def test_each_method_says_it_and_so_does_its_file(name, preset, tmp_path):
    kind = sparrec.models.registry.model_class(name)
    model = kind(preset=preset, **{key: TINY[key] for key in TINY.keys() & kind.settings_type.model_fields})
    line = model.fit(sparrec.read(*demo_shop(30)), **FAST).what_it_kept()
    model.save(tmp_path / "model")
    assert line.startswith(f"{name} kept ")
    assert sparrec.load(tmp_path / "model").what_it_kept() == line


def test_train_prints_it(tmp_path, capsys):
    demo_shop(30)[0].write_csv(tmp_path / "events.csv")
    settings = [f"--set={key}={value}" for key, value in (TINY | {"neighbours": 0}).items()]
    with pytest.raises(SystemExit) as ended:
        main(["train", str(tmp_path / "events.csv"), "--model=sasrec", *settings, f"--out={tmp_path / 'model'}"])
    assert not ended.value.code
    assert "sasrec kept a repeat head (sparrec's addition).\n" in capsys.readouterr().err


def test_an_untrained_model_has_nothing_to_say():
    with pytest.raises(sparrec.InputError, match="not trained yet"):
        sparrec.MFGAN().what_it_kept()

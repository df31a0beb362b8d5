import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest
from sketches import events_of

import sparrec
from sparrec.cli import demo, main
from sparrec.cli.train import left_for_fitting
from sparrec.simulation.shop import demo_shop

TINY = "--model sasrec --set dim=8 --set layers=1 --set epochs=2"


class Ended(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def frame(self):
        return pl.read_csv(io.StringIO(self.out))


@pytest.fixture(scope="module")
def shop():
    events, items = demo_shop(100)
    return events, items, sparrec.Repeat().fit(sparrec.read(events[:-400], items))


@pytest.fixture
def run(shop, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds events.csv, its part old.csv, items.csv and a model of old.csv."""
    events, items, model = shop
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    for name, frame in {"events.csv": events, "old.csv": events[:-400], "items.csv": items}.items():
        frame.write_csv(name)
    model.save("shop.sparrec")

    def run(command, terminal=False):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        return Ended(ended.value.code, *capsys.readouterr())

    return run


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_the_version_is_shown(run):
    assert run("--version") == (0, f"sparrec {sparrec.__version__}\n", "")


def test_the_demo_shows_a_history_a_list_and_the_scores(run, monkeypatch):
    monkeypatch.setattr(demo, "VISITORS", 60)
    monkeypatch.setitem(demo.SETTINGS, "epochs", 1)
    before, ended = files(), run("demo")
    assert (ended.status, files()) == (0, before)
    for words in ("did last", "purchase", "recommends next", "a guest's cart", "popular", "the best simple rule"):
        assert words in ended.out


def test_inspect_gives_csv_json_or_charts(run, shop):
    assert ("summary", "events", str(len(shop[0]))) in run("inspect events.csv").frame.rows()
    assert json.loads(run("inspect events.csv --items items.csv --json").out)["listed_items"] == 300
    assert "█" * 30 in run("inspect events.csv", terminal=True).out


def test_every_reading_option_reaches_the_reader(run):
    rows = ["a;wish;01/02/24_10:00", "b;wish;01/02/24_10:10", "POST;wish;02/02/24_10:00", "c;ping;03/02/24_10:00"]
    Path("odd.csv").write_text("Wer;sku;event;date\n" + "".join(f"Jörg;{row}\n" for row in rows), "latin-1")
    ended = run(
        "train odd.csv --out m --model popular --column user_id=Wer --value wish=2 --liked 3 --visit-gap 5 "
        "--ignore-event ping --ignore-item POST --time-format %d/%m/%y_%H:%M --encoding latin-1"
    )
    log = sparrec.load("m").log
    assert (log.users.keys, log.values.tolist(), log.visits.tolist()) == (["Jörg"], [2, 2], [0, 1])
    assert log.options.liked == 3
    assert "user_id=Wer" in ended.err
    assert "left out" in ended.err


def test_train_compares_saves_and_clears_its_checkpoint(run, shop):
    ended = run(f"train events.csv --items items.csv --out m {TINY} --resume")
    assert set(ended.frame["model"]) == {"sasrec", "popular", "repeat"}
    assert "starts afresh" in ended.err
    assert "repeat, the best simple rule" in ended.err
    assert len(sparrec.load("m").log) == len(shop[0])
    assert not Path("m.checkpoint").exists()


def test_a_time_limit_keeps_the_checkpoint_for_resume(run):
    assert "--resume" in run(f"train events.csv --out m {TINY} --time-limit 0.001").err
    assert Path("m.checkpoint").exists()
    assert "afresh" not in run(f"train events.csv --out m {TINY} --resume").err
    assert len(sparrec.load("m").record[0].epochs) == 2
    assert not Path("m.checkpoint").exists()


def test_train_says_when_there_was_no_comparison(run):
    ended = run(f"train events.csv --out m {TINY} --set early_stopping=false --json")
    assert (ended.status, json.loads(ended.out)) == (0, None)
    assert "No events were held out" in ended.err


@pytest.mark.parametrize(
    ("failure", "status", "words"), [(KeyboardInterrupt(), 130, "--resume"), (sparrec.TrainingError("NaN"), 1, "NaN")]
)
def test_training_that_fails_leaves_the_old_model(run, monkeypatch, failure, status, words):
    def fail(*arguments):
        raise failure

    monkeypatch.setattr(sparrec.Popular.scorer_type, "learn", fail)
    before, ended = files(), run("train events.csv --out shop.sparrec --model popular")
    assert (ended.status, files()) == (status, before)
    assert words in ended.err.splitlines()[-1]


def test_recommend_gives_the_librarys_lists_in_every_form(run, shop):
    expected = shop[2].recommend(k=3).drop("score")
    assert run("recommend shop.sparrec -k 3").frame.drop("score").equals(expected)
    assert pl.DataFrame(json.loads(run("recommend shop.sparrec -k 3 --json").out)).drop("score").equals(expected)
    assert run("recommend shop.sparrec -k 3 --out lists.parquet").out == ""
    assert pl.read_parquet("lists.parquet").drop("score").equals(expected)


def test_recommend_takes_users_and_counts_the_fallbacks(run):
    Path("users.txt").write_text("visitor-2\nstranger\n")
    ended = run("recommend shop.sparrec --user visitor-1 --users users.txt -k 1")
    assert ended.frame["user_id"].to_list() == ["visitor-1", "visitor-2", "stranger"]
    assert "1 of 3" in ended.err


def test_recommend_takes_a_history_and_filters(run):
    Path("visit.csv").write_text("Kunde,item_id\nanna,P001\nanna,P002\nanna,P003\nanna,P011\n")
    filters = "--where brand=Alder --where brand=Brisk --where category=Photo --block P011 -k 2"
    ended = run(f"recommend shop.sparrec --history visit.csv --column user_id=Kunde {filters}")
    assert ended.frame["item_id"].to_list() == ["P002", "P001"]


def test_a_terminal_shows_titles_as_text(run):
    items = pl.DataFrame({"item_id": ["a", "b"], "title": ["[/bold] :tea:", "\x1b[2Jwiped"]})
    sparrec.Popular().fit(sparrec.read(events_of(anna="a b"), items)).save("m")
    out = run("recommend m --seen keep", terminal=True).out
    assert "[/bold] :tea:" in out
    assert "\\x1b[2Jwiped" in out
    assert "\x1b[2J" not in out


def test_evaluate_scores_only_what_is_new(run, shop):
    ended = run("evaluate shop.sparrec events.csv -k 5 -k 10")
    assert set(ended.frame["k"]) == {5, 10}
    assert f"Left out {len(shop[0]) - 400:,} of" in ended.err
    assert json.loads(run("evaluate shop.sparrec old.csv --split last --json").out)["split"] == "last"
    assert run("evaluate shop.sparrec events.csv --negatives 9", terminal=True).out.count("9 sampled negatives") == 5


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("inspect missing.csv", "missing.csv"),
        ("inspect events.csv --column Kunde", "--column takes"),
        ("train items.csv --out m", "user_id"),
        ("train events.csv --out events.csv", "would replace"),
        ("train events.csv --items items.csv --out ./items.csv", "would replace"),
        ("train missing.csv --out nowhere/m", "nowhere"),
        ("train missing.csv --out m --model cog4re", "Did you mean 'cog4rec'"),
        ("train missing.csv --out m --set dims=8", "Did you mean 'dim'"),
        ("train missing.csv --out m --set self=1", "Unknown setting"),
        ("train missing.csv --out m --set dim=big", "dim='big'"),
        ("train missing.csv --out m --model popular --preset paper", "Unknown preset"),
        ("train missing.csv --out m --time-limit 0", "--time-limit"),
        ("train missing.csv --out m --device tpu", "Unknown device"),
        ("train missing.csv --out m --precision fp8", "Unknown precision"),
        ("train . --out old.csv", "would replace the input file old.csv"),
        ("train ev*.csv --out events.csv", "would replace"),
        ("recommend shop.sparrec --history . --out old.csv", "would replace"),
        ("tune events.csv --out best.json --study events.csv", "Give --study another name"),
        ("tune events.csv --out best.json --set preset=paper", "Unknown setting"),
        ("simulate events.csv --set preset=paper", "Unknown setting"),
        ("simulate events.csv --report events.csv", "Give --report another name"),
        ("recommend events.csv", "not a sparrec model"),
        ("recommend shop.sparrec --out lists.txt", ".parquet"),
        ("recommend shop.sparrec --history events.csv --out events.csv", "would replace"),
        ("recommend shop.sparrec --history events.csv --user anna", "either users or a history"),
        ("recommend shop.sparrec --value wish=2", "only to --history"),
        ("recommend shop.sparrec -k 0 --out lists.csv", "k must be"),
        ("recommend shop.sparrec --history header.csv", "header.csv has no events"),
        ("evaluate shop.sparrec old.csv", "--split"),
        ("evaluate shop.sparrec header.csv", "header.csv has no events"),
    ],
)
def test_a_mistake_gets_one_message_and_touches_no_file(run, command, words):
    Path("header.csv").write_text("user_id,item_id\n")
    before, ended = files(), run(command)
    assert (ended.status, ended.out, ended.err.count("Error: "), files()) == (2, "", 1, before)
    assert words in ended.err.partition("Error: ")[2]


def test_explain_gives_tables_shares_and_a_page_in_which_text_stays_text(run):
    items = pl.read_csv("items.csv").with_columns(title=pl.format("<b>{}</b>", "title"), shop=pl.lit("ours"))
    items.write_csv("items.csv")
    items.select(head="item_id", relation=pl.lit("costs"), tail=pl.col("price") // 50).write_csv("graph.csv")
    settings = "--set dim=8 --set layers=1 --set epochs=1 --set early_stopping=false"
    trained = run(f"train events.csv --items items.csv --graph graph.csv --model mfgan {settings} --out m")
    assert "\nThe column 'shop' is left out of the factors" in trained.err

    steps = run("explain m --user visitor-7 -k 2").frame
    assert {"item_id", "popularity", "graph"} < set(steps["factor"])
    assert set(steps["rank"].cast(int)) == {None, 1, 2}
    assert "next 2" in run("explain m --user visitor-7 -k 2", terminal=True).out
    assert run("explain m").frame["share"].sum() == pytest.approx(1)
    assert "none stands out" in run("explain m", terminal=True).out

    assert run("explain m --user visitor-7 -k 2 --out page.html").status == 0
    page = Path("page.html").read_text()
    assert page.count('<td class="score') == len(steps)
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


def test_explain_says_where_its_reasons_are_evidence_alone(run):
    ended = run("explain shop.sparrec --user visitor-7 -k 3 --steps 0")
    assert set(ended.frame["rank"]) == {1, 2, 3}
    assert "need not be why" in ended.err
    assert run("explain shop.sparrec --user visitor-7 --steps 0 --out page.html").status == 0
    assert "need not be why" in Path("page.html").read_text()
    assert "History of" not in Path("page.html").read_text()


@pytest.mark.parametrize(("limit", "spent", "left"), [(600, 5, 589), (600, 200, 279), (20, 5, 10), (1, 5, 1e-3)])
def test_auto_keeps_time_for_the_end_of_the_command(limit, spent, left):
    assert left_for_fitting(limit, spent) == pytest.approx(left)

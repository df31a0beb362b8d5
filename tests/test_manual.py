"""The manual's examples run, on a generated shop. Only training and tuning are cut short."""

import re
import shlex
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import typer
from pictures import draw

import sparrec
from sparrec.cli import main
from sparrec.cli.app import app
from sparrec.simulation.shop import demo_shop
from sparrec.training.loop import Trainer

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(<!-- Not run: [^\n]+ -->\n+)?^```(python|sh|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """All that the examples name."""
    folder, (events, items), rng = tmp_path_factory.mktemp("manual"), demo_shop(40), np.random.default_rng(0)
    items = items[:60].with_columns(description="kind")
    events = events.with_columns(
        pl.col("user_id").replace("visitor-6", "anna"),
        item_id=items["item_id"].gather(events["item_id"].str.slice(1).cast(int) % 60),
    )
    films = items.select(
        "item_id", genres=pl.Series(["Comedy", "War", "Comedy|War"] * 20), year=1990 + pl.row_index() % 9
    )
    new = items[:3].with_columns(item_id="N" + pl.col("item_id"))
    tables = {
        "events": events,
        "later": events.with_columns(position=1, propensity=1 / 60),
        "ratings": events.drop("event").with_columns(rating=rng.integers(2, 6, len(events))),
        "items": items,
        "films": films,
        "search_results": items[:5],
        "triples": items.select(head="item_id", relation=pl.lit("by"), tail="brand"),
        "links": items.select("item_id", entity_id="item_id"),
    } | dict.fromkeys(("new", "new_items", "tomorrow"), new)
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    (folder / "new_posters").mkdir()
    with zipfile.ZipFile(folder / "posters.zip", "w") as posters:
        for seed, item in enumerate(("P001", "P002", "NP001")):
            draw("discs", seed).save(folder / "new_posters" / f"{item}.png")
            posters.write(folder / "new_posters" / f"{item}.png", f"{item}.png")
    log, quick = sparrec.read(events, items), {"epochs": 1, "early_stopping": False}
    sparrec.COG4Rec(**quick).fit(log, progress=False).save(folder / "shop.sparrec")
    shutil.copy(folder / "shop.sparrec", folder / "lists.sparrec")
    sparrec.Popular().fit(sparrec.read(tables["ratings"], films)).save(folder / "films.sparrec")
    return folder


def briefly(phase):
    return replace(phase, epochs=1, least_epochs=0, batches=lambda rng: [phase.batches(rng)[0]])


def check_command(line, run):
    """A server never ends by itself, so its options are only parsed, like those of an example that is not run."""
    arguments = shlex.split(line, comments=True)[1:]
    if run and arguments[0] != "serve":
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        assert ended.value.code == 0, line
    else:
        typer.main.get_command(app).commands[arguments[0]].make_context("sparrec", arguments[1:])


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    train = Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda trainer, phase: train(trainer, briefly(phase)))
    names = {"sparrec": sparrec, "log": sparrec.read("events.csv", "items.csv"), "model": sparrec.load("shop.sparrec")}
    for excuse, language, text in BLOCK.findall(re.sub(r"(trials[ =])\d+", r"\g<1>3", page.read_text())):
        if language == "python":
            code = compile(text, page, "exec")
            if not excuse:
                exec(code, names)
        else:
            for line in re.findall(r"^(?:\$ )?(sparrec .*)", text.replace("\\\n", ""), re.MULTILINE):
                check_command(line, run=not excuse)

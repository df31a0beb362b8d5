"""The manual's examples run, on a generated shop. Only training and tuning are cut short.

Its reference has all that was promised.
"""

import html
import json
import re
import shlex
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import exports
import numpy as np
import polars as pl
import pytest
import typer
from mkdocs.commands.build import build
from mkdocs.config import load_config
from pictures import draw
from promises.interface import REQUIRES

import sparrec
from sparrec.cli import main
from sparrec.cli.app import app
from sparrec.simulation.grocer import demo_grocer
from sparrec.simulation.shop import demo_shop
from sparrec.training.loop import Trainer

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(<!-- Not run: [^\n]+ -->\n+)?^```(python|sh|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SECTION = re.compile(r'<h[2-4] id="[^"]*">(.*?)<a class="headerlink".*?</h\d>(.*?)(?=<h\d|<footer)', re.DOTALL)
EXPORTS = {
    "orders_export.csv": exports.SHOPIFY,
    "products_export.csv": exports.SHOPIFY_PRODUCTS,
    "woo_orders.csv": exports.WOO,
    "woo_products.csv": exports.WOO_PRODUCTS,
    "ga4/0.json": exports.lines(*exports.GA4),
    "segment/0.json": exports.lines(*exports.SEGMENT),
    "magento.csv": exports.MAGENTO,
}
INDEXES = ("index", "benchmarks")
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
    orders, products = demo_grocer(25)
    tables = {
        "orders": orders,
        "products": products.select("item_id", "title", "category", "kind", "brand", "price"),
        "today": products.select("item_id", "price", "on_promo", pl.col("stores").cast(pl.List(str)).list.join("|")),
        "events": events,
        "later": events.with_columns(position=1, propensity=1 / 60),
        "ratings": events.drop("event").with_columns(rating=rng.integers(2, 6, len(events))),
        "visits": events.with_columns(store_id=rng.choice([367, 401], len(events))),
        "households": events.select(pl.col("user_id").unique()).with_columns(size=1 + pl.row_index() % 4),
        "items": items,
        "films": films,
        "search_results": items[:5],
        "triples": items.select(head="item_id", relation=pl.lit("by"), tail="brand"),
        "links": items.select("item_id", entity_id="item_id"),
    } | dict.fromkeys(("new", "new_items", "tomorrow"), new)
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    for name, text in EXPORTS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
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
    if page.stem == "placements":
        check_weekly_email()


def check_weekly_email():
    sent, earlier, today = (pl.read_csv(f"{name}.csv") for name in ("this_week", "last_week", "today"))
    assert sent.group_by("user_id").len()["len"].to_list() == [12] * 25
    assert sent.join(today, "item_id")["on_promo"].all()
    assert sent.join(pl.read_csv("products.csv"), "item_id").group_by("user_id", "category").len()["len"].max() == 2
    assert sent.join(earlier, ["user_id", "item_id"]).is_empty()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Heading → the text below it, from the built site. The build is strict, so a broken link fails too."""
    site = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(site)))
    sections = {}
    for page in site.glob("reference/*.html"):
        for heading, text in SECTION.findall(page.read_text(encoding="utf-8")):
            heading, text = (html.unescape(re.sub(r"<[^>]+>", " ", part)) for part in (heading, text))
            sections[heading.strip()] = " ".join(text.split())
    return sections


def expected_in_the_reference(owner, facts, models, headings):
    """Pairs of a heading and a word that must stand below it."""
    facts = [fact for fact in facts if not fact.startswith((REQUIRES, "variadic", "argument"))]
    kind, _, name = owner.partition(" ")
    if kind == "model":
        return [(name, f"Preset {fact[7:]}" if fact.startswith("preset ") else fact.split("=")[-1]) for fact in facts]
    if kind == "command":
        return [(name, "Usage:"), *((name, fact.split()[0]) for fact in facts if fact != "run")]
    if kind == "route":
        method, path, *body = name.split()
        record = "".join(f"{part}." for part in "".join(body).split(".")[1:])
        words = [fact.split("=")[1] if "=" in fact else record + fact.split()[-1] for fact in facts if fact != "answer"]
        return [(f"{method} {path}", word) for word in words]

    def heading(path):
        """What all models have is given once."""
        holder, _, member = path.rpartition(".")
        return f"model.{member}" if holder in models and path not in headings else path

    pairs = [(heading(owner), "")]
    for fact in facts:
        if fact.startswith(".") and not issubclass(resolve_name(":".join(owner.rsplit(".", 1))), tuple):
            pairs.append((heading(owner + fact), ""))
        elif fact not in ("import", "call") and not fact.startswith("is "):  # an argument, or a record's field
            pairs.append(("Every model" if owner in models else heading(owner), re.search(r"\w+", fact)[0]))
    return pairs


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/promises/*/*/interface.json")), ids=lambda at: at.parent.name)
def test_the_reference_has_every_promised_name(file, reference):
    promised = json.loads(file.read_text(encoding="utf-8"))
    models = {f"sparrec.{facts[0]}" for owner, facts in promised.items() if owner.startswith("model ")}
    wanted = {pair for entry in promised.items() for pair in expected_in_the_reference(*entry, models, reference)}
    assert sorted({heading for heading, _ in wanted} - set(reference)) == []
    found = {(at, word) for at, word in wanted if re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", reference[at])}
    assert sorted(pair for pair in wanted - found if pair[1]) == []


def test_the_index_links_every_page():
    linked = set(re.findall(r"\(([\w-]+\.md)", "".join((ROOT / f"docs/{at}.md").read_text() for at in INDEXES)))
    assert {page.name for page in ROOT.glob("docs/*.md")} - linked == {"index.md"}

"""The page of `sparrec explain`, for each source of scores."""

import sys

import polars as pl
import pytest
from browser import DESKTOP, chromium, overflows, visit  # noqa: F401
from report.layout import NARROW, boxes, cut_off, titles_before

import sparrec
from sparrec.cli import main
from sparrec.pipeline.explain.attribution import attribution_of
from sparrec.simulation.shop import demo_shop

MARKUP = '"><script>alert(1)</script>'
JARGON = ("discriminator", "candidate", "dominant", "item_id")
SMALL = {"dim": 8, "layers": 1, "epochs": 1}
MODELS = {  # and the visitors that each learns from
    "evidence": (sparrec.Popular(), 30),
    "discriminators": (sparrec.MFGAN(preset="paper", early_stopping=False, **SMALL), 30),
    "re-ranker": (sparrec.MFGAN(**SMALL), 500),
}
SLOW = [pytest.param(basis, marks=pytest.mark.slow) for basis in ("evidence", "re-ranker")]


def explain(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["explain", *map(str, arguments)])
    assert ended.value.code == 0


@pytest.fixture(scope="module", params=["discriminators", *SLOW])
def path(request, tmp_path_factory):
    model, visitors = MODELS[request.param]
    events, items = demo_shop(visitors)
    items = items.with_columns(title=MARKUP + pl.col("title") + "x" * 60).rename({"brand": MARKUP})
    model.fit(sparrec.read(events, items), progress=False)
    assert attribution_of(model.scorer).basis == request.param
    model.save(path := tmp_path_factory.mktemp("explained") / "model")
    return path


@pytest.mark.parametrize("width", [NARROW, DESKTOP])
def test_the_reasons_come_first_and_nothing_is_off_the_screen(chromium, path, width):  # noqa: F811
    explain(path, "--user", "visitor-7", "-k", 3, "--steps", 2, "--out", out := path.with_name("page.html"))
    told = sparrec.load(path).explain(["visitor-7"], k=3, steps=2).sort("rank", nulls_last=True, maintain_order=True)
    count = told["factor"].n_unique()
    with visit(chromium, out.as_uri(), width) as page:
        reasons, scores = page.locator("td.reason"), page.locator("td.score")
        assert reasons.all_inner_texts() == told["reason"].gather_every(count).to_list()
        assert scores.all_inner_texts() == [f"{score:.2f}" for score in told["score"]]
        assert not cut_off(page.locator("td"), width) and not overflows(page)
        reason, score = boxes(reasons)[0], boxes(scores)[0]
        assert reason["top"] < 400 and reason["width"] > 250
        stacked = reason["bottom"] <= score["top"]
        assert stacked or reason["right"] <= score["left"] + 1
        titles = titles_before(scores)[:count] if stacked else page.locator("th.score").all_inner_texts()
        assert {"Goes with", "Popular", MARKUP} <= set(titles)

        page.click("summary")
        assert "How much everyone chooses it." in page.inner_text("body")
        assert not [word for word in JARGON if word in page.inner_text("body").lower()]
        assert page.locator("script").count() == 0


def test_the_shares_fit_a_phone_in_plain_words(chromium, path):  # noqa: F811
    explain(path, "--out", out := path.with_name("shares.html"))
    with visit(chromium, out.as_uri(), NARROW) as page:
        assert MARKUP in page.locator("th").all_inner_texts()
        assert not cut_off(page.locator("td"), NARROW) and not overflows(page)
        assert not [word for word in JARGON if word in page.inner_text("body").lower()]


def test_a_terminal_leaves_the_reasons_room(path, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    explain(path, "--user", "visitor-7", "-k", 1, "--steps", 0)
    out, err = capsys.readouterr()
    assert f'"{MARKUP}' in out
    assert not [word for word in JARGON if word in out + err]

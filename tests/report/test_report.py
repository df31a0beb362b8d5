import html
import re

import polars as pl
import pytest
from browser import DESKTOP, PHONE, chromium, overflows, visit  # noqa: F401
from PIL import Image
from sketches import log_of

import sparrec
from sparrec.evaluation.model_selection import with_baselines
from sparrec.simulation.shop import demo_shop

MARKUP = '"><script>alert(1)</script>'


@pytest.fixture(scope="module")
def result():
    events, items = demo_shop(100)
    events = events.with_columns(user_id=MARKUP + pl.col("user_id") + "x" * 80)
    log = sparrec.read(events, items.with_columns(title=MARKUP + pl.col("title")))
    field = with_baselines([sparrec.COG4Rec(dim=8, layers=1, epochs=2)]) | {MARKUP: sparrec.ItemKNN()}
    return sparrec.compare(field, log, progress=False)


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for key in result.evaluator.split.log.catalog.ids.keys:
        Image.new("RGB", (30, 20), "teal").save(folder / f"{key}.png")
    sparrec.write_report(result, path := tmp_path_factory.mktemp("alone") / "report.html", images=folder)
    return path


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_page_leads_with_the_verdict_and_needs_nothing_else(chromium, result, report, width):  # noqa: F811
    with visit(chromium, report.as_uri(), width) as page:
        assert page.inner_text("h1") == result.conclusion.headline
        assert page.locator("h1").bounding_box()["y"] < 150
        assert not overflows(page)
        assert page.evaluate("performance.getEntriesByType('resource').length") == 0
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [30] * page.locator(".user li").count()
        assert page.locator(".curves svg").count() == 2


def test_the_page_shows_the_figures_of_the_frame_and_users_text_as_text(chromium, result, report):  # noqa: F811
    with visit(chromium, report.as_uri()) as page:
        rows = page.locator(".row").all()[: len(result.runs)]
        best_first = result.frame.filter(events="all", metric="ndcg").sort("value", descending=True)["model"]
        for row, label in zip(rows, best_first, strict=True):
            figure, words = result.figure(label), row.inner_text()
            assert words.startswith(label) and f"{figure['value']:.3f}" in words
            dot, zero = (row.locator(mark).bounding_box() for mark in (".dot", ".zero"))
            if abs(figure["difference"] or 0) > 0.02:
                assert (dot["x"] + dot["width"] / 2 > zero["x"]) == (figure["difference"] > 0)
                assert f"{figure['difference_low']:+.3f} to {figure['difference_high']:+.3f}" in words
        assert f"{result.figure('cog4rec without partner')['value']:.3f} without its partner" in page.inner_text("body")
        assert page.locator("script").count() == 0
        assert all(title.startswith(MARKUP) for title in page.locator(".user li").all_inner_texts())
        assert page.locator("h3", has_text=f"User {MARKUP}visitor").count() == 4


def test_a_notebook_gets_the_page_in_a_frame_even_for_a_tiny_log():
    frame = sparrec.compare(["popular", "lara"], log_of(anna="a b", ben="b a c"))._repr_html_()
    page = html.unescape(re.fullmatch(r'<iframe [^<>]* srcdoc="([^"]*)"></iframe>', frame)[1])
    for words in ("<h1>No result for lara. This log is too small to tell models apart.", "User anna"):
        assert words in page

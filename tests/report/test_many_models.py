"""The report of 16 models that shared a time limit, and so took about the same time."""

import re
from dataclasses import replace

import pytest
from browser import DESKTOP, chromium, overflows, visit  # noqa: F401
from report.layout import NARROW, boxes, cut_off, overlapping, titles_before

import sparrec
from sparrec.report.charts import round_ticks, tick_labels
from sparrec.simulation.shop import demo_shop
from sparrec.training import PhaseRecord

TABLET = 768


def phase(name, *scores):
    return PhaseRecord(name, [{"validation": score} for score in scores], stopped_by="time")


@pytest.fixture(scope="module")
def result():
    real = sparrec.compare(["popular", "repeat"], sparrec.read(*demo_shop(70)), progress=False)
    popular, better = replace(real.runs["popular"][0], seconds=0.001), real.runs["repeat"][0]
    flat = [phase("training", 0.4361, 0.4365, 0.4369)]
    runs = {f"model {n} without partner": [replace(better, seconds=900 + n, record=flat)] for n in range(14)}
    runs["lists"] = [replace(better, seconds=4000, record=[phase("simulator", 0.8, 0.9), phase("play", 11.9, 13.3)])]
    return sparrec.Comparison(real.evaluator, {"popular": [popular]} | runs, ["popular"])


@pytest.fixture(scope="module")
def url(result, tmp_path_factory):
    sparrec.write_report(result, path := tmp_path_factory.mktemp("many") / "report.html")
    return path.as_uri()


@pytest.fixture(scope="module", params=[NARROW, TABLET, DESKTOP])
def page(chromium, url, request):  # noqa: F811
    with visit(chromium, url, request.param) as page:
        yield page


def test_no_point_of_the_cost_chart_hides_another(page):
    points = page.locator("section", has_text="What does it cost?").locator("circle, .dot")
    assert points.count() == 16
    assert not overlapping(points)


def test_a_point_stands_at_its_time_on_an_axis_that_can_be_read(page):
    ticks = page.locator(".tick")
    assert ticks.all_inner_texts() == ["0.01 s", "1 s", "100 s", "10,000 s"]
    assert not overlapping(page.locator(".timings .head span"))
    at = [box["x"] + box["width"] / 2 for box in boxes(ticks)]
    (dot,) = boxes(page.locator(".timings .row", has_text="model 0 ").locator(".dot"))
    assert 100 * 100 ** ((dot["x"] + dot["width"] / 2 - at[2]) / (at[3] - at[2])) == pytest.approx(900, rel=0.1)


def test_no_table_hides_a_column(page):
    width, cells = page.viewport_size["width"], page.locator("td")
    assert cells.count() > 16 * 8
    assert not cut_off(cells, width) and not overflows(page)
    for table in page.locator("table").all() if width < DESKTOP else []:
        columns = [words.split("\n")[0] for words in table.locator("thead th").all_inner_texts()[1:]]
        assert titles_before(table.locator("td")) == columns * 16


def test_no_axis_repeats_a_label(page):
    charts = page.locator("svg")
    assert charts.count() >= 15
    for labels in charts.evaluate_all("all => all.map(c => [...c.querySelectorAll('text')].map(t => t.textContent))"):
        assert len(set(labels)) == len(labels)
    assert not overlapping(page.locator(".curves text"))


@pytest.mark.parametrize("least", [-3.2, 0, 0.0999, 0.4361, 11.9, 1234.5])
def test_a_ticks_label_is_its_value(least):
    for width in (0, 0.0008, 0.004, 0.03, 0.4, 2, 35, 4000):
        ticks = round_ticks(least, least + width)
        assert [float(label.replace(",", "")) for label in tick_labels(ticks)] == pytest.approx(ticks)


def test_each_gain_follows_from_the_figures_under_it_and_names_their_measure(page, result):
    winner, tiles = result.conclusion.model, page.locator("header .tiles div", has_text="%").all_inner_texts()
    measures = {"hit rate": ("hr", "all"), "NDCG@10": ("ndcg", "all")}
    measures["NDCG@10 by value"] = ("ndcg", result.headline_events[1])
    assert len(tiles) == len(measures)
    for words, (name, (metric, events)) in zip(tiles, measures.items(), strict=True):
        found = re.fullmatch(rf"\+([\d,]+)%\n{name}: ([\d.]+)%? against ([\d.]+)%?", words.replace(",", ""))
        gain, own, other = map(float, found.groups())
        exact = [result.figure(label, metric, events=events)["value"] for label in (winner, "popular")]
        assert own / other == pytest.approx(1 + gain / 100, rel=0.01) == exact[0] / exact[1]


def test_the_top_leads_with_the_verdict_and_says_what_the_baseline_does(page, result):
    assert page.inner_text("h1") == result.conclusion.headline
    assert boxes(page.locator("h1"))[0]["bottom"] < 500
    assert "The baseline is popular, a simple rule that offers the most popular items." in page.inner_text("header")


def test_the_verdict_and_each_chart_name_their_measure(page):
    assert "(its hit rate)" in page.inner_text(".lead") and "Its lead in NDCG@10," in page.inner_text(".lead")
    for title in ("How accurate", "What does it cost"):
        assert "NDCG@10" in page.locator("section", has_text=title).locator(".head").first.inner_text()
    titles = page.locator(".curves svg text:first-child").all_text_contents()
    assert titles.count("Validation NDCG@10") == 14
    assert len(set(titles)) == 3

"""The dashboard in Chromium: on a real server's figures, and on answers that stand for months of traffic."""

import re
from contextlib import contextmanager

import pytest
from browser import DESKTOP, chromium, hold, outside, overflows, visit  # noqa: F401
from dashboards import served, stats
from playwright.sync_api import expect
from serving import serving

from sparrec.server.stats_shapes import Stats

HOSTILE = "<img src=x onerror=alert(1)>" + "x" * 200
expect.set_options(timeout=30_000)


@contextmanager
def dashboard(browser, client, answer, address="", width=DESKTOP, **options):
    """`answer` is what /v1/stats gives. The test may change it."""
    Stats.model_validate(answer)

    def before(page):
        page.clock.install()
        page.route("**/v1/stats?*", lambda route: route.fulfill(json=answer))

    with visit(browser, f"{client.url}/#dashboard{address}", width, before=before, **options) as page:
        expect(page.locator("#figures")).to_be_visible()
        yield page


def cells(page, table):
    rows = page.locator(f"#{table} tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.children].map(cell => cell.textContent))")


def test_it_shows_what_a_real_server_served_and_earned(chromium, model_file, popular, sqlite):  # noqa: F811
    with (
        serving([model_file, popular], sqlite) as client,
        visit(chromium, f"{client.url}/#dashboard", before=lambda page: page.clock.install()) as page,
    ):
        totals = page.locator("#charts .figure")
        expect(totals).to_have_text(["0", "0", "0", "0.00"])
        expect(page.locator("#attention")).to_contain_text("No list was served")
        assert not re.search("NaN|undefined|null", page.locator("#dashboard").inner_html())

        home = client.ok("recommend", user_id="visitor-1", placement="home", model="shop")
        client.ok("recommend", placement="home", model="popular")
        client.ok("similar", item_id="P051", placement=HOSTILE, model="shop")
        own = {"user_id": "visitor-1", "item_id": home["items"][0]["item_id"], "list_id": home["list_id"]}
        bought = {"event": "purchase", "price": 600.25, "quantity": 2}
        client.ok("events", events=[own, own | bought, {"user_id": "x", "item_id": "gone"} | bought])
        popular.write_text("not a model")
        client.post("/v1/reload")

        page.clock.fast_forward(20_000)  # it refreshes by itself
        expect(totals).to_have_text(["3", "1", "1", "1,200.50"])
        assert [row[:7] for row in cells(page, "by-placement")] == [
            ["home", "2", "1", "50.0", "1", "1,200.50", "50%"],
            [HOSTILE, "1", "0", "0.0", "0", "0.00", "0%"],
        ]
        assert [row[:3] for row in cells(page, "by-model")] == [["shop", "2", "1"], ["popular", "1", "0"]]
        expect(page.locator("#charts")).to_contain_text("50% of the shop's 2,401.00")
        expect(page.locator("#quality .figure").nth(1)).to_have_text("33.3%")
        expect(page.locator("#attention li")).to_have_text([re.compile("A change to the model popular was refused")])
        answer = client.get("/v1/stats").json()
        expect(page.locator("#attribution")).to_have_text(answer["attribution"])
        expect(page.locator(".verdict")).to_have_text(answer["ab"]["verdict"])
        assert outside(page, client.url) == []


def test_bars_and_intervals_are_drawn_to_scale_and_the_keyboard_reads_them(chromium, reader):  # noqa: F811
    answer = stats(7, ("home", None))
    with dashboard(chromium, reader, answer, "?days=7") as page:
        page.get_by_label("By placement", exact=True).first.check()
        expect(page.locator("#legend li")).to_have_text(["home", "No placement"])
        chart = page.get_by_role("slider", name="Lists served by day")
        top = float(chart.locator("text[y='0%']").text_content().removesuffix("K")) * 1000
        home = [
            sum(row["lists"] for row in answer["rows"] if (row["day"], row["placement"]) == (day["day"], "home"))
            for day in answer["days"]
        ]
        heights = re.findall(r"v([\d.]+)", chart.locator("path").first.get_attribute("d"))
        assert [float(height) / 100 * top for height in heights] == pytest.approx(home, abs=0.1)
        tallest = max(day["lists"] for day in answer["days"])
        assert 100 - chart.locator("path").last.evaluate("path => path.getBBox().y") == pytest.approx(
            100 * tallest / top, abs=0.01
        )

        chart.press("ArrowLeft")
        total = answer["days"][-2]["lists"]
        spoken = f"30 Mar 2026: {total:,}; home: {home[-2]:,}; No placement: {total - home[-2]:,}"
        expect(chart).to_have_attribute("aria-valuetext", re.compile(f"{spoken}$"))
        expect(chart.locator(".tip")).to_be_visible()
        answer["totals"]["lists"] = 1
        page.clock.fast_forward(20_000)
        expect(page.locator("#charts .figure").first).to_have_text("1")
        expect(chart).to_be_focused()
        expect(chart).to_have_attribute("aria-valuetext", re.compile(f"{spoken}$"))

        page.get_by_text("The figures of each day").click()
        expect(page.locator("#by-day tbody tr").nth(1)).to_contain_text(f"30 Mar 2026{total:,}")

        gaps = page.locator("#test .gap")
        expect(gaps.locator("small")).to_have_text(["Wholly above 0", "May be luck", "Wholly below 0"])
        for gap, expected in zip(gaps.all(), ([0.5, 1], [-1 / 3, 1], [-1, -0.2]), strict=True):
            ends = [gap.locator(".range").get_attribute(end) for end in ("x1", "x2")]
            assert gap.locator(".zero").get_attribute("x1") == "50%"
            assert [(float(end.removesuffix("%")) - 50) / 47 for end in ends] == pytest.approx(expected)


def test_what_needs_attention_comes_first_and_faults_lead(chromium, reader):  # noqa: F811
    answer = stats(7)
    with dashboard(chromium, reader, answer, "?days=7") as page:
        expect(page.locator("#figures > :first-child")).to_have_text("Nothing needs attention")
        answer["served"][0]["age_days"] = 19.5
        answer["placements_file"]["problem"] = "Not valid TOML."
        answer["store"] |= {"status": "read-only", "last_event": "2026-03-20T10:00:00Z", "uncounted": 2_000_000}
        answer["shop"] |= {"unknown_item_share": 0.2, "unpriced_purchases": 3}
        answer["totals"] |= {"clicks": 0, "purchases": 0, "fallback_share": 0.9}
        answer["totals"]["latency_ms"]["p95"] = 300
        for day in answer["days"][-2:]:
            day["lists"] = 0
        page.clock.fast_forward(20_000)
        expect(page.locator("#attention strong")).to_have_text(
            [
                "The store takes no writes",
                "The placements file was refused",
                "Events have stopped",
                "The figures are catching up",
                "The model shop is 19 days old",
                "Lists have stopped",
                "20% of events are on items that no model knows",
                "3 purchases came without a price",
                "No list has earned a click or a purchase",
                "90% of lists were only popular items",
                "Lists are slow",
            ]
        )


def test_old_figures_say_so_and_never_stand_for_another_period(chromium, reader):  # noqa: F811
    with dashboard(chromium, reader, stats(), requests_may_fail=True) as page:
        hold(page, "**/v1/stats?days=30", lambda: page.clock.fast_forward(20_000)).fulfill(status=504, body="<html>")
        expect(page.locator("#problem")).to_contain_text("Could not load the figures. The server is not answering")
        expect(page.locator("#period")).to_contain_text("Out of date")
        expect(page.locator("#attention")).to_be_hidden()

        week = hold(page, "**/v1/stats?days=7", page.get_by_label("7 days").check)
        expect(page.locator("#figures")).to_be_hidden()
        expect(page.locator("#dashboard").get_by_text("Loading")).to_be_visible()
        week.fulfill(json=stats(7))
        expect(page.locator("#period")).to_contain_text("25 Mar 2026 to 31 Mar 2026 · Updated")
        expect(page.locator("#problem")).to_be_hidden()
        page.go_back()
        expect(page.get_by_label("30 days")).to_be_checked()

        asked = []
        page.get_by_role("link", name="Preview").click()
        expect(page.locator("#list li")).to_have_count(12)
        page.on("request", lambda request: asked.append(request.url))
        page.clock.fast_forward(60_000)
        with page.expect_request("**/v1/items?q=tent"):
            page.get_by_label("Search items").fill("tent")
        assert not [url for url in asked if "stats" in url]


@pytest.mark.parametrize("days", [1, pytest.param(365, marks=pytest.mark.slow)])
def test_fifty_placements_and_hostile_names_fit_a_phone(chromium, reader, days):  # noqa: F811
    answer = stats(days, [HOSTILE, "__proto__", *map(str, range(48))], ("shop", HOSTILE))
    answer["served"][1] = served(HOSTILE, problem=HOSTILE)
    answer["ab"]["warnings"] = [HOSTILE]
    answer["rows"][-1]["revenue"] = 1e20  # as from a mistaken price
    with dashboard(chromium, reader, answer, f"?days={days}&by=placement", 390) as page:
        expect(page.locator("#legend li")).to_have_text([HOSTILE, "__proto__", "0", "1", "2", "3", "44 others"])
        page.get_by_role("button", name="Show all 50 placements").click()
        expect(page.locator("#by-placement tbody tr")).to_have_count(50)
        page.get_by_role("slider").first.press("Home")
        expect(page.locator(".tip").first).to_contain_text(f"{answer['days'][0]['lists']:,}")
        assert "NaN" not in page.locator("#charts").inner_html()
        assert page.locator("#dashboard img").count() == 0
        for width in (390, 880):
            page.set_viewport_size({"width": width, "height": 800})
            assert not overflows(page)

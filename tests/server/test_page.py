"""The page at / and the API's manual, in Chromium."""

import re

import polars as pl
import pytest
from browser import PHONE, chromium, hold, outside, overflows, visit  # noqa: F401
from pictures import draw
from playwright.sync_api import expect
from serving import serving

import sparrec
from sparrec.server.middleware import Access
from sparrec.simulation.grocer import demo_grocer
from sparrec.store import Store

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
KEY = "read-0123456789abcdef"
PLACEMENTS = """
[home]
k = 3
where = { brand = "Corvo" }
[product]
kind = "similar"
[newsletter]
kind = "audience"
"""
expect.set_options(timeout=30_000)


def test_the_list_and_its_reasons_follow_the_visitor(chromium, client, model, shop, sqlite):  # noqa: F811
    titles = dict(shop[1].select("item_id", "title").rows())

    def shows(frame):
        expect(page.locator("#list .title")).to_have_text([titles[item] for item in frame["item_id"]])

    with visit(chromium, client.url) as page:
        shows(model.recommend(["stranger"], 12))
        page.get_by_label("Search items").fill("alder tent")
        expect(page.locator("#catalogue .title")).to_have_text(["Alder tent"])
        page.get_by_label("A click counts as").select_option("purchase")
        page.locator("#catalogue button").click()
        history = [{"item_id": "P051", "event": "purchase"}]
        shows(model.recommend(history=history, k=12))
        reasons = model.explain(history=history, k=12).drop_nulls("rank").unique("rank", maintain_order=True)["reason"]
        expect(page.locator("#list .reason")).to_have_text(reasons.to_list())

        page.get_by_label("User id").fill("visitor-2")
        page.get_by_role("button", name="Show").click()
        shows(model.recommend(["visitor-2"], 12))
        latest = shop[0].filter(user_id="visitor-2")["item_id"][-1]
        expect(page.locator("#history .title").first).to_have_text(titles[latest])
        assert outside(page, client.url) == []
    client.service.store_client.flush()
    with Store(sqlite) as store:
        assert (list(store.lists()), store.events_after()) == ([], [])


def test_titles_stay_text_and_pictures_show_on_a_phone(chromium, tmp_path, sqlite):  # noqa: F811
    items = pl.DataFrame(
        {"item_id": [2**53 + 1, 2, 3], "title": [HOSTILE, "x" * 300, None], "tag": [HOSTILE, HOSTILE, "plain"]}
    )
    events = pl.DataFrame({"user_id": range(43), "item_id": [2**53 + 1, 2**53 + 1, 2, *[3] * 40]})
    sparrec.Popular().fit(sparrec.read(events, items)).save(tmp_path / "m.sparrec")
    (tmp_path / "pictures").mkdir()
    draw("discs", 0).save(tmp_path / "pictures" / "2.png")
    with (
        serving(tmp_path / "m.sparrec", sqlite, images=tmp_path / "pictures") as client,
        visit(chromium, client.url, PHONE) as page,
    ):
        expect(page.locator("#list .title")).to_have_text(["Item 3", HOSTILE, "x" * 300])
        expect(page.locator("#list img")).to_have_count(1)
        expect(page.locator("#list img")).not_to_have_js_property("naturalWidth", 0)
        page.locator("#list button").nth(1).click()
        expect(page.locator("#list .reason").last).to_contain_text(f'shares {HOSTILE} with "{HOSTILE}"')
        assert not overflows(page)


def test_the_page_asks_for_a_key_and_the_manual_works_offline(chromium, model_file, sqlite):  # noqa: F811
    with serving(model_file, sqlite, Access(read_key=KEY)) as client:
        with chromium.new_page() as page:
            page.goto(client.url)
            page.get_by_label("API key").fill(KEY)
            page.get_by_role("button", name="Unlock").click()
            expect(page.locator("#list li")).to_have_count(12)
        with visit(chromium, f"{client.url}/docs") as page:
            expect(page.get_by_text("/v1/recommend").first).to_be_visible()
            assert outside(page, client.url) == []


def test_a_cart_is_filled_and_emptied_and_each_placement_has_its_list(chromium, tmp_path, sqlite):  # noqa: F811
    lines, items = demo_grocer(30)
    model, titles = sparrec.Pairs().fit(sparrec.read(lines, items)), dict(items.select("item_id", "title").rows())
    model.save(tmp_path / "grocer.sparrec")

    def shows(users=None, **request):
        listed = model.recommend(users, 12, **request)["item_id"]
        expect(page.locator("#list .title")).to_have_text([titles[item] for item in listed])

    with serving(tmp_path / "grocer.sparrec", sqlite) as client, visit(chromium, client.url, PHONE) as page:
        page.get_by_label("Complete the basket").check()
        for item in ("G001", "G019"):
            page.get_by_label("Search items").fill(item)
            expect(page.locator("#catalogue .title")).to_have_text([titles[item]])
            page.locator("#catalogue button").click()
        shows(cart=["G001", "G019"])
        assert not overflows(page)
        page.get_by_role("button", name="Remove Own spaghetti").click()
        expect(page.locator("#cart .title")).to_have_text(["Own nappies"])
        shows(cart=["G019"])
        page.get_by_label("User id").fill("household-1")
        page.get_by_role("button", name="Show").click()
        expect(page.locator("#basis")).to_contain_text("household-1 and this cart")
        page.get_by_label("New for you").check()
        shows(["household-1"], seen="hide")
        page.get_by_label("Buy it again").check()
        shows(["household-1"], seen="only")
        expect(page.locator("#list li").first).to_contain_text("Due ")


@pytest.fixture(scope="module")
def two(tmp_path_factory, shop):
    """Two models and a placements file, for the tests that store nothing."""
    folder, log = tmp_path_factory.mktemp("two"), sparrec.read(*shop)
    paths = [folder / "pairs.sparrec", folder / "popular.sparrec"]
    for model, path in zip((sparrec.Pairs(), sparrec.Popular()), paths, strict=True):
        model.fit(log).save(path)
    (placements := folder / "placements.toml").write_text(PLACEMENTS)
    with serving(paths, f"sqlite:///{folder / 'events.db'}", placements=placements) as client:
        client.placements = placements
        yield client


def titles_of(client, route="recommend", **request):
    listed = client.ok(route, **{"k": 12, "columns": ["title"], "record": False} | request)
    return [item["title"] for item in listed["items"]]


def views(*items):
    return [{"item_id": item, "event": "view"} for item in items]


def show_user(page, user):
    page.get_by_label("User id").fill(user)
    page.get_by_role("button", name="Show").click()


def click_in_catalogue(page, item, title):
    page.get_by_label("Search items").fill(item)
    expect(page.locator("#catalogue .title")).to_have_text([title])
    page.locator("#catalogue button").click()


def test_clicks_can_be_removed_and_the_address_holds_them_with_the_user(chromium, two, shop):  # noqa: F811
    titles, user = dict(shop[1].select("item_id", "title").rows()), "a/b &c=d:é#"

    def shows(*items):
        expect(page.locator("#history .title")).to_have_text([titles[item] for item in reversed(items)])
        expect(page.locator("#list .title")).to_have_text(titles_of(two, user_id=user, history=views(*items)))
        expect(page.get_by_label("User id")).to_have_value(user)

    with visit(chromium, two.url) as page:
        show_user(page, user)
        for item in ("P051", "P002", "P090"):
            click_in_catalogue(page, item, titles[item])
        shows("P051", "P002", "P090")
        page.get_by_role("button", name=f"Remove {titles['P002']}").click()
        shows("P051", "P090")
        page.reload()
        shows("P051", "P090")
        page.go_back()
        shows("P051", "P002", "P090")
        page.go_forward()
        shows("P051", "P090")
        assert page.url.startswith(f"{two.url}/#")


def test_a_double_click_or_a_second_enter_adds_one_item(chromium, two):  # noqa: F811
    with visit(chromium, two.url) as page:
        first, history = page.locator("#list button").first, page.locator("#history .title")
        chosen = [first.locator(".title").inner_text()]
        first.hover()
        for clicks in (1, 2):  # between them, another item comes under the pointer
            page.mouse.down(click_count=clicks)
            page.mouse.up(click_count=clicks)
            expect(first.locator(".title")).not_to_have_text(chosen[0])
        expect(history).to_have_text(chosen)
        chosen.insert(0, first.locator(".title").inner_text())
        first.press("Enter")
        expect(first.locator(".title")).not_to_have_text(chosen[0])
        expect(page.locator("#list")).to_be_focused()
        page.keyboard.press("Enter")
        expect(history).to_have_text(chosen)


def test_an_error_is_plain_and_stays_until_the_list_is_right(chromium, two):  # noqa: F811
    with visit(chromium, two.url, before=lambda page: page.clock.install(), requests_may_fail=True) as page:
        problem, listed = page.locator("#problem"), page.locator("#list .title")
        show_user(page, "visitor-1")
        expect(listed).to_have_text(titles_of(two, user_id="visitor-1"))

        held = hold(page, "**/v1/recommend", lambda: show_user(page, "visitor-2"))
        expect(page.locator("#results").get_by_text("Loading")).to_be_visible()
        expect(page.locator("#list li, #history li")).to_have_count(0)
        page.route("**/v1/recommend", lambda route: route.abort())
        held.abort()
        expect(problem).to_contain_text("Could not load the list. The server cannot be reached.")
        page.get_by_label("Search items").fill("alder tent")
        expect(page.locator("#catalogue .title")).to_have_text(["Alder tent"])
        expect(problem).to_be_visible()

        for status, words in ((502, "not answering (error 502)"), (200, "Something other than sparrec answered")):
            page.route("**/v1/recommend", lambda route, _, status=status: route.fulfill(status=status, body="<html>"))
            page.get_by_role("button", name="Try again").click()
            expect(problem).to_contain_text(words)
        expect(listed).to_have_count(0)

        page.unroute("**/v1/recommend")
        page.clock.fast_forward(5000)  # it tries again by itself
        expect(listed).to_have_text(titles_of(two, user_id="visitor-2"))
        expect(problem).to_be_hidden()


@pytest.mark.slow
def test_a_late_answer_or_error_never_replaces_a_newer_list(chromium, two):  # noqa: F811
    with visit(chromium, two.url, requests_may_fail=True) as page:
        expect(page.locator("#list li")).to_have_count(12)
        failing = hold(page, "**/v1/recommend", lambda: show_user(page, "visitor-1"))
        late = hold(page, "**/v1/explain", lambda: show_user(page, "visitor-3"))
        show_user(page, "visitor-2")
        expect(page.locator("#basis")).to_contain_text("visitor-2")
        with page.expect_event("requestfailed"):
            failing.abort()
        with page.expect_response("**/v1/explain"):
            late.continue_()
        page.get_by_label("Search items").fill("alder tent")
        expect(page.locator("#catalogue .title")).to_have_text(["Alder tent"])
        assert page.locator("#list .title").all_inner_texts() == titles_of(two, user_id="visitor-2")
        assert page.locator("#problem").is_hidden()


def test_when_the_reasons_fail_the_list_stays_and_the_error_shows(chromium, two):  # noqa: F811
    with visit(chromium, two.url, requests_may_fail=True) as page:
        page.route("**/v1/explain", lambda route: route.fulfill(status=503, json={"detail": HOSTILE}))
        show_user(page, "visitor-2")
        expect(page.locator("#problem")).to_contain_text(f"Could not load the reasons. {HOSTILE}")
        expect(page.locator("#list .title")).to_have_text(titles_of(two, user_id="visitor-2"))
        page.unroute("**/v1/explain")
        page.evaluate("dispatchEvent(new Event('online'))")
        expect(page.locator("#list .reason")).to_have_count(12)
        expect(page.locator("#problem")).to_be_hidden()


def test_on_a_phone_the_history_and_the_search_share_the_first_screen(chromium, two):  # noqa: F811
    with visit(chromium, two.url, 390) as page:
        show_user(page, "visitor-2")
        expect(page.locator("#basis")).to_contain_text("visitor-2")
        page.get_by_label("Search items").fill(" tent,  ALDER ")
        expect(page.locator("#catalogue .title")).to_have_text(["Alder tent"])
        for part in ("#history li", "#search", "#catalogue li"):
            expect(page.locator(part).first).to_be_in_viewport(ratio=1)
        assert not overflows(page)


def test_the_page_says_where_to_get_a_key_and_keeps_it_for_the_tab(chromium, popular, sqlite):  # noqa: F811
    def enter(key):
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Unlock").click()

    with (
        serving(popular, sqlite, Access(read_key=KEY)) as client,
        visit(chromium, f"{client.url}/#user=visitor-2", requests_may_fail=True) as page,
    ):
        form = page.locator("#unlock")
        expect(form).to_contain_text(re.compile("whoever runs it.*SPARREC_READ_KEY.*SPARREC_API_KEY", re.DOTALL))
        for key, words in ((f"“{KEY}”", "curly quotes"), (f"{KEY}\u200b", "invisible"), ("wrong", "does not accept")):
            enter(key)
            expect(form).to_contain_text(words)
        enter(f" {KEY} ")
        expect(page.locator("#basis")).to_contain_text("visitor-2")
        page.reload()
        expect(page.locator("#basis")).to_contain_text("visitor-2")
        assert (page.evaluate("localStorage.length"), page.context.cookies(), KEY in page.url) == (0, [], False)

        page.route("**/v1/items?*", lambda route: route.fulfill(status=401, json={"detail": "Send the key."}), times=1)
        page.get_by_label("Search items").fill("alder tent")  # as when the server has got another key
        enter(KEY)
        expect(page.locator("#catalogue .title")).to_have_text(["Alder tent"])
        page.get_by_role("button", name="Forget the key").click()
        expect(form).to_be_visible()


def test_a_stranger_can_choose_the_model(chromium, two):  # noqa: F811
    first, second = (titles_of(two, history=views("P051"), model=name) for name in ("pairs", "popular"))
    assert first != second
    with visit(chromium, two.url) as page:
        click_in_catalogue(page, "P051", "Alder tent")
        expect(page.locator("#list .title")).to_have_text(first)
        page.get_by_role("combobox", name="Model").select_option("popular")
        expect(page.locator("#list .title")).to_have_text(second)
        page.reload()
        expect(page.locator("#basis")).to_contain_text("by popular")
        expect(page.get_by_role("combobox", name="Model")).to_have_value("popular")


def test_a_merchandiser_sees_each_placement_and_what_a_change_does(chromium, two):  # noqa: F811
    with visit(chromium, two.url) as page:
        listed, placement = page.locator("#list .title"), page.get_by_role("combobox", name="Placement")
        expect(placement.locator("option")).to_have_text(["None", "home", "product"])
        placement.select_option("product")
        expect(page.locator("#list")).to_have_attribute("data-empty", re.compile("Click an item"))
        click_in_catalogue(page, "P051", "Alder tent")
        expect(listed).to_have_text(titles_of(two, "similar", item_id="P051", k=10))
        placement.select_option("home")
        expect(listed).to_have_text([re.compile("^Corvo ")] * 3)

        two.placements.write_text(PLACEMENTS.replace('"Corvo" }', '"Fjell" }\npin = { 1 = "P051" }'))
        two.post("/v1/reload")
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(listed).to_have_text([re.compile("^Fjell ")] * 3)
        expect(page.locator("#notices")).to_contain_text("'P051' is not pinned")

        two.placements.write_text('[home]\nseen = "only"')
        two.post("/v1/reload")
        page.reload()
        expect(page.locator("#list")).to_have_attribute("data-empty", re.compile("that this placement allows"))
        expect(page.locator("#kinds")).to_be_hidden()
    assert two.get("/v1/stats").json()["totals"]["lists"] == 0


@pytest.mark.slow
def test_a_mistaken_address_gets_the_servers_words_and_can_be_put_right(chromium, two):  # noqa: F811
    with visit(chromium, f"{two.url}/#did=zap:P051&did=broken&list=%&model=gone", requests_may_fail=True) as page:
        expect(page.locator("#problem")).to_contain_text("gone")
        page.get_by_role("combobox", name="Model").select_option("pairs")
        expect(page.locator("#problem")).to_contain_text("'zap' is not a known event")
        page.get_by_role("button", name="Remove").click()
        expect(page.locator("#list li")).to_have_count(12)
        expect(page.locator("#problem")).to_be_hidden()

"""The page at / and the API's manual, in Chromium."""

import polars as pl
from browser import PHONE, chromium, overflows, visit  # noqa: F401
from pictures import draw
from playwright.sync_api import expect
from serving import serving

import sparrec
from sparrec.server.middleware import Access
from sparrec.simulation.grocer import demo_grocer
from sparrec.store import Store

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
expect.set_options(timeout=30_000)


def outside(page, client):
    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    return [url for url in loaded if not url.startswith(client.url)]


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
        assert outside(page, client) == []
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
    key = "read-0123456789abcdef"
    with serving(model_file, sqlite, Access(read_key=key)) as client:
        with chromium.new_page() as page:
            page.goto(client.url)
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Unlock").click()
            expect(page.locator("#list li")).to_have_count(12)
        with visit(chromium, f"{client.url}/docs") as page:
            expect(page.get_by_text("/v1/recommend").first).to_be_visible()
            assert outside(page, client) == []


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

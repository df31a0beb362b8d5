"""The page in Chromium as a shop runs it: behind a real nginx, and on a real PostgreSQL that goes away and returns."""

import json
from contextlib import ExitStack

import pytest
from browser import chromium, outside, visit  # noqa: F401
from databases import PASSWORD
from playwright.sync_api import expect
from proxies import nginx
from serving import serving, until

from sparrec.server import process
from sparrec.server.middleware import Access

KEY = "write-0123456789abcdef"
expect.set_options(timeout=30_000)


def with_clock(page):
    page.clock.install()


def run_example(page, route):
    """As a reader of /docs does. Gives the server's response."""
    block = page.locator(f"#operations-Ask-{route}")
    block.locator(".opblock-summary-control").click()
    block.get_by_role("button", name="Try it out").click()
    with page.expect_response(f"**/v1/{route}") as answered:
        block.get_by_role("button", name="Execute").click()
    return answered.value


@pytest.mark.parametrize(
    ("prefix", "key"), [("/recs", KEY), pytest.param("", None, marks=pytest.mark.slow)], ids=["prefix and key", "plain"]
)
def test_preview_dashboard_and_manual_work_behind_nginx(chromium, popular, sqlite, tmp_path, prefix, key):  # noqa: F811
    user = "https://id.example/a b?c#é%41"
    with (
        serving(popular, sqlite, Access(key)) as client,
        nginx(tmp_path, client.url, prefix) as url,
        visit(chromium, f"{url}/#user=visitor-2", requests_may_fail=bool(key)) as page,
    ):
        if key:
            client.headers["X-API-Key"] = key
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Unlock").click()
        expect(page.locator("#list .reason")).to_have_count(12)
        client.ok("events", events=[{"user_id": user, "item_id": "P051"}])
        client.ok("recommend", placement="home")
        page.get_by_label("User id").fill(user)
        page.get_by_role("button", name="Show").click()
        expect(page.locator("#history .title")).to_have_text(["Alder tent"])

        page.get_by_role("link", name="Dashboard").click()
        expect(page.locator("#by-placement tbody th")).to_have_text(["home"])
        assert outside(page, f"{url}/") == []

        page.get_by_role("link", name="API manual").click()
        response = run_example(page, "similar")
        assert (response.url, response.status) == (f"{url}/v1/similar", 200)
        assert "notices" not in response.json()
        assert outside(page, f"{url}/") == []
    assert KEY not in (tmp_path / "access.log").read_text()


def test_a_502_is_a_plain_error_and_the_page_recovers(chromium, popular, sqlite, tmp_path, monkeypatch):  # noqa: F811
    with ExitStack() as first:
        client = first.enter_context(serving(popular, sqlite))
        with (
            nginx(tmp_path, client.url, "/recs") as url,
            visit(chromium, f"{url}/#user=visitor-1", before=with_clock, requests_may_fail=True) as page,
        ):
            problem = page.locator("#problem")
            expect(page.locator("#list li")).to_have_count(12)
            first.close()
            page.get_by_label("User id").fill("visitor-2")
            page.get_by_role("button", name="Show").click()
            expect(problem).to_contain_text("Could not load the list. The server is not answering (error 502).")
            expect(page.locator("#list li")).to_have_count(0)
            page.get_by_role("link", name="Dashboard").click()
            expect(problem).to_contain_text("Could not load the figures. The server is not answering (error 502).")

            listen = process.listen
            monkeypatch.setattr(process, "listen", lambda host, _: listen(host, client.base_url.port))
            with serving(popular, sqlite):
                page.clock.fast_forward(5000)
                expect(page.locator("#system")).to_contain_text("Healthy")
                expect(problem).to_be_hidden()
                page.get_by_role("link", name="Preview").click()
                expect(page.locator("#basis")).to_contain_text("For visitor-2")


@pytest.mark.slow
def test_a_proxy_may_ask_for_a_password_of_its_own(chromium, popular, sqlite, tmp_path):  # noqa: F811
    (tmp_path / "passwords").write_text("staff:{PLAIN}sesame\n")
    with (
        serving(popular, sqlite, Access(KEY)) as client,
        nginx(tmp_path, client.url, more='auth_basic "staff"; auth_basic_user_file passwords;') as url,
        chromium.new_context(http_credentials={"username": "staff", "password": "sesame"}) as context,
    ):
        (page := context.new_page()).goto(url)
        page.get_by_label("API key").fill(KEY)
        page.get_by_role("button", name="Unlock").click()
        expect(page.locator("#list li")).to_have_count(12)


@pytest.mark.slow
def test_the_manual_shows_the_catalogue_once_it_is_given_a_key(chromium, popular, sqlite):  # noqa: F811
    with serving(popular, sqlite, Access(KEY)) as client, visit(chromium, f"{client.url}/docs") as page:
        expect(page.get_by_text("The examples hold placeholders")).to_be_visible()
        page.locator(".auth-wrapper").get_by_role("button", name="Authorize").click()
        page.locator(".modal-ux input").fill(KEY)
        page.locator(".modal-ux button[type=submit]").click()
        expect(page.get_by_text("The examples name items of the served catalogue")).to_be_visible()
        response = run_example(page, "explain")
        assert response.status == 200
        assert json.loads(response.request.post_data)["history"][0]["item_id"].startswith("P0")

        page.locator(".auth-wrapper").get_by_role("button", name="Authorize").click()
        page.locator(".modal-ux").get_by_text("Logout").click()
        expect(page.get_by_text("The examples hold placeholders")).to_be_visible()


@pytest.mark.parametrize("outage", ["stopped", pytest.param("frozen", marks=pytest.mark.slow)])
def test_both_views_tell_when_postgresql_goes_and_mend_when_it_returns(chromium, popular, postgres, outage):  # noqa: F811
    def status():
        return client.get("/health").json()["status"]

    with (
        serving(popular, postgres.new_database()) as client,
        visit(chromium, f"{client.url}/#dashboard", before=with_clock, requests_may_fail=True) as page,
    ):
        client.ok("events", events=[{"user_id": "anna", "item_id": "P051"}])
        client.ok("recommend", user_id="anna")
        attention, lists = page.locator("#attention"), page.locator("#charts .figure").first
        expect(page.locator("#system")).to_contain_text("Healthy")

        with getattr(postgres, outage)():
            assert client.ok("recommend", user_id="anna")["degraded"]
            page.clock.fast_forward(20_000)
            expect(attention).to_contain_text("The store is away")
            expect(lists).to_be_hidden()
            assert PASSWORD not in page.content()
            page.goto(f"{client.url}/#user=anna")
            expect(page.locator("#problem")).to_contain_text("Could not load the newest events. The store is away")
            expect(page.locator("#list li")).to_have_count(12)
            expect(page.locator("#history li")).to_have_count(0)

        until(lambda: status() == "ok")
        page.clock.fast_forward(5000)
        expect(page.locator("#history .title")).to_have_text(["Alder tent"])
        expect(page.locator("#problem")).to_be_hidden()
        page.get_by_role("link", name="Dashboard").click()
        expect(lists).to_have_text("2")  # the list of the outage has waited
        expect(attention).to_have_text("Nothing needs attention")

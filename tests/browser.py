"""Pages in a real browser. A test file gets the fixture with `from browser import chromium`."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright
from serving import until

DESKTOP, PHONE = 1200, 360
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def chromium():
    """The system's own, or the program that SPARREC_CHROMIUM names."""
    path = os.environ.get("SPARREC_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("SPARREC_NEEDS_CHROMIUM") else pytest.skip)("needs Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=OFFLINE) as browser:
        yield browser


@contextmanager
def visit(browser, url, width=DESKTOP, *, before=None, requests_may_fail=False):
    """The loaded page. An error in its console, or a dialog, fails the test. `before` gets it while it is blank."""
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page, problems = context.new_page(), []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        if before:
            before(page)
        page.goto(url)
        yield page
        assert not [text for text in problems if not (requests_may_fail and text.startswith("Failed to load resource"))]


def hold(page, pattern, act):
    """The first such request after `act`, which gets no answer until the test gives one. Later ones pass."""
    held = []
    page.route(pattern, lambda route: route.fallback() if held else held.append(route))
    act()
    until(lambda: page.evaluate("true") and held)  # Playwright calls a handler only during a call of its own
    return held[0]


def outside(page, url):
    """What the page has loaded from any address that does not begin so."""
    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    return [own for own in loaded if not own.startswith(url)]


def overflows(page):
    """Whether the whole page scrolls sideways."""
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")

"""Headless Chromium, watched: a console error or a request that leaves this machine fails the test."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000
HOSTILE = """</script></title></svg><!--"'><img id=planted src=x onerror=alert(1)>{{7*7}}$x^$&amp;"""
_OUTSIDE = re.compile(r"^(?!file:|http://127\.0\.0\.1:[0-9]+/)")
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")
"""The first is the same engine without a browser's own windows, which take most of a short test's time."""
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def launch(playwright):
    program = os.environ.get("OPFARM_LAB_CHROMIUM") or next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if not program:
        pytest.fail("Chromium is not on PATH. Install `chromium-headless-shell`, or set OPFARM_LAB_CHROMIUM.")
    return playwright.chromium.launch(executable_path=program, args=_FLAGS)


class Tab:
    def __init__(self, chromium, **options):
        self.context = chromium.new_context(viewport={"width": 1280, "height": 900}, **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.route(_OUTSIDE, self._refuse)
        self.problems = []
        self.requests = []
        self.page = self.another_page()

    def another_page(self):
        page = self.context.new_page()
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", self._note)
        page.on("dialog", self._answer)
        return page

    def forgive_refusals(self, count):
        """Chromium logs each 4xx answer as an error, even one that the page has explained."""
        others = [one for one in self.problems if "the server responded with a status of 4" not in one]
        assert len(self.problems) - len(others) == count, self.problems
        self.problems[:] = others

    def _answer(self, dialog):
        """Yes to a button's question. Any other dialog is from a script that should not have run."""
        if dialog.type != "confirm":
            self.problems.append(f"a dialog: {dialog.message}")
        dialog.accept()

    def _note(self, message):
        if message.type in ("error", "warning"):
            self.problems.append(message.text)

    def _refuse(self, route):
        self.problems.append(f"a request to {route.request.url}")
        route.abort()


def assert_inert(page):
    assert HOSTILE in page.locator("main").inner_text()
    assert page.locator("#planted, img").count() == 0


@pytest.fixture(scope="module")
def chromium():
    """Of one module, since Playwright holds this thread's event loop while it lives."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = launch(playwright)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    """Ask for it after the server, so that it closes first: a live page would report the server's end."""
    opened = Tab(chromium)
    yield opened
    opened.context.close()
    assert opened.problems == []

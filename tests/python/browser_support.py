"""Opens pages in Debian's Chromium, headless and kept off the network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    """A browser. Starting one takes a while, so share it between tests."""
    executable = shutil.which("chromium")
    assert executable, "install chromium, as scripts/test.sh does"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        with contextlib.closing(browser):
            yield browser


class Visit:
    """A page, its uncaught errors, and the requests that it was refused."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        self.refused = []


@contextlib.contextmanager
def visit(browser, url, width=1280, height=900, date=None):
    """Loads `url`, a file or a server of the test's own. The page may fetch only
    addresses that start with it. Its clock starts at `date`, if that is given."""
    context = browser.new_context(viewport={"width": width, "height": height})
    with contextlib.closing(context):
        context.set_default_timeout(300_000)
        if date:
            context.clock.set_system_time(date)
        opened = Visit(context.new_page())

        def refuse(route):
            opened.refused.append(route.request.url)
            route.abort()

        context.route(lambda address: not address.startswith(url), refuse)
        opened.page.on("pageerror", lambda error: opened.errors.append(str(error)))
        opened.page.goto(url)
        yield opened

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def open_page(url, on_request=lambda request: None, width=1200):
    """The page in a real browser, which may reach nothing but that page's own origin."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("There is no Chromium on PATH")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[only_loopback])
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(120_000)
        page.on("request", on_request)
        page.goto(url)
        yield page
        browser.close()

"""Open an HTML file in the browsers on PATH, and report what a reader would meet.

Playwright inspects pages in Chromium. It cannot drive a stock Firefox, so what has to work in both
goes through WebDriver.
"""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from selenium import webdriver

DESKTOP, PHONE = 1280, 375
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")


@dataclass(frozen=True, kw_only=True)
class Visit:
    errors: list[str]  # console errors and uncaught exceptions
    requests: list[str]  # anything asked for besides the file itself
    overflow: dict[int, int]  # pixels by which the page is wider than each window
    text: str  # with every section unfolded


def program(*names):
    """The first of these on PATH. Without one the test is skipped, but in CI it fails."""
    found = next(filter(None, map(shutil.which, names)), None)
    return found or (pytest.fail if os.getenv("CI") else pytest.skip)(f"no {names[0]} on PATH")


def webdriver_for(name):
    """A headless "chromium" or "firefox". Both programs are named, so Selenium fetches nothing."""
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        options.binary_location = os.path.realpath(program("firefox-esr", "firefox"))
        options.add_argument("-headless")
        return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))
    options = webdriver.ChromeOptions()
    options.binary_location = program(*_NAMES)
    for flag in ("headless", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # it does not start as root otherwise
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


@contextmanager
def open_tab():
    """A Playwright page in Chromium, with no network."""
    executable = program(*_NAMES)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        try:
            permissions = ["clipboard-read", "clipboard-write"]
            yield browser.new_context(offline=True, permissions=permissions).new_page()
        finally:
            browser.close()


def visit(path, *, widths=(DESKTOP, PHONE), screenshots=None, pdf=None, tab=None):
    """Load `path` at each width.

    `screenshots` is a folder for NAME-WIDTH.png, `pdf` a file to print to, and `tab` an open one
    to use, which spares starting a browser.
    """
    if tab is None:
        with open_tab() as tab:
            return visit(path, widths=widths, screenshots=screenshots, pdf=pdf, tab=tab)
    path = Path(path).resolve()
    errors, requests, overflow = [], [], {}
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("request", lambda request: requests.append(request.url))
    for width in widths:
        tab.set_viewport_size({"width": width, "height": 900})
        tab.goto(path.as_uri())
        overflow[width] = tab.evaluate(
            "document.documentElement.scrollWidth - document.documentElement.clientWidth"
        )
        if screenshots:
            tab.screenshot(path=Path(screenshots, f"{path.stem}-{width}.png"), full_page=True)
    if pdf:
        tab.pdf(path=pdf, format="A4")
    folded = tab.evaluate_handle("[...document.querySelectorAll('details:not([open])')]")
    folded.evaluate("all => all.forEach(x => x.open = true)")
    text = tab.inner_text("body")
    folded.evaluate("all => all.forEach(x => x.open = false)")  # the caller may go on with the tab
    return Visit(
        errors=list(errors),
        requests=[url for url in requests if url != path.as_uri() and not url.startswith("data:")],
        overflow=overflow,
        text=text,
    )

"""A reader moves the sliders and pastes the tables, in Chromium and in Firefox."""

import csv
import io
import re

import browser
import numpy as np
import pymc as pm
import pytest
from compared import conjugate
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

import ppmle
from ppmle import shrinkage

TRUTH = np.linspace(-2, 2, 12)
Y = TRUTH + np.random.default_rng(1).normal(size=12)

# What a figure shows: the slider's value, its readings, and the steps that have anything drawn.
SHOWN = """
const figure = arguments[0].closest("figure"), seen = x => x.checkVisibility();
const drawn = [...figure.querySelectorAll('g[id*="-step-"]')]
  .filter(x => getComputedStyle(x).display != "none");
return [
  figure.querySelector("label b").innerText,
  [...figure.querySelectorAll(".readings dd")].filter(seen).map(x => x.innerText),
  [...new Set(drawn.map(x => Number(x.id.split("-")[3])))],
];
"""
CELLS = (
    "return [...arguments[0].querySelectorAll('tr')].map(x => [...x.cells].map(y => y.textContent))"
)
# Copying is asynchronous. The page says when it is done, but only for a moment.
WATCH = """
const status = arguments[0];
status.copied = false;
new MutationObserver(() => { status.copied ||= status.textContent == "Copied"; })
  .observe(status, {childList: true});
"""
SCRATCH = """
const area = document.body.appendChild(document.createElement("textarea"));
area.style.cssText = "position: fixed; bottom: 0; left: 0; height: 1em";
for (const fold of document.querySelectorAll("details")) fold.open = true;
return area;
"""


@pytest.fixture(scope="module")
def study():
    with pm.Model() as model:
        pm.Exponential("wait", pm.Gamma("rate", 3, 2), observed=[1.0, 3.0])
    return ppmle.simulate(model, truth={"rate": 2.0}, n=[10, 1000], reps=400, random_seed=1)


@pytest.fixture(scope="module")
def pages(study, tmp_path_factory):
    results = {
        "study": study,
        "shrinkage": shrinkage.compare(Y, 1.0, methods="james_stein", truth=TRUTH),
    }
    results["comparison"], folder = conjugate(), tmp_path_factory.mktemp("pages")
    return {name: x.save(folder / f"{name}.html").as_uri() for name, x in results.items()}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def driver(request):
    with browser.webdriver_for(request.param) as opened:
        opened.set_window_size(browser.DESKTOP, 900)
        yield opened


def sliders(driver, page):
    driver.get(page)
    return driver.find_elements(By.CSS_SELECTOR, "input[type=range]")


def test_the_arrow_keys_step_through_every_sample_size(driver, pages, study):
    (slider,), found = sliders(driver, pages["study"]), study.convergence
    assert driver.execute_script(SHOWN, slider)[0] == "n = 10" and found.sizes["n"] == 8
    for step, n in enumerate(found["n"].values):
        slider.send_keys(Keys.ARROW_RIGHT if step else Keys.HOME)
        value, readings, drawn = driver.execute_script(SHOWN, slider)
        assert value == slider.get_attribute("aria-valuetext") == f"n = {n:,}" and drawn == [step]
        assert readings[1] == f"{float(found['coverage_wald'][step]):.1%}"


def test_the_amount_of_shrinkage_moves_sure_and_the_true_risk(driver, pages):
    linear, threshold = sliders(driver, pages["shrinkage"])
    before = driver.execute_script(SHOWN, threshold)
    linear.send_keys(Keys.HOME + Keys.ARROW_RIGHT * 10)
    value, (sure, risk, *_), drawn = driver.execute_script(SHOWN, linear)
    assert (value, drawn) == ("50%", [10])
    assert float(sure) == pytest.approx(12 - 11 + 12 * Y.var() / 4, abs=0.005)
    assert float(risk) == pytest.approx(1 + 11 / 4 + 12 * TRUTH.var() / 4, abs=0.005)
    assert driver.execute_script(SHOWN, threshold) == before


def test_a_finger_drags_the_slider(driver, pages):
    (slider,) = sliders(driver, pages["study"])
    driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", slider)
    reach = slider.size["width"] // 2 - 8
    finger = ActionBuilder(driver, mouse=PointerInput("touch", "finger"))
    finger.pointer_action.move_to(slider, -reach * 5 // 7, 0).pointer_down()
    finger.pointer_action.move_to(slider, 0, 0).move_to(slider, reach, 0).pointer_up()
    finger.perform()
    WebDriverWait(driver, 10).until(lambda _: driver.execute_script(SHOWN, slider)[2] == [7])
    assert driver.execute_script(SHOWN, slider)[0] == "n = 1,000"


def pasted(driver, table, area, kind):
    button = table.find_element(By.XPATH, f".//button[.='{kind}']")
    driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", button)
    status = table.find_element(By.CSS_SELECTOR, "[role=status]")
    driver.execute_script(WATCH, status)
    button.click()
    WebDriverWait(driver, 10, 0.02).until(lambda _: status.get_property("copied"))
    driver.execute_script("arguments[0].value = ''; arguments[0].focus()", area)
    ActionChains(driver).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    return area.get_property("value")


def plain(cell):
    """Without what a format adds or drops to keep its meaning: escapes and separators."""
    return re.sub(r"^'|\\(?=\W|_)|(?<=\d),(?=\d{3})", "", cell.strip())


@pytest.mark.parametrize("page", ["study", "shrinkage", "comparison"])
def test_each_table_pastes_as_it_is_shown(driver, pages, page):
    driver.get(pages[page])
    area = driver.execute_script(SCRATCH)
    tables = driver.find_elements(By.CSS_SELECTOR, "figure.table")
    assert len(tables) >= 2
    for table in tables:
        shown = [list(map(plain, row)) for row in driver.execute_script(CELLS, table)]
        rows = csv.reader(io.StringIO(pasted(driver, table, area, "Spreadsheet")), delimiter="\t")
        assert [list(map(plain, row)) for row in rows] == shown
        header, _, *lines = pasted(driver, table, area, "Markdown").splitlines()
        assert [list(map(plain, x[1:-1].split(" | "))) for x in (header, *lines)] == shown
        lines = [x for x in pasted(driver, table, area, "LaTeX").splitlines() if x.endswith(r"\\")]
        assert [x.count(" & ") + 1 for x in lines] == list(map(len, shown))


def test_a_slider_prints_as_a_still_figure_and_is_one_without_scripts(pages):
    with browser.open_tab() as tab:
        tab.goto(pages["study"])
        tab.get_by_role("slider").press("End")
        tab.emulate_media(media="print")
        still = tab.context.browser.new_context(java_script_enabled=False).new_page()
        still.goto(pages["study"])
        for view, value, step in ((tab, "n = 1,000", 7), (still, "n = 10", 1)):
            assert not view.locator("input").is_visible()
            assert view.locator(".slider b").inner_text() == value
            drawn = view.locator('g[id*="-step-"]:visible').all()
            assert len(drawn) >= 4 and all(f"-step-{step}-" in x.get_attribute("id") for x in drawn)

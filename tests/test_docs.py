"""The examples of the README and the manual run and print what is shown, and links lead somewhere.

The build of the site checks the manual's links too, but not those of the README or the gallery.
"""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NUMBER = r"-?\d[\d,]*\.?\d*"
OUTPUTS = runpy.run_path(ROOT / "docs/site/outputs.py")


def words_and_numbers(text):
    """Another processor's rounding sends a Markov chain elsewhere, so of an output that varies
    with the draws only the first line's words count."""
    varying = r"(varies with the draws.*?```text\n)(.*?\n).*?```"
    text = re.sub(varying, lambda x: x[1] + re.sub(NUMBER, "", x[2]), text, flags=re.DOTALL)
    numbers = [float(x.replace(",", "")) for x in re.findall(NUMBER, text)]
    return re.sub(NUMBER, " ", text).split(), numbers


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [x for x in PAGES if "```python" in x.read_text()], ids=lambda page: page.name
)
def test_examples_run_and_those_that_teach_show_their_output(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words, numbers = words_and_numbers(OUTPUTS["with_fresh_output"](page))
    if page in OUTPUTS["SHOWING_OUTPUT"]:
        shown, stale = words_and_numbers(page.read_text()), "Run docs/site/outputs.py."
        assert shown[0] == words, stale
        assert shown[1] == pytest.approx(numbers, rel=0.05, abs=0.015), stale


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, *ROOT.glob("reports/**/*.md")], ids=lambda page: page.name
)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_architecture_page_names_real_paths():
    paths = re.findall(r"`([\w./]+(?:/|\.pyi?))`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 50
    assert not [x for x in paths if not (ROOT / "ppmle" / x).exists() and not (ROOT / x).exists()]

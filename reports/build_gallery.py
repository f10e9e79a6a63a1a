"""Writes this folder: a page for each built-in model, with its best few figures.

It also takes the picture of a first screen that the README shows.

uv run python reports/build_gallery.py [MODEL ...]
"""

import shutil
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

import ppmle
from ppmle.comparison.deferred.details import ModelSource
from ppmle.model_file import list_models, load_model
from ppmle.report.comparison.page import comparison_page
from ppmle.report.comparison.subject import Report
from ppmle.report.exports import escape_markdown, save_figure, to_markdown
from ppmle.report.page.blocks import Plot, Table
from ppmle.report.page.html import save_html
from ppmle.report.study.page import study_plot

HERE = Path(__file__).parent
SEED = 1
IN_THE_README, FIRST_SCREEN = "challenger", HERE.parent / "docs/images/first-screen.png"

# For each model: words from the titles of its report's figures, and the figures of its study.
CHOSEN = {
    "baseball": (["shrunk", "risk"], []),
    "bernoulli": (["approximations"], ["information", "coverage"]),
    "beta": (["approximations"], ["efficiency", "joint"]),
    "censored_income": (["approximations"], ["rivals", "consistency"]),
    "challenger": (["approximations", "Wald line"], ["normality"]),
    "change_point": (["approximations", "Values of"], []),
    "conditional_normal": (["approximations"], ["efficiency", "score"]),
    "eight_schools": (["approximations", "pooling"], []),
    "linear_regression": (["standard units", "Pairs"], ["coverage"]),
    "local_level": (["approximations", "pooling"], []),
    "multivariate_normal": (["standard units", "Simulated eigenvalues", "Loss against"], []),
    "normal": (["approximations"], ["qq", "posterior"]),
    "normal_means": (["shrunk", "risk"], []),
    "uniform": (["approximations"], ["normality", "rate"]),
}


def first(blocks, kind, words):
    for block in blocks:
        if isinstance(block, kind) and words.casefold() in block.title.casefold():
            return block
    titles = [block.title for block in blocks if isinstance(block, kind)]
    sys.exit(f"No title has {words!r}. There are: {titles}")


def photograph_first_screen(page):
    chromium = shutil.which("chromium") or sys.exit("The README's picture needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 1280, "height": 800}, offline=True
        )
        tab.goto(save_html(page, Path(folder, "page.html")).as_uri())
        tab.screenshot(path=FIRST_SCREEN)


def write_page(name):
    file, (titles, kinds) = load_model(name), CHOSEN[name]
    data = file.example_data()
    prepared = ppmle.prepare(file.build(data))
    comparison = ppmle.compare(prepared, truth=file.truth_in(prepared.model), random_seed=SEED)
    comparison = replace(comparison, source=ModelSource(file, data), short_study=False)
    page = comparison_page(Report(comparison))
    blocks = page.blocks
    if name == IN_THE_README:
        photograph_first_screen(page)
    plots = [first(blocks, Plot, words) for words in titles]
    if kinds:
        study = ppmle.simulate(file, n="auto", random_seed=SEED)
        plots += [study_plot(study, kind) for kind in kinds]

    table = first(blocks, Table, "known answer")
    parts = [
        f"# {file.title}",
        file.description,
        f"> {escape_markdown(comparison.verdict)}",
        to_markdown(table.cells).strip(),
    ]
    (folder := HERE / name).mkdir(exist_ok=True)
    for old in folder.glob("*.png"):
        old.unlink()
    for number, plot in enumerate(plots, 1):
        path = f"{number}.png"
        save_figure(plot.figure, folder / path, dpi=110)
        parts += [f"## {plot.title}", escape_markdown(plot.caption), f"![{plot.title}]({path})"]
    commands = [f"report {name}", *[f"simulate {name}"] * bool(kinds)]
    lines = "\n".join(f"uv run ppmle {command} --seed {SEED}" for command in commands)
    parts += ["## The whole report", f"```sh\n{lines}\n```"]
    (folder / "README.md").write_text("\n\n".join(parts) + "\n")


def write_index():
    rows = [f"| [{name}]({name}/README.md) | {title} |" for name, title in list_models().items()]
    head = "# Gallery\n\nWritten by `uv run python reports/build_gallery.py`.\n"
    (HERE / "README.md").write_text("\n".join([head, "| Model | About |\n|---|---|", *rows, ""]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ppmle.FitWarning)
    for model in sys.argv[1:] or list_models():
        write_page(model)
    write_index()

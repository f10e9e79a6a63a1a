"""What the figures and the page hold."""

from dataclasses import replace

import browser
import nbformat
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from compared import LABELS, challenger, conjugate, quietly
from nbclient import NotebookClient
from scipy import stats

from ppmle.report.comparison.page import comparison_page
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Paragraph, Plot
from ppmle.report.page.html import render_html, save_html


def lines(axes):
    return {line.get_label(): np.array(line.get_data(), float) for line in axes.lines}


def test_the_overlay_has_the_exact_laplace_curves():
    row = challenger().summary().loc["slope"]
    drawn = lines(challenger().plot_densities("slope").axes[0])
    x, y = drawn["MLE's normal approximation"]
    np.testing.assert_allclose(y, stats.norm.pdf(x, -0.23216, 0.10824), atol=2e-3)
    x, y = drawn["Posterior"]
    assert np.trapezoid(x * y, x) == pytest.approx(row["posterior_mean"], abs=0.01)
    assert drawn["MAP"][0] == pytest.approx(row["map"])


def test_the_forest_is_in_standard_errors_from_the_mle():
    axes = challenger().plot_forest().axes[0]
    np.testing.assert_allclose(lines(axes)["MLE"][0], 0)
    np.testing.assert_allclose(lines(axes)["Posterior"][0], challenger().gaps()["gap"])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["intercept", "slope"]


def test_the_signed_root_meets_the_published_likelihood_ratio():
    x, root = lines(challenger().plot_profiles("slope").axes[0])["Profile"]
    assert np.interp(0, x, root) == pytest.approx(np.sqrt(7.952), abs=0.02)


def test_the_page_reads_well_in_a_browser(tmp_path):
    page = comparison_page(Report(conjugate(), title="<i>四组</i>"))
    titles = [section.title for section in page.sections if section.blocks]
    assert titles[:4] == [
        "Summary",
        "The data and the fit",
        "Does the model fit?",
        "What was fitted",
    ]
    assert titles[-1] == "How to reproduce this"
    plots = [
        block for section in page.sections for block in section.blocks if isinstance(block, Plot)
    ]
    assert len(plots) == 17  # five of them on shrinkage, and three by ArviZ alone
    assert all(plot.caption.endswith(".") and "nan" not in plot.caption for plot in plots)
    seen = browser.visit(save_html(page, tmp_path / "page.html"), pdf=tmp_path / "page.pdf")
    assert (seen.errors, seen.requests) == ([], [])
    assert set(seen.overflow.values()) == {0}
    assert all(text in seen.text for text in ["<i>四组</i>", *(f"mu[{label}]" for label in LABELS)])


def test_of_100_parameters_the_page_shows_those_that_matter():
    rng = np.random.default_rng(0)
    y = np.where(np.arange(100) == 67, 9.0, rng.normal(size=100))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 2, shape=100), 1, observed=y)
    draws = xr.Dataset(
        {"mu": (("chain", "draw", "i"), rng.normal(0.8 * y, 0.8**0.5, (2, 300, 100)))}
    )
    comparison = quietly(model, posterior=draws)
    page = comparison_page(Report(replace(comparison, short_study=False)))
    note, densities = next(x for x in page.sections if x.title == "The methods overlaid").blocks[:2]
    assert isinstance(note, Paragraph)
    assert "6 of the 100" in note.text
    assert "mu[67]" in [axes.get_title("left") for axes in densities.figure.axes]
    html = render_html(page)
    assert "mu[99]" in html
    assert len(html.encode()) < 1_500_000


def test_a_notebook_shows_the_verdict_and_the_figures():
    code = (
        "import ppmle, pymc as pm\n"
        "with pm.Model(coords={'g': ['<b>', 'c']}):\n"
        "    pm.Normal('y', pm.Normal('mu', dims='g'), 1, observed=[1.0, 3.0])\n"
        "    comparison = ppmle.compare(posterior=False, reps=0, progressbar=False)\n"
        "comparison"
    )
    cells = [nbformat.v4.new_code_cell(x) for x in (code, "comparison.plot_densities()")]
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=300).execute()
    table, figure = (cell.outputs[-1]["data"] for cell in notebook.cells)
    assert "The normal approximation holds." in table["text/html"]
    assert "mu[&lt;b&gt;]" in table["text/html"]
    assert figure.keys() & {"image/svg+xml", "image/png"}

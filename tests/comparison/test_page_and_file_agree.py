"""`compare` computes, the comparison holds, and the report only draws."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from compared import challenger, conjugate, quietly, with_everything

import ppmle
from ppmle.bridge.density.kernel import CompiledObjective
from ppmle.model_file import load_model
from ppmle.report.comparison.page import comparison_page
from ppmle.report.comparison.shrinkage_section import shrinkage_section
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Facts, Omitted, Plot, Table
from ppmle.shrinkage import theory


@cache
def with_effects():
    return quietly(load_model("eight_schools").build(), posterior=False, reps=0)


@cache
def with_a_covariance():
    return quietly(load_model("multivariate_normal").build(), posterior=False, reps=0)


@pytest.fixture
def no_likelihood(monkeypatch):
    """Call it, and any later evaluation of a likelihood fails the test."""

    def forbid():
        for method in ("value", "value_and_grad", "derivatives"):
            monkeypatch.setattr(CompiledObjective, method, lambda *_: pytest.fail("It refitted."))

    return forbid


def test_printing_fits_nothing(no_likelihood):
    comparison = replace(challenger())  # without what earlier tests may have cached
    no_likelihood()
    assert "Quote the 95% r* intervals" in " ".join(repr(comparison).split())
    assert "Median-unbiased" in comparison._repr_html_()
    assert comparison.to_dict()["approved"] is False


def saved_numbers(tree):
    found = []
    for name, group in {"": tree, **tree.children}.items():
        drawn = "draw" in group.dims or name in ("study_replicates", "study_estimates")
        found += [*group.attrs.values(), *([] if drawn else group.variables.values())]
        found += [] if "draw" not in group.dims else list(group.sizes.values())
    arrays = [np.ravel(x) for x in map(np.asarray, found) if x.dtype.kind in "fiu"]
    return np.concatenate(arrays).astype(float)


@pytest.mark.parametrize("build", [with_everything, conjugate, with_effects, with_a_covariance])
def test_every_number_in_the_pages_tables_is_in_the_file(build, no_likelihood, tmp_path):
    comparison = build()
    saved = ppmle.Comparison.load(comparison.save(tmp_path / "saved.nc"))
    no_likelihood()
    blocks = [x for section in comparison_page(Report(comparison)).sections for x in section.blocks]
    numbers, tables = saved_numbers(saved.tree), [x for x in blocks if isinstance(x, Table)]
    assert len(tables) >= 4
    for table in tables:
        shown = table.frame.select_dtypes("number").to_numpy(float)
        assert np.isin(shown[~np.isnan(shown)], numbers).all(), table.title
    for facts in (x for x in blocks if isinstance(x, Facts)):
        for name, text in facts.values.items():
            if name != "Posterior draws":
                half_digit = 0.5001 * 10.0 ** -len(text.partition(".")[2])
                assert (np.abs(numbers - float(text.replace(",", ""))) < half_digit).any(), name
    reasons = {*saved.omitted.values(), *saved.table("omitted_details").get("reason", ())}
    figures = ("the Q-Q plots", "the forest", "the densities")
    left_out = [x for x in blocks if isinstance(x, Omitted) and x.what not in figures]
    assert {x.reason for x in left_out if x.what.startswith("the ")} <= reasons


def test_the_curves_and_the_study_are_saved_too(tmp_path):
    comparison = with_everything()
    saved = ppmle.Comparison.load(comparison.save(tmp_path / "saved.nc"))
    slope = saved.table("profiles").query("parameter == 'slope'")
    # Dalal, Fowlkes and Hoadley's likelihood ratio for no effect of temperature.
    assert np.interp(0, slope["value"], slope["signed_root"]) ** 2 == pytest.approx(7.95, abs=0.1)
    assert saved.table("zero_tests").loc["slope", "lr"] == pytest.approx(7.952, abs=1e-3)
    np.testing.assert_array_equal(
        saved.table("region")["statistic"], comparison.extras.region.statistic.ravel()
    )
    pd.testing.assert_frame_equal(saved.study.summary(), comparison.details.study.summary())


@pytest.mark.parametrize("build", [conjugate, with_a_covariance])
def test_the_shrinkage_figures_are_drawn_from_what_is_saved(build, monkeypatch):
    comparison = build()
    numbers = saved_numbers(comparison.to_datatree())
    for name in ("risk_curve", "covariance_loss_curve", "compare_covariances"):
        monkeypatch.setattr(theory, name, lambda *_, **__: pytest.fail("It simulated."))
    plots = [x for x in shrinkage_section(Report(comparison)) if isinstance(x, Plot)]
    lines = [x for plot in plots for axes in plot.figure.axes for x in axes.lines]
    curves = [x for x in lines if x.get_label() in ("SURE", "Linear Ledoit-Wolf")]
    assert curves and len(plots) >= 3
    for curve in curves[-2:]:
        assert np.isin(curve.get_ydata(), numbers).all()


def test_draws_from_a_saved_comparison_bring_no_stale_results(tmp_path):
    path = with_everything().save(tmp_path / "saved.nc")
    tree = quietly(challenger().prepared, posterior=path, reps=0).to_datatree()
    assert "posterior" in tree.children
    assert not {"region", "bootstrap", "study_replicates"} & set(tree.children)


@pytest.mark.parametrize("build", [with_everything, conjugate, with_effects, with_a_covariance])
def test_a_comparison_survives_pickling(build):
    comparison = build()
    before = comparison.to_datatree()
    again = pickle.loads(pickle.dumps(comparison))
    assert repr(again) == repr(comparison)
    assert again.to_datatree().equals(before)

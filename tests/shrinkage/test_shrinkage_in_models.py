"""Shrinkage inside `compare`, a fit and a study."""

import json
import warnings
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from browser import visit

import ppmle
from ppmle import DataError, ModelError, shrinkage
from ppmle.model_file import load_model
from ppmle.report.comparison.shrinkage_section import shrinkage_section
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Paragraph, Plot

RNG = np.random.default_rng(0)
X = np.c_[np.ones(40), RNG.normal(size=(40, 4)) * [1, 10, 100, 0.1]]
Y = X[:, 1] + RNG.normal(size=40)


def compare(model, **keywords):
    with warnings.catch_warnings(action="ignore"):
        defaults = {"posterior": False, "reps": 0, "random_seed": 1, "progressbar": False}
        return ppmle.compare(model, **defaults | keywords)


@cache
def baseball():
    file = load_model("baseball")
    return compare(file.build(), truth=file.truth, posterior=None, draws=200, chains=2)


@cache
def regression():
    with pm.Model(coords={"term": ["one", "a", "b", "c", "d"]}) as model:
        pm.Normal("y", X @ pm.Normal("beta", 0, 10, dims="term"), 1.0, observed=Y)
    return ppmle.prepare(model)


def section(comparison):
    return list(shrinkage_section(Report(comparison)))


def test_baseball_has_efron_and_morriss_losses_beside_the_posterior():
    comparison = baseball()
    losses, table = comparison.losses().loc["ability"], comparison.summary()
    assert (round(losses["mle"], 2), round(losses["james_stein"], 2)) == (17.57, 5.00)
    assert losses["posterior"] == pytest.approx(((table.posterior_mean - table.truth) ** 2).sum())
    distance = table["mle"] - table["mle"].mean()
    expected = table["mle"] - 15 / (distance @ distance) * distance
    np.testing.assert_allclose(table["james_stein"], expected)
    sure = comparison.risks().loc["ability", "james_stein"]
    assert sure == pytest.approx(18 - 15**2 / (distance @ distance))
    assert "17.57" in json.dumps(comparison.to_dict()["shrinkage"], allow_nan=False)


def test_the_figures_and_arviz_show_it():
    comparison = baseball()
    (axes,) = comparison.plot_forest("ability").axes
    (points,) = (line for line in axes.lines if line.get_label() == "James-Stein")
    np.testing.assert_allclose(points.get_xdata(), comparison.summary().eval("james_stein - mle"))
    panel = comparison.plot_densities("ability[Max Alvis]").axes[0]
    assert {"James-Stein", "Empirical Bayes", "Truth"} <= {x.get_label() for x in panel.lines}
    draws = comparison.draws(points=True)
    assert len({tree["posterior"]["ability"].shape for tree in draws.values()}) == 1
    few = {"player": ["Max Alvis", "Ron Santo"]}
    drawn = az.plot_forest(draws, combined=True, coords=few, backend="none")
    assert {"James-Stein", "Empirical Bayes"} < set(drawn.data["model"].values)
    low = draws["Empirical Bayes"]["posterior"]["ability"].quantile(0.025, ["chain", "draw"])
    np.testing.assert_allclose(low, comparison.summary()["empirical_bayes_lower"], atol=0.3)


def test_it_is_saved_and_read_back(tmp_path):
    comparison = baseball()
    saved = ppmle.Comparison.load(comparison.save(tmp_path / "all.nc"))
    for name in ("summary", "risks", "losses"):
        np.testing.assert_allclose(getattr(saved, name)(), getattr(comparison, name)())
    stored = saved.tree["shrinkage"]["ability"].sel(shrinkage_method="james_stein")
    assert stored.sel(player="Roberto Clemente") == comparison.summary()["james_stein"].iloc[0]


def test_the_page_has_the_section(tmp_path):
    seen = visit(baseball().save(tmp_path / "page.html"))
    assert (seen.errors, seen.requests, max(seen.overflow.values())) == ([], [], 0)
    for text in ("17.57 for the MLE and 5.00 for James-Stein", "Risk against the length"):
        assert text in seen.text


def test_a_regression_is_left_alone_and_the_page_says_why():
    comparison = compare(regression(), truth={"beta[a]": 1.0})
    assert not comparison.shrinkage
    assert "james_stein" not in comparison.summary()
    (note,) = section(comparison)
    assert "different units" in note.text
    error = comparison.summary().loc["beta[a]", "mle"] - 1
    assert comparison.losses().loc["beta", "mle"] == pytest.approx(error**2)


def test_entries_that_are_asked_for_are_shrunk_with_the_fits_covariance():
    slopes = ("beta[d]", "beta[a]", "beta[b]", "beta[c]")
    truth = pd.Series([0.0, 0, 0, 1, 0], ["d", "c", "b", "a", "one"])
    comparison = compare(regression(), shrink={slopes: {"target": 0.0}}, truth={"beta": truth})
    ols, cov = np.linalg.lstsq(X, Y)[0], np.linalg.inv(X.T @ X)[1:, 1:]
    shrunk = (1 - 2 / (ols[1:] @ np.linalg.solve(cov, ols[1:]))) * ols[1:]
    np.testing.assert_allclose(comparison.summary()["james_stein"], np.r_[np.nan, shrunk], 1e-6)
    loss = np.sum((np.r_[ols[0], shrunk] - [0, 1, 0, 0, 0]) ** 2)
    assert comparison.losses().loc["beta", "james_stein"] == pytest.approx(loss, rel=1e-6)
    np.testing.assert_allclose(comparison.mle.shrink(slopes, target=0.0).estimate[1:], shrunk[:3])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"shrink": "betta"}, ModelError, "Did you mean 'beta'"),
        ({"shrink": {"beta": {"aim": 0}}}, ModelError, "methods, target, threshold"),
        ({"shrink": ["beta[a]", "beta[b]"]}, DataError, "Cannot shrink beta.*at least 4"),
        ({"truth": [1, 2]}, ModelError, "dict of values"),
        ({"truth": {"beta": [1, 2]}}, ModelError, r"shape \(5,\)"),
        ({"truth": {"beta[a]": np.nan}}, ModelError, "finite"),
    ],
)
def test_bad_arguments_raise(keywords, error, message):
    with pytest.raises(error, match=message):
        compare(regression(), **keywords)


def test_an_entry_on_a_boundary_omits_the_shrinkage_with_its_reason():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1, shape=5), observed=[0, 3, 4, 6, 7])
    comparison = compare(model)
    assert not comparison.shrinkage
    assert "p[0]" in comparison.omitted["the shrinkage of p"]
    assert not compare(ppmle.prepare(model), shrink=False).omitted.get("the shrinkage of p")


def test_a_free_covariance_gets_the_covariance_estimators(tmp_path):
    file = load_model("multivariate_normal")
    comparison = compare(file.build(), truth={"chol": file.truth["chol"]})
    found = comparison.covariances["x"]
    np.testing.assert_allclose(found.estimates["mle"], comparison.mle.estimate["cov"], rtol=1e-6)
    np.testing.assert_allclose(found.truth, file.truth["cov"])
    titles = [block.title for block in section(comparison) if isinstance(block, Plot)]
    assert {"Eigenvalues against the Marchenko-Pastur law", "Loss against p/n"} < set(titles)
    assert not any("not shrunk" in x.text for x in section(comparison) if isinstance(x, Paragraph))
    stored = ppmle.Comparison.load(comparison.save(tmp_path / "all.nc")).tree["covariances"]["x"]
    np.testing.assert_allclose(stored.sel(shrinkage_method="linear"), found.estimates["linear"])


def test_james_stein_as_a_rival_in_a_study_has_its_exact_risk():
    truth = np.linspace(-1, 1, 10)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=10), 1.0, observed=truth)
    rivals = {"JS": shrinkage.james_stein}
    study = ppmle.simulate(model, reps=400, rivals=rivals, random_seed=0, progressbar=False)
    risks = (study.rivals()["rmse"] ** 2).groupby(level="estimator").sum()
    exact = shrinkage.risk(shrinkage.james_stein, truth, 1.0).value
    assert [risks["MLE"], risks["JS"]] == pytest.approx([10, exact], rel=0.1)

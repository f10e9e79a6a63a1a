"""Estimators lined up on arrays, and what their figures hold."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from ppmle import DataError, ModelError, shrinkage
from ppmle.report.shrinkage import covariance as covariance_figures
from ppmle.report.shrinkage import figures as shrinkage_figures
from ppmle.report.shrinkage import risk as risk_figures
from ppmle.shrinkage import theory

RNG = np.random.default_rng(3)
TRUTH = pd.Series(RNG.normal(0, 1.5, 12), list("abcdefghijkl"))
SE = pd.Series(np.linspace(0.6, 1.8, 12), TRUTH.index)
Y = TRUTH + SE * RNG.normal(size=12)


def curves(axes):
    return {line.get_label(): np.array(line.get_data(), float) for line in axes.lines}


def test_lining_up_imports_neither_pymc_nor_matplotlib():
    code = (
        "import sys\nfrom ppmle import shrinkage\n"
        "repr(shrinkage.compare([1, 5, -2, 0.5, 3], 1))\n"
        "print(sorted({'pymc', 'jax', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("correlation", [0.0, 0.5])
@pytest.mark.parametrize("spread", [0.05, 3.0])
def test_whitened_james_stein_is_rescored_by_steins_formula(correlation, spread):
    cov = np.outer(SE, SE) * (correlation + (1 - correlation) * np.eye(12))
    y = spread * Y.to_numpy()

    def step(at):
        return shrinkage.james_stein(at, cov=cov).estimate - at

    slopes = np.array([(step(y + h) - step(y - h)) / 2e-6 for h in 1e-6 * np.eye(12)]).T
    expected = np.trace(cov) + 2 * np.trace(slopes @ cov) + step(y) @ step(y)
    found = shrinkage.compare(y, cov=cov)
    assert found.results["james_stein"].loss == "mahalanobis"
    assert found.risks().loc["james_stein", "sure"] == pytest.approx(expected, rel=1e-6)
    assert found.risks().loc["mle", "sure"] == pytest.approx(np.trace(cov))
    assert "Mahalanobis" in shrinkage.compare(y, cov=cov, methods="james_stein").verdict


def test_the_truth_is_matched_by_label_and_scored_in_squared_error():
    found = shrinkage.compare(Y, SE, truth=TRUTH[::-1])
    table, loss = found.summary(), found.risks()["loss"]
    assert list(table.index) == list(Y.index)
    assert loss["mle"] == pytest.approx(((Y - TRUTH) ** 2).sum())
    for key in found.results:
        assert loss[key] == pytest.approx(((table[key] - TRUTH) ** 2).sum())
    values = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert values["methods"]["hard_threshold"]["sure"] is None
    assert values["estimates"][0]["name"] == "a"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"methods": "lasso"}, ModelError, "'james_stein'"),
        ({"methods": []}, ModelError, "empty"),
        ({"threshold": "best"}, ModelError, "'universal'"),
        ({"truth": np.full(12, np.nan)}, DataError, "finite"),
        ({"ci_prob": 95}, ModelError, "0.95"),
    ],
)
def test_bad_options_raise(options, error, message):
    with pytest.raises(error, match=message):
        shrinkage.compare(Y, SE, **options)


def test_a_notebook_gets_labels_as_text():
    html = shrinkage.compare(Y.rename({"a": "<b>x</b>"}), 1.0)._repr_html_()
    assert "&lt;b&gt;x" in html
    assert "<b>" not in html


def test_lines_join_each_label_to_its_own_values():
    result = shrinkage.james_stein(Y, SE)
    (axes,) = result.plot(truth=TRUTH).axes
    names, drawn = [x.get_text() for x in axes.get_yticklabels()], curves(axes)
    for label, values in {"MLE": Y, "James-Stein": result.estimate, "Truth": TRUTH}.items():
        np.testing.assert_allclose(drawn[label][0], values[names])


def test_many_entries_are_thinned_and_the_reading_says_so():
    y = np.random.default_rng(0).normal(0, 2, 5000)
    plot = shrinkage_figures.lines(shrinkage.compare(y, 1.0, methods="james_stein"))
    raw = plot.figure.axes[0].lines[0].get_xdata()
    assert (len(raw), raw.min(), raw.max()) == (150, y.min(), y.max())
    assert "150 are drawn" in plot.caption


def test_the_sure_curve_is_sure_at_each_threshold():
    t, sure = curves(shrinkage.plot_sure(Y, SE).axes[0])["SURE"]
    direct = [shrinkage.soft_threshold(Y, SE, threshold=x * SE).sure for x in t[::3]]
    np.testing.assert_allclose(sure[::3], direct)


def test_the_rules_are_drawn_as_defined():
    linear, soft, hard = (x.lines[1].get_data() for x in shrinkage.plot_rules(2, factor=0.5).axes)
    assert [np.interp(4, *x) for x in (linear, soft, hard)] == pytest.approx([2, 2, 4])
    assert [np.interp(1, *x) for x in (linear, soft, hard)] == pytest.approx([0.5, 0, 0])
    x, fitted = shrinkage.ridge(Y, 1.0, penalty=1.0).plot_rule().axes[0].lines[1].get_data()
    np.testing.assert_allclose(fitted, x / 2)


def test_risk_curves_show_steins_phenomenon_and_obey_the_bounds():
    plot = risk_figures.risk_by_length(theory.risks_by_length(20))
    dense, sparse = map(curves, plot.figure.axes)
    at_zero = integrate.quad(lambda s: (1 - 18 / s) ** 2 * s * stats.chi2.pdf(s, 20), 18, 200)[0]
    assert dense["James-Stein"][1, 0] == pytest.approx(at_zero / 20)
    for panel in (dense, sparse):
        assert (panel["James-Stein"][1] < panel["MLE"][1, 0]).all()
        for name in ("James-Stein", "Soft threshold"):
            assert (panel[name][1] <= panel[f"{name}: bound"][1]).all()
    assert sparse["Soft threshold"][1].max() < 1 < dense["Soft threshold"][1].max()
    assert f"{dense['Soft threshold'][1].max():.2f} times" in plot.caption
    low, high = plot.figure.axes[0].get_ylim()  # which must show both figures that it cites
    assert low < at_zero / 20 and dense["Soft threshold"][1].max() < high


def test_a_users_estimator_is_drawn_against_p():
    figure = shrinkage.plot_risk_by_dimension(6, estimators={"half": lambda y, se: y / 2})
    p, risk = curves(figure.axes[0])["half"]
    assert list(p) == [3, 4, 5, 6]
    np.testing.assert_allclose(risk, 0.5, atol=0.08)  # a quarter each of variance and squared bias


def test_standardised_covariances_follow_the_columns_units():
    x, units = np.random.default_rng(0).normal(size=(30, 5)), np.geomspace(1e-3, 1e3, 5)
    x += x[:, :1]
    plain, scaled = (shrinkage.compare_covariances(x * k) for k in (1, units))
    np.testing.assert_allclose(plain.estimates["mle"], np.cov(x.T, ddof=0))
    for key, estimate in plain.estimates.items():
        np.testing.assert_allclose(scaled.estimates[key], estimate * np.outer(units, units))
    with pytest.raises(DataError, match="Column 5 is constant"):
        shrinkage.compare_covariances(np.c_[x, np.full(30, 0.1)])


@pytest.mark.parametrize("n", [30, 240])
def test_eigenvalues_of_noise_follow_marchenko_pastur(n):
    x = np.random.default_rng(1).normal(size=(n, 60))
    found = shrinkage.compare_covariances(x, truth=np.eye(60), standardise=False)
    ranks, spread = map(curves, found.plot().axes)
    expected = np.linalg.eigvalsh(np.cov(x.T, ddof=0))[::-1]
    np.testing.assert_allclose(ranks["MLE"][1], expected, atol=1e-12)
    for name in ("Linear Ledoit-Wolf", "Non-linear Ledoit-Wolf"):
        assert ranks[name][1].std() < 0.4 * expected.std()
    at, law = spread["Marchenko-Pastur law"]
    assert np.trapezoid(law, at) == pytest.approx(min(1, (n - 1) / 60), abs=0.01)


def test_the_mles_loss_grows_as_p_over_n():
    plot = covariance_figures.loss_curve(
        theory.losses_by_ratio(np.eye(30), [0.25, 0.5, 1.5], reps=8)
    )
    drawn = curves(plot.figure.axes[0])
    np.testing.assert_allclose(drawn["MLE"][1], drawn["MLE"][0], rtol=0.15)
    assert (drawn["Linear Ledoit-Wolf"][1] < drawn["MLE"][1] / 5).all()
    assert f"{drawn['MLE'][1, 1]:.3f} (MLE)" in plot.caption

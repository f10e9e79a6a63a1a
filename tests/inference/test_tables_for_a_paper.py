"""Tests of zero, exponentiated rows and models side by side."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle.formatting import format_summary
from ppmle.report.exports import save_table

RNG = np.random.default_rng(3)
X = np.c_[np.ones(60), RNG.normal(size=(60, 2))]
COUNTS = RNG.poisson(np.exp(X @ [0.8, 0.3, 0.0]))
Y = X @ [1.0, 0.25, 0.0] + RNG.normal(size=60)


def poisson(columns):
    with pm.Model(coords={"term": ["one", "x", "z"][:columns]}):
        beta = pm.Normal("beta", dims="term")
        pm.Poisson("y", pm.math.exp(X[:, :columns] @ beta), observed=COUNTS)
        return ppmle.fit_mle()


@pytest.fixture(scope="module")
def fit():
    return poisson(3)


@pytest.fixture(scope="module")
def linear():
    with pm.Model():
        beta = pm.Uniform("beta", -1, 40, shape=3)
        pm.Deterministic("gap", beta[1] - beta[2])
        pm.Deterministic("ratio", pm.math.exp(beta[1]))
        pm.Normal("y", X @ beta, pm.HalfNormal("sigma"), observed=Y)
        return ppmle.fit_mle()


def test_wald_tests_and_rate_ratios_match_statsmodels(fit):
    peer = sm.Poisson(COUNTS, X).fit(disp=0)
    table = fit.summary(exponentiate=True)
    assert list(table.index) == ["exp(beta[one])", "exp(beta[x])", "exp(beta[z])"]
    assert_allclose(table[["z", "p_value"]].T, [peer.tvalues, peer.pvalues], rtol=1e-5)
    assert_allclose(table[["lower", "upper"]], np.exp(peer.conf_int()), rtol=1e-6)
    assert_allclose(table["se"], np.exp(peer.params) * peer.bse, rtol=1e-6)
    assert list(fit.summary(exponentiate="beta[x]").index)[:2] == ["beta[one]", "exp(beta[x])"]
    with pytest.raises(ppmle.ModelError, match="exponentiate names 'b'"):
        fit.summary(exponentiate="b")


@pytest.mark.parametrize(
    "how",
    [{}, {"kind": "sandwich"}, {"cluster": np.arange(60) % 12}]
    + [{"method": method} for method in ("profile", "rstar")],
    ids=["wald", "sandwich", "clusters", "profile", "rstar"],
)
@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_a_limit_touches_zero_at_the_level_of_the_p_value(fit, how):
    p = fit.summary(var_names="beta[x]", **how)["p_value"].item()
    row = fit.summary(var_names="beta[x]", ci_prob=1 - p, **how).iloc[0]
    assert row["lower"] == pytest.approx(0, abs=1e-3 * row["se"])


def test_only_what_can_take_either_sign_is_tested(linear):
    table, peer = linear.summary(), sm.OLS(Y, X).fit()
    assert list(table.index[table["z"].isna()]) == ["sigma", "ratio"]
    expected = peer.t_test([0, 1, -1]).tvalue.item() * np.sqrt(60 / 57)
    assert table.loc["gap", "z"] == pytest.approx(expected, rel=1e-5)
    assert "z" not in ppmle.fit_map(linear.prepared).summary()


def test_separated_data_have_a_likelihood_ratio_and_no_wald_test():
    with pm.Model(), pytest.warns(ppmle.FitWarning):
        pm.Bernoulli("y", logit_p=pm.Normal("a"), observed=np.ones(5))
        fit = ppmle.fit_mle()
    assert np.isnan(fit.summary()["p_value"].item())
    expected = stats.chi2.sf(10 * np.log(2), 1)
    assert fit.summary("profile")["p_value"].item() == pytest.approx(expected, rel=1e-5)
    assert ppmle.model_table(fit).loc["Status"].iloc[0] == "no finite maximum"


def test_models_stand_side_by_side(fit, linear, tmp_path):
    fits = {"small & 50%": poisson(2), "full": fit}
    table = ppmle.model_table(fits, exponentiate=True, show=["se", "interval"], decimals=2)
    peer = sm.Poisson(COUNTS, X[:, :2]).fit(disp=0)
    low, high = np.exp(peer.conf_int()[1])
    cells = table["small & 50%"]
    assert cells.loc["exp(beta[x])", "95% CI"] == f"[{low:.2f}, {high:.2f}]"
    assert cells.loc["exp(beta[z])"].tolist() == ["", "", ""]
    assert cells.loc["AIC", "Estimate"] == f"{peer.aic:.1f}"
    assert list(table.index[2:4]) == ["exp(beta[z])", "Observations"]
    assert "..." not in repr(table)
    latex = save_table(table, tmp_path / "models.tex").read_text()
    assert r" & \multicolumn{3}{c}{small \& 50\%} & \multicolumn{3}{c}{full} \\" in latex

    mixed = ppmle.model_table([fit, linear], var_names=["sigma", "beta[x]"], decimals=3)
    sigma, se = linear.summary().loc["sigma", ["estimate", "se"]]
    low, high = sigma * np.exp(np.array([-1, 1]) * stats.norm.ppf(0.975) * se / sigma)
    assert mixed.loc["sigma", "(2)"].tolist() == [f"{sigma:.3f}", f"[{low:.3f}, {high:.3f}]", ""]
    with pytest.raises(ppmle.ModelError, match="var_names names 'tau'"):
        ppmle.model_table(fits, var_names="tau")


def test_a_ratios_lower_limit_does_not_round_to_zero():
    with pm.Model():
        pm.Normal("y", pm.Normal("a"), 2, observed=[0.0])
        table = ppmle.model_table(ppmle.fit_mle(), exponentiate=True)
    assert table.loc["exp(a)"].tolist()[:2] == ["1.000", "[0.020, 50.397]"]


def test_decimals_are_even_unless_the_units_differ():
    frame = pd.DataFrame(
        {"estimate": [251.4051, 10.46729, -0.5, 2.5e-6], "se": [6.7077, 1.5193, 0.31, 1.234e-6]}
    )
    cells = format_summary(frame)
    assert cells["estimate"].tolist() == ["251.405", "10.467", "-0.500", "2.50e-6"]
    assert cells["se"].tolist() == ["6.708", "1.519", "0.310", "1.23e-6"]

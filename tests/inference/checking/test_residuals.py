"""Quantile residuals, against SciPy's distribution functions and closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from scipy import linalg, stats

import ppmle
from ppmle.model_file import load_model

RNG = np.random.default_rng(11)
X = RNG.normal(size=60)
Y = 1 + X + RNG.normal(size=60)


def fitted(declare):
    with pm.Model(coords={"case": [f"c{i}" for i in range(60)]}) as model:
        declare()
    fit = ppmle.fit_mle(model)
    return fit, {name: x.values for name, x in fit.estimate.items()}


def uniform(fit, seed=0):
    return stats.norm.cdf(fit.residuals(random_seed=seed)["y"].values)


def regression(y=Y, x=X):
    mean = pm.Normal("a") + pm.Normal("b") * x
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y, dims="case")


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_normal_models_are_its_standardised_errors_with_gaps_left_in_place():
    y = np.where(np.arange(60) == 7, np.nan, Y)
    fit, at = fitted(lambda: regression(y))
    found = fit.residuals()["y"]
    assert found["case"].values[7] == "c7"
    np.testing.assert_allclose(found, (y - at["a"] - at["b"] * X) / at["sigma"], atol=1e-8)


def test_a_count_is_placed_at_random_within_its_own_probability():
    y = RNG.poisson(3, 60)
    y[0] = 60  # so far out that its distribution function rounds to one
    fit, at = fitted(lambda: pm.Poisson("y", pm.HalfNormal("rate"), observed=y))
    law = stats.poisson(at["rate"])
    shares = (uniform(fit)[1:] - law.cdf(y[1:] - 1)) / law.pmf(y[1:])
    assert stats.kstest(shares, "uniform").pvalue > 0.01 and 0 < shares.min() < shares.max() < 1
    assert stats.norm.isf(law.sf(59)) <= fit.residuals()["y"][0] <= stats.norm.isf(law.sf(60))
    assert (uniform(fit, 1) != uniform(fit, 2))[1:].all()


def test_a_censored_value_lies_beyond_its_limit():
    y = Y.clip(0, 2)
    fit, at = fitted(lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("mu"), 1), 0, 2, observed=y))
    found, limit = fit.residuals()["y"].values, y - at["mu"]
    assert (found < limit)[y == 0].all() and (found > limit)[y == 2].all()
    np.testing.assert_allclose(found[y % 2 > 0], limit[y % 2 > 0], atol=1e-8)


def test_a_hurdles_zeros_share_its_probability_of_zero():
    y = np.where(X > 0, np.exp(Y), 0)
    fit, at = fitted(lambda: pm.HurdleLogNormal("y", pm.Beta("psi", 1, 1), 1, 1, observed=y))
    assert stats.kstest(uniform(fit)[y == 0] / (1 - at["psi"]), "uniform").pvalue > 0.01


def test_a_density_with_no_distribution_function_is_integrated():
    def logp(y, mu):
        return -(y - mu) - 2 * pt.softplus(-(y - mu))

    fit, at = fitted(lambda: pm.CustomDist("y", pm.Normal("mu"), logp=logp, observed=Y))
    np.testing.assert_allclose(uniform(fit), stats.logistic.cdf(Y - at["mu"]), atol=1e-6)
    assert fit.check().attrs["reps"] == 0


def test_a_distribution_that_is_built_from_another_has_its_derived_one():
    def shifted(mu, size):
        return mu + pm.Logistic.dist(size=size)

    fit, at = fitted(lambda: pm.CustomDist("y", pm.Normal("mu"), dist=shifted, observed=Y))
    np.testing.assert_allclose(uniform(fit), stats.logistic.cdf(Y - at["mu"]), atol=1e-9)


def test_a_series_has_the_errors_of_its_one_step_forecasts():
    def declare():
        rho, first = pm.Normal("rho", shape=3), pm.Normal.dist(0, 5)
        pm.AR("y", rho, pm.HalfNormal("sigma"), constant=True, init_dist=first, observed=Y)

    peer = sm.tsa.AutoReg(Y, 2).fit()
    expected = np.r_[np.nan, np.nan, peer.resid / peer.sigma2**0.5]
    np.testing.assert_allclose(fitted(declare)[0].residuals()["y"], expected, atol=1e-5)


def test_a_random_walks_are_its_standardised_steps():
    def declare():
        drift, sd, first = pm.Normal("drift"), pm.HalfNormal("sd"), pm.Normal.dist(0, 5)
        pm.GaussianRandomWalk("y", drift, sd, init_dist=first, observed=Y.cumsum())

    found = fitted(declare)[0].residuals()["y"]
    np.testing.assert_allclose(found, np.r_[np.nan, stats.zscore(Y[1:])], atol=1e-6)


def test_a_gaussian_process_is_whitened():
    kernel = np.exp(-np.abs(X[:, None] - X)) + np.eye(60)
    fit, at = fitted(lambda: pm.MvNormal("y", pm.Normal("mu") * np.ones(60), kernel, observed=Y))
    expected = linalg.solve_triangular(np.linalg.cholesky(kernel), Y - at["mu"], lower=True)
    np.testing.assert_allclose(fit.residuals()["y"], expected, atol=1e-7)


def test_a_hierarchys_have_their_nominal_spread_where_those_at_the_modes_are_too_small():
    group = np.arange(1200) // 2
    y = RNG.normal(RNG.normal(0, 2, 600)[group])

    def declare():
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=600)
        pm.Normal("y", u[group], 1, observed=y)

    fit, _ = fitted(declare)
    assert np.std(y - fit.effects.mode["u"].values[group]) < 0.8
    assert float(fit.residuals()["y"].std()) == pytest.approx(1, abs=0.06)


def test_the_value_that_an_end_of_the_support_rests_on_has_none():
    with pytest.warns(ppmle.FitWarning):
        fit = ppmle.fit_mle(load_model("uniform").build())
    assert int(fit.residuals().to_dataarray().isnull().sum()) == 1
    assert fit.check().loc["outliers", "p_value"] > 0.01


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (lambda p: pm.Multinomial("y", 5, p, observed=[[1, 4], [3, 2]]), "Multinomial"),
        (lambda p: pm.Potential("y", (np.array([3, 4]) * pt.log(p)).sum()), "Potential y"),
    ],
)
def test_where_there_are_none_the_reason_is_given(declare, reason):
    with pm.Model() as model:
        declare(pm.Dirichlet("p", [1, 1]))
    roles = {x.name: "likelihood" for x in model.potentials}
    with pytest.raises(ppmle.ModelError, match=reason):
        ppmle.fit_mle(ppmle.prepare(model, potentials=roles)).residuals()


def test_influence_equals_leaving_each_row_out():
    x = np.r_[6, X[1:]]
    fit, _ = fitted(lambda: regression(x=x))
    peer = sm.OLS(Y, sm.add_constant(x)).fit().get_influence()
    found, first_order = fit.influence(), fit.influence(refits=1)
    np.testing.assert_allclose(found["b"] * float(fit.se()["b"]), peer.dfbeta[:, 1], atol=1e-7)
    assert found["cooks_distance"].idxmax() == "c0" and found["refitted"].all()
    assert first_order["refitted"].sum() == 1
    short = (1 - peer.hat_matrix_diag) * found["b"]
    np.testing.assert_allclose(first_order["b"][1:], short[1:], atol=1e-6)


def test_in_a_hierarchy_influence_is_that_of_each_group():
    def declare(rows=slice(None)):
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=12)
        group = np.arange(60) // 5
        pm.Normal("y", u[group[rows]], 1, observed=(Y + group % 4)[rows])

    (fit, at), (_, without) = fitted(declare), fitted(lambda: declare(slice(5, None)))
    found = fit.influence()
    assert list(found.index) == list(range(12))
    assert found["a"][0] * float(fit.se()["a"]) == pytest.approx(at["a"] - without["a"], abs=1e-5)

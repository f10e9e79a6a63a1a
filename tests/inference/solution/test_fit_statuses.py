"""Each status, its finding, and the models that only look as if they deserved one."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppmle

RNG = np.random.default_rng


def real(name, **options):
    return pm.Normal(name, 0, 5, **options)


def positive(name):
    return pm.HalfNormal(name, 5)


def flagged(status, finding):
    """Fits the model in whose block it is called, and checks the one warning."""
    with pytest.warns(ppmle.FitWarning, match=finding) as caught:
        fit = ppmle.fit_mle()
    assert len(caught) == 1 and fit.status == status
    return fit


def test_a_priors_bound_is_blamed_on_the_prior():
    y = RNG(0).normal(14, 1.5, 30)
    with pm.Model():
        pm.Normal("y", pm.Uniform("mu", 0, 10), positive("sigma"), observed=y)
        fit = flagged("boundary", "mu = 10, a bound that its Uniform prior sets")
    assert fit.estimate["mu"] == 10 and np.isnan(fit.se()["mu"])
    assert fit.estimate["sigma"] == pytest.approx(np.sqrt(np.mean((y - 10) ** 2)), rel=1e-9)


def test_ordered_cutpoints_that_meet():
    y = np.repeat([0, 1, 3], [10, 15, 8])
    with pm.Model():
        cuts = pm.Normal("cuts", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", eta=0 * y, cutpoints=cuts, observed=y, compute_p=False)
        fit = flagged("boundary", r"cuts\[2\] is tied with cuts\[1\]")
    assert_allclose(fit.estimate["cuts"], special.logit(np.array([10, 25, 25]) / 33), rtol=1e-7)


def test_separation_leaves_bystanders_undetermined():
    x = RNG(1).normal(size=(25, 3))
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ real("beta", shape=3), observed=x[:, 0] > x[:, 1])
        fit = flagged("no_finite_maximum", r"beta\[0\] goes to infinity")
    assert_allclose(fit.estimate["beta"], [np.inf, -np.inf, np.nan])
    assert fit.loglik == pytest.approx(0, abs=1e-7)


def test_a_negative_binomial_at_its_poisson_limit():
    y = np.repeat([1, 2, 3, 4, 5, 6], [4, 9, 12, 9, 4, 2])
    with pm.Model():
        pm.NegativeBinomial("y", mu=positive("mu"), alpha=positive("alpha"), observed=y)
        fit = flagged("no_finite_maximum", "alpha goes to infinity")
    assert fit.se()["mu"] == pytest.approx(np.sqrt(y.mean() / y.size), rel=1e-5)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-4)


def test_a_run_to_infinity_along_a_curve():
    y = RNG(3).pareto(3, 80)
    with pm.Model():
        pm.TruncatedNormal("y", mu=real("mu"), sigma=positive("sigma"), lower=0, observed=y)
        fit = flagged("no_finite_maximum", "mu goes to minus infinity and sigma goes to infinity")
    assert fit.loglik == pytest.approx(stats.expon.logpdf(y, scale=y.mean()).sum(), abs=1e-4)


@pytest.mark.parametrize("rows", [3, 4])
def test_a_covariance_of_too_few_rows_is_unbounded(rows):
    with pm.Model():
        chol, _, _ = pm.LKJCholeskyCov("chol", n=4, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", real("mu", shape=4), chol=chol, observed=RNG(0).normal(size=(rows, 4)))
        assert flagged("no_finite_maximum", "unbounded").loglik == np.inf


def test_collinear_columns_are_named_and_the_rest_keep_their_answers():
    rng = RNG(8)
    dummies, x = np.eye(2)[np.arange(40) % 2], rng.normal(size=40)
    y = rng.normal(dummies @ [1.0, 3.0] + 0.7 * x, 0.5)
    with pm.Model():
        mean = np.column_stack([np.ones(40), dummies, x]) @ real("beta", shape=4)
        pm.Normal("y", mean, positive("sigma"), observed=y)
        fit = flagged("not_identified", r"beta\[0\], beta\[1\] and beta\[2\]:")
    ols = sm.OLS(y, np.column_stack([dummies, x])).fit()
    assert_allclose(fit.estimate["beta"], [np.nan] * 3 + [ols.params[2]])
    assert_allclose(fit.se()["beta"], [np.nan] * 3 + [ols.bse[2] * np.sqrt(37 / 40)])
    assert fit.aic == pytest.approx(ols.aic + 2)


def test_standard_errors_that_depend_on_a_kink_are_withheld():
    y = stats.laplace_asymmetric.rvs(2, 1, 1, 120, random_state=1)
    with pm.Model():
        pm.AsymmetricLaplace("y", kappa=positive("kappa"), mu=real("mu"), b=1, observed=y)
        fit = flagged("nonregular", "spread of kappa depends on mu")
    assert np.abs(y - float(fit.estimate["mu"])).min() < 1e-10
    assert np.isnan(fit.se()["kappa"])


def test_a_maximum_part_way_along_a_wall():
    x, y = np.arange(8.0), np.array([2, 3, 3, 5, 6, 8, 10, 10])
    with pm.Model():
        pm.Binomial("y", 10, pt.exp(pm.Normal("a", -2, 1) + real("b") * x), observed=y)
        fit = flagged("nonregular", "a and b")
    along = optimize.minimize_scalar(
        lambda b: -stats.binom.logpmf(y, 10, np.exp(b * (x - 7))).sum(), (0.1, 0.2, 0.9), tol=1e-12
    )
    assert_allclose([fit.estimate["a"], fit.estimate["b"]], [-7 * along.x, along.x], rtol=1e-6)


def test_the_highest_of_several_maxima_is_returned_and_the_other_is_told():
    y = np.array([-0.6, 0.1, 0.5, 13.2, 13.9, 14.3, 15.1])
    with pm.Model():
        pm.Cauchy("y", real("loc"), 1.0, observed=y)
        fit = ppmle.fit_mle()
    grid = np.linspace(-2, 16, 18_001)
    best = grid[stats.cauchy.logpdf(y, grid[:, None]).sum(axis=1).argmax()]
    assert fit.status == "ok" and fit.estimate["loc"] == pytest.approx(best, abs=1e-3)
    assert "several maxima" in fit.findings[0]


@pytest.mark.parametrize("degree", [1, 6])
def test_no_false_alarm_from_an_ill_conditioned_design(degree):
    year = np.arange(1990.0, 2020.0)
    x = np.vander(year if degree == 1 else year - 1900, degree + 1)
    y = np.sin(year / 5) + RNG(2).normal(0, 0.1, 30)
    with pm.Model():
        pm.Normal("y", x @ real("beta", shape=degree + 1), positive("sigma"), observed=y)
        fit = ppmle.fit_mle()
    exact = np.polynomial.Polynomial.fit(x[:, -2], y, degree).convert().coef[::-1]
    assert fit.status == "ok"
    assert_allclose(fit.estimate["beta"], exact, rtol=1e-6)


def test_no_false_alarm_from_near_separation():
    x = np.r_[np.linspace(-5, -0.1, 30), 1e-3, -1e-3, np.linspace(0.1, 5, 30)]
    y = np.repeat([0, 1], 31)
    with pm.Model():
        pm.Bernoulli("y", logit_p=real("slope") * x, observed=y)
        fit = ppmle.fit_mle()
    slope = optimize.brentq(lambda b: x @ (y - special.expit(b * x)), 1, 500)
    assert fit.status == "ok" and fit.estimate["slope"] == pytest.approx(slope)


@pytest.mark.parametrize("excess", [5e-3, 1e-3])
def test_a_maximum_that_barely_beats_the_boundary_is_found_from_beside_the_boundary(excess):
    y = 3 + np.tile([-1, 1], 5) * np.sqrt(1 + excess)
    with pm.Model():
        pm.Normal("y", real("mu"), pm.math.sqrt(1 + positive("tau") ** 2), observed=y)
        fit = ppmle.fit_mle(initvals={"tau": 1e-4})
    assert fit.status == "ok" and fit.estimate["tau"] == pytest.approx(np.sqrt(excess), rel=1e-5)


def test_no_false_alarm_beside_a_boundary():
    with pm.Model():
        pm.Normal("y", positive("mu"), 1, observed=[0.01])
        fit = ppmle.fit_mle()
    assert fit.status == "ok"
    assert (fit.estimate["mu"], fit.se()["mu"]) == pytest.approx((0.01, 1), rel=1e-5)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Normal("y", 2.0, positive("sigma"), observed=[2.0, 2.0]),
        lambda: pm.Normal("y", real("mu"), positive("sigma"), observed=np.zeros(5)),
        lambda: pm.Exponential("y", positive("rate"), observed=[0.0, 0.0]),
        lambda: pm.Beta("y", positive("a"), positive("b"), observed=[0.3, 0.3]),
    ],
)
def test_data_with_no_spread_give_an_unbounded_likelihood(declare):
    with pm.Model():
        declare()
        assert flagged("no_finite_maximum", "unbounded").loglik == np.inf


def test_a_steady_rise_that_ends_at_a_distant_kink_is_not_unbounded():
    y = 300 + RNG(0).laplace(0, 1, 21)
    with pm.Model():
        pm.Laplace("y", real("mu"), 1, observed=y)
        assert flagged("nonregular", "mu").estimate["mu"] == pytest.approx(np.median(y), rel=1e-12)


def test_a_higher_maximum_is_found_among_many_parameters():
    rng = np.random.default_rng(0)
    points = np.r_[rng.normal(0, 0.1, 4), rng.normal(8, 0.1, 5)]
    with pm.Model():
        pm.Cauchy("y", pm.Flat("centre"), 1, observed=points)
        pm.Normal("z", pm.Flat("means", shape=45), 1, observed=rng.normal(size=(100, 45)))
        fit = ppmle.fit_mle()
    grid = np.linspace(-2, 10, 12001)
    best = grid[np.log1p((points - grid[:, None]) ** 2).sum(axis=1).argmin()]
    assert fit.estimate["centre"] == pytest.approx(best, abs=1e-3)

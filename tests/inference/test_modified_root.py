"""r* and the bootstrap of r, against exact intervals, closed forms and R's likelihoodAsy."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from inference_cases import SAMPLE, declare_normal, fitted, no_successes, shuttle
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle import FitWarning, ModelError, NotApplicable
from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.intervals.small_sample import law_at

TAILS = np.array([0.025, 0.975])
FEW = SAMPLE[:6]
WAITS = np.array([0.4, 2.9, 1.1, 0.2])


@cache
def few():
    return fitted(lambda: declare_normal(FEW))


def normal_mean_rstar(y, mu):
    """Barndorff-Nielsen's, in closed form. In an exponential family Skovgaard's is the same."""
    n, ratio = len(y), (y.mean() - mu) / y.std()
    r = np.sign(ratio) * np.sqrt(n * np.log1p(ratio**2))
    return r + np.log(np.sqrt(n) * ratio / (1 + ratio**2) / r) / r


def test_challengers_interval_is_likelihoodasys():
    assert_allclose(shuttle().interval("rstar")["slope"], [-0.4690, -0.0467], atol=5e-4)


@pytest.mark.parametrize("distance", [-3.0, -0.5, -0.01, 1e-3, 0.2, 2.0])
def test_the_statistic_has_its_closed_form_even_near_the_estimate(distance):
    mu = FEW.mean() + distance * float(few().se()["mu"])
    test, exact = few().test({"mu": mu}, method="rstar"), normal_mean_rstar(FEW, mu)
    assert test.statistic == pytest.approx(exact, abs=1e-5)
    assert test.p_value == pytest.approx(2 * stats.norm.sf(abs(exact)), abs=1e-5)
    assert test.reference == "standard normal"


def test_four_waits_give_the_exact_limits_and_median():
    fit = fitted(lambda: pm.Exponential("y", pm.Gamma("rate", 1, 1), observed=WAITS))
    row = fit.summary("rstar").loc["rate", ["lower", "upper", "median_unbiased"]].astype(float)
    assert_allclose(row, stats.gamma.ppf([*TAILS, 0.5], 4) / WAITS.sum(), rtol=2e-3)


def test_limits_follow_a_change_of_scale_and_agree_with_the_test_and_the_curve():
    fit = few().derive({"precision": "1 / variance"})
    limits = fit.interval("rstar", ci_prob=0.9)
    assert_allclose(limits["variance"], limits["sigma"] ** 2, rtol=1e-3)
    assert_allclose(limits["precision"][::-1], 1 / limits["variance"], rtol=1e-3)
    at_limit = fit.test({"variance": float(limits["variance"][1])}, method="rstar")
    assert at_limit.p_value == pytest.approx(0.1, abs=1e-4)
    curve = fit.profile("mu", points=4)
    away = np.abs(curve.wald_root) > 1e-3
    assert_allclose(curve.rstar[away], -normal_mean_rstar(FEW, curve.values[away]), atol=1e-5)


def test_held_parameters_and_weights_count_as_they_should():
    known = fitted(lambda: declare_normal(FEW), fixed={"sigma": 2.0}).interval("rstar")
    assert_allclose(known["mu"], stats.norm.ppf(TAILS, FEW.mean(), 2 / np.sqrt(6)), atol=1e-4)
    assert_allclose(known["sigma"], 2.0)
    counts = np.array([2, 1, 1, 3, 1, 2])
    weighted = fitted(lambda: declare_normal(FEW), weights=counts).interval("rstar")["mu"].values
    assert_allclose(normal_mean_rstar(np.repeat(FEW, counts), weighted), [1.96, -1.96], atol=1e-3)


def test_a_variable_that_feeds_another_is_summed_over():
    """Two outcomes, of which the second needs the first, are one categorical outcome."""
    first, second = np.array([1, 0, 1, 1, 0, 1, 0, 1]), np.array([0, 0, 1, 0, 0, 1, 0, 0])

    def chained():
        p = pm.Uniform("p")
        pm.Bernoulli("second", p**2 * pm.Bernoulli("first", p, observed=first), observed=second)

    def joint():
        p = pm.Uniform("p")
        pm.Categorical("both", [1 - p, p - p**3, p**3], observed=first + second)

    chain, table = (fitted(declare).interval("rstar") for declare in (chained, joint))
    assert chain.attrs["covariances"] == "summed exactly"
    assert_allclose(chain["p"], table["p"], atol=1e-5)


def test_random_effects_are_simulated_with_a_fixed_seed():
    rng, group = np.random.default_rng(4), np.repeat(np.arange(6), 4)
    y = 3 * rng.normal(size=6)[group] + rng.normal(size=24)

    def declare():
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=6)
        pm.Normal("y", u[group], pm.HalfNormal("sigma"), observed=y)

    fit = fitted(declare)
    limits, again = (fit.interval("rstar", var_names="mu", random_seed=x) for x in (1, 2))
    assert "simulated" in limits.attrs["covariances"] and limits.equals(again)
    roots = normal_mean_rstar(y.reshape(6, 4).mean(axis=1), limits["mu"].values)
    assert_allclose(roots, [1.96, -1.96], atol=0.02)


def test_a_potential_uses_its_own_scores():
    """In a one-parameter exponential family, Severini's covariances are exact too."""
    with pm.Model() as model:
        rate = pm.HalfFlat("rate")
        pm.Potential("waits", pm.logp(pm.Exponential.dist(rate), WAITS))
    limits = ppmle.fit_mle(ppmle.prepare(model, potentials={"waits": "likelihood"})).interval(
        "rstar"
    )
    assert_allclose(limits["rate"], stats.gamma.ppf(TAILS, 4) / WAITS.sum(), rtol=2e-3)


def test_a_limit_is_withheld_where_the_support_moves():
    y = stats.genpareto.ppf(np.linspace(0.02, 0.98, 40), -0.25)

    def logp(value, shape, scale):
        return -np.log(scale) - (1 / shape + 1) * pm.math.log1p(shape * value / scale)

    def declare():
        shape, scale = pm.Uniform("shape", -0.9, -0.01, initval=-0.1), pm.HalfFlat("scale")

        def on_support(value, *rest):
            return pm.math.switch(value > 0, logp(value, *rest), -np.inf)

        pm.CustomDist("y", shape, scale, logp=on_support, observed=y)

    with pytest.warns(FitWarning, match="does not exist"):
        assert np.isnan(fitted(declare).interval("rstar", var_names="shape")["shape"][0])


def test_what_has_no_rstar_says_why():
    with pytest.raises(NotApplicable, match="status is 'boundary'"):
        no_successes().interval("rstar")
    with pytest.raises(NotApplicable, match="one restriction"):
        few().test({"mu": 0, "sigma": 1}, method="rstar")
    with pytest.raises(ModelError, match="no kind or cluster"):
        few().interval("rstar", kind="sandwich")
    with pytest.raises(NotApplicable, match="MAP"):
        ppmle.fit_map(few().prepared).interval("rstar")


@pytest.mark.parametrize("side", [-1, 1])
def test_the_bootstrap_finds_the_exact_law_of_a_pivot(side):
    solution = few().solution
    entry, squares = solution.labels.entries.index("sigma"), 6 * FEW.var()
    limit = np.sqrt(squares / stats.chi2.ppf(0.5 - side * 0.475, 5))
    there = SignedRoots.of(solution, modified=False).at(np.array([entry]), np.array([limit]))
    law, root = law_at(solution, entry, there.points[0], True, side, 1.96), side * there.plain[0]
    assert law.error(root) < 0.0015
    assert law.beyond(root) == pytest.approx(0.025, abs=3 * law.error(root))
    assert law.quantile(0.025) == pytest.approx(root, abs=0.05)


def test_a_study_gives_the_coverage_of_rstar(tmp_path):
    study = ppmle.simulate(few(), n=4, reps=400, rstar=True, random_seed=1, progressbar=False)
    replicates, truth = study.replicates.sel(n=4), FEW.mean()
    mu, sigma = (replicates["estimate"].sel(parameter=x).values for x in ("mu", "sigma"))
    exact = [
        normal_mean_rstar(m + s * np.array([-1, 1, -1, 1]), truth)
        for m, s in zip(mu, sigma, strict=True)
    ]
    assert_allclose(replicates["rstar"].sel(parameter="mu"), np.abs(exact), atol=2e-3)
    summary = ppmle.Study.load(study.save(tmp_path / "study.nc")).summary()
    assert summary["coverage_rstar"].between(0.92, 0.98).all()
    assert (summary["coverage_lr"] < summary["coverage_rstar"] - 0.03).all()
    assert "r* covers" in repr(study)


@pytest.mark.parametrize("steps", [6, 60])
def test_a_curve_from_simulated_covariances_has_the_value_of_each_point(steps):
    y = np.random.default_rng(steps).normal(size=steps).cumsum()
    with pm.Model():
        rho, sigma = pm.Flat("rho", shape=1), pm.HalfFlat("sigma")
        pm.AR("y", rho, sigma, init_dist=pm.Normal.dist(0, 3), observed=y)
        fit = ppmle.fit_mle()
    roots, profile = SignedRoots.of(fit.solution), fit.profile("rho[0]", points=21)
    assert "simulated" in roots.covariances.description
    assert_allclose(profile.rstar, roots.at(np.zeros(21, int), profile.values).modified, atol=2e-3)

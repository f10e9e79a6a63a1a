"""Profile intervals, curves and regions, against closed forms and direct searches."""

import warnings
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from inference_cases import (
    BOUNDED,
    CHI2,
    COUNTS,
    DESIGN,
    SAMPLE,
    fitted,
    no_successes,
    normal,
    poisson,
    ridge,
    shuttle,
    uniform,
)
from numpy.testing import assert_allclose
from ppmle.models import challenger
from scipy import optimize, special, stats

import ppmle
from ppmle.inference.intervals import limits as profile
from ppmle.inference.intervals import venzon_moolgavkar
from ppmle.inference.solution.solve import solve


def roots(statistic, low, middle, high):
    return [
        optimize.brentq(lambda x: statistic(x) - CHI2, *ends)
        for ends in ((low, middle), (middle, high))
    ]


@pytest.fixture(params=["exact curvature", "the fit's curvature", "bracketing"])
def route(request, monkeypatch):
    if request.param == "the fit's curvature":
        monkeypatch.setattr(venzon_moolgavkar, "_MOST_WORK", 0)
    if request.param == "bracketing":
        monkeypatch.setattr(profile, "contour_limits", lambda _, e, *rest: np.full(len(e), np.nan))


def test_normal_limits_match_closed_forms(route):
    limits, mean, variance = normal().interval("profile"), SAMPLE.mean(), SAMPLE.var()
    half = np.sqrt(variance * np.expm1(CHI2 / 40))
    exact = roots(lambda v: 40 * (np.log(v / variance) + variance / v - 1), 0.1, variance, 99)
    assert_allclose(limits["mu"], [mean - half, mean + half], rtol=2e-5)
    assert_allclose(limits["variance"], exact, rtol=2e-5)
    assert_allclose(limits["sigma"], np.sqrt(exact), rtol=2e-5)


def test_regression_limits_match_refits_by_statsmodels(route):
    import statsmodels.api as sm

    def statistic(slope):
        held = sm.GLM(COUNTS, DESIGN[:, ::2], sm.families.Poisson(), offset=slope * DESIGN[:, 1])
        return 2 * (poisson().loglik - held.fit().llf)

    limits = poisson().interval("profile", var_names="beta[1]")["beta"]
    assert_allclose(limits[1], roots(statistic, -1, float(poisson().estimate["beta"][1]), 2), 2e-5)
    assert limits[[0, 2]].isnull().all()


def test_a_deterministic_with_an_entry_for_each_row_is_found():
    fit = poisson()
    rate, spread = fit.estimate["rate"], np.einsum("ij,jk,ik->i", DESIGN, fit.cov(), DESIGN) ** 0.5
    assert_allclose(fit.interval()["rate"][:, 1], rate * (1 + 1.959964 * spread), rtol=1e-6)
    assert "rate" not in fit.interval("profile")
    lower, _ = fit.profile("rate[3]").interval
    assert_allclose(fit.test({"rate[3]": lower}).statistic, CHI2, rtol=1e-4)


def test_a_boundary_gives_a_one_sided_interval():
    assert_allclose(no_successes().interval("profile")["p"], [0, -np.expm1(-CHI2 / 20)], rtol=1e-5)
    curve = no_successes().profile("p")
    assert_allclose(curve.statistic, -20 * np.log1p(-curve.values), atol=1e-6)
    assert (np.diff(curve.values) > 0).all()


def test_separation_gives_an_infinite_limit():
    x = np.array([-2.0, -1, 1, 3])
    fit = fitted(lambda: pm.Bernoulli("y", logit_p=pm.Normal("b") * x, observed=x > 0))
    lower = optimize.brentq(lambda b: -2 * special.log_expit(b * np.abs(x)).sum() - CHI2, 0, 9)
    assert_allclose(fit.interval("profile")["b"], [lower, np.inf], rtol=1e-5)
    assert np.isfinite(fit.profile("b").values).all()


def test_a_ridge_is_unbounded_and_leaves_the_rest_alone():
    limits = ridge().interval("profile")
    assert limits["a"].values.tolist() == [-np.inf, np.inf]
    assert_allclose(limits["total"], SAMPLE.mean() + np.array([-2, 2]) * (CHI2 / 40) ** 0.5, 1e-5)


def test_the_cutoff_is_simulated_at_a_wall():
    curve = uniform().profile("bound")
    assert_allclose(curve.cutoff, stats.chi2.ppf(0.95, 2), atol=0.6)  # 3 Monte Carlo errors
    assert_allclose(curve.interval, BOUNDED.max() * np.exp([0, curve.cutoff / 40]), rtol=1e-5)


def test_a_wall_that_cannot_be_simulated_gives_no_interval():
    def declare():
        bound = pm.HalfNormal("bound", 5)
        pm.Potential("y", pm.logp(pm.Uniform.dist(0, bound), BOUNDED))

    with pytest.warns(ppmle.FitWarning, match="has to be simulated"):
        assert fitted(declare).interval("profile")["bound"].isnull().all()


def test_a_kink_keeps_the_chi_square():
    y = SAMPLE[:39]
    fit = fitted(lambda: pm.Laplace("y", pm.Normal("m"), 2.0, observed=y))
    least = np.abs(y - np.median(y)).sum()
    exact = roots(lambda m: np.abs(y - m).sum() - least, -9, np.median(y), 9)
    assert_allclose(fit.interval("profile")["m"], exact, rtol=1e-4)


def test_a_simplex_profiles_as_binomials():
    counts = np.array([10, 7, 3])
    fit = fitted(lambda: pm.Multinomial("y", 20, pm.Dirichlet("p", np.ones(3)), observed=counts))
    for k, limits in zip(counts, fit.interval("profile")["p"], strict=True):
        fall = -2 * np.diff(stats.binom.logpmf(k, 20, [[k / 20] * 2, limits]), axis=0)
        assert_allclose(fall, CHI2, rtol=1e-4)


def test_a_correlation_matches_its_closed_form():
    y = SAMPLE.reshape(20, 2) @ [[1, 0.9], [0, 0.5]]

    def declare():
        chol, *_ = pm.LKJCholeskyCov("c", n=2, eta=1, sd_dist=pm.HalfNormal.dist(size=2))
        pm.MvNormal("y", np.zeros(2), chol=chol, observed=y)

    limits = fitted(declare).interval("profile", var_names="c_corr")["c_corr"]
    r = y[:, 0] @ y[:, 1] / np.linalg.norm(y, axis=0).prod()
    exact = roots(lambda x: 20 * np.log((1 - x * r) ** 2 / (1 - x * x) / (1 - r * r)), 0, r, 0.9999)
    assert_allclose(limits[0, 1], exact, rtol=1e-5)
    assert_allclose(limits[0, 0], 1)


def test_a_ratio_gives_fiellers_interval():
    with pm.Model() as model:
        means = pm.Normal("m", shape=2)
        pm.Deterministic("ratio", means[0] / means[1])
        pm.Deterministic("square", means[1] ** 2)
        pm.Normal("y", means, 0.3, observed=pm.Data("seen", [2.0, 1.0]))
    prepared, q = ppmle.prepare(model), CHI2 * 0.09
    limits = ppmle.fit_mle(prepared).interval("profile")
    assert_allclose(limits["ratio"], np.sort(np.roots([1 - q, -4, 4 - q])), rtol=2e-5)
    held = ppmle.fit_mle(prepared, fixed={"m[0]": 3.0}).interval("profile")
    assert_allclose(held["ratio"], 3 / (1 + np.array([1, -1]) * q**0.5), rtol=2e-5)
    assert_allclose(held["m"][0], 3)

    pm.set_data({"seen": [2.0, 0.1]}, model)
    with pytest.warns(ppmle.FitWarning, match="two half-lines"):
        limits = ppmle.fit_mle(prepared).interval("profile")
    assert limits["ratio"].values.tolist() == [-np.inf, np.inf]
    assert_allclose(limits["square"], [0, (0.1 + q**0.5) ** 2], rtol=2e-5)


def test_a_quantity_that_is_stationary_at_the_estimate_still_has_an_interval():
    def declare():
        mean = pm.Normal("m")
        pm.Deterministic("square", mean**2)
        pm.Normal("y", mean, 1, observed=[-1.0, 1.0])

    assert_allclose(fitted(declare).interval("profile")["square"], [0, CHI2 / 2], 1e-5, 1e-12)


def test_a_higher_maximum_restarts_the_fit():
    y = np.array([-1.5, 1.5, 1.7])
    best = fitted(lambda: pm.Cauchy("y", pm.Normal("m"), 0.3, observed=y))
    stuck = replace(best, solution=solve(best.solution.density, np.array([-1.5]), explore=False))
    assert stuck.loglik < best.loglik - 1
    with pytest.warns(ppmle.FitWarning, match="restarted"):
        curve = stuck.profile("m")
    assert_allclose(curve.fit.loglik, best.loglik)
    assert_allclose(curve.interval, best.profile("m").interval, rtol=1e-5)
    with pytest.warns(ppmle.FitWarning, match="restarted"):
        assert_allclose(stuck.test("m = 1.6").fit.loglik, best.loglik)


def test_curves_and_regions_match_the_likelihood():
    def fall(mu, sigma):
        values = stats.norm.logpdf(SAMPLE, mu[..., None], sigma[..., None]).sum(axis=-1)
        return 2 * (normal().loglik - values)

    curve = normal().profiles()["sigma"]
    assert_allclose(curve.statistic, fall(SAMPLE.mean(), curve.values), atol=1e-5)
    assert (np.diff(curve.signed_root) > 0).all()
    region = normal().profile(("mu", "sigma"), points=9)
    assert_allclose(region.statistic, fall(region.x, region.y), atol=1e-5)
    assert_allclose(region.cutoff, 5.991465)
    rim = np.r_[region.statistic[[0, -1]].ravel(), region.statistic[:, [0, -1]].ravel()]
    assert (rim > region.cutoff).all()


def test_a_narrow_region_is_followed_along_its_ridge():
    region = shuttle().profile(("intercept", "slope"), points=13)
    inside = region.statistic < region.cutoff
    assert not inside[[0, -1]].any() and not inside[:, [0, -1]].any()
    assert (inside[:, 2:-2].sum(axis=0) >= 2).all()


def test_the_profile_of_a_ratio_does_not_stall_at_its_pole():
    curve = shuttle().derive({"even": "-intercept / slope"}).profile("even", points=11)
    assert curve.values[0] < curve.interval[0] < curve.interval[1] < curve.values[-1]
    data = challenger.example_data()
    signs, degrees = 2 * data["failure"].to_numpy() - 1, data["temperature"].to_numpy()
    for value, loglik in zip(curve.values, curve.loglik, strict=True):
        x = signs * (degrees - value)
        best = optimize.minimize_scalar(lambda slope, x=x: -special.log_expit(slope * x).sum())
        assert_allclose(loglik, -best.fun, atol=1e-5)


def test_figures_hold_the_profile_and_the_normal_approximation():
    curve = shuttle().profile("slope")
    with warnings.catch_warnings(action="error"):
        lines = {line.get_label(): line for line in curve.plot().axes[0].lines}
        figure = normal().profile(("mu", "sigma"), points=9).plot()
    assert_allclose(lines["Profile"].get_ydata(), curve.loglik - shuttle().loglik, atol=1e-9)
    assert_allclose(lines["Wald's parabola"].get_ydata(), -(curve.wald_root**2) / 2)
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend == ["95% profile region", "95% Wald ellipse", "Estimate"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.profile("beta"), "3 entries"),
        (lambda fit: fit.profile("bta"), "Did you mean"),
        (lambda fit: fit.interval("profile", kind="sandwich"), "takes no kind"),
        (lambda fit: fit.interval("profile", ci_prob=95), "between 0 and 1"),
        (lambda fit: fit.interval(var_names=[]), "empty"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(ppmle.ModelError, match=message):
        call(poisson())

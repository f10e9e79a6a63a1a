"""The bootstrap against SciPy and exact laws, and Firth's penalty against closed forms."""

import numpy as np
import pymc as pm
import pytest
from inference_cases import (
    BOUNDED,
    CHI2,
    SAMPLE,
    declare_normal,
    fitted,
    no_successes,
    normal,
    shuttle,
    uniform,
)
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppmle


def test_parametric_bca_recovers_the_exact_interval_of_a_variance():
    drawn = normal().bootstrap(reps=8000, random_seed=1)
    assert (drawn.kind, drawn.statuses) == ("parametric", {"ok": 8000})
    quantiles = stats.chi2.ppf([0.05, 0.95], 39)
    assert_allclose(
        drawn.interval(ci_prob=0.9)["variance"], 40 * SAMPLE.var() / quantiles[::-1], 0.04
    )
    percentile = drawn.interval("percentile", ci_prob=0.9)["variance"]
    assert_allclose(percentile, SAMPLE.var() * quantiles / 40, rtol=0.02)
    assert_allclose(drawn.summary().loc["variance", "bias"], -SAMPLE.var() / 40, rtol=0.35)


def test_case_bca_matches_scipy():
    drawn = normal().bootstrap("case", reps=8000, random_seed=1)
    for method in ("bca", "percentile", "basic"):
        theirs = stats.bootstrap([SAMPLE], np.var, confidence_level=0.9, method=method, rng=1)
        ours = drawn.interval(method, ci_prob=0.9)["variance"]
        assert_allclose(ours, theirs.confidence_interval, rtol=0.035)


def test_weights_and_clusters_are_resampled_as_they_mean():
    weights = np.arange(40) % 3 * 2
    rows = np.repeat(SAMPLE, weights)
    drawn = fitted(declare_normal, weights=weights).bootstrap("case", reps=1000, random_seed=1)
    assert_allclose(drawn.se()["mu"], rows.std() / rows.size**0.5, rtol=0.08)
    groups = np.argsort(np.argsort(SAMPLE)) // 4
    means = np.bincount(groups, SAMPLE) / 4
    table = normal().summary("bootstrap", cluster=groups, reps=1000, random_seed=1)
    assert_allclose(table.loc["mu", "se"], means.std() / 10**0.5, rtol=0.08)


def test_a_seed_repeats_the_interval():
    first, second = (normal().interval("bootstrap", reps=50, random_seed=3) for _ in range(2))
    assert first.equals(second)
    with pytest.raises(ppmle.ModelError, match="too few"):
        normal().interval("bootstrap", reps=10)


def test_a_wall_refuses_cases_and_reflects_parametric_replicates():
    with pytest.raises(ppmle.ModelError, match="inconsistent here: bound is at a jump"):
        uniform().bootstrap("case")
    drawn = uniform().bootstrap(random_seed=1)
    exact = BOUNDED.max() * (2 - np.array([0.975, 0.025]) ** (1 / 20))
    assert_allclose(drawn.interval()["bound"], exact, rtol=0.02)
    with pytest.raises(ppmle.ModelError, match="miss the truth"):
        drawn.interval("percentile")


def test_a_boundary_gives_no_bootstrap_interval():
    with pytest.raises(ppmle.ModelError, match="p is on the boundary"):
        no_successes().bootstrap("case")
    with pytest.warns(ppmle.FitWarning, match="not valid for p"):
        assert no_successes().interval("bootstrap", reps=40)["p"].isnull().all()


def test_separated_replicates_are_kept_and_counted():
    with pytest.warns(ppmle.FitWarning, match="infinite estimate"):
        drawn = shuttle().bootstrap(reps=300, random_seed=1)
    separated = drawn.statuses["no_finite_maximum"]
    assert 1 < separated < 25 and drawn.estimates.sizes["rep"] == 300
    assert drawn.se()["slope"] == np.inf
    assert np.isfinite(drawn.interval(ci_prob=0.5)["slope"]).all()
    assert f"{separated} no_finite_maximum" in repr(drawn)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    x, y = np.array([0.0, 0, 1, 1]), np.array([0, 1, 0, 1])

    def declare():
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=y)

    cells = np.array([5, 3, 0, 6])
    fit, more = fitted(declare, weights=cells, penalty="firth"), cells + 0.5

    def loglik(a, b, counts):
        return counts @ special.log_expit((2 * y - 1) * (a + b * x))

    a, b = np.log(more[1] / more[0]), np.log(more[3] * more[0] / more[2] / more[1])
    assert (fit.status, fit.findings, fit.penalty) == ("ok", (), "firth")
    assert_allclose([fit.estimate["a"], fit.estimate["b"]], [a, b], rtol=1e-7)
    assert_allclose(fit.loglik, loglik(a, b, cells))
    assert_allclose(fit.penalised_loglik, loglik(a, b, more) + np.log(8 * 6) / 2)
    p = special.expit([a, a + b])
    assert_allclose(fit.se()["b"], np.sqrt((1 / ([8, 6] * p * (1 - p))).sum()), rtol=1e-6)
    assert np.isnan(fit.aic)
    for limit in fit.interval("profile")["b"].values:
        best = optimize.minimize_scalar(lambda a, b=limit: -loglik(a, b, more))
        assert_allclose(2 * (loglik(a, b, more) + best.fun), CHI2, rtol=1e-4)
    assert fit.bootstrap("case", reps=5, random_seed=1).statuses == {"ok": 5}
    with pytest.raises(ppmle.ModelError, match="is penalised"):
        ppmle.information_criteria([fit])


def test_the_penalty_is_on_the_declared_scale_and_says_when_that_matters():
    def declare():
        pm.Binomial("y", 5, pm.Beta("p", 1, 1), observed=[1, 3])

    fit = fitted(declare, penalty="firth")
    assert_allclose(fit.estimate["p"], 3.5 / 9)  # on the logit scale it would be 4.5 / 11
    assert "Jeffreys' prior" in fit.findings[0]


def test_firth_is_refused_where_it_does_not_exist():
    def redundant():
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b"), observed=[0, 1, 1])

    with pytest.raises(ppmle.ModelError, match="redundant"):
        fitted(redundant, penalty="firth")
    with pytest.raises(ppmle.ModelError, match="exact expected information"):
        fitted(lambda: pm.Potential("y", -(pm.Normal("a") ** 2)), penalty="firth")
    with pytest.raises(ppmle.ModelError, match="Use one of"):
        fitted(redundant, penalty="ridge")

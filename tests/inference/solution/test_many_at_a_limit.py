"""Many parameters at a boundary or at infinity, against closed forms and fits without them."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ppmle
from ppmle.numerics.optimise import local

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")

EVENTS = np.array([0, 3, 0, 0, 2, 0, 5, 0, 0, 0, 0, 4])
EXPOSURE = np.array([4, 9, 2, 7, 5, 1, 8, 3, 6, 0, 0, 2.0])


@pytest.fixture
def not_one_by_one(monkeypatch):
    monkeypatch.setattr(local, "_diagnose", None)


def hazards():
    with pm.Model() as model:
        pm.Poisson("y", EXPOSURE * pm.Gamma("rate", 0.01, 0.01, shape=12), observed=EVENTS)
    return model


def test_empty_intervals_are_at_zero_and_unobserved_ones_undetermined(not_one_by_one):
    fit = ppmle.fit_mle(hazards())
    assert fit.status == "boundary"
    with np.errstate(invalid="ignore"):
        assert_allclose(fit.estimate["rate"], EVENTS / EXPOSURE, rtol=1e-9)
        se = np.where(EVENTS > 0, np.sqrt(EVENTS) / EXPOSURE, np.nan)
    assert_allclose(fit.se()["rate"], se, rtol=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_priors_that_are_infinite_at_zero_leave_the_other_modes_alone(seed, not_one_by_one):
    """Newton's path is erratic here, so it is tried from several starts."""
    start = np.random.default_rng(seed).lognormal(0, seed / 3, 12)
    fit = ppmle.fit_map(hazards(), initvals={"rate": start})
    assert fit.status == "no_finite_maximum" and "a prior's density" in fit.findings[0]
    modes = np.maximum(EVENTS - 0.99, 0) / (EXPOSURE + 0.01)
    assert_allclose(fit.estimate["rate"], modes, rtol=1e-7)


@pytest.mark.parametrize("levels", [30, 130])
def test_levels_with_one_outcome_drop_out_of_a_logit(levels, not_one_by_one):
    rng = np.random.default_rng(levels)
    level, x = np.arange(5 * levels) % levels, rng.normal(size=5 * levels)
    y = (rng.normal(0, 1.5, levels)[level] + x + rng.logistic(size=x.size) > 0).astype(int)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("a", shape=levels)[level] + pm.Flat("b") * x, observed=y)
    fit, shares = ppmle.fit_mle(model), np.bincount(level, y) / 5
    mixed = (shares > 0) & (shares < 1)
    design = np.column_stack([np.eye(levels)[level][:, mixed], x])
    theirs = sm.Logit(y[mixed[level]], design[mixed[level]]).fit(disp=0, tol=1e-12)
    table = fit.summary()
    assert_allclose(table["estimate"][:-1][~mixed], np.where(shares[~mixed], np.inf, -np.inf))
    assert_allclose(table["estimate"][np.r_[mixed, True]], theirs.params, atol=1e-7)
    assert_allclose(table["se"][np.r_[mixed, True]], theirs.bse, rtol=1e-6)
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-7)


def test_predictors_that_separate_the_same_rows_are_not_each_called_infinite():
    """Any one of the four would do, so they meet, and go the general way."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 2, (40, 4)) * (np.arange(40) < 10)[:, None]
    y = np.where(np.arange(40) < 10, 1, np.arange(40) % 2)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("a") + x @ pm.Flat("b", shape=4), observed=y)
    run_together = []
    diagnose = local.diagnose_together

    def noted(*arguments):
        run_together.append((maxima := diagnose(*arguments)).found.any())
        return maxima

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "diagnose_together", noted)
        fit = ppmle.fit_mle(model)
    assert run_together and not any(run_together)
    assert fit.estimate["a"].item() == pytest.approx(0, abs=1e-6)


def counts_by_level(empty):
    level = np.arange(36) % 12
    return level, np.where(np.isin(level, empty), 0, 1 + np.arange(36) % 5)


@pytest.mark.parametrize("empty", [[3], [1, 3, 5, 7, 9]])
def test_an_intercept_beside_all_the_levels_is_undetermined_and_not_infinite(empty):
    level, y = counts_by_level(empty)
    with pm.Model() as model:
        log_rate = pm.Deterministic("log_rate", pm.Flat("c") + pm.Flat("a", shape=12))
        pm.Poisson("y", pm.math.exp(log_rate[level]), observed=y)
    fit = ppmle.fit_mle(model)
    assert (
        np.isnan(fit.estimate["c"]) and np.isnan(np.delete(fit.estimate["a"].values, empty)).all()
    )
    means = np.delete(np.bincount(level, y) / 3, empty)
    assert_allclose(np.delete(fit.estimate["log_rate"].values, empty), np.log(means), rtol=1e-7)


def test_an_empty_reference_level_carries_the_other_empty_ones(not_one_by_one):
    level, y = counts_by_level([0, 1, 3, 5, 7])
    with pm.Model() as model:
        contrasts = pm.math.concatenate([np.zeros(1), pm.Flat("a", shape=11)])
        pm.Poisson("y", pm.math.exp(pm.Flat("c") + contrasts[level]), observed=y)
    fit = ppmle.fit_mle(model)
    assert fit.estimate["c"] == -np.inf
    assert_allclose(fit.estimate["a"], np.where(np.bincount(level, y)[1:], np.inf, np.nan))

"""Flat-prior posteriors with many parameters, whose propriety is known from theory."""

import numpy as np
import pymc as pm
import pytest

import ppmle
from ppmle.posterior.initialise import initialise
from ppmle.posterior.propriety import check_proper


def refusal(model):
    prepared = ppmle.prepare(model)
    density = prepared.posterior(flat=True).with_jacobian()
    start, effects = density.start(), [rv.name for rv in prepared.roles.random]
    try:
        check_proper(density, start, initialise(density, start), effects)
    except ppmle.NotApplicable as error:
        return str(error)
    return ""


def own_spreads(groups, smallest):
    """A normal sample needs 3 observations. One group, in the middle, has `smallest`."""
    sizes = np.where(np.arange(groups) == groups // 2, smallest, 6)
    group = np.repeat(np.arange(groups), sizes)
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", shape=groups), pm.HalfNormal("sigma", shape=groups)
        y = np.random.default_rng(0).normal(size=group.size)
        pm.Normal("y", mu[group], sigma[group], observed=y)
    return model


def many_groups(flaw):
    """400 random intercepts, beside fixed effects and a second, coarser factor."""
    rng, group = np.random.default_rng(1), np.repeat(np.arange(400), 4)
    x, regions = rng.normal(size=1600), 2 if flaw == "two regions" else 5
    y = rng.poisson(np.exp(0.5 + 0.3 * x + 0.5 * rng.normal(size=400)[group]))
    other = {"collinear": 2 * x + 1, "separated": (y == 0) & (x > 0)}.get(flaw, x**2)
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=3)
        eta = np.c_[np.ones(1600), x, other] @ beta
        eta += pm.Normal("u", 0, pm.HalfNormal("tau"), shape=400)[group]
        eta += pm.HalfNormal("omega") * pm.Normal("z", shape=regions)[group % regions]
        if flaw == "dispersion":
            pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.HalfNormal("alpha"), observed=y)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=y)
    return model


def wide_regression(spare):
    """It needs two more observations than coefficients."""
    rng = np.random.default_rng(2)
    with pm.Model() as model:
        mean = rng.normal(size=(120 + spare, 120)) @ pm.Normal("beta", shape=120)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=120 + spare))
    return model


@pytest.mark.parametrize("groups", [40, 160])
def test_one_group_among_many_has_too_few_observations(groups):
    assert "too slowly in sigma" in refusal(own_spreads(groups, 2))
    assert refusal(own_spreads(groups, 3)) == ""


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("collinear", "confine beta"),
        ("separated", "confine beta"),
        ("two regions", "omega"),
        ("dispersion", "alpha"),
    ],
)
def test_a_flaw_beside_hundreds_of_effects(flaw, cause):
    assert cause in refusal(many_groups(flaw))


def test_hundreds_of_effects_alone_are_no_flaw():
    assert refusal(many_groups(None)) == ""


def test_a_regression_with_one_degree_of_freedom():
    assert "too slowly in sigma" in refusal(wide_regression(1))
    assert refusal(wide_regression(2)) == ""

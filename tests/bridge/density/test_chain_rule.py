"""Derivatives through linear predictors, against JAX's own of the whole density and statsmodels."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ppmle
from ppmle.bridge.density import chain_rule, chunks, density
from ppmle.bridge.density.kernel import CompiledObjective

RNG = np.random.default_rng(0)
ROWS = 700
X, G, H = RNG.normal(size=(ROWS, 12)), RNG.integers(14, size=ROWS), RNG.integers(-3, 3, size=ROWS)
COUNTS, REAL = RNG.poisson(2, ROWS), RNG.normal(size=ROWS)


@pytest.fixture(autouse=True)
def small_data_count_as_large(monkeypatch):
    monkeypatch.setattr(density, "_WORTH_A_RULE", 1)
    monkeypatch.setattr(density, "_PASSES_SPARED", 1)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 256)


def two_factors_and_a_slope():
    a, b = pm.Normal("a", shape=(14, 2)), pm.ZeroSumNormal("b", shape=6)
    eta = a[G, 0] + a[G][:, 1] * X[:, 0] + b[H] + X @ pm.Normal("beta", shape=12)
    pm.Poisson("y", pm.math.exp(eta), observed=COUNTS)


def location_and_scale():
    beta, gamma = pm.Normal("beta", shape=13), pm.Normal("gamma", shape=3)
    scale = pm.math.exp(gamma @ X[:, :3].T)
    mean = beta[0] + X @ beta[1:]
    pm.StudentT("y", nu=pm.Gamma("nu", 5, 1), mu=mean, sigma=scale, observed=REAL)


def multinomial():
    logits = pt.concatenate([np.zeros((12, 1)), pm.Normal("beta", shape=(12, 2))], axis=1)
    pm.Categorical("y", logit_p=pm.Data("x", X) @ logits, observed=COUNTS % 3)


def positive_rates():
    rate = pm.Gamma("rate", 2, 1, shape=14)[G]
    pm.NegativeBinomial("y", mu=rate, alpha=pm.HalfNormal("alpha"), observed=COUNTS)


@pytest.mark.parametrize(
    "declare", [two_factors_and_a_slope, location_and_scale, multinomial, positive_rates]
)
def test_derivatives_equal_the_general_ones(declare):
    with pm.Model() as model:
        declare()
    rng = np.random.default_rng(1)
    posterior = ppmle.prepare(model, weights=rng.integers(3, size=ROWS)).posterior()
    assert posterior.has_chain_rule
    size = posterior.space.size
    point, basis = rng.normal(0, 0.2, (1, size)), rng.normal(size=(1, size, size))
    general = CompiledObjective(posterior.kernel, [posterior.data]).derivatives(point, basis)
    for ours, theirs in zip(posterior.objective().derivatives(point, basis), general, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def regression(x):
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Flat("beta", shape=x.shape[1]), 1, observed=REAL)
    return model


def test_an_ill_conditioned_design_keeps_its_digits():
    x = np.column_stack([np.ones(ROWS), 1e6 + X[:, :3]])
    fit = ppmle.fit_mle(regression(x))
    centred = np.linalg.inv(np.cov(X[:, :3].T, ddof=0) * ROWS)
    assert fit.solution.density.has_chain_rule
    assert_allclose(fit.se()["beta"][1:], np.sqrt(np.diag(centred)), rtol=1e-7)


def test_a_wrong_rule_is_not_used(monkeypatch):
    def doubled(*arguments):
        rows, columns, cells = right(*arguments)
        return rows, columns, 2 * cells

    right = chain_rule._cross_product
    monkeypatch.setattr(chain_rule, "_cross_product", doubled)
    assert not ppmle.prepare(regression(X)).likelihood().has_chain_rule


def test_many_fixed_effects_match_statsmodels():
    levels = np.arange(ROWS) % 140
    with pm.Model() as model:
        eta = pm.Flat("a", shape=140)[levels] + X[:, :2] @ pm.Flat("beta", shape=2)
        pm.Poisson("y", pm.math.exp(eta), observed=COUNTS + 1)
    fit = ppmle.fit_mle(model)
    design = np.column_stack([np.eye(140)[levels], X[:, :2]])
    theirs = sm.GLM(COUNTS + 1, design, sm.families.Poisson()).fit(tol=1e-12)
    assert_allclose(fit.summary()["estimate"], theirs.params, atol=1e-9)
    assert_allclose(fit.summary()["se"], theirs.bse, rtol=1e-6)

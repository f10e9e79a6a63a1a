"""What must not change an MLE, on seeded random data."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import ppmle

FAMILIES = {
    "gamma": (
        lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
        lambda eta, k, y: pm.Gamma("y", k, k / pm.math.exp(eta), observed=y),
    ),
    "negative binomial": (
        lambda rng, eta: rng.negative_binomial(1.5, 1.5 / (1.5 + np.exp(eta + 1))),
        lambda eta, k, y: pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=k, observed=y),
    ),
    "cauchy": (
        lambda rng, eta: eta + rng.standard_cauchy(eta.size),
        lambda eta, k, y: pm.Cauchy("y", eta, k, observed=y),
    ),
}


def draw(family, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(80), rng.normal(size=(80, 2))])
    return rng, x, FAMILIES[family][0](rng, x @ rng.uniform(-0.7, 0.7, 3))


def declare(family, x, y, shape=lambda: pm.HalfNormal("k", 2), centre=0.0, spread=2.0):
    with pm.Model() as model:
        eta = pm.Data("x", x) @ pm.Normal("beta", centre, spread, shape=3)
        FAMILIES[family][1](eta, shape(), pm.Data("response", y))
    return model


def table(model):
    fit = ppmle.fit_mle(model)
    assert fit.status == "ok"
    return fit.summary(var_names=["beta", "k"])[["estimate", "se"]].to_numpy(), fit.loglik


def assert_same(got, want):
    assert_allclose(got[0], want[0], rtol=1e-5)
    assert got[1] == pytest.approx(want[1], abs=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_priors_and_reparameterisation_change_nothing(family):
    _, x, y = draw(family, 0)
    want = table(declare(family, x, y))
    assert_same(table(declare(family, x, y, lambda: pm.Gamma("k", 90, 9), 3.0, 1e-3)), want)
    assert_same(
        table(declare(family, x, y, lambda: pm.Deterministic("k", pm.Beta("b", 2, 5) ** -2 - 1))),
        want,
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_row_order_changes_nothing_and_units_are_followed(family):
    prepared = ppmle.prepare(declare(family, *draw(family, 0)[1:]))

    def refit(x, y):
        pm.set_data({"x": x, "response": y}, model=prepared.model)
        return table(prepared)

    for seed in range(1, 9):
        rng, x, y = draw(family, seed)
        want, order, units = refit(x, y), rng.permutation(80), 10 ** rng.uniform(-8, 8, 3)
        assert_same(refit(x[order], y[order]), want)
        rescaled, loglik = refit(x * units, y)
        assert_same((rescaled * np.r_[units, 1][:, None], loglik), want)


def test_a_start_anywhere_reaches_the_same_maximum():
    rng, x, y = draw("negative binomial", 3)
    prepared = ppmle.prepare(declare("negative binomial", x, y))
    want = ppmle.fit_mle(prepared).loglik
    for _ in range(12):
        initvals = {"beta": rng.normal(0, 20, 3), "k": 10 ** rng.uniform(-8, 14)}
        fit = ppmle.fit_mle(prepared, initvals=initvals)
        assert (fit.status, fit.loglik) == ("ok", pytest.approx(want, abs=1e-7)), initvals

"""What must not change an MLE, on seeded random data."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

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


def separating_signs(signed_rows):
    """By linear programming: each coefficient's sign in every best separation, or None."""
    n, p = signed_rows.shape
    bounds = [(None, None)] * p + [(0, 1)] * n
    most = linprog(
        np.r_[np.zeros(p), -np.ones(n)], np.c_[-signed_rows, np.eye(n)], np.zeros(n), bounds=bounds
    )
    separated = (most.x[p:] > 0.5).astype(float)
    if not separated.any():
        return None

    def least(direction):
        found = linprog(direction, -signed_rows, -separated, bounds=(None, None))
        return found.fun if found.success else -np.inf

    ranges = [(least(axis), -least(-axis)) for axis in np.eye(p)]
    return [
        1 if low > 1e-7 else -1 if high < -1e-7 else 0 if high - low < 1e-7 else np.nan
        for low, high in ranges
    ]


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_separation_is_diagnosed_as_a_linear_programme_finds_it():
    with pm.Model() as model:
        eta = pm.Data("x", np.ones((14, 4))) @ pm.Normal("beta", shape=4)
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("response", np.ones(14, int)))
    prepared, seen = ppmle.prepare(model), set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = np.column_stack([np.ones(14), rng.normal(size=(14, 2)), np.arange(14) < 3])
        y = (x @ rng.normal(0, 1.5, 4) + rng.logistic(size=14) > 0).astype(int)
        pm.set_data({"x": x, "response": y}, model=model)
        fit, signs = ppmle.fit_mle(prepared), separating_signs(x * (2 * y - 1)[:, None])
        seen.add(fit.status)
        assert fit.status == ("ok" if signs is None else "no_finite_maximum"), seed
        for value, sign in zip(fit.estimate["beta"].values, signs or [0] * 4, strict=True):
            assert np.isfinite(value) == (sign == 0), seed
            assert abs(sign) != 1 or value == sign * np.inf, seed
    assert len(seen) == 2


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_a_negative_binomial_has_a_maximum_just_when_the_counts_are_overdispersed():
    with pm.Model() as model:
        mu, alpha = pm.HalfNormal("mu", 5), pm.HalfNormal("alpha", 5)
        pm.NegativeBinomial("y", mu=mu, alpha=alpha, observed=pm.Data("counts", np.ones(60, int)))
    prepared = ppmle.prepare(model)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = rng.poisson(10 ** rng.uniform(-0.5, 3), 60)
        pm.set_data({"counts": y}, model=model)
        fit = ppmle.fit_mle(prepared)
        assert fit.status == ("ok" if y.var() > y.mean() else "no_finite_maximum"), seed
        assert fit.estimate["mu"] == pytest.approx(y.mean(), rel=1e-5)


def test_a_million_sorted_rows_keep_every_digit():
    y = np.sort(np.random.default_rng(0).gamma(2, size=1_000_000))
    with pm.Model():
        pm.Exponential("y", pm.HalfFlat("rate"), observed=y)
        fit = ppmle.fit_mle()
    assert fit.estimate["rate"] == pytest.approx(1 / y.mean(), rel=1e-10)
    assert fit.se()["rate"] == pytest.approx(1e-3 / y.mean(), rel=1e-6)

"""What REML integrates out, and which of its fits can be compared."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ppmle
from ppmle.bridge.effects.coefficients import find_coefficients
from ppmle.bridge.model.graphs import Graphs

rng = np.random.default_rng(0)
g, (x, w, noise) = np.arange(60) % 6, rng.normal(size=(3, 60))
y = 1 + 2 * x + np.linspace(-1.5, 1.5, 6)[g] + noise


def effect():
    return pm.Normal("u", 0, pm.HalfNormal("tau"), shape=6)[g]


def regression(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(), pm.HalfNormal("sigma"), observed=y)
    return model


@cache
def plain(column="x", reml=True):
    design = np.column_stack([np.ones(60), {"x": x, "w": w}[column]])
    return ppmle.fit_mle(regression(lambda: design @ pm.Normal("beta", shape=2)), reml=reml)


def test_a_regression_gets_the_figures_of_least_squares():
    fit, reference = plain(), sm.OLS(y, sm.add_constant(x)).fit()
    assert_allclose(fit.summary()["estimate"], [*reference.params, reference.scale**0.5])
    assert_allclose(fit.se()["beta"], reference.bse, rtol=1e-6)
    assert fit.reml and fit.to_dict()["reml"] and "(REML)" in repr(fit).splitlines()[0]
    with pytest.raises(ppmle.ModelError, match="no random effects"):
        fit.effects  # noqa: B018


def test_only_fits_with_the_same_coefficients_are_compared():
    def mean():  # the same columns, in another order and under other names
        return pm.Normal("b") * x + pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=6)[g]

    mixed = ppmle.fit_mle(regression(mean), reml=True)
    assert ppmle.information_criteria({"plain": plain(), "mixed": mixed}).index[0] == "mixed"
    ratio = ppmle.lr_test(plain(), mixed, simulate=False).statistic
    assert ratio == pytest.approx(2 * (mixed.loglik - plain().loglik))
    for other, reason in [(plain("w"), "different coefficients"), (plain(reml=False), "not both")]:
        with pytest.raises(ppmle.ModelError, match=reason):
            ppmle.information_criteria([mixed, other])
        with pytest.raises(ppmle.ModelError, match=reason):
            ppmle.lr_test(mixed, other)
    with pytest.raises(ppmle.ModelError, match="method='wald'"):
        mixed.test({"b": 0})
    assert mixed.test({"b": 0}, method="wald").p_value < 1e-6


MEANS = {
    "contrasts": (lambda: pm.Normal("a") + pm.ZeroSumNormal("c", shape=6)[g], "a c"),
    "log_scale": (
        lambda: pm.Normal("a") + pm.math.exp(pm.Normal("s")) * pm.Normal("z", shape=6)[g],
        "a",
    ),
    "bounded_slope": (lambda: pm.Normal("a") + pm.HalfNormal("b") * x + effect(), "a"),
    "curve": (lambda: pm.Normal("a") * pm.math.exp(pm.Normal("k") * x) + effect(), "a"),
    "loading": (lambda: pm.Normal("a") + (1 + pm.Normal("l") * x) * effect(), "a"),
    "inside_a_link": (lambda: pm.math.exp(pm.Normal("a") + pm.Normal("b") * x + effect()), "a b"),
    "product_of_entries": (
        lambda: pm.Normal("a") + pm.Normal("b", 1, shape=2).prod() * x + effect(),
        "a",
    ),
}


@pytest.mark.parametrize("name", MEANS)
def test_coefficients_are_the_linear_terms(name):
    model = regression(MEANS[name][0])
    found = find_coefficients(Graphs(model), ppmle.prepare(model).roles)
    assert [rv.name for rv in found.variables] == MEANS[name][1].split()


def test_what_has_no_restricted_likelihood_is_refused():
    for model, options, reason in [
        (regression(effect), {}, "needs coefficients"),
        (regression(lambda: pm.Normal("a") + pm.Normal("b") + effect()), {}, "collinear"),
        (plain().prepared, {"fixed": {"beta[1]": 0}}, "cannot hold one"),
        (plain().prepared, {"penalty": "firth"}, "Choose one"),
    ]:
        with pytest.raises(ppmle.ModelError, match=reason):
            ppmle.fit_mle(model, reml=True, **options)
    with pytest.raises(ppmle.ModelError, match="REML"):
        plain().se("sandwich")

"""Fits that several test files share, made once."""

import warnings
from functools import cache

import numpy as np
import pymc as pm
from ppmle.models import challenger

import ppmle

CHI2 = 3.841458820694124
RNG = np.random.default_rng(7)
X = RNG.normal(size=40)
DESIGN = np.column_stack([np.ones(40), X, RNG.normal(size=40)])
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + 0.4 * X)))
SAMPLE = 1 + 2 * RNG.normal(size=40)
BOUNDED = RNG.uniform(0, 3, 20)


def fitted(declare, *, coords=None, weights=None, **options):
    """The MLE of the model that `declare` builds. A status's warning is not under test here."""
    with pm.Model(coords=coords) as model:
        declare()
    with warnings.catch_warnings(action="ignore", category=ppmle.FitWarning):
        return ppmle.fit_mle(ppmle.prepare(model, weights=weights), **options)


def declare_poisson(design=DESIGN, counts=COUNTS):
    rate = pm.Deterministic("rate", pm.math.exp(design @ pm.Normal("beta", shape=design.shape[1])))
    pm.Poisson("y", rate, observed=counts)


def declare_normal(values=SAMPLE):
    sigma = pm.HalfNormal("sigma")
    pm.Deterministic("variance", sigma**2)
    pm.Normal("y", pm.Normal("mu"), sigma, observed=values)


@cache
def poisson():
    return fitted(declare_poisson)


@cache
def normal():
    return fitted(declare_normal)


@cache
def uniform():
    return fitted(lambda: pm.Uniform("y", 0, pm.HalfNormal("bound", 5), observed=BOUNDED))


@cache
def no_successes():
    return fitted(lambda: pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.zeros(10, int)))


@cache
def ridge():
    def declare():
        total = pm.Deterministic("total", pm.Normal("a") + pm.Normal("b"))
        pm.Normal("y", total, 2.0, observed=SAMPLE)

    return fitted(declare)


@cache
def shuttle():
    return ppmle.fit_mle(challenger.model(challenger.example_data()))


def glm(**options):
    import statsmodels.api as sm

    return sm.GLM(COUNTS, DESIGN, family=sm.families.Poisson()).fit(tol=1e-13, **options)

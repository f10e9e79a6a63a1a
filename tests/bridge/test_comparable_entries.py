"""Which arrays a model treats alike, and so may be shrunk unasked."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import ppmle
from ppmle.bridge.shrinkable import why_not_comparable

RNG = np.random.default_rng(0)
GROUP, OTHER = np.arange(20) % 5, (np.arange(20) // 4 + 1) % 5
X, Y, WIDE = RNG.normal(size=(20, 5)), RNG.normal(size=20), RNG.normal(size=(8, 5))
DUMMIES, COUNTS = np.eye(5)[GROUP], RNG.poisson(4, 20)


def normal(mean, data=Y, sd=1.0):
    return pm.Normal("y", mean, sd, observed=data)


def scale(shape=()):
    return pm.HalfNormal("s", shape=shape)


ALIKE = {
    "one each": lambda a: normal(a, Y[:5], np.arange(1.0, 6)),
    "groups": lambda a: normal(a[pm.Data("g", GROUP)], sd=scale()),
    "groups with their own sds": lambda a: normal(a[GROUP], sd=scale(5)[GROUP]),
    "dummies": lambda a: normal(pm.Data("d", DUMMIES) @ a),
    "dummies on the right": lambda a: normal(pt.dot(a, DUMMIES.T)),
    "slopes on one predictor": lambda a: normal(a[GROUP] * X[:, 0]),
    "a reference level": lambda a: normal(pt.concatenate([[0.0], a])[np.arange(20) % 6]),
    "rates": lambda a: pm.Poisson("y", pt.exp(a)[GROUP] * (1 + X[:, 0] ** 2), observed=COUNTS),
    "contests": lambda a: pm.Bernoulli("y", logit_p=a[GROUP] - a[OTHER], observed=Y > 0),
    "columns with one sd": lambda a: normal(a, WIDE, scale()),
    "censored": lambda a: pm.Censored(
        "y", pm.Normal.dist(a[GROUP]), lower=0, upper=None, observed=np.maximum(Y, 0)
    ),
    "beside a regression": lambda a: normal(a[GROUP] + X @ pm.Normal("b", shape=5)),
}
UNLIKE = {
    "a regression": lambda a: normal(X @ a),
    "a regression by hand": lambda a: normal((X * a).sum(axis=1)),
    "dummies and an intercept": lambda a: normal(np.c_[np.ones(20), DUMMIES[:, 1:]] @ a),
    "a curve": lambda a: normal(a[0] * pt.exp(a[1] * X[:, 0]) + a[2] + a[3] * X[:, 1] + a[4] * Y),
    "an intercept among groups": lambda a: normal(a[0] + a[1:][GROUP % 4]),
    "columns with their own sds": lambda a: normal(a, WIDE, scale(5)),
    "the columns' sds": lambda a: normal(0, WIDE, pt.exp(a)),
    "multivariate": lambda a: pm.MvNormal("y", a, pt.diag(scale(5)), observed=WIDE),
    "mixture": lambda a: pm.NormalMixture("y", np.full(5, 0.2), a, 1, observed=Y),
}


def reason(likelihood, shape=5):
    with pm.Model() as model:
        likelihood(pm.Normal("a", shape=shape))
    return why_not_comparable(ppmle.prepare(model).likelihood(), "a")


@pytest.mark.parametrize("name", ALIKE)
def test_entries_that_differ_only_in_their_observations_are_comparable(name):
    assert reason(ALIKE[name]) is None


@pytest.mark.parametrize("name", UNLIKE)
def test_entries_with_parts_of_their_own_are_not(name):
    assert reason(UNLIKE[name])


def test_intercepts_and_slopes_in_one_matrix_are_not():
    assert reason(lambda a: normal(a[GROUP, 0] + a[GROUP, 1] * X[:, 0]), (5, 2))
    assert reason(lambda a: normal((a[GROUP] * X[:, :2]).sum(-1)), (5, 2))
    assert reason(lambda a: normal(a[GROUP, OTHER]), (5, 5)) is None

"""Terms that are rewritten for speed or for digits, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle.numerics.differences import differenced_derivatives


def test_a_censored_weibull_is_finite_far_in_its_tail():
    time, limit = np.array([1.0, 40.0]), np.array([np.inf, 40.0])
    with pm.Model() as model:
        pm.Censored("y", pm.Weibull.dist(2.0, pm.HalfFlat("scale")), None, limit, observed=time)
    value = ppmle.prepare(model).likelihood().objective().value(np.zeros((1, 1)))
    assert value[0] == pytest.approx(stats.weibull_min(2).logpdf(1) - 1600, rel=1e-13)


@pytest.mark.parametrize("shape", [(40,), (3, 40)])
def test_derivatives_of_a_large_multivariate_normal(shape):
    rng = np.random.default_rng(0)
    x, y = np.linspace(0, 5, 40), rng.normal(size=shape)
    distance = np.abs(x - x[:, None])
    with pm.Model() as model:
        length, noise = pm.HalfFlat("length"), pm.HalfFlat("noise")
        covariance = pm.math.exp(-distance / length) + noise * np.eye(40)
        pm.MvNormal("y", pm.Flat("slope") * x, covariance, observed=y)
    density = ppmle.prepare(model).likelihood()
    assert density.target.program._for_jax != density.target.program.outputs
    objective, point, basis = density.objective(), np.array([[0.3, -0.5, 0.2]]), np.eye(3)[None]
    exact = stats.multivariate_normal(
        0.2 * x, np.exp(-distance / np.exp(0.3)) + np.exp(-0.5) * np.eye(40)
    )
    ours = objective.derivatives(point, basis)
    assert ours[0][0] == pytest.approx(np.sum(exact.logpdf(y)), rel=1e-12)
    for a, b in zip(ours, differenced_derivatives(objective, point, basis), strict=True):
        assert_allclose(a, b, rtol=1e-6, atol=1e-6)

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special as exact

from ppmle.bridge.graph import (
    special,
    to_jax,  # noqa: F401  (translate switches JAX to float64)
)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_derivatives_of_log_gamma_match_scipy(order):
    x, derivative = np.array([-2.3, -0.4, 1e-6, 0.3, 1.0, 7.5, 40.0, 1e7]), special.gammaln
    for _ in range(order + 1):
        derivative = jax.grad(derivative)
    assert_allclose(jax.jit(jax.vmap(derivative))(x), exact.polygamma(order, x), rtol=1e-12)


def test_shape_derivatives_of_the_incomplete_beta_match_a_closed_form():
    """I_x(a, 1) is x^a."""
    slope = jax.grad(special.betainc)
    assert slope(2.5, 1.0, 0.3) == pytest.approx(0.3**2.5 * np.log(0.3), rel=1e-9)
    assert jax.grad(slope)(2.5, 1.0, 0.3) == pytest.approx(0.3**2.5 * np.log(0.3) ** 2, rel=1e-6)


def test_log_gamma_of_counts_matches_scipy():
    counts = np.r_[-3:200, 10**4, 10**9, 10**15].astype(float)
    assert_allclose(jax.jit(special.gammaln_of_count)(counts), exact.gammaln(counts), rtol=1e-15)


def test_power_matches_numpy_at_every_kind_of_base_and_exponent():
    x = np.array([-2.5, -1.0, 0.0, 1e-30, 0.3, 1.0, 7.0, np.inf, np.nan])[:, None]
    exponents = np.array([-3.0, -2.0, -0.5, 0.7, 1.0, 2.0, 3.0])
    with np.errstate(all="ignore"):
        assert_allclose(jax.jit(special.power)(x, exponents), x**exponents, rtol=1e-13)
    assert_allclose(special.power(x[:-1], np.zeros(1)), 1.0)


@pytest.mark.parametrize("x", [0.0, 0.4, 3.0])
def test_derivatives_of_a_power_match_their_closed_form(x):
    hessian = jax.hessian(lambda v: special.power(v[0], v[1]))(np.array([x, 2.5]))
    log = np.log(x) if x else 0.0
    cross = x**1.5 * (1 + 2.5 * log)
    assert_allclose(hessian, [[3.75 * x**0.5, cross], [cross, x**2.5 * log**2]], rtol=1e-13)

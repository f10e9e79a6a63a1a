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

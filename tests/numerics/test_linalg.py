import numpy as np
import pytest
from scipy.stats import ortho_group

from ppmle.numerics.linalg import standard_draws


@pytest.mark.parametrize("held", [0, 2])
def test_a_seeded_draw_depends_on_the_covariance_and_not_on_its_factor(held):
    free = np.arange(5) >= held
    factor = np.random.default_rng(0).normal(size=(5, 5)) * np.outer(free, free)
    factor *= np.logspace(-9, 6, 5)[:, None]
    turned = factor @ ortho_group.rvs(5, random_state=1)
    one, other = (standard_draws(x, 20_000, np.random.default_rng(2)) for x in (factor, turned))
    se = np.linalg.norm(factor, axis=1)
    assert (np.abs(one @ factor.T - other @ turned.T) <= 1e-9 * se).all()
    np.testing.assert_allclose(np.cov(one.T), np.diag(free), atol=0.04)

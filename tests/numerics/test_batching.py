"""One program serves every batch, and a row's result does not depend on its neighbours."""

import jax.numpy as jnp
import numpy as np
import pytest

from ppmle.numerics import compilation
from ppmle.numerics.batching import Mapped, Marks


def moments(point, data):
    response, weights = data
    residuals = response - point[0]
    return (weights * residuals**2).sum(), jnp.exp(point) * residuals[0]


@pytest.fixture
def programs(monkeypatch):
    """The list of those that are lowered."""
    lowered, lower = [], compilation.Compiled._lower
    monkeypatch.setattr(
        compilation.Compiled, "_lower", lambda *given: lowered.append(1) or lower(*given)
    )
    return lowered


@pytest.mark.parametrize("rows", [30, 20_000], ids=["looped", "one at a time"])
def test_own_data_and_replicates_of_any_count_share_one_program(rows, programs):
    rng, function = np.random.default_rng(0), Mapped(moments)
    sets, weights = rng.normal(size=(7, rows)), rng.random(rows)
    for count in (1, 5, 300):
        points, items = rng.normal(size=(count, 2)), rng.integers(7, size=count)
        squares, firsts = function([points], (sets, weights), Marks(items, (True, False), (0,)))
        residuals = sets[items] - points[:, :1]
        np.testing.assert_allclose(squares, residuals**2 @ weights, rtol=1e-12)
        np.testing.assert_allclose(firsts, np.exp(points) * residuals[:, :1], rtol=1e-12)
        alone = function([points[-1:]], (sets[items[-1]], weights), Marks(varying=(0,)))
        assert alone[0][0] == squares[-1]
    assert len(programs) == 1


def test_rows_that_each_need_a_matrix_take_a_call_each(monkeypatch):
    calls, call = [], compilation.Compiled.__call__
    monkeypatch.setattr(
        compilation.Compiled, "__call__", lambda *given: calls.append(1) or call(*given)
    )

    def log_determinant(scale, identity):
        return 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(scale * identity))).sum()

    scales = np.arange(1.0, 11)
    for size, expected in ((3, 1), (300, 10)):
        calls.clear()
        found = Mapped(log_determinant)([scales], np.eye(size))
        np.testing.assert_allclose(found, size * np.log(scales), atol=1e-10)
        assert len(calls) == expected

"""The sparsity that is read from a graph, and the linear algebra that is laid out by it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.sparsity import incidence
from ppmle.numerics.latent import block_cholesky
from ppmle.numerics.latent.sparsity import arrange

rng = np.random.default_rng(0)
g, x = rng.integers(4, size=9), rng.uniform(1, 2, 9)
DUMMIES, FULL = np.eye(4)[g], rng.uniform(1, 2, (3, 3))

GRAPHS = {
    "gather": lambda u: pt.exp(u[g, 0] + u[g, 1] * x),
    "row_sums": lambda u: (u[g] ** 2).sum(axis=1),
    "transposed": lambda u: (FULL @ u.T).T[g, 2],
    "dummies_left": lambda u: DUMMIES @ u,
    "dummies_right": lambda u: u.T @ DUMMIES.T,
    "dummies_vector": lambda u: pt.dot(DUMMIES, u[:, 1]),
    "masked": lambda u: (DUMMIES * u[:, 0]).sum(axis=1),
    "joined": lambda u: pt.concatenate([np.ones(2), u[:, 0], u[::-1, 2]]),
    "stacked": lambda u: pt.stack([u[0, 0], 1.0, u[3, 1]]),
    "set": lambda u: u[:, 0][[1, 2]].set(u[0, 1:]),
    "added_twice": lambda u: pt.zeros(3)[[0, 0, 1, 2]].inc(u[:, 2]),
    "reshaped": lambda u: pt.repeat(u.reshape((2, 6))[1], 2),
    "softmax": lambda u: pt.special.softmax(u, axis=-1)[g],
    "solved": lambda u: pt.linalg.solve(FULL, u, b_ndim=1),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_ties_are_the_nonzeros_of_the_jacobian(name):
    u, point = pt.matrix("u", shape=(4, 3)), rng.normal(size=(4, 3))
    graph = GRAPHS[name](u)
    moved = [evaluate([graph], {u: point + d.reshape(4, 3)})[0].ravel() for d in np.eye(12)]
    changes = evaluate([graph], {u: point})[0].reshape(-1, 1) != np.array(moved).T
    (ties,) = incidence([graph], {u: point}, {}, {})
    assert_array_equal(ties.toarray(), changes)


def design(*factors):
    columns = [np.eye(f.max() + 1)[f] * rng.uniform(1, 2, (len(f), 1)) for f in factors]
    data = np.hstack(columns)
    return np.vstack([data, np.eye(data.shape[1])]), [c.shape[1] for c in columns]


rows = np.arange(120)
DESIGNS = {  # with the widths of the blocks and the borders, and the number of parts
    "slopes": (design(rows % 20, rows % 20), (2, 0, 20)),
    "nested": (design(rows % 30 // 6, rows % 30), (1, 1, 5)),
    "crossed": (design(rows % 7, rows // 4), (1, 7, 1)),
    "crossed_with_slopes": (design(rows // 4, rows % 11, rows // 4), (2, 11, 1)),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_the_factor_agrees_with_dense_algebra(name):
    (matrix, sizes), expected = DESIGNS[name]
    layout = arrange(sparse.csr_array(matrix != 0), sizes)
    assert (layout.blocks.shape[1], *layout.borders.shape[::-1]) == expected

    @jax.jit
    def newton(z):
        def entries(z):
            return -((matrix @ z[layout.slot] - 1) ** 2) / 2

        _, gradient, information = block_cholesky.expansion(entries, z, layout)
        factor = block_cholesky.factorise(information, layout)
        step = block_cholesky.colour(
            factor, block_cholesky.whiten(factor, gradient, layout), layout
        )
        return step[layout.slot], block_cholesky.log_volumes(factor, layout).sum()

    step, volume = newton(jnp.zeros(layout.size))
    assert_allclose(step, np.linalg.lstsq(matrix, np.ones(len(matrix)))[0])
    assert_allclose(volume, -np.linalg.slogdet(matrix.T @ matrix / (2 * np.pi))[1] / 2)

"""The sparsity that is read from a graph."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.sparsity import incidence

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


def test_a_lookup_by_a_response_is_tied_to_all_that_it_could_pick():
    u, y = pt.matrix("u", shape=(4, 3)), pt.lvector("y")
    (ties,) = incidence([u[np.arange(4), y]], {u: np.ones((4, 3))}, {y: np.array([0, 2, 1, 0])}, {})
    assert_array_equal(ties.toarray(), np.kron(np.eye(4), np.ones(3)))

"""ppmle's own draws of an autoregression, against PyMC's loop on the same random stream."""

import numpy as np
import pymc as pm
import pytest

from ppmle.bridge.graph.evaluate import evaluate


@pytest.mark.parametrize(
    ("rho", "sigma", "constant", "shape"),
    [
        ([0.7], 2.0, False, (30,)),
        ([0.3, 0.6, -0.25], 0.8, True, (30,)),
        ([0.3, 0.6, -0.25], [0.5, 1.0, 2.0], True, (3, 30)),
        ([[1.0, 0.5], [-2.0, -0.9]], 1.5, True, (4, 2, 12)),
        ([[[0.5]], [[-0.9]]], 1.5, False, (2, 3, 12)),
        ([1.1, 0.1, 0.2], 1.0, False, (2, 4)),
    ],
)
def test_an_autoregression_is_drawn_as_pymc_draws_it(rho, sigma, constant, shape):
    start = pm.Normal.dist(3, 5)
    series = pm.AR.dist(np.array(rho), sigma, constant=constant, init_dist=start, shape=shape)
    op, parents = series.owner.op, series.owner.inputs
    ours = evaluate([series], rng=np.random.default_rng(1))[0]
    given = dict(zip(op.inner_inputs, evaluate(parents, rng=np.random.default_rng(1)), strict=True))
    theirs = evaluate(op.inner_outputs, given)[series.index]
    assert ours.shape == shape
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)

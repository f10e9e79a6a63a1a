"""A batch of loops runs as one loop, and gives what each member would alone."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import toposort
from pytensor.link.c import cmodule
from pytensor.scan.op import Scan

import ppmle
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.vectorise import vectorised, with_batch_axis
from ppmle.bridge.simulation.responses import draw_at_each

STEPS = 4  # as many as the batch has members, so that swapped axes would still run
X = np.arange(1.0, STEPS + 1)


def scan(step, **keywords):
    return pytensor.scan(step, return_updates=False, **keywords)


LOOPS = {
    "state": lambda a: scan(
        lambda s, a: s * a[0] + s[::-1], outputs_info=pt.ones(4), non_sequences=a, n_steps=STEPS
    ),
    "start": lambda a: scan(lambda x, s: s * x + 1, sequences=pt.constant(X), outputs_info=a[1]),
    "sequence": lambda a: scan(lambda x: pt.exp(x), sequences=a[0] * X),
    "two lags": lambda a: scan(
        lambda older, old: old - older / 2,
        outputs_info={"initial": a, "taps": [-2, -1]},
        n_steps=STEPS,
    ),
    "one output that is fixed": lambda a: pt.add(
        *scan(lambda x, a: (x * 2, x * a[1]), sequences=pt.constant(X), non_sequences=a)
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_batched_loop_gives_each_members_own_result(name):
    argument, values = pt.dvector(shape=(2,)), np.random.default_rng(0).normal(size=(STEPS, 2))
    output, batch = LOOPS[name](argument), with_batch_axis(argument)
    wide = vectorised([output], {argument: batch})
    assert any(isinstance(node.op, Scan) for node in toposort(wide))
    each = [evaluate([output], {argument: x})[0] for x in values]
    np.testing.assert_allclose(evaluate(wide, {batch: values})[0], each, rtol=1e-13)


def test_a_batched_operation_compiles_no_c(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("the C compiler was asked for")

    monkeypatch.setattr(cmodule.ModuleCache, "module_from_key", refuse)
    argument, values = pt.dvector(), np.arange(6.0).reshape(3, 2)
    batch = with_batch_axis(argument)
    wide = vectorised([pt.zeros(3)[1:].set(argument)], {argument: batch})
    np.testing.assert_array_equal(evaluate(wide, {batch: values})[0][:, 1:], values)


def test_series_that_are_drawn_side_by_side_each_have_their_own_parameters():
    with pm.Model() as model:
        rho, sigma, start = pm.Normal("rho", shape=1), pm.HalfNormal("sigma"), pm.Normal.dist(0, 1)
        pm.AR("y", rho=rho, sigma=sigma, init_dist=start, observed=np.zeros(1500))
    rhos, sigmas = np.array([-0.6, 0.0, 0.8]), np.array([3.0, 1.0, 0.5])
    points, density = np.column_stack([rhos, np.log(sigmas)]), ppmle.prepare(model).posterior()
    (series,) = draw_at_each(density, points, {}, np.random.default_rng(0))
    noise = (series[:, 1:] - rhos[:, None] * series[:, :-1]) / sigmas[:, None]
    np.testing.assert_allclose(np.cov(noise), np.eye(3), atol=0.12)
    assert len(set(series[:, 0])) == 3

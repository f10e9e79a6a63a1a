"""The budget follows what a model's program really does, and no clock."""

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest

import ppmle
from ppmle.inference.solution.budget import affordable_refits, affordable_starts, refit_cost
from ppmle.numerics.operations import work_of


def gaussian_process(rows):
    x = np.linspace(0, 10, rows)[:, None]
    with pm.Model() as model:
        process = pm.gp.Marginal(cov_func=pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1)))
        process.marginal_likelihood("y", x, np.sin(x[:, 0]), sigma=pm.HalfNormal("sigma"))
    return ppmle.prepare(model).likelihood()


def independent(rows):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfNormal("sigma"), observed=np.sin(np.arange(rows)))
    return ppmle.prepare(model).likelihood()


def test_a_gaussian_process_costs_the_cube_of_its_rows_and_a_sample_their_number():
    small, large = gaussian_process(400), gaussian_process(800)
    assert refit_cost(large) / refit_cost(small) == pytest.approx(8, rel=0.1)
    assert affordable_starts(large) == 0
    ratio = refit_cost(independent(20_000)) / refit_cost(independent(10_000))
    assert ratio == pytest.approx(2, rel=0.01)
    assert affordable_refits(independent(800)) > 10_000


def test_a_loop_costs_its_length():
    def looped(length):
        return lambda x: jax.lax.scan(lambda s, _: (jnp.sin(s), None), x, length=length)[0]

    short, long = (work_of(looped(n), np.ones(3)).operations for n in (10, 1000))
    assert long == pytest.approx(100 * short)


def test_a_product_of_matrices_costs_its_multiplications_and_holds_its_result():
    first, second = (
        work_of(jnp.matmul, np.ones((300, inner)), np.ones((inner, 200))) for inner in (500, 1500)
    )
    assert second.operations / first.operations == pytest.approx(3, rel=0.01)
    assert first.numbers == second.numbers == 300 * 200

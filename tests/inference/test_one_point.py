"""Data sets at one point share a Gaussian process's factorisation, and lose no digit by it."""

import numpy as np
import pymc as pm
import pytest
from scipy.stats import multivariate_normal

import ppmle
from ppmle.inference.resampling.one_point import cost_of_a_gradient, gradients_at, hessians_at
from ppmle.inference.resampling.replicates import simulated_batches
from ppmle.inference.solution.budget import evaluation_cost

X = np.linspace(0, 10, 150)
GAPS = np.abs(X - X[:, None])


def covariance(length, sigma):
    return np.exp(-GAPS / length) + sigma**2 * np.eye(len(X))


@pytest.fixture(scope="module")
def fit():
    y = np.random.default_rng(0).multivariate_normal(0 * X, covariance(2, 0.5))
    with pm.Model() as model:
        smooth = pm.math.exp(-GAPS / pm.HalfNormal("length", 3))
        pm.MvNormal("y", 0 * X, smooth + pm.HalfNormal("sigma") ** 2 * np.eye(len(X)), observed=y)
    return ppmle.fit_mle(model)


def test_shared_derivatives_are_those_of_each_data_set_alone(fit):
    density, point, basis = fit.solution.density, fit.solution.point, fit.solution.cov_factor
    assert cost_of_a_gradient(density) < evaluation_cost(density) / 20
    batch = next(simulated_batches(density, point, 5, np.random.default_rng(1)))
    values, gradients = gradients_at(batch, point)
    law = multivariate_normal(cov=covariance(*np.exp(point)))
    np.testing.assert_allclose(values, law.logpdf(batch.data.responses[0]))
    alone = batch.objective.derivatives(np.tile(point, (5, 1)), np.tile(basis, (5, 1, 1)))
    np.testing.assert_allclose(gradients @ basis, alone[1], atol=1e-9)
    np.testing.assert_allclose(hessians_at(batch, point, basis)[1], alone[2], atol=1e-9)


def test_expected_errors_are_those_of_the_trace_formula(fit):
    length, sigma = (float(fit.estimate[name]) for name in ("length", "sigma"))
    slopes = np.exp(-GAPS / length) * GAPS / length**2, 2 * sigma * np.eye(len(X))
    whitened = [np.linalg.solve(covariance(length, sigma), x) for x in slopes]
    information = [[np.trace(a @ b) / 2 for b in whitened] for a in whitened]
    found = fit.se("expected")
    exact = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose([found["length"], found["sigma"]], exact, rtol=0.015)

"""Seeded models with Gaussian latent structure, each beside a dense description of the same model.

A component gives its term of the linear predictor in PyMC, and in NumPy a matrix A and a vector m
such that the term is `m + A @ standard normals`. The dense Laplace integral needs no more, and
shares no code or coordinates with ppmle. Run this file with a count to try that many models.
"""

import sys
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import linalg, special, stats

import ppmle

ROWS, LEVELS = 90, 45  # long enough for sums to be lifted


class Component(NamedTuple):
    term: object
    matrix: np.ndarray
    mean: object = 0.0


class Maker:
    """Declares one component's parameters, and keeps the values at which they will be tried."""

    def __init__(self, rng, values, tag):
        self.rng, self.values, self.tag = rng, values, tag
        self.index = rng.permutation(np.r_[0:LEVELS, rng.integers(LEVELS, size=ROWS - LEVELS)])
        self.sd, self.s = self.free("sd", pm.HalfNormal, rng.uniform(0.1, 0.5))

    def free(self, name, family, value, *arguments):
        self.values[name + self.tag] = value
        return family(name + self.tag, *arguments), value

    def normal(self, shape=LEVELS, name="z"):
        return pm.Normal(name + self.tag, shape=shape)

    def levels(self, effect, matrix, mean=0.0):
        mean = np.broadcast_to(mean, len(matrix))
        index = self.index % len(matrix)
        return Component(effect[index], matrix[index], mean[index])


def lower(rho=1.0, size=LEVELS):
    time = np.arange(size)
    return np.tril(rho ** np.abs(time[:, None] - time))


def lattice(rows, columns):
    a, b = (np.eye(n, k=1, dtype=int) + np.eye(n, k=-1, dtype=int) for n in (rows, columns))
    return np.kron(a, np.eye(columns, dtype=int)) + np.kron(np.eye(rows, dtype=int), b)


def root_of_inverse(precision):
    return np.linalg.inv(np.linalg.cholesky(precision)).T


def factor(m):
    size = int(m.rng.choice([3, 12, LEVELS]))
    return m.levels(pm.Normal("u" + m.tag, 0, m.sd, shape=size), m.s * np.eye(size))


def nested(m):
    outer, parent = m.sd * m.normal(5), np.arange(LEVELS) % 5
    inner, t = m.free("inner", pm.HalfNormal, 0.3)
    u = pm.Normal("u" + m.tag, outer[parent], inner)
    return m.levels(u, np.hstack([m.s * np.eye(5)[parent], t * np.eye(LEVELS)]))


def slopes(m):
    x, group = m.rng.normal(size=ROWS), m.index % 15
    shape = np.array([[1.0, 0.0], [0.4, 0.7]])
    u = pm.MvNormal("u" + m.tag, 0, chol=m.sd * shape, shape=(15, 2))
    design = np.eye(15)[group][:, :, None] * (np.c_[np.ones(ROWS), x] @ shape)[:, None]
    return Component(u[group, 0] + u[group, 1] * x, m.s * design.reshape(ROWS, -1))


def spline(m):
    basis = np.maximum(0, 2 - np.abs(m.rng.uniform(0, 19, (ROWS, 1)) - np.arange(20))) / 2
    return Component(basis @ pt.cumsum(m.sd * m.normal(20)), m.s * basis @ lower(size=20))


def dense_basis(m):
    basis = m.rng.normal(size=(ROWS, 6)) / 2
    return Component(basis @ (m.sd * m.normal(6)), m.s * basis)


def zero_sum(m):
    u = pm.ZeroSumNormal("u" + m.tag, sigma=m.sd, shape=LEVELS)
    return m.levels(u, m.s * linalg.null_space(np.ones((1, LEVELS))))


def centred_by_hand(m):
    z, weights = m.normal(), m.rng.dirichlet(np.ones(LEVELS))
    return m.levels(m.sd * (z - z @ weights), m.s * (np.eye(LEVELS) - weights))


def walk(m):
    drift, d = m.free("drift", pm.Normal, 0.02)
    first = pm.Normal.dist(0.3, 0.7)
    u = pm.GaussianRandomWalk("u" + m.tag, drift, m.sd, init_dist=first, shape=LEVELS)
    scales = np.r_[0.7, np.full(LEVELS - 1, m.s)]
    return m.levels(u, lower() * scales, 0.3 + d * np.arange(LEVELS))


def panel_of_walks(m):
    first = pm.Normal.dist(0, 0.5)
    u = pm.GaussianRandomWalk("u" + m.tag, 0, m.sd, init_dist=first, shape=(3, 15))
    return m.levels(u.ravel(), np.kron(np.eye(3), lower(size=15) * np.r_[0.5, np.full(14, m.s)]))


def vector_walk(m):
    shape, first = np.array([[1.0, 0.0], [0.5, 0.8]]), pm.MvNormal.dist(0, np.eye(2) / 4)
    u = pm.MvGaussianRandomWalk(
        "u" + m.tag, np.zeros(2), chol=m.sd * shape, init_dist=first, steps=19
    )
    steps = linalg.block_diag(np.eye(2) / 2, *[m.s * shape] * 19)
    return m.levels(u.ravel(), np.kron(lower(size=20), np.eye(2)) @ steps)


def uneven_walk(m):
    gaps = np.sqrt(m.rng.uniform(0.2, 2, LEVELS))
    return m.levels(pt.cumsum(m.sd * gaps * m.normal()), m.s * lower() * gaps)


def second_order_walk(m):
    u = pm.Deterministic("u" + m.tag, m.sd * m.normal().cumsum().cumsum() / 20)
    return m.levels(u, m.s * lower() @ lower() / 20)


def local_linear_trend(m):
    other, t = m.free("trend", pm.HalfNormal, 0.02)
    z = m.normal((2, LEVELS))
    level = pt.cumsum(pt.cumsum(other * z[0]) + m.sd * z[1])
    return m.levels(level, np.hstack([t * lower() @ lower(), m.s * lower()]))


def autoregression(m):
    rho, r = m.free("rho", pm.Uniform, m.rng.uniform(-0.8, 0.9), -2, 2)
    first = pm.Normal.dist(0.2, 0.6, shape=2)
    u = pm.AR("u" + m.tag, [0.1, rho, -0.2], m.sd, constant=True, init_dist=first, shape=LEVELS)
    later = np.arange(LEVELS) >= 2
    lags = later[:, None] * (r * np.eye(LEVELS, k=-1) - 0.2 * np.eye(LEVELS, k=-2))
    inverse = np.linalg.inv(np.eye(LEVELS) - lags)
    return m.levels(u, inverse * np.where(later, m.s, 0.6), inverse @ np.where(later, 0.1, 0.2))


def scanned_steps(m):
    rho, r = m.free("rho", pm.Uniform, m.rng.uniform(-0.8, 0.9), -1, 1)
    u = pytensor.scan(
        lambda z, last, rho, sd: 0.1 + rho * last + sd * z,
        sequences=[m.normal()],
        outputs_info=[pt.zeros(())],
        non_sequences=[rho, m.sd],
        return_updates=False,
    )
    return m.levels(u, m.s * lower(r), 0.1 * lower(r).sum(axis=1))


def scanned_level_and_slope(m):
    other, t = m.free("trend", pm.HalfNormal, 0.05)

    def step(a, b, level, slope):
        slope = 0.8 * slope + b
        return level + slope + a, slope

    noises = [m.sd * m.normal(), other * m.normal(name="w")]
    u, _ = pytensor.scan(step, noises, [pt.zeros(()), pt.zeros(())], return_updates=False)
    return m.levels(u, np.hstack([m.s * lower(), t * lower() @ lower(0.8)]))


def scanned_distribution(m):
    def series(sd, size):
        def step(last, rng, sd):
            rng, new = pm.Normal.dist(0.6 * last, sd, rng=rng).owner.outputs
            return new, rng

        first = [pt.zeros(()), pytensor.shared(np.random.default_rng(0))]
        return pytensor.scan(step, None, first, [sd], LEVELS, return_updates=False)[0]

    return m.levels(pm.CustomDist("u" + m.tag, m.sd, dist=series), m.s * lower(0.6))


def car(m):
    alpha, a = m.free("alpha", pm.Uniform, m.rng.uniform(0.1, 0.95), 0, 1)
    W = lattice(5, 9)
    u = pm.CAR("u" + m.tag, np.zeros(LEVELS), W, alpha, m.sd**-2)
    return m.levels(u, m.s * root_of_inverse(np.diag(W.sum(1)) - a * W))


def icar(m):
    W, centred = lattice(5, 9), m.rng.random() < 0.5
    laplacian, soft = np.diag(W.sum(1)) - W, 1 / (0.001 * LEVELS) ** 2
    if centred:
        return m.levels(pm.ICAR("u" + m.tag, W, m.sd), root_of_inverse(laplacian / m.s**2 + soft))
    return m.levels(m.sd * pm.ICAR("u" + m.tag, W), m.s * root_of_inverse(laplacian + soft))


COMPONENTS = [
    *(factor, nested, slopes, spline, dense_basis, zero_sum, centred_by_hand, walk),
    *(panel_of_walks, vector_walk, uneven_walk, second_order_walk, local_linear_trend),
    *(autoregression, scanned_steps, scanned_level_and_slope, scanned_distribution, car, icar),
]
# The log-density of y at a linear predictor, its slope, and minus its second derivative.
FAMILIES = {
    "normal": lambda y, eta: (stats.norm.logpdf(y, eta, 0.7), (y - eta) / 0.49, 0 * y + 1 / 0.49),
    "poisson": lambda y, eta: (stats.poisson.logpmf(y, np.exp(eta)), y - np.exp(eta), np.exp(eta)),
    "binomial": lambda y, eta: (
        stats.binom.logpmf(y, 5, p := special.expit(eta)),
        y - 5 * p,
        5 * p * (1 - p),
    ),
}


class Case(NamedTuple):
    name: str
    model: pm.Model
    values: dict
    loglik: float
    mode: np.ndarray  # of the linear predictor
    sd: np.ndarray


def generate(seed, makers=None):
    rng, values = np.random.default_rng(seed), {"level": 0.2}
    makers = makers or list(rng.choice(COMPONENTS, rng.integers(1, 4)))
    family, y = rng.choice(list(FAMILIES)), rng.binomial(5, 0.4, ROWS)
    with pm.Model() as model:
        parts = [make(Maker(rng, values, f"_{k}")) for k, make in enumerate(makers)]
        eta = pm.Deterministic("eta", pm.Normal("level") + sum(part.term for part in parts))
        if family == "normal":
            pm.Normal("y", eta, 0.7, observed=1.0 * y)
        elif family == "poisson":
            pm.Poisson("y", pt.exp(eta), observed=y)
        else:
            pm.Binomial("y", 5, logit_p=eta, observed=y)
    matrix, mean = np.hstack([x.matrix for x in parts]), 0.2 + sum(x.mean for x in parts)
    name = f"{family}: {', '.join(make.__name__ for make in makers)}"
    return Case(name, model, values, *dense_laplace(FAMILIES[family], y, matrix, mean))


def dense_laplace(family, y, matrix, mean):
    """The log-likelihood, and the linear predictor's mode and sd."""
    z = np.zeros(matrix.shape[1])
    for _ in range(200):
        logs, slope, curvature = family(y, mean + matrix @ z)
        information = np.eye(z.size) + matrix.T @ (curvature[:, None] * matrix)
        step = np.linalg.solve(information, matrix.T @ slope - z)
        if (length := np.abs(matrix @ step).max()) < 1e-12:
            break
        z += step / max(1, length)
    variances = (matrix * np.linalg.solve(information, matrix.T).T).sum(axis=1)
    loglik = logs.sum() - z @ z / 2 - np.linalg.slogdet(information)[1] / 2
    return loglik, mean + matrix @ z, np.sqrt(variances)


def check(case):
    """The value and the effects against the dense ones, and the gradient against the values."""
    from ppmle.bridge.effects.conditional import Conditional

    density = ppmle.prepare(case.model).likelihood()
    assert set(density.space.labels.shapes) == set(case.values), case.name
    point, objective = density.start(case.values), density.objective()
    value, gradient = objective.value_and_grad(point[None])
    np.testing.assert_allclose(value[0], case.loglik, rtol=1e-10, err_msg=case.name)
    ahead, behind = (objective.value(point + h * np.eye(point.size)) for h in (1e-5, -1e-5))
    slopes = (ahead - behind) / 2e-5
    np.testing.assert_allclose(gradient[0], slopes, rtol=1e-5, atol=1e-5, err_msg=case.name)
    conditional = Conditional(density)
    mode, sd = (x[conditional.labels.slices["eta"]] for x in conditional.moments(point))
    np.testing.assert_allclose([mode, sd], [case.mode, case.sd], atol=1e-7, err_msg=case.name)
    return density


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        check(case := generate(seed))
        print(seed, case.name, flush=True)

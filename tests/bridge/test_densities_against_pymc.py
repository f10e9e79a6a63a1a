"""Each of PyMC's distributions has the density, Jacobian and declared values that PyMC gives it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import ppmle

EYE, RING = np.eye(3), np.ones((3, 3)) - np.eye(3)
BYTES = np.array([3, 50, 100], np.int8)

# Arguments from a real `m` and a positive `s`. Whole numbers are on purpose: PyTensor types them
# as bytes, in which NumPy's arithmetic is coarse.
CONTINUOUS = {
    "AsymmetricLaplace": lambda m, s: {"kappa": 2, "mu": m, "b": s},
    "Beta": lambda m, s: {"alpha": s, "beta": 3},
    "Cauchy": lambda m, s: {"alpha": m, "beta": 3},
    "ChiSquared": lambda m, s: {"nu": 3 * s},
    "Dirichlet": lambda m, s: {"a": s * np.array([1, 2, 3])},
    "ExGaussian": lambda m, s: {"mu": m, "sigma": 3, "nu": s},
    "Exponential": lambda m, s: {"lam": s},
    "Gamma": lambda m, s: {"alpha": s, "beta": 3},
    "GaussianRandomWalk": lambda m, s: {"mu": m, "init_dist": pm.Normal.dist(0, s), "steps": 3},
    "Gumbel": lambda m, s: {"mu": m, "beta": 3},
    "HalfCauchy": lambda m, s: {"beta": s},
    "HalfNormal": lambda m, s: {"sigma": s},
    "HalfStudentT": lambda m, s: {"nu": 3, "sigma": s},
    "InverseGamma": lambda m, s: {"alpha": 3, "beta": s},
    "KroneckerNormal": lambda m, s: {"mu": m * np.ones(9), "covs": [s * EYE, EYE + 1]},
    "Kumaraswamy": lambda m, s: {"a": s, "b": 3},
    "Laplace": lambda m, s: {"mu": m, "b": 3},
    "LKJCorr": lambda m, s: {"n": 3, "eta": 2},
    "Logistic": lambda m, s: {"mu": m, "s": 3},
    "LogitNormal": lambda m, s: {"mu": m, "sigma": s},
    "LogNormal": lambda m, s: {"mu": m, "tau": 3},
    "MatrixNormal": lambda m, s: {"mu": m * EYE, "rowcov": s * EYE, "colcov": EYE + 1},
    "Moyal": lambda m, s: {"mu": m, "sigma": 3},
    "MvNormal": lambda m, s: {"mu": m * np.ones(3), "tau": s * EYE + 1},
    "MvStudentT": lambda m, s: {"nu": 3, "mu": m * np.ones(3), "scale": s * EYE + 1},
    "CAR": lambda m, s: {"mu": m * np.ones(3), "W": RING, "alpha": 0.5, "tau": s},
    "Normal": lambda m, s: {"mu": m * pt.log(BYTES) + pt.reciprocal(BYTES), "sigma": pt.sqrt(3)},
    "NormalMixture": lambda m, s: {"w": [0.3, 0.7], "mu": [m, 2], "sigma": s},
    "Pareto": lambda m, s: {"alpha": s, "m": 3},
    "Rice": lambda m, s: {"nu": s, "sigma": 3},
    "SkewNormal": lambda m, s: {"mu": m, "sigma": s, "alpha": 3},
    "SkewStudentT": lambda m, s: {"a": s, "b": 3, "mu": m, "sigma": 2},
    "StickBreakingWeights": lambda m, s: {"alpha": s, "K": 3},
    "StudentT": lambda m, s: {"nu": 3, "mu": m, "sigma": s},
    "Triangular": lambda m, s: {"lower": -9, "c": m, "upper": 9},
    "TruncatedNormal": lambda m, s: {"mu": m, "sigma": s, "lower": -1, "upper": 3},
    "Uniform": lambda m, s: {"lower": -9, "upper": 9 + s},
    "VonMises": lambda m, s: {"mu": m, "kappa": s},
    "Wald": lambda m, s: {"mu": s, "lam": 3},
    "Weibull": lambda m, s: {"alpha": s, "beta": 3},
    "Wishart": lambda m, s: {"nu": 5, "V": EYE + 1},
    "ZeroSumNormal": lambda m, s: {"sigma": s, "shape": 3},
}
OBSERVED_ONLY = {
    "BetaBinomial": lambda m, s: {"n": 9, "alpha": s, "beta": 3},
    "Binomial": lambda m, s: {"n": BYTES, "logit_p": m},
    "DirichletMultinomial": lambda m, s: {"n": 9, "a": s * np.array([1, 2, 3])},
    "DiscreteWeibull": lambda m, s: {"q": 0.8, "beta": s},
    "Geometric": lambda m, s: {"p": s / (1 + s)},
    "HurdleGamma": lambda m, s: {"psi": 0.6, "alpha": s, "beta": 3},
    "HurdleLogNormal": lambda m, s: {"psi": 0.6, "mu": m, "sigma": s},
    "HurdleNegativeBinomial": lambda m, s: {"psi": 0.6, "mu": 3, "alpha": s},
    "HurdlePoisson": lambda m, s: {"psi": 0.6, "mu": s},
    "Multinomial": lambda m, s: {"n": 9, "p": pt.special.softmax(m * np.arange(3), axis=-1)},
    "NegativeBinomial": lambda m, s: {"mu": s, "alpha": 3},
    "OrderedLogistic": lambda m, s: {"eta": m, "cutpoints": [-1, 1]},
    "OrderedProbit": lambda m, s: {"eta": m, "cutpoints": [-1, 1], "sigma": s},
    "Poisson": lambda m, s: {"mu": s * BYTES},
    "ZeroInflatedBinomial": lambda m, s: {"psi": 0.6, "n": 9, "p": s / (1 + s)},
    "ZeroInflatedNegativeBinomial": lambda m, s: {"psi": 0.6, "mu": 3, "alpha": s},
}


@pytest.mark.parametrize("name", CONTINUOUS | OBSERVED_ONLY)
def test_the_density_and_the_declared_values_are_pymcs(name):
    family, arguments = getattr(pm, name), (CONTINUOUS | OBSERVED_ONLY)[name]
    data = pm.draw(family.dist(**arguments(0.2, 1.3)), random_seed=0, mode="FAST_COMPILE")
    with pm.Model() as model:
        m, s = pm.Normal("m"), pm.LogNormal("s")
        family("y", **arguments(m, s), observed=data)
        if name in CONTINUOUS:
            pm.Normal("z", family("x", **arguments(m, s)).sum(), observed=0.5)
    density = ppmle.prepare(model).posterior().with_jacobian()
    point = density.start() + np.random.default_rng(0).normal(0, 0.3, density.space.size)
    expected = model.compile_fn(
        [model.logp(), *model.replace_rvs_by_values(model.free_RVs)],
        inputs=model.value_vars,
        point_fn=False,
        mode="FAST_COMPILE",
    )(*density.space.split(point))
    assert np.isfinite(expected[0])
    assert_allclose(density.objective().value(point[None]), expected[0], rtol=1e-6)
    declared = np.concatenate([np.ravel(x) for x in expected[1:]])
    assert_allclose(density.quantities.values(point[None])[0, : declared.size], declared, rtol=1e-6)

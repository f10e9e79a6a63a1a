"""Draws of the model are taken, and draws of another are refused. All are exact, not sampled."""

from functools import cache

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from scipy import stats

import ppmle
from ppmle.posterior.supplied import given_posterior

SHAPE = 4, 500
Y = np.random.default_rng(0).normal(3, 2, 40)
COUNTS = np.array([3, 0, 9])


def supply(prepared, **draws):
    density = prepared.posterior()
    dims = {name: ("chain", "draw", f"{name}_axis")[: x.ndim] for name, x in draws.items()}
    dataset = xr.Dataset({name: (dims[name], x) for name, x in draws.items()})
    return given_posterior(dataset, prepared.model, density.quantities.labels, density)[1]


@cache
def normal():
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Deterministic("variance", sigma**2)
        pm.Normal("y", pm.Flat("mu"), sigma, observed=Y)
    return ppmle.prepare(model)


def normal_draws(seed):
    rng = np.random.default_rng(seed)
    sigma = np.sqrt(40 * Y.var() / rng.chisquare(38, SHAPE))
    return rng.normal(Y.mean(), sigma / np.sqrt(40)), sigma


@pytest.mark.parametrize("seed", range(5))
def test_the_models_own_draws_are_taken_even_in_single_precision(seed):
    mu, sigma = (x.astype("float32") for x in normal_draws(seed))
    assert not supply(normal(), mu=mu, sigma=sigma, variance=sigma**2).findings


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        (lambda mu, sigma: {"sigma": sigma**2}, "sigma lie away"),
        (lambda mu, sigma: {"sigma": sigma**-2}, "sigma lie away"),
        (lambda mu, sigma: {"sigma": np.log(sigma) - 0.6}, "sigma lies outside"),
        (lambda mu, sigma: {"mu": mu - Y.mean()}, "mu.* lie away"),
        (lambda mu, sigma: {"mu": mu + mu.std()}, "mu lie away"),
        (lambda mu, sigma: {"mu": Y.mean() + (mu - Y.mean()) / 3}, "mu are spread"),
        (lambda mu, sigma: {"mu": Y.mean() + (mu - Y.mean()) * 3}, "mu are spread"),
        (lambda mu, sigma: {"variance": sigma}, "variance is not what"),
    ],
)
def test_draws_of_another_model_are_refused(change, evidence):
    mu, sigma = normal_draws(0)
    with pytest.raises(ppmle.ModelError, match=f"do not belong to this model.*{evidence}"):
        supply(normal(), **{"mu": mu, "sigma": sigma} | change(mu, sigma))


def test_boundaries_simplexes_and_angles_raise_no_false_alarm():
    rng, x = np.random.default_rng(1), np.array([0.3, 4.0, 2.2, 1.0, 3.1])
    with pm.Model() as model:
        pm.Uniform("x", 0, pm.HalfFlat("top"), observed=x)
        pm.Multinomial("counts", 12, pm.Dirichlet("p", np.ones(3)), observed=COUNTS)
        pm.VonMises("seen", pm.VonMises("angle", 3.1, 5.0), 20.0, observed=[3.1])
    draws = {
        "top": stats.pareto(4, scale=4).rvs(SHAPE, rng),
        "p": rng.dirichlet(COUNTS + 1, SHAPE),
        "angle": rng.vonmises(3.1, 25, SHAPE),
    }
    prepared = ppmle.prepare(model)
    assert supply(prepared, **draws).draws == 500
    with pytest.raises(ppmle.ModelError, match="no probability"):
        supply(prepared, **draws | {"top": draws["top"] - 0.5})
    with pytest.raises(ppmle.ModelError, match="those of p"):
        supply(prepared, **draws | {"p": draws["p"][..., ::-1]})


def test_one_wrong_entry_among_hundreds_is_found():
    rng = np.random.default_rng(2)
    y = rng.normal(size=500)
    with pm.Model(coords={"unit": range(500)}) as model:
        pmd.HalfNormal("spare", 1.0)
        mu = pmd.Normal("mu", 0, 1, dims="unit")
        pm.Normal("y", mu.values, 1, observed=y)
        pm.Potential("keeps_spare", 0 * model["spare"].values)
    draws = {"mu": rng.normal(y / 2, 0.5**0.5, (*SHAPE, 500)), "spare": abs(rng.normal(size=SHAPE))}
    prepared = ppmle.prepare(model)
    assert supply(prepared, **draws).chains == 4
    draws["mu"][..., 137] += 2
    with pytest.raises(ppmle.ModelError, match="those of mu"):
        supply(prepared, **draws)

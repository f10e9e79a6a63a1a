"""The designs of calibrate_verdict.py. They were written down before it was first run, and no rule
or threshold was tuned on them. If one ever is, replace them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import ordered


@dataclass(frozen=True)
class Design:
    name: str
    declare: Callable  # declares the model, given a generator, and returns the true values
    reps: int = 1000
    continuous: bool = True
    clustered: Callable | None = None  # draws dependent data, and returns them with their clusters


def line(rng, n, beta):
    x = np.c_[np.ones(n), rng.uniform(-1.7, 1.7, (n, len(beta) - 1))]
    return x @ pm.Flat("beta", shape=len(beta))


def location_scale(family, n, beta, rng):
    y = np.exp(rng.normal(size=n))
    family("y", line(rng, n, beta), pm.HalfFlat("scale"), observed=y)
    return {"beta": beta, "scale": 0.7}


def student(name, mu, sigma, observed):
    return pm.StudentT(name, nu=5, mu=mu, sigma=sigma, observed=observed)


def positive(family, n, beta, shape, rng):
    mean, k, y = pt.exp(line(rng, n, beta)), pm.HalfFlat("shape"), rng.uniform(0.2, 0.8, n)
    if family == "gamma":
        pm.Gamma("y", k, k / mean, observed=y)
    elif family == "inverse Gaussian":
        pm.Wald("y", mu=mean, lam=k, observed=y)
    else:
        pm.Beta("y", k * mean / (1 + mean), k / (1 + mean), observed=y)
    return {"beta": beta, "shape": shape}


def censored(family, n, beta, limit, rng):
    eta, y = line(rng, n, beta), rng.uniform(0.1, 0.9, n) * limit
    if family == "exponential":
        pm.Censored("y", pm.Exponential.dist(pt.exp(-eta)), None, limit, observed=y)
        return {"beta": beta}
    scale = pm.HalfFlat("scale")
    latent = {
        "Weibull": lambda: pm.Weibull.dist(1 / scale, pt.exp(eta)),
        "log-normal": lambda: pm.LogNormal.dist(eta, scale),
        "normal": lambda: pm.Normal.dist(eta, scale),
    }[family]()
    pm.Censored("y", latent, None, limit, observed=y)
    return {"beta": beta, "scale": 0.6}


def return_level(n, rng):
    mu, scale = pm.Flat("mu"), pm.HalfFlat("scale")
    pm.Deterministic("level_100", mu - scale * np.log(-np.log(0.99)))
    pm.Gumbel("y", mu, scale, observed=rng.normal(size=n))
    return {"mu": 3.0, "scale": 1.5}


def frechet(n, rng):
    shape, scale = pm.HalfFlat("shape"), pm.HalfFlat("scale")

    def quantile(shape, scale, size):
        return scale * pt.exp(pm.Gumbel.dist(0, 1 / shape, size=size))

    pm.CustomDist("y", shape, scale, dist=quantile, observed=rng.uniform(1, 3, n))
    return {"shape": 3.0, "scale": 2.0}


def pareto(n, rng):
    pm.Pareto("y", pm.HalfFlat("index"), 1.0, observed=rng.uniform(1.1, 3, n))
    return {"index": 2.5}


def heteroscedastic(n, rng):
    sd = pt.exp(pm.Flat("level") + pm.Flat("trend") * np.linspace(-1, 1, n))
    pm.Normal("y", line(rng, n, [0, 1]), sd, observed=rng.normal(size=n))
    return {"beta": [0.0, 1.0], "level": -0.5, "trend": 0.8}


def michaelis_menten(n, rng):
    dose = np.geomspace(0.2, 12, n)
    mean = pm.HalfFlat("top") * dose / (pm.HalfFlat("half") + dose)
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rng.normal(size=n))
    return {"top": 10.0, "half": 1.5, "sigma": 0.6}


def counts(family, n, beta, rng):
    eta, y = line(rng, n, beta), rng.integers(2, size=n)
    if family == "negative binomial":
        pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=pm.HalfFlat("size"), observed=y)
        return {"beta": beta, "size": 1.5}
    if family == "beta-binomial":
        mean, size = pm.math.invlogit(eta), pm.HalfFlat("size")
        pm.BetaBinomial("y", n=15, alpha=size * mean, beta=size * (1 - mean), observed=y)
        return {"beta": beta, "size": 4.0}
    if family == "zero-inflated":
        pm.ZeroInflatedPoisson("y", pm.Uniform("share"), pt.exp(eta), observed=y)
        return {"beta": beta, "share": 0.65}
    pm.Bernoulli("y", pm.math.invprobit(eta), observed=y)
    return {"beta": beta}


def ordinal(family, n, rng):
    cuts = pm.Flat("cuts", shape=2, transform=ordered, initval=np.array([-1.0, 1.0]))
    eta = pm.Flat("slope") * rng.uniform(-1.7, 1.7, n)
    family("y", eta=eta, cutpoints=cuts, compute_p=False, observed=np.arange(n) % 3)
    return {"cuts": [-0.6, 0.7], "slope": 0.6}


def mixed(family, sizes, tau, rng):
    group = np.repeat(np.arange(len(sizes)), sizes)
    effects = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=len(sizes))
    eta, truth = line(rng, group.size, [1, 0.4]) + effects[group], {"beta": [1.0, 0.4], "tau": tau}
    if family == "Poisson":
        pm.Poisson("y", pt.exp(eta + 1), observed=rng.poisson(5, group.size))
        return truth
    pm.Normal("y", eta, pm.HalfFlat("sigma"), observed=rng.normal(size=group.size))
    return truth | {"sigma": 1.0}


def clustered(name, sizes, treated):
    """A regression that takes its rows as independent, though they share a third of their noise."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    x = np.c_[np.ones(group.size), np.isin(group, treated), np.sin(np.arange(group.size))]

    def declare(rng):
        mean = x @ pm.Flat("beta", shape=3)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rng.normal(size=group.size))
        return {"beta": [0.0, 0.5, 1.0], "sigma": np.sqrt(1.5)}

    def draw(rng, count):
        shared = np.sqrt(0.5) * rng.normal(size=(count, len(sizes)))[:, group]
        return x @ [0.0, 0.5, 1.0] + shared + rng.normal(size=shared.shape), group

    return Design(name, declare, 400, clustered=draw)


def design(name, declare, *arguments, **options):
    return Design(name, partial(declare, *arguments), **options)


DISCRETE = {"continuous": False}
DESIGNS = [
    design("log-normal, n = 5", location_scale, pm.LogNormal, 5, [0.5]),
    design("logistic, n = 9", location_scale, pm.Logistic, 9, [0.0, 1.0]),
    design("t5, n = 25", location_scale, student, 25, [0.0, 1.0]),
    design("log-normal, n = 500", location_scale, pm.LogNormal, 500, [0.5, 0.3], reps=500),
    design("gamma, n = 14", positive, "gamma", 14, [1.0, 0.4], 3.0),
    design("gamma, n = 250", positive, "gamma", 250, [1.0, 0.4], 1.5, reps=500),
    design("inverse Gaussian, n = 20", positive, "inverse Gaussian", 20, [0.0], 4.0),
    design("beta, n = 18", positive, "beta", 18, [0.3, 0.5], 12.0),
    design("heteroscedastic, n = 30", heteroscedastic, 30),
    design("Michaelis-Menten, n = 11", michaelis_menten, 11),
    design("censored exponential, n = 16", censored, "exponential", 16, [0.0, 0.4], 1.6),
    design("censored Weibull, n = 24", censored, "Weibull", 24, [0.0, 0.4], 1.4),
    design("censored log-normal, n = 45", censored, "log-normal", 45, [0.0, 0.4], 1.4),
    design("censored normal, n = 200", censored, "normal", 200, [0.5, 0.4], 1.0, reps=500),
    design("Gumbel return level, n = 15", return_level, 15),
    design("Gumbel trend, n = 60", location_scale, pm.Gumbel, 60, [2.0, 0.3]),
    design("Frechet, n = 12", frechet, 12),
    design("Pareto, n = 7", pareto, 7),
    design("Pareto, n = 400", pareto, 400),
    design("negative binomial, n = 40", counts, "negative binomial", 40, [1.5, 0.4], **DISCRETE),
    design(
        "negative binomial, n = 150",
        counts,
        "negative binomial",
        150,
        [1.0, 0.3],
        reps=500,
        **DISCRETE,
    ),
    design("beta-binomial, n = 30", counts, "beta-binomial", 30, [-0.3, 0.5], **DISCRETE),
    design("zero-inflated, n = 70", counts, "zero-inflated", 70, [1.2, 0.3], **DISCRETE),
    design("probit, n = 80", counts, "probit", 80, [0.2, 0.5, -0.3], **DISCRETE),
    design("probit, n = 500", counts, "probit", 500, [0.2, 0.4], **DISCRETE),
    design("ordinal logit, n = 50", ordinal, pm.OrderedLogistic, 50, **DISCRETE),
    design("ordinal probit, n = 300", ordinal, pm.OrderedProbit, 300, **DISCRETE),
    design("mixed, 7 unequal groups", mixed, "normal", [3, 4, 4, 5, 6, 8, 10], 1.5, reps=400),
    design("mixed, 20 groups of 3", mixed, "normal", [3] * 20, 1.2, reps=400),
    design("mixed Poisson, 10 groups", mixed, "Poisson", [4] * 10, 0.6, reps=400, **DISCRETE),
    clustered("10 equal clusters", [8] * 10, range(5)),
    clustered("16 unequal clusters, 4 treated", [3, 5, 8, 20] * 4, [0, 5, 10, 15]),
]

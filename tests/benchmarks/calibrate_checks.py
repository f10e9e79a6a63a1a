"""How often `Fit.check` rejects right models, and wrong ones, at the 5% level.

    python tests/benchmarks/calibrate_checks.py [PATTERN ...]

Each data set is drawn by NumPy, with predictors of its own, and not by the model. To save
time, checks that refit use 99 data sets and not 399: 5% is a whole rank of either.
"""

import argparse
import warnings
from fnmatch import fnmatch

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import ppmle
from ppmle.inference.checking.checks import FAILED_P

DESIGNS = {}


def design(name, declare, draw, n, sets=400):
    """`draw(rng, x, w)` gives the response, or a dict of it and of other arrays."""
    DESIGNS[f"{name}, n = {n:,}"] = declare, draw, n, sets


def line(data):
    return pm.Normal("a") + pm.Normal("b") * data["x"] + pm.Normal("c") * data["w"]


def normal(data):
    pm.Normal("y", line(data), pm.HalfNormal("sigma"), observed=data["y"])


def poisson(data):
    pm.Poisson("y", pm.math.exp(line(data)), observed=data["y"])


def logit(data):
    pm.Bernoulli("y", logit_p=line(data), observed=data["y"])


def binomial(data):
    pm.Binomial("y", 12, logit_p=line(data), observed=data["y"])


def negative_binomial(data):
    pm.NegativeBinomial("y", pm.math.exp(line(data)), pm.HalfNormal("k"), observed=data["y"])


def gamma(data):
    shape = pm.HalfNormal("shape")
    pm.Gamma("y", shape, shape / pm.math.exp(line(data)), observed=data["y"])


def weibull(data):
    life = pm.Weibull.dist(pm.HalfNormal("shape"), pm.math.exp(line(data)))
    pm.Censored("y", life, None, data["upper"], observed=data["y"])


def grouped(data):
    size = len(data["x"].get_value())
    effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=size // 5)
    return line(data) + effects[np.arange(size) // 5]


def mixed_normal(data):
    pm.Normal("y", grouped(data), pm.HalfNormal("sigma"), observed=data["y"])


def mixed_poisson(data):
    pm.Poisson("y", pm.math.exp(grouped(data)), observed=data["y"])


def autoregression(data):
    rho, first = pm.Normal("rho", shape=2), pm.Normal.dist(0, 5)
    pm.AR("y", rho, pm.HalfNormal("sigma"), constant=True, init_dist=first, observed=data["y"])


def process(data):
    cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, pm.HalfNormal("ell"))
    gp = pm.gp.Marginal(cov_func=cov)
    gp.marginal_likelihood("y", data["x"][:, None], data["y"], pm.HalfNormal("sigma"))


def eta(x, w):
    return 0.6 + 0.5 * x - 0.4 * w


def effects(rng, x, sd):
    return rng.normal(0, sd, x.size // 5).repeat(5)


def censor(rng, life):
    stop = rng.uniform(0, 5, life.size)
    return {"y": np.minimum(life, stop), "upper": np.where(life < stop, np.inf, stop)}


def series(rng, x, *rho):
    y = rng.normal(size=x.size)
    for t in range(2, x.size):
        y[t] += 0.3 + np.dot(rho, y[[t - 1, t - 2]])
    return y


def smooth(rng, x):
    r = 3**0.5 * np.abs(x[:, None] - x) / 1.2
    return rng.multivariate_normal(0 * x, (1 + r) * np.exp(-r) + 0.1 * np.eye(x.size))


def gaussian(rng, x, w):
    return rng.normal(eta(x, w))


def counts(rng, x, w):
    return rng.poisson(np.exp(eta(x, w)))


def overdispersed(rng, x, w, k=3):
    return rng.poisson(np.exp(eta(x, w)) * rng.gamma(k, 1 / k, x.size))


def lifetimes(rng, x, w):
    return censor(rng, np.exp(eta(x, w)) * rng.weibull(1.4, x.size))


def flips(rng, log_odds, n=1):
    return rng.binomial(n, expit(log_odds))


design("normal", normal, gaussian, 25, 1000)
design("Poisson", poisson, counts, 60, 1000)
design("logit", logit, lambda r, x, w: flips(r, eta(x, w)), 160)
design("binomial", binomial, lambda r, x, w: flips(r, eta(x, w) - 1.5, 12), 50)
design("gamma", gamma, lambda r, x, w: r.gamma(2.5, np.exp(eta(x, w)) / 2.5), 60)
design("negative binomial", negative_binomial, lambda r, x, w: overdispersed(r, x, w, 1.5), 150)
design("censored Weibull", weibull, lifetimes, 100)
design("Poisson", poisson, counts, 4000, 600)
design("mixed normal", mixed_normal, lambda r, x, w: gaussian(r, x, w) + effects(r, x, 0.8), 150)
design("mixed Poisson", mixed_poisson, lambda r, x, w: counts(r, x + effects(r, x, 1.2), w), 200)
design("AR(1)", autoregression, lambda r, x, w: series(r, x, 0.8, 0), 120, 1000)
design("Gaussian process", process, lambda r, x, w: smooth(r, x), 70)

WRONG = {
    "overdispersed Poisson": (poisson, overdispersed),
    "Poisson with 15% extra zeros": (
        poisson,
        lambda r, x, w: counts(r, x + 1.5, w) * (r.random(x.size) > 0.15),
    ),
    "normal with t(3) errors": (normal, lambda r, x, w: eta(x, w) + r.standard_t(3, x.size)),
    "normal with a growing sd": (normal, lambda r, x, w: r.normal(eta(x, w), np.exp(0.35 * x))),
    "logit without its square": (logit, lambda r, x, w: flips(r, eta(x, w) - 0.7 * x**2)),
    "Weibull for a log-normal": (weibull, lambda r, x, w: censor(r, r.lognormal(eta(x, w)))),
    "overdispersed mixed Poisson": (
        mixed_poisson,
        lambda r, x, w: overdispersed(r, x + effects(r, x, 1.4), w),
    ),
    "AR(1) for an AR(2)": (autoregression, lambda r, x, w: series(r, x, 0.4, 0.35)),
}
for name, pair in WRONG.items():
    design(f"wrong: {name}", *pair, 150, 100)


def p_values(declare, draw, n, sets, rng):
    """A row for each data set."""

    def data_set():
        x, w = rng.normal(size=n), rng.integers(0, 2, n).astype(float)
        drawn = draw(rng, x, w)
        return {"x": x, "w": w} | (drawn if isinstance(drawn, dict) else {"y": drawn})

    with pm.Model() as model:
        declare({name: pm.Data(f"{name}_data", values) for name, values in data_set().items()})
    prepared, rows = ppmle.prepare(model), []
    reps = 99 if n < 1000 else None  # by default, large data get no refits
    for _ in range(sets):
        pm.set_data({f"{name}_data": values for name, values in data_set().items()}, model=model)
        rows.append(ppmle.fit_mle(prepared).check(reps=reps)["p_value"])
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seed", type=int, default=2027)
    asked = parser.parse_args()
    warnings.simplefilter("ignore", ppmle.FitWarning)
    for number, (name, parts) in enumerate(DESIGNS.items()):
        if any(fnmatch(name, pattern) for pattern in asked.patterns):
            table = p_values(*parts, np.random.default_rng([asked.seed, number]))
            rates = 100 * (table <= 0.05).sum() / table.count()
            cells = "  ".join(f"{check} {rate:.1f}" for check, rate in rates.items())
            flagged = 100 * (table["overall"] <= FAILED_P).mean()
            print(f"{name}, {len(table):,} sets: {cells}  flagged {flagged:.1f}", flush=True)


if __name__ == "__main__":
    main()

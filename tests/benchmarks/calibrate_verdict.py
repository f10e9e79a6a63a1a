"""How often the verdict approves a Wald interval that undercovers, or rejects a good one.

Each design is a model at known values. Many data sets give each parameter's true coverage, and
the first of them are judged by the code that the verdict uses. With --quoted, a few small designs
also go through the whole of the advice, to find the coverage of the interval that it quotes.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm

import ppmle
from ppmle.arguments import MonteCarlo
from ppmle.comparison.extras import Inquiry
from ppmle.comparison.interval_choice import advise
from ppmle.comparison.omissions import Omissions
from ppmle.inference.information.covariance import OBSERVED
from ppmle.inference.intervals.signed_root import profiled_shape
from ppmle.inference.resampling.refit import refit
from ppmle.inference.resampling.replicates import simulated_batches
from ppmle.inference.solution.estimates import estimates_at
from ppmle.inference.solution.solve import solve
from ppmle.model_file import load_model

Z = 1.959964
BAD, GOOD = 0.92, 0.94


def regression(family, n, p, size):
    rng = np.random.default_rng(n + p)
    x = np.c_[np.ones(n), rng.standard_normal((n, p - 1))]
    truth = {"beta": size * np.resize([0.0, 1.0, -1.0], p) if p > 1 else [size]}
    with pm.Model() as model:
        mean = x @ pm.Flat("beta", shape=p)
        if family == "logit":
            pm.Bernoulli("y", logit_p=mean, observed=rng.integers(2, size=n))
        elif family == "Poisson":
            pm.Poisson("y", pm.math.exp(mean), observed=rng.poisson(2, n))
        else:
            latent, y = pm.Normal.dist(mean, pm.HalfFlat("sigma")), rng.standard_normal(n)
            lower = 0.0 if family == "tobit" else None
            pm.Censored("y", latent, lower=lower, upper=None, observed=np.abs(y))
            truth["sigma"] = 1.0
    return f"{family}, n = {n}, p = {p}", model, truth


def one_sample(family, n):
    rng = np.random.default_rng(n)
    with pm.Model() as model:
        if family == "Bernoulli":
            truth = {"p": 0.1}
            pm.Bernoulli("y", pm.Uniform("p"), observed=np.arange(n) % 2)
        else:
            truth = {"a": 2.0, "b": 3.0}
            distribution = {"gamma": pm.Gamma, "Weibull": pm.Weibull}[family]
            distribution("y", pm.HalfFlat("a"), pm.HalfFlat("b"), observed=rng.gamma(2, size=n))
    return f"{family}, n = {n}", model, truth


def challenger():
    return "Challenger", load_model("challenger").build(), {"intercept": 15.04, "slope": -0.2322}


def designs():
    yield challenger()
    for n, p in ((6, 1), (12, 2), (30, 2), (40, 8), (100, 3), (100, 12), (400, 3)):
        yield regression("normal", n, p, 1.0)
    for n, p, size in ((40, 2, 1.0), (100, 3, 1.0), (100, 15, 0.8), (600, 3, 1.0)):
        yield regression("logit", n, p, size)
    for n, p in ((15, 2), (100, 4)):
        yield regression("Poisson", n, p, 0.5)
    for n, p in ((25, 3), (300, 3)):
        yield regression("tobit", n, p, 1.0)
    for family, sizes in (
        ("Bernoulli", (25, 60, 600)),
        ("gamma", (15, 200)),
        ("Weibull", (10, 150)),
    ):
        for n in sizes:
            yield one_sample(family, n)


def judged(name, model, truth, reps, verdicts):
    """For each parameter, its Wald interval's coverage and how often it is approved."""
    fit = ppmle.fit_mle(model)
    solution, density = fit.solution, fit.solution.density
    point, rng = density.start(truth), np.random.default_rng(1)
    values = density.quantities.values(point[None])[0]
    entries, covered, approved = np.arange(len(values)), [], []
    for batch in simulated_batches(density, point, reps, rng):
        maxima = refit(solution, batch, point)
        reading = estimates_at(density.quantities, maxima)
        covered.append(np.abs(reading.estimate - values) <= Z * reading.se)
        if not len(approved):
            approved = np.zeros((min(verdicts, batch.count), len(values)), bool)
            regular = np.flatnonzero(maxima.regular[: len(approved)])
            objective = batch.objective.take(regular)
            shape = profiled_shape(solution, objective, maxima[regular], entries, Z)
            approved[regular] = shape.holds(0.95)
    columns = {
        "design": name,
        "parameter": density.quantities.labels.entries,
        "coverage": np.concatenate(covered).mean(axis=0),
        "approved": np.mean(approved, axis=0),
    }
    return pd.DataFrame(columns)


def quoted(name, model, truth, count):
    """The coverage of Wald's interval and of the quoted one, on the same data sets."""
    fit = ppmle.fit_mle(model)
    density, hits = fit.solution.density, []
    point = density.start(truth)
    values = density.quantities.values(point[None])[0]
    batch = next(simulated_batches(density, point, count, np.random.default_rng(2)))
    for index in range(count):
        data = density.data._replace(responses=tuple(x[index] for x in batch.data.responses))
        solution = solve(replace(density, data=data), point, explore=False)
        entries = np.arange(len(values))
        refit = replace(fit, solution=solution)
        inquiry = Inquiry(refit, OBSERVED, MonteCarlo(400, index), Omissions())
        table = advise(inquiry, entries, 0.95).table
        wald = np.abs(solution.estimate - values) <= Z * solution.se
        hits.append([wald, (table["lower"] <= values) & (values <= table["upper"])])
    wald, ours = np.mean(hits, axis=0)
    columns = {"design": name, "parameter": density.quantities.labels.entries}
    return pd.DataFrame(columns | {"wald": wald, "quoted": ours})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=4000, help="data sets for each true coverage")
    parser.add_argument("--verdicts", type=int, default=100, help="data sets judged")
    parser.add_argument("--quoted", type=int, default=0, help="data sets for the quoted interval")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.quoted:
        small = regression("normal", 6, 1, 1.0), regression("normal", 20, 5, 1.0)
        print(pd.concat(quoted(*design, options.quoted) for design in small).to_string(index=False))
        return
    table = pd.concat(judged(*design, options.reps, options.verdicts) for design in designs())
    print(table.round(3).to_string(index=False))
    print(f"\n{table['design'].nunique()} designs, {len(table)} parameters")
    for label, rows in (
        (f"under {BAD:.0%}", table["coverage"] < BAD),
        (f"{BAD:.0%} to {GOOD:.0%}", table["coverage"].between(BAD, GOOD, "left")),
        (f"{GOOD:.0%} or more", table["coverage"] >= GOOD),
    ):
        share = table["approved"][rows].mean()
        print(f"True coverage {label}: {rows.sum()} parameters, approved {share:.1%} of the time")


if __name__ == "__main__":
    main()

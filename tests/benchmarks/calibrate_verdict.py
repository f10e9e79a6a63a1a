"""How often each tail of the interval to quote misses, and the verdict on Wald's is wrong.

An interval holds the truth if its statistic at the truth is within its critical values, so no limit
is searched for. Each data set is judged by the verdict's own rule. Two steps are left out: the test
of the model, which wrongly sends 1% of data sets to the sandwich, and, without --bootstrap, the
bootstrap that replaces r* where that misses.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
from calibration_designs import DESIGNS

import ppmle
from ppmle.arguments import critical_z, stream
from ppmle.bridge.simulation.responses import with_responses
from ppmle.inference.information.clusters import Clusters
from ppmle.inference.information.covariance import CovarianceType, fit_covariance
from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.intervals.small_sample import LEAST_DOUBTFUL, law_at, rstar_misses
from ppmle.inference.intervals.wald_check import SIDES, WaldRoots
from ppmle.inference.resampling.refit import Truth, lr_at_truth
from ppmle.inference.resampling.replicates import Replicates, simulated_batches
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.optimise.multistart import Search

Z, TAIL, BAND, BAD = critical_z(0.95), 0.025, (0.015, 0.035), 0.92
IN_DOUBT = 0.5  # further than this from its critical value, r* and the bootstrap agree


def solution_of(batch, maxima, item):
    """One data set's fit, for a model with no random effects."""
    data = batch.data._replace(responses=tuple(y[item] for y in batch.data.responses))
    density, point = replace(batch.density, data=data), maxima.point[item]
    search = Search(maxima[item : item + 1], ())
    return Solution(density, Fixed.parse(density, None), np.ones(point.size, bool), search, point)


def judged(batch, truth, bootstrap):
    """For each data set and entry: Wald's statistic, the quoted one, and whether it is Wald's."""
    fixed, entries = Fixed.parse(batch.density, None), np.arange(truth.values.size)
    maxima, estimates, lr = lr_at_truth(batch, truth, fixed, entries[:, None])
    errors = truth.values - estimates.estimate
    wald, quoted = errors / estimates.se, np.copysign(np.sqrt(lr), errors)
    approved = np.zeros(wald.shape, bool)
    sets, which = np.nonzero(maxima.regular[:, None] & np.isfinite(wald))
    limits = estimates.estimate[sets, which, None] + SIDES * Z * estimates.se[sets, which, None]
    values = np.column_stack([limits, truth.values[which]])
    roots = SignedRoots.of_replicates(batch, fixed, maxima, estimates)
    found = roots.at(np.repeat(which, 3), values.ravel(), np.repeat(sets, 3))
    plain, best = found.plain.reshape(-1, 3), found.best.reshape(-1, 3)
    holds = approved[sets, which] = WaldRoots(plain[:, :2] * SIDES, best[:, :2] * SIDES).holds(Z)
    quoted[sets, which] = np.where(holds, wald[sets, which], best[:, 2])
    doubtful = (np.abs(best - plain)[:, 2] > LEAST_DOUBTFUL) & ~holds
    doubtful &= (np.abs(np.abs(best[:, 2]) - Z) < IN_DOUBT) & (not batch.density.is_marginal)
    for i in np.flatnonzero(doubtful & bootstrap):
        solution, side = solution_of(batch, maxima, sets[i]), np.sign(best[i, 2])
        law = law_at(solution, which[i], found.points[3 * i + 2], True, side, Z)
        # r* is taken to be as far from r at its limit as it is here, near that limit.
        if rstar_misses(law, Z + side * (plain[i, 2] - best[i, 2]), Z):
            quoted[sets[i], which[i]] = side * (Z + side * plain[i, 2] - law.quantile(TAIL))
    return wald, quoted, approved


def judged_with_clusters(batch, truth, groups):
    """The same, where the interval to quote is always the clustered one."""
    fixed = Fixed.parse(batch.density, None)
    maxima, estimates, _ = lr_at_truth(batch, truth, fixed, np.empty((0, 1), int))
    wanted, errors = CovarianceType("sandwich", Clusters(groups)), truth.values - estimates.estimate
    solutions = (solution_of(batch, maxima, item) for item in range(batch.count))
    reach = np.array([fit_covariance(x, wanted).half_widths(x, 0.95) for x in solutions])
    return errors / estimates.se, Z * errors / reach, np.zeros(errors.shape, bool)


def run(design, scale, bootstrap):
    """A row for each parameter. A data set with no interval counts as a miss in both tails."""
    rng, reps = stream(2027, design.name), int(design.reps * scale)
    with pm.Model() as model:
        true = design.declare(rng)
    density = ppmle.prepare(model).likelihood()
    point = density.start(true)
    truth = Truth(point, density.quantities.values(point[None])[0], point)
    if design.clustered:
        responses, groups = design.clustered(rng, reps)
        batch = Replicates(density, reps, *with_responses(density, (responses,), None))
        parts = [judged_with_clusters(batch, truth, groups)]
    else:
        parts = [judged(x, truth, bootstrap) for x in simulated_batches(density, point, reps, rng)]
    wald, quoted, approved = map(np.concatenate, zip(*parts, strict=True))
    columns = {
        "design": design.name,
        "parameter": density.quantities.labels.entries,
        "continuous": design.continuous,
        "clustered": design.clustered is not None,
        "reps": reps,
        "wald_lower": np.mean(~(wald >= -Z), axis=0),
        "wald_upper": np.mean(~(wald <= Z), axis=0),
        "wald_covers": np.mean(np.abs(wald) <= Z, axis=0),
        "approved": approved.mean(axis=0),
        "lower": np.mean(~(quoted >= -Z), axis=0),
        "upper": np.mean(~(quoted <= Z), axis=0),
    }
    return pd.DataFrame(columns)


def within_band(table, columns, errors):
    """Whether both tails are in the band, once that is widened by so many Monte Carlo errors."""
    low, high = (
        edge + side * errors * np.sqrt(edge * (1 - edge) / table["reps"])
        for edge, side in zip(BAND, SIDES, strict=True)
    )
    return table[columns[0]].between(low, high) & table[columns[1]].between(low, high)


def summarise(table):
    print(f"\n{table['design'].nunique()} designs, {len(table)} parameters")
    for label, rows in table.groupby(
        table["continuous"].map({True: "Continuous", False: "Discrete"})
    ):
        quoted, wald = ["lower", "upper"], ["wald_lower", "wald_upper"]
        print(
            f"{label}: {len(rows)} parameters. Both tails within 1.5% to 3.5%, allowing two Monte "
            f"Carlo errors: quoted {within_band(rows, quoted, 2).sum()}, Wald's "
            f"{within_band(rows, wald, 2).sum()}. Allowing none: quoted "
            f"{within_band(rows, quoted, 0).sum()}. "
            f"Mean tails: {rows[quoted].mean().round(4).tolist()}"
        )
    table = table[~table["clustered"]]
    classes = {
        f"cover under {BAD:.0%}": table["wald_covers"] < BAD,
        "are right in both tails": within_band(table, ["wald_lower", "wald_upper"], 0),
    }
    for label, rows in classes.items():
        shares = table["approved"][rows]
        print(
            f"Wald intervals that {label}: {len(shares)} parameters, approved in "
            f"{shares.mean():.1%} of data sets (from {shares.min():.1%} to {shares.max():.1%})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the designs whose names hold these")
    parser.add_argument("--scale", type=float, default=1, help="times each design's data sets")
    parser.add_argument("--bootstrap", action="store_true", help="about ten times as slow")
    options, tables = parser.parse_args(), []
    for design in DESIGNS:
        if not options.names or any(name in design.name for name in options.names):
            started = time.process_time()
            with np.errstate(all="ignore"):
                tables.append(run(design, options.scale, options.bootstrap))
            print(f"{design.name}: {time.process_time() - started:.0f} CPU s")
            print(tables[-1].drop(columns="design").round(4).to_string(index=False), flush=True)
    summarise(pd.concat(tables, ignore_index=True))


if __name__ == "__main__":
    main()

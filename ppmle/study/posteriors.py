"""The posterior of simulated data sets, beside the Laplace approximation at their MLE."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import ndtr, softmax

from ppmle.bridge.density.density import Density
from ppmle.bridge.simulation.responses import with_responses
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Floats, Objective
from ppmle.numerics.optimise.local import maximise
from ppmle.study.curves import samples
from ppmle.study.setup.design import Design
from ppmle.study.setup.plan import Plan
from ppmle.study.summaries.tables import Cell

EDGES = np.linspace(-5, 5, 41)  # in standard errors from the MLE
_SETS, _NODES, _LEAST_NODES = 5, 2048, 200


@dataclass(frozen=True)
class Closeness:
    """One entry's marginal posterior, for the middling one of a few data sets."""

    masses: Floats  # between the EDGES
    distance: float  # total variation, from the normal


def posterior_closeness(plan: Plan, cell: Cell) -> Closeness | None:
    """None where the data sets have no regular MLE, or the posterior is too far from normal."""
    design = next(design for design in plan.designs if design.n == cell.n)
    posterior, sample = _posterior(plan, design), next(samples(plan, design))
    if sample.rows is not None and posterior.rows is None:
        raise NotApplicable("The priors depend on the rows of the data.")
    record = cell.replicates.isel(n=cell.row, parameter=cell.column)
    usable = np.flatnonzero((record["rep"].values < sample.count) & (record["se"].values > 0))
    record = record.isel(rep=usable[:_SETS])
    if not record.sizes["rep"]:
        return None
    data = with_responses(posterior, sample.data.responses, sample.rows)
    objective = posterior.replicates(sample.count, *data).take(record["rep"].values)
    starts = np.tile(plan.spec.truth.start, (record.sizes["rep"], 1))
    modes, entry = maximise(objective, starts, tolerance=1e-6), plan.spec.entries[cell.column]
    found = []
    for item in np.flatnonzero(modes.regular):
        one = objective.take(np.full(_NODES, item))
        values, weights = _quadrature(
            design.density, one, modes.point[item], modes.cov_factor[item], entry
        )
        if 1 / (weights**2).sum() >= _LEAST_NODES:
            z = (values - record["estimate"].values[item]) / record["se"].values[item]
            masses = np.histogram(z, EDGES, weights=weights)[0]
            inside = np.abs(masses - np.diff(ndtr(EDGES))).sum()
            found.append(Closeness(masses, float(inside + 1 - masses.sum()) / 2))
    return sorted(found, key=lambda x: x.distance)[len(found) // 2] if found else None


def _posterior(plan: Plan, design: Design) -> Density:
    likelihood = design.density
    if plan.spec.fixed.entries.size:
        raise NotApplicable("The fits hold some values, and the posterior does not.")
    posterior = design.fitted.prepared.posterior()
    if posterior.space.variables != likelihood.space.variables:
        raise NotApplicable(
            "The posterior is over the random effects too: ppmle.compare samples it."
        )
    if not all(np.array_equal(x, posterior.shared[v]) for v, x in likelihood.shared.items()):
        raise NotApplicable("The model's data have been changed since the study was run.")
    return posterior


def _quadrature(
    density: Density, objective: Objective, mode: Floats, cov_factor: Floats, entry: int
) -> tuple[Floats, Floats]:
    """The entry's values at Sobol nodes with heavy tails around the mode, and their weights.

    The first axis is turned along the entry, so that its marginal is nearly free of noise.
    """
    gradient = density.quantities.slopes(mode[None])[1][0, entry] @ cov_factor
    turn = np.linalg.qr(gradient[:, None], mode="complete").Q
    spread = stats.t(np.r_[3, np.full(mode.size - 1, 2 + mode.size)], scale=1.1)
    nodes = spread.ppf(stats.qmc.Sobol(mode.size, rng=0).random(_NODES))
    points = mode + nodes @ (cov_factor @ turn).T
    with np.errstate(all="ignore"):
        heights = np.nan_to_num(objective.value(points), nan=-np.inf, neginf=-np.inf)
        values = density.quantities.values(points)[:, entry]
    return values, softmax(heights - spread.logpdf(nodes).sum(axis=1))

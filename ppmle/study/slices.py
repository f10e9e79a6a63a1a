"""A simulated data set's log-likelihood and posterior in one entry, beside their normal limits."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import ndtr, softmax

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import CompiledObjective
from ppmle.bridge.density.target import LIKELIHOOD_KINDS
from ppmle.errors import NotApplicable
from ppmle.inference.resampling.refit import HEIGHT_TOLERANCE
from ppmle.inference.solution.budget import affordable
from ppmle.inference.solution.constraints import constrain
from ppmle.numerics.objective import Floats, Indices, Objective
from ppmle.numerics.optimise.local import maximise
from ppmle.study.setup.design import Design, Sample
from ppmle.study.setup.plan import Plan, Specification
from ppmle.study.summaries.measures import Errors
from ppmle.study.summaries.tables import Cell

# Both in standard errors from the MLE.
OFFSETS = np.linspace(-4, 4, 33)  # where the log-likelihood is taken
EDGES = np.linspace(-5, 5, 41)  # of the bins of a posterior

_MOST_SETS = 5  # of which the middling one is shown
_SHARE = 0.25  # of the budget for optional work, at each size
_REFITS_A_SET = 100  # about what one data set's two curves cost
_HAIR = 1e-6  # on each side of the MLE, where rounding could step off a jump
_NODES, _LEAST_NODES = 4096, 400  # of the importance sample, and the least that must count


@dataclass(frozen=True)
class FittedSets:
    """Some data sets of a sample, with the MLE of one entry in each and its standard error."""

    design: Design
    spec: Specification
    sample: Sample
    items: Indices
    entry: int
    estimates: Floats
    units: Floats  # the standard errors or, where no data set has one, the sd of the estimates
    regular: bool  # whether they are standard errors

    @classmethod
    def first(
        cls,
        design: Design,
        spec: Specification,
        sample: Sample,
        column: int,
        fits: tuple[Floats, Floats],
    ) -> "FittedSets | None":
        """The first usable ones. `fits` are estimates and errors, those of `sample` first."""
        estimates, se = fits
        regular = bool((se > 0).any())
        units = se if regular else np.full(se.size, Errors(estimates).sd[0])
        count = np.clip(affordable(_REFITS_A_SET * design.refit_cost, _SHARE), 1, _MOST_SETS)
        items = np.flatnonzero((np.isfinite(estimates) & (units > 0))[: sample.count])[: int(count)]
        if not items.size:
            return None
        entry = int(spec.entries[column])
        return cls(design, spec, sample, items, entry, estimates[items], units[items], regular)

    @classmethod
    def of(cls, plan: Plan, cell: Cell) -> "FittedSets | None":
        """The same for a size that the study has recorded."""
        design = next(design for design in plan.designs if design.n == cell.n)
        fits = cell.recorded("estimate"), cell.recorded("se")
        return cls.first(design, plan.spec, next(plan.samples(design)), cell.column, fits)

    def only(self, position: int) -> "FittedSets":
        one = [position]
        return replace(
            self, items=self.items[one], estimates=self.estimates[one], units=self.units[one]
        )


@dataclass(frozen=True)
class Marginal:
    """The entry's posterior and its Laplace approximation, as masses between the `EDGES`."""

    masses: Floats
    laplace: Floats

    @property
    def from_laplace(self) -> float:
        return total_variation(self.masses, self.laplace)

    @property
    def from_normal(self) -> float:
        """Its distance from the MLE's normal approximation."""
        return total_variation(self.masses, np.diff(ndtr(EDGES)))


def total_variation(first: Floats, second: Floats) -> float:
    """Between two sets of masses, with whatever lies beyond them as one more bin."""
    return float(np.abs(first - second).sum() + abs(first.sum() - second.sum())) / 2


@np.errstate(all="ignore")
def profile_logliks(sets: FittedSets) -> Floats:
    """A row for each data set, at the `OFFSETS`, less its maximum. NaN outside the support."""
    slopes = sets.design.density.quantities.slopes(sets.spec.truth.start[None])[1]
    if not slopes[0, sets.entry].any():
        raise NotApplicable("At the true value this entry does not move with the parameters.")
    offsets = np.r_[OFFSETS, -_HAIR, _HAIR]
    values = (sets.estimates[:, None] + np.outer(sets.units, offsets)).reshape(-1, 1)
    held = constrain(
        sets.design.density,
        sets.sample.objective.take(np.repeat(sets.items, offsets.size)),
        np.tile(sets.spec.truth.start, (len(values), 1)),
        *sets.spec.fixed.beside(np.full(values.shape, sets.entry), values),
    )
    heights = np.full(len(values), np.nan)
    if (inside := np.flatnonzero(held.reached)).size:
        objective, starts = held.objective.take(inside), held.starts[inside]
        if (free := held.free[inside]).any():
            tops = maximise(objective, starts, free, tolerance=HEIGHT_TOLERANCE, value_only=True)
            heights[inside] = tops.supremum
        else:
            heights[inside] = objective.value(starts)
    curves = np.where(np.isfinite(heights), heights, np.nan).reshape(-1, offsets.size)
    curves[:, OFFSETS.size // 2] = np.fmax.reduce(curves[:, -2:], axis=1)
    return curves[:, :-2] - np.fmax.reduce(curves, axis=1)[:, None]


def marginals(sets: FittedSets) -> list[Marginal | None]:
    """None for a data set whose posterior is too far from normal to be integrated from its mode."""
    design, sample = sets.design, sets.sample
    posterior = _posterior(design, sets.spec)
    if sample.rows is not None and posterior.rows is None:
        raise NotApplicable("The priors depend on the rows of the data.")
    objective = _Sum(sample.objective.take(sets.items), _log_prior(posterior))
    starts = np.tile(sets.spec.truth.start, (sets.items.size, 1))
    modes = maximise(objective, starts, tolerance=1e-6)
    found: list[Marginal | None] = [None] * sets.items.size
    for item in np.flatnonzero(modes.regular):
        one = objective.take(np.full(_NODES, item))
        values, *weights = _weighted_nodes(
            design.density, one, modes.point[item], modes.cov_factor[item], sets.entry
        )
        if 1 / (weights[0] ** 2).sum() >= _LEAST_NODES:
            z = (values - sets.estimates[item]) / sets.units[item]
            found[item] = Marginal(*(np.histogram(z, EDGES, weights=x)[0] for x in weights))
    return found


@dataclass(frozen=True)
class _Sum(Objective):
    """A batch of log-likelihoods, each plus the one log prior."""

    likelihoods: Objective
    prior: Objective

    def take(self, items: Indices) -> "_Sum":
        return _Sum(self.likelihoods.take(items), self.prior)

    def value(self, points: Floats) -> Floats:
        return self.likelihoods.value(points) + self.prior.value(points)

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        ours, theirs = (x.derivatives(points, basis) for x in (self.likelihoods, self.prior))
        return ours[0] + theirs[0], ours[1] + theirs[1], ours[2] + theirs[2]

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        ours, theirs = (x.value_and_grad(points) for x in (self.likelihoods, self.prior))
        return ours[0] + theirs[0], ours[1] + theirs[1]


def _log_prior(posterior: Density) -> Objective:
    """With its Jacobian. It is compiled once, where a posterior would be at every sample size."""
    data = posterior.data if posterior.rows is None else posterior.take_rows(np.arange(1))
    weights = [np.array(float(x.kind not in LIKELIHOOD_KINDS)) for x in posterior.target.terms]
    return CompiledObjective(posterior.kernel, [data._replace(weights=tuple(weights))])


def _posterior(design: Design, spec: Specification) -> Density:
    likelihood = design.density
    if spec.fixed.entries.size:
        raise NotApplicable("The fits hold some values, and the posterior does not.")
    posterior = design.fitted.prepared.posterior()
    if posterior.space.variables != likelihood.space.variables:
        raise NotApplicable(
            "The posterior is over the random effects too: ppmle.compare samples it."
        )
    if not all(np.array_equal(x, posterior.shared[v]) for v, x in likelihood.shared.items()):
        raise NotApplicable("The model's data have been changed since the study was run.")
    return posterior


def _weighted_nodes(
    density: Density, objective: Objective, mode: Floats, cov_factor: Floats, entry: int
) -> tuple[Floats, Floats, Floats]:
    """The entry's values at Sobol nodes with heavy tails around the mode, and their weights under
    the posterior and under the Gaussian at its mode.

    The first axis is turned along the entry, so that its marginal is nearly free of noise.
    """
    gradient = density.quantities.slopes(mode[None])[1][0, entry] @ cov_factor
    turn = np.linalg.qr(gradient[:, None], mode="complete").Q
    spread = stats.t(np.r_[3, np.full(mode.size - 1, 2 + mode.size)], scale=1.1)
    nodes = spread.ppf(stats.qmc.Sobol(mode.size, rng=0).random(_NODES))
    points, proposal = mode + nodes @ (cov_factor @ turn).T, spread.logpdf(nodes).sum(axis=1)
    with np.errstate(all="ignore"):
        heights = np.nan_to_num(objective.value(points), nan=-np.inf, neginf=-np.inf)
        values = density.quantities.values(points)[:, entry]
    return values, softmax(heights - proposal), softmax(-(nodes**2).sum(axis=1) / 2 - proposal)

"""The likelihood ratio's distribution by simulation, for maxima where no chi-square applies."""

import numpy as np

from ppmle.inference.resampling.replicates import Replicates, simulated_batches
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.shor import axis_scales


def interior_point(solution: Solution) -> Floats:
    """The maximum, drawn back from any edge or limit, where a search would see no slope."""
    return np.where(solution.maxima.recession[0] != 0, solution.density.start(), solution.point)


def generic_point(solution: Solution) -> Floats:
    """A point beside `interior_point`, off any symmetry that could hide a quantity's slope."""
    point = interior_point(solution)
    se = np.linalg.norm(solution.cov_factor, axis=1)
    return point + 0.1 * np.cos(1 + np.arange(point.size)) * np.where(
        se > 0, np.minimum(se, 1), 0.1
    )


def constant(solution: Solution) -> Flags:
    """For each quantity, whether the model or `fixed=` leaves it only one value."""
    density, near = solution.density, generic_point(solution)
    points = np.array([near, near + 7 * (interior_point(solution) - near)])
    with np.errstate(all="ignore"):
        values = density.quantities.values(solution.constrain(density.objective(), points).starts)
        change = np.abs(values[1] - values[0])
        moves = change[density.parameters & (change > 1e-12 * np.abs(values[0]))]
        return change <= 1e-12 * (np.abs(values[0]) + moves.min(initial=1.0))


def refit(
    solution: Solution,
    batch: Replicates,
    starts: Floats | None = None,
    entries: Indices | None = None,
    values: Floats | None = None,
    *,
    value_only: bool = False,
) -> Maxima:
    """Each data set's maximum, with the solution's fixed values held, and `entries` as well."""
    starts = interior_point(solution) if starts is None else starts
    starts = np.array(np.broadcast_to(starts, (batch.count, solution.point.size)))
    held = solution.constrain(batch.objective, starts, entries, values)
    return maximise(
        held.objective,
        held.starts,
        held.free,
        cov_factor=solution.warm_cov_factor,
        tolerance=1e-8 if value_only else 1e-12,
        value_only=value_only,
    )


def has_jump(solution: Solution) -> bool:
    """Whether the likelihood is discontinuous near its maximum, and does not merely have kinks."""
    rough = np.flatnonzero(solution.maxima.nonsmooth[0])
    if not rough.size:
        return False
    point = solution.maxima.point
    objective = solution.constrain(solution.density.objective(), point).objective
    scales = axis_scales(objective, point, solution.maxima.value)[0]
    reach = 2 * np.vstack([np.diag(scales)[rough], -np.diag(scales)[rough]])
    near, far = np.repeat(point, len(reach), axis=0), point + reach
    with np.errstate(all="ignore"):
        at_near, at_far = objective.value(near), objective.value(far)
        # Halving towards the larger change leaves nothing of a slope, and all of a jump.
        for _ in range(30):
            middle = (near + far) / 2
            value = objective.value(middle)
            first = ~np.isfinite(value) | (np.abs(value - at_near) > np.abs(at_far - value))
            far[first], at_far[first] = middle[first], value[first]
            near[~first], at_near[~first] = middle[~first], value[~first]
        return not (np.abs(at_far - at_near) < 1e-4).all()


def at_jump(solution: Solution, entries: Indices) -> Flags:
    """Whether each entry moves with a parameter at which the likelihood jumps."""
    rough = np.isin(solution.state[entries], (State.NONSMOOTH, State.NONREGULAR_SE))
    return rough & (rough.any() and not solution.maxima.unbounded[0] and has_jump(solution))


def simulated_cutoffs(
    solution: Solution, groups: Indices, probability: float, reps: int, rng: np.random.Generator
) -> Floats:
    """For each row of entries, a quantile of its LR statistic in data drawn from the fit."""
    truth = solution.quantities.values(solution.maxima.point)[0]
    statistics = []
    for batch in simulated_batches(solution.density, solution.point, reps, rng):
        best = refit(solution, batch, solution.point, value_only=True).supremum
        held = [
            refit(solution, batch, solution.point, one, truth[one], value_only=True).supremum
            for one in groups[:, None]
        ]
        statistics.append(2 * (best - np.array(held)))
    everything = np.concatenate(statistics, axis=1)
    enough = np.isfinite(everything).mean(axis=1) > 0.9
    cutoffs = np.full(len(groups), np.nan)
    for i in np.flatnonzero(enough):
        cutoffs[i] = np.quantile(everything[i, np.isfinite(everything[i])], probability)
    return cutoffs

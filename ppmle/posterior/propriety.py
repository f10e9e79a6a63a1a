"""Refuses a flat-prior posterior that has infinite mass.

A mode proves nothing: two observations give a normal's flat-prior posterior a mode, and no finite
integral. So each parameter's marginal density, by Laplace's method, is followed far into its tails.
"""

from collections.abc import Collection

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.target import MOST_PARAMETERS
from ppmle.errors import ConvergenceError, NotApplicable
from ppmle.inference.solution.findings import describe
from ppmle.inference.solution.solve import solve
from ppmle.inference.solution.status import Status
from ppmle.naming import listed
from ppmle.numerics.objective import Floats, Indices
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.shor import axis_scales
from ppmle.posterior.initialise import Initialisation

_MOST_PROBED = 24
# Distances: in the logarithm for a transformed variable, and otherwise in standard errors.
_LOG_STEPS = np.array([1.0, 2.0, 4.0, 7.0, 10.0, 13.0])
_LINEAR_STEPS = 10.0 ** np.arange(0.5, 6)
_REMEDY = "Use prior='declared', with a proper prior on it, or more data."


def check_proper(
    density: Density, start: Floats, initial: Initialisation, effects: Collection[str]
) -> None:
    """Raise a `ModelError` that names the cause. `effects` are the variables that keep a prior."""
    if initial.mode is None and not effects and start.size <= MOST_PARAMETERS:
        _check_mode(density, start)
    if (
        initial.cov_factor.ndim == 1
    ):  # too many coordinates for a Hessian at each step into the tails
        return
    owners = np.array(density.space.labels.owners)
    graphs = density.target.graphs
    bounded = np.array([graphs.transforms[graphs.model[name]] is not None for name in owners])
    flat = np.flatnonzero(~np.isin(owners, list(effects)))
    # Scales and shapes first. Of many coefficients, the least determined have the longest tails.
    spread = np.linalg.norm(initial.cov_factor, axis=1) * np.linalg.norm(
        np.linalg.pinv(initial.cov_factor), axis=0
    )
    probed = flat[np.lexsort((-spread[flat], ~bounded[flat]))][:_MOST_PROBED]
    with np.errstate(all="ignore"):
        heavy = _heavy_tails(
            density, initial.centres[0], initial.cov_factor, probed, bounded[probed]
        )
    if heavy.size:
        names = listed(dict.fromkeys(owners[heavy].tolist()))
        raise NotApplicable(
            f"Under flat priors the posterior is improper: far from its peak, the likelihood falls "
            f"off too slowly in {names} to have a finite integral. Either there are too few "
            f"observations, or the model tends to a simpler one that also fits. {_REMEDY}"
        )


def check_stayed(density: Density, points: Floats) -> None:
    """Refuse draws that ran away: the last sign of an improper posterior."""
    with np.errstate(all="ignore"):
        lower, upper = np.quantile(points, [0.25, 0.75], axis=1)
        gone = ~(np.abs(points).max(axis=(0, 1)) < 1e100) | ((upper - lower).max(axis=0) > 1e25)
    if gone.any():
        names = listed(dict.fromkeys(np.array(density.space.labels.owners)[gone].tolist()))
        raise NotApplicable(
            f"The posterior is improper: the draws of {names} ran off without limit. Give it a "
            "proper prior, and sample under the declared priors."
        )


def _check_mode(density: Density, start: Floats) -> None:
    """With the Jacobian in, even a maximum on the boundary of the support has moved inside it."""
    try:
        mode = solve(density, start, explore=False)
    except ConvergenceError:
        return
    if mode.status in (Status.OK, Status.NONREGULAR):
        return
    maxima, owners = mode.maxima, np.array(density.space.labels.owners)
    loose = (maxima.recession[0] != 0) | maxima.null_directions[0].any(axis=1)
    cause = f"the likelihood does not confine {listed(dict.fromkeys(owners[loose].tolist()))}."
    if maxima.unbounded[0] and not loose.any():
        cause = describe(density, mode.search, mode.estimates, "density")[0]
    raise NotApplicable(
        f"Under flat priors the posterior is improper: {cause} ppmle.fit_mle shows why. {_REMEDY}"
    )


def _heavy_tails(
    density: Density, centre: Floats, cov_factor: Floats, probed: Indices, bounded: np.ndarray
) -> Indices:
    """The coordinates whose mass, over stretches of growing length, fails to shrink."""
    coordinates, signs = np.repeat(probed, 2), np.tile([-1.0, 1.0], len(probed))
    logged, rows = np.repeat(bounded, 2), np.arange(2 * len(probed))
    se = np.linalg.norm(cov_factor, axis=1)[coordinates]
    free = np.arange(centre.size) != coordinates[:, None]
    objective, points = density.objective(), np.tile(centre, (len(rows), 1))
    masses = np.full((len(_LOG_STEPS), len(rows)), np.nan)
    for stage, (log_step, linear_step) in enumerate(zip(_LOG_STEPS, _LINEAR_STEPS, strict=True)):
        distance = np.where(logged, log_step, linear_step * se)
        points[rows, coordinates[rows]] = (centre[coordinates] + signs * distance)[rows]
        maxima = maximise(
            objective, points[rows], free[rows], tolerance=1e-4, rounds=1, value_only=True
        )
        points[rows] = maxima.point
        volume = _log_volumes(
            density, maxima.point, maxima.value, maxima.cov_factor, maxima.nonsmooth
        )
        # Mass per unit of the logarithm, which a transformed coordinate is already.
        mass = maxima.value + volume + np.where(logged, 0.0, np.log(distance))[rows]
        masses[stage, rows] = np.where(maxima.found & ~maxima.unbounded, mass, np.nan)
        # A linear tail that falls ever faster is done with. A shape's can level off very late.
        falls = -np.diff(masses[max(stage - 2, 0) : stage + 1, rows], axis=0)
        plunging = (falls[-1] > 8) & (falls[-1] > 3 * falls[0]) & ~logged[rows] if stage else False
        rows = rows[np.isfinite(maxima.value) & np.logical_not(plunging)]
        if not rows.size:
            break
    return coordinates[masses[-1] > masses[-2] - 0.1]


def _log_volumes(
    density: Density, points: Floats, values: Floats, roots: Floats, nonsmooth: np.ndarray
) -> Floats:
    """The log of the space that the free coordinates fill around each conditional maximum."""
    volumes = np.zeros(len(points))
    for row, cov_factor in enumerate(roots):
        square = cov_factor[cov_factor.any(axis=1)][:, cov_factor.any(axis=0)]
        if square.shape[0] == square.shape[1]:
            volumes[row] = np.linalg.slogdet(square)[1]
    if (rough := nonsmooth.any(axis=1)).any():
        scales = axis_scales(density.objective(), points[rough], values[rough])
        volumes[rough] += np.where(nonsmooth[rough], np.log(scales), 0.0).sum(axis=1)
    return volumes

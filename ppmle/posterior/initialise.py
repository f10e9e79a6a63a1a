"""Where the chains start, and with what mass matrix."""

from dataclasses import dataclass

import jax
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.recentring import hyper_scales
from ppmle.errors import ConvergenceError
from ppmle.inference.solution.solve import Solution, solve
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import newton
from ppmle.numerics.optimise.shor import axis_scales

_MOST_DENSE = 300  # coordinates; beyond this a dense mass matrix costs more than most densities
_MOST_SLICED = 30  # beyond this, gradients are worth more than a clean treatment of boundaries
MOST_EXPLORED = 50
_LEAST_MASS = 0.01  # of a mode that is given a chain, relative to the largest


@dataclass(frozen=True, kw_only=True)
class Initialisation:
    centres: Floats  # a row for each mode that matters
    cov_factor: Floats  # of the inverse mass matrix: 1-D if that is diagonal
    mode: Solution | None = None  # the regular mode whose Laplace fit gave it, if any
    near_boundary: bool = False  # the support ends within a few standard errors


def is_dense(density: Density) -> bool:
    """Whether the mass matrix is full."""
    size, data = density.space.size, sum(np.size(x) for x in jax.tree.leaves(density.data))
    return size <= _MOST_DENSE or (size <= 1000 and size**2 <= data)


@np.errstate(all="ignore")
def initialise(density: Density, start: Floats) -> Initialisation:
    """The Laplace fit where that is regular, and otherwise a fair point with rough scales."""
    objective = density.objective()
    if not np.isfinite(objective.value(start[None])[0]):
        start = solve(density, start, explore=False).point  # or raises, naming the data
    if not is_dense(density):
        slope = np.abs(objective.value_and_grad(start[None])[1][0])
        return Initialisation(centres=start[None], cov_factor=1 / np.sqrt(np.maximum(slope, 1.0)))
    held = hyper_scales(density)
    nudged = start + 1e-2 * np.cos(np.arange(start.size))  # a symmetric start can be a saddle
    start = nudged if np.isfinite(objective.value(nudged[None])[0]) else start
    run = newton(objective, start[None], ~held[None], tolerance=1e-6, max_steps=100)
    point, peaked = run.point[0], run.concave[0] and run.settled[0]
    if peaked and not held.any() and (mode := _regular_mode(density, point)):
        near_boundary = _meets_boundary(density, mode.point, 3 * mode.cov_factor)
        return Initialisation(
            centres=np.array([peak.point[0] for peak in weighty_modes(mode)]),
            cov_factor=mode.cov_factor,
            mode=mode,
            near_boundary=near_boundary,
        )
    if peaked and held.any():
        cov_factor = np.hstack([run.cov_factor[0], 0.3 * np.diag(held)])
        return Initialisation(
            centres=point[None], cov_factor=np.linalg.qr(cov_factor.T, mode="r").T
        )
    scales = axis_scales(objective, run.point, run.value)[0]
    if scales.min() < 1e-9 * (
        1 + np.abs(point).max()
    ):  # deep in a degenerate peak, where no mass is
        point = start
        scales = axis_scales(objective, start[None], objective.value(start[None]))[0]
    cov_factor = np.diag(scales)
    return Initialisation(
        centres=point[None],
        cov_factor=cov_factor,
        near_boundary=_meets_boundary(density, point, cov_factor),
    )


def dispersed(
    density: Density, initial: Initialisation, chains: int, rng: np.random.Generator
) -> Floats:
    """Starts twice as spread as the mass matrix says, drawn in where the density is negligible."""
    cov_factor, objective = initial.cov_factor, density.objective()
    centres = initial.centres[np.arange(chains) % len(initial.centres)]
    noise = rng.standard_normal(centres.shape)
    offsets = 2 * noise @ cov_factor.T if cov_factor.ndim == 2 else noise * cov_factor
    floor = objective.value(centres) - 10 * (len(cov_factor) + 5)
    for _ in range(60):
        poor = ~(objective.value(centres + offsets) > floor)
        if not poor.any():
            break
        offsets[poor] *= -0.6
    return centres + np.where(poor[:, None], 0.0, offsets)


def _regular_mode(density: Density, near: Floats) -> Solution | None:
    try:
        mode = solve(density, near, explore=near.size <= MOST_EXPLORED)
    except ConvergenceError:
        return None
    return mode if mode.status == Status.OK else None


def _meets_boundary(density: Density, point: Floats, steps: Floats) -> bool:
    if point.size > _MOST_SLICED:
        return False
    points = point + np.concatenate([steps.T, -steps.T])
    return bool(np.isneginf(density.objective().value(points)).any())


def weighty_modes(mode: Solution) -> list[Maxima]:
    """The modes whose Laplace fits hold a share of the mass worth a chain, largest first."""
    peaks = [mode.maxima, *(other for other in mode.search.other_maxima if other.regular[0])]
    masses = np.array([m.value[0] + np.linalg.slogdet(m.cov_factor[0])[1] for m in peaks])
    order = np.argsort(-masses)
    return [peaks[i] for i in order if masses[i] > masses.max() + np.log(_LEAST_MASS)]

"""Follows a density's marginal tails by Laplace's method, to see whether their mass is finite."""

from dataclasses import dataclass, replace

import numpy as np

from ppmle.numerics.objective import Batch, Flags, Floats, Indices, Objective
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.shor import axis_scales

# Distances: in the logarithm for a transformed variable, and otherwise in standard errors.
_LOG_STEPS = np.array([1.0, 2.0, 4.0, 7.0, 10.0, 13.0])
_LINEAR_STEPS = 10.0 ** np.arange(0.5, 6)
_LEAST_FALL = 0.1  # of the log mass over the last step, for a tail to count as finite
_MOST_VALUES = 2_000_000  # in one batch of points


@dataclass
class Tails(Batch):
    """Each is one side of one coordinate."""

    coordinate: Indices
    sign: Floats
    logged: Flags  # whether the coordinate is a transformed one, and so a logarithm already
    se: Floats

    def distance(self, stage: int) -> Floats:
        return np.where(self.logged, _LOG_STEPS[stage], _LINEAR_STEPS[stage] * self.se)

    def log_length(self, stage: int) -> Floats:
        """What turns a density into mass per unit of the distance's logarithm."""
        return np.where(self.logged, 0.0, np.log(self.distance(stage)))

    def points(self, centre: Floats, stage: int) -> Floats:
        """The centre, moved along each tail."""
        points = np.tile(centre, (len(self), 1))
        points[np.arange(len(self)), self.coordinate] += self.sign * self.distance(stage)
        return points


@dataclass(frozen=True)
class Subspace(Objective):
    """For each problem, a function of one block of coordinates, with the rest held at `centre`.

    An infinite integral over a block makes the whole one infinite, so a block can stand in for a
    model that is too large for Hessians.
    """

    whole: Objective
    centre: Floats
    blocks: Indices  # a row for each problem

    def take(self, items: Indices) -> "Subspace":
        return replace(self, blocks=self.blocks[items])

    def value(self, points: Floats) -> Floats:
        parts = [self.whole.value(self._embedded(points, rows)) for rows in self._batches(points)]
        return np.concatenate(parts)

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        for rows in self._batches(points):
            values[rows], slopes = self.whole.value_and_grad(self._embedded(points, rows))
            gradients[rows] = np.take_along_axis(slopes, self.blocks[rows], axis=1)
        return values, gradients

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        parts = []
        for rows in _batches(len(points), self.centre.size * basis.shape[2]):
            directions = np.zeros((len(rows), self.centre.size, basis.shape[2]))
            directions[np.arange(len(rows))[:, None], self.blocks[rows]] = basis[rows]
            parts.append(self.whole.derivatives(self._embedded(points, rows), directions))
        value, gradient, hessian = map(np.concatenate, zip(*parts, strict=True))
        return value, gradient, hessian

    def _batches(self, points: Floats) -> list[Indices]:
        return _batches(len(points), self.centre.size)

    def _embedded(self, points: Floats, rows: Indices) -> Floats:
        whole = np.tile(self.centre, (len(rows), 1))
        np.put_along_axis(whole, self.blocks[rows], points[rows], axis=1)
        return whole


def straight_falls(objective: Objective, centre: Floats, tails: Tails) -> Floats:
    """How fast each tail's log mass falls far out, per unit of the distance's logarithm.

    The other coordinates stay where they are, so this is cheap enough for every tail.
    """
    falls = np.empty(len(tails))
    for rows in _batches(len(tails), centre.size):
        part = tails[rows]
        near, far = (objective.value(part.points(centre, k)) + part.log_length(k) for k in (-2, -1))
        span = np.where(part.logged, np.diff(_LOG_STEPS)[-1], np.diff(np.log(_LINEAR_STEPS))[-1])
        falls[rows] = (near - far) / span
    return np.nan_to_num(falls, nan=np.inf, posinf=np.inf)


def are_heavy(objective: Objective, centres: Floats, tails: Tails, movable: Flags | bool) -> Flags:
    """Whether each tail's mass, over stretches of growing length, fails to shrink.

    The other coordinates are integrated out, as far as they are `movable`.
    """
    points, rows = centres.copy(), np.arange(len(tails))
    origin = centres[rows, tails.coordinate]
    free = movable & (np.arange(points.shape[1]) != tails.coordinate[:, None])
    masses = np.full((len(_LOG_STEPS), len(rows)), np.nan)
    for stage in range(len(masses)):
        points[rows, tails.coordinate[rows]] = (origin + tails.sign * tails.distance(stage))[rows]
        part = objective.take(rows)
        maxima = maximise(part, points[rows], free[rows], tolerance=1e-4, rounds=1, value_only=True)
        points[rows] = maxima.point
        mass = maxima.value + _log_volumes(part, maxima) + tails.log_length(stage)[rows]
        masses[stage, rows] = np.where(maxima.found & ~maxima.unbounded, mass, np.nan)
        # A linear tail that falls ever faster is done with. A shape's can level off very late.
        falls = -np.diff(masses[max(stage - 2, 0) : stage + 1, rows], axis=0)
        plunging = (falls[-1] > 8) & (falls[-1] > 3 * falls[0]) if stage else False
        rows = rows[np.isfinite(maxima.value) & ~(plunging & ~tails.logged[rows])]
        if not rows.size:
            break
    return masses[-1] > masses[-2] - _LEAST_FALL


def _log_volumes(objective: Objective, maxima: Maxima) -> Floats:
    """The log of the space that the free coordinates fill around each conditional maximum."""
    volumes = np.zeros(len(maxima))
    for row, factor in enumerate(maxima.cov_factor):
        square = factor[factor.any(axis=1)][:, factor.any(axis=0)]
        if square.shape[0] == square.shape[1]:
            volumes[row] = np.linalg.slogdet(square)[1]
    if (rows := np.flatnonzero(maxima.nonsmooth.any(axis=1))).size:
        scales = axis_scales(objective.take(rows), maxima.point[rows], maxima.value[rows])
        volumes[rows] += np.where(maxima.nonsmooth[rows], np.log(scales), 0.0).sum(axis=1)
    return volumes


def _batches(count: int, size: int) -> list[Indices]:
    return np.array_split(np.arange(count), max(1, min(count, count * size // _MOST_VALUES)))

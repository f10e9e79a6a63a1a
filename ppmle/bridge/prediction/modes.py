"""The fitted effects as a Gaussian: its mode at any point, and its covariance at the estimate."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.model.labels import Labels
from ppmle.numerics.latent.sparsity import TooLargeError
from ppmle.numerics.latent.structure import Factor
from ppmle.numerics.latent.variances import Variances
from ppmle.numerics.objective import Floats

_STEP = 1e-4  # standard errors
_MOST_REMEMBERED = 2e7  # numbers. Every prediction asks for the modes at the same points
_FEW_SOLVES = 300  # as many as take the time that a selected inverse does
_ROWS = 4096  # at a time, since their product with the inverse is dense


class Modes:
    """Laplace's approximation to the effects given the data, in the coordinates of the integral."""

    def __init__(self, density: MarginalDensity, point: Floats, basis: Floats) -> None:
        """The columns of `basis` are steps of one standard error from `point`."""
        self._density, self._point, self._basis = density, point, basis
        target = density.target.joint
        self.origin = target.origin
        shapes = {rv.name: target.space.labels.shapes[rv.name] for rv in target.effects}
        self._labels = Labels(shapes, {}, {})
        self._known: dict[bytes, Floats] = {}

    def split(self, modes: Floats) -> list[Floats]:
        """Each effect's array."""
        return list(self._labels.split(modes).values())

    def at(self, points: Floats) -> Floats:
        """A row for each point, which is NaN where no mode was found."""
        objective, rows = self._density.objective(), []
        for point in points:
            if (found := self._known.get(point.tobytes())) is None:
                mode = objective.mode(point, self._centre[0])
                found = (mode.z + mode.step)[0, : self.origin.size]
                found = found if mode.found[0].all() else np.nan * found
                if len(self._known) * found.size < _MOST_REMEMBERED:
                    self._known[point.tobytes()] = found
            rows.append(found)
        return np.array(rows)

    @cached_property
    def slopes(self) -> Floats:
        """Of the modes, in the parameters."""
        steps = _STEP * self._basis
        ahead, behind = (self.at(self._point + k * steps.T) for k in (1, -1))
        return (ahead - behind).T @ np.linalg.pinv(2 * steps)

    def variances(self, slopes: sparse.csr_array) -> Floats:
        """Of the linear functions of the effects that have these rows of slopes."""
        slopes.eliminate_zeros()
        size, used = self._centre[0].size, np.unique(slopes.indices)
        wide = sparse.csr_array(
            (slopes.data, slopes.indices, slopes.indptr), (slopes.shape[0], size)
        )
        thin = np.square(np.diff(wide.indptr), dtype=float).sum() < wide.shape[0] * used.size
        if min(used.size, wide.shape[0]) > _FEW_SOLVES and thin:
            try:
                selected = Variances(self._density.arrangement.structure, wide.astype(bool))
                return selected(self._centre[1], wide, np.empty((0, 0)), np.empty((0, size)))
            except TooLargeError:
                pass  # solves take longer, but need no more memory
        if wide.shape[0] <= used.size:
            rows = (wide[[k]].toarray() for k in range(wide.shape[0]))
            return np.array([np.vdot(row, self._factor.solve(row)) for row in rows]).clip(0)
        units = (1.0 * (np.arange(size) == k) for k in used)
        inverse = np.array([self._factor.solve(unit[None])[0, used] for unit in units])
        narrow, inverse = slopes[:, used], inverse.reshape(used.size, used.size)
        blocks = (narrow[first : first + _ROWS] for first in range(0, narrow.shape[0], _ROWS))
        return np.concatenate([(x * (x @ inverse)).sum(axis=1) for x in blocks]).clip(0)

    @cached_property
    def _centre(self) -> tuple[Floats, Floats]:
        """The mode at the estimate, with any auxiliary variables, and the information there."""
        mode = self._density.objective().mode(self._point)
        return mode.z[0].copy(), mode.expansion.information[0].copy()

    @cached_property
    def _factor(self) -> Factor:
        factor = self._density.arrangement.structure.factor(1)
        factor.update(self._centre[1][None])
        return factor

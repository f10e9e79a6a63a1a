"""Estimates of how far Laplace's integral is out, where parts are too wide for quadrature."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ppmle.numerics.latent.cholesky import Cholesky
from ppmle.numerics.latent.gauss_hermite import grid_of
from ppmle.numerics.latent.laplace import Laplace, Sensitivity
from ppmle.numerics.latent.mode import Mode, Newton
from ppmle.numerics.latent.programs import Bound
from ppmle.numerics.objective import Floats

_NODES = 6  # along each variable


@dataclass(frozen=True, eq=False)
class ImportanceSampled(Laplace):
    """Laplace's Gaussian as the proposal, with antithetic draws that are the same at every call."""

    pairs: int
    seed: int

    def _volumes(
        self, bound: Bound, newton: Newton, mode: Mode, weights: Floats | None
    ) -> tuple[Floats, Sensitivity | None]:
        assert isinstance(newton.factor, Cholesky)
        rng, structure, logs = np.random.default_rng(self.seed), self.structure, []
        for _ in range(self.pairs):
            standard = np.tile(rng.standard_normal(mode.z.shape[1]), (len(mode.z), 1))
            draw, kernel = newton.factor.draw(standard), structure.variables.sum(standard**2) / 2
            changes = (bound.entries(mode.z + x) - mode.expansion.entries for x in (draw, -draw))
            logs += [structure.entries.sum(change) + kernel for change in changes]
        gains = logsumexp(np.nan_to_num(logs, nan=-np.inf), axis=0) - np.log(len(logs))
        return self.log_volumes(newton) + gains, None


@dataclass(frozen=True, eq=False)
class Coordinatewise(Laplace):
    """Adds what quadrature gains along each variable, with the others held at the mode.

    That is most of the error where it is large: where each variable has little data, and is not
    held tightly by its neighbours. Variables of one colour share no entry, and move together.
    """

    def _volumes(
        self, bound: Bound, newton: Newton, mode: Mode, weights: Floats | None
    ) -> tuple[Floats, Sensitivity | None]:
        structure, (grid, log_weights) = self.structure, grid_of(_NODES, 1)
        colours = np.where(structure.integrated, structure.compression.colours, -1)
        sd = mode.expansion.information[:, structure.pattern.diagonal] ** -0.5
        gains = np.zeros(mode.z.shape)
        for colour in np.unique(colours[colours >= 0]):
            own, logs = colours == colour, []
            members = structure.ties[:, own].T.astype(float)
            for x, log_weight in zip(grid, log_weights, strict=True):
                change = bound.entries(mode.z + np.where(own, sd * x, 0.0)) - mode.expansion.entries
                logs.append((members @ change.T).T + log_weight)
            gains[:, own] = logsumexp(np.nan_to_num(logs, nan=-np.inf), axis=0)
        return self.log_volumes(newton) + structure.variables.sum(gains), None

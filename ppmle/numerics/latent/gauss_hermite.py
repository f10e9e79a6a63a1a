"""Adaptive Gauss-Hermite quadrature over small independent parts (Pinheiro and Bates 1995)."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, roots_hermitenorm

from ppmle.numerics.latent.laplace import Laplace, Sensitivity
from ppmle.numerics.latent.mode import Mode, Newton
from ppmle.numerics.latent.programs import Bound
from ppmle.numerics.latent.sparsity import places_within
from ppmle.numerics.objective import Floats, Indices


@dataclass(frozen=True, eq=False)
class GaussHermite(Laplace):
    """A product grid of `nodes` for each variable, centred and scaled as Laplace's Gaussian is."""

    nodes: int

    def _volumes(
        self, bound: Bound, newton: Newton, mode: Mode, weights: Floats | None
    ) -> tuple[Floats, Sensitivity | None]:
        structure, (grid, log_weights) = self.structure, grid_of(self.nodes, self.structure.widest)
        root, centre = self._covariance_factors(mode), mode.z + mode.step
        rows = root[
            :, structure.variables.labels, self._places
        ]  # each variable's row of its part's
        peak = structure.entries.sum(mode.expansion.entries)
        logs = np.stack([structure.entries.sum(bound.entries(centre + rows @ x)) for x in grid])
        logs = np.where(np.isnan(logs), -np.inf, logs - peak) + log_weights[:, None, None]
        gains = logsumexp(logs, axis=0)
        volumes = self.log_volumes(newton) + gains
        if weights is None or not mode.found.any():
            return volumes, None

        by_entry, by_part = self._spread(weights)
        in_point, in_z, in_rows = np.zeros(bound.points.shape), np.zeros(centre.shape), 0 * rows
        for x, share in zip(grid, np.exp(logs - gains), strict=True):
            counts = share > _NEGLIGIBLE_SHARE  # the rest may have no finite derivative
            if counts.any():
                z = centre + (rows @ x) * structure.variables.spread(counts)
                pulled = bound.pull_entries(z, by_entry * structure.entries.spread(share))
                in_point += pulled[0]
                in_z += pulled[1]
                in_rows += pulled[1][:, :, None] * x
        in_information = self._through_factors(root, in_rows, by_part)
        return volumes, Sensitivity(0 * by_entry, in_information, in_z, in_point)

    def _covariance_factors(self, mode: Mode) -> Floats:
        """For each part, the inverse transpose of the Cholesky factor of its information."""
        structure, (part, row, column) = self.structure, self._cells
        width = structure.widest
        blocks = np.tile(np.eye(width), (len(mode.z), structure.variables.count, 1, 1))
        blocks[:, part, column, row] = blocks[:, part, row, column] = mode.expansion.information
        blocks[~mode.found] = np.eye(width)
        if width == 1:
            return blocks**-0.5
        # Rounding can let one factorisation pass a matrix that another would not.
        blocks[..., range(width), range(width)] *= 1 + 1e-14
        return np.linalg.inv(np.linalg.cholesky(blocks)).mT

    def _through_factors(self, root: Floats, in_rows: Floats, by_part: Floats) -> Floats:
        """From derivatives in those factors to derivatives in the information (Murray 2016)."""
        width, (part, row, column) = self.structure.widest, self._cells
        in_root = np.zeros(root.shape)
        in_root[:, self.structure.variables.labels, self._places] = in_rows
        inner = in_root.mT @ root + by_part[:, :, None, None] * np.eye(width)
        inner = np.tril(inner) + np.tril(inner, -1).mT
        return -(root @ inner @ root.mT)[:, part, row, column] * self._cell_shares

    @cached_property
    def _places(self) -> Indices:
        return places_within(self.structure.variables.labels)

    @cached_property
    def _cells(self) -> tuple[Indices, Indices, Indices]:
        pattern = self.structure.pattern
        return (
            self.structure.cells.labels,
            self._places[pattern.rows],
            self._places[pattern.columns],
        )


_NEGLIGIBLE_SHARE = 1e-18  # of one node in its part's integral


def grid_of(nodes: int, width: int) -> tuple[Floats, Floats]:
    """Points, and the logs of weights that average a function over the standard normal's kernel."""
    abscissas, weights = roots_hermitenorm(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=width)))
    logs = np.log(weights / weights.sum()) + abscissas**2 / 2
    return abscissas[index], logs[index].sum(axis=1)

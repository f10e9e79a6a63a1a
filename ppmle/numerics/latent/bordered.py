"""Factors a sparse positive-definite matrix with a few more rows that make it indefinite.

Such a border holds auxiliary variables and their Lagrange multipliers. It keeps a low-rank term,
such as a soft zero sum, out of the sparse factor, as Woodbury's identity would.
"""

import numpy as np

from ppmle.numerics.latent.cholesky import Cholesky
from ppmle.numerics.latent.sparsity import Pattern
from ppmle.numerics.objective import Flags, Floats, Indices, apply

_SWEEPS = 8  # of Ruiz's equilibration, since a border's rows differ vastly in scale
_NEGLIGIBLE = 1e-10  # an eigenvalue of an equilibrated matrix that is only rounding


class Bordered:
    """Used like a `Cholesky`. A matrix is `positive` if it has `negatives` negative eigenvalues."""

    log_pivots: Floats
    positive: Flags
    _amendment: tuple[Floats, Floats, Floats] | None  # of draws, kept until the next update

    def __init__(self, pattern: Pattern, batch: int, border: Indices, negatives: int) -> None:
        self._border, self._negatives, self._batch = border, negatives, batch
        slot = np.full(pattern.size, -1)
        slot[border] = np.arange(border.size)
        self._inner = np.flatnonzero(slot < 0)
        number = np.cumsum(slot < 0) - 1
        touches = (slot[pattern.rows] >= 0) | (slot[pattern.columns] >= 0)
        self._kept, self._edge = np.flatnonzero(~touches), np.flatnonzero(touches)
        rows, columns = pattern.rows[self._kept], pattern.columns[self._kept]
        self._interior = Cholesky(Pattern(number[rows], number[columns], self._inner.size), batch)
        self._pattern, self.operations = pattern, self._interior.operations
        # Each cell of the border, as a row of the border and any variable.
        rows, columns = pattern.rows[self._edge], pattern.columns[self._edge]
        turned = slot[columns] < 0
        self._slots = slot[np.where(turned, rows, columns)]
        self._others = np.where(turned, columns, rows)

    def update(self, values: Floats) -> None:
        """Factor the interior, and then its Schur complement by eigenvalues."""
        interior, shape = self._interior, (self._batch, self._pattern.size)
        interior.update(values[:, self._kept])
        rows = np.zeros((self._batch, self._border.size, shape[1]))
        rows[:, self._slots, self._others] = values[:, self._edge]
        corner, coupling = rows[:, :, self._border], rows[:, :, self._inner]
        corner = corner + corner.mT * (1 - np.eye(self._border.size))
        # The inverse is that of the interior, plus basis' @ inverse(schur) @ basis.
        solved = np.stack([interior.solve(row) for row in coupling.transpose(1, 0, 2)], axis=1)
        rows[:, :, self._inner], rows[:, :, self._border] = -solved, np.eye(self._border.size)
        self._basis, schur = rows, corner - coupling @ solved.mT
        usable = np.isfinite(schur).all(axis=(1, 2))
        schur[~usable] = np.eye(self._border.size)
        scales = _equilibrating_scales(schur)
        eigenvalues, axes = np.linalg.eigh(schur * scales[:, :, None] * scales[:, None])

        self.log_pivots, self.positive = np.empty(shape), np.empty(shape, bool)
        self.log_pivots[:, self._inner] = interior.log_pivots
        self.positive[:, self._inner] = interior.positive
        # The diagonal of the matrix logarithm gives independent variables their own shares.
        shares = apply(axes**2, np.log(np.abs(eigenvalues)))
        self.log_pivots[:, self._border] = shares - 2 * np.log(scales)
        usable &= ((eigenvalues < 0).sum(axis=1) == self._negatives) & eigenvalues.all(axis=1)
        self.positive[:, self._border] = usable[:, None]
        axes = axes * scales[:, :, None]
        self._coupling, self._schur_inverse = coupling, axes / eigenvalues[:, None] @ axes.mT
        self._weighted, self._amendment = self._schur_inverse @ rows, None

    def solve(self, vectors: Floats) -> Floats:
        """Each matrix's inverse times its vector."""
        solved = apply(self._weighted.mT, apply(self._basis, vectors))
        solved[:, self._inner] += self._interior.solve(vectors[:, self._inner])
        return solved

    def draw(self, standard: Floats) -> Floats:
        """Standard normals, given the inverses as their covariance, but for the auxiliaries.

        The interior's own draw is right in all directions but the few that the border reaches.
        Its coordinates along those are whitened, and given their covariance with the border's.
        """
        if self._amendment is None:
            self._amendment = self._amend()
        whiten, directions, root = self._amendment
        own, drawn = self._border[2 * self._negatives :], np.zeros(standard.shape)
        inner = self._interior.draw(standard[:, self._inner])
        white = apply(whiten, inner)
        wanted = apply(root, np.hstack([white, standard[:, own]]))
        drawn[:, self._inner] = inner + apply(directions.mT, wanted[:, : white.shape[1]] - white)
        drawn[:, own] = wanted[:, white.shape[1] :]
        return drawn

    def _amend(self) -> tuple[Floats, Floats, Floats]:
        """What whitens those coordinates, their directions, and a root of their covariance."""
        solved, size = -self._basis[:, :, self._inner], self._border.size
        gram = np.nan_to_num(self._coupling @ solved.mT, posinf=0.0, neginf=0.0)
        scales = _equilibrating_scales(gram)
        variances, axes = np.linalg.eigh(gram * scales[:, :, None] * scales[:, None])
        kept = variances > _NEGLIGIBLE
        sds = np.sqrt(np.where(kept, variances, 1.0))
        whiten = (axes * scales[:, :, None] * (kept / sds)[:, None]).mT
        loadings = (axes / scales[:, :, None] * (kept * sds)[:, None]).mT
        own = np.tile(np.eye(size)[2 * self._negatives :], (self._batch, 1, 1))
        reach = np.concatenate([-loadings, own], axis=1)
        covariance = np.nan_to_num(reach @ self._schur_inverse @ reach.mT, posinf=0.0, neginf=0.0)
        covariance[:, range(size), range(size)] += 1.0
        variances, axes = np.linalg.eigh(covariance)
        root = axes * np.sqrt(variances.clip(0))[:, None] @ axes.mT
        return whiten @ self._coupling, whiten @ solved, root

    def inverse(self) -> Floats:
        """The inverses, at the cells of the pattern."""
        rows, columns = self._pattern.rows, self._pattern.columns
        inverse = np.zeros((self._batch, rows.size))
        inverse[:, self._kept] = self._interior.inverse()
        for k in range(self._border.size):
            inverse += self._basis[:, k, rows] * self._weighted[:, k, columns]
        return inverse


def _equilibrating_scales(matrices: Floats) -> Floats:
    scales = np.ones(matrices.shape[:2])
    for _ in range(_SWEEPS):
        largest = scales * (np.abs(matrices) * scales[:, None]).max(axis=2)
        scales /= np.sqrt(np.where(largest > 0, largest, 1.0))
    return scales

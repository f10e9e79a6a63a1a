"""Variances of linear functions of the latent variables, under Laplace's Gaussian."""

import numpy as np
from scipy import sparse

from ppmle.numerics.latent.sparsity import Pattern
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Floats

_ROWS = 10_000  # at a time, since a row's product with the inverse may be long


class Variances:
    """Of functions `thin @ z + loadings @ (wide @ z)`, where `thin` has the pattern of `ties`.

    The selected inverse serves `thin`, and one solve each of the few rows of `wide`. Raises
    `TooLargeError` if the pairs of variables that `ties` needs would fill the factor.
    """

    def __init__(self, structure: Structure, ties: sparse.csr_array) -> None:
        own, part = structure.pattern, structure.variables.labels
        rows, columns = sparse.triu(ties.T @ ties).tocoo().coords
        related = part[rows] == part[columns]
        cells = np.r_[own.rows, rows[related]], np.r_[own.columns, columns[related]]
        self._pattern = Pattern.of(*cells, own.size)
        if self._pattern.rows.size > own.rows.size:
            structure.check_size(self._pattern)
        self._structure, self._own = structure, self._pattern.find(own.rows, own.columns)

    def __call__(
        self, information: Floats, thin: sparse.csr_array, loadings: Floats, wide: Floats
    ) -> Floats:
        """`information` has the cells of the structure's own pattern."""
        factor = self._structure.factor(1, self._pattern)
        values = np.zeros((1, self._pattern.rows.size))
        values[0, self._own] = information
        factor.update(values)
        upper = self._pattern.upper(factor.inverse()[0])
        inverse = sparse.csr_array(upper + sparse.triu(upper, k=1).T)
        chunks = (thin[first : first + _ROWS] for first in range(0, thin.shape[0], _ROWS))
        variances = np.concatenate([((rows @ inverse) * rows).sum(axis=1) for rows in chunks])
        if len(wide):
            solved = np.column_stack([factor.solve(row[None])[0] for row in wide])
            variances += ((2 * thin @ solved + loadings @ (wide @ solved)) * loadings).sum(axis=1)
        return np.maximum(variances, 0.0)

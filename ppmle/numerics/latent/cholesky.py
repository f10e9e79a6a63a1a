"""Sparse Cholesky factors by QDLDL, for a batch of matrices that share a pattern.

A batch is factored as one block-diagonal matrix. A factor is a workspace: it is ordered once,
and `update` gives it new values.
"""

from functools import cached_property

import numba
import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

from ppmle.numerics.latent.sparsity import Pattern, TooLargeError, places_within
from ppmle.numerics.latent.takahashi import selected_inverse
from ppmle.numerics.objective import Flags, Floats, Indices

MOST_CELLS = 3e7  # in a factor; with its inverse and their indices, about 1.5 GB
_FEW_SOLVES = 2e5  # operations; below this, solving for the inverse spares compiling the recursion


class Cholesky:
    """After `update`: `log_pivots` add up to the log-determinant, over any independent variables.

    `positive` is false for some variable of each set whose matrix is not positive definite.
    """

    log_pivots: Floats
    positive: Flags

    def __init__(self, pattern: Pattern, batch: int) -> None:
        self._pattern, self._batch = pattern, batch
        offsets = pattern.size * np.arange(batch)[:, None]
        cells = (pattern.rows + offsets).ravel(), (pattern.columns + offsets).ravel()
        self._whole = Pattern(*cells, batch * pattern.size)
        self._identity = 1.0 * (pattern.rows == pattern.columns)
        self._matrix = sparse.csc_matrix(self._whole.upper(np.tile(self._identity, batch)))
        self._solver = qdldl.Solver(self._matrix, upper=True)
        self._lower, self._pivots, self._order = self._solver.factors()
        self._rank = np.argsort(self._order)
        self.operations = float(np.square(np.diff(self._lower.indptr), dtype=float).sum()) / batch

    def update(self, values: Floats) -> None:
        """Factor the matrices whose cells have these values."""
        self._matrix.data[:] = values.ravel()
        singular = np.zeros(self._batch, bool)
        while True:
            self._solver.update(self._matrix, upper=True)
            self._lower, self._pivots, _ = self._solver.factors()
            if self._pivots.all():
                break
            # QDLDL stops in silence at a pivot of zero, which must not spoil the other matrices.
            item = self._order[np.argmax(self._pivots == 0)] // self._pattern.size
            singular[item], self._matrix.data.reshape(self._batch, -1)[item] = True, self._identity
        pivots = self._pivots[self._rank].reshape(self._batch, -1)
        self.positive = (pivots > 0) & ~singular[:, None]
        self.log_pivots = np.log(np.abs(pivots))

    def solve(self, vectors: Floats) -> Floats:
        """Each matrix's inverse times its vector."""
        return self._solver.solve(vectors.ravel()).reshape(vectors.shape)

    def inverse(self) -> Floats:
        """The inverses, at the cells of the pattern."""
        pattern, places = self._pattern, self._places
        if places.max() < 4 or (places.max() + 1) * self._lower.nnz < _FEW_SOLVES:
            # One solve gives a column of every independent block.
            seeds = (
                np.tile(1.0 * (places == k), (self._batch, 1)) for k in range(places.max() + 1)
            )
            columns = np.stack([self.solve(seed) for seed in seeds], axis=1)
            return columns[:, places[pattern.columns], pattern.rows]
        return selected_inverse(self._lower, self._pivots)[self._cells].reshape(self._batch, -1)

    def draw(self, standard: Floats) -> Floats:
        """Standard normals, given the inverses as their covariance."""
        scaled = np.sqrt(self._pivots) * standard.ravel()[self._order]
        return self.solve((scaled + self._lower @ scaled)[self._rank].reshape(standard.shape))

    @cached_property
    def _places(self) -> Indices:
        return places_within(self._pattern.components)

    @cached_property
    def _cells(self) -> Indices:
        """Where the selected inverse has each cell of the pattern."""
        size, lower = self._whole.size, self._lower
        a, b = self._rank[self._whole.rows], self._rank[self._whole.columns]
        keys = np.arange(size).repeat(np.diff(lower.indptr)) * size + lower.indices
        below = np.searchsorted(keys, np.minimum(a, b) * size + np.maximum(a, b))
        return np.where(a == b, lower.nnz + a, below)


def check_factor_size(pattern: Pattern) -> None:
    """Raise if the factor would have too many cells, without computing it.

    QDLDL orders and factors in one call. So the cells are bounded by the envelope of a band
    ordering and, if that is too many, counted under a minimum-degree ordering like QDLDL's own.
    """
    if pattern.size**2 / 2 <= MOST_CELLS:
        return
    upper = pattern.upper()
    graph = sparse.csr_array(upper + upper.T)
    thin = np.diff(graph.indptr) <= 10 * np.sqrt(pattern.size)  # the rest are ordered last
    graph, cells = graph[thin][:, thin], int((~thin).sum()) * pattern.size
    if cells <= MOST_CELLS:
        order = reverse_cuthill_mckee(graph, symmetric_mode=True)
        firsts = np.minimum.reduceat(np.argsort(order)[graph.indices], graph.indptr[:-1])
        if cells + (np.arange(order.size) - firsts[order]).sum() <= MOST_CELLS:
            return
        dominant = sparse.csc_array(graph + order.size * sparse.eye_array(order.size))
        ordering = spilu(dominant, drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A").perm_c
        graph = graph[np.argsort(ordering)][:, np.argsort(ordering)]
        cells += _count_cells(graph.indptr, graph.indices, MOST_CELLS)
    if cells > MOST_CELLS:
        raise TooLargeError(
            f"the Cholesky factor of their Hessian has more than the limit of {MOST_CELLS:,.0f} "
            "nonzero entries"
        )


@numba.njit(nogil=True)
def _count_cells(starts: Indices, columns: Indices, most: float) -> int:
    """Each row of the factor is a set of paths up the elimination tree (Liu 1990)."""
    parent, seen, count = np.full(starts.size, -1), np.full(starts.size, -1), 0
    for row in range(starts.size - 1):
        for cell in range(starts[row], starts[row + 1]):
            node = np.int64(columns[cell])
            while node < row and seen[node] != row:
                if parent[node] < 0:
                    parent[node] = row
                seen[node], node, count = row, parent[node], count + 1
        if count > most:
            break
    return count

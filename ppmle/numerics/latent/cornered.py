"""Factors a matrix of small blocks beside a large corner that fills in, as crossed factors do.

Eliminating the blocks leaves a dense Schur complement, which LAPACK factors several times as fast
as any sparse method.
"""

import itertools

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from ppmle.numerics.latent import cholesky
from ppmle.numerics.latent.sparsity import Pattern
from ppmle.numerics.objective import Flags, Floats, Indices

_LEAST_CORNER = 600  # variables; below this the sparse factor is as quick
_LEAST_FILL = 0.125  # updates of the corner, over its cells; fewer may leave it sparse
_WIDEST_BLOCK, _MOST_COLOURS = 8, 8
_CHUNK = 2**18  # numbers in a product of some rows with the corner's inverse, to stay in cache


def dense_corner(pattern: Pattern, colours: Indices) -> Flags | None:
    """The fewest variables without which the others fall into small blocks, if they fill in.

    The effects of one factor have consecutive colours. Dense variables have none, which is -1.
    """
    count, largest = int(colours.max()) + 1, np.sqrt(2 * cholesky.MOST_CELLS)
    if pattern.size < _LEAST_CORNER or count > _MOST_COLOURS:
        return None
    if 4 * pattern.rows.size > pattern.size**2:
        return np.ones(pattern.size, bool) if pattern.size <= largest else None
    choices = [
        (colours < a) | (colours >= b) for a, b in itertools.combinations(range(count + 1), 2)
    ]
    for corner in sorted((x for x in choices if x.sum() <= largest), key=np.sum):
        if np.bincount(_blocks(pattern, corner)).max() <= _WIDEST_BLOCK:
            across = corner[pattern.rows] != corner[pattern.columns]
            inner = np.where(corner[pattern.rows], pattern.columns, pattern.rows)[across]
            size, updates = corner.sum(), np.square(np.bincount(inner), dtype=float).sum()
            return corner if size >= _LEAST_CORNER and updates >= _LEAST_FILL * size**2 else None
    return None


class Cornered:
    """Used like a `Cholesky`, for a batch of one."""

    log_pivots: Floats
    positive: Flags

    def __init__(self, pattern: Pattern, corner: Flags) -> None:
        self._corner, self._size = corner, int(corner.sum())
        number = np.where(corner, np.cumsum(corner), np.cumsum(~corner)) - 1
        turned = corner[pattern.rows] & ~corner[pattern.columns]
        self._rows = number[np.where(turned, pattern.columns, pattern.rows)]
        self._columns = number[np.where(turned, pattern.rows, pattern.columns)]
        kind = 1 * corner[pattern.rows] + corner[pattern.columns]
        self._own, edge, self._far = (np.flatnonzero(kind == k) for k in range(3))
        self._edge = edge[np.lexsort((self._columns[edge], self._rows[edge]))]
        count = pattern.size - self._size
        self._starts = np.searchsorted(self._rows[self._edge], np.arange(count + 1))
        self.operations = self._size**3 / 20 + np.square(np.diff(self._starts), dtype=float).sum()
        if count:  # the blocks' inverses are full
            labels = _blocks(pattern, corner)
            members = sparse.csr_array((np.ones(count), (np.arange(count), labels)))
            rows, columns = (members @ members.T).tocoo().coords
            self._full = Pattern.of(rows, columns, count)
            self._cells = self._full.find(self._rows[self._own], self._columns[self._own])
            self._interior = cholesky.Cholesky(self._full, 1)

    def update(self, values: Floats) -> None:
        """Factor the blocks, and then the Schur complement."""
        (values,), corner = values, self._corner
        self.log_pivots, self.positive = np.zeros((1, corner.size)), np.ones((1, corner.size), bool)
        shape = corner.size - self._size, self._size
        coupling = sparse.csr_array(
            (values[self._edge], self._columns[self._edge], self._starts), shape
        )
        self._inverses = sparse.csr_array((shape[0],) * 2)
        if shape[0]:
            blocks = np.bincount(self._cells, values[self._own], self._full.rows.size)
            self._interior.update(blocks[None])
            self.log_pivots[:, ~corner] = self._interior.log_pivots
            self.positive[:, ~corner] = self._interior.positive
            upper = self._full.upper(self._interior.inverse()[0])
            self._inverses = sparse.csr_array(upper + sparse.triu(upper, k=1).T)
        self._solved = self._inverses @ coupling
        schur = (sparse.csr_array(-coupling.T) @ self._solved).toarray()
        schur[self._rows[self._far], self._columns[self._far]] += values[self._far]
        self._lower, failure = lapack.dpotrf(schur.T, lower=True, overwrite_a=True)
        self.log_pivots[0, corner] = 2 * np.log(np.diagonal(self._lower))
        self.positive[0, corner] = not failure

    def solve(self, vectors: Floats) -> Floats:
        """The matrix's inverse times the vector."""
        inner, solved = vectors[0, ~self._corner], np.empty(vectors.shape)
        last = lapack.dpotrs(
            self._lower, vectors[0, self._corner] - inner @ self._solved, lower=True
        )[0]
        solved[0, self._corner], solved[0, ~self._corner] = (
            last,
            self._inverses @ inner - self._solved @ last,
        )
        return solved

    def draw(self, standard: Floats) -> Floats:
        """Standard normals, given the inverse as their covariance."""
        drawn, corner = np.empty(standard.shape), self._corner
        last = lapack.dtrtrs(self._lower, standard[0, corner], lower=True, trans=1)[0]
        drawn[0, corner] = last
        if not corner.all():
            drawn[:, ~corner] = self._interior.draw(standard[:, ~corner]) - self._solved @ last
        return drawn

    def inverse(self) -> Floats:
        """The inverse, at the cells of the pattern."""
        rows, columns, inverse = self._rows, self._columns, np.empty(self._rows.size)
        upper = lapack.dpotri(self._lower, lower=True)[0].T
        inverse[self._far], corner = (
            upper[rows[self._far], columns[self._far]],
            upper + np.triu(upper, 1).T,
        )
        count, step = self._solved.shape[0], max(1, _CHUNK // self._size)
        if count:
            inverse[self._own] = self._inverses[rows[self._own], columns[self._own]]
        for first in range(0, count, step):
            products = self._solved[first : first + step] @ corner
            edge = self._edge[self._starts[first] : self._starts[min(first + step, count)]]
            inverse[edge] = -products[rows[edge] - first, columns[edge]]
            own = self._own[(rows[self._own] >= first) & (rows[self._own] < first + step)]
            partners = self._solved[columns[own]]
            place = np.arange(own.size).repeat(np.diff(partners.indptr))
            terms = partners.data * products[rows[own][place] - first, partners.indices]
            inverse[own] += np.bincount(place, terms, own.size)
        return inverse[None]


def _blocks(pattern: Pattern, corner: Flags) -> Indices:
    """Labels of the variables outside the corner, alike where cells outside it join them."""
    return connected_components(pattern.upper()[~corner][:, ~corner], directed=False)[1]

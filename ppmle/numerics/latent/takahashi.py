"""The entries of a sparse matrix's inverse that lie in the pattern of its factor.

With A = (I + L) D (I + L)', each column of the inverse Z follows from the later ones, and needs
only entries within that pattern (Takahashi, Fagan and Chin 1973; Erisman and Tinney 1975).
"""

import numba
import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ppmle.numerics.objective import Floats, Indices

_LEAST_DENSE = 100  # trailing full columns, from which LAPACK is the quicker


def selected_inverse(lower: sparse.csc_matrix, pivots: Floats) -> Floats:
    """The inverse at the cells of `lower`, and then along the diagonal."""
    size, starts = pivots.size, lower.indptr
    result = np.empty(lower.nnz + size)
    inverse, diagonal = result[: lower.nnz], result[lower.nnz :]
    first = int(np.flatnonzero(np.diff(starts) < np.arange(size)[::-1]).max(initial=-1)) + 1
    if size - first < _LEAST_DENSE:
        first = size
    else:  # crossed factors and Gaussian processes end in a full triangle
        full, above = np.eye(size - first), ~np.tri(size - first, dtype=bool)
        full[above] = lower.data[starts[first] :]
        full *= np.sqrt(pivots[first:, None])
        full = lapack.dpotri(full.T, lower=True, overwrite_c=True)[0].T
        inverse[starts[first] :], diagonal[first:] = full[above], np.diagonal(full)
    if first:
        work = np.empty((np.diff(starts[: first + 1]).max() + 1,) * 2)
        _recurse(starts, lower.indices, lower.data, pivots, first, work, inverse, diagonal)
    return result


@numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _recurse(
    starts: Indices,
    rows: Indices,
    lower: Floats,
    pivots: Floats,
    end: int,
    work: Floats,
    inverse: Floats,
    diagonal: Floats,
) -> None:
    """Fill in the columns before `end`, a supernode at a time: its columns share their rows."""
    while end > 0:
        top, depth, first = starts[end - 1], starts[end] - starts[end - 1], end - 1
        while (
            first > 0
            and starts[first] - starts[first - 1] == depth + end - first
            and rows[starts[first - 1]] == first
        ):
            first -= 1
        width = end - first
        for a in range(depth):  # what is known of those rows, as a dense matrix
            column = rows[top + a]
            work[width + a, width + a] = diagonal[column]
            cell = np.int64(starts[column])
            for b in range(a + 1, depth):
                if cell < starts[column + 1] - (pivots.size - rows[top + b]):
                    cell = starts[column + 1] - (pivots.size - rows[top + b])  # if it is full
                while rows[cell] < rows[top + b]:
                    cell += 1
                work[width + a, width + b] = work[width + b, width + a] = inverse[cell]
        for j in range(width - 1, -1, -1):
            cell = np.int64(starts[first + j])
            own, total = lower[cell:], 1 / pivots[first + j]
            for a in range(j + 1, width + depth):
                known, product = work[a, j + 1 :], 0.0
                for b in range(width + depth - j - 1):
                    product += known[b] * own[b]
                work[j, a] = work[a, j] = inverse[cell + a - j - 1] = -product
                total += product * own[a - j - 1]
            work[j, j] = diagonal[first + j] = total
        end = first

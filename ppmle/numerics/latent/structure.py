"""All that an integral needs to know of its integrand besides the numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ppmle.numerics.latent.bordered import Bordered
from ppmle.numerics.latent.cholesky import Cholesky, check_factor_size
from ppmle.numerics.latent.cornered import Cornered, dense_corner
from ppmle.numerics.latent.sparsity import Compression, Pattern, Segments, compress
from ppmle.numerics.objective import Flags, Indices

MOST_NUMBERS = 6e7  # in one evaluation of the Hessian, whose gradient takes ten times the memory

type Factor = Cholesky | Bordered | Cornered


@dataclass(frozen=True, eq=False)
class Structure:
    """Variables that share no entry, even through others, fall into independent *parts*.

    The last `2 * auxiliaries` variables are not integrated over. They are sums of the others, and
    then the Lagrange multipliers that tie them to those.
    """

    ties: sparse.csr_array  # entries by variables
    compression: Compression
    auxiliaries: int

    @classmethod
    def of(cls, ties: sparse.csr_array, dense: Flags, auxiliaries: int = 0) -> "Structure":
        """Raises `TooLargeError` before any costly work."""
        dense = dense | (np.arange(dense.size) >= dense.size - 2 * auxiliaries)
        compression = compress(ties, dense, MOST_NUMBERS)
        structure = cls(ties, compression, auxiliaries)
        structure.check_size(compression.pattern)
        return structure

    def check_size(self, pattern: Pattern) -> None:
        """Raise if this pattern, the structure's own or a larger one, has too large a factor."""
        if self._corner(pattern) is None:
            check_factor_size(pattern)

    @property
    def pattern(self) -> Pattern:
        return self.compression.pattern

    @cached_property
    def integrated(self) -> Flags:
        """True for each variable but the auxiliary ones and their multipliers."""
        return np.arange(self.pattern.size) < self.pattern.size - 2 * self.auxiliaries

    @cached_property
    def variables(self) -> Segments:
        """The part of each variable."""
        return Segments(self.pattern.components, int(self.pattern.components.max()) + 1)

    @cached_property
    def entries(self) -> Segments:
        """The part of each entry. One that has no variable is counted with some part."""
        firsts = np.append(self.ties.indices, 0)[self.ties.indptr[:-1]]
        return Segments(self.variables.labels[firsts], self.variables.count)

    @cached_property
    def cells(self) -> Segments:
        """The part of each cell of the Hessian."""
        return Segments(self.variables.labels[self.pattern.rows], self.variables.count)

    @cached_property
    def widest(self) -> int:
        """The most variables in one part."""
        return int(np.bincount(self.variables.labels).max())

    @cached_property
    def work(self) -> int:
        """About how many numbers the Hessian takes, to evaluate and to store."""
        seeds = self.compression.seeds
        passes = seeds.products.size + seeds.pairs.shape[1]
        return passes * self.ties.shape[0] + self.pattern.rows.size

    def factor(self, batch: int, pattern: Pattern | None = None) -> Factor:
        """A workspace for so many Hessians, of this structure's pattern or of a larger one."""
        pattern = pattern or self.pattern
        if self.auxiliaries:
            return Bordered(pattern, batch, self._border, self.auxiliaries)
        corner = self._corner(pattern) if batch == 1 else None
        return Cholesky(pattern, batch) if corner is None else Cornered(pattern, corner)

    def _corner(self, pattern: Pattern) -> Flags | None:
        colours = self.compression.seeds.entry_colour
        return None if self.auxiliaries else dense_corner(pattern, colours)

    @cached_property
    def _border(self) -> Indices:
        """One variable of each sum joins the border, since the sum may be all that holds them."""
        size, columns = self.pattern.size, self.ties.tocsc()
        border = np.flatnonzero(~self.integrated).tolist()
        for multiplier in range(size - self.auxiliaries, size):
            entries = columns.indices[columns.indptr[multiplier] : columns.indptr[multiplier + 1]]
            border += np.setdiff1d(self.ties[entries].indices, border)[:1].tolist()
        return np.array(border)

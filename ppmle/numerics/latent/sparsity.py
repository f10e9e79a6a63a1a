"""Where the Hessian of a sum of entries can be nonzero, and the few passes that give all of it.

`ties` is a sparse matrix of entries by variables, true where an entry varies with a variable. A
variable that many entries share takes one Hessian-vector product, which gives its whole row. The
others are coloured (Curtis, Powell and Reid 1974), so that one pass serves many of them at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.numerics.objective import Flags, Floats, Indices

_LEAST_ENTRIES, _DENSE_SHARE = 32, 0.3  # a variable is dense in this share of a term so long


class TooLargeError(Exception):
    """A size limit would be passed. The message says which, and by how much."""


@dataclass(frozen=True)
class Segments:
    """Labels that sort the last axis of a batch of vectors into `count` sets."""

    labels: Indices
    count: int

    def sum(self, values: Floats | Flags) -> Floats:
        """Each set's total, of shape (batch, count)."""
        if self.count == 1:
            return values.sum(axis=1, keepdims=True, dtype=float)
        return (self._members @ values.T).T

    def spread[T: np.ndarray](self, values: T) -> T:
        """Each set's value at all of its members, or an array that broadcasts to that."""
        return values if self.count == 1 else values.take(self.labels, axis=1)  # type: ignore[return-value]

    @cached_property
    def _members(self) -> sparse.csr_array:
        size = self.labels.size
        return sparse.csr_array((np.ones(size), (self.labels, np.arange(size))), (self.count, size))


@dataclass(frozen=True)
class Pattern:
    """The cells of a symmetric matrix's upper triangle, column by column, with all its diagonal."""

    rows: Indices
    columns: Indices
    size: int

    @classmethod
    def of(cls, rows: Indices, columns: Indices, size: int) -> "Pattern":
        """The pattern that has these cells, given in any order and from either triangle."""
        everyone = np.arange(size)
        upper = (
            np.r_[np.minimum(rows, columns), everyone],
            np.r_[np.maximum(rows, columns), everyone],
        )
        matrix = sparse.csc_array((np.ones(upper[0].size, bool), upper), (size, size))
        return cls(matrix.indices.astype(int), everyone.repeat(np.diff(matrix.indptr)), size)

    def find(self, rows: Indices, columns: Indices) -> Indices:
        """The numbers of these cells, which must be in the pattern."""
        keys = np.maximum(rows, columns).astype(int) * self.size + np.minimum(rows, columns)
        return np.searchsorted(self.columns * self.size + self.rows, keys)

    def upper(self, values: np.ndarray | None = None) -> sparse.csc_array:
        """The upper triangle, with these values or else ones."""
        values = np.ones(self.rows.size) if values is None else values
        starts = np.r_[0, self.diagonal + 1]
        return sparse.csc_array((values, self.rows, starts), (self.size, self.size))

    @cached_property
    def diagonal(self) -> Indices:
        """The number of each diagonal cell."""
        return np.flatnonzero(self.rows == self.columns)

    @cached_property
    def components(self) -> Indices:
        """Labels of the variables, alike where a chain of cells joins them."""
        return connected_components(self.upper(), directed=False)[1]


class Seeds(NamedTuple):
    """Directions of differentiation. The direction of colour k moves the variables of colour k."""

    product_colour: Indices  # of each variable, or -1, for Hessian-vector products
    products: Indices  # those colours
    entry_colour: Indices  # of each variable, or -1, for second derivatives of single entries
    pairs: Indices  # (2, pairs) of those colours


class Compression(NamedTuple):
    """The Hessian's cells are `recovery @ concatenate(products, second derivatives)`."""

    pattern: Pattern
    seeds: Seeds
    recovery: sparse.csr_array


def compress(ties: sparse.csr_array, dense: Flags, most_numbers: float) -> Compression:
    """The cheaper of two ways to the Hessian, which may take at most so many numbers.

    If the variables that are not `dense` fall into small blocks, a product serves each place in a
    block. Otherwise each entry's own second derivatives are taken, for each pair of colours.
    """
    size, thin = ties.shape[1], without(ties, dense)
    places = np.where(dense, -1, places_within(components(thin)))
    width, least = int(places.max(initial=-1)) + 1, int(np.diff(thin.indptr).max(initial=0))
    _check(ties, int(dense.sum()) + min(width, _triangle(least)), most_numbers)
    neighbours = sparse.triu(thin.T @ thin, format="csc")
    colour = greedy_colours(neighbours, dense) if width > _triangle(least) else places
    by_entry = _triangle(int(colour.max(initial=-1)) + 1) < width
    seeds = _seeds(dense, places, colour if by_entry else None)
    _check(ties, seeds.products.size + seeds.pairs.shape[1], most_numbers)

    heads, tails = _dense_cells(components(ties), dense)
    rows, columns = neighbours.tocoo().coords
    pattern = Pattern.of(np.r_[rows, tails], np.r_[columns, heads], size)
    reads = [(heads, tails, seeds.product_colour[heads] * size + tails)]
    if by_entry:
        reads += _entry_reads(thin, seeds, seeds.products.size * size)
    else:
        reads.append((columns, rows, seeds.product_colour[columns] * size + rows))
    first, second, sources = map(np.concatenate, zip(*reads, strict=True))
    shape = pattern.rows.size, seeds.products.size * size + seeds.pairs.shape[1] * ties.shape[0]
    links = np.ones(sources.size), (pattern.find(first, second), sources)
    return Compression(pattern, seeds, sparse.csr_array(links, shape))


def dense_variables(terms: Sequence[sparse.csr_array]) -> Flags:
    """Those that a large share of some term's entries vary with, as a shared intercept is."""
    dense = np.zeros(terms[0].shape[1], bool)
    for ties in terms:
        if ties.shape[0] >= _LEAST_ENTRIES:
            dense |= np.bincount(ties.indices, minlength=dense.size) > _DENSE_SHARE * ties.shape[0]
    return dense


def without(ties: sparse.csr_array, variables: Flags) -> sparse.csr_array:
    """The ties to all but these variables."""
    kept = sparse.csr_array(
        (~variables[ties.indices], ties.indices, ties.indptr), ties.shape
    ).copy()
    kept.eliminate_zeros()
    return kept


def components(ties: sparse.csr_array) -> Indices:
    """Labels of the variables, alike where a chain of shared entries joins them."""
    leaders = ties.indices[np.repeat(ties.indptr[:-1], np.diff(ties.indptr))]
    links = np.ones(leaders.size, bool), (leaders, ties.indices)
    return connected_components(sparse.coo_array(links, (ties.shape[1],) * 2), directed=False)[1]


def places_within(labels: Indices) -> Indices:
    """For each item, how many earlier ones have its label."""
    counts, places = np.bincount(labels), np.empty(labels.size, int)
    starts = np.repeat(counts.cumsum() - counts, counts)
    places[np.argsort(labels, kind="stable")] = np.arange(labels.size) - starts
    return places


def greedy_colours(neighbours: sparse.csc_array, skipped: Flags) -> Indices:
    """The lowest colour that no earlier neighbour has, from the upper triangle; -1 if skipped."""
    starts, rows = neighbours.indptr.tolist(), neighbours.indices.tolist()
    bits = [0] * skipped.size
    for variable in np.flatnonzero(~skipped).tolist():
        taken = 0
        for other in rows[starts[variable] : starts[variable + 1]]:
            taken |= bits[other]
        bits[variable] = ~taken & (taken + 1)  # the lowest bit that is not set
    return np.array([bit.bit_length() - 1 for bit in bits], int)


def _seeds(dense: Flags, places: Indices, colour: Indices | None) -> Seeds:
    product = np.where(dense, np.cumsum(dense) - 1, dense.sum() + places if colour is None else -1)
    colour = np.full(dense.size, -1) if colour is None else colour
    pairs = np.array(np.triu_indices(colour.max() + 1))
    return Seeds(product, np.arange(product.max() + 1), colour, pairs)


def _dense_cells(part: Indices, dense: Flags) -> tuple[Indices, Indices]:
    """Each dense variable with every variable of its part, and each two dense ones once."""
    chosen = np.flatnonzero(dense)
    earlier = ~dense | (np.arange(dense.size) <= chosen[:, None])
    heads, tails = np.nonzero((part == part[chosen, None]) & earlier)
    return chosen[heads], tails


def _entry_reads(
    ties: sparse.csr_array, seeds: Seeds, offset: int
) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Each two variables of an entry, and where their second derivative is found."""
    count = ties.shape[0]
    variables = np.full((seeds.entry_colour.max() + 1, count), -1)
    entry = np.arange(count).repeat(np.diff(ties.indptr))
    variables[seeds.entry_colour[ties.indices], entry] = ties.indices
    for pair, (a, b) in enumerate(seeds.pairs.T):
        (both,) = np.nonzero((variables[a] >= 0) & (variables[b] >= 0))
        yield variables[a, both], variables[b, both], offset + pair * count + both


def _triangle(count: int) -> int:
    return count * (count + 1) // 2


def _check(ties: sparse.csr_array, passes: int, most_numbers: float) -> None:
    if (numbers := passes * max(ties.shape)) > most_numbers:
        raise TooLargeError(
            f"their Hessian takes {passes:,} passes over {max(ties.shape):,} terms, which is "
            f"{numbers:,} numbers, and the limit is {most_numbers:,.0f}"
        )

"""Orders latent variables so that the Hessian of a sum of entries is cheap to factor.

Variables that share no entry, even through others, fall into independent *parts*. Within a part,
a *border* of variables is set aside so that the rest fall into small *blocks*. One grouping factor
needs no border; with nested or crossed factors the border is all but the largest factor.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.numerics.objective import Flags, Indices

_MOST_COLOURS = 8
_MOST_PRODUCTS = 2e7  # numbers in all blocks' separate contributions to their borders


class Layout(NamedTuple):
    """Slots are numbered through the blocks and then the borders. All fields are arrays."""

    blocks: Any  # (blocks, width): true where a slot holds a variable, and is not padding
    borders: Any  # (parts, width): likewise
    block_part: Any  # the part that each block is in
    slot: Any  # each variable's slot, or one past the last if it belongs to another piece
    entry_part: Any  # each entry's part, or one past the last if it has no variable
    seeds: Any  # (colours, slots): directions that move at most one variable of any entry
    cells: Any  # (colours, colours, entries): where a second derivative goes in the Hessian

    @property
    def size(self) -> int:
        """The number of slots."""
        return self.blocks.size + self.borders.size

    @property
    def widest(self) -> int:
        """The most variables of a block and its border."""
        return self.blocks.shape[1] + self.borders.shape[1]


def arrange(ties: sparse.csr_array, sizes: Sequence[int]) -> Layout:
    """`ties` is entries by variables. `sizes` cuts the variables into candidates for borders."""
    ties = sparse.csr_array(ties.sorted_indices())
    ties.eliminate_zeros()
    part = components(ties)
    lone, parts = np.diff(ties.indptr) == 0, int(part.max()) + 1
    entry_part = np.where(lone, parts, part[np.append(ties.indices, 0)[ties.indptr[:-1]]])

    inner, block = _cheapest_split(ties, sizes, part)
    width = np.bincount(part[~inner]).max(initial=0)
    # One shared border is eliminated by a single matrix product.
    lopsided = width > 4 and np.bincount(part).max() > 0.7 * len(part)
    if lopsided or (block.max() + 1) * width**2 > _MOST_PRODUCTS:
        part, entry_part, parts = 0 * part, 1 * lone, 1
    blocks, in_blocks = _padded(block, int(block.max()) + 1)
    borders, in_borders = _padded(part[~inner], parts)
    slot = np.empty(len(part), int)
    slot[inner], slot[~inner] = in_blocks, blocks.size + in_borders
    block_part = np.zeros(len(blocks), int)
    block_part[block] = part[inner]
    layout = Layout(blocks, borders, block_part, slot, entry_part, np.empty((0, 0)), np.empty(0))
    return _coloured(layout, ties)


def one_block(entries: int, variables: int) -> Layout:
    """The layout in which every entry may depend on every variable."""
    blocks, borders = np.ones((1, variables), bool), np.ones((1, 0), bool)
    parts = np.zeros(1, int), np.arange(variables), np.zeros(entries, int)
    return Layout(blocks, borders, *parts, np.empty((0, 0)), np.empty(0))


def restricted(layout: Layout, chosen: Flags, entries: Indices, parts: int, blocks: int) -> Layout:
    """The layout of the `chosen` parts and these entries, padded to so many parts and blocks."""
    own = chosen[layout.block_part]
    part = np.append(np.where(chosen, np.cumsum(chosen) - 1, parts), parts)
    width, border = layout.blocks.shape[1], layout.borders.shape[1]
    slot = np.full(layout.size + 1, blocks * width + parts * border)
    slot[: layout.blocks.size][np.repeat(own, width)] = np.arange(own.sum() * width)
    in_borders = blocks * width + np.arange(chosen.sum() * border)
    slot[layout.blocks.size : -1][np.repeat(chosen, border)] = in_borders
    spare = blocks - int(own.sum())
    return layout._replace(
        blocks=np.pad(layout.blocks[own], ((0, spare), (0, 0))),
        borders=np.pad(layout.borders[chosen], ((0, parts - int(chosen.sum())), (0, 0))),
        block_part=np.pad(part[layout.block_part[own]], (0, spare)),
        slot=slot[layout.slot],
        entry_part=part[layout.entry_part[entries]],
    )


def components(ties: sparse.csr_array) -> Indices:
    """Labels of the variables, alike where a chain of shared entries joins them."""
    counts = np.diff(ties.indptr)
    leaders = ties.indices[np.repeat(ties.indptr[:-1], counts)]
    links = np.ones(leaders.size, bool), (leaders, ties.indices)
    return connected_components(sparse.coo_array(links, (ties.shape[1],) * 2), directed=False)[1]


def _cheapest_split(
    ties: sparse.csr_array, sizes: Sequence[int], part: Indices
) -> tuple[Flags, Indices]:
    """Which variables go in blocks, and the block of each of those."""
    if np.bincount(part).max() <= 4:
        return np.ones(len(part), bool), part
    owner = np.repeat(np.arange(len(sizes)), sizes)

    def split(owners: tuple[int, ...]) -> tuple[float, Flags, Indices]:
        inner = np.isin(owner, owners)
        if not inner.any():
            return np.inf, inner, part[inner]
        block = components(ties[:, np.flatnonzero(inner)])
        width, border = np.bincount(block).max(), np.bincount(part[~inner]).max(initial=0)
        dense = (block.max() + 1.0) * width * (width + border) ** 2 + part.max() * border**3
        return (width + border) * ties.shape[0] + (dense + border**3) / 10, inner, block

    largest = np.argsort(sizes, kind="stable")[::-1].tolist()
    choices = [c for n in range(1, 7) for c in itertools.combinations(largest[:6], n)]
    return min(map(split, [tuple(largest), *choices]), key=lambda option: option[0])[1:]


def _padded(labels: Indices, count: int) -> tuple[Flags, Indices]:
    """A row for each label, as wide as the commonest needs, and each item's place in that."""
    counts = np.bincount(labels, minlength=count)
    filled = np.arange(counts.max(initial=0)) < counts[:, None]
    places = np.empty(len(labels), int)
    places[np.argsort(labels, kind="stable")] = np.flatnonzero(filled)
    return filled, places


def _coloured(layout: Layout, ties: sparse.csr_array) -> Layout:
    """Where each entry has few variables, its own second derivatives are the quicker way."""
    row = np.repeat(np.arange(ties.shape[0]), np.diff(ties.indptr))
    follows = np.flatnonzero(row[1:] == row[:-1])
    before, after = ties.indices[follows], ties.indices[follows + 1]
    colour = np.zeros(ties.shape[1], int)
    while (colour[after] <= colour[before]).any():
        np.maximum.at(colour, after, colour[before] + 1)
        if colour.max() >= _MOST_COLOURS:
            return layout
    count = colour.max(initial=0) + 1
    if count**2 >= layout.widest:
        return layout

    seeds = np.zeros((count, layout.size + 1))
    seeds[colour, layout.slot] = 1.0
    slots = np.full((count, ties.shape[0]), layout.size)
    slots[colour[ties.indices], row] = layout.slot[ties.indices]
    first, second = slots[:, None], slots[None]
    inside, width, border = layout.blocks.size, layout.blocks.shape[1], layout.borders.shape[1]
    column = np.where(second < inside, second % width, width + (second - inside) % max(border, 1))
    real = (first < layout.size) & (second < layout.size) & ((first < inside) | (second >= inside))
    cells = np.where(real, first * layout.widest + column, layout.size * layout.widest)
    return layout._replace(seeds=seeds[:, :-1], cells=cells)

"""Cuts large hierarchical data into pieces of whole groups, all of one shape.

One compiled program then serves the whole likelihood and, on a single piece, the search for other
maxima. A subsample of another shape would cost more to compile than it saves.
"""

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.effects.target import Arrangement, MarginalTarget
from ppmle.numerics.latent.sparsity import restricted

_LEAST_ROWS, _LEAST_GROUPS, _MOST_PIECES = 4000, 100, 12


def cut(target: MarginalTarget, joint: Density, data: Data) -> list[Data]:
    """The marginal density's `data` in pieces whose terms add up to its own, or else whole."""
    layout, origin, part_group, entry_group, sizes = target.unpack(data)[1]
    rows, parts = target.graphs.rows or 0, len(part_group)
    # Every piece carries all the effects' own terms, so many pieces of small groups gain nothing.
    count = min(rows // _LEAST_ROWS, parts // _LEAST_GROUPS, _MOST_PIECES, 2 * rows // origin.size)
    simple = (
        not layout.seeds.size
        and not entry_group.size
        and len(sizes) == (part_group < len(sizes)).sum()
    )
    if count < 3 or not simple or (entries := _entries_by_row(target, joint)) is None:
        return [data]
    row_part = layout.entry_part[entries[0][:, 0]]
    if any((layout.entry_part[x] != row_part[:, None]).any() for x in entries):
        return [data]

    piece = np.empty(parts, int)
    piece[np.argsort(np.append(sizes, 0)[part_group], kind="stable")] = np.arange(parts) % count
    most_rows, most_parts = np.bincount(piece[row_part]).max(), int(np.bincount(piece).max())
    most_blocks = int(np.bincount(piece[layout.block_part]).max())
    priors = np.arange(sum(x.size for x in entries), len(layout.entry_part))
    weights = np.ones(len(sizes)) if data.weights[0] is None else data.weights[0]
    weights = np.append(weights, 0.0)[part_group]
    pieces = []
    for k in range(count):
        # Rows of other pieces serve as padding: they belong to no part here, so they add nothing.
        chosen = np.argsort(piece[row_part] != k, kind="stable")[:most_rows]
        kept = np.concatenate([*(x[chosen].ravel() for x in entries), priors])
        own = restricted(layout, piece == k, kept, most_parts, most_blocks)
        padded = np.pad(weights[piece == k], (0, most_parts - (piece == k).sum()))
        groups = np.arange(most_parts)
        arrangement = Arrangement(own, origin, groups, entry_group, groups)
        pieces.append(target.pack(joint.take_rows(chosen), arrangement, padded))
    return pieces


def _entries_by_row(target: MarginalTarget, joint: Density) -> list[np.ndarray] | None:
    """For each of the likelihood's terms, the numbers of its entries with a row for each row."""
    shapes = joint.term_shapes[: target.joint.data_terms]
    if joint.rows is None or any(shape[:1] != (joint.rows,) for shape in shapes):
        return None
    ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
    return [np.arange(*ends[i : i + 2]).reshape(joint.rows, -1) for i in range(len(shapes))]

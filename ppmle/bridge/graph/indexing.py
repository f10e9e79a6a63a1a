"""How an indexing node reads its array, and what to say when an index is out of range."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)

from ppmle.errors import DataError

READS = Subtensor | AdvancedSubtensor
UPDATES = IncSubtensor | AdvancedIncSubtensor


def index_arguments[T](node: Apply, inputs: Sequence[T]) -> Sequence[T]:
    """Those of a node's inputs, or of their values, that are indices."""
    return inputs[2 if isinstance(node.op, UPDATES) else 1 :]


def indices_by_axis(node: Apply, inputs: Sequence[Any]) -> list[tuple[int, Any]]:
    """Each slice or index, with the first axis that it applies to. A mask covers several."""
    axis, placed = 0, []
    for index in indices_from_subtensor(index_arguments(node, inputs), node.op.idx_list):
        placed.append((axis, index))
        axis += index.ndim if is_mask(index) else 1
    return placed


def is_mask(index: Any) -> bool:
    """Whether an index, symbolic or not, is boolean."""
    return str(getattr(index, "dtype", "")) == "bool"


def bad_index(node: Apply, inputs: Sequence[Any], error: IndexError) -> DataError:
    """Names the array, the code and the row. JAX would use the nearest entry without a word."""
    array = _name(node.inputs[0]) or "an array"
    pairs = zip(indices_by_axis(node, inputs), indices_by_axis(node, node.inputs), strict=True)
    for (axis, codes), (_, index) in pairs:
        if isinstance(codes, slice) or is_mask(codes) or axis >= np.ndim(inputs[0]):
            continue
        codes, length = np.asarray(codes), np.shape(inputs[0])[axis]
        if (beyond := np.argwhere(np.atleast_1d((codes >= length) | (codes < -length)))).size:
            code = np.atleast_1d(codes)[tuple(beyond[0])]
            where = f" in row {beyond[0][0]} (counting from 0)" if codes.ndim else ""
            along = f" along axis {axis}" if np.ndim(inputs[0]) > 1 else ""
            what = f"The index {name}" if (name := _name(index)) else "The index"
            return DataError(
                f"{what} into {array} has the code {code}{where}, but there are {length} entries"
                f"{along}. Codes start at 0, so the last is {length - 1}. Correct that code or, "
                "if the codes count from 1, subtract 1; pandas.factorize makes codes from labels."
            )
    return DataError(f"An index does not fit the shape of {array}: {error}.")


def _name(variable: Variable) -> str:
    """The user's names for what this is made from, less the suffixes of PyMC's transforms."""
    names = [v.name for v in ancestors([variable]) if v.name and getattr(v, "ndim", 0)]
    return re.sub(r"_[a-z-]+__$", "", names[0]) if names else ""

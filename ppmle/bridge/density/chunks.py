"""Large data cut into chunks of one shape, which fit in the cache and share one compilation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmle.bridge.density.kernel import Data
from ppmle.numerics.compilation import on_device

CHUNK_ROWS = 8192


def cut(
    data: Data, row_axes: Data, row_terms: Sequence[int], rows: int, parameters: int
) -> list[Data]:
    """Chunks whose densities add up to that of `data`.

    `row_terms` gives each term's number of axes if it runs over the rows, and else zero. The last
    chunk overlaps the one before, and gives the repeated rows no weight.
    """
    length = CHUNK_ROWS >> min(parameters // 150, 2)  # wide chunks would overflow the cache
    firsts = range(0, rows, length)
    whole = Data(*(tuple(map(_placed, *pair)) for pair in zip(data, row_axes, strict=True)))
    chunks, every = [], np.ones(length)
    for first in firsts:
        begin = min(first, rows - length)
        responses, covariates, weights = (
            tuple(
                _rows_of(x, axis, slice(begin, begin + length))
                for x, axis in zip(*pair, strict=True)
            )
            for pair in zip(whole, row_axes, strict=True)
        )
        counted = every if begin == first else every * (np.arange(length) >= first - begin)
        shares = (
            counted.reshape(-1, *(1,) * (axes - 1)) if axes else np.array(1 / len(firsts))
            for axes in row_terms
        )
        weights = tuple(s if w is None else s * w for s, w in zip(shares, weights, strict=True))
        # Left as views: a second copy of large data costs more than a fit's few passes save.
        chunks.append(Data(responses, covariates, weights))
    return chunks


def _placed(array: Any, axis: int | None) -> Any:
    """What every chunk shares is handed to JAX once."""
    return on_device(array) if axis is None and array is not None else array


def _rows_of(array: Any, axis: int | None, rows: slice) -> Any:
    return array if axis is None else array[(slice(None),) * axis + (rows,)]

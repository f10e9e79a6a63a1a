"""The compiled shortcut for many rows. Each function gives None where it does not serve."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppmle.bridge.density.chunks import CHUNK_ROWS
from ppmle.bridge.graph.to_jax import UNTRACEABLE
from ppmle.bridge.prediction.chunked import Chunked
from ppmle.bridge.prediction.forecaster import Forecaster
from ppmle.bridge.prediction.law import Function
from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.compilation import NoDerivativeError
from ppmle.numerics.objective import Floats

LEAST_ROWS = 4 * CHUNK_ROWS  # for fewer, differences take less time than compiling does
_FORMULAS: dict[str, Function] = {"mean": "mean", "cdf": "logcdf", "quantile": "icdf"}
_SAMPLE = 256  # rows
_SAME = 1e-9  # relative to the largest value


def compiled(
    solution: Solution,
    forecaster: Forecaster,
    rowwise: RowWise,
    work: Callable[[Chunked], Any],
) -> Any:
    """What `work` gives, if the values that come first in it are the general route's."""
    predicted, function = rowwise.predicted, _FORMULAS[rowwise.of]
    if predicted.design.rows < LEAST_ROWS or not solution.maxima.regular[0] or rowwise.is_mixed:
        return None
    if (
        len(rowwise.at) > 1
        or not _is_one_value(rowwise.at)
        or predicted.law.graph(function) is None
    ):
        return None
    at: Any = rowwise.at.flat[0]
    at = np.int64(np.floor(at)) if function == "logcdf" and predicted.law.is_discrete else at
    if (chunked := forecaster.chunked(predicted, function, rowwise.has_link, at)) is None:
        return None
    try:
        results = work(chunked)
    except (NoDerivativeError, *UNTRACEABLE):
        return None
    # Rows from all over, taken together, show up any that depend on their neighbours as well.
    rows = np.random.default_rng(0).integers(predicted.design.rows, size=_SAMPLE)
    sample = forecaster.on(chunked.sample(rows), predicted.design.effects)
    wanted = RowWise(sample, rowwise.of, np.full((1, *sample.cells), rowwise.at.flat[0])).estimate
    values = results[0].reshape(predicted.design.rows, -1)[rows].ravel()
    same = np.abs(values - wanted).max() <= _SAME * np.abs(wanted).max()
    return results if same and all(np.isfinite(x.sum()) for x in results) else None


def _is_one_value(array: Floats) -> bool:
    return not any(array.strides) or not np.ptp(array)


def linear_function(values: Floats, slopes: Floats, point: Floats) -> Callable[[Floats], Floats]:
    """All that the delta method sees of a function with these values and slopes at `point`."""
    return lambda points: values + (points - point) @ slopes.T

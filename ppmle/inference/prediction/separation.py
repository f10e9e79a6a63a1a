"""Which limits the data settle, when the likelihood has no finite maximum.

Separated data can be fitted perfectly by running off in any of a cone of directions, and the fit
has followed one of them. A row between the two classes has a limit of 0 along some and 1 along
others. Such a row's linear predictor can be held at zero with no loss of likelihood.
"""

import numpy as np

from ppmle.bridge.prediction.predicted import Predicted
from ppmle.inference.prediction.estimand import with_predictors
from ppmle.inference.solution.solve import Solution, interior_point
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.restricted import Restricted
from ppmle.numerics.tolerances import LR_NOISE

_AT_A_TIME = 256  # searches


def unsettled_cells(solution: Solution, predicted: Predicted) -> Flags:
    """True for each cell that has other limits along other directions of recession."""
    # The fitted rows are held to their limits by their own terms of the likelihood.
    if (
        solution.status != Status.NO_FINITE_MAXIMUM
        or solution.maxima.unbounded[0]
        or not predicted.values
    ):
        return np.zeros(predicted.count, bool)
    extended, entries = with_predictors(solution, predicted)
    unsettled, infinite = np.zeros(entries.size, bool), extended.state[entries] == State.INFINITE
    if infinite.any():
        values, slopes = (
            x[0, entries[infinite]] for x in extended.quantities.slopes(solution.point[None])
        )
        planes = np.column_stack([slopes, values - slopes @ solution.point])
        planes, each = np.unique(planes, axis=0, return_inverse=True)
        blocks = np.array_split(planes, -(-len(planes) // _AT_A_TIME))
        unsettled[infinite] = np.concatenate([_costs_nothing(solution, x) for x in blocks])[each]
    return unsettled.reshape(predicted.count, -1).any(axis=1)


def _costs_nothing(solution: Solution, planes: Floats) -> Flags:
    """For each row of slopes and an offset, whether the supremum is reached where that is zero."""
    slopes, offsets, count = planes[:, :-1], planes[:, -1], len(planes)

    def linear(points: Floats, problems: Indices) -> tuple[Floats, Floats]:
        return (np.vecdot(slopes[problems], points) + offsets[problems])[:, None], slopes[
            problems, None
        ]

    pivots = np.abs(slopes * solution.maxima.recession[0]).argmax(axis=1)[:, None]
    objective = solution.restricted(solution.point[None]).objective
    held = Restricted(objective, linear, np.zeros((count, 1)), pivots, np.arange(count))
    start = np.where(solution.free, interior_point(solution), solution.point)
    starts = held.project(np.tile(start, (count, 1)))
    maxima = maximise(held, starts, held.free(start.size) & solution.free, value_only=True)
    return ~maxima.found | (maxima.value > solution.value - LR_NOISE)

"""The groups of rows within which `by=` averages."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppmle.bridge.prediction.forecaster import Forecaster
from ppmle.bridge.prediction.rows.arrays import Rows
from ppmle.errors import DataError
from ppmle.inference.prediction.request import Request
from ppmle.numerics.objective import Floats, Indices
from ppmle.table import DataTable


class Grouping(NamedTuple):
    """Each row's group, and its weight within that. There is one group if `axes` is empty."""

    codes: Indices
    weights: Floats
    axes: list[pd.Index]

    @classmethod
    def of(cls, request: Request, forecaster: Forecaster, rows: Rows, count: int) -> "Grouping":
        """Fitted rows count as often as their frequency weights say."""
        codes, axes = np.zeros(count, int), []
        if labels := _labels(request, forecaster, rows, count):
            table = pd.DataFrame({name: _checked(name, x, count) for name, x in labels.items()})
            groups = table.groupby(list(labels), observed=True)
            codes, axes = groups.ngroup().to_numpy(), [groups.size().index]
        weights = forecaster.weights(rows.new, count)
        with np.errstate(invalid="ignore"):
            return cls(codes, weights / np.bincount(codes, weights)[codes], axes)

    @property
    def size(self) -> int:
        """The number of groups."""
        return len(self.axes[0]) if self.axes else 1


def _labels(request: Request, forecaster: Forecaster, rows: Rows, count: int) -> dict[str, Any]:
    by, data = request.by, request.data
    if by is None or isinstance(by, bool):
        return {}
    names = [by] if isinstance(by, str) else by
    are_names = isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)
    if not are_names or (len(names) == count and not isinstance(by, str)):
        return {str(getattr(by, "name", None) or "group"): by}
    given = DataTable(data) if isinstance(data, pd.DataFrame) else data or {}
    return {x: given[x] if x in given else forecaster.labels(rows, x) for x in names}


def _checked(name: str, labels: Any, count: int) -> Any:
    if np.shape(labels) != (count,):
        raise DataError(
            f"by gives {name} the shape {np.shape(labels)}, and there are {count:,} rows. Give a "
            "label for each."
        )
    if (missing := np.asarray(pd.isna(labels))).any():
        raise DataError(f"by has no {name} in row {missing.argmax()} (counting from 0).")
    return pd.Series(labels).array

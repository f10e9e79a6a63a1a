"""Predictive margins, contrasts between them, and average slopes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arguments import check_choice
from ppmle.bridge.model.labels import by_name
from ppmle.bridge.prediction.rows.arrays import ArrayRows, Rows
from ppmle.errors import DataError, ModelError
from ppmle.inference.prediction.averages import Averaging, Term
from ppmle.inference.prediction.request import product_index
from ppmle.inference.prediction.scales import Range, range_of
from ppmle.numerics.objective import Flags, Floats

_STEP = 1e-4  # of a predictor's sd
_PROCESS_STEP = 0.03  # the same for a Gaussian process, whose jitter a short step would magnify
_JUMP = 30  # a difference on one side that is so many times the other's has crossed a jump


def margins(averaging: Averaging) -> pd.DataFrame:
    """The mean prediction in each group."""
    term = Term(averaging.as_given, averaging.grouping)
    ends = (np.broadcast_to(x, term.rowwise.size) for x in range_of(term.rowwise)[:2])
    span = Range(*(term.matrix @ end for end in ends))
    return averaging.table([term], averaging.axes, span=span).drop(columns="p_value")


def contrast(averaging: Averaging, first: object, second: object, scale: str) -> pd.DataFrame:
    """The mean prediction under the first setting, less or over that under the second."""
    check_choice("scale", scale, ("difference", "ratio"))
    given = {k: by_name(x, k, "treated") for k, x in (("first", first), ("second", second))}
    if not any(given.values()):
        raise ModelError("first and second are both empty. Give values, as in {'treated': 1}.")
    settings, ratio = [averaging.rows.changed(x, k) for k, x in given.items()], scale == "ratio"
    label = (" / " if ratio else " - ").join(map(_described, given.values()))
    terms = averaging.terms(settings, [1.0, 1.0 if ratio else -1.0])
    table = averaging.table(
        terms, [pd.Index([label], name="contrast"), *averaging.axes], ratio=ratio
    )
    if ratio:
        table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        table["se"] *= table["estimate"]
    return table


def slopes(averaging: Averaging, names: Sequence[str]) -> pd.DataFrame:
    """The mean derivative of the prediction in each of these predictors."""
    tables = []
    for name in names:
        columns = averaging.rows.columns(name, "name")
        if (exact := _compiled_slopes(averaging, name, list(columns))) is not None:
            tables.append(exact)
        else:
            tables += [_slope(averaging, *column) for column in columns.items()]
    return pd.concat(tables).fillna({"note": ""})


def _compiled_slopes(averaging: Averaging, name: str, columns: list[str]) -> pd.DataFrame | None:
    """Of a `pm.Data` on many rows: one gradient gives them for all of its columns."""
    rows, rowwise, grouping = averaging.rows, averaging.as_given, averaging.grouping
    if not isinstance(rows, ArrayRows) or rowwise.is_uncertain or len(rowwise.shape) != 2:
        return None
    variable, column = rows.find(name, "name")
    if (
        rows.layout.subject.row_axes.get(variable) != 0
        or variable in rows.layout.codes
        or variable.ndim > 2
    ):
        return None
    if (sums := averaging.compiled_sums(rowwise, grouping.weights, variable)) is None:
        return None

    def chosen(points: Floats) -> Floats:
        by_column = sums(points).reshape(len(points), grouping.size, -1).mT
        return (by_column if column is None else by_column[:, column]).reshape(len(points), -1)

    index = product_index([pd.Index(columns, name="predictor"), *averaging.axes])
    return averaging.tabulated(chosen, index, 0.0)


def _slope(averaging: Averaging, name: str, values: np.ndarray) -> pd.DataFrame:
    """By central differences, or by one-sided ones in rows that are beside a jump or an edge."""
    if values.dtype.kind not in "biuf":
        a, b = [*pd.unique(values), None][:2]
        raise ModelError(
            f"{name} is a factor, so it has no slope. Compare its levels, as in "
            f"fit.contrast({{{name!r}: {b!r}}}, {{{name!r}: {a!r}}})."
        )
    x, axes = values.astype(float), [pd.Index([name], name="predictor"), *averaging.axes]
    scale = x.std() or np.abs(x).max() or 1.0
    step = _STEP * np.minimum(scale, x if x.min() > 0 else np.inf)
    ends = [x + step, x - step]
    try:
        sides = _settings(averaging, name, ends)
    except DataError:  # the model may refuse values beyond those that it has seen
        sides = _settings(averaging, name, ends := [end.clip(x.min(), x.max()) for end in ends])
    if averaging.forecaster.moves_points([rows.new for rows in sides], averaging.request.effects):
        sides = _settings(averaging, name, [x + (step := _PROCESS_STEP * scale), x - step])
        return averaging.table(averaging.terms(sides, [0.5 / step, -0.5 / step]), axes)
    rowwise = [*(term.rowwise for term in averaging.terms(sides, [1.0, 1.0])), averaging.as_given]
    gaps = [_for_each_value(np.abs(end - x), rowwise[2].shape) for end in ends]
    up, down = 1.0 * _usable_sides([each.estimate for each in rowwise], gaps, scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.array([up, -down, down - up]) / (up * gaps[0] + down * gaps[1])
    pairs = zip(rowwise, shares, strict=True)
    return averaging.table([Term(y, averaging.grouping, k) for y, k in pairs if k.any()], axes)


def _settings(averaging: Averaging, name: str, ends: list[Floats]) -> list[Rows]:
    return [averaging.rows.changed({name: end}, "name") for end in ends]


def _for_each_value(steps: Floats, shape: tuple[int, ...]) -> Floats:
    """A predictor that has no rows of its own has one step for them all."""
    if steps.shape != shape[1:2]:
        return np.full(int(np.prod(shape)), steps.max())
    return np.broadcast_to(steps.reshape(-1, *(1,) * (len(shape) - 2)), shape).ravel()


@np.errstate(all="ignore")
def _usable_sides(values: list[Floats], gaps: list[Floats], scale: float) -> Flags:
    """For each value, whether the step up and the step down stay on its own smooth piece."""
    centre = values[2]
    slopes = np.abs((values[:2] - centre) / gaps)
    finite = np.isfinite(slopes)
    # Beside a kink one side may be flat, which does not make the other a jump.
    typical = np.nan_to_num(centre).std() / scale
    jumps = slopes > _JUMP * (np.where(finite, slopes, np.inf)[::-1] + typical)
    return (finite & ~jumps) | ~finite.any(axis=0)


def _described(values: Mapping[str, Any]) -> str:
    parts = [f"{name}={x if np.ndim(x) == 0 else '...'}" for name, x in values.items()]
    return f"({', '.join(parts) or 'as given'})"

"""Predictions, slopes and contrasts that are averaged over the rows.

Each is a weighted sum of the predictions under one or more settings of the predictors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtr, stdtr

from ppmle.arguments import check_choice
from ppmle.bridge.model.labels import by_name
from ppmle.bridge.prediction.forecaster import Forecaster
from ppmle.bridge.prediction.inputs import Rows
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.inference.prediction.each_row import require_parameters_only
from ppmle.inference.prediction.estimand import Delta, with_function
from ppmle.inference.prediction.intervals import likelihood_intervals
from ppmle.inference.prediction.request import Request, product_index, with_notes
from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.prediction.scales import Range, range_of
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Flags, Floats

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

_STEP = 1e-4  # of a predictor's sd
_JUMP = 30  # a difference on one side that is so many times the other's has crossed a jump


class Term(NamedTuple):
    """`matrix` takes the values under one setting to their share of each average."""

    rowwise: RowWise
    matrix: sparse.csr_array


@dataclass(frozen=True)
class Average:
    """The sum of some terms or, for a `ratio`, the logarithm of the first over the second."""

    terms: Sequence[Term]
    ratio: bool = False

    @property
    def size(self) -> int:
        return self.terms[0].matrix.shape[0]

    def values(self, points: Floats) -> Floats:
        """A row for each point."""
        width = max(1, 2**22 // self.terms[0].rowwise.size)
        blocks = (points[first : first + width] for first in range(0, len(points), width))
        return np.vstack([self._combined(self._parts(block)) for block in blocks])

    def effect_variances(self) -> Floats:
        """The settings share their effects, whose part in a difference therefore mostly cancels."""
        first = self.terms[0].rowwise
        if not first.is_uncertain:
            return np.zeros(self.size)
        signs = np.ones((len(self.terms), self.size))
        if self.ratio:
            signs = [[1], [-1]] / np.vstack(self._parts(first.predicted.point[None]))
        known: Any = 0
        new: Any = 0
        for (rowwise, matrix), sign in zip(self.terms, signs, strict=True):
            gradient = sparse.diags_array(sign) @ matrix @ rowwise.gradient()
            known = gradient @ rowwise.spread.known_slopes + known
            new = gradient @ rowwise.spread.new_slopes + new
        variances = (new * new).sum(axis=1) * (not first.is_averaged)
        modes = first.predicted.modes
        return variances + (0.0 if modes is None else modes.variances(sparse.csr_array(known)))

    def _parts(self, points: Floats) -> list[Floats]:
        return [(matrix @ rowwise.values(points).T).T for rowwise, matrix in self.terms]

    def _combined(self, parts: list[Floats]) -> Floats:
        return np.log(parts[0] / parts[1]) if self.ratio else np.sum(parts, axis=0)


class Averaging:
    """One request's rows, and the groups of them within which it averages."""

    def __init__(self, fit: "Fit", solution: Solution, request: Request) -> None:
        if request.of == "observation":
            raise ModelError(
                "A new observation is not averaged over rows. Leave of out, for the mean."
            )
        self._fit, self._solution, self._request = fit, solution, request
        self._forecaster: Forecaster = request.forecaster(fit)
        self._rows = self._forecaster.rows(request.data, request.effects, request.steps)

    def margins(self) -> pd.DataFrame:
        """The mean prediction in each group."""
        rowwise = self._under(self._rows)
        term, axes = self._term(rowwise, 1.0)
        counts = term.matrix.astype(bool).astype(float)
        span = Range(*(counts @ (1.0 - flags) == 0 for flags in range_of(rowwise)))
        return self._table(Average([term]), axes, span).drop(columns="p_value")

    def contrast(self, first: object, second: object, scale: str) -> pd.DataFrame:
        """The mean prediction under the first setting, less or over that under the second."""
        check_choice("scale", scale, ("difference", "ratio"))
        settings = {
            "first": by_name(first, "first", "treated"),
            "second": by_name(second, "second", "treated"),
        }
        if not any(settings.values()):
            raise ModelError("first and second are both empty. Give values, as in {'treated': 1}.")
        both = [self._rows.changed(values, argument) for argument, values in settings.items()]
        self._forecaster.require_same_points([rows.new for rows in both], self._request.effects)
        signs = (1.0, 1.0) if scale == "ratio" else (1.0, -1.0)
        terms, axes = zip(
            *(self._term(self._under(x), k) for x, k in zip(both, signs, strict=True)), strict=True
        )
        label = f" {'/' if scale == 'ratio' else '-'} ".join(map(_described, settings.values()))
        table = self._table(
            Average(terms, scale == "ratio"), [pd.Index([label], name="contrast"), *axes[0]]
        )
        if scale == "ratio":
            table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
            table["se"] *= table["estimate"]
        return table

    def slopes(self, names: Sequence[str]) -> pd.DataFrame:
        """The mean derivative of the prediction in each of these predictors."""
        columns = {k: x for name in names for k, x in self._rows.columns(name, "name").items()}
        tables = [self._slope(name, values) for name, values in columns.items()]
        table = pd.concat(tables)
        return table.fillna({"note": ""})

    def _slope(self, name: str, values: np.ndarray) -> pd.DataFrame:
        if values.dtype.kind not in "biuf":
            a, b = [*pd.unique(values), None][:2]
            raise ModelError(
                f"{name} is a factor, so it has no slope. Compare its levels, as in "
                f"fit.contrast({{{name!r}: {b!r}}}, {{{name!r}: {a!r}}})."
            )
        x = values.astype(float)
        step = _STEP * np.minimum(x.std() or np.abs(x).max() or 1.0, x if x.min() > 0 else np.inf)
        ends = [x + step, x - step]
        try:
            sides = [self._changed(name, end) for end in ends]
        except DataError:  # the model may refuse values beyond those that it has seen
            ends = [end.clip(x.min(), x.max()) for end in ends]
            sides = [self._changed(name, end) for end in ends]
        self._forecaster.require_same_points([rows.new for rows in sides], self._request.effects)
        above, below, middle = map(self._under, (*sides, self._rows))
        gaps = [self._by_row(np.abs(end - x), middle) for end in ends]
        usable = _usable_sides(above, below, middle, gaps)
        width = usable[0] * gaps[0] + usable[1] * gaps[1]
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = (
                usable[0] / width,
                -1.0 * usable[1] / width,
                (1.0 * usable[1] - usable[0]) / width,
            )
        pairs = zip((above, below, middle), shares, strict=True)
        terms, axes = zip(*(self._term(rowwise, k) for rowwise, k in pairs if k.any()), strict=True)
        return self._table(Average(terms), [pd.Index([name], name="predictor"), *axes[0]])

    def _changed(self, name: str, values: Floats) -> Rows:
        rows = self._rows.changed({name: values}, "name")
        assert rows.new is not None  # reading them is what checks them
        return rows

    def _by_row(self, steps: Floats, rowwise: RowWise) -> Floats:
        """A predictor that has no rows of its own has one step for them all."""
        by_row = steps.shape == rowwise.shape[1:2]
        steps = steps if by_row else np.array([steps.max()])
        return np.broadcast_to(
            steps.reshape(-1, *(1,) * (len(rowwise.shape) - 2)), rowwise.shape
        ).ravel()

    def _under(self, rows: Rows) -> RowWise:
        request = self._request
        rowwise = request.rowwise(self._forecaster.on(rows.new, request.effects))
        if rowwise.is_stepped:
            raise NotApplicable(
                "A quantile of a count moves in whole steps. Average its mean or its cdf."
            )
        if latents := rowwise.predicted.design.latents:
            raise NotApplicable(
                "Predictions are not averaged in a model with the discrete "
                f"{next(iter(latents)).name}. Use fit.predict for each row, or write the model "
                "with pm.Mixture."
            )
        require_parameters_only(rowwise, request.method)
        return rowwise

    def _term(self, rowwise: RowWise, shares: Floats | float) -> tuple[Term, list[pd.Index]]:
        """Each value counts with its share. Also the labels of the averages."""
        axes = self._request.axes(self._forecaster, self._rows, rowwise)
        at, rest = (
            axes[: len(axes) + 1 - len(rowwise.shape)],
            axes[len(axes) + 1 - len(rowwise.shape) :],
        )
        count = rowwise.shape[1] if rest else 1
        codes, groups = self._groups(count)
        weights = self._forecaster.weights(self._rows.new, count)
        weights = weights / np.bincount(codes, weights)[codes]
        per_row = rowwise.size // rowwise.shape[0] // count
        outer, row, inner = np.unravel_index(
            np.arange(rowwise.size), (rowwise.shape[0], count, per_row)
        )
        places = (outer * (codes.max() + 1) + codes[row]) * per_row + inner
        cells = weights[row] * shares, places, np.arange(rowwise.size + 1)
        matrix = sparse.csc_array(cells, (places.max() + 1, rowwise.size)).tocsr()
        matrix.eliminate_zeros()
        return Term(rowwise, matrix), [*at, *groups, *rest[1:]]

    def _groups(self, count: int) -> tuple[np.ndarray, list[pd.Index]]:
        by = self._request.by
        if by is None or isinstance(by, bool):
            return np.zeros(count, int), []
        several = (
            isinstance(by, list | tuple)
            and len(by) != count
            and all(isinstance(x, str) for x in by)
        )
        if isinstance(by, str) or several:
            names = [by] if isinstance(by, str) else by
            labels = {name: self._labels(name) for name in names}
        else:
            labels = {str(getattr(by, "name", None) or "group"): by}
        for name, values in labels.items():
            if np.shape(values) != (count,):
                raise DataError(
                    f"by gives {name} the shape {np.shape(values)}, and there are "
                    f"{count:,} rows. Give a label for each."
                )
            if (missing := np.asarray(pd.isna(values))).any():
                raise DataError(f"by has no {name} in row {missing.argmax()} (counting from 0).")
        grouped = pd.DataFrame({k: pd.Series(x).array for k, x in labels.items()}).groupby(
            list(labels), observed=True
        )
        return grouped.ngroup().to_numpy(), [grouped.size().index]

    def _labels(self, name: str) -> Any:
        data = self._request.data
        if isinstance(data, pd.DataFrame) and name in data:
            return data[name]
        return self._forecaster.labels(self._rows, name)

    def _table(
        self, average: Average, axes: list[pd.Index], span: Range | None = None
    ) -> pd.DataFrame:
        fit, request = self._fit, self._request
        extended, entries = with_function(fit.solution, "average", average.values, average.size)
        covariance = fit.cache.covariance(request.covariance_type)
        delta = Delta.of(extended, entries, covariance, average.effect_variances())
        if request.method == "wald":
            reach = delta.reach(request.ci_prob)
            limits = (
                span.limits(delta.estimate, reach)
                if span
                else delta.estimate[:, None] + np.outer(reach, [-1, 1])
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                tail = -np.abs(delta.estimate / delta.spread)
            p_value = 2 * np.where(np.isfinite(delta.df), stdtr(delta.df, tail), ndtr(tail))
        else:
            items = np.arange(average.size)
            limits, p_value = likelihood_intervals(
                self._solution, average.values, items, request, tested=span is None
            )
        columns = {
            "estimate": delta.estimate,
            "se": delta.se,
            "lower": limits[:, 0],
            "upper": limits[:, 1],
            "p_value": p_value,
        }
        return with_notes(pd.DataFrame(columns, product_index(axes)), delta.state)


@np.errstate(all="ignore")
def _usable_sides(above: RowWise, below: RowWise, middle: RowWise, gaps: list[Floats]) -> Flags:
    """For each value, whether the step up and the step down stay on its own smooth piece."""
    point = middle.predicted.point[None]
    centre = middle.values(point)[0]
    slopes = np.abs(
        [(x.values(point)[0] - centre) / gap for x, gap in zip((above, below), gaps, strict=True)]
    )
    finite = np.isfinite(slopes)
    # A jump changes the value by far more than a whole standard deviation of steps would elsewhere.
    typical = (
        np.abs(centre[np.isfinite(centre)]).std() / np.max(gaps) * _STEP if finite.any() else 0.0
    )
    jumps = slopes > _JUMP * (np.nan_to_num(slopes[::-1], nan=np.inf) + typical)
    return finite & ~jumps | ~finite.any(axis=0)


def _described(values: Mapping[str, Any]) -> str:
    parts = [f"{name}={x if np.ndim(x) == 0 else '...'}" for name, x in values.items()]
    return f"({', '.join(parts) or 'as given'})"

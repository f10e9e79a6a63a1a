"""Weighted sums of the predictions under one or more settings of the predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtr

from ppmle.bridge.prediction.growth import NewData
from ppmle.bridge.prediction.rows.arrays import Rows
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.prediction.each_row import require_parameters_only
from ppmle.inference.prediction.estimand import Delta, with_function
from ppmle.inference.prediction.grouping import Grouping
from ppmle.inference.prediction.intervals import likelihood_intervals
from ppmle.inference.prediction.many_rows import compiled, linear_function
from ppmle.inference.prediction.request import Request, product_index, with_notes
from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.prediction.scales import Range
from ppmle.inference.prediction.separation import unsettled_cells
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Flags, Floats

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

type Function = Callable[[Floats], Floats]

_MOST_VALUES = 2**22  # at a time, over the points and the rows


@dataclass(frozen=True)
class Term:
    """The group means of one setting's values, each times its share. Its rows begin at `first`."""

    rowwise: RowWise
    grouping: Grouping
    shares: Floats | float = 1.0
    first: int = 0

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """From the values to the means, which are laid out as (values of `at`, groups, ...)."""
        codes, weights = self.grouping.codes, self.grouping.weights
        numbers = np.arange(self.rowwise.size).reshape(*(*self.rowwise.shape, 1)[:2], -1)
        columns = numbers[:, self.first : self.first + codes.size]
        at, row, entry = np.ix_(*map(range, columns.shape))
        places = (at * self.grouping.size + codes[row]) * entry.size + entry
        values = np.broadcast_to(weights[row], columns.shape).ravel() * self.shares
        size = at.size * self.grouping.size * entry.size, self.rowwise.size
        matrix = sparse.csr_array((values, (places.ravel(), columns.ravel())), size)
        matrix.eliminate_zeros()  # a value that does not count may be NaN
        return matrix

    def means(self, points: Floats) -> Floats:
        """A row for each point."""
        width = max(1, _MOST_VALUES // self.rowwise.size)
        blocks = (points[first : first + width] for first in range(0, len(points), width))
        return np.vstack([(self.matrix @ self.rowwise.values(x).T).T for x in blocks])


class Averaging:
    """One request's rows, and the groups of them within which it averages."""

    def __init__(self, fit: "Fit", solution: Solution, request: Request) -> None:
        if request.of == "observation":
            raise ModelError(
                "A new observation is not averaged over rows. Leave of out, for the mean."
            )
        self.fit, self.solution, self.request = fit, solution, request
        self.forecaster = request.forecaster(fit)
        self.rows = self.forecaster.rows(request.data, request.effects, request.steps)

    @cached_property
    def as_given(self) -> RowWise:
        """The predictions with no predictor changed."""
        return self._rowwise(self.rows.new)

    @cached_property
    def grouping(self) -> Grouping:
        count = (*self.as_given.shape, 1)[1]
        return Grouping.of(self.request, self.forecaster, self.rows, count)

    @cached_property
    def axes(self) -> list[pd.Index]:
        """The labels of the means."""
        axes = self.request.axes(self.forecaster, self.rows, self.as_given)
        rows = len(axes) + 1 - len(self.as_given.shape)
        return [*axes[:rows], *self.grouping.axes, *axes[rows + 1 :]]

    def terms(self, settings: Sequence[Rows], shares: Sequence[Floats | float]) -> list[Term]:
        """Settings that move the points of a Gaussian process are predicted together."""
        each, grouping = [rows.new for rows in settings], self.grouping
        if self.forecaster.moves_points(each, self.request.effects):
            together = self._rowwise(self.forecaster.stacked(each))
            return [
                Term(together, grouping, x, k * grouping.codes.size) for k, x in enumerate(shares)
            ]
        return [Term(self._rowwise(new), grouping, x) for new, x in zip(each, shares, strict=True)]

    def table(
        self,
        terms: Sequence[Term],
        axes: list[pd.Index],
        *,
        ratio: bool = False,
        span: Range | None = None,
    ) -> pd.DataFrame:
        """Of the terms' sum or, for a `ratio`, the logarithm of the first over the second."""
        parts = [self._function(term) for term in terms]

        def combined(points: Floats) -> Floats:
            means = [part(points) for part in parts]
            return np.log(means[0] / means[1]) if ratio else np.sum(means, axis=0)

        slopes: Sequence[Floats | float] = [1.0] * len(terms)
        if ratio and terms[0].rowwise.is_uncertain:
            slopes = [
                k / part(self.solution.point[None])[0]
                for k, part in zip((1, -1), parts, strict=True)
            ]
        unsettled = (
            sum(abs(x.matrix) @ self._unsettled(x.rowwise) for x in terms)
            if self.fit.status == Status.NO_FINITE_MAXIMUM
            else 0
        )
        variances = _effect_variances(terms, slopes)
        return self.tabulated(
            combined, product_index(axes), variances, span, unsettled=np.greater(unsettled, 0)
        )

    def tabulated(
        self,
        function: Function,
        index: pd.Index,
        variances: Floats | float,
        span: Range | None = None,
        *,
        unsettled: Flags | bool = False,
    ) -> pd.DataFrame:
        """The estimates, limits and p-values of a function of the parameters."""
        fit, request = self.fit, self.request
        extended, entries = with_function(fit.solution, "average", function, len(index))
        delta = Delta.of(
            extended, entries, fit.cache.covariance(request.covariance_type), variances
        )
        delta = delta.withholding(np.asarray(unsettled))
        if request.method == "wald":
            limits = (span or Range()).limits(delta.estimate, delta.reach(request.ci_prob))
            with np.errstate(divide="ignore", invalid="ignore"):
                p_value = 2 * stdtr(delta.df, -np.abs(delta.estimate / delta.spread))
        else:
            items, tested = np.arange(len(index)), span is None
            limits, p_value = likelihood_intervals(
                self.solution, function, items, request, tested=tested
            )
        columns = {"estimate": delta.estimate, "se": delta.se}
        columns |= {"lower": limits[:, 0], "upper": limits[:, 1], "p_value": p_value}
        return with_notes(pd.DataFrame(columns, index), delta.state)

    def compiled_sums(
        self, rowwise: RowWise, weights: Floats, varied: Any = None
    ) -> Function | None:
        """As `Chunked.sums`, flat and to first order in the parameters, as Wald needs."""
        if self.request.method != "wald":
            return None
        codes, point = self.grouping.codes, self.solution.point
        found = compiled(
            self.solution, self.forecaster, rowwise, lambda x: x.sums(codes, weights, varied)
        )
        return found and linear_function(found[1].ravel(), found[2].reshape(-1, point.size), point)

    def _unsettled(self, rowwise: RowWise) -> Flags:
        return unsettled_cells(self.fit.solution, rowwise.predicted)[rowwise.cells]

    def _function(self, term: Term) -> Function:
        weights = self.grouping.weights
        by_row = np.size(term.shares) in (1, weights.size)
        found = self.compiled_sums(term.rowwise, weights * term.shares) if by_row else None
        return found or term.means

    def _rowwise(self, new: NewData) -> RowWise:
        request = self.request
        rowwise = request.rowwise(self.forecaster.on(new, request.effects))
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


def _effect_variances(terms: Sequence[Term], slopes: Sequence[Floats | float]) -> Floats | float:
    """The settings share their effects, whose part in a difference therefore mostly cancels."""
    first = terms[0].rowwise
    if not first.is_uncertain:
        return 0.0
    known: Any = 0
    new: Any = 0
    for term, slope in zip(terms, slopes, strict=True):
        scale = sparse.diags_array(np.broadcast_to(slope, term.matrix.shape[0]))
        gradient, spread = scale @ term.matrix @ term.rowwise.gradient(), term.rowwise.spread
        known = gradient @ spread.known_slopes + known
        new = gradient @ spread.new_slopes + new
    variances = (new * new).sum(axis=1) * (not first.is_averaged)
    modes = first.predicted.modes
    return variances + (0.0 if modes is None else modes.variances(sparse.csr_array(known)))

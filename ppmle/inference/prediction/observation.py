"""Intervals from the Gaussian approximation to all that is unknown, where there is no slope."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.bridge.prediction.predicted import Predicted
from ppmle.inference.prediction.estimand import with_predictors
from ppmle.inference.prediction.mixture import Mixture
from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.normal_rules import Rule, settled_rule, sobol_rule, triangular_root
from ppmle.numerics.objective import Floats

_TOLERANCE = 1e-4  # on the probability beyond a limit
_SD_TOLERANCE = 1e-3
_SD_NODES = 256  # each needs a quadrature of its own, and the sd is smooth in them
_STEPPED_POINTS = 512


class Uncertainty(NamedTuple):
    """The mean and the covariance of each cell's predictors, through the parameters."""

    mean: Floats
    covariance: Floats

    @classmethod
    def of(
        cls, solution: Solution, predicted: Predicted, offset: Floats, factor: Floats
    ) -> "Uncertainty":
        """From those of the parameters. A predictor that has no standard error stays put."""
        extended, entries = with_predictors(solution, predicted)
        slopes = np.nan_to_num(extended.slopes[entries]).reshape(
            *predicted.centre.shape[1:], offset.size
        )
        root = slopes @ factor
        return cls(predicted.centre + slopes @ offset, root @ root.mT)


def observation_limits(tails: RowWise, unknown: Uncertainty) -> tuple[Floats, Floats]:
    """The sd of a new observation, and the quantiles that `tails` asks for."""
    predicted, spread = tails.predicted, tails.spread
    by_effects = spread.covariance if spread.is_linear else spread.known_covariance
    root, axes = triangular_root(unknown.covariance + by_effects)
    root, count = root[None, ..., axes], int(axes.sum())

    def mixed(rule: Rule) -> Mixture:
        return Mixture.normal(predicted, unknown.mean, root, rule)

    if spread.is_linear:
        rule, unsettled = tails.settle(count, mixed, _TOLERANCE)
        mixture = mixed(rule)
        rule, no_sd = settled_rule(
            count, lambda x: mixed(x).sd(), lambda sd: _SD_TOLERANCE * sd, _SD_NODES
        )
        sd = np.where(no_sd, np.nan, mixed(rule).sd())
    else:
        rule, unsettled = sobol_rule(count + spread.new_size), np.zeros((), bool)
        normal = mixed(Rule(rule.nodes[:, :count], rule.weights))
        drawn = spread.drawn(predicted.point, rule.nodes[:, count:]) - predicted.centre
        members = normal.members(slice(None)) + drawn[:, None]
        mixture = Mixture(predicted, 1, members.__getitem__, rule.weights)
        sd = replace(mixture, weights=np.full(_SD_NODES, 1 / _SD_NODES)).sd()
    limits = np.where(unsettled, np.nan, tails.of_mixture(mixture))
    return sd.ravel(), limits.reshape(2, -1).T


def stepped_limits(rowwise: RowWise, unknown: Uncertainty, ci_prob: float) -> tuple[Floats, Floats]:
    """The sd and the percentiles of a count's quantile, which moves in whole steps."""
    predicted = rowwise.predicted
    by_effects = rowwise.spread.covariance if rowwise.is_uncertain else 0.0
    root, axes = triangular_root(unknown.covariance + by_effects)
    nodes = sobol_rule(max(int(axes.sum()), 1), _STEPPED_POINTS).nodes[:, : axes.sum()]
    predictors = predicted.centre + np.moveaxis(root[..., axes] @ nodes.T, -1, 0)
    points = np.tile(predicted.point, (len(nodes), 1))
    values = rowwise.of_mixture(rowwise.mixture(points, predictors)).reshape(len(nodes), -1)
    tail = (1 - ci_prob) / 2
    values = np.where(np.isnan(values), np.nanmin(values, axis=0), values)
    return values.std(axis=0), np.quantile(
        values, [tail, 1 - tail], axis=0, method="inverted_cdf"
    ).T

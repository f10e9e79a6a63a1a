"""Means over the data that a model could give: its expected information and log-likelihood.

They are sums or quadratures where each observation is one number, and simulated elsewhere.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.errors import NotApplicable
from ppmle.inference.information.response_rules import (
    NO_MASS,
    VAST_SCORE,
    ResponseRule,
    all_blocks,
    find_blocks,
    has_plain_numbers,
    log_densities,
    node_scores,
)
from ppmle.inference.information.scores import by_any_method
from ppmle.inference.resampling.one_point import cost_of_a_hessian, gradients_at, hessians_at
from ppmle.inference.resampling.replicates import (
    Replicates,
    map_replicates,
    simulated_batches,
)
from ppmle.inference.solution.budget import affordable, affordable_refits
from ppmle.numerics.compilation import on_device
from ppmle.numerics.objective import Flags, Floats, Indices

_REPS = 4000  # leaves an error of about 1% in a standard error, before control variates
_MOST_ENTRIES = 2e7  # of all the simulated Hessians; beyond it, fewer are drawn
_FIRST_ROUND = 399  # data sets of a slow simulation
_PRECISE = 0.01  # of the information, which is 0.5% of a standard error: a first round then ends it
_A_DRAW = 1000  # operations to simulate one value, with its share of a recursion's steps
_CHEAP_SHARE = 0.1  # of the budget
_QUADRATURE_REFITS = 100  # affordable, for the quadrature to be a small part of the budget
_BIASED_SCORE = 1e-3  # a mean score, in its sds, that no error of the quadrature explains
_BEYOND_CHANCE = 6  # Monte Carlo errors


@dataclass(frozen=True)
class Expected:
    """A mean, and its Monte Carlo standard error: zero unless it was simulated."""

    value: Floats
    error: Floats
    method: Literal["exact", "quadrature", "simulation"]


def expected_information(
    density: Density, point: Floats, *, basis: Floats | None = None
) -> Expected:
    """Fisher's information of all the data at an unconstrained point, along `basis`."""
    basis = np.eye(point.size) if basis is None else basis
    if not has_plain_numbers(density):
        return _simulated_information(density, point, basis)
    total, exact = np.zeros((basis.shape[1],) * 2), True
    for data in density.in_chunks():
        if (blocks := all_blocks(density.kernel, point, data)) is None:
            return _simulated_information(density, point, basis)
        exact &= _method(blocks) == "exact"
        total += sum(_block_information(density, block, point, basis) for block in blocks)
    return Expected(total, np.zeros_like(total), "exact" if exact else "quadrature")


def expected_loglik(
    density: Density, point: Floats, others: Floats, *, relative: bool = False
) -> Expected:
    """The mean log-likelihood at each of `others`, of data that come from `point`.

    `relative` subtracts that at `point` itself, which leaves minus the KL divergence.
    """
    blocks = find_blocks(density, point)
    if blocks is None:
        return _simulated_loglik(density, point, others, relative)
    total = np.zeros(len(others))
    with np.errstate(invalid="ignore"):
        for block in blocks:
            at = partial(log_densities, density.kernel, block.position, on_device(block.data))
            own = at(point, block.rule.nodes)
            mass = np.where(np.isfinite(own), np.exp(own), 0) * block.rule.widths * block.weights()
            for j, other in enumerate(others):
                values = np.nan_to_num(at(other, block.rule.nodes), nan=-np.inf, neginf=-np.inf)
                counted = mass > np.where(np.isfinite(values), 0, 1e-25)
                total[j] += (mass * (values - own if relative else values))[counted].sum()
    return Expected(total, np.zeros_like(total), _method(blocks))


def _method(blocks: list[ResponseRule]) -> Literal["exact", "quadrature"]:
    return "exact" if all(block.rule.exact for block in blocks) else "quadrature"


def _block_information(
    density: Density, block: ResponseRule, point: Floats, basis: Floats
) -> Floats:
    data, weights = on_device(block.data), block.weights()

    @np.errstate(all="ignore")
    def run(method: str, _: Indices) -> Floats:
        function = node_scores(density.kernel, block.position, (block.position,), method)
        total = np.zeros((1, basis.shape[1], 1 + basis.shape[1]))
        for nodes, widths in block.calls(point.size):
            logp, scores = map(np.asarray, function(data, nodes, point, basis))
            counted = np.flatnonzero((widths.ravel() > 0) & np.isfinite(logp))
            mass, scores = widths.ravel()[counted] * np.exp(logp[counted]), scores[counted]
            # Far in a tail a score can overflow, where it no longer matters.
            if not np.abs(scores).max(initial=0) < VAST_SCORE:
                scores[(mass <= NO_MASS)[:, None] & ~(np.abs(scores) < VAST_SCORE)] = 0.0
            weighted = scores.T * mass
            total += np.column_stack([weighted.sum(axis=1), weighted @ scores])
        return total

    moments = by_any_method(density.kernel, run, 1)[0]
    spread = np.sqrt(np.diagonal(moments[:, 1:]) * weights.sum())
    _check_mean_score(density, np.abs(moments[:, 0]) > _BIASED_SCORE * spread, basis)
    return moments[:, 1:]


def _check_mean_score(density: Density, biased: Flags, basis: Floats) -> None:
    if biased.any():
        culprit = density.space.labels.owners[np.abs(basis[:, biased.argmax()]).argmax()]
        raise NotApplicable(
            f"The model has no Fisher information: the score of {culprit} does not have mean "
            "zero, as when the support of the data depends on it, or a sampler does not match its "
            "density. A profile interval does not need it."
        )


def _simulated_information(density: Density, point: Floats, basis: Floats) -> Expected:
    """The mean of minus the Hessian, with the score as a control variate.

    That has no error at all in an exponential family. A kink hides from the Hessian, so where the
    score's own variance disagrees with it, that is used instead.
    """
    size = basis.shape[1]
    scores, curvatures = _simulated_derivatives(density, point, basis)
    count = len(scores)
    _check_mean_score(density, ~_is_centred(scores), basis)
    value, error = (x.reshape(size, size) for x in _controlled_mean(curvatures, scores))
    variance = scores.T @ scores / count
    noise = np.sqrt(np.maximum((scores**2).T @ scores**2 / count - variance**2, 0) / count)
    if np.diagonal(np.abs(value - variance) > _BEYOND_CHANCE * (noise + error)).any():
        value, error = variance, noise
    return Expected(value, error, "simulation")


def _simulated_derivatives(density: Density, point: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Scores and flattened informations. A first round is all, where it is slow and precise."""
    size, rng = basis.shape[1], np.random.default_rng(0)
    square = np.pad(basis, [(0, 0), (0, point.size - size)])  # the shape that the fit compiled

    def derivatives(batch: Replicates) -> tuple[Floats, Floats]:
        gradient, hessian = hessians_at(batch, point, square)
        if not np.isfinite(gradient).all() or not np.isfinite(hessian).all():
            raise NotApplicable(
                "The expected information cannot be simulated: the likelihood has no derivative at "
                "some of the model's own draws. Use the observed information."
            )
        return gradient[:, :size], -hessian[:, :size, :size].reshape(batch.count, -1)

    def drawn(reps: int) -> tuple[Floats, Floats]:
        batches = simulated_batches(density, point, reps, rng)
        return map_replicates(derivatives, batches, reps=reps)

    most = _REPS if _REPS * size**2 <= _MOST_ENTRIES else min(max(500, 5 * size), _REPS)
    count = max(_FIRST_ROUND, 5 * size)
    each = cost_of_a_hessian(density) + _A_DRAW * sum(map(np.size, density.data.responses))
    if count >= most or affordable(each, _CHEAP_SHARE) >= most:
        return drawn(most)
    first = drawn(count)
    value, error = (x.reshape(size, size).diagonal() for x in _controlled_mean(first[1], first[0]))
    if (error <= _PRECISE * value).all():
        return first
    return jax.tree.map(lambda *parts: np.concatenate(parts), first, drawn(most - count))


def simulation_cost(density: Density) -> float:
    """The least operations of the expected information, if that has to be simulated."""
    return 0.0 if has_plain_numbers(density) else _FIRST_ROUND * cost_of_a_hessian(density)


def is_cheap(density: Density) -> bool:
    """Whether a report can have the expected information unasked."""
    if cost := simulation_cost(density):
        return affordable(cost, _CHEAP_SHARE) > 0
    return affordable_refits(density) > _QUADRATURE_REFITS


def _simulated_loglik(density: Density, point: Floats, others: Floats, relative: bool) -> Expected:
    """Differences from `point` lose most of their noise once the score is regressed out."""

    def heights(batch: Replicates) -> tuple[Floats, Floats]:
        own, gradient = gradients_at(batch, point)
        values = np.array([batch.objective.value(np.tile(x, (batch.count, 1))) for x in others])
        return (values - own if relative else values).T, gradient

    batches = simulated_batches(density, point, _REPS, np.random.default_rng(0))
    values, scores = map_replicates(heights, batches)
    finite = np.isfinite(values).all(axis=0)
    usable = _is_centred(scores) & (point.size < _REPS / 10)
    value, error = _controlled_mean(np.where(finite, values, 0.0), scores[:, usable])
    return Expected(np.where(finite, value, -np.inf), error, "simulation")


def _is_centred(scores: Floats) -> Flags:
    return np.abs(scores.mean(axis=0)) <= _BEYOND_CHANCE * scores.std(axis=0) / np.sqrt(len(scores))


def _controlled_mean(values: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and its error, with the scores as control variates."""
    count, sd = len(scores), scores.std(axis=0)
    controls = np.column_stack([np.ones(count), scores / np.where(sd > 0, sd, 1.0)])
    slopes = np.linalg.lstsq(controls, values)[0]
    return slopes[0], (values - controls @ slopes).std(axis=0, ddof=len(slopes)) / np.sqrt(count)

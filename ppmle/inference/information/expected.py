"""Means over the data that a model could give: its expected information and log-likelihood.

They are sums or quadratures where each observation is one number, and simulated elsewhere.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data, Kernel, cached_on_kernel
from ppmle.bridge.graph.batching import VECTORISED_FROM
from ppmle.bridge.simulation.endogenous import limited_by_outcome
from ppmle.errors import NotApplicable
from ppmle.inference.information.scores import by_any_method, directional
from ppmle.inference.resampling.one_point import cost_of_a_hessian, gradients_at, hessians_at
from ppmle.inference.resampling.replicates import (
    Replicates,
    map_replicates,
    simulated_batches,
)
from ppmle.inference.solution.budget import affordable, affordable_refits
from ppmle.numerics.compilation import SOME_CALLS, Compiled, on_device
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.numerics.quadrature import Rule, find_rule

_REPS = 4000  # leaves an error of about 1% in a standard error, before control variates
_MOST_ENTRIES = 2e7  # of all the simulated Hessians; beyond it, fewer are drawn
_FIRST_ROUND = VECTORISED_FROM - 1  # of a slow simulation, which the fit's own programs serve
_PRECISE = 0.01  # of the information, which is 0.5% of a standard error: a first round then ends it
_CHEAP_SHARE = 0.1  # of the budget
_QUADRATURE_REFITS = 100  # affordable, for the quadrature to be a small part of the budget
_BIASED_SCORE = 1e-3  # a mean score, in its sds, that no error of the quadrature explains
_BEYOND_CHANCE = 6  # Monte Carlo errors
_MOST_BRANCHES = 64  # values of an observed variable that feeds another


@dataclass(frozen=True)
class Expected:
    """A mean, and its Monte Carlo standard error: zero unless it was simulated."""

    value: Floats
    error: Floats
    method: Literal["exact", "quadrature", "simulation"]


class ResponseRule(NamedTuple):
    """A rule for one observed variable, given the values in `data` of any that feed it."""

    position: int
    data: Data
    rule: Rule
    chance: Floats  # of those values, for each observation

    def weights(self) -> Floats:
        """What each observation counts for."""
        weight, shape = self.data.weights[self.position], self.data.responses[self.position].shape
        if weight is None:
            return self.chance
        return self.chance * np.broadcast_to(weight, shape).ravel()


def expected_information(
    density: Density, point: Floats, *, basis: Floats | None = None
) -> Expected:
    """Fisher's information of all the data at an unconstrained point, along `basis`."""
    basis = np.eye(point.size) if basis is None else basis
    if not _has_plain_numbers(density):
        return _simulated_information(density, point, basis)
    total, exact = np.zeros((basis.shape[1],) * 2), True
    for data in density.in_chunks():
        if (blocks := _all_blocks(density.kernel, point, data)) is None:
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


def find_blocks(density: Density, point: Floats) -> list[ResponseRule] | None:
    """Rules that cover all possible data, or None where the observations are not plain numbers."""
    return _all_blocks(density.kernel, point, density.data) if _has_plain_numbers(density) else None


def _has_plain_numbers(density: Density) -> bool:
    kinds = [term.kind for term in density.target.terms]
    responses, shapes = density.data.responses, density.term_shapes
    entrywise = all(np.shape(y) == shape for y, shape in zip(responses, shapes, strict=False))
    if "potential" in kinds or density.is_marginal or not entrywise:
        return False
    return not density.target.graphs.shares_latents and not limited_by_outcome(density)


def _all_blocks(kernel: Kernel, point: Floats, data: Data) -> list[ResponseRule] | None:
    blocks = list(_blocks_from(kernel, point, data, 0, None))
    return None if any(block is None for block in blocks) else [b for b in blocks if b]


def _blocks_from(
    kernel: Kernel, point: Floats, data: Data, position: int, chance: Floats | None
) -> Iterator[ResponseRule | None]:
    """A variable that feeds a later one branches the rest over its own values."""
    if position == len(data.responses):
        return
    observed, placed = data.responses[position], on_device(data)
    at = partial(log_densities, kernel, position, placed, point)
    rule = find_rule(at, observed.ravel())
    if rule is None or (chance is not None and chance.size != observed.size):
        yield None
        return
    yield ResponseRule(position, data, rule, np.ones(observed.size) if chance is None else chance)

    def given(values: np.ndarray) -> Data:
        return _with_response(data, position, values.astype(observed.dtype))

    def later_terms(data: Data) -> Floats:
        later = range(position + 1, len(data.responses))
        parts = [log_densities(kernel, j, data, point, data.responses[j][None]) for j in later]
        return np.concatenate([np.empty(0), *map(np.ravel, parts)])

    before = later_terms(data)
    samples = rule.nodes[[0, len(rule.nodes) // 2, -1]]
    if all(np.array_equal(later_terms(given(y)), before, equal_nan=True) for y in samples):
        yield from _blocks_from(kernel, point, data, position + 1, chance)
    elif len(rule.nodes) > _MOST_BRANCHES or not rule.exact:
        yield None
    else:
        for values, mass in zip(rule.nodes, np.exp(at(rule.nodes)) * rule.widths, strict=True):
            branch = mass if chance is None else mass * chance
            yield from _blocks_from(kernel, point, given(values), position + 1, branch)


def _method(blocks: list[ResponseRule]) -> Literal["exact", "quadrature"]:
    return "exact" if all(block.rule.exact for block in blocks) else "quadrature"


def _with_response(data: Data, position: int, values: Array | np.ndarray) -> Data:
    responses = list(data.responses)
    responses[position] = values.reshape(responses[position].shape)
    return data._replace(responses=tuple(responses))


def _term(
    kernel: Kernel, position: int, data: Data, values: Array, x: Array, nan_safe: bool
) -> Array:
    return jnp.ravel(kernel.terms(x, _with_response(data, position, values), nan_safe)[position])


def log_densities(
    kernel: Kernel, position: int, data: Data, point: Floats, nodes: np.ndarray
) -> Floats:
    """One compiled call serves any number of nodes."""
    function, dtype = _compiled_term(kernel, position), data.responses[position].dtype
    placed = jnp.asarray(point)
    calls = [function(data, values, placed) for values in nodes.astype(dtype, copy=False)]
    return np.array([np.asarray(call) for call in calls])


@cached_on_kernel
def _compiled_term(kernel: Kernel, position: int) -> Compiled:
    return Compiled(partial(_term, kernel, position, nan_safe=False), calls=SOME_CALLS)


def node_moments(
    kernel: Kernel,
    position: int,
    method: str,
    data: Data,
    values: Array,
    widths: Array,
    point: Array,
    basis: Array,
) -> tuple[Array, Array]:
    """At one node of a rule, each observation's probability and its score along `basis`."""
    term = partial(_term, kernel, position, data, values)
    logp, scores = directional(term, point, basis, method)
    counted = (widths > 0) & jnp.isfinite(logp)
    mass = jnp.where(counted, widths * jnp.exp(jnp.where(counted, logp, 0.0)), 0.0)
    # Far in a tail a score can overflow, where it no longer matters.
    usable = (mass > 1e-18)[:, None] | (counted[:, None] & (jnp.abs(scores) < 1e100))
    return mass, jnp.where(usable, scores, 0.0)


@cached_on_kernel
def _compiled_moments(kernel: Kernel, position: int, method: str) -> Compiled:
    def moments(data: Data, values: Array, widths: Array, point: Array, basis: Array) -> Array:
        mass, scores = node_moments(kernel, position, method, data, values, widths[0], point, basis)
        weighted = scores * (mass * widths[1])[:, None]
        scores = jnp.column_stack([jnp.ones(len(scores)), scores])
        return weighted.T @ scores

    return Compiled(moments, calls=SOME_CALLS)


def _block_information(
    density: Density, block: ResponseRule, point: Floats, basis: Floats
) -> Floats:
    data, weights = on_device(block.data), block.weights()
    nodes = block.rule.nodes.astype(block.data.responses[block.position].dtype)

    def run(method: str, _: Indices) -> Floats:
        function = _compiled_moments(density.kernel, block.position, method)
        pairs = zip(nodes, block.rule.widths, strict=True)
        parts = (function(data, y, (w, weights), point, basis) for y, w in pairs if w.any())
        return sum(map(np.asarray, parts), np.zeros((1, 1)))[None]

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
    if count >= most or affordable(cost_of_a_hessian(density), _CHEAP_SHARE) >= most:
        return drawn(most)
    first = drawn(count)
    value, error = (x.reshape(size, size).diagonal() for x in _controlled_mean(first[1], first[0]))
    if (error <= _PRECISE * value).all():
        return first
    return jax.tree.map(lambda *parts: np.concatenate(parts), first, drawn(most - count))


def simulation_cost(density: Density) -> float:
    """The least operations of the expected information, if that has to be simulated."""
    return 0.0 if _has_plain_numbers(density) else _FIRST_ROUND * cost_of_a_hessian(density)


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

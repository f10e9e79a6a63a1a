"""Sums and quadratures over the values that each observation could take, and the scores there."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data, Kernel, cached_on_kernel
from ppmle.bridge.simulation.endogenous import limited_by_outcome
from ppmle.inference.information.scores import directional
from ppmle.numerics.batching import Mapped
from ppmle.numerics.compilation import Compiled, on_device
from ppmle.numerics.objective import Floats
from ppmle.numerics.quadrature import Rule, find_rule

NO_MASS, VAST_SCORE = 1e-18, 1e100  # at a node with less mass than this, a larger score is dropped
_MOST_BRANCHES = 64  # values of an observed variable that feeds another
_MOST_NODES_A_CALL, _MOST_VALUES_A_CALL = 48, 2**19  # the rules have multiples of 48 nodes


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

    def calls(self, size: int) -> list[tuple[np.ndarray, Floats]]:
        """The nodes and their weights, in equal parts whose `size` scores fit in one call."""
        nodes = self.rule.nodes.astype(self.data.responses[self.position].dtype)
        widths = self.rule.widths * self.weights()
        room = max(_MOST_VALUES_A_CALL // (nodes.shape[1] * size), 1)
        width = min(room, _MOST_NODES_A_CALL if len(nodes) > 2 else 2)
        padding = [(0, -len(nodes) % width), (0, 0)]
        nodes, widths = np.pad(nodes, padding, "edge"), np.pad(widths, padding)
        cuts = len(nodes) // width
        return list(zip(np.split(nodes, cuts), np.split(widths, cuts), strict=True))


def find_blocks(density: Density, point: Floats) -> list[ResponseRule] | None:
    """Rules that cover all possible data, or None where the observations are not plain numbers."""
    return all_blocks(density.kernel, point, density.data) if has_plain_numbers(density) else None


def has_plain_numbers(density: Density) -> bool:
    """Whether each observation is one number, with a term of its own."""
    kinds = [term.kind for term in density.target.terms]
    responses, shapes = density.data.responses, density.term_shapes
    entrywise = all(np.shape(y) == shape for y, shape in zip(responses, shapes, strict=False))
    if "potential" in kinds or density.is_marginal or not entrywise:
        return False
    return not density.target.graphs.shares_latents and not limited_by_outcome(density)


def all_blocks(kernel: Kernel, point: Floats, data: Data) -> list[ResponseRule] | None:
    """`find_blocks`, for these data, such as a chunk of rows."""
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


def _with_response(data: Data, position: int, values: Array | np.ndarray) -> Data:
    responses = list(data.responses)
    responses[position] = values.reshape(responses[position].shape)
    return data._replace(responses=tuple(responses))


def _own_term(
    kernel: Kernel, position: int, data: Data, values: Array, x: Array, nan_safe: bool
) -> Array:
    return jnp.ravel(kernel.terms(x, _with_response(data, position, values), nan_safe)[position])


def log_densities(
    kernel: Kernel, position: int, data: Data, point: Floats, nodes: np.ndarray
) -> Floats:
    """One observed variable's term at each row of `nodes`."""
    values = nodes.astype(data.responses[position].dtype, copy=False)
    return mapped_term(kernel, position)([values, np.tile(point, (len(nodes), 1))], data)


@cached_on_kernel
def mapped_term(kernel: Kernel, position: int) -> Mapped:
    """One observed variable's term, as a function of its values, the point and the data."""
    return Mapped(lambda values, x, data: _own_term(kernel, position, data, values, x, False))


@cached_on_kernel
def node_scores(kernel: Kernel, position: int, summed: tuple[int, ...], method: str) -> Compiled:
    """The sum of some terms, and its scores, with one observed variable at each of its nodes."""

    def scores(data: Data, nodes: Any, point: Any, basis: Any) -> tuple[Any, Any]:
        def terms(x: Any, nan_safe: bool) -> jax.Array:
            def at(values: Any) -> Any:
                each = kernel.terms(x, _with_response(data, position, values), nan_safe)
                return sum(jnp.ravel(each[j]) for j in summed)

            return jax.vmap(at)(nodes).ravel()

        return directional(terms, point, basis, method)

    return Compiled(scores)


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
    term = partial(_own_term, kernel, position, data, values)
    logp, scores = directional(term, point, basis, method)
    counted = (widths > 0) & jnp.isfinite(logp)
    mass = jnp.where(counted, widths * jnp.exp(jnp.where(counted, logp, 0.0)), 0.0)
    # Far in a tail a score can overflow, where it no longer matters.
    usable = (mass > NO_MASS)[:, None] | (counted[:, None] & (jnp.abs(scores) < VAST_SCORE))
    return mass, jnp.where(usable, scores, 0.0)

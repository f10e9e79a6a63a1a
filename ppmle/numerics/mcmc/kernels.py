"""Blocks of BlackJAX's transitions, each compiled once for warm-up and sampling alike.

A block moves `u` from zero, where the position is `centre + cov_factor @ u`. That factor of
the inverse mass matrix is an argument, so a block can be compiled before the mode is known, and
adaptation compiles nothing more.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc import slice as slicing
from blackjax.mcmc.metrics import default_metric

from ppmle.numerics.compilation import MANY_CALLS, Compiled
from ppmle.numerics.loops import row_of, with_row
from ppmle.numerics.mcmc.keys import random_key
from ppmle.runtime import has_few_cores

BLOCK = 100
MOST_DOUBLINGS = 10
UNTUNED = np.zeros(5)  # the dual averaging of a step size that has not begun

type TracedLogDensity = Callable[[jax.Array, Any], jax.Array]


class BlockRequest(NamedTuple):
    """What one chain is to do next."""

    seed: Any  # 64 bits
    momenta: Any  # BLOCK rows of standard normals, which JAX would be slow to compile the code for
    centre: Any
    cov_factor: Any  # a matrix, or the diagonal of one
    count: Any  # at most BLOCK
    step_size: Any
    target_accept: Any  # zero keeps the step size as it is
    tuning: Any  # the state of that adaptation, from the block before


def compile_block(
    kind: str,
    log_density: TracedLogDensity,
    context: Any,
    factor_shape: tuple[int, ...],
    *,
    optimised: bool,
) -> Future:
    """Start to compile `block(request, context)`, for records, step size and tuning.

    `kind` is "nuts" or "slice". Tracing is done here, so a missing derivative raises at once.
    """
    block = partial(_nuts_block if kind == "nuts" else _slice_block, log_density)
    centre, cov_factor = np.zeros(factor_shape[0]), np.zeros(factor_shape)
    momenta = np.zeros((BLOCK, centre.size))
    request = BlockRequest(np.uint64(0), momenta, centre, cov_factor, 1, 1.0, 0.8, UNTUNED)
    compiled = Compiled(block, calls=MANY_CALLS if optimised else 0, one_core=has_few_cores())
    return compiled.compile_aside(request, context)


def _nuts_block(
    log_density: TracedLogDensity, request: BlockRequest, context: Any
) -> tuple[Any, Any, Any]:
    density, origin = _preconditioned(log_density, request, context), jnp.zeros_like(request.centre)
    kernel, adapting = blackjax.nuts.build_kernel(), request.target_accept > 0
    begin, update, final = dual_averaging_adaptation(request.target_accept)

    def transition(key: jax.Array, momentum: jax.Array, carried: Any) -> tuple[Any, dict[str, Any]]:
        state, tuning = carried
        metric = default_metric(np.ones(origin.size))._replace(sample_momentum=lambda *_: momentum)
        step_size = jnp.where(adapting, jnp.exp(tuning.log_step_size), request.step_size)
        state, info = kernel(key, state, density, step_size, metric, MOST_DOUBLINGS)
        return (state, update(tuning, info.acceptance_rate)), {
            "u": state.position,
            "gradient": state.logdensity_grad,
            "lp": state.logdensity,
            "diverging": info.is_divergent,
            "energy": info.energy,
            "acceptance_rate": info.acceptance_rate,
            "n_steps": info.num_integration_steps,
            "tree_depth": info.num_trajectory_expansions,
            "step_size": step_size,
        }

    fresh = begin(request.step_size)
    resumed = jnp.where(request.tuning.any(), request.tuning, jnp.array(fresh))
    first = blackjax.nuts.init(origin, density), type(fresh)(*resumed)
    (_, tuning), records = _repeat(transition, first, request)
    return records, jnp.where(adapting, final(tuning), request.step_size), jnp.array(tuning)


def _slice_block(
    log_density: TracedLogDensity, request: BlockRequest, context: Any
) -> tuple[Any, Any, Any]:
    density = _preconditioned(log_density, request, context)
    kernel = slicing.build_coordinate_kernel(
        slicing.stepping_out,
        coordinate_order=slicing.fixed_order,
        initial_widths=4.0,
        max_expansions=100,
    )

    def transition(key: jax.Array, _: jax.Array, state: Any) -> tuple[Any, dict[str, Any]]:
        state, info = kernel(key, state, density)
        steps = info.num_expansions + info.num_shrink
        return state, {"u": state.position, "lp": state.logdensity, "n_steps": steps}

    first = slicing.init(jnp.zeros_like(request.centre), density)
    return _repeat(transition, first, request)[1], request.step_size, request.tuning


def _preconditioned(
    log_density: TracedLogDensity, request: BlockRequest, context: Any
) -> Callable[..., jax.Array]:
    move = jnp.matmul if request.cov_factor.ndim == 2 else jnp.multiply
    # Traced and differentiated once, for the first state and for the transitions.
    traced = jax.jit(log_density)  # noqa: TID251
    return lambda u: traced(request.centre + move(request.cov_factor, u), context)


def _repeat(transition: Callable[..., Any], first: Any, request: BlockRequest) -> tuple[Any, Any]:
    """`request.count` transitions. The rows of the records beyond that stay zero."""
    key = random_key(request.seed)
    # So that finding the shapes does not trace it a second time.
    traced = jax.jit(transition)  # noqa: TID251
    first = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), first)
    shapes = jax.eval_shape(traced, key, request.centre, first)[1]
    empty = jax.tree.map(lambda x: jnp.zeros((BLOCK, *x.shape), x.dtype), shapes)

    def body(index: Any, carried: Any) -> Any:
        momentum = row_of(request.momenta, index)
        state, record = traced(jax.random.fold_in(key, index), momentum, carried[0])
        return state, jax.tree.map(partial(with_row, index=index), carried[1], record)

    return jax.lax.fori_loop(0, request.count, body, (first, empty))

"""Counts the arithmetic and the memory of a JAX program, from its trace.

XLA's own `cost_analysis` counts a loop's body once and a call to LAPACK as nothing, so it would
take a differential equation or a Gaussian process to be almost free. An *operation* here is the
time of one addition in a vectorised loop, about a fifth of a nanosecond.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from ppmle.runtime import jax_settings

# Operations for each entry of the result. Any other primitive takes one.
_PER_ENTRY = {
    **dict.fromkeys(("broadcast_in_dim", "convert_element_type", "reshape", "squeeze"), 0),
    **dict.fromkeys(("div", "sqrt", "rsqrt", "gather", "cumsum", "cumprod"), 4),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "logistic", "tanh", "erf", "erfc"), 12),
    **dict.fromkeys(("pow", "sin", "cos", "tan", "atan2", "erf_inv", "cumlogsumexp"), 40),
    **dict.fromkeys(("lgamma", "digamma", "polygamma", "bessel_i0e", "bessel_i1e", "sort"), 100),
    **dict.fromkeys(("igamma", "igammac", "regularized_incomplete_beta", "zeta"), 2000),
}
# Multiply-adds over the cube of a matrix's side, with those of the solves and products that each
# derivative of the factorisation takes.
_CUBIC = {"cholesky": 8, "lu": 12, "qr": 20, "eigh": 40, "svd": 80, "eig": 150, "schur": 150}
_MULTIPLY_ADDS = 4  # that a product of matrices does in the time of one operation
_STEP = 40  # operations to launch each primitive, which is all that a loop over scalars does
_TURNS = 20  # of a loop whose length depends on its values
_CALLBACK = 1e6  # operations for a call to Python, whose work cannot be seen


class Work(NamedTuple):
    """What one call of a program takes."""

    operations: float
    numbers: int  # in the largest array that it computes
    results: int = 0  # the numbers that it returns


def work_of(function: Callable[..., Any], *arguments: Any) -> Work:
    """The work of `function(*arguments)`. Nothing is compiled or computed."""
    with jax_settings():
        program = jax.make_jaxpr(function)(*arguments).jaxpr
    return _total(program)._replace(results=sum(map(_size, program.outvars)))


def _total(program: Jaxpr) -> Work:
    steps = [_step(equation) for equation in program.eqns]
    return Work(sum(x.operations for x in steps), max((x.numbers for x in steps), default=0))


def _step(equation: JaxprEqn) -> Work:
    name, numbers = equation.primitive.name, max(map(_size, equation.outvars), default=0)
    inner = [_total(program) for program in jaxprs_in_params(equation.params)]
    if not inner or name.startswith("scatter"):  # whose inner program is its rule for one entry
        return Work(_STEP + _operations(equation, numbers), numbers)
    turns = _TURNS if name == "while" else equation.params["length"] if name == "scan" else 1
    operations = (max if name == "cond" else sum)(x.operations for x in inner)
    return Work(turns * operations, max(numbers, *(x.numbers for x in inner)))


def _operations(equation: JaxprEqn, results: int) -> float:
    name, sizes = equation.primitive.name, [_size(x) for x in equation.invars]
    shape = _shape(equation.invars[0]) if sizes else ()
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return sum(sizes) + results * math.prod(shape[i] for i in contracted) / _MULTIPLY_ADDS
    if name == "triangular_solve":
        return sum(sizes) + results * shape[-1] / _MULTIPLY_ADDS
    if name in _CUBIC:
        return _CUBIC[name] * sizes[0] * min(shape[-2:]) / _MULTIPLY_ADDS
    if name.endswith("callback"):
        return _CALLBACK + _STEP * (sum(sizes) + results)
    if name.startswith("scatter"):
        return results + _PER_ENTRY["gather"] * sizes[-1]
    if name.startswith(("reduce", "argm")):
        return sum(sizes)
    return _PER_ENTRY.get(name, 1) * results


def _shape(variable: Any) -> tuple[int, ...]:
    return getattr(variable.aval, "shape", ())  # a token has none


def _size(variable: Any) -> int:
    return math.prod(_shape(variable))

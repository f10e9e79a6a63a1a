"""One PyTensor node as JAX operations, through PyTensor's own table wherever that serves."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.link.jax.dispatch import jax_funcify, jax_typify
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Reshape
from scipy.sparse import issparse

from ppmle.bridge.graph import special
from ppmle.bridge.graph.evaluate import failed_check_value, perform

_OWN: dict[type, Callable[..., jax.Array]] = {
    scalar.GammaInc: special.gammainc,
    scalar.GammaIncC: special.gammaincc,
    scalar.BetaInc: special.betainc,
    scalar.GammaLn: special.gammaln,
    scalar.Psi: special.digamma,
    scalar.Clip: special.clip,
    scalar.Maximum: special.maximum,
    scalar.Minimum: special.minimum,
    scalar.Softplus: jax.nn.softplus,  # PyTensor's branches overflow in the derivative
}
_LINEAR = (scalar.Add, scalar.Sub, scalar.Neg, scalar.Switch, scalar.Second, scalar.Identity)


def translate(node: Apply, inputs: list[Any], *, guarded: bool = False) -> list[Any]:
    """The node's outputs. `guarded` keeps infinite values from making derivatives NaN."""
    op = node.op
    if isinstance(op, CheckAndRaise):
        holds = jnp.all(jnp.array([jnp.all(condition) for condition in inputs[1:]]))
        return [jnp.where(holds, inputs[0], failed_check_value(node))]
    if isinstance(op, Reshape):
        return [jnp.reshape(inputs[0], tuple(inputs[1]))]
    try:
        with warnings.catch_warnings(action="ignore"):
            if isinstance(op, Elemwise):
                results = _elementwise(node, inputs, guarded)
            else:
                # JAX arrays can be indexed by traced values and updated; NumPy's cannot.
                inputs = [jax_typify(x) if issparse(x) else x for x in inputs]
                indexable = isinstance(inputs[0], np.ndarray) and inputs[0].ndim
                first = jnp.asarray(inputs[0]) if indexable else inputs[0]
                results = jax_funcify(op, node=node)(first, *inputs[1:])
    except (NotImplementedError, AttributeError):
        return _call_back(node, inputs)
    return list(results) if len(node.outputs) > 1 else [results]


def _elementwise(node: Apply, inputs: list[Any], guarded: bool) -> Any:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if dtype != "bool":
        # PyTensor gives small constants small types, in which JAX would do the arithmetic.
        wide = np.float64 if dtype.startswith("float") else np.int64
        if isinstance(op, scalar.Cast):
            return inputs[0].astype(wide)
        first = int(isinstance(op, scalar.Switch))
        inputs = inputs[:first] + [x if x.dtype == wide else x.astype(wide) for x in inputs[first:]]
    function = _scalar_function(node, inputs)
    if not guarded or not dtype.startswith("float") or isinstance(op, _LINEAR):
        return function(*inputs)

    # Both passes of differentiation multiply by the local slope, so both ends are cut off.
    still = [jax.lax.stop_gradient(x) for x in inputs]
    plain = function(*still)
    smooth = jnp.isfinite(plain)
    for x in still:
        smooth &= jnp.isfinite(x)
    if isinstance(op, scalar.Sqrt):
        smooth &= still[0] != 0
    elif isinstance(op, scalar.Pow):
        smooth &= (still[0] != 0) | (not isinstance(inputs[1], jax.Array) and inputs[1] >= 1)
    elif isinstance(op, scalar.GammaInc | scalar.GammaIncC | scalar.BetaInc):
        smooth &= (plain != 0) & (plain != 1)
    live = [
        jnp.where(smooth, x, held) if isinstance(x, jax.Array) else x
        for x, held in zip(inputs, still, strict=True)
    ]
    return jnp.where(smooth, function(*live), plain)


def _scalar_function(node: Apply, inputs: list[Any]) -> Callable[..., jax.Array]:
    op, last = node.op.scalar_op, inputs[-1]
    whole = not isinstance(last, jax.Array) and np.size(last) == 1 and np.all(last % 1 == 0)
    if isinstance(op, scalar.Pow) and whole and _is_float(node.outputs[0]):
        return lambda x, _: x ** int(last.item())  # cheaper, and smooth to every order at zero
    own = _OWN.get(type(op)) if any(map(_is_float, node.inputs)) else None
    return own or jax_funcify(op, node=node)


def _is_float(variable: Variable) -> bool:
    return variable.dtype.startswith("float")


def _call_back(node: Apply, inputs: list[Any]) -> list[Any]:
    """Run an op that JAX lacks in Python. It has no derivative, so callers use differences."""

    def run(*arguments: Any) -> list[np.ndarray]:
        typed = [np.asarray(x, v.dtype) for x, v in zip(arguments, node.inputs, strict=True)]
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in perform(node, typed)]

    def run_or_nan(*arguments: Any) -> list[np.ndarray]:
        try:
            results = run(*arguments)
        except (ArithmeticError, ValueError):  # a trial point outside the op's domain
            results = [np.full(like.shape, np.nan) for like in shapes]
        return [np.asarray(x, like.dtype) for x, like in zip(results, shapes, strict=True)]

    known = [(v.type.shape, v.dtype) for v in node.outputs]
    if any(None in shape for shape, _ in known):
        known = [(x.shape, x.dtype) for x in run(*map(_example, inputs))]
    shapes = [jax.ShapeDtypeStruct(*pair) for pair in known]
    return jax.pure_callback(run_or_nan, shapes, *inputs, vmap_method="sequential")


def _example(x: Any) -> Any:
    """A harmless value like a traced one: between 0 and 1 and, if square, positive definite."""
    if not isinstance(x, jax.Array):
        return x
    square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    return (np.full(x.shape, 0.5) + (0.25 * np.eye(x.shape[-1]) if square else 0)).astype(x.dtype)

"""One PyTensor node as JAX operations, through PyTensor's own table wherever that serves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.link.jax.dispatch import jax_funcify, jax_typify
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Split
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import UnravelIndex
from pytensor.tensor.linalg import Solve
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedIncSubtensor
from scipy.sparse import issparse

from ppmle.bridge.graph import special
from ppmle.bridge.graph.evaluate import evaluate, failed_check_value, perform
from ppmle.bridge.graph.indexing import is_mask
from ppmle.bridge.graph.nodes import is_float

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
# JAX's refusals to trace a function, as when a shape depends on a value, derive from these.
UNTRACEABLE = (IndexError, NotImplementedError, TypeError, ValueError)
_LINEAR = (scalar.Add, scalar.Sub, scalar.Neg, scalar.Switch, scalar.Second, scalar.Identity)


def translate(node: Apply, inputs: list[Any], *, nan_safe: bool = False) -> list[Any]:
    """The node's outputs. `nan_safe` keeps infinite values from making derivatives NaN."""
    op = node.op
    if isinstance(op, CheckAndRaise):
        holds = jnp.all(jnp.array([jnp.all(condition) for condition in inputs[1:]]))
        return [jnp.where(holds, inputs[0], failed_check_value(node))]
    if isinstance(op, Reshape):
        return [jnp.reshape(inputs[0], tuple(inputs[1]))]
    if isinstance(op, Split):
        return jnp.split(inputs[0], np.cumsum(inputs[1])[:-1], axis=op.axis)
    if isinstance(op, AdvancedIncSubtensor) and _updates_under_a_moving_mask(node, inputs):
        array, new, mask = inputs
        mask = mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim))
        return [jnp.where(mask, new if op.set_instead_of_inc else array + new, array)]
    try:
        results = _from_table(node, inputs, nan_safe)
    except NotImplementedError:
        return call_back(partial(_perform_typed, node), inputs, node.outputs)
    return list(results) if len(node.outputs) > 1 else [results]


def _from_table(node: Apply, inputs: list[Any], nan_safe: bool) -> Any:
    op = node.op
    if isinstance(op, Elemwise):
        return _elementwise(node, inputs, nan_safe)
    if isinstance(op, Scan):
        return jax_funcify.dispatch(Scan)(_Loop(op, nan_safe), node)(*inputs)
    if isinstance(op, UnravelIndex) or (isinstance(op, Solve) and op.assume_a == "banded"):
        raise NotImplementedError  # PyTensor's table would warn, and ignore an argument
    # JAX arrays can be indexed by traced values and updated; NumPy's cannot.
    inputs = [jax_typify(x) if issparse(x) else x for x in inputs]
    indexable = isinstance(inputs[0], np.ndarray) and inputs[0].ndim
    first = jnp.asarray(inputs[0]) if indexable else inputs[0]
    return jax_funcify(op, node=node)(first, *inputs[1:])


def _updates_under_a_moving_mask(node: Apply, inputs: list[Any]) -> bool:
    """As in `x[x < 0].set(0)`. The number of entries is unknown, but they get one value."""
    if node.op.idx_list != (0,):
        return False
    array, new, mask = inputs
    return isinstance(mask, jax.Array) and is_mask(mask) and np.ndim(new) <= array.ndim - mask.ndim


class _Loop:
    """A Scan for PyTensor's table, whose body is translated here like any other graph.

    The table's own translation of a body would skip its checks, and warn of each.
    """

    def __init__(self, op: Scan, nan_safe: bool) -> None:
        self.op, self.nan_safe, self.fgraph = op, nan_safe, self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.op, name)


@jax_funcify.register(_Loop)
def _loop_body(loop: _Loop, **_: Any) -> Callable[..., list[Any]]:
    def body(*inputs: Any) -> list[Any]:
        given = dict(zip(loop.op.inner_inputs, inputs, strict=True))
        traced = partial(translate, nan_safe=loop.nan_safe)
        return evaluate(loop.op.inner_outputs, given, traced=traced)

    return body


def _elementwise(node: Apply, inputs: list[Any], nan_safe: bool) -> Any:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if any(v.dtype.startswith("complex") for v in [*node.inputs, *node.outputs]):
        return _complex(node, inputs)
    if dtype != "bool":
        # PyTensor gives small constants small types, in which JAX would do the arithmetic.
        wide = np.float64 if dtype.startswith("float") else np.int64
        if isinstance(op, scalar.Cast):
            return inputs[0].astype(wide)
        first = int(isinstance(op, scalar.Switch))
        inputs = inputs[:first] + [x if x.dtype == wide else x.astype(wide) for x in inputs[first:]]
    function = _scalar_function(node, inputs)
    if not nan_safe or not dtype.startswith("float") or isinstance(op, _LINEAR):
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


def _complex(node: Apply, inputs: list[Any]) -> Any:
    op = node.op.scalar_op
    if isinstance(op, scalar.Complex):
        return inputs[0] + 1j * inputs[1]
    if isinstance(op, scalar.Cast):
        return inputs[0].astype(np.complex128)
    wide = [x if x.dtype == bool else x.astype(np.result_type(x.dtype, float)) for x in inputs]
    return jax_funcify(op, node=node)(*wide)


def _scalar_function(node: Apply, inputs: list[Any]) -> Callable[..., jax.Array]:
    op, last = node.op.scalar_op, inputs[-1]
    whole = not isinstance(last, jax.Array) and np.size(last) == 1 and np.all(last % 1 == 0)
    if isinstance(op, scalar.Pow) and whole and is_float(node.outputs[0]):
        return lambda x, _: x ** int(last.item())  # cheaper, and smooth to every order at zero
    if isinstance(op, scalar.Pow) and isinstance(last, jax.Array) and is_float(node.inputs[1]):
        return special.power
    if isinstance(op, scalar.GammaLn) and not is_float(node.inputs[0]):
        return special.gammaln_of_count
    own = _OWN.get(type(op)) if any(map(is_float, node.inputs)) else None
    return own or jax_funcify(op, node=node)


def _perform_typed(node: Apply, inputs: list[Any]) -> list[Any]:
    pairs = zip(inputs, node.inputs, strict=True)
    return perform(node, [x.astype(v.dtype) if isinstance(x, np.ndarray) else x for x, v in pairs])


def call_back(
    function: Callable[[list[Any]], Sequence[Any]],
    inputs: Sequence[Any],
    outputs: Sequence[Variable],
) -> list[Any]:
    """Run in Python what JAX lacks. It has no derivative, so callers use differences."""
    traced = [i for i, x in enumerate(inputs) if isinstance(x, jax.Array)]
    concrete = [None if i in traced else x for i, x in enumerate(inputs)]

    def run(*arguments: Any) -> list[np.ndarray]:
        given = dict(zip(traced, map(np.asarray, arguments), strict=True))
        with np.errstate(all="ignore"), jax.core.eval_context():
            return [
                np.asarray(x) for x in function([given.get(i, x) for i, x in enumerate(concrete)])
            ]

    def run_or_nan(*arguments: Any) -> list[np.ndarray]:
        try:
            results = run(*arguments)
        except (ArithmeticError, ValueError):  # a trial point outside the function's domain
            results = [np.full(like.shape, np.nan) for like in shapes]
        return [np.asarray(x, like.dtype) for x, like in zip(results, shapes, strict=True)]

    arguments = [inputs[i] for i in traced]
    known = [v.type.shape for v in outputs]
    if any(None in shape for shape in known):
        known = [x.shape for x in run(*map(_example, arguments))]
    shapes = [jax.ShapeDtypeStruct(shape, v.dtype) for shape, v in zip(known, outputs, strict=True)]
    return jax.pure_callback(run_or_nan, shapes, *arguments, vmap_method="sequential")


def _example(x: Any) -> Any:
    """A harmless value like a traced one: between 0 and 1 and, if square, positive definite."""
    square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    return (np.full(x.shape, 0.5) + (0.25 * np.eye(x.shape[-1]) if square else 0)).astype(x.dtype)

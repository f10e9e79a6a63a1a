"""An autoregression's response to one unit shock, as a PyTensor op that SciPy or JAX runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.link.jax.dispatch import jax_funcify
from scipy.signal import lfilter


class ImpulseResponse(Op):
    """From coefficients along the last axis to `length` values: 1, then `rho @ lags`."""

    __props__ = ("length",)

    def __init__(self, length: int) -> None:
        self.length = length

    def make_node(self, rho: Variable) -> Apply:
        return Apply(
            self, [rho], [pt.tensor(dtype="float64", shape=(*rho.type.shape[:-1], self.length))]
        )

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        shock = np.eye(1, self.length)[0]
        outputs[0][0] = np.apply_along_axis(
            lambda rho: lfilter([1], np.r_[1, -rho], shock), -1, inputs[0]
        )


@jax_funcify.register(ImpulseResponse)
def _in_jax(op: ImpulseResponse, **_: Any) -> Callable[[jax.Array], jax.Array]:
    def response(rho: jax.Array) -> jax.Array:
        def step(lags: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            new = (rho * lags).sum(axis=-1, keepdims=True)
            return jnp.concatenate([new, lags[..., :-1]], axis=-1), lags[..., 0]

        shock = jnp.zeros(rho.shape).at[..., 0].set(1.0)
        return jnp.moveaxis(jax.lax.scan(step, shock, length=op.length)[1], 0, -1)

    return response

"""Random keys for the chains, by SplitMix64 (Steele, Lea and Flood 2014, OOPSLA, 453-472).

XLA compiles a copy of the generator for each use, and NUTS has some twenty. JAX's own generators
take over a hundred operations each, which made most of a sampler's code. This one takes ten.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIXING = (30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))
_LAST_SHIFT = 31


def random_key(seed: Any) -> jax.Array:
    """A key for `jax.random`, from 64 random bits."""
    return jax.random.wrap_key_data(_halves(jnp.asarray(seed, np.uint64)), impl=_SPLITMIX)


def _outputs(key: jax.Array, positions: Any) -> jax.Array:
    """The numbers at these positions in the sequence whose seed is `key`."""
    x = (key[0].astype(np.uint64) << 32 | key[1]) + (positions + 1) * _GOLDEN_GAMMA
    for shift, multiplier in _MIXING:
        x = (x ^ x >> shift) * multiplier
    return x ^ x >> _LAST_SHIFT


def _first_outputs(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _outputs(key, np.arange(math.prod(shape), dtype=np.uint64).reshape(shape))


def _halves(numbers: jax.Array) -> jax.Array:
    """JAX holds a key in words of 32 bits."""
    return (numbers[..., None] >> np.array([32, 0], np.uint64)).astype(np.uint32)


# A key is used once, so its children and its random bits may be the same outputs.
_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _halves(seed.astype(np.uint64)),
    split=lambda key, shape: _halves(_first_outputs(key, shape)),
    fold_in=lambda key, number: _halves(_outputs(key, jnp.asarray(number, np.uint64))),
    random_bits=lambda key, bits, shape: _first_outputs(key, shape).astype(f"uint{bits}"),
    name="splitmix64",
    tag="smx",
)

"""The chains' generator, against SplitMix64's reference outputs and the uniform distribution."""

import jax
import numpy as np
from scipy import stats

from ppmle.numerics.mcmc.keys import random_key
from ppmle.runtime import jax_settings


def test_the_bits_are_those_of_splitmix64():
    with jax_settings():
        bits = jax.random.bits(random_key(1234567), (3,), np.uint64)
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_keys_that_are_derived_as_nuts_derives_them_give_independent_uniforms():
    def uniforms(step):
        keys = jax.random.split(jax.random.fold_in(random_key(5), step), 3)
        return jax.vmap(jax.random.uniform)(keys)

    with jax_settings():
        drawn = np.asarray(jax.jit(jax.vmap(uniforms))(np.arange(20_000)))
    assert len(np.unique(drawn)) == drawn.size
    assert stats.kstest(drawn.ravel(), "uniform").pvalue > 0.01
    siblings_and_next = np.hstack([drawn[:-1], drawn[1:]])
    assert np.abs(np.corrcoef(siblings_and_next.T) - np.eye(6)).max() < 4 / np.sqrt(len(drawn))

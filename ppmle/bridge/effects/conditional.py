"""The random effects given the data, and the Deterministics that are made from them."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppmle.bridge.density.kernel import Data
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.effects.structure import effect_ties
from ppmle.bridge.graph.sparsity import TooDenseError
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.roles import parents
from ppmle.numerics.compilation import Compiled
from ppmle.numerics.latent import block_cholesky
from ppmle.numerics.latent.laplace import following
from ppmle.numerics.objective import Flags, Floats, Indices

_MOST_MIXED = 2000  # entries that combine several groups, each of which takes a pass of its own


class Moments(NamedTuple):
    """For each entry of `Conditional.labels`."""

    mode: Floats
    sd: Floats  # from the curvature at the mode, with the parameters known
    slopes: Floats  # of the mode, along each column of a basis of the parameters


class Conditional:
    """The effects' Gaussian approximation at any value of the parameters."""

    def __init__(self, density: MarginalDensity) -> None:
        self._density, self._target = density, density.target
        self._outcomes = density.target.joint.outcomes
        self._leaves = self._outcomes.readout.program.load(density.shared)
        self._moments = Compiled(self._traced_moments)

    @property
    def labels(self) -> Labels:
        """The effects as they were declared, and each Deterministic that depends on them."""
        return self._outcomes.readout.labels

    @cached_property
    def standard(self) -> set[str]:
        """The effects whose distributions have no parameters, as in a non-centred form."""
        model = self._target.graphs.model
        return {rv.name for rv in self._target.joint.effects if not parents(model, rv)}

    @cached_property
    def spreads(self) -> Flags:
        """True for each coordinate of the parameters that only sets how the effects vary."""
        names = [rv.name for rv in self._target.joint.hyperparameters]
        return np.isin(self._target.space.labels.owners, names)

    def own_effect(self, name: str) -> str | None:
        """The group effect that has an entry for each entry of this quantity, if one has."""
        sizes = {k: place.stop - place.start for k, place in self.labels.slices.items()}
        missing, sources = [rv.name for rv in self._target.joint.missing], self._outcomes.sources
        alike = [x for x in sources[name] if sizes[x] == sizes[name] and x not in missing]
        return name if name in alike else next(reversed(alike), None)

    def moments(
        self, point: Floats, basis: Floats, *, unpooled: tuple[str, float] = ("", 1.0)
    ) -> Moments:
        """`unpooled` is an effect, and a weight to put on its distribution."""
        inner, arrangement = self._target.unpack(self._density.data)
        weights = [
            np.array(unpooled[1] if term.name == unpooled[0] else 1.0) if w is None else w
            for term, w in zip(self._target.joint.terms, inner.weights, strict=True)
        ]
        data = self._target.pack(inner._replace(weights=tuple(weights)), arrangement, None)
        mode, variance, slopes = map(np.array, self._moments(point, basis, data, self._leaves))
        variance[self._mixed[_MOST_MIXED:]] = np.nan
        return Moments(mode, np.sqrt(variance), slopes)

    def _traced_moments(self, point: Any, basis: Any, data: Data, leaves: Any) -> Any:
        target, layout = self._target, self._target.unpack(data)[1].layout
        mode = target.mode(point, data)

        def entries(x: jax.Array, z: jax.Array) -> jax.Array:
            return self._outcomes.readout.function(target.joint_point(x, z, data), leaves)

        def at_mode(x: jax.Array) -> jax.Array:
            return entries(x, following(target.entries, x, data, layout, mode)[0])

        values, linear = jax.linearize(lambda z: entries(point, z), mode.z)
        real = block_cholesky.joined(layout.blocks, layout.borders)

        def add(variance: jax.Array, seed: jax.Array) -> tuple[jax.Array, None]:
            return variance + linear(
                block_cholesky.colour(mode.factor, 1.0 * (seed & real), layout)
            ) ** 2, None

        def alone(entry: jax.Array) -> jax.Array:
            (row,) = jax.linear_transpose(linear, mode.z)(jnp.zeros_like(values).at[entry].set(1))
            return jnp.sum(block_cholesky.whiten(mode.factor, row, layout) ** 2)

        # One direction serves every block at once, for the entries that stay within one.
        variance = jax.lax.scan(
            add, jnp.zeros_like(values), block_cholesky.diagonal_cells(layout).T
        )[0]
        if (mixed := self._mixed[:_MOST_MIXED]).size:
            variance = variance.at[mixed].set(jax.lax.map(alone, mixed))
        slopes = jax.vmap(lambda d: jax.jvp(at_mode, (point,), (d,))[1], 1, 1)(basis)
        return jnp.where(mode.found.all(), values, jnp.nan), variance, slopes

    @cached_property
    def _mixed(self) -> Indices:
        """The entries that depend on more than one block, or more than one part."""
        layout = self._density.arrangement.layout
        try:
            ties = effect_ties(self._target.joint, self._density.joint, self._outcomes.graphs)
        except TooDenseError:
            return np.arange(self.labels.size * (len(layout.blocks) > 1))
        blocks, parts = np.arange(len(layout.blocks)), np.arange(len(layout.borders))
        width, border = layout.blocks.shape[1], layout.borders.shape[1]
        block = np.r_[blocks.repeat(width), np.full(layout.borders.size, -1)]
        part = np.r_[layout.block_part.repeat(width), parts.repeat(border)]
        return np.flatnonzero(
            _several(ties, block[layout.slot]) | _several(ties, part[layout.slot])
        )


def _several(ties: sparse.csr_array, labels: Indices) -> np.ndarray:
    (labelled,) = np.nonzero(labels >= 0)
    pairs = np.ones(labelled.size, bool), (labelled, labels[labelled])
    return np.diff((ties @ sparse.csr_array(pairs, (len(labels), labels.max() + 1))).indptr) > 1

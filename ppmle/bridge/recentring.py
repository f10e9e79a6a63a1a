"""Coordinates in which centred normal effects have no funnel.

An effect with prior N(loc, scale) and a likelihood near N(location, 1 / precision) is sampled as
a standard normal deviation from the product of the two. That is the non-centred form where the
data are weak and the centred form where they are strong. Any precision gives the right posterior.
"""

from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import LogNormalRV, NormalRV

from ppmle.bridge.density.density import Density
from ppmle.bridge.graph.program import Program
from ppmle.bridge.model.roles import parents
from ppmle.bridge.ridges import Ridges
from ppmle.numerics.batching import Mapped
from ppmle.numerics.objective import Flags, Floats

_BLOCK = 64  # points that are mapped together


class Recentring(NamedTuple):
    """Arrays over all the coordinates. While `on` is false, effects keep the model's own."""

    on: Any
    precision: Any
    location: Any
    covariates: tuple[Any, ...]
    shear: Any  # of `Ridges`


class Funnels:
    """The normal effects of a posterior whose scale is unknown."""

    def __init__(self, density: Density, ridges: Ridges) -> None:
        space, graphs = density.space, density.target.graphs
        self._ridges = ridges
        with_priors = {term.name for term in density.target.terms if term.kind == "prior"}
        effects = [
            rv for rv in space.variables if rv.name in with_priors and _is_funnel(density, rv)
        ]
        self._space, self.names = space, [rv.name for rv in effects]
        moments = [x for rv in effects for x in rv.owner.op.dist_params(rv.owner)]
        self._program = Program(graphs.declared(moments, on_data=True), space.inputs)
        self._described = Mapped(lambda x, recentring: jnp.stack(self._place(x, recentring)[:3]))

    def off(self, density: Density) -> Recentring:
        """The model's own coordinates, on this density's data."""
        zeros = np.zeros(self._space.size)
        covariates = self._program.load(density.shared)
        return Recentring(np.array(False), zeros, zeros, covariates, self._ridges.none)

    def place(self, position: jax.Array, recentring: Recentring) -> tuple[jax.Array, jax.Array]:
        """The model's point, and the log-Jacobian of the map to it."""
        point, _, _, log_jacobian = self._place(position, recentring)
        return point, log_jacobian

    def points(self, positions: Floats, recentring: Recentring) -> Floats:
        """The model's points, written over the positions, of shape (chain, draw, coordinates)."""
        if recentring.on or recentring.shear.any():
            for chain, first in product(positions, range(0, positions.shape[1], _BLOCK)):
                block = chain[first : first + _BLOCK]
                block[:] = self._describe(block, recentring)[0]
        return positions

    def learn(
        self, points: Floats, gradients: Floats, off: Recentring
    ) -> tuple[Recentring, Floats]:
        """From draws and gradients before recentring: the new ones, and the draws in them.

        The gradient of the likelihood, regressed on each effect, gives its precision and location.
        """
        _, loc, scale = self._describe(points, off)
        axes = tuple(range(points.ndim - 1))
        with np.errstate(all="ignore"):
            pull = gradients + (points - loc) / scale**2
            middle = points.mean(axis=axes)
            precision = -((points - middle) * pull).mean(axis=axes) / points.var(axis=axes)
            felt = np.isfinite(precision) & (precision * points.var(axis=axes) > 1e-6)
            location = np.where(felt, middle + pull.mean(axis=axes) / precision, 0.0)
        precision = np.where(felt, precision, 0.0)
        learnt = off._replace(on=np.array(True), precision=precision, location=location)
        mean, sd = _conditional(loc, scale, learnt.precision, location)
        effect = np.isin(self._space.labels.owners, self.names)
        return learnt, np.where(effect, (points - mean) / sd, points)

    def _describe(self, positions: Floats, recentring: Recentring) -> Floats:
        rows = positions.reshape(-1, positions.shape[-1])
        described = self._described([rows], recentring)
        return described.transpose(1, 0, 2).reshape(3, *positions.shape)

    def _place(self, position: jax.Array, recentring: Recentring) -> tuple[jax.Array, ...]:
        labels = self._space.labels
        shift = self._ridges.shift(position, recentring.shear)
        point = position + shift
        locs, scales, log_jacobian = jnp.zeros_like(point), jnp.ones_like(point), jnp.zeros(())
        for index, name in enumerate(self.names):  # parents come first, so they are placed already
            outputs, where = self._program.outputs[2 * index : 2 * index + 2], labels.slices[name]
            loc, scale = (
                jnp.broadcast_to(x, labels.shapes[name]).ravel()
                for x in self._program(
                    self._space.split(point), recentring.covariates, outputs=outputs
                )
            )
            loc = loc - shift[where]
            mean, sd = _conditional(
                loc, scale, recentring.precision[where], recentring.location[where]
            )
            mean, sd = jnp.where(recentring.on, mean, 0.0), jnp.where(recentring.on, sd, 1.0)
            point = point.at[where].set(mean + sd * position[where] + shift[where])
            locs, scales = locs.at[where].set(loc), scales.at[where].set(scale)
            log_jacobian += jnp.log(sd).sum()
        return point, locs, scales, log_jacobian


def hyper_scales(density: Density) -> Flags:
    """Coordinates of constrained variables on which other variables' priors depend.

    The joint density can grow without limit along them, so a search for its mode holds them.
    """
    space, graphs = density.space, density.target.graphs
    with_priors = {term.name for term in density.target.terms if term.kind == "prior"}
    names = [
        parent.name
        for rv in space.variables
        if rv.name in with_priors
        for parent in parents(graphs.model, rv)
        if graphs.transforms[parent] is not None
    ]
    return np.isin(space.labels.owners, names)


def _conditional(loc: Any, scale: Any, precision: Any, location: Any) -> tuple[Any, Any]:
    weight = precision * scale**2
    return (loc + weight * location) / (1 + weight), scale / (1 + weight) ** 0.5


def _is_funnel(density: Density, rv: Variable) -> bool:
    transform = density.target.graphs.transforms[rv]
    op, kind = rv.owner.op, getattr(transform, "name", transform)
    if (type(op), kind) not in ((NormalRV, None), (LogNormalRV, "log")):
        return False
    return not set(density.space.variables).isdisjoint(ancestors(op.dist_params(rv.owner)[1:]))

"""Coordinates in which centred normal effects have no funnel.

An effect with prior N(loc, scale) and a likelihood near N(location, 1 / precision) is sampled as
a standard normal deviation from the product of the two. That is the non-centred form where the
data are weak and the centred form where they are strong. Any precision gives the right posterior.

A diagonal mass matrix cannot follow an intercept far from the data either. So in a large formula
model, the intercept is sampled at the means of the predictors.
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
from ppmle.bridge.formula.design import formula_of
from ppmle.bridge.graph.program import Program
from ppmle.bridge.model.roles import parents
from ppmle.bridge.model.space import Space
from ppmle.numerics.batching import Mapped
from ppmle.numerics.objective import Flags, Floats, Indices

_BLOCK = 64  # points that are mapped together


class Recentring(NamedTuple):
    """Arrays over all the coordinates. While `on` is false, effects keep the model's own."""

    on: Any
    precision: Any
    location: Any
    covariates: tuple[Any, ...]
    centring: Any  # a row for each intercept: times the point, it is what centring adds


class Funnels:
    """The normal effects of a posterior whose scale is unknown."""

    def __init__(self, density: Density, *, centre: bool = False) -> None:
        space, graphs = density.space, density.target.graphs
        self._intercepts, self._centring = _centring(space, centre)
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
        return Recentring(np.array(False), zeros, zeros, covariates, self._centring)

    def positions(self, points: Floats) -> Floats:
        """Those of the model's points, before anything is learnt."""
        positions = points.copy()
        positions[:, self._intercepts] += points @ self._centring.T
        return positions

    def place(self, position: jax.Array, recentring: Recentring) -> tuple[jax.Array, jax.Array]:
        """The model's point, and the log-Jacobian of the map to it."""
        point, _, _, log_jacobian = self._place(position, recentring)
        return point, log_jacobian

    def points(self, positions: Floats, recentring: Recentring) -> Floats:
        """The model's points, written over the positions, of shape (chain, draw, coordinates)."""
        if recentring.on or self._intercepts.size:
            for chain, first in product(positions, range(0, positions.shape[1], _BLOCK)):
                block = chain[first : first + _BLOCK]
                block[:] = self._describe(block, recentring)[0]
        return positions

    def learn(
        self, points: Floats, gradients: Floats, off: Recentring
    ) -> tuple[Recentring, Floats]:
        """From draws and gradients in the model's coordinates: the new ones, and the draws in them.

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

    def _place(self, point: jax.Array, recentring: Recentring) -> tuple[jax.Array, ...]:
        labels = self._space.labels
        if self._intercepts.size:
            point = point.at[self._intercepts].add(-recentring.centring @ point)
        locs, scales, log_jacobian = jnp.zeros_like(point), jnp.ones_like(point), jnp.zeros(())
        for index, name in enumerate(self.names):  # parents come first, so they are placed already
            outputs, where = self._program.outputs[2 * index : 2 * index + 2], labels.slices[name]
            loc, scale = (
                jnp.broadcast_to(x, labels.shapes[name]).ravel()
                for x in self._program(
                    self._space.split(point), recentring.covariates, outputs=outputs
                )
            )
            mean, sd = _conditional(
                loc, scale, recentring.precision[where], recentring.location[where]
            )
            mean, sd = jnp.where(recentring.on, mean, 0.0), jnp.where(recentring.on, sd, 1.0)
            point = point.at[where].set(mean + sd * point[where])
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


def _centring(space: Space, wanted: bool) -> tuple[Indices, Floats]:
    """The coordinates of a formula's intercepts, and for each the means of its predictors."""
    formula, slices = formula_of(space.graphs.model), space.labels.slices
    plain = {rv.name for rv in space.variables if space.graphs.transforms[rv] is None}
    rows: dict[int, Floats] = {}
    for name, means in formula.means.items() if formula and wanted else ():
        intercepts = np.arange(space.size)[slices[name] if name in plain else slice(0)]
        for term in plain & set(means) if len(intercepts) else ():
            # A categorical response has an intercept, and a row of slopes, for each category.
            slopes = np.arange(space.size)[slices[term]].reshape(len(intercepts), -1)
            for intercept, own in zip(intercepts, slopes, strict=True):
                rows.setdefault(intercept, np.zeros(space.size))[own] = means[term].to_numpy()
    return np.array(list(rows), int), np.reshape(list(rows.values()), (len(rows), space.size))


def _conditional(loc: Any, scale: Any, precision: Any, location: Any) -> tuple[Any, Any]:
    weight = precision * scale**2
    return (loc + weight * location) / (1 + weight), scale / (1 + weight) ** 0.5


def _is_funnel(density: Density, rv: Variable) -> bool:
    transform = density.target.graphs.transforms[rv]
    op, kind = rv.owner.op, getattr(transform, "name", transform)
    if (type(op), kind) not in ((NormalRV, None), (LogNormalRV, "log")):
        return False
    return not set(density.space.variables).isdisjoint(ancestors(op.dist_params(rv.owner)[1:]))

"""The random effects given the data, and the Deterministics that are made from them."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from ppmle.bridge.density.kernel import Data
from ppmle.bridge.effects.integrand import LatentGraphs, flat, run
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.effects.rewrites.summands import products_as_sums
from ppmle.bridge.graph.sparsity import TooDenseError
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.roles import parents
from ppmle.numerics.compilation import Compiled
from ppmle.numerics.latent.sparsity import TooLargeError, dense_variables, greedy_colours, without
from ppmle.numerics.latent.structure import MOST_NUMBERS
from ppmle.numerics.latent.variances import Variances
from ppmle.numerics.objective import Flags, Floats, Indices

_STEP = 1e-4  # standard errors, for the slopes of the modes in the parameters
_MOST_PAIRS = 1e8  # of effects that meet in an entry, counted over all the entries


class Moments(NamedTuple):
    """For each entry of `Conditional.labels`."""

    mode: Floats
    sd: Floats  # from the curvature at the mode, with the parameters known


class _Jacobian(NamedTuple):
    """How the entries' slopes are found. The variables are the effects, and then lifted sums."""

    thin: sparse.csr_array  # the ties to variables that are not wide
    wide: Indices  # the variables that many entries share
    colours: Indices  # one for each wide variable, and then some for all the others
    variances: Variances
    known: Flags  # for each entry, whether its sd is within the limits


class Conditional:
    """The effects' Gaussian approximation at any value of the parameters."""

    def __init__(self, density: MarginalDensity) -> None:
        self._density, self._target = density, density.target.joint
        self._outcomes, program = self._target.outcomes, self._target.outcomes.readout.program
        self._data = Data((), program.load(density.shared), ())
        self._graphs = LatentGraphs(program, self._target.space, self._target.effects)
        example = self._graphs.example(density.joint.start(), self._data)
        self._outputs = products_as_sums(program.outputs, example)
        self._graphs.lift(self._outputs, example)
        self._linearised = Compiled(self._traced_linearised)

    @property
    def labels(self) -> Labels:
        """The effects as they were declared, and each Deterministic that depends on them."""
        return self._outcomes.readout.labels

    @cached_property
    def standard(self) -> set[str]:
        """The effects whose distributions have no parameters, as in a non-centred form."""
        return {
            rv.name for rv in self._target.effects if not parents(self._target.graphs.model, rv)
        }

    @cached_property
    def spreads(self) -> Flags:
        """True for each coordinate of the parameters that only sets how the effects vary."""
        names = [rv.name for rv in self._target.hyperparameters]
        return np.isin(self._density.space.labels.owners, names)

    def own_effect(self, name: str) -> str | None:
        """The group effect that has an entry for each entry of this quantity, if one has."""
        sizes = {k: place.stop - place.start for k, place in self.labels.slices.items()}
        missing = [rv.name for rv in self._target.missing]
        sources = [x for x in self._outcomes.sources[name] if x not in missing]
        arrays = [x for x in sources if sizes[x] > 1 or len(self._target.effects) == 1]
        alike = [x for x in arrays if sizes[x] == sizes[name]]
        if not alike and sum(sizes[x] for x in sources) == sizes[name]:
            alike = arrays if len(arrays) == 1 else []  # a series, from a first value and steps
        return name if name in alike else next(reversed(alike), None)

    @np.errstate(all="ignore")
    def moments(self, point: Floats, *, unpooled: tuple[str, float] | None = None) -> Moments:
        """`unpooled` is an effect, and a weight to put on its distribution."""
        mode = self._density.objective(unpooled).mode(point)
        if not mode.found[0].all():
            return Moments(*np.full((2, self.labels.size), np.nan))
        jacobian, size = self._jacobian, self._graphs.size
        z, colours = (mode.z + mode.step)[0, :size], np.arange(jacobian.colours.max() + 1)
        values, slopes, sums = map(
            np.array, self._linearised(point, z, jacobian.colours, colours, self._data)
        )
        thin = jacobian.thin.astype(float)
        rows = np.arange(thin.shape[0]).repeat(np.diff(thin.indptr))
        thin.data = slopes[jacobian.colours[thin.indices], rows]
        wide = np.zeros((jacobian.wide.size, mode.z.shape[1]))
        (own,) = np.nonzero(jacobian.wide < size)
        wide[own, jacobian.wide[own]], wide[own.size :, :size] = 1.0, sums
        variances = jacobian.variances(
            mode.expansion.information[0], thin, slopes[: len(wide)].T, wide
        )
        return Moments(values, np.where(jacobian.known, np.sqrt(variances), np.nan))

    def slopes(self, point: Floats, basis: Floats) -> Floats:
        """Of each entry's mode, along each column of a basis of the parameters."""
        objective, size = self._density.objective(), self._graphs.size
        centre = objective.mode(point).z[:1]
        readout, slopes = self._outcomes.readout, np.zeros((self.labels.size, basis.shape[1]))
        for column in np.flatnonzero(basis.any(axis=0)):
            points = point + np.outer([_STEP, -_STEP], basis[:, column])
            modes = [objective.mode(x, centre[0]) for x in points]
            joint = np.hstack([points, [(x.z + x.step)[0, :size] for x in modes]])
            ahead, behind = (
                _end_to_end(readout.program(self._target.space.split(x), self._data.covariates))
                for x in joint
            )
            with np.errstate(invalid="ignore"):
                slopes[:, column] = (ahead - behind) / (2 * _STEP)
        return slopes

    def _traced_linearised(self, point: Any, z: Any, colour: Any, colours: Any, data: Data) -> Any:
        """The entries, their slopes along each colour, and the gradients of the lifted sums."""
        graphs = self._graphs

        def sums(z: jax.Array) -> jax.Array:
            return flat(run(graphs.lifted, graphs.bind(point, z, data), True))

        def entries(x: jax.Array) -> jax.Array:
            return flat(run(self._outputs, graphs.bind(point, x, data, graphs.lifted), True))

        x = flat([z, sums(z)])
        values, slopes = jax.vmap(
            lambda k: jax.jvp(entries, (x,), (1.0 * (colour == k),)), 0, (None, 0)
        )(colours)
        return values, slopes, jax.jacrev(sums)(z) if graphs.lifted else np.empty((0, z.size))

    @cached_property
    def _jacobian(self) -> _Jacobian:
        """Quantities whose entries combine the most effects are given up first, if any must be."""
        example = self._graphs.example(self._density.joint.start(), self._data)
        width = self._graphs.size + self._graphs.size_of(self._graphs.lifted)
        sizes = [math.prod(shape) for shape in self.labels.shapes.values()]
        ties = {}
        for k, output in enumerate(self._outputs):
            try:
                ties[k] = self._graphs.ties([output], example, self._graphs.lifted)[0]
            except TooDenseError:
                continue
        while True:
            every = [
                ties.get(k, sparse.csr_array((n, width), dtype=bool)) for k, n in enumerate(sizes)
            ]
            try:
                return self._plan(every, np.repeat([k in ties for k in range(len(sizes))], sizes))
            except TooLargeError:
                del ties[max(ties, key=lambda k: np.diff(ties[k].indptr).max(initial=0))]

    def _plan(self, every: list[sparse.csr_array], known: Flags) -> _Jacobian:
        structure, size = self._density.arrangement.structure, self._graphs.size
        wide = dense_variables(every)
        wide[size:] = True
        thin = without(sparse.vstack(every, format="csr"), wide)
        counts = np.diff(thin.indptr).astype(float)
        passes = wide.sum() + counts.max(initial=0)
        if known.any() and (
            counts @ counts > _MOST_PAIRS or passes * max(thin.shape) > MOST_NUMBERS
        ):
            raise TooLargeError
        colours = greedy_colours(sparse.triu(thin.T @ thin, format="csc"), wide)
        colours = np.where(wide, np.cumsum(wide) - 1, wide.sum() + colours)
        shape = thin.shape[0], structure.pattern.size
        thin = sparse.csr_array((thin.data, thin.indices, thin.indptr), shape)
        return _Jacobian(thin, np.flatnonzero(wide), colours, Variances(structure, thin), known)


def _end_to_end(arrays: list[Any]) -> Floats:
    return np.concatenate([np.ravel(x) for x in arrays], dtype=float)

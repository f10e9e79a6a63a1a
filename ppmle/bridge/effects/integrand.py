"""The joint density of the data and the effects, as entries that each involve few variables."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.effects.rewrites.summands import (
    Example,
    long_sums,
    products_as_sums,
    summands,
    summed_axes,
)
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.program import Program
from ppmle.bridge.graph.sparsity import incidence
from ppmle.bridge.graph.to_jax import translate
from ppmle.bridge.model.space import Space
from ppmle.errors import NotApplicable
from ppmle.formatting import listed
from ppmle.numerics.compilation import NoDerivativeError
from ppmle.numerics.objective import Indices

type Values = dict[Variable, Any]

_OFFSET = 0.1  # from the start, whose zeros and ones might make an example special


class LatentGraphs:
    """A program whose first inputs are the joint space's, as a function of the latent variables.

    Those are the `effects`, and then shifts that are added to the `coefficients`. A long sum of
    them can be `lifted`: given a value of its own, so that what uses it is tied to that alone.
    """

    def __init__(
        self,
        program: Program,
        space: Space,
        effects: Sequence[Variable],
        coefficients: Sequence[Variable] = (),
    ) -> None:
        inputs = dict(zip(space.variables, program.inputs, strict=False))
        self._program = program
        self._shapes = {x: space.labels.shapes[rv.name] for rv, x in inputs.items()}
        self._parameters = [x for rv, x in inputs.items() if rv not in effects]
        self._shifted = [inputs[rv] for rv in coefficients]
        self.latents = [inputs[rv] for rv in effects] + self._shifted
        self.size = self.size_of(self.latents)
        self.lifted: list[Variable] = []
        self.definitions: list[Variable] = []  # the same sums, which do not stop at themselves

    def example(self, point: Any, data: Data) -> Example:
        """At a point of the joint space."""
        given = self._split(
            point + _OFFSET, list(self._shapes)[: len(self._program.inputs) - len(data.responses)]
        )
        return Example(given | self._data(data), self.latents)

    def lift(self, graphs: Sequence[Variable], example: Example) -> None:
        """Choose the sums in these graphs."""
        self.lifted = long_sums(graphs, example)
        self.definitions = [x.owner.op(*x.owner.inputs) for x in self.lifted]
        self._shapes |= {x: example.shape(x) for x in self.lifted}

    def stand_in(self, like: Variable) -> Variable:
        """A further input, of the shape of a lifted sum."""
        self._shapes[x := pt.tensor(dtype="float64", shape=self._shapes[like])] = self._shapes[like]
        return x

    def size_of(self, variables: Sequence[Variable]) -> int:
        return sum(math.prod(self._shapes[x]) for x in variables)

    def bind(self, point: Any, z: Any, data: Data, more: Sequence[Variable] = ()) -> Values:
        """Values for the inputs. `z` holds the latent variables, and then `more`."""
        # Apart, so that what depends on the parameters alone is not differentiated in z.
        given, latent = self._split(point, self._parameters), self._split(z, [*self.latents, *more])
        return given | latent | {x: given[x] + latent[x] for x in self._shifted} | self._data(data)

    def ties(
        self, graphs: Sequence[Variable], example: Example, more: Sequence[Variable]
    ) -> list[sparse.csr_array]:
        """For each graph, its entries by the latent variables and `more`."""
        given = dict(example.inputs)
        tracked = {x: given.pop(x, None) for x in self.latents}
        tracked |= {x: np.ones(self._shapes[x]) for x in more}
        covariates = {x: given.pop(x) for x in self._program.covariates}
        return incidence(graphs, tracked, given, covariates)

    def _data(self, data: Data) -> Values:
        inputs, count = self._program.inputs, len(data.responses)
        variables = [*inputs[len(inputs) - count :], *self._program.covariates]
        return dict(zip(variables, [*data.responses, *data.covariates], strict=True))

    def _split(self, vector: Any, variables: Sequence[Variable]) -> Values:
        ends = np.cumsum([0, *(math.prod(self._shapes[x]) for x in variables)]).tolist()
        return {
            x: vector[ends[k] : ends[k + 1]].reshape(self._shapes[x])
            for k, x in enumerate(variables)
        }


class JointIntegrand:
    """With lifted sums it is a Lagrangian: last come entries that tie each sum to its summands.

    Its Hessian in the effects, the sums and their multipliers then has the determinant of the
    Hessian in the effects alone, and stays sparse.
    """

    sources: Indices  # the entry of the joint density's terms that each of the first is part of

    def __init__(
        self, joint: Density, effects: Sequence[Variable], coefficients: Sequence[Variable] = ()
    ) -> None:
        self._names = listed(rv.name for rv in effects)
        self.graphs = LatentGraphs(joint.target.program, joint.space, effects, coefficients)
        example = self.graphs.example(joint.start(), joint.data)
        terms = products_as_sums(joint.target.program.outputs, example)
        self._chunks = [(k, x) for k, term in enumerate(terms) for x in summands(term, example)]
        firsts = np.cumsum([0, *map(math.prod, joint.term_shapes)])
        counts = [(k, x.type.shape[-1] or example.shape(x)[-1]) for k, x in self._chunks]
        self.sources = np.concatenate([np.arange(*firsts[k : k + 2]).repeat(n) for k, n in counts])
        self.graphs.lift([x for _, x in self._chunks], example)
        self._multipliers = [self.graphs.stand_in(x) for x in self.graphs.lifted]
        self._constraints = [
            chunk
            for x, multiplier in zip(self.graphs.lifted, self._multipliers, strict=True)
            for chunk in (
                pt.expand_dims(multiplier, summed_axes(x)) * x.owner.inputs[0],
                -multiplier * x,
            )
        ]
        self.auxiliaries = self.graphs.size_of(self.graphs.lifted)

    def ties(self, joint: Density) -> list[sparse.csr_array]:
        """For each array of entries, which variables each varies with, on these data."""
        graphs = [x for _, x in self._chunks] + self._constraints
        example = self.graphs.example(joint.start(), joint.data)
        return self.graphs.ties(graphs, example, self.graphs.lifted + self._multipliers)

    def no_derivative(self, error: NoDerivativeError) -> Exception:
        return NotApplicable(
            f"The random effects {self._names} pass through an operation that has no derivative in "
            f"JAX, so they cannot be integrated out ({error}). Write that step with PyTensor's own "
            "functions, or use ppmle.sample."
        )

    def entries(self, point: jax.Array, z: jax.Array, data: Data, nan_safe: bool) -> jax.Array:
        given = self.graphs.bind(point, z, data, self.graphs.lifted + self._multipliers)
        return self._weighted(given, data, nan_safe, self._constraints)

    def complete(self, point: jax.Array, z: jax.Array, data: Data, nan_safe: bool) -> jax.Array:
        """A multiplier is the slope of the density in its sum."""
        graphs = self.graphs
        if not graphs.lifted:
            return z

        def total(nudges: jax.Array) -> tuple[jax.Array, jax.Array]:
            given = graphs.bind(point, jnp.append(z[: graphs.size], nudges), data, graphs.lifted)
            for x, definition in zip(graphs.lifted, graphs.definitions, strict=True):
                given[x] = given[x] + run([definition], given, nan_safe)[0]
            return self._weighted(given, data, nan_safe).sum(), flat(
                [given[x] for x in graphs.lifted]
            )

        multipliers, sums = jax.grad(total, has_aux=True)(jnp.zeros(self.auxiliaries))
        return jnp.concatenate([z[: graphs.size], sums, multipliers])

    def _weighted(
        self, given: Values, data: Data, nan_safe: bool, more: Sequence[Variable] = ()
    ) -> jax.Array:
        values = run([*(x for _, x in self._chunks), *more], given, nan_safe)
        for position, (term, _) in enumerate(self._chunks):
            if (weight := data.weights[term]) is not None:
                weight = weight[..., None]
                values[position] = weight * jnp.where(weight > 0, values[position], 0.0)
        return flat(values)


def run(graphs: Sequence[Variable], given: Values, nan_safe: bool) -> list[Any]:
    """The values of graphs, under JAX's tracing."""
    return evaluate(graphs, given, traced=partial(translate, nan_safe=nan_safe))


def flat(arrays: Sequence[Any]) -> jax.Array:
    """All their entries, end to end."""
    return jnp.concatenate([jnp.ravel(x).astype(float) for x in arrays] or [jnp.empty(0)])

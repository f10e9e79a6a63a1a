"""Many rows, compiled and taken a chunk at a time, so that their slopes never leave the cache."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs

from ppmle.bridge.density.chunks import CHUNK_ROWS
from ppmle.bridge.effects.integrand import run
from ppmle.bridge.graph.rows import row_dependence
from ppmle.bridge.prediction.growth import NewData
from ppmle.bridge.prediction.law import Function
from ppmle.bridge.prediction.predicted import Predicted
from ppmle.numerics.compilation import Compiled, on_device
from ppmle.numerics.objective import Floats, Indices
from ppmle.runtime import chunk_threads


class ChunkProgram:
    """One function of the law, on the rows of one chunk. It holds no data.

    Its *state* is the parameters, followed by any fitted effects.
    """

    def __init__(self, chunk: Predicted, function: Function, linked: bool) -> None:
        design, law = chunk.design, chunk.law
        self._link = design.link if linked else None
        self._graph = design.graph(function) if self._link is None else self._link.inner
        self._function, self.shape = (
            function,
            (*chunk.cells, *(chunk.trailing * (function == "mean"))),
        )
        self._state = [*design.parameters, *design.known * design.uses_known]
        self._sizes = [np.shape(chunk.given[x]) for x in self._state]
        self._argument = law.probability if function == "icdf" else law.value
        used = set(graph_inputs([design.graph(function)]))
        self.inputs = {v: x for v, x in design.placeholders.items() if x in used}
        own = {*self._state, *self.inputs.values()}
        self._fitted = {v: x for v, x in chunk.given.items() if v in used and v not in own}
        axes = design.subject.row_axes
        self.row_axes = [axes.get(v) for v in self.inputs]
        by_row = {x: axes[v] for v, x in self.inputs.items() if v in axes}
        self.keeps_rows_apart = not row_dependence([self._graph], by_row, CHUNK_ROWS).coupling
        self.wald = Compiled(self._wald)
        self._sums: dict[tuple[int, int | None], Compiled] = {}

    def sums(self, groups: int, varied: int | None) -> Compiled:
        """Weighted sums by group: of the values, or of their slopes in the `varied` input."""

        def summed(state: Any, arrays: list[Any], at: Any, codes: Any, weights: Any) -> Any:
            def values(varying: Any) -> jax.Array:
                own = [varying if k == varied else x for k, x in enumerate(arrays)]
                return self._values(state, own, at)

            parts = each = values(None if varied is None else arrays[varied])
            if varied is not None:
                parts = jax.grad(lambda x: values(x).sum())(arrays[varied].astype(float))
            parts = parts.reshape(CHUNK_ROWS, -1)
            if groups == 1:
                return (weights @ parts)[None], each
            return jax.ops.segment_sum(weights[:, None] * parts, codes, groups), each

        def program(state: Any, basis: Any, arrays: Any, at: Any, codes: Any, weights: Any) -> Any:
            def along(direction: Any) -> Any:
                return jax.jvp(
                    lambda x: summed(x, arrays, at, codes, weights),
                    (state,),
                    (direction,),
                    has_aux=True,
                )

            sums, slopes, each = jax.vmap(along, 1, (None, -1, None))(basis)
            return each, sums, slopes

        return self._sums.setdefault((groups, varied), Compiled(program))

    def _wald(self, state: Any, basis: Any, arrays: list[Any], at: Any, more: Any, z: Any) -> Any:
        def along(direction: Any) -> Any:
            return jax.jvp(lambda x: self._values(x, arrays, at), (state,), (direction,))

        values, slopes = jax.vmap(along, 1, (None, 0))(basis)
        se = jnp.sqrt(jnp.square(slopes).sum(axis=0) + more)
        if (link := self._link) is None:
            return values, se

        def mean(inner: jax.Array) -> jax.Array:
            given = dict(zip(self.inputs.values(), arrays, strict=True)) | {link.stand_in: inner}
            return run([link.function], self._fitted | given, nan_safe=False)[0]

        ends, (estimate, change) = (
            [mean(values + k * z * se) for k in (-1, 1)],
            jax.jvp(mean, (values,), (se,)),
        )
        return estimate, jnp.abs(change), jnp.minimum(*ends), jnp.maximum(*ends)

    def _values(self, state: Any, arrays: Sequence[Any], at: Any) -> jax.Array:
        ends = np.cumsum([int(np.prod(shape)) for shape in self._sizes])
        parts = zip(self._state, jnp.split(state, ends[:-1]), self._sizes, strict=True)
        given = {v: x.reshape(shape) for v, x, shape in parts}
        given |= zip(self.inputs.values(), arrays, strict=True)
        given[self._argument] = jnp.broadcast_to(at, self.shape[: self._argument.ndim])
        (values,) = run([self._graph], self._fitted | given, nan_safe=False)
        values = jnp.exp(values) if self._function == "logcdf" else values
        return jnp.broadcast_to(values, self.shape).astype(float)


class Chunked:
    """A program on all the rows. The last chunk overlaps the one before it."""

    def __init__(
        self, program: ChunkProgram, whole: Predicted, arrays: dict[Variable, np.ndarray], at: Any
    ) -> None:
        """`arrays` has the values on all the rows, of each array that the program takes."""
        self._program, self._whole, self._at = program, whole, np.asarray(at)
        self._all = arrays
        self._arrays = [arrays[v] for v in program.inputs]
        self._rows = whole.cells[0]
        self._firsts = [min(x, self._rows - CHUNK_ROWS) for x in range(0, self._rows, CHUNK_ROWS)]

    def wald(self, basis: Floats, variances: Floats | None, z: float) -> Floats:
        """The values and their standard errors along `basis`, with any further `variances` added.

        With a link, there follow the limits that lie `z` standard errors away on its scale.
        """
        shared, table = (
            on_device(self._state(basis)),
            np.empty((4, self._rows, *self._program.shape[1:])),
        )

        def one(rows: slice) -> list[int]:
            more = 0.0 if variances is None else variances.reshape(table.shape[1:])[rows]
            columns = self._program.wald(*shared, self._cut(rows), self._at, more, z)
            for column, values in zip(table, columns, strict=False):
                column[rows] = values
            return [len(columns)]

        count = self._map(one)[0][0]
        return table[:count].reshape(count, -1)

    def sums(
        self, codes: Indices, weights: Floats, varied: Variable | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Each value; then `ChunkProgram.sums`, and their gradients in the parameters."""
        inputs, shared = (
            list(self._program.inputs),
            on_device(self._state(np.eye(self._whole.point.size))),
        )
        program = self._program.sums(
            int(codes.max()) + 1, None if varied is None else inputs.index(varied)
        )
        done = (len(self._firsts) - 1) * CHUNK_ROWS

        def one(rows: slice) -> Any:
            repeated = rows.stop == self._rows and np.arange(rows.start, rows.stop) < done
            own = np.where(repeated, 0.0, weights[rows])
            return program(*shared, self._cut(rows), self._at, codes[rows], own)

        each, sums, slopes = zip(*self._map(one), strict=True)
        overlap = len(each) * CHUNK_ROWS - self._rows
        joined = np.concatenate([*each[:-1], each[-1][overlap:]]).ravel()
        return joined, np.sum(sums, axis=0), np.sum(slopes, axis=0)

    def sample(self, rows: Indices) -> NewData:
        """These rows alone."""
        axes = self._whole.design.subject.row_axes
        values = {v: x.take(rows, axes[v]) if v in axes else x for v, x in self._all.items()}
        return NewData(values, len(rows))

    def _state(self, basis: Floats) -> tuple[Floats, Floats]:
        """The effects' modes move with the parameters."""
        point, modes = self._whole.point, self._whole.modes
        if modes is None:
            return point, basis
        return np.r_[point, modes.at(point[None])[0]], np.vstack([basis, modes.slopes @ basis])

    def _cut(self, rows: slice) -> list[np.ndarray]:
        pairs = zip(self._arrays, self._program.row_axes, strict=True)
        return [x if axis is None else x[(slice(None),) * axis + (rows,)] for x, axis in pairs]

    def _map(self, work: Callable[[slice], Any]) -> list[Any]:
        def one(first: int) -> Any:
            return [np.asarray(x) for x in work(slice(first, first + CHUNK_ROWS))]

        # The first chunk compiles, for all the threads.
        return [one(self._firsts[0]), *chunk_threads().map(one, self._firsts[1:])]

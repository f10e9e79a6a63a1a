"""JAX functions of one point, compiled once and run over batches of any size."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ppmle.numerics.compilation import MANY_CALLS, Compiled, missing_derivatives_named
from ppmle.numerics.loops import in_turn, padded
from ppmle.numerics.operations import work_of

_IN_FLIGHT = 8  # calls, which JAX runs while Python prepares the next
# A call costs as much as 200,000 operations, so it takes several rows, within these limits.
_LEAST_ROWS, _MOST_ROWS = 4, 256
_MOST_OPERATIONS = 2e7
_MOST_NUMBERS = 2**16  # passed in and out, which a call for one row must pay for too


class Marks(NamedTuple):
    """Which arrays of the data differ between rows."""

    items: np.ndarray | None = None  # for each row, an index along the first axis of those arrays
    batched: Any = None  # mirrors the data, and is true for them
    varying: Collection[int] = ()  # the arrays that other calls batch, whose program this shares


_UNMARKED = Marks()


class Mapped:
    """Runs `function(*arguments, data)`, which returns arrays, for each row of the arguments.

    A small function is compiled as a loop over as many rows as it is given. One program so serves
    every size of batch, and a row's result does not depend on the batch that it is in.
    """

    def __init__(self, function: Callable[..., Any], *, calls: int = MANY_CALLS) -> None:
        """`calls` is about how many rows there will be in all."""
        self._function, self._calls = function, calls
        self._traced = jax.jit(function)  # noqa: TID251  (once, to count its work and to compile)
        self._programs: dict[Any, tuple[Compiled, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Mapped, calls=self._calls), (self._function,)

    def __call__(self, arguments: Sequence[np.ndarray], data: Any, marks: Marks = _UNMARKED) -> Any:
        program, inputs = self._plan(arguments, data, marks)
        return _gathered((program(*x) for x in inputs), len(arguments[0]))

    def compile_aside(
        self, arguments: Sequence[np.ndarray], data: Any, marks: Marks = _UNMARKED
    ) -> None:
        """Start to compile, on another thread, what such a call would."""
        program, inputs = self._plan(arguments, data, marks)
        program.compile_aside(*next(inputs))

    def _plan(
        self, arguments: Sequence[np.ndarray], data: Any, marks: Marks
    ) -> tuple[Compiled, Iterator[tuple]]:
        """The program, and the inputs of each call to it."""
        items, batched, varying = marks
        arrays, structure = jax.tree.flatten(data)
        own = (items is not None and jax.tree.leaves(batched)) or [False] * len(arrays)
        stacked = [flag or k in varying for k, flag in enumerate(own)]

        def inputs_at(rows: Any) -> tuple[list[Any], list[Any]]:
            picked = None if items is None else items[rows]
            taken = [x[picked] if flag else x for x, flag in zip(arrays, own, strict=True)]
            return [x[rows] for x in arguments], taken

        def one(row: int) -> tuple:
            values, taken = inputs_at(row)
            return *values, jax.tree.unflatten(structure, taken)

        def several(first: int) -> tuple:
            values, taken = inputs_at(slice(first, first + capacity))
            count = len(values[0])
            for k in itertools.compress(range(len(taken)), stacked):
                rows = taken[k] if own[k] else np.asarray(taken[k])[None]
                taken[k] = padded(rows, capacity, count)
            values = [padded(x, capacity) for x in values]
            return np.int64(count), *values, jax.tree.unflatten(structure, taken)

        shapes = (np.shape(x)[flag:] for x, flag in zip(arrays, own, strict=True))
        key = structure, *stacked, *shapes, *(x.shape[1:] for x in arguments)
        if key not in self._programs:
            axes = jax.tree.unflatten(structure, stacked)
            self._programs[key] = self._program(one(0), (*(True for _ in arguments), axes))
        program, capacity = self._programs[key]
        firsts = range(0, len(arguments[0]), capacity)
        return program, map(several if capacity > 1 else one, firsts)

    def _program(self, example: tuple, stacked: tuple) -> tuple[Compiled, int]:
        """With the number of rows that it takes. Its results have a leading axis of that length."""
        capacity = self._capacity(example, stacked) if self._calls >= MANY_CALLS else 1
        if capacity > 1:
            return Compiled(partial(in_turn, self._traced, stacked, capacity)), capacity
        return Compiled(partial(_as_one_row, self._traced), calls=self._calls), 1

    def _capacity(self, example: tuple, stacked: tuple) -> int:
        with missing_derivatives_named():
            work = work_of(self._traced, *example)
        inputs = itertools.compress(jax.tree.leaves(example), jax.tree.leaves(stacked))
        numbers = work.results + sum(map(np.size, inputs))
        rows = min(_MOST_OPERATIONS / (work.operations + 1), _MOST_NUMBERS / (numbers + 1))
        return int(min(rows, _MOST_ROWS)) if rows >= _LEAST_ROWS else 1


def _as_one_row(function: Callable[..., Any], *inputs: Any) -> Any:
    return jax.tree.map(lambda x: x[None], function(*inputs))


def _gathered(calls: Iterator[Any], count: int) -> Any:
    """The first `count` results. Only a few calls are in flight, to bound memory and a Ctrl-C."""
    results: list[np.ndarray] = []
    filled = 0
    for group in itertools.batched(calls, _IN_FLIGHT):
        for arrays, structure in map(jax.tree.flatten, group):  # noqa: B007
            parts = [np.asarray(x)[: count - filled] for x in arrays]
            results = results or [np.empty((count, *x.shape[1:]), x.dtype) for x in parts]
            for whole, part in zip(results, parts, strict=True):
                whole[filled : filled + len(part)] = part
            filled += len(parts[0])
    return jax.tree.unflatten(structure, results)

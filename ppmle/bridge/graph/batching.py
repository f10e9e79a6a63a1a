"""JAX functions of one point, compiled once and run over batches."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ppmle.numerics.compilation import MANY_CALLS, Compiled

VECTORISED_FROM = 400  # problems; for fewer, one call each costs less than another compilation
_IN_FLIGHT = 8  # calls, which JAX runs while Python prepares the next


class Mapped:
    """Runs `function(*arguments, data)`, which returns one array, for each row of the arguments.

    A small batch is a loop over one compiled call, and a large one runs in vectorised chunks of
    a fixed width, so no size of batch causes another compilation.
    """

    def __init__(self, function: Callable[..., jax.Array], *, calls: int = MANY_CALLS) -> None:
        self._function = function
        self.single = Compiled(function, calls=calls)
        self._wide: dict[Any, Callable[..., jax.Array]] = {}

    def __call__(
        self,
        arguments: Sequence[np.ndarray],
        data: Any,
        *,
        width: int = 1,
        items: np.ndarray | None = None,
        batched: Any = None,
    ) -> np.ndarray:
        """`batched` mirrors `data`, true for arrays whose first axis is indexed by `items`."""
        count = len(arguments[0])
        arrays, structure = jax.tree.flatten(data)
        flags = tuple(jax.tree.leaves(batched)) or (False,) * len(arrays)

        def data_for(rows: Any) -> Any:
            if items is None or not any(flags):
                return data
            picked = (x[items[rows]] if own else x for x, own in zip(arrays, flags, strict=True))
            return jax.tree.unflatten(structure, picked)

        if width == 1:
            calls = (self.single(*(x[i] for x in arguments), data_for(i)) for i in range(count))
            return _gathered(calls, count, stacked=False)
        if flags not in self._wide:
            axes = jax.tree.unflatten(structure, [0 if own else None for own in flags])
            self._wide[flags] = Compiled(jax.vmap(self._function, (*(0 for _ in arguments), axes)))
        chunks = np.minimum(np.arange(-(-count // width) * width), count - 1).reshape(-1, width)
        calls = (self._wide[flags](*(x[r] for x in arguments), data_for(r)) for r in chunks)
        return _gathered(calls, count, stacked=True)


def _gathered(calls: Iterator[jax.Array], count: int, *, stacked: bool) -> np.ndarray:
    """The first `count` results. Only a few calls are in flight, to bound memory and a Ctrl-C."""
    results, filled = np.empty(0), 0
    for group in itertools.batched(calls, _IN_FLIGHT):
        for part in map(np.asarray, group):
            part = part[: count - filled] if stacked else part[None]
            if not filled:
                results = np.empty((count, *part.shape[1:]), part.dtype)
            results[filled : filled + len(part)] = part
            filled += len(part)
    return results


def chunk_width(count: int, cost: int) -> int:
    """How many of `count` problems to vectorise, where each touches about `cost` numbers."""
    width = min(256, 2**18 // max(cost, 1))
    return 2 ** int(np.log2(width)) if count >= VECTORISED_FROM and width >= 4 else 1

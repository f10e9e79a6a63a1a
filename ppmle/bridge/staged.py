"""A kernel whose value needs a search of its own, which its derivatives then reuse."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppmle.bridge.compiled import Mapped
from ppmle.bridge.kernel import Data, Kernel, weighted_sum
from ppmle.numerics.objective import Floats

_MOST_KEPT = 2**23  # numbers held from recent searches


class StagedKernel(Kernel):
    """`terms(point, data, guarded, found)` takes what `search(point, data, guarded)` found.

    The search is compiled once, not again inside the derivatives, and a solver that asks for a
    value and then for derivatives at the same point pays for it once. `blank(data)` is shaped like
    a search's result, with None for whatever the derivatives do not need.
    """

    def __init__(
        self,
        terms: Callable[..., list[Any]],
        violation: Callable[[Any, Data], Any],
        search: Callable[[Any, Data, bool], Any],
        blank: Callable[[Data], Any],
    ) -> None:
        super().__init__(terms, violation)
        self._staged_terms, self._search, self._blank = terms, search, blank
        self._searches = cache(lambda guarded: Mapped(partial(self._searched, guarded=guarded)))
        self._recent: dict[Any, tuple[Data, Floats]] = {}

    def _compile(self, kind: str, guarded: bool) -> Any:
        if kind not in ("value", "derivatives"):
            return super()._compile(kind, guarded)
        second = Mapped(partial(self._derivatives_given, guarded=guarded))

        def run(
            arguments: Sequence[Floats],
            data: Data,
            *,
            width: int = 1,
            items: Any = None,
            batched: Any = None,
        ) -> Floats:
            results = []
            for start in range(0, len(arguments[0]), width):
                own = [x[start : start + width] for x in arguments]
                picked = None if items is None else items[start : start + width]
                where = {"width": width, "items": picked, "batched": batched}
                if items is None and width == 1:
                    found = self._remembered(own[0], data, guarded)
                else:
                    found = self._searches(guarded)(own[:1], data, **where)
                if kind == "value":
                    results.append(found[:, 0].copy())
                else:
                    results.append(np.array(second([*own, found], data, **where)))
                    results[-1][:, 0] = found[:, 0]
            return np.concatenate(results)

        return run

    def _remembered(self, point: Floats, data: Data, guarded: bool) -> Floats:
        key = id(data), point.tobytes(), guarded
        if (known := self._recent.get(key)) is None:
            known = data, self._searches(guarded)([point], data)  # `data` keeps its id taken
            if len(self._recent) >= min(256, max(16, _MOST_KEPT // known[1].size)):
                self._recent = {}
            self._recent[key] = known
        return known[1]

    def _total_given(self, point: Any, data: Data, guarded: bool, found: Any) -> jax.Array:
        terms = zip(self._staged_terms(point, data, guarded, found), data.weights, strict=True)
        return sum((weighted_sum(term, weight) for term, weight in terms), jnp.zeros(()))

    def _searched(self, point: jax.Array, data: Data, guarded: bool) -> jax.Array:
        found = self._search(point, data, guarded)
        kept = jax.tree.map(
            lambda like, x: None if like is None else x,
            self._blank(data),
            found,
            is_leaf=lambda x: x is None,
        )
        return jnp.append(self._total_given(point, data, guarded, found), ravel_pytree(kept)[0])

    def _derivatives_given(
        self, point: jax.Array, basis: jax.Array, packed: jax.Array, data: Data, guarded: bool
    ) -> jax.Array:
        found = ravel_pytree(self._blank(data))[1](packed[1:])
        given = Kernel(lambda *a: self._staged_terms(*a, found), self._violation)
        return given._derivatives(point, basis, data, guarded)

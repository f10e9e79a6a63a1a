"""A kernel whose value needs a search of its own, which its derivatives then reuse."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ppmle.bridge.density.kernel import Data, Kernel, weighted_sum
from ppmle.bridge.graph.batching import Mapped
from ppmle.numerics.compilation import NoDerivativeError, result_shapes
from ppmle.numerics.objective import Floats

_MOST_KEPT = 2**23  # numbers held from recent searches


class _Recent(threading.local):
    """What each thread's latest searches found, on the data that it searched last."""

    data: Data | None = None
    found: dict[bytes, Floats]

    def get(self, points: Floats, data: Data) -> Floats | None:
        return self.found.get(points.tobytes()) if data is self.data else None

    def put(self, points: Floats, data: Data, found: Floats) -> None:
        if data is not self.data or len(self.found) >= min(256, _MOST_KEPT // found.size):
            self.data, self.found = data, {}
        self.found[points.tobytes()] = found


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
        self._first = cache(lambda guarded: partial(self._searched, guarded=guarded))
        self._second = cache(lambda kind, guarded: Mapped(partial(self._given, kind, guarded)))
        self._searches = cache(lambda guarded: Mapped(self._first(guarded)))
        self._cold = True
        self._recent = _Recent()
        self._ways_back = Mapped(jax.grad(lambda x, data: -jnp.asarray(violation(x, data), float)))
        self.guarded_search: bool | None = None  # settled by the first search that succeeds

    def _compile(self, kind: str, guarded: bool) -> Any:
        second = self._second(kind, guarded)

        def chunk(arguments: Sequence[Floats], data: Data, where: dict[str, Any]) -> Floats:
            points = arguments[0]
            found = self._found(points, data, where)
            if kind == "value":
                return found[:, 0].copy()
            if kind == "value_and_grad" and not np.isfinite(found[:, 0]).any():
                back = self._ways_back([points], data, **where)
                return np.column_stack([found[:, 0], np.zeros_like(points), back])
            packed = np.array(second([found, *arguments], data, **where))
            packed[:, 0] = found[:, 0]
            return packed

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
                own = slice(start, start + width)
                picked = None if items is None else items[own]
                where = {"width": width, "items": picked, "batched": batched}
                results.append(chunk([x[own] for x in arguments], data, where))
            return np.concatenate(results)

        return run

    def _found(self, points: Floats, data: Data, where: dict[str, Any]) -> Floats:
        """Each point's value, followed by what its search found."""
        if where["items"] is None and (known := self._recent.get(points, data)) is not None:
            return known
        if self._cold and where["items"] is None and where["width"] == 1:
            self._cold = False
            self._compile_both(points[0], data)
        for guarded in (False, True) if self.guarded_search is None else (self.guarded_search,):
            found = self._searches(guarded)([points], data, **where)
            if np.isfinite(found[:, 0]).any():
                self.guarded_search = guarded
            if not np.isnan(found[:, 0]).all():
                break
        if where["items"] is None:
            self._recent.put(points, data, found)
        return found

    def _compile_both(self, point: Floats, data: Data) -> None:
        """Compile the search on another core while the derivatives are traced and compiled here.

        Both are kept for the calls that follow, which also meet any error again.
        """
        searching = self._searches(False).single.compile_aside(point, data)
        found = np.zeros(1 + result_shapes(lambda d: ravel_pytree(self._blank(d))[0], data).size)
        with suppress(NoDerivativeError):
            derivatives = self._second("derivatives", False).single
            derivatives.compile_aside(found, point, np.eye(point.size), data).result()
        searching.result()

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

    def _given(self, kind: str, guarded: bool, packed: jax.Array, *arguments: Any) -> jax.Array:
        found = ravel_pytree(self._blank(arguments[-1]))[1](packed[1:])
        given = Kernel(lambda *a: self._staged_terms(*a, found), self._violation)
        function = given._value_and_grad if kind == "value_and_grad" else given._derivatives
        return partial(function, guarded=guarded)(*arguments)

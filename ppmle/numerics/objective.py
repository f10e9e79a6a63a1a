"""A batch of problems: what the solvers ask of its function, and the records of its results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Flags = NDArray[np.bool_]
type Indices = NDArray[np.intp]


class Objective(ABC):
    """A function to maximise. Row `i` of `points` belongs to problem `i` of the batch."""

    def take(self, items: Indices) -> "Objective":
        """The batch made of these problems, repeats allowed. One function serves any batch."""
        return self

    def get_ready(self, point: Floats) -> None:  # noqa: B027  (most have nothing to do)
        """A search is about to start here. Its programs may be compiled side by side."""

    def project(self, points: Floats) -> Floats:
        """The points at which the function is really evaluated, where restrictions move them."""
        return points

    def tangent(self, points: Floats, directions: Floats) -> Floats:
        """The columns of `directions`, with whatever else must move to keep the restrictions."""
        return directions

    @abstractmethod
    def value(self, points: Floats) -> Floats:
        """Values of shape (batch,). Outside the function's domain they are -inf or NaN."""

    @abstractmethod
    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        """Value, gradient and Hessian of `u -> f(point + basis @ u)` at zero.

        Differentiating along a basis, not rotating the derivatives afterwards, keeps the digits
        of an ill-conditioned problem.
        """

    @abstractmethod
    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        """Value and gradient. Outside the support, the direction back into it, or else zero."""

    def values_around(self, points: Floats, offsets: Floats) -> Floats:
        """Values at `points[i] + offsets[i, j]`, of shape (batch, offsets)."""
        batch, count, size = offsets.shape
        spread = self.take(np.repeat(np.arange(batch), count))
        return spread.value((points[:, None] + offsets).reshape(-1, size)).reshape(batch, count)


@dataclass
class Tally:
    """Evaluations of a density, each with or without its gradient, or one column of its Hessian."""

    count: int = 0


_TALLIES: ContextVar[tuple[Tally, ...]] = ContextVar("tallies", default=())


@contextmanager
def counting() -> Iterator[Tally]:
    """Counts the evaluations that this thread makes inside the block."""
    token = _TALLIES.set((*_TALLIES.get(), tally := Tally()))
    try:
        yield tally
    finally:
        _TALLIES.reset(token)


def count_evaluations(count: int) -> None:
    """Add to the tally of each enclosing `counting` block."""
    for tally in _TALLIES.get():
        tally.count += count


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its own vector."""
    return np.einsum("bij,bj->bi", matrices, vectors)


def diagonal(entries: Floats | Flags) -> Floats:
    """A diagonal matrix for each row of `entries`."""
    return entries[:, :, None] * np.eye(entries.shape[1])


@dataclass
class Batch:
    """Indexing a record reads or writes the same items of all its fields."""

    def __getitem__(self, items: Indices | Flags | slice) -> Self:
        return type(self)(**{f.name: getattr(self, f.name)[items] for f in fields(self)})

    def __setitem__(self, items: Indices | Flags | slice, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[items] = getattr(other, field.name)

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))


@dataclass(frozen=True)
class Pooled(Objective):
    """The sum of the first `count` problems of a batch, as one function of any points."""

    batch: Objective
    count: int

    def value(self, points: Floats) -> Floats:
        return self._each(lambda f, x: (f.value(x),), points)[0].sum(axis=1)

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        value, gradient, hessian = self._each(type(self.batch).derivatives, points, basis)
        return value.sum(axis=1), gradient.sum(axis=1), hessian.sum(axis=1)

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = self._each(type(self.batch).value_and_grad, points)
        # Beyond a support boundary, only the data sets that put it there know the way back.
        outside = ~np.isfinite(values)
        counted = outside | ~outside.any(axis=1, keepdims=True)
        return values.sum(axis=1), (gradients * counted[:, :, None]).sum(axis=1)

    def _each(self, run: Callable[..., tuple[Floats, ...]], *arguments: Floats) -> list[Floats]:
        points = len(arguments[0])
        spread = self.batch.take(np.tile(np.arange(self.count), points))
        results = run(spread, *(np.repeat(x, self.count, axis=0) for x in arguments))
        return [x.reshape(points, self.count, *x.shape[1:]) for x in results]

"""An integral over latent variables as an objective for the solvers."""

import threading
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ppmle.numerics.batching import Marks
from ppmle.numerics.compilation import NoDerivativeError
from ppmle.numerics.curvature import Curvature
from ppmle.numerics.differences import differenced_derivatives, differenced_gradient
from ppmle.numerics.latent.laplace import Laplace
from ppmle.numerics.latent.mode import Mode, Newton
from ppmle.numerics.latent.programs import Bound, Programs
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Floats, Indices, Objective

# Steps for differences of gradients, in standard errors: central ones give about 8 digits, and
# forward ones 5 for half the work.
_CENTRAL_STEP, _FORWARD_STEP = 1e-4, 1e-5
_LONGEST_STEP = 1e-2  # standard errors, beyond which a difference is taken again
_MOST_CONDITION = 100  # of a Hessian scaled to a unit diagonal, likewise
_SAME_HESSIAN = 1e-3  # a distance in standard errors, and relative to the coordinates
_SCORE_STEP = 1e-3  # for five-point differences of the groups' own values
_RELATIVE_STEPS = (1e-11, 1e-4)  # the shortest and the longest, beside the size of a coordinate
_MOST_TOGETHER, _MOST_IN_A_BATCH = 64, 2**16  # points, and their numbers
_MOST_REMEMBERED = 2000  # variables, in modes that are kept from recent calls
_RECENT_CALLS = 6  # a line search seldom makes more
_NEARBY = 0.5  # of a coordinate's size: a mode from further off is a poor start


class Workspaces(threading.local):
    """Each thread's solvers for one structure, by the width of their batch."""

    def __init__(self) -> None:
        self._solvers: dict[int, Newton] = {}

    def solver(self, structure: Structure, width: int) -> Newton:
        if width not in self._solvers:
            self._solvers[width] = Newton(structure, width)
        return self._solvers[width]


class Problems(NamedTuple):
    """The data of one problem or of a batch."""

    data: Any  # a tree of arrays, for the integrand
    batched: Any  # the same tree, true for each array whose first axis runs over the problems
    varying: Collection[int]  # the arrays that other batches may have their own of
    weights: Floats  # of the groups, of shape (problems or 1, groups)


class Evaluations(NamedTuple):
    """Each field has a row for each point."""

    value: Floats
    groups: Floats
    gradient: Floats
    z: Floats  # the mode


@dataclass
class _Memory:
    """The modes found so far, from which the next search starts."""

    best: dict[int, tuple[float, Floats]] = field(default_factory=dict)  # each problem's value too
    # The problems, points and modes of the last few calls. A step begins where one of them ended.
    recent: deque[tuple[Indices, Floats, Floats]] = field(
        default_factory=lambda: deque(maxlen=_RECENT_CALLS)
    )
    concave: bool = True  # otherwise there may be several modes, and history must not choose one
    last: Curvature | None = None

    def starts(self, problems: Indices, points: Floats, integral: Laplace) -> Floats:
        """The mode at the nearest recent point of each problem, or else at its best one.

        Far from all of them, as under a vast scale, that mode would overflow. The origin does not.
        """
        best, cold = self.best, integral.cold_start
        starts = np.array([best[key][1] if key in best else cold for key in problems.tolist()])
        if recent := tuple(self.recent):
            keys, known, modes = map(np.concatenate, zip(*recent, strict=True))
            gaps = np.full((len(points), len(keys)), np.inf)
            own, old = np.nonzero(problems[:, None] == keys)
            gaps[own, old] = (np.abs(points[own] - known[old]) / (1 + np.abs(known[old]))).max(1)
            nearest = gaps.min(axis=1)
            starts[np.isfinite(nearest)] = integral.origin
            starts[nearest < _NEARBY] = modes[gaps[nearest < _NEARBY].argmin(axis=1)]
        return starts

    def keep(self, problems: Indices, points: Floats, found: Evaluations) -> None:
        """Note the modes that gave a finite value."""
        finite = np.isfinite(found.value)
        if finite.any() and found.z.shape[1] < _MOST_REMEMBERED:
            self.recent.append((problems[finite], points[finite], found.z[finite]))
        for key, value, z in zip(problems.tolist(), found.value, found.z, strict=True):
            if np.inf > value >= self.best.get(key, (-1e300,))[0]:
                self.best[key] = value, z

    def hessian(self, point: Floats, basis: Floats) -> Floats | None:
        """The last one, if it was taken so near that differences could not tell the two apart."""
        if self.last is None:
            return None
        step, moved = self.last.step_to(point), np.abs(point - self.last.point)
        near = abs(step @ self.last.hessian @ step) < _SAME_HESSIAN**2
        hessian = self.last.along(basis).hessian
        near = near and (moved < _SAME_HESSIAN * (1 + np.abs(point))).all()
        return hessian if near and np.isfinite(hessian).all() else None


@dataclass(frozen=True)
class MarginalObjective(Objective):
    """The weighted sum of an integral's groups. Its Hessian is from differences of exact gradients.

    `width` points share a batch where their number is free. `way_back` gives the direction into the
    support.
    """

    integral: Laplace
    programs: Programs
    workspaces: Workspaces
    problems: Problems
    way_back: Callable[[Floats], Floats]
    width: int
    costly: bool  # whether Hessians should have fewer digits, for half the work or less
    items: Indices | None = None
    prior: Objective | None = None  # a function of the points alone, which is added to the sum
    memory: _Memory = field(default_factory=_Memory)

    @property
    def capacity(self) -> int:
        """The most points that `evaluate` takes at a time."""
        fitting = _MOST_IN_A_BATCH // self.integral.structure.work
        return int(np.clip(fitting, 1, _MOST_TOGETHER))

    def take(self, items: Indices) -> "MarginalObjective":
        return self if self.items is None else replace(self, items=self.items[items])

    def value(self, points: Floats) -> Floats:
        return self.evaluate(points).value

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        value, _, gradient, _ = self.evaluate(points, gradient=True)
        if (bad := np.flatnonzero(np.isfinite(value) & np.isnan(gradient).any(axis=1))).size:
            gradient[bad] = differenced_gradient(self.take(bad), points[bad])
        if (outside := ~np.isfinite(value)).any():
            gradient[outside] = self.way_back(points[outside])
            if self.prior is not None:
                height, way_back = self.prior.value_and_grad(points[outside])
                gradient[outside] += np.where(np.isfinite(height)[:, None], 0.0, way_back)
        return value, np.where(np.isfinite(gradient), gradient, 0.0)

    @np.errstate(all="ignore")
    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        value, _, gradient, z = self.evaluate(points, gradient=True)
        spoiled = np.flatnonzero(np.isfinite(value) & np.isnan(gradient).any(axis=1))
        gradient = np.einsum("bi,bij->bj", gradient, basis)
        alone = len(points) == 1 and self.items is None
        if (
            alone
            and self.costly
            and (known := self.memory.hessian(points[0], basis[0])) is not None
        ):
            return value, gradient, known[None]
        central = alone and not self.costly
        hessian = _Differences(self, points, basis, gradient, z).hessians(central=central)
        if alone and (factors := _whitening(gradient[0], hessian[0])) is not None:
            forward, back = factors
            again = _Differences(self, points, basis @ forward, gradient @ forward, z)
            hessian = back.T @ again.hessians(central=central) @ back
        if spoiled.size:
            rescued = differenced_derivatives(self.take(spoiled), points[spoiled], basis[spoiled])
            _, gradient[spoiled], hessian[spoiled] = rescued
        if alone:
            self.memory.last = Curvature(points[0].copy(), basis[0].copy(), gradient[0], hessian[0])
        return value, gradient, hessian

    @np.errstate(all="ignore")
    def evaluate(
        self, points: Floats, *, gradient: bool = False, near: Floats | None = None
    ) -> Evaluations:
        """`near` has modes at points very close to these. A gradient not asked for is NaN."""
        count, size = points.shape
        shapes = (), (self.integral.groups.count,), (size,), self.integral.cold_start.shape
        found = Evaluations(*(np.full((count, *shape), np.nan) for shape in shapes))
        for first in range(0, count, self.capacity):
            rows = np.arange(first, min(first + self.capacity, count))
            part = self._chunk(points[rows], rows, gradient, None if near is None else near[rows])
            for whole, x in zip(found, part, strict=True):
                whole[rows] = x
        if self.prior is None or not gradient:
            return found._replace(value=self.with_prior(found.value, points))
        height, slope = self.prior.value_and_grad(points)
        slope = np.where(np.isfinite(height)[:, None], found.gradient + slope, np.nan)
        return found._replace(value=_log_product(found.value, height), gradient=slope)

    def with_prior(self, values: Floats, points: Floats) -> Floats:
        """The integral's values at these points, with any prior's added."""
        return values if self.prior is None else _log_product(values, self.prior.value(points))

    @np.errstate(all="ignore")
    def mode(self, point: Floats, start: Floats | None = None) -> Mode:
        """The latent variables' mode at one point, in each row of a batch."""
        bound = self.bind(np.tile(point, (self.width, 1)))
        starts = np.tile(self.integral.cold_start if start is None else start, (self.width, 1))
        if self.programs.nan_safe is None:
            _settle_guards(self.programs, bound, starts)
        newton = self.workspaces.solver(self.integral.structure, self.width)
        return newton.find_mode(bound.expand, starts, near=start is not None)

    @np.errstate(all="ignore")
    def group_scores(self, points: Floats, basis: Floats) -> Floats:
        """Each group's unweighted slope along each column, of shape (points, groups, columns)."""
        z = self.evaluate(points).z
        scores = np.zeros((len(points), self.integral.groups.count, basis.shape[2]))
        room = _room(points, basis)
        for column, length in enumerate(np.minimum(_SCORE_STEP, _SCORE_STEP * room).T[:, :, None]):
            for steps, weight in ((1, 8), (-1, -8), (2, -1), (-2, 1)):
                moved = points + steps * length * basis[:, :, column]
                scores[:, :, column] += weight / (12 * length) * self.evaluate(moved, near=z).groups
        return scores

    def bind(self, points: Floats, items: Indices | None = None) -> Bound:
        """The integrand at `width` points, each with the data of its problem."""
        data, batched, varying, _ = self.problems
        marks = Marks(items, batched, varying)
        return Bound(self.programs, self.integral.structure, points, data, marks)

    def _chunk(
        self, points: Floats, rows: Indices, gradient: bool, near: Floats | None
    ) -> Evaluations:
        items = None if self.items is None else self.items[rows]
        bound, memory, cold = self.bind(points, items), self.memory, self.integral.cold_start
        keys = np.zeros(len(rows), int) if items is None else items
        weights = self.problems.weights
        weights = weights[keys if len(weights) > 1 else 0 * keys]
        if near is not None:
            return self._integrate(bound, near, weights, gradient, near=True)
        known = memory.concave and bool(memory.best)
        starts = np.tile(cold, (len(rows), 1))
        starts = memory.starts(keys, points, self.integral) if known else starts
        found = self._integrate(bound, starts, weights, gradient, near=known)
        doubted = ~np.isfinite(found.value) | (not memory.concave)
        if known and doubted.any():
            found = self._integrate(
                bound, np.where(doubted[:, None], cold, found.z), weights, gradient
            )
        memory.keep(keys, points, found)
        return found

    def _integrate(
        self, bound: Bound, starts: Floats, weights: Floats, gradient: bool, near: bool = False
    ) -> Evaluations:
        if self.programs.nan_safe is None:
            _settle_guards(self.programs, bound, starts)
        newton = self.workspaces.solver(self.integral.structure, len(starts))
        wanted = weights if gradient and self.programs.differentiable else None
        try:
            groups, slope, mode = self.integral.integrate(bound, newton, starts, wanted, near)
        except NoDerivativeError:  # in the parameters: the mode's own were settled above
            self.programs.differentiable = False
            groups, slope, mode = self.integral.integrate(bound, newton, starts, None, near)
        value = np.where(weights > 0, weights * groups, 0.0).sum(axis=1)
        if slope is not None and not self.programs.tried and np.isfinite(value).any():
            self.programs.tried = True  # the first gradient has a say in the guards too
            if np.isnan(slope[np.isfinite(value)]).any() and not self.programs.nan_safe:
                self.programs.nan_safe = True
                return self._integrate(bound, starts, weights, gradient)
        self.memory.concave &= mode.concave or not np.isfinite(value).all()
        slope = np.where(
            np.isfinite(value)[:, None], np.nan if slope is None else slope, np.nan * bound.points
        )
        return Evaluations(value, groups, slope, mode.z)


class _Differences(NamedTuple):
    """Gradients along a basis at some points, with the modes `z` there."""

    objective: MarginalObjective
    points: Floats
    basis: Floats
    gradient: Floats
    z: Floats

    def hessians(self, *, central: bool) -> Floats:
        """A step is shortened if it proves too long, or leaves the support."""
        room, count = _room(self.points, self.basis), self.basis.shape[2]
        shortest, longest = (room * x for x in _RELATIVE_STEPS)
        lengths = np.clip(_CENTRAL_STEP if central else _FORWARD_STEP, shortest, longest)
        columns, moves = np.zeros((len(room), count, count)), np.isfinite(room)
        pending = moves & np.isfinite(self.gradient).all(axis=1, keepdims=True)
        for attempt in range(3):
            item, axis = np.nonzero(pending)
            lengths[item, axis] /= 1e3 if attempt else 1
            steps = lengths[item, axis]
            if central:
                both = self._gradients(np.tile(item, 2), np.tile(axis, 2), np.r_[steps, -steps])
                change = (both[: item.size] - both[item.size :]) / 2
            else:
                change = self._gradients(item, axis, steps) - self.gradient[item]
            columns[item, axis] = change / steps[:, None]
            bends = np.abs(np.diagonal(columns, axis1=1, axis2=2))
            pending &= ~(bends * lengths**2 < _LONGEST_STEP**2) & (lengths > shortest)
            if not pending.any():
                break
        # Of the two estimates of each cell, that from the longer step has the less rounding in it.
        trust = np.where(moves, lengths, 1.0)[:, :, None] ** 2
        return (columns * trust + (columns * trust).mT) / (trust + trust.mT)

    def _gradients(self, item: Indices, axis: Indices, steps: Floats) -> Floats:
        points = self.points[item] + self.basis[item, :, axis] * steps[:, None]
        gradients, width = np.empty(points.shape), self.objective.capacity
        for first in range(0, item.size, width):  # a chunk at a time, since modes are large
            own = slice(first, first + width)
            objective, near = self.objective.take(item[own]), self.z[item[own]]
            gradients[own] = objective.evaluate(points[own], gradient=True, near=near).gradient
        return np.einsum("bi,bij->bj", gradients, self.basis[item])


def _log_product(integral: Floats, prior: Floats) -> Floats:
    """Where the prior is zero, an integral that failed does not matter."""
    return np.where(prior == -np.inf, prior, integral + prior)


def _whitening(gradient: Floats, hessian: Floats) -> tuple[Floats, Floats] | None:
    """A better basis and its inverse, at a maximum whose errors would swell those of this one."""
    moves = hessian.any(axis=0)
    information = np.where(moves & moves[:, None], -hessian, np.eye(len(hessian)))
    scales = np.sqrt(np.diag(information))
    if not (scales > 0).all() or not np.isfinite(information).all():
        return None
    curvatures, axes = np.linalg.eigh(information / scales / scales[:, None])
    lengths = np.maximum(np.abs(curvatures), np.finfo(float).eps) ** -0.5
    forward = axes * lengths / scales[:, None] * moves[:, None]
    if np.abs(curvatures).min() > 1 / _MOST_CONDITION or np.linalg.norm(gradient @ forward) > 1:
        return None
    return forward, (axes / lengths).T * scales * moves


def _room(points: Floats, basis: Floats) -> Floats:
    """The length along each column that doubles some coordinate."""
    return 1 / (np.abs(basis) / (1 + np.abs(points))[:, :, None]).max(axis=1)


def _settle_guards(programs: Programs, bound: Bound, z: Floats) -> None:
    """Guard the derivatives, which costs time, only if they are NaN at the first finite value."""
    try:
        bound.compile_aside(z)
    except NoDerivativeError as error:
        raise programs.integrand.no_derivative(error) from error
    entries, *derivatives = bound.expand(z)
    if (finite := np.isfinite(entries).all(axis=1)).any():
        programs.nan_safe = any(np.isnan(x[finite]).any() for x in derivatives)

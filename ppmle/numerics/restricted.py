"""A function restricted to where given smooth quantities take given values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppmle.numerics.objective import Flags, Floats, Indices, Objective, apply

_IMPLIED = 1e-9  # the share of a gradient that differences and rounding can leave uncancelled

# Given points and the problems that they belong to: values (batch, k), Jacobians (batch, k, size)
type Restrictions = Callable[[Floats, Indices], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Restricted(Objective):
    """Solves each restriction for one pivot coordinate, which the search must then hold.

    What is left is an ordinary function of the other coordinates, so every solver and diagnosis
    applies to it unchanged.
    """

    objective: Objective
    restrictions: Restrictions
    targets: Floats  # (batch, k), or (1, k) for one problem with any number of starts
    pivots: Indices  # like `targets`
    labels: Indices  # passed to `restrictions`, to tell which problem a point belongs to

    def take(self, items: Indices) -> "Restricted":
        own = items if len(self.targets) != 1 else np.zeros(1, int)
        return replace(
            self,
            objective=self.objective.take(items),
            targets=self.targets[own],
            pivots=self.pivots[own],
            labels=self.labels[own],
        )

    def free(self, size: int) -> Flags:
        """The coordinates that the search may move."""
        return ~np.eye(size, dtype=bool)[self.pivots].any(axis=1)

    def project(self, points: Floats) -> Floats:
        return self._solve(points)[0]

    def holds_at(self, points: Floats) -> Flags:
        """Whether each point gives the quantities their values."""
        gaps = np.abs(self._evaluate(points)[0] - self.targets)
        return (gaps <= 1e-9 * np.abs(self.targets) + 1e-13).all(axis=1)

    def value(self, points: Floats) -> Floats:
        points, _, solved = self._solve(points)
        return np.where(solved, self.objective.value(points), -np.inf)

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        points, jacobian, solved = self._solve(points)
        value, gradient = self.objective.value_and_grad(points)
        gradient = gradient - np.einsum("bj,bjk,bki->bi", gradient, self._lift(jacobian), jacobian)
        return np.where(solved, value, -np.inf), np.where(solved[:, None], gradient, 0.0)

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        points, jacobian, solved = self._solve(points)
        lift, count = self._lift(jacobian), self.pivots.shape[1]
        tangent = self.tangent(points, basis)
        # The pivots are held, so the leading columns are spare. They measure the multipliers.
        spare = ~basis.any(axis=1)
        slots = np.argsort(~spare, axis=1, kind="stable")[:, :count]
        full = tangent.copy()
        np.put_along_axis(full, slots[:, None, :], lift, axis=2)
        value, gradient, hessian = self.objective.derivatives(points, full)
        multipliers = np.take_along_axis(gradient, slots, axis=1)
        hessian = hessian - self._restriction_curvature(points, tangent, multipliers)
        hessian = np.where(spare[:, None] | spare[:, :, None], 0.0, hessian)
        return np.where(solved, value, -np.inf), np.where(spare, 0.0, gradient), hessian

    def tangent(self, points: Floats, directions: Floats) -> Floats:
        jacobian = self._evaluate(points)[1]
        return directions - self._lift(jacobian) @ (jacobian @ directions)

    def _evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        return self.restrictions(points, np.broadcast_to(self.labels, len(points)))

    def _lift(self, jacobian: Floats) -> Floats:
        """Moves of the pivots alone that raise each restricted quantity by one."""
        axes = np.eye(jacobian.shape[2])[self.pivots].transpose(0, 2, 1)
        block = np.nan_to_num(jacobian @ axes)
        invertible = np.linalg.slogdet(block)[0] != 0
        block = np.where(invertible[:, None, None], block, np.eye(block.shape[1]))
        return axes @ np.linalg.inv(block) * invertible[:, None, None]

    def _solve(self, points: Floats) -> tuple[Floats, Floats, Flags]:
        """Damped Newton steps on the pivots. Returns the points, Jacobians and success."""
        points = np.array(points)
        with np.errstate(all="ignore"):
            values, jacobian = self._evaluate(points)
            damping = np.ones((len(points), 1))
            for _ in range(80):
                lift, gap = self._lift(jacobian), self.targets - values
                step = apply(lift, gap)
                rounding = 1e-14 * (apply(np.abs(jacobian), np.abs(points)) + np.abs(values))
                solved = (np.abs(gap) <= rounding).all(axis=1)
                going = ~solved & step.any(axis=1) & (damping[:, 0] > 1e-6)
                if not going.any():
                    break
                size = (np.abs(step) / (4 * (1 + np.abs(points)))).max(axis=1, keepdims=True)
                trial = points + np.nan_to_num(damping * step / np.maximum(size, 1))
                new_values, new_jacobian = values.copy(), jacobian.copy()
                labels = np.broadcast_to(self.labels, len(points))[going]
                new_values[going], new_jacobian[going] = self.restrictions(trial[going], labels)
                left = np.abs(apply(lift, self.targets - new_values)).sum(axis=1)
                closer = going & (left < np.abs(step).sum(axis=1))
                points[closer], values[closer] = trial[closer], new_values[closer]
                jacobian[closer] = new_jacobian[closer]
                damping = np.where(closer[:, None], 1.0, damping / 4)
            return points, jacobian, (np.abs(gap) <= 1e4 * rounding).all(axis=1)

    def _restriction_curvature(
        self, points: Floats, tangent: Floats, multipliers: Floats
    ) -> Floats:
        """The restrictions' share of the Lagrangian's Hessian, from their exact Jacobians."""
        batch, size = points.shape
        directions = tangent.transpose(0, 2, 1)
        relative = (np.abs(directions) / (1 + np.abs(points))[:, None]).max(axis=2)
        lengths = np.minimum(1e-4, 1e-5 / np.maximum(relative, 1e-300))[:, :, None]
        labels = np.repeat(np.broadcast_to(self.labels, batch), size)
        ahead, behind = (
            self.restrictions(
                (points[:, None] + k * lengths * directions).reshape(-1, size), labels
            )
            for k in (1, -1)
        )
        change = (ahead[1] - behind[1]).reshape(batch, size, -1, size)
        second = np.einsum("bk,bakj->baj", multipliers, change) / (2 * lengths) @ tangent
        return (second + second.transpose(0, 2, 1)) / 2


def choose_pivots(jacobian: Floats, scales: Floats | float) -> Indices:
    """For each restriction, the coordinate that moves it most; -1 if earlier ones imply it."""
    remaining, pivots = jacobian * scales, np.full(len(jacobian), -1)
    sizes = np.abs(remaining).max(axis=1)
    for row in range(len(remaining)):
        pivot = np.abs(remaining[row]).argmax()
        if abs(remaining[row, pivot]) > _IMPLIED * sizes[row]:
            pivots[row] = pivot
            remaining -= np.outer(remaining[:, pivot] / remaining[row, pivot], remaining[row])
    return pivots

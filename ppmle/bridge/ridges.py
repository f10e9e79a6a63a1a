"""Coordinates that run along a posterior's ridges, which a diagonal mass matrix cannot follow.

A predictor far from zero, such as a year, ties its slope to the intercept and to any effects that
stand in for one. So each coefficient carries those along, as far as the curvature calls for. That
is a shear, whose Jacobian is one: any shear gives the right posterior.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from ppmle.bridge.model.space import Space
from ppmle.numerics.objective import Floats, Objective

_MOST_LEADERS = 200
_LEAST_GAIN = 4  # in a coordinate's variance, for it to be sheared
_STEP = 0.01  # for differences of gradients, in standard deviations


class Ridges:
    """Each entry of a small unbounded variable *leads* the later ones, and the large ones whole.

    A shear is a matrix with a row for each of those directions, and a column for each leader.
    """

    def __init__(self, space: Space, *, wanted: bool) -> None:
        labels = space.labels
        sizes = {name: math.prod(labels.shapes[name]) for name in space.unbounded if wanted}
        self._sizes = {name: math.prod(shape) for name, shape in labels.shapes.items()}
        self._rows: dict[str, slice] = {}
        members: list[np.ndarray] = []
        leaders = 0
        for name in sorted(sizes, key=sizes.__getitem__):
            own, first = np.arange(space.size)[labels.slices[name]], len(members)
            leads = first + own.size <= _MOST_LEADERS
            members += list(own[:, None]) if leads else [own]
            self._rows[name], leaders = slice(first, len(members)), leaders + leads * own.size
        self._members = members
        self._leaders = np.array([own[0] for own in members[:leaders]], int)
        self.none = np.zeros((len(members), leaders if len(members) > 1 else 0))

    def shift(self, position: jax.Array, shear: Any) -> jax.Array:
        """What the shear adds to each coordinate of a position."""
        if not self.none.size:
            return jnp.zeros_like(position)
        moves = shear @ position[self._leaders]
        return jnp.concatenate(
            [
                jnp.broadcast_to(moves[self._rows[name]] if name in self._rows else 0.0, size)
                for name, size in self._sizes.items()
            ]
        )

    def positions(self, points: Floats, shear: Floats) -> Floats:
        """Those that the shear takes to these points."""
        own = np.eye(len(self._leaders)) + shear[: len(self._leaders)]
        leading = solve_triangular(own, points[:, self._leaders].T, lower=True)
        return points - (shear @ leading).T @ self._directions(points.shape[1])

    @np.errstate(all="ignore")
    def learn(self, objective: Objective, point: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """The shear for the curvature at a typical point, and the `scales` under it."""
        lengths = np.array([scales[own].min() / np.sqrt(own.size) for own in self._members])
        steps = _STEP * lengths[:, None] * self._directions(point.size)
        ahead, behind = (objective.value_and_grad(point + x)[1] for x in (steps, -steps))
        information = (behind - ahead) @ steps.T / (2 * _STEP**2)
        information = (information + information.T) / 2
        try:  # factored from the last direction back, so that each leader moves only later ones
            upper = np.linalg.cholesky(information[::-1, ::-1])[::-1, ::-1]
        except np.linalg.LinAlgError:
            return self.none, scales
        axes, count = np.linalg.inv(upper).T, len(self._leaders)
        spreads = np.diagonal(axes)
        gains = (np.diagonal(information) * spreads**2)[:count]
        shear = np.tril(axes * lengths[:, None] / (spreads * lengths), -1)[:, :count]
        sheared, scales = gains > _LEAST_GAIN, scales.copy()
        scales[self._leaders[sheared]] = (spreads * lengths)[:count][sheared]
        return np.where(sheared, shear, 0.0), scales

    def _directions(self, size: int) -> Floats:
        directions = np.zeros((len(self._members), size))
        for row, own in zip(directions, self._members, strict=True):
            row[own] = 1.0
        return directions

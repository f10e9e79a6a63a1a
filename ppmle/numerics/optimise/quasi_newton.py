"""Gets near a maximum on gradients, for a function whose Hessian costs many of them."""

import numpy as np

from ppmle.numerics.curvature import Curvature
from ppmle.numerics.objective import Flags, Floats, Objective
from ppmle.numerics.optimise.newton import newton

_NEAR = 1e-5  # squared decrement, whose step is still taken: far within a hundredth of an SE
_MOST_STEPS = 60
_MOST_SURPRISE = 4.0  # the factor by which a step's curvature may differ from that expected


def approach(objective: Objective, start: Floats, free: Flags) -> Floats:
    """Where a search should begin. It judges nothing: the Hessians here are not the true ones."""
    run = newton(
        _Secant(objective), start[None], free[None], tolerance=_NEAR, max_steps=_MOST_STEPS
    )
    return run.point[0]


class _Secant(Objective):
    """Updates its last Hessian by the BFGS formula, and takes a true one when that goes wrong."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._last: Curvature | None = None

    def value(self, points: Floats) -> Floats:
        return self._objective.value(points)

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        return self._objective.value_and_grad(points)

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        hessian = None
        if self._last is not None:
            value, gradient = self._objective.value_and_grad(points)
            gradient = gradient @ basis[0]
            hessian = _updated(self._last.along(basis[0]), points[0], gradient[0])
        if hessian is None:
            # Along the axes, where a step in a coefficient may leave the costly part as it was.
            axes = np.diag(np.linalg.norm(basis[0], axis=1))
            value, slopes, (bends,) = self._objective.derivatives(points, axes[None])
            change = np.linalg.pinv(axes, rcond=0, hermitian=True) @ basis[0]
            gradient, hessian = slopes @ change, change.T @ bends @ change
        self._last = Curvature(points[0].copy(), basis[0].copy(), gradient[0], hessian)
        return value, gradient, hessian[None]


def _updated(last: Curvature, point: Floats, gradient: Floats) -> Floats | None:
    step, change = last.step_to(point), gradient - last.gradient
    expected = last.hessian @ step
    if not 1 / _MOST_SURPRISE < (step @ change) / (step @ expected) < _MOST_SURPRISE:
        return None
    if np.linalg.eigvalsh(last.hessian)[-1] > 0 or step @ change >= 0:
        return None
    gained, lost = (np.outer(x, x) / (step @ x) for x in (change, expected))
    return last.hessian + gained - lost

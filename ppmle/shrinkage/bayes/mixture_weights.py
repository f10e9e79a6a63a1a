"""Maximum-likelihood weights of a mixture whose components are known."""

import numpy as np
from scipy import linalg, optimize

from ppmle.errors import ConvergenceError

_MAX_STEPS = 500
_WINDOW = 160


def fit_weights(likelihood: np.ndarray) -> np.ndarray:
    """Maximise sum(log(weights @ likelihood)) over the simplex; rows are ordered components.

    A constrained Newton method (Wang, 2007). Few components have weight, so each step reads the
    whole matrix only for the gradient, and forms the Hessian on the support and the gradient's
    peaks. The largest gradient bounds the distance from the maximum, which makes the stopping
    rule a proof.
    """
    p = likelihood.shape[1]
    weights = _start(likelihood)
    density = weights @ likelihood
    for _ in range(_MAX_STEPS):
        gradient = likelihood @ (1 / density) / p
        shortfall = p * (gradient.max() - 1)
        if shortfall <= max(1e-7, 1e-11 * p):
            return weights
        padded = np.r_[-np.inf, gradient, -np.inf]
        peaks = (gradient > 1) & (gradient >= padded[:-2]) & (gradient >= padded[2:])
        active = np.flatnonzero((weights > 0) | peaks)
        scaled = likelihood[active]
        scaled /= density
        step = _newton_step(scaled, gradient[active], weights[active])
        change = step @ scaled
        length = _step_length(change, step.sum())
        weights[active] = np.maximum(weights[active] + length * step, 0)
        density *= (1 + length * change) / weights.sum()
        weights /= weights.sum()
    raise ConvergenceError(
        f"The NPMLE may still be {shortfall:.3g} below its maximum log-likelihood after "
        f"{_MAX_STEPS} steps. Try a coarser grid=."
    )


def _start(likelihood: np.ndarray) -> np.ndarray:
    """A histogram on every fourth component, or on the best one where that is much better."""
    m = len(likelihood)
    coarse = likelihood[::4]
    counts = np.zeros(m)
    counts[::4] = coarse @ (1 / coarse.sum(axis=0))
    stranded = likelihood[:, coarse.max(axis=0) < 0.01 * likelihood.max(axis=0)]
    counts += np.bincount(stranded.argmax(axis=0), minlength=m)
    return counts / counts.sum()


def _newton_step(scaled: np.ndarray, gradient: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Lower the quadratic model of sum(w) - mean(log density) over w >= 0.

    A small support is solved at once. A large one means widely spread data, whose distant
    components barely interact, so overlapping windows are solved in turn.
    """
    step, change = np.zeros_like(weights), np.zeros(scaled.shape[1])
    for start in range(0, max(1, len(step) - _WINDOW // 2), _WINDOW // 2):
        window = slice(start, start + _WINDOW)
        rows = scaled[window]
        slope = gradient[window] - 1 - rows @ change / len(change)
        move = _bounded_step(rows @ rows.T / len(change), slope, (weights + step)[window])
        step[window] += move
        change += move @ rows
    return step


def _bounded_step(hessian: np.ndarray, slope: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimise d'Hd/2 - slope'd subject to weights + d >= 0."""
    size = np.sqrt(np.diag(hessian)) + 1e-8
    # Neighbours are nearly collinear. Damping the step, not the weights, leaves the optimum alone.
    root = linalg.cholesky(hessian / np.outer(size, size) + 1e-12 * np.eye(len(size)))
    aim = root @ (weights * size) + linalg.solve_triangular(root, slope / size, trans="T")
    return optimize.nnls(root, aim, maxiter=30 * len(size))[0] / size - weights


def _step_length(change: np.ndarray, added: float) -> float:
    # The quadratic model undervalues outlying points, and a density that collapses takes many
    # steps to recover, so none may fall by more than nine tenths at once.
    length = 0.9 / max(0.9, -change.min())
    slope = change.mean() - added
    while length > 1e-10:
        gain = np.log1p(length * change).mean() - length * added
        if gain >= 0.1 * length * slope - 1e-16:
            break
        length /= 2
    return length

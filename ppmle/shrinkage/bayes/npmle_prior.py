"""Empirical Bayes with the non-parametric maximum-likelihood prior (Kiefer-Wolfowitz)."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ppmle.errors import DataError, ModelError
from ppmle.shrinkage.bayes.mixture_weights import fit_weights
from ppmle.shrinkage.bayes.posterior import EmpiricalBayes, Mixture, step_slope
from ppmle.shrinkage.labels import as_floats
from ppmle.shrinkage.problem import Loss, Problem

_POINTS_PER_SE = 8
_MAX_CELLS = 400_000_000  # 3.2 GB of likelihoods


def fit_npmle(problem: Problem, grid: Any, loss: Loss) -> EmpiricalBayes:
    y, se = problem.y, problem.noise.se
    if y.size < 2:
        raise DataError("The NPMLE needs at least 2 entries, and there is 1.")
    points = default_grid(y, se) if grid is None else _read_grid(grid)
    if points.size * y.size > _MAX_CELLS:
        raise DataError(
            f"The NPMLE of {y.size:,} entries on {points.size:,} grid points would need "
            f"{points.size * y.size * 8e-9:.1f} GB. Give a coarser grid=, or use prior='normal'."
        )
    weights = fit_weights(_likelihood(y, se, points))
    kept = np.flatnonzero(weights > 1e-9 / y.size)
    atoms, weights = points[kept], weights[kept] / weights[kept].sum()
    posterior = _posterior(y, se, atoms, weights)
    mean, variance = posterior.mean(), posterior.variance()
    merged = _merge(kept, atoms, weights)
    # The default grid stands in for atoms that move freely with y; the user's is fixed.
    moving = grid is None
    sensitivity = _sensitivity(y, se, *(merged if moving else (atoms, weights)), moving=moving)
    shared = problem.noise.equal
    return EmpiricalBayes(
        problem=problem,
        method="Empirical Bayes (non-parametric prior)",
        loss=loss,
        values=mean,
        variance=variance,
        loglik=float(special.logsumexp(_log_joint(y, se**2, atoms, weights), axis=0).sum()),
        sure=problem.noise.sure(mean - y, step_slope(variance, se, *sensitivity), loss),
        tuning={"atoms": atoms, "weights": weights, "grid_size": points.size},
        uncertainty=partial(_uncertainty, y, se, *merged),
        rule=partial(_rule, se=se[0], atoms=atoms, weights=weights) if shared else None,
    )


def default_grid(y: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Points within one SE of an observation, where all atoms lie, at most an eighth of it apart.

    Spacings are powers of two times the finest, so the lattices share points, and an outlier or
    one very precise entry adds a few points instead of stretching the whole grid.
    """
    finest, anchor = se.min() / _POINTS_PER_SE, y[se.argmin()]
    strides, pieces = 2 ** np.floor(np.log2(se / se.min())), []
    for stride in np.unique(strides):
        chosen = strides == stride
        reach = np.ceil(se[chosen].max() / (stride * finest))
        cells = np.unique(np.round((y[chosen] - anchor) / (stride * finest)))
        pieces.append(stride * np.unique(cells[:, None] + np.arange(-reach, reach + 1)))
    return np.unique(np.clip(anchor + finest * np.concatenate(pieces), y.min(), y.max()))


def _read_grid(grid: Any) -> np.ndarray:
    points = as_floats(grid, "grid")
    if points.ndim != 1 or not points.size or not np.isfinite(points).all():
        raise ModelError("grid must be a list of finite points at which the prior may have mass.")
    return np.unique(points)


def _likelihood(y: np.ndarray, se: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(point, entry) likelihoods, each entry's scaled to a maximum of 1, built in place."""
    table = np.subtract.outer(points, y)
    table *= table
    table -= table.min(axis=0)
    table *= -0.5 / se**2
    np.maximum(table, -150, out=table)  # subnormal numbers would slow every product
    return np.exp(table, out=table)


def _log_joint(y: np.ndarray, total: Any, atoms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    distance = (y - atoms[:, None]) ** 2 / total
    return np.log(weights)[:, None] - (np.log(2 * np.pi * total) + distance) / 2


def _posterior(
    y: np.ndarray, se: np.ndarray, atoms: np.ndarray, weights: np.ndarray, spread: Any = 0.0
) -> Mixture:
    """The posterior when each atom is a normal with variance `spread`."""
    total = se**2 + spread
    share, keep = special.softmax(_log_joint(y, total, atoms, weights), axis=0), spread / total
    return Mixture(share, atoms[:, None] + keep * (y - atoms[:, None]), se * np.sqrt(keep))


def _rule(y: np.ndarray, se: np.ndarray, atoms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _posterior(np.ravel(y), se, atoms, weights).mean().reshape(np.shape(y))


def _merge(
    positions: np.ndarray, atoms: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Join pairs of neighbours on the grid, which share the mass of one atom between them."""
    group, count = np.empty(len(atoms), int), -1
    for i in range(len(atoms)):
        pairs = i > 0 and positions[i] == positions[i - 1] + 1
        count += not (pairs and (i < 2 or group[i - 2] != count))
        group[i] = count
    mass = np.bincount(group, weights)
    return np.bincount(group, weights * atoms) / mass, mass


def _sensitivity(
    y: np.ndarray, se: np.ndarray, atoms: np.ndarray, weights: np.ndarray, *, moving: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The `cross` and `information` of `step_slope`, for log weights and then atoms."""
    posterior = _posterior(y, se, atoms, weights)
    share, offset = posterior.weight, (atoms[:, None] - posterior.mean()) / se**2
    if not moving:
        return share * offset, share @ share.T
    pull = (y - atoms[:, None]) / se**2
    scores = np.vstack([share, share * pull])
    # Each atom sits on a peak of the gradient, whose curvature is negative up to the grid's error.
    peak = np.maximum(np.sum(share * (1 / se**2 - pull**2), axis=1), 0)
    information = scores @ scores.T + np.diag(np.r_[np.zeros_like(peak), peak])
    return np.vstack([share * offset, share * (offset * pull + 1 / se**2)]), information


def _uncertainty(
    y: np.ndarray, se: np.ndarray, atoms: np.ndarray, weights: np.ndarray
) -> tuple[Mixture]:
    """The posterior with each atom widened to what the data cannot tell from a point.

    The NPMLE is discrete even when the truth is smooth, so intervals between its atoms are far
    too short. Each atom gets the sampling variance of its position, and the variance that could
    go unseen among the entries that it explains: three standard errors of their spread.
    """
    share = _posterior(y, se, atoms, weights).weight
    position = 1 / (share @ se**-2.0)
    unseen = 3 * np.sqrt(2 / (share @ se**-4.0))
    return (_posterior(y, se, atoms, weights, (position + unseen)[:, None]),)

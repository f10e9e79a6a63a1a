"""Integration over a few normal variables, with a different covariance in each cell."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, roots_hermitenorm
from scipy.stats import qmc

from ppmle.numerics.objective import Flags, Floats

# Gauss-Hermite rules up to the last of the first; then equal steps, for a sharp edge.
_HERMITE, _EQUAL_STEPS = (3, 5, 9, 17), (41, 81, 161, 321, 641, 1281)
_REACH = 8.0  # standard deviations; beyond this a normal probability rounds to one
_MOST_AXES = 4  # of a product rule
_MOST_NODES = 20_000
SOBOL_POINTS = 4096
_JITTER = 1e-10  # on a correlation's diagonal, so that a singular one has a factor
_SLIGHT = 1e-4  # an axis that adds less than this share of any sd is the jitter's alone


class Rule(NamedTuple):
    """The mean of f(z) for standard normal z is about `weights @ f(nodes)`."""

    nodes: Floats
    weights: Floats


def triangular_root(covariances: Floats) -> tuple[Floats, Flags]:
    """A lower factor of each matrix, and the columns that matter in any of them."""
    covariances = np.nan_to_num(covariances, posinf=0.0, neginf=0.0)
    sd = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1).clip(0))[..., None]
    scale, unit = np.where(sd > 0, sd, np.inf), np.eye(covariances.shape[-1])
    root = np.linalg.cholesky(covariances / scale / scale.mT * (1 - unit) + unit * (1 + _JITTER))
    root *= sd > 0
    return sd * root, (np.abs(root) > _SLIGHT).any(axis=tuple(range(root.ndim - 1)))


def sobol_rule(axes: int, count: int = SOBOL_POINTS) -> Rule:
    """Quasi-random points in mirrored pairs. They are always the same ones."""
    rng = np.random.default_rng(0)
    engine = qmc.Sobol if axes <= qmc.Sobol.MAXDIM else qmc.LatinHypercube
    half = ndtri(engine(axes, rng=rng).random(count // 2))
    half /= np.sqrt(np.mean(half**2, axis=0))
    return Rule(np.vstack([half, -half]), np.full(count, 1 / count))


def coarse_rule(axes: int) -> Rule:
    """The one that `settled_rule` starts from."""
    return _product([_HERMITE[0]] * axes) if axes <= _MOST_AXES else sobol_rule(axes, 64)


def settled_rule(
    axes: int,
    integral: Callable[[Rule], Floats],
    tolerance: Callable[[Floats], Floats | float],
    most: int = _MOST_NODES,
) -> tuple[Rule, Flags]:
    """The coarsest product rule that no finer one betters, and the entries for which none serves.

    Each axis gets more nodes until the `integral` changes by less than its `tolerance`.
    """
    if axes > _MOST_AXES:
        return sobol_rule(axes, min(most, SOBOL_POINTS)), np.zeros((), bool)
    ladder, levels = (*_HERMITE, *_EQUAL_STEPS), [0] * axes
    current = integral(_product([ladder[0]] * axes))
    unsettled = np.zeros(current.shape, bool)
    for axis in range(axes):
        moved = np.zeros(current.shape, bool)
        while levels[axis] + 1 < len(ladder):
            counts = [ladder[level + (k == axis)] for k, level in enumerate(levels)]
            if np.prod(counts) > most:
                break
            finer = integral(_product(counts))
            with np.errstate(invalid="ignore"):
                change, allowed = np.abs(finer - current), tolerance(finer)
            moved = change > 100 * allowed
            if not (change > allowed).any():
                break
            current, levels[axis] = finer, levels[axis] + 1
        unsettled |= moved
    return _product([ladder[level] for level in levels]), unsettled


def _product(counts: list[int]) -> Rule:
    if not counts:
        return Rule(np.zeros((1, 0)), np.ones(1))
    nodes, weights = zip(*map(_line, counts), strict=True)
    grid = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, len(counts))
    return Rule(grid, reduce(np.multiply.outer, weights).ravel())


def _line(count: int) -> tuple[Floats, Floats]:
    if count in _HERMITE:
        nodes, weights = roots_hermitenorm(count)
    else:
        nodes = np.linspace(-_REACH, _REACH, count)
        weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()

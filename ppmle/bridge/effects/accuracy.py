"""Checks the integral over the random effects against a finer one, at the fit."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.effects.target import MarginalTarget
from ppmle.formatting import format_number
from ppmle.numerics.compilation import Compiled
from ppmle.numerics.latent.laplace import sampled_ratios
from ppmle.numerics.objective import Floats

_NODES = {1: 15, 2: 9, 3: 5}  # of the finer quadrature, by the number of effects in a group
_MOST_SHIFT = 0.25  # standard errors: a bias of this size costs a 95% interval under one point
_MOST_ERROR = 1.0  # in the log-likelihood, which is what one parameter costs in AIC
_EXACT = 1e-6


class Shortfall(NamedTuple):
    """How an integral falls short, and the quadrature that would put it right, if there is one."""

    finding: str
    nodes: int | None


def integration_shortfall(
    target: MarginalTarget, density: Density, point: Floats
) -> Shortfall | None:
    """None unless a finer integral would move the estimates or the log-likelihood."""
    nodes = None
    layout = target.unpack(density.data)[1].layout
    if not layout.borders.size and (layout.widest in _NODES or target.nodes > 1):
        nodes = max(_NODES.get(layout.widest, 0), target.nodes + 2 + 10 // layout.widest**2)
        finer, check = _by_quadrature(target, density, nodes), f"{nodes}-node quadrature"
        nodes = max(nodes, 25) if layout.widest == 1 else nodes
        advice = f"Fit with ppmle.prepare(model, quadrature={nodes})"
    else:
        finer, check = _by_sampling(target, density), "importance sampling"
        advice = "Compare with the posterior, from ppmle.sample"

    def errors(x: Floats) -> Floats:
        return finer(x) - density.objective().value(x[None])

    at_fit = errors(point)
    if not np.isfinite(at_fit).all() or np.abs(at_fit).max() < _EXACT:
        return None
    shifts = _shifts(density, point, lambda x: errors(x) - at_fit)
    error, shifts = float(_agreed(at_fit)), _agreed(shifts)
    worst = int(np.abs(shifts).argmax())
    name = density.quantities.labels.entries[worst]
    method = "Laplace's method" if target.nodes == 1 else f"Quadrature with {target.nodes} nodes"
    size = f"{check} puts the log-likelihood {format_number(abs(error), digits=2)} " + (
        "higher" if error > 0 else "lower"
    )
    if abs(shifts[worst]) > _MOST_SHIFT:
        return Shortfall(
            f"{method} integrates the random effects poorly here, as it does when groups hold "
            f"little information: {size}, and would move {name} "
            f"{'up' if shifts[worst] > 0 else 'down'} by about "
            f"{format_number(abs(shifts[worst]), digits=2)} standard errors. {advice}.",
            nodes,
        )
    if abs(error) > _MOST_ERROR:
        return Shortfall(
            f"{method} is close enough for the estimates, but {size}, which matters to AIC and "
            f"likelihood-ratio tests against other models. {advice}.",
            nodes,
        )
    return None


def _by_quadrature(
    target: MarginalTarget, density: Density, nodes: int
) -> Callable[[Floats], Floats]:
    weights = density.data.weights[0]

    def total(point: Floats) -> Floats:
        groups = np.asarray(target.compiled(nodes)(point, density.data)[0])
        return np.sum(groups if weights is None else weights * groups, keepdims=True)

    return total


def _by_sampling(target: MarginalTarget, density: Density) -> Callable[[Floats], Floats]:
    """The log-likelihood from each of four independent sets of draws."""
    arrangement = target.unpack(density.data)[1]
    weights = density.data.weights[0]
    weights = np.ones(len(arrangement.group_sizes)) if weights is None else weights
    weights = np.append(weights, 0.0)
    pairs = 4 * int(np.clip(2e6 // len(arrangement.layout.entry_part), 16, 256))

    @Compiled
    def sampled(point: jax.Array, data: Data) -> jax.Array:
        layout = target.unpack(data)[1].layout
        return sampled_ratios(lambda z: target.entries(point, z, data), layout, pairs)

    def totals(point: Floats) -> Floats:
        ratios = np.asarray(sampled(point, density.data)).reshape(4, pairs // 2, -1)
        gains = (logsumexp(ratios, axis=1) - np.log(pairs // 2)) @ weights[arrangement.part_group]
        return density.objective().value(point[None]) + gains

    return totals


def _shifts(density: Density, point: Floats, change: Callable[[Floats], Floats]) -> Floats:
    """One Newton step to the finer integral's maximum, in each parameter's standard errors."""
    size = point.size
    information = -density.objective().derivatives(point[None], np.eye(size)[None])[2][0]
    scales = np.sqrt(np.abs(np.diag(information)))
    # On a boundary or a ridge there is no curvature, and no standard error to measure a move by.
    scales = np.where(scales * (1 + np.abs(point)) > 1e-3, scales, np.inf)
    curvatures, axes = np.linalg.eigh(np.nan_to_num(information / scales / scales[:, None]))
    firm = curvatures > 1e-9
    root = axes[:, firm] / np.sqrt(curvatures[firm]) / scales[:, None]
    slopes = density.quantities.slopes(point[None])[1][0] @ root * density.parameters[:, None]
    if not firm.any():
        return np.zeros((1, len(slopes)))
    gradients = np.array([change(point + 1e-3 * direction) / 1e-3 for direction in root.T])
    with np.errstate(all="ignore"):
        return np.nan_to_num(gradients.T @ slopes.T / np.linalg.norm(slopes, axis=1))


def _agreed(estimates: Floats) -> Floats:
    """The mean of independent estimates, or zero where their own scatter could explain it."""
    mean = estimates.mean(axis=0)
    if len(estimates) == 1:
        return mean
    return np.where(np.abs(mean) > 1.5 * estimates.std(axis=0, ddof=1), mean, 0.0)

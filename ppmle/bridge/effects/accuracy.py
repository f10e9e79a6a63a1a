"""Checks the integral over the random effects against a finer one, at the fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.formatting import format_number
from ppmle.numerics.latent.gauss_hermite import GaussHermite
from ppmle.numerics.latent.laplace import Laplace
from ppmle.numerics.latent.marginal import MarginalObjective
from ppmle.numerics.latent.second_order import SecondOrder
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Floats

MOST_NODES = 2000  # of a quadrature grid
_LADDER = (3, 5, 7, 11, 15, 25, 51, 99)  # numbers of nodes for each effect
_LEAST_CHECK = {1: 11, 2: 7, 3: 5}  # nodes of the check, by the number of effects in a group
_USUAL_NODES = 25
# Evaluations of single entries in one integral: hardly felt, and the most that nobody asked for.
_CHEAP, _AFFORDABLE = 2e4, 2e7
_DRAWN = 2e4  # entries in all the draws of one set, within limits
_MOST_SHIFT = 0.25  # standard errors: a bias of this size costs a 95% interval under one point
_MOST_ERROR = 1.0  # in the log-likelihood, which is what one parameter costs in AIC
_SETTLED = 0.02  # in the log-likelihood, over all groups: too little to move an estimate
_LEAST_STIFFNESS = 1e-3  # a coordinate's size over its standard error, below which it has none
_STARTS, _SCATTER = 8, 2.0  # of the search for other modes, and their sd in the effects' units
_APART = 4.0  # conditional sds between two modes, within which quadrature sees both
_STEP = 1e-3  # standard errors, for the finer integral's gradient


class Shortfall(NamedTuple):
    """How an integral falls short, and an affordable quadrature that is better, if there is one."""

    finding: str
    nodes: int | None


def integration_shortfall(
    density: Density,
    objective: MarginalObjective,
    point: Floats,
    cov_factor: Floats | None,
    restricted: bool,
) -> Shortfall | None:
    """None unless a finer integral would move the estimates or the log-likelihood.

    `point` is the maximum of `density`. `objective` is the likelihood, even if that is restricted.
    """
    at_fit = objective.evaluate(point[None])
    if not np.isfinite(at_fit.value[0]) or _is_quadratic(objective, point, at_fit.z[0]):
        return None
    if (missed := _missed_modes(objective, point, at_fit.z[0])) > _MOST_ERROR:
        return Shortfall(
            "The random effects have several modes given the data, and the integral covers only "
            f"one. Others would raise the log-likelihood by {format_number(missed, digits=2)} or "
            "more, and may move the estimates. Write the effects so that signs or classes cannot "
            "be swapped, or compare with the posterior, from ppmle.sample.",
            None,
        )
    integral = objective.integral
    nodes = integral.nodes if isinstance(integral, GaussHermite) else 1
    check, rules = _finer(integral, nodes)
    finer = [replace(objective, integral=rule) for rule in rules]
    found = [x.evaluate(point[None], near=at_fit.z) for x in finer]
    errors = np.array([x.value[0] - at_fit.value[0] for x in found])
    if not np.isfinite(errors).all() or np.abs(found[0].groups - at_fit.groups).sum() < _SETTLED:
        return None

    cov_factor = _cov_factor(density, point) if cov_factor is None else cov_factor
    axes = cov_factor[:, cov_factor.any(axis=0)]
    ahead = np.empty((len(finer), axes.shape[1]))
    for first in range(0, axes.shape[1], objective.width):  # all the rules share each factor
        own = slice(first, first + objective.width)
        points = point + _STEP * axes.T[own]
        plain = objective.evaluate(points, near=at_fit.z.repeat(len(points), axis=0))
        ahead[:, own] = [x.evaluate(points, near=plain.z).value - plain.value for x in finer]
    shifts = _agreed(_shifts(density, point, axes, (ahead - errors[:, None]) / _STEP))
    error, worst = float(_agreed(errors)), int(np.abs(shifts).argmax())
    if abs(shifts[worst]) <= _MOST_SHIFT and abs(error) <= _MOST_ERROR:
        return None
    better = None
    if isinstance(rules[0], GaussHermite) and not restricted:
        better = _enough_nodes(objective, point, at_fit.z, nodes)
    finding = _finding(nodes, check, error, density.quantities.labels.entries[worst], shifts[worst])
    if better is None:
        return Shortfall(f"{finding} Compare with the posterior, from ppmle.sample.", None)
    affordable = _cost(integral.structure, better) <= _AFFORDABLE
    advice = f"Fit with ppmle.prepare(model, quadrature={better})."
    return Shortfall(f"{finding} {advice}", better if affordable else None)


def _is_quadratic(objective: MarginalObjective, point: Floats, mode: Floats) -> bool:
    """Whether the Hessian in the effects is the same away from their mode, so Laplace is exact."""
    bound, copies = objective.bind(np.tile(point, (objective.width, 1))), (objective.width, 1)
    here, away = (
        bound.expand(np.tile(z, copies)).information[0]
        for z in (mode, mode + np.cos(np.arange(mode.size)))
    )
    return bool(np.allclose(here, away, rtol=1e-12, atol=0))


@np.errstate(all="ignore")
def _missed_modes(objective: MarginalObjective, point: Floats, mode: Floats) -> float:
    """What each part's best other mode would add, from the mirror image and scattered starts."""
    if objective.costly and objective.memory.concave:
        return 0.0
    integral, width = objective.integral, objective.width
    structure, bound = integral.structure, objective.bind(np.tile(point, (width, 1)))
    newton = objective.workspaces.solver(structure, width)
    scattered = _SCATTER * np.random.default_rng(0).standard_normal((_STARTS - 2, mode.size))
    starts = np.vstack([mode, 2 * integral.origin - mode, integral.origin + scattered])
    stiffness = bound.expand(np.tile(mode, (width, 1))).information[0, structure.pattern.diagonal]
    masses, ends = [], []
    for first in range(0, _STARTS, width):
        found = newton.find_mode(bound.expand, starts[(first + np.arange(width)) % _STARTS])
        mass = structure.entries.sum(found.expansion.entries) + integral.log_volumes(newton)
        masses.append(np.where(found.found, mass, -np.inf))
        ends.append(found.z)
    apart = (np.vstack(ends) - mode) ** 2 * stiffness * structure.integrated > _APART**2
    others = np.where(structure.variables.sum(apart) > 0, np.vstack(masses), -np.inf).max(axis=0)
    return float(np.nansum(np.logaddexp(0, others - masses[0][0])))


def _finer(integral: Laplace, nodes: int) -> tuple[str, list[Laplace]]:
    """The name of a check, and one finer integral or several independent ones."""
    structure = integral.structure
    same = structure, integral.groups, integral.origin
    if not structure.auxiliaries and (structure.widest in _LEAST_CHECK or nodes > 1):
        more = max(
            _LEAST_CHECK.get(structure.widest, 0),
            nodes + 2 + 10 // structure.widest**2 * (nodes > 1),
        )
        return f"{more}-node quadrature", [GaussHermite(*same, more)]
    draws = int(np.clip(_DRAWN // structure.ties.shape[0], 2, 24))
    sets = 4 if structure.ties.shape[0] < _DRAWN else 2  # many entries average their own noise
    return "the next term of its expansion", [
        SecondOrder(*same, draws, seed) for seed in range(sets)
    ]


def _enough_nodes(
    objective: MarginalObjective, point: Floats, mode: Floats, nodes: int
) -> int | None:
    """The fewest that agree with more, or the usual number if that costs next to nothing."""
    integral, structure = objective.integral, objective.integral.structure
    ladder = [n for n in _LADDER if n > nodes and n**structure.widest <= MOST_NODES]
    cheap = [n for n in ladder if n <= _USUAL_NODES and _cost(structure, n) <= _CHEAP]
    previous, value = None, np.inf
    for count in ladder[max(len(cheap) - 1, 0) :]:
        if previous is not None and _cost(structure, previous) > _AFFORDABLE:
            break
        rule = GaussHermite(structure, integral.groups, integral.origin, count)
        finer = replace(objective, integral=rule).evaluate(point[None], near=mode).value[0]
        if abs(finer - value) < _SETTLED:
            break
        previous, value = count, finer
    return previous


def _cost(structure: Structure, nodes: int) -> int:
    return nodes**structure.widest * structure.ties.shape[0]


def _cov_factor(density: Density, point: Floats) -> Floats:
    """Along the directions that have a standard error, which a boundary or a ridge has not."""
    information = -density.objective().derivatives(point[None], np.eye(point.size)[None])[2][0]
    scales = np.sqrt(np.abs(np.diag(information)))
    scales = np.where(scales * (1 + np.abs(point)) > _LEAST_STIFFNESS, scales, np.inf)
    curvatures, axes = np.linalg.eigh(np.nan_to_num(information / scales / scales[:, None]))
    firm = curvatures > _LEAST_STIFFNESS**2
    return axes[:, firm] / np.sqrt(curvatures[firm]) / scales[:, None]


def _shifts(density: Density, point: Floats, axes: Floats, gradients: Floats) -> Floats:
    """One Newton step to each finer integral's maximum, in each parameter's standard errors."""
    slopes = density.quantities.slopes(point[None])[1][0] @ axes * density.parameters[:, None]
    with np.errstate(all="ignore"):
        return np.nan_to_num(gradients @ slopes.T / np.linalg.norm(slopes, axis=1))


def _agreed(estimates: Floats) -> Floats:
    """The mean of independent estimates, or zero where their own scatter could explain it."""
    mean = estimates.mean(axis=0)
    if len(estimates) == 1:
        return mean
    return np.where(np.abs(mean) > 1.5 * estimates.std(axis=0, ddof=1), mean, 0.0)


def _finding(nodes: int, check: str, error: float, name: str, shift: float) -> str:
    method = "Laplace's method" if nodes == 1 else f"Quadrature with {nodes} nodes"
    side = "higher" if error > 0 else "lower"
    size = f"{check} puts the log-likelihood {format_number(abs(error), digits=2)} {side}"
    if abs(shift) <= _MOST_SHIFT:
        return (
            f"{method} is close enough for the estimates, but {size}, which matters to AIC and "
            "likelihood-ratio tests against other models."
        )
    return (
        f"{method} integrates the random effects poorly here, as it does when groups hold little "
        f"information: {size}, and would move {name} {'up' if shift > 0 else 'down'} by about "
        f"{format_number(abs(shift), digits=2)} standard errors."
    )

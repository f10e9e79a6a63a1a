"""Gaussian approximations on the unconstrained scale, with their draws and marginals."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ppmle.arguments import Seed, check_count, stream
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.quantities import Quantities
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.space import Angles, Space
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.solution.findings import describe
from ppmle.inference.solution.solve import Solution, solve
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats

MOST_PARETO_K = 0.7
_MOST_VALUES = 25_000_000  # of large Deterministics, over all draws: 200 MB
_STEPS = np.linspace(-4.5, 4.5, 361)  # standard deviations, at which a marginal density is traced


def posterior_mode(density: Density, start: Floats) -> Solution:
    """The centre of a posterior's Laplace approximation: its mode with the Jacobian included."""
    return solve(density.with_jacobian(), start)


def laplace_tree(
    solution: Solution, draws: int, chains: int, random_seed: Seed, *, keep_large: bool = True
) -> xr.DataTree:
    """Draws mapped back to the declared scale, as an ArviZ posterior."""
    shape = check_count("chains", chains), check_count("draws", draws)
    if solution.status != Status.OK:
        findings = " ".join(describe(solution, "density"))
        raise NotApplicable(f"No Laplace approximation exists. {findings}")
    noise = stream(random_seed).standard_normal((shape[0] * shape[1], solution.point.size))
    points = solution.restricted(solution.point + noise @ solution.cov_factor.T).starts
    dataset = draws_dataset(
        solution.density, points.reshape(*shape, -1), keep_large=keep_large, around=solution.angles
    )
    return xr.DataTree.from_dict({"posterior": dataset})


def check_draw_names(labels: Labels) -> None:
    """Refuse the names that ArviZ's layout of draws, and a netCDF file, cannot hold."""
    for name in (*labels.shapes, *labels.coords):
        if name in ("chain", "draw") or "/" in name:
            kind = "variable" if name in labels.shapes else "dim"
            why = "a slash separates groups" if "/" in name else "that is one of their dims"
            raise ModelError(
                f"The {kind} {name!r} cannot be stored with draws or in a netCDF file, where "
                f"{why}. Give it another name in the model."
            )


def draws_dataset(
    density: Density, points: Floats, *, keep_large: bool = True, around: Angles | None = None
) -> xr.Dataset:
    """Declared variables at unconstrained points of shape (chain, draw, coordinates).

    Deterministics with an entry for each row are left out if they would take too much memory.
    """
    check_draw_names(density.quantities.labels)
    (chains, draws, _), points = points.shape, density.space.wrap(points, around)
    parts = [density.quantities]
    if keep_large and 0 < density.large_quantities.labels.size * chains * draws <= _MOST_VALUES:
        parts.append(density.large_quantities)
    datasets = [_declared(part, density.space, points) for part in parts]
    return xr.merge(datasets).assign_coords(chain=np.arange(chains), draw=np.arange(draws))


def _declared(part: Quantities, space: Space, points: Floats) -> xr.Dataset:
    """Where the draws are very many, a variable with no transform is a view of its coordinates."""
    labels, leading, rows = part.labels, points.shape[:2], points.reshape(-1, points.shape[2])
    if len(rows) * labels.size <= _MOST_VALUES:
        return labels.dataset(part.values(rows).reshape(*leading, -1), ("chain", "draw"))
    coordinates = space.labels.split(points)
    first_draw = labels.split(part.values(rows[:1])[0])
    plain = {
        rv.name
        for rv in space.variables
        if space.graphs.transforms[rv] is None
        and np.array_equal(coordinates[rv.name][0, 0], first_draw.get(rv.name, np.nan))
    }
    arrays = {
        name: coordinates[name] if name in plain else np.empty(leading + shape)
        for name, shape in labels.shapes.items()
    }
    step = max(int(_MOST_VALUES / 10) // labels.size, 1)
    for chain, first in product(range(leading[0]), range(0, leading[1], step)):
        block = chain, slice(first, first + step)
        for name, values in labels.split(part.values(points[block])).items():
            if name not in plain:
                arrays[name][block] = values
    return labels.labelled(arrays, ("chain", "draw"))


@np.errstate(all="ignore")
def smoothed_log_weights(log_ratios: Floats) -> tuple[Floats, float]:
    """Pareto smoothing (Vehtari and others 2024), and its k: minus infinity for equal ratios."""
    from arviz_stats.base import array_stats

    logs, possible = log_ratios - log_ratios.max(), np.isfinite(log_ratios)
    if np.median(logs[possible]) > -1e-6:
        return logs, -np.inf
    # ArviZ takes log-likelihoods, as for leave-one-out, and negates them.
    smoothed, k = array_stats.psislw(-np.maximum(logs, -1e4))
    return np.where(logs > -1e4, smoothed, -np.inf), float(k)


@dataclass(frozen=True, kw_only=True)
class Importance:
    """The Laplace approximation as a proposal for the posterior."""

    pareto_k: float  # minus infinity where the two are the same
    efficiency: float  # the effective share of the draws


@dataclass(frozen=True, eq=False)
class Laplace:
    """The Gaussian at a regular maximum, on the unconstrained scale, mapped back."""

    solution: Solution
    seed: int

    @cached_property
    def values(self) -> Floats:
        """Draws of the quantities, of shape (draws, entries)."""
        points = self.solution.density.space.wrap(self._points(self._noise), self.solution.angles)
        return self.solution.quantities.values(points)

    def curve(self, entry: int) -> tuple[Floats, Floats] | None:
        """The exact marginal density, if the entry is monotone in one linear combination."""
        if (traced := self._trace(entry)) is None:
            return None
        x, slope = traced[1], np.gradient(traced[1], _STEPS, edge_order=2)
        return x, np.exp(-(_STEPS**2) / 2) / np.sqrt(2 * np.pi) / slope

    def ellipse(self, entries: tuple[int, int], mass: float) -> Floats | None:
        """The outline that holds exactly so much mass, if each entry has an exact curve.

        It is an ellipse on the unconstrained scale, which a bounded entry's transform bends.
        """
        first, second = map(self._trace, entries)
        if first is None or second is None:
            return None
        turn, radius = np.linspace(0, 2 * np.pi, 121), np.sqrt(-2 * np.log1p(-mass))
        lag = np.arccos(np.clip(first[0] @ second[0], -1, 1))
        pairs = (turn, first[1]), (turn - lag, second[1])
        return np.column_stack([np.interp(radius * np.cos(a), _STEPS, x) for a, x in pairs])

    def _trace(self, entry: int) -> tuple[Floats, Floats] | None:
        """The direction, in standard units, in which an entry grows, and its values along it."""
        solution, quantities = self.solution, self.solution.quantities
        direction = solution.slopes[entry] @ solution.cov_factor
        if not (se := np.linalg.norm(direction)) > 0:
            return None
        direction = direction / se
        x = quantities.values(self._points(np.outer(_STEPS, direction)))[:, entry]
        index = self._noise[:200] @ direction
        mismatch = np.abs(np.interp(index, _STEPS, x) - self.values[:200, entry])
        slope = np.gradient(x, _STEPS, edge_order=2)
        if not (np.diff(x) > 0).all() or (mismatch > 0.01 * np.interp(index, _STEPS, slope)).any():
            return None
        return direction, x

    def importance(self, count: int) -> Importance:
        """From the ratios of the maximised density to this one, at `count` draws."""
        noise = stream(self.seed, "importance").standard_normal((count, self.solution.point.size))
        values = self.solution.density.objective().value(self._points(noise))
        ratios = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf) + (noise**2).sum(axis=1) / 2
        ratios = ratios - ratios.max()
        efficiency = float(np.exp(2 * logsumexp(ratios) - logsumexp(2 * ratios)) / count)
        return Importance(pareto_k=smoothed_log_weights(ratios)[1], efficiency=efficiency)

    @cached_property
    def _noise(self) -> Floats:
        """Normal draws with exactly zero mean and unit covariance, so linear entries are exact."""
        size, entries = self.solution.point.size, self.solution.labels.size
        count = max(int(np.clip(1e6 // entries, 2000, 10_000)), 2 * size)
        half = np.random.default_rng(self.seed).standard_normal((count, size))
        half = np.linalg.solve(np.linalg.cholesky(half.T @ half / count), half.T).T
        return np.concatenate([half, -half])

    def _points(self, noise: Floats) -> Floats:
        return self.solution.point + noise @ self.solution.cov_factor.T

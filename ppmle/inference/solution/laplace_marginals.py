"""A Laplace approximation on the declared scale: its marginals, and how far it can be trusted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from ppmle.arguments import stream
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats

_STEPS = np.linspace(-4.5, 4.5, 361)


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
        return x, np.exp(-(_STEPS**2) / 2) / np.sqrt(2 * np.pi) / slope

    def importance(self, count: int) -> Importance:
        """From the ratios of the maximised density to this one, at `count` draws."""
        from arviz_stats.base import array_stats

        noise = stream(self.seed, "importance").standard_normal((count, self.solution.point.size))
        values = self.solution.density.objective().value(self._points(noise))
        ratios = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf) + (noise**2).sum(axis=1) / 2
        ratios = ratios - ratios.max()
        efficiency = float(np.exp(2 * logsumexp(ratios) - logsumexp(2 * ratios)) / count)
        if np.quantile(ratios[np.isfinite(ratios)], 0.5) > -1e-6:
            return Importance(pareto_k=-np.inf, efficiency=efficiency)
        with np.errstate(all="ignore"):
            # ArviZ takes log-likelihoods, as for leave-one-out, and negates them.
            _, k = array_stats.psislw(-np.maximum(ratios, -1e4))
        return Importance(pareto_k=float(k), efficiency=efficiency)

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

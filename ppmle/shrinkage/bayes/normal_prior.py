"""Empirical Bayes with the prior N(target, tau^2), fitted by marginal maximum likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from ppmle.shrinkage.bayes.posterior import EmpiricalBayes, Mixture, step_slope
from ppmle.shrinkage.estimators.rules import linear_rule
from ppmle.shrinkage.estimators.target import ShrinkageTarget
from ppmle.shrinkage.problem import Loss, Noise, Problem


@dataclass(frozen=True, eq=False)
class _Rotated:
    """The problem on axes where the errors are independent. The prior is the same on any axes."""

    y: np.ndarray
    variance: np.ndarray
    design: np.ndarray  # (k, p)
    axes: np.ndarray | None

    def back(self, x: np.ndarray) -> np.ndarray:
        return x if self.axes is None else x @ self.axes.T

    def back_variance(self, variance: np.ndarray) -> np.ndarray:
        return variance if self.axes is None else self.axes**2 @ variance

    def regress(self, tau2: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Marginal variances, residuals, and the information of the target's coefficients."""
        total = self.variance + tau2
        weighted = self.design / total
        gram = weighted @ self.design.T
        return total, self.y - np.linalg.solve(gram, weighted @ self.y) @ self.design, gram

    def profile(self, tau2: float) -> tuple[float, float]:
        """The log-likelihood at the best coefficients, and its derivative in tau^2."""
        total, residual, _ = self.regress(tau2)
        z2 = residual**2 / total
        return -np.sum(np.log(2 * np.pi * total) + z2) / 2, np.sum((z2 - 1) / total) / 2


def best_variance(
    profile: Callable[[float], tuple[float, float]], low: float, high: float
) -> float:
    """The highest maximum over tau^2 >= 0. Unequal errors can give several, so all are found."""
    high = max(high, 2 * low)
    grid = np.r_[0.0, np.geomspace(low, high, int(np.log2(high / low)) + 2)]
    slopes = np.array([profile(tau2)[1] for tau2 in grid])
    peaks = [0.0] + [
        optimize.brentq(lambda t: profile(t)[1], grid[i], grid[i + 1], xtol=1e-12 * low)
        for i in np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] <= 0))
    ]
    return float(max(peaks, key=lambda tau2: profile(tau2)[0]))


def fit_normal(problem: Problem, aim: ShrinkageTarget, loss: Loss) -> EmpiricalBayes:
    aim.require(2, "A normal prior")
    data = _rotate(problem, aim)
    residual = data.regress(0.0)[1]
    if problem.noise.equal:
        tau2 = max(0.0, float(np.mean(residual**2) - data.variance[0]))
    else:
        ceiling = 2 * (residual @ residual + data.variance.max())
        tau2 = best_variance(data.profile, data.variance.min() / 16, ceiling)
    total, residual, gram = data.regress(tau2)
    step, variance = -data.variance / total * residual, data.variance * tau2 / total
    cross, information = data.design / total, gram
    if tau2 > 0:
        mixed = cross @ (residual / total)
        curvature = np.sum(residual**2 / total**3 - 0.5 / total**2)
        information = np.vstack([np.c_[gram, mixed], np.r_[mixed, curvature]])
        cross = np.vstack([cross, residual / total**2])
    se = np.sqrt(data.variance)
    centre: Any = problem.y - data.back(residual)
    shared = aim.name != "a regression" and not aim.point.ndim
    centre = float(centre.mean() if len(gram) else aim.point) if shared else centre
    return EmpiricalBayes(
        problem=problem,
        method="Empirical Bayes (normal prior)",
        loss=loss,
        values=problem.y + data.back(step),
        variance=data.back_variance(variance),
        loglik=float(data.profile(tau2)[0]),
        sure=Noise(se, False).sure(step, step_slope(variance, se, cross, information), loss),
        tuning={
            "target": aim.name,
            "centre": centre if shared else problem.labels.wrap(centre),
            "tau": float(np.sqrt(tau2)),
        },
        uncertainty=partial(_uncertainty, data, tau2, step, problem.y),
        rule=partial(linear_rule, factor=tau2 / total[0], centre=centre)
        if shared and problem.noise.equal
        else None,
        findings=() if tau2 else (_COLLAPSED,),
    )


_COLLAPSED = (
    "The estimates vary no more than their errors explain, so the fitted prior has no spread and "
    "sd is 0. The intervals allow for the spread that the data cannot rule out."
)


def _rotate(problem: Problem, aim: ShrinkageTarget) -> _Rotated:
    y, noise = problem.y - aim.point, problem.noise
    if noise.cov is None:
        return _Rotated(y, noise.se**2, aim.basis, None)
    # The SVD of the Cholesky factor keeps small variances positive, which eigh may not.
    axes, sd, _ = np.linalg.svd(np.asarray(noise.factor))
    return _Rotated(y @ axes, sd**2, aim.basis @ axes, axes)


def _uncertainty(data: _Rotated, fitted: float, step: np.ndarray, y: np.ndarray) -> tuple[Mixture]:
    """A normal about each estimate with its posterior mean squared error, under flat hyperpriors.

    Taking the fitted prior as known gives intervals that are far too short for small p.
    """
    error = np.zeros_like(y)
    for tau2, weight in zip(*_tau_posterior(data, fitted), strict=True):
        total, residual, gram = data.regress(tau2)
        pull = data.variance / total
        loading = data.back(data.design * pull)
        from_centre = np.sum(loading * np.linalg.solve(gram, loading), axis=0)
        from_tau = data.back(step + pull * residual) ** 2
        error += weight * (data.back_variance(pull * tau2) + from_centre + from_tau)
    return (Mixture(np.ones((1, 1)), (y + data.back(step))[None], np.sqrt(error)[None]),)


def _tau_posterior(data: _Rotated, fitted: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in tau^2 and weights: the midpoint rule in arctan(tau), zoomed in on the mass.

    The prior is flat in tau^2, which is Stein's harmonic prior (Morris and Lysy 2012). One that is
    flat in tau favours small values, and its intervals fall short where tau is small but not zero.
    It serves only for the fewest entries, with which the other's posterior is improper.
    """
    harmonic = len(data.y) - len(data.design) > 2
    scale = fitted + 1 / np.mean(1 / data.variance)
    low, high, count = 0.0, np.pi / 2, 48
    while True:
        edges = np.linspace(low, high, count + 1)
        angles = (edges[1:] + edges[:-1]) / 2
        nodes = scale * np.tan(angles) ** 2
        log_weight = -2 * np.log(np.cos(angles)) + [
            data.profile(t)[0] - np.linalg.slogdet(data.regress(t)[2])[1] / 2 for t in nodes
        ]
        log_weight += harmonic * np.log(nodes) / 2
        weight = np.exp(log_weight - log_weight.max())
        first, last = np.flatnonzero(weight > 1e-8)[[0, -1]]
        if last - first >= count // 3 or high - low < 1e-8:
            return nodes, weight / weight.sum()
        low, high = edges[max(first - 1, 0)], edges[min(last + 2, count)]

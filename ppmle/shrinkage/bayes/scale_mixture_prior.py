"""Adaptive shrinkage (Stephens 2017): the prior is a mixture of normals about one point.

With a fine grid of sds it can be any scale mixture, such as a spike and slab, a Laplace or a t.
"""

from functools import partial

import numpy as np
from scipy import special

from ppmle.errors import ModelError
from ppmle.shrinkage.bayes.mixture_weights import fit_weights
from ppmle.shrinkage.bayes.posterior import EmpiricalBayes, Mixture, step_slope
from ppmle.shrinkage.estimators.target import ShrinkageTarget
from ppmle.shrinkage.problem import Loss, Problem

_FINEST = 0.1  # the least sd but the spike's, in the least standard error
_VISIBLE = 0.5  # the same for an sd that few entries can tell from the spike
_IMAGINED_NULLS = 9  # Stephens's default penalty
_LEAST_LOG = -150  # of a likelihood beside an entry's best: subnormal numbers slow every product


def fit_scale_mixture(problem: Problem, aim: ShrinkageTarget, loss: Loss) -> EmpiricalBayes:
    if len(aim.basis):
        raise ModelError("The mode of prior='scale_mixture' is a fixed point: use target=0.0.")
    aim.require(2, "A scale mixture")
    y, se, point = problem.y, problem.noise.se, aim.point
    grid = _grid(y - point, se)
    weights = fit_weights(_likelihood(y - point, se, grid))
    kept = weights > 1e-9 / y.size
    sds, weights = grid[kept], weights[kept] / weights[kept].sum()
    posterior = _posterior(y, se, point, sds, weights)
    mean, variance, share = posterior.mean(), posterior.variance(), posterior.weight
    cross = share * (posterior.location - mean) / se**2
    log_joint = np.log(weights)[:, None] + _log_densities(y - point, se, sds)
    shared = problem.noise.equal and not point.ndim
    return EmpiricalBayes(
        problem=problem,
        method="Empirical Bayes (scale-mixture prior)",
        loss=loss,
        values=mean,
        variance=variance,
        loglik=float(special.logsumexp(log_joint, axis=0).sum()),
        sure=problem.noise.sure(mean - y, step_slope(variance, se, cross, share @ share.T), loss),
        tuning={
            "centre": problem.labels.wrap(point),
            "null_share": float(weights[sds == 0].sum()),
            "sds": sds,
            "weights": weights,
        },
        uncertainty=partial(_uncertainty, y, se, point, grid),
        rule=partial(_rule, se=se[0], point=point, sds=sds, weights=weights) if shared else None,
        findings=() if sds.any() else (_COLLAPSED,),
    )


_COLLAPSED = (
    "The fitted prior puts all its mass on its mode, so sd is 0. The intervals allow for the "
    "spread that the data cannot rule out."
)


def _grid(r: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Zero, and sds that grow by the root of two to twice the largest that an entry suggests."""
    low, high = _FINEST * se.min(), 2 * np.sqrt(max(np.max(r**2 - se**2), se.min() ** 2))
    return np.r_[0.0, low * np.sqrt(2) ** np.arange(np.ceil(2 * np.log2(high / low)) + 1)]


def _log_densities(r: np.ndarray, se: np.ndarray, sds: np.ndarray) -> np.ndarray:
    total = se**2 + sds[:, None] ** 2
    return -(np.log(2 * np.pi * total) + r**2 / total) / 2


def _likelihood(r: np.ndarray, se: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """(component, entry) likelihoods, each entry's scaled to a maximum of 1."""
    table = _log_densities(r, se, sds)
    return np.exp(np.maximum(table - table.max(axis=0), _LEAST_LOG))


def _posterior(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, sds: np.ndarray, weights: np.ndarray
) -> Mixture:
    share = special.softmax(np.log(weights)[:, None] + _log_densities(y - point, se, sds), axis=0)
    keep = sds[:, None] ** 2 / (se**2 + sds[:, None] ** 2)
    return Mixture(share, point + keep * (y - point), se * np.sqrt(keep))


def _rule(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, sds: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    return _posterior(np.ravel(y), se, point, sds, weights).mean().reshape(np.shape(y))


def _uncertainty(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, grid: np.ndarray
) -> tuple[Mixture, ...]:
    """The posteriors under two Dirichlet penalties on the weights.

    Stephens's favours the spike, so that false sign rates run high. But the best weights are mostly
    zero, which rules out spreads that the data do not. So the other adds an entry to each sd that
    can be told from zero.
    """
    visible = grid[(grid == 0) | (grid >= _VISIBLE * se.min())]
    return (
        _penalised(y, se, point, grid, np.zeros(_IMAGINED_NULLS, int)),
        _penalised(y, se, point, visible, np.arange(1, visible.size)),
    )


def _penalised(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, sds: np.ndarray, imagined: np.ndarray
) -> Mixture:
    """With the weights fitted as if further entries were known to be from these components."""
    known = np.maximum(np.eye(sds.size)[:, imagined], np.exp(_LEAST_LOG))
    weights = fit_weights(np.hstack([_likelihood(y - point, se, sds), known]))
    return _posterior(y, se, point, sds[weights > 0], weights[weights > 0])

"""Empirical Bayes with a spike at a point and a normal slab around it."""

from functools import partial

import numpy as np
from scipy import optimize, special

from ppmle.errors import ModelError
from ppmle.shrinkage.bayes.normal_prior import best_variance
from ppmle.shrinkage.bayes.posterior import EmpiricalBayes, Mixture, step_slope
from ppmle.shrinkage.estimators.target import ShrinkageTarget
from ppmle.shrinkage.problem import Loss, Problem


def fit_point_normal(problem: Problem, aim: ShrinkageTarget, loss: Loss) -> EmpiricalBayes:
    if len(aim.basis):
        raise ModelError("The spike of prior='point_normal' is at a fixed point: use target=0.0.")
    aim.require(2, "A point-normal prior")
    se, r = problem.noise.se, problem.y - aim.point
    profile = partial(_profile, r, se)
    tau2 = best_variance(profile, se.min() ** 2 / 64, 2 * float(np.max(r**2)))
    share = _slab_share(_log_ratio(r, se, tau2))
    posterior = _posterior(problem.y, se, aim.point, share, tau2)
    mean, variance = posterior.mean(), posterior.variance()
    slope = step_slope(variance, se, *_sensitivity(r, se, share, tau2))
    centre = problem.labels.wrap(aim.point)
    shared = problem.noise.equal and not aim.point.ndim
    return EmpiricalBayes(
        problem=problem,
        method="Empirical Bayes (point-normal prior)",
        loss=loss,
        values=mean,
        variance=variance,
        loglik=_loglik(r, se, share, tau2),
        sure=problem.noise.sure(mean - problem.y, slope, loss),
        tuning={"centre": centre, "null_share": 1 - share, "tau": float(np.sqrt(tau2))},
        uncertainty=partial(_uncertainty, problem.y, se, aim.point, tau2),
        rule=partial(_rule, se=se[0], point=aim.point, share=share, tau2=tau2) if shared else None,
        findings=() if share else (_COLLAPSED,),
    )


_COLLAPSED = (
    "The fitted prior puts all its mass on the spike, so sd is 0. The intervals allow for the "
    "slabs that the data cannot rule out."
)


def _log_ratio(r: np.ndarray, se: np.ndarray, tau2: float) -> np.ndarray:
    """The log of the slab's density over the spike's."""
    return ((r / se) ** 2 * tau2 / (se**2 + tau2) - np.log1p(tau2 / se**2)) / 2


def _slab_share(log_ratio: np.ndarray) -> float:
    """The slab's best weight. The likelihood is concave in it."""
    excess = np.expm1(np.clip(log_ratio, -30, 200))

    def score(share: float) -> float:
        return float(np.sum(excess / (1 + share * excess)))

    if score(0) <= 0:
        return 0.0
    return 1.0 if score(1) >= 0 else float(optimize.brentq(score, 0, 1, xtol=1e-14, maxiter=500))


def _in_slab(log_ratio: np.ndarray, share: float) -> np.ndarray:
    return special.expit(log_ratio + special.logit(share))


def _loglik(r: np.ndarray, se: np.ndarray, share: float, tau2: float) -> float:
    with np.errstate(divide="ignore"):
        spike = np.log1p(-share) - (np.log(2 * np.pi * se**2) + (r / se) ** 2) / 2
        slab = np.log(share) - (np.log(2 * np.pi * (se**2 + tau2)) + r**2 / (se**2 + tau2)) / 2
    return float(np.logaddexp(spike, slab).sum())


def _profile(r: np.ndarray, se: np.ndarray, tau2: float) -> tuple[float, float]:
    """The log-likelihood at the best share, and a number with the sign of its slope in tau^2."""
    log_ratio, total = _log_ratio(r, se, tau2), se**2 + tau2
    share = _slab_share(log_ratio)
    # Where the best share is 0 the profile is flat. The slope of the share's score then points
    # to where a slab could pay, and it joins the profile's own slope continuously.
    weight = _in_slab(log_ratio, share) / share if share else np.exp(log_ratio)
    return _loglik(r, se, share, tau2), float(weight @ ((r**2 / total - 1) / total))


def _posterior(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, share: float, tau2: float
) -> Mixture:
    slab, keep = _in_slab(_log_ratio(y - point, se, tau2), share), tau2 / (se**2 + tau2)
    zero = np.zeros_like(y)
    return Mixture(
        np.array([1 - slab, slab]),
        point + np.array([zero, keep * (y - point)]),
        np.array([zero, zero + se * np.sqrt(keep)]),
    )


def _rule(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, share: float, tau2: float
) -> np.ndarray:
    return _posterior(np.asarray(y, float), se, point, share, tau2).mean()


def _sensitivity(
    r: np.ndarray, se: np.ndarray, share: float, tau2: float
) -> tuple[np.ndarray, np.ndarray]:
    """The `cross` and `information` of `step_slope`, for logit(share) and tau^2."""
    slab, total = _in_slab(_log_ratio(r, se, tau2), share), se**2 + tau2
    doubt, score = slab * (1 - slab), (r**2 / total - 1) / (2 * total)
    by_share = doubt * r * tau2 / (se**2 * total)
    cross = np.array([by_share, by_share * score + slab * r / total**2])
    curvature = slab @ (r**2 / total**3 - 0.5 / total**2) - doubt @ score**2
    information = np.array(
        [[np.sum(share * (1 - share) - doubt), -doubt @ score], [-doubt @ score, curvature]]
    )
    free = np.array([0 < share < 1, share > 0])
    return cross[free], information[np.ix_(free, free)]


def _uncertainty(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, fitted: float
) -> tuple[Mixture, ...]:
    """Each hyperprior alone fails: the sparse one's intervals are short where no mean is zero, and
    the dense one's false sign rates are low where most are.
    """
    return tuple(_averaged(y, se, point, fitted, dense) for dense in (False, True))


def _averaged(
    y: np.ndarray, se: np.ndarray, point: np.ndarray, fitted: float, dense: bool
) -> Mixture:
    """The posterior averaged over the share (Jeffreys prior) and tau (half-Cauchy).

    `dense` makes the share's prior Beta(5/2, 1/2), and tau's vanish at zero like tau^2.
    The spike is kept exactly, and the slabs are merged into one normal with their moments.
    """
    r, scale = y - point, fitted + 1 / np.mean(1 / se**2)
    box, count = np.array([[0, np.pi / 2], [0, np.pi / 2]]), 16
    while True:
        edges = np.linspace(box[:, 0], box[:, 1], count + 1, axis=1)
        angles = (edges[:, 1:] + edges[:, :-1]) / 2
        shares, variances = np.sin(angles[0]) ** 2, scale * np.tan(angles[1]) ** 2
        loglik = np.array([[_loglik(r, se, w, t) for t in variances] for w in shares])
        loglik += dense * 2 * np.log(shares[:, None] * np.sin(angles[1]))
        spans = [np.flatnonzero(loglik.max(axis) > loglik.max() - 10)[[0, -1]] for axis in (1, 0)]
        bounds = np.clip(np.array(spans) + np.array([-1, 2]), 0, count)
        if np.ptp(bounds, axis=1).min() > count // 2 or np.ptp(box, axis=1).min() < 1e-6:
            break
        box = np.take_along_axis(edges, bounds, 1)
    weights, moments = special.softmax(loglik), np.zeros((3, len(y)))
    for tau2, column in zip(variances, weights.T, strict=True):
        log_ratio, keep = _log_ratio(r, se, tau2), tau2 / (se**2 + tau2)
        slab = sum(w * _in_slab(log_ratio, s) for s, w in zip(shares, column, strict=True))
        step = (keep - 1) * r  # moments about y, which keep their digits when y is large
        moments += slab * np.array([np.ones_like(r), step, step**2 + keep * se**2])
    slab, step, square = moments[0], moments[1] / moments[0], moments[2] / moments[0]
    zero = np.zeros_like(y)
    return Mixture(
        np.array([1 - slab, slab]),
        np.array([zero + point, y + step]),
        np.array([zero, np.sqrt(square - step**2)]),
    )

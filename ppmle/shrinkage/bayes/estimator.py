"""Empirical Bayes: fit a prior to all the estimates, and report each one's posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import check_choice, critical_z
from ppmle.errors import ModelError
from ppmle.shrinkage.bayes.normal_prior import fit_normal
from ppmle.shrinkage.bayes.npmle_prior import fit_npmle
from ppmle.shrinkage.bayes.point_normal_prior import fit_point_normal
from ppmle.shrinkage.bayes.posterior import Mixture
from ppmle.shrinkage.bayes.scale_mixture_prior import fit_scale_mixture
from ppmle.shrinkage.estimators.target import read_target
from ppmle.shrinkage.problem import Loss, check_loss, read_problem
from ppmle.shrinkage.result import Shrinkage

if TYPE_CHECKING:
    import pandas as pd

_PRIOR_NAMES = {
    "normal": "normal",
    "point_normal": "point-normal",
    "scale_mixture": "scale-mixture",
    "npmle": "non-parametric",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EmpiricalBayes(Shrinkage):
    """A `Shrinkage` whose estimates are posterior means under a fitted prior.

    `estimate` and `sd` take that prior as known. `interval` and `lfsr` allow for its having been
    estimated, without which they would claim far too much when there are few entries. Where the
    prior has a spike, they hold under both a sparse and a dense hyperprior.

    Attributes
    ----------
    loglik : float
        The marginal log-likelihood at the fitted prior, constants included.

    References
    ----------
    Stephens, M. (2017). False discovery rates: a new deal. Biostatistics, 18.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> result = shrinkage.empirical_bayes([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
    >>> result.sd.round(2)
    array([0.84, 0.84, 0.84, 0.84, 0.84])
    """

    loglik: float
    variance: np.ndarray
    uncertainty: Callable[[], tuple[Mixture, ...]]

    @cached_property
    def _posteriors(self) -> tuple[Mixture, ...]:
        return self.uncertainty()

    @cached_property
    def _false_sign_rate(self) -> np.ndarray:
        return np.max([x.false_sign_rate() for x in self._posteriors], axis=0)

    @property
    def sd(self) -> Any:
        """Posterior standard deviations under the fitted prior."""
        return self._labelled(np.sqrt(self.variance))

    @property
    def lfsr(self) -> Any:
        """Local false sign rates: the probability that the likelier sign is wrong, or mu is 0."""
        return self._labelled(self._false_sign_rate)

    def interval(self, *, ci_prob: float = 0.95) -> tuple[Any, Any]:
        """Equal-tailed posterior intervals.

        Parameters
        ----------
        ci_prob : float
            The intervals' probability.

        Returns
        -------
        tuple
            The lower and the upper ends, each labelled like `y`.

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> result = shrinkage.empirical_bayes([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
        >>> lower, upper = result.interval(ci_prob=0.9)
        """
        lower, upper = self._bounds(ci_prob)
        return self._labelled(lower), self._labelled(upper)

    def summary(self, *, ci_prob: float = 0.95) -> "pd.DataFrame":
        """Tabulate each entry's posterior.

        Parameters
        ----------
        ci_prob : float
            The intervals' probability.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> result = shrinkage.empirical_bayes([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
        >>> result.summary().columns.tolist()
        ['y', 'se', 'estimate', 'sd', 'lower', 'upper', 'lfsr']
        """
        lower, upper = self._bounds(ci_prob)
        sd, lfsr = np.sqrt(self.variance), self._false_sign_rate
        return super().summary().assign(sd=sd, lower=lower, upper=upper, lfsr=lfsr)

    def _bounds(self, ci_prob: float) -> tuple[np.ndarray, np.ndarray]:
        critical_z(ci_prob)
        tail = (1 - ci_prob) / 2
        lower, upper = ([x.quantile(q) for x in self._posteriors] for q in (tail, 1 - tail))
        return np.min(lower, axis=0), np.max(upper, axis=0)


def empirical_bayes(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    prior: str = "normal",
    target: Any = None,
    grid: ArrayLike | None = None,
    loss: Loss = "squared",
) -> EmpiricalBayes:
    """Posterior means under a prior that is fitted by marginal maximum likelihood.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    prior : {"normal", "point_normal", "scale_mixture", "npmle"}
        A normal; a spike and a normal slab; any mixture of normals about one mode, which is
        adaptive shrinkage; or any shape. Only the first takes correlated errors.
    target : "mean", float or array_like, optional
        The prior's centre. For "normal" it is as in `james_stein`, and "mean" by default; for
        "point_normal" and "scale_mixture" it is a point, and 0 by default.
    grid : array_like, optional
        The points at which the NPMLE may have mass. By default they follow the data.
    loss : {"squared", "mahalanobis"}
        The loss that `.sure` refers to. The estimates do not depend on it.

    Returns
    -------
    EmpiricalBayes

    References
    ----------
    Morris, C. N. (1983). Parametric empirical Bayes inference: theory and applications. Journal of
        the American Statistical Association, 78.
    Kiefer, J. and Wolfowitz, J. (1956). Consistency of the maximum likelihood estimator in the
        presence of infinitely many incidental parameters. Annals of Mathematical Statistics, 27.
    Stephens, M. (2017). False discovery rates: a new deal. Biostatistics, 18.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> result = shrinkage.empirical_bayes([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
    >>> result.estimate.round(2)
    array([ 2.59, -0.24,  1.88,  3.3 ,  0.47])
    """
    check_loss(loss)
    check_choice("prior", prior, tuple(_PRIOR_NAMES))
    problem = read_problem(y, se, cov)
    unused, given = ("target", target) if prior == "npmle" else ("grid", grid)
    if given is not None:
        raise ModelError(f"{unused}= has no meaning for prior={prior!r}. Leave it out.")
    if prior != "normal" and problem.noise.cov is not None:
        raise ModelError(
            f"prior={prior!r} needs independent errors, and cov has correlations. Use "
            "prior='normal', or pass se to ignore them."
        )
    if prior == "normal":
        fit = fit_normal(problem, read_target("mean" if target is None else target, problem), loss)
    elif prior == "npmle":
        fit = fit_npmle(problem, grid, loss)
    else:
        fit_about = fit_point_normal if prior == "point_normal" else fit_scale_mixture
        fit = fit_about(problem, read_target(0 if target is None else target, problem), loss)
    return EmpiricalBayes(
        problem=problem,
        values=fit.mean,
        method=f"Empirical Bayes ({_PRIOR_NAMES[prior]} prior)",
        loss=loss,
        sure=fit.sure,
        tuning=fit.tuning,
        findings=fit.findings,
        rule=fit.rule,
        loglik=fit.loglik,
        variance=fit.variance,
        uncertainty=fit.uncertainty,
    )

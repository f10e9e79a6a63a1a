"""Empirical Bayes: fit a prior to all the estimates, and report each one's posterior."""

from typing import Any

from numpy.typing import ArrayLike

from ppmle.arguments import check_choice
from ppmle.errors import ModelError
from ppmle.shrinkage.bayes.normal_prior import fit_normal
from ppmle.shrinkage.bayes.npmle_prior import fit_npmle
from ppmle.shrinkage.bayes.point_normal_prior import fit_point_normal
from ppmle.shrinkage.bayes.posterior import EmpiricalBayes
from ppmle.shrinkage.bayes.scale_mixture_prior import fit_scale_mixture
from ppmle.shrinkage.estimators.target import read_target
from ppmle.shrinkage.problem import Loss, check_loss, read_problem

_PRIORS = ("normal", "point_normal", "scale_mixture", "npmle")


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
    Stephens, M. (2017). False discovery rates: a new deal.
        Biostatistics, 18.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> result = shrinkage.empirical_bayes([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
    >>> result.estimate.round(2)
    array([ 2.59, -0.24,  1.88,  3.3 ,  0.47])
    """
    check_loss(loss)
    check_choice("prior", prior, _PRIORS)
    problem = read_problem(y, se, cov)
    unused, given = ("target", target) if prior == "npmle" else ("grid", grid)
    if given is not None:
        raise ModelError(f"{unused}= has no meaning for prior={prior!r}. Leave it out.")
    if prior != "normal" and problem.noise.cov is not None:
        raise ModelError(
            f"prior={prior!r} needs independent errors, and cov has correlations. Use "
            "prior='normal', or pass se to ignore them."
        )
    if prior == "npmle":
        return fit_npmle(problem, grid, loss)
    if prior == "normal":
        return fit_normal(problem, read_target("mean" if target is None else target, problem), loss)
    fit_about = fit_point_normal if prior == "point_normal" else fit_scale_mixture
    return fit_about(problem, read_target(0 if target is None else target, problem), loss)

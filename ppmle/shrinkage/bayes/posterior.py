"""What each empirical Bayes prior hands back: a result whose posteriors are normal mixtures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, special

from ppmle.arguments import critical_z
from ppmle.shrinkage.result import Shrinkage

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture of normals for each entry. Arrays broadcast to (component, entry); sd may be 0."""

    weight: np.ndarray
    location: np.ndarray
    scale: np.ndarray

    def mean(self) -> np.ndarray:
        return np.sum(self.weight * self.location, axis=0)

    def variance(self) -> np.ndarray:
        return np.sum(self.weight * (self.scale**2 + (self.location - self.mean()) ** 2), axis=0)

    def at_most(self, x: Any) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (x - self.location) / self.scale
        # 0/0 is a point mass at x itself, which counts.
        return np.sum(self.weight * special.ndtr(np.where(np.isnan(z), np.inf, z)), axis=0)

    def false_sign_rate(self) -> np.ndarray:
        mirrored = Mixture(self.weight, -self.location, self.scale)
        return np.minimum(np.minimum(self.at_most(0.0), mirrored.at_most(0.0)), 1.0)

    def quantile(self, prob: float) -> np.ndarray:
        each = self.location + special.ndtri(prob) * self.scale + np.zeros_like(self.weight)
        if len(each) == 1:
            return each[0]
        matters = self.weight > 1e-14
        low = each.min(axis=0, where=matters, initial=np.inf)
        high = each.max(axis=0, where=matters, initial=-np.inf)
        for _ in range(36):
            middle = (low + high) / 2
            reached = self.at_most(middle) >= prob
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        # A quantile at a point mass is that point exactly, so that "contains zero" is reliable.
        held = (self.scale == 0) & (each >= low) & (each <= high)
        return np.where(held.any(axis=0), each.max(axis=0, where=held, initial=-np.inf), high)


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
    # The posterior under each hyperprior that intervals must allow for. It costs more than the fit.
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


def step_slope(
    variance: np.ndarray, se: np.ndarray, cross: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """d(posterior mean - y)/dy for each entry, with the prior refitted as y moves.

    By Tweedie's formula the step is se^2 d(loglik)/dy. Differentiating the likelihood equations
    adds se^2 c' H^-1 c, where `cross` holds each c = d^2 loglik / d(prior) dy as a column and H is
    the `information` of the prior's parameters that are not on a boundary.
    """
    refit = np.sum(cross * (_scaled_inverse(information) @ cross), axis=0)
    return variance / se**2 - 1 + se**2 * refit


def _scaled_inverse(information: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, with a rank that does not depend on the parameters' units."""
    size = np.sqrt(np.abs(np.diag(information)))
    outer = np.outer(*[np.where(size > 0, size, 1.0)] * 2)
    return linalg.pinvh(information / outer) / outer

"""What each empirical Bayes prior hands back: a fit, and posteriors that are normal mixtures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special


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


@dataclass(frozen=True, kw_only=True, eq=False)
class PriorFit:
    mean: np.ndarray
    variance: np.ndarray
    loglik: float
    sure: float
    tuning: Mapping[str, Any]
    # The posterior under each hyperprior that intervals must allow for. It costs more than the fit.
    uncertainty: Callable[[], tuple[Mixture, ...]]
    rule: Callable[[np.ndarray], np.ndarray] | None
    findings: tuple[str, ...] = ()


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

"""The scale on which a prediction is unbounded, so that its Wald limits stay where it can lie."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.prediction.rules import sobol_rule
from ppmle.numerics.objective import Flags, Floats

_PROBES = 32
_FAR = 30.0  # on a log or logit scale, as good as at the end


class Range(NamedTuple):
    """For each value. One that is neither `positive` nor a `share` may lie anywhere."""

    positive: Flags
    share: Flags  # between 0 and 1
    allowed: Flags  # false where the distribution's parameters have values that they cannot have

    @classmethod
    def whole_line(cls) -> "Range":
        return cls(np.zeros(1, bool), np.zeros(1, bool), np.ones(1, bool))

    @np.errstate(all="ignore")
    def limits(self, estimate: Floats, reach: Floats) -> Floats:
        """Wald's, on the logit scale for a share and on the log scale for a positive number."""
        reach = np.outer([-1.0, 1.0], reach)
        limits = estimate + reach
        if self.positive.any():
            limits = np.where(
                self.positive & (estimate > 0), estimate * np.exp(reach / estimate), limits
            )
            limits = np.where(self.positive, limits.clip(0), limits)
        if self.share.any():
            inside = expit(logit(estimate) + reach / (estimate * (1 - estimate)))
            ends = (estimate <= 0) | (estimate >= 1)
            limits = np.where(
                self.share, np.where(ends, (estimate + reach).clip(0, 1), inside), limits
            )
        return limits.T


@np.errstate(all="ignore")
def range_of(rowwise: RowWise) -> Range:
    """From the support of the distribution. A Deterministic is tried at far-flung parameters."""
    predicted, everywhere = rowwise.predicted, np.ones(rowwise.size, bool)
    law, centre = predicted.law, predicted.centre
    if rowwise.of == "cdf" or (rowwise.of == "mean" and law.is_categorical):
        return Range(everywhere, everywhere, everywhere)
    if law.is_scalar and law.graph("logp") is not None:
        gap = 1 if law.is_discrete else 1e-9
        below, above, far = (predicted.call("logp", centre, x)[0] for x in (-gap, 1 + gap, 1e6))
        # A support that only begins above 1 must not be taken for one that ends there.
        share = np.isneginf(below) & np.isneginf(above) & np.isneginf(far)
        flags = np.isneginf(below), share, ~np.isnan(below)
        return Range(*(np.broadcast_to(x, rowwise.shape).ravel() for x in flags))
    low, high = np.full(rowwise.size, np.inf), np.full(rowwise.size, -np.inf)
    for node in sobol_rule(max(centre.shape[-1], 1), _PROBES).nodes:
        values = predicted.call(
            "mean", centre + node[: centre.shape[-1]] * (_FAR + 3 * np.abs(centre))
        ).ravel()
        low, high = np.fmin(low, values), np.fmax(high, values)
    return Range(low >= 0, (low >= 0) & (high <= 1), everywhere)

"""The scale on which a prediction is unbounded, so that its Wald limits stay where it can lie."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ppmle.inference.prediction.rowwise import RowWise
from ppmle.numerics import univariate
from ppmle.numerics.objective import Flags, Floats

_PROBES = 32
_FAR = 30.0  # on a log or logit scale, as good as at the end
_ROUNDING = 1e-12


class Range(NamedTuple):
    """The ends between which each value lies."""

    low: Floats | float = -np.inf
    high: Floats | float = np.inf
    allowed: Flags | bool = True  # false where a parameter has a value that it cannot have

    @np.errstate(all="ignore")
    def limits(self, estimate: Floats, reach: Floats) -> Floats:
        """Wald's, on the logit scale between two ends, and on the log scale beside one."""
        reach = np.outer([-1.0, 1.0], reach)
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        if not (below | above).any():
            return (estimate + reach).T
        up, down = estimate - self.low, self.high - estimate
        limits = np.where(below, self.low + up * np.exp(reach / up), estimate + reach)
        if above.any():
            width = up + down
            between = self.low + width * expit(logit(up / width) + reach * width / (up * down))
            limits = np.where(
                above, np.where(below, between, self.high - down * np.exp(-reach / down)), limits
            )
        at_end = (up <= 0) | (down <= 0)
        return np.where(at_end, np.clip(estimate + reach, self.low, self.high), limits).T


@np.errstate(all="ignore")
def range_of(rowwise: RowWise) -> Range:
    """From the support of the distribution. A Deterministic is tried at far-flung parameters."""
    predicted, law = rowwise.predicted, rowwise.predicted.law
    if rowwise.of == "cdf" or (rowwise.of == "mean" and law.is_categorical):
        return Range(0.0, 1.0)
    if law.is_scalar and law.graph("logp") is not None:
        inside = np.nan_to_num(rowwise.estimate.reshape(len(rowwise.at), -1)[0], posinf=0, neginf=0)
        inside = inside.round().astype(np.int64) if law.is_discrete else inside

        def logp(values: np.ndarray) -> Floats:
            return predicted.call("logp", predicted.centre, values.reshape(predicted.cells)).ravel()

        (least, most), count = univariate.support(logp, inside), len(rowwise.at)
        return Range(
            np.tile(least, count), np.tile(most, count), np.tile(~np.isnan(logp(inside)), count)
        )
    low, high = np.full(rowwise.size, np.inf), np.full(rowwise.size, -np.inf)
    for predictors in predicted.scattered(_PROBES, _FAR):
        values = predicted.call("mean", predictors).ravel()
        low, high = np.fmin(low, values), np.fmax(high, values)
    positive = low >= -_ROUNDING
    return Range(
        np.where(positive, 0.0, -np.inf), np.where(positive & (high <= 1 + _ROUNDING), 1.0, np.inf)
    )

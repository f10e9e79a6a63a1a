"""What the replicates of one parameter at one n say, each figure with its Monte Carlo error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr
from scipy.stats import ks_1samp

from ppmle.numerics.objective import Flags, Floats

type Measured = tuple[float, float]
_NOTHING: Measured = (np.nan, np.nan)


@dataclass(frozen=True)
class Errors:
    """An estimator's errors, one for each replicate. Some may be infinite or NaN."""

    values: Floats
    limit_sd: float = np.nan  # what theory predicts

    @cached_property
    def finite(self) -> Floats:
        return self.values[np.isfinite(self.values)]

    @property
    def bias(self) -> Measured:
        return mean(self.finite)

    @property
    def sd(self) -> Measured:
        count = self.finite.size
        if count < 2:
            return _NOTHING
        return _root(mean((self.finite - self.finite.mean()) ** 2 * count / (count - 1)))

    @property
    def rmse(self) -> Measured:
        return _root(mean(self.finite**2))

    @property
    def median(self) -> Measured:
        """Infinite errors count, as they have a side. Its error comes from the order statistics."""
        ranked = np.sort(self.values[~np.isnan(self.values)])
        if ranked.size < 2:
            return _NOTHING
        reach = np.sqrt(ranked.size) * np.array([-1, 0, 1])  # two binomial sds
        low, middle, high = ranked[np.clip(ranked.size / 2 + reach, 0, ranked.size - 1).astype(int)]
        return float(middle), float(high - low) / 4 if np.isfinite(middle) else np.nan

    def efficiency(self, bound: Measured) -> Measured:
        """The bound's variance over the mean squared error."""
        rmse, error = self.rmse
        if not (rmse > 0 and bound[0] > 0):
            return _NOTHING
        value = (bound[0] / rmse) ** 2
        return value, 2 * value * float(np.hypot(error / rmse, bound[1] / bound[0]))

    @cached_property
    def standardised(self) -> Floats:
        """In increasing order: over the limiting sd or, with none, by their own mean and sd."""
        values = self.values[~np.isnan(self.values)]
        centre, scale = (0.0, self.limit_sd) if self.limit_sd > 0 else (self.bias[0], self.sd[0])
        return np.sort((values - centre) / scale) if scale > 0 else np.empty(0)

    @property
    def distance(self) -> Measured:
        """Kolmogorov's, of the standardised estimates from the standard normal.

        Its error comes from ten parts of the replicates, each standardised in the same way.
        """
        if self.standardised.size < 2:
            return _NOTHING
        values = self.values[~np.isnan(self.values)]
        tenths = values[: values.size // 10 * 10].reshape(10, -1)
        parts = [x for part in tenths if (x := replace(self, values=part).standardised).size > 1]
        error = mean(kolmogorov(np.array(parts)))[1] if parts else np.nan
        return float(kolmogorov(self.standardised)), error


def kolmogorov(samples: Floats, cdf: Callable[[Floats], Floats] = ndtr) -> Floats:
    """The largest gap between `cdf` and the distribution function along the last axis."""
    return ks_1samp(samples, cdf, method="asymp", axis=-1).statistic


def mean(values: Floats) -> Measured:
    if values.size < 2:
        return (float(values[0]), np.nan) if values.size else _NOTHING
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(values.size))


def share(events: Flags) -> Measured:
    value = float(events.mean())
    return value, float(np.sqrt(value * (1 - value) / events.size))


def covered_share(statistics: Floats, cutoff: float) -> Measured:
    """The share of all replicates whose interval holds the truth. Having none is a miss."""
    return _NOTHING if np.isnan(statistics).all() else share(statistics <= cutoff)


def _root(square: Measured) -> Measured:
    value = float(np.sqrt(square[0]))
    return value, square[1] / (2 * value) if value else 0.0

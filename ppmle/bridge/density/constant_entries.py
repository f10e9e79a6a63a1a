"""Entries that only rounding moves: a correlation matrix's diagonal, a zero-sum array's sum.

Left alone, each would get a standard error of 1e-16, and be profiled and judged as a parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppmle.numerics.objective import Flags, Floats


@dataclass(frozen=True)
class Constants:
    """Each entry's constant value, and how far rounding may take it: zero if it has none."""

    value: Floats | float = 0.0
    tolerance: Floats | float = 0.0

    def match(self, values: Floats) -> Flags:
        """Which of the values are their entry's constant. A probe can miss where one varies."""
        with np.errstate(invalid="ignore"):
            return np.abs(values - self.value) < self.tolerance


@np.errstate(invalid="ignore")
def find_constants(function: Callable[[Floats], Floats], size: int) -> Constants:
    """Probe `function`, which gives a row of entries for each point of this size."""
    points = np.random.default_rng(0).standard_normal((6, size))
    values, nudged = function(points), function(points * (1 + 1e-7))
    middle, largest = np.median(values, axis=0), np.abs(values).max(axis=0)
    level = np.ptp(values, axis=0) < 1e-14 * np.abs(middle)
    # Zero gives no scale. But a nudge redraws rounding, and barely moves a tiny real quantity.
    zero = (largest < 1e-12) & (np.abs(nudged - values).max(axis=0) > 0.01 * largest)
    tolerance = np.select([level, zero], [1e-14 * np.abs(middle), 1e-8], 0.0)
    return Constants(np.where(level, middle, 0.0), tolerance)

"""What each check measures in one observed variable's residuals.

All but the outliers are smooth tests (Neyman 1937): sums of polynomials of the residuals, scaled to
be independent standard normals if the residuals are.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ppmle.bridge.checking.latent_values import Given
from ppmle.bridge.checking.predictors import predictor_columns
from ppmle.bridge.checking.records import Record
from ppmle.bridge.checking.tails import Entrywise, Law, Tails
from ppmle.bridge.density.density import Density
from ppmle.inference.checking.residuals import expected_legendre, expected_powers, normal_scores
from ppmle.numerics.objective import Floats, Indices

_MOST_PREDICTORS = 10  # each one more dilutes the test
_ROWS_A_COLUMN = 5  # of a basis
_MOST_ROWS = 50_000  # of a basis; any pattern that matters shows in so many
_MOST_LAGS, _ROWS_A_LAG = 10, 20  # with more lags for so few rows, the chi-square rejects too often
_LEAST_ZEROS = 0.01  # expected: with fewer, and none seen, there is nothing to check
_LEAST_VARIANCE = 1e-6  # of the number of zeros, so that none expected and none seen is no NaN
FITTED = "the fitted value"


class Basis(NamedTuple):
    """Orthonormal polynomials of the ranks of the fitted value and of the predictors."""

    columns: Floats
    names: list[str]  # what each column is a polynomial of


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the checks of one variable hold fixed, from one data set to the next."""

    law: Law
    entries: Indices  # those that have a residual, each as often as its weight says
    binary: bool
    counts: bool  # whether it is a count that can be zero
    lags: int  # none, unless it is a series
    sampled: Indices  # those of `entries` that the bases cover
    trend: Basis
    spread: Basis

    @classmethod
    def of(
        cls, density: Density, record: Record, law: Law, given: Given, entries: Indices
    ) -> "Layout":
        y = given[law.value]
        counts = binary = False
        if isinstance(law, Entrywise) and law.discrete:
            none_below = not law.cdf(given, -1).any()
            binary = none_below and bool((law.cdf(given, 1) > 1 - 1e-12).all() and y.max() <= 1)
            at_stake = (y == 0).any() or law.cdf(given, 0).sum() > _LEAST_ZEROS
            can_be_zero = at_stake and not np.any(law.reached(given))
            counts = bool(none_below and can_be_zero and not binary)
        sampled = np.arange(entries.size)
        if entries.size > _MOST_ROWS:
            sampled = np.random.default_rng(0).choice(entries.size, _MOST_ROWS, replace=False)
        columns = [(FITTED, law.level(given)), *predictor_columns(density, law, y)]
        ranks = [
            (name or "a predictor", _ranks(np.ravel(x)[entries[sampled]]))
            for name, x in columns[: 1 + _MOST_PREDICTORS]
        ]
        return cls(
            law=law,
            entries=entries,
            binary=binary,
            counts=counts,
            lags=min(_MOST_LAGS, 1 + entries.size // _ROWS_A_LAG) * record.is_series,
            sampled=sampled,
            trend=_basis(ranks, 3),
            spread=_basis(ranks, 2),
        )

    def take(self, array: np.ndarray) -> np.ndarray:
        """The `entries` along a last axis, from the variable's shape or a batch of such."""
        batch = np.shape(array)[: np.ndim(array) - self.law.value.ndim]
        return np.reshape(array, (*batch, -1))[..., self.entries]

    def tails(self, tails: Tails) -> Tails:
        return Tails(*map(self.take, tails))

    def zeros(self, given: Given) -> tuple[np.ndarray, Floats]:
        """How many zeros there are, and each entry's chance of being one."""
        assert isinstance(self.law, Entrywise)
        seen = (self.take(given[self.law.value]) == 0).sum(axis=-1)
        return seen, self.take(self.law.cdf(given, 0))

    def components(self, tails: Tails, given: Given) -> dict[str, Floats]:
        """Each check's sums along a last axis. That of the outliers is the largest residual."""
        (z, square), legendre = expected_powers(tails), expected_legendre(tails)
        count = self.entries.size
        found = {}
        if not self.binary:  # the mean of a binary value is its whole distribution
            found["uniformity"] = legendre.sum(axis=-1).T / np.sqrt(count)
            found["dispersion"] = (square - 1).sum(axis=-1, keepdims=True) / np.sqrt(2 * count)
            if self.counts:
                seen, chances = self.zeros(given)
                spread = np.sqrt((chances * (1 - chances)).sum(axis=-1) + _LEAST_VARIANCE)
                found["zeros"] = ((seen - chances.sum(axis=-1)) / spread)[..., None]
            found["outliers"] = np.abs(normal_scores(tails, 0.5)).max(axis=-1, keepdims=True)
        found["trend"] = z[..., self.sampled] @ self.trend.columns
        if not self.binary:
            found["spread"] = legendre[1][..., self.sampled] @ self.spread.columns
        if lags := range(1, self.lags + 1):
            sums = [np.vecdot(z[..., k:], z[..., :-k]) / np.sqrt(count - k) for k in lags]
            scale = np.sqrt(count * (count + 2)) / (z**2).sum(axis=-1, keepdims=True)
            found["autocorrelation"] = scale * np.stack(sums, axis=-1)  # as Ljung and Box (1978)
        return {check: x for check, x in found.items() if x.size}


def _ranks(values: np.ndarray) -> Floats:
    """Between -1 and 1, so that no far value carries a test."""
    ranks = rankdata(np.arcsinh(np.nan_to_num(values)).astype(np.float32))  # ties survive rounding
    return (2 * ranks - 1) / ranks.size - 1


def _basis(ranks: list[tuple[str, Floats]], degree: int) -> Basis:
    """To this degree in the fitted value, and one less in each predictor, with no constant.

    A lone predictor orders the rows as the fitted value does, and gives its name to both.
    """
    (_, fitted), *predictors = ranks
    twins = [name for name, x in predictors if abs(x @ fitted) > 0.999999 * (x @ x)]
    wanted = [(next(iter(twins), FITTED), fitted**k) for k in range(1, degree + 1)]
    wanted += [(name, x**k) for k in range(degree - 1, 0, -1) for name, x in predictors]
    columns = np.full((fitted.size, 1), fitted.size**-0.5)
    names: list[str] = []
    for name, x in wanted:
        rest = x - columns @ (x @ columns)
        if rest @ rest > 1e-8 * x.size and len(names) < max(x.size // _ROWS_A_COLUMN, 1):
            columns, names = np.column_stack([columns, rest / np.linalg.norm(rest)]), [*names, name]
    return Basis(columns[:, 1:], names)

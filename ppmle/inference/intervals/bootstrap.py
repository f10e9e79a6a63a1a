"""The parametric and the case bootstrap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri, stdtrit

from ppmle.arguments import MonteCarlo, check_choice, critical_z, warn
from ppmle.errors import NotApplicable
from ppmle.formatting import listed
from ppmle.inference.information.clusters import Clusters, cluster_totals
from ppmle.inference.information.covariance import CovarianceType, fit_covariance
from ppmle.inference.information.scores import unit_scores
from ppmle.inference.resampling.refit import refit, replicate_estimates
from ppmle.inference.resampling.replicates import (
    Replicates,
    Units,
    map_replicates,
    resampled_batches,
    simulated_batches,
    why_no_sampler,
)
from ppmle.inference.solution.estimates import statuses
from ppmle.inference.solution.names import VarNames, entry_index, find_entries, limits_dataset
from ppmle.inference.solution.solve import Solution, at_jump, constant
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.pickling import portable
from ppmle.progress import methods_show_progress

METHODS = (None, "bca", "percentile", "basic")
_NO_SPREAD = 1e-4  # in standard errors: replicates this close differ by their searches' error


@portable
@methods_show_progress
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Bootstrap:
    """The replicates of `Fit.bootstrap`. One that ran off to infinity is kept, as infinite.

    Attributes
    ----------
    kind : {"parametric", "case"}
    estimates, statuses, findings
        The replicates, how many ended in each status, and what needs care.

    References
    ----------
    Efron (1987), "Better bootstrap confidence intervals", JASA 82.
    Davison and Hinkley (1997), Bootstrap Methods and their Application, chapter 5.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.5, 0.0, 2.0])
    ...     replicates = ppmle.fit_mle().bootstrap(reps=300, random_seed=1)
    >>> replicates.statuses
    {'ok': 300}
    >>> round(replicates.se()["mu"].item(), 1)
    0.5
    """

    kind: str
    solution: Solution
    values: Floats  # a row for each replicate, a column for each quantity
    outcomes: np.ndarray  # each replicate's status
    acceleration: Floats  # BCa's constant, for each quantity
    jumps: Flags  # quantities at a jump of the likelihood
    clusters: Clusters | None = None

    @property
    def estimates(self) -> xr.Dataset:
        """The replicates, along a dimension `rep`."""
        return self.solution.labels.dataset(self.values.copy(), ["rep"])

    @property
    def statuses(self) -> dict[str, int]:
        """How many replicates ended in each status."""
        return {str(k): int(n) for k, n in pd.Series(self.outcomes).value_counts().items()}

    @property
    def findings(self) -> tuple[str, ...]:
        """Plain sentences on replicates and quantities that need care."""
        return tuple(self._findings())

    def se(self) -> xr.Dataset:
        """The replicates' standard deviation: infinite if any replicate is.

        Returns
        -------
        xarray.Dataset
        """
        return self.solution.labels.dataset(self.moments()[1])

    def interval(
        self,
        method: str | None = None,
        *,
        ci_prob: float = 0.95,
        var_names: VarNames = None,
    ) -> xr.Dataset:
        """Confidence limits from the replicates.

        Parameters
        ----------
        method : {"bca", "percentile", "basic"}, optional
            By default BCa, and basic at a jump of the likelihood.
        ci_prob : float
        var_names : str or list of str, optional

        Returns
        -------
        xarray.Dataset
            With a last dimension `ci_bound`. NaN where the bootstrap gives no interval.
        """
        entries = find_entries(self.solution, var_names)
        return limits_dataset(self.solution.labels, entries, self.limits(entries, method, ci_prob))

    def summary(
        self,
        method: str | None = None,
        *,
        ci_prob: float = 0.95,
        var_names: VarNames = None,
    ) -> pd.DataFrame:
        """A table of the bootstrap's results.

        Parameters
        ----------
        method, ci_prob, var_names
            As for `interval`.

        Returns
        -------
        pandas.DataFrame
            A row for each entry: `estimate`, `bias`, `se`, `lower` and `upper`.
        """
        entries = find_entries(self.solution, var_names)
        estimate = self.solution.estimate[entries]
        mean, sd = (x[entries] for x in self.moments())
        lower, upper = self.limits(entries, method, ci_prob).T
        columns = {"estimate": estimate, "bias": mean - estimate, "se": sd}
        return pd.DataFrame(
            columns | {"lower": lower, "upper": upper}, index=entry_index(self.solution, entries)
        )

    def limits(self, entries: Indices, method: str | None, ci_prob: float) -> Floats:
        """The two limits of each entry, or NaN where the bootstrap gives none.

        Parameters
        ----------
        entries : ndarray
            Positions among the fit's entries.
        method, ci_prob
            As for `interval`.

        Returns
        -------
        ndarray
            Of shape (entries, 2).
        """
        check_choice("method", method, METHODS)
        z = self._critical(ci_prob) * np.array([-1.0, 1.0])
        if len(self.values) * (1 - ci_prob) < 2 - 1e-9:
            raise NotApplicable(
                f"{len(self.values)} replicates are too few for ci_prob={ci_prob}. Use at least "
                f"reps={round(2 / (1 - ci_prob))}, and ideally fifty times that."
            )
        if method in ("bca", "percentile") and self.jumps[entries].any():
            names = self._names(entries[self.jumps[entries]])
            raise NotApplicable(
                f"The likelihood jumps at the estimate of {names}, so replicates may all lie on "
                f"one side of it, and the {method} interval can miss "
                "the truth every time. Use method='basic', or the profile interval."
            )
        limits, failed = np.full((len(entries), 2), np.nan), int(self._failed.sum())
        for row, entry in enumerate(entries):
            estimate, values = self.solution.estimate[entry], self.values[:, entry]
            values = np.sort(values[~np.isnan(values)])
            if not self._valid[entry] or values.size < len(self.values) / 2:
                continue
            if method == "basic" or self.jumps[entry]:
                limits[row] = 2 * estimate - _quantiles(values, ndtr(-z), failed)
            elif method == "percentile":
                limits[row] = _quantiles(values, ndtr(z), failed)
            else:
                levels = _bca_levels(values, estimate, self.acceleration[entry], z)
                limits[row] = _quantiles(values, levels, failed)
        return limits

    def __repr__(self) -> str:
        from ppmle.report.fit.text import bootstrap_text

        return bootstrap_text(self)

    def _critical(self, ci_prob: float) -> float:
        """With clusters, the levels are widened as in Hesterberg's (2015) expanded percentile."""
        z = critical_z(ci_prob)
        if self.clusters is None:
            return z
        # Resamples stay within the clusters' range, which misses the median this often.
        if 2.0**-self.clusters.df > 1 - ci_prob:
            raise NotApplicable(
                f"{self.clusters.count} clusters are too few to resample for ci_prob={ci_prob}. "
                "Use the Wald interval, which allows for their number."
            )
        df = self.clusters.df
        return float(np.sqrt(1 + 1 / df) * stdtrit(df, (1 + ci_prob) / 2))

    @property
    def _failed(self) -> Flags:
        return self.outcomes == Status.NOT_CONVERGED

    @cached_property
    def _valid(self) -> Flags:
        """Replicates that cannot differ, though the likelihood is curved, measure nothing."""
        with np.errstate(invalid="ignore"):
            spread = np.fmax.reduce(self.values) - np.fmin.reduce(self.values)
        still = (spread < _NO_SPREAD * self.solution.se) & ~constant(self.solution)
        return (self.solution.state <= State.NONSMOOTH) & ~still & ~self._on_one_cluster

    @cached_property
    def _on_one_cluster(self) -> Flags:
        """Every resample that has such an estimate has the same cluster's errors in it."""
        if self.clusters is None:
            return np.zeros(self.solution.labels.size, bool)
        sandwich = fit_covariance(self.solution, CovarianceType("sandwich", self.clusters))
        return sandwich.rests_on_one_cluster(self.solution)

    def moments(self) -> tuple[Floats, Floats]:
        """Each quantity's mean and standard deviation over the replicates.

        Returns
        -------
        tuple of ndarray
        """
        finite = np.ma.masked_invalid(self.values)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(self.values, axis=0) / (~np.isnan(self.values)).sum(axis=0)
        sd = finite.std(axis=0, ddof=1).filled(np.nan)
        sd = np.where(np.isinf(self.values).any(axis=0), np.inf, sd)
        return np.where(self._valid, mean, np.nan), np.where(self._valid, sd, np.nan)

    def _names(self, entries: Indices) -> str:
        return listed(entry_index(self.solution, entries))

    def _findings(self) -> Iterator[str]:
        reps, shown = len(self.values), self.solution.density.parameters
        yield from self.clusters.cautions if self.clusters else ()
        if (alone := np.flatnonzero(self._on_one_cluster & shown)).size:
            yield f"There is no interval for {self._names(alone)}: too much rests on one cluster."
        if (withheld := np.flatnonzero(~self._valid & ~self._on_one_cluster & shown)).size:
            yield (
                f"The bootstrap is not valid for {self._names(withheld)}, as on a boundary or a "
                "ridge, and gives no interval. Use the profile interval."
            )
        kept = self.values[:, self._valid & shown]
        if infinite := np.isinf(kept).any(axis=1).sum():
            yield (
                f"{infinite:,} of {reps:,} replicates have an infinite estimate. They count in the "
                "intervals, and make standard errors infinite."
            )
        if undetermined := np.isnan(kept[~self._failed]).any(axis=1).sum():
            yield (
                f"{undetermined:,} of {reps:,} replicates left a parameter undetermined. They are "
                "left out wherever they have no estimate."
            )
        if failed := self._failed.sum():
            yield (
                f"{failed:,} of {reps:,} replicates did not converge. They count as lying beyond "
                "each limit, which is withheld if they alone fill its tail."
            )


def bootstrap(
    solution: Solution, kind: str | None, clusters: Clusters | None, monte_carlo: MonteCarlo
) -> Bootstrap:
    """Refit `reps` data sets, drawn from the fitted model or from the data."""
    check_choice("kind", kind, (None, "parametric", "case"))
    reps, density = monte_carlo.count(least=2), solution.density
    rng = monte_carlo.stream("bootstrap")
    kind = kind or (
        "case" if clusters is not None or why_no_sampler(density, solution.point) else "parametric"
    )
    jumps = at_jump(solution, np.arange(density.quantities.labels.size))
    _check_consistent(solution, kind, clusters, jumps)
    codes = None if clusters is None else clusters.codes
    batches: Iterator[Replicates] = (
        resampled_batches(density, codes, reps, rng)
        if kind == "case"
        else simulated_batches(density, solution.point, reps, rng)
    )

    def statistics(batch: Replicates) -> tuple[Floats, np.ndarray, Floats | None]:
        maxima, scores = refit(solution, batch), None
        estimates = replicate_estimates(batch, maxima, solution.fixed)
        if kind == "parametric":
            at_fit = np.tile(solution.point, (batch.count, 1))
            scores = batch.objective.value_and_grad(at_fit)[1] @ solution.cov_factor
        return estimates.estimate, statuses(maxima, estimates, density.parameters), scores

    values, outcomes, scores = map_replicates(
        statistics, batches, reps=reps, progressbar=monte_carlo.progressbar
    )
    result = Bootstrap(
        kind=kind,
        solution=solution,
        values=values,
        outcomes=outcomes,
        acceleration=_acceleration(solution, scores, codes),
        jumps=jumps,
        clusters=clusters,
    )
    if result.findings:
        warn(" ".join(result.findings))
    return result


def _check_consistent(
    solution: Solution, kind: str, clusters: Clusters | None, jumps: Flags
) -> None:
    if kind == "parametric" and clusters is not None:
        raise NotApplicable("cluster needs the case bootstrap: the model itself draws no clusters.")
    if solution.status == Status.NO_FINITE_MAXIMUM:
        raise NotApplicable(
            "The fit has no finite maximum, and its replicates would have none either. Use the "
            "profile interval, or bootstrap a fit with penalty='firth'."
        )
    on_boundary = solution.state == State.BOUNDARY
    culprits = np.flatnonzero((jumps | on_boundary) & solution.density.parameters)
    if kind == "case" and culprits.size:
        where = "at a jump of the likelihood" if jumps.any() else "on the boundary"
        raise NotApplicable(
            f"The case bootstrap is inconsistent here: {listed(entry_index(solution, culprits))} "
            f"is {where}, and resamples repeat that estimate far more often than new data would. "
            "Use the profile interval, or kind='parametric'."
        )


def _acceleration(solution: Solution, scores: Floats | None, codes: Indices | None) -> Floats:
    """A sixth of the skewness of each estimate's linear approximation (Efron 1987).

    That comes from the replicates' `scores` at the fit or, for cases, from each one's influence.
    """
    density = solution.density
    if scores is not None:
        weights, scale = np.ones(len(scores)), np.sqrt(len(scores))
    else:
        weights, scale = Units.of(density, clustered=True).weights(density), 1.0
        scores = unit_scores(density, solution.point, solution.cov_factor)
        if codes is not None:
            scores = cluster_totals(scores, weights, codes)
            weights = np.ones(len(scores))
    scores = scores - weights @ scores / weights.sum()
    acceleration = np.zeros(solution.estimates.se.shape[1])
    with np.errstate(all="ignore"):
        for entry in np.flatnonzero(solution.se > 0):
            influence = scores @ (solution.slopes[entry] @ solution.cov_factor)
            acceleration[entry] = weights @ influence**3 / (weights @ influence**2) ** 1.5
    return np.nan_to_num(acceleration * scale / 6)


def _bca_levels(values: Floats, estimate: float, acceleration: float, z: Floats) -> Floats:
    quartiles = _quantiles(values, np.array([0.25, 0.75]))
    slack = 1e-5 * np.nan_to_num(np.ptp(quartiles), posinf=0.0) + 1e-12 * abs(estimate)
    below = (np.mean(values < estimate - slack) + np.mean(values <= estimate + slack)) / 2
    bias = ndtri(np.clip(below, 0.5 / values.size, 1 - 0.5 / values.size))
    return ndtr(bias + (bias + z) / np.maximum(1 - acceleration * (bias + z), 1e-9))


def _quantiles(ordered: Floats, levels: Floats, failed: int = 0) -> Floats:
    """The (reps + 1) * level-th values. Next to an infinite one, the quantile is infinite.

    The `failed` replicates, which have no value, count as further out than any that has.
    """
    rank = (ordered.size + failed + 1) * levels - 1 - failed * (levels < 0.5)
    place = np.clip(rank, 0, ordered.size - 1).round(9)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    with np.errstate(invalid="ignore"):
        between = low + (place % 1) * (high - low)
    quantiles = np.where(np.isinf(low), low, np.where(np.isinf(high), high, between))
    return np.where((failed > 0) & (np.abs(rank - place) >= 1), np.nan, quantiles)

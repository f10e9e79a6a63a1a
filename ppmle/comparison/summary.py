"""Puts every method's numbers in one order of entries, and tabulates them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from ppmle.arguments import settle_seed, stream
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.space import Angles, within_half_a_turn
from ppmle.comparison.omissions import Rung
from ppmle.comparison.shrinkage import ShrunkArrays
from ppmle.formatting import unknown_name
from ppmle.inference.fit import Fit
from ppmle.inference.information.covariance import OBSERVED, CovarianceType
from ppmle.inference.solution.laplace import Laplace, draws_dataset
from ppmle.inference.solution.names import VarNames, name_list
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.posterior.approximations.nested import Approximation
from ppmle.posterior.columns import Columns
from ppmle.posterior.diagnostics import MOST_R_HAT, convergence_table

_QQ_LEVELS = ndtr(np.linspace(-2.4, 2.4, 25))
_BAND = 3.0  # standard errors: all 25 points stay inside about 95% of the time
_MOST_DIAGNOSED = 500
_AGREEING = 0.3  # standard errors of shift, plus the log of the ratio of spreads


@dataclass(frozen=True, kw_only=True)
class Quantiles:
    """One entry's Q-Q plot, with the band in which chance alone would keep it."""

    laplace: Floats
    posterior: Floats
    lower: Floats
    upper: Floats

    @property
    def within(self) -> bool:
        return bool(((self.lower <= self.posterior) & (self.posterior <= self.upper)).all())


@dataclass(frozen=True, kw_only=True, eq=False)
class Lineup:
    """Rows are the chosen `entries` of `labels`. A method that lacks a row has NaN there."""

    labels: Labels
    entries: Indices
    mle: Fit | None
    covariance_type: CovarianceType  # of the MLE's standard errors, wherever they appear
    map: Fit | None
    laplace: Laplace | None  # the Gaussian at the posterior's mode
    nested: Approximation | None = None
    top: Rung = Rung.POSTERIOR  # what the draws in `posterior` are of
    posterior: xr.Dataset | None = None
    diagnosed: pd.DataFrame | None = None  # the convergence of some of its entries, by name
    modes: int = 1  # of the posterior, as far as they were found
    shrunk: ShrunkArrays
    truth: Floats | None  # for each of the labels' entries, NaN where it is not known
    ci_prob: float
    seed: int

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index([self.labels.entries[i] for i in self.entries], name="parameter")

    def positions(self, solution: Solution) -> Indices:
        """Each row's entry among a solution's quantities, or -1."""
        own, found = solution.labels, np.full(self.labels.size, -1)
        for name in own.slices.keys() & self.labels.slices.keys():
            found[self.labels.slices[name]] = np.arange(own.size)[own.slices[name]]
        return found[self.entries]

    def spread(self, solution: Solution, values: Floats, rows: Indices | None = None) -> Floats:
        """Values whose last axis runs over a solution's quantities, for these rows or for all."""
        positions = self.positions(solution)[slice(None) if rows is None else rows]
        return np.where(positions >= 0, values[..., positions], np.nan)

    @cached_property
    def draws(self) -> Columns | None:
        """The posterior, of shape (chain, draw, rows). NaN for rows `between_modes`."""
        if (every := self.all_draws) is None:
            return None
        withheld = self.between_modes
        return Columns(lambda rows: np.where(withheld[rows], np.nan, every.read(rows)), every.shape)

    @cached_property
    def between_modes(self) -> Flags:
        """The rows whose draws weigh the posterior's modes only by where the chains began."""
        if self.all_draws is None or self.modes == 1:
            return np.zeros(len(self.entries), bool)
        r_hat = self.all_draws.summarise(lambda x: convergence_table(x)["r_hat"].to_numpy())
        return (r_hat > MOST_R_HAT) | (self.all_draws.shape[0] < self.modes)

    @cached_property
    def all_draws(self) -> Columns | None:
        """Like `draws`, with none withheld."""
        if (posterior := self.posterior) is None:
            return None
        shape, arrays = (posterior.sizes["chain"], posterior.sizes["draw"]), {}
        for name, own in self.labels.shapes.items():
            drawn = posterior[name].to_numpy() if name in posterior else np.nan
            arrays[name] = np.broadcast_to(drawn, shape + own).reshape(*shape, -1)
        for name, centre in self.angles.items():  # draws that were supplied lie between -pi and pi
            arrays[name] = within_half_a_turn(arrays[name], centre)
        return Columns.of(list(arrays.values())).chosen(self.entries)

    @property
    def angles(self) -> Angles:
        """Where every method centres each angle, so that all lie on one side of the cut at pi."""
        return next((fit.solution.angles for fit in (self.mle, self.map) if fit), {})

    @cached_property
    def nested_draws(self) -> Columns | None:
        """Of shape (chain, draw, rows)."""
        if self.top == Rung.NESTED and self.draws is not None:
            return self.draws
        if (nested := self.nested) is None:
            return None
        density, points = nested.density, nested.points[None]
        drawn = draws_dataset(density, points, keep_large=False, around=self.angles)
        arrays = [drawn[name].to_numpy() for name in density.quantities.labels.shapes]
        return Columns.of(arrays).chosen(self.entries)

    @cached_property
    def mle_laplace(self) -> Laplace | None:
        """The normal approximation at the MLE, with the covariance that its errors come from."""
        if self.mle is None or self.mle.status != Status.OK:
            return None
        solution = self.mle.solution
        if not self.covariance_type.is_observed:
            covariance = self.mle.cache.covariance(self.covariance_type)
            if np.isnan(covariance.usable_errors(solution)[solution.density.parameters]).any():
                return None
            best = replace(solution.maxima, cov_factor=covariance.cov_factor[None])
            solution = replace(solution, search=replace(solution.search, best=best))
        return Laplace(solution, settle_seed(stream(self.seed, "MLE's Laplace")))

    @property
    def reference(self) -> Laplace | None:
        """The approximation that the draws are held against. They know nothing of clusters."""
        return self.laplace or (self.mle_laplace if self.covariance_type.is_observed else None)

    @property
    def reference_rung(self) -> Rung:
        return Rung.GAUSSIAN if self.laplace else Rung.NORMAL

    @cached_property
    def summary(self) -> pd.DataFrame:
        columns = self._points()
        if self.laplace is not None:  # only its own quantities are drawn, which may be few
            normal = self._moments("laplace", Columns.of([self.laplace.values[None]]))
            columns |= {name: self.spread(self.laplace.solution, x) for name, x in normal.items()}
        else:
            columns |= self._moments("laplace", None)
        columns |= self._moments("posterior", self.draws)
        columns |= self._moments("nested", self.nested_draws)
        more = self.shrunk.columns(self.labels.size)
        more |= {} if self.truth is None else {"truth": self.truth}
        columns |= {name: values[self.entries] for name, values in more.items()}
        table = pd.DataFrame(columns, self.index)
        convergence = np.full((len(table), 3), np.nan)
        if self.top == Rung.NESTED and self.nested is not None:  # which has no chains to compare
            convergence[table["posterior_sd"] > 0, 1:] = self.nested.effective_draws
        elif self.all_draws is not None:
            rows = self._ranked(table)[:_MOST_DIAGNOSED]
            if self.diagnosed is not None and not self.angles:  # which are turned here
                convergence[rows] = self.diagnosed.reindex(self.index[rows]).to_numpy()
                rows = rows[np.isnan(convergence[rows, 0])]
            if rows.size:
                convergence[rows] = convergence_table(self.all_draws[:, :, rows]).to_numpy()
        table[["r_hat", "ess_bulk", "ess_tail"]] = convergence
        return table

    @cached_property
    def losses(self) -> pd.DataFrame:
        """Each method's squared error, summed over each variable's rows that have a true value."""
        if self.truth is None:
            return pd.DataFrame(index=pd.Index([], name="variable"))
        table, owners = self.summary, np.array(self.labels.owners)[self.entries]
        centres = table[["mle", "map", "laplace_mean", "posterior_mean"]]
        centres = centres.rename(columns=lambda name: name.removesuffix("_mean"))
        for key in self.shrunk.risks().columns.drop("mle", errors="ignore"):
            # A method that shrinks part of an array leaves the rest at the MLE.
            reached = table[key].notna().groupby(owners).transform("any")
            centres[key] = np.where(table[key].isna() & reached, table["mle"], table[key])
        known = table["truth"].notna().to_numpy()
        errors = centres.sub(table["truth"].to_numpy(), axis=0)[known] ** 2
        grouped = errors.groupby(pd.Index(owners[known], name="variable"), sort=False)
        return grouped.sum().where(grouped.count().eq(grouped.size(), axis=0))

    def shrinkage_losses(self, name: str) -> dict[str, float]:
        """The Bayesian methods' squared errors, over the entries of an array that were shrunk."""
        truth = self.shrunk.arrays[name].truth
        rows = self.summary[np.isin(self.entries, self.shrunk.entries[name])]
        if truth is None or len(rows) != len(truth):
            return {}
        errors = rows[["map", "laplace_mean", "posterior_mean"]].sub(rows["truth"], axis=0)
        return (errors**2).sum(skipna=False).dropna().to_dict()

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """From the MLE to the posterior mean, in the MLE's standard errors."""
        table = self.summary
        se = table["mle_se"].where(table["mle_se"] > 0)
        columns = {
            "gap": table["posterior_mean"] - table["mle"],
            "prior_pull": table["map"] - table["mle"],
            "skew": table["posterior_mean"] - table["map"],
            "mc_error": table["posterior_sd"] / np.sqrt(table["ess_bulk"]),
        }
        return pd.DataFrame(
            {name: x.to_numpy() / se.to_numpy() for name, x in columns.items()}, self.index
        )

    @cached_property
    def distances(self) -> pd.DataFrame:
        """Those of the `reference`."""
        return self.distances_of(self.reference_rung)

    def distances_of(self, rung: Rung) -> pd.DataFrame:
        """The largest gap between the draws' distribution function and an approximation's."""
        values = np.full((len(self.index), 2), np.nan)
        for row in np.flatnonzero(self._sizes > 0).tolist():
            if (samples := self._samples(row, rung)) is not None:
                drawn, normal, size = samples
                steps = np.arange(len(drawn) + 1) / len(drawn)
                below = np.searchsorted(normal, drawn) / len(normal)
                gap = np.maximum(steps[1:] - below, below - steps[:-1]).max()
                values[row] = gap, 1.36 / np.sqrt(size)  # Kolmogorov's 95% point
        return pd.DataFrame(values, self.index, ["distance", "distance_by_chance"])

    def quantiles(self, row: int) -> Quantiles | None:
        """The band follows the effective sample size, and so allows for autocorrelation."""
        if (samples := self._samples(row, self.reference_rung)) is None:
            return None
        drawn, normal, size = samples
        reach = _BAND * np.sqrt(_QQ_LEVELS * (1 - _QQ_LEVELS) / size)
        lower, upper = (np.quantile(normal, np.clip(_QQ_LEVELS + k * reach, 0, 1)) for k in (-1, 1))
        return Quantiles(
            laplace=np.quantile(normal, _QQ_LEVELS),
            posterior=np.quantile(drawn, _QQ_LEVELS),
            lower=lower,
            upper=upper,
        )

    def rows_named(self, var_names: VarNames) -> Indices | None:
        """The rows of these variables or entries, or None if none is named."""
        if (names := name_list(var_names)) is None:
            return None
        rows = pd.Index(self.entries).get_indexer(pd.unique(self.labels.find(names)))
        if (rows < 0).all():
            raise unknown_name("var_names", names[0], list(self.index), "compared entry")
        return rows[rows >= 0]

    def focus(self, count: int) -> Indices:
        """The rows that matter most, in the model's order."""
        return np.sort(self._ranking[np.isin(self._ranking, self.main_rows)][:count])

    @cached_property
    def fitted_rows(self) -> Indices:
        """The rows that are functions of the likelihood's parameters."""
        return np.flatnonzero(self.positions(self.mle.solution) >= 0 if self.mle else [])

    @property
    def fitted_entries(self) -> Indices:
        """Where `fitted_rows` lie among the MLE's quantities."""
        return self.positions(self.mle.solution)[self.fitted_rows] if self.mle else self.fitted_rows

    @cached_property
    def main_rows(self) -> Indices:
        """Of the `distinct_rows`, all but the group effects, unless there is nothing else."""
        fitted = np.intersect1d(self.fitted_rows, self.distinct_rows)
        return fitted if fitted.size else self.distinct_rows

    @cached_property
    def distinct_rows(self) -> Indices:
        """All but the lower triangle of a symmetric matrix, and a diagonal that is constant."""
        table, rows = self.summary, np.full(self.labels.size, -1)
        values = table[["mle", "mle_se", "map", "laplace_lower", "posterior_mean"]].to_numpy()
        constant = ((table["mle_se"] == 0) | (table["posterior_sd"] < 1e-12)).to_numpy()
        rows[self.entries], kept = np.arange(len(table)), np.ones(len(table), bool)
        for name, shape in self.labels.shapes.items():
            if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 2:
                continue
            own = rows[self.labels.slices[name]].reshape(shape)
            mirror = own.swapaxes(-1, -2)
            both, below = (own >= 0) & (mirror >= 0), np.tri(shape[-1], k=-1, dtype=bool)
            if np.allclose(values[own[both]], values[mirror[both]], 1e-7, 0, equal_nan=True):
                kept[own[both & (below | ((own == mirror) & constant[own]))]] = False
        return np.flatnonzero(kept) if kept.any() else np.arange(len(table))

    @cached_property
    def _ranking(self) -> Indices:
        return self._ranked(self.summary)

    def _ranked(self, table: pd.DataFrame) -> Indices:
        """Each variable's entry on which the methods differ most, then the rest by difference.

        Entries with an MLE come before group effects, and constants and repeats are left out.
        """
        mle, se, mode, mean, sd = (
            table[name].to_numpy()
            for name in ("mle", "mle_se", "map", "posterior_mean", "posterior_sd")
        )
        owners = np.array(self.labels.owners)[self.entries]
        with np.errstate(all="ignore"):
            other = np.where(np.isnan(mean), mode, mean)
            apart = np.nan_to_num(np.abs(other - mle) / se) + np.nan_to_num(np.abs(np.log(sd / se)))
            apart += np.nan_to_num(np.abs(np.asarray(table.get("james_stein", mle)) - mle) / se)
            # Where the methods agree, the estimates furthest from zero come first. Comparable
            # entries, as those that were shrunk are, stand out from their centre instead.
            shrunk = np.isfinite(np.asarray(table.get("james_stein", np.nan * mle)))
            centre = pd.Series(np.where(shrunk, mle, 0.0)).groupby(owners).transform("median")
            size = np.abs((mle - np.where(shrunk, centre, 0.0)) / se)
            apart = np.where(apart > _AGREEING, apart, -1 / (1 + size))
            fitted = self.positions(self.mle.solution) >= 0 if self.mle else np.zeros(len(se), bool)
            outlying = np.nan_to_num(np.abs(other - np.median(other)) / sd)
            constant = (se == 0) | (sd <= 1e-14 * np.abs(mean))
        score = pd.Series(np.where(fitted, np.where(se > 0, apart, np.inf), outlying))
        leads = score.mask(constant).groupby(owners).rank(method="first", ascending=False) == 1
        order = np.lexsort((-score, ~leads, ~fitted))
        # A Deterministic that only repeats another quantity says nothing new.
        drawn = table[["posterior_mean", "posterior_sd", "laplace_lower", "laplace_upper"]]
        repeated = (drawn.duplicated() & drawn.notna().any(axis=1)).to_numpy()
        return order[~(constant | repeated)[order]]

    def _samples(self, row: int, rung: Rung) -> tuple[Floats, Floats, float] | None:
        """Sorted draws of the posterior and of an approximation, and their joint effective size."""
        if self.draws is None or rung not in self._approximations:
            return None
        (values, columns, effective), size = self._approximations[rung], self._sizes[row]
        if columns[row] < 0 or not size > 0 or self.between_modes[row]:
            return None
        drawn, normal = self.draws[:, :, row], values[:, :, columns[row]]
        drawn, normal = np.sort(drawn, axis=None), np.sort(normal, axis=None)
        return drawn, normal, 1 / (1 / min(size, len(drawn)) + 1 / effective)

    @cached_property
    def _sizes(self) -> Floats:
        return self.summary[["ess_bulk", "ess_tail"]].min(axis=1).to_numpy()

    @cached_property
    def _approximations(self) -> dict[Rung, tuple[Columns, Indices, float]]:
        """Each one's draws, the column of each row among them, and their effective number."""
        normal = self.mle_laplace if self.covariance_type.is_observed else None
        found = {
            rung: (Columns.of([x.values[None]]), self.positions(x.solution), float(len(x.values)))
            for rung, x in ((Rung.NORMAL, normal), (Rung.GAUSSIAN, self.laplace))
            if x is not None
        }
        if self.top == Rung.POSTERIOR and self.nested and self.nested_draws is not None:
            rows = np.arange(len(self.index))
            found[Rung.NESTED] = self.nested_draws, rows, self.nested.effective_draws
        return found

    def _points(self) -> dict[str, Floats]:
        mle, se, reach = self._wald(self.mle, self.covariance_type)
        mode, mode_se, _ = self._wald(self.map, OBSERVED)
        limits = {"mle_lower": mle - reach, "mle_upper": mle + reach}
        return {"mle": mle, "mle_se": se} | limits | {"map": mode, "map_se": mode_se}

    def _wald(self, fit: Fit | None, wanted: CovarianceType) -> Floats:
        """Three rows: the estimates, their standard errors and their intervals' half-widths."""
        if fit is None:
            return np.full((3, len(self.index)), np.nan)
        solution, covariance = fit.solution, fit.cache.covariance(wanted)
        errors = covariance.usable_errors(solution), covariance.half_widths(solution, self.ci_prob)
        return self.spread(solution, np.stack([solution.estimate, *errors]))

    def _moments(self, name: str, draws: Columns | None) -> dict[str, Floats]:
        @np.errstate(all="ignore")
        def moments(values: Floats) -> Floats:
            pooled = values.reshape(-1, values.shape[2])
            limits = np.quantile(pooled, [(1 - self.ci_prob) / 2, (1 + self.ci_prob) / 2], axis=0)
            return np.stack([pooled.mean(axis=0), pooled.std(axis=0), *limits])

        found = draws.summarise(moments) if draws else np.full((4, len(self.index)), np.nan)
        names = (f"{name}_{moment}" for moment in ("mean", "sd", "lower", "upper"))
        return dict(zip(names, found, strict=True))

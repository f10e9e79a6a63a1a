"""The MLE, the MAP, the posterior and its approximations, side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import MonteCarlo, muted
from ppmle.bridge.density.density import Density
from ppmle.comparison import storage
from ppmle.comparison.deferred.details import (
    MOST_PROFILED,
    Details,
    ModelSource,
    gather_details,
    profiles,
)
from ppmle.comparison.deferred.posterior_checks import PosteriorChecks, check_posterior
from ppmle.comparison.extras import Extras, tabulate_tests
from ppmle.comparison.interval_choice import WALD_MISSES, Advice
from ppmle.comparison.ladder import ladder_table
from ppmle.comparison.omissions import Omissions, Rung
from ppmle.comparison.summary import Lineup
from ppmle.comparison.verdict import Verdict, reach_verdict
from ppmle.files import check_writable
from ppmle.formatting import json_ready
from ppmle.inference.fit import Fit
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.information.covariance import CovarianceType
from ppmle.inference.solution.laplace import Importance, Laplace, draws_dataset, laplace_tree
from ppmle.inference.solution.names import VarNames
from ppmle.inference.zero_tests import exponentiated
from ppmle.netcdf import write_tree
from ppmle.numerics.objective import Indices
from ppmle.pickling import portable
from ppmle.posterior.approximations.nested import Approximation
from ppmle.posterior.diagnostics import Diagnostics
from ppmle.progress import progress
from ppmle.runtime import aside, side_by_side

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppmle.bridge.prepared import Prepared
    from ppmle.shrinkage import CovarianceComparison, ShrinkageComparison

SAVED_SUFFIXES = (".html", ".nc")
MOST_TABLED = 30  # rows


@portable
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison:
    """The MLE, the MAP, the posterior and its approximations. `compare` makes one.

    Printing it, and reading its tables, fits nothing more. The first `save` or `to_datatree` runs
    the further checks that a page shows, such as profiles and a short study, and keeps them.

    Attributes
    ----------
    mle, map : Fit or None
    posterior : DataTree or None
        ArviZ's groups.
    omitted : dict
        The reason for each part that is None, or that was asked for and left out.
    verdict : str
        What holds, and what to quote.
    random_seed : int
        The seed that gives this comparison again.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model():
    ...     _ = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[0, 1, 0, 2, 1, 0])
    ...     comparison = ppmle.compare(posterior=False, reps=0)
    >>> comparison.intervals().loc["rate", "quote"]
    'rstar'
    >>> comparison.omitted
    {'posterior': 'Sampling was switched off.'}
    """

    prepared: "Prepared"
    lineup: Lineup
    posterior: xr.DataTree | None
    density: Density | None  # the posterior's, on the data as they were
    diagnostics: Diagnostics | None
    advice: Advice | None
    importance: Importance | None
    sampling_evaluations: float  # of the density; NaN unless ppmle's own sampler ran
    extras: Extras
    omissions: Omissions
    prior: str  # "declared" or "flat"
    keywords: Mapping[str, str]  # of the call, as text, where they are not the defaults
    monte_carlo: MonteCarlo
    exponentiated: tuple[str, ...] = ()  # the entries of `ratios`
    # What `details` covers. The command line sets these.
    source: ModelSource | None = None
    short_study: bool = True

    @cached_property
    def details(self) -> Details:
        """The further results that the page and the saved file show."""
        return gather_details(self)

    @cached_property
    def posterior_checks(self) -> PosteriorChecks:
        """The predictive check, LOO and the sensitivity to the priors."""
        return check_posterior(self)

    @property
    def trusts_posterior(self) -> bool:
        """Whether any draws are fit to use."""
        return not (self.diagnostics.failed if self.diagnostics else self.findings)

    @cached_property
    def tabled_rows(self) -> Indices:
        """The rows of the summary that every table shows: all, or those that matter most."""
        if len(rows := self.lineup.main_rows) <= MOST_TABLED:
            return rows
        doubted = self.least_normal(MOST_PROFILED)
        unions = (np.union1d(doubted, self.lineup.focus(n)) for n in range(MOST_TABLED, 0, -1))
        return next(rows for rows in unions if len(rows) <= MOST_TABLED)

    @property
    def omitted(self) -> dict[str, str]:
        """The reason for each part that was left out."""
        return dict(self.omissions.reasons)

    @property
    def random_seed(self) -> int:
        """The seed that gives this comparison again."""
        return self.monte_carlo.seed

    @property
    def covariance_type(self) -> CovarianceType:
        """Of the MLE's standard errors in every table: clustered, or from the curvature."""
        return self.lineup.covariance_type

    @property
    def mle(self) -> Fit | None:
        """The maximum-likelihood fit."""
        return self.lineup.mle

    @property
    def map(self) -> Fit | None:
        """The posterior mode."""
        return self.lineup.map

    @property
    def laplace(self) -> Laplace | None:
        """The Gaussian at the posterior's mode."""
        return self.lineup.laplace

    @property
    def nested(self) -> Approximation | None:
        """The nested approximation, with its checks and the log marginal likelihood."""
        return self.lineup.nested

    @property
    def findings(self) -> tuple[str, ...]:
        """Whatever casts doubt on the draws in `posterior`."""
        source = self.nested if self.lineup.top == Rung.NESTED else self.diagnostics
        return source.findings if source else ()

    @property
    def shrinkage(self) -> Mapping[str, "ShrinkageComparison"]:
        """By name, each array that was shrunk, with its own verdict, tables and figures."""
        return self.lineup.shrunk.arrays

    @property
    def covariances(self) -> Mapping[str, "CovarianceComparison"]:
        """The covariance estimators, for each observed multivariate normal that leaves it free."""
        return self.lineup.shrunk.covariances

    @property
    def ci_prob(self) -> float:
        """The probability of every interval."""
        return self.lineup.ci_prob

    @property
    def verdict(self) -> str:
        """What holds, and what to quote."""
        return str(self.judgement)

    @cached_property
    def judgement(self) -> Verdict:
        """The verdict's sentences by topic, and `.approved`."""
        return reach_verdict(self)

    @property
    def model_test(self) -> Test | None:
        """The information-matrix test, where it applies and is affordable."""
        return self.advice.model_test if self.advice else None

    @property
    def pareto_k(self) -> float:
        """Of the Gaussian at the mode as a proposal for the posterior. Above 0.7 is poor."""
        return np.nan if self.importance is None else self.importance.pareto_k

    def summary(self) -> pd.DataFrame:
        """A row for each entry, with every method's estimate, spread and interval.

        Returns
        -------
        pandas.DataFrame
        """
        return self.lineup.summary.copy()

    def intervals(self) -> pd.DataFrame:
        """For each entry with an MLE: is Wald's interval `approved`, and which one to `quote`.

        Returns
        -------
        pandas.DataFrame
        """
        if self.advice is None:
            return pd.DataFrame(index=self.lineup.index[:0])
        return self.advice.table.set_axis(self.lineup.index[self.lineup.fitted_rows])

    def ratios(self) -> pd.DataFrame:
        """The rows of `intervals` that `exponentiate=` chose, as odds, rate or time ratios.

        Returns
        -------
        pandas.DataFrame
            The `estimate`, its `lower` and `upper` limits, and their kind (`quote`).
        """
        table = self.intervals().filter(["estimate", "lower", "upper", "quote"])
        table = table[table.index.isin(self.exponentiated)]
        return exponentiated(table, np.ones(len(table), bool))

    def normality(self) -> pd.DataFrame:
        """The profile's departure from the Wald line, and the posterior's from the Gaussian.

        Returns
        -------
        pandas.DataFrame
        """
        names = ["bend", *WALD_MISSES]
        table = pd.DataFrame(np.nan, self.lineup.index, pd.Index(names))
        if self.advice is not None:
            table.iloc[self.lineup.fitted_rows] = self.advice.table[names].to_numpy()
        return table.assign(**self.lineup.distances[["distance", "distance_by_chance"]])

    def ladder(self) -> pd.DataFrame:
        """Each approximation's `distance` from the posterior, and its cost in `evaluations`.

        Returns
        -------
        pandas.DataFrame
        """
        return self._ladder.copy()

    @cached_property
    def _ladder(self) -> pd.DataFrame:
        return ladder_table(
            self.lineup, self.importance, self.sampling_evaluations, trusted=self.trusts_posterior
        )

    def gaps(self) -> pd.DataFrame:
        """Posterior mean minus MLE, in standard errors: `prior_pull` + `skew`, +- `mc_error`.

        Returns
        -------
        pandas.DataFrame
        """
        return self.lineup.gaps.copy()

    def tests(self) -> pd.DataFrame:
        """The tests that were asked for, and the information-matrix test.

        Returns
        -------
        pandas.DataFrame
        """
        return tabulate_tests([*self.extras.tests, *filter(None, [self.model_test])])

    def marginal_effects(self) -> pd.DataFrame:
        """The average slopes and contrasts that were asked for, of the MLE.

        Returns
        -------
        pandas.DataFrame
            The columns of `Fit.slopes`, what each is an effect on (`of`), and the `method`.
        """
        return self.extras.marginal_effects.copy()

    def loo(self) -> pd.DataFrame:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling, as one row.

        It is computed on first use, and is empty where it does not apply.

        Returns
        -------
        pandas.DataFrame
            `elpd`, `se` and `p` as in `az.loo`, `looic` on AIC's scale, and whether it is
            `reliable`.

        References
        ----------
        Vehtari, Gelman and Gabry (2017), Statistics and Computing 27, 1413-1432.
        """
        return self.posterior_checks.loo.copy()

    def prior_sensitivity(self) -> pd.DataFrame:
        """How far each posterior moves when the `prior` or the `likelihood` is power-scaled.

        It is computed on first use, and is empty where it does not apply.

        Returns
        -------
        pandas.DataFrame
            As `az.psense_summary`, for the rows that the page shows.

        References
        ----------
        Kallioinen, Paananen, Bürkner and Vehtari (2024), Statistics and Computing 34, 57.
        """
        return self.posterior_checks.sensitivity.copy()

    def checks(self) -> pd.DataFrame:
        """The MLE's checks of fit, as `Fit.check` gives them. Empty where they do not apply.

        Returns
        -------
        pandas.DataFrame
        """
        checks = self.advice.checks if self.advice else None
        return pd.DataFrame() if checks is None else checks.copy()

    def risks(self) -> pd.DataFrame:
        """For each array that was shrunk, each method's estimated total squared error (SURE).

        Returns
        -------
        pandas.DataFrame
        """
        return self.lineup.shrunk.risks()

    def losses(self) -> pd.DataFrame:
        """For each variable in `truth=`, each method's realised total squared error.

        Returns
        -------
        pandas.DataFrame
        """
        return self.lineup.losses.copy()

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of the comparison, by name.

        Returns
        -------
        dict of DataFrame
        """
        names = (
            "summary",
            "intervals",
            "normality",
            "ladder",
            "gaps",
            "tests",
            "risks",
            "losses",
            "marginal_effects",
            "ratios",
        )
        return {name: getattr(self, name)() for name in (*names, "checks")}

    def draws(self, *, points: bool = False) -> dict[str, xr.DataTree]:
        """Each method's draws in one shape, as ArviZ's plots take them.

        Parameters
        ----------
        points : bool
            Add James-Stein's estimates as constant draws, which suit a forest but no density.

        Returns
        -------
        dict of DataTree
        """
        sizes = self.lineup.posterior.sizes if self.lineup.posterior else {"draw": 1000, "chain": 4}
        normals = {"MLE": self.lineup.mle_laplace, "Laplace": self.laplace}
        trees = {
            name: laplace_tree(x.solution, sizes["draw"], sizes["chain"], x.seed, keep_large=False)
            for name, x in normals.items()
            if x is not None
        }
        shape, lineup = (sizes["chain"], sizes["draw"]), self.lineup
        if self.nested is not None and lineup.top == Rung.POSTERIOR:
            density = self.nested.density
            drawn = np.resize(self.nested.points, (*shape, density.space.size))
            dataset = draws_dataset(density, drawn, keep_large=False, around=lineup.angles)
            trees["nested"] = xr.DataTree.from_dict({"posterior": dataset})
        trees |= {} if self.posterior is None else {"posterior": self.posterior}
        return trees | lineup.shrunk.draws(lineup.labels, shape, self.random_seed, points=points)

    def plot_densities(self, var_names: VarNames = None) -> "Figure":
        """The posterior over its approximations, with the MLE and the MAP.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables or entries. By default, the few on which the methods differ most.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._figure("densities", var_names)

    def plot_forest(self, var_names: VarNames = None) -> "Figure":
        """Every method's interval, in standard errors from the MLE.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables or entries. By default, the few on which the methods differ most.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._figure("forest", var_names)

    def plot_pairs(self, var_names: VarNames = None) -> "Figure":
        """Joint contours of the most dependent pairs.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables or entries. By default, the few on which the methods differ most.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._figure("pairs", var_names)

    def plot_qq(self, var_names: VarNames = None) -> "Figure":
        """Quantiles of the draws against those of the Gaussian at the mode.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables or entries. By default, the few on which the methods differ most.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._figure("qq", var_names)

    def plot_gaps(self, var_names: VarNames = None) -> "Figure":
        """The way from each MLE to its posterior mean.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables or entries. By default, the few on which the methods differ most.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._figure("gaps", var_names)

    def plot_profiles(self, var_names: VarNames = None) -> "Figure":
        """The signed root of each profile, against the Wald line.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables or entries. By default, the few on which the methods differ most.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from ppmle.report.comparison.normality import signed_roots

        rows = self.lineup.rows_named(var_names)
        rows = self.least_normal(MOST_PROFILED) if rows is None else rows
        return signed_roots(self, profiles(self, rows)).figure

    def _figure(self, kind: str, var_names: VarNames) -> "Figure":
        from ppmle.report.comparison.subject import comparison_plot

        with progress("Drawing", shown=self.monte_carlo.progressbar):
            return comparison_plot(self, kind, var_names).figure

    def to_datatree(self) -> xr.DataTree:
        """The draws and the tables, as `save` writes them to a .nc file.

        Returns
        -------
        xarray.DataTree
        """
        return storage.as_tree(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for `json.dumps`. NaN is None, and infinities are "inf" and "-inf".

        Returns
        -------
        dict
        """
        to_dict = partial(Fit.to_dict, ci_prob=self.ci_prob)
        with muted():  # `compare` has warned of few clusters
            fits = {
                name: fit and to_dict(fit, cluster=self.covariance_type.clusters)
                for name, fit in (("mle", self.mle), ("firth", self.extras.firth))
            }
        tables = self.tables() | self.extras.tables()
        values = {
            "verdict": self.verdict,
            "approved": self.judgement.approved,
            **{k: getattr(self, k) for k in ("ci_prob", "prior", "random_seed", "pareto_k")},
            "omitted": self.omitted,
            **fits,
            "map": self.map and to_dict(self.map),
            "shrinkage": {k: x.to_dict(entries=False) for k, x in self.shrinkage.items()},
            "covariances": {k: x.summary().to_dict("index") for k, x in self.covariances.items()},
            "nested": self.nested and self.nested.checks,
            "sampling": self.diagnostics
            and {k: x for k, x in vars(self.diagnostics).items() if k != "table"},
            **{
                k: x.reset_index(drop=not x.index.name).to_dict("records")
                for k, x in tables.items()
            },
        }
        return json_ready(values)

    def save(self, path: str | PathLike, *, title: str | None = None) -> Path:
        """Write one self-contained page, or a file that ArviZ and `load` open.

        Parameters
        ----------
        path : str or Path
            It ends in .html or .nc. If writing fails, an earlier file stays whole.
        title : str, optional
            Of the page.

        Returns
        -------
        Path
        """
        path = check_writable(Path(path), suffixes=SAVED_SUFFIXES)
        with progress("Saving", shown=self.monte_carlo.progressbar), side_by_side():
            _ = self.tabled_rows  # which both of these read
            with aside(lambda: self.posterior_checks) as checked:
                _ = self.details, checked()
            if path.suffix.lower() == ".nc":
                write_tree(self.to_datatree(), path)
                return path
            from ppmle.report.comparison.page import save_page

            return save_page(self, path, title)

    @staticmethod
    def load(path: str | PathLike) -> storage.SavedComparison:
        """Read a .nc file that `save` wrote, in this format version or an earlier one.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        SavedComparison
            The verdict, the tables and the draws, with no model behind them.
        """
        return storage.SavedComparison(storage.FORMAT.read(path))

    def __repr__(self) -> str:
        from ppmle.report.comparison.tables import comparison_blocks
        from ppmle.report.page.text import as_text

        return as_text(comparison_blocks(self))

    def _repr_html_(self) -> str:
        from ppmle.report.comparison.tables import comparison_blocks
        from ppmle.report.page.text import as_html

        return as_html(comparison_blocks(self))

    def least_normal(self, most: int) -> Indices:
        """Of the rows that have an MLE and vary, the `most` least normal, then largest.

        Parameters
        ----------
        most : int
            How many rows to choose.

        Returns
        -------
        ndarray
            Positions in `summary()`.
        """
        if self.advice is None:
            return self.lineup.fitted_rows
        table = self.advice.table
        size = table["estimate"].abs() / (table["upper"] - table["lower"])
        weight = size.where(table["approved"], table["bend"])
        order = np.lexsort((-weight.fillna(np.inf), table["approved"]))
        distinct = np.isin(self.lineup.fitted_rows, self.lineup.focus(len(table)))
        order = order[distinct[order]]
        return np.sort(self.lineup.fitted_rows[order[:most]])

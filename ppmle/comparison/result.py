"""The MLE, the MAP, their Laplace approximations and the posterior, side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import MonteCarlo
from ppmle.comparison import storage
from ppmle.comparison.extras import Request, Supplements, tests_table
from ppmle.comparison.interval_choice import Advice, advise
from ppmle.comparison.summary import Lineup
from ppmle.comparison.verdict import Verdict, reach_verdict
from ppmle.files import check_writable
from ppmle.formatting import json_ready
from ppmle.inference.fit import Fit
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.intervals import profile
from ppmle.inference.intervals.adjusted import enough_for_a_cutoff
from ppmle.inference.resampling.cost import affordable_refits
from ppmle.inference.solution.laplace import laplace_tree
from ppmle.inference.solution.laplace_marginals import Importance, Laplace
from ppmle.inference.solution.names import VarNames, name_list
from ppmle.inference.solution.status import Status
from ppmle.naming import unknown_name
from ppmle.netcdf import write_tree
from ppmle.numerics.objective import Indices
from ppmle.posterior.diagnostics import Diagnostics
from ppmle.progress import progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppmle.bridge.prepared import Prepared
    from ppmle.shrinkage import CovarianceComparison, ShrinkageComparison

MOST_PANELS = 6
MOST_ROWS = 30
MOST_BARS = 12
PARTS = ("MLE", "MAP", "Laplace approximation", "posterior")
SAVED_SUFFIXES = (".html", ".nc")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison:
    """What `compare` returns. A part that is None has its reason in `omitted`.

    The checks behind the verdict are computed when first asked for, from `random_seed`.
    """

    prepared: "Prepared"
    lineup: Lineup
    posterior: xr.DataTree | None
    mixing: Diagnostics | None
    omitted: Mapping[str, str]
    prior: str  # "declared" or "flat"
    request: Request
    keywords: Mapping[str, str]  # of the call, as text, where they are not the defaults
    supplements: Supplements
    random_seed: int
    progressbar: bool

    @property
    def mle(self) -> Fit | None:
        return self.lineup.mle

    @property
    def map(self) -> Fit | None:
        return self.lineup.map

    @property
    def laplace(self) -> Laplace | None:
        """The Laplace approximation of the posterior."""
        return self.lineup.laplace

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
        """Of the Laplace approximation as a proposal for the posterior. Above 0.7 is poor."""
        return np.nan if self.importance is None else self.importance.pareto_k

    def summary(self) -> pd.DataFrame:
        """A row for each entry, with every method's estimate, spread and interval."""
        return self.lineup.summary.copy()

    def intervals(self) -> pd.DataFrame:
        """For each entry with an MLE: is Wald's interval `approved`, and which one to `quote`."""
        if self.advice is None:
            return pd.DataFrame(index=self.lineup.index[:0])
        return self.advice.table.set_axis(self.lineup.index[self.lineup.fitted_rows])

    def normality(self) -> pd.DataFrame:
        """The profile's departure from the Wald line, and the posterior's from the Laplace."""
        shape = np.full((len(self.lineup.index), 2), np.nan)
        if self.advice is not None:
            shape[self.lineup.fitted_rows] = self.advice.table[["bend", "implied_coverage"]]
        table = self.lineup.distances.assign(bend=shape[:, 0], implied_coverage=shape[:, 1])
        return table[["bend", "implied_coverage", "distance", "distance_by_chance"]]

    def gaps(self) -> pd.DataFrame:
        """Posterior mean minus MLE, in standard errors: `prior_pull` + `skew`, +- `mc_error`."""
        return self.lineup.gaps.copy()

    def tests(self) -> pd.DataFrame:
        """The tests that were asked for, and the information-matrix test."""
        return tests_table([*self.supplements.tests, *filter(None, [self.model_test])])

    def risks(self) -> pd.DataFrame:
        """For each array that was shrunk, each method's estimated total squared error (SURE)."""
        return self.lineup.shrunk.risks()

    def losses(self) -> pd.DataFrame:
        """For each variable in `truth=`, each method's realised total squared error."""
        return self.lineup.losses.copy()

    def tables(self) -> dict[str, pd.DataFrame]:
        """All of the above, by name."""
        names = ("summary", "intervals", "normality", "gaps", "tests", "risks", "losses")
        return {name: getattr(self, name)() for name in names}

    def draws(self, *, points: bool = False) -> dict[str, xr.DataTree]:
        """Each method's draws in one shape, as ArviZ's plots take them.

        `points` adds James-Stein's estimates as constant draws, which suit a forest but no density.
        """
        sizes = self.lineup.posterior.sizes if self.lineup.posterior else {"draw": 1000, "chain": 4}
        normals = {"MLE": self.lineup.mle_laplace, "Laplace": self.laplace}
        trees = {
            name: laplace_tree(
                x.solution, sizes["draw"], sizes["chain"], self.random_seed, bulk=False
            )
            for name, x in normals.items()
            if x is not None
        }
        trees |= {} if self.posterior is None else {"posterior": self.posterior}
        shape, lineup = (sizes["chain"], sizes["draw"]), self.lineup
        return trees | lineup.shrunk.draws(lineup.labels, shape, self.random_seed, points=points)

    def plot_densities(self, var_names: VarNames = None) -> "Figure":
        """The posterior over the Laplace curves, with the MLE and the MAP."""
        from ppmle.report.comparison.overlays import densities

        return densities(self.lineup, self.rows(var_names, MOST_PANELS)).figure

    def plot_forest(self, var_names: VarNames = None) -> "Figure":
        """Every method's interval, in standard errors from the MLE."""
        from ppmle.report.comparison.overlays import forest

        return forest(self.lineup, self.rows(var_names, MOST_BARS)).figure

    def plot_pairs(self, var_names: VarNames = None) -> "Figure":
        """Joint contours of the most dependent pairs."""
        from ppmle.report.comparison.overlays import pairs

        return pairs(self.lineup, self.rows(var_names, MOST_PANELS)).figure

    def plot_profiles(self, var_names: VarNames = None) -> "Figure":
        """The signed root of each profile, against the Wald line."""
        from ppmle.report.comparison.normality import signed_roots

        rows = self.quoted_rows(MOST_PANELS) if var_names is None else self.rows(var_names, 0)
        return signed_roots(self, rows).figure

    def plot_qq(self, var_names: VarNames = None) -> "Figure":
        """Quantiles of the draws against those of the Laplace approximation."""
        from ppmle.report.comparison.normality import quantile_plots

        return quantile_plots(self.lineup, self.rows(var_names, MOST_PANELS)).figure

    def plot_gaps(self, var_names: VarNames = None) -> "Figure":
        """The way from each MLE to its posterior mean."""
        from ppmle.report.comparison.normality import gap_bars

        return gap_bars(self.lineup, self.rows(var_names, MOST_BARS)).figure

    def to_datatree(self) -> xr.DataTree:
        """The draws and the tables, as `save` writes them to a .nc file."""
        return storage.as_tree(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for `json.dumps`. NaN is None, and infinities are "inf" and "-inf"."""
        fits = {"mle": self.mle, "map": self.map, "firth": self.supplements.firth}
        tables = self.tables() | self.supplements.tables(self.ci_prob)
        values = {
            "verdict": self.verdict,
            "approved": self.judgement.approved,
            **{k: getattr(self, k) for k in ("ci_prob", "prior", "random_seed", "pareto_k")},
            "omitted": dict(self.omitted),
            **{name: fit and fit.to_dict(ci_prob=self.ci_prob) for name, fit in fits.items()},
            "shrinkage": {k: x.to_dict(entries=False) for k, x in self.shrinkage.items()},
            "covariances": {k: x.summary().to_dict("index") for k, x in self.covariances.items()},
            "sampling": self.mixing
            and {k: x for k, x in vars(self.mixing).items() if k != "table"},
            **{
                k: x.reset_index(drop=not x.index.name).to_dict("records")
                for k, x in tables.items()
            },
        }
        return json_ready(values)

    def save(self, path: str | PathLike, *, title: str | None = None) -> Path:
        """Write one self-contained .html page, or a .nc file that ArviZ opens."""
        path = check_writable(Path(path), suffixes=SAVED_SUFFIXES)
        if path.suffix.lower() == ".nc":
            write_tree(self.to_datatree(), path)
            return path
        from ppmle.report.comparison.page import save_page

        return save_page(self, path, title)

    @staticmethod
    def load(path: str | PathLike) -> storage.SavedComparison:
        """The verdict, tables and draws of a .nc file."""
        return storage.SavedComparison(storage.FORMAT.read(path))

    def __repr__(self) -> str:
        from ppmle.report.comparison.text import comparison_text

        return comparison_text(self)

    def _repr_html_(self) -> str:
        from ppmle.report.comparison.text import comparison_html

        return comparison_html(self)

    def rows(self, var_names: VarNames, most: int) -> Indices:
        """The rows of `summary` with these names, or else the `most` that matter most."""
        lineup, names = self.lineup, name_list(var_names)
        if names is None:
            return lineup.focus(most)
        rows = pd.Index(lineup.entries).get_indexer(pd.unique(lineup.labels.find(names)))
        if (rows < 0).all():
            raise unknown_name("var_names", names[0], list(lineup.index), "compared entry")
        return rows[rows >= 0]

    def quoted_rows(self, most: int) -> Indices:
        """Of the rows that have an MLE and vary, the `most` least normal, then largest."""
        if self.advice is None:
            return self.lineup.fitted_rows
        table = self.advice.table
        size = table["estimate"].abs() / (table["upper"] - table["lower"])
        weight = size.where(table["approved"], table["bend"])
        order = np.lexsort((-weight.fillna(np.inf), table["approved"]))
        distinct = np.isin(self.lineup.fitted_rows, self.lineup.focus(len(table)))
        order = order[distinct[order]]
        return np.sort(self.lineup.fitted_rows[order[:most]])

    def profiles(self, rows: Indices) -> list[profile.Profile]:
        """The profiles of those rows that have one."""
        if self.mle is None or self.mle.solution.maxima.unbounded[0]:
            return []
        solution, entries = self.mle.solution, self.lineup.positions(self.mle.solution)[rows]
        entries = entries[(entries >= 0) & ~np.isnan(solution.estimate[entries])]
        if not (entries := entries[solution.se[entries] != 0]).size:
            return []
        budget = affordable_refits(self.mle.density)
        at_jumps = enough_for_a_cutoff(
            MonteCarlo(self.request.reps, self.random_seed), self.ci_prob
        )
        points = 7 if budget <= 200 else 21 if self.mle.status != Status.BOUNDARY else 11
        return list(
            profile.curves(
                self.mle, solution, entries, self.ci_prob, at_jumps, points, False
            ).values()
        )

    @cached_property
    def advice(self) -> Advice | None:
        if self.mle is None:
            return None
        with progress("Checking the intervals", None, self.progressbar):
            return advise(
                self.mle,
                self.lineup.positions(self.mle.solution)[self.lineup.fitted_rows],
                ci_prob=self.ci_prob,
                cluster=self.request.cluster,
                monte_carlo=MonteCarlo(self.request.reps, self.random_seed),
            )

    @cached_property
    def importance(self) -> Importance | None:
        if self.laplace is None:
            return None
        values = sum(map(np.prod, self.laplace.solution.density.term_shapes))
        return self.laplace.importance(int(np.clip(2e8 // values, 400, 4000)))

"""A comparison as a netCDF file. docs/reports.md gives the layout, which is a promise to users."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.comparison.omissions import Omissions
from ppmle.comparison.shrinkage import ShrinkageDetails
from ppmle.comparison.summary import Lineup
from ppmle.inference.fit import Fit
from ppmle.inference.information.covariance import OBSERVED
from ppmle.inference.intervals.profile import Region
from ppmle.netcdf import Format, table_dataset
from ppmle.shrinkage import ShrinkageComparison
from ppmle.study.result import Study

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

FORMAT = Format("comparison", 2)

# What the groups of ppmle's own are called, apart from the tables.
_ARRAYS = (
    *("laplace", "mle_laplace", "mle", "mle_se", "map", "map_se", "shrinkage", "covariances"),
    *("nested", "study_replicates", "study_estimates", "log_totals"),
)


@dataclass(frozen=True, eq=False, repr=False)
class SavedComparison:
    """A comparison read from a file: its tables and draws, with no model behind them.

    The tables are those of `Comparison`. One that the file does not hold is empty.
    """

    tree: xr.DataTree

    @property
    def verdict(self) -> str:
        """What holds, and what to quote."""
        return str(self.tree.attrs["verdict"])

    @property
    def ci_prob(self) -> float:
        """The probability of every interval."""
        return float(self.tree.attrs["ci_prob"])

    @property
    def omitted(self) -> dict[str, str]:
        """The reason for each part that was left out."""
        return self.table("omitted")["reason"].to_dict() if "omitted" in self.tree.children else {}

    @property
    def study(self) -> Study | None:
        """The page's short study, if there was one."""
        if "study_replicates" not in self.tree.children:
            return None
        replicates, estimates = (self.tree[f"study_{x}"] for x in ("replicates", "estimates"))
        return Study(replicates=replicates.to_dataset(), estimates=estimates.to_dataset())

    def table(self, name: str) -> pd.DataFrame:
        """Any of the file's tables, such as "zero_tests". The manual lists them."""
        if name not in self.tree.children:
            return pd.DataFrame()
        return self.tree[name].to_dataset().to_dataframe()

    def summary(self) -> pd.DataFrame:
        return self.table("summary")

    def intervals(self) -> pd.DataFrame:
        return self.table("intervals")

    def ratios(self) -> pd.DataFrame:
        """As `Comparison.ratios`.

        Returns
        -------
        pandas.DataFrame
        """
        return self.table("ratios")

    def normality(self) -> pd.DataFrame:
        return self.table("normality")

    def ladder(self) -> pd.DataFrame:
        """As `Comparison.ladder`.

        Returns
        -------
        pandas.DataFrame
        """
        return self.table("ladder")

    def gaps(self) -> pd.DataFrame:
        return self.table("gaps")

    def tests(self) -> pd.DataFrame:
        return self.table("tests")

    def marginal_effects(self) -> pd.DataFrame:
        """As `Comparison.marginal_effects`.

        Returns
        -------
        pandas.DataFrame
        """
        return self.table("marginal_effects")

    def loo(self) -> pd.DataFrame:
        return self.table("loo")

    def prior_sensitivity(self) -> pd.DataFrame:
        return self.table("prior_sensitivity")

    def checks(self) -> pd.DataFrame:
        return self.table("checks")

    def risks(self) -> pd.DataFrame:
        return self.table("risks")

    def losses(self) -> pd.DataFrame:
        return self.table("losses")

    def to_datatree(self) -> xr.DataTree:
        """Every group of the file."""
        return self.tree.copy()

    def __repr__(self) -> str:
        return f"<Comparison saved by ppmle {self.tree.attrs['ppmle_version']}>\n{self.verdict}"


def as_tree(comparison: "Comparison") -> xr.DataTree:
    """ArviZ's groups as they are, and beside them a group for each result of ppmle's."""
    tables, importance = _tables(comparison), comparison.importance
    clusters, advice = comparison.covariance_type.clusters, comparison.advice
    children = {} if comparison.posterior is None else comparison.posterior.children
    # Draws that came from a saved comparison bring its results along, which are stale.
    groups = {k: x.to_dataset() for k, x in children.items() if k not in (*tables, *_ARRAYS)}
    groups |= comparison.posterior_checks.groups | _arrays(comparison)
    groups |= {name: table_dataset(x) for name, x in tables.items() if x is not None and len(x)}
    return FORMAT.tree(
        groups,
        verdict=comparison.verdict,
        ci_prob=comparison.ci_prob,
        prior=comparison.prior,
        random_seed=comparison.random_seed,
        n_clusters=0 if clusters is None else clusters.count,
        posterior_method="" if comparison.posterior is None else str(comparison.lineup.top),
        pareto_k=comparison.pareto_k,
        laplace_efficiency=np.nan if importance is None else importance.efficiency,
        rstar_covariances=advice.covariances if advice else "",
        bootstrap_draws=advice.draws if advice else 0,
        bootstrap_refits=advice.refits if advice else 0,
    )


def _arrays(comparison: "Comparison") -> dict[str, xr.Dataset]:
    """The groups that have the model's own dims."""
    draws, lineup, groups = comparison.draws(), comparison.lineup, {}
    for group, method in (("laplace", "Laplace"), ("mle_laplace", "MLE")):
        if method in draws:
            groups[group] = draws[method]["posterior"].to_dataset()
    if comparison.nested is not None:  # whose draws may be the posterior's own
        own = draws["nested"]["posterior"].to_dataset() if "nested" in draws else xr.Dataset()
        groups["nested"] = own.assign_attrs(comparison.nested.checks)
    fits = ("mle", comparison.mle, comparison.covariance_type), ("map", comparison.map, OBSERVED)
    for name, fit, covariance_type in fits:
        if fit is not None:
            whole, covariance = fit.cache.whole, fit.cache.covariance(covariance_type)
            groups[name] = fit.estimate.assign_attrs(_figures(fit))
            errors = whole.labels.dataset(covariance.usable_errors(whole))
            groups[f"{name}_se"] = errors.assign_attrs(information=covariance.description)
    if (study := comparison.details.study) is not None:
        groups |= {"study_replicates": study.replicates, "study_estimates": study.estimates}
    return groups | lineup.shrunk.datasets(lineup.labels)


def _figures(fit: Fit) -> dict[str, str | float]:
    numbers = {k: getattr(fit, k) for k in ("loglik", "n_obs", "n_params", "aic", "bic")}
    sentences = {"findings": "\n".join(fit.findings), "ledger": "\n".join(fit.ledger)}
    return {"status": str(fit.status)} | numbers | sentences


def _tables(comparison: "Comparison") -> dict[str, pd.DataFrame | None]:
    """Every table that a file can hold, with None or no rows for those that this one lacks."""
    details, extras, lineup = comparison.details, comparison.extras, comparison.lineup
    region, study, shrunk = extras.region, details.study, lineup.shrunk
    checks = comparison.posterior_checks
    latents = {k: x.rename(index=str).rename_axis("entry") for k, x in details.latents.items()}
    curves = {x.name: x.to_frame().rename_axis("value") for x in details.profiles}
    return comparison.tables() | {
        "omitted": _reasons(comparison.omissions),
        "omitted_details": _reasons(details.omissions, checks.omissions),
        "predictive_checks": checks.predictive,
        "loo": checks.loo,
        "prior_sensitivity": checks.sensitivity,
        "diagnostics": comparison.diagnostics
        and comparison.diagnostics.table.rename_axis("parameter"),
        "views": details.views.to_frame(),
        "influence": details.views.influence,
        "zero_tests": details.zero_tests,
        "standard_errors": details.standard_errors,
        "known_answers": details.known_answers,
        "firth": details.firth,
        "bootstrap": extras.bootstrap_summary,
        "criteria": extras.criteria,
        "region": region and _region(region),
        "profiles": _stacked(curves, "parameter"),
        "pooling": _stacked(details.pooling, "kind"),
        "latents": _stacked(latents, "variable"),
        "shrinkage_estimates": _stacked(
            {name: _by_entry(x) for name, x in shrunk.arrays.items()}, "variable"
        ),
        "shrinkage_methods": _stacked({x: _methods(lineup, x) for x in shrunk.arrays}, "variable"),
        "covariance_methods": _stacked(
            {name: x.summary() for name, x in shrunk.covariances.items()}, "variable"
        ),
        **_shrinkage_theory(details.shrinkage),
        "study_summary": study and study.summary().reset_index(),
        "study_risk": study and study.risk().reset_index(),
    }


def _shrinkage_theory(found: ShrinkageDetails) -> dict[str, pd.DataFrame | None]:
    stein, covariances = found.stein, found.covariances
    losses = {
        name: x.losses.set_index("ratio") for name, x in covariances.items() if x.losses is not None
    }
    simulated = next((x.simulated for x in covariances.values() if x.simulated), None)
    return {
        "shrinkage_paths": _stacked(found.paths, "variable"),
        "risk_by_length": stein and stein.by_length,
        "risk_by_dimension": stein and stein.by_dimension,
        "covariance_losses": _stacked(losses, "variable"),
        "simulated_eigenvalues": simulated
        and pd.DataFrame({key: x.eigenvalues for key, x in simulated.results.items()}),
    }


def _reasons(*omissions: Omissions) -> pd.DataFrame:
    reasons = {what: why for one in omissions for what, why in one.reasons.items()}
    return pd.DataFrame({"reason": reasons}).rename_axis("part")


def _stacked(tables: Mapping[str, pd.DataFrame], key: str) -> pd.DataFrame | None:
    """One long table, with a column that says which each row is from."""
    return pd.concat(tables, names=[key]).reset_index() if tables else None


def _region(region: Region) -> pd.DataFrame:
    grid = {"x": region.x, "y": region.y, "statistic": region.statistic}
    table = pd.DataFrame({name: values.ravel() for name, values in grid.items()})
    return table.assign(cutoff=region.cutoff, x_name=region.names[0], y_name=region.names[1])


def _by_entry(found: ShrinkageComparison) -> pd.DataFrame:
    names = found.problem.labels.names(np.arange(found.problem.y.size))
    return found.summary().set_axis(pd.Index(names, name="entry"))


def _methods(lineup: Lineup, name: str) -> pd.DataFrame:
    """Each method's risk, realised loss and tuning constants."""
    found = lineup.shrunk.arrays[name]
    rows = found.risks().to_dict("index")
    for key, result in found.results.items():
        rows[key] |= {k: x for k, x in result.tuning.items() if isinstance(x, Real)}
    rows |= {key: {"loss": loss} for key, loss in lineup.shrinkage_losses(name).items()}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

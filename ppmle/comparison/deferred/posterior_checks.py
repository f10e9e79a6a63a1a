"""The checks of a comparison's posterior, which wait until a page or a file shows them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import stream
from ppmle.comparison.omissions import Omissions, Topic, if_applicable, ignores_clusters
from ppmle.errors import NotApplicable
from ppmle.inference.solution.solve import at_jump
from ppmle.posterior.model_checks import ModelChecker
from ppmle.progress import progress

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

_LEAST_DRAWS = 100  # for the tails that Pareto smoothing fits


@dataclass(frozen=True, kw_only=True, eq=False)
class PosteriorChecks:
    """ArviZ's checks. A table with nothing to hold is empty, and `omissions` says why."""

    groups: dict[str, xr.Dataset] = field(default_factory=dict)  # to add to the posterior's tree
    predictive: pd.DataFrame = field(default_factory=pd.DataFrame)
    loo: pd.DataFrame = field(default_factory=pd.DataFrame)
    sensitivity: pd.DataFrame = field(default_factory=pd.DataFrame)
    omissions: Omissions = field(default_factory=Omissions)


def check_posterior(comparison: "Comparison") -> PosteriorChecks:
    """The predictive check, LOO and the sensitivity to the priors, as far as each applies."""
    lineup, rows, omissions = comparison.lineup, comparison.tabled_rows, Omissions()
    if comparison.posterior is None or (draws := lineup.draws) is None:
        return PosteriorChecks()
    checker = ModelChecker(comparison.prepared, comparison.density, comparison.posterior)

    def predictive() -> pd.DataFrame:
        checker.add_predictions(stream(comparison.random_seed, "posterior predictive"))
        _require_sound_draws(comparison)
        return checker.predictive()

    def loo() -> pd.DataFrame:
        _require_sound_draws(comparison)
        if comparison.covariance_type.clusters is not None:
            raise NotApplicable(ignores_clusters("Leaving out one row at a time"))
        fit = comparison.mle or comparison.map
        if fit and at_jump(fit.solution, np.arange(fit.solution.labels.size)).any():
            raise NotApplicable(
                "The likelihood jumps, so leaving out an observation may allow values that the "
                "posterior rules out, and no reweighting of its draws can reach those."
            )
        return checker.loo(lineup.summary["ess_bulk"].mean())

    def sensitivity() -> pd.DataFrame:
        _require_sound_draws(comparison)
        if comparison.prior == "flat":
            raise NotApplicable("The priors are flat.")
        effects = if_applicable(lambda: [rv.name for rv in comparison.prepared.roles.random])
        return checker.sensitivity(draws[:, :, rows], lineup.index[rows], effects or ())

    with progress("Checking the posterior", None, comparison.monte_carlo.progressbar):
        checker.add_terms()
        found = {
            "predictive": omissions.attempt(Topic.PREDICTIVE, "the predictive check", predictive),
            "loo": omissions.attempt(Topic.LOO, "the LOO estimate", loo),
            "sensitivity": omissions.attempt(Topic.PRIORS, "the power-scaling", sensitivity),
        }
    tables = {name: table for name, table in found.items() if table is not None}
    return PosteriorChecks(groups=checker.added, omissions=omissions, **tables)


def _require_sound_draws(comparison: "Comparison") -> None:
    if not comparison.trusts_posterior:
        raise NotApplicable("The draws cannot be trusted, and so neither could this.")
    if (draws := comparison.lineup.draws) is None or draws[:, :, 0].size < _LEAST_DRAWS:
        raise NotApplicable(f"It needs at least {_LEAST_DRAWS} draws.")

"""A fit's intervals, summary and covariance, under the model's own names."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import MonteCarlo, check_choice, critical_z
from ppmle.errors import ModelError
from ppmle.formatting import json_ready
from ppmle.inference.information.covariance import (
    OBSERVED,
    CovarianceType,
    FitCovariance,
    fit_covariance,
)
from ppmle.inference.intervals.confidence_set import (
    profile_cutoffs,
    profile_intervals,
    rstar_intervals,
)
from ppmle.inference.intervals.in_support import limits_in_support
from ppmle.inference.intervals.restarts import restarting
from ppmle.inference.solution.derived import names_large_quantity, with_large_quantities
from ppmle.inference.solution.names import entry_index, find_entries, limits_dataset
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.inference.zero_tests import (
    Exponentiate,
    chosen_entries,
    exponentiated,
    is_unbounded,
    root_columns,
    wald_columns,
)
from ppmle.numerics.objective import Floats, Indices

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit
    from ppmle.inference.saved import SavedFit

INTERVAL_NAMES = {"wald": "Wald", "profile": "Profile", "rstar": "r*", "bootstrap": "Bootstrap"}


class FitCache:
    """What a fit computes on first need, and then keeps."""

    def __init__(self, solution: Solution) -> None:
        self._solution = solution
        self._covariances: dict[CovarianceType, FitCovariance] = {}

    def covariance(self, wanted: CovarianceType = OBSERVED) -> FitCovariance:
        """On the unconstrained scale."""
        if wanted not in self._covariances:
            self._covariances[wanted] = fit_covariance(self._solution, wanted)
        return self._covariances[wanted]

    def covering(self, names: list[str] | None) -> Solution:
        """The solution, with its per-observation Deterministics if these names need them."""
        needed = names and names_large_quantity(self._solution, names)
        return self.whole if needed else self._solution

    @cached_property
    def whole(self) -> Solution:
        """The solution, with every Deterministic."""
        return with_large_quantities(self._solution)


@dataclass(frozen=True)
class IntervalRequest:
    """The arguments of `Fit.interval`."""

    method: str
    ci_prob: float
    monte_carlo: MonteCarlo
    names: list[str] | None
    covariance_type: CovarianceType
    bootstrap_kind: str | None


@dataclass(frozen=True)
class _Answer:
    solution: Solution
    entries: Indices
    se: Floats
    limits: Floats
    attrs: dict[str, Any]
    columns: dict[str, Floats] = field(default_factory=dict)  # that only a summary shows


def interval_dataset(fit: "Fit", request: IntervalRequest) -> xr.Dataset:
    """Wald limits cost nothing, so by default they cover the large Deterministics too."""
    answer = _answer(fit, request, table=False)
    limits = limits_dataset(answer.solution.labels, answer.entries, answer.limits)
    return limits.assign_attrs(answer.attrs)


def summary_frame(fit: "Fit", request: IntervalRequest, exponentiate: Exponentiate) -> pd.DataFrame:
    known = fit.cache.covering(request.names)
    powers = chosen_entries(exponentiate, is_unbounded(known), known.labels.find)
    answer = _answer(fit, request, table=True)
    solution, entries = answer.solution, answer.entries
    states = solution.state[entries]
    notes = np.array([state.note for state in State], object)[states]
    notes[(states == State.REGULAR) & np.isnan(answer.se)] = "too few observations"
    if request.covariance_type.clusters is not None:
        notes[(states == State.REGULAR) & np.isnan(answer.limits[:, 0])] = "too few clusters"
    notes[np.isin(entries, solution.fixed.entries)] = "fixed"
    columns = {
        "estimate": solution.estimate[entries],
        "se": answer.se,
        "lower": answer.limits[:, 0],
        "upper": answer.limits[:, 1],
        **answer.columns,
        "note": notes.tolist(),
    }
    table = pd.DataFrame(columns, index=entry_index(solution, entries))
    table.attrs = answer.attrs
    return exponentiated(table, np.isin(entries, powers))


def in_support(fit: "Fit", summary: pd.DataFrame) -> pd.DataFrame:
    """A Wald summary, with the limits of bounded quantities formed on the unconstrained scale."""
    solution, table = fit.cache.covering(list(summary.index)), summary.copy()
    entries = pd.Index(solution.labels.entries).get_indexer(summary.index)
    rows = (entries >= 0) & ~is_unbounded(solution)[entries]  # an exponentiated row is no entry
    if rows.any():
        wald = summary.loc[rows, ["lower", "upper"]].to_numpy(float)
        table.loc[rows, ["lower", "upper"]] = limits_in_support(solution, entries[rows], wald)
    if "p_value" in table:  # which must not contradict the limits beside it
        before, after = ((x["lower"] > 0) | (x["upper"] < 0) for x in (summary, table))
        table.loc[before != after, ["z", "p_value"]] = np.nan
    return table


def described(fit: "Fit | SavedFit", summary: pd.DataFrame) -> dict[str, Any]:
    """The status, the figures of fit and this summary, for `json.dumps`."""
    facts = "method", "penalty", "reml", "status", "findings", "ledger"
    heights = ("loglik", "penalised_loglik") if fit.penalty else ("loglik",)
    names = *facts, "n_obs", "n_params", *heights, "aic", "bic"
    table = {"ci_prob": summary.attrs["ci_prob"], "parameters": summary.to_dict("index")}
    return json_ready({name: getattr(fit, name) for name in names} | table)


def _answer(fit: "Fit", request: IntervalRequest, *, table: bool) -> _Answer:
    check_choice("method", request.method, tuple(INTERVAL_NAMES))
    ci_prob, monte_carlo, names = request.ci_prob, request.monte_carlo, request.names
    critical_z(ci_prob)
    wanted = request.covariance_type
    everything = request.method == "wald" and names is None and not table
    solution = fit.cache.whole if everything else fit.cache.covering(names)
    entries = find_entries(solution, names)
    attrs: dict[str, Any] = {"method": request.method, "ci_prob": ci_prob}
    tested = table and fit.method == "MLE"  # a MAP's z would be no test
    if request.method == "wald":
        found = fit.cache.covariance(wanted)
        se = found.errors(solution)[entries]
        reach = found.half_widths(solution, ci_prob)[entries]
        limits = solution.estimate[entries, None] + np.outer(reach, [-1, 1])
        errors, df = (x[entries] for x in found.student(solution)) if table else (se, se)
        columns = {"cr2_se": errors, "df": df} if table and wanted.clusters is not None else {}
        columns |= wald_columns(solution, entries, errors, df) if tested else {}
        return _Answer(solution, entries, se, limits, attrs | found.attrs, columns)
    if request.method == "bootstrap":
        drawn = fit.bootstrap(
            request.bootstrap_kind, cluster=wanted.clusters, var_names=names, **monte_carlo.keywords
        )
        limits = drawn.limits(entries, None, ci_prob)
        attrs |= {"kind": drawn.kind, "reps": monte_carlo.count()}
        return _Answer(solution, entries, drawn.moments()[1][entries], limits, attrs)
    if not wanted.is_observed:
        raise ModelError(
            "A profile or r* interval rests on the likelihood itself, so it takes no kind or "
            "cluster. For one that allows for a wrong model, use 'wald' or 'bootstrap'."
        )

    def intervals(_: "Fit", solution: Solution) -> tuple[Floats, dict[str, Floats]]:
        if modified := request.method == "rstar":
            values, attrs["covariances"] = rstar_intervals(solution, entries, ci_prob, median=table)
        else:
            cutoffs = profile_cutoffs(solution, entries[:, None], ci_prob, monte_carlo)
            values = profile_intervals(solution, entries, cutoffs)
        return values, root_columns(solution, entries, modified=modified) if tested else {}

    final, (limits, tests) = restarting(fit, names, intervals)
    solution = final.cache.covering(names)
    attrs |= {} if final is fit else {"fit": final}
    se, medians = final.cache.covariance().errors(solution)[entries], limits[:, 2:].T
    columns = dict(zip(["median_unbiased"], medians, strict=False))
    return _Answer(solution, entries, se, limits[:, :2], attrs, columns | tests)

"""A fit's intervals, summary and covariance, under the model's own names."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import MonteCarlo, check_choice, critical_z
from ppmle.errors import ModelError
from ppmle.formatting import json_ready
from ppmle.inference.information.covariance import Covariance
from ppmle.inference.intervals import profile
from ppmle.inference.solution.names import entry_index, find_entries, limits_dataset
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.objective import Floats, Indices

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit


@dataclass(frozen=True)
class Request:
    """The arguments of `Fit.interval`."""

    method: str
    ci_prob: float
    monte_carlo: MonteCarlo
    names: list[str] | None
    kind: str | None
    cluster: Any


@dataclass(frozen=True)
class _Answer:
    solution: Solution
    entries: Indices
    se: Floats
    limits: Floats
    attrs: dict[str, Any]


def interval_dataset(fit: "Fit", request: Request) -> xr.Dataset:
    """Wald limits cost nothing, so by default they cover the bulky Deterministics too."""
    answer = _answer(fit, request, everything=request.method == "wald")
    return limits_dataset(answer.solution, answer.entries, answer.limits).assign_attrs(answer.attrs)


def summary_table(fit: "Fit", request: Request) -> pd.DataFrame:
    answer = _answer(fit, request, everything=False)
    solution, entries = answer.solution, answer.entries
    states = solution.state[entries]
    notes = np.array([state.note for state in State], object)[states]
    notes[(states == State.REGULAR) & np.isnan(answer.se)] = "too few observations"
    notes[np.isin(entries, solution.fixed.entries)] = "fixed"
    columns = {
        "estimate": solution.estimate[entries],
        "se": answer.se,
        "lower": answer.limits[:, 0],
        "upper": answer.limits[:, 1],
        "note": notes.tolist(),
    }
    table = pd.DataFrame(columns, index=entry_index(solution, entries))
    table.attrs = answer.attrs
    return table


def covariance_table(fit: "Fit", found: Covariance, names: list[str] | None) -> pd.DataFrame:
    solution = fit.covering(names)
    entries = find_entries(solution, names) if names else np.flatnonzero(fit.density.parameters)
    factor, index = found.factor(solution)[entries], entry_index(solution, entries)
    table = pd.DataFrame(factor @ factor.T, index=index, columns=index)
    table.attrs = found.attrs
    return table


def plain_values(fit: "Fit", ci_prob: float) -> dict[str, Any]:
    names = ["method", "penalty", "status", "findings", "ledger", "n_obs", "n_params", "loglik"]
    names += ["penalised_loglik"] if fit.penalty else []
    values = {name: getattr(fit, name) for name in (*names, "aic", "bic")}
    parameters = fit.summary(ci_prob=ci_prob).to_dict("index")
    return json_ready(values | {"ci_prob": ci_prob, "parameters": parameters})


def _answer(fit: "Fit", request: Request, everything: bool) -> _Answer:
    check_choice("method", request.method, ("wald", "profile", "bootstrap"))
    ci_prob, monte_carlo, names = request.ci_prob, request.monte_carlo, request.names
    z, solution = critical_z(ci_prob), fit.covering(names, everything=everything)
    entries = find_entries(solution, names)
    attrs: dict[str, Any] = {"method": request.method, "ci_prob": ci_prob}
    if request.method == "wald":
        found = fit.covariance(request.kind, request.cluster)
        se = found.errors(solution)[entries]
        limits = solution.estimate[entries, None] + np.outer(se, [-z, z])
        return _Answer(solution, entries, se, limits, attrs | found.attrs)
    if request.method == "bootstrap":
        drawn = fit.bootstrap(
            request.kind, cluster=request.cluster, var_names=names, **monte_carlo.keywords
        )
        limits = drawn.limits(entries, None, ci_prob)
        attrs |= {"kind": drawn.kind, "reps": monte_carlo.count()}
        return _Answer(solution, entries, drawn.moments()[1][entries], limits, attrs)
    if request.kind not in (None, "observed") or request.cluster is not None:
        raise ModelError(
            "A profile interval rests on the likelihood itself, so it takes no kind or cluster. "
            "For one that allows for a wrong model, use 'wald' or 'bootstrap'."
        )
    final, limits = profile.restarting(
        fit,
        lambda f, raise_if_higher: profile.limits(
            f.covering(names), entries, ci_prob, monte_carlo, raise_if_higher
        ),
    )
    solution = final.covering(names)
    attrs |= {} if final is fit else {"fit": final}
    return _Answer(solution, entries, final.covariance().errors(solution)[entries], limits, attrs)

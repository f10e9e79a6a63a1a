"""The columns that a paper adds to a summary: tests of zero, and exponentiated rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr

from ppmle.inference.intervals.grids import profile_at
from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.solution.names import VarNames, name_list
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.objective import Flags, Floats, Indices

# The transforms of variables that are above zero, and of cutpoints, for which it means nothing.
_UNTESTED = ("log", "logodds", "simplex", "ordered")
_ROUNDING = 1e-6  # of a standard error

type Exponentiate = bool | VarNames


def is_unbounded(solution: Solution) -> Flags:
    """For each quantity, whether it is a free variable that may be any number: a coefficient."""
    return np.isin(solution.labels.owners, solution.density.space.unbounded)


def _is_untested(solution: Solution) -> Flags:
    space = solution.density.space
    transforms = {rv.name: space.graphs.transforms[rv] for rv in space.variables}
    names = [name for name, x in transforms.items() if getattr(x, "name", None) in _UNTESTED]
    return np.isin(solution.labels.owners, names)


@np.errstate(all="ignore")
def takes_both_signs(solution: Solution, entries: Indices) -> Flags:
    """Zero is a hypothesis for a slope, a difference or a correlation, and not for a scale."""
    signed = is_unbounded(solution)[entries]
    if (unsure := ~signed & ~_is_untested(solution)[entries]).any():
        point, rest = solution.point, entries[unsure]
        directions = np.random.default_rng(0).standard_normal((4, point.size)) * (1 + np.abs(point))
        points = np.concatenate([reach * directions for reach in (-5, -1, 1, 5)])
        values = solution.quantities.values(points)[:, rest]
        least = _ROUNDING * np.nan_to_num(solution.se[rest])
        signed[unsure] = (values > least).any(axis=0) & (values < -least).any(axis=0)
    return signed


def wald_columns(solution: Solution, entries: Indices, se: Floats, df: Floats) -> dict[str, Floats]:
    """On Student's t where `df` is finite, as the limits beside them are."""
    tested = takes_both_signs(solution, entries) & (se > 0)
    return _columns(solution.estimate[entries] / np.where(tested, se, np.nan), df)


def root_columns(solution: Solution, entries: Indices, *, modified: bool) -> dict[str, Floats]:
    """The signed root of the likelihood ratio at zero, or r*: what their intervals invert."""
    states, z = solution.state[entries], np.full(len(entries), np.nan)
    tested = (solution.se[entries] > 0) | ((states == State.INFINITE) & (not modified))
    if (rows := entries[tested := tested & takes_both_signs(solution, entries)]).size:
        if modified:
            z[tested] = -SignedRoots.of(solution).at(rows, np.zeros(len(rows))).modified
        else:
            ratios = profile_at(solution, rows[:, None], np.zeros((len(rows), 1)))[0]
            z[tested] = np.sign(solution.estimate[rows]) * np.sqrt(ratios)
    return _columns(z, np.full(len(entries), np.inf))


def _columns(z: Floats, df: Floats) -> dict[str, Floats]:
    tail = np.where(np.isfinite(df), stdtr(df, -np.abs(z)), ndtr(-np.abs(z)))
    return {"z": z, "p_value": 2 * tail}


def chosen_entries(
    exponentiate: Exponentiate, unbounded: Flags, find: Callable[..., Indices]
) -> Indices:
    """The entries to exponentiate. `find` gives the positions of names."""
    if exponentiate is None or isinstance(exponentiate, bool | np.bool_):
        return np.flatnonzero(unbounded & bool(exponentiate))
    return find(name_list(exponentiate, "exponentiate"), argument="exponentiate")


@np.errstate(over="ignore", invalid="ignore")
def exponentiated(table: pd.DataFrame, rows: Flags) -> pd.DataFrame:
    """These rows as `exp(name)`. Limits are mapped, so they keep their coverage and their test."""
    table = table.copy()
    for name in table.columns.intersection(["estimate", "lower", "upper", "median_unbiased"]):
        table.loc[rows, name] = np.exp(table.loc[rows, name])
    for name in table.columns.intersection(["se", "cr2_se"]):
        table.loc[rows, name] *= table.loc[rows, "estimate"]
    labels = [f"exp({x})" if row else x for x, row in zip(table.index, rows, strict=True)]
    return table.set_axis(pd.Index(labels, name=table.index.name))

"""Several fits as one table, of the kind that papers print."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arguments import check_choice
from ppmle.errors import ModelError
from ppmle.formatting import (
    MISSING,
    even_scales,
    format_estimate,
    format_level,
    format_number,
    format_p,
    ratio_scales,
    unknown_name,
)
from ppmle.inference import summaries
from ppmle.inference.fit import Fit
from ppmle.inference.information.clusters import Cluster
from ppmle.inference.saved import SavedFit
from ppmle.inference.solution.names import name_list
from ppmle.inference.zero_tests import Exponentiate

_SHOWN = ("se", "interval", "p_value")
_COARSER = 10  # than a terminal's table, by one digit

type AnyFit = Fit | SavedFit


class _WholeTable(pd.DataFrame):
    """pandas would print dots in place of the middle columns, which are the point."""

    def __repr__(self) -> str:
        return self.to_string()


def model_table(
    fits: Mapping[str, AnyFit] | Sequence[AnyFit] | AnyFit,
    *,
    exponentiate: Exponentiate = False,
    show: str | Sequence[str] = ("interval", "p_value"),
    var_names: str | Sequence[str] | None = None,
    decimals: int | None = None,
    method: str | None = None,
    ci_prob: float | None = None,
    kind: str | None = None,
    cluster: Cluster = None,
) -> pd.DataFrame:
    """Models side by side, as text: a row for each parameter, then the figures of each fit.

    Parameters
    ----------
    fits : dict, list or Fit
        Fits, or loaded fits, by the label of their column.
    exponentiate : bool, str or list of str
        As for `Fit.summary`. A name need not be in every model.
    show : str or list of {"se", "interval", "p_value"}
        The columns beside each estimate.
    var_names : str or list of str, optional
        The rows, in order. By default, all.
    decimals : int, optional
        By default, enough for two digits of the least standard error.
    method, ci_prob, kind, cluster
        As for `Fit.summary`. Without any of them, a loaded fit shows the table saved with it.
        Wald's limits of a bounded parameter are formed on the unconstrained scale.

    Returns
    -------
    DataFrame
        For `save_table`. Its columns are (model, heading) pairs.

    Examples
    --------
    >>> import ppmle
    >>> from ppmle.model_file import load_model
    >>> fit = ppmle.fit_mle(load_model("challenger").build())
    >>> table = ppmle.model_table({"logit": fit}, exponentiate="slope", decimals=2)
    >>> table.loc["exp(slope)"].tolist()
    ['0.79', '[0.64, 0.98]', '0.032']
    """
    fits, show = _labelled(fits), [show] if isinstance(show, str) else list(show)
    for name in show:
        check_choice("show", name, _SHOWN)
    if decimals is not None and decimals not in range(16):
        raise ModelError(f"decimals is {decimals!r}. Give a whole number from 0 to 15.")
    rows = _own_names(fits, var_names, "var_names")
    powers = _own_names(fits, exponentiate, "exponentiate")
    options = {"method": method, "ci_prob": ci_prob, "kind": kind, "cluster": cluster}
    given = {name: value for name, value in options.items() if value is not None}
    tables = {k: _summary(fit, rows[k], powers[k] or False, given) for k, fit in fits.items()}
    index = _merged([list(table.index) for table in tables.values()])
    errors = pd.concat(list(map(_spread, tables.values())), axis=1).reindex(index).min(axis=1)
    scales = pd.Series(_COARSER * even_scales(errors.to_numpy()), index)
    columns = {
        label: pd.concat(
            [_cells(table, show, scales, decimals).reindex(index), _figures(fits[label], table)]
        )
        for label, table in tables.items()
    }
    table = pd.concat(columns, axis=1)
    return _WholeTable(table.dropna(how="all").astype(object).fillna("").astype(str))


def _labelled(fits: Any) -> dict[str, AnyFit]:
    if not isinstance(fits, Mapping):
        given = fits if isinstance(fits, list | tuple) else [fits]
        fits = {f"({i + 1})": fit for i, fit in enumerate(given)}
    if not fits:
        raise ModelError("fits is empty. Give a dict of fits by name.")
    for label, fit in fits.items():
        if not isinstance(fit, Fit | SavedFit):
            raise ModelError(f"{label} is a {type(fit).__name__}. Pass what ppmle.fit_mle returns.")
    return {str(label): fit for label, fit in fits.items()}


def _own_names(
    fits: Mapping[str, AnyFit], names: Exponentiate, argument: str
) -> dict[str, Exponentiate]:
    """For each fit, those of the names that it has. Each must be in some fit."""
    if names is None or isinstance(names, bool):
        return dict.fromkeys(fits, names)
    wanted = name_list(names, argument) or []
    labels = {
        k: x.labels if isinstance(x, SavedFit) else x.solution.labels for k, x in fits.items()
    }
    known = {k: {*x.shapes, *x.entries} for k, x in labels.items()}
    for name in (x for x in wanted if not any(x in own for own in known.values())):
        variables = dict.fromkeys(x for one in labels.values() for x in one.shapes)
        raise unknown_name(argument, name, list(variables), "parameter")
    return {k: [name for name in wanted if name in own] for k, own in known.items()}


def _summary(fit: AnyFit, rows: Any, powers: Exponentiate, given: dict[str, Any]) -> pd.DataFrame:
    chosen: dict[str, Any] = {"var_names": rows or None, "exponentiate": powers}
    if isinstance(fit, SavedFit) and not given:
        table = fit.shown(**chosen)
    else:
        table = fit.summary(**chosen, **given)
    if isinstance(fit, Fit) and table.attrs["method"] == "wald":
        table = summaries.in_support(fit, table)
    return table.iloc[:0] if rows == [] else table


def _spread(table: pd.DataFrame) -> pd.Series:
    """What sets each row's digits."""
    ratios = [label.startswith("exp(") for label in table.index]
    return ratio_scales(table["se"], table["lower"].where(np.array(ratios, bool)))


def _merged(indexes: Sequence[list[str]]) -> list[str]:
    """A row that is new goes before the next of its own model's that is placed already."""
    merged: list[str] = []
    for index in indexes:
        place = len(merged)
        for label in reversed(index):
            if label not in merged:
                merged.insert(place, label)
            place = merged.index(label)
    return merged


def _cells(
    table: pd.DataFrame, show: Sequence[str], scales: pd.Series, decimals: int | None
) -> pd.DataFrame:
    def text(column: str) -> pd.Series:
        cells = [
            f"{x:z,.{decimals}f}"
            if decimals is not None and np.isfinite(x)
            else format_estimate(x, scales[label])
            for label, x in table[column].items()
        ]
        return pd.Series(cells, table.index, str)

    columns = {"Estimate": text("estimate")}
    for name in show:
        if name == "se":
            columns["SE"] = text("cr2_se" if "cr2_se" in table else "se")
        elif name == "interval":
            limits = "[" + text("lower") + ", " + text("upper") + "]"
            absent = table["lower"].isna() & table["upper"].isna()
            columns[f"{format_level(table.attrs['ci_prob'])} CI"] = limits.mask(absent, MISSING)
        elif "p_value" in table:
            columns["p"] = table["p_value"].map(format_p, na_action="ignore")
    return pd.DataFrame(columns)


def _figures(fit: AnyFit, table: pd.DataFrame) -> pd.DataFrame:
    """What is unusual gets a row, so that the table cannot be misread without its fits."""
    estimator = "REML" if fit.reml else "Firth" if fit.penalty else fit.method
    information = table.attrs.get("information", "observed information")
    heights = {"Log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
    cells = {
        "Observations": None if np.isnan(fit.n_obs) else format_number(fit.n_obs),
        **{name: None if np.isnan(x) else f"{x:z,.1f}" for name, x in heights.items()},
        "Intervals": summaries.INTERVAL_NAMES[table.attrs["method"]],
        "Standard errors": None if information == "observed information" else information,
        "Estimator": None if estimator == "MLE" else estimator,
        "Status": None if fit.status == "ok" else fit.status.replace("_", " "),
    }
    return pd.DataFrame({"Estimate": cells})

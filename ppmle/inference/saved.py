"""A fit as a netCDF file, and what is left of it once the model is gone."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import critical_z
from ppmle.bridge.model.labels import Labels
from ppmle.errors import ModelError, NotApplicable
from ppmle.files import check_writable
from ppmle.inference import summaries
from ppmle.inference.discrete_effects import DiscreteEffects
from ppmle.inference.solution.names import VarNames, limits_dataset, name_list
from ppmle.inference.solution.status import Status
from ppmle.inference.zero_tests import Exponentiate, chosen_entries, exponentiated, is_unbounded
from ppmle.netcdf import Format, table_dataset, write_tree
from ppmle.numerics.objective import Indices

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

FORMAT = Format("fit", 1)
_FIGURES = ("n_obs", "n_params", "loglik", "penalised_loglik", "aic", "bic")
_MOMENTS = ("mode", "sd", "se")
_REMEDY = "Fit the model again or, to keep everything, pickle the fit."


class NeedsModel(NotApplicable, AttributeError):
    """A loaded fit lacks something. It is also what Python raises, so `hasattr` still works."""


def save_fit(fit: "Fit", path: str | PathLike, summary: pd.DataFrame | None) -> Path:
    path = check_writable(Path(path), suffixes=(".nc",))
    # The summary may name a Deterministic that has an entry for each row.
    solution = fit.cache.covering(
        list(summary.index) if isinstance(summary, pd.DataFrame) else None
    )
    labels = solution.labels
    wald = fit.summary(var_names=list(labels.shapes))
    shown = summaries.in_support(fit, wald) if summary is None else _checked(summary, wald)
    entries = table_dataset(wald).assign(
        free=("parameter", solution.density.parameters),
        unbounded=("parameter", is_unbounded(solution)),
        factor=(("parameter", "direction"), fit.cache.covariance().factor(solution)),
    )
    lists = {"findings": fit.findings, "ledger": fit.ledger, "variables": list(labels.shapes)}
    groups = {
        "estimate": labels.dataset(solution.estimate),
        "entries": entries.assign_attrs(wald.attrs),
        "summary": table_dataset(shown).assign_attrs(_without_fit(shown.attrs)),
        "text": xr.Dataset({k: (f"{k}_line", np.array(x, str)) for k, x in lists.items()}),
    }
    facts = {name: getattr(fit, name) for name in ("method", "status", *_FIGURES)}
    facts |= {"penalty": fit.penalty or "", "reml": int(fit.reml), "marginal": int(fit.marginal)}
    write_tree(FORMAT.tree(groups | _effect_groups(fit), **facts), path)
    return path


def _checked(summary: object, wald: pd.DataFrame) -> pd.DataFrame:
    if isinstance(summary, pd.DataFrame) and {"method", "ci_prob"} <= set(summary.attrs):
        own = wald["estimate"].reindex(summary.index)
        known = summary.index.isin(wald.index).all()
        if known and np.allclose(own, summary["estimate"], rtol=1e-12, atol=0, equal_nan=True):
            return summary
    raise ModelError(
        "summary must be a table from this fit's own summary(), of its parameters, and without "
        "exponentiate=. A loaded fit can exponentiate it."
    )


def _without_fit(attrs: dict[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in attrs.items() if name != "fit"}


def _effect_groups(fit: "Fit") -> dict[str, xr.Dataset]:
    try:
        effects = fit.effects
    except NotApplicable:
        return {}
    if isinstance(effects, DiscreteEffects):
        return {"probabilities": effects.probabilities}
    return {f"effects_{name}": getattr(effects, name)[effects.names] for name in _MOMENTS}


@dataclass(frozen=True, repr=False, eq=False)
class SavedEffects:
    """The `mode`, `sd` and `se` of a loaded fit's random effects."""

    mode: xr.Dataset
    sd: xr.Dataset
    se: xr.Dataset

    def summary(self) -> pd.DataFrame:
        """A row for each entry."""
        labels = _labels(self.mode, list(map(str, self.mode)))
        columns = {name: _flat(getattr(self, name), labels) for name in _MOMENTS}
        return pd.DataFrame(columns, pd.Index(labels.entries, name="effect"))


class SavedFit:
    """What `Fit.load` returns: the numbers of a fit, with no model or data behind them.

    Attributes
    ----------
    method, penalty, reml, marginal, status, findings, ledger, estimate
        As for a `Fit`. Deterministics with an entry for each row are not kept.
    loglik, penalised_loglik, aic, bic, n_obs, n_params
    saved_summary : DataFrame
        The table that was saved with it, which is the one that it prints.

    Examples
    --------
    >>> import ppmle
    >>> from ppmle.model_file import load_model
    >>> path = ppmle.fit_mle(load_model("challenger").build()).save("challenger.nc")
    >>> round(ppmle.Fit.load(path).loglik, 3)
    -10.158
    """

    def __init__(self, tree: xr.DataTree) -> None:
        self._groups = {name: child.to_dataset() for name, child in tree.children.items()}
        facts, text = tree.attrs, self._groups["text"]
        self.method, self.status = str(facts["method"]), Status(facts["status"])
        self.penalty = facts["penalty"] or None
        self.reml, self.marginal = bool(facts["reml"]), bool(facts["marginal"])
        count, self.n_params = float(facts["n_obs"]), int(facts["n_params"])
        self.n_obs = int(count) if count.is_integer() else count
        self.loglik, self.penalised_loglik, self.aic, self.bic = (
            float(facts[name]) for name in _FIGURES[2:]
        )
        self.findings, self.ledger, names = (
            tuple(map(str, text[name].to_numpy())) for name in ("findings", "ledger", "variables")
        )
        self.estimate = self._groups["estimate"][list(names)]
        self.saved_summary = _frame(self._groups["summary"])
        self.labels, self._entries = _labels(self.estimate, list(names)), self._groups["entries"]
        self._wald = _frame(self._entries.drop_vars(["free", "unbounded", "factor"]))

    @property
    def effects(self) -> SavedEffects | DiscreteEffects:
        """The random effects given the data and the estimates."""
        if "probabilities" in self._groups:
            return DiscreteEffects(self._groups["probabilities"])
        if "effects_mode" not in self._groups:
            raise NotApplicable("The saved fit has no random effects.")
        return SavedEffects(*(self._groups[f"effects_{name}"] for name in _MOMENTS))

    def se(self, kind: str | None = None, *, cluster: object = None) -> xr.Dataset:
        """Standard errors, from the observed information.

        Parameters
        ----------
        kind, cluster
            Refused, unless they ask for the observed information.

        Returns
        -------
        Dataset
        """
        _require_observed(kind, cluster)
        return self.labels.dataset(self._wald["se"].to_numpy(copy=True))

    def cov(
        self, kind: str | None = None, *, cluster: object = None, var_names: VarNames = None
    ) -> pd.DataFrame:
        """The covariance of the estimates.

        Parameters
        ----------
        kind, cluster
            As for `se`.
        var_names : str or list of str, optional
            By default, the free variables.

        Returns
        -------
        DataFrame
        """
        _require_observed(kind, cluster)
        free = np.flatnonzero(self._entries["free"])
        entries = free if var_names is None else self._find(var_names)
        factor, index = self._entries["factor"].to_numpy()[entries], self._wald.index[entries]
        return pd.DataFrame(factor @ factor.T, index=index, columns=index)

    def summary(
        self,
        method: str = "wald",
        *,
        ci_prob: float = 0.95,
        var_names: VarNames = None,
        exponentiate: Exponentiate = False,
        kind: str | None = None,
        cluster: object = None,
    ) -> pd.DataFrame:
        """The table that the fit gave: Wald's at any level, or the one that was saved with it.

        Parameters
        ----------
        method, ci_prob, var_names, exponentiate
            As for `Fit.summary`.
        kind, cluster
            As for `se`.

        Returns
        -------
        DataFrame
        """
        _require_observed(kind, cluster)
        saved = self.saved_summary
        if method == "wald":
            table, reach = self._wald.copy(), critical_z(ci_prob) * self._wald["se"]
            table["lower"], table["upper"] = table["estimate"] - reach, table["estimate"] + reach
            table.attrs["ci_prob"] = ci_prob
        elif (method, ci_prob) == (saved.attrs["method"], saved.attrs["ci_prob"]):
            table = saved
        else:
            raise NeedsModel(
                f"Limits by {method!r} at ci_prob={ci_prob} need the model, and were not saved. "
                f"Save with fit.save(path, summary=fit.summary({method!r}, ci_prob={ci_prob}))."
            )
        return self._chosen(table, var_names, exponentiate)

    def interval(
        self, method: str = "wald", *, ci_prob: float = 0.95, var_names: VarNames = None
    ) -> xr.Dataset:
        """The limits of `summary`, under the model's dims.

        Parameters
        ----------
        method, ci_prob, var_names
            As for `summary`.

        Returns
        -------
        Dataset
        """
        table = self.summary(method, ci_prob=ci_prob, var_names=var_names)
        entries = self._wald.index.get_indexer(table.index)
        return limits_dataset(self.labels, entries, table[["lower", "upper"]].to_numpy())

    def shown(
        self, *, var_names: VarNames = None, exponentiate: Exponentiate = False
    ) -> pd.DataFrame:
        """`saved_summary`, with some rows chosen or exponentiated.

        Parameters
        ----------
        var_names, exponentiate
            As for `summary`.

        Returns
        -------
        DataFrame
        """
        return self._chosen(self.saved_summary, var_names, exponentiate)

    def to_dict(self) -> dict[str, Any]:
        """The status, the figures of fit and `saved_summary`, for `json.dumps`.

        Returns
        -------
        dict
        """
        method = {"intervals": self.saved_summary.attrs}
        return summaries.described(self, self.saved_summary) | method

    def _chosen(
        self, table: pd.DataFrame, var_names: VarNames, exponentiate: Exponentiate
    ) -> pd.DataFrame:
        index, unbounded = self._wald.index, self._entries["unbounded"].to_numpy()
        if var_names is not None:
            wanted = index[self._find(var_names)]
            table = table.loc[wanted[wanted.isin(table.index)]]
        entries = chosen_entries(exponentiate, unbounded, self.labels.find)
        return exponentiated(table, table.index.isin(index[entries]))

    def _find(self, var_names: VarNames) -> Indices:
        return pd.unique(self.labels.find(name_list(var_names) or ()))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NeedsModel(
            f"A loaded fit has no {name!r}: the file holds the estimates and their covariance, and "
            f"not the model or its data. {_REMEDY}"
        )

    def __repr__(self) -> str:
        from ppmle.report.fit.text import saved_blocks
        from ppmle.report.page.text import as_text

        return as_text(saved_blocks(self))

    def _repr_html_(self) -> str:
        from ppmle.report.fit.text import saved_blocks
        from ppmle.report.page.text import as_html

        return as_html(saved_blocks(self))


def _require_observed(kind: str | None, cluster: object) -> None:
    if kind not in (None, "observed") or cluster is not None:
        raise NeedsModel(
            "A loaded fit has only the observed information: any other kind, and clusters, need "
            "the data. A table that was saved with it is its saved_summary."
        )


def _labels(dataset: xr.Dataset, names: list[str]) -> Labels:
    dims = {name: tuple(map(str, dataset[name].dims)) for name in names}
    coords = {str(dim): list(index) for dim, index in dataset.indexes.items()}
    return Labels({name: dataset[name].shape for name in names}, dims, coords)


def _flat(dataset: xr.Dataset, labels: Labels) -> np.ndarray:
    return np.concatenate([dataset[name].to_numpy().ravel() for name in labels.shapes])


def _frame(dataset: xr.Dataset) -> pd.DataFrame:
    table = dataset.to_dataframe()
    table.attrs = {
        k: x.item() if isinstance(x, np.generic) else x for k, x in dataset.attrs.items()
    }
    return table

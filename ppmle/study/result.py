"""The result of a Monte Carlo study."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import critical_z
from ppmle.files import check_writable
from ppmle.inference.solution.names import VarNames
from ppmle.netcdf import Format, write_tree
from ppmle.pickling import portable
from ppmle.progress import methods_show_progress
from ppmle.study.convergence import convergence
from ppmle.study.setup.plan import STATUSES, Plan
from ppmle.study.summaries import tables, verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = Format("study", 1)  # docs/studies.md gives the layout, which is a promise to users


class _ByEntry(pd.Series):
    """A Series by entry, in which an array's name picks all of its entries."""

    def __getitem__(self, key: object) -> object:
        if isinstance(key, str) and (own := self.index.str.startswith(f"{key}[")).any():
            key = own
        return super().__getitem__(key)


@portable
@methods_show_progress
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study:
    """The MLE of many simulated data sets, beside what large-sample theory says of it.

    Each `plot_*` returns a figure with a caption, which `get_label()` gives as text.
    Without `var_names` they show the few parameters that are furthest from normal.

    Attributes
    ----------
    estimates : xarray.Dataset
        Each variable under the model's own dims, after `n` and `rep`. Replicates that are not
        "ok" are there too: a boundary value, an infinity or NaN, as a `Fit` would hold.
    replicates : xarray.Dataset
        All that was recorded, along one dimension `parameter`.
    plan
        The live model and its settings. None for a study that was loaded from a file.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Exponential("wait", pm.HalfNormal("rate"), observed=[1.0, 3.0])
    >>> study = ppmle.simulate(model, n=6, reps=50, random_seed=1)
    >>> dict(study.estimates.sizes), study.failures()["ok"].tolist()
    ({'n': 1, 'rep': 50}, [50])
    """

    estimates: xr.Dataset
    replicates: xr.Dataset
    plan: Plan | None = None
    _saved_convergence: xr.Dataset | None = None

    @classmethod
    def load(cls, path: str | Path) -> "Study":
        """A study from the .nc file that `save` wrote.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        Study
        """
        tree = FORMAT.read(path)
        groups = {name: group.to_dataset() for name, group in tree.children.items()}
        return cls(
            replicates=groups["replicates"],
            estimates=groups["estimates"],
            _saved_convergence=groups.get("convergence"),
        )

    @property
    def truth(self) -> pd.Series:
        """What the estimates are judged against: with `data_from`, the pseudo-true values."""
        return _ByEntry(self.replicates["truth"].to_series())

    @property
    def status(self) -> xr.DataArray:
        """Each replicate's `Fit.status`, "not_converged", or after an interruption "not_run"."""
        codes = self.replicates["status"]
        return xr.DataArray(np.array(STATUSES)[codes.values], codes.coords, name="status")

    @property
    def random_seed(self) -> int:
        """The seed that gives this study again."""
        return int(self.replicates.attrs["random_seed"])

    @property
    def misspecified(self) -> bool:
        return bool(self.replicates.attrs["data_from"])

    @property
    def interrupted(self) -> bool:
        return bool(self.failures().to_numpy().sum() < self.replicates.attrs["planned"])

    @cached_property
    def verdict(self) -> str:
        """From which n the normal theory holds, and how it fails below that."""
        if self.misspecified:
            return verdict.misspecified_verdict(self._summary)
        return verdict.verdict(self._summary, self.failures(), self.rates())

    @property
    def tolerance(self) -> str:
        """What the verdict means by "holds", in numbers."""
        return verdict.tolerance_text(self._summary, self.judged_interval)

    @property
    def judged_interval(self) -> str:
        """The interval whose coverage the verdict judges: "wald", or "sandwich" if misspecified."""
        return "sandwich" if self.misspecified else "wald"

    @cached_property
    def convergence(self) -> xr.Dataset:
        """The numbers of `plot_convergence`, for the parameter that is furthest from normal.

        They are simulated on first use, in a few seconds, and are saved with the study.
        """
        if self._saved_convergence is not None:
            return self._saved_convergence
        column = tables.least_normal_first(self.replicates, self._summary)[0]
        return convergence(self.replicates, self.plan, column)

    @property
    def findings(self) -> tuple[str, ...]:
        """Plain sentences on replicates that are not "ok", and on anything left out."""
        failures, attrs = self.failures(), self.replicates.attrs
        said = verdict.failure_findings(failures) + json.loads(attrs["notes"])
        if self.interrupted:
            done = failures.to_numpy().sum()
            said.insert(0, f"Interrupted after {done:,} of {attrs['planned']:,} replicates.")
        return tuple(said)

    def summary(self, *, ci_prob: float = 0.95) -> pd.DataFrame:
        """Bias, spread, coverage and distance from the normal limit.

        Parameters
        ----------
        ci_prob : float
            The level of the intervals whose coverage is counted.

        Returns
        -------
        pandas.DataFrame
            A row for each n and parameter, with Monte Carlo errors in `*_mcse`. Bias, sd and RMSE
            are of the `finite` estimates. Coverage is a share of all `reps`: a replicate that has
            no interval of a kind counts as a miss of that kind.
        """
        z = critical_z(ci_prob)
        return self._summary.copy() if ci_prob == 0.95 else tables.summary(self.replicates, z)

    def failures(self) -> pd.DataFrame:
        """For each n, how many replicates have each status.

        Returns
        -------
        pandas.DataFrame
        """
        return tables.failures(self.replicates)

    def rivals(self) -> pd.DataFrame:
        """The accuracy of the MLE and of each rival, for each n and parameter.

        Returns
        -------
        pandas.DataFrame
        """
        return tables.rival_accuracy(self.replicates)

    def risk(self) -> pd.DataFrame:
        """Each estimator's squared error, summed over the entries of each variable.

        Returns
        -------
        pandas.DataFrame
        """
        return tables.risks(self.replicates)

    def rates(self) -> pd.DataFrame:
        """The power r in RMSE = constant / n**r. Empty unless there are two sizes or more.

        Returns
        -------
        pandas.DataFrame
        """
        return tables.rates(self.replicates)

    def to_datatree(self) -> xr.DataTree:
        """What a .nc file holds.

        Returns
        -------
        xarray.DataTree
        """
        groups = {"estimates": self.estimates, "replicates": self.replicates}
        return FORMAT.tree(groups | {"convergence": self.convergence})

    def save(self, path: str | Path) -> Path:
        """Write a page or the replicates.

        Parameters
        ----------
        path : str or Path
            Ending in .html for the page, or in .nc for a file that `Study.load` reads.

        Returns
        -------
        Path
        """
        path = check_writable(path, suffixes=[".html", ".nc"])
        if path.suffix.lower() == ".nc":
            write_tree(self.to_datatree(), path)
            return path
        from ppmle.report.page.html import save_html
        from ppmle.report.study.page import study_page

        return save_html(study_page(self), path)

    def plot_convergence(self, *, n: int | None = None) -> "Figure":
        """The MLE, the log-likelihood and the posterior, each against its normal approximation.

        It is one step of the slider that opens the study's page.

        Parameters
        ----------
        n : int, optional
            One of the sizes in `convergence`. By default, the study's smallest.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from ppmle.report.study.convergence import captioned_step

        return captioned_step(self, n)

    def plot_normality(self, *, var_names: VarNames = None) -> "Figure":
        """Standardised estimates against their limit, in a panel for each n.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("normality", var_names)

    def plot_qq(self, *, var_names: VarNames = None) -> "Figure":
        """The estimates' quantiles against the normal's, with the verdict's tolerance.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("qq", var_names)

    def plot_coverage(self, *, var_names: VarNames = None) -> "Figure":
        """The coverage of 95% Wald, sandwich and likelihood-ratio intervals against n.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("coverage", var_names)

    def plot_rate(self, *, var_names: VarNames = None) -> "Figure":
        """RMSE against n on log axes, with the fitted rate and any rivals.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("rate", var_names)

    def plot_efficiency(self, *, var_names: VarNames = None) -> "Figure":
        """Each estimator's efficiency against the Cramer-Rao bound.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("efficiency", var_names)

    def plot_rivals(self, *, var_names: VarNames = None) -> "Figure":
        """The distributions of the MLE and its rivals at the largest n.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("rivals", var_names)

    def plot_joint(self, *, var_names: VarNames = None) -> "Figure":
        """The cloud of two estimates, with the ellipses that theory predicts.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("joint", var_names)

    def plot_consistency(self, *, var_names: VarNames = None) -> "Figure":
        """The average log-likelihood closing on its expectation, with the KL gap.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("consistency", var_names)

    def plot_score(self, *, var_names: VarNames = None) -> "Figure":
        """The score at the truth, against the normal whose variance is the mean curvature.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("score", var_names)

    def plot_information(self, *, var_names: VarNames = None) -> "Figure":
        """Fisher's information as the true value moves, and the log-likelihood that it sharpens.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("information", var_names)

    def plot_posterior(self, *, var_names: VarNames = None) -> "Figure":
        """The posterior under the declared priors closing on the MLE's normal approximation.

        Parameters
        ----------
        var_names : str or list of str, optional
            The variables or entries to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._plot("posterior", var_names)

    def __repr__(self) -> str:
        from ppmle.report.page.text import as_text
        from ppmle.report.study.tables import study_blocks

        return as_text(study_blocks(self))

    def _repr_html_(self) -> str:
        from ppmle.report.page.text import as_html
        from ppmle.report.study.tables import study_blocks

        return as_html(study_blocks(self, most=60))

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return tables.summary(self.replicates, critical_z(0.95))

    def _plot(self, kind: str, var_names: VarNames) -> "Figure":
        from ppmle.report.study.page import captioned_figure

        return captioned_figure(self, kind, var_names)

"""Which pictures suit a fit's data, and each one that a user can ask for by name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ppmle.arguments import DEFAULT_SEED, Seed, check_choice, critical_z
from ppmle.bridge.checking.latent_values import Given, with_latents
from ppmle.bridge.checking.predictors import predictor_columns
from ppmle.bridge.checking.records import Record
from ppmle.bridge.checking.tails import Entrywise, JointlyNormal, Law
from ppmle.errors import DataError, NotApplicable
from ppmle.formatting import unknown_name
from ppmle.inference.checking.residuals import checkable_laws, stream_of_data
from ppmle.inference.checking.views import distributions
from ppmle.inference.checking.views.curves import MOST_LEVELS, Curves, factors, strongest
from ppmle.inference.checking.views.view import Kind, View
from ppmle.inference.information.clusters import Cluster

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

_MOST_PANELS = 2
_MOST_COLUMNS = 3  # of a multivariate response
_MOST_CURVES = 4  # of survival in one picture, unasked
_MOST_GROUPS = 8  # likewise when asked


class Band(NamedTuple):
    """How the limits of a fitted curve are found, in the terms of `Fit.predict`."""

    method: str = "wald"
    kind: str | None = None
    cluster: Cluster = None
    is_quick: bool = True  # if not, Wald's stand in for the method's, and are said to be rough


@dataclass(frozen=True, eq=False)
class Viewer:
    """The pictures of one observed variable."""

    fit: "Fit"
    record: Record
    ci_prob: float
    band: Band

    @classmethod
    def of(
        cls, fit: "Fit", var_name: str | None, ci_prob: float = 0.95, band: Band | None = None
    ) -> "Viewer":
        """By default, of the model's last observed variable, which any others feed."""
        critical_z(ci_prob)
        check_choice("method", (band or Band()).method, ("wald", "profile", "rstar"))
        if not (names := observed_names(fit)):
            raise NotApplicable("The model has no observed variable, so it has no data to draw.")
        if var_name is not None and var_name not in names:
            raise unknown_name("var_name", var_name, names, "observed variable")
        position = names.index(var_name or names[-1])
        return cls(fit, Record.of(fit.solution.density, position), ci_prob, band or Band())

    @property
    def predictors(self) -> list[str]:
        """Those that a curve can run along."""
        return list(self._rows.columns)

    def suitable(self, at: Mapping[str, Any] | None = None) -> list[View]:
        """One or two that show the data best. `at` has values to mark, by predictor."""
        law, rows = self._law_if_any, self._rows
        marked = [self.along(name, values) for name, values in (at or {}).items() if name in rows]
        if isinstance(law, Entrywise) and self.record.is_censored:
            left, right = map(np.any, law.reached(self._given))
            if right and not left:
                few = (k for k in self._ranked if rows[k].nunique() <= _MOST_CURVES)
                return [self.survival(next(few, None)), *marked]
        if isinstance(law, JointlyNormal) and self.record.values.ndim > 1 and not self._columns:
            weights = self.record.seen_weights
            return distributions.column_views(law, self._given, weights, _MOST_COLUMNS)
        if self._is_alike:
            return [self.counts(Kind.HISTOGRAM)]
        if views := [*marked, *self._strongest_curves(_MOST_PANELS - len(marked), at or {})]:
            return views
        return [self._without_a_curve()]

    def along(self, name: str, at: float | Sequence[float] | None = None) -> View:
        """The fitted mean against one predictor."""
        rows = self._rows
        if not len(rows.columns):
            raise NotApplicable(
                f"No predictor of {self.record.name} has a name. Wrap each in pm.Data, as in "
                f"pm.Data({name!r}, values), or leave x out."
            )
        if name not in rows:
            raise unknown_name("x", name, list(rows.columns), "predictor")
        marks = pd.to_numeric(np.ravel([] if at is None else at), errors="coerce")
        if not np.isfinite(marks).all():
            raise DataError(
                f"The values of {name} to mark are {at!r}. They must be finite numbers."
            )
        trials = self.record.trials
        if trials is not None and np.ptp(trials) and self._curves.trials_column(rows) is None:
            raise NotApplicable(f"Wrap the number of trials of {self.record.name} in pm.Data.")
        return self._curves.along(rows, name, marks.tolist())

    def survival(self, by: Any = None) -> View:
        """`by` is a predictor's name, or a label for each row."""
        law, labels = self._entrywise("A survival curve"), None
        if isinstance(by, str):
            if by not in self._rows:
                raise unknown_name("by", by, list(self._rows.columns), "predictor")
            by = self._rows[by]
        if by is not None:
            labels = pd.Series(np.ravel(by), name=getattr(by, "name", None) or "group")
            if len(labels) != self.record.values.size or labels.isna().any():
                raise DataError(f"by needs a label for each of {self.record.values.size:,} rows.")
            if labels.nunique() > _MOST_GROUPS:
                raise DataError(
                    f"by has {labels.nunique():,} values, and {_MOST_GROUPS} can be drawn."
                )
            labels = labels[np.isfinite(self.record.values).ravel()]
            labels = labels.astype(int) if labels.isin([0, 1]).all() else labels
        return distributions.survival_view(law, self._given, self.record.seen_weights, labels)

    def counts(self, kind: Kind) -> View:
        """A histogram or a rootogram, with the counts that the fit expects."""
        law, weights = self._entrywise(f"A {kind}"), self.record.seen_weights
        return distributions.count_view(law, self._given, weights, kind, alike=self._is_alike)

    def quantiles(self, random_seed: Seed = DEFAULT_SEED) -> View:
        """Of the residuals."""
        residuals = self.fit.residuals(random_seed=random_seed)[self.record.name].to_numpy()
        return distributions.quantile_view(self.record.name, residuals, self.ci_prob)

    def diagnostics(self) -> list[View]:
        """The residuals, and for counts a rootogram, if that is quick."""
        law, views = self._law_if_any, [self.quantiles()]
        counts = isinstance(law, Entrywise) and law.discrete
        counts = counts and not (self.record.is_binary or self.record.is_categorical)
        work = self.record.values.size * distributions.MOST_BINS
        quick = self._is_alike or work <= distributions.MOST_VALUES
        return views + ([self.counts(Kind.ROOTOGRAM)] if counts and quick else [])

    def _without_a_curve(self) -> View:
        """The fit at its own rows if that says anything, or else a histogram, or the data alone."""
        law, record = self._law_if_any, self.record
        if law is None and record.is_series:
            return self._curves.data_alone("Its distribution gives no forecast of each value.")
        try:
            view = self._curves.at_own_rows([] if self._is_of_units else self._columns)
        except NotApplicable as error:
            if isinstance(law, Entrywise):
                return self.counts(Kind.HISTOGRAM)
            return self._curves.data_alone(str(error))
        flat = view.kind != Kind.LEVELS and not record.is_series and _is_flat(view)
        # A discrete latent's fitted values have seen the very rows that they would be shown by.
        circular = view.kind == Kind.FITTED and self.fit.solution.density.target.graphs.latents
        poor = isinstance(law, Entrywise) and (flat or circular)
        return self.counts(Kind.HISTOGRAM) if poor else view

    def _strongest_curves(self, count: int, drawn: Collection[str]) -> list[View]:
        """None for a series or for a few units, which are best seen along their own rows."""
        if self.record.is_series or self._is_of_units:
            return []
        names = [name for name in self._ranked if name not in drawn][: max(count, 0)]
        try:
            return [view for view in map(self.along, names) if not _is_flat(view)]
        except (DataError, NotApplicable):  # the model may refuse values between its own
            return []

    @cached_property
    def _is_of_units(self) -> bool:
        """Whether there are few rows, and each has a parameter or an effect of its own."""
        solution, rows = self.fit.solution, self.record.values.size
        unknowns = solution.density.unintegrated(solution.point)[1].size
        return rows <= min(unknowns, MOST_LEVELS)

    @cached_property
    def _curves(self) -> Curves:
        law, seen = self._law_if_any, np.isfinite(self.record.values).ravel()
        censored = np.zeros(seen.size, bool)
        if isinstance(law, Entrywise):
            censored[seen] = np.logical_or(*law.reached(self._given)).ravel()
        return Curves(
            censored=censored,
            groups=self._groups,
            method=self.band.method,
            is_quick=self.band.is_quick,
            record=self.record,
            predict=partial(
                self.fit.predict,
                var_name=self.record.name,
                ci_prob=self.ci_prob,
                kind=self.band.kind,
                cluster=self.band.cluster,
            ),
            ci_prob=self.ci_prob,
            has_effects=self.fit.solution.density.is_marginal,
        )

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The named predictors, if they can be set and each row has one value."""
        try:
            rows = self.fit.predictors(self.record.name)
        except NotApplicable:
            return pd.DataFrame()
        return rows if self.record.values.shape == (len(rows),) else pd.DataFrame()

    @cached_property
    def _ranked(self) -> list[str]:
        """A hierarchy's own groups are drawn only if there is nothing else."""
        if self._rows.empty:
            return []
        rows, trials = self._rows, self._curves.trials_column(self._rows)
        names = [name for name in strongest(rows, self.record.values) if name != trials]
        return [name for name in names if name not in self._groups] or names

    @cached_property
    def _groups(self) -> list[str]:
        """The factors with as many levels as an axis of the random effects has entries."""
        density, rows = self.fit.solution.density, self._rows
        shapes = density.unintegrated(self.fit.solution.point)[0].space.labels.shapes
        effects = [
            shape for name, shape in shapes.items() if name not in density.space.labels.shapes
        ]
        sizes = {max(shape, default=0) for shape in effects}
        return [name for name in factors(rows) if rows[name].nunique() in sizes]

    @cached_property
    def _columns(self) -> list[tuple[str, Any]]:
        """Every predictor, for each value of the response and its gaps."""
        if len(self._rows.columns):
            return [(str(name), column) for name, column in self._rows.items()]
        if (law := self._law_if_any) is None or np.isnan(self.record.values).any():
            return []
        return predictor_columns(self.fit.solution.density, law, self.record.values)

    @cached_property
    def _is_alike(self) -> bool:
        """Whether every value has the same distribution."""
        law, y = self._law_if_any, self.record.values
        if not isinstance(law, Entrywise) or self.fit.solution.density.target.graphs.shares_latents:
            return False
        values = np.nanquantile(y, [0.1, 0.5, 0.9], method="lower")
        return all(np.ptp(law.cdf(self._given, x, recorded=True)) < 1e-12 for x in values) and (
            not self.fit.solution.density.is_marginal
        )

    @cached_property
    def _given(self) -> Given:
        solution = self.fit.solution
        rng = stream_of_data(solution, DEFAULT_SEED, "residuals")
        return with_latents(solution.density, solution.point, rng)

    @cached_property
    def _law_if_any(self) -> Law | None:
        try:
            _ = self._given
            return checkable_laws(self.fit.solution)[self.record.position]
        except NotApplicable:
            return None

    def _entrywise(self, what: str) -> Entrywise:
        law = checkable_laws(self.fit.solution)[self.record.position]
        if not isinstance(law, Entrywise):
            raise NotApplicable(f"{what} is of single values, and {law.name} is a joint draw.")
        return law


def _is_flat(view: View) -> bool:
    estimates = view.fitted["estimate"]
    return bool(estimates.max() - estimates.min() <= 1e-12 * estimates.abs().max())


def observed_names(fit: "Fit") -> list[str]:
    """In the order of the model."""
    observed = fit.solution.density.target.graphs.responses
    return [rv.name.removesuffix("_observed") for rv in observed]

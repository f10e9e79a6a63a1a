"""The data beside the fitted mean: along a predictor, along time, or against that mean itself."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from scipy.interpolate import PchipInterpolator

from ppmle.bridge.checking.records import Record
from ppmle.errors import ConvergenceError, DataError, NotApplicable
from ppmle.formatting import listed
from ppmle.inference.checking.views.distributions import evenly
from ppmle.inference.checking.views.view import Kind, View
from ppmle.numerics.objective import Flags, Floats

_GRID, _KNOTS = 80, 20  # points of a curve, and those at which a likelihood's limits are found
_METHODS = {"profile": "the profile likelihood", "rstar": "r*"}
_MOST_POINTS = 1500  # of the data; a page draws more than a few hundred as one image
_MOST_FITTED = 400
_MOST_BINARY = 150  # beyond this, zeros and ones are two solid lines, and shares show more
_BINS = 12
_FEW = 30  # numbered rows, which are shown one by one
MOST_LEVELS = 60
_SMOOTH = 0.1  # von Neumann's ratio, which is about 2 where the order says nothing
_LIMITS = ["estimate", "lower", "upper"]


@dataclass(frozen=True, kw_only=True)
class Curves:
    """`predict(rows, **options)` is `Fit.predict` for the record's variable."""

    record: Record
    predict: Callable[..., pd.DataFrame]
    ci_prob: float
    groups: Collection[str]  # the factors that random effects belong to
    has_effects: bool
    censored: Flags  # for each value
    method: str  # of the band
    is_quick: bool  # whether a method other than Wald's is

    def along(self, rows: pd.DataFrame, name: str, at: Sequence[float] = ()) -> View:
        """One predictor varies. The others are held, unless they are functions of it."""
        column, is_factor = rows[name], name in factors(rows)
        if len(at) and is_factor:
            raise DataError(f"at marks values of a number, and {name} is a factor.")
        ticks: Sequence[str] = ()
        if is_factor:
            x, values = pd.factorize(column, sort=True)
            ticks = list(map(_label, values))
        else:
            x = column.to_numpy(float)
            values = np.r_[np.linspace(min([x.min(), *at]), max([x.max(), *at]), _GRID), at]
        grid, held = self._grid(rows, name, values)
        typical = self.has_effects and not self.record.is_series and name not in self.groups
        effects = "zero" if typical else "fitted"
        fitted, centre = self._centres(grid, effects=effects)
        exact = self._refine(fitted, grid, None if is_factor else values, effects)
        fitted["x"] = (np.arange(len(values)) if is_factor else values)[fitted.pop("row")]
        if (trials := self.record.trials) is not None:
            counted = self.trials_column(rows)
            fitted[_LIMITS] /= trials[0] if counted is None else grid[counted].iloc[0]
        notes = [f"Along {name}, it holds {listed(held, most=4)}."] * bool(held)
        notes += ["It is for a typical group, whose random effects are zero."] * typical
        notes += [f"The limits are by {_METHODS[self.method]}."] if exact else self._if_rough
        fixed = [k for k in factors(rows) - {name, *self.groups} if k != self.trials_column(rows)]
        apart = (rows[fixed] != grid[fixed].iloc[0]).any(axis=1).to_numpy()
        kind = Kind.LEVELS if is_factor else Kind.CURVE
        view = self._view(kind, name, x, fitted, centre, notes, apart)
        marks = fitted[fitted["x"].isin(at)].drop_duplicates(list({"x", "group"} & {*fitted}))
        return replace(view, ticks=ticks, marks=marks)

    def at_own_rows(self, columns: Sequence[tuple[str, Any]]) -> View:
        """Against the first of these, or of the rows' labels, that the fitted values follow."""
        record = self.record
        fitted, centre = self._centres(None)
        rows = fitted.pop("row").to_numpy()
        if "group" in fitted:
            raise NotApplicable(f"{record.name} is a choice among categories, and has no mean.")
        if len(fitted) != record.values.size:
            raise NotApplicable(f"The fitted values of {record.name} do not line up with its data.")
        if record.trials is not None:
            fitted[_LIMITS] = fitted[_LIMITS].div(record.trials, axis=0)
        estimate, own = fitted["estimate"].to_numpy(), (str(record.labels.name), record.labels)
        for name, column in [*columns, own] if record.values.ndim == 1 else ():
            codes, levels = pd.factorize(column, sort=column is not record.labels)
            by_level = np.ptp(estimate - pd.Series(estimate).groupby(codes).transform("first")) == 0
            repeated = 2 * len(levels) <= len(codes) or (column is record.labels and not columns)
            numeric = is_numeric_dtype(column) and not is_bool_dtype(column)
            x = np.asarray(column, float) if numeric else codes
            ordered = numeric or pd.Index(column).inferred_type.startswith(("date", "period"))
            smooth = (
                ordered and follows(estimate, x) and (len(x) > _FEW or column is not record.labels)
            )
            # A process is drawn along its input, and a series along its rows.
            smooth |= record.is_series and (column is record.labels or _orders(estimate, x))
            if smooth or (by_level and repeated and len(levels) <= MOST_LEVELS):
                x, kind = (x, Kind.CURVE) if smooth else (codes, Kind.LEVELS)
                ticks = () if smooth and numeric else [_label(level) for level in levels]
                view = self._view(
                    kind, name or "Predictor", x, fitted.assign(x=x[rows]), centre, self._if_rough
                )
                return replace(view, ticks=ticks)
        line = fitted.assign(x=estimate)[["x", "estimate"]]
        return self._view(
            Kind.FITTED,
            f"Fitted {centre}"
            if record.trials is None and not record.is_binary
            else "Fitted probability",
            estimate,
            line,
            centre,
            [],
        )

    def data_alone(self, why: str) -> View:
        """Each value by the number of its row."""
        values = np.atleast_1d(self.record.values)
        rows = np.arange(len(values)).repeat(values.size // len(values))
        nothing = pd.DataFrame({"x": [], "estimate": []})
        return self._view(Kind.CURVE, "row", rows.astype(float), nothing, "mean", [why])

    @property
    def _if_rough(self) -> list[str]:
        return ["The limits rest on the normal approximation, so they are rough."] * (
            self.method != "wald"
        )

    def _refine(self, fitted: pd.DataFrame, grid: pd.DataFrame, x: Any, effects: str) -> bool:
        """Put `method`'s limits in place of Wald's, if it has them. A curve's are interpolated."""
        if self.method == "wald" or not self.is_quick or self.record.is_categorical:
            return False
        rows = np.arange(len(grid)) if x is None else np.r_[evenly(_GRID, _KNOTS), _GRID : len(x)]
        try:
            limits = self._centres(grid.iloc[rows], effects=effects, method=self.method)[0]
        except (ConvergenceError, NotApplicable):
            return False
        if not np.isfinite(found := limits[["lower", "upper"]].to_numpy()).all():
            return False
        if x is not None:
            knots, first = np.unique(x[rows], return_index=True)
            found = PchipInterpolator(knots, found[first])(x)
        estimate = fitted["estimate"]
        fitted["lower"], fitted["upper"] = (
            estimate.clip(upper=found[:, 0]),
            estimate.clip(found[:, 1]),
        )
        return True

    def trials_column(self, rows: pd.DataFrame) -> str | None:
        """The predictor that is the number of trials, if one is."""
        if (trials := self.record.trials) is None:
            return None
        return next((str(k) for k in rows if np.array_equal(rows[k], trials)), None)

    def _grid(self, rows: pd.DataFrame, name: str, values: Any) -> tuple[pd.DataFrame, list[str]]:
        grid, held, levels = pd.DataFrame({name: values}), [], factors(rows)
        order = np.argsort(rows[name].to_numpy(), kind="stable")
        for other in rows.columns.drop(name):
            column = rows[other].dropna().sort_values()
            if name not in levels and other not in levels and follows(rows[other], rows[name]):
                x = rows[name].to_numpy(float)[order]
                if values.min() < x[0] or values.max() > x[-1]:
                    raise NotApplicable(
                        f"{other} changes with {name}, and its values beyond the data are unknown. "
                        f"Compute it from {name} inside the model."
                    )
                grid[other] = np.interp(values, x, rows[other].to_numpy(float)[order])
                continue
            value = column.mode().iloc[0] if other in levels else column.iloc[len(column) // 2]
            grid[other] = pd.Series([value] * len(grid), dtype=column.dtype)
            grouping = other in self.groups and name not in self.groups
            if column.nunique() > 1 and not grouping and other != self.trials_column(rows):
                held.append(f"{other} at {_label(value)}")
        return grid[rows.columns], held

    def _centres(self, rows: pd.DataFrame | None, **options: Any) -> tuple[pd.DataFrame, str]:
        """The means or, where there are none, the medians, with the `row` that each is for."""
        try:
            table, centre = self.predict(rows, **options), "mean"
        except NotApplicable:
            table, centre = self.predict(rows, of="quantile", at=0.5, **options), "median"
        if not np.isfinite(table["estimate"]).any():
            raise NotApplicable(f"The fit does not determine the {centre} of {self.record.name}.")
        count = len(self.record.values) if rows is None else len(rows)
        found = table[_LIMITS].reset_index(drop=True)
        found["row"] = np.arange(len(found)) // max(len(found) // count, 1)
        if self.record.is_categorical:
            found["group"] = [f"{self.record.name} = {k}" for k in found.groupby("row").cumcount()]
        return found, centre

    def _view(
        self,
        kind: Kind,
        name: str,
        x: Floats,
        fitted: pd.DataFrame,
        centre: str,
        notes: list[str],
        apart: Flags | bool = False,
    ) -> View:
        record = self.record
        data, said = _points(record, x, self.censored, apart, by_level=kind == Kind.LEVELS)
        if "apart" in data and data["apart"].any():
            said = ["Hollow points are rows at other levels than those held.", *said]
        fitted = fitted.drop_duplicates(list({"x", "group"} & {*fitted})).sort_values("x")
        fitted = fitted if "group" in fitted else fitted.iloc[evenly(len(fitted), _MOST_FITTED)]
        chance = record.is_binary or record.is_categorical
        label = f"Probability of {record.name}" if chance else record.name
        if record.is_joint and len(fitted) and name == record.labels.name:
            notes = [*notes, "Each fitted value draws on the other values of the series."]
        censored = [f"It is the {centre} before censoring."] * record.is_censored
        return View(
            kind=kind,
            response=record.name,
            x_label=name,
            y_label=label if record.trials is None else f"{record.name}, as a share",
            data=data,
            fitted=fitted,
            centre="probability" if chance or record.trials is not None else centre,
            notes=(*notes, *censored, *said),
            ci_prob=self.ci_prob,
        )


def factors(rows: pd.DataFrame) -> set[str]:
    """The columns whose values are levels, and not points of a scale."""
    plain = {k for k, x in rows.items() if not is_numeric_dtype(x) or x.nunique() <= 2}
    return {*map(str, plain), *rows.attrs.get("factors", ())}


def follows(values: Any, x: Any) -> bool:
    """Whether the values are a smooth function of `x`, by their steps in its order."""
    ordered = np.asarray(values, float)[np.argsort(np.asarray(x), kind="stable")]
    steps, spread = np.diff(ordered), ordered.var() * ordered.size
    tied = np.diff(np.sort(np.asarray(x))) == 0
    single = (np.abs(steps[tied]) <= 1e-9 * np.sqrt(spread)).all()
    return bool(single and steps @ steps < _SMOOTH * spread * max(1, 200 / ordered.size**2))


def _orders(values: Floats, x: Any) -> bool:
    """Whether `x` has no ties, and runs with the rows or leaves the values far smoother."""
    along, own = (np.nansum(np.diff(v) ** 2) for v in (values[np.argsort(x)], values))
    with_the_rows = (np.diff(x) > 0).all() or (np.diff(x) < 0).all()
    return np.unique(x).size == len(values) and bool(with_the_rows or along <= own / 2)


def strongest(rows: pd.DataFrame, y: Floats) -> list[str]:
    """The predictors that can be drawn, by how much of the response's ranks each accounts for."""
    kept = np.flatnonzero(np.isfinite(y))
    kept, levels, shares = kept[evenly(kept.size, 20_000)], factors(rows), {}
    ranks = pd.Series(y[kept]).rank()
    for name, column in rows.iloc[kept].reset_index(drop=True).items():
        if (count := column.nunique()) > 1 and (name not in levels or count <= MOST_LEVELS):
            bins = column if name in levels else column.rank(pct=True).mul(4.999) // 1
            explained = ranks.groupby(bins).transform("mean").var() / (ranks.var() or 1)
            # A curve says more than a few levels do, so numbers go first.
            shares[str(name)] = explained - bins.nunique() / kept.size + (name not in levels)
    return sorted(shares, key=lambda name: -shares[name])


def _label(value: Any) -> str:
    if isinstance(value, float):
        return np.format_float_positional(value, 4, fractional=False, trim="-")
    return str(value).removesuffix(" 00:00:00")


def _points(
    record: Record, x: Floats, censored: Flags, apart: Flags | bool, *, by_level: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The data as few enough points, and a sentence if they are not all there."""
    y = record.values.ravel() / (1 if record.trials is None else record.trials)
    table = pd.DataFrame(
        {"x": x, "y": y, "censored": 1.0 * censored, "count": record.weights.ravel()}
    )
    table["apart"] = 1.0 * apart
    table = table[np.isfinite(table).all(axis=1) & (table["count"] > 0)]
    many = by_level or table["count"].sum() > _MOST_BINARY
    if record.is_categorical or (record.is_binary and many):
        few = by_level or table["x"].nunique() <= _BINS
        bins = table["x"] if few else pd.qcut(table["x"], _BINS, labels=False, duplicates="drop")
        said = "Each point is the observed share among " + (
            "the rows with that value." if few else "a set of neighbouring rows."
        )
        if not record.is_categorical:
            return _shares(table, bins), [said]
        shares = [
            _shares(table.assign(y=table["y"] == k), bins).assign(group=f"{record.name} = {k}")
            for k in range(int(table["y"].max()) + 1)
        ]
        return pd.concat(shares), [said]
    merged = table.groupby(["x", "y", "censored", "apart"], as_index=False).sum()
    if len(merged) <= _MOST_POINTS:
        several = bool(merged["count"].max() > merged["count"].min())
        return merged, ["A larger point stands for several rows."] * several
    chosen = table.sample(_MOST_POINTS, random_state=0).sort_values("x")
    return chosen, [f"A random {_MOST_POINTS:,} of the {len(table):,} values are drawn."]


def _shares(table: pd.DataFrame, bins: pd.Series) -> pd.DataFrame:
    sums = table[["x", "y"]].mul(table["count"], axis=0).assign(count=table["count"])
    sums = sums.groupby(bins.to_numpy()).sum()
    return sums.assign(x=(sums["x"] / sums["count"]), y=sums["y"] / sums["count"])

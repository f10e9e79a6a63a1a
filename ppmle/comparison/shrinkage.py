"""What a comparison shrinks: the arrays that were named or are comparable, and covariances."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle import shrinkage
from ppmle.arguments import critical_z, stream
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.shrinkable import Multivariate, free_covariances, why_not_comparable
from ppmle.comparison.omissions import Omissions, Topic, ignores_clusters
from ppmle.comparison.options import Shrink
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.inference.fit import Fit
from ppmle.inference.information.covariance import CovarianceType
from ppmle.inference.shrink import shrinkage_input
from ppmle.inference.solution.names import name_list
from ppmle.numerics.objective import Floats, Indices
from ppmle.shrinkage.theory import CovarianceTheory, SteinTheory

FEWEST_ENTRIES = 4
_METHOD = "shrinkage_method"  # a dim of a saved group, where a model may have its own "method"
_OPTIONS = ("methods", "target", "threshold")


@dataclass(frozen=True, kw_only=True, eq=False)
class ShrunkArrays:
    """By variable. `entries` places each array's estimates among the comparison's labels."""

    arrays: Mapping[str, shrinkage.ShrinkageComparison] = field(default_factory=dict)
    entries: Mapping[str, Indices] = field(default_factory=dict)
    covariances: Mapping[str, shrinkage.CovarianceComparison] = field(default_factory=dict)
    unlike: Mapping[str, str] = field(default_factory=dict)  # why an array was not shrunk unasked

    def columns(self, size: int) -> dict[str, Floats]:
        """Each method's values over all `size` entries, with NaN for those not shrunk."""
        columns: dict[str, Floats] = {}
        for name, found in self.arrays.items():
            for key, values in found.columns.items():
                columns.setdefault(key, np.full(size, np.nan))[self.entries[name]] = values
        return columns

    def risks(self) -> pd.DataFrame:
        """SURE in total squared error: a row for each array, and a column for each method."""
        rows = {name: found.risks()["sure"] for name, found in self.arrays.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variable")

    def draws(
        self, labels: Labels, shape: tuple[int, int], seed: int, *, points: bool
    ) -> dict[str, xr.DataTree]:
        """Normals with empirical Bayes's intervals, and James-Stein's estimates if `points`."""
        columns, values = self.columns(labels.size), {}
        if "empirical_bayes" in columns:
            ci_prob = next(iter(self.arrays.values())).ci_prob
            centre = columns["empirical_bayes"]
            sd = (columns["empirical_bayes_upper"] - centre) / critical_z(ci_prob)
            noise = stream(seed, "empirical Bayes").standard_normal((*shape, labels.size))
            values["Empirical Bayes"] = centre + sd * noise
        if points and "james_stein" in columns:
            values["James-Stein"] = np.tile(columns["james_stein"], (*shape, 1))
        index = {"chain": range(shape[0]), "draw": range(shape[1])}
        sets = {k: labels.dataset(x, list(index))[list(self.arrays)] for k, x in values.items()}
        return {
            k: xr.DataTree.from_dict({"posterior": x.assign_coords(index)}) for k, x in sets.items()
        }

    def datasets(self, labels: Labels) -> dict[str, xr.Dataset]:
        """The groups `shrinkage` and `covariances` of a saved comparison, where there are any."""
        groups, columns = {}, self.columns(labels.size)
        if self.arrays:
            methods = list(self.risks().columns.drop("mle"))
            stacked = labels.dataset(np.stack([columns[key] for key in methods]), [_METHOD])
            groups["shrinkage"] = stacked[list(self.arrays)].assign_coords({_METHOD: methods})
            for name, found in self.arrays.items():
                groups["shrinkage"][name].attrs |= {
                    "verdict": found.verdict,
                    "recommended": found.recommended,
                }
        if self.covariances:
            matrices = [_matrices(name, found) for name, found in self.covariances.items()]
            groups["covariances"] = xr.merge(matrices, join="outer", combine_attrs="drop_conflicts")
        return groups


@dataclass(frozen=True, eq=False)
class ShrinkageDetails:
    """The curves and simulations that only a page and a saved file show."""

    paths: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # by array
    stein: SteinTheory | None = None  # for as many means as the first array has
    covariances: Mapping[str, CovarianceTheory] = field(default_factory=dict)

    @classmethod
    def of(cls, shrunk: ShrunkArrays) -> "ShrinkageDetails":
        paths = {
            name: pd.concat({k: x.table for k, x in found.paths.items()}, names=["family"])
            for name, found in shrunk.arrays.items()
        }
        first = next(iter(shrunk.arrays.values()), None)
        covariances = {name: CovarianceTheory.of(x) for name, x in shrunk.covariances.items()}
        return cls(paths, SteinTheory.of(first.problem.y.size) if first else None, covariances)


def _matrices(name: str, found: shrinkage.CovarianceComparison) -> xr.Dataset:
    columns = [str(x) for x in found.estimates["mle"].columns]
    coords = {_METHOD: list(found.estimates), f"{name}_row": columns, f"{name}_column": columns}
    values = np.stack(list(found.estimates.values()))
    return xr.Dataset({name: (list(coords), values, {"verdict": found.verdict})}, coords)


@dataclass(frozen=True)
class Asked:
    """Some entries of one variable, and the keywords of `shrinkage.compare` for them."""

    entries: Indices
    options: Mapping[str, Any]


def read_shrink(shrink: Shrink, labels: Labels) -> dict[str, Asked] | None:
    """The `shrink=` of `compare`, by variable. None leaves the choice to `Shrinker`."""
    if shrink is None or shrink is True:
        return None
    if shrink is False or (isinstance(shrink, list | tuple | dict) and not shrink):
        return {}
    asked: dict[str, Asked] = {}
    pairs: Any = shrink.items() if isinstance(shrink, Mapping) else [(shrink, {})]
    for names, options in pairs:
        if not isinstance(options, Mapping) or set(options) - set(_OPTIONS):
            raise ModelError(
                f"shrink gives {options!r} for {names}. Give a dict with any of the keys "
                f"{', '.join(_OPTIONS)}, such as {{'target': 0.0}}."
            )
        entries = pd.unique(labels.find(name_list(names, "shrink") or (), argument="shrink"))
        owners = np.array(labels.owners)[entries]
        for name in map(str, pd.unique(owners)):
            if name in asked:
                raise ModelError(f"shrink names {name} twice. Give its entries as one tuple.")
            asked[name] = Asked(entries[owners == name], options)
    return asked


def read_truth(truth: object, labels: Labels, model: pm.Model) -> Floats | None:
    """A value for each of the labels' entries, NaN where none is given."""
    # A model file's TRUTH may hold large Deterministics too.
    values = labels.flatten(truth, "truth", skip=model.named_vars)
    return values if np.isfinite(values).any() else None


@dataclass(frozen=True)
class Shrinker:
    """Shrinks the arrays of a comparison's MLE."""

    labels: Labels
    truth: Floats | None
    ci_prob: float
    covariance_type: CovarianceType
    omissions: Omissions

    def shrink(
        self, fit: Fit | None, asked: Mapping[str, Asked] | None, compared: Indices
    ) -> ShrunkArrays:
        """An option that cannot be meant raises. An array that the fit rules out is omitted."""
        chosen, unlike = asked or {}, dict[str, str]()
        if fit is not None and asked is None:
            chosen, unlike = _comparable(fit, self.labels, compared)
        arrays = {}
        for name, one in chosen.items():
            work = partial(self._array, fit, name, one, by_name=asked is not None)
            if found := self.omissions.attempt(Topic.SHRINKAGE, f"the shrinkage of {name}", work):
                arrays[name] = found
        return ShrunkArrays(
            arrays=arrays,
            entries={name: chosen[name].entries for name in arrays},
            covariances={} if fit is None or asked == {} else self._covariances(fit),
            unlike=unlike,
        )

    def _array(
        self, fit: Fit | None, name: str, asked: Asked, *, by_name: bool
    ) -> shrinkage.ShrinkageComparison:
        if fit is None:
            raise NotApplicable("There is no MLE to shrink.")
        if name not in fit.solution.labels.shapes:
            raise NotApplicable(
                "It is a random effect, or made from one, so the model pools it already. "
                "fit.effects.pooling sets that beside James-Stein."
            )
        whole = np.array_equal(asked.entries, self.labels.find(name))
        names = [name] if whole else [self.labels.entries[i] for i in asked.entries]
        covariance = fit.cache.covariance(self.covariance_type)
        y, se, cov = shrinkage_input(fit.solution, names, covariance)
        known = None if self.truth is None else self.truth[asked.entries].reshape(y.shape)
        known = known if known is not None and np.isfinite(known).all() else None
        try:
            return shrinkage.compare(
                y, se, cov=cov, **asked.options, truth=known, ci_prob=self.ci_prob
            )
        except (DataError, ModelError) as error:
            if by_name:
                raise type(error)(f"Cannot shrink {name}. {error}") from None
            raise NotApplicable(str(error)) from None

    def _covariances(self, fit: Fit) -> dict[str, shrinkage.CovarianceComparison]:
        estimate = fit.solution.labels.split(fit.solution.estimate)
        known, found = {} if self.truth is None else self.labels.split(self.truth), {}
        for one in free_covariances(fit.solution.density, estimate):
            what = f"the covariance estimators for {one.name}"
            if self.covariance_type.clusters is not None:
                self.omissions.note(Topic.SHRINKAGE, what, ignores_clusters("Their intensity"))
                continue
            try:
                found[one.name] = shrinkage.compare_covariances(
                    pd.DataFrame(one.rows, columns=one.columns),
                    truth=_true_covariance(one, estimate, known),
                    assume_centred=one.centred,
                )
            except DataError as error:  # such as a constant column, which the MLE can live with
                self.omissions.note(Topic.SHRINKAGE, what, str(error))
        return found


def _comparable(
    fit: Fit, labels: Labels, compared: Indices
) -> tuple[dict[str, Asked], dict[str, str]]:
    """The parameters to shrink unasked, and why other arrays as large are left alone."""
    chosen, unlike = {}, {}
    for name in fit.solution.density.space.labels.shapes.keys() & labels.shapes.keys():
        entries = labels.find(name)
        if len(entries) < FEWEST_ENTRIES or not np.isin(entries, compared).any():
            continue
        if reason := why_not_comparable(fit.solution.density, name):
            unlike[name] = reason
        else:
            chosen[name] = Asked(entries, {})
    return (
        {name: chosen[name] for name in labels.shapes if name in chosen},
        {name: unlike[name] for name in labels.shapes if name in unlike},
    )


def _true_covariance(
    one: Multivariate, estimate: Mapping[str, Floats], known: Mapping[str, Floats]
) -> Floats | None:
    """From a Deterministic that is this covariance, or else from the parameters behind it."""
    if not known:
        return None
    if (fitted := one.covariance_at(estimate)) is not None:
        for name, value in estimate.items():
            same = value.shape == fitted.shape and np.allclose(value, fitted, rtol=1e-9, atol=0)
            if same and np.isfinite(known.get(name, np.nan)).all():
                return known[name]
    return one.covariance_at(known)

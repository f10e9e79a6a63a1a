"""Strips the labels from pandas and xarray inputs, matches arguments by them, and restores them."""

import sys
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmle.errors import DataError


def _is(value: Any, library: str, *classes: str) -> bool:
    # A value cannot come from a library that was never imported, so arrays pay for neither.
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def is_frame(value: Any) -> bool:
    return _is(value, "pandas", "DataFrame")


def _is_xarray(value: Any) -> bool:
    return _is(value, "xarray", "DataArray")


def _indexes(value: Any) -> list[Any]:
    """The pandas index of each axis, None where an axis has none; empty for a plain array."""
    if _is_xarray(value):
        return [value.indexes.get(dim) for dim in value.dims]
    return list(value.axes) if _is(value, "pandas", "Series", "DataFrame") else []


def as_floats(value: Any, name: str) -> np.ndarray:
    """`value` as a float array, with masked and missing entries as NaN."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        if np.ma.isMaskedArray(value):
            return np.ma.filled(value.astype(float), np.nan)
        if _is(value, "pandas", "Series", "DataFrame"):
            return value.to_numpy(dtype=float, na_value=np.nan)
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold real numbers: {error}") from error


@dataclass(frozen=True, eq=False)
class EstimateLabels:
    """The shape and labels of the estimates, which every other argument must match."""

    name: str
    shape: tuple[int, ...]
    template: Any  # the labelled input itself, or None for a plain array

    @classmethod
    def of(cls, value: Any, shape: tuple[int, ...], name: str) -> "EstimateLabels":
        return cls(name, shape, value.copy() if _indexes(value) else None)

    def wrap(self, flat: np.ndarray) -> Any:
        """`flat` in the shape, type and labels of the estimates. One number for all stays one."""
        if not np.ndim(flat):
            return float(flat)
        values, like = flat.reshape(self.shape), self.template
        if like is None:
            return values
        if _is_xarray(like):
            return like.copy(deep=False, data=values)
        if is_frame(like):
            return type(like)(values, index=like.index, columns=like.columns)
        return type(like)(values, index=like.index, name=like.name)

    def index(self) -> Any:
        """A pandas index with a row for each entry."""
        import pandas as pd

        known = _indexes(self.template) or [None] * len(self.shape)
        axes = [
            pd.RangeIndex(n) if i is None else i for i, n in zip(known, self.shape, strict=True)
        ]
        if len(axes) == 1:
            return axes[0]
        names = self.template.dims if _is_xarray(self.template) else [axis.name for axis in axes]
        return pd.MultiIndex.from_product([axis.to_flat_index() for axis in axes], names=names)

    def names(self, positions: np.ndarray) -> list[str]:
        """How tables and figures name the entries at these flat positions."""
        labels = self.index()[positions]
        return [", ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in labels]

    def entry(self, position: int) -> str:
        """How a message names the entry at a flat position."""
        if self.template is not None:
            return repr(self.index()[position : position + 1].tolist()[0])
        return ", ".join(str(i) for i in np.unravel_index(position, self.shape))

    def require(self, good: np.ndarray, values: np.ndarray, name: str, rule: str) -> None:
        """Raise for the first entry of `values` that is not `good`."""
        if good.all():
            return
        bad = np.flatnonzero(~good)
        where = f"[{self.entry(int(bad[0]))}]" if values.ndim else ""
        others = f" (and {bad.size - 1} more)" if bad.size > 1 else ""
        raise DataError(f"{name}{where} is {values.flat[bad[0]]:g}{others}, but {rule}.")

    def entries(self, value: Any, name: str) -> np.ndarray:
        """One number (0-d), or a flat array with one for each entry, in the estimates' order."""
        values, indexes = as_floats(value, name), _indexes(value)
        if values.ndim == 0:
            return values
        if _is_xarray(value) and _is_xarray(self.template):
            return self._by_dimension(value, values, name).ravel()
        if values.ndim == len(self.shape):
            for axis, index in enumerate(indexes):
                values = self._reorder(values, axis, index, self._own(axis), name)
        if values.shape != self.shape:
            raise DataError(
                f"{name} has shape {values.shape} and {self.name} has shape {self.shape}. "
                f"Give one number, or one for each entry of {self.name}."
            )
        return values.ravel()

    def finite_entries(self, value: Any, name: str) -> np.ndarray:
        """`entries`, none of which may be NaN or infinite."""
        values = self.entries(value, name)
        self.require(np.isfinite(values), values, name, "it must be finite")
        return values

    def matrix(self, value: Any, name: str, *, square: bool) -> np.ndarray:
        """A finite matrix with a row (and, if `square`, a column) for each entry, in order."""
        values, p = as_floats(value, name), int(np.prod(self.shape))
        if values.ndim == 2:
            for axis, index in enumerate(_indexes(value)[: 1 + square]):
                own = self._own(0) if len(self.shape) == 1 else self._flat_index()
                values = self._reorder(values, axis, index, own, name)
        if values.ndim != 2 or len(values) != p or (square and values.shape[1] != p):
            raise DataError(
                f"{name} has shape {values.shape}, but {self.name} has {p} entries, "
                f"so it must have shape ({p}, {p if square else 'k'})."
            )
        worst = values[np.arange(p), np.isfinite(values).argmin(axis=1)]
        self.require(np.isfinite(worst), worst, f"An entry in row {name}", "all must be finite")
        return values

    def _own(self, axis: int) -> Any:
        return None if self.template is None else _indexes(self.template)[axis]

    def _flat_index(self) -> Any:
        return None if self.template is None else self.index()

    def _by_dimension(self, value: Any, values: np.ndarray, name: str) -> np.ndarray:
        dims: tuple[Hashable, ...] = self.template.dims
        for axis, (dim, index) in enumerate(zip(value.dims, _indexes(value), strict=True)):
            if dim not in dims:
                raise DataError(f"{name} has the dimension {dim!r}, but {self.name} has {dims}.")
            values = self._reorder(values, axis, index, self._own(dims.index(dim)), name)
            if values.shape[axis] != self.template.sizes[dim]:
                raise DataError(f"{name} and {self.name} differ in length along {dim!r}.")
        values = values.transpose([value.dims.index(dim) for dim in dims if dim in value.dims])
        absent = tuple(axis for axis, dim in enumerate(dims) if dim not in value.dims)
        return np.broadcast_to(np.expand_dims(values, absent), self.shape)

    def _reorder(self, values: np.ndarray, axis: int, index: Any, own: Any, name: str) -> Any:
        if index is None or (own is not None and index.equals(own)):
            return values
        if own is None:
            raise DataError(
                f"{name} has labels and {self.name} has none to match them with. Label "
                f"{self.name} too, or pass numpy.asarray({name}) to match by position."
            )
        for labels, owner in ((index, name), (own, self.name)):
            if not labels.is_unique:
                twice = labels[labels.duplicated()].tolist()[0]
                raise DataError(f"{owner} repeats the label {twice!r}, so it cannot be matched.")
        for has, lacks, owner in ((own, index, name), (index, own, self.name)):
            missing = has[lacks.get_indexer(has) < 0].tolist()
            if missing:
                raise DataError(
                    f"{name} and {self.name} are matched by label, and {owner} has no entry "
                    f"{missing[0]!r}. Give both the same labels."
                )
        return values.take(index.get_indexer(own), axis=axis)

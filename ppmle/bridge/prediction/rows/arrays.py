"""The rows to predict, given as values for the model's `pm.Data`, and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable

from ppmle.bridge.model.labels import Labels, by_name
from ppmle.bridge.prediction.design import is_alike_by_row
from ppmle.bridge.prediction.growth import Layout, NewData
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.formatting import listed, unknown_name

_WRAP = (
    "Wrap each predictor in pm.Data and fit again, as in\n"
    '    x = pm.Data("x", x_values)\n'
    '    pm.Normal("y", a + b * x, sigma, observed=y_values)'
)


class Rows(Protocol):
    """The fitted rows or new ones, in the user's own terms."""

    @property
    def new(self) -> NewData: ...

    @property
    def index(self) -> pd.Index | None:
        """The labels that the user gave the rows."""

    def frame(self) -> pd.DataFrame:
        """A column for each predictor. Its `attrs["factors"]` are those that hold levels."""

    def columns(self, name: str, argument: str) -> dict[str, np.ndarray]:
        """One predictor's values, or those of each column of a matrix."""

    def changed(self, values: Mapping[str, Any], argument: str) -> "Rows":
        """The same rows, with these values for some predictors."""


@dataclass(frozen=True)
class ArrayRows:
    """A predictor is a `pm.Data`, or a column of one, such as `X[age]`."""

    layout: Layout
    new: NewData = NewData()  # noqa: RUF009  (it is frozen)
    index: pd.Index | None = None

    @classmethod
    def read(cls, layout: Layout, data: object, effects: str, count: int | None) -> "ArrayRows":
        """From a user's dict or DataFrame. `count` is the number of rows, if it is known."""
        subject, fitted = layout.subject, cls(layout)
        is_frame = isinstance(data, pd.DataFrame)
        given = dict(data.items()) if isinstance(data, pd.DataFrame) else _by_name(data, fitted)
        found = {v: fitted._given(v, given) for v in fitted._settable.values()}
        values = {v: x for v, x in found.items() if x is not None}
        if is_frame:  # its other columns are not meant for the model
            values = {v: x for v, x in values.items() if v in subject.row_axes}
        index = data.index if isinstance(data, pd.DataFrame) else None
        lengths = {
            v.name: x.shape[subject.row_axes[v]]
            for v, x in values.items()
            if v in subject.row_axes and x.ndim == v.ndim
        }
        if not lengths and not values:  # then arrays that it does not need still count the rows
            lengths = {name: len(x) for name, x in given.items() if np.ndim(x)}
        if len(set(lengths.values())) > 1:
            sizes = listed(f"{name} has {length:,}" for name, length in lengths.items())
            raise DataError(f"The new data must all have one number of rows, but {sizes}.")
        count = len(index) if index is not None else next(iter(lengths.values()), count)
        if count is None and values and values.keys().isdisjoint(subject.row_axes):
            return cls(layout, NewData({v: fitted._checked(v, x, 0) for v, x in values.items()}))
        if (count := 1 if count is None else count) == 0:
            raise DataError("The new data have no rows.")
        refuse_plain_arrays(layout, ())
        for variable in (v for v in fitted._settable.values() if v in subject.row_axes):
            if variable not in values and effects != "fitted" and variable in layout.grouping:
                values[variable] = np.asarray(subject.value(variable).flat[0])
        if missing := [v.name for v in subject.row_axes if v not in values and v.name]:
            have = f"They have {listed(map(repr, given))}." if given else ""
            raise DataError(
                f"The new data lack {listed(map(repr, missing))}, which {subject.name} depends "
                f"on. {have}".strip()
            )
        checked = {v: fitted._checked(v, x, count) for v, x in values.items()}
        return cls(layout, NewData(checked, count), index)

    def frame(self) -> pd.DataFrame:
        columns = {k: x for name in self._settable for k, x in self._by_row(name).items()}
        frame = pd.DataFrame(columns, range(self._count) if self.index is None else self.index)
        frame.attrs["factors"] = [v.name for v in self.layout.codes if v.name in columns]
        return frame

    def columns(self, name: str, argument: str) -> dict[str, np.ndarray]:
        variable, column = self.find(name, argument)
        if column is not None:
            return {name: self._array(variable)[:, column]}
        return self._by_row(name) or {name: self._array(variable)}

    def changed(self, values: Mapping[str, Any], argument: str) -> "ArrayRows":
        arrays = dict(self.new.values)
        for name, value in values.items():
            variable, column = self.find(name, argument)
            array = np.array(arrays.get(variable, self._array(variable)), float)
            part = array if column is None else array[:, column]
            try:
                part[...] = _numbers(name, value)
            except ValueError as error:
                if isinstance(error, DataError):
                    raise
                raise DataError(
                    f"{argument} gives {name} the shape {np.shape(value)}. Give one number for "
                    f"every row, or an array of shape {part.shape}."
                ) from None
            arrays[variable] = self._checked(variable, array, self._count)
        return replace(self, new=replace(self.new, values=arrays))

    @property
    def _count(self) -> int:
        return self.layout.subject.rows if self.new.rows is None else self.new.rows

    @property
    def _settable(self) -> dict[str, Variable]:
        subject = self.layout.subject
        return {v.name: v for v in subject.model.data_vars if v in subject.data}

    def _array(self, variable: Variable) -> np.ndarray:
        known = self.new.values.get(variable)
        return self.layout.subject.value(variable) if known is None else known

    def _labels(self, variable: Variable) -> list[str]:
        """Of the columns, if it is a matrix whose first axis runs over the rows."""
        subject = self.layout.subject
        if variable.ndim != 2 or subject.row_axes.get(variable) != 0:
            return []
        labels = Labels.of(subject.model, {variable.name: subject.shapes[variable]})
        return [str(x) for x in labels.coords[labels.dims[variable.name][1]]]

    def _by_row(self, name: str) -> dict[str, np.ndarray]:
        variable = self._settable[name]
        array = self._array(variable)
        if variable.ndim == 1 and variable in self.layout.subject.row_axes:
            return {name: array}
        return {f"{name}[{x}]": array[:, k] for k, x in enumerate(self._labels(variable))}

    def find(self, name: str, argument: str) -> tuple[Variable, int | None]:
        """The `pm.Data` that a name means, and which of its columns, if only one."""
        places: dict[str, tuple[Variable, int | None]] = {}
        for stem, variable in self._settable.items():
            for k, label in enumerate(self._labels(variable)):
                places[f"{stem}[{label}]"] = variable, k
        bare = {key.partition("[")[2][:-1]: place for key, place in places.items()}
        places = {k: (v, None) for k, v in self._settable.items()} | places
        if name in places or (name in bare and not name.isdecimal()):
            return places.get(name) or bare[name]
        subject = self.layout.subject
        if any(v.name == name for v in subject.model.data_vars):
            raise ModelError(f"{argument} names {name!r}, on which {subject.name} does not depend.")
        error = unknown_name(argument, name, list(places), "predictor")
        if _plain_arrays(self.layout, ()):
            raise NotApplicable(
                f"{error} A plain array has no name, and cannot be changed. {_WRAP}"
            )
        raise error

    def _given(self, variable: Variable, given: Mapping[str, Any]) -> np.ndarray | None:
        """A matrix may come whole, or column by column."""
        name, labels = variable.name, self._labels(variable)
        if name in given and not (labels and isinstance(given[name], pd.DataFrame)):
            return _numbers(name, given[name])
        if name in given:
            columns = {str(key): x for key, x in given[name].items()}
            if all(label.isdecimal() for label in labels):
                return _numbers(name, given[name])
        else:
            columns = {x: given[x] for x in labels if x in given and not x.isdecimal()}
            columns |= {x: given[f"{name}[{x}]"] for x in labels if f"{name}[{x}]" in given}
            if not columns:
                return None
        fitted = self.layout.subject.value(variable)
        for k, label in enumerate(labels):  # an intercept's column need not be given
            if label not in columns and np.ptp(fitted[:, k]) == 0:
                columns[label] = fitted[0, k]
        if missing := [repr(x) for x in labels if x not in columns]:
            raise DataError(f"The new data lack the column {listed(missing)} of {name}.")
        parts = [np.atleast_1d(_numbers(f"{name}[{x}]", columns[x])) for x in labels]
        if len({len(x) for x in parts} - {1}) > 1:
            sizes = listed(f"{x} has {len(part):,}" for x, part in zip(labels, parts, strict=True))
            raise DataError(f"The columns of {name} must have one number of rows, but {sizes}.")
        return np.column_stack(np.broadcast_arrays(*parts))

    def _checked(self, variable: Variable, array: np.ndarray, count: int) -> np.ndarray:
        subject, name = self.layout.subject, variable.name
        shape, axis = list(subject.shapes[variable]), subject.row_axes.get(variable)
        if axis is not None:
            shape[axis] = count
        elif shape and array.ndim == len(shape):
            shape[0] = max(shape[0], len(array))  # it may describe further groups
        one_row = axis == 0 and list(array.shape) == shape[1:]
        if array.ndim and list(array.shape) != shape and not one_row:
            raise DataError(
                f"The new {name} has shape {array.shape}, and must have {tuple(shape)}."
            )
        return as_dtype_of(self.layout, variable, np.broadcast_to(array, shape), name)


def as_dtype_of(layout: Layout, variable: Variable, array: np.ndarray, name: str) -> np.ndarray:
    """Fitted ages may have been whole numbers, and new ones need not be. Codes must."""
    if variable.dtype.startswith("float"):
        return array.astype(float, copy=False)
    with np.errstate(invalid="ignore"):
        own = array.astype(variable.dtype)
    if (own == array).all():
        return own
    if variable in layout.codes:
        row = np.argwhere(own != array)[0]
        raise DataError(
            f"{name} holds codes, which are whole numbers, so it cannot be {array[tuple(row)]:g} "
            "and has no slope."
        )
    return array.astype(float)


def refuse_plain_arrays(layout: Layout, replaced: Any) -> None:
    """Raise if the model has arrays with a value for each fitted row, besides those `replaced`."""
    if arrays := _plain_arrays(layout, replaced):
        subject = layout.subject
        first = subject.value(arrays[0])
        start = ", ".join(f"{x:.4g}" for x in first.flat[:3])
        raise NotApplicable(
            f"{subject.name} depends on a plain array with a value for each of the "
            f"{subject.rows:,} fitted rows (it begins {start}), which new data cannot "
            f"replace. {_WRAP}"
        )


def _plain_arrays(layout: Layout, replaced: Any) -> list[Variable]:
    subject = layout.subject
    named = set(subject.model.data_vars)
    others = (v for v in subject.row_axes if v not in named and v not in replaced)
    return [v for v in others if isinstance(v, SharedVariable) or not is_alike_by_row(subject, v)]


def _by_name(data: object, fitted: ArrayRows) -> dict[str, Any]:
    """A `pm.Data` that the prediction does not need, such as the response, may be given too."""
    given = by_name(data, "data", next(iter(fitted._settable), "x"))
    others = {v.name for v in fitted.layout.subject.model.data_vars}
    for name in given:
        if name not in others:
            fitted.find(name, "data")
    return given


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(
            np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else value
        )
        array = (
            array
            if array.dtype.kind in "biuf"
            else np.where(pd.isna(array), np.nan, array).astype(float)
        )
    except (TypeError, ValueError):
        raise DataError(
            f"The new {name} must be an array of numbers, as the fitted one is. For a factor, give "
            "the codes that the model was given."
        ) from None
    # A sum is not finite unless every entry is, and needs no second array.
    with np.errstate(all="ignore"):
        suspect = array.dtype.kind == "f" and not np.isfinite(array.sum())
    if suspect and (bad := np.argwhere(~np.isfinite(np.atleast_1d(array)))).size:
        value = np.atleast_1d(array)[tuple(bad[0])]
        raise DataError(
            f"The new {name} has {'no value' if np.isnan(value) else value} in row {bad[0][0]} "
            "(counting from 0). Fill it in, or leave that row out."
        )
    return array

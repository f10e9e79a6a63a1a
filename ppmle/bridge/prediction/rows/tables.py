"""The rows to predict, given as a table like the one that the model was built from.

The model is built again, on the fitted rows followed by the new ones. That shifts whatever it took
from the data, such as a centring mean or the order of a factor's levels. The fitted rows show
what the shift was, so it can be undone in the new rows.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
from pandas.api.types import is_numeric_dtype
from pytensor.graph.basic import Variable

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.prediction.design import is_alike_by_row
from ppmle.bridge.prediction.growth import Layout, NewData
from ppmle.bridge.prediction.rows.arrays import as_dtype_of, refuse_plain_arrays
from ppmle.bridge.prediction.rows.labels import relabelled
from ppmle.bridge.prediction.rows.restoring import lopsided, recoded, same, shifted_back
from ppmle.errors import DataError, NotApplicable, PpmleError
from ppmle.formatting import listed, listing
from ppmle.table import DataTable, find_column, locate, numbers, origin_of

_SAMPLE = 500  # rows, on which to learn which columns matter
_ATTRIBUTE = "_ppmle_table"

type Arrays = dict[Variable, np.ndarray]


@dataclass(frozen=True, eq=False)
class ModelTable:
    """The DataFrame that a model was built from, and one of two ways to its arrays on other rows.

    Attributes
    ----------
    build : callable, optional
        Makes the same model from another table.
    inputs : callable, optional
        Gives the value of each `pm.Data` for some rows, by name.
    columns : sequence of str, optional
        Those that may be predictors. By default, any.
    """

    data: pd.DataFrame
    build: Callable[[pd.DataFrame], pm.Model] | None = None
    inputs: Callable[[pd.DataFrame], Mapping[str, np.ndarray]] | None = None
    columns: Sequence[str] | None = None

    def attach(self, model: pm.Model) -> None:
        """Fits of this model will then take new rows as a DataFrame."""
        setattr(model, _ATTRIBUTE, self)

    @staticmethod
    def of(model: pm.Model) -> "ModelTable | None":
        """The table that was attached to the model, if one was."""
        return vars(model).get(_ATTRIBUTE)


class TableReader:
    """Knows which columns a subject depends on, and turns their values into the model's arrays."""

    def __init__(self, layout: Layout, table: ModelTable) -> None:
        self.layout, self.subject, self.table = layout, layout.subject, table
        self._codes = set(layout.codes)

    @cached_property
    def predictors(self) -> dict[str, set[Variable]]:
        """Each column that matters, and the arrays of rows that change when it is shuffled.

        A column that only describes the groups has none.
        """
        data, subject = self.table.data, self.subject
        own = self._arrays(data)
        if any(not same(x, subject.value(v)) for v, x in own.items()):
            raise NotApplicable(
                "Building the model again from its table gives other arrays than were fitted. It "
                "may draw random numbers, or its data may have been changed since."
            )
        if not subject.row_axes:
            return {}
        if len(data) > _SAMPLE:
            with suppress(PpmleError):  # a model may insist on a complete design, or an even series
                data, own = (sample := _sample(data)), self._arrays(sample)
        if len(self.table.data) != subject.rows or self._reorders(data):
            raise NotApplicable(
                "The model sorts, drops or combines the rows of its table, so new "
                "rows cannot be traced through it. Do that to the table beforehand."
            )

        def search(columns: list[str]) -> dict[str, set[Variable]]:
            moved = self._moved_by(data, columns, own)
            if len(columns) > 1 and moved != set():
                return search(columns[: len(columns) // 2]) | search(columns[len(columns) // 2 :])
            by_row = set(subject.row_axes)
            return {} if moved == set() else {columns[0]: by_row & (moved or by_row)}

        columns = list(data.columns if self.table.columns is None else self.table.columns)
        return search(columns) if columns else {}

    def factors(self) -> list[str]:
        """The predictors whose values are levels: text, or the codes of groups."""
        data = self.table.data
        pairs = self.predictors.items()
        return [
            k for k, x in pairs if not is_numeric_dtype(data.dtypes[k]) or set() < x <= self._codes
        ]

    def read(self, rows: pd.DataFrame, changed: Sequence[str] | None = None) -> NewData:
        """`rows` has every column. They are the fitted rows if the `changed` columns are named."""
        subject, data, count = self.subject, self.table.data, len(rows)
        unseen = self._unseen(rows)
        rows = relabelled(data, rows, self.predictors)
        try:
            whole = self._arrays(pd.concat([pd.DataFrame(data), rows], ignore_index=True))
        except PpmleError as error:
            if unseen:
                raise DataError(f"{next(iter(unseen.values()))}.") from error
            raise
        wanted = subject.row_axes.keys()
        if changed is not None:
            wanted = {v: 0 for name in changed for v in self.predictors[name]}.keys()
        by_row, values = self._by_row(whole, count), {}
        self._refuse_moving_bins(rows, wanted)
        for variable in (v for v in by_row if v in wanted):
            array = self._as_fitted(variable, by_row, rows)
            array = np.moveaxis(array, 0, subject.row_axes[variable])
            values[variable] = as_dtype_of(self.layout, variable, array, self._named(variable))
        if changed is not None:
            return NewData(values, None, unseen)
        refuse_plain_arrays(self.layout, values)
        for variable, array in whole.items():  # those that describe groups, or steps
            fitted = subject.value(variable)
            longer = variable not in subject.row_axes and array.ndim and len(array) > len(fitted)
            if longer and same(array[: len(fitted)], fitted):
                values[variable] = array
        return NewData(values, count, unseen)

    def completed(self, given: pd.DataFrame, effects: str) -> pd.DataFrame:
        """The user's new rows, checked, with stand-ins for the columns that do not matter."""
        data, source, columns = self.table.data, origin_of(given).name, {}
        source = "the new data" if source == "the data" else source
        if not len(given):
            raise DataError(f"There are no rows in {source}.")
        given = given if isinstance(given, DataTable) else DataTable(given)
        for name, fitted in data.items():
            moved = self.predictors.get(str(name))
            optional = moved is None or (
                effects != "fitted" and set() < moved <= self.layout.grouping
            )
            # A column that never varied cannot be seen to matter, so it is used if it is there.
            usable = name in given and (moved is not None or fitted.nunique() == 1)
            if usable or not optional:
                found = find_column(str(name), given.columns, source=source, hint=False)
                columns[name] = checked_column(given, found, fitted)
            else:
                least = is_numeric_dtype(fitted) and fitted.notna().any()
                stand_in = fitted.min() if least else fitted.iloc[fitted.notna().argmax()]
                columns[name] = pd.Series([stand_in] * len(given), given.index, fitted.dtype)
        table = DataTable(columns, index=given.index)
        table._origin = replace(origin_of(given), name=source, faults={})
        return table

    def _unseen(self, rows: pd.DataFrame) -> dict[int, str]:
        """Rows with levels that were not fitted. Raises unless the level only picks a group."""
        found: dict[int, str] = {}
        for name in self.factors():
            levels, cells = self.table.data.loc[:, name], rows.loc[:, name]
            if levels.dtype.kind in "mM":
                continue
            known = listing(sorted(levels.dropna().unique().tolist(), key=str))
            for row in np.flatnonzero(~cells.isin(levels)).tolist():
                found.setdefault(
                    row,
                    f"Column {name!r} holds {str(cells.iloc[row])!r} in {locate(rows, row)}, which "
                    f"is not among the fitted levels ({known})",
                )
                if not set() < self.predictors[name] <= self._codes:
                    raise DataError(f"{found[row]}, so the fit has no estimate for it.")
        return found

    def _by_row(self, whole: Arrays, count: int) -> Arrays:
        """The arrays that have grown by `count` rows, with the rows first."""
        subject, by_row = self.subject, {}
        for variable, axis in subject.row_axes.items():
            array, shape = np.moveaxis(whole[variable], axis, 0), subject.shapes[variable]
            if len(array) == subject.rows:
                continue  # it does not come from the table
            if array.shape == (subject.rows + count, *shape[:axis], *shape[axis + 1 :]):
                by_row[variable] = array
            elif not is_alike_by_row(subject, variable):
                raise self._untraceable(variable)
        return by_row

    def _refuse_moving_bins(self, rows: pd.DataFrame, wanted: Collection[Variable]) -> None:
        """A median may move past a new row and past no fitted one. Lopsided rows show it."""
        measured = [name for name in self.predictors if name not in self.factors()]
        if self.table.build is None or not measured:
            return
        data = pd.DataFrame(self.table.data)
        probe = relabelled(data, lopsided(data, rows, measured), self.predictors)
        try:
            whole = self._arrays(pd.concat([data, probe], ignore_index=True))
        except PpmleError:  # the model insists on a design that these rows break
            return
        by_row = self._by_row(whole, len(probe))
        for variable in {v for name in measured for v in self.predictors[name]}:
            if variable in by_row and variable in wanted:
                self._as_fitted(variable, by_row, probe)

    def _as_fitted(self, variable: Variable, by_row: Arrays, rows: pd.DataFrame) -> np.ndarray:
        """The new rows of one array, as they would be under the fit's own statistics."""
        subject, array = self.subject, by_row[variable]
        count = subject.rows
        fitted = np.moveaxis(subject.value(variable), subject.row_axes[variable], 0)
        if same(array[:count], fitted):
            return array[count:]
        if variable in self._codes:
            found = recoded(array, fitted)
        else:
            raw = [k for k in self.predictors if k not in self.factors()]
            others = [x.reshape(len(x), -1) for x in by_row.values()]
            others.append(np.vstack([self.table.data[raw], rows[raw]]).astype(float))
            found = shifted_back(array, fitted, np.hstack(others))
        if found is None:
            raise self._untraceable(variable)
        return found

    def _untraceable(self, variable: Variable) -> NotApplicable:
        return NotApplicable(
            f"What the model makes of {self._named(variable)} changes when rows are added, in a "
            "way that cannot be undone, as knots at quantiles, ranks and bins do. Write those "
            "statistics into the model as numbers."
        )

    def _named(self, variable: Variable) -> str:
        names = [repr(name) for name, moved in self.predictors.items() if variable in moved]
        return listed(names) or "its columns"

    def _moved_by(
        self, data: pd.DataFrame, columns: list[str], own: Arrays
    ) -> set[Variable] | None:
        """None if the model refuses the columns in any other order."""
        orders = [np.random.default_rng(0).permutation(len(data))]
        if len(columns) == 1:  # of two rows alone, whose values are next to each other
            ranked = np.argsort(codes := pd.factorize(data[columns[0]], sort=True)[0])
            for k in np.flatnonzero(np.diff(codes[ranked]))[:3]:
                orders.append(np.arange(len(data)))
                orders[-1][ranked[[k, k + 1]]] = ranked[[k + 1, k]]
        for order in orders:
            trial = data.copy()
            for name in columns:
                trial[name] = data.loc[:, name].iloc[order].set_axis(data.index)
            try:
                arrays = self._arrays(trial)
            except PpmleError:
                continue
            return {v for v, x in own.items() if x.ndim and not same(arrays[v], x)}
        return None

    def _reorders(self, data: pd.DataFrame) -> bool:
        """Whether the responses fail to follow, when the table's rows are reversed."""
        if (build := self.table.build) is None:
            return False
        try:
            models = build(data), build(data.iloc[::-1].reset_index(drop=True))
        except PpmleError:  # it insists on the order that it was given
            return False
        responses = (evaluate([m.rvs_to_values[rv] for rv in m.observed_RVs]) for m in models)
        for before, after in zip(*responses, strict=False):
            if not before.ndim or same(before[::-1], after):
                continue
            # Categories may be numbered in the order in which they first appear.
            if before.dtype.kind == "f" or recoded(np.ravel(after), before[::-1].ravel()) is None:
                return True
        return False

    def _arrays(self, data: pd.DataFrame) -> Arrays:
        """What stands in the place of each of the subject's arrays, in the model of this table."""
        if self.table.build is None:
            named = self.table.inputs(data) if self.table.inputs else {}
            value = self.subject.value
            return {v: np.asarray(named.get(v.name, value(v))) for v in self.subject.data}
        own, other = self.subject.model, self.table.build(data)
        pairs = [(own[k], other[k]) for k in own.named_vars if k in other.named_vars]
        pairs += [
            (own.rvs_to_values[a], other.rvs_to_values[b])
            for a, b in pairs
            if a in own.observed_RVs
        ]
        matched: dict[Variable, Variable] = {}
        while pairs:
            a, b = pairs.pop()
            if a not in matched:
                matched[a] = b
                if a.owner and b.owner and type(a.owner.op) is type(b.owner.op):
                    pairs += zip(a.owner.inputs, b.owner.inputs, strict=False)
        wanted = self.subject.data
        if not matched.keys() >= set(wanted):
            raise NotApplicable("With other rows the model has another form than the fitted one.")
        values = evaluate([matched[v] for v in wanted])
        return dict(zip(wanted, map(np.asarray, values), strict=True))


def _sample(data: pd.DataFrame) -> pd.DataFrame:
    """Rows from all over, with each column's extremes and each of its levels if those are few."""
    rows = [np.linspace(0, len(data) - 1, _SAMPLE).astype(int)]
    for _, cells in data.items():
        if cells.dtype.kind in "iuf" and cells.notna().any():
            rows.append(np.array([cells.argmin(), cells.argmax()]))
        if cells.iloc[rows[0]].nunique() < _SAMPLE / 2:
            rows.append(np.flatnonzero(~cells.duplicated())[:_SAMPLE])
    return data.iloc[np.unique(np.concatenate(rows))].reset_index(drop=True)


def checked_column(table: DataTable, name: str, fitted: pd.Series) -> pd.Series:
    """A new column, of the same kind as the fitted one."""
    cells = table.loc[:, name]
    if is_numeric_dtype(fitted):
        values = pd.Series(numbers(table, name), table.index)
        whole = fitted.dtype.kind in "biu" and (values.astype(fitted.dtype) == values).all()
        return values.astype(fitted.dtype) if whole else values
    if cells.isna().any():
        raise DataError(f"Column {name!r} has no value in {locate(table, cells.isna().argmax())}.")
    if fitted.dtype.kind == "M":
        return pd.to_datetime(cells)
    levels = {str(level): level for level in fitted.dropna().unique()}  # 2 may stand for "2"
    cells = cells.astype(object).map(lambda cell: levels.get(str(cell), cell))
    return cells.astype(fitted.dtype) if cells.isin(fitted).all() else cells

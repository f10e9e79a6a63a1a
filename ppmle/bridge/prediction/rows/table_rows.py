"""Rows of a table to predict, whose columns can be read and set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ppmle.bridge.prediction.growth import NewData
from ppmle.bridge.prediction.rows.labels import refuse_unless_later, row_labels_in
from ppmle.bridge.prediction.rows.tables import TableReader, checked_column
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.formatting import unknown_name
from ppmle.table import DataTable, find_column


@dataclass(frozen=True)
class TableRows:
    """A predictor is a column of the table. `rows` has every column, or is None for the fitted."""

    reader: TableReader
    new: NewData = NewData()  # noqa: RUF009  (it is frozen)
    rows: pd.DataFrame | None = None

    @classmethod
    def read(cls, reader: TableReader, given: pd.DataFrame, effects: str) -> "TableRows":
        """From a user's table of new rows."""
        rows, data, layout = reader.completed(given, effects), reader.table.data, reader.layout
        if layout.is_sequence:
            labels = {} if layout.subject.points else row_labels_in(data, DataTable(given))
            known = {k: x for k, x in labels.items() if k not in reader.predictors}
            own = known | {name: rows.loc[:, name] for name in reader.predictors}
            if own and all(np.array_equal(x, data.loc[:, name]) for name, x in own.items()):
                return cls(reader, NewData(), rows)
            for name in known if effects == "fitted" else ():
                refuse_unless_later(rows, data.loc[:, name], known[name], layout.runs_in_time)
        return cls(reader, reader.read(rows), rows)

    @property
    def index(self) -> pd.Index | None:
        return None if self.rows is None else self.rows.index

    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self._table)[list(self.reader.predictors)]
        if frame.columns.empty and self.rows is None:
            frame = pd.DataFrame(index=range(self.reader.subject.rows))
        frame.attrs = {"factors": self.reader.factors()}
        return frame

    def columns(self, name: str, argument: str) -> dict[str, np.ndarray]:
        name = self._find(name, argument)
        if self.rows is not None and argument == "by":  # the table may have a stand-in for it
            raise DataError(f"by names {name!r}, which the new data lack.")
        return {name: self._table.loc[:, name].to_numpy()}

    def changed(self, values: Mapping[str, Any], argument: str) -> "TableRows":
        edits, table = {}, self._table
        for given, value in values.items():
            name = self._find(given, argument)
            if name not in self.reader.predictors:
                subject = self.reader.subject.name
                raise ModelError(f"{argument} names {name!r}, on which {subject} does not depend.")
            if not self.reader.predictors[name]:
                raise NotApplicable(
                    f"The model reads {name!r} once for each group, so it cannot be set row by "
                    "row. Put it in the rows' linear predictor instead."
                )
            if np.shape(value) not in ((), (len(table),)):
                raise DataError(
                    f"{argument} gives {name} the shape {np.shape(value)}. Give one value for "
                    f"every row, or {len(table):,} values."
                )
            cells = DataTable({name: np.asarray(value) if np.ndim(value) else value}, table.index)
            edits[name] = checked_column(cells, name, self.reader.table.data.loc[:, name])
        if not edits:
            return self
        changed = list(edits) if self.new.rows is None else None
        return replace(self, new=self.reader.read(table.assign(**edits), changed))

    @property
    def _table(self) -> pd.DataFrame:
        return self.reader.table.data if self.rows is None else self.rows

    def _find(self, name: str, argument: str) -> str:
        if name not in DataTable(self._table):
            raise unknown_name(argument, name, list(self.reader.predictors), "predictor")
        return find_column(name, self._table.columns, source="the data")

"""One variable of a fitted model, ready to be predicted on any rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from ppmle.bridge.density.chunks import CHUNK_ROWS
from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.model.graphs import seen_entries
from ppmle.bridge.model.labels import Labels, by_name
from ppmle.bridge.prediction.chunked import Chunked, ChunkProgram
from ppmle.bridge.prediction.design import Design, is_alike_by_row
from ppmle.bridge.prediction.graphs import sources
from ppmle.bridge.prediction.growth import Layout, NewData, Plan
from ppmle.bridge.prediction.law import Function, Law
from ppmle.bridge.prediction.modes import Modes
from ppmle.bridge.prediction.predicted import Predicted
from ppmle.bridge.prediction.rows.arrays import ArrayRows, Rows
from ppmle.bridge.prediction.rows.table_rows import TableRows
from ppmle.bridge.prediction.rows.tables import ModelTable, TableReader
from ppmle.bridge.prediction.subject import Subject, response_names
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.formatting import listed, unknown_name
from ppmle.numerics.objective import Floats

_MOST_DESIGNS = 16  # kept for each variable, since each holds its graphs


class Forecasters:
    """Those of one fit, which share the modes of its effects."""

    def __init__(
        self, density: Density, point: Floats, cov_factor: Floats, table: ModelTable | None
    ) -> None:
        self._table = table
        density = density.unrestricted if isinstance(density, MarginalDensity) else density
        self._density, self._point, self._known = density, point, dict[str, Forecaster]()
        self._modes = (
            Modes(density, point, cov_factor) if isinstance(density, MarginalDensity) else None
        )

    @cached_property
    def responses(self) -> list[str]:
        """The observed variables."""
        return response_names(self._density.target.graphs.whole)

    def response(self, name: str | None) -> "Forecaster":
        """Of an observed variable, which need not be named if it is the only one."""
        if not self.responses:
            raise NotApplicable(
                "The model has no observed variable to predict. Name a Deterministic with of=."
            )
        if name is None and len(self.responses) > 1:
            raise ModelError(
                f"The model observes {listed(self.responses)}. Say which to predict, as in "
                f"var_name={self.responses[0]!r}."
            )
        if name is not None and name not in self.responses:
            raise unknown_name("var_name", name, self.responses, "observed variable")
        return self._of(name or self.responses[0])

    def quantity(self, name: str, choices: tuple[str, ...]) -> "Forecaster":
        """Of a Deterministic or a free variable. `choices` are what else `of` could have been."""
        model = self._density.target.graphs.whole.model
        names = [v.name for v in model.deterministics + model.free_RVs]
        if name in self.responses:
            raise ModelError(f"{name} is observed. For its mean, pass var_name={name!r}.")
        if name not in names:
            raise ModelError(
                f"of is {name!r}. Use one of {', '.join(map(repr, choices))}, or the name of a "
                f"Deterministic or a free variable: {listed(names, most=12)}."
            )
        return self._of(name)

    def _of(self, name: str) -> "Forecaster":
        if name not in self._known:
            self._known[name] = Forecaster(
                Subject(self._density, name), self._point, self._modes, self._table
            )
        return self._known[name]


class Forecaster:
    """Reads a user's rows, and keeps the graphs for each shape of them."""

    def __init__(
        self, subject: Subject, point: Floats, modes: Modes | None, table: ModelTable | None
    ) -> None:
        self.subject, self.law, self.layout = subject, Law(subject), Layout(subject)
        self._point, self._modes = point, modes
        self._designs: dict[object, Design] = {}
        self._programs: dict[object, ChunkProgram] = {}
        self._reader = None if table is None else TableReader(self.layout, table)

    def rows(self, data: object, effects: str = "fitted", steps: int | None = None) -> Rows:
        """The fitted rows if there are no `data` and no `steps`."""
        reader = self._reader
        if steps is not None and data is not None:
            raise ModelError("Give either data or steps: new data have a row for each step.")
        if data is None and steps is None:
            return ArrayRows(self.layout) if reader is None else TableRows(reader)
        subject = self.subject
        seen = (seen_entries(subject.graphs, rv.name) for rv in subject.model.observed_RVs)
        lengths = {subject.graphs.rows, *(len(x) for x in seen if x is not None)}
        if not (subject.is_response or subject.data or subject.rows in lengths):
            raise ModelError(f"{subject.name} does not depend on the rows, so leave them out.")
        data = pd.DataFrame(index=range(steps or 0)) if data is None else data
        if reader is not None and not isinstance(data, pd.DataFrame):
            data = by_name(data, "data", str(reader.table.data.columns[0]))
            arrays = {v.name for v in self.subject.model.data_vars} - set(reader.table.data)
            if arrays.isdisjoint(data):
                data = _as_frame(data)
        if reader is None or not isinstance(data, pd.DataFrame):
            return ArrayRows.read(self.layout, data, effects, steps)
        return TableRows.read(reader, data, effects)

    def on(self, new: NewData, effects: str) -> Predicted:
        """The variable's law on these rows."""
        if new.rows is None and self.moves_points([NewData(), new], effects):
            new = self.stacked([new])
        plan = self.layout.plan(new, effects)
        arrays = tuple((v, x.shape, x.dtype) for v, x in plan.values.items())
        key = arrays, plan.first, plan.total, tuple(plan.growth.items()), effects
        if key not in self._designs:
            if len(self._designs) == _MOST_DESIGNS:
                del self._designs[next(iter(self._designs))]
            self._designs[key] = Design(self.subject, self.law, plan, effects)
        return Predicted(self._designs[key], plan, self._point, self._modes)

    def chunked(
        self, whole: Predicted, function: Function, linked: bool, at: float
    ) -> Chunked | None:
        """A function of the law as a compiled program, if the rows can be cut into chunks."""
        subject, design = self.subject, whole.design
        if (
            self.layout.is_sequence
            or design.standard
            or not subject.has_rows
            or not subject.row_axes
        ):
            return None
        given = whole.values
        arrays = {
            v: subject.value(v) for v in subject.row_axes if design.rows == subject.rows
        } | dict(given)
        key = (
            function,
            linked,
            design.effects,
            tuple(design.growth.items()),
            tuple(
                (v, np.delete(x.shape, subject.row_axes.get(v, [])).tobytes(), x.dtype)
                for v, x in arrays.items()
            ),
        )
        if key not in self._programs:
            first = {
                v: x.take(range(CHUNK_ROWS), subject.row_axes[v]) if v in subject.row_axes else x
                for v, x in arrays.items()
            }
            plan = Plan(first, 0, CHUNK_ROWS, design.growth)
            chunk = Predicted(
                Design(subject, self.law, plan, design.effects), plan, self._point, self._modes
            )
            if linked and chunk.design.link is None:
                return None
            self._programs[key] = ChunkProgram(chunk, function, linked)
        program = self._programs[key]
        return Chunked(program, whole, arrays, at) if program.keeps_rows_apart else None

    def moves_points(self, settings: Sequence[NewData], effects: str) -> bool:
        """Whether they differ in the inputs of a fitted Gaussian process."""
        subject = self.subject
        for variable in subject.points if effects == "fitted" else ():
            first, *others = (new.values.get(variable, subject.value(variable)) for new in settings)
            if not all(np.array_equal(first, x) for x in others):
                return True
        return False

    def stacked(self, settings: Sequence[NewData]) -> NewData:
        """Their rows end to end, as new points: a fitted process cannot be carried to others."""
        subject = self.subject
        changed = {v for new in settings for v in new.values}
        if not changed <= subject.row_axes.keys() or self.layout.runs_in_time:
            raise NotApplicable(
                "That moves the points of a Gaussian process, which can be done only for data with "
                "a value for each row, and with no series in the model."
            )
        values = {
            v: np.concatenate([new.values.get(v, subject.value(v)) for new in settings], axis)
            for v, axis in subject.row_axes.items()
            if v in changed or not is_alike_by_row(subject, v)
        }
        return NewData(values, sum(new.rows or subject.rows for new in settings))

    def weights(self, new: NewData, count: int) -> Floats:
        """How many observations each of `count` rows stands for."""
        subject, density = self.subject, self.subject.density.unintegrated(self._point)[0]
        names = subject.name, f"{subject.name}_observed"
        terms = zip(density.target.terms, density.data.weights, density.term_shapes, strict=True)
        for term, weight, shape in terms:
            own = term.name in names if subject.is_response else shape[:1] == (count,)
            if own and weight is not None and new.rows is None and shape:
                by_row = np.broadcast_to(weight, shape).reshape(shape[0], -1).mean(axis=1)
                if (seen := seen_entries(subject.graphs, term.name)) is None or seen.ndim > 1:
                    return by_row if len(by_row) == count else np.ones(count)
                return np.where(seen, by_row[np.cumsum(seen) - 1], 0.0)
        return np.ones(count)

    def labels(self, rows: Rows, name: str) -> np.ndarray:
        """A column by which to group the rows, which need not be a predictor."""
        subject = self.subject
        others = {v.name: v for v in subject.model.data_vars if v not in subject.data}
        if name in others and rows.new.rows is None:
            return subject.value(others[name])
        return np.column_stack(list(rows.columns(name, "by").values())).squeeze(axis=-1)

    @property
    def _categories(self) -> Sequence[object]:
        """Their labels, if a Deterministic with dims holds a categorical response's chances."""
        model, name = self.subject.model, self.subject.name
        behind = set(sources([model[name]]))
        dims = (model.named_vars_to_dims.get(v.name) for v in model.deterministics if v in behind)
        last = [x[-1] for x in dims if x and len(x) > len(self.subject.shape)]
        return model.coords.get(last[-1]) or () if last else ()

    def axes(self, rows: Rows, shape: tuple[int, ...]) -> list[pd.Index]:
        """Labels along each axis of a prediction: the model's coords, or the user's own index."""
        subject = self.subject
        labels = Labels.of(subject.model, {subject.name: subject.shape})
        declared = subject.model.named_vars_to_dims.get(subject.name) or ()
        axes = []
        for k, length in enumerate(shape):
            dim = labels.dims[subject.name][k] if k < len(subject.shape) else None
            coords = self._categories if dim is None else labels.coords[dim]
            name = dim if dim in declared else "category" if dim is None else f"axis {k}"
            by_row = k == 0 and (subject.has_rows or not subject.shape)
            if by_row and rows.index is not None and len(rows.index) == length:
                axes.append(
                    rows.index.rename(rows.index.name or "row")
                    if rows.index.nlevels == 1
                    else rows.index
                )
                continue
            if len(coords) != length or (by_row and rows.new.rows is not None):
                coords = range(length)
            name = "row" if by_row and (dim not in declared or rows.new.rows is not None) else name
            axes.append(pd.Index(coords, name=name, tupleize_cols=False))
        return axes


def _as_frame(data: dict[str, object]) -> pd.DataFrame:
    lengths = {name: len(x) for name, x in data.items() if pd.api.types.is_list_like(x)}  # type: ignore[arg-type]
    if len(set(lengths.values())) > 1:
        sizes = listed(f"{name} has {length:,}" for name, length in lengths.items())
        raise DataError(f"The new data must all have one number of rows, but {sizes}.")
    return pd.DataFrame(data, index=None if lengths else [0])

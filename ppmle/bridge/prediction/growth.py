"""Where new rows reach beyond the fitted effects: new groups, later steps and new points."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.scan.op import Scan
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.indexing import indices_by_axis, is_mask
from ppmle.bridge.graph.nodes import is_float
from ppmle.bridge.prediction.continuation import is_series
from ppmle.bridge.prediction.graphs import arguments, sources, value_inputs, varying_with
from ppmle.bridge.prediction.law import is_joint
from ppmle.bridge.prediction.subject import Subject
from ppmle.errors import DataError, NotApplicable

_FIRST_VALUES = 3  # a series may have so many fewer steps than values
_MOST_NEW = 10**7  # entries of an effect; a code beyond that is a label, not a position


@dataclass(frozen=True)
class NewData:
    """Values for some arrays of the model. By default, the fitted data."""

    values: Mapping[Variable, np.ndarray] = field(default_factory=dict)
    rows: int | None = None  # None if these are still the fitted rows
    # For messages: what a row with an unseen code was given, as in "'clinic' holds 'D' in row 3".
    unseen: Mapping[int, str] = field(default_factory=dict)


class Plan(NamedTuple):
    """The model is run on `total` rows, and those from `first` on are wanted."""

    values: Mapping[Variable, np.ndarray]
    first: int
    total: int
    growth: dict[Variable, tuple[int, int]]  # for each effect that grows: the axis, and by how much


class Lookup(NamedTuple):
    """`array[codes]`, where the data give the codes and the array is estimated."""

    array: Variable
    axis: int
    codes: Variable


class Layout:
    """How a subject's rows find their entries of the free variables: by a code, or by position."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._moving = varying_with(subject.slots.values(), subject.roots)
        self._variables = {slot: rv for rv, slot in subject.slots.items()}

    @cached_property
    def lookups(self) -> list[Lookup]:
        subject, found = self.subject, []
        of_data = varying_with(subject.data, subject.roots) - self._moving
        for variable in sources(subject.roots):
            node = variable.owner
            if node and isinstance(node.op, AdvancedSubtensor) and node.inputs[0] in self._moving:
                placed = indices_by_axis(node, node.inputs)
                arrays = [(k, x) for k, x in placed if not isinstance(x, slice) and x in of_data]
                found += [Lookup(node.inputs[0], k, x) for k, x in arrays if not is_mask(x)]
        return found

    @cached_property
    def codes(self) -> list[Variable]:
        """The arrays of whole numbers by which estimated arrays are looked up."""
        behind = set(sources(lookup.codes for lookup in self.lookups))
        return [v for v in self.subject.data if v in behind and not is_float(v)]

    @cached_property
    def positional(self) -> dict[Variable, int]:
        """The free variables that have an entry for each row, and the axis along which they do."""
        subject, looked_up = self.subject, {x.array for x in self.lookups if self._by_row(x)}

        def further(variable: Variable) -> list[Variable]:
            if variable in self._variables:
                rv = self._variables[variable]
                return arguments(subject.effects[rv]) if rv in subject.effects else []
            inputs, op = value_inputs(variable), variable.owner and variable.owner.op
            if isinstance(getattr(op, "core_op", op), Dot) and not self._moving.issuperset(inputs):
                return []  # a design matrix has the rows
            return [x for x in inputs if x not in looked_up]

        def is_long(variable: Variable) -> bool:
            return variable in self._moving and self._axis(variable, subject.rows) is not None

        own = arguments(subject.graph) if subject.is_response else [subject.graph]
        reached = walk(own, lambda v: further(v) if is_long(v) else [])
        found = {self._variables[v]: v for v in reached if v in self._variables and is_long(v)}
        return {
            rv: self._axis(slot, subject.rows) or 0
            for rv, slot in found.items()
            if rv in subject.effects or subject.shapes[slot][0] == subject.rows
        }

    @cached_property
    def grouping(self) -> set[Variable]:
        """Data that only say which of some alike groups a row is in, as a new group need not."""
        subject, alike = self.subject, set()
        for lookup in filter(self._by_row, self.lookups):
            length, effects = subject.shapes[lookup.array][lookup.axis], self._behind(lookup)
            upstream = self._upstream(lookup.array)
            told_apart = [
                v for v in upstream if not v.owner and length in subject.shapes.get(v, ())
            ]
            own = {subject.slots[rv] for rv in effects}
            if effects and own.issuperset(told_apart) and not self._is_series(lookup):
                alike.add(lookup.codes)
        others = sources(subject.roots, alike | subject.statistics)
        used = {v for v in others if v not in alike}
        used |= {lookup.codes for lookup in self.lookups} - alike
        users = (v for v in others if v.owner and not isinstance(v.owner.op, AdvancedSubtensor))
        used |= set(
            sources(x for v in users if v not in alike for x in value_inputs(v) if x in alike)
        )
        return {v for v in sources(alike) if v in subject.row_axes} - used

    @property
    def is_sequence(self) -> bool:
        """Whether new rows come after the fitted ones, and do not merely take their place."""
        return bool(self.positional) or is_joint(self.subject)

    @property
    def runs_in_time(self) -> bool:
        """Whether some effect that has an entry for each row is a series."""
        return bool(self.positional) and self._has_series(sources(self.subject.roots))

    def plan(self, new: NewData, effects: str) -> Plan:
        """Raises for rows that ask for an entry which does not exist and cannot be drawn."""
        subject, values = self.subject, dict(new.values)
        first, total, growth = 0, subject.rows if new.rows is None else new.rows, {}
        if new.rows is not None and self.is_sequence:
            by_row = {v: axis for v, axis in subject.row_axes.items() if v in values}
            if not (by_row and all(self._begins_as_fitted(v, values[v]) for v in by_row)):
                first, total = subject.rows, subject.rows + new.rows
                for v, axis in by_row.items():
                    values[v] = np.concatenate([subject.value(v), values[v]], axis=axis)
            if total > subject.rows:
                self._refuse_parameters_by_row()
                growth = {rv: (k, total - subject.rows) for rv, k in self.positional.items()}
        given = subject.example | {v: subject.value(v) for v in subject.statistics} | values
        for lookup in self.lookups:
            if not values.keys().isdisjoint(sources([lookup.codes], subject.statistics)):
                codes = np.asarray(evaluate([lookup.codes], given)[0])
                skipped = first * self._by_row(lookup)
                for rv, (axis, more) in self._reach(lookup, codes, skipped, new, effects).items():
                    growth[rv] = axis, max(more, growth.get(rv, (0, 0))[1])
        for rv, (axis, more) in growth.items():
            growth[rv] = axis, max(more, self._longer_data(rv, axis, values))
        return Plan(values, first, total, growth)

    def _reach(
        self, lookup: Lookup, codes: np.ndarray, skipped: int, new: NewData, effects: str
    ) -> dict[Variable, tuple[int, int]]:
        subject = self.subject
        length, behind = subject.shapes[lookup.array][lookup.axis], self._behind(lookup)
        least = min(int(subject.value(lookup.codes).min()), 0)
        may_grow = bool(behind) and (effects != "fitted" or self._is_series(lookup))
        bad = (codes < least) | (codes >= length + _MOST_NEW * may_grow)
        if not bad.any():
            more = int(codes.max()) + 1 - length
            return {rv: (axis, more) for rv, axis in behind.items() if more > 0}
        place = np.argwhere(np.atleast_1d(bad))[0]
        code, row = np.atleast_1d(codes)[tuple(place)], int(place[0]) - skipped
        names = [v.name for v in sources([lookup.codes]) if v.name] or ["An index"]
        what = new.unseen.get(row) or (
            f"{names[0]} has the code {code} in row {row} (counting from 0), and the fitted codes "
            f"run from 0 to {length - 1}"
        )
        if behind and code >= length and not may_grow:
            raise DataError(
                f"{what}. For a new group, pass effects='average' (the mean over groups) or "
                "effects='zero' (a typical group)."
            )
        raise DataError(f"{what}, so the fit has no estimate for it.")

    def _behind(self, lookup: Lookup) -> dict[Variable, int]:
        """The effects that have an entry for each code, and the axis along which they do."""
        subject, length = self.subject, self.subject.shapes[lookup.array][lookup.axis]
        short = _FIRST_VALUES * self._is_series(lookup)
        found = {}
        for slot in self._upstream(lookup.array):
            if (rv := self._variables.get(slot)) in subject.effects:
                shape = subject.shapes[slot]
                if shape == subject.shapes[lookup.array]:
                    found[rv] = lookup.axis
                elif (axis := self._axis(slot, length, short)) is not None:
                    found[rv] = axis
        return found

    def _upstream(self, array: Variable) -> list[Variable]:
        """All that the array is made from, as far as any other array that is looked up."""
        subject, others = self.subject, {x.array for x in self.lookups} - {array}

        def further(variable: Variable) -> list[Variable]:
            own = subject.effects.get(self._variables.get(variable))
            inputs = value_inputs(variable) if own is None else arguments(own)
            return [x for x in inputs if x not in others or self._same_length(x, array)]

        return list(walk([array], further))

    def _same_length(self, a: Variable, b: Variable) -> bool:
        return self.subject.shapes[a] == self.subject.shapes[b]

    def _is_series(self, lookup: Lookup) -> bool:
        return self._has_series(self._upstream(lookup.array))

    def _has_series(self, steps: list[Variable]) -> bool:
        for variable in steps:
            own = self.subject.effects.get(self._variables.get(variable))
            running = variable.owner and isinstance(variable.owner.op, CumOp | Scan)
            if (own is not None and is_series(own)) or (running and variable in self._of_effects):
                return True
        return False

    @cached_property
    def _of_effects(self) -> set[Variable]:
        subject = self.subject
        return varying_with((subject.slots[rv] for rv in subject.effects), subject.roots)

    def _by_row(self, lookup: Lookup) -> bool:
        return self.subject.shapes[lookup.codes][:1] == (self.subject.rows,)

    def _axis(self, variable: Variable, length: int, short: int = _FIRST_VALUES) -> int | None:
        """The axis that has this length, or else up to `short` fewer entries."""
        shape = self.subject.shapes.get(variable, ())
        near = [k for k, n in enumerate(shape) if max(length - short, 2) <= n <= length]
        return max(near, key=shape.__getitem__, default=None)

    def _begins_as_fitted(self, variable: Variable, array: np.ndarray) -> bool:
        """As it does when `pm.set_data` is given the old rows followed by the new."""
        start = np.moveaxis(array, self.subject.row_axes[variable], 0)[: self.subject.rows]
        fitted = np.moveaxis(self.subject.value(variable), self.subject.row_axes[variable], 0)
        return np.array_equal(start, fitted)

    def _longer_data(self, rv: Variable, axis: int, values: Mapping[Variable, np.ndarray]) -> int:
        """How many more groups the new data describe, among those that this effect depends on."""
        subject = self.subject
        length = subject.shapes[subject.slots[rv]][axis]
        arrays = (v for v in values if v not in subject.row_axes)
        longer = (len(values[v]) - length for v in arrays if subject.shapes[v][:1] == (length,))
        return max(longer, default=0)

    def _refuse_parameters_by_row(self) -> None:
        for rv in self.positional:
            if rv not in self.subject.effects:
                raise NotApplicable(
                    f"{rv.name} has an entry of its own for each fitted row, so the fit says "
                    "nothing of any other row. Leave the new data out."
                )

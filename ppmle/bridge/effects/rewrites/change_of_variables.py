"""Gives some entries of the latent variables a new meaning, in all the graphs that use them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from ppmle.bridge.effects.rewrites.linear_parts import assigned, latent_of, product
from ppmle.bridge.effects.rewrites.summands import Example
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.numerics.objective import Floats, Indices

_AGREEMENT = 1e-7  # between an output and its replacement, relative to its largest entry
_OFFSET = 0.01  # of the trial point from the start, whose zeros would hide a mistake


class Changed(NamedTuple):
    """Graphs over the new latent variables, which take the places of the old."""

    graphs: list[Variable]
    log_jacobians: dict[Variable, Variable]  # of the changed variables, entry by entry
    starts: dict[Variable, Floats]


class Change:
    """Collects substitutions, and the simpler graphs that they give some `outputs`.

    A *view* is a latent variable or a slice of one. Until the change is applied, the new variables
    have stand-ins of their own.
    """

    def __init__(self, example: Example) -> None:
        self.example = example
        self.outputs: dict[Variable, Variable] = {}
        self.closed = False  # once true, outputs can use the substitutions but add none
        self._new = {z: z.type() for z in example.latents}
        self._old = dict(self._new)  # each old variable, from the stand-ins
        self._log_jacobians: dict[Variable, Variable] = {}
        self._starts: dict[Variable, Floats] = {}
        self._taken: dict[Variable, list[tuple[Indices, Hashable]]] = {z: [] for z in self._new}

    def new(self, view: Variable) -> Variable:
        """The new variable in the place of a view."""
        return replaced([view], self._new)[0]

    def places(self, view: Variable) -> tuple[Variable, Indices]:
        """The view's latent variable, and the numbers of the entries that it takes from that."""
        z = latent_of(view, self.example)
        numbers = np.arange(self.example(z).size).reshape(self.example.shape(z))
        return z, evaluate([view], {**self.example.inputs, z: numbers})[0]

    def allows(self, view: Variable, purpose: Hashable) -> bool:
        """Whether a view is free, or was substituted for this very purpose. None matches none."""
        z, places = self.places(view)
        for taken, earlier in self._taken[z]:
            if np.isin(places, taken, kind="table").any():
                return purpose is not None and earlier == purpose and np.array_equal(taken, places)
        return not self.closed

    def substitute(
        self,
        view: Variable,
        purpose: Hashable,
        value: Variable,
        divisors: Sequence[Variable],
        start: Floats | None = None,
    ) -> None:
        """Say that an allowed view's old entries are `value` over the product of the `divisors`.

        The slope of `value` in the new entries must have a determinant of one.
        """
        z, places = self.places(view)
        if any(np.array_equal(places, taken) for taken, _ in self._taken[z]):
            return
        self._taken[z].append((places, purpose))
        value, *divisors = replaced([value, *divisors], self._old)
        if divisors:
            value = value / product(divisors)
            logs = pt.broadcast_to(-pt.log(product(divisors) ** 2) / 2, places.shape)
            earlier = self._log_jacobians.get(z, pt.zeros(self.example.shape(z)))
            self._log_jacobians[z] = assigned(view, z, earlier, logs)
        self._old[z] = assigned(view, z, self._old[z], value)
        if start is not None:
            starts = self._starts.setdefault(z, self.example(z).copy())
            starts.reshape(-1)[places] = np.where(np.isfinite(start), start, 0.0)

    def is_right(self, others: Mapping[Variable, Any]) -> bool:
        """Whether the outputs' new graphs have the old ones' values, near the start."""
        given = dict(others)
        for z, stand_in in self._new.items():
            start = self._starts.get(z, self.example(z))
            given[stand_in] = start + _OFFSET * np.cos(np.arange(start.size)).reshape(start.shape)
        given |= zip(self._old, evaluate(list(self._old.values()), given), strict=True)
        values, count = evaluate([*self.outputs, *self.outputs.values()], given), len(self.outputs)
        return all(
            old.shape == new.shape and np.abs(old - new).max() <= _AGREEMENT * np.abs(old).max()
            for old, new in zip(values[:count], values[count:], strict=True)
        )

    def applied(self, before: Changed) -> Changed:
        """All the graphs, after this change."""
        outputs = dict(
            zip(self.outputs, replaced([*self.outputs.values()], self._old), strict=True)
        )
        graphs = replaced([*before.graphs, *before.log_jacobians.values()], self._old | outputs)
        own_names = {stand_in: z for z, stand_in in self._new.items()}
        graphs = replaced([*graphs, *self._log_jacobians.values()], own_names)
        count, log_jacobians = len(before.graphs), dict[Variable, Variable]()
        for z, x in zip([*before.log_jacobians, *self._log_jacobians], graphs[count:], strict=True):
            log_jacobians[z] = log_jacobians[z] + x if z in log_jacobians else x
        return Changed(graphs[:count], log_jacobians, before.starts | self._starts)


def replaced(graphs: list[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """Copies with all the replacements made at once, and none made inside another."""
    return clone_replace(graphs, dict(replacements), rebuild_strict=False) if graphs else []

"""The flat unconstrained vector that the solvers move, and its tie to the free variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.labels import Labels, by_name
from ppmle.bridge.model.roles import parents
from ppmle.errors import ModelError
from ppmle.naming import unknown_name

_ENTRYWISE = (None, "log", "logodds", "interval", "log_exp_m1")


class Space:
    """Some of a model's free variables, unconstrained and laid end to end."""

    def __init__(self, graphs: Graphs, variables: Sequence[Variable]) -> None:
        self.graphs, self.variables = graphs, tuple(variables)
        self.inputs = [graphs.inputs[rv] for rv in variables]
        initial = graphs.initial_point({})
        self.labels = Labels.of(graphs.model, {rv.name: initial[rv].shape for rv in variables})
        self.size = self.labels.size

    def split(self, point: Any) -> list[Any]:
        """Each variable's unconstrained array."""
        return list(self.labels.split(point).values())

    def is_entrywise(self, name: str) -> bool:
        """Whether each entry of this variable is a function of its own coordinate alone."""
        rv = next((rv for rv in self.variables if rv.name == name), None)
        if rv is None:
            return False
        kind = getattr(self.graphs.transforms[rv], "name", None)
        moving_bounds = kind == "interval" and parents(self.graphs.model, rv)
        return kind in _ENTRYWISE and not moving_bounds

    def start(
        self,
        initvals: Mapping[str, Any] | None,
        shared: Mapping[Variable, Any],
        *,
        argument: str = "initvals",
    ) -> np.ndarray:
        """The point with these declared values, and PyMC's initial values for the rest."""
        model, given = self.graphs.model, {}
        for name, value in by_name(initvals, argument, self.variables[0].name).items():
            # Deterministics are passed over, so that a whole `fit.estimate` can be given.
            if model.named_vars.get(name) not in model.free_RVs + model.deterministics:
                raise unknown_name(argument, name, list(self.labels.shapes), "free variable")
            if (rv := model[name]) in model.free_RVs:
                shape = self.graphs.at_start(self.graphs.declared([rv]), shared)[0].shape
                labels = Labels.of(model, {name: shape})
                given[rv] = labels.flatten({name: value}, argument, finite=False).reshape(shape)
        initial = self.graphs.initial_point(given, shared)
        for rv in given:
            if not np.isfinite(initial[rv]).all():
                raise ModelError(
                    f"{argument} gives {rv.name} = {given[rv]}, which is not strictly inside the "
                    "support that its prior declares."
                )
        point = np.concatenate([initial[rv].ravel() for rv in self.variables])
        return np.where(np.isfinite(point), point, 0.0)

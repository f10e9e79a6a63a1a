"""The flat unconstrained vector that the solvers move, and its tie to the free variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.families import is_ordered, prior_name
from ppmle.bridge.model.graphs import Graphs, plain
from ppmle.bridge.model.labels import Labels, by_name
from ppmle.bridge.model.roles import parents
from ppmle.errors import ModelError
from ppmle.formatting import listed, unknown_name

_ENTRYWISE = (None, "log", "logodds", "interval", "log_exp_m1", "circular")


type Angles = Mapping[str, np.ndarray]  # flat, by the name of a circular variable


def within_half_a_turn(angle: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The angle, plus or minus the whole turns that bring it nearest to `centre`."""
    return angle - 2 * np.pi * ((angle - centre) / (2 * np.pi)).round()


class Space:
    """Some of a model's free variables, unconstrained and laid end to end."""

    def __init__(self, graphs: Graphs, variables: Sequence[Variable]) -> None:
        self.graphs, self.variables = graphs, tuple(variables)
        self.inputs = [graphs.inputs[rv] for rv in variables]
        initial = graphs.initial_point({})
        self.labels = Labels.of(graphs.model, {rv.name: initial[rv].shape for rv in variables})
        self.size = self.labels.size
        self.angle_names = [rv.name for rv in variables if self._transform(rv) == "circular"]

    @property
    def unbounded(self) -> list[str]:
        """The variables whose entries may be any numbers, as coefficients may."""
        return [rv.name for rv in self.variables if self.graphs.transforms[rv] is None]

    def split(self, point: Any) -> list[Any]:
        """Each variable's unconstrained array."""
        return list(self.labels.split(point).values())

    def is_entrywise(self, name: str) -> bool:
        """Whether each entry of this variable is a function of its own coordinate alone."""
        rv = next((rv for rv in self.variables if rv.name == name), None)
        if rv is None:
            return False
        kind = self._transform(rv)
        moving_bounds = kind == "interval" and parents(self.graphs.model, rv)
        return kind in _ENTRYWISE and not moving_bounds

    def angles(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The circular variables' coordinates, which are their values in radians."""
        return {name: point[self.labels.slices[name]] for name in self.angle_names}

    def wrap(self, points: np.ndarray, around: Angles | None = None) -> np.ndarray:
        """The same points, with each angle within half a turn of `around`, or of its own mean.

        Angles are reported as these coordinates. So wherever the estimate lies, the values near
        it are continuous, and means, spreads and limits can treat them as ordinary numbers.
        """
        points = np.array(points) if self.angle_names else points
        for name in self.angle_names:
            angle = points[..., self.labels.slices[name]]
            centre = (around or {}).get(name)
            if centre is None:
                centre = np.angle(np.exp(1j * angle).reshape(-1, angle.shape[-1]).sum(axis=0))
            angle[...] = within_half_a_turn(angle, centre)
        return points

    def boundary_cause(self, name: str) -> str:
        """Why a variable can go no further, in words that follow "highest at `name` = value,"."""
        rv = self.graphs.model[name]
        kind, prior = self._transform(rv) or "", prior_name(rv)
        if kind.startswith("cholesky"):
            return (
                "where the matrix is singular: a correlation is 1 or -1, a standard deviation is "
                "0, or one variable is a combination of the others. Fewer correlated terms fit as "
                "well"
            )
        if kind != "interval":
            return f"the edge of the support that its {prior} prior declares"
        setters = listed(sorted(v.name for v in parents(self.graphs.model, rv)))
        return (
            f"a bound that its {prior} prior sets{f' from {setters}' if setters else ''}. If the "
            "model itself has no such limit, the prior stopped the maximum: widen it"
        )

    def is_ordered(self, name: str) -> bool:
        """Whether this variable's entries are kept in order."""
        return is_ordered(self.graphs.transforms[self.graphs.model[name]])

    def _transform(self, rv: Variable) -> str | None:
        return getattr(self.graphs.transforms[rv], "name", None)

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
            # Deterministics and summed-out variables are passed over, so that a whole estimate or
            # draw can be given.
            if (
                model.named_vars.get(name)
                not in self.graphs.whole.model.free_RVs + model.deterministics
            ):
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


def unconstrain(
    space: Space, draws: Mapping[str, np.ndarray], shared: Mapping[Variable, Any]
) -> np.ndarray:
    """The point of each draw, along the arrays' first axis. Outside the support it is NaN."""
    graphs, model = space.graphs, space.graphs.model
    arrays = {rv: plain(rv).type(rv.name) for rv in space.variables}
    values = {rv: rv.type.filter_variable(array) for rv, array in arrays.items()}
    forward = [
        rv
        if (transform := graphs.transforms[rv]) is None
        else transform.forward(rv, *rv.owner.inputs)
        for rv in space.variables
    ]
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    outputs = list(map(plain, replace_rvs_by_values(forward, rvs_to_values=values | observed)))
    rows = []
    for draw in zip(*(draws[rv.name] for rv in space.variables), strict=True):
        given = dict(zip(arrays.values(), map(np.asarray, draw), strict=True))
        rows.append(np.concatenate([np.ravel(x) for x in evaluate(outputs, {**shared, **given})]))
    return np.array(rows, float)

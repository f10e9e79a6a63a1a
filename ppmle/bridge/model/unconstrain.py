"""From draws of the free variables back to the unconstrained points that they stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.graphs import plain
from ppmle.bridge.model.space import Space


def unconstrain(
    space: Space, draws: Mapping[str, np.ndarray], shared: Mapping[Variable, Any]
) -> np.ndarray:
    """A row for each draw, along the arrays' first axis. A value outside its support gives NaN."""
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


def is_angle(space: Space) -> np.ndarray:
    """For each coordinate, whether it wraps around a circle."""
    transforms = {rv.name: space.graphs.transforms[rv] for rv in space.variables}
    return np.array([getattr(transforms[x], "name", "") == "circular" for x in space.labels.owners])

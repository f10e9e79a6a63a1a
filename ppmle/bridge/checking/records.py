"""An observed variable's data as the user gave them, with what is known of their kind."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import seen_entries
from ppmle.bridge.simulation.endogenous import lagged_response
from ppmle.numerics.objective import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """`values` has NaN in its gaps, and `weights` has its shape."""

    name: str
    position: int  # among the observed variables
    values: Floats
    weights: Floats
    seen_weights: Floats  # in the shape of the values that were observed
    labels: pd.Index  # of the rows: their coords, or else their numbers
    trials: Floats | None  # for each value, if it counts successes among several
    is_binary: bool
    is_categorical: bool
    is_censored: bool
    is_joint: bool  # whether its values are one draw, or several of many values each
    is_series: bool  # whether the model itself ties each row to those before it

    @classmethod
    def of(cls, density: Density, position: int) -> "Record":
        graphs, y = density.target.graphs.whole, density.data.responses[position]
        rv = list(graphs.responses)[position]
        name, seen = rv.name.removesuffix("_observed"), seen_entries(graphs, rv.name)
        rows = density.joint if isinstance(density, MarginalDensity) else density
        weight = rows.data.weights[position]
        weights = np.broadcast_to(np.transpose(1.0 if weight is None else weight), y.T.shape).T
        values, trials = with_gaps(y, seen), _trials(density, rv, y)
        single = families.is_bounded_count(rv) and trials is None and y.max(initial=0) <= 1
        categorical = families.category_probabilities(rv) is not None and not rv.owner.op.ndim_supp
        dim = (graphs.model.named_vars_to_dims.get(name) or [None])[0]
        coords = graphs.model.coords.get(dim) or range(len(np.atleast_1d(values)))
        return cls(
            name=name,
            position=position,
            values=values,
            weights=with_gaps(weights, seen),
            seen_weights=weights,
            labels=pd.Index(
                coords, name="row" if dim in (None, "__obs__") else dim, tupleize_cols=False
            ),
            trials=None if trials is None else with_gaps(trials, seen).ravel(),
            is_binary=bool(single and families.category_probabilities(rv) is None),
            is_categorical=categorical,
            is_censored=families.censoring(rv) is not None,
            is_joint=bool(getattr(rv.owner.op, "ndim_supp", 0)),
            is_series=values.ndim == 1 and _is_series(density, rv, y),
        )


def with_gaps(values: np.ndarray, seen: np.ndarray | None) -> Floats:
    """Something given for each observed value, with NaN where the data have a gap."""
    if seen is None:
        return np.asarray(values, float)
    whole = np.full(seen.shape, np.nan)
    whole[seen] = values.ravel()
    return whole


def _trials(density: Density, rv: Variable, y: np.ndarray) -> Floats | None:
    trials, random = families.trials(rv), density.target.graphs.whole.model.basic_RVs
    if trials is None or not set(ancestors([trials])).isdisjoint(random):
        return None
    values = np.broadcast_to(density.values_of([trials])[0], y.shape)
    return values if values.max(initial=0) > 1 else None


def _is_series(density: Density, rv: Variable, y: np.ndarray) -> bool:
    density = density.unrestricted if isinstance(density, MarginalDensity) else density
    if isinstance(density, MarginalDensity):
        effects = density.joint.space.size - density.space.size
        return density.arrangement.groups.count == 1 and 2 * effects > y.size
    joint = getattr(rv.owner.op, "ndim_supp", 0) and families.category_probabilities(rv) is None
    return bool(joint or density.observations.coupling or lagged_response(density))

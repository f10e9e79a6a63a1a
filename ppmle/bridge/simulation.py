"""Draws new responses from the model itself, at given values of its parameters."""

from typing import Any

import numpy as np
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RNGConsumerOp

from ppmle.bridge.density import Density
from ppmle.bridge.evaluate import evaluate
from ppmle.bridge.graphs import plain
from ppmle.bridge.kernel import Data
from ppmle.errors import ModelError
from ppmle.numerics.objective import Floats, Indices


def simulate_data(
    density: Density,
    point: Floats,
    count: int,
    rng: np.random.Generator,
    *,
    rows: Indices | None = None,
) -> tuple[Data, Data]:
    """`count` data sets and which of their arrays are batched, as `Density.replicates` takes.

    `rows` picks the rows of predictors, each one observation: one vector for all the data sets,
    or a matrix with a vector for each. By default each row is repeated as its weight says.
    """
    rows = unit_rows(density) if rows is None else rows
    data = density.data if rows is None else density.take_rows(rows)
    by_set = rows is not None and rows.ndim == 2
    leaves = tuple(by_set and axis is not None for axis in density.row_axes.leaves)
    responses = draw_responses(density, point, count, rng, rows=rows)
    unweighted = (None,) * len(data.weights)
    batched = Data((True,) * len(responses), leaves, unweighted)
    return Data(responses, data.leaves, unweighted), batched


def unit_rows(density: Density) -> Indices | None:
    """Each row, repeated as often as its frequency weight says. None if there are no weights."""
    weights = [w for w in density.data.weights if w is not None]
    if not weights:
        return None
    counts = weights[0].ravel()
    by_row = counts.size == density.rows and all(np.array_equal(w.ravel(), counts) for w in weights)
    if not by_row or (counts % 1).any():
        raise ModelError(
            "Data can be simulated with weights only if each row has one weight, a whole number."
        )
    return np.repeat(np.arange(counts.size), counts.astype(int))


def draw_responses(
    density: Density,
    point: Floats,
    count: int,
    rng: np.random.Generator,
    *,
    rows: Indices | None = None,
) -> tuple[np.ndarray, ...]:
    """For each observed variable, `count` draws along a new first axis, ignoring any weights.

    A variable that feeds another is drawn first.
    """
    graphs = density.target.graphs
    for term in density.target.terms:
        if term.kind == "potential":
            raise ModelError(
                f"The Potential {term.name} is part of the likelihood and has no sampler, so data "
                "cannot be simulated. Write it as an observed distribution, such as pm.Censored."
            )
    if rows is not None and density.rows is None:
        raise ModelError(
            "The observations are not independent rows, so they can be simulated only as they are."
        )
    given = dict(density.shared)
    inputs = dict(zip(density.space.inputs, density.space.split(point), strict=True))
    variables = density.space.variables
    given |= zip(variables, evaluate(graphs.declared(variables), given | inputs), strict=True)
    observed = [plain(rv) for rv in graphs.responses]
    try:
        if density.rows is None:
            draws = _draw_whole(observed, given, count, rng)
        else:
            rows = np.arange(density.rows) if rows is None else rows
            draws = _draw_rows(observed, given, density.rows, rows, count, rng)
    except NotImplementedError as error:
        names = ", ".join(rv.name for rv in graphs.responses)
        raise ModelError(
            f"The distribution of {names} has a density but no sampler, so data cannot be "
            "simulated. Give pm.CustomDist a `dist` or a `random` function."
        ) from error
    pairs = zip(draws, density.data.responses, strict=True)
    return tuple(np.asarray(drawn, like.dtype) for drawn, like in pairs)


def _draw_rows(
    observed: list[Variable],
    given: dict[Variable, Any],
    length: int,
    rows: Indices,
    count: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Independent rows are drawn as one long data set, which is then cut up."""
    wanted = np.broadcast_to(rows, (count, rows.shape[-1]))
    fixed = _fixed_inputs(observed, given)
    stretched = {v: _stretch(x, length, wanted.ravel()) for v, x in fixed.items()}
    try:
        draws = evaluate(observed, stretched, rng=rng)
        if all(np.shape(x)[:1] == (wanted.size,) for x in draws):
            return [x.reshape(wanted.shape + x.shape[1:]) for x in draws]
    except (AssertionError, IndexError, ValueError):
        pass  # the number of rows is written into the distribution

    # Otherwise the j-th use of a row comes from the j-th of many whole data sets.
    order = np.argsort(wanted.ravel(), kind="stable")
    use = np.empty(wanted.size, int)
    ranked = wanted.ravel()[order]
    use[order] = np.arange(wanted.size) - np.searchsorted(ranked, ranked)
    pool = _draw_whole(observed, given, use.max() + 1, rng)
    return [
        x[use.reshape(wanted.shape), wanted]
        if x.shape[1:2] == (length,)
        else _draw_whole([rv], given, count, rng)[0]
        for rv, x in zip(observed, pool, strict=True)
    ]


def _stretch(value: Any, length: int, rows: Indices) -> Any:
    value = np.asarray(value)
    if value.shape[:1] == (length,):
        return value[rows]
    if value.dtype == np.int64 and value.ndim == 1 and value.size and value[0] == length:
        return np.array([rows.size, *value[1:]])  # a size
    return value


def _draw_whole(
    observed: list[Variable], given: dict[Variable, Any], count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    consumers = [n for n in toposort(observed, blockers=given) if isinstance(n.op, RNGConsumerOp)]
    if len(observed) == 1 and not any(_is_named(node) for node in consumers[:-1]):
        return evaluate([change_dist_size(observed[0], count, expand=True)], given, rng=rng)
    fixed = _fixed_inputs(observed, given)
    sets = [evaluate(observed, fixed, rng=rng) for _ in range(count)]
    return [np.stack(draws) for draws in zip(*sets, strict=True)]


def _is_named(node: Any) -> bool:
    """Whether this is a variable of the model, which each data set must draw afresh."""
    return any(output.name for output in node.outputs if isinstance(output.type, TensorType))


def _fixed_inputs(observed: list[Variable], given: dict[Variable, Any]) -> dict[Variable, Any]:
    """The values of all that the random part of the graph takes from the rest."""
    random: set[Variable] = set()
    inputs: dict[Variable, None] = {}
    for node in toposort(observed, blockers=given):
        if isinstance(node.op, RNGConsumerOp) or not random.isdisjoint(node.inputs):
            random.update(node.outputs)
            arrays = (v for v in node.inputs if isinstance(v.type, TensorType))
            inputs |= dict.fromkeys(v for v in arrays if v not in random)
    return dict(zip(inputs, evaluate(list(inputs), given), strict=True))

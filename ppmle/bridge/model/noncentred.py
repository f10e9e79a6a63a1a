"""Recognises `scale * z`, with z an array of fixed spread, as a non-centred effect.

The graph names the candidates: arrays centred on zero that are multiplied by something free.
Arithmetic decides: stretching z must be undone exactly by the scales, so that without the density
of z the likelihood would have a ridge. That holds for `exp(s) * z` and `chol @ z`, and fails for
`a * exp(-k * x)` and for `sigma * z` where sigma is also the sd of the data.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pymc as pm
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.scan.utils import ScanArgs
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.op import RNGConsumerOp

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import is_float, users_in
from ppmle.bridge.graph.sparsity import REARRANGING, UNCHANGING
from ppmle.bridge.model.families import is_symmetric
from ppmle.bridge.model.graphs import Graphs

_LINEAR = (*REARRANGING, *UNCHANGING, CumOp, Sum, Dot, scalar.Mul, scalar.Neg, scalar.Identity)
_POSITIVE = (scalar.Exp, scalar.Softplus, scalar.Abs, scalar.Sqr, scalar.Pow, scalar.Sigmoid)
_MOST_COORDINATES = 64  # a larger array of scales is tried as a whole
_STEP = 1e-5


def noncentred_effects(
    graphs: Graphs, candidates: Sequence[Variable], data_terms: Sequence[Variable]
) -> dict[Variable, list[str]]:
    """Each of the `candidates` that is a non-centred effect, with the names of its scales."""
    model = graphs.model
    arrays = [rv for rv in candidates if is_symmetric(rv) and rv.ndim]
    if not arrays or len(model.free_RVs) < 2:
        return {}
    # An effect may also enter through the distribution of another.
    carriers = [rv for rv in model.free_RVs if not set(arrays).isdisjoint(_inputs(model, rv))]
    roots = graphs.declared(
        [x for term in [*data_terms, *carriers] for x in distribution_arrays(model, term)]
    )
    users = users_in(roots)
    centres = graphs.initial_point(dict.fromkeys(arrays, "support_point"))
    start = {graphs.inputs[rv]: x for rv, x in centres.items()}
    scales = {}
    for rv in arrays:
        z = graphs.inputs[rv]
        factors = set(_factors(z, z, users, set(start)))
        found = {x for factor in factors for x in _positive_inputs(graphs, factor)} - {z}
        if found and start[z].size > 1 and not start[z].any():
            scales[z] = found
    if not scales:
        return {}
    undone = _undone(graphs, roots, scales, start)
    names = {graphs.inputs[rv]: rv.name for rv in model.free_RVs}
    return {
        rv: [name for x, name in names.items() if x in undone[graphs.inputs[rv]]]
        for rv in arrays
        if graphs.inputs[rv] in undone
    }


def multipliers(z: Variable, roots: Sequence[Variable]) -> set[Variable]:
    """All that multiplies an array, or a sum that it is part of, on its way to the roots."""
    return set(_factors(z, z, users_in(roots), None))


def _factors(
    z: Variable, variable: Variable, users: dict[Variable, list[Apply]], free: set[Variable] | None
) -> Iterator[Variable]:
    """Follow the array through linear steps, and yield each thing that multiplies it.

    Given the `free` inputs, it is not followed into a sum with other effects.
    """
    for node in users[variable]:
        op = _core(node)
        if isinstance(op, Scan):
            yield from _factors_in_loop(node, variable)
        divided = isinstance(op, scalar.TrueDiv) and node.inputs[0] is variable
        if divided or isinstance(op, scalar.Mul | Dot):
            yield from (x for x in node.inputs if x is not variable)
        added = isinstance(op, scalar.Add | scalar.Sub)
        own = added and (free is None or _is_one_effect(z, node, free))
        if (divided or own or isinstance(op, _LINEAR)) and is_float(node.outputs[0]):
            yield from _factors(z, node.outputs[0], users, free)


def _factors_in_loop(node: Apply, sequence: Variable) -> Iterator[Variable]:
    """What a loop is given that helps to multiply the entries of one of its sequences."""
    loop = ScanArgs.from_node(node, clone=True)
    pairs = zip(
        loop.inner_in_seqs + loop.inner_in_non_seqs,
        loop.outer_in_seqs + loop.outer_in_non_seqs,
        strict=True,
    )
    outer, users = dict(pairs), users_in(loop.inner_outputs)
    for entry in (x for x in outer if outer[x] is sequence):
        for factor in _factors(entry, entry, users, set(loop.inner_inputs)):
            for x in outer.keys() & set(ancestors([factor])):
                # Made positive inside the loop, it counts as if that had been done outside.
                positive = isinstance(factor.owner and _core(factor.owner), _POSITIVE)
                yield abs(outer[x]) if positive else outer[x]


def _is_one_effect(z: Variable, total: Apply, free: set[Variable]) -> bool:
    """A sum of the array's own entries, as in a zero-sum transform, or `r * z + root(r) * w`."""
    parts = [free.intersection(ancestors([x])) for x in total.inputs]
    mixed = all(len(part) > 1 for part in parts) and bool(set.intersection(*parts) - {z})
    return mixed or all(part == {z} for part in parts)


def _positive_inputs(graphs: Graphs, factor: Variable) -> set[Variable]:
    """The free inputs of a factor that are constrained, or are made positive on the way."""
    inside = list(ancestors([factor]))
    made = ancestors([x for x in inside if x.owner and isinstance(_core(x.owner), _POSITIVE)])
    constrained = {x for rv, x in graphs.inputs.items() if graphs.transforms[rv] is not None}
    return set(graphs.inputs.values()).intersection(made) | constrained.intersection(inside)


def _undone(
    graphs: Graphs,
    roots: list[Variable],
    scales: dict[Variable, set[Variable]],
    start: dict[Variable, np.ndarray],
) -> dict[Variable, set[Variable]]:
    """The candidates whose stretching some of their scales can cancel, with those scales."""
    rng = np.random.default_rng(0)
    point = {x: rng.uniform(0.1, 0.4, value.shape) for x, value in start.items()}
    point |= zip(graphs.responses.values(), evaluate([*graphs.observations.values()]), strict=True)
    undone = {}
    for z, own in scales.items():
        # Arrays that share a scale have to be stretched together.
        others = [x for x in scales if x is not z and x not in own and scales[x] & own]
        moves = [(x, point[x]) for x in (z, *others)]
        moves += [(x, d) for x in start if x in own for d in _directions(start[x].shape)]
        outputs = _frontier(roots, {x for x, _ in moves}, set(start))
        slopes = np.column_stack([_slope(outputs, point, *move) for move in moves])
        slopes = slopes[np.isfinite(slopes).all(axis=1)]
        sizes = np.abs(slopes).max(axis=1, keepdims=True)
        slopes /= sizes + 1e-3 * sizes.max(initial=1e-300)  # outputs differ in their units
        amounts = np.linalg.lstsq(slopes[:, 1:], slopes[:, 0], rcond=1e-7)[0]
        left = np.linalg.norm(slopes[:, 0] - slopes[:, 1:] @ amounts)
        if left < _tolerance(outputs) * np.linalg.norm(slopes[:, 0]):
            used = zip(moves[1:], amounts, strict=True)
            undone[z] = own & {x for (x, _), amount in used if abs(amount) > 1e-2}
    return {z: own for z, own in undone.items() if own}


def _tolerance(outputs: list[Variable]) -> float:
    """Differences are good to many digits, but a factored matrix may have had jitter added."""
    factored = any(isinstance(_core(node), Cholesky) for node in toposort(outputs))
    return 2e-2 if factored else 1e-6


def _frontier(roots: list[Variable], moved: set[Variable], free: set[Variable]) -> list[Variable]:
    """The values through which all that is moved reaches the roots, as far back as they go.

    Stopping there keeps a large intercept or a saturated link from hiding the slopes.
    """
    depends = {x: frozenset([x]) for x in free}
    order = [node for node in toposort(roots) if is_float(node.outputs[0])]
    for node in order:
        joined = frozenset().union(*(depends.get(x, ()) for x in node.inputs))
        depends |= dict.fromkeys(node.outputs, joined)

    frontier: dict[Variable, None] = {}
    pending = [x for x in roots if depends.get(x, frozenset()) & moved]
    while pending:
        variable = pending.pop()
        inputs = variable.owner.inputs if variable.owner else []
        touched = [x for x in inputs if depends.get(x, frozenset()) & moved]
        if len(touched) == 1 and not depends[variable] <= moved:
            pending += touched
        else:
            frontier[variable] = None
    return list(frontier)


def _directions(shape: tuple[int, ...]) -> np.ndarray:
    size = int(np.prod(shape))
    return (np.eye(size) if size <= _MOST_COORDINATES else np.ones((1, size))).reshape(-1, *shape)


def _slope(
    outputs: list[Variable], point: dict[Variable, np.ndarray], x: Variable, direction: np.ndarray
) -> np.ndarray:
    ahead, behind = (
        np.concatenate(
            [np.ravel(y) for y in evaluate(outputs, point | {x: point[x] + k * direction})]
        )
        for k in (_STEP, -_STEP)
    )
    with np.errstate(all="ignore"):
        return (ahead - behind) / (2 * _STEP)


def distribution_arrays(model: pm.Model, term: Variable) -> list[Variable]:
    """The parameters of a variable's distribution and of those inside it, or a Potential itself."""
    if term not in model.basic_RVs:
        return [term]
    named = [rv for rv in model.basic_RVs if rv is not term]
    random: set[Variable] = set()
    arrays: list[Variable] = []
    for node in toposort([term], blockers=named):
        if isinstance(node.op, RNGConsumerOp) or node is term.owner or random & set(node.inputs):
            arrays += [x for x in node.inputs if x not in random and is_float(x)]
            random.update(node.outputs)
    return arrays


def _inputs(model: pm.Model, rv: Variable) -> set[Variable]:
    return set(ancestors(rv.owner.inputs, blockers=model.basic_RVs))


def _core(node: Apply) -> object:
    if isinstance(node.op, Elemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op

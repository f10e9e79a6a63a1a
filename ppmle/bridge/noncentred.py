"""Recognises `scale * z`, with z an array of standard normals, as a non-centred effect."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pymc as pm
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppmle.bridge.evaluate import evaluate
from ppmle.bridge.graphs import plain

_REARRANGING = (ViewOp, DimShuffle, Reshape, SpecifyShape, Subtensor, AdvancedSubtensor, CumOp)
_POSITIVE_TRANSFORMS = ("log", "cholesky-cov-packed", "log_exp_m1", "interval", "logodds")


def noncentred_effects(model: pm.Model, data_terms: list[Variable]) -> dict[Variable, list[str]]:
    """Each standard-normal array that is multiplied by a scale, with the names of its scales.

    A scale is a positive parameter, or the exponential of one, that multiplies the array and
    reaches the data in no other way.
    """
    roots = [plain(x) for term in data_terms for x in _parameters_of(model, term)]
    users: dict[Variable, list[Apply]] = defaultdict(list)
    for node in toposort(roots, blockers=model.basic_RVs):
        for variable in node.inputs:
            users[variable].append(node)

    products = {
        rv: list(_products(model, rv, users))
        for rv in model.free_RVs
        if rv in users and _is_standard_array(model, rv)
    }
    outputs = [node.outputs[0] for found in products.values() for node, _ in found]
    elsewhere = set(ancestors(roots, blockers=[*outputs, *model.basic_RVs]))
    effects = {}
    for rv, found in products.items():
        scales = {s for _, factor in found for s in _scales(model, factor) if s not in elsewhere}
        if scales:
            effects[rv] = [s.name for s in model.free_RVs if s in scales]
    return effects


def _parameters_of(model: pm.Model, term: Variable) -> list[Variable]:
    inputs = term.owner.inputs if term in model.observed_RVs else [term]
    return [x for x in inputs if hasattr(x.type, "ndim")]


def _is_standard_array(model: pm.Model, rv: Variable) -> bool:
    op = rv.owner.op
    if isinstance(op, NormalRV):
        expected, given = (0, 1), op.dist_params(rv.owner)
    elif op.name == "ZeroSumNormal":
        expected, given = (1,), op.dist_params(rv.owner)[:1]
    else:
        return False
    if rv.ndim == 0 or rv.type.shape == (1,) or set(ancestors(given)) & set(model.basic_RVs):
        return False
    return all(np.all(x == want) for x, want in zip(evaluate(given), expected, strict=True))


def _products(
    model: pm.Model, variable: Variable, users: dict[Variable, list[Apply]]
) -> Iterator[tuple[Apply, Variable]]:
    """Follow the array through linear steps, and yield each product with a free factor."""
    for node in users[variable]:
        op = _core(node)
        if isinstance(op, scalar.Mul | Dot):
            for factor in node.inputs:
                if factor is not variable and _free_in(model, factor):
                    yield node, factor
        linear = (*_REARRANGING, Dot, Join, scalar.Mul, scalar.Identity)
        if isinstance(op, linear):
            yield from _products(model, node.outputs[0], users)


def _scales(model: pm.Model, factor: Variable) -> set[Variable]:
    """The free variables that stretch this factor as a whole."""
    if factor in model.free_RVs:
        transform = getattr(model.rvs_to_transforms[factor], "name", None)
        return {factor} if transform in _POSITIVE_TRANSFORMS else set()
    if factor.owner is None or not _free_in(model, factor):
        return set()
    op, inputs = _core(factor.owner), factor.owner.inputs
    if isinstance(op, scalar.Exp | scalar.Softplus | scalar.Abs):
        inner = inputs[0]
        while inner not in model.free_RVs and isinstance(_core(inner.owner), _REARRANGING):
            inner = inner.owner.inputs[0]
        return {inner} & set(model.free_RVs)
    if isinstance(op, scalar.TrueDiv) and _free_in(model, inputs[0]):
        inputs = inputs[:1]
    elif (isinstance(op, scalar.Add) and factor.ndim < 2) or (isinstance(op, scalar.ScalarOp) and not isinstance(op, _STRETCHING)):  # a matrix may have jitter added
        return set()
    return set().union(*(_scales(model, x) for x in inputs))


_STRETCHING = (
    scalar.Mul,
    scalar.Add,
    scalar.TrueDiv,
    scalar.Reciprocal,
    scalar.Sqrt,
    scalar.Sqr,
    scalar.Pow,
    scalar.Identity,
    scalar.Cast,
    MakeVector,
)


def _core(node: Apply | None) -> object:
    if node is None:
        return None
    if isinstance(node.op, Elemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def _free_in(model: pm.Model, variable: Variable) -> set[Variable]:
    return set(ancestors([variable], blockers=model.basic_RVs)) & set(model.free_RVs)

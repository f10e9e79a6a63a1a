"""Reads a model's predictors: their coefficients, which REML integrates out, and any curves."""

from collections.abc import Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, graph_inputs, toposort, walk
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor

from ppmle.bridge.effects.rewrites.standardised import Standardised
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import is_float, scalar_op
from ppmle.bridge.graph.sparsity import REARRANGING, UNCHANGING
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.noncentred import distribution_arrays
from ppmle.bridge.model.roles import Roles
from ppmle.errors import NotApplicable
from ppmle.formatting import listed
from ppmle.numerics.objective import Floats

_ADDITIVE = (
    *(*REARRANGING, *UNCHANGING, IncSubtensor, AdvancedIncSubtensor, Sum, CumOp),
    *(scalar.Add, scalar.Sub, scalar.Neg, scalar.Identity, scalar.Cast, scalar.Switch),
)


_COLLINEAR = 1e-12  # the least eigenvalue of the correlations between the design's columns


class Coefficients(NamedTuple):
    """`design` has a number for each column of the design matrix, by which to tell two apart."""

    variables: tuple[Variable, ...]
    design: Floats

    def match(self, other: "Coefficients") -> bool:
        """Whether both have the same columns, in any order and under any names."""
        same = self.design.size == other.design.size
        return same and np.allclose(np.sort(self.design), np.sort(other.design), rtol=1e-7, atol=0)


def find_coefficients(graphs: Graphs, roles: Roles) -> Coefficients:
    """The unbounded parameters that reach the data only as terms of linear predictors.

    A linear predictor is the location of a response, or any sum that has a random effect in it.
    """
    model, standardised = graphs.model, Standardised(graphs, roles)
    terms = [*model.observed_RVs, *roles.likelihood_potentials]
    arrays = [x for term in terms for x in distribution_arrays(model, term)]
    locations = [x for rv in model.observed_RVs if (x := families.location(rv)) is not None]
    others = [x for x in arrays if x not in locations]
    priors = list(standardised.log_densities.values())
    roots = standardised.rewrite(graphs.declared(locations + others)) + priors
    nodes = list(toposort(roots))
    effects = _affine_in(nodes, {graphs.inputs[rv] for rv in roles.random})
    predictors = set(roots[: len(locations)]) | effects

    found: list[Variable] = []
    reached: set[Variable] = set()
    for rv in roles.parameters:
        transform = graphs.transforms[rv]
        if transform is None or families.zero_sum_scale(rv) is not None:
            own = graphs.inputs[rv]
            # It must not multiply an effect, nor another coefficient.
            sums = _affine_in(nodes, {own}, {graphs.inputs[x] for x in (*roles.random, *found)})
            before = set(walk(roots, partial(_inputs_outside, sums & predictors)))
            # A parameter that is itself a response's mean is its own predictor.
            alone = own in predictors and own not in ancestors(roots[len(locations) :])
            if alone or (not before.isdisjoint(sums) and own not in before):
                found.append(rv)
                reached |= before & sums & predictors
    if not found:
        raise NotApplicable(
            "reml=True needs coefficients to integrate out: unbounded parameters that are terms "
            "of a response's mean or of a linear predictor with random effects. This model has "
            "none, so its restricted likelihood is its likelihood. Leave reml out."
        )
    return Coefficients(tuple(found), _design(graphs, found, list(reached)))


def _design(graphs: Graphs, variables: list[Variable], predictors: list[Variable]) -> Floats:
    """A weighted mean of each column. Collinear columns are refused: their integral is infinite."""
    values = {graphs.inputs[rv]: x for rv, x in graphs.initial_point({}).items()}
    values |= zip(graphs.responses.values(), evaluate([*graphs.observations.values()]), strict=True)
    before, columns = evaluate(predictors, values), []
    for x in (graphs.inputs[rv] for rv in variables):
        for unit in np.eye(values[x].size):
            after = evaluate(predictors, values | {x: values[x] + unit.reshape(values[x].shape)})
            columns.append(
                np.concatenate([np.ravel(a - b) for a, b in zip(after, before, strict=True)])
            )
    design = np.array(columns)
    unit_rows = design / np.maximum(np.linalg.norm(design, axis=1, keepdims=True), 1e-300)
    if np.linalg.eigvalsh(unit_rows @ unit_rows.T)[0] < _COLLINEAR:
        raise NotApplicable(
            f"The coefficients {listed(rv.name for rv in variables)} are collinear, so there is no "
            "restricted likelihood. Fit without reml to see which are redundant, and remove those."
        )
    # Each predictor's weights have a mean of one, so a constant counts alike at any length.
    waves = [np.cos(np.arange(np.size(x))) for x in before]
    return design @ np.concatenate([(1 + wave - wave.mean()) / wave.size for wave in waves])


def has_curves(graphs: Graphs, roles: Roles) -> bool:
    """Whether parameters meet predictors in a nonlinear way, as in `sin(w * x)`, or in a mixture.

    Those are what give a large model several maxima, which a linear predictor seldom has.
    """
    model = graphs.model
    terms = [*model.observed_RVs, *roles.likelihood_potentials]
    if any(map(families.is_mixture, model.basic_RVs)):
        return True
    roots = graphs.declared([x for term in terms for x in distribution_arrays(model, term)])
    parameters, effects = (
        {graphs.inputs[rv] for rv in x} for x in (roles.parameters, roles.random)
    )
    for node in toposort(roots):
        op = getattr(node.op, "scalar_op", None)
        if op is None or isinstance(op, (*_ADDITIVE, scalar.Mul)):
            continue
        origins = set(graph_inputs(node.inputs))
        data = (
            x
            for x in origins - parameters
            if getattr(x.type, "ndim", 0) and not all(x.type.broadcastable)
        )
        if (
            origins & parameters
            and not origins & effects
            and any(x.dtype.startswith("float") for x in data)
        ):
            return True
    return False


def _inputs_outside(stops: set[Variable], x: Variable) -> list[Variable]:
    """Shapes and conditions are passed over, since nothing varies smoothly through them."""
    smooth = is_float(x)
    return x.owner.inputs if smooth and x.owner and x not in stops else []


def _affine_in(
    nodes: Sequence[Apply], inputs: set[Variable], apart: Set[Variable] = frozenset()
) -> set[Variable]:
    """The values that vary with the inputs, linearly and with slopes that are free of `apart`."""
    affine, touched, barred = set(inputs), set(inputs), set(apart)
    for node in nodes:
        smooth = [x for x in node.outputs if is_float(x)]
        op = scalar_op(node.outputs[0]) or getattr(node.op, "core_op", node.op)
        own = [x for x in node.inputs if x in touched]
        factors = [x for x in node.inputs if x not in touched]
        scaled = isinstance(op, scalar.Mul | Dot) or (
            isinstance(op, scalar.TrueDiv) and own == node.inputs[:1]
        )
        scaled = scaled and len(own) == 1 and barred.isdisjoint(factors)
        if own and affine.issuperset(own) and (scaled or isinstance(op, _ADDITIVE)):
            affine.update(smooth)
        touched.update(smooth if own else ())
        barred.update(() if barred.isdisjoint(node.inputs) else smooth)
    return affine

"""Rewrites `gammaln(x + d) - gammaln(x)` so that it keeps its digits however large `x` grows.

The negative binomial, the beta-binomial and Student's t all hold such a pair, and reach a simpler
family as `x` goes to infinity. Subtracted as written, it is noise long before a search gets there.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort

from ppmle.bridge.graph.cancellation import LARGEST_SHAPE, scalar_op, undefined_from

type Sum = dict[Variable | None, float]  # each part's coefficient; None stands for the number 1

_STIRLING_FROM = 1e3  # two terms of the series are exact to rounding here


def with_stable_ratios(term: Variable, parameters: Sequence[Variable]) -> Variable:
    """The term with every such pair rewritten, where `x` holds a parameter and `d` holds none."""
    order, moving = list(toposort([term])), set(parameters)
    for node in order:
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
    gammas = {v for v in moving if isinstance(scalar_op(v), scalar.GammaLn)}
    if len(gammas) < 2:
        return term
    sums: dict[Variable, Sum] = {}
    wholes = {term}
    for node in order:
        if (factors := _linear_factors(node)) is None:
            wholes.update(node.inputs)
        else:
            parts = (_parts(v, sums) for v in node.inputs)
            sums[node.out] = _combined(*zip(factors, parts, strict=True))
    replacements: dict[Variable, Variable] = {}
    for whole in filter(wholes.__contains__, sums):  # inner sums first
        if (paired := _paired(sums[whole], gammas, sums, moving)) != sums[whole]:
            stable = pt.atleast_Nd(_built(paired), n=whole.ndim).astype(whole.dtype)
            replacements[whole] = graph_replace(stable, replacements, strict=False)
    return graph_replace(term, replacements, strict=False)


def _paired(
    whole: Sum, gammas: set[Variable], sums: dict[Variable, Sum], moving: set[Variable]
) -> Sum:
    rest = dict(whole)
    for top, bottom in permutations([v for v in whole if v is not None and v in gammas], 2):
        if rest.get(top, 0) > 0 and rest.get(bottom) == -rest[top]:
            above, below = (_parts(v.owner.inputs[0], sums) for v in (top, bottom))
            gap = _combined(*((c, {_twin(v, below): 1.0}) for v, c in above.items()), (-1.0, below))
            if moving.isdisjoint(gap):
                del rest[bottom]
                ratio = _log_ratio(x := _built(below), _built(gap), top - bottom)
                # Terms such as `x * log(x / (x + mu))` still lose their digits beside the pair.
                if any(isinstance(scalar_op(v), scalar.Log) for v in moving):
                    ratio += undefined_from(x, LARGEST_SHAPE)
                rest[ratio] = rest.pop(top)
    return rest


def _twin(part: Variable | None, others: Sum) -> Variable | None:
    """An expression that is typed twice, as `1 / a` often is, makes two variables."""
    if part is None or part in others:
        return part
    return next((v for v in others if v is not None and equal_computations([v], [part])), part)


def _log_ratio(x: Variable, gap: Variable, as_written: Variable) -> Variable:
    """By Stirling's series, with the leading terms cancelled by hand."""
    large = (x > _STIRLING_FROM) & (x + gap > _STIRLING_FROM)
    # The branch that is not taken must stay finite, or derivatives would be NaN.
    low, gap = pt.switch(x > _STIRLING_FROM, x, _STIRLING_FROM), pt.switch(large, gap, 0.0)
    high = low + gap
    series = (1 / high - 1 / low) / 12 - ((1 / high) ** 3 - (1 / low) ** 3) / 360
    leading = (low - 0.5) * pt.log1p(gap / low) + gap * (pt.log(high) - 1)
    return pt.switch(large, leading + series, as_written)


def _linear_factors(node: Apply) -> list[float] | None:
    """What each input is multiplied by, if the node is a sum of such multiples."""
    op, numbers = scalar_op(node.outputs[0]), [_number(v) for v in node.inputs]
    if isinstance(op, scalar.Add) or getattr(node.op, "is_left_expand_dims", False):
        return [1.0] * len(numbers)
    if isinstance(op, scalar.Sub):
        return [1.0, -1.0]
    if isinstance(op, scalar.Neg):
        return [-1.0]
    if isinstance(op, scalar.TrueDiv) and numbers[1]:
        return [1 / numbers[1], 0.0]
    if isinstance(op, scalar.Mul) and len(numbers) == 2 and any(numbers):
        return [0.0, numbers[0]] if numbers[0] else [numbers[1] or 0.0, 0.0]
    return None


def _number(variable: Variable) -> float | None:
    while variable.owner and getattr(variable.owner.op, "is_left_expand_dims", False):
        variable = variable.owner.inputs[0]
    single = isinstance(variable, Constant) and getattr(variable.type, "ndim", None) == 0
    return float(variable.data) if single and np.isfinite(variable.data) else None


def _parts(variable: Variable, sums: dict[Variable, Sum]) -> Sum:
    number = _number(variable)
    return sums.get(variable, {variable: 1.0}) if number is None else {None: number}


def _combined(*multiples: tuple[float, Sum]) -> Sum:
    total: Sum = defaultdict(float)
    for factor, parts in multiples:
        for part, coefficient in parts.items():
            total[part] += factor * coefficient
    return {part: coefficient for part, coefficient in total.items() if coefficient}


def _built(parts: Sum) -> Variable:
    multiples = (np.float64(c) * part for part, c in parts.items() if part is not None)
    return sum(multiples, pt.constant(parts.get(None, 0.0), dtype="float64"))

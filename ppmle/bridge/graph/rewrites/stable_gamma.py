"""Keeps a density's log-gamma terms from turning into rounding error as a shape grows.

The negative binomial, the beta-binomial and Student's t all hold `gammaln(x + d) - gammaln(x)`,
and reach a simpler family as `x` goes to infinity. Subtracted as written, the pair is noise long
before a search gets there, so it is rewritten. The beta and the gamma subtract terms that cannot
be paired. At a vast shape their sum can be smooth and wrong, so it is made undefined there.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs, toposort

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import downstream, is_float, scalar_op

type Sum = dict[Variable | None, float]  # each part's coefficient; None stands for the number 1

_STIRLING_FROM = 1e3  # two terms of the series are exact to rounding here
_LARGEST_SHAPE = 1e13  # beyond it, rounding in a single row's log-gamma passes 0.05
_LARGEST_OF_SEVERAL = 1e10  # several give rounding more ways to pass for a gain
_LARGEST_PAIRED = 1e8  # the limit can be extrapolated from here, where little is left to gain
_SHAPES: dict[type, int] = {scalar.GammaLn: 1, scalar.BetaInc: 2}  # their leading arguments


def with_stable_ratios(term: Variable, parameters: Sequence[Variable]) -> Variable:
    """The term with every such pair rewritten, where `x` holds a parameter and `d` holds none."""
    term = _with_exact_powers(term)
    moving = downstream(parameters, [term])
    gammas = {v for v in moving if isinstance(scalar_op(v), scalar.GammaLn)}
    if len(gammas) < 2:
        return term
    sums: dict[Variable, Sum] = {}
    wholes = {term}
    for node in toposort([term]):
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


def _with_exact_powers(term: Variable) -> Variable:
    """`betainc(a, 1, x)`, which a truncation at zero brings in, as the power that it is.

    Its derivatives in `a` are otherwise differences, too coarse for a search to follow far out.
    """
    powers = {}
    for v in ancestors([term]):
        if isinstance(scalar_op(v), scalar.BetaInc):
            a, b, x = v.owner.inputs
            # The bound is a constant that has been broadcast to the shape of the data.
            spread = [u for u in ancestors([b]) if isinstance(scalar_op(u), scalar.Second)]
            b = graph_replace(b, {u: u.owner.inputs[1] for u in spread}, strict=False)
            fixed = all(isinstance(covariate, Constant) for covariate in graph_inputs([b]))
            if fixed and (evaluate([b])[0] == 1).all():
                powers[v] = pt.second(v.owner.inputs[1], pt.exp(a * pt.log(x)))
    return graph_replace(term, powers) if powers else term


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
                    ratio += _undefined_from(x, _LARGEST_PAIRED)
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


def undefined_where_vast(term: Variable) -> Variable:
    """The term, made NaN where a shape parameter is too large for its digits to survive."""
    shapes = [
        (v, x)
        for v in ancestors([term])
        for x in (v.owner.inputs[: _SHAPES.get(type(scalar_op(v)), 0)] if v.owner else ())
        if is_float(x)
    ]
    largest = _LARGEST_SHAPE if len(shapes) == 1 else _LARGEST_OF_SEVERAL
    limited: dict[Variable, Variable] = {}
    for v, x in shapes:
        if not _adds_a_count(x):
            value = limited[v] if v in limited else v.owner.op(*v.owner.inputs)
            limited[v] = value + _undefined_from(x, largest)
    return graph_replace(term, limited) if limited else term


def _undefined_from(shape: Variable, largest: float) -> Variable:
    """Zero, or NaN where the shape has reached its limit."""
    return pt.switch(shape < largest, 0.0, np.nan)


def _adds_a_count(variable: Variable) -> bool:
    """Counts may rightly be vast."""
    if isinstance(scalar_op(variable), scalar.Add | scalar.Sub | scalar.Cast):
        return any(map(_adds_a_count, variable.owner.inputs))
    return not is_float(variable) and not isinstance(variable, Constant)

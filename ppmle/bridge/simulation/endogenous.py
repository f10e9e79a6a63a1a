"""Finds data that were made from the outcome, and so cannot be held fixed while it is redrawn.

A model has no record of where a plain array came from, so its values have to tell.
"""

from collections.abc import Iterator

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.shape import Shape, Shape_i
from scipy.special import bdtrc, gammaln

from ppmle.bridge.density.checks import limit_arrays
from ppmle.bridge.density.density import Density
from ppmle.bridge.simulation.censoring import made_from_outcome, outcome_limits, unseen_limits
from ppmle.errors import NotApplicable

_CHANCE = 1e-8  # that an unrelated column would match one lag as well, by accident
_USUAL_LAGS = (1, 2, 3, 4, 7, 12)
_MOST_COMPARED = 2000  # rows
_MOST_FILTERED = 200  # rows
_LEAST_SHARE = 0.6  # of rows that repeat the lag exactly; the first of each unit of a panel cannot


def refuse_endogenous_data(density: Density) -> None:
    """Raise where new responses beside the old predictors would not be data from the model."""
    drawable = [unseen.name for unseen in unseen_limits(density)]
    if names := [name for name in limited_by_outcome(density) if name not in drawable]:
        raise NotApplicable(
            f"The censoring limits of {names[0]} are known only where it was censored. The others "
            "can be drawn for a continuous pm.Censored that has such limits on one side, and not "
            "for this model. Give every row its limit, or use the observed information or the "
            "case bootstrap."
        )
    if name := lagged_response(density):
        raise NotApplicable(
            f"A predictor holds earlier values of {name}, so new data would have to be drawn in "
            "order, and the model does not say how. Declare the series itself, with pm.AR or a "
            "pm.CustomDist whose `dist` is a scan, or use the observed information, the sandwich "
            "or the case bootstrap."
        )


def limited_by_outcome(density: Density) -> list[str]:
    """The observed variables with limits such as `where(event, inf, time)`.

    They give the right likelihood, but they are made from the outcome and are not a design.
    """
    names = []
    for position, rv in enumerate(density.target.graphs.responses):
        candidates, y = limit_arrays(density, rv), density.data.responses[position]
        arrays = _values(density, rv) if candidates is None else density.values_of(candidates)
        if outcome_limits(density, position) or any(made_from_outcome(x, y) for x in arrays):
            names.append(rv.name)
    return names


@np.errstate(invalid="ignore")  # limits may be infinite
def lagged_response(density: Density) -> str | None:
    """An observed variable whose earlier values, or a function of them, are among the data."""
    graphs = density.target.graphs
    responses = dict(zip(graphs.responses, density.data.responses, strict=True))
    for rv in responses:
        arrays = _values(density, rv)
        for source, values in responses.items():
            # A recursion or a symbolic slice takes the whole series, and makes its own lags.
            whole = source is rv and density.rows is None
            for y in _columns(values, len(np.atleast_1d(values))):
                for x in (column for array in arrays for column in _columns(array, len(y))):
                    if _is_lag(x, y, itself=whole or len(x) != len(y)) or _is_filtered(x, y):
                        return source.name.removesuffix("_observed")
    return None


def _values(density: Density, rv: Variable) -> list[np.ndarray]:
    """The arrays of data that enter an observed variable's distribution."""
    target = density.unintegrated(np.zeros(density.space.size))[0].target
    used = walk([target.graphs.log_densities[rv]], _inputs_but_shapes)
    own = {x for x in used if x.owner is None and getattr(x, "ndim", None)}
    return density.values_of([target.program.sources[k] for k in target.program.made_from(own)])


def _inputs_but_shapes(variable: Variable) -> list[Variable]:
    """A response's own `pm.Data` gives its distribution a size, and is no predictor."""
    node = variable.owner
    return [] if node is None or isinstance(node.op, Shape | Shape_i) else node.inputs


def _columns(array: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """The vectors along an axis of about this length. Lags cost a series its first few rows."""
    axes = [i for i, n in enumerate(np.shape(array)) if abs(n - rows) <= max(_USUAL_LAGS) and n > 4]
    if axes and array.dtype.kind in "biuf":
        axis = min(axes, key=lambda i: abs(array.shape[i] - rows))
        yield from np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def _is_lag(x: np.ndarray, y: np.ndarray, *, itself: bool) -> bool:
    """Whether `x[t]` follows from `y[t - k]` for some k above zero, or at zero if `itself`."""
    shifts = {*_USUAL_LAGS, len(x) - len(y), *[0] * itself} - {*[0] * (not itself)}
    x, y = x[:_MOST_COMPARED].astype(float), y[:_MOST_COMPARED].astype(float)
    shifts |= {len(x) - 1 - int(t) for t in np.flatnonzero(y[: len(x) - 1] == x[-1])[:2]}
    for shift in shifts:
        later, now, earlier = _overlap(x, y, shift)
        if len(later) < 5 or np.ptp(later) == 0:
            continue
        if _repeats(later, earlier, now if shift else None):
            return True
        for form in (np.positive, np.abs):
            # A trend in both is in step at every shift, and is no lag.
            if _in_step(later, form(earlier)) and not (shift and _in_step(later, form(now), 0)):
                return True
    return False


def _is_filtered(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether `x` is an exact linear filter of earlier `y`: a moving average or a running total."""
    length = min(len(x), len(y), _MOST_FILTERED)
    lags = min(max(_USUAL_LAGS), (length - 8) // 3)
    if lags < 1 or np.unique(x[:length]).size <= 8:  # a factor of a sorted design can fit too
        return False
    t, x = np.arange(lags, length), x[:length].astype(float)
    own = np.column_stack([np.ones(t.size), x[t - 1]])
    both = np.column_stack([own, y[t[:, None] - 1 - np.arange(lags)]])
    if not np.isfinite(both).all():
        return False
    if np.linalg.matrix_rank(both) >= len(np.unique(both, axis=0)) - 4:
        return False  # so few kinds of row, as in sorted or periodic data, fit anything
    alone, with_lags = (np.abs(x[t] - a @ np.linalg.lstsq(a, x[t])[0]).max() for a in (own, both))
    return bool(with_lags < 1e-6 * alone and alone > 1e-6 * np.ptp(x) > 0)


def _overlap(x: np.ndarray, y: np.ndarray, shift: int) -> tuple[np.ndarray, ...]:
    """`x[t]`, `y[t]` and `y[t - shift]`, at the times that have all three."""
    t = np.arange(max(shift, 0), min(len(x), len(y), len(y) + shift))
    return x[t], y[t], y[t - shift]


def _repeats(x: np.ndarray, earlier: np.ndarray, now: np.ndarray | None) -> bool:
    """Whether most values are equal, both where the response has changed and where it has not."""
    changed = np.ones(len(x), bool) if now is None else earlier != now
    equal, hits = x == earlier, (x == earlier)[changed].sum()
    hits_elsewhere, elsewhere = equal[~changed].sum(), (~changed).sum()
    if hits < _LEAST_SHARE * changed.sum() or hits_elsewhere < _LEAST_SHARE * elsewhere:
        return False
    commonest = np.unique(earlier[changed], return_counts=True)[1].max(initial=0)
    return bool(hits and bdtrc(hits - 1, changed.sum(), commonest / changed.sum()) < _CHANCE)


def _in_step(x: np.ndarray, y: np.ndarray, least_changes: int = 3) -> bool:
    """Whether `x` is a strictly monotone function of `y`, as a logarithm or a centring is."""
    moves, steps = np.sign(np.diff(x)), np.sign(np.diff(y))
    if not (np.array_equal(moves, steps) or np.array_equal(moves, -steps)):
        return False
    order = np.argsort(y)
    moves, steps = np.sign(np.diff(x[order])), np.sign(np.diff(y[order]))
    if not (np.array_equal(moves, steps) or np.array_equal(moves, -steps)):
        return False
    if not least_changes:
        return True
    counts = np.unique(y, return_counts=True)[1]
    orders = gammaln(len(y) + 1) - gammaln(counts + 1).sum()
    directions = np.sign(np.diff(y))
    turns = np.count_nonzero(np.diff(directions[directions != 0]))
    return bool(orders > -np.log(_CHANCE) and turns >= least_changes)

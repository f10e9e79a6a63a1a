"""Moments, probabilities and quantiles of many distributions at once, from what each has.

Nothing here knows a family. Each function takes the distributions along one flat axis.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import roots_legendre

from ppmle.numerics.objective import Floats
from ppmle.numerics.quadrature import LogDensity, Rule, find_rule

_RARE = 1e-11  # the probability of a node that is far out in a tail
_MOST_FROM_TAILS = 1e-3  # a moment that owes more to such nodes is taken to be infinite
_PANEL_NODES = 8
_ENDLESS = 1e9  # a support that reaches so many times beyond a value is taken to have no end
_HALVINGS = 70  # from there to twelve digits
_WIDENINGS = 60  # each by a factor of 8


@np.errstate(all="ignore")
def moments(logp: LogDensity, start: np.ndarray) -> tuple[Floats, Floats]:
    """Means and variances by quadrature, or NaN. `start` has a plausible value of each."""
    rule, masses = _rule(logp, start)
    if rule is None:
        return np.full(start.shape, np.nan), np.full(start.shape, np.nan)
    mean = (masses * rule.nodes).sum(axis=0)
    distance = np.abs(rule.nodes - mean)

    def exists(power: int) -> np.ndarray:
        terms = masses * distance**power
        far = (terms * (masses < _RARE)).sum(axis=0)
        return rule.exact | (far <= _MOST_FROM_TAILS * terms.sum(axis=0))

    variance = (masses * distance**2).sum(axis=0)
    return np.where(exists(1), mean, np.nan), np.where(exists(2), variance, np.nan)


@np.errstate(all="ignore")
def integrated_cdf(logp: LogDensity, start: np.ndarray) -> Callable[[Floats], Floats]:
    """The distribution function, by Gauss-Legendre rules between the nodes of the whole's rule."""
    rule, masses = _rule(logp, start)
    if rule is None or (start.dtype.kind != "f" and not rule.exact):
        return lambda at: np.full(at.shape, np.nan)
    if start.dtype.kind != "f":
        return lambda at: (masses * (rule.nodes <= at)).sum(axis=0)
    edges = np.sort(rule.nodes[2:], axis=0)  # the first two nodes are the ends of the support
    offsets, weights = roots_legendre(_PANEL_NODES)

    def between(low: Floats, high: Floats) -> Floats:
        nodes = (low + high) / 2 + (high - low) / 2 * offsets.reshape(-1, *(1,) * low.ndim)
        density = np.exp(logp(nodes.reshape(-1, start.size))).reshape(nodes.shape)
        return np.tensordot(weights, np.nan_to_num(density), 1) * (high - low) / 2

    below = np.vstack([0 * start, between(edges[:-1], edges[1:]).cumsum(axis=0)])
    total, columns = below[-1] + masses[:2].sum(axis=0), np.arange(start.size)

    @np.errstate(all="ignore")
    def cdf(at: Floats) -> Floats:
        inside = np.clip(at, edges[0], edges[-1])
        panel = ((edges <= inside).sum(axis=0) - 1).clip(0)
        atoms = (masses[:2] * (rule.nodes[:2] <= at)).sum(axis=0)
        return (below[panel, columns] + between(edges[panel, columns], inside) + atoms) / total

    return cdf


@np.errstate(all="ignore")
def quantiles(
    cdf: Callable[[Floats], Floats], probability: Floats, start: np.ndarray, width: float
) -> Floats:
    """The least value at which each `cdf` reaches its probability. Whole if `start` is."""
    whole = start.dtype.kind != "f"
    low, high, sound = _bracket(
        cdf, probability, start.astype(float), max(round(width), 1) if whole else width
    )
    if whole:
        while (high - low > 1).any():
            middle = np.floor((low + high) / 2)
            reached = cdf(middle) >= probability
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.where(sound, high, np.nan)

    def excess(values: Floats, items: np.ndarray) -> Floats:
        trial = high.copy()
        trial[items] = values
        return (cdf(trial) - probability)[items]

    least = 1e-15 * width  # at an atom, as of a hurdle, the bracket only ever halves
    found = find_root(
        excess, (low, high), args=(np.arange(start.size),), tolerances={"xatol": least}
    )
    return np.where(
        sound & found.success, np.where(np.abs(found.x) < 4 * least, 0.0, found.x), np.nan
    )


@np.errstate(all="ignore")
def support(logp: Callable[[np.ndarray], Floats], inside: np.ndarray) -> tuple[Floats, Floats]:
    """The least and the greatest possible value, by bisection from one `inside` each support."""
    whole, ends = inside.dtype.kind != "f", []

    def possible(values: Floats) -> np.ndarray:
        return ~np.isneginf(logp(values.astype(inside.dtype)))

    for sign, usual in ((-1, 0.0), (1, 1.0)):
        near = inside.astype(float)
        far = near + sign * _ENDLESS * (np.abs(near) + 1)
        if not (bounded := ~possible(far)).any():
            ends.append(np.full(near.shape, sign * np.inf))
            continue
        # Most supports that end do so at 0 or 1, which two values show.
        gap, edge = 1.0 if whole else 1e-12, np.full(near.shape, usual)
        known = possible(edge - sign * gap * (not whole)) & ~possible(edge + sign * gap)
        for _ in range(_HALVINGS * (bounded & ~known).any()):
            middle = np.floor((near + far) / 2) if whole else (near + far) / 2
            within = possible(middle)
            near, far = np.where(within, middle, near), np.where(within, far, middle)
        ends.append(np.where(bounded, np.where(known, usual, near), sign * np.inf))
    return ends[0], ends[1]


def _bracket(
    cdf: Callable[[Floats], Floats], probability: Floats, start: Floats, width: float
) -> tuple[Floats, Floats, np.ndarray]:
    """Values below and above each quantile, and whether there are such."""
    first = cdf(start)
    sign, near, far = np.where(first < probability, 1.0, -1.0), start, start
    going = np.isfinite(first)
    for k in range(_WIDENINGS):
        near, far = np.where(going, far, near), np.where(going, start + sign * width * 8.0**k, far)
        going &= (cdf(far) < probability) == (sign > 0)
        if not going.any():
            break
    sound = np.isfinite(first) & ~going & (np.abs(far) < 2**52 * max(width, 1))
    near, far = np.where(sound, near, start), np.where(sound, far, start + 1)
    return np.minimum(near, far), np.maximum(near, far), sound


def _rule(logp: LogDensity, start: np.ndarray) -> tuple[Rule | None, Floats]:
    """One distribution whose parameters are not allowed must not spoil the others' rule."""
    invalid = np.isnan(logp(start[None])[0])

    def patched(values: np.ndarray) -> Floats:
        stand_in = (
            np.log(1.0 * (values == 0))
            if start.dtype.kind != "f"
            else -np.log(2 * np.pi) / 2 - values**2 / 2
        )
        return np.where(invalid, stand_in, logp(values))

    if (rule := find_rule(patched if invalid.any() else logp, start)) is None:
        return None, np.empty(0)
    masses = np.nan_to_num(rule.widths * np.exp(logp(rule.nodes)), posinf=0.0)
    return rule, np.where(invalid, np.nan, masses / masses.sum(axis=0))

"""Nodes and weights over all the values of each observation, found from its log-density alone.

Nothing here knows a distribution. The observed values show where to start looking, and a rule is
offered only if each observation's probabilities then add up to one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from ppmle.numerics.objective import Floats

# From values of shape (nodes, observations) to their log-densities.
type LogDensity = Callable[[np.ndarray], Floats]

TOLERANCE = 1e-9  # on each observation's total probability
_ACCEPTABLE = 1e-6  # the same, for the finest rule that is tried
_NEGLIGIBLE = 30.0  # how far below the largest mass, on the log scale, the nodes reach
_MOST_VALUES = 6e7  # nodes times observations
_FAR = 1e12  # relative to the data: a support that reaches this far is taken to be endless
# Where one stride hands over to the next, in strides: a normal distribution function with this
# centre and sd, whose aliasing error is exp(-2 pi^2 sd^2) = 4e-11. It is flat beyond its reach.
_STEP_AT, _STEP_WIDTH, _STEP_REACH = 10, 1.1, 8


@dataclass(frozen=True)
class Rule:
    """The mean of f(y) is the sum over the first axis of `widths * density(nodes) * f(nodes)`."""

    nodes: np.ndarray
    widths: Floats
    exact: bool  # a plain sum over every value that has any probability


def find_rule(
    log_density: LogDensity, observed: np.ndarray, *, tolerance: float = TOLERANCE
) -> Rule | None:
    """The coarsest rule that accounts for all the probability, if there is one."""

    def logp(values: np.ndarray) -> Floats:
        result = log_density(values)
        return np.where(np.isfinite(result), result, -np.inf)

    rules = _sums if observed.dtype.kind in "iub" else _integrals
    rule, error = None, np.inf
    with np.errstate(all="ignore"):
        for rule, error in rules(logp, observed):
            if error < tolerance or 2 * rule.nodes.size > _MOST_VALUES:
                break
    return rule if error < max(_ACCEPTABLE, tolerance) else None


def _sums(logp: LogDensity, observed: np.ndarray) -> Iterator[tuple[Rule, float]]:
    """Every whole number that matters or, where those are very many, every so many of them."""

    def judged(rule: Rule) -> tuple[Rule, float]:
        return rule, np.abs((rule.widths * np.exp(logp(rule.nodes))).sum(axis=0) - 1).max()

    low, centre, high = _integer_range(logp, observed.astype(np.int64))
    yield judged(_strided(low, high, 256))
    if (high - low).max() < 256:
        return
    low, high = (_last_possible(logp, centre, end) for end in (low, high))
    for count in (2**k for k in range(7, 14)):
        if (high - low).max() < 4 * count:
            yield judged(_strided(low, high, 4 * count))
            return
        yield judged(_graded(low, high, count))


def _strided(low: np.ndarray, high: np.ndarray, most: int) -> Rule:
    """Equally spaced whole numbers, which suit a mass that fades smoothly at both ends."""
    count = int(min(most, (high - low).max() + 1))
    stride = (high - low) // count + 1
    nodes = low + stride * np.arange(count)[:, None]
    widths = np.where(nodes <= high, stride, 0.0)
    widths[0] = 1.0  # the lowest value may be a spike, as in a zero-inflated count
    return Rule(np.minimum(nodes, high), widths, bool((stride == 1).all()))


def _graded(low: np.ndarray, high: np.ndarray, count: int) -> Rule:
    """Every whole number near the two ends, with strides that double towards the middle.

    A widely spread count needs this: its probabilities follow a power law from zero. Smooth steps
    split the sum into a part for each stride. Each part fades at both of its ends, so that taking
    every so many of its terms has an exponentially small error, as the trapezoid rule has.
    """
    span = high - low
    widest = 2 ** np.ceil(np.log2(span // count + 1)).astype(np.int64)

    def beyond(distance: np.ndarray, stride: np.ndarray | int) -> Floats:
        """The share of a term, this far from an end, that is left to this stride or wider ones."""
        return np.where(stride > 1, ndtr((distance / stride - _STEP_AT) / _STEP_WIDTH), 1.0)

    inward = widest * np.arange(count)[:, None]
    nodes = [low + inward]
    widths = [(inward <= span) * widest * beyond(inward, widest) * beyond(span - inward, widest)]
    for stride in (2**k for k in range(int(widest.max()).bit_length() - 1)):
        inward = stride * np.arange(2 * (_STEP_AT + _STEP_REACH))[:, None]
        share = (beyond(inward, stride) - beyond(inward, 2 * stride)) * (stride < widest)
        nodes += [low + inward, high - inward]
        widths += [stride * share] * 2
    return Rule(np.clip(np.vstack(nodes), low, high), np.vstack(widths), False)


def _last_possible(logp: LogDensity, inside: np.ndarray, end: np.ndarray) -> np.ndarray:
    """`end` or, where the support stops short of it, the last whole number that is possible."""
    inside = np.where(np.isfinite(logp(end[None])[0]), end, inside)
    while (np.abs(end - inside) > 1).any():
        middle = (inside + end) // 2
        possible = np.isfinite(logp(middle[None])[0])
        inside, end = np.where(possible, middle, inside), np.where(possible, end, middle)
    return inside


def _integer_range(logp: LogDensity, observed: np.ndarray) -> tuple[np.ndarray, ...]:
    """The least value whose probability is not negligible, a likely one, and the greatest."""
    binary = np.arange(2)[:, None] + 0 * observed
    if np.abs(np.exp(logp(binary)).sum(axis=0) - 1).max() < 1e-13:
        return binary[0], observed, binary[1]
    ladder = np.unique(np.round(2 ** np.r_[0:30:0.5, 30:41])).astype(np.int64)
    offsets, columns = np.r_[-ladder[::-1], 0, ladder][:, None], np.arange(observed.size)
    centre = observed
    for _ in range(12):
        nodes = centre + offsets
        values = logp(nodes)
        # Zero is set aside, or its spike would hide a peak far above it.
        peaks = np.where(nodes == 0, -1e300, values)
        best = peaks.argmax(axis=0)
        if not (peaks[best, columns] > peaks[ladder.size] + 1).any():
            break
        centre = nodes[best, columns]
    spacing = np.log(np.maximum(np.abs(offsets) / 3, 1))
    matters = values + spacing > -_NEGLIGIBLE
    first = np.maximum(matters.argmax(axis=0) - 1, 0)
    last = np.minimum(len(offsets) - matters[::-1].argmax(axis=0), len(offsets) - 1)
    low, high = nodes[first, columns], nodes[last, columns]
    below, at_zero = logp(np.array([-1, 0])[:, None] + 0 * observed)
    counts = np.isinf(below) & (centre >= 0)
    return np.where(counts & ((low < 0) | (at_zero > -_NEGLIGIBLE)), 0, low), centre, high


@dataclass(frozen=True)
class _Support:
    """A smooth map from the whole line onto each observation's interval."""

    low: Floats
    high: Floats

    def value(self, u: Floats) -> tuple[Floats, Floats]:
        """The value, and the logarithm of its derivative; -inf where it rounds to an end."""
        low, high = self.low, self.high
        below, above = np.isfinite(low), np.isfinite(high)
        y, slope = u, np.zeros(u.shape)
        if (half := below != above).any():
            y = np.where(half, np.where(below, low + np.exp(u), high - np.exp(u)), y)
            slope = np.where(half, u, slope)
        if (both := below & above).any():
            near = (high - low) * expit(-np.abs(u))
            y = np.where(both, np.where(u < 0, low + near, high - near), y)
            slope = np.where(both, np.log(near * (1 - near / (high - low))), slope)
        return y, np.where((y > low + 1e-300) & (y < high - 1e-300), slope, -np.inf)

    def position(self, y: Floats) -> Floats:
        """Where `y` lies on the line or, for one at an end, somewhere inside."""
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        up, down = np.log(y - self.low), np.log(self.high - y)
        u = np.select([below & above, below, above], [up - down, up, down], y)
        return np.where(np.isfinite(u), u, 0.0)


def _integrals(logp: LogDensity, observed: Floats) -> Iterator[tuple[Rule, float]]:
    """Trapezoid rules after a sinh substitution, with a point mass at either end if need be."""
    inside = _possible(logp, observed.astype(float))
    support = _Support(*(_end(logp, inside, sign) for sign in (-1, 1)))
    centre, scale, first, last = _locate(logp, support, support.position(inside))
    ends = np.array([support.low, support.high])
    end_nodes = np.where(np.isfinite(ends), ends, inside)
    end_masses = np.where(np.isfinite(ends), np.exp(logp(end_nodes)), 0.0)
    options = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
    for count in (46, 94, 190, 382, 1022):
        step = (last - first) / (count - 1)
        t = first + step * np.arange(count)[:, None]
        nodes, slope = support.value(centre + scale * np.sinh(t))
        widths = np.exp(slope) * scale * np.cosh(t) * step
        nodes = np.where(widths > 0, nodes, inside)
        # Censoring puts a probability, not a density, at an end. The shortfall tells which.
        errors = np.abs((widths * np.exp(logp(nodes))).sum(axis=0) + options @ end_masses - 1)
        atoms = options[np.nan_to_num(errors, nan=np.inf).argmin(axis=0)].T * (end_masses > 0)
        rule = Rule(np.vstack([end_nodes, nodes]), np.vstack([atoms, widths]), False)
        yield rule, np.fmin.reduce(errors, axis=0).max()


def _possible(logp: LogDensity, observed: Floats) -> Floats:
    """The observed values, with others in place of any that these parameters rule out."""
    if np.isfinite(own := logp(observed[None])[0]).all():
        return observed
    moves = np.outer([-1, 1], 4.0 ** np.arange(-12, 12)).reshape(-1, 1)
    guesses = np.vstack([observed + moves, observed * np.abs(moves)])
    best = guesses[logp(guesses).argmax(axis=0), np.arange(observed.size)]
    return np.where(np.isfinite(own), observed, best)


def _end(logp: LogDensity, inside: Floats, sign: int) -> Floats:
    """The last float that is possible in this direction, by bisection on its bits."""
    far = inside + sign * _FAR * (np.abs(inside) + np.abs(inside).mean() + 1e-100)
    endless = np.isfinite(logp(far[None])[0])
    if endless.all():
        return np.full(inside.shape, sign * np.inf)

    def flip(bits: np.ndarray) -> np.ndarray:  # orders the bits of floats as the floats are
        return np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)

    def as_floats(rank: np.ndarray) -> Floats:
        return np.sign(rank) * np.abs(rank).view(np.float64)

    good, bad = flip(inside.copy().view(np.int64)), flip(far.view(np.int64))
    for _ in range(65):
        middle = (good >> 1) + (bad >> 1) + (good & bad & 1)
        possible = np.isfinite(logp(as_floats(middle)[None])[0])
        good, bad = np.where(possible, middle, good), np.where(possible, bad, middle)
    end = as_floats(good)
    # Near zero a density underflows, and tiny numbers are flushed, before its support ends.
    end = np.where(np.abs(end) < 1e-30 * np.abs(inside).mean(), 0.0, end)
    return np.where(endless, sign * np.inf, end)


def _locate(logp: LogDensity, support: _Support, centre: Floats) -> tuple[Floats, ...]:
    """Each density's centre and scale on the line, and the stretch of the sinh that matters."""
    t = np.linspace(-23.5, 23.5, 48)[:, None]
    line = np.isinf(support.low) & np.isinf(support.high)
    scale = np.where(line, 1e-4 * (centre.std() or np.abs(centre).max() or 1.0), 1e-2)
    columns = np.arange(centre.size)

    def masses(t: Floats) -> tuple[Floats, Floats]:
        u = centre + scale * np.sinh(t)
        y, slope = support.value(u)
        mass = logp(np.where(np.isfinite(slope), y, support.value(centre)[0])) + slope
        mass = mass + np.log(np.cosh(t))
        return u, np.nan_to_num(mass - mass.max(axis=0), nan=-np.inf, neginf=-np.inf)

    for _ in range(40):
        u, mass = masses(t)
        shares = np.cumsum(np.exp(mass), axis=0)
        low, middle, high = ((shares >= q * shares[-1]).argmax(axis=0) for q in (0.2, 0.5, 0.8))
        spread = u[np.minimum(high + 1, len(t) - 1), columns] - u[np.maximum(low - 1, 0), columns]
        # All the mass on one node means that the peak is narrower than the nodes can show.
        spread = spread / np.where(low == high, 16, 4)
        settled = (np.abs(u[middle, columns] - centre) < 1.5 * scale) & (low < high)
        settled &= spread < 3 * scale
        if settled.all():
            break
        centre = np.where(settled, centre, u[middle, columns])
        scale = np.where(settled, scale, spread)
    matters = mass > -_NEGLIGIBLE
    first = t[np.maximum(matters.argmax(axis=0) - 1, 0), 0]
    last = t[np.minimum(len(t) - matters[::-1].argmax(axis=0), len(t) - 1), 0]
    return centre, scale, first, last

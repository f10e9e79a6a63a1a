"""The curves behind the large-sample results, computed from a study's model on request."""

from dataclasses import dataclass

import numpy as np

from ppmle.errors import NotApplicable
from ppmle.inference.information.expected import expected_information, expected_loglik
from ppmle.numerics.objective import Floats
from ppmle.study.setup.design import Sample
from ppmle.study.setup.plan import Plan
from ppmle.study.slices import FittedSets, Marginal, marginals
from ppmle.study.summaries.tables import Cell

_POINTS, _CURVES = 41, 15
_SCORE_SETS = 2000
_POOLED_ROWS = 400_000
_WIDEST = 3.5  # along a log or a logit, more than this shows nothing but the extremes


@dataclass(frozen=True)
class TruthLine:
    """The truth with one coordinate moved: that which moves a studied entry most."""

    plan: Plan
    entry: int
    direction: Floats  # one unit along it raises the entry

    @classmethod
    def through(cls, plan: Plan, column: int) -> "TruthLine":
        truth, entry = plan.spec.truth, int(plan.spec.entries[column])
        if truth.on_boundary:
            raise NotApplicable("The true value lies on the edge of its support.")
        slopes = plan.designs[0].density.quantities.slopes(truth.point[None])[1][0, entry]
        coordinate = np.abs(slopes).argmax()
        if not slopes[coordinate]:
            raise NotApplicable("At the true value this entry does not move with the parameters.")
        return cls(plan, entry, np.sign(slopes) * (np.arange(slopes.size) == coordinate))

    def points(self, steps: Floats) -> Floats:
        return self.plan.spec.truth.point + np.outer(steps, self.direction)

    def values(self, steps: Floats) -> Floats:
        return self.plan.designs[0].density.quantities.values(self.points(steps))[:, self.entry]

    def slopes(self, steps: Floats) -> Floats:
        quantities = self.plan.designs[0].density.quantities
        return quantities.slopes(self.points(steps))[1][:, self.entry] @ self.direction

    def curbed(self, reach: float) -> float:
        """`reach`, cut to where the entry still rises and is not lost in a transform's tails."""
        if np.allclose(self.slopes(np.array([-reach, reach])), self.slopes(np.zeros(1))):
            return reach
        reach = min(reach, _WIDEST)
        while not (self.slopes(np.linspace(-reach, reach, 9)) > 0).all():
            reach /= 2
        return reach


@dataclass(frozen=True)
class Consistency:
    """Log-likelihoods for one row, each less its own value at the truth."""

    values: Floats
    expected: Floats
    averages: dict[int, Floats]  # of one data set of each size, which strays a middling amount


@dataclass(frozen=True)
class Scores:
    """Derivatives of each data set's log-likelihood at the truth, on the declared scale."""

    n: int
    slopes: Floats
    curvatures: Floats  # minus the second derivative


@dataclass(frozen=True)
class InformationCurves:
    """That in one row about one entry, the others being known."""

    values: Floats
    information: Floats
    curves: dict[float, tuple[Floats, Floats]]  # by true value: values, and minus the KL divergence


def consistency_curves(line: TruthLine) -> Consistency:
    plan = line.plan
    firsts = {design.n: next(plan.samples(design)) for design in plan.designs}
    smallest, largest = plan.designs[0], plan.designs[-1]
    pooled, sets = firsts[largest.n], max(1, _POOLED_ROWS // largest.n)

    # Go out to where the smallest data set loses about as much as a 95% interval allows.
    ladder = 2.0 ** np.arange(-30, 30, 0.5)
    falls = (
        -np.array([_heights(line, pooled, k * ladder, 4).mean(axis=0) for k in (1, -1)]) / largest.n
    )
    far = np.nan_to_num(falls, posinf=0.0).max(axis=0) > 3 / smallest.n
    steps = line.curbed(ladder[far.argmax()] if far.any() else 1.0) * np.linspace(-1, 1, _POINTS)

    if largest.misspecified or largest.fitted.prepared.roles.random:
        expected = _heights(line, pooled, steps, sets).mean(axis=0) / largest.n
    else:
        truth, points = plan.spec.truth.point, line.points(steps)
        expected = expected_loglik(largest.density, truth, points, relative=True).value
        expected = expected / largest.own_n
    averages, finite = {}, np.isfinite(expected)
    for n, sample in firsts.items():
        curves = _heights(line, sample, steps, _CURVES) / n
        strays = np.abs(curves[:, finite] - expected[finite]).max(axis=1)
        averages[n] = curves[np.argsort(strays)[len(strays) // 2]]
    return Consistency(line.values(steps), expected, averages)


def true_scores(line: TruthLine) -> Scores:
    """At the smallest n, since the identities are exact at any."""
    design, point = line.plan.designs[0], line.plan.spec.truth.point
    basis = np.zeros((point.size, point.size))
    basis[:, 0] = line.direction
    parts: list[Floats] = []
    for sample in line.plan.samples(design):
        bases = np.broadcast_to(basis, (sample.count, *basis.shape))
        _, slope, second = sample.objective.derivatives(np.tile(point, (sample.count, 1)), bases)
        parts.append(np.column_stack([slope[:, 0], second[:, 0, 0]]))
        if sum(map(len, parts)) >= _SCORE_SETS:
            break
    slope, second = np.concatenate(parts).T
    usable = np.isfinite(slope + second)
    if usable.sum() < 2:
        raise NotApplicable("The log-likelihood has no derivative at the true value.")
    behind, rate, ahead = line.slopes(np.array([-1e-5, 0, 1e-5]))
    slope = slope[usable] / rate
    return Scores(design.n, slope, (slope * (ahead - behind) / 2e-5 - second[usable]) / rate**2)


def information_curves(line: TruthLine) -> InformationCurves:
    design = line.plan.designs[0]
    density, size = design.density, design.own_n

    def along(step: float) -> float:
        point = line.points(np.array([step]))[0]
        return (
            expected_information(density, point, basis=line.direction[:, None]).value[0, 0] / size
        )

    steps = line.curbed(1.6 / np.sqrt(max(along(0.0), 1e-300))) * np.linspace(-1, 1, 15)
    values, amounts = line.values(steps), np.array([along(step) for step in steps])
    curves = {}
    for index in (2, 7, 12):
        reach = line.curbed(0.5 / np.sqrt(max(amounts[index], 1e-300)))
        around = steps[index] + reach * np.linspace(-1, 1, 15)
        points = line.points(around)
        gaps = expected_loglik(density, points[7], points, relative=True).value / size
        curves[float(values[index])] = line.values(around), gaps
    return InformationCurves(values, amounts / line.slopes(steps) ** 2, curves)


def _heights(line: TruthLine, sample: Sample, steps: Floats, sets: int) -> Floats:
    """The log-likelihood at each step less that at the truth, for each of the first data sets."""
    items, points = np.arange(min(sets, sample.count)), line.points(np.r_[0.0, steps])
    spread = sample.objective.take(np.tile(items, len(points)))
    heights = spread.value(np.repeat(points, items.size, axis=0)).reshape(len(points), -1)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(heights[1:] - heights[0], nan=-np.inf, neginf=-np.inf).T


def posterior_closeness(plan: Plan, cell: Cell) -> Marginal | None:
    """The posterior of a data set on which it is a middling distance from the MLE's normal.

    None where the data sets have no regular MLE, or the posterior is too far from normal.
    """
    sets = FittedSets.of(plan, cell)
    found = [x for x in marginals(sets) if x] if sets and sets.regular else []
    return sorted(found, key=lambda x: x.from_normal)[len(found) // 2] if found else None

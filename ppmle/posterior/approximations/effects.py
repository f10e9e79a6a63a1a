"""Given the parameters: the integral over the random effects, and draws of them.

Each method starts from Laplace's Gaussian at the effects' conditional mode. Where that is not
exact, it is corrected by weights against the joint density itself or, where there are too many
effects for weights to work, by the next terms of Laplace's expansion.
"""

import itertools
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from ppmle.bridge.effects.posterior import MarginalPosterior
from ppmle.numerics.latent.laplace import Laplace
from ppmle.numerics.latent.mode import Mode
from ppmle.numerics.latent.programs import Bound
from ppmle.numerics.latent.second_order import SecondOrder
from ppmle.numerics.latent.sparsity import places_within
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Floats, Indices
from ppmle.posterior.approximations.proposal import REACH, SkewT

# By the number of effects in a part: the points along each, and their spacing in sds.
_LATTICES = {1: (12, 0.8), 2: (8, 1.1)}
_STRETCH = 2.5  # sds, beyond which the spacing grows, so that a lattice reaches 7 or 8
_PAIRS = 16  # of antithetic draws, for an integral by weights
_DRAWN = 5e4  # entries in all the draws that estimate the second-order term, within limits
_STEP = 0.01  # of a draw, for third derivatives by differences
_FARTHEST = 3.0  # standard units, beyond which the expansion's correction is held level
_SCATTERS = np.geomspace(1, 8, 6)  # of further starts for the effects' mode, in their prior's sds
_RIVAL = -4.0  # the log of a second mode's relative height, from which it has some mass


class Located(NamedTuple):
    """A batch of parameter values, with the effects' modes. The solver holds their factors."""

    rows: Indices  # among the points that were asked for; the last is repeated to fill the batch
    bound: Bound
    mode: Mode
    laplace: Floats  # the log of Laplace's integral times the prior: NaN where no mode was found


class GaussianEffects:
    """Laplace's method as it stands, which is exact for normal effects in a linear normal model.

    `integrate` is called on all the points in turn, and `draw` then refers to them by position.
    """

    name = "Gaussian"

    def __init__(
        self, density: MarginalPosterior, centre: Floats, width: int, rng: np.random.Generator
    ) -> None:
        objective = density.objective()
        self._centre, self._start = centre, objective.mode(centre).z[0]
        self._objective, self._width = replace(objective, width=width), width
        self._structure, self._rng = objective.integral.structure, rng
        self._newton = objective.workspaces.solver(self._structure, width)
        self._kept: list[Floats] = []
        self._slopes: Floats | None = None  # of the effects' mode, in the parameters

    def follow(self, probes: Floats) -> None:
        """Start later searches from a plane through the modes at these points."""
        modes = [batch.mode for batch in self._locate(probes)]
        if all(mode.concave and mode.found.all() for mode in modes):
            moves = np.vstack([mode.z for mode in modes])[: len(probes)] - self._start
            self._slopes = np.linalg.lstsq(probes - self._centre, moves)[0]

    def values(self, points: Floats) -> Floats:
        """The log of the marginal posterior's density."""
        return self._integrated(points)[0]

    def integrate(self, points: Floats) -> Floats:
        """`values`, with what is needed to draw at these points kept."""
        values, kept = self._integrated(points)
        self._kept.append(kept)
        return values

    def afresh(self) -> Self:
        """The same method, with no points so far."""
        fresh = copy(self)
        fresh._kept = []
        return fresh

    def draw(self, points: Floats, counts: Indices) -> Floats:
        """So many rows of latent variables for each point, in order. Call it once."""
        modes, firsts = self._released(), counts.cumsum() - counts
        # Those with like counts share a batch.
        chosen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        z = np.empty((counts.sum(), modes.shape[1]))
        for batch in self._locate(points[chosen], modes[chosen]):
            own = chosen[batch.rows]
            for k, draw in zip(range(counts[own].max()), self._draws(batch), strict=False):
                z[firsts[own][counts[own] > k] + k] = draw[counts[own] > k]
        return z

    def is_exact(self) -> bool:
        """Whether the Hessian in the effects is the same away from their mode."""
        batch = next(self._locate(self._centre[None]))
        away = batch.bound.expand(batch.mode.z + np.cos(np.arange(self._start.size)))
        here = batch.mode.expansion.information
        return bool(np.allclose(here, away.information, rtol=1e-9, atol=0))

    def has_other_modes(self) -> bool:
        """Whether searches from scattered starts end elsewhere, at a height that matters."""
        noise = self._rng.standard_normal((count := len(_SCATTERS), self._start.size))
        starts = self._start + _SCATTERS[:, None] * noise
        points, sums = np.tile(self._centre, (count, 1)), self._structure.entries.sum
        first = next(self._locate(self._centre[None])).mode
        for first_row in range(0, count, self._width):
            rows = np.minimum(first_row + np.arange(self._width), count - 1)
            mode = self._newton.find_mode(self._objective.bind(points[rows]).expand, starts[rows])
            moved = (mode.z - first.z) * self._structure.integrated
            scaled = moved**2 * np.abs(
                first.expansion.information[:, self._structure.pattern.diagonal]
            )
            rise = sums(mode.expansion.entries) - sums(first.expansion.entries)
            if (mode.found & (self._structure.variables.sum(scaled) > 1) & (rise > _RIVAL)).any():
                return True
        return False

    def _released(self) -> Floats:
        """What was kept, which is as large as the draws, and so is not held any longer."""
        kept, self._kept = np.concatenate(self._kept), []
        return kept

    def _integrated(self, points: Floats) -> tuple[Floats, Floats]:
        values, kept = zip(*map(self._integral, self._locate(points)), strict=True)
        return np.concatenate(values)[: len(points)], np.concatenate(kept)[: len(points)]

    def _integral(self, batch: Located) -> tuple[Floats, Floats]:
        return batch.laplace, batch.mode.z

    def _draws(self, batch: Located) -> Iterator[Floats]:
        while True:
            offset = self._newton.factor.draw(self._rng.standard_normal(batch.mode.z.shape))
            yield batch.mode.z + offset
            yield batch.mode.z - offset

    def _guesses(self, points: Floats) -> Floats:
        if self._slopes is None:
            return np.tile(self._start, (len(points), 1))
        return self._start + (points - self._centre) @ self._slopes

    def _locate(self, points: Floats, starts: Floats | None = None) -> Iterator[Located]:
        integral, newton = self._objective.integral, self._newton
        for first in range(0, len(points), self._width):
            rows = np.minimum(first + np.arange(self._width), len(points) - 1)
            bound = self._objective.bind(points[rows])
            start = self._guesses(points[rows]) if starts is None else starts[rows]
            mode = newton.find_mode(bound.expand, start, rough=True)
            if not (found := mode.found.all(axis=1, keepdims=True)).all():
                mode = newton.find_mode(bound.expand, np.where(found, mode.z, integral.cold_start))
            entries = mode.expansion.entries
            volumes = np.where(mode.found, integral.log_volumes(newton), np.nan)
            laplace = entries.sum(axis=1) + volumes.sum(axis=1)
            laplace = np.where(np.isneginf(entries).any(axis=1), -np.inf, laplace)
            yield Located(rows, bound, mode, self._objective.with_prior(laplace, points[rows]))


class WeightedEffects(GaussianEffects):
    """Candidates from the Gaussian, weighted by the joint density and resampled part by part.

    The integral is unbiased and the draws are properly weighted, so the result is exact in the
    limit of many points (Tran, Scharth, Pitt and Kohn 2014).
    """

    name = "importance resampling"
    draws_each = 1  # that are kept for each point

    def draw(self, points: Floats, counts: Indices) -> Floats:
        own = np.arange(len(counts)).repeat(counts)
        turns = np.arange(own.size) - (counts.cumsum() - counts)[own]
        return self._released()[own, turns % self.draws_each]

    def _integral(self, batch: Located) -> tuple[Floats, Floats]:
        structure, mode, candidates, logs = self._structure, batch.mode, [], []
        for offset, log_weights in self._candidates(mode):
            candidates.append(mode.z + offset)
            change = batch.bound.entries(candidates[-1]) - mode.expansion.entries
            logs.append(structure.entries.sum(change) + structure.variables.sum(log_weights))
        weights = np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)
        gains = logsumexp(weights, axis=0) - np.log(len(logs))
        ends, stack, draws = (
            np.exp(weights - gains).cumsum(axis=0) / len(logs),
            np.array(candidates),
            [],
        )
        for uniforms in itertools.islice(self._antithetic(gains.shape), self.draws_each):
            picks = (ends[:-1] < uniforms).sum(axis=0)
            draws.append(np.take_along_axis(stack, structure.variables.spread(picks)[None], 0)[0])
        values = np.where(
            np.isfinite(batch.laplace), batch.laplace + gains.sum(axis=1), batch.laplace
        )
        return values, np.stack(draws, axis=1)

    def _antithetic(self, shape: tuple[int, ...]) -> Iterator[Floats]:
        while True:
            yield (uniforms := self._rng.random(shape))
            yield 1 - uniforms

    def _candidates(self, mode: Mode) -> Iterator[tuple[Floats, Floats]]:
        """Offsets from the mode, and each variable's share of the log of their base weight."""
        for _ in range(_PAIRS):
            standard = self._rng.standard_normal(mode.z.shape) * self._structure.integrated
            offset = self._newton.factor.draw(standard)
            yield offset, standard**2 / 2
            yield -offset, standard**2 / 2


class LatticeEffects(WeightedEffects):
    """For effects that are independent in ones or twos: the trapezoid rule over each part.

    A random shift of each lattice makes the draws continuous, and costs the integral nothing.
    """

    name = "quadrature"

    @staticmethod
    def serves(structure: Structure) -> bool:
        return structure.widest in _LATTICES and not structure.auxiliaries

    def _candidates(self, mode: Mode) -> Iterator[tuple[Floats, Floats]]:
        (count, spacing), widest = _LATTICES[self._structure.widest], self._structure.widest
        shifts = self._rng.random(mode.z.shape) - count / 2
        sd = mode.expansion.information[:, self._structure.pattern.diagonal] ** -0.5
        for index in itertools.product(range(count), repeat=widest):
            angles = (np.take(index, self._places) + shifts) * (spacing / _STRETCH)
            standard = _STRETCH * np.sinh(angles)
            offset = sd * standard if widest == 1 else self._newton.factor.draw(standard)
            yield offset, np.log(np.cosh(angles) * (count * spacing / np.sqrt(2 * np.pi)))

    @cached_property
    def _places(self) -> Indices:
        return places_within(self._structure.variables.labels)


class SkewedEffects(GaussianEffects):
    """The Gaussian, corrected for location and skew by the joint density's third derivatives.

    With T those derivatives and S the covariance, the mean lies d = S T:S / 2 from the mode, as in
    the simplified Laplace approximation (Rue, Martino and Chopin 2009). A Gaussian offset x becomes
    x + S T[x, x] / 6 + 2 d / 3, a Cornish-Fisher map with the right first three joint cumulants.
    The integral gains the second-order term of Laplace's expansion (Shun and McCullagh 1995).
    """

    name = "location and skew correction"
    _fit: SkewT
    level: float  # the second-order term at the centre
    slopes: Floats  # its change for one standard unit along each axis
    _bends: Floats

    def survey(self, fit: SkewT) -> None:
        """Find the second-order term along each axis of this fit, to be interpolated."""
        points, integral = np.vstack([fit.centre, fit.probes]), self._objective.integral
        same = self._structure, integral.groups, integral.origin
        draws = int(np.clip(_DRAWN // self._structure.ties.shape[0], 8, 128))
        rules = SecondOrder(*same, draws, int(self._rng.integers(2**32))), Laplace(*same)
        finer, plain = (replace(self._objective, integral=x).value(points) for x in rules)
        terms = finer - plain
        self._fit, self.level = fit, float(terms[0])
        above, below = np.nan_to_num(terms[1:] - terms[0]).reshape(2, -1)
        self.slopes, self._bends = (above - below) / (2 * REACH), (above + below) / (2 * REACH**2)

    def _integral(self, batch: Located) -> tuple[Floats, Floats]:
        standard = self._fit.standard(batch.bound.points).clip(-_FARTHEST, _FARTHEST)
        correction = self.level + standard @ self.slopes + standard**2 @ self._bends
        return batch.laplace + correction, batch.mode.z

    def _draws(self, batch: Located) -> Iterator[Floats]:
        mode, step = batch.mode, _STEP
        centre = mode.z + 2 / 3 * self._newton.factor.solve(self._tilt(batch))
        while True:
            offset = self._newton.factor.draw(self._rng.standard_normal(mode.z.shape))
            # Newton's step from nearby undoes the move, but for the third derivatives.
            change = batch.bound.expand(mode.z + step * offset).gradient - mode.expansion.gradient
            bend = (self._newton.factor.solve(change) + step * offset) / (3 * step**2)
            yield centre + bend + offset
            yield centre + bend - offset

    def _tilt(self, batch: Located) -> Floats:
        """T:S / 2, which is the slope of the Gaussian's log-volume in the effects."""
        pattern, mode = self._structure.pattern, batch.mode
        weights = -self._newton.inverse() * np.where(pattern.rows == pattern.columns, 0.5, 1.0)
        pull = batch.bound.pullback(mode.z, np.zeros(mode.expansion.entries.shape), weights)
        return pull(np.zeros(mode.z.shape))[1]

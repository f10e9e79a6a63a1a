"""The latent variables' conditional mode, by Newton's method on each independent part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Flags, Floats

_MOST_STEPS = 120
_MOST_REFINEMENTS = 6  # one step solves a quadratic, so further ones only fight rounding
# Squared Newton decrements. The determinant is not stationary at the mode, so the mode needs all
# its digits, unless the Hessian is constant.
_EXACT, _EXACT_IF_QUADRATIC = 1e-23, 1e-13
_ROUGH = 1e-8  # for a value to four decimals, where no derivative is taken of it
_CLOSE = 1e-7  # below this, a decrement that stops falling fast is rounding
_FAST = 1e-2  # the ratio of successive decrements that counts as falling fast
_FAST_ENOUGH = 5e-2  # the same, for going on with an old factor
_STEADY = 1e-3  # relative change of the Hessian's diagonal in the last step
_SHORTEST = 1e-12  # share of a Newton step, below which a line search has failed
_LONGEST = 16  # multiple of a Newton step
_FAR = 100  # the squared decrement above which a step may be lengthened
_CRAWLING = 0.6  # gain over squared decrement: a half on a parabola, 1 - 1/e on an exponential
_LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e12  # relative to the diagonal
_COSTLY = 200  # operations of a factorisation for each entry, from which an old factor is reused


class Expansion(NamedTuple):
    """A batch of integrands to second order. `information` is minus the Hessian, cell by cell."""

    entries: Floats
    gradient: Floats
    information: Floats


class Mode(NamedTuple):
    """The search's last point, and the Newton step that is left."""

    z: Floats
    step: Floats
    expansion: Expansion
    found: Flags  # for each part
    concave: bool  # whether the function was so wherever the search went


class Newton:
    """Owns the factor, which after `find_mode` is that of the information at the mode."""

    def __init__(self, structure: Structure, batch: int) -> None:
        self.structure, self.factor = structure, structure.factor(batch)
        self._factored = np.empty(0)
        self._inverse: Floats | None = None
        self._settled = False  # whether the last search found every mode
        self._quadratic = True  # until some step changes the Hessian
        self._costly = self.factor.operations > _COSTLY * structure.ties.shape[0]

    def find_mode(
        self,
        expand: Callable[[Floats], Expansion],
        start: Floats,
        *,
        near: bool = False,
        rough: bool = False,
    ) -> Mode:
        """Steps are shortened until they gain, and damped where the function is not concave.

        `near` says that the last factor is almost right for this problem too. A `rough` search
        ends within a ten-thousandth of a standard deviation of the mode.
        """
        variables, state = self.structure.variables, _State.at(self.structure, start, expand(start))
        concave = True
        if self._settled and np.array_equal(state.expansion.information, self._factored):
            state.steady = ~state.failed  # the last search ended here
        for count in range(_MOST_STEPS):
            if count:
                state.try_step(expand)
                self._quadratic &= state.quadratic
            before = state.decrement
            reuse = (
                self._costly
                and (near or count > 0)
                and not (self._quadratic or state.damping.any())
            )
            if not (reuse and self._chord_step(state)):
                self._factor(state)
                state.step = self.factor.solve(state.expansion.gradient)
                state.decrement = variables.sum(state.step * state.expansion.gradient)
                state.judge(before, rough)
                near = False
            concave &= not state.damping.any()
            if (state.found | state.failed).all() or (
                self._quadratic and count > _MOST_REFINEMENTS
            ):
                break
        self._settled = bool(state.found.all() and not (state.failed.any() or rough))
        return Mode(state.z, state.step, state.expansion, state.found & ~state.failed, concave)

    def inverse(self) -> Floats:
        """The factor's selected inverse. In a linear normal model no coefficient changes it."""
        if self._inverse is None:
            self._inverse = self.factor.inverse()
        return self._inverse

    def _chord_step(self, state: "_State") -> bool:
        """A step with the old factor, for as long as those converge fast."""
        step = self.factor.solve(state.expansion.gradient)
        decrement = self.structure.variables.sum(step * state.expansion.gradient)
        fast = np.maximum(state.tolerance, _FAST_ENOUGH * state.decrement)
        if (decrement < state.tolerance).all() or not (np.abs(decrement) < fast).all():
            state.decrement = np.where(decrement < fast, state.decrement, np.inf)
            return False
        state.step, state.decrement = step, decrement
        return True

    def _factor(self, state: "_State") -> None:
        """Factor the information, with Marquardt's damping for each part that needs it."""
        structure, diagonal = self.structure, self.structure.pattern.diagonal
        while True:
            values = state.expansion.information
            if state.damping.any() or state.failed.any():
                values = np.where(structure.cells.spread(state.failed), 0.0, values)
                damping = structure.variables.spread(state.damping) * structure.integrated
                ridge = damping * (np.abs(values[:, diagonal]) + _LEAST_DAMPING)
                values[:, diagonal] += ridge + structure.variables.spread(state.failed)
            if not np.array_equal(values, self._factored):
                self.factor.update(values)
                self._factored, self._inverse = values, None
            if self.factor.positive.all():
                return
            indefinite = (structure.variables.sum(~self.factor.positive) > 0) & ~state.failed
            if not indefinite.any():
                return
            raised = np.maximum(8 * state.damping, _LEAST_DAMPING)
            state.damping = np.where(indefinite, raised, state.damping)
            state.failed |= state.damping > _MOST_DAMPING


@dataclass
class _State:
    """Apart from `z`, `step` and `expansion`, arrays have a number for each problem and part."""

    structure: Structure
    z: Floats
    step: Floats
    expansion: Expansion
    value: Floats
    decrement: Floats
    length: Floats  # the share of the step to try
    damping: Floats
    found: Flags
    failed: Flags
    steady: Flags  # whether the last step was whole, and hardly changed the Hessian
    quadratic: bool = False  # whether the last step left the Hessian as it was

    @classmethod
    def at(cls, structure: Structure, z: Floats, expansion: Expansion) -> "_State":
        value = _usable_value(structure, expansion)
        zeros, failed = np.zeros(value.shape), ~np.isfinite(value)
        lengths, found, steady = zeros + 1, zeros > 0, zeros > 0
        return cls(
            structure, z, z, expansion, value, zeros + np.inf, lengths, zeros, found, failed, steady
        )

    @property
    def tolerance(self) -> Floats:
        return (_EXACT_IF_QUADRATIC if self.quadratic else _EXACT) * np.maximum(
            1, np.abs(self.value)
        )

    def try_step(self, expand: Callable[[Floats], Expansion]) -> None:
        """Move each part that gains by its step, and shorten the steps of the others."""
        structure, spread = self.structure, self.structure.variables.spread
        trial = self.z + np.where(spread(self.failed), 0.0, spread(self.length) * self.step)
        new = expand(trial)
        value = _usable_value(structure, new)
        slack = np.where(self.decrement < _CLOSE, 1e-3, 0.0) + 1e-13 * np.abs(value)
        better = (value >= self.value - slack) | self.failed
        self.quadratic = np.array_equal(
            new.information, self.expansion.information, equal_nan=bool(self.failed.any())
        )
        old, now = (x.information[:, structure.pattern.diagonal] for x in (self.expansion, new))
        changed = (np.abs(now - old) > _STEADY * np.abs(old)) & structure.integrated
        self.steady = (self.length == 1) & (structure.variables.sum(changed) == 0)
        if not better.all():
            segments = structure.entries, structure.variables, structure.cells
            pairs = zip(segments, new, self.expansion, strict=True)
            new = Expansion(*(np.where(s.spread(better), x, old) for s, x, old in pairs))
            trial, value = (
                np.where(spread(better), trial, self.z),
                np.where(better, value, self.value),
            )
        # Down an exponential, Newton's steps are all of one length and gain more than they promise.
        crawling = (self.decrement > _FAR) & (value - self.value > _CRAWLING * self.decrement)
        longer = np.where(
            crawling & (self.length >= 1), 2 * self.length, np.minimum(4 * self.length, 1)
        )
        self.z, self.value, self.expansion = trial, value, new
        self.length = np.where(better, np.minimum(longer, _LONGEST), self.length / 4)
        # A quadratic that is not concave has no mode.
        self.failed |= (self.length < _SHORTEST) | (self.quadratic & (self.damping > 0))
        eased = np.where(self.damping > _LEAST_DAMPING**2, self.damping / 16, 0.0)
        self.damping = np.where(better, eased, self.damping)

    def judge(self, before: Floats, rough: bool) -> None:
        """Mark the parts that have converged, given their decrements before the last step.

        A small decrement is not enough. Under a vast scale, a logit's mode is a hair from where
        its curvature is quite different.
        """
        stalled = (self.decrement < _CLOSE) & (self.decrement > _FAST * before)
        converged = self.steady & (stalled | (self.decrement < self.tolerance))
        converged |= rough & (self.decrement < _ROUGH)
        self.found = (self.damping == 0) & (self.found | converged)
        self.failed |= ~np.isfinite(self.decrement)


def _usable_value(structure: Structure, expansion: Expansion) -> Floats:
    """Each part's value, or NaN if that or a derivative is not finite."""
    value = structure.entries.sum(expansion.entries)
    if np.isfinite(value.sum() + expansion.gradient.sum() + expansion.information.sum()):
        return value
    others = structure.variables.sum(expansion.gradient) + structure.cells.sum(
        expansion.information
    )
    return np.where(np.isfinite(value + others), value, np.nan)

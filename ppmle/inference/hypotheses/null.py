"""Reads a hypothesis as quantities that are held at given values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppmle.bridge.model.space import within_half_a_turn
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.inference.intervals.grids import profile_at
from ppmle.inference.solution.constraints import Fixed, is_angle
from ppmle.inference.solution.derived import Formula, bound_function, covering, with_formula
from ppmle.inference.solution.expressions import Expression
from ppmle.inference.solution.solve import Solution, generic_point
from ppmle.numerics.objective import Floats, Indices
from ppmle.numerics.restricted import choose_pivots

type Hypothesis = Mapping[str, Any] | str | Sequence[str] | Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class NullHypothesis:
    """`entries` of the solution's quantities take `values`. None follows from the others."""

    solution: Solution
    entries: Indices
    values: Floats
    text: str

    @classmethod
    def parse(cls, solution: Solution, hypothesis: Hypothesis) -> "NullHypothesis":
        solution, entries, values, text = _read(solution, hypothesis)
        nearest = within_half_a_turn(
            values, np.nan_to_num(solution.estimate[entries], posinf=0, neginf=0)
        )
        values = np.where(is_angle(solution.density)[entries], nearest, values)
        start = generic_point(solution)
        kept = _independent(solution, start, entries)
        if not kept.size:
            raise ModelError(
                f"The hypothesis {text} restricts nothing that is free to vary: it is about what "
                "fixed= holds, or it is constant or undefined near the estimate."
            )
        null = cls(solution, entries[kept], values[kept], text)
        point, reached = null.meet(start, null.values)
        found = solution.quantities.values(point[None])[0, entries]
        if not reached or not np.allclose(found, values, rtol=1e-6, atol=1e-8):
            raise ModelError(
                f"No parameter values were found that meet the hypothesis {text}: it lies outside "
                "the support, or contradicts itself or fixed=."
            )
        return null

    @property
    def fixed(self) -> Fixed:
        """All that a fit under the hypothesis holds."""
        entries, values = self.solution.fixed.beside(self.entries[None], self._inside(1e-11)[None])
        return Fixed(entries[0], values[0])

    def meet(self, start: Floats, values: Floats) -> tuple[Floats, bool]:
        """A point near `start` that gives the entries these values, and whether it does."""
        objective = self.solution.density.objective()
        with np.errstate(all="ignore"):
            held = self.solution.constrain(objective, start[None], self.entries[None], values[None])
        return held.starts[0], bool(held.reached[0])

    @cached_property
    def inward(self) -> Floats:
        """For each restriction, the side on which the support lies if it is on the edge, or 0."""
        start = generic_point(self.solution)
        possible = np.isfinite(self._height(start, self.values))
        nudges = np.diag(np.where(self.values == 0, 1e-9, 1e-6 * np.abs(self.values)))

        def inside(values: Floats) -> bool:
            height = self._height(start, values)
            return not np.isnan(height) and (np.isfinite(height) or not possible)

        return np.array([inside(self.values + x) * 1.0 - inside(self.values - x) for x in nudges])

    def rules_out_the_data(self) -> bool:
        """Whether the profile falls without limit on the way to the edge."""
        values = np.array([self._inside(share) for share in (1e-5, 1e-7, 1e-9)])
        drops = profile_at(self.solution, np.tile(self.entries, (3, 1)), values)[0]
        with np.errstate(invalid="ignore"):
            first, second = np.diff(drops)
        return bool(second > max(1, first / 2))

    def _inside(self, share: float) -> Floats:
        """No point reaches an edge, so a value there is held this share of the way back."""
        typical = self.solution.quantities.values(generic_point(self.solution)[None])
        return self.values + share * self.inward * np.abs(typical[0, self.entries] - self.values)

    def _height(self, start: Floats, values: Floats) -> float:
        """The likelihood at a point with these values; NaN if there is none."""
        point, reached = self.meet(start, values)
        value = self.solution.density.objective().value(point[None])[0]
        return np.nan if not reached else -np.inf if np.isnan(value) else float(value)


def _read(solution: Solution, hypothesis: Hypothesis) -> tuple[Solution, Indices, Floats, str]:
    if isinstance(hypothesis, Mapping) and hypothesis:
        solution = covering(solution, [getattr(key, "name", key) for key in hypothesis])
        given = Fixed.parse(solution.density, hypothesis, "hypothesis")
        text = solution.labels.equations(given.entries, given.values)
        return solution, given.entries, given.values, text
    if callable(hypothesis):
        solution, function = bound_function(solution, hypothesis, "The hypothesis")
        formula: Formula = function
        count = function.size
        name = getattr(hypothesis, "__name__", "<lambda>")
        text = f"{'the function' if name == '<lambda>' else name} = 0"
    else:
        texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        if not (isinstance(texts, Sequence) and texts and all(isinstance(x, str) for x in texts)):
            raise ModelError(
                f"hypothesis is {hypothesis!r}. Give values, as in {{'beta[1]': 0}}; equations, as "
                "in 'beta[1] = beta[2]'; or a function of the parameters that is zero under it."
            )
        solution = covering(solution, texts)
        parts = [Expression(x, solution.labels, "hypothesis") for x in texts]
        formula, count = _stacked(parts), sum(part.size for part in parts)
        pairs = zip(texts, parts, strict=True)
        text = listed(x if part.is_equation else f"{x} = 0" for x, part in pairs)
        plain = [found for part in parts if (found := part.plain())]
        if len(plain) == len(parts):
            values = np.concatenate([np.full(len(entries), x) for entries, x in plain])
            return solution, np.concatenate([entries for entries, _ in plain]), values, text
    first = solution.labels.size
    names = [f"restriction {i + 1} of the hypothesis" for i in range(count)]
    return with_formula(solution, names, formula), first + np.arange(count), np.zeros(count), text


def _stacked(parts: Sequence[Expression]) -> Formula:
    """All the entries of these expressions, end to end."""
    return lambda quantities: np.concatenate([part(quantities) for part in parts], axis=-1)


def _independent(solution: Solution, point: Floats, entries: Indices) -> Indices:
    """The restrictions that do not follow from earlier ones, as a zero-sum array's last does."""
    slopes = solution.quantities.slopes(point[None])[1][0]
    se = np.linalg.norm(solution.cov_factor, axis=1)
    scales = np.where(se > 0, se, se[se > 0].min(initial=1.0))
    pivots = choose_pivots(slopes[np.r_[solution.fixed.entries, entries]], scales)
    return np.flatnonzero(pivots[solution.fixed.entries.size :] >= 0)

"""Further quantities, appended to a density's own so that they can be held, profiled and read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppmle.bridge.density.quantities import Quantities
from ppmle.bridge.model.labels import Labels
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.inference.solution.expressions import Expression, Function
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.differences import differenced_slopes
from ppmle.numerics.objective import Floats

# From a density's quantities along the last axis to new ones along the last axis.
type Formula = Callable[[np.ndarray], np.ndarray]
# As a user gives it: text, or a function of a dict of arrays.
type Derivation = str | Callable[[dict[str, np.ndarray]], Any]


@dataclass(frozen=True)
class _Joined(Quantities):
    """The entries of `first`, then those of `second`."""

    first: Quantities
    second: Quantities

    @cached_property
    def labels(self) -> Labels:
        return _merged(self.first.labels, self.second.labels)

    def values(self, points: Floats) -> Floats:
        return np.hstack([self.first.values(points), self.second.values(points)])

    def slopes(self, points: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        (a, da), (b, db) = self.first.slopes(points, basis), self.second.slopes(points, basis)
        return np.hstack([a, b]), np.hstack([da, db])


@dataclass(frozen=True)
class _Computed(Quantities):
    """The entries of `source`, then functions of them."""

    source: Quantities
    formula: Formula
    added: Labels
    analytic: bool  # the formula takes complex numbers, whose imaginary part carries a derivative

    @cached_property
    def labels(self) -> Labels:
        return _merged(self.source.labels, self.added)

    def values(self, points: Floats) -> Floats:
        values = self.source.values(points)
        with np.errstate(all="ignore"):
            return np.hstack([values, self.formula(values)])

    def slopes(self, points: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        values, slopes = self.source.slopes(points, basis)
        at, along = values[:, None], np.nan_to_num(slopes).transpose(0, 2, 1)
        with np.errstate(all="ignore"):
            if self.analytic:
                changes = self.formula(at + 1e-100j * along).imag * 1e100
            else:
                changes = differenced_slopes(self.formula, at, along)
            values = np.hstack([values, self.formula(values)])
        return values, np.hstack([slopes, changes.transpose(0, 2, 1)])


def with_large_quantities(solution: Solution) -> Solution:
    """The solution, with its large Deterministics among its quantities."""
    own, large = solution.quantities, solution.density.large_quantities
    if set(large.labels.shapes) <= set(own.labels.shapes):
        return solution
    return with_quantities(solution, large)


def with_quantities(solution: Solution, more: Quantities) -> Solution:
    """The solution, with these quantities after those that it has."""
    own = solution.quantities
    return _reporting(solution, _Joined(own.readout, own.covariates, own, more))


def with_formula(solution: Solution, names: Sequence[str], formula: Formula) -> Solution:
    """The solution, with a scalar quantity for each name, after those that it has."""
    scalars = dict.fromkeys(names, ())
    return _with_computed(solution, Labels(scalars, scalars, {}), formula)


def _with_computed(solution: Solution, added: Labels, formula: Formula) -> Solution:
    own, point = solution.quantities, solution.maxima.point
    exact, differenced = (
        _Computed(own.readout, own.covariates, own, formula, added, analytic)
        for analytic in (True, False)
    )
    try:
        a, b = (x.slopes(point)[1][0, -added.size :] for x in (exact, differenced))
    except (TypeError, np.exceptions.ComplexWarning):
        return _reporting(solution, differenced)
    agree = ~(np.abs(a - b) > 1e-3 * np.abs(b).max(axis=1, keepdims=True)).any()
    return _reporting(solution, exact if agree else differenced)


def _reporting(solution: Solution, quantities: Quantities) -> Solution:
    return replace(solution, density=replace(solution.density, extended_quantities=quantities))


def _merged(a: Labels, b: Labels) -> Labels:
    return Labels({**a.shapes, **b.shapes}, {**a.dims, **b.dims}, {**a.coords, **b.coords})


def with_expressions(solution: Solution, expressions: Mapping[str, Derivation]) -> Solution:
    """The solution, with a further quantity for each name."""
    if not isinstance(expressions, Mapping) or not expressions:
        raise ModelError(f"derive takes a dict such as {{'ratio': 'a / b'}}, not {expressions!r}.")
    for name, given in expressions.items():
        solution = solution if callable(given) else covering(solution, [given])
        labels = solution.labels
        large = solution.density.large_quantities.labels
        if name in {*labels.shapes, *labels.coords, *large.shapes}:
            raise ModelError(f"The fit already has something called {name!r}. Choose another name.")
        formula: Expression | Function
        if callable(given):
            solution, formula = bound_function(solution, given, f"The function for {name}")
        elif (formula := Expression(str(given), labels, f"{name} =")).is_equation:
            raise ModelError(f"{name} = {given!r} must be a formula, not an equation.")
        solution = _with_computed(solution, _labelled(name, formula, solution.labels), formula)
    return solution


def bound_function(
    solution: Solution, function: Callable[..., Any], what: str
) -> tuple[Solution, Function]:
    """A user's function of the quantities, and a solution that has those which it asks for."""
    try:
        values = solution.quantities.values(solution.maxima.point)[0]
        return solution, Function(function, solution.labels, values, what)
    except KeyError as error:
        if (whole := covering(solution, error.args)) is not solution:
            return bound_function(whole, function, what)
        raise ModelError(
            f"{what} asked for {error}, and is given {listed(solution.labels.shapes)}: a dict with "
            "a NumPy array for each variable."
        ) from error


def _labelled(name: str, formula: Expression | Function, labels: Labels) -> Labels:
    """An array takes the dims of the variables that it is made from, if they have its shape."""
    shape = formula.shape
    alike = {labels.dims[x] for x in formula.variables if labels.shapes[x] == shape}
    if len(alike) == 1:
        return Labels({name: shape}, {name: alike.pop()}, {})
    coords = {f"{name}_dim_{axis}": range(length) for axis, length in enumerate(shape)}
    return Labels({name: shape}, {name: tuple(coords)}, coords)


def covering(solution: Solution, texts: Sequence[Any]) -> Solution:
    """The solution, with its per-observation Deterministics if any of the texts might name one."""
    return with_large_quantities(solution) if names_large_quantity(solution, texts) else solution


def names_large_quantity(solution: Solution, texts: Sequence[Any]) -> bool:
    """Whether any of the texts might name a Deterministic with an entry for each row."""
    large = solution.density.large_quantities.labels.shapes
    words = {word for text in texts for word in (str(text).partition("[")[0], *_words(str(text)))}
    return not words.isdisjoint(large)


def _words(text: str) -> list[str]:
    return "".join(x if x.isalnum() or x in "_:" else " " for x in text).split()

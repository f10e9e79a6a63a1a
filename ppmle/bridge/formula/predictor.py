"""The linear predictor of one parameter of a formula's family, with its arrays as `pm.Data`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from bambi.backend.utils import noncentered_default_for
from pytensor.graph.basic import Variable

from ppmle.bridge.formula import priors
from ppmle.bridge.formula.columns import Grouping, Term
from ppmle.bridge.formula.design import ROWS, Array, FormulaModel, Reader, require_finite
from ppmle.bridge.formula.priors import printed_name
from ppmle.errors import ModelError
from ppmle.formatting import listed


def add_data(
    model: FormulaModel,
    name: str,
    parts: Mapping[str, Reader],
    fitted: np.ndarray,
    names: set[str],
    **kind: bool,
) -> Variable:
    """Declare an array of the fitted rows, and keep the way to form it for others.

    `names` are those in its part of the formula, and `kind` has the flags of an `Array`.
    """
    formula = model.formula
    if name not in formula.arrays:  # terms share the index of their groups
        columns = frozenset(names & set(formula.frame.columns))
        formula.arrays[name] = Array(parts=parts, fitted=fitted, columns=columns, **kind)
        pm.Data(name, fitted, dims=(ROWS, f"{name}_column")[: fitted.ndim])
    return model[name]


@dataclass
class Predictor:
    """Declares a component of a Bambi model in the model of the enclosing `with` block."""

    model: FormulaModel
    spec: Any  # the bambi.Model
    component: Any

    def __post_init__(self) -> None:
        self.name = self.component.alias or self.component.name
        self.frame = self.model.formula.frame
        # A categorical response has a predictor for each category but the first.
        self.categories = list(self.spec.response_term.coords)
        self.centred_intercepts: dict[str, Variable] = {}

    def declare(self) -> Variable:
        """A value for each row, or for each row and category."""
        component = self.component
        if component.hsgp_terms:
            raise ModelError(
                f"Bambi cannot build {listed(component.hsgp_terms)} on this version of PyMC. For a "
                "smooth curve use a spline, as in bs(x, df=5), or declare pm.gp.HSGP in PyMC."
            )
        parts = self._common()
        parts += [self._group(term) for term in component.group_specific_terms.values()]
        has_rows = component.common_terms or component.group_specific_terms
        if component.offset_terms or not has_rows:
            parts.append(self._by_category(self._offset()))
        return sum(parts[1:], parts[0])

    def _common(self) -> list[Variable]:
        terms, first = list(self.component.common_terms.values()), len(self.model.free_RVs)
        parts, shift = [], None
        if terms:
            slopes = pt.concatenate([priors.coefficients(x, self.categories) for x in terms])
            design = self._matrix(f"{self.name}_design", [term.term for term in terms])
            parts.append(pt.dot(design, slopes))
            if self.spec.center_predictors:
                shift = pt.dot(design.get_value(borrow=True).mean(axis=0), slopes)
        if (term := self.component.intercept_term) is None:
            return parts
        intercept = priors.intercept(term, shift, self.categories)
        self.model.formula.means[intercept.name] = {printed_name(x): _means(x) for x in terms}
        self.centred_intercepts[printed_name(term)] = intercept + (0 if shift is None else shift)
        # Its prior needed the slopes, but a table begins with it.
        self.model.free_RVs.insert(first, self.model.free_RVs.pop())
        return [intercept, *parts]

    def _matrix(self, name: str, terms: Sequence[Any]) -> Variable:
        for term in terms:
            require_finite(term.name, np.asarray(term.data, float), self.frame)
        readers = {term.name: Term.of(term, self.frame.columns) for term in terms}
        fitted = np.column_stack([np.asarray(term.data, float) for term in terms])
        self.model.add_coord(f"{name}_column", [x for term in terms for x in term.labels])
        return add_data(self.model, name, readers, fitted, _names(terms))

    def _offset(self) -> Variable:
        """With no terms it is zero, and only says how many rows there are."""
        terms = [term.term for term in self.component.offset_terms.values()]
        readers: dict[str, Reader] = {x.name: Term.of(x, self.frame.columns) for x in terms}
        fitted = sum((np.ravel(term.data) for term in terms), np.zeros(len(self.frame)))
        name = f"{self.name}_offsets"
        readers = readers or {"zero": _zeros}
        return add_data(self.model, name, readers, fitted, _names(terms), summed=True)

    def _group(self, term: Any) -> Variable:
        noncentred = noncentered_default_for(self.spec, self.component.name)
        effects = priors.group_effects(term, self.categories, noncentred=noncentred)
        factor = term.term.factor
        name, reader = factor.name.replace("/", "÷"), Grouping.of(factor, self.frame.columns)
        groups = add_data(
            self.model,
            f"{name}_index",
            {factor.name: reader},
            term.group_index,
            factor.var_names,
            is_group=True,
        )
        if term.kind == "intercept":
            return effects[groups]
        values = self._matrix(f"{printed_name(term)}_design", [term.term.expr])
        if len(term.coords) == 1:
            return effects[groups] * self._by_category(values[:, 0])
        return (effects[groups] * self._by_category(values)).sum(axis=1)

    def _by_category(self, values: Variable) -> Variable:
        return values[..., None] if self.categories else values


def _names(terms: Sequence[Any]) -> set[str]:
    return {name for term in terms for name in term.var_names}


def _means(term: Any) -> xr.DataArray:
    dims = [f"{printed_name(term)}_dim"] * bool(term.coords)
    means = np.mean(term.data, axis=0)
    return xr.DataArray(np.atleast_1d(means) if dims else means, dims=dims)


def _zeros(frame: Any) -> np.ndarray:
    return np.zeros(len(frame))

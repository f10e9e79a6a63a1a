"""The observed variable of a formula: its links, its family, and any censoring or truncation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bambi.backend import PyMCModel
from bambi.backend.utils import get_distribution_from_likelihood, get_linkinv
from bambi.families.multivariate import Multinomial, MultivariateFamily
from bambi.families.univariate import Bernoulli, Categorical, Cumulative, StoppingRatio
from formulae.terms.call_utils import CallVarsExtractor
from formulae.utils import flatten_list
from pytensor.graph.basic import Variable

from ppmle.bridge.formula.columns import Expression
from ppmle.bridge.formula.design import ROWS, FormulaModel, require_finite
from ppmle.bridge.formula.predictor import add_data
from ppmle.bridge.formula.priors import printed_name
from ppmle.errors import DataError, ModelError
from ppmle.formatting import listed
from ppmle.table import locate

ORDINAL = (Cumulative, StoppingRatio)
_LEFT, _RIGHT = -1, 1  # the codes of Bambi's `censored`

# Bambi keeps these three off 0 and 1, which would hide separated data behind a finite maximum.
_INVERSE_LINKS: dict[str, Callable[[Variable], Variable]] = PyMCModel.INVLINKS | {
    "logit": pm.math.invlogit,
    "probit": pm.math.invprobit,
    "cloglog": lambda x: -pt.expm1(-pt.exp(x)),
}


@dataclass
class Response:
    """Declares a Bambi model's response in the model of the enclosing `with` block."""

    model: FormulaModel
    spec: Any  # the bambi.Model

    def __post_init__(self) -> None:
        self.term, self.family = self.spec.response_term, self.spec.family
        self.name, self.formula = printed_name(self.term), self.model.formula
        self.values = np.array(self.term.data)
        self.values = self.values[:, 0] if self.values.shape[1:] == (1,) else self.values

    def declare(self, constants: Mapping[str, Any], predictors: Mapping[str, Variable]) -> None:
        """From the family's parameters that are the same in every row, and those that are not."""
        if self.term.categorical and self.values.ndim > 1:
            raise DataError(
                f"{self.name} holds labels, and the family {self.family.name!r} is for numbers. "
                "Use the bernoulli, categorical or cumulative family."
            )
        dims: tuple[str, ...] = (ROWS,)
        if isinstance(self.family, (MultivariateFamily, Categorical, *ORDINAL)):
            dims += (f"{self.name}_dim",)
            self.model.add_coord(dims[1], self.term.levels)
        parameters = {name: self._linked(name, x, constants) for name, x in predictors.items()}
        arguments = {**constants, **parameters, "observed": self.values}
        if hasattr(self.family, "transform_backend_kwargs"):
            arguments = self.family.transform_backend_kwargs(arguments)
        if isinstance(self.family, ORDINAL):  # now of each category, as Bambi predicts them
            parameters["p"] = arguments["p"]
        for name, value in parameters.items():
            pm.Deterministic(self.spec.parameters[name].alias or name, value, dims=dims)
        observed = arguments.pop("observed")
        if "n" in arguments and "n" not in self.family.likelihood.params:
            arguments["n"] = self._trials(arguments["n"])
        self._observe(arguments, observed, dims)
        self.formula.ledger += self._coding()

    def _linked(self, name: str, predictor: Variable, constants: Mapping[str, Any]) -> Variable:
        if isinstance(self.family, Categorical | Multinomial):
            predictor = pt.concatenate([pt.zeros_like(predictor[:, :1]), predictor], axis=1)
        elif isinstance(self.family, ORDINAL):
            predictor = constants["threshold"] - predictor[:, None]
        elif name == self.family.likelihood.parent and hasattr(
            self.family, "transform_backend_eta"
        ):
            given = {**constants, "observed": self.values}
            predictor = self.family.transform_backend_eta(predictor, given)
        return get_linkinv(self.family.link[name], _INVERSE_LINKS)(predictor)

    def _observe(
        self, arguments: dict[str, Any], values: np.ndarray, dims: tuple[str, ...]
    ) -> None:
        term, distribution = self.term, get_distribution_from_likelihood(self.family.likelihood)
        bounded = term.is_truncated or term.is_constrained
        y = values[:, 0] if term.is_censored or bounded or term.is_weighted else values
        require_finite(self.name, y, self.formula.frame)
        given = {"observed": y, "dims": dims[: y.ndim] if y.ndim <= len(dims) else None}
        if term.is_censored:
            bounds = _censoring(values)
            variable = pm.Censored(self.name, distribution.dist(**arguments), *bounds, **given)
        elif bounded:
            bounds = [self._bound(values, 1, "lb"), self._bound(values, 2, "ub")]
            variable = pm.Truncated(self.name, distribution.dist(**arguments), *bounds, **given)
        else:
            self.formula.weights = values[:, 1] if term.is_weighted else None
            variable = distribution(self.name, **arguments, **given)
        if not variable.dtype.startswith("float") and (broken := np.argwhere(y % 1 != 0)).size:
            raise DataError(
                f"{self.name} is {y[*broken[0]]:g} in {locate(self.formula.frame, broken[0, 0])}, "
                f"but the family {self.family.name!r} is for whole numbers."
            )

    def _trials(self, fitted: np.ndarray) -> Variable:
        """The second argument of `p(k, n)`, or the total of a multinomial's counts."""
        call = self.term.term.components[0].call
        parts = call.args if isinstance(self.family, MultivariateFamily) else call.args[1:2]
        return self._data("trials", parts, fitted.astype(int))

    def _bound(self, values: np.ndarray, position: int, keyword: str) -> Variable | float | None:
        bound, call = values[:, position], self.term.term.components[0].call
        if (bound == bound[0]).all():
            return bound[0] if np.isfinite(bound[0]) else None
        return self._data(keyword, [call.kwargs.get(keyword) or call.args[position]], bound)

    def _data(self, suffix: str, parts: list[Any], fitted: np.ndarray) -> Variable:
        component, columns = self.term.term.components[0], self.formula.frame.columns
        readers = {str(x): Expression.of(x, component.env, columns) for x in parts}
        names = set(flatten_list([x.accept(CallVarsExtractor(x)) for x in parts]))
        return add_data(self.model, f"{self.name}_{suffix}", readers, fitted, names, summed=True)

    def _coding(self) -> list[str]:
        """Bambi takes a response's levels in sorted order, which turns the signs of many fits."""
        term = self.term
        if isinstance(self.family, Bernoulli) and term.categorical:
            column = term.term.components[0].name
            return [f"The probability is that of {column} being {term.success!r}."]
        if isinstance(self.family, ORDINAL):
            return [f"The levels of {self.name} are ordered {' < '.join(map(str, term.levels))}."]
        if isinstance(self.family, Categorical | Multinomial):
            first, *others = map(str, term.levels)
            return [f"The coefficients compare each of {listed(others)} with {first}."]
        return []


def _censoring(values: np.ndarray) -> list[Any]:
    """The lower and upper bounds that `pm.Censored` takes."""
    if values.shape[1] > 2:
        raise ModelError(
            "Bambi does not fit censored(left, right, status): it reads `right` as the status. "
            "Declare an interval-censored model in PyMC, or use censored(y, status)."
        )
    y, status = values.T
    sides = (status == _LEFT, -np.inf), (status == _RIGHT, np.inf)
    return [np.where(cut, y, free) if cut.any() else None for cut, free in sides]

"""From the columns of a table to the arrays of a formula's terms, as they were formed in the fit.

These keep only what Bambi learnt from the fitted rows: levels, contrasts and the state of
transforms such as `scale` and `bs`. Bambi's own terms also hold the whole namespace of the
program that made them, which could not be pickled.
"""

import re
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulae.categorical import CategoricalBox
from formulae.environment import Environment
from formulae.terms.call import Call
from formulae.terms.call_resolver import LazyVariable
from formulae.transforms import Offset
from formulae.utils import get_interaction_matrix

from ppmle.errors import DataError
from ppmle.formatting import listing

# A name in the text of a call, unless it is an attribute or a keyword.
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*\b(?!=[^=])")


@dataclass(frozen=True)
class Expression:
    """A column, or a call such as `log(x)`, with the functions and constants that it names."""

    parsed: Any
    namespace: dict[str, Any]

    @classmethod
    def of(cls, parsed: Any, environment: Environment, columns: pd.Index) -> "Expression":
        outside = environment.namespace
        names = set(_NAME.findall(str(parsed))) - set(columns)
        used = {name: outside[name] for name in names if name in outside}
        return cls(deepcopy(parsed), used)

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        value = self.parsed.eval(frame, Environment([self.namespace]))
        if isinstance(value, Offset):
            value = value.x
        value = np.asarray(value.data if isinstance(value, CategoricalBox) else value)
        return value if value.ndim else np.full(len(frame), value)


@dataclass(frozen=True)
class Factor:
    """One side of an interaction, or a whole simple term. A numeric one has no levels."""

    expression: Expression
    levels: list[Any] | None
    contrasts: np.ndarray | None

    @classmethod
    def of(cls, component: Any, columns: pd.Index, *, grouping: bool = False) -> "Factor":
        """A grouping factor is read as codes, so its square matrix of contrasts is not kept."""
        if isinstance(component, Call):
            expression = Expression.of(component.call, component.env, columns)
        else:
            expression = Expression(LazyVariable(component.name), {})
        if component.kind != "categoric":
            return cls(expression, None, None)
        contrasts = None if grouping else component.contrast_matrix.matrix
        return cls(expression, list(component.levels), contrasts)

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Each value's position among the levels, or -1."""
        codes = pd.Index(self.levels).get_indexer(pd.Index(values))
        if (lost := codes < 0).any():  # 308 can be a number in one file, and text in another
            as_text = pd.Index([str(level) for level in self.levels or ()])
            codes[lost] = as_text.get_indexer(pd.Index(values[lost].astype(str)))
        return codes

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        values = self.expression(frame)
        if self.contrasts is None:
            return values.astype(float)
        if (lost := (codes := self.codes(values)) < 0).any():
            name, unseen = self.expression.parsed, listing(pd.unique(values[lost]).tolist())
            raise DataError(
                f"{name} has the level {unseen}, which the fit has not seen. Its levels are "
                f"{listing(self.levels or ())}."
            )
        return self.contrasts[codes]


@dataclass(frozen=True)
class Term:
    """A term's columns of the design matrix."""

    name: str
    factors: tuple[Factor, ...]

    @classmethod
    def of(cls, term: Any, columns: pd.Index) -> "Term":
        return cls(term.name, tuple(Factor.of(x, columns) for x in term.components))

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        with np.errstate(all="ignore"):  # whoever knows the rows names those that are not finite
            values = reduce(get_interaction_matrix, [factor(frame) for factor in self.factors])
        return values.reshape(len(frame), -1).astype(float)


@dataclass(frozen=True)
class Grouping:
    """Each row's group. Those of `a:b` are every pair of levels, with b's changing fastest."""

    factors: tuple[Factor, ...]

    @classmethod
    def of(cls, term: Any, columns: pd.Index) -> "Grouping":
        return cls(tuple(Factor.of(x, columns, grouping=True) for x in term.components))

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        """Groups that the fit has not seen get the codes after its own."""
        values = [factor.expression(frame) for factor in self.factors]
        codes = np.array([factor.codes(x) for factor, x in zip(self.factors, values, strict=True)])
        sizes = [len(factor.levels or ()) for factor in self.factors]
        groups = np.ravel_multi_index(tuple(np.maximum(codes, 0)), sizes)
        if (new := (codes < 0).any(axis=0)).any():
            labels = pd.MultiIndex.from_arrays([x[new].astype(str) for x in values])
            groups[new] = np.prod(sizes) + labels.factorize()[0]
        return groups

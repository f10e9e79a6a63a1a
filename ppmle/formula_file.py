"""A formula such as `y ~ x + (1|g)` in the place of a model file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppmle.bridge.prepared import Prepared, prepare
from ppmle.errors import DataError, ModelError
from ppmle.formatting import listed
from ppmle.model_file import ModelFile
from ppmle.table import as_table, find_column, locate, option, origin_of

_ORDINAL = ("cumulative", "sratio")
_NAMESPACE = {"np": np, "sqrt": np.sqrt, "where": np.where}  # beside Bambi's own functions
_CODINGS = {"", "Sum", "Treatment"}  # names inside a call that are no columns
_FROM_R = {
    "||": "Write (x|g) for (x||g): Bambi's effects are independent.",
    "^": "Write a power as I(x**2).",
}
_STATUS = " From a column of 0 and 1, write censored(time, where(event == 1, 'none', 'right'))."

type Levels = Mapping[str, Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class FormulaFile(ModelFile):
    """A formula names its columns, so no trial is needed to learn which it uses."""

    columns: tuple[str, ...]

    def setting_aside(self, data: pd.DataFrame, columns: Collection[str]) -> pd.DataFrame:
        return data

    def reads(self, data: pd.DataFrame, columns: Collection[str]) -> set[str]:
        source = origin_of(data).name
        return {find_column(x, data.columns, source=source) for x in self.columns} & set(columns)


def formula_file(
    text: str, *, family: str | None = None, link: str | None = None, levels: Levels | None = None
) -> FormulaFile:
    """Formulas for further parameters follow a semicolon, as in `y ~ x; sigma ~ x`."""
    if find_spec("bambi") is None:
        raise ModelError(
            f"{text!r} is a formula, and formulas need Bambi, which is not installed. Install "
            "ppmle with its bambi extra, or run: pip install bambi"
        )
    from bambi.defaults.families import BUILTIN_FAMILIES

    family = (family or "gaussian").lower()
    if family not in BUILTIN_FAMILIES:
        raise ModelError(
            f"There is no family {family!r}. Bambi's are {', '.join(BUILTIN_FAMILIES)}."
        )
    formulas = [part.strip() for part in text.split(";") if part.strip()]
    columns, response = _columns(formulas)
    family = "bernoulli" if family == "binomial" and response else family  # as R's glm reads it
    labelled = [response] if response and family in ("categorical", *_ORDINAL) else []
    keywords = {"family": family, "link": link, "categorical": labelled}
    return FormulaFile(
        name=text,
        title=text,
        description="",
        path=Path("formula"),
        source=text,
        model=partial(_model, formulas, columns, levels or {}, keywords),
        example_data=None,
        truth={},
        known_answer=None,
        known_se=None,
        rivals={},
        columns=columns,
    )


def _formula_errors() -> tuple[type[Exception], ...]:
    """What Bambi and its parser raise for a formula that does not suit the family or the data."""
    from formulae import parser, resolver, scanner
    from formulae.terms.call_resolver import CallResolverError

    own = scanner.ScanError, parser.ParseError, resolver.ResolverError, CallResolverError
    return (*own, ValueError, TypeError, AttributeError, IndexError, AssertionError)


def _columns(formulas: Sequence[str]) -> tuple[tuple[str, ...], str | None]:
    """Those that the formulas name, and the response's if it is a bare column."""
    from formulae import model_description

    try:
        first, *others = map(model_description, formulas)
    except _formula_errors() as error:
        hint = "".join(f" {advice}" for sign, advice in _FROM_R.items() if sign in str(formulas))
        raise ModelError(
            f"Cannot read the formula {'; '.join(formulas)!r}: {str(error).rstrip('.')}. A formula "
            f"looks like 'y ~ x + log(z) + (1|g)'.{hint}"
        ) from error
    if first.response is None:
        raise ModelError(f"The formula {formulas[0]!r} has no response before its ~.")
    names = first.var_names.union(*(term.var_names for x in others for term in x.terms))
    response = first.response.term.name
    return tuple(sorted(names - _CODINGS)), response if response in names else None


def _model(
    formulas: Sequence[str],
    columns: Sequence[str],
    levels: Levels,
    keywords: Mapping[str, Any],
    data: pd.DataFrame,
) -> Prepared:
    import bambi

    table = as_table(data)
    order = {table[name].name: values for name, values in levels.items()}
    cells = {name: _column(table, name, order.get(table[name].name)) for name in columns}
    frame = as_table(pd.DataFrame(cells), origin=origin_of(table))  # to name the file's rows
    main, *others = formulas
    main += " - 1" * (keywords["family"] in _ORDINAL)  # whose thresholds are the intercepts
    what = f"Bambi cannot make a {keywords['family']} model of {'; '.join(formulas)!r}"
    try:
        formula = bambi.Formula(main, *others)
        model = bambi.Model(formula, frame, extra_namespace=_NAMESPACE, **keywords)
    except KeyError as error:
        raise ModelError(f"{what}: it has no function or link {error}.") from error
    except _formula_errors() as error:
        hint = _STATUS if str(error).startswith("Statuses") else ""
        raise ModelError(f"{what}: {str(error).rstrip('.')}.{hint}") from error
    response = model.response_term
    if response.is_censored or response.is_truncated or response.is_weighted:
        # The whole call would be the label of every axis.
        response.alias = str(response.term.components[0].call.args[0])
    return prepare(model)


def _column(table: pd.DataFrame, name: str, levels: Sequence[str] | None) -> pd.Series:
    cells = table[name]
    if cells.isna().any():
        raise DataError(
            f"Column {cells.name!r} has no value in {locate(table, cells.isna().argmax())}. Fill "
            f"it in, or leave such rows out with {option('drop_missing', True)}."
        )
    if levels is None:
        return cells
    found = {str(x).removesuffix(".0"): x for x in cells.unique()}
    if sorted(levels) != sorted(found):
        raise DataError(
            f"--levels gives {listed(levels, most=30)} for {name}, but it holds "
            f"{listed(sorted(found), most=30)}. Name each of those once."
        )
    return cells.astype(pd.CategoricalDtype([found[x] for x in levels], ordered=True))

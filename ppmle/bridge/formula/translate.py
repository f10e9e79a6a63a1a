"""A `bambi.Model` as a PyMC model with the same likelihood and the same priors.

Bambi's own PyMC model differs from what Bambi prints: its intercept is at the means of the
predictors, and its effects are standardised. It also bakes its design matrices in. This one has
the printed variables as its free variables, and every array as `pm.Data`.
"""

from collections import defaultdict
from typing import Any

import bambi
import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from ppmle.bridge.formula.design import ROWS, Formula, FormulaModel
from ppmle.bridge.formula.predictor import Predictor
from ppmle.bridge.formula.priors import declare
from ppmle.bridge.formula.response import ORDINAL, Response
from ppmle.errors import ModelError, PpmleError
from ppmle.formatting import listed
from ppmle.table import as_table, origin_of


def translate(spec: bambi.Model) -> FormulaModel:
    """The Bambi model is only read: it need not be built, and is not built here."""
    text = ", ".join(spec.formula.get_all_formulas())
    model = FormulaModel(model=None)
    model.formula = Formula(text=text, frame=_fitted_rows(spec), ledger=_ledger(spec, text))
    try:
        with model:
            _declare(model, spec)
    except PpmleError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(
            f"PyMC cannot build {text} with family {spec.family.name!r}: {error}"
        ) from error
    return model


def _declare(model: FormulaModel, spec: bambi.Model) -> None:
    # Bambi numbers the rows anew. Under the table's own labels, results can be joined back to it.
    index = model.formula.frame.index
    labelled = (
        index.is_unique and index.nlevels == 1 and not index.equals(pd.RangeIndex(len(index)))
    )
    model.add_coord(ROWS, index if labelled else None, length=len(index))
    model.add_coords(spec.response_term.coords)
    components = {k: Predictor(model, spec, x) for k, x in spec.conditional_parameters.items()}
    predictors = {name: component.declare() for name, component in components.items()}
    constants = {name: _constant(model, spec, x) for name, x in spec.marginal_parameters.items()}
    Response(model, spec).declare(constants, predictors)
    # Bambi hands a potential the centred intercept.
    centred = {k: x for one in components.values() for k, x in one.centred_intercepts.items()}
    for count, (names, function) in enumerate(spec.potentials or ()):
        names = [names] if isinstance(names, str) else names
        pm.Potential(f"pot_{count}", function(*(centred.get(x, model[x]) for x in names)))


def _constant(model: FormulaModel, spec: bambi.Model, component: Any) -> Variable | float:
    """A parameter of the family that is the same in every row. A number holds it there."""
    if not isinstance(component.prior, bambi.Prior):
        return component.prior
    name, dims = component.alias or component.name, []
    if isinstance(spec.family, ORDINAL):
        dims = [f"{name}_dim"]
        model.add_coord(dims[0], np.arange(len(spec.response_term.levels) - 1))
    return declare(name, component.prior, dims)


def _fitted_rows(spec: bambi.Model) -> pd.DataFrame:
    """Bambi drops incomplete rows formula by formula, so two formulas can keep different ones."""
    first, *others = (x.design.data for x in spec.conditional_parameters.values())
    if any(not other.index.equals(first.index) for other in others):
        raise ModelError(
            "dropna=True has left different rows in each formula, since their columns have gaps "
            "in different places. Drop the incomplete rows before making the model."
        )
    columns = {name: x[name].array for x in (first, *others) for name in x.columns}
    ordered = {name: columns[name] for name in spec.data.columns if name in columns}
    return as_table(pd.DataFrame(ordered, first.index), origin=origin_of(spec.data))


def _ledger(spec: bambi.Model, text: str) -> list[str]:
    family, components = spec.family, spec.conditional_parameters
    links = listed(f"the {family.link[name].name} link for {name}" for name in components)
    ledger = [f"The formula is {text}, in the {family.name} family with {links}."]
    if dropped := len(spec.data) - spec.response_term.shape[0]:
        ledger.append(f"Rows with a missing value are left out: {dropped:,} of {len(spec.data):,}.")
    if references := _reference_levels(spec):
        ledger.append(f"Reference levels: {listed(references, most=20)}.")
    by_factor = defaultdict(list)
    for term in (x for one in components.values() for x in one.group_specific_terms.values()):
        by_factor[term.term.factor.name].append(term)
    for factor, terms in by_factor.items():
        if len(terms) > 1 or np.size(terms[0].predictor) > len(terms[0].predictor):
            ledger.append(
                f"The effects that vary by {factor} are independent of each other, as in Bambi and "
                "in lme4's (x || g). No correlation is estimated."
            )
    return ledger


def _reference_levels(spec: bambi.Model) -> list[str]:
    """Those of the factors that have one: it is the level whose columns are all zero."""
    components = spec.conditional_parameters.values()
    terms = [term.term for one in components for term in one.common_terms.values()]
    factors = [x for term in terms for x in term.components if x.kind == "categoric"]
    found = (
        f"{factor.name} = {factor.levels[row]}"
        for factor in factors
        for row in np.flatnonzero(~factor.contrast_matrix.matrix.any(axis=1))
    )
    return list(dict.fromkeys(found))

"""What a page shows of the data beside the fit, and of each row's influence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppmle.comparison.omissions import Omissions, Topic, if_applicable
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.formatting import listed, unknown_name
from ppmle.inference.checking.influence import COOK, REFITTED
from ppmle.inference.checking.views.choice import Band, Viewer, observed_names
from ppmle.inference.checking.views.view import View
from ppmle.inference.fit import Fit
from ppmle.inference.resampling.replicates import Units
from ppmle.inference.solution.budget import affordable_refits

_MOST_VARIABLES = 3
_MOST_INFLUENTIAL = 3
_MOST_SCORES = 5e6  # observations times parameters
_LEAST_REFITS = 20  # that the budget must allow, since the scores cost about one


@dataclass(frozen=True, eq=False)
class FitViews:
    """For each observed variable that is shown, its pictures."""

    data: Mapping[str, list[View]] = field(default_factory=dict)
    residuals: Mapping[str, list[View]] = field(default_factory=dict)
    influence: pd.DataFrame = field(default_factory=pd.DataFrame)

    def to_frame(self) -> pd.DataFrame | None:
        """Every picture's numbers, in one long table."""
        views = [x for part in (self.data, self.residuals) for own in part.values() for x in own]
        return pd.concat([x.to_frame() for x in views], ignore_index=True) if views else None


def gather_views(
    fit: Fit,
    ci_prob: float,
    band: Band,
    at: Mapping[str, Any],
    omissions: Omissions,
    *,
    checked: bool = True,
) -> FitViews:
    """`at` has values of predictors at which to mark the fitted curve.

    Residuals are shown only if they were `checked`, or could have been but for clusters.
    """
    if not (names := observed_names(fit)):
        omissions.note(Topic.DATA, "the data", "The model has no observed variable.")
    if rest := listed(names[_MOST_VARIABLES:]):
        omissions.note(Topic.DATA, f"the data of {rest}", "fit.plot_data(var_name=) draws them.")
    data, residuals = {}, {}
    viewers = {name: Viewer.of(fit, name, ci_prob, band) for name in names[:_MOST_VARIABLES]}
    known = [name for viewer in viewers.values() for name in viewer.predictors]
    for name in (name for name in at if name not in known):
        error = unknown_name("PREDICT_AT", name, known, "predictor that can be set")
        omissions.note(Topic.DATA, f"the prediction at {name}", str(error))
    for name, viewer in viewers.items():
        drawn = partial(_suitable, viewer, at)
        if views := omissions.attempt(Topic.DATA, f"the picture of {name}", drawn):
            data[name] = views
        if checked and (
            views := omissions.attempt(Topic.CHECKS, "the residuals", viewer.diagnostics)
        ):
            residuals[name] = views
    table = if_applicable(partial(_influential, fit, omissions))
    return FitViews(data, residuals, pd.DataFrame() if table is None else table)


def _suitable(viewer: Viewer, at: Mapping[str, Any]) -> list[View]:
    try:
        return viewer.suitable(at)
    except (DataError, ModelError) as error:  # a picture is no reason to lose the whole page
        raise NotApplicable(str(error)) from error


def _influential(fit: Fit, omissions: Omissions) -> pd.DataFrame | None:
    """To first order, since refits under other weights would have to be compiled."""
    density = fit.solution.density
    Units.of(density)
    scores = max(map(np.prod, density.term_shapes)) * density.space.size
    if scores > _MOST_SCORES or affordable_refits(density) < _LEAST_REFITS:
        omissions.note(Topic.CHECKS, "the influential rows", "fit.influence() gives them, slowly.")
        return None
    table = fit.influence(refits=0).nlargest(_MOST_INFLUENTIAL, COOK)
    changes = table.drop(columns=[COOK, REFITTED]).fillna(0)
    if changes.empty or table[COOK].max() < 1e-9:
        return None
    moved = changes.abs().to_numpy().argmax(axis=1)
    columns = {"parameter": changes.columns[moved], "change": np.diag(changes.iloc[:, moved])}
    labels = pd.Index([f"{table.index.name} {label}" for label in table.index])
    return table[[COOK]].assign(**columns).reset_index(drop=True).assign(unit=labels)

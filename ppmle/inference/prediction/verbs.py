"""What `Fit.predict`, `Fit.slopes` and `Fit.contrast` hand their keywords to."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from ppmle.errors import ModelError
from ppmle.inference.intervals.restarts import restarting
from ppmle.inference.prediction import marginal_effects
from ppmle.inference.prediction.averages import Averaging
from ppmle.inference.prediction.each_row import predict_rows
from ppmle.inference.prediction.request import Request
from ppmle.inference.solution.names import VarNames, name_list
from ppmle.inference.solution.solve import Solution

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit


def predict(fit: "Fit", request: Request) -> pd.DataFrame:
    """For each row or, with `by`, averaged over rows."""
    if request.by is None or request.by is False:
        return _tabulated(fit, request, predict_rows)
    return _tabulated(fit, request, lambda *own: marginal_effects.margins(Averaging(*own)))


def slopes(fit: "Fit", name: VarNames, request: Request) -> pd.DataFrame:
    """Average marginal effects."""
    if (names := name_list(name, "name")) is None:
        raise ModelError("name is None. Name a predictor; fit.predictors() lists them.")
    return _tabulated(fit, request, lambda *own: marginal_effects.slopes(Averaging(*own), names))


def contrast(
    fit: "Fit", first: object, second: object, scale: str, request: Request
) -> pd.DataFrame:
    """The difference or the ratio of two average predictions."""
    return _tabulated(
        fit, request, lambda *own: marginal_effects.contrast(Averaging(*own), first, second, scale)
    )


def _tabulated(
    fit: "Fit", request: Request, work: Callable[["Fit", Solution, Request], pd.DataFrame]
) -> pd.DataFrame:
    """The table that `work` makes, of a higher maximum if a profile comes upon one."""
    final, table = restarting(fit, None, lambda own, solution: work(own, solution, request))
    table.attrs = request.attrs(final) | final.cache.covariance(request.covariance_type).attrs
    table.attrs |= {} if final is fit else {"fit": final}
    return table

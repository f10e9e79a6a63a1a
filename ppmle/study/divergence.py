"""Kullback-Leibler divergence and Fisher information at any value of the parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arguments import check_count
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.inference.information.expected import expected_information, expected_loglik
from ppmle.inference.solution.names import VarNames
from ppmle.numerics.restricted import choose_pivots
from ppmle.progress import progress
from ppmle.study.setup.design import ModelData, row_count
from ppmle.study.setup.inputs import ModelLike, StudiedModel
from ppmle.study.setup.truth import settle_truth


class Divergence(float):
    """A number, with its Monte Carlo error in `mcse`: zero unless it had to be simulated."""

    mcse: float = 0.0


@progress("Finding the divergence")
def kl_divergence(
    model: ModelLike = None,
    truth: Mapping[str, Any] | None = None,
    other: Mapping[str, Any] | None = None,
    *,
    n: int | None = 1,
) -> Divergence:
    """KL(truth || other): the log-likelihood that `other` loses, on data drawn at `truth`.

    Parameters
    ----------
    model : pymc.Model, bambi.Model, Prepared, Fit or a model file
    truth : dict, optional
        By default the MLE.
    other : dict
        The values in which it differs from `truth`.
    n : int or None
        The number of rows, averaged over the data's predictors. None means all the data.

    Returns
    -------
    float
        With its Monte Carlo error in `.mcse`. It is infinite if `other` rules out data that
        `truth` allows.

    References
    ----------
    Kullback and Leibler (1951), "On information and sufficiency", Ann. Math. Statistics 22.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Exponential("wait", pm.HalfNormal("rate"), observed=[1.0, 3.0])
    >>> round(ppmle.kl_divergence(model, {"rate": 1.0}, {"rate": 2.0}), 4)  # 1 - log(2)
    0.3069
    """
    if other is None:
        raise ModelError("kl_divergence needs `other`: a dict of the values to compare with.")
    subject = StudiedModel.of(model)
    density, scale = subject.source.density, _share(subject.source, n)
    first = settle_truth(density, truth, subject.mle)
    second = settle_truth(density, other, first, argument="other")
    gap = expected_loglik(density, first.point, second.point[None], relative=True)
    divergence = Divergence(max(0.0, -gap.value[0] * scale))
    divergence.mcse = float(gap.error[0] * scale)
    return divergence


@progress("Finding the information")
def fisher_information(
    model: ModelLike = None,
    at: Mapping[str, Any] | None = None,
    *,
    n: int | None = 1,
    var_names: VarNames = None,
) -> pd.DataFrame:
    """The expected information about the declared parameters, at these values or else the MLE.

    Parameters
    ----------
    model : pymc.Model, bambi.Model, Prepared, Fit or a model file
    at : dict, optional
    n : int or None
        The number of rows, averaged over the data's predictors. None means all the data.
    var_names : str or list of str, optional
        Other entries, Deterministics too. The information about them alone is the inverse of
        their Cramer-Rao bound.

    Returns
    -------
    pandas.DataFrame
        An entry that the earlier ones determine, as the last of a simplex, is left out. `attrs`
        holds the method and the largest relative Monte Carlo error.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Exponential("wait", pm.HalfNormal("rate"), observed=[1.0, 3.0])
    >>> round(ppmle.fisher_information(model, {"rate": 0.5}).loc["rate", "rate"].item(), 4)
    4.0
    """
    subject = StudiedModel.of(model)
    density, scale = subject.source.density, _share(subject.source, n)
    truth, labels = settle_truth(density, at, subject.mle, argument="at"), density.quantities.labels
    if truth.on_boundary:
        raise ModelError("Fisher's information is not defined on the edge of the support.")
    asked = np.flatnonzero(density.parameters) if var_names is None else labels.find(var_names)
    slopes = density.quantities.slopes(truth.point[None])[1][0]
    scales = 1 / np.maximum(np.abs(slopes[asked]).max(axis=0), 1e-300)
    entries = asked[choose_pivots(slopes[asked], scales) >= 0]
    if not entries.size:
        raise ModelError(f"{listed(labels.entries[i] for i in asked)} does not vary at this value.")
    expected, slopes = expected_information(density, truth.point), slopes[entries]
    if entries.size == truth.point.size:
        inverse = np.linalg.inv(slopes)
        information = inverse.T @ expected.value @ inverse
    else:
        try:
            information = np.linalg.inv(slopes @ np.linalg.solve(expected.value, slopes.T))
        except np.linalg.LinAlgError:
            raise ModelError("The information is singular here. Leave var_names out.") from None
    index = pd.Index([labels.entries[i] for i in entries], name="parameter")
    frame = pd.DataFrame(information * scale, index=index, columns=index)
    relative = np.diag(expected.error) / np.maximum(np.diag(expected.value), 1e-300)
    frame.attrs = {"method": expected.method, "relative_mcse": float(relative.max())}
    return frame


def _share(source: ModelData, n: int | None) -> float:
    """What part of all the data `n` rows are."""
    density = source.density
    weighted = any(weight is not None for weight in density.data.weights)
    rows = density.observations.count if weighted else row_count(density)
    return 1.0 if n is None else check_count("n", n) / (rows or 1)

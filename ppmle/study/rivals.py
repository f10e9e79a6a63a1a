"""Other estimators, applied to the same data sets as the MLE."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ppmle import shrinkage
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.simulation.responses import named_data
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.inference.shrink import are_correlated
from ppmle.numerics.objective import Floats, Indices
from ppmle.study.setup.design import Sample

type Rival = Callable[[dict[str, Any]], Mapping[str, Any]] | Shrunk


@dataclass(frozen=True)
class Shrunk:
    """A rival that shrinks the MLE of the array `name`, by `estimator(y, se)`.

    Parameters
    ----------
    name : str
    estimator : callable
        Those of `ppmle.shrinkage` get `cov=` in place of `se` where the estimates are correlated.

    Examples
    --------
    >>> from ppmle.study.rivals import Shrunk
    >>> rivals = {"halved": Shrunk("beta", lambda y, se: y / 2)}  # for `ppmle.simulate`
    """

    name: str
    estimator: Callable[..., Any]

    def __call__(self, estimate: Floats, factor: Floats) -> Floats:
        if are_correlated(factor) and _is_shrinkage(self.estimator):
            result = self.estimator(estimate, cov=factor @ factor.T)
        else:
            result = self.estimator(estimate, np.linalg.norm(factor, axis=1))
        return np.asarray(getattr(result, "estimate", result), float)


def settle_rivals(
    built_in: Mapping[str, Any], given: Mapping[str, Any] | None, labels: Labels, entries: Indices
) -> dict[str, Rival]:
    """Check each rival, and aim a bare shrinkage estimator at the model's one array."""
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(
            f"rivals is a {type(given).__name__}. Give a dict of functions by label, such as "
            "{'median': lambda data: {'mu': np.median(data['y'])}}."
        )
    settled: dict[str, Rival] = {}
    for name, rival in {**built_in, **(given or {})}.items():
        if not callable(rival) or name == "MLE":
            raise ModelError(
                f"rivals[{name!r}] must be a function of the data, under a name other than 'MLE'."
            )
        if _is_shrinkage(rival):
            arrays = [k for k, shape in labels.shapes.items() if np.prod(shape) >= 3]
            if len(arrays) != 1:
                raise ModelError(
                    f"The rival {name!r} shrinks an array of 3 or more entries, and the model has "
                    f"{listed(arrays) or 'none'}. Say which: ppmle.study.rivals.Shrunk(name, rule)."
                )
            rival = Shrunk(arrays[0], rival)
        if isinstance(rival, Shrunk):
            needed = labels.find(rival.name, argument=f"The rival {name!r}")
            if not np.isin(needed, entries).all():
                raise ModelError(f"The rival {name!r} shrinks {rival.name}: add it to var_names.")
        settled[str(name)] = rival
    return settled


def apply_rivals(
    rivals: Mapping[str, Rival],
    entries: Indices,
    sample: Sample,
    mle: tuple[Floats, Floats],
) -> tuple[Floats, dict[str, str]]:
    """Estimates of shape (data sets, rivals, entries), and the first error of each rival.

    `mle` holds the estimates of the entries and factors of their covariance. An entry is NaN
    where its rival gives none, or fails on that data set.
    """
    labels = sample.density.quantities.labels
    errors: dict[str, str] = {}
    values = np.full((sample.count, len(rivals), labels.size), np.nan)
    positions = np.zeros(labels.size, int)
    positions[entries] = np.arange(len(entries))
    for item in range(sample.count if rivals else 0):
        for column, (name, rival) in enumerate(rivals.items()):
            try:
                with np.errstate(all="ignore"):
                    if isinstance(rival, Shrunk):
                        own = positions[labels.find(rival.name)]
                        answer: Any = {rival.name: rival(mle[0][item, own], mle[1][item, own])}
                    else:
                        answer = rival(_data_set(sample, item))
            except Exception as error:  # one awkward data set must not end a long study
                errors.setdefault(name, f"{type(error).__name__}: {error}")
            else:
                _place(name, answer, labels, values[item, column])
    return values[:, :, entries], errors


def _data_set(sample: Sample, item: int) -> dict[str, Any]:
    """Copies, so that a rival may sort or centre them in place."""
    density = sample.density
    rows = sample.rows if sample.rows is None or sample.rows.ndim == 1 else sample.rows[item]
    named = named_data(density, [x[item] for x in sample.data.responses], rows)
    own = np.arange(density.target.graphs.rows or 1) if rows is None else rows
    return {name: np.array(x) for name, x in ({"rows": own} | named).items()}


def _place(rival: str, answer: Any, labels: Labels, row: Floats) -> None:
    if not isinstance(answer, Mapping):
        if labels.size != 1:
            raise ModelError(
                f"The rival {rival!r} returned a {type(answer).__name__}. It must return a dict "
                f"of estimates by name, such as {{{labels.entries[0]!r}: ...}}."
            )
        answer = {labels.entries[0]: answer}
    row[:] = labels.flatten(answer, f"The rival {rival!r}", finite=False, broadcast=False)


def _is_shrinkage(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    return function is getattr(shrinkage, getattr(function, "__name__", ""), None)

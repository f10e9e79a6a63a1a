"""The keywords that `predict`, `slopes` and `contrast` share, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ppmle.arguments import check_choice, check_count, critical_z
from ppmle.bridge.prediction.forecaster import Forecaster, Forecasters
from ppmle.bridge.prediction.predicted import Predicted
from ppmle.bridge.prediction.rows.arrays import Rows
from ppmle.bridge.prediction.rows.tables import ModelTable
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.information.covariance import OBSERVED, CovarianceType
from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.solution.status import State
from ppmle.numerics.objective import Floats

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

type NewRows = Mapping[str, Any] | pd.DataFrame | None

FUNCTIONALS = ("mean", "quantile", "cdf", "observation")
UNDEFINED = "undefined at these values"

# Apart from the fit, so that a pickle does not carry them.
_KEPT: "WeakKeyDictionary[Fit, Forecasters]" = WeakKeyDictionary()


def forecasters(fit: "Fit") -> Forecasters:
    """The graphs that this fit's predictions have needed, which last as long as it does."""
    if fit not in _KEPT:
        solution, table = fit.solution, ModelTable.of(fit.prepared.model)
        _KEPT[fit] = Forecasters(solution.density, solution.point, solution.cov_factor, table)
    return _KEPT[fit]


@dataclass(frozen=True, eq=False)
class Request:
    """What is to be predicted, on which rows, and with which interval."""

    data: NewRows = None
    of: str = "mean"
    at: Any = None
    var_name: str | None = None
    effects: str = "fitted"
    by: Any = None
    method: str = "wald"
    ci_prob: float = 0.95
    covariance_type: CovarianceType = OBSERVED
    steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("of", "var_name"):  # a PyMC variable stands for its name
            object.__setattr__(self, name, getattr(x := getattr(self, name), "name", x))
        check_choice("effects", self.effects, ("fitted", "zero", "average"))
        check_choice("method", self.method, ("wald", "profile", "rstar"))
        critical_z(self.ci_prob)
        if self.steps is not None:
            check_count("steps", self.steps)
        if not isinstance(self.of, str):
            check_choice("of", self.of, FUNCTIONALS, "the name of a Deterministic, or ")
        if (self.at is None) == (self.of in ("quantile", "cdf")):
            example = "at=0.5 for the median" if self.of == "quantile" else "at=2.0"
            raise ModelError(
                f"of={self.of!r} needs at, as in {example}."
                if self.at is None
                else f"at goes with of='quantile' or of='cdf', and of is {self.of!r}."
            )
        if self.var_name is not None and self.of not in FUNCTIONALS:
            raise ModelError(f"of={self.of!r} already says what to predict: leave var_name out.")
        if self.method != "wald" and not self.covariance_type.is_observed:
            raise ModelError(
                "A profile or r* interval rests on the likelihood itself, so it takes no kind or "
                "cluster. For one that allows for a wrong model, use 'wald'."
            )

    def forecaster(self, fit: "Fit") -> Forecaster:
        """Of the variable that is asked for."""
        known = forecasters(fit)
        joint_mode = fit.method == "MAP" and not fit.solution.density.is_marginal
        if self.effects != "fitted" and joint_mode and fit.prepared.roles.random:
            raise NotApplicable(
                "This MAP has the effects among its estimates, so it takes no "
                f"effects={self.effects!r}. Use fit_mle, or fit_map(model, marginal=True)."
            )
        if self.of in FUNCTIONALS:
            return known.response(self.var_name)
        return known.quantity(self.of, FUNCTIONALS)

    def rowwise(self, predicted: Predicted, *, linked: bool = False) -> RowWise:
        """For `of="observation"`, the mean."""
        if self.of in FUNCTIONALS[1:] and not predicted.law.is_scalar:
            raise NotApplicable(
                f"Entries of {predicted.design.subject.name} are drawn jointly, as a vector, for "
                f"which of={self.of!r} has no meaning."
            )
        of = self.of if self.of in ("quantile", "cdf") else "mean"
        return RowWise(predicted, of, self.arguments(predicted.cells)[0], linked=linked)

    def arguments(self, cells: tuple[int, ...]) -> tuple[Floats, bool]:
        """`at` with a first axis of its own, and whether the user gave it that axis."""
        try:
            at = np.asarray(0.0 if self.at is None else self.at, float)
        except (TypeError, ValueError):
            raise ModelError(f"at is {self.at!r}. Give a number, or an array of numbers.") from None
        bad = ~((at > 0) & (at < 1)) if self.of == "quantile" else np.isnan(at)
        if bad.any() or not at.size:
            need = "a probability between 0 and 1" if self.of == "quantile" else "a number"
            raise ModelError(f"at holds {at[bad].tolist()[:1]}, where of={self.of!r} needs {need}.")
        if at.size > 1 and at.size == len(at) and (at.ndim > len(cells) or cells == (1,)):
            return at.reshape(-1, *(1,) * len(cells)), True
        try:
            return np.broadcast_to(at.squeeze() if at.size == 1 else at, cells)[None], False
        except ValueError:
            raise ModelError(
                f"at has shape {at.shape}, and the rows have {cells}. Give one value, or one for "
                "each row. For every row at each of several values, give them as a column, as in "
                "at=[[0.1], [0.5], [0.9]]."
            ) from None

    def axes(self, forecaster: Forecaster, rows: Rows, rowwise: RowWise) -> list[pd.Index]:
        """Labels along each axis of the values, less that of `at` unless it has several."""
        at, several = self.arguments(rowwise.predicted.cells)
        return [pd.Index(at.ravel(), name="at")] * several + forecaster.axes(
            rows, rowwise.shape[1:]
        )

    def attrs(self, fit: "Fit") -> dict[str, Any]:
        """What a table is of, in words too, and how it was computed."""
        forecaster = self.forecaster(fit)
        subject = forecaster.subject
        name, at = (
            subject.name,
            f"{np.ravel(self.at)[0]:g}" if np.size(self.at) == 1 and self.at is not None else "at",
        )
        words = {
            "mean": f"the {'probabilities' if forecaster.law.is_categorical else 'mean'} of {name}",
            "quantile": f"quantiles of {name}" if at == "at" else f"the {at} quantile of {name}",
            "cdf": f"P({name} <= {at})",
            "observation": f"a new {name}",
        }
        whose = {"zero": " in a typical group", "average": " over all groups"}
        quantity = words.get(self.of, name) + whose.get(self.effects, "") * bool(subject.effects)
        chosen = {"of": self.of, "effects": self.effects, "method": self.method}
        return {"quantity": quantity, **chosen, "ci_prob": self.ci_prob}


def product_index(axes: list[pd.Index]) -> pd.Index:
    """A label for each entry of an array with these axes."""
    if len(axes) < 2:
        return axes[0] if axes else pd.RangeIndex(1, name="row")
    return pd.MultiIndex.from_product([axis.to_flat_index() for axis in axes])


def with_notes(table: pd.DataFrame, states: np.ndarray) -> pd.DataFrame:
    """A further column, if any number is missing, that says why."""
    missing = table[["estimate", "lower", "upper"]].isna().any(axis=1).to_numpy()
    if not missing.any() and not states.any():
        return table
    notes = np.array([state.note for state in State], object)[states]
    notes[missing & (states == State.REGULAR)] = "no interval could be found"
    notes[table["estimate"].isna().to_numpy() & (states == State.REGULAR)] = UNDEFINED
    return table.assign(note=notes.tolist())

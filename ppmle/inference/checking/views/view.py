"""What one picture shows. `report/fit/views.py` draws it, and a saved comparison keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pandas as pd


class Kind(StrEnum):
    CURVE = "curve"  # the fitted mean along a predictor or along time
    LEVELS = "levels"  # the same at each level of a factor
    FITTED = "fitted"  # each value against its own fitted mean
    SURVIVAL = "survival"
    HISTOGRAM = "histogram"
    ROOTOGRAM = "rootogram"
    QUANTILES = "quantiles"


@dataclass(frozen=True, kw_only=True, eq=False)
class View:
    """Each table has `x`, and may have a `group`. Where there are `ticks`, `x` is their position.

    Attributes
    ----------
    data : DataFrame
        `y`, and the `count` of observations that a point stands for, and 1 if it is `censored`,
        or stands `apart`, at another level of a factor that the curve holds.
    fitted, marks : DataFrame
        `estimate`, and any `lower` and `upper`. The marks are at values that the user chose.
    notes : tuple of str
        Sentences on what was held, binned or left out.
    """

    kind: Kind
    response: str
    x_label: str
    y_label: str
    data: pd.DataFrame
    fitted: pd.DataFrame
    marks: pd.DataFrame = field(default_factory=pd.DataFrame)
    ticks: Sequence[str] = ()
    centre: str = "mean"  # what the fitted values are
    notes: tuple[str, ...] = ()
    ci_prob: float = 0.95

    def to_frame(self) -> pd.DataFrame:
        """All its numbers, in one long table."""
        parts = {"data": self.data, "fitted": self.fitted, "mark": self.marks}
        table = pd.concat({k: x for k, x in parts.items() if len(x)}, names=["part"])
        table = table.droplevel(1).reset_index()
        ticks = np.take(self.ticks, table["x"].astype(int)) if len(self.ticks) else ""
        groups = table["group"].fillna("") if "group" in table else ""
        names = {"kind": str(self.kind), "response": self.response, "against": self.x_label}
        return table.assign(**names, tick=ticks, group=groups)

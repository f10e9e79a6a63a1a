"""A model file's known answer, true values and rival estimators, beside the numerical MLE."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppmle.bridge.arviz_groups import data_groups
from ppmle.formatting import format_frame, format_number
from ppmle.inference.fit import Fit
from ppmle.model_file import ModelFile
from ppmle.report.page.blocks import Table


def known_table(fit: Fit, file: ModelFile, data: pd.DataFrame, *, example: bool) -> Table | None:
    """None where the file knows nothing of these data. True values are the example's alone."""
    reading, labels = fit.solution.estimates, fit.density.quantities.labels
    sample = {
        str(k): x.to_numpy()
        for group in data_groups(fit.density).values()
        for k, x in group.items()
    }
    columns = {
        "MLE": reading.estimate[0],
        "Known answer": _by_entry(fit, file.known_answer(data) if file.known_answer else {}),
        "SE": reading.se[0],
        "Known SE": _by_entry(fit, file.known_se(data) if file.known_se else {}),
        **{label: _by_entry(fit, rival(sample)) for label, rival in file.rivals.items()},
        "True value": _by_entry(fit, file.truth if example else {}),
    }
    frame = pd.DataFrame(columns, pd.Index(labels.entries, name="parameter"))
    frame = frame[frame.drop(columns=["MLE", "SE"]).notna().any(axis=1)]
    if frame.empty:
        return None
    note = _agreement(frame["MLE"], frame["Known answer"])
    scale, frame = frame["SE"] / 10, frame.dropna(how="all", axis=1)
    title = "Beside the known answer" if "Known answer" in frame else "Beside other values"
    return Table(frame, title=title, note=note, shown=format_frame(frame, se=scale))


def _agreement(found: pd.Series, known: pd.Series) -> str:
    gap = (found - known).abs().max()
    if np.isnan(gap):
        return ""
    if gap <= 1e-12 * known[np.isfinite(known)].abs().max():
        return "The MLE equals the known answer, to rounding error."
    return f"The MLE differs from the known answer by at most {format_number(gap, digits=2)}."


def _by_entry(fit: Fit, values: Mapping[str, Any]) -> np.ndarray:
    labels = fit.density.quantities.labels
    return labels.flatten(values, "The model file", skip=values, finite=False)

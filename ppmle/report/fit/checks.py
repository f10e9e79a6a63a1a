"""The checks of fit as a table, for a page or a terminal."""

import pandas as pd

from ppmle.formatting import format_simulated_p
from ppmle.report.page.blocks import Table

_QUESTIONS = {
    "uniformity": "Has the data's distribution the right shape?",
    "dispersion": "Do the data vary as much as expected?",
    "zeros": "Are there as many zeros as expected?",
    "outliers": "Is no value too far out?",
    "trend": "Is the fit as good at every value of the predictors?",
    "spread": "Is the scatter right at every value of the predictors?",
    "autocorrelation": "Are successive residuals unrelated?",
    "overall": "All of these together",
}


def checks_table(checks: pd.DataFrame, *, questions: bool = True) -> Table:
    """A terminal has no room for the `questions`."""
    asked = [_QUESTIONS[str(label).rpartition(": ")[2]] for label in checks.index]
    p_values = [format_simulated_p(p, checks.attrs["reps"]) for p in checks["p_value"]]
    cells = {"Question": asked} if questions else {}
    cells |= {"p": p_values, "Seen": list(checks["detail"])}
    note = "A small p-value counts against the model. One in twenty is under 0.05 by chance."
    shown = pd.DataFrame(cells, checks.index.rename("Check"))
    return Table(checks, title="Checks of fit", note=note, shown=shown)

"""A comparison's tables of risks and realised losses."""

from typing import TYPE_CHECKING

from ppmle.report.page.blocks import Table
from ppmle.report.shrinkage import tables as shrinkage_tables
from ppmle.shrinkage.comparison import LABELS, loss_text

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

_OTHERS = {"map": "MAP", "laplace_mean": "Laplace mean", "posterior_mean": "Posterior mean"}


def risk_table(comparison: "Comparison", name: str) -> Table:
    """One array's risks, with the Bayesian methods' losses where the truth is known."""
    found, losses = comparison.shrinkage[name], comparison.lineup.shrinkage_losses(name)
    others = {_OTHERS[column]: loss for column, loss in losses.items()}
    return shrinkage_tables.risk_table(found, others, f"Risk in estimating {name}")


def loss_table(comparison: "Comparison") -> Table | None:
    """For the variables with true values that have no risk table of their own."""
    scored = [name for name, found in comparison.shrinkage.items() if found.truth is not None]
    frame = comparison.losses().drop(index=scored, errors="ignore").dropna(how="all", axis=1)
    if frame.empty:
        return None
    names = {"mle": "MLE", "laplace": "Laplace mean", "posterior": "Posterior mean"}
    shown = frame.map(loss_text).rename(columns=_OTHERS | names | LABELS)
    note = "Squared error against the true values, summed over each variable's entries."
    return Table(frame, title="Realised loss", note=note, shown=shown)

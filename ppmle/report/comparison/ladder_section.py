"""The report's section on the ladder of approximations."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ppmle.comparison.omissions import Rung, Topic
from ppmle.comparison.result import Comparison
from ppmle.formatting import format_percent
from ppmle.inference.solution.laplace import MOST_PARETO_K
from ppmle.posterior.approximations.checks import MOST_DISTANCE
from ppmle.posterior.approximations.nested import Approximation
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Block, Callout, Facts, Paragraph, Table


def ladder_section(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    if comparison.ladder()["distance"].notna().any():
        yield _ladder_table(comparison)
    if (importance := comparison.importance) is not None:
        k = f"a Pareto k of {importance.pareto_k:.2f} (above {MOST_PARETO_K} is poor)"
        yield Paragraph(
            f"Jointly, as a proposal for the posterior, the {Rung.GAUSSIAN} has {k}, and "
            f"{format_percent(importance.efficiency, decimals=0)} of its draws are effective."
            if importance.pareto_k > -np.inf
            else f"Jointly, the {Rung.GAUSSIAN} is exactly the posterior."
        )
    if (nested := comparison.nested) is not None:
        yield from _own_checks(nested)
    yield from report.omitted(Topic.LADDER)


def _ladder_table(comparison: Comparison) -> Table:
    frame, top, nested = comparison.ladder(), comparison.lineup.top, comparison.nested
    measured = frame["distance"].notna()

    def column(name: str, pattern: str) -> list[str]:
        return ["" if np.isnan(x) else format(x, pattern) for x in frame[name]]

    columns = {
        "Distance": column("distance", ".3f"),
        "Chance distance": column("distance_by_chance", ".3f"),
        "Worst in": frame["worst"].to_numpy(),
        "Evaluations": column("evaluations", ",.0f"),
        "Good enough": np.where(measured, np.where(frame["good_enough"], "yes", "no"), ""),
    }
    names = pd.Index([Rung(name).label for name in frame.index], name="method")
    note = (
        f"Distance: the largest gap between a method's distribution function and the {top}'s, over "
        f"all quantities. Good enough: the checks below pass, and no gap is above {MOST_DISTANCE}, "
        "unless chance explains it and those checks vouch for the method. Evaluations: of the "
        "density, with or without its gradient; a Hessian counts once for each column. The "
        "last row is the yardstick, so it has no distance."
    )
    if frame["evaluations"].isna().any():
        note += " The cost of draws that were supplied, or made by PyMC's samplers, is not known."
    if nested is not None and nested.effects:
        note += f" The methods rougher than the {Rung.NESTED} leave out the random effects."
    shown = pd.DataFrame(columns, names)
    return Table(frame, title="The ladder of approximations", note=note, shown=shown)


def _own_checks(nested: Approximation) -> Iterator[Block]:
    if nested.findings:
        yield Callout(" ".join(nested.findings), title=f"The {Rung.NESTED}", tone="warning")
    else:
        yield Paragraph(f"The {Rung.NESTED} passes its own checks, which need no sampler:")
    figures = {
        "Pareto k": (nested.pareto_k, "z.2f"),
        "Effective draws": (nested.effective_draws, ",.0f"),
        "Error in probability": (nested.error, ".3f"),
        "Log marginal likelihood": (nested.log_marginal_likelihood, "z,.3f"),
        "Its error": (nested.log_marginal_likelihood_error, ".3f"),
    }
    yield Facts({name: format(x, how) for name, (x, how) in figures.items() if np.isfinite(x)})

"""What a comparison of shrinkage estimators found, in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ppmle.formatting import format_estimate, format_number, format_percent
from ppmle.shrinkage.result import Shrinkage

if TYPE_CHECKING:
    from ppmle.shrinkage.comparison import ShrinkageComparison


def verdict_sentences(found: "ShrinkageComparison") -> Iterator[str]:
    """What the first method did, its estimated gain, and any rival that does clearly better."""
    (key, first), risks = next(iter(found.results.items())), found.risks()
    name, sure = found.label(key), risks["sure"]
    yield f"{name} {movement(first)}."
    against = f"against {loss_text(sure['mle'])} for the MLE"
    if sure[key] > 0:
        yield f"Its estimated total squared error (SURE) is {loss_text(sure[key])}, {against}."
    elif sure[key] <= 0:
        yield (
            f"Its total squared error is estimated to be near zero, {against}: SURE, which is "
            f"unbiased but noisy, is {loss_text(sure[key])}."
        )
    if first.loss == "mahalanobis" and first.guarantee:
        errors = "unequal" if first.problem.noise.cov is None else "correlated"
        yield (
            f"The errors are {errors}, so its guarantee is for the Mahalanobis loss, where SURE "
            f"is {loss_text(first.sure)} against {loss_text(first.mle_risk)}."
        )
    if "loss" in risks:
        loss, best = risks["loss"], str(risks["loss"].idxmin())
        least = f"; {found.label(best)} has the least, {loss_text(loss[best])}"
        yield (
            f"Against the true values, the squared error is {loss_text(loss['mle'])} for the MLE "
            f"and {loss_text(loss[key])} for {name}{least * (best not in (key, 'mle'))}."
        )
    elif (best := str(sure.idxmin())) != key and sure[key] - sure[best] > 0.2 * sure["mle"]:
        yield (
            f"{found.label(best)} has a clearly lower SURE, {loss_text(sure[best])}, though "
            "the least of several is optimistic."
        )


def movement(result: Shrinkage) -> str:
    """What a result did to the estimates, as the rest of a sentence."""
    tuning, p = result.tuning, f"{result.values.size:,}"
    if "target" in tuning and not np.ndim(factor := tuning.get("factor", ())):
        aim = {"a point": "their targets", "a regression": "the fitted regression"}.get(
            tuning["target"], "their mean"
        )
        if not np.ndim(centre := tuning["centre"]):
            shown = format_estimate(centre, float(result.problem.noise.se.min()))
            aim = f"their mean ({shown})" if aim == "their mean" else f"{centre:g}"
        share = "all" if factor == 0 else format_percent(1 - factor, decimals=0)
        return f"moves the {p} estimates {share} of the way to {aim}"
    if "threshold" in tuning:
        return f"sets {np.count_nonzero(result.values == 0):,} of the {p} estimates to zero"
    moved = np.mean(np.abs(result.values - result.problem.y) / result.problem.noise.se)
    return f"moves the {p} estimates by {moved:.2g} standard errors on average"


def loss_text(value: float) -> str:
    """A loss to three digits, or to two decimals if that is more."""
    return f"{value:,.2f}" if 1 <= abs(value) < 1000 else format_number(value, digits=3)

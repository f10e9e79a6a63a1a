"""Which estimator a comparison recommends, and what it found, in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ppmle.formatting import format_estimate, format_number, format_percent
from ppmle.shrinkage.problem import Problem
from ppmle.shrinkage.result import Shrinkage

if TYPE_CHECKING:
    from ppmle.shrinkage.comparison import ShrinkageComparison

# A smaller estimated saving of the MLE's risk does not pay for the bias that comes with it.
LEAST_GAIN = 0.02


def recommendation(found: "ShrinkageComparison") -> str:
    """Which estimates to use, and why, in one sentence."""
    sure, key = found.risks()["sure"], found.recommended
    scored = int(sure.notna().sum())
    if scored == 1:
        return "Use the MLE, since no other estimator here has an estimate of its error (SURE)."
    if key == "mle":
        return (
            "Use the MLE: no estimator here is estimated to save as much as "
            f"{LEAST_GAIN:.0%} of its total squared error."
        )
    size = f"{format_percent(sure[key] / sure['mle'], decimals=0)} of the MLE's"
    size = size if sure[key] > 0 else "far below the MLE's"
    rank = f"the least of the {scored} estimators that have one, and " * (scored > 2)
    return f"Use {found.label(key)}: its estimated total squared error (SURE) is {rank}{size}."


def verdict_sentences(found: "ShrinkageComparison") -> Iterator[str]:
    """The recommendation, then what the best rule does, and how it fares against any truth."""
    key, risks = found.best_rule, found.risks()
    rule, name, sure = found.results[key], found.label(key), risks["sure"]
    yield found.recommendation
    chosen = key == found.recommended
    yield f"{'It' if chosen else name} {movement(rule)}."
    if np.isfinite(sure[key]):
        noisy = ": SURE is unbiased but noisy, so it can be negative" * bool(sure[key] < 0)
        own, mle = loss_text(sure[key]), loss_text(sure["mle"])
        yield f"Its SURE is {own}, against {mle} for the MLE{noisy}."
    if rule.loss == "mahalanobis" and rule.guarantee:
        errors = "unequal" if rule.problem.noise.cov is None else "correlated"
        yield (
            f"The errors are {errors}, so its guarantee is for the Mahalanobis loss, where SURE "
            f"is {loss_text(rule.sure)} against {loss_text(rule.mle_risk)}."
        )
    if "loss" in risks:
        mle, own = (loss_text(risks["loss"][x]) for x in ("mle", key))
        yield (
            "Against the true values, which play no part in the choice, the squared error is "
            f"{mle} for the MLE and {own} for {name}."
        )


def movement(result: Shrinkage) -> str:
    """What a result did to the estimates, as the rest of a sentence."""
    tuning, p = result.tuning, f"{result.values.size:,}"
    if "target" in tuning and not np.ndim(factor := tuning.get("factor", ())):
        aim = target_text(tuning["target"], tuning["centre"], result.problem)
        share = "all" if factor == 0 else format_percent(1 - factor, decimals=0)
        return f"moves the {p} estimates {share} of the way to {aim}"
    if "threshold" in tuning:
        return f"sets {np.count_nonzero(result.values == 0):,} of the {p} estimates to zero"
    moved = np.mean(np.abs(result.values - result.problem.y) / result.problem.noise.se)
    return f"moves the {p} estimates by {moved:.2g} standard errors on average"


def target_text(kind: str, centre: np.ndarray, problem: Problem) -> str:
    """What the estimates are shrunk towards. `kind` is the name of a `ShrinkageTarget`."""
    if kind == "a regression":
        return "the fitted regression"
    if kind == "a point":
        return "their targets" if np.ndim(centre) else f"{centre:g}"
    mean = "mean" if problem.noise.equal else "precision-weighted mean"
    return f"their {mean} ({format_estimate(float(centre), float(problem.noise.se.min()))})"


def loss_text(value: float) -> str:
    """A loss to three digits, or to two decimals if that is more."""
    return f"{value:,.2f}" if 1 <= abs(value) < 1000 else format_number(value, digits=3)

"""The checks of fit, as a table with a plain account of each."""

import numpy as np
import pandas as pd

from ppmle.arguments import MonteCarlo
from ppmle.bridge.checking.latent_values import Given, with_latents
from ppmle.bridge.checking.records import Record
from ppmle.bridge.checking.tails import Entrywise, Law, Tails
from ppmle.bridge.model.graphs import seen_entries
from ppmle.errors import NotApplicable
from ppmle.formatting import format_p, format_simulated_p, listed
from ppmle.inference.checking.calibration import (
    Outcome,
    Outcomes,
    any_of,
    by_one_draw,
    by_refits,
    drawn_state,
)
from ppmle.inference.checking.residuals import (
    checkable_laws,
    expected_powers,
    fitted_tails,
    normal_scores,
    stream_of_data,
)
from ppmle.inference.checking.statistics import Layout
from ppmle.inference.resampling.replicates import why_no_sampler
from ppmle.inference.solution.budget import affordable, refit_cost
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Indices

OVERALL = "overall"
FAILED_P = 0.01  # overall, so that one right model in a hundred is said to fail
_REPS = (399, 199)  # with the data, 1% is a whole rank of either
_SHARE = 0.25  # of the budget
_MOST_VALUES = 5e5  # residuals over all the refits: about half a second
_MOST_WEIGHT = 1e7  # each counts as a residual of its own
_LEAST_ENTRIES = 5
NOTABLE_P = 0.05  # above it, to say where the misfit lies would be to describe noise
_SATURATED = "The model can match these data whatever they are, so no check of it could fail."
_MATCHED_RATIO = 1e-6
# Estimating p parameters from n values shifts these by about p / sqrt(2 n) of their sds, which
# one Gaussian draw does not undo.
_SHIFTED, _MOST_SHIFT = ("uniformity", "dispersion", "outliers"), 0.5


class _Checks(pd.DataFrame):
    """pandas would print dots in place of the p-values, to make room for the details."""

    def __repr__(self) -> str:
        return self.to_string(formatters={"statistic": "{:.3g}".format, "p_value": format_p})


def run_checks(solution: Solution, monte_carlo: MonteCarlo) -> pd.DataFrame:
    """A row for each check that can fail, and a last one for them all."""
    density, laws = solution.density, checkable_laws(solution)
    rng = stream_of_data(solution, monte_carlo.seed, "checks")
    reps = _refits(solution, laws, monte_carlo)
    fitted = with_latents(density, solution.point, rng)
    given = fitted if reps else drawn_state(solution, rng)
    records = [Record.of(density, position) for position in range(len(laws))]
    layouts = [
        Layout.of(density, record, law, given, _entries(solution, record, law, fitted))
        for record, law in zip(records, laws, strict=True)
    ]
    if solution.free.sum() >= sum(layout.entries.size for layout in layouts):
        raise NotApplicable(_SATURATED)
    for layout in layouts:
        _refuse_events_as_counts(layout, fitted)
    if reps:
        outcomes = by_refits(solution, layouts, reps, rng)
    else:
        outcomes = _without_refits(solution, layouts, fitted, given, rng)
    # With latents either state is a random draw, so a row describes the one that was tested.
    described = given if density.has_latents else fitted
    rows = {}
    for layout, checks in zip(layouts, outcomes.checks, strict=True):
        tails = layout.tails(layout.law.tails(described))
        for check, outcome in checks.items():
            label = f"{layout.law.name}: {check}" if len(laws) > 1 else check
            statistic, detail = _account(check, outcome, layout, tails, described)
            rows[label] = statistic, outcome.p_value, detail
    if not rows:
        raise NotApplicable(_SATURATED)
    least = min(row[1] for row in rows.values())
    said = f"the least of {len(rows)} p-values" if len(rows) > 1 else "there is only this one"
    rows[OVERALL] = least, outcomes.overall, said
    table = pd.DataFrame.from_dict(rows, "index", columns=["statistic", "p_value", "detail"])
    table = _Checks(table.rename_axis("check"))
    table.attrs = {"reps": reps, "random_seed": monte_carlo.seed}
    return table


def failed_checks(table: pd.DataFrame) -> pd.DataFrame:
    """The rows to blame, worst first, if the checks fail as a whole."""
    if table.empty or not table["p_value"].iloc[-1] <= FAILED_P:
        return table.iloc[:0]
    single = table.drop(index=OVERALL).sort_values("p_value", kind="stable")
    return single[single["p_value"] <= max(FAILED_P, single["p_value"].iloc[0])]


def failure_sentence(table: pd.DataFrame) -> str:
    """What failed, or nothing."""
    if (failed := failed_checks(table)).empty:
        return ""
    items = [f"{check} ({detail})" for check, detail in failed["detail"].items()]
    p = format_simulated_p(table["p_value"].iloc[-1], table.attrs["reps"], equals="= ")
    return (
        f"The residuals fail the check{'s' * (len(failed) > 1)} of {listed(items, most=4)}. Over "
        f"all the checks, p {p}."
    )


def _refits(solution: Solution, laws: list[Law], monte_carlo: MonteCarlo) -> int:
    """How many data sets to refit: none where they cannot be drawn, or would be slow."""
    density = solution.density
    regular = solution.status == Status.OK and not density.is_penalised
    weighted = any(weight is not None for weight in density.data.weights)
    plain = (
        regular
        and not (density.has_latents or weighted)
        and all(isinstance(x, Entrywise) and x.is_quick for x in laws)
    )
    values = sum(map(np.size, density.data.responses))
    most = min(affordable(refit_cost(density), _SHARE), _MOST_VALUES / max(values, 1))
    reps = monte_carlo.count(default=next((x for x in _REPS if x <= most), 0))
    enough = plain and reps >= 1 / FAILED_P - 1
    return reps if enough and not why_no_sampler(density, solution.point) else 0


def _without_refits(
    solution: Solution, layouts: list[Layout], fitted: Given, given: Given, rng: np.random.Generator
) -> Outcomes:
    parameters, values = solution.free.sum(), sum(x.entries.size for x in layouts)
    unsafe = _SHIFTED if parameters > _MOST_SHIFT * np.sqrt(2 * values) else ()
    checks = []
    for layout in layouts:
        found = by_one_draw(layout, layout.law.tails(given), given, rng)
        # A normal model's own scale makes the variance one, and only the draw could fail.
        ratio = expected_powers(layout.tails(layout.law.tails(fitted)))[1].mean()
        matched = ("dispersion",) * int(abs(ratio - 1) < _MATCHED_RATIO)
        checks.append({k: x for k, x in found.items() if k not in (*unsafe, *matched)})
    p_values = [x.p_value for outcomes in checks for x in outcomes.values()]
    return Outcomes(checks, float(any_of(min(p_values, default=np.nan), len(p_values))))


def _entries(solution: Solution, record: Record, law: Law, given: Given) -> Indices:
    known = np.isfinite(fitted_tails(solution, law, given).below)
    weights = record.seen_weights
    if (weights % 1).any() or weights.sum() > _MOST_WEIGHT:
        raise NotApplicable(
            "The checks count each row as often as its weight says, so the weights must be whole "
            f"numbers that add up to at most {_MOST_WEIGHT:,.0f}."
        )
    entries = np.arange(known.size).repeat((weights * known).astype(int).ravel())
    if entries.size < _LEAST_ENTRIES:
        raise NotApplicable(
            f"The checks need {_LEAST_ENTRIES} values of {law.name}, and there are {entries.size}."
        )
    return entries


def _refuse_events_as_counts(layout: Layout, given: Given) -> None:
    """Such a likelihood is right for the rates, and does not claim to describe the data."""
    law = layout.law
    if not (isinstance(law, Entrywise) and layout.counts and given[law.value].max() == 1):
        return
    if (expected := (1 - layout.take(law.cdf(given, 1))).sum()) > 1:
        raise NotApplicable(
            f"{law.name} is only ever 0 or 1, where its distribution expects {expected:,.1f} "
            "larger counts. That is usual in the Poisson form of a survival model, whose "
            "residuals mean nothing. To check it, declare it with pm.Censored or pm.Bernoulli."
        )


def _account(
    check: str, outcome: Outcome, layout: Layout, tails: Tails, given: Given
) -> tuple[float, str]:
    """A check's statistic, in units that a reader can judge, and what it is in words."""
    x, largest = outcome.components, int(np.abs(outcome.components).argmax())
    if check == "dispersion":
        ratio = float(expected_powers(tails)[1].mean())
        return ratio, f"the residuals' variance is {ratio:.2f} times the model's"
    if check == "zeros":
        seen, chances = layout.zeros(given)
        return float(
            seen / max(chances.sum(), 1e-300)
        ), f"{seen:,} seen and {chances.sum():,.1f} expected"
    if check == "outliers":
        z = normal_scores(tails, 0.5)
        worst = int(np.abs(z).argmax())
        row = _row(layout.law, given[layout.law.value], layout.entries[worst])
        return abs(
            z[worst]
        ), f"the furthest residual is {z[worst]:.1f}, in row {row:,} counting from 0"
    if outcome.p_value > NOTABLE_P:
        return outcome.statistic, "no clear pattern"
    if check == "uniformity":
        shapes = "location", "spread", "skew", "tails"
        return outcome.statistic, f"the residuals differ most from a normal in {shapes[largest]}"
    if check == "autocorrelation":
        return outcome.statistic, f"strongest at lag {largest + 1}"
    names = (layout.trend if check == "trend" else layout.spread).names
    along = pd.Series(x**2 - 1).groupby(names).sum().idxmax()
    what = "mean" if check == "trend" else "size"
    return outcome.statistic, f"the residuals' {what} changes most with {along}"


def _row(law: Law, y: np.ndarray, entry: int) -> int:
    """Counting from 0, and counting the rows whose value is missing."""
    if (seen := seen_entries(law.graphs, law.rv.name)) is not None:
        return int(np.argwhere(seen)[entry * seen.sum() // y.size, 0])
    return int(np.unravel_index(entry, y.shape)[0])

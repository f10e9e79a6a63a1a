"""The report's sections on ArviZ's checks: predictions, the priors, LOO and convergence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ppmle.comparison.omissions import Topic
from ppmle.formatting import MISSING, listed
from ppmle.inference.solution.laplace import MOST_PARETO_K
from ppmle.posterior.loo import MOST_SMOOTHED
from ppmle.posterior.power_scaling import CONFLICT, PRIOR_DOMINATES, SENSITIVE
from ppmle.report.comparison import posterior_figures
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Block, Facts, Omitted, Paragraph, Table


def predictive_section(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    if len(comparison.posterior_checks.predictive):
        yield Paragraph(
            "A posterior predictive check simulates whole data sets from the model, each at one "
            "draw of the posterior. If the model is right, the real data look like one of them."
        )
        yield from posterior_figures.predictive_plots(comparison)
    yield from report.omitted(Topic.PREDICTIVE)


def priors_section(report: Report) -> Iterator[Block]:
    comparison, checks = report.comparison, report.comparison.posterior_checks
    if len(table := checks.sensitivity):
        scaled = listed(checks.groups["log_totals"].attrs["scaled_priors"].split("\n"), most=6)
        unused = " The estimates in the summary use no priors." * (comparison.mle is not None)
        yield Paragraph(
            f"{_sensitivity_sentence(table)} This is judged by power-scaling, which makes the "
            f"priors of {scaled} a little weaker and a little stronger.{unused}"
        )
        yield posterior_figures.power_scaled(comparison)
        shown = table[["prior", "likelihood"]].map("{:.3f}".format)
        shown = shown.set_axis(["To the priors", "To the likelihood"], axis=1)
        shown["Diagnosis"] = table["diagnosis"].replace("", "robust")
        note = (
            "How fast the posterior changes with the power, by the cumulative Jensen-Shannon "
            f"distance. {SENSITIVE} or more counts as sensitive."
        )
        absent = report.absent(table.index, "its draws do not vary, or are withheld")
        yield Table(table, title="Sensitivity of the posterior", note=note + absent, shown=shown)
    yield from report.omitted(Topic.PRIORS)


def _sensitivity_sentence(table: pd.DataFrame) -> str:
    sentences = {
        CONFLICT: "The posterior of {} responds to both the priors and the data, so the two may "
        "be in conflict.",
        PRIOR_DOMINATES: "The posterior of {} owes more to the priors than to the data.",
    }
    found = [
        sentence.format(listed(names, most=4))
        for diagnosis, sentence in sentences.items()
        if len(names := table.index[table["diagnosis"] == diagnosis])
    ]
    return " ".join(found) or "The priors have little effect on the posterior."


def scores_section(report: Report) -> Iterator[Block]:
    """AIC and BIC, which assume independent observations, and LOO on their scale."""
    comparison, fit, loo = report.comparison, report.comparison.mle, report.comparison.loo()
    rows: dict[str, tuple[float, ...]] = {}
    if fit is not None and comparison.covariance_type.clusters is None and np.isfinite(fit.aic):
        rows |= {x.upper(): (getattr(fit, x), np.nan, fit.n_params) for x in ("aic", "bic")}
    if len(loo):
        rows["LOOIC"] = tuple(loo.iloc[0][["looic", "looic_se", "p"]])
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=["score", "se", "parameters"])
    frame = frame.astype(float).dropna(subset="score").rename_axis("criterion")
    reliable = len(loo) and loo["reliable"].iloc[0]
    if len(loo) and not reliable:
        frame = frame.drop(index="LOOIC")
    if len(frame):
        columns = {"Score": [f"{x:z,.3f}" for x in frame["score"]]}
        if reliable:
            columns["SE"] = [MISSING if np.isnan(x) else f"{x:,.1f}" for x in frame["se"]]
        columns["Parameters"] = [f"{x:z,.1f}".removesuffix(".0") for x in frame["parameters"]]
        yield Table(
            frame,
            title="LOO beside AIC" if reliable and len(frame) > 1 else "Scores of this model",
            note=" ".join(_on_scores(report, bool(reliable))),
            missing="Only LOO comes with a standard error.",
            shown=pd.DataFrame(columns, frame.index),
        )
    if len(loo) and not reliable:
        yield Omitted("LOO", f"{_on_pareto_k(loo.iloc[0])} The total would not be reliable.")
    yield from report.omitted(Topic.LOO)


def _on_scores(report: Report, with_loo: bool) -> Iterator[str]:
    yield "Lower is better. A score means something only beside the same score of another model."
    if not with_loo:
        return
    loo, fit = report.comparison.loo().iloc[0], report.comparison.mle
    yield (
        f"LOO uses the posterior, and counts effective parameters; its elpd is {loo['elpd']:z,.2f}."
    )
    if fit is not None and fit.solution.density.is_marginal:
        yield (
            "LOO predicts a further observation given the random effects, where AIC and BIC "
            "integrate those out, so here they are not comparable."
        )
    yield _on_pareto_k(loo)
    if loo["n_smoothed"] < loo["n_data_points"]:
        yield (
            f"The {MOST_SMOOTHED // 2} most influential terms are smoothed, and as many others; "
            "the rest come from a normal approximation that those correct."
        )


def _on_pareto_k(loo: pd.Series) -> str:
    if not loo["n_high_k"]:
        return f"No observation has a Pareto k above {MOST_PARETO_K}."
    return (
        f"Pareto k is above {MOST_PARETO_K} for {loo['n_high_k']:,} of the "
        f"{loo['n_data_points']:,} observations, and reaches {loo['largest_k']:.2f}: leaving one "
        "of those out changes the posterior too much for reweighting to follow."
    )


def convergence_section(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    if (diagnostics := comparison.diagnostics) is None:
        return
    figures = {
        "Largest R-hat": (diagnostics.table["r_hat"].max(), ".3f"),
        "Least bulk ESS": (diagnostics.table["ess_bulk"].min(), ",.0f"),
        "Least tail ESS": (diagnostics.table["ess_tail"].min(), ",.0f"),
        "Divergences": (diagnostics.divergences, ","),
    }
    facts = {k: format(x, how) for k, (x, how) in figures.items() if x is not None and x == x}
    yield Paragraph(" ".join(diagnostics.findings) or "The sampler's diagnostics show no fault.")
    yield Facts({"Posterior draws": f"{diagnostics.chains} x {diagnostics.draws:,}"} | facts)
    yield posterior_figures.rank_plots(comparison)

"""The report's section on how to reproduce it."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.simulation.censoring import unseen_limits
from ppmle.comparison.interval_choice import Quote
from ppmle.comparison.omissions import Rung
from ppmle.comparison.result import Comparison
from ppmle.formatting import format_level, listed
from ppmle.inference.information.score_covariances import EMPIRICAL
from ppmle.posterior.approximations.effects import GaussianEffects
from ppmle.report.comparison.references import cited_in
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Block, Bullets, Code, Paragraph

_LIBRARIES = ("ppmle", "pymc", "pytensor", "jax", "blackjax", "arviz", "numpy", "scipy")
_TESTS = {
    "Likelihood-ratio test": "likelihood-ratio tests (Wilks 1938)",
    "Wald test": "Wald tests (Wald 1943)",
    "Score test": "score tests (Rao 1948)",
    "r* test": "r* tests (Skovgaard 1996)",
}
_SAMPLERS = {
    "nuts": "BlackJAX's NUTS (Hoffman and Gelman 2014)",
    "slice": "BlackJAX's slice sampler (Neal 2003)",
}
_SHRINKERS = {
    "james_stein": "the James-Stein estimator (James and Stein 1961)",
    "empirical_bayes": "empirical Bayes with a normal prior (Morris 1983)",
    "point_normal": "empirical Bayes with a point-normal prior (Johnstone and Silverman 2004)",
    "scale_mixture": "adaptive shrinkage (Stephens 2017)",
    "npmle": "the non-parametric MLE of the prior (Kiefer and Wolfowitz 1956)",
    "soft_threshold": "thresholding (Donoho and Johnstone 1994)",
    "hard_threshold": "thresholding (Donoho and Johnstone 1994)",
    "ridge": "ridge (Hoerl and Kennard 1970)",
}


def methods_section(report: Report) -> Iterator[Block]:
    comparison, seed = report.comparison, report.comparison.random_seed
    parts = _estimation, _intervals, _tests, _further, _posterior, _posterior_checks, _shrinkage
    methods = " ".join(sentence for part in parts for sentence in part(comparison))
    yield Paragraph(methods)
    keywords = "".join(f", {name}={text}" for name, text in comparison.keywords.items())
    call = f'ppmle.compare(model{keywords}, random_seed={seed}).save("report.html")'
    yield Code(report.command or call)
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    yield Paragraph(f"Seed {seed}. Python {platform.python_version()}, {versions}.")
    if references := cited_in(methods):
        yield Bullets(references)


def _estimation(comparison: Comparison) -> Iterator[str]:
    if comparison.mle is None:
        return
    yield (
        "Maximum-likelihood estimates were found by Newton's method, with the priors dropped and "
        "their supports kept."
    )
    if isinstance(density := comparison.mle.solution.density, MarginalDensity):
        method = "Laplace's method (Tierney and Kadane 1986)"
        if density.nodes > 1:
            method = f"adaptive quadrature with {density.nodes} nodes (Liu and Pierce 1994)"
        yield f"Random effects were integrated out by {method}."
    if (clusters := comparison.covariance_type.clusters) is not None:
        yield (
            f"Standard errors are from the sandwich over {clusters.count:,} clusters (Liang and "
            "Zeger 1986), with the factor G/(G - 1). Intervals and tests use its bias-reduced "
            "form, CR2, with Satterthwaite's degrees of freedom (Bell and McCaffrey 2002; "
            "Pustejovsky and Tipton 2018)."
        )
    elif (comparison.summary()["mle_se"] > 0).any():
        yield "Standard errors are from the observed information."


def _intervals(comparison: Comparison) -> Iterator[str]:
    if (advice := comparison.advice) is None or comparison.covariance_type.clusters is not None:
        return
    table, level = comparison.intervals(), format_level(comparison.ci_prob)
    if advice.covariances:
        source = " (Severini 1999)" * (advice.covariances == EMPIRICAL)
        yield (
            f"Each tail of each {level} Wald interval was checked against the modified signed root "
            "r* (Barndorff-Nielsen 1986), in the form of Skovgaard 1996, with its covariances "
            f"{advice.covariances}{source}. Median-unbiased estimates solve r* = 0 (Pace and "
            "Salvan 1999)."
        )
    elif table["profiled"].any():
        yield f"Each tail of each {level} Wald interval was checked against the profile likelihood."
    if advice.draws:
        yield (
            "Where r* corrects the most, its limits were checked by a parametric bootstrap of the "
            "signed root under the constraint (DiCiccio, Martin and Stern 2001), with "
            f"{advice.draws:,} data sets for each limit, of which a stratified sample of about "
            f"{advice.refits:,} was refitted."
        )
    kinds = {
        Quote.RSTAR: "r*",
        Quote.BOOTSTRAP: "that bootstrap",
        Quote.PROFILE: "the profile likelihood (Venzon and Moolgavkar 1988)",
        Quote.SANDWICH: "the sandwich (White 1982)",
    }
    for quote, source in kinds.items():
        if names := listed(table.index[table["quote"] == quote], most=6):
            yield f"The limits for {names} are from {source}."


def _tests(comparison: Comparison) -> Iterator[str]:
    used, zeros = {test.name for test in comparison.extras.tests}, comparison.details.zero_tests
    used |= {
        name for name, x in (("Wald test", "z"), ("Likelihood-ratio test", "lr")) if x in zeros
    }
    if names := listed(text for name, text in _TESTS.items() if name in used):
        simulated = any(test.reps for test in comparison.extras.tests)
        where = ", with p-values simulated under the hypothesis where the table says so" * simulated
        yield f"Hypotheses were judged by {names}{where}."
    if len(checks := comparison.checks()):
        reference = "one draw of the parameters about their estimates (Johnson 2007)"
        if reps := checks.attrs["reps"]:
            reference = f"a parametric bootstrap of {reps:,} data sets"
        yield (
            "The fit was checked by smooth tests (Neyman 1937) of its quantile residuals (Dunn and "
            f"Smyth 1996), calibrated by {reference}."
        )
    if comparison.mle and unseen_limits(comparison.mle.solution.density):
        yield "Censoring was simulated by the conditional bootstrap (Davison and Hinkley 1997)."
    if test := comparison.model_test:
        yield (
            "The model was checked by an information-matrix test (White 1982). Its statistic is "
            "not White's quadratic form, but the sum of the squared logarithms of the eigenvalues "
            "of the scores' outer product relative to the observed information, with a p-value "
            f"from a parametric bootstrap of {test.reps:,} data sets (Horowitz 1994), "
            "ended early if the answer was clear (Besag and Clifford 1991)."
        )


def _further(comparison: Comparison) -> Iterator[str]:
    extras = comparison.extras
    if (drawn := extras.bootstrap) is not None:
        limits = "basic" if drawn.jumps.any() else "BCa (Efron 1987)"
        yield f"The {drawn.kind} bootstrap has {len(drawn.values):,} refits and {limits} limits."
    if extras.firth is not None:
        yield "Firth's estimates maximise the likelihood times Jeffreys' prior (Firth 1993)."


def _shrinkage(comparison: Comparison) -> Iterator[str]:
    used = {key for found in comparison.shrinkage.values() for key in found.results}
    if names := listed(
        dict.fromkeys(text for key, text in _SHRINKERS.items() if key in used), most=9
    ):
        yield f"Estimates were shrunk by {names}, and risks estimated by SURE (Stein 1981)."
    if comparison.covariances:
        yield "Covariance matrices were shrunk as in Ledoit and Wolf 2004 and Ledoit and Wolf 2020."


def _posterior(comparison: Comparison) -> Iterator[str]:
    if comparison.laplace is not None:
        yield (
            f"The {Rung.GAUSSIAN} is Laplace's approximation of the posterior (Tierney and Kadane "
            "1986), on the unconstrained scale."
        )
    if comparison.importance is not None:
        yield "It was checked by Pareto-smoothed importance sampling (Vehtari et al. 2024)."
    if (nested := comparison.nested) is not None:
        priors = "the declared" if comparison.prior == "declared" else "flat"
        yield (
            f"The {Rung.NESTED} integrates over the parameters, under {priors} priors, by adaptive "
            "importance sampling (Cornuet et al. 2012) on Sobol' points."
        )
        if nested.effects:
            how = "" if nested.effects == GaussianEffects.name else f" with {nested.effects}"
            yield (
                "At each point, the random effects were integrated out and drawn by Laplace's "
                f"method{how} (Rue, Martino and Chopin 2009)."
            )
    if comparison.posterior is None or (diagnostics := comparison.diagnostics) is None:
        return
    size = (
        f"{diagnostics.chains} chain{'s' * (diagnostics.chains > 1)} of {diagnostics.draws:,} draws"
    )
    attrs = comparison.posterior["posterior"].attrs
    if "posterior" in comparison.keywords:
        yield f"The posterior is {size} that were supplied."
    else:
        priors = "the declared" if comparison.prior == "declared" else "flat"
        sampler = _SAMPLERS.get(attrs.get("sampler", ""), "PyMC's compound steps")
        yield (
            f"The posterior under {priors} priors was sampled with {sampler}, in {size} after "
            f"{attrs['tuning_steps']:,} of warm-up."
        )
    yield "Convergence was judged by R-hat and effective sizes (Vehtari et al. 2021)."


def _posterior_checks(comparison: Comparison) -> Iterator[str]:
    checks = comparison.posterior_checks
    if len(checks.predictive):
        sets = int(checks.predictive["sets"].iloc[0])
        yield (
            f"The data were compared with {sets} data sets drawn from the posterior predictive "
            "distribution (Gelman, Meng and Stern 1996)."
        )
    if len(loo := checks.loo):
        sampled = (loo["n_smoothed"] < loo["n_data_points"]).any()
        yield (
            "Leave-one-out cross-validation is by Pareto-smoothed importance sampling (Vehtari, "
            f"Gelman and Gabry 2017){', on a subsample (Magnusson et al. 2020)' * int(sampled)}."
        )
    if len(checks.sensitivity):
        yield "Sensitivity to the priors was measured by power-scaling (Kallioinen et al. 2024)."
